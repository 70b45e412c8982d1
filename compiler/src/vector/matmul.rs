//! The loop of a contraction.
//!
//! The body is written as if results came at once: weights, then for each group of rows its pushes and its pops. The
//! modulo scheduler pulls that apart into streams, with the next weights going in under the present rows, and the
//! pops a whole MXU latency behind.

use itertools::Itertools;
use tpuc_isa::{LANES, MxuInput, Opcode, Opcode::*, SUBLANES};

use super::code::Code;
use super::element::Element;
use super::frame::Frame;
use super::ir::{Arg, Pace};
use super::sweep::{Position, Sweep};
use super::work::Gathered;
use crate::graph::map::Axis;
use crate::plan::{BlockId, Contraction, KernelLoop, MxuMapping, Pass, Work, mxu_input};

/// The part of a round in which the next round's weights go in.
const WEIGHTS_SHARE: std::ops::Range<f32> = 0.05..0.85;
/// Addresses are worked out afresh about so often, so that none is held for a whole iteration.
const EPOCH_CYCLES: f64 = 64.0;

/// The opcodes that push weights, transposed weights, rows, and rows that switch tiles.
fn pushes(input: MxuInput) -> [Opcode; 4] {
    match input {
        MxuInput::Bf16 => [MxuWeightsBf16, MxuWeightsTransposedBf16, MxuRowsBf16, MxuSwitchRowsBf16],
        MxuInput::S8 => [MxuWeightsS8, MxuWeightsTransposedS8, MxuRowsS8, MxuSwitchRowsS8],
        MxuInput::U8 => [MxuWeightsU8, MxuWeightsTransposedU8, MxuRowsU8, MxuSwitchRowsU8],
    }
}

#[derive(Clone, Copy)]
enum Stream {
    Weights,
    Rows,
    Results,
}

/// Some MXUs that take different slices of one sum.
struct Team {
    first_mxu: usize,
    /// Where each group of its rows is, in its columns.
    groups: Vec<Position>,
}

struct Body<'a> {
    sweep: Sweep<'a>,
    pass: &'a Pass,
    contraction: &'a Contraction,
    mxu: &'a MxuMapping,
    input: MxuInput,
    before: &'a [Work],
    after: &'a [Work],
    gathered: Gathered<'a>,
}

pub fn matmul_loop(
    code: &mut Code,
    frame: &Frame,
    stage: &KernelLoop,
    (contraction, mxu): (&Contraction, &MxuMapping),
    purpose: String,
) {
    let plan = frame.plan;
    let pass = &plan.passes[stage.pass];
    let input = mxu_input(plan.blocks[contraction.rows].ty);
    let fused_pass = |is_there: bool, index: usize| if is_there { plan.passes[index].works() } else { &[] };
    // The summed axes come last among the pass's, so their loops are the innermost.
    let sweep = Sweep::new(frame, pass.axes.iter().copied(), &mxu.unroll);
    let unit = |axis: Axis| mxu.tile.units[axis];
    let along = |from: &Position, is_wanted: &dyn Fn(Axis) -> bool| {
        let axes = pass.axes.iter().copied().filter(|&axis| is_wanted(axis)).sorted_by_key(|&axis| unit(axis));
        sweep.positions(from, axes.map(|axis| (axis, mxu.unroll[axis], unit(axis))))
    };
    let (origin, weights) = (sweep.origin(pass.lane, pass.row), &plan.blocks[contraction.weights]);
    let slices = along(&origin, &|axis| contraction.summed.contains(&axis));
    let mut all_teams = Vec::new();
    for column in along(&origin, &|axis| weights.uses(axis) && !contraction.summed.contains(&axis)) {
        let groups = along(&column, &|axis| !weights.uses(axis));
        for share in groups.chunks(groups.len().div_ceil(mxu.row_splits)) {
            all_teams.push(Team { first_mxu: all_teams.len() * mxu.members, groups: share.to_vec() });
        }
    }

    let (before, after) =
        (fused_pass(stage.has_prologue, stage.pass.wrapping_sub(1)), fused_pass(stage.has_epilogue, stage.pass + 1));
    let mut body = Body { sweep, pass, contraction, mxu, input, before, after, gathered: Gathered::default() };
    let rounds = slices.len().div_ceil(mxu.members);
    for (round, slices) in slices.chunks(mxu.members).enumerate() {
        body.round(&all_teams, slices, round, rounds);
    }
    let trips = body.sweep.trips();
    code.inner_loop(body.sweep.b, trips, purpose);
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

    fn round(&mut self, teams: &[Team], slices: &[Position], round: usize, rounds: usize) {
        let target = self.sweep.frame.target;
        let in_round = |part: f32| (round as f32 + part) / rounds as f32;
        let tile = target.mxu_pushes_per_tile(self.input) as usize;
        let members = || itertools::iproduct!(teams, slices.iter().enumerate());
        let mxus = members().count();
        for (number, (push, (team, (member, slice)))) in itertools::iproduct!(0..tile, members()).enumerate() {
            let part =
                WEIGHTS_SHARE.start + (WEIGHTS_SHARE.end - WEIGHTS_SHARE.start) * number as f32 / (tile * mxus) as f32;
            self.pace(Stream::Weights, in_round(part - 1.0));
            self.push_weights(team.first_mxu + member, &plus(&team.groups[0], slice), push);
        }

        // The last round's results take longer if there is work on them, so the earlier ones hurry.
        let (tail, groups) = (self.mxu.tail_share as f32, teams[0].groups.len());
        let (is_last, early) = (round + 1 == rounds, (1.0 - tail) / (rounds as f32 - 1.0).max(1.0));
        let results_at =
            |part: f32| tail - 1.0 / rounds as f32 + round as f32 * early + part * if is_last { tail } else { early };
        let results = target.mxu_results_per_group(self.input) as usize;
        for group in 0..groups {
            let part = |number: usize, of: usize| (group as f32 + number as f32 / of as f32) / groups as f32;
            for (number, (team, (member, slice))) in
                members().enumerate().filter(|(_, (team, _))| group < team.groups.len())
            {
                self.pace(Stream::Rows, in_round(part(number, mxus)));
                self.push_rows(team.first_mxu + member, &plus(&team.groups[group], slice), group == 0);
            }
            self.sweep.settle(&mut self.gathered);
            for (number, (team, result)) in
                itertools::iproduct!(teams, 0..results).enumerate().filter(|(_, (team, _))| group < team.groups.len())
            {
                self.pace(Stream::Results, results_at(part(number, teams.len() * results)));
                let columns = target.mxu_column_vregs() as usize;
                let position = team.groups[group]
                    .moved(self.pass.row, result / columns * SUBLANES)
                    .moved(self.pass.lane, result % columns * LANES);
                let pops = (0..slices.len())
                    .map(|member| self.sweep.b.effect(PopMxu, team.first_mxu + member, None, &[]))
                    .collect_vec();
                if self.sweep.is_inside(&position) && (self.pass.row.is_some() || result < columns) {
                    self.take_result(pops, &position, round == 0, is_last);
                }
            }
            self.sweep.settle(&mut self.gathered);
        }
    }

    /// What lies past a short depth, counted from a tile's corner, is taken from the next steps of the stacked axis.
    fn stacked(&self, mut position: Position, corner: &Position) -> Position {
        let (depth, tile) = (self.contraction.depth, &self.mxu.tile);
        let steps = (position.at[depth] - corner.at[depth]) / tile.units[depth];
        position.at[depth] -= steps * tile.units[depth];
        position.moved(tile.stacked, steps)
    }

    fn push_weights(&self, mxu: usize, tile: &Position, push: usize) {
        let (target, weights) = (self.sweep.frame.target, self.contraction.weights);
        let (block, depth) = (&self.sweep.frame.plan.blocks[weights], Some(self.contraction.depth));
        let is_transposed = block.lane == depth;
        let (position, width) = if is_transposed {
            (tile.spanning(depth, self.pass.lane), target.mxu_depth(self.input))
        } else {
            (tile.spanning(self.pass.lane, depth), target.mxu_size)
        };
        let across = width as usize / LANES;
        let position = self.stacked(
            position
                .moved(position.row, push / across * self.input.rows_per_vreg() as usize)
                .moved(position.lane, push % across * LANES),
            tile,
        );
        self.sweep.b.effect(
            pushes(mxu_input(block.ty))[usize::from(is_transposed)],
            mxu,
            None,
            &[self.operand(weights, &position)],
        );
    }

    fn push_rows(&mut self, mxu: usize, group: &Position, switches: bool) {
        let (depth, row) = (self.contraction.depth, self.pass.row);
        for push in 0..self.sweep.frame.target.mxu_pushes_per_group(self.input) as usize {
            let position = self.stacked(group.spanning(Some(depth), row).moved(Some(depth), push * LANES), group);
            if self.sweep.is_inside(&position) && !self.before.is_empty() {
                for part in
                    self.sweep.positions(&position, row.map(|row| (row, self.input.rows_per_vreg() as usize, SUBLANES)))
                {
                    self.sweep.work(self.before, &part, &mut self.gathered);
                }
            }
            let opcode = pushes(self.input)[2 + usize::from(switches && push == 0)];
            self.sweep.b.effect(opcode, mxu, None, &[self.operand(self.contraction.rows, &position)]);
        }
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

    fn take_result(&mut self, mut terms: Vec<Arg>, position: &Position, is_first_round: bool, is_last_round: bool) {
        let (sweep, b, sums) = (&self.sweep, &self.sweep.b, self.contraction.sums);
        let sublanes = if is_first_round { self.sublanes_so_far() } else { super::access::ALL_SUBLANES };
        terms.extend((sublanes != Arg::ZERO).then(|| sweep.load_partial(sums, position, sublanes)));
        let add = if self.input.is_int8() { VAdd } else { VAddF };
        let sum = terms.into_iter().tree_reduce(|a, c| b.pure(add, &[a, c])).unwrap_or(Arg::ZERO);
        let goes_on = sweep.frame.grid.axes.iter().any(|along| self.contraction.summed.contains(&along.0));
        if !is_last_round || goes_on || self.after.is_empty() || !sweep.frame.is_private(sums) {
            sweep.store_partial(sums, position, sum);
        }
        if is_last_round {
            sweep.forward(sums, position, Element::Word(sum));
            sweep.work(self.after, position, &mut self.gathered);
        }
    }

    /// A sum's first iteration loads no sublanes and so gets zeros, which saves clearing the block.
    fn sublanes_so_far(&self) -> Arg {
        let (frame, b, summed) = (self.sweep.frame, &self.sweep.b, &self.contraction.summed);
        let trips = self.sweep.trips_along(|axis| summed.contains(&axis));
        let steps =
            if frame.grid.axes.iter().any(|along| summed.contains(&along.0)) { frame.grid.sum_steps } else { 1 };
        b.smul(b.smin(b.sadd(b.srem(b.iteration(), trips), b.srem(frame.step(b), steps)), 1), 0xff)
    }
}
