//! Writes the fused program out in the kernel IR, as its memory plan has it.
//!
//! Main keeps the program's control flow, and has a call for each launch. A kernel is written once for each way in
//! which its launches get at their operands, which for a model's layers is mostly one.

mod body;
mod exchange;
mod gather;
mod prologue;
mod script;
mod siblings;
mod transfer;

use std::sync::Arc;

use body::{Purpose, Signature};
use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap};
use exchange::Exchanges;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use script::PallasSemaphores;
use tpuc_isa::{LANES, Target, descriptor};

use super::{Call, Dimension, Dma, Expr, KernelId, Program, RefId, Reference, Space, Statement, StepId};
use crate::Error;
use crate::abi::flags;
use crate::fuse::{Launch, Step, TiledProgram};
use crate::memory::{Access, CopyId, LaunchId, LoopId, Memory, Place, Site};
use crate::nest::{self, BufferId, Nest};

/// So many whole buffers move on one semaphore. It is a quarter of the fewest DMAs in flight that a target may allow.
const COPIES_AT_ONCE: usize = 8;

/// The buffer that each of main's references holds, or holds a copy of.
pub type Contents = SecondaryMap<RefId, Option<BufferId>>;

/// A fused kernel, the space of each of its operands, and how it gets at each of its windows.
type Variant = (KernelId, Vec<Space>, Vec<Access>);

struct Builder<'a> {
    fused: &'a TiledProgram,
    memory: &'a Memory,
    target: &'a Target,
    program: Program,
    contents: Contents,
    buffers: SecondaryMap<BufferId, Option<RefId>>,
    copies: SecondaryMap<CopyId, RefId>,
    copies_by_site: FxHashMap<Site, Vec<CopyId>>,
    variants: FxHashMap<Variant, (KernelId, Signature)>,
    exchanges: Exchanges,
    /// For the second core to begin, and for the first to learn that it has ended.
    siblings: Option<[RefId; 2]>,
    pallas: PallasSemaphores,
    cores_per_device: usize,
    sends_in_flight: usize,
    /// How many of each have been written.
    steps: usize,
    launches: usize,
    loops: usize,
}

/// Exchanges may have `sends_in_flight` DMAs in flight, beside those that the target allows.
pub fn build(
    fused: &TiledProgram,
    memory: &Memory,
    target: &Target,
    cores_per_device: usize,
    sends_in_flight: usize,
) -> Result<(Program, Contents), Error> {
    let mut builder = Builder {
        fused,
        memory,
        target,
        program: Program::default(),
        contents: Contents::new(),
        buffers: SecondaryMap::new(),
        copies: SecondaryMap::new(),
        copies_by_site: FxHashMap::default(),
        variants: FxHashMap::default(),
        exchanges: Exchanges::default(),
        siblings: None,
        pallas: PallasSemaphores::default(),
        cores_per_device,
        sends_in_flight,
        steps: 0,
        launches: 0,
        loops: 0,
    };
    for (id, copy) in &memory.copies {
        builder.copies_by_site.entry(copy.needed_by).or_default().push(id);
    }
    builder.program.main = [builder.prologue(), builder.statements(&fused.statements)].concat();
    if builder.exchanges.ready_flags > flags::READY.len() {
        let (needed, most) = (builder.exchanges.ready_flags, flags::READY.len());
        return Err(Error::Program(format!(
            "the collectives and Pallas kernels pair the devices in {needed} different ways, and there are sync flags for {most}"
        )));
    }
    builder.program.indices = builder.program.indices.into_iter().sorted().dedup().collect();
    Ok((builder.program, builder.contents))
}

fn space_of(place: Place) -> Space {
    match place.space {
        descriptor::Space::Hbm => Space::Hbm,
        descriptor::Space::Cmem => Space::Cmem,
        descriptor::Space::Vmem => Space::Vmem,
        descriptor::Space::Smem => Space::Smem,
    }
}

impl Builder<'_> {
    fn declare(&mut self, reference: Reference, address: Option<usize>) -> RefId {
        let id = self.program.references.push(reference);
        self.program.addresses[id] = address;
        id
    }

    fn declare_holding(&mut self, buffer: BufferId, place: Place) -> RefId {
        let id = self.declare(Reference::single(space_of(place), place.words), Some(place.address));
        self.contents[id] = Some(buffer);
        id
    }

    fn buffer(&mut self, buffer: BufferId) -> RefId {
        if let Some(id) = self.buffers[buffer] {
            return id;
        }
        let place = self.memory.places[buffer].expect("the memory plan has been verified");
        let id = self.declare_holding(buffer, place);
        self.buffers[buffer] = Some(id);
        id
    }

    fn next_step(&mut self) -> Option<StepId> {
        self.steps += 1;
        Some(StepId::new(self.steps - 1))
    }

    fn statements(&mut self, statements: &[nest::Statement<Step>]) -> Vec<Statement> {
        let (mut written, mut paused) = (Vec::new(), None);
        for statement in statements {
            match statement {
                nest::Statement::Step(Step::Scalar(nest)) => match nest.as_remote() {
                    Some(remote) => written.extend(self.remote_work(nest, remote)),
                    None => written.push(self.scalar_work(nest)),
                },
                nest::Statement::Step(Step::Launch(launch)) if launch.chunk.is_first() => {
                    let id = LaunchId::new(self.launches);
                    self.launches += 1;
                    written.extend(self.copy_in(Site::Launch(id)));
                    let call = self.call(id, launch);
                    paused = (!launch.chunk.is_last()).then(|| call.clone()).or(paused);
                    written.push(Statement::Call(call));
                }
                nest::Statement::Step(Step::Launch(Launch { chunk, .. })) => {
                    let first = paused.clone().expect("the chunks have been verified");
                    written.push(Statement::Call(Call { chunk: chunk.clone(), step: self.next_step(), ..first }));
                }
                nest::Statement::While { head, condition, body } => {
                    let site = Site::Loop(LoopId::new(self.loops));
                    self.loops += 1;
                    written.extend(self.copy_in(site));
                    let head = self.statements(head);
                    let (condition, body) = (self.buffer(*condition), self.statements(body));
                    written.push(Statement::While { head, condition, body });
                    written.extend(self.copy_back(site));
                }
                nest::Statement::Conditional { selector, branches } => {
                    let branches = branches.iter().map(|branch| self.statements(branch)).collect();
                    written.push(Statement::Switch { selector: self.buffer(*selector), branches });
                }
                nest::Statement::Pallas { body, .. } => {
                    written.extend(self.statements(body));
                    self.pallas.own.clear();
                }
            }
        }
        written
    }

    fn scalar_work(&mut self, nest: &Nest) -> Statement {
        let inputs = nest.loads.iter().map(|load| Expr::load(self.buffer(load.array).at(0))).collect();
        let value = Expr::Formula(Arc::new(nest.formula.clone()), inputs);
        Statement::Set { result: self.buffer(nest.stores[0].array), value, step: self.next_step() }
    }

    /// Makes the copies that a launch or a loop needs.
    fn copy_in(&mut self, site: Site) -> Vec<Statement> {
        let mut moves = Vec::new();
        for id in self.copies_by_site.get(&site).cloned().unwrap_or_default() {
            let copy = self.memory.copies[id];
            self.copies[id] = self.declare_holding(copy.buffer, copy.place);
            moves.push((self.buffer(copy.buffer), self.copies[id]));
        }
        self.move_whole(&moves, "a prefetch to arrive")
    }

    fn copy_back(&mut self, site: Site) -> Vec<Statement> {
        let mut moves = Vec::new();
        for id in self.copies_by_site.remove(&site).unwrap_or_default() {
            let copy = self.memory.copies[id];
            moves.extend(copy.is_written.then(|| (self.copies[id], self.buffer(copy.buffer))));
        }
        self.move_whole(&moves, "a loop's state to be written out")
    }

    /// Each pair is a source and a destination. The one in VMEM may have spare rows at its end.
    fn move_whole(&mut self, moves: &[(RefId, RefId)], what: &str) -> Vec<Statement> {
        let mut statements = Vec::new();
        for batch in moves.chunks(COPIES_AT_ONCE) {
            let semaphore = self.semaphore().at(0);
            for &(from, to) in batch {
                let words = self.program.references[from].words.min(self.program.references[to].words);
                let (dimensions, semaphore) = (vec![Dimension::contiguous(words)], semaphore.clone());
                statements.push(Statement::Start(Dma {
                    source: from.at(0),
                    destination: to.at(0),
                    dimensions,
                    semaphore,
                }));
            }
            statements.push(Statement::Wait { semaphore, count: batch.len().into(), what: what.to_owned() });
        }
        statements
    }

    fn call(&mut self, id: LaunchId, launch: &Launch) -> Call {
        let frame = &self.memory.frames[id];
        let mut operands = Vec::new();
        for (operand, binding) in &launch.bindings {
            let reference = match frame.copies[operand] {
                Some(copy) => self.copies[copy],
                None => self.buffer(binding.buffer),
            };
            if binding.is_index || self.fused.buffers[binding.buffer].index_limit.is_some() {
                self.program.indices.push(reference);
            }
            operands.push(reference);
        }
        let (kernel, signature) = self.kernel(id, launch, &operands);
        let mut arguments = PrimaryMap::new();
        for (parameter, purpose) in &signature {
            let declared = self.program.kernels[kernel].parameters[parameter];
            let reference = match *purpose {
                Purpose::Operand(operand) => operands[operand.index()],
                Purpose::Scratch { row } => self.declare(declared, Some(frame.scratch.address + row * LANES)),
                Purpose::Starts { address } => self.declare(declared, Some(address)),
                Purpose::Semaphore => self.declare(declared, None),
                Purpose::Staging { window } => {
                    let place = frame.staging[window].expect("a window that DMAs move has a staging buffer");
                    self.declare(Reference { slots: place.words / declared.words, ..declared }, Some(place.address))
                }
            };
            // Launches that share a kernel may give it operands of different sizes.
            let words = &mut self.program.kernels[kernel].parameters[parameter].words;
            *words = self.program.references[reference].words.min(*words);
            arguments.push(reference.at(0));
        }
        Call { kernel, arguments, chunk: launch.chunk.clone(), step: self.next_step() }
    }

    fn kernel(&mut self, id: LaunchId, launch: &Launch, operands: &[RefId]) -> (KernelId, Signature) {
        let frame = &self.memory.frames[id];
        let operands = operands.iter().map(|&operand| self.program.references[operand]).collect_vec();
        let variant = (launch.kernel, operands.iter().map(|operand| operand.space).collect(), frame.accesses.clone());
        let written = self.variants.entry(variant).or_insert_with(|| {
            let (kernel, signature) = body::write(&self.fused.kernels[launch.kernel], frame, &operands, self.target);
            (self.program.kernels.push(kernel), signature)
        });
        written.clone()
    }
}
