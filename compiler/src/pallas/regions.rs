//! Turns a region's graph into nests that work on the kernel's references where they lie.
//!
//! The graph is rewritten and bufferized as a program of its own, with parameters and results. Each access to one of those
//! then goes to its reference instead. Where that would be wrong or cannot be done, it stays a temporary, which is copied:
//! an input ahead of all the nests, and an output after them.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use tpuc_frontend::ir::kernel::{Input, Output, RegionId, View};

use super::Expander;
use super::accesses::{Locals, Placed};
use super::repeats::store_repeats_once;
use crate::graph::{Interface, SourceId};
use crate::nest::{Access, Buffer, BufferId, Home, Kind, Nest, NestProgram, Statement};
use crate::{Error, bufferize, rewrite};

/// An input or an output in VMEM, as the region's own program has it.
struct VmemPort<'a> {
    buffer: BufferId,
    view: &'a View,
    source: SourceId,
}

pub fn nests_of(program: &NestProgram) -> Vec<&Nest> {
    let mut nests = Vec::new();
    program.statements.iter().for_each(|statement| statement.for_each_step(&mut |nest| nests.push(nest)));
    nests
}

pub fn change_nests(program: &mut NestProgram, mut change: impl FnMut(&mut Nest)) {
    program.statements.iter_mut().for_each(|statement| statement.for_each_step_mut(&mut change));
}

impl<'a> Expander<'a> {
    pub(super) fn region(&mut self, id: RegionId) -> Result<(), Error> {
        let (alone, graph) = (Interface::default(), &self.pallas.regions[id].graph);
        let (graph, _) = rewrite::restructure(graph, &alone, self.target, &self.options);
        let rewritten = rewrite::rewrite_a_kernel(&graph, self.target, &self.options);
        rewritten.verify().map_err(|why| Error::Internal(format!("in a region of a Pallas kernel: {why}")))?;
        let mut program = bufferize::without_layouts(&rewritten, &alone, self.target, &self.options);

        let mut locals = Locals::default();
        let (inputs, outputs) = self.ports(id, &mut program, &mut locals);
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for port in &inputs {
            let placed = self.placed(port.view, &mut program, &mut locals)?;
            if !redirect(&mut program, port, &placed) {
                before.extend(placed.load_into(port.buffer, port.source, &mut program.buffers));
            }
            self.accesses.push((port.source, self.storage(port.view.memory).buffer));
        }
        for port in &outputs {
            let placed = self.placed(port.view, &mut program, &mut locals)?;
            if !(can_store_at_once(&program, port, &placed) && redirect(&mut program, port, &placed)) {
                after.extend(placed.store_from(port.buffer, port.source, &mut program.buffers));
            }
            self.accesses.push((port.source, self.storage(port.view.memory).buffer));
        }
        let steps = |nests: Vec<Nest>| nests.into_iter().map(Statement::Step).collect_vec();
        program.statements = [steps(before), program.statements, steps(after)].concat();
        store_repeats_once(&mut program);
        bufferize::lay_out_in_vmem(&mut program);
        self.adopt(program, locals.outer);
        Ok(())
    }

    /// Ties a region's scalar inputs and outputs to the kernel's scalars. Makes temporaries of the others, and gives those.
    fn ports(
        &mut self,
        id: RegionId,
        program: &mut NestProgram,
        locals: &mut Locals,
    ) -> (Vec<VmemPort<'a>>, Vec<VmemPort<'a>>) {
        let (region, mut inputs, mut outputs) = (&self.kernel.regions[id], Vec::new(), Vec::new());
        for buffer in program.buffers.keys().collect_vec() {
            let (home, source) = (program.buffers[buffer].home, program.buffers[buffer].source);
            let mut scalar = None;
            match home {
                Home::Parameter(port) => match &region.inputs[port.index] {
                    Input::Load(view) => inputs.push(VmemPort { buffer, view, source }),
                    Input::Scalar(term) => scalar = Some(self.in_a_scalar(*term)),
                },
                Home::Result(port) => match (&region.outputs[port.index], self.pallas.regions[id].stores[port.index]) {
                    (Output::Store(view, _), own) => {
                        outputs.push(VmemPort { buffer, view, source: own.unwrap_or(source) })
                    }
                    (Output::Variable(variable), _) => scalar = Some(self.variable(*variable)),
                },
                Home::Table(_) | Home::Temporary | Home::Scalar | Home::Reference | Home::Scratch => continue,
            }
            program.buffers[buffer].home = if scalar.is_some() { Home::Scalar } else { Home::Temporary };
            locals.outer[buffer] = scalar;
        }
        (inputs, outputs)
    }

    /// Moves a region's nests and its own buffers into the kernel's program.
    fn adopt(&mut self, mut program: NestProgram, mut outer: SecondaryMap<BufferId, Option<BufferId>>) {
        let buffers = std::mem::take(&mut program.buffers);
        let mut renamed = |buffer: BufferId| {
            *outer[buffer].get_or_insert_with(|| {
                let home = if buffers[buffer].home == Home::Temporary { Home::Scratch } else { buffers[buffer].home };
                self.buffers.push(Buffer { home, ..buffers[buffer].clone() })
            })
        };
        program.statements.iter_mut().for_each(|statement| statement.rename_buffers(&mut renamed));
        self.end_step();
        self.statements.extend(program.statements);
    }
}

/// Sends all accesses to a port to its reference, if that serves them all.
fn redirect(program: &mut NestProgram, port: &VmemPort, placed: &Placed) -> bool {
    let serves = |nest: &Nest| {
        let mut own = nest.accesses().filter(|(access, _)| access.array == port.buffer);
        !nest.indices().any(|(array, ..)| array == port.buffer)
            && own.all(|(access, is_store)| placed.reaching(access, &nest.sizes, is_store).is_some())
    };
    if !nests_of(program).into_iter().all(serves) {
        return false;
    }
    change_nests(program, |nest| {
        let stores = nest.stores.iter_mut().map(|store| (store, true));
        for (access, is_store) in nest.loads.iter_mut().map(|load| (load, false)).chain(stores) {
            if access.array == port.buffer {
                *access = placed.reaching(access, &nest.sizes, is_store).expect("it serves them all");
                nest.sources = nest.sources.iter().copied().chain([port.source]).sorted().dedup().collect();
            }
        }
    });
    true
}

/// Whether an output can be stored as it is made: nothing reads it back, and nothing is yet to read what it overwrites.
fn can_store_at_once(program: &NestProgram, port: &VmemPort, placed: &Placed) -> bool {
    let nests = nests_of(program);
    let from_the_writer_on = nests.iter().skip_while(|nest| !nest.writes().contains(&port.buffer)).collect_vec();
    let Some((writer, later)) = from_the_writer_on.split_first() else { return true };
    let is_in_step = |load: &Access| {
        writer.kind == Kind::Map && placed.reaching(&writer.stores[0], &writer.sizes, true).as_ref() == Some(load)
    };
    let is_straight = program.statements.iter().all(|statement| matches!(statement, Statement::Step(_)));
    let mut old_loads = writer.loads.iter().filter(|load| load.array == placed.reference);
    let is_still_read =
        later.iter().flat_map(|nest| nest.reads()).any(|read| read == placed.reference || read == port.buffer);
    is_straight && !is_still_read && old_loads.all(is_in_step)
}
