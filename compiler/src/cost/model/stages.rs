//! A kernel's loops: when each runs, which passes ride on a contraction, and how long each takes.

use cranelift_entity::SecondaryMap;
use tpuc_isa::{LANES, SUBLANES};

use super::{AxisSet, Model, set};
use crate::graph::packing;
use crate::plan::{BlockId, Contraction, Job, KernelLoop, Tiling};
use crate::tile::matrix::{FusedWork, Matmul};

impl Model<'_> {
    pub(super) fn stage(&self, tiling: &mut Tiling) -> Option<()> {
        let tiled = set(tiling.grid.iter().map(|axis| axis.0));
        let alone = self.lone_stages(tiling, tiled)?;
        for (index, pass) in self.plan.passes.iter().enumerate() {
            if tiling.loops.last().is_some_and(|last| last.passes().contains(&index)) {
                continue;
            }
            let stage = if let Job::Contract(contraction) = &pass.job {
                let stage = self.matrix_stage(index, contraction, &alone, tiling, tiled)?;
                self.make_way(&stage, contraction, tiling);
                stage
            } else {
                tiling.bundles += alone[index].cycles.min(self.passes[index].loop_bundles(pass, self.target));
                alone[index].clone()
            };
            tiling.loops.push(stage);
        }
        Some(())
    }

    /// Each pass as a loop of its own.
    fn lone_stages(&self, tiling: &mut Tiling, tiled: AxisSet) -> Option<Vec<KernelLoop>> {
        let summed = self.passes.iter().flat_map(|pass| &pass.reductions).fold(0, |summed, sum| summed | sum.0 & tiled);
        let mut is_late: SecondaryMap<BlockId, bool> = SecondaryMap::new();
        let mut alone: Vec<KernelLoop> = Vec::with_capacity(self.passes.len());
        for (index, facts) in self.passes.iter().enumerate() {
            let late = facts.reads.iter().chain(&facts.writes).any(|&block| is_late[self.plan.storage(block)]);
            if late && facts.axes & summed != 0 {
                return None;
            }
            let unfinished = facts.reductions.iter().filter(|sum| sum.0 & tiled != 0).flat_map(|sum| &sum.1);
            facts
                .writes
                .iter()
                .filter(|_| late)
                .chain(unfinished)
                .for_each(|&block| is_late[self.plan.storage(block)] = true);
            let period =
                if late { tiling.sum_steps } else { tiling.period(|axis| facts.axes >> axis.index() & 1 == 1) };
            alone.push(KernelLoop {
                pass: index,
                period,
                is_late: late,
                cycles: self.sweep(index, tiling),
                ..KernelLoop::default()
            });
        }
        Some(alone)
    }

    /// The loop of a contraction, with whichever of its neighbours it pays to carry.
    fn matrix_stage(
        &self,
        index: usize,
        contraction: &Contraction,
        alone: &[KernelLoop],
        tiling: &Tiling,
        tiled: AxisSet,
    ) -> Option<KernelLoop> {
        let (pass, stage) = (&self.plan.passes[index], &alone[index]);
        let is_continued = set(contraction.summed.iter().copied()) & tiled != 0;
        let matmul = Matmul::new(self.plan, pass, contraction, &tiling.extents, is_continued, self.target);
        let in_step = |other: usize| (alone[other].period, alone[other].is_late) == (stage.period, stage.is_late);
        let [before, after] = self.passes[index].can_carry;
        let before = before
            && in_step(index - 1)
            && matmul.reads_rows_once()
            && tiling.loops.last().is_some_and(|last| last.pass == index - 1);
        // Elementwise work on an unfinished sum does no harm, as the last step does it again.
        let only_maps = || self.passes[index + 1].reductions.is_empty() && !stage.is_late;
        let after = after && if is_continued { only_maps() } else { in_step(index + 1) };
        let options =
            itertools::iproduct!(0..=usize::from(before), 0..=usize::from(after)).filter_map(|(before, after)| {
                let fused = FusedWork {
                    before: (before == 1).then(|| self.passes[index - 1].load),
                    after: (after == 1).then(|| self.passes[index + 1].load),
                };
                let saved = [(before, index.wrapping_sub(1)), (after, index + 1)]
                    .iter()
                    .filter(|fused_pass| fused_pass.0 == 1)
                    .map(|fused_pass| {
                        alone[fused_pass.1].cycles * stage.period as f64 / alone[fused_pass.1].period as f64
                    })
                    .sum::<f64>();
                matmul.best(fused, self.most_loop_bundles).map(|mxu| (mxu.cycles - saved, fused, mxu))
            });
        let (_, fused, mxu) = options.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let (has_prologue, has_epilogue) = (fused.before.is_some(), fused.after.is_some());
        Some(KernelLoop { has_prologue, has_epilogue, cycles: mxu.cycles, mxu: Some(mxu), ..stage.clone() })
    }

    /// Makes room for what a contraction's loop runs over, and takes out the loop of a pass that it now carries.
    fn make_way(&self, stage: &KernelLoop, contraction: &Contraction, tiling: &mut Tiling) {
        let (index, pass, Some(mxu)) = (stage.pass, &self.plan.passes[stage.pass], &stage.mxu) else { return };
        for &axis in &pass.axes {
            let (extent, unroll) = (tiling.extents[axis], mxu.unroll[axis]);
            let unit =
                if [pass.lane, pass.row, Some(contraction.depth)].contains(&Some(axis)) { 4 * SUBLANES } else { 1 };
            tiling.covered[index][axis] = extent.next_multiple_of(if unroll < extent { unroll } else { unit });
        }
        tiling.bundles += mxu.bundles;
        stage.passes().for_each(|fused_pass| tiling.covered[fused_pass] = tiling.covered[index].clone());
        tiling.loops.truncate(tiling.loops.len() - usize::from(stage.has_prologue));
    }

    /// The cycles of a pass on its own. Also makes room for what it runs over.
    fn sweep(&self, index: usize, tiling: &mut Tiling) -> f64 {
        let (pass, facts) = (&self.plan.passes[index], &self.passes[index]);
        let is_transpose = matches!(pass.job, Job::Transpose { .. });
        let mut vregs = if is_transpose && pass.row.is_none() { (LANES / SUBLANES) as f64 } else { 1.0 };
        for &axis in &pass.axes {
            let extent = tiling.extents[axis];
            let (covered, count) = match Some(axis) {
                lane if lane == pass.lane && is_transpose => {
                    let to = &self.plan.blocks[facts.writes[0]];
                    let stored = SUBLANES * to.packed_axis().map_or(1, |_| packing(to.ty));
                    (extent.next_multiple_of(if extent > LANES { LANES } else { stored }), extent.div_ceil(LANES))
                }
                lane if lane == pass.lane => {
                    let span = self.plan.lane_span(pass);
                    (if span > LANES { extent.next_multiple_of(span) } else { extent }, extent.div_ceil(span))
                }
                row if row == pass.row && is_transpose => (
                    extent.next_multiple_of(if extent > LANES { LANES } else { facts.row_group }),
                    extent.next_multiple_of(LANES) / SUBLANES,
                ),
                row if row == pass.row => (extent.next_multiple_of(facts.row_group), extent.div_ceil(SUBLANES)),
                _ => (extent, extent),
            };
            tiling.covered[index][axis] = covered;
            vregs *= count as f64;
        }
        crate::cost::vector_loop_cycles(&facts.load, vregs, self.target)
    }
}
