//! The VMEM that one launch needs of its own.

use std::fmt;

use cranelift_entity::SecondaryMap;

use super::{Access, CopyId, Place};
use crate::abi::vmem::SPILL_ROWS;
use crate::fuse::Kernel;
use crate::graph::map::Dims;
use crate::plan::{BlockId, OperandId, Role};

#[derive(Clone)]
pub struct Frame {
    /// For each of the plan's windows.
    pub accesses: Vec<Access>,
    /// The same. A staging buffer may have room for twice its slots, so that a loop's trips can take turns with it.
    pub staging: Vec<Option<Place>>,
    /// The operands for which the launch is given a copy.
    pub copies: SecondaryMap<OperandId, Option<CopyId>>,
    /// The blocks that no DMA of the grid moves. They lie at the bottom of the frame.
    pub scratch: Place,
}

impl Frame {
    pub(super) fn new(kernel: &Kernel) -> Frame {
        let windows = kernel.plan.windows.len();
        Frame {
            accesses: vec![Access::Dma; windows],
            staging: vec![None; windows],
            copies: SecondaryMap::new(),
            scratch: Place::of_rows(SPILL_ROWS, 0),
        }
    }

    /// The scratch blocks in the order in which they lie, each with the extents that it has room for.
    pub fn scratch_blocks(&self, Kernel { plan, tiling, .. }: &Kernel) -> Vec<(BlockId, Dims)> {
        let mut blocks = Vec::new();
        for (id, block) in &plan.blocks {
            let room = match plan.windows.iter().zip(&self.accesses).find(|(window, _)| window.block == id) {
                Some((window, access @ Access::Copied { .. })) => access.room(window, plan, tiling),
                Some((window, Access::Dma | Access::InPlace { .. })) if window.scattered.is_empty() => continue,
                Some(_) | None => tiling.allocated[id].clone(),
            };
            if block.within.is_none() && room.len() == plan.sizes.len() {
                blocks.push((id, room));
            }
        }
        blocks
    }

    fn scratch_rows(&self, kernel: &Kernel) -> usize {
        self.scratch_blocks(kernel).iter().map(|(id, room)| kernel.plan.blocks[*id].strides(room).1).sum()
    }

    /// The rows of all the slots of a window's staging buffer, if it has one in VMEM.
    pub(super) fn staging_rows(&self, window: usize, Kernel { plan, tiling, .. }: &Kernel) -> Option<usize> {
        let id = plan.windows[window].block;
        let block = &plan.blocks[id];
        let is_staged = self.accesses[window] == Access::Dma && plan.windows[window].scattered.is_empty();
        let slots = tiling.slots(plan, &plan.windows[window]);
        (is_staged && block.role != Role::Starts).then(|| slots * block.strides(&tiling.allocated[id]).1)
    }

    /// The rows of the scratch blocks, and of the staging buffers that have no other place.
    pub(super) fn rows(&self, kernel: &Kernel) -> usize {
        let at_home = (0..self.accesses.len()).filter(|&window| self.staging[window].is_none());
        let staging_rows: usize = at_home.filter_map(|window| self.staging_rows(window, kernel)).sum();
        self.scratch_rows(kernel) + staging_rows
    }

    /// Places what [`Self::rows`] counts from a row on, and returns the row above it.
    pub(super) fn finish(&mut self, kernel: &Kernel, first_row: usize) -> usize {
        let mut row = first_row + self.scratch_rows(kernel);
        self.scratch = Place::of_rows(first_row, row - first_row);
        for window in 0..self.accesses.len() {
            if let (None, Some(rows)) = (self.staging[window], self.staging_rows(window, kernel)) {
                self.staging[window] = Some(Place::of_rows(row, rows));
                row += rows;
            }
        }
        row
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "scratch of {}", self.scratch)?;
        for (window, (access, staging)) in self.accesses.iter().zip(&self.staging).enumerate() {
            match (access, staging) {
                (Access::Dma, Some(place)) => writeln!(f, "  window {window}: staged in {place}")?,
                (Access::Dma, None) => writeln!(f, "  window {window}: gathered, or the starts of a gather")?,
                (Access::InPlace { .. }, _) => writeln!(f, "  window {window}: in place")?,
                (Access::Copied { .. }, _) => writeln!(f, "  window {window}: copied into place")?,
            }
        }
        Ok(())
    }
}
