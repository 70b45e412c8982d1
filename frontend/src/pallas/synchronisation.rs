//! DMAs, semaphores and barriers.

use tpuc_tensor::{ElementType, Shape};

use super::Done;
use super::references::Reference;
use super::translator::{Translator, Value, operand_groups, operands};
use crate::ir::BinaryOp::{self, Add, And, Maximum, Minimum, Multiply, Or, ShiftRightLogical, Subtract};
use crate::ir::CompareDirection::{Eq, Ne};
use crate::ir::kernel::{Amount, Dma, Effect, Element, Facts, MemoryId, Peer, Scalar, ScalarId, Space, Stride};
use crate::mlir::{Operation, ValueId};

/// A larger array of semaphores gets no tally. No chip has nearly so many.
const MOST_SEMAPHORES: usize = 4096;

impl<'t> Translator<'_, 't> {
    pub fn start_dma(&mut self, operation: &Operation<'t>) -> Done {
        let [source, sent, destination, arrived, device, core] = operand_groups(operation)?;
        let (source, destination) = (self.reference(source.first())?, self.reference(destination.first())?);
        let peer = self.peer(device, core)?;
        self.flush()?;
        let (semaphore, amount) = (self.semaphore(arrived.first())?, self.size_of(&destination));
        let remote = peer.map(|peer| Done::Ok((peer, self.semaphore(sent.first())?))).transpose()?;
        let mut ends = [source, destination];
        let ends_in_padding = self.leave_out_padding(&mut ends);
        let [source, destination] = ends.map(|end| self.view(&end));
        let dma = Dma { source, destination, semaphore, amount, remote, ends_in_padding };
        // An empty one adds nothing to its semaphores.
        let zero = self.constant(0);
        let is_not_empty = self.scalars().compare(Ne, amount.count, zero);
        self.when(is_not_empty, |this| this.start(dma))
    }

    /// Shortens both ends of a DMA to the elements that its array in HBM really has. Tells whether the rows were whole
    /// words before that, in which case the rest of their last word is padding.
    fn leave_out_padding(&mut self, [source, destination]: &mut [Reference; 2]) -> bool {
        let (scalars, per_word) = (&mut self.kernel.scalars, source.element.per_word());
        let mut has_cut_whole_words = false;
        for (from, to) in source.dimensions.iter_mut().zip(&mut destination.dimensions) {
            for present in [from.present, to.present].into_iter().flatten() {
                has_cut_whole_words |= from.stride == Stride::Rows(1) && scalars.is_multiple_of(from.size, per_word);
                let shorter = scalars.signed(Minimum, from.size, present);
                from.size = scalars.by(Maximum, shorter, 0);
                to.size = from.size;
            }
        }
        has_cut_whole_words
    }

    pub fn start(&mut self, dma: Dma) -> Done {
        let spaces = [&dma.source, &dma.destination].map(|view| self.kernel.memories[view.memory].space);
        if spaces.iter().any(|space| matches!(space, Space::Semaphores | Space::Barrier(_))) {
            return Err("a DMA cannot move semaphores".to_owned());
        }
        if spaces.contains(&Space::Smem) && dma.remote.is_some() {
            return Err("a remote DMA cannot reach SMEM".to_owned());
        }
        self.emit(Effect::Start(Box::new(dma)));
        Ok(())
    }

    pub fn wait_for_dma(&mut self, operation: &Operation<'t>) -> Done {
        let (semaphore, moved, event) = if operation.name == "tpu.wait_dma2" {
            (operation.operands.first(), operation.operands.get(2), "a DMA")
        } else {
            let [source, sent, destination, arrived, _, _] = operand_groups(operation)?;
            match operation.attributes.text("wait_target") {
                Some("false") => (sent.first(), source.first(), "a DMA to leave"),
                _ => (arrived.first(), destination.first(), "a DMA"),
            }
        };
        let amount = self.size_of(&self.reference(moved)?);
        self.flush()?;
        let semaphore = self.semaphore(semaphore)?;
        let what = format!("{event} on {}", self.kernel.memories[semaphore.memory].name);
        self.emit(Effect::Wait { semaphore, amount, what });
        Ok(())
    }

    fn size_of(&mut self, reference: &Reference) -> Amount {
        let mut amount = Amount { count: self.constant(1), unit: reference.element.bits().into() };
        for dimension in &reference.dimensions {
            match self.kernel.scalars.as_constant(dimension.size) {
                Some(size) => amount.unit = amount.unit.saturating_mul(size.max(1) as u64),
                None => amount.count = self.scalars().signed(Multiply, amount.count, dimension.size),
            }
        }
        amount
    }

    fn semaphore(&mut self, id: Option<&ValueId>) -> Done<Element> {
        let reference = self.reference(id)?;
        match self.kernel.memories[reference.memory].space {
            Space::Semaphores | Space::Barrier(_) => self.element(&reference),
            _ => Err("an operand must be a semaphore".to_owned()),
        }
    }

    /// Whichever of the two is left out is this core's own.
    fn peer(&mut self, device: &[ValueId], core: &[ValueId]) -> Done<Option<Peer>> {
        if device.is_empty() && core.is_empty() {
            return Ok(None);
        }
        let [own_device, own_core, cores] =
            [Scalar::Device, Scalar::Core, Scalar::Cores].map(|it| self.scalars().term(it));
        let mut peer = Peer { device: own_device, core: own_core };
        if let Some(&device) = device.first() {
            let devices = self.constant(self.call.devices);
            peer.device = self.scalar(device)?;
            self.check(peer.device, devices, "the number of the other device".to_owned());
        }
        if let Some(&core) = core.first() {
            peer.core = self.scalar(core)?;
            self.check(peer.core, cores, "the number of the other core".to_owned());
        }
        self.kernel.communicates = true;
        Ok(Some(peer))
    }

    pub fn signal(&mut self, operation: &Operation<'t>) -> Done {
        let [semaphore, count, device, core] = operand_groups(operation)?;
        let count = self.scalar(*count.first().ok_or("it takes a count")?)?;
        let peer = self.peer(device, core)?;
        self.flush()?;
        let semaphore = self.semaphore(semaphore.first())?;
        self.tally(semaphore, Add, count);
        self.emit(Effect::Signal { semaphore, count, peer });
        Ok(())
    }

    pub fn wait_for_signals(&mut self, operation: &Operation<'t>) -> Done {
        let [semaphore, count] = operands(operation)?;
        let count = self.scalar(count)?;
        self.flush()?;
        let semaphore = self.semaphore(Some(&semaphore))?;
        self.tally(semaphore, Subtract, count);
        self.wait_for(semaphore, count);
        Ok(())
    }

    fn wait_for(&mut self, semaphore: Element, count: ScalarId) {
        let what = format!("signals on {}", self.kernel.memories[semaphore.memory].name);
        self.emit(Effect::Wait { semaphore, amount: Amount { count, unit: 1 }, what });
    }

    /// No instruction reads a sync flag, so a kernel that reads its semaphores counts along in SMEM.
    pub fn keep_a_tally(&mut self, semaphores: MemoryId, shape: &Shape) -> Done {
        if !self.reads_semaphores || self.settings.has_communication || shape.element_count() > MOST_SEMAPHORES {
            return Ok(());
        }
        self.spend(shape.element_count())?;
        let (memory, zero) =
            (self.allocate("a semaphore's count".to_owned(), Space::Smem, shape, 1)?.memory, self.constant(0));
        for index in 0..shape.element_count() {
            let index = self.constant(index);
            self.emit(Effect::Store(Element { memory, index }, zero));
        }
        self.tallies.insert(semaphores, memory);
        Ok(())
    }

    fn tally(&mut self, semaphore: Element, change: BinaryOp, count: ScalarId) {
        if let Some(&memory) = self.tallies.get(&semaphore.memory) {
            let before = self.load_word(Element { memory, ..semaphore }, Facts::NONE);
            let after = self.scalars().signed(change, before, count);
            self.emit(Effect::Store(Element { memory, ..semaphore }, after));
        }
    }

    pub fn read_semaphore(&mut self, operation: &Operation<'t>) -> Done<Value> {
        let semaphore = self.semaphore(operation.operands.first())?;
        let why = "reading a semaphore that DMAs or other cores add to is not supported, as its count depends on their timing";
        let &memory = self.tallies.get(&semaphore.memory).ok_or(why)?;
        Ok(Value::Scalar(self.load_word(Element { memory, ..semaphore }, Facts::NONE), ElementType::S32))
    }

    pub fn barrier_semaphore(&mut self) -> Done<Value> {
        let id = self.settings.collective_id.ok_or("a barrier semaphore needs a `collective_id`")?;
        let shape = Shape::scalar(ElementType::S32);
        self.new_memory("the barrier semaphore".to_owned(), Space::Barrier(Some(id)), &shape, 1).map(Value::Reference)
    }

    /// A kernel that has no barrier of its own starts with one of all its cores, as XLA's do. Each tells the first that it
    /// has come, and the first then lets them go. So no signal can be taken for one of another round.
    pub fn default_barrier(&mut self) -> Done {
        self.kernel.communicates = true;
        self.on_behalf_of_the_call("barrier".to_owned());
        let shape = Shape::new(ElementType::S32, [2]);
        let memory = self.new_memory("the barrier of all devices".to_owned(), Space::Barrier(None), &shape, 1)?.memory;
        let [zero, one] = [0, 1].map(|number| self.constant(number));
        let [has_come, may_go] = [zero, one].map(|index| Element { memory, index });
        let [device, core, cores] = [Scalar::Device, Scalar::Core, Scalar::Cores].map(|it| self.scalars().term(it));
        let scalars = &mut self.kernel.scalars;
        let (all, either) = (scalars.by(Multiply, cores, self.call.devices), scalars.signed(Or, device, core));
        let (is_first, is_other) = (scalars.compare(Eq, either, zero), scalars.compare(Ne, either, zero));
        let (others, core_bits) = (scalars.by(Subtract, all, 1), scalars.by(Subtract, cores, 1));
        self.when(is_other, |this| {
            this.emit(Effect::Signal {
                semaphore: has_come,
                count: one,
                peer: Some(Peer { device: zero, core: zero }),
            });
            this.wait_for(may_go, one);
            Ok(())
        })?;
        self.when(is_first, |this| {
            this.wait_for(has_come, others);
            this.count_up([one, all, one], |this, number| {
                let device = this.scalars().signed(ShiftRightLogical, number, core_bits);
                let core = this.scalars().signed(And, number, core_bits);
                this.emit(Effect::Signal { semaphore: may_go, count: one, peer: Some(Peer { device, core }) });
                Ok(())
            })
        })
    }

    pub fn delay(&mut self, operation: &Operation<'t>) -> Done {
        let [nanoseconds] = operands(operation)?;
        let nanoseconds = self.scalar(nanoseconds)?;
        let nanoseconds = self.kernel.scalars.as_constant(nanoseconds).ok_or("only a constant delay is supported")?;
        self.flush()?;
        self.emit(Effect::Delay { nanoseconds: nanoseconds.max(0).cast_unsigned() });
        Ok(())
    }
}
