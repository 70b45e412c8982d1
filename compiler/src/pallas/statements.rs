//! A kernel's statements, one by one.
//!
//! Effects gather in a script, which is one step of the program and one basic block. It ends where the Python line changes,
//! so that a fault or a profile can name the line, and after anything that a later load of SMEM must not pass.

use itertools::Itertools;
use tpuc_frontend::ir::kernel::{self, Element, MemoryId, OriginId, ScalarId, Space};
use tpuc_tensor::ElementType::S32;

use super::transfers::Piece;
use super::{Expander, Statements};
use crate::Error;
use crate::nest::{Amount, Base, BufferId, Effect, Home, Location, Nest, Remote, Statement};

/// So many effects, and so many terms in them, fit on the smallest page of the driver.
const EFFECTS_PER_STEP: usize = 4;
const MOST_TERMS: usize = 600;

impl Expander<'_> {
    /// The statements that `write` emits, as a list of their own.
    pub(super) fn list(&mut self, write: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<Statements, Error> {
        self.end_step();
        let outer = std::mem::take(&mut self.statements);
        write(self)?;
        self.end_step();
        Ok(std::mem::replace(&mut self.statements, outer))
    }

    pub(super) fn emit(&mut self, effect: Effect<Location, Amount>) {
        let ends_a_step = matches!(
            effect,
            Effect::Store { .. } | Effect::Start(_) | Effect::Wait { .. } | Effect::Signal { .. } | Effect::Delay(_)
        );
        self.script.push(effect);
        let take_code = self.script.iter().filter(|effect| !matches!(effect, Effect::Hold(_) | Effect::Release { .. }));
        if ends_a_step || take_code.count() >= EFFECTS_PER_STEP {
            self.end_step();
        }
    }

    pub(super) fn end_step(&mut self) {
        let (script, mut loads, mut stores) = (std::mem::take(&mut self.script), Vec::new(), Vec::new());
        for effect in &script {
            let (read, written) = effect.addresses();
            let scalars = effect.amounts().into_iter().flat_map(Amount::scalars);
            let read = read.into_iter().filter_map(Location::buffer).chain(scalars);
            loads.extend(read.filter(|buffer| !stores.contains(buffer)));
            stores.extend(written.into_iter().filter_map(Location::buffer));
        }
        if !script.is_empty() {
            let [loads, stores] = [loads, stores].map(|buffers| buffers.into_iter().unique().collect_vec());
            let nest = Nest::remote(Remote::Script(script), &loads, &stores, self.source(self.origin));
            self.statements.push(Statement::Step(nest));
        }
    }

    /// Makes this the origin of the effects that follow.
    fn move_to_origin(&mut self, origin: OriginId) {
        if self.kernel.origins[origin].line != self.kernel.origins[self.origin].line {
            self.end_step();
        }
        self.origin = origin;
    }

    /// Claims the results, and finds out what the kernel needs to know of its place on the slice.
    pub(super) fn prologue(&mut self, token: BufferId) -> Result<(), Error> {
        let results = self.kernel.memories.iter().filter(|(_, memory)| matches!(memory.space, Space::Result(_)));
        results.for_each(|(id, _)| self.emit(Effect::Hold(Location::of(self.storage(id).buffer))));
        self.emit(Effect::Assign(vec![(Location::of(token), 0.into())]));
        if self.cores > 1 {
            let core = self.new_scalar();
            self.emit(Effect::Locate(Location::of(core)));
            self.emit(Effect::Assign(vec![(Location::of(core), Amount::Scalar(core) % self.cores)]));
            self.own_core = Some(core);
        }
        if let Some(table) = self.pallas.devices_by_number {
            let (devices, source) = (self.interface.tables[table].len(), self.source(self.origin));
            let [in_hbm, in_smem] =
                [Home::Table(table), Home::Scalar].map(|home| self.new_buffer(S32, &[devices], home, 1, source));
            let piece = Piece {
                ends: [in_hbm, in_smem].map(Location::of),
                dimensions: vec![(self.scalars.constant(devices), [1, 1])],
            };
            self.copy_at_once(vec![piece], "the places of the devices")?;
            self.devices_by_number = Some(in_smem);
        }
        Ok(())
    }

    pub(super) fn statements(&mut self, statements: &[kernel::Statement]) -> Result<(), Error> {
        for statement in statements {
            match statement {
                kernel::Statement::Effect(effect, origin) => {
                    self.move_to_origin(*origin);
                    self.effect(effect)?;
                }
                kernel::Statement::Vector(region) => self.region(*region)?,
                kernel::Statement::If { condition, branches, origin } => {
                    self.move_to_origin(*origin);
                    let selector = self.in_a_scalar(*condition);
                    let branches =
                        branches.iter().map(|branch| self.list(|this| this.statements(branch))).try_collect()?;
                    self.statements.push(Statement::Conditional { selector, branches });
                }
                kernel::Statement::While { head, condition, body, origin } => {
                    self.while_loop(head, *condition, body, *origin)?
                }
                kernel::Statement::Scope { memories, body, origin } => self.scope(memories, body, *origin)?,
            }
        }
        Ok(())
    }

    fn while_loop(
        &mut self,
        head: &[kernel::Statement],
        test: ScalarId,
        body: &[kernel::Statement],
        origin: OriginId,
    ) -> Result<(), Error> {
        let mut condition = BufferId::default();
        let head = self.list(|this| {
            this.statements(head)?;
            this.move_to_origin(origin);
            condition = this.in_a_scalar(test);
            Ok(())
        })?;
        let body = self.list(|this| this.statements(body))?;
        self.statements.push(Statement::While { head, condition, body });
        Ok(())
    }

    /// A DMA may be in flight long after the last statement that names its buffer, so each memory is held at both ends.
    fn scope(&mut self, memories: &[MemoryId], body: &[kernel::Statement], origin: OriginId) -> Result<(), Error> {
        self.move_to_origin(origin);
        self.hold(memories);
        self.statements(body)?;
        self.end_step();
        self.origin = origin;
        for &id in memories.iter().filter(|&&id| self.kernel.memories[id].space == Space::Semaphores) {
            let memory = &self.kernel.memories[id];
            for index in 0..memory.rows * memory.columns {
                let index = self.scalars.constant(index);
                let semaphore = self.flag(Element { memory: id, index });
                self.emit(Effect::Release { semaphore, what: memory.name.clone() });
            }
        }
        self.hold(memories);
        if origin == OriginId::default() {
            self.hold_operands_and_results(origin);
        }
        Ok(())
    }

    /// An empty step that reads them, which keeps them live to the end of the outermost scope.
    fn hold_operands_and_results(&mut self, origin: OriginId) {
        let in_hbm = self.kernel.memories.iter().filter(|(_, memory)| memory.space.is_in_hbm());
        let buffers = in_hbm.filter_map(|(id, _)| self.storage[id]).map(|storage| storage.buffer).collect_vec();
        self.end_step();
        let reader = Nest::remote(Remote::Script(Vec::new()), &buffers, &[], self.source(origin));
        self.statements.push(Statement::Step(reader));
    }

    fn hold(&mut self, memories: &[MemoryId]) {
        for &memory in memories {
            let index = self.scalars.constant(0);
            let first =
                self.storage[memory].map_or_else(|| self.flag(Element { memory, index }), |it| Location::of(it.buffer));
            self.emit(Effect::Hold(first));
        }
    }

    /// A scalar that holds a term now.
    pub(super) fn in_a_scalar(&mut self, term: ScalarId) -> BufferId {
        let amount = self.amount(term);
        if let Amount::Scalar(scalar) = amount {
            return scalar;
        }
        let scalar = self.new_scalar();
        self.emit(Effect::Assign(vec![(Location::of(scalar), amount)]));
        scalar
    }

    fn word(&mut self, Element { memory, index }: Element) -> Location {
        Location { base: Base::Buffer(self.storage(memory).buffer), offset: self.amount(index) }
    }

    fn effect(&mut self, effect: &kernel::Effect) -> Result<(), Error> {
        let effect = match *effect {
            kernel::Effect::Assign(ref pairs) => Effect::Assign(
                pairs.iter().map(|&(to, value)| (Location::of(self.variable(to)), self.amount(value))).collect(),
            ),
            kernel::Effect::Load(to, from) => {
                Effect::Load { scalar: Location::of(self.variable(to)), from: self.word(from) }
            }
            kernel::Effect::Store(to, value) => Effect::Store { to: self.word(to), value: self.amount(value) },
            kernel::Effect::Check { value, bound, ref what } => {
                Effect::Check { value: self.amount(value), bound: self.amount(bound), what: what.clone() }
            }
            kernel::Effect::Start(ref dma) => return self.start(dma),
            kernel::Effect::Wait { semaphore, amount, ref what } => {
                let count = self.count(semaphore, amount)?;
                Effect::Wait { semaphore: self.flag(semaphore), count: self.amount(count), what: what.clone() }
            }
            kernel::Effect::Signal { semaphore, count, peer } => {
                let core = peer.and_then(|peer| self.core_of(peer));
                Effect::Signal { semaphore: self.flag(semaphore), count: self.amount(count), core }
            }
            kernel::Effect::Delay { nanoseconds } => {
                Effect::Delay(self.target.cycles_of_ns(nanoseconds).min(u32::MAX.into()) as u32)
            }
        };
        self.emit_if_it_fits(effect)
    }

    pub(super) fn emit_if_it_fits(&mut self, effect: Effect<Location, Amount>) -> Result<(), Error> {
        if effect.amounts().into_iter().map(Amount::terms).sum::<usize>() > MOST_TERMS {
            return Err(self.too_large(self.origin, format!("one statement takes over {MOST_TERMS} scalar operations")));
        }
        self.emit(effect);
        Ok(())
    }
}
