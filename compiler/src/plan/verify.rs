//! Checks a plan and a tiling of it. In a plan:
//!
//! - Blocks and passes use only the plan's axes, and a pass has two different ones of its own on lanes and sublanes.
//! - A block lies `within` an earlier one that has room of its own and as many dimensions.
//! - A block has one window at most, with a stride for each dimension.
//! - A formula has the inputs and the outputs that its work gives it.
//! - A block is filled, by a window or by a pass, before a pass reads it or it leaves the kernel.
//!
//! In a tiling:
//!
//! - Each extent is from 1 to its axis's size, and the grid has just the axes that are cut, with their counts of blocks.
//! - No axis is cut that the plan needs whole.
//! - The loops run every pass once, in order, with a period that divides the steps.
//! - Contractions, and only they, have a mapping to the MXUs, a prologue or an epilogue.
//! - A block's room is at least its extents, and only a block that one loop keeps to itself can do without.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;

use super::{BlockId, Direction, Job, Pass, Plan, Tiling, Work};
use crate::graph::formula::Term;
use crate::graph::map::Axis;

macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}
pub(crate) use ensure;

impl Plan {
    pub fn verify(&self) -> Result<(), String> {
        self.verify_blocks()?;
        self.verify_windows()?;
        for (index, pass) in self.passes.iter().enumerate() {
            self.verify_pass(pass).map_err(|why| format!("pass {index} {why}"))?;
        }
        self.verify_flow()
    }

    fn has_axis(&self, axis: Axis) -> bool {
        axis.index() < self.sizes.len()
    }

    fn verify_blocks(&self) -> Result<(), String> {
        for (id, block) in &self.blocks {
            ensure!(block.axes().all(|axis| self.has_axis(axis)), "{id} has an axis that the kernel lacks");
            if let Some(storage) = block.within {
                ensure!(storage < id && self.blocks[storage].within.is_none(), "{id} cannot lie within {storage}");
                ensure!(self.blocks[storage].dims.len() == block.dims.len(), "{id} and {storage} differ in rank");
            }
        }
        Ok(())
    }

    fn verify_windows(&self) -> Result<(), String> {
        for window in &self.windows {
            let id = window.block;
            ensure!(self.blocks.is_valid(id), "a window moves {id}, which does not exist");
            ensure!(window.strides.len() == self.blocks[id].dims.len(), "the window of {id} has the wrong rank");
        }
        let shared = self.windows.iter().map(|window| window.block).duplicates().next();
        shared.map_or(Ok(()), |block| Err(format!("{block} has two windows")))
    }

    fn verify_pass(&self, pass: &Pass) -> Result<(), String> {
        ensure!(pass.axes.iter().all(|&axis| self.has_axis(axis)), "has an axis that the kernel lacks");
        let is_own = |axis: Option<Axis>| axis.is_none_or(|axis| pass.axes.contains(&axis));
        ensure!(is_own(pass.lane) && is_own(pass.row), "lays a vreg along an axis that it does not sweep");
        ensure!(pass.lane.is_none() || pass.lane != pass.row, "has one axis on both lanes and sublanes");
        for block in pass.reads().into_iter().chain(pass.writes()) {
            ensure!(self.blocks.is_valid(block), "uses {block}, which does not exist");
        }
        for work in pass.works() {
            let Some((formula, inputs)) = work.application() else { continue };
            let is_missing = |term: &Term| matches!(term, Term::Input(input) if *input >= inputs.len());
            ensure!(!formula.terms.iter().any(|(_, term)| is_missing(term)), "gives a formula too few inputs");
            let (outputs, writes) = (formula.outputs.len(), work.writes().len());
            let is_sound = match work {
                Work::Map { .. } | Work::Accumulate { .. } | Work::Finish { .. } => outputs == writes,
                Work::Network { network, length, .. } => network.outputs.len() == length * writes,
                Work::Scatter(scatter) => scatter.combine.outputs.len() == writes,
            };
            ensure!(is_sound, "has not one block for each output of a formula");
        }
        Ok(())
    }

    fn verify_flow(&self) -> Result<(), String> {
        let moved = |direction: Direction| {
            let windows = self.windows.iter().filter(move |window| window.direction == direction);
            windows.map(|window| window.block)
        };
        let mut is_filled: SecondaryMap<BlockId, bool> = SecondaryMap::new();
        moved(Direction::In).for_each(|block| is_filled[block] = true);
        for (index, pass) in self.passes.iter().enumerate() {
            let accesses = match &pass.job {
                Job::Vector(works) => works.iter().map(|work| (work.reads(), work.writes().into())).collect(),
                Job::Transpose { .. } | Job::Contract(_) => vec![(pass.reads(), pass.writes())],
            };
            for (reads, writes) in accesses {
                for block in reads {
                    ensure!(is_filled[self.storage(block)], "pass {index} reads {block} before it is filled");
                }
                writes.into_iter().for_each(|block| is_filled[self.storage(block)] = true);
            }
        }
        for block in moved(Direction::Out).chain(self.scalar_results.iter().map(|&(block, _)| block)) {
            ensure!(is_filled[block], "{block} leaves the kernel, but nothing fills it");
        }
        Ok(())
    }
}

impl Tiling {
    /// The plan must be valid.
    pub fn verify(&self, plan: &Plan) -> Result<(), String> {
        self.verify_grid(plan)?;
        self.verify_loops(plan)?;
        self.verify_room(plan)
    }

    fn verify_grid(&self, plan: &Plan) -> Result<(), String> {
        ensure!(self.extents.len() == plan.sizes.len(), "the tiling has not one extent for each axis");
        let mut cut = Vec::new();
        for axis in Axis::all(plan.sizes.len()) {
            let (extent, size) = (self.extents[axis], plan.sizes[axis]);
            ensure!((1..=size).contains(&extent), "{axis} has {size} elements, and blocks of {extent}");
            if extent < size {
                ensure!(!plan.is_single_step && !plan.uncut.contains(&axis), "{axis} is cut, but is needed whole");
                cut.push((axis, size.div_ceil(extent)));
            }
        }
        ensure!(self.grid.iter().sorted().eq(&cut), "the grid is {:?}, but the blocks make {cut:?}", self.grid);
        Ok(())
    }

    fn verify_loops(&self, plan: &Plan) -> Result<(), String> {
        let passes = self.loops.iter().flat_map(|kernel_loop| kernel_loop.passes());
        ensure!(passes.eq(0..plan.passes.len()), "the loops do not run each pass once, in order");
        for (index, kernel_loop) in self.loops.iter().enumerate() {
            ensure!(self.steps().is_multiple_of(kernel_loop.period), "loop {index} is out of step with the grid");
            let is_contraction = matches!(plan.passes[kernel_loop.pass].job, Job::Contract(_));
            ensure!(is_contraction == kernel_loop.mxu.is_some(), "loop {index} and its pass disagree about the MXU");
            let is_fused = kernel_loop.has_prologue || kernel_loop.has_epilogue;
            ensure!(is_contraction || !is_fused, "loop {index} has a prologue or an epilogue, but no contraction");
        }
        Ok(())
    }

    fn verify_room(&self, plan: &Plan) -> Result<(), String> {
        for (id, block) in &plan.blocks {
            let (room, (first, last)) = (&self.allocated[id], self.spans[id]);
            ensure!(first <= last && last < self.loops.len(), "{id} is used from loop {first} to loop {last}");
            if room.len() == self.extents.len() {
                let holds_a_block = room.iter().zip(&self.extents).all(|(room, extent)| room >= extent);
                ensure!(holds_a_block, "{id} has less room than a block takes");
            } else {
                ensure!(block.within.is_some() || self.private.contains(&id), "{id} has no room");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
pub mod tests;
