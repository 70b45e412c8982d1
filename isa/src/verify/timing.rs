//! Fixed latencies, which depend on no value but do depend on how long DMAs take.
//!
//! A slow DMA shortens a later `wait.mxu`, which then covers less of the latencies that began in between. The time
//! between two bundles is least either when no `wait.dma` blocks, or when just one blocks until all units have
//! drained. Following those few cases therefore covers every DMA timing.

use super::Violation::{Deadlock, Fifo, Latency};
use super::units::{Issue, Pipe, Ready};
use super::{Result, fail};
use crate::{Bundle, Class, Instruction, MAX_UNITS, Opcode, Operand, Target, Unit};

const UNITS: [Unit; 3] = [Unit::Mxu, Unit::Xlu, Unit::Eup];

/// All that may be under way at one point of a path: first if no `wait.dma` has blocked, then the cases that differ.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Timing(Vec<Pipeline>);

impl Timing {
    pub fn idle(target: &Target) -> Timing {
        let pipes = UNITS.map(|unit| vec![Pipe::default(); target.units(unit) as usize]);
        Timing(vec![Pipeline { now: 0, writes: Vec::new(), pipes }])
    }

    /// A measure of the cost of keeping it.
    pub fn size(&self) -> usize {
        self.0.iter().map(|case| case.writes.len() + case.pipes.iter().flatten().map(Pipe::size).sum::<usize>()).sum()
    }

    /// What is under way after `bundles`, which start at code address `start`.
    pub fn after(mut self, bundles: &[Bundle], start: u32, target: &Target) -> Result<Timing> {
        for (address, bundle) in (start..).zip(bundles) {
            if bundle.instructions().last().is_some_and(|misc| misc.opcode == Opcode::WaitDma) {
                self.0.push(Pipeline { now: u64::MAX, ..self.0[0].clone() });
                self.normalise();
            }
            self.0.iter_mut().try_for_each(|case| case.issue(bundle.instructions(), address, target))?;
        }
        self.normalise();
        Ok(self)
    }

    /// Makes equal situations compare equal.
    fn normalise(&mut self) {
        self.0.iter_mut().for_each(Pipeline::rebase);
        self.0.dedup();
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Pipeline {
    now: u64,
    /// Writes that have not landed yet.
    writes: Vec<(Operand, Ready)>,
    /// By kind of unit, then by number.
    pipes: [Vec<Pipe>; 3],
}

impl Pipeline {
    /// Makes the present cycle 0.
    fn rebase(&mut self) {
        let now = std::mem::take(&mut self.now);
        self.writes.retain(|(_, ready)| ready.at > now);
        self.writes.iter_mut().for_each(|(_, ready)| ready.rebase(now));
        self.pipes.iter_mut().flatten().for_each(|pipe| pipe.rebase(now));
    }

    fn issue(&mut self, instructions: &[Instruction], address: u32, target: &Target) -> Result<()> {
        // A WAIT, a delay and a halt are in the misc slot, which comes last.
        let last = instructions.last();
        if let Some(wait) = last
            && let Class::Wait(unit) = wait.opcode.class()
        {
            match self.pipes[unit as usize][usize::from(wait.unit)].oldest_result() {
                Some(oldest) => self.now = self.now.max(oldest.at),
                None => return fail(Deadlock, address, format!("`{wait}` has no result on its way")),
            }
        }
        let now = self.now;
        self.writes.retain(|(_, ready)| ready.at > now);
        instructions.iter().try_for_each(|instruction| self.check_registers(instruction, address))?;
        check_one_push_each(instructions, address)?;
        for instruction in instructions {
            let issue = Issue { instruction, address, now, target };
            if let Some(result) = instruction.result.filter(|result| result.is_variable()) {
                self.writes.push((result, issue.after(instruction.opcode.latency(target))));
            }
            // Pushes come before the pop in slot order, so an entry is free only from the cycle after its pop.
            if let Some(unit) = instruction.opcode.unit() {
                issue.apply(&mut self.pipes[unit as usize][usize::from(instruction.unit)], unit)?;
            }
        }
        self.now += 1;
        match last.map(|last| (last.opcode, &last.operands[..])) {
            Some((Opcode::Delay, &[Operand::Immediate(cycles)])) => self.now += u64::from(cycles),
            Some((Opcode::Halt, _)) => self.check_drained(address)?,
            _ => {}
        }
        Ok(())
    }

    fn check_registers(&self, instruction: &Instruction, address: u32) -> Result<()> {
        let touches = |register| instruction.result == Some(register) || instruction.operands.contains(&register);
        let Some((register, Ready { at, by })) = self.writes.iter().find(|&&(register, _)| touches(register)) else {
            return Ok(());
        };
        let early = at - self.now;
        fail(
            Latency,
            address,
            format!("`{instruction}` touches {register} {early} cycle(s) before the write of bundle {by:#06x} lands"),
        )
    }

    fn check_drained(&self, address: u32) -> Result<()> {
        for (unit, pipes) in UNITS.iter().zip(&self.pipes) {
            if let Some((number, pipe)) = pipes.iter().enumerate().find(|(_, pipe)| pipe.entries() > 0) {
                let (left, name) = (pipe.entries(), unit.name());
                return fail(
                    Fifo,
                    address,
                    format!("the program halts with {left} result(s) in the FIFO of {name}{number}"),
                );
            }
        }
        Ok(())
    }
}

/// An MXU has two inputs, but takes only one push in a cycle.
fn check_one_push_each(instructions: &[Instruction], address: u32) -> Result<()> {
    let mut pushed = [false; MAX_UNITS as usize];
    for instruction in instructions {
        if instruction.opcode.mxu_input().is_some()
            && std::mem::replace(&mut pushed[usize::from(instruction.unit)], true)
        {
            return fail(Latency, address, format!("`{instruction}` is the bundle's second push into its MXU"));
        }
    }
    Ok(())
}
