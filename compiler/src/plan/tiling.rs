//! A choice of block sizes, and all that follows from it.

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::{BlockId, MxuMapping};
use crate::graph::map::{Axis, Dims};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tiling {
    /// The block size along each axis.
    pub extents: Dims,
    /// For each pass, the same with what its loop runs over at the edges.
    pub covered: Vec<Dims>,
    /// For each block, the extents that it has room for. One that stays in registers or lies within another has none.
    pub allocated: SecondaryMap<BlockId, Dims>,
    /// The first and the last stage that touch each block.
    pub spans: SecondaryMap<BlockId, (usize, usize)>,
    /// The blocks that only one loop uses.
    pub private: Vec<BlockId>,
    /// The axes that have several blocks, outermost first, with how many. Those of sums come last.
    pub grid: SmallVec<[(Axis, usize); 4]>,
    /// For how many steps in a row a sum goes on.
    pub sum_steps: usize,
    pub loops: Vec<KernelLoop>,
    pub vmem_rows: usize,
    pub bundles: f64,
    pub cycles: f64,
    /// How many of them the DMAs are busy for.
    pub transfer_cycles: f64,
    /// The sum of its shares of the limits that it exceeds. Unless that is 0, it cannot run.
    pub overflow: f64,
}

/// One loop of a kernel.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KernelLoop {
    pub pass: usize,
    /// For a contraction, whether the vector passes on either side of it run in its loop.
    pub has_prologue: bool,
    pub has_epilogue: bool,
    pub mxu: Option<MxuMapping>,
    /// It runs once in so many steps: in the first of them, or in the last if it needs a finished sum.
    pub period: usize,
    pub is_late: bool,
    pub cycles: f64,
}

impl KernelLoop {
    pub fn passes(&self) -> std::ops::RangeInclusive<usize> {
        self.pass - usize::from(self.has_prologue)..=self.pass + usize::from(self.has_epilogue)
    }
}

impl Tiling {
    pub fn steps(&self) -> usize {
        self.grid.iter().map(|axis| axis.1).product()
    }

    /// For how many steps in a row something that depends on some axes stays the same.
    pub fn period(&self, uses: impl Fn(Axis) -> bool) -> usize {
        self.grid.iter().rev().take_while(|axis| !uses(axis.0)).map(|axis| axis.1).product()
    }
}
