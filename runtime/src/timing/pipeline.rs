//! Everything in flight inside the core, and how one bundle changes it.

use tpuc_isa::{Bundle, Class, Instruction, Opcode, Operand, Slot, Target, Unit};

use super::Tally;
use super::clock::{Due, Time};
use super::unit::UnitState;
use crate::error::Outcome;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pipeline {
    /// When the next bundle may issue.
    now: Time,
    pending_writes: Vec<(Operand, Due)>,
    /// The EUP, then the MXUs, then the XLUs.
    units: Vec<UnitState>,
}

impl Pipeline {
    pub fn idle(target: &Target) -> Self {
        let units = [Unit::Eup, Unit::Mxu, Unit::Xlu]
            .into_iter()
            .flat_map(|unit| (0..target.units(unit)).map(move |number| UnitState::new(unit, number)));
        Self { now: Time::default(), pending_writes: Vec::new(), units: units.collect() }
    }

    pub fn are_units_empty(&self) -> bool {
        self.units.iter().all(UnitState::is_empty)
    }

    /// A rough size, in entries.
    pub fn weight(&self) -> usize {
        self.pending_writes.len() + self.units.iter().map(|unit| 6 + unit.queued()).sum::<usize>()
    }

    /// The actual cycles after which all that is in flight has arrived.
    pub fn horizon(&self) -> u64 {
        let writes = self.pending_writes.iter().map(|(_, due)| due.time);
        writes.chain(self.units.iter().map(UnitState::horizon)).map(|time| time.actual).max().unwrap_or(0)
    }

    /// Lets the units run while a `wait.dma` holds the core.
    pub fn stall(&mut self, cycles: u64) {
        self.now.actual += cycles;
    }

    /// Makes the present time zero.
    pub fn rebase(&mut self) {
        let now = std::mem::take(&mut self.now);
        self.pending_writes.retain(|(_, due)| !due.has_passed(now));
        self.pending_writes.iter_mut().for_each(|(_, due)| due.rebase(now));
        self.units.iter_mut().for_each(|unit| unit.rebase(now));
    }

    /// Issues the bundle at code address `origin`.
    pub fn issue(&mut self, target: &Target, bundle: &Bundle, origin: u32, tally: &mut Tally) -> Outcome {
        // The misc slot comes last, but a WAIT in it holds the whole bundle.
        if let Some(misc) = bundle.instructions().last()
            && let Class::Wait(unit) = misc.opcode.class()
        {
            let ready = self.unit(target, unit, misc.unit).oldest_result()?;
            *tally.wait_for(unit) += ready.since(self.now).actual;
            self.now = self.now.latest(ready);
        }
        let now = Due { time: self.now, origin };
        self.check_registers(bundle)?;
        // Slot order puts pushes before pops, so a FIFO entry is free only in the cycle after its pop.
        for instruction in bundle.instructions() {
            self.start(target, instruction, now, tally)?;
        }
        tally.bundles += 1;
        self.now = self.now.plus(1);
        Ok(())
    }

    fn check_registers(&mut self, bundle: &Bundle) -> Outcome {
        self.pending_writes.retain(|(_, due)| !due.has_passed(self.now));
        for (register, due) in &self.pending_writes {
            for instruction in bundle.instructions() {
                let name = instruction.opcode.mnemonic();
                if instruction.operands.contains(register) {
                    return due.check(self.now, format_args!("`{name}` reads {register}"));
                }
                if instruction.result == Some(*register) {
                    return due.check(self.now, format_args!("`{name}` writes {register} again"));
                }
            }
        }
        Ok(())
    }

    fn start(&mut self, target: &Target, instruction: &Instruction, now: Due, tally: &mut Tally) -> Outcome {
        let opcode = instruction.opcode;
        if let Some(result) = instruction.result.filter(|result| result.is_variable()) {
            self.pending_writes.push((result, now.after(opcode.latency(target))));
        }
        match opcode.slot() {
            Slot::Scalar => tally.scalar_ops += 1,
            Slot::Vector => tally.count_vector_op(opcode),
            Slot::Load => tally.loads += 1,
            Slot::Store => tally.stores += 1,
            Slot::Push | Slot::Pop | Slot::Misc => {}
        }
        if let (Some(unit), Some(interval)) = (opcode.unit(), opcode.interval(target)) {
            self.unit(target, unit, instruction.unit).push(target, opcode, interval, now)?;
            tally.count_push(target, instruction, interval);
        } else if let Class::Pop(unit) = opcode.class() {
            self.unit(target, unit, instruction.unit).pop(now)?;
        } else if let (Opcode::Delay, &[Operand::Immediate(cycles)]) = (opcode, &instruction.operands[..]) {
            tally.delay += u64::from(cycles);
            self.now = self.now.plus(cycles.into());
        }
        Ok(())
    }

    fn unit(&mut self, target: &Target, unit: Unit, number: u8) -> &mut UnitState {
        let first = match unit {
            Unit::Eup => 0,
            Unit::Mxu => 1,
            Unit::Xlu => 1 + target.mxus as usize,
        };
        &mut self.units[first + usize::from(number)]
    }
}
