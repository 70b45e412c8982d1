//! What a binary says of its kernels and steps for the sake of people: their names, the HLO behind each step and each
//! inner loop, and the arrays that DMAs move. None of it affects a run.

mod dominant;

use cranelift_entity::EntityRef;
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;
use tpuc_isa as isa;
use tpuc_isa::descriptor::Space;

use super::layout::Image;
use super::memory::{Memory, Prefetched};
use crate::fuse::{KernelId, Launch, Names, Step, TiledProgram};
use crate::graph::{Interface, SourceId};
use crate::nest::{BufferId, Home};
use crate::vector::ir::{Piece, Routine};

pub struct SourceMap {
    pub kernels: Vec<isa::Kernel>,
    /// In program order, and with only those fields filled in that describe them.
    pub steps: Vec<isa::Step>,
}

impl SourceMap {
    pub fn of(
        program: &TiledProgram,
        routines: &[Routine],
        image: &Image,
        memory: &Memory,
        interface: &Interface,
        target: &isa::Target,
    ) -> SourceMap {
        let names = Names::of(program, interface);
        let kernel = |(index, name): (usize, String)| isa::Kernel {
            name,
            start: image.kernels[index].start as u32,
            length: image.kernels[index].len() as u32,
            description: program.kernels[KernelId::new(index)].description(),
            stages: stages(&routines[index], &image.fragment_lengths[index]),
        };
        let mut describer =
            Describer { program, routines, memory, interface, target, launches_so_far: 0, copies: Vec::new() };
        SourceMap {
            kernels: names.kernels.into_iter().enumerate().map(kernel).collect(),
            steps: izip!(names.steps, program.steps()).map(|(name, step)| describer.step(name, step)).collect(),
        }
    }
}

/// Each piece of a routine was scheduled as one fragment.
fn stages(routine: &Routine, fragment_lengths: &[usize]) -> Vec<isa::Stage> {
    let (mut stages, mut offset) = (Vec::new(), 0);
    for (piece, &length) in routine.pieces.iter().zip_eq(fragment_lengths) {
        if let Piece::Loop { purpose, .. } = piece {
            stages.push(isa::Stage { offset, length: length as u32, purpose: purpose.clone(), steers: false });
        }
        offset += length as u32;
    }
    stages
}

/// Takes the steps in program order.
struct Describer<'a> {
    program: &'a TiledProgram,
    routines: &'a [Routine],
    memory: &'a Memory,
    interface: &'a Interface,
    target: &'a isa::Target,
    launches_so_far: usize,
    /// Those that have been fetched, and are still to be read.
    copies: Vec<Prefetched>,
}

impl Describer<'_> {
    fn step(&mut self, name: String, step: &Step) -> isa::Step {
        let (kernel, sources, stage_sources, arrays) = match step {
            Step::Launch(launch) => {
                (Some(launch.kernel.index()), &launch.sources, self.stage_sources(launch), self.arrays(launch))
            }
            Step::Scalar(nest) => (None, &nest.sources, Vec::new(), Vec::new()),
        };
        let listed = self.interface.with_calls(sources);
        let positions: FxHashMap<&isa::Source, usize> = listed.iter().copied().zip(0..).collect();
        let position = |source: SourceId| positions[&self.interface.sources[source]];
        let all_positions = |sources: Vec<SourceId>| sources.into_iter().map(position).sorted().dedup().collect();
        isa::Step {
            name,
            kernel,
            main_source: dominant::main_source(step.nests(), self.interface, self.target).map(position),
            stage_sources: stage_sources.into_iter().map(all_positions).collect(),
            sources: listed.into_iter().cloned().collect(),
            arrays,
            ..isa::Step::default()
        }
    }

    /// A loop works for the nests whose blocks it fills. One that only copies a block out belongs to the last nest.
    fn stage_sources(&self, launch: &Launch) -> Vec<Vec<SourceId>> {
        let plan = &self.program.kernels[launch.kernel].plan;
        let of_loop = |piece: &Piece| {
            let Piece::Loop { fills, .. } = piece else { return None };
            let mut nests = fills.iter().filter_map(|&block| plan.nest_of(block)).unique().collect_vec();
            if nests.is_empty() {
                nests.push(launch.nests.len() - 1);
            }
            Some(nests.into_iter().flat_map(|nest| launch.nests[nest].sources.iter().copied()).collect())
        };
        self.routines[launch.kernel.index()].pieces.iter().filter_map(of_loop).collect()
    }

    /// Its own operands, wherever they lie, and what it fetches for later launches.
    fn arrays(&mut self, launch: &Launch) -> Vec<isa::Array> {
        let fetched = &self.memory.prefetched[self.launches_so_far];
        let operands = launch.bindings.values().map(|binding| binding.buffer).collect_vec();
        let mut arrays = Vec::new();
        for buffer in operands.iter().copied().chain(fetched.iter().map(|copy| copy.buffer)) {
            let needs_name = matches!(self.program.buffers[buffer].home, Home::Temporary | Home::Table(_));
            let place = self.memory.addresses[buffer].filter(|_| needs_name);
            arrays.extend(place.map(|place| self.array(buffer, place)));
        }
        for copy in self.copies.iter().filter(|copy| operands.contains(&copy.buffer)) {
            arrays.push(self.array(copy.buffer, (Space::Vmem, copy.address)));
        }
        self.copies.retain(|copy| copy.reader > self.launches_so_far);
        self.copies.extend(fetched);
        self.launches_so_far += 1;
        arrays
    }

    fn array(&self, buffer: BufferId, (space, address): (Space, usize)) -> isa::Array {
        let buffer = &self.program.buffers[buffer];
        let instruction = &self.interface.sources[buffer.source].hlo_name;
        let role = match buffer.home {
            Home::Parameter(port) => format!("parameter {}", self.interface.parameters[port.index].0),
            Home::Result(port) => format!("result {}", port.index),
            Home::Table(_) => format!("constant {instruction}"),
            Home::Temporary | Home::Scalar => format!("temporary {instruction}"),
        };
        let name = format!("{role} ({}[{}])", buffer.ty, buffer.dims.iter().format(","));
        isa::Array { name, space, address: address as u64, words: buffer.layout.words as u64 }
    }
}
