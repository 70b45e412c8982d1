//! The loop of a contraction.
//!
//! The MXUs form *split-K sets*. The members of a set take different slices of one sum, and their results are added in
//! registers. Different sets take different columns or different rows. An iteration goes in *rounds*, in each of which
//! every MXU loads one tile of weights and streams its groups of rows through it. Vector work may be fused in: a
//! prologue makes each vreg of rows or of weights as it is pushed, and an epilogue takes each finished sum as it is
//! popped.
//!
//! The body is written as if results came at once: weights, then for each group of rows its pushes and its pops. Each
//! operation has a pace, by which software pipelining pulls that apart into streams, with the next weights going in
//! under the present rows, and the pops a whole MXU latency behind.

use itertools::Itertools;
use tpuc_isa::{LANES, MxuInput, Opcode, Opcode::*, SUBLANES};

use super::access::ALL_SUBLANES;
use super::element::Element;
use super::frame::Frame;
use super::ir::{Arg, Pace};
use super::sweep::{Position, Sweep, in_order};
use super::work::Accumulators;
use crate::graph::map::Axis;
use crate::plan::{BlockId, Contraction, KernelLoop, MxuMapping, Pass, Work, mxu_input};

/// The part of a round in which the next round's weights go in.
const WEIGHTS_SHARE: std::ops::Range<f32> = 0.05..0.85;
/// Addresses are worked out afresh about so often, so that none is held for a whole iteration.
const EPOCH_CYCLES: f64 = 64.0;

fn weights_push(input: MxuInput, is_transposed: bool) -> Opcode {
    match (input, is_transposed) {
        (MxuInput::Bf16, false) => MxuWeightsBf16,
        (MxuInput::Bf16, true) => MxuWeightsTransposedBf16,
        (MxuInput::S8, false) => MxuWeightsS8,
        (MxuInput::S8, true) => MxuWeightsTransposedS8,
        (MxuInput::U8, false) => MxuWeightsU8,
        (MxuInput::U8, true) => MxuWeightsTransposedU8,
        (MxuInput::E4M3Fn, false) => MxuWeightsE4M3Fn,
        (MxuInput::E4M3Fn, true) => MxuWeightsTransposedE4M3Fn,
        (MxuInput::E5M2, false) => MxuWeightsE5M2,
        (MxuInput::E5M2, true) => MxuWeightsTransposedE5M2,
    }
}

fn rows_push(input: MxuInput, switches_tiles: bool) -> Opcode {
    match (input, switches_tiles) {
        (MxuInput::Bf16, false) => MxuRowsBf16,
        (MxuInput::Bf16, true) => MxuSwitchRowsBf16,
        (MxuInput::S8, false) => MxuRowsS8,
        (MxuInput::S8, true) => MxuSwitchRowsS8,
        (MxuInput::U8, false) => MxuRowsU8,
        (MxuInput::U8, true) => MxuSwitchRowsU8,
        (MxuInput::E4M3Fn, false) => MxuRowsE4M3Fn,
        (MxuInput::E4M3Fn, true) => MxuSwitchRowsE4M3Fn,
        (MxuInput::E5M2, false) => MxuRowsE5M2,
        (MxuInput::E5M2, true) => MxuSwitchRowsE5M2,
    }
}

#[derive(Clone, Copy)]
enum Stream {
    Weights,
    Rows,
    Results,
}

/// Some MXUs that take different slices of one sum.
struct SplitKSet {
    first_mxu: usize,
    /// The corner of its weights.
    column: Position,
    /// Where each group of its rows is, in its columns.
    groups: Vec<Position>,
}

struct Round<'a> {
    number: usize,
    /// How many an iteration has.
    count: usize,
    sets: &'a [SplitKSet],
    /// Along the sum, one for each member of a set.
    slices: &'a [Position],
}

impl Round<'_> {
    fn is_last(&self) -> bool {
        self.number + 1 == self.count
    }

    /// The share of the iteration that is over, once a part of this round is.
    fn share(&self, part: f32) -> f32 {
        (self.number as f32 + part) / self.count as f32
    }

    /// The same for its results. Those of the last round take the share `tail`, which is more than their due if an
    /// epilogue works on them, so the earlier ones hurry.
    fn share_of_results(&self, part: f32, tail: f32) -> f32 {
        let early = (1.0 - tail) / (self.count as f32 - 1.0).max(1.0);
        let start = tail - 1.0 / self.count as f32 + self.number as f32 * early;
        start + part * if self.is_last() { tail } else { early }
    }

    /// The part of the round that is over at one of the `steps` for a group of rows.
    fn part(&self, group: usize, step: usize, steps: usize) -> f32 {
        (group as f32 + step as f32 / steps as f32) / self.sets[0].groups.len() as f32
    }

    /// Each MXU that has work, with its set and its slice.
    fn mxus(&self) -> Vec<(usize, &SplitKSet, &Position)> {
        let members = itertools::iproduct!(self.sets, self.slices.iter().enumerate());
        members.map(|(set, (member, slice))| (set.first_mxu + member, set, slice)).collect()
    }
}

struct Body<'a> {
    sweep: Sweep<'a>,
    pass: &'a Pass,
    contraction: &'a Contraction,
    mxu: &'a MxuMapping,
    input: MxuInput,
    prologue: &'a [Work],
    /// The operand that the prologue makes.
    made: BlockId,
    epilogue: &'a [Work],
    accumulators: Accumulators<'a>,
}

/// `order` may list any axes but the summed ones.
pub fn matmul_loop<'a>(
    frame: &'a Frame,
    work: &KernelLoop,
    (contraction, mxu): (&'a Contraction, &'a MxuMapping),
    order: &[Axis],
) -> Sweep<'a> {
    let plan = frame.plan;
    let pass = &plan.passes[work.pass];
    let input = mxu_input(plan.blocks[contraction.rows].ty);
    // The summed axes come last among the pass's, so their loops are the innermost.
    let sweep = Sweep::new(frame, in_order(&pass.axes, order), &mxu.unroll);
    let unit = |axis: Axis| mxu.tile.units[axis];
    let along = |from: &Position, is_wanted: &dyn Fn(Axis) -> bool| {
        let axes = pass.axes.iter().copied().filter(|&axis| is_wanted(axis)).sorted_by_key(|&axis| unit(axis));
        sweep.positions(from, axes.map(|axis| (axis, mxu.unroll[axis], unit(axis))))
    };
    let (origin, weights) = (sweep.origin(pass.lane, pass.row), &plan.blocks[contraction.weights]);
    let slices = along(&origin, &|axis| contraction.summed.contains(&axis));
    let mut all_sets = Vec::new();
    for column in along(&origin, &|axis| weights.uses(axis) && !contraction.summed.contains(&axis)) {
        let matrices = sweep.positions(&column, mxu.tile.paired.map(|axis| (axis, 2, 1)));
        let groups = matrices.iter().flat_map(|matrix| along(matrix, &|axis| !weights.uses(axis))).collect_vec();
        for share in groups.chunks(groups.len().div_ceil(mxu.row_splits)) {
            all_sets.push(SplitKSet {
                first_mxu: all_sets.len() * mxu.members,
                column: column.clone(),
                groups: share.to_vec(),
            });
        }
    }

    let prologue = if work.has_prologue { plan.passes[work.pass - 1].works() } else { &[] };
    let epilogue = if work.has_epilogue { plan.passes[work.pass + 1].works() } else { &[] };
    let accumulators = Accumulators::default();
    let made = if plan.prologue_makes_weights(work.pass, contraction) { contraction.weights } else { contraction.rows };
    let mut body = Body { sweep, pass, contraction, mxu, input, prologue, made, epilogue, accumulators };
    let count = slices.len().div_ceil(mxu.members);
    for (number, slices) in slices.chunks(mxu.members).enumerate() {
        body.round(&Round { number, count, sets: &all_sets, slices });
    }
    body.sweep
}

fn plus(a: &Position, b: &Position) -> Position {
    Position { at: a.at.iter().zip(&b.at).map(|(a, b)| a + b).collect(), ..*a }
}

impl Body<'_> {
    fn pace(&self, stream: Stream, share: f32) {
        let delay = if let Stream::Results = stream { self.sweep.frame.target.mxu_latency } else { 0 };
        let epoch = ((f64::from(share) + 1.0) * (self.mxu.interval / EPOCH_CYCLES).ceil()) as u32;
        self.sweep.b.set_pace(Pace { share, delay });
        self.sweep.b.set_stream(stream as u32);
        self.sweep.b.set_epoch(epoch);
    }

    fn round(&mut self, round: &Round) {
        let mxus = round.mxus();
        let tile = self.sweep.frame.target.mxu_pushes_per_tile(self.input) as usize;
        for (step, (push, &(mxu, set, slice))) in itertools::iproduct!(0..tile, &mxus).enumerate() {
            let length = WEIGHTS_SHARE.end - WEIGHTS_SHARE.start;
            let part = WEIGHTS_SHARE.start + length * step as f32 / (tile * mxus.len()) as f32;
            // Under the rows of the round before.
            self.pace(Stream::Weights, round.share(part - 1.0));
            self.push_weights(mxu, &plus(&set.column, slice), push);
        }
        for group in 0..round.sets[0].groups.len() {
            for (step, &(mxu, set, slice)) in mxus.iter().enumerate() {
                let Some(rows) = set.groups.get(group) else { continue };
                self.pace(Stream::Rows, round.share(round.part(group, step, mxus.len())));
                self.push_rows(mxu, &plus(rows, slice), group == 0);
            }
            self.sweep.flush(&mut self.accumulators);
            self.pop_results(round, group);
            self.sweep.flush(&mut self.accumulators);
        }
    }

    /// Those of one group of rows. Results that lie in the padding must be popped too, and are dropped.
    fn pop_results(&mut self, round: &Round, group: usize) {
        let target = self.sweep.frame.target;
        let (results, columns) =
            (target.mxu_results_per_group(self.input) as usize, target.mxu_column_vregs() as usize);
        for (step, (set, result)) in itertools::iproduct!(round.sets, 0..results).enumerate() {
            let Some(rows) = set.groups.get(group) else { continue };
            let part = round.part(group, step, round.sets.len() * results);
            self.pace(Stream::Results, round.share_of_results(part, self.mxu.tail_share as f32));
            let members = set.first_mxu..set.first_mxu + round.slices.len();
            let pops = members.map(|mxu| self.sweep.b.effect(PopMxu, mxu, None, &[])).collect_vec();

            let (down, across) = (result / columns, result % columns);
            let position = rows.moved(self.pass.row, down * SUBLANES);
            let position = match self.mxu.tile.paired {
                Some(axis) if rows.at[axis] != set.column.at[axis] + across => continue,
                Some(_) => position,
                None => position.moved(self.pass.lane, across * LANES),
            };
            if self.sweep.is_inside(&position) && (self.pass.row.is_some() || down == 0) {
                self.take_result(pops, &position, round);
            }
        }
    }

    /// A tile is filled up with further steps along another axis: past a short depth along the stacked one, and past
    /// its columns along the paired one. Gives what lies at a position in the tile with this corner.
    fn wrapped(&self, mut position: Position, corner: &Position) -> Position {
        let tile = &self.mxu.tile;
        for (short, further) in [(Some(self.contraction.depth), tile.stacked), (self.pass.lane, tile.paired)] {
            let Some((short, further)) = short.zip(further) else { continue };
            let steps = (position.at[short] - corner.at[short]) / tile.units[short];
            position.at[short] -= steps * tile.units[short];
            position.at[further] += steps;
        }
        position
    }

    fn push_weights(&mut self, mxu: usize, tile: &Position, push: usize) {
        let (target, weights) = (self.sweep.frame.target, self.contraction.weights);
        let (block, depth) = (&self.sweep.frame.plan.blocks[weights], Some(self.contraction.depth));
        let is_transposed = block.lane == depth;
        let (position, width) = if is_transposed {
            (tile.spanning(depth, self.pass.lane), target.mxu_depth(self.input))
        } else {
            (tile.spanning(self.pass.lane, depth), target.mxu_size)
        };
        let across = width as usize / LANES;
        let (rows, lanes) = (push / across * self.input.rows_per_vreg() as usize, push % across * LANES);
        let position = self.wrapped(position.moved(position.row, rows).moved(position.lane, lanes), tile);
        self.push(weights_push(mxu_input(block.ty), is_transposed), mxu, weights, &position);
    }

    fn push_rows(&mut self, mxu: usize, group: &Position, switches: bool) {
        let (depth, row) = (self.contraction.depth, self.pass.row);
        for push in 0..self.sweep.frame.target.mxu_pushes_per_group(self.input) as usize {
            let position = self.wrapped(group.spanning(Some(depth), row).moved(Some(depth), push * LANES), group);
            self.push(rows_push(self.input, switches && push == 0), mxu, self.contraction.rows, &position);
        }
    }

    fn push(&mut self, opcode: Opcode, mxu: usize, block: BlockId, position: &Position) {
        if block == self.made && self.sweep.is_inside(position) {
            let parts = position.row.map(|row| (row, self.input.rows_per_vreg() as usize, SUBLANES));
            for part in self.sweep.positions(position, parts) {
                self.sweep.work(self.prologue, &part, &mut self.accumulators);
            }
        }
        self.sweep.b.effect(opcode, mxu, None, &[self.operand(block, position)]);
    }

    /// A packed vreg, with zeros wherever a summed axis runs into padding: poison times zero would still be NaN.
    fn operand(&self, block: BlockId, position: &Position) -> Arg {
        let (sweep, b) = (&self.sweep, &self.sweep.b);
        if !sweep.is_inside(position) {
            return Arg::ZERO;
        }
        self.contraction.summed.iter().fold(sweep.load_packed(block, position), |words, &axis| {
            if Some(axis) != position.row {
                return sweep.is_real(axis, position).map_or(words, |is_real| b.select(is_real, words, 0));
            }
            let rows = self.input.rows_per_vreg() as usize;
            let Some(left) = sweep.elements_left(axis, position.at[axis] + rows) else { return words };
            // Counting in bits, along the words of a lane: how many at the top of each word are past the end.
            let bits = 32 * SUBLANES / rows;
            let past = b.sub(b.shl(b.pure(VIotaSublane, &[]), 5), b.splat(b.smul(left, bits)));
            b.and(words, b.shr(u32::MAX, b.max(b.add(past, 32 + position.at[axis] * bits), 0)))
        })
    }

    /// Adds the set's results to the sum so far. After the last round, the epilogue takes that.
    fn take_result(&mut self, mut terms: Vec<Arg>, position: &Position, round: &Round) {
        let (sweep, b, sums) = (&self.sweep, &self.sweep.b, self.contraction.sums);
        let sublanes = if round.number == 0 { self.sublanes_so_far() } else { ALL_SUBLANES };
        terms.extend((sublanes != Arg::ZERO).then(|| sweep.load_partial(sums, position, sublanes)));
        let add = if self.input.is_int8() { VAdd } else { VAddF };
        let sum = terms.into_iter().tree_reduce(|a, c| b.pure(add, &[a, c])).unwrap_or(Arg::ZERO);
        if !round.is_last() || self.sum_spans_steps() || self.epilogue.is_empty() || !sweep.frame.is_private(sums) {
            sweep.store_partial(sums, position, sum);
        }
        if round.is_last() {
            sweep.forward(sums, position, Element::Word(sum));
            sweep.work(self.epilogue, position, &mut self.accumulators);
        }
    }

    /// Whether the grid runs along a summed axis, so that a sum goes on from one step to the next.
    fn sum_spans_steps(&self) -> bool {
        self.sweep.frame.grid.axes.iter().any(|(axis, _)| self.contraction.summed.contains(axis))
    }

    /// A sum's first iteration loads no sublanes and so gets zeros, which saves clearing the block.
    fn sublanes_so_far(&self) -> Arg {
        let (frame, b, summed) = (self.sweep.frame, &self.sweep.b, &self.contraction.summed);
        let trips = self.sweep.trips_along(|axis| summed.contains(&axis));
        let steps = if self.sum_spans_steps() { frame.grid.sum_steps } else { 1 };
        let so_far = b.sadd(b.srem(b.iteration(), trips), b.srem(frame.step(b), steps));
        let has_begun = b.smin(so_far, 1);
        b.smul(has_begun, ALL_SUBLANES)
    }
}
