//! A kernel's loops: in which steps each runs, and which vector passes are fused into a contraction's loop.
//!
//! Each pass starts as a loop of its own, which runs only in the steps where its blocks change. A contraction then takes
//! the pass that makes its rows or its weights as its prologue, and the pass that uses its sums as its epilogue, where that
//! is quicker. That is how quantized weights are widened on their way into the MXU.

use cranelift_entity::SecondaryMap;
use tpuc_isa::{LANES, SUBLANES};

use super::matrix::Matmul;
use super::space::SearchSpace;
use crate::graph::formula::{Formula, Term};
use crate::graph::map::{Axis, Dims};
use crate::graph::packing;
use crate::plan::{
    AxisSet, BlockId, Contraction, Job, KernelLoop, MxuMapping, Pass, Plan, Tiling, Transposition, Work, mxu_input,
};

/// The most rows that a vreg for the MXU holds, which it does in an 8-bit type.
const MOST_PACKED_ROWS: usize = 4 * SUBLANES;

/// Whether the passes before and after a contraction could be its prologue and its epilogue, under some tiling.
pub fn fusible_neighbours(plan: &Plan, index: usize, contraction: &Contraction) -> (bool, bool) {
    let pass = &plan.passes[index];
    let sweeps = |other: &Pass, block: BlockId, row: Option<Axis>| {
        let block = &plan.blocks[block];
        let has_its_vregs =
            AxisSet::of(&other.axes) == block.axes().collect() && (other.lane, other.row) == (block.lane, row);
        has_its_vregs && goes_vreg_by_vreg(plan, other)
    };
    let rows_per_push = mxu_input(plan.blocks[contraction.rows].ty).rows_per_vreg() as usize;
    let takes_sums = |next: &&Pass| sweeps(next, contraction.sums, pass.row) && plan.row_group(next) <= rows_per_push;
    let next = plan.passes.get(index + 1).filter(takes_sums);

    let makes_only = |previous: &Pass, made: BlockId, other: BlockId| {
        let written = previous.writes();
        let feeds_next = next.is_some_and(|next| next.reads().iter().any(|block| written.contains(block)));
        written.contains(&made) && !written.contains(&plan.storage(other)) && !feeds_next
    };
    let Contraction { rows, weights, depth, ref summed, .. } = *contraction;
    let makes_rows = |previous: &Pass| sweeps(previous, rows, pass.row) && makes_only(previous, rows, weights);
    // A pass that expands its inputs shares work among the copies, which it cannot do in the MXU's order.
    let is_as_large_as_weights =
        |block: &BlockId| plan.blocks[weights].axes().all(|axis| plan.blocks[*block].uses(axis));
    let makes_weights = |previous: &Pass| {
        let row = if plan.blocks[weights].lane == Some(depth) { pass.lane } else { Some(depth) };
        sweeps(previous, weights, row)
            && makes_only(previous, weights, rows)
            && previous.reads().iter().any(is_as_large_as_weights)
            && previous.reductions().is_empty()
            && summed.iter().all(|&axis| plan.blocks[weights].uses(axis))
    };
    let previous = plan.passes[..index].last();
    (previous.is_some_and(|previous| makes_rows(previous) || makes_weights(previous)), next.is_some())
}

/// Whether a pass only writes constants that are there again whenever a step needs them: the padding around a part that each
/// step overwrites, or the identity of partial results, which their finish puts back.
pub fn fills_for_all_steps(plan: &Plan, pass: &Pass) -> bool {
    let has_only_constants =
        |formula: &Formula| formula.terms.iter().all(|(_, term)| matches!(term, Term::Constant(_)));
    let is_constant = |work: &Work| matches!(work, Work::Map { formula, .. } if has_only_constants(formula));
    let lasts = |block: BlockId| {
        let others = plan.passes.iter().filter(|other| !std::ptr::eq(*other, pass));
        let mut writers = others.filter(|other| other.writes().iter().any(|&it| plan.storage(it) == block)).peekable();
        let restores = |work: &Work| match work {
            Work::Accumulate { .. } => true,
            Work::Map { .. } | Work::Finish { .. } | Work::Network { .. } | Work::Scatter(_) => {
                !work.writes().contains(&block)
            }
        };
        let stays_here = plan.storage(block) == block && plan.windows.iter().all(|window| window.block != block);
        stays_here
            && writers.peek().is_some()
            && writers.all(|it| !it.works().is_empty() && it.works().iter().all(restores))
    };
    !pass.works().is_empty() && pass.works().iter().all(is_constant) && pass.writes().into_iter().all(lasts)
}

/// Whether a pass is vector work that can take its vregs in any order.
fn goes_vreg_by_vreg(plan: &Plan, pass: &Pass) -> bool {
    let is_per_vreg = |work: &Work| matches!(work, Work::Map { .. } | Work::Accumulate { .. });
    let mut blocks = pass.reads().into_iter().chain(pass.writes());
    !pass.works().is_empty()
        && pass.works().iter().all(is_per_vreg)
        && blocks.all(|block| plan.storage(block) == block)
        && plan.lane_span(pass) == LANES
        && pass.writes().into_iter().all(|block| plan.blocks[block].lane_packing() == 1)
}

impl SearchSpace<'_> {
    pub(super) fn form_loops(&self, tiling: &mut Tiling) -> Option<()> {
        let alone = self.lone_loops(tiling)?;
        tiling.covered = (0..alone.len()).map(|index| self.covered_alone(index, &tiling.extents)).collect();
        for (index, pass) in self.plan.passes.iter().enumerate() {
            let is_an_epilogue = tiling.loops.last().is_some_and(|last| last.passes().contains(&index));
            if is_an_epilogue {
                continue;
            }
            let Job::Contract(contraction) = &pass.job else {
                tiling.loops.push(alone[index].clone());
                continue;
            };
            let fused = self.contraction_loop(index, contraction, &alone, tiling)?;
            let row_group =
                self.passes[fused.passes()].iter().map(|it| it.row_group).fold(MOST_PACKED_ROWS, usize::max);
            let covered = covered_by_mxu(pass, contraction, fused.mxu.as_ref()?, &tiling.extents, row_group);
            tiling.covered[fused.passes()].fill(covered);
            if fused.has_prologue {
                tiling.loops.pop();
            }
            tiling.loops.push(fused);
        }
        Some(())
    }

    /// Each pass as a loop of its own. One that needs a sum over several steps is *late*: it runs in the last of them,
    /// so it must not itself move along the summed axes.
    fn lone_loops(&self, tiling: &Tiling) -> Option<Vec<KernelLoop>> {
        let cut = tiling.cut_axes();
        let sums = self.passes.iter().flat_map(|pass| &pass.sums);
        let summed = sums.fold(AxisSet::default(), |summed, sum| summed | sum.axes) & cut;
        let mut is_ready_late: SecondaryMap<BlockId, bool> = SecondaryMap::new();
        let mut alone = Vec::with_capacity(self.passes.len());
        for (index, facts) in self.passes.iter().enumerate() {
            let is_late = facts.reads.iter().chain(&facts.writes).any(|&block| is_ready_late[self.plan.storage(block)]);
            if is_late && facts.axes.meets(summed) {
                return None;
            }
            let unfinished = facts.sums.iter().filter(|sum| sum.axes.meets(cut)).flat_map(|sum| &sum.blocks);
            let written_late = facts.writes.iter().filter(|_| is_late);
            for &block in unfinished.chain(written_late) {
                is_ready_late[self.plan.storage(block)] = true;
            }
            let moves_it = |axis: Axis| facts.axes.contains(axis) && !facts.fills_for_all_steps;
            let period = if is_late { tiling.sum_steps } else { tiling.period(moves_it) };
            alone.push(KernelLoop { pass: index, period, is_late, ..KernelLoop::default() });
        }
        Some(alone)
    }

    /// The loop of a contraction, with whichever of its neighbours it pays to fuse.
    fn contraction_loop(
        &self,
        index: usize,
        contraction: &Contraction,
        alone: &[KernelLoop],
        tiling: &Tiling,
    ) -> Option<KernelLoop> {
        let (own, facts) = (&alone[index], &self.passes[index]);
        let matmul = Matmul::new(self.plan, &self.plan.passes[index], contraction, &tiling.extents, self.target);
        let runs_with_it = |other: usize| (alone[other].period, alone[other].is_late) == (own.period, own.is_late);
        let previous_is_alone = tiling.loops.last().is_some_and(|last| last.pass + 1 == index);
        let is_read_once = || self.plan.prologue_makes_weights(index, contraction) || matmul.reads_rows_once();
        let may_have_prologue =
            facts.has_possible_prologue && previous_is_alone && runs_with_it(index - 1) && is_read_once();
        // Elementwise work on an unfinished sum does no harm, as the last step does it again.
        let can_be_redone = || self.passes[index + 1].sums.is_empty() && !own.is_late;
        let may_have_epilogue =
            facts.has_possible_epilogue && if matmul.is_continued { can_be_redone() } else { runs_with_it(index + 1) };

        // What a neighbour would take on its own, for each run of the contraction.
        let saving = |other: usize| {
            self.model.pass_cycles(other, &tiling.extents) * own.period as f64 / alone[other].period as f64
        };
        let own_extents: Dims = self.plan.passes[index].axes.iter().map(|&axis| tiling.extents[axis]).collect();
        let mut best: Option<(f64, KernelLoop)> = None;
        for (has_prologue, has_epilogue) in [(false, false), (false, true), (true, false), (true, true)] {
            if (has_prologue && !may_have_prologue) || (has_epilogue && !may_have_epilogue) {
                continue;
            }
            let search = || {
                let fused = self.model.fused_work(index, has_prologue, has_epilogue);
                let row_group = if has_prologue { self.passes[index - 1].row_group } else { 1 };
                matmul.best_mapping(&fused, row_group, self.most_mxu_bundles)
            };
            let key = (index, own_extents.clone(), has_prologue, has_epilogue);
            let Some((mapping, cycles)) = self.mappings.borrow_mut().entry(key).or_insert_with(search).clone() else {
                continue;
            };
            let kernel_loop = KernelLoop { has_prologue, has_epilogue, mxu: Some(mapping), ..own.clone() };
            let saved: f64 = kernel_loop.passes().filter(|&pass| pass != index).map(saving).sum();
            if best.as_ref().is_none_or(|(least, _)| cycles - saved < *least) {
                best = Some((cycles - saved, kernel_loop));
            }
        }
        best.map(|(_, kernel_loop)| kernel_loop)
    }

    /// What a pass runs over as a loop of its own: whole vregs, and in a transposition whole tiles if there are several.
    fn covered_alone(&self, index: usize, extents: &Dims) -> Dims {
        let (pass, facts) = (&self.plan.passes[index], &self.passes[index]);
        let (lane_unit, row_unit) = match pass.job {
            Job::Transpose { to, .. } => {
                let to = &self.plan.blocks[to];
                let stored_rows = SUBLANES * to.packed_axis().map_or(1, |_| packing(to.ty));
                let is_long = |axis: Option<_>| axis.is_some_and(|axis: Axis| extents[axis] > LANES);
                let lane_unit = if is_long(pass.lane) { LANES } else { stored_rows };
                (lane_unit, if is_long(pass.row) { LANES } else { facts.row_group })
            }
            // A block's rows are whole along the lanes anyway.
            Job::Vector(_) | Job::Contract(_) if facts.lane_group == LANES => (1, facts.row_group),
            Job::Vector(_) | Job::Contract(_) => (facts.lane_group, facts.row_group),
        };
        let mut covered = extents.clone();
        for (axis, unit) in [(pass.lane, lane_unit), (pass.row, row_unit)] {
            if let Some(axis) = axis {
                covered[axis] = extents[axis].next_multiple_of(unit);
            }
        }
        if let [Work::Scatter(scatter)] = pass.works() {
            covered[scatter.along] += 1;
        }
        if let Job::Transpose { from, to } = pass.job
            && let Some(rows) = Transposition::of(self.plan, pass, to, extents).rows()
        {
            covered[rows] = extents[rows].next_multiple_of(self.plan.blocks[from].rows_per_vreg_along(rows));
        }
        covered
    }
}

/// What a contraction's loop runs over: whole iterations, or whole vregs along an axis that takes only one.
fn covered_by_mxu(pass: &Pass, contraction: &Contraction, mxu: &MxuMapping, extents: &Dims, row_group: usize) -> Dims {
    let mut covered = extents.clone();
    for &axis in &pass.axes {
        let is_in_vregs = [pass.lane, pass.row, Some(contraction.depth)].contains(&Some(axis));
        let vreg = if is_in_vregs { row_group } else { 1 };
        let unit = if mxu.unroll[axis] < extents[axis] { mxu.unroll[axis] } else { vreg };
        covered[axis] = extents[axis].next_multiple_of(unit);
    }
    covered
}
