//! The skeleton of every kernel: the loop over its grid, with its DMAs and WAITs.
//!
//! A window has two blocks. While a step works on one, the next step's is on its way in, or the last step's on its
//! way out. A WAIT proves something only if it counts every DMA on its flag, so the two blocks have a flag each.

use indexmap::IndexMap;
use itertools::Itertools;
use tpuc_isa::{Opcode, Target};

use super::builder::Builder;
use super::code::Code;
use super::dma::{Transfer, wait};
use super::frame::Frame;
use super::ir::{Arg, RETURN_REGISTER, Routine};
use super::sweep::Sweep;
use super::{matmul, prefetch, transpose, work};
use crate::abi::{flags, smem};
use crate::fuse::Kernel;
use crate::plan::{BlockId, Direction, Job, KernelLoop, Pass};

/// The windows that move at the same steps, in the same direction and for the same stages.
struct Convoy<'a> {
    direction: Direction,
    period: usize,
    /// It is waited for ahead of the first, and written out after the last.
    stages: (usize, usize),
    /// How often they move.
    turns: usize,
    first_flag: usize,
    transfers: Vec<Transfer<'a>>,
    blocks: Vec<BlockId>,
}

impl Convoy<'_> {
    fn flag(&self, b: &Builder, step: Arg) -> Arg {
        b.sadd(if self.turns == 1 { Arg::ZERO } else { b.sand(b.sdiv(step, self.period), 1) }, self.first_flag)
    }

    fn start(&self, b: &Builder, step: Arg) {
        self.transfers.iter().for_each(|transfer| transfer.start(b, self.flag(b, step), step));
    }

    /// `times` is 1, or 0 where there is nothing to wait for yet.
    fn wait(&self, b: &Builder, step: Arg, times: Arg) {
        let count: usize = self.transfers.iter().map(Transfer::dma_count).sum();
        let what = format!(
            "{} to {}",
            self.blocks.iter().format(", "),
            if self.direction == Direction::In { "arrive" } else { "be written out" }
        );
        wait(b, self.flag(b, step), b.smul(times, count), what);
    }
}

fn convoys<'a>(frame: &'a Frame<'a>) -> Vec<Convoy<'a>> {
    let mut convoys: IndexMap<_, Convoy> = IndexMap::new();
    for window in frame.plan.windows.iter().filter(|window| window.scattered.is_empty()) {
        let (direction, period, first_flag) =
            (window.direction, frame.period(window.block), flags::WINDOWS + 2 * convoys.len());
        let stages = frame.tiling.spans[window.block];
        let stages = if direction == Direction::In { (stages.0, stages.0) } else { stages };
        let turns = frame.tiling.steps() / period;
        let convoy = convoys.entry((stages, direction, period)).or_insert(Convoy {
            stages,
            direction,
            period,
            turns,
            first_flag,
            transfers: Vec::new(),
            blocks: Vec::new(),
        });
        convoy.transfers.push(Transfer::new(frame, window));
        convoy.blocks.push(window.block);
    }
    convoys.sorted_by(|_, a, _, b| a.stages.cmp(&b.stages)).map(|entry| entry.1).collect()
}

pub fn lower(kernel: &Kernel, target: &Target) -> Routine {
    let frame = &Frame::new(kernel, target);
    let (steps, mut code) = (frame.tiling.steps(), Code::default());
    let (inputs, outputs): (Vec<Convoy>, Vec<Convoy>) =
        convoys(frame).into_iter().partition(|convoy| convoy.direction == Direction::In);
    // Zero in the first step of each period, or in the last.
    let phase = |code: &Code, period: usize, is_last: bool| {
        if period == 1 { Arg::ZERO } else { code.srem(code.sadd(frame.step(code), usize::from(is_last)), period) }
    };

    inputs.iter().for_each(|convoy| convoy.start(&code, Arg::ZERO));
    code.repeat(smem::STEP, steps, |code| {
        frame.enter_step(code);
        for convoy in inputs.iter().filter(|convoy| convoy.turns > 1) {
            let next = |code: &Code| code.sadd(frame.step(code), 1);
            let is_past_the_end = code.smax(code.ssub(next(code), steps - 1), 0);
            code.if_zero(code.sadd(phase(code, convoy.period, true), is_past_the_end), |code| {
                convoy.start(code, next(code))
            });
        }
        prefetch::start_shares(code, kernel.prefetch_slots, frame.step(code), steps);
        let is_due = |code: &Code, convoy: &Convoy| code.ssub(1, code.smin(phase(code, convoy.period, false), 1));
        for (index, stage) in frame.tiling.loops.iter().enumerate() {
            for convoy in inputs.iter().filter(|convoy| convoy.stages.0 == index) {
                convoy.wait(code, frame.step(code), is_due(code, convoy));
            }
            for convoy in outputs.iter().filter(|convoy| convoy.stages.0 == index && convoy.turns > 2) {
                let is_reused = code.smin(code.sdiv(frame.step(code), 2 * convoy.period), 1);
                convoy.wait(code, frame.step(code), code.smul(is_reused, is_due(code, convoy)));
            }
            for window in frame.plan.windows.iter().filter(|window| index == 0 && !window.scattered.is_empty()) {
                code.filling = vec![window.block];
                code.if_zero(phase(code, frame.period(window.block), false), |code| {
                    Transfer::new(frame, window).gather(code)
                });
            }
            code.if_zero(phase(code, stage.period, stage.is_late), |code| lower_stage(code, kernel, frame, stage));
            for convoy in outputs.iter().filter(|convoy| convoy.stages.1 == index) {
                code.if_zero(phase(code, convoy.period, true), |code| convoy.start(code, frame.step(code)));
            }
        }
    });
    for &(block, operand) in &frame.plan.scalar_results {
        let sweep = Sweep::new(frame, std::iter::empty(), &[]);
        let word = sweep.b.word(sweep.load(block, &sweep.origin(None, None)));
        sweep.b.store_word(smem::argument(operand), sweep.b.pure(Opcode::VToScalar, &[word]));
        code.filling = vec![block];
        code.inner_loop(sweep.b, 1, "a scalar result".to_owned());
    }
    for convoy in &outputs {
        (convoy.turns.saturating_sub(2)..convoy.turns)
            .for_each(|turn| convoy.wait(&code, (turn * convoy.period).into(), 1.into()));
    }
    code.leave(Opcode::Return, &[Arg::Register(RETURN_REGISTER)]);
    code.take()
}

fn lower_stage(code: &mut Code, kernel: &Kernel, frame: &Frame, stage: &KernelLoop) {
    let plan = frame.plan;
    let pass = &plan.passes[stage.pass];
    code.filling = plan.passes[stage.passes()].iter().flat_map(Pass::writes).collect();
    match (&pass.job, &stage.mxu) {
        (Job::Contract(contraction), Some(mxu)) => {
            matmul::matmul_loop(code, frame, stage, (contraction, mxu), kernel.purpose(stage))
        }
        (&Job::Transpose { from, to }, _) => transpose::transpose_loop(code, frame, pass, from, to),
        _ => work::vector_loop(code, frame, pass, kernel.purpose(stage)),
    }
}
