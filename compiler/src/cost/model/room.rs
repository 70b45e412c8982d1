//! How much room each block needs, and for which of the loops.

use super::Model;
use crate::plan::Tiling;

impl Model<'_> {
    pub(super) fn allocate(&self, tiling: &mut Tiling) {
        for (block, users) in self.users.iter() {
            let mut allocated = tiling.extents.clone();
            for covered in users.iter().map(|&pass| &tiling.covered[pass]) {
                allocated.iter_mut().zip(covered).for_each(|(room, &covered)| *room = covered.max(*room));
            }
            let stage_of = |pass: &usize| tiling.loops.partition_point(|stage| stage.passes().end() < pass);
            let (first, last) = (users.first().map_or(0, stage_of), users.last().map_or(0, stage_of));
            tiling.spans[block] = (if self.is_overwritten[block] { 0 } else { first }, last);
            if first == last && !self.is_boundary[block] {
                let stage = &tiling.loops[first];
                tiling.private.push(block);
                let is_sum = self.passes[stage.passes()]
                    .iter()
                    .flat_map(|pass| &pass.reductions)
                    .any(|sum| sum.1.contains(&block));
                if !is_sum || stage.has_epilogue && stage.mxu.as_ref().is_some_and(|mxu| mxu.is_one_go) {
                    continue;
                }
            }
            if let Some(storage) = self.plan.blocks[block].within {
                for (outer, inner) in self.plan.blocks[storage].dims.iter().zip(&self.plan.blocks[block].dims) {
                    let room = &mut tiling.allocated[storage][outer.index.terms[0].0];
                    *room = inner.elements(&allocated).max(*room);
                }
                continue;
            }
            tiling.allocated[block] = allocated;
        }
    }
}
