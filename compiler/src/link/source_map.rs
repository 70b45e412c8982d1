//! What a binary says of its kernels and steps for the sake of people: their names, and where they come from.

use tpuc_isa as isa;

use crate::graph::Interface;
use crate::tile::{Step, TiledProgram};

pub struct SourceMap {
    pub kernels: Vec<isa::Kernel>,
    /// In program order, and with only those fields filled in that describe them.
    pub steps: Vec<isa::Step>,
}

impl SourceMap {
    pub fn of(
        program: &TiledProgram,
        _routines: &[crate::vector::ir::Routine],
        image: &super::layout::Image,
        _memory: &super::memory::Memory,
        interface: &Interface,
    ) -> SourceMap {
        let kernel = |(index, range): (usize, &std::ops::Range<usize>)| isa::Kernel {
            name: program.kernel_name(index),
            start: range.start as u32,
            length: range.len() as u32,
            description: program.kernels[index].description(),
        };
        let step = |(name, step): (String, &Step)| {
            let (kernel, sources) = match step {
                Step::Launch(launch) => (Some(launch.kernel), &launch.sources),
                Step::Scalar(nest) => (None, &nest.sources),
            };
            let sources = interface.with_calls(sources).into_iter().cloned().collect();
            isa::Step { name, kernel, sources, ..isa::Step::default() }
        };
        SourceMap {
            kernels: image.kernels.iter().enumerate().map(kernel).collect(),
            steps: program.named_steps().into_iter().map(step).collect(),
        }
    }
}
