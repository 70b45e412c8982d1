//! The instructions that start DMAs and wait for them, and the copying of their words.

use tpuc_isa::descriptor::{self, Space};
use tpuc_isa::{ROW_BYTES, SUBLANES, SYNC_FLAGS};

use super::{Processor, Tensors};
use crate::decode::Op;
use crate::dma::{Access, Cost, Party, Transfer};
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

    pub(super) fn start_dma(&mut self, op: &Op) -> Outcome {
        let party = Party { flag: self.flag(op)?, origin: op.address, cycle: self.cycle };
        let address = self.smem_address(op, 1, descriptor::WORDS as u64, Access::Read)?;
        let mut words = [0; descriptor::WORDS];
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.smem.get(address + index).require("a DMA's descriptor")?;
        }
        let offset = |operand| self.scalars.operand(op, operand).require("a DMA's address");
        let Some(transfer) = Transfer::parse(self.program, &words, [offset(2)?, offset(3)?], op.address)? else {
            return self.queue(Payload::Nothing, Cost::default(), party);
        };
        self.dma.claim(&transfer, party)?;
        let cost = transfer.cost();
        self.queue(Payload::of(&transfer), cost, party)?;
        self.work += (cost.vmem_rows + (cost.hbm_bytes() + cost.cmem_bytes()) / ROW_BYTES as u64) / SUBLANES as u64;
        if let Some(transfer) = self.dma.hold_back_or_return(transfer, party.flag) {
            self.move_words(&transfer);
        }
        Ok(())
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
        self.queue(Payload::Code { first, bytes }, Cost { hbm_read_bytes, ..Cost::default() }, party)
    }

    fn queue(&mut self, payload: Payload, cost: Cost, party: Party) -> Outcome {
        let served = self.dma.start(cost, party)?;
        self.profiler.count_dma(party, payload, cost, served);
        Ok(())
    }

    /// Moves the clock on to the end of the WAIT, and gives the cycles lost.
    pub(super) fn wait_for_dma(&mut self, op: &Op) -> Outcome<u64> {
        let flag = self.flag(op)?;
        let wakeup = self.dma.wait(flag, self.flag_amount(op)?, self.cycle)?;
        if let Some(held_back) = wakeup.proof {
            self.imem.finish_fetches(flag);
            held_back.iter().for_each(|transfer| self.move_words(transfer));
        }
        let began = std::mem::replace(&mut self.cycle, wakeup.cycle);
        self.profiler.count_dma_wait(began..wakeup.cycle, op.address, flag, wakeup.counted);
        Ok(wakeup.cycle - began)
    }

    fn move_words(&mut self, transfer: &Transfer) {
        match &mut self.tensors {
            Tensors::All(values) => copy(transfer, values.memories, &mut self.smem),
            Tensors::Partial(partial) => partial.follow(transfer, &mut self.smem),
        }
    }
}

fn copy(transfer: &Transfer, Memories { hbm, cmem, vmem }: &mut Memories, smem: &mut Smem) {
    let within =
        |memory: &mut Memory| transfer.for_each_stretch(|from, to, length| memory.copy_within(from, to, length));
    let between = |source: &mut Memory, destination: &mut Memory| {
        transfer.for_each_stretch(|from, to, length| {
            match (source.words(from..from + length), destination.words(to..to + length)) {
                // Transposing DMAs are made of these, and a call to `memcpy` would cost more than the word.
                ([word], [place]) => *place = *word,
                (words, places) => places.copy_from_slice(words),
            }
        });
    };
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
        (_, Space::Smem) => transfer.for_each_stretch(|from, to, length| {
            hbm.words(from..from + length).iter().zip(to..).for_each(|(&word, to)| smem.set(to, Word::known(word)));
        }),
        (Space::Smem, _) => transfer.for_each_stretch(|from, to, length| {
            let words = (from..).map(|from| smem.get(from).value().expect("a full run knows every scalar"));
            hbm.words(to..to + length).iter_mut().zip(words).for_each(|(place, word)| *place = word);
        }),
    }
}
