//! A launch may pause between two steps of its grid, so that main can attend to an exchange. Its blocks stay in VMEM
//! and its DMAs in flight, so it goes on as if it had never stopped.

use std::fmt;
use std::ops::Range;

/// The steps that run from one pause to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub steps: Range<usize>,
    /// The steps of the whole grid.
    pub total: usize,
}

impl Chunk {
    pub fn whole(total: usize) -> Chunk {
        Chunk { steps: 0..total, total }
    }

    pub fn is_first(&self) -> bool {
        self.steps.start == 0
    }

    pub fn is_last(&self) -> bool {
        self.steps.end == self.total
    }

    pub fn is_whole(&self) -> bool {
        self.is_first() && self.is_last()
    }

    /// Its part of something that all steps share equally. The parts of a launch add up to the whole.
    pub fn share_of(&self, whole: u128) -> u128 {
        let up_to = |step: usize| whole * step as u128 / self.total as u128;
        up_to(self.steps.end) - up_to(self.steps.start)
    }
}

/// A clause to follow a call, which is empty for a whole one.
impl fmt::Display for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_whole() {
            Ok(())
        } else {
            write!(f, " steps {} to {} of {}", self.steps.start, self.steps.end, self.total)
        }
    }
}
