//! Counts cycles, and finds the hazards of latencies and FIFOs.
//!
//! No value affects these, so the [`Pipeline`] is a finite-state machine whose inputs are runs of bundles. Each
//! transition is worked out once, bundle by bundle, and remembered. A loop soon comes back to a state that it has been
//! in, and from then on an iteration costs one lookup. Nothing is extrapolated, so the count is exact.

mod clock;
mod pipeline;
mod tally;
mod unit;

use std::ops::Range;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};
use tpuc_isa::Program;

use crate::error::Trap;
use pipeline::Pipeline;
pub use tally::Tally;

/// Everything is forgotten once the states' weights add up to this, which is some tens of megabytes.
const MOST_WEIGHT: usize = 1 << 20;
const TRANSITION_WEIGHT: usize = 10;

/// An index into [`Timing::states`].
type State = u32;

pub struct Timing<'a> {
    program: &'a Program,
    state: State,
    /// Each with its [horizon](Pipeline::horizon).
    states: IndexMap<Pipeline, u64, FxBuildHasher>,
    /// From a state, a stall and the run of bundles that follows it, to an index into `outcomes`.
    transitions: FxHashMap<(State, u32, Range<u32>), usize>,
    outcomes: Vec<(State, Tally)>,
    weight: usize,
    /// The state and stall before the last run.
    previous: (State, u32),
    /// States that are not forgotten.
    bookmarks: IndexSet<Pipeline, FxBuildHasher>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Bookmark(usize);

impl<'a> Timing<'a> {
    pub fn new(program: &'a Program) -> Self {
        let states = IndexMap::from_iter([(Pipeline::idle(&program.target), 0)]);
        Self {
            program,
            state: 0,
            states,
            transitions: <_>::default(),
            outcomes: Vec::new(),
            weight: 0,
            previous: (0, 0),
            bookmarks: IndexSet::default(),
        }
    }

    /// Issues `bundles` after `stall` cycles in a `wait.dma`, which the tally leaves out.
    /// A fault comes with the code address of its bundle.
    #[inline]
    pub fn advance(&mut self, stall: u64, bundles: Range<u32>) -> Result<&Tally, (u32, Box<Trap>)> {
        if self.weight > MOST_WEIGHT {
            self.forget();
        }
        // All stalls that let the units drain are alike.
        let stall = if stall == 0 { 0 } else { stall.min(self.states[self.state as usize]) as u32 };
        self.previous = (self.state, stall);
        let key = (self.state, stall, bundles);
        let index = match self.transitions.get(&key) {
            Some(&index) => index,
            None => self.learn(key)?,
        };
        let (next, tally) = &self.outcomes[index];
        self.state = *next;
        Ok(tally)
    }

    /// A name for the present state.
    pub fn bookmark(&mut self) -> Bookmark {
        let pipeline = &self.states.keys()[self.state as usize];
        Bookmark(
            self.bookmarks.get_index_of(pipeline).unwrap_or_else(|| self.bookmarks.insert_full(pipeline.clone()).0),
        )
    }

    pub fn go_to(&mut self, Bookmark(index): Bookmark) {
        let pipeline = &self.bookmarks[index];
        let known = self.states.get_index_of(pipeline);
        self.state = known.unwrap_or_else(|| self.states.insert_full(pipeline.clone(), pipeline.horizon()).0) as State;
    }

    pub fn forget_bookmarks(&mut self) {
        self.bookmarks.clear();
    }

    pub fn are_units_empty(&self) -> bool {
        self.states.keys()[self.state as usize].are_units_empty()
    }

    /// The cycles that the first `bundles` of the last run took.
    pub fn cycles_into_run(&self, bundles: Range<u32>) -> u64 {
        self.work_out(bundles).map_or(0, |(_, tally)| tally.cycles())
    }

    #[cold]
    fn learn(&mut self, key: (State, u32, Range<u32>)) -> Result<usize, (u32, Box<Trap>)> {
        let (pipeline, tally) = self.work_out(key.2.clone())?;
        let (weight, horizon) = (pipeline.weight(), pipeline.horizon());
        let (next, known) = self.states.insert_full(pipeline, horizon);
        self.weight += TRANSITION_WEIGHT + if known.is_some() { 0 } else { weight };
        self.transitions.insert(key, self.outcomes.len());
        self.outcomes.push((next as State, tally));
        Ok(self.outcomes.len() - 1)
    }

    fn work_out(&self, bundles: Range<u32>) -> Result<(Pipeline, Tally), (u32, Box<Trap>)> {
        let (state, stall) = self.previous;
        let (mut pipeline, mut tally) = (self.states.keys()[state as usize].clone(), Tally::default());
        pipeline.stall(stall.into());
        for address in bundles {
            let bundle = &self.program.code[address as usize];
            pipeline.issue(&self.program.target, bundle, address, &mut tally).map_err(|trap| (address, trap))?;
        }
        pipeline.rebase();
        Ok((pipeline, tally))
    }

    #[cold]
    fn forget(&mut self) {
        let states = self.states.swap_remove_index(self.state as usize).into_iter().collect();
        *self = Self { states, bookmarks: std::mem::take(&mut self.bookmarks), ..Self::new(self.program) };
    }
}
