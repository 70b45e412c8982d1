//! Writes each Pallas kernel out as statements of the program of nests, so that all later stages serve it as they are.
//!
//! | In the kernel | Becomes | In |
//! |---|---|---|
//! | Its memories | Buffers in VMEM and SMEM, and sync flags | `storage.rs`, `semaphores.rs` |
//! | Loops, branches and scalar work | The same of the driver, with [scripts](crate::nest::Effect) | `statements.rs`, `amounts.rs` |
//! | A DMA | One of the machine's, or a few where a descriptor cannot say it | `dmas.rs`, `transfers.rs` |
//! | A region of vector work | Nests on buffers in VMEM, which are then fused and tiled like any others | `regions.rs`, `accesses.rs`, `repeats.rs` |
//!
//! It comes after the layouts of the program's buffers are known, as a DMA's strides depend on those. An operand whose
//! layout the author's DMAs cannot use is copied, outside the kernel.

mod accesses;
mod amounts;
mod dmas;
mod regions;
mod repeats;
mod semaphores;
mod statements;
mod storage;
mod transfers;

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use tpuc_frontend::ir::kernel::{Kernel, MemoryId, OriginId, Scalars, Space, VariableId};
use tpuc_isa::Target;

use self::semaphores::Semaphores;
use self::storage::Storage;
use crate::graph::{Interface, Pallas, SourceId};
use crate::nest::{BufferId, Buffers, Nest, NestProgram, PallasCall, Remote, Script, Statement};
use crate::{Error, Optimisation, Options};

type Statements = Vec<Statement<Nest>>;

/// These would change which work is done, or in which order. In a Pallas kernel that is for its author to say.
const LEFT_TO_THE_AUTHOR: [Optimisation; 2] = [Optimisation::CausalSkipping, Optimisation::Interleaving];

struct Expander<'a> {
    interface: &'a Interface,
    target: &'a Target,
    options: Options,
    buffers: &'a mut Buffers,
    pallas: &'a Pallas,
    kernel: &'a Kernel,
    /// The kernel's own, and the terms that its addresses come to.
    scalars: Scalars,
    /// How many of its device's cores run it.
    cores: usize,
    storage: SecondaryMap<MemoryId, Option<Storage>>,
    semaphores: Semaphores,
    variables: SecondaryMap<VariableId, Option<BufferId>>,
    /// The scalar that holds the core's number in its device, and the array of the devices by their written numbers.
    own_core: Option<BufferId>,
    devices_by_number: Option<BufferId>,

    /// The list that is being written, and the effects that are yet to join it as one step.
    statements: Statements,
    script: Script,
    origin: OriginId,
    /// Each load and store of vector work, with the reference that it reaches.
    accesses: Vec<(SourceId, BufferId)>,
}

pub fn expand(
    program: NestProgram,
    interface: &Interface,
    target: &Target,
    options: &Options,
) -> Result<NestProgram, Error> {
    let NestProgram { mut buffers, statements } = program;
    if interface.pallas.is_empty() {
        return Ok(NestProgram { buffers, statements });
    }
    let mut options = options.clone();
    options.disabled.extend(LEFT_TO_THE_AUTHOR);
    let statements = expanded(statements, &mut |call| {
        let Some(&Remote::Pallas(id)) = call.as_remote() else { return Ok(vec![Statement::Step(call)]) };
        Expander::new(&interface.pallas[id], &mut buffers, interface, target, options.clone()).call(&call)
    })?;
    Ok(NestProgram { buffers, statements })
}

fn expanded(
    statements: Statements,
    expand: &mut dyn FnMut(Nest) -> Result<Statements, Error>,
) -> Result<Statements, Error> {
    let mut written = Vec::new();
    for mut statement in statements {
        if let Statement::Step(nest) = statement {
            written.extend(expand(nest)?);
            continue;
        }
        for body in statement.bodies_mut() {
            *body = expanded(std::mem::take(body), expand)?;
        }
        written.push(statement);
    }
    Ok(written)
}

impl<'a> Expander<'a> {
    fn new(
        pallas: &'a Pallas,
        buffers: &'a mut Buffers,
        interface: &'a Interface,
        target: &'a Target,
        options: Options,
    ) -> Self {
        let kernel = &*pallas.kernel;
        Expander {
            interface,
            target,
            options,
            buffers,
            pallas,
            kernel,
            scalars: kernel.scalars.clone(),
            cores: if kernel.is_parallel { interface.cores_per_device() } else { 1 },
            storage: SecondaryMap::new(),
            semaphores: Semaphores::default(),
            variables: SecondaryMap::new(),
            own_core: None,
            devices_by_number: None,
            statements: Vec::new(),
            script: Vec::new(),
            origin: OriginId::default(),
            accesses: Vec::new(),
        }
    }

    /// The call loads a token and its operands, and stores a token and its results.
    fn call(mut self, call: &Nest) -> Result<Statements, Error> {
        let [operands, results] =
            [&call.loads, &call.stores].map(|it| it[1..].iter().map(|it| it.array).collect::<Vec<_>>());
        let copies = self.place_memories(&operands, &results)?;
        let vmem_words = self.check_room()?;
        self.plan_semaphores()?;
        self.prologue(call.stores[0].array)?;
        let body = self.list(|this| this.statements(&this.kernel.body))?;
        let own = self.kernel.memories.iter().filter(|(_, memory)| matches!(memory.space, Space::Vmem | Space::Smem));
        let whole = PallasCall {
            names: own.map(|(id, memory)| (self.storage(id).buffer, memory.name.clone())).collect(),
            name: self.kernel.name.clone(),
            source: self.source(OriginId::default()),
            is_shared: self.cores > 1,
            vmem_words,
            accesses: self.accesses,
        };
        let kernel = Statement::Pallas { call: Arc::new(whole), body: [self.statements, body].concat() };
        let [before, after] = [copies.before, copies.after].map(|nests| nests.into_iter().map(Statement::Step));
        Ok(before.chain([kernel]).chain(after).collect())
    }

    fn source(&self, origin: OriginId) -> SourceId {
        self.pallas.sources[origin]
    }

    fn unsupported(&self, origin: OriginId, what: &str) -> Error {
        let (file, source) = (self.interface.file.clone(), self.source(origin));
        let instruction = self.interface.place_in_a_kernel(&self.kernel.name, source).trim_end_matches(',').to_owned();
        Error::Unsupported { file, line: self.interface.sources[source].hlo_line, instruction, what: what.to_owned() }
    }

    fn too_large(&self, origin: OriginId, why: String) -> Error {
        self.interface.too_large_in_a_kernel(&self.kernel.name, self.source(origin), why)
    }
}
