//! Marks what a timing-only run needs: the steps that addresses and branches depend on, and the indices that each reads.
//!
//! Such a run skips the values of all other code. A buffer, a step or a loop *steers* if it lies in the backward slice
//! from the program's addresses and conditions.

use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use itertools::{Itertools, izip};
use tpuc_isa::{Indices, LANES};

use super::Parts;
use super::driver::Item;
use super::layout::Image;
use crate::fuse::{KernelId, Step, TiledProgram};
use crate::graph::Interface;
use crate::kernel::{self, Kernel, RefId, flattened};
use crate::memory::{Memory, Place};
use crate::nest::{Amount, BufferId, Effect, Layout, Location, Nest, Remote, Statement, Transfer};
use crate::plan::{BlockId, Pass};
use crate::vector::ir::{Piece, Routine};

/// A buffer of indices, with their limit and what they are all multiples of.
type IndexBuffer = (BufferId, usize, usize);

/// The code that an address or a branch may depend on.
pub struct Steering {
    /// In program order.
    pub steps: Vec<bool>,
    /// For each inner loop of each kernel. A kernel that makes indices may do far more besides.
    pub stages: Vec<Vec<bool>>,
}

impl Steering {
    /// `items` has one for each step.
    pub fn of(parts: &Parts, items: &[&Item], image: &Image) -> Steering {
        let buffers = steering_buffers(parts.tiled);
        let holds_any = |reference: RefId| parts.contents[reference].is_some_and(|buffer| buffers.contains(buffer));
        let mut results: SecondaryMap<KernelId, Vec<RefId>> = SecondaryMap::new();
        let mut steps = Vec::new();
        for (step, item) in parts.tiled.steps().into_iter().zip(items) {
            let call = item.statements.iter().find_map(kernel::Statement::as_call);
            // Scalar work is always done, but the DMAs of an exchange are not always followed.
            let (Step::Launch(launch), Some(call)) = (step, call) else {
                let moves_data = |it: &Remote| !it.sent().is_empty() || copies_of(it).next().is_some();
                let movers = step.nests().iter().filter(|nest| nest.as_remote().is_some_and(moves_data));
                steps.push(movers.flat_map(Nest::writes).any(|buffer| buffers.contains(buffer)));
                continue;
            };
            for (operand, binding) in &launch.bindings {
                if binding.is_written && buffers.contains(binding.buffer) {
                    results[call.kernel].push(RefId::new(operand.index()));
                }
            }
            // It may also move such a buffer for another step, whether main starts the DMA or the kernel does.
            let started = item.statements.iter().filter_map(kernel::Statement::as_start).map(|dma| &dma.source);
            let mut moved = started.chain(call.arguments.values().skip(launch.bindings.len()));
            let fills_any = launch.nests.iter().flat_map(Nest::writes).any(|buffer| buffers.contains(buffer));
            steps.push(fills_any || moved.any(|address| holds_any(address.reference)));
        }
        let kernels = izip!(&parts.program.kernels, parts.routines.values(), &image.continuations);
        let stages = kernels.map(|((id, kernel), routine, continuations)| {
            with_overlapped(steering_stages(kernel, routine, &results[id]), routine, continuations)
        });
        Steering { steps, stages: stages.collect() }
    }
}

/// A backward slice from every start and condition.
fn steering_buffers(program: &TiledProgram) -> EntitySet<BufferId> {
    let mut roots =
        program.steps().into_iter().flat_map(|step| index_buffers(step, program)).map(|it| it.0).collect_vec();
    let transfers = program.remote_work().flat_map(Remote::sent);
    roots.extend(transfers.flat_map(Transfer::amounts).flat_map(Amount::scalars));
    let scripts = program.remote_work().filter(|remote| matches!(remote, Remote::Script(_)));
    roots.extend(scripts.flat_map(Remote::amounts).flat_map(Amount::scalars));
    add_conditions(&program.statements, &mut roots);
    backward_slice(program, roots)
}

/// The source and the destination of each DMA that a Pallas kernel's step starts.
fn copies_of(remote: &Remote) -> impl Iterator<Item = [&Location; 2]> {
    let effects = if let Remote::Script(effects) = remote { &effects[..] } else { &[] };
    effects
        .iter()
        .filter_map(|it| if let Effect::Start(copy) = it { Some([&copy.source, &copy.destination]) } else { None })
}

/// The buffers that a branch may depend on: a backward slice from the conditions alone.
pub fn deciding_buffers(program: &TiledProgram) -> EntitySet<BufferId> {
    let mut roots = Vec::new();
    add_conditions(&program.statements, &mut roots);
    backward_slice(program, roots)
}

fn backward_slice(program: &TiledProgram, mut pending: Vec<BufferId>) -> EntitySet<BufferId> {
    let mut inputs: SecondaryMap<BufferId, Vec<BufferId>> = SecondaryMap::new();
    for nest in program.steps().into_iter().flat_map(Step::nests) {
        let Some(Remote::Script(effects)) = nest.as_remote() else {
            nest.writes().for_each(|buffer| inputs[buffer].extend(nest.reads()));
            continue;
        };
        for effect in effects {
            let ((read, written), scalars) =
                (effect.addresses(), effect.amounts().into_iter().flat_map(Amount::scalars));
            let read = read.into_iter().filter_map(Location::buffer).chain(scalars).collect_vec();
            written.into_iter().filter_map(Location::buffer).for_each(|buffer| inputs[buffer].extend(&read));
        }
    }
    let mut steering = EntitySet::new();
    while let Some(buffer) = pending.pop() {
        if steering.insert(buffer) {
            pending.extend(&inputs[buffer]);
        }
    }
    steering
}

/// The blocks that a kernel puts in these parameters: in place, by DMA, or as scalars.
fn output_blocks(kernel: &Kernel, results: &[RefId]) -> Vec<BlockId> {
    let (mut references, mut blocks) = (results.to_vec(), Vec::new());
    for statement in flattened(&kernel.statements) {
        let store = statement.as_start().filter(|dma| results.contains(&dma.destination.reference));
        references.extend(store.map(|dma| dma.source.reference));
        if let kernel::Statement::Extract { block, result } = statement {
            blocks.extend(results.contains(result).then_some(*block));
        }
    }
    let is_output =
        |&block: &BlockId| kernel.views[block].as_ref().is_some_and(|it| references.contains(&it.reference));
    blocks.extend(kernel.plan.blocks.keys().filter(is_output));
    blocks
}

/// For each of a kernel's loops, whether it lies in the backward slice from some of the kernel's parameters.
fn steering_stages(kernel: &Kernel, routine: &Routine, results: &[RefId]) -> Vec<bool> {
    let (plan, mut pending) = (&kernel.plan, output_blocks(kernel, results));
    let mut steering = EntitySet::new();
    while let Some(block) = pending.pop() {
        let storage = plan.storage(block);
        if steering.insert(storage) {
            let fills_it = |pass: &&Pass| pass.writes().into_iter().any(|written| plan.storage(written) == storage);
            pending.extend(plan.passes.iter().filter(fills_it).flat_map(Pass::reads));
        }
    }
    let steers = |piece: &Piece| {
        let Piece::Loop { fills, .. } = piece else { return None };
        Some(fills.iter().any(|&block| steering.contains(plan.storage(block))))
    };
    routine.pieces.iter().filter_map(steers).collect()
}

/// Loops that were overlapped share their bundles, so all of them steer if one does.
fn with_overlapped(mut stages: Vec<bool>, routine: &Routine, continuations: &[bool]) -> Vec<bool> {
    let loops = routine.pieces.iter().zip(continuations).filter(|(piece, _)| matches!(piece, Piece::Loop { .. }));
    let continues = loops.map(|(_, &continues)| continues).collect_vec();
    let mut rest = &mut stages[..];
    for run in continues.chunk_by(|_, &continues| continues) {
        let (overlapped, later) = rest.split_at_mut(run.len());
        overlapped.fill(overlapped.contains(&true));
        rest = later;
    }
    stages
}

fn add_conditions(statements: &[Statement<Step>], conditions: &mut Vec<BufferId>) {
    for statement in statements {
        match statement {
            Statement::While { condition, .. } => conditions.push(*condition),
            Statement::Conditional { selector, .. } => conditions.push(*selector),
            Statement::Step(_) | Statement::Pallas { .. } => {}
        }
        statement.bodies().into_iter().for_each(|body| add_conditions(body, conditions));
    }
}

/// The buffers that a step reads as indices.
fn index_buffers(step: &Step, program: &TiledProgram) -> Vec<IndexBuffer> {
    let Step::Launch(launch) = step else { return Vec::new() };
    let starts = launch.nests.iter().flat_map(Nest::indices);
    let read = launch.nests.iter().flat_map(Nest::reads);
    let marked = read.filter_map(|buffer| Some((buffer, program.buffers[buffer].index_limit?, 1)));
    // A store that nothing reads is left out of the kernel, and its start's place may by now hold something else.
    let starts = starts.filter(|start| launch.bindings.values().any(|binding| binding.buffer == start.0));
    // Indices that are made up for the least limit suit the others too.
    starts.chain(marked).sorted().dedup_by(|a, b| a.0 == b.0).collect()
}

/// Where a step's indices lie when it begins.
pub fn indices(step: &Step, program: &TiledProgram, memory: &Memory, interface: &Interface) -> Vec<Indices> {
    let mut all = Vec::new();
    for (id, limit, multiple) in index_buffers(step, program) {
        let (buffer, Some(Place { space, address, .. })) = (&program.buffers[id], memory.places[id]) else { continue };
        all.extend(boxes(&buffer.dims, &buffer.layout).into_iter().map(|(offset, axes)| Indices {
            source: interface.sources[buffer.source].clone(),
            space,
            address: (address + offset) as u64,
            axes: axes.into_iter().map(|(count, stride)| (count as u32, stride as u64)).collect(),
            limit: limit as u32,
            multiple: multiple as u32,
        }));
    }
    all
}

/// The words that hold an array's elements, as offsets with counts and strides. A last tile that is not full is apart.
fn boxes(dims: &[usize], layout: &Layout) -> Vec<(usize, Vec<(usize, usize)>)> {
    let mut axes: Vec<(usize, usize)> = dims.iter().copied().zip(layout.strides.iter().copied()).collect();
    let Some(tile_stride) = layout.tile_stride else { return vec![(0, axes)] };
    let columns = axes.pop().map_or(1, |lanes| lanes.0);
    let (tiles, rest) = (columns / LANES, columns % LANES);
    let with = |more: &[(usize, usize)]| -> Vec<_> {
        axes.iter()
            .chain(more)
            .copied()
            .filter(|axis| axis.0 > 1)
            .sorted_by_key(|axis| std::cmp::Reverse(axis.1))
            .collect()
    };
    let whole_tiles = (0, with(&[(tiles, tile_stride), (LANES, 1)]));
    [whole_tiles].into_iter().chain((rest > 0).then(|| (tiles * tile_stride, with(&[(rest, 1)])))).collect()
}
