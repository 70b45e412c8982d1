//! What a binary says of its kernels and steps for the sake of people: their names, the HLO behind each step and each
//! inner loop, and the arrays that DMAs move. None of it affects a run.

mod dominant;

use cranelift_entity::{EntityRef, SecondaryMap};
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;
use tpuc_isa as isa;
use tpuc_isa::descriptor::Space;

use super::Parts;
use super::driver::Item;
use super::layout::Image;
use crate::fuse::{KernelId, Launch, Names, Step};
use crate::graph::SourceId;
use crate::kernel::{RefId, Statement};
use crate::nest::{self, BufferId, Home, Nest, PallasCall};
use crate::vector::ir::{Piece, Routine};

pub struct SourceMap {
    pub kernels: Vec<isa::Kernel>,
    /// In program order, and with only those fields filled in that describe them.
    pub steps: Vec<isa::Step>,
}

impl SourceMap {
    /// `items` has one for each step.
    pub fn of(parts: &Parts, items: &[&Item], image: &Image) -> SourceMap {
        let names = Names::of(parts.tiled, parts.interface);
        // One fused kernel may have been lowered to several variants, which are numbered from the second on.
        let mut fused: SecondaryMap<KernelId, Option<KernelId>> = SecondaryMap::new();
        for (call, launch) in parts.program.calls().into_iter().zip(parts.tiled.launches()) {
            fused[call.kernel] = Some(launch.kernel);
        }
        let mut variants: SecondaryMap<KernelId, usize> = SecondaryMap::new();
        let mut kernels = Vec::new();
        for (id, routine) in parts.routines {
            let fused = fused[id].expect("every kernel is called");
            variants[fused] += 1;
            let (name, range) = (&names.kernels[fused.index()], &image.kernels[id.index()]);
            kernels.push(isa::Kernel {
                name: if variants[fused] == 1 { name.clone() } else { format!("{name}v{}", variants[fused]) },
                start: range.start as u32,
                length: range.len() as u32,
                description: parts.tiled.kernels[fused].description(),
                stages: stages(routine, &image.fragment_lengths[id.index()]),
            });
        }
        let mut calls = Vec::new();
        enclosing_calls(&parts.tiled.statements, None, &mut calls);
        let steps = izip!(names.steps, parts.tiled.steps(), items, calls);
        SourceMap {
            kernels,
            steps: steps.map(|(name, step, item, call)| describe(name, step, item, call, parts)).collect(),
        }
    }
}

/// For each step, the Pallas kernel that it lies in.
fn enclosing_calls<'a>(
    statements: &'a [nest::Statement<Step>],
    within: Option<&'a PallasCall>,
    calls: &mut Vec<Option<&'a PallasCall>>,
) {
    for statement in statements {
        let within = if let nest::Statement::Pallas { call, .. } = statement { Some(&**call) } else { within };
        calls.extend(matches!(statement, nest::Statement::Step(_)).then_some(within));
        statement.bodies().into_iter().for_each(|body| enclosing_calls(body, within, calls));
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

fn describe(name: String, step: &Step, item: &Item, call: Option<&PallasCall>, parts: &Parts) -> isa::Step {
    let kernel = item.statements.iter().find_map(Statement::as_call).map(|call| call.kernel);
    let (sources, stage_nests) = match (step, kernel) {
        (Step::Launch(launch), Some(kernel)) => (&launch.sources, stage_nests(launch, &parts.routines[kernel], parts)),
        (Step::Launch(launch), None) => (&launch.sources, Vec::new()),
        (Step::Scalar(nest), _) => (&nest.sources, Vec::new()),
    };
    let interface = parts.interface;
    let listed = interface.with_calls(sources);
    let positions: FxHashMap<&isa::Source, usize> = listed.iter().copied().zip(0..).collect();
    let position = |source: SourceId| positions[&interface.sources[source]];
    let all_positions = |sources: Vec<SourceId>| sources.into_iter().map(position).sorted().dedup().collect();
    // A profile charges a Pallas kernel's loop to its first source.
    let of_a_stage = |nests: Vec<&Nest>| {
        let main = call.and_then(|_| dominant::main_source(nests.iter().copied(), interface, parts.target));
        let all: Vec<usize> = all_positions(nests.iter().flat_map(|nest| nest.sources.iter().copied()).collect());
        main.map(position).into_iter().chain(all).unique().collect()
    };
    let references = item.statements.iter().flat_map(Statement::references).unique();
    let with_sources = |reference: RefId| {
        let accesses = call.iter().flat_map(|call| &call.accesses);
        let of_the_array = accesses.filter(|&&(_, buffer)| Some(buffer) == parts.contents[reference]);
        let of_this_step = of_the_array.map(|&(source, _)| source).filter(|source| sources.contains(source));
        Some(isa::Array { sources: all_positions(of_this_step.collect()), ..array(reference, call, parts)? })
    };
    isa::Step {
        name,
        is_pallas: call.is_some(),
        kernel: kernel.map(KernelId::index),
        main_source: dominant::main_source(step.nests(), interface, parts.target).map(position),
        stage_sources: stage_nests.into_iter().map(of_a_stage).collect(),
        sources: listed.into_iter().cloned().collect(),
        arrays: references.filter_map(with_sources).collect(),
        ..isa::Step::default()
    }
}

/// A loop works for the nests whose blocks it fills. One that only copies a block out belongs to the last nest.
fn stage_nests<'a>(launch: &'a Launch, routine: &Routine, parts: &Parts) -> Vec<Vec<&'a Nest>> {
    let plan = &parts.tiled.kernels[launch.kernel].plan;
    let of_loop = |piece: &Piece| {
        let Piece::Loop { fills, .. } = piece else { return None };
        let mut nests = fills.iter().filter_map(|&block| plan.nest_of(block)).unique().collect_vec();
        if nests.is_empty() {
            nests.push(launch.nests.len() - 1);
        }
        Some(nests.into_iter().map(|nest| &launch.nests[nest]).collect())
    };
    routine.pieces.iter().filter_map(of_loop).collect()
}

/// Where a reference lies, with a name for what it holds.
fn array(reference: RefId, call: Option<&PallasCall>, parts: &Parts) -> Option<isa::Array> {
    let id = parts.contents[reference]?;
    let space = parts.program.references[reference].space.memory()?;
    Some(isa::Array {
        name: array_name(id, space, call, parts)?,
        sources: Vec::new(),
        space,
        address: parts.program.addresses[reference]? as u64,
        words: parts.tiled.buffers[id].layout.words as u64,
    })
}

/// The name that a Pallas kernel's author gave a buffer, or else its role and its shape.
fn array_name(id: BufferId, space: Space, call: Option<&PallasCall>, parts: &Parts) -> Option<String> {
    let (buffer, interface) = (&parts.tiled.buffers[id], parts.interface);
    // A binary names these in its signature.
    if space == Space::Hbm && matches!(buffer.home, Home::Parameter(_) | Home::Result(_)) {
        return None;
    }
    if let Some((_, authors_name)) = call.and_then(|call| call.names.iter().find(|(named, _)| *named == id)) {
        return Some(authors_name.clone());
    }
    let instruction = &interface.sources[buffer.source].hlo_name;
    let role = match buffer.home {
        Home::Parameter(port) => format!("parameter {}", interface.parameters[port.index].0),
        Home::Result(port) => format!("result {}", port.index),
        Home::Table(_) => format!("constant {instruction}"),
        Home::Temporary | Home::Scratch | Home::Reference => format!("temporary {instruction}"),
        Home::Scalar => return None,
    };
    Some(format!("{role} ({}[{}])", buffer.ty, buffer.dims.iter().format(",")))
}
