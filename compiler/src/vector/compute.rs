//! The loop of a `compute` statement, before it has a place in the code.

use itertools::Itertools;

use super::frame::Frame;
use super::ir::{BasicBlock, Piece};
use super::sweep::Level;
use super::{matmul, scatter, transpose, work};
use crate::graph::map::Axis;
use crate::plan::{BlockId, Job, KernelLoop, Pass, Work};

pub struct Loop {
    pub body: BasicBlock,
    /// Outermost first. The iteration's number has a digit for each.
    pub levels: Vec<Level>,
    pub purpose: String,
    pub fills: Vec<BlockId>,
}

/// What a loop should do to keep in step with others. The default asks nothing.
#[derive(Default)]
pub struct Stepping {
    /// The axes that go outermost.
    pub order: Vec<Axis>,
    pub least_trips: usize,
}

impl Loop {
    pub fn of(frame: &Frame, work: &KernelLoop, Stepping { order, least_trips }: &Stepping) -> Loop {
        let (pass, passes) = (&frame.plan.passes[work.pass], &frame.plan.passes[work.passes()]);
        let sweep = match (&pass.job, &work.mxu) {
            (Job::Contract(contraction), Some(mxu)) => matmul::matmul_loop(frame, work, (contraction, mxu), order),
            (Job::Contract(_), None) => unreachable!("a contraction has a mapping to the MXUs"),
            (&Job::Transpose { from, to }, _) => transpose::transpose_loop(frame, pass, [from, to], order),
            (Job::Vector(works), _) if let [Work::Scatter(it)] = &works[..] => scatter::scatter_loop(frame, pass, it),
            (Job::Vector(_), _) => work::vector_loop(frame, pass, order, *least_trips),
        };
        Loop {
            body: sweep.b.finish(),
            levels: sweep.levels,
            purpose: passes.iter().map(Pass::purpose).join(" + "),
            fills: passes.iter().flat_map(Pass::writes).collect(),
        }
    }

    pub fn trips(&self) -> usize {
        self.levels.iter().map(|level| level.trips).product()
    }

    pub fn into_piece(self) -> Piece {
        Piece::Loop { trips: self.trips(), body: self.body, purpose: self.purpose, fills: self.fills }
    }
}
