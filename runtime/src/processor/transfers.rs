//! The instructions that start DMAs and wait for them, and the copying of their words.

use tpuc_isa::descriptor::{self, Space};
use tpuc_isa::{Opcode, ROW_BYTES, SUBLANES, SYNC_FLAGS};

use super::callbacks::Call;
use super::{Processor, Tensors};
use crate::decode::Op;
use crate::dma::{Access, Cost, Party, Reach, Transfer};
use crate::error::Outcome;
use crate::memory::Memory;
use crate::report::Payload;
use crate::scalar::{Smem, Word};
use crate::{FaultKind, Memories};

impl Processor<'_> {
    pub(super) fn flag(&self, op: &Op) -> Outcome<u8> {
        let number = self.scalars.operand(op, 0).require("the choice of a sync flag")?;
        u8::try_from(number)
            .map_err(|_| FaultKind::Range.alone(format_args!("there is no f{number}, of {SYNC_FLAGS} flags")))
    }

    pub(super) fn flag_amount(&self, op: &Op) -> Outcome<u32> {
        self.scalars.operand(op, 1).require("a sync flag's count")
    }

    /// Reads the descriptor of a `dma.start` or a `dma.send`.
    pub(super) fn described(&self, op: &Op, reach: Reach) -> Outcome<(Party, Option<Transfer>)> {
        let party = Party { flag: self.flag(op)?, origin: op.address, cycle: self.cycle };
        let address = self.smem_address(op, 1, descriptor::WORDS as u64, Access::Read)?;
        let mut words = [0; descriptor::WORDS];
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.smem.get(address + index).require("a DMA's descriptor")?;
        }
        let offset = |operand| self.scalars.operand(op, operand).require("a DMA's address");
        Ok((party, Transfer::parse(self.program, &words, [offset(2)?, offset(3)?], op.address, reach)?))
    }

    pub(super) fn start_dma(&mut self, op: &Op) -> Outcome {
        let (party, transfer) = self.described(op, Reach::Local)?;
        let callback =
            if op.opcode == Opcode::HostCall { Some(self.callback_of(op, transfer.as_ref())?) } else { None };
        let Some(transfer) = transfer else {
            return self.start(party, LocalDma::without_words(Payload::Nothing, Cost::default()));
        };
        self.dma.claim(&transfer, party)?;
        let cost = transfer.cost();
        let payload = if callback.is_some() {
            Payload::ThroughTheHost { bytes: transfer.bytes() }
        } else {
            Payload::of(&transfer)
        };
        self.work += (cost.vmem_rows + (cost.hbm_bytes() + cost.cmem_bytes()) / ROW_BYTES as u64) / SUBLANES as u64;
        self.start(party, LocalDma { payload, cost, transfer: Some(transfer), callback })
    }

    pub(super) fn start_fetch(&mut self, op: &Op) -> Outcome {
        let party = Party { flag: self.flag(op)?, origin: op.address, cycle: self.cycle };
        let ([_, address, first, count, _], size) = (op.literals, self.program.code.len());
        let end = first.checked_add(count).filter(|&end| end as usize <= size).ok_or_else(|| {
            FaultKind::Range.alone(format_args!("a fetch of {count} bundles from {first:#x}, but the code has {size}"))
        })?;
        self.imem.start_fetch(address, first..end, party)?;
        let bytes = u64::from(count) * self.program.target.shape().bytes() as u64;
        let hbm_read_bytes = bytes.next_multiple_of(ROW_BYTES as u64);
        let cost = Cost { hbm_read_bytes, ..Cost::default() };
        self.start(party, LocalDma::without_words(Payload::Code { first, bytes }, cost))
    }

    #[inline]
    fn start(&mut self, party: Party, dma: LocalDma) -> Outcome {
        self.dma.admit(party)?;
        if self.interface.is_some() {
            return self.request_dma(party, dma);
        }
        self.launch(party, dma);
        Ok(())
    }

    /// Queues a DMA that has been admitted, and moves its words, unless jitter holds those back.
    #[inline]
    pub fn launch(&mut self, party: Party, dma: LocalDma) {
        if let Some(transfer) = self.enqueue(party, dma)
            && let Some(transfer) = self.dma.hold_back_or_return(transfer, party.flag)
        {
            self.move_words(&transfer);
        }
    }

    /// The same, but the words move at once even with jitter.
    pub fn launch_without_holding_back(&mut self, party: Party, dma: LocalDma) {
        if let Some(transfer) = self.enqueue(party, dma) {
            self.move_words(&transfer);
        }
    }

    /// Times and counts a DMA, and gives the transfer that is left to perform. That of a `host.call` waits for its answer.
    #[inline(always)]
    fn enqueue(&mut self, party: Party, dma: LocalDma) -> Option<Transfer> {
        let LocalDma { payload, cost, transfer, callback } = dma;
        let round_trip = callback.map_or(0, |_| self.program.target.host_round_trip_cycles());
        let served = self.dma.serve(cost, party, round_trip);
        self.profiler.count_dma(party, payload, cost, served);
        let Some(number) = callback else { return transfer };
        self.calls.extend(transfer.map(|transfer| Call { number, transfer }));
        None
    }

    pub(super) fn set_flag(&mut self, op: &Op) -> Outcome {
        let flag = self.flag(op)?;
        self.dma.set_flag(flag, self.flag_amount(op)? as i32)?;
        self.race_detector_mut().map_or(Ok(()), |detector| detector.set_flag(flag, op.address))
    }

    /// Moves the clock on to the end of the WAIT, and gives the cycles lost.
    pub(super) fn wait_for_dma(&mut self, op: &Op) -> Outcome<u64> {
        let flag = self.flag(op)?;
        let has_own_dmas = self.dma.has_in_flight(flag);
        let mut wakeup = self.dma.wait(flag, self.flag_amount(op)?, self.cycle)?;
        if let Some(interface) = &mut self.interface {
            wakeup.cycle = interface.end_of_wait(wakeup.cycle);
            if let Some(detector) = &mut interface.detector {
                detector.wait(flag, self.dma.eventual(flag), op.address);
                if has_own_dmas && wakeup.proof.is_some() {
                    detector.prove_own(flag, op.address);
                }
            }
        }
        if let Some(held_back) = wakeup.proof.take() {
            self.imem.finish_fetches(flag);
            held_back.iter().for_each(|transfer| self.move_words(transfer));
        }
        let began = std::mem::replace(&mut self.cycle, wakeup.cycle);
        self.profiler.count_dma_wait(began, op.address, flag, &wakeup);
        Ok(wakeup.cycle - began)
    }

    pub fn move_words(&mut self, transfer: &Transfer) {
        match &mut self.tensors {
            Tensors::All(values) => copy(transfer, values.memories, &mut self.smem),
            Tensors::Partial(partial) => partial.follow(transfer, &mut self.smem),
        }
    }

    /// Moves the words of a remote DMA out of another core's memory, or forgets those here if that is not simulated.
    pub fn take_words(&mut self, transfer: &Transfer, sender: Option<&mut Self>) {
        match (&mut self.tensors, sender.map(|sender| &mut sender.tensors)) {
            (Tensors::All(values), Some(Tensors::All(sent))) => {
                let source = sent.memories.of(transfer.source.space);
                copy_between(transfer, source, values.memories.of(transfer.destination.space));
            }
            (Tensors::Partial(partial), Some(Tensors::Partial(sent))) => partial.receive(transfer, Some(sent)),
            (Tensors::Partial(partial), _) => partial.receive(transfer, None),
            (Tensors::All(_), _) => unreachable!("a full run simulates every core in full"),
        }
    }
}

/// A DMA within one device, from its start until it is queued.
pub struct LocalDma {
    payload: Payload,
    cost: Cost,
    pub transfer: Option<Transfer>,
    callback: Option<u32>,
}

impl LocalDma {
    fn without_words(payload: Payload, cost: Cost) -> Self {
        LocalDma { payload, cost, transfer: None, callback: None }
    }
}

fn copy_between(transfer: &Transfer, source: &mut Memory, destination: &mut Memory) {
    transfer.for_each_contiguous(|from, to, length| {
        match (source.words(from..from + length), destination.words(to..to + length)) {
            // Transposing DMAs are made of these, and a call to `memcpy` would cost more than the word.
            ([word], [place]) => *place = *word,
            (words, places) => places.copy_from_slice(words),
        }
    });
}

fn copy(transfer: &Transfer, Memories { hbm, cmem, vmem }: &mut Memories, smem: &mut Smem) {
    let within =
        |memory: &mut Memory| transfer.for_each_contiguous(|from, to, length| memory.copy_within(from, to, length));
    let between = |source: &mut Memory, destination: &mut Memory| copy_between(transfer, source, destination);
    match (transfer.source.space, transfer.destination.space) {
        (Space::Hbm, Space::Hbm) => within(hbm),
        (Space::Vmem, Space::Vmem) => within(vmem),
        (Space::Cmem, Space::Cmem) => within(cmem),
        (Space::Hbm, Space::Cmem) => between(hbm, cmem),
        (Space::Cmem, Space::Hbm) => between(cmem, hbm),
        (Space::Cmem, Space::Vmem) => between(cmem, vmem),
        (Space::Vmem, Space::Cmem) => between(vmem, cmem),
        (Space::Hbm, Space::Vmem) => between(hbm, vmem),
        (Space::Vmem, Space::Hbm) => between(vmem, hbm),
        (_, Space::Smem) => transfer.for_each_contiguous(|from, to, length| {
            hbm.words(from..from + length).iter().zip(to..).for_each(|(&word, to)| smem.set(to, Word::known(word)));
        }),
        (Space::Smem, _) => transfer.for_each_contiguous(|from, to, length| {
            let words = (from..).map(|from| smem.get(from).value().expect("a full run knows every scalar"));
            hbm.words(to..to + length).iter_mut().zip(words).for_each(|(place, word)| *place = word);
        }),
    }
}
