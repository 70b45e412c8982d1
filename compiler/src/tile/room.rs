//! How much room each block needs, and for which of the loops.

use super::limits;
use super::space::SearchSpace;
use crate::graph::map::{Axis, Dims};
use crate::plan::{BlockId, KernelLoop, Role, Tiling};

/// Windows are kept only while the kernel takes at most this share of the VMEM that it could.
const MOST_SHARE_WITH_KEPT: f64 = 0.75;

impl SearchSpace<'_> {
    pub(super) fn make_room(&self, tiling: &mut Tiling) {
        for block in self.plan.blocks.keys() {
            let facts = &self.blocks[block];
            let loop_of = |pass: &usize| tiling.loops.partition_point(|kernel_loop| kernel_loop.passes().end() < pass);
            let (first, last) = (facts.users.first().map_or(0, loop_of), facts.users.last().map_or(0, loop_of));
            tiling.spans[block] = (if facts.is_needed_first { 0 } else { first }, last);
            if first == last && !facts.needs_memory {
                tiling.private.push(block);
                if self.stays_in_registers(block, &tiling.loops[first]) {
                    continue;
                }
            }
            self.allocate(block, tiling);
        }
        tiling.vmem_rows = self.vmem_rows(tiling);
        self.keep_windows(tiling);
    }

    /// A window that each sweep of the grid would load anew is loaded once, where there is room for all its turns.
    fn keep_windows(&self, tiling: &mut Tiling) {
        let most_rows = (limits::most_vmem_rows(self.target) as f64 * MOST_SHARE_WITH_KEPT) as usize;
        for window in self.plan.windows.iter().filter(|window| self.blocks[window.block].can_be_kept) {
            let uses = |axis: Axis| self.plan.blocks[window.block].uses(axis);
            let (sweep, period) = (tiling.sweep(uses), tiling.period(uses));
            if sweep == tiling.steps() || sweep <= period {
                continue;
            }
            // Two of its slots are counted already, as a double buffer.
            let more = (sweep / period - 2).saturating_mul(tiling.rows(self.plan, window.block));
            if tiling.vmem_rows.saturating_add(more) <= most_rows {
                tiling.vmem_rows += more;
                tiling.kept.push(window.block);
            }
        }
    }

    /// A block that only one loop uses needs no memory, unless a sum builds up in it.
    fn stays_in_registers(&self, block: BlockId, kernel_loop: &KernelLoop) -> bool {
        let mut sums = self.passes[kernel_loop.passes()].iter().flat_map(|pass| &pass.sums);
        let is_sum = sums.any(|sum| sum.blocks.contains(&block));
        let is_taken_at_once = kernel_loop.has_epilogue && kernel_loop.mxu.as_ref().is_some_and(|mxu| mxu.is_one_go);
        !is_sum || is_taken_at_once
    }

    /// Gives a block room for all that its users' loops run over. A part of another block enlarges that one.
    fn allocate(&self, id: BlockId, tiling: &mut Tiling) {
        let mut needed: Dims = tiling.extents.clone();
        for &pass in &self.blocks[id].users {
            for (needed, &covered) in needed.iter_mut().zip(&tiling.covered[pass]) {
                *needed = covered.max(*needed);
            }
        }
        let block = &self.plan.blocks[id];
        let Some(storage) = block.within else {
            tiling.allocated[id] = needed;
            return;
        };
        for (outer, inner) in self.plan.blocks[storage].dims.iter().zip(&block.dims) {
            let (axis, _) = outer.index.terms[0];
            let room = &mut tiling.allocated[storage][axis];
            *room = inner.elements(&needed).max(*room);
        }
    }

    fn vmem_rows(&self, tiling: &Tiling) -> usize {
        let plan = self.plan;
        let moving = plan.windows.iter().filter(|window| tiling.is_double_buffered(plan, window));
        let copies = plan.blocks.keys().chain(moving.map(|window| window.block));
        let in_vmem = copies.filter(|&block| plan.blocks[block].role != Role::Starts);
        in_vmem.fold(0, |rows, block| rows.saturating_add(tiling.rows(plan, block)))
    }
}
