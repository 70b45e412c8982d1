//! The machine at one point of a path, and what a bundle does to it.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::Violation::{self, Deadlock, Fifo, Halt, Memory, Unproved};
use super::block::{Steering, TimingId};
use super::flags::Flags;
use super::imem::{Imem, Overlay};
use super::values::Values;
use super::{Result, fail};
use crate::descriptor::{self, Space};
use crate::{BundleShape, Instruction, Opcode, Program, SYNC_FLAGS};

/// What the proof is about. Paths that differ in it are never merged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Situation {
    /// An IMEM address.
    pub pc: u32,
    /// The code address of the call that has not returned yet, which keeps a kernel's callers apart.
    pub caller: Option<u32>,
    pub timing: TimingId,
    pub flags: Flags,
}

/// What is known besides. Merging paths keeps what they agree on.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Knowledge {
    pub values: Values,
    pub imem: Imem,
}

impl Knowledge {
    /// Tells whether anything was lost.
    pub fn join(&mut self, other: &Knowledge) -> bool {
        self.values.join(&other.values) | self.imem.join(&other.imem)
    }
}

#[derive(Clone)]
pub(super) struct State {
    pub situation: Situation,
    pub known: Knowledge,
}

/// A change to SMEM, held back until the whole bundle has read its operands.
enum SmemWrite {
    Word(u32, Option<u32>),
    Unknown(Range<u32>),
    Anywhere,
}

impl State {
    pub fn at_boot(program: &Program) -> State {
        let mut imem = Imem::default();
        imem.load(Overlay { start: 0, end: program.boot_bundles, code: 0 });
        State { situation: Situation::default(), known: Knowledge { values: Values::unknown(), imem } }
    }

    /// A measure of the cost of copying or joining it.
    pub fn size(&self) -> usize {
        self.situation.flags.size() + self.known.values.size() + self.known.imem.size()
    }

    /// Executes one bundle, in a block that ends at IMEM address `block_end` and code address `code_end`.
    ///
    /// Results land at once: the timing check has shown that nothing looks at them early.
    pub fn execute(&mut self, bundle: &Steering, block_end: u32, code_end: u32, program: &Program) -> Result<()> {
        let mut results = ArrayVec::<_, { BundleShape::WIDEST.all_slots() }>::new();
        let mut writes = ArrayVec::<_, 3>::new();
        for &instruction in &bundle.instructions {
            let mut step = Step { state: self, instruction, address: bundle.address, program };
            match instruction.opcode {
                Opcode::SStore => writes.push(step.store()?),
                Opcode::DmaStart | Opcode::HostCall => writes.extend(step.start_dma()?),
                Opcode::DmaSend => step.send_dma()?,
                Opcode::Fetch => step.fetch(block_end - (code_end - bundle.address - 1)..block_end)?,
                Opcode::WaitDma => step.wait()?,
                Opcode::FlagAdd | Opcode::FlagSet => step.change_flag()?,
                Opcode::Halt => step.halt()?,
                Opcode::Call => results.extend(instruction.result.map(|result| (result, Some(block_end)))),
                _ => results.extend(instruction.result.map(|result| (result, self.known.values.evaluate(instruction)))),
            }
        }
        let values = &mut self.known.values;
        results.into_iter().for_each(|(register, value)| values.set(register, value));
        for write in writes {
            match write {
                SmemWrite::Word(address, value) => values.store(address, value),
                SmemWrite::Unknown(words) => values.forget(words),
                SmemWrite::Anywhere => values.forget_smem(),
            }
        }
        Ok(())
    }
}

/// One instruction that acts on SMEM, a flag or IMEM.
struct Step<'a> {
    state: &'a mut State,
    instruction: &'a Instruction,
    address: u32,
    program: &'a Program,
}

impl Step<'_> {
    fn refuse<T>(&self, violation: Violation, problem: impl std::fmt::Display) -> Result<T> {
        fail(violation, self.address, format!("`{}` {problem}", self.instruction))
    }

    fn operand(&self, index: usize) -> Option<u32> {
        self.state.known.values.get(self.instruction.operands[index])
    }

    fn known_operand(&self, index: usize) -> Result<u32> {
        let operand = self.instruction.operands[index];
        self.operand(index)
            .map_or_else(|| self.refuse(Unproved, format!("depends on {operand}, which is not known")), Ok)
    }

    fn flag(&self) -> Result<u32> {
        match self.known_operand(0)? {
            number if (number as usize) < SYNC_FLAGS => Ok(number),
            number => self.refuse(Violation::Range, format!("uses flag {number}, and there are {SYNC_FLAGS}")),
        }
    }

    fn check_smem(&self, address: u32, words: usize) -> Result<()> {
        if address as usize + words > self.program.target.smem_words() as usize {
            return self.refuse(Violation::Range, format!("reaches past the end of SMEM, from word {address}"));
        }
        Ok(())
    }

    fn store(&self) -> Result<SmemWrite> {
        let Some(address) = self.operand(0) else { return Ok(SmemWrite::Anywhere) };
        self.check_smem(address, 1).map(|()| SmemWrite::Word(address, self.operand(1)))
    }

    fn launch(&mut self, fetched: Option<Overlay>) -> Result<()> {
        let (number, limit) = (self.flag()?, self.program.target.dmas_in_flight);
        if self.state.situation.flags.in_flight() >= limit {
            return self.refuse(Fifo, format!("starts a DMA while {limit} are in flight"));
        }
        self.state.situation.flags.update(number, |flag| {
            (flag.eventual, flag.in_flight) = (flag.eventual + 1, flag.in_flight + 1);
            flag.fetching.extend(fetched);
        });
        Ok(())
    }

    fn start_dma(&mut self) -> Result<Option<SmemWrite>> {
        self.launch(None)?;
        let Some(descriptor) = self.operand(1) else { return Ok(Some(SmemWrite::Anywhere)) };
        self.check_smem(descriptor, descriptor::WORDS)?;
        let word = |index: usize| self.state.known.values.load(descriptor + index as u32);
        Ok(match word(descriptor::DESTINATION + 1).and_then(|high| descriptor::decode_address([0, high])) {
            Some((Space::Hbm | Space::Cmem | Space::Vmem, _)) => None,
            Some((Space::Smem, _)) => {
                Some(written_words(word, self.operand(3)).map_or(SmemWrite::Anywhere, SmemWrite::Unknown))
            }
            None => Some(SmemWrite::Anywhere),
        })
    }

    /// It cannot reach SMEM, and the simulator checks its flags.
    fn send_dma(&self) -> Result<()> {
        self.flag()?;
        self.operand(1).map_or(Ok(()), |descriptor| self.check_smem(descriptor, descriptor::WORDS))
    }

    /// `ahead` holds the IMEM addresses of the bundles that are certain to follow.
    fn fetch(&mut self, ahead: Range<u32>) -> Result<()> {
        let (start, code, count) = (self.known_operand(1)?, self.known_operand(2)?, self.known_operand(3)?);
        let overlay = Overlay { start, end: start.saturating_add(count), code };
        if overlay.end > self.program.target.imem_bundles || code as usize + count as usize > self.program.code.len() {
            return self.refuse(Violation::Range, "reaches past the end of IMEM or of the code");
        }
        if overlay.overlaps(ahead.start, ahead.end) {
            return self.refuse(Violation::Overlay, "overwrites a delay bundle that has yet to execute");
        }
        if let Some(flag) = self.state.situation.flags.fetching(overlay.start, overlay.end) {
            return self.refuse(Violation::Overlay, format!("writes IMEM that a fetch in flight on f{flag} writes"));
        }
        self.state.known.imem.evict(overlay);
        self.launch(Some(overlay))
    }

    fn wait(&mut self) -> Result<()> {
        let (number, has_other_cores) = (self.flag()?, self.program.pod.is_some());
        if has_other_cores && self.state.situation.flags.is_at_rest(number) {
            return Ok(());
        }
        let count = i64::from(self.known_operand(1)?);
        let State { situation, known } = &mut *self.state;
        let left = situation.flags.update(number, |flag| {
            flag.eventual -= count;
            // Other cores may make up what is missing.
            if has_other_cores {
                flag.eventual = flag.eventual.max(0);
            }
            // Only a WAIT that takes all that the flag can reach has counted every DMA.
            if flag.eventual == 0 {
                flag.in_flight = 0;
                flag.fetching.drain(..).for_each(|overlay| known.imem.load(overlay));
            }
            flag.eventual
        });
        if left < 0 {
            return self.refuse(Deadlock, format!("waits for {count}, and f{number} can reach only {}", left + count));
        }
        Ok(())
    }

    fn change_flag(&mut self) -> Result<()> {
        let (number, value) = (self.flag()?, i64::from(self.known_operand(1)? as i32));
        let sets = self.instruction.opcode == Opcode::FlagSet;
        let races = self.state.situation.flags.update(number, |flag| {
            flag.eventual = if sets { value } else { flag.eventual + value };
            sets && flag.in_flight > 0
        });
        if races { self.refuse(Memory, format!("races with a DMA in flight on f{number}")) } else { Ok(()) }
    }

    fn halt(&self) -> Result<()> {
        let busy = self.state.situation.flags.busy();
        busy.map_or(Ok(()), |flag| self.refuse(Halt, format!("comes while a DMA on f{flag} has not been waited for")))
    }
}

/// The span of SMEM that a DMA writes, if its descriptor and its destination offset are known.
fn written_words(word: impl Fn(usize) -> Option<u32>, offset: Option<u32>) -> Option<Range<u32>> {
    let start = i128::from(word(descriptor::DESTINATION)?) + i128::from(offset?);
    let (mut first, mut last) = (start, start);
    for dimension in 0..descriptor::DIMENSIONS {
        let reach = match word(descriptor::count(dimension))? {
            0 => return Some(0..0),
            1 => 0,
            count => i128::from(count - 1) * i128::from(word(descriptor::destination_stride(dimension))? as i32),
        };
        (first, last) = (first + reach.min(0), last + reach.max(0));
    }
    Some(first.try_into().ok()?..(last + 1).try_into().ok()?)
}
