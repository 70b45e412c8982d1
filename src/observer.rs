//! Watching a run, and ending it early.

use std::ops::ControlFlow;

/// Watches a run. `()` is the observer that does nothing.
pub trait Observer {
    /// Called every few milliseconds with the cycles so far. `Break` ends the run with
    /// [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    fn progress(&mut self, cycles: u64) -> ControlFlow<()>;

    /// For the Python package, and no part of the API. An error ends the run.
    #[doc(hidden)]
    fn call_back(&mut self, _number: u32, _words: &mut [u32]) -> Result<(), String> {
        Err(tpuc_runtime::NO_CALLBACKS.to_owned())
    }
}

impl Observer for () {
    fn progress(&mut self, _: u64) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

/// Keeps the simulator's own observer, which sees its memories, out of the public surface.
pub(crate) struct Relay<'a>(pub &'a mut dyn Observer);

impl tpuc_runtime::Observer for Relay<'_> {
    fn progress(&mut self, progress: &tpuc_runtime::Progress) -> ControlFlow<()> {
        self.0.progress(progress.cycles)
    }

    fn call_back(&mut self, number: u32, words: &mut [u32]) -> Result<(), String> {
        self.0.call_back(number, words)
    }
}
