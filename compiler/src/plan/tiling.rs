//! The schedule of a plan: its block sizes, the order of its grid, its loops, and the room for each block.
//!
//! A tiling holds decisions only. What it is expected to cost is a `cost::Estimate`.

use std::ops::RangeInclusive;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::{AxisSet, BlockId, MxuMapping, Plan, Window};
use crate::graph::map::{Axis, Dims};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tiling {
    /// The block size along each axis.
    pub extents: Dims,
    /// For each pass, the extents that its loop runs over, which may be more than a block's: it takes whole vregs.
    pub covered: Vec<Dims>,
    /// For each block, the extents that it has room for. One that stays in registers or lies within another has none.
    pub allocated: SecondaryMap<BlockId, Dims>,
    /// The first and the last loop that touch each block.
    pub spans: SecondaryMap<BlockId, (usize, usize)>,
    /// The blocks that only one loop uses.
    pub private: Vec<BlockId>,
    /// Input blocks that do not depend on the grid's outer axes, so that every sweep of the inner axes would load the
    /// same data. All that the first sweep loads is kept in VMEM instead.
    pub kept: SmallVec<[BlockId; 2]>,
    /// The axes that have several blocks, outermost first, with how many. Those of sums come last.
    pub grid: SmallVec<[(Axis, usize); 4]>,
    /// For how many steps in a row a sum goes on.
    pub sum_steps: usize,
    /// What each step runs, in order.
    pub loops: Vec<KernelLoop>,
    /// The room that all the blocks take together, double buffering included.
    pub vmem_rows: usize,
}

/// One loop of a kernel.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KernelLoop {
    pub pass: usize,
    /// For a contraction, whether the vector passes before and after it are fused into its loop.
    pub has_prologue: bool,
    pub has_epilogue: bool,
    pub mxu: Option<MxuMapping>,
    /// It runs once in so many steps: in the first of them, or in the last if it needs a finished sum.
    pub period: usize,
    pub is_late: bool,
}

impl KernelLoop {
    pub fn passes(&self) -> RangeInclusive<usize> {
        self.pass - usize::from(self.has_prologue)..=self.pass + usize::from(self.has_epilogue)
    }
}

impl Tiling {
    pub fn steps(&self) -> usize {
        self.grid.iter().map(|&(_, blocks)| blocks).product()
    }

    /// For how many steps in a row something that depends on some axes stays the same.
    pub fn period(&self, uses: impl Fn(Axis) -> bool) -> usize {
        let unused_inner = self.grid.iter().rev().take_while(|&&(axis, _)| !uses(axis));
        unused_inner.map(|&(_, blocks)| blocks).product()
    }

    /// After how many steps something that depends on some axes starts over.
    pub fn sweep(&self, uses: impl Fn(Axis) -> bool) -> usize {
        let inner = self.grid.iter().skip_while(|&&(axis, _)| !uses(axis));
        inner.map(|&(_, blocks)| blocks).product()
    }

    /// The steps in which a block's window moves: all of them, or the first sweep if it is kept.
    pub fn moving_steps(&self, plan: &Plan, block: BlockId) -> usize {
        if self.kept.contains(&block) { self.sweep(|axis| plan.blocks[block].uses(axis)) } else { self.steps() }
    }

    /// How many copies of its block a window's buffer holds.
    pub fn slots(&self, plan: &Plan, window: &Window) -> usize {
        let uses = |axis: Axis| plan.blocks[window.block].uses(axis);
        if self.kept.contains(&window.block) {
            return self.sweep(uses) / self.period(uses);
        }
        if self.is_double_buffered(plan, window) { 2 } else { 1 }
    }

    /// The axes that have several blocks.
    pub fn cut_axes(&self) -> AxisSet {
        self.grid.iter().map(|&(axis, _)| axis).collect()
    }

    /// A window that moves has two blocks, unless it is a gather's, which the step waits for at once.
    pub fn is_double_buffered(&self, plan: &Plan, window: &Window) -> bool {
        let block = &plan.blocks[window.block];
        window.scattered.is_empty() && self.grid.iter().any(|&(axis, _)| block.uses(axis))
    }

    /// The rows of one copy of a block, which are none if it has no room of its own.
    pub fn rows(&self, plan: &Plan, block: BlockId) -> usize {
        let room = &self.allocated[block];
        if room.len() == plan.sizes.len() { plan.blocks[block].rows(room) } else { 0 }
    }
}
