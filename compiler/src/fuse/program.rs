//! The program as launches of kernels.

use std::sync::Arc;

use cranelift_entity::{PrimaryMap, entity_impl};

use crate::cost::Estimate;
use crate::graph::SourceId;
use crate::nest::{BufferId, Buffers, Nest, Remote, Statement};
use crate::plan::{Chunk, Plan, Tiling};
use crate::tile::Bindings;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KernelId(u32);
entity_impl!(KernelId, "kernel");

/// Launches that differ only in their buffers share one.
#[derive(Debug)]
pub struct Kernel {
    pub plan: Arc<Plan>,
    pub tiling: Arc<Tiling>,
    /// For one launch, with a guess at where the operands lie, since memory is planned later.
    pub estimate: Estimate,
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: KernelId,
    pub bindings: Bindings,
    pub sources: Vec<SourceId>,
    /// The nests that the kernel was made of, in order.
    pub nests: Vec<Nest>,
    /// A launch that pauses is a step for each of its chunks. Whatever comes between two of them runs whole.
    pub chunk: Chunk,
    /// Where two cores share it, `kernel` is the first one's half.
    pub second_half: Option<KernelId>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Launch(Launch),
    Scalar(Nest),
}

impl Step {
    /// Whether it goes on with a launch that has paused.
    pub fn resumes(&self) -> bool {
        matches!(self, Step::Launch(launch) if !launch.chunk.is_first())
    }

    pub fn nests(&self) -> &[Nest] {
        match self {
            Step::Launch(launch) => &launch.nests,
            Step::Scalar(nest) => std::slice::from_ref(nest),
        }
    }
}

pub struct TiledProgram {
    pub buffers: Buffers,
    pub kernels: PrimaryMap<KernelId, Kernel>,
    pub statements: Vec<Statement<Step>>,
    pub second_core: Option<SecondCore>,
}

/// On a device of two cores, the program ends in a conditional with a branch for each.
pub struct SecondCore {
    pub selector: BufferId,
    /// The steps from this one on are the second core's. For each, the first core's step that it is a part of.
    pub first_step: usize,
    pub helped: Vec<Option<usize>>,
}

impl TiledProgram {
    /// In program order.
    pub fn steps(&self) -> Vec<&Step> {
        let mut steps = Vec::new();
        self.statements.iter().for_each(|statement| statement.for_each_step(&mut |step| steps.push(step)));
        steps
    }

    pub fn is_of_the_second_core(&self, step: usize) -> bool {
        self.second_core.as_ref().is_some_and(|second| step >= second.first_step)
    }

    /// In program order.
    pub fn remote_work(&self) -> impl Iterator<Item = &Remote> {
        self.steps().into_iter().flat_map(Step::nests).filter_map(Nest::as_remote)
    }

    /// In program order.
    pub fn launches(&self) -> Vec<&Launch> {
        self.steps().into_iter().filter_map(|step| if let Step::Launch(it) = step { Some(it) } else { None }).collect()
    }
}
