//! Groups nests into kernels, and cuts each kernel into blocks that fit VMEM.
//!
//! There is one model for every kernel. It has a set of axes, and a *grid* that steps over blocks of them. At each
//! step, DMAs move a *window* of each operand between memory and a block in VMEM, and a list of *passes* works on the
//! blocks. A [`Plan`] says all of that but for the block sizes, and a [`Tiling`] is the choice of those.

mod activity;
mod block;
mod dot;
mod group;
mod load;
mod matrix;
mod merging;
mod model;
mod names;
mod passes;
mod plan;
mod planner;
mod prefetch;
mod print;
mod recompute;
mod reuse;
mod search;
mod tiling;
mod window;

use std::sync::Arc;

pub use block::{Block, BlockId, Packing, Role};
pub use load::Load;
pub use matrix::Teams;
pub use merging::tile;
pub use names::Names;
pub use plan::{Contraction, Job, Pass, Plan, Source, Work, mxu_input};
pub use prefetch::{Prefetch, plan_prefetches};
pub use tiling::{Stage, Tiling};
pub use window::{Direction, Leg, Offset, StartSource, Window, dma_count};

use crate::graph::SourceId;
use crate::nest::{BufferId, Buffers, Nest, Statement};

/// Launches that differ only in their buffers share one.
#[derive(Debug)]
pub struct Kernel {
    pub plan: Arc<Plan>,
    pub tiling: Arc<Tiling>,
    /// How many buffers it can fetch for the kernels that follow it.
    pub prefetch_slots: usize,
}

/// One operand of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    pub buffer: BufferId,
    pub is_read: bool,
    pub is_written: bool,
    /// It is read into SMEM, which only HBM can feed.
    pub is_index: bool,
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: usize,
    pub bindings: Vec<Binding>,
    /// The operands of later launches that this one fetches, where VMEM has room for them.
    pub prefetches: Vec<Prefetch>,
    pub sources: Vec<SourceId>,
    /// The nests that the kernel was made of, in order.
    pub nests: Vec<Nest>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Launch(Launch),
    Scalar(Nest),
}

impl Step {
    pub fn nests(&self) -> &[Nest] {
        match self {
            Step::Launch(launch) => &launch.nests,
            Step::Scalar(nest) => std::slice::from_ref(nest),
        }
    }
}

pub struct TiledProgram {
    pub buffers: Buffers,
    pub kernels: Vec<Kernel>,
    pub statements: Vec<Statement<Step>>,
}

impl TiledProgram {
    /// In program order.
    pub fn steps(&self) -> Vec<&Step> {
        let mut steps = Vec::new();
        self.statements.iter().for_each(|statement| statement.for_each_step(&mut |step| steps.push(step)));
        steps
    }

    /// In program order.
    pub fn launches(&self) -> Vec<&Launch> {
        self.steps().into_iter().filter_map(|step| if let Step::Launch(it) = step { Some(it) } else { None }).collect()
    }

    /// By the cost model, with each launch counted once.
    fn cycles(&self) -> f64 {
        self.launches().iter().map(|launch| self.kernels[launch.kernel].tiling.cycles).sum()
    }
}
