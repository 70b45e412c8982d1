//! Long work with the interpreter released, and Ctrl-C still heard.

use std::ops::ControlFlow;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use tpuc::Observer;

use crate::callbacks::Callbacks;
use crate::errors::{Error, OrRaise};

/// Taking the interpreter may mean waiting for another thread, so it is done no more often than this.
const POLL: Duration = Duration::from_millis(50);
/// As much as the command line's main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Python's part in a run: it hears signals, and answers callbacks. Either may raise an exception, which ends the run.
pub struct Interpreter<'a> {
    polled: Instant,
    callbacks: Option<&'a Callbacks>,
    pub raised: Option<PyErr>,
}

impl<'a> Interpreter<'a> {
    pub fn new(callbacks: Option<&'a Callbacks>) -> Self {
        Interpreter { polled: Instant::now(), callbacks, raised: None }
    }
}

impl Observer for Interpreter<'_> {
    fn call_back(&mut self, number: u32, words: &mut [u32]) -> Result<(), String> {
        match self.callbacks {
            Some(callbacks) => callbacks.answer(number, words, &mut self.raised),
            None => ().call_back(number, words),
        }
    }

    fn progress(&mut self, _: u64) -> ControlFlow<()> {
        if self.polled.elapsed() >= POLL {
            self.raised = Python::attach(|py| py.check_signals()).err();
            self.polled = Instant::now();
        }
        if self.raised.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// For a simulation, which stops when its observer says so.
pub fn observed<T: Send>(
    py: Python<'_>,
    callbacks: Option<&Callbacks>,
    run: impl FnOnce(&mut dyn Observer) -> Result<T, tpuc::Error> + Send,
) -> PyResult<T> {
    let mut interpreter = Interpreter::new(callbacks);
    let outcome = py.detach(|| run(&mut interpreter));
    interpreter.raised.map_or_else(|| outcome.or_raise(), Err)
}

/// For work that has no observer. After Ctrl-C it runs on to its end, and its result is dropped.
pub fn in_background<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T, tpuc::Error> + Send + 'static,
) -> PyResult<T> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || drop(sender.send(work())))?;
    py.detach(move || {
        loop {
            match receiver.recv_timeout(POLL) {
                Ok(outcome) => return outcome.or_raise(),
                Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())?,
                Err(RecvTimeoutError::Disconnected) => return Err(Error::new_err("tpuc panicked, which is a bug")),
            }
        }
    })
}
