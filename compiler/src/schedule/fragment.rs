//! Scheduled code, and the step from one bundle for each cycle to bundles with delays and WAITs.
//!
//! The schedulers fill a [`Timeline`], which has an entry for every cycle. A [`Fragment`] takes the same cycles in fewer
//! bundles, since each run of idle ones becomes a delay or a WAIT. A branch's delay bundles are always written out.

use std::ops::Range;

use tpuc_isa::{Class, IMMEDIATE_FIELDS, Instruction, Loop, Opcode, Operand, Slot, Target, Unit, immediate_fields};

use crate::vector::ir::{Arg, Label, Op, Symbol};

/// A pause this long ahead of a pop is written as a WAIT for the unit, which says what it is for.
const LONG_WAIT: usize = 12;

/// Position-independent code that is entered at its start. Addresses count bundles from there.
#[derive(Clone, Debug, Default)]
pub struct Fragment {
    pub label: Option<Label>,
    pub bundles: Vec<Vec<Instruction>>,
    pub references: Vec<Reference>,
    pub inner_loop: Option<Loop>,
    pub notes: Vec<(usize, String)>,
    /// How long it runs, but for its waits for DMAs.
    pub cycles: usize,
    /// Whether its work is mingled with that of the fragment before it, so that neither can run without the other.
    pub continues: bool,
}

/// An operand that the linker fills in.
#[derive(Clone, Copy, Debug)]
pub struct Reference {
    pub bundle: usize,
    pub instruction: usize,
    pub operand: usize,
    pub symbol: Symbol,
}

impl Fragment {
    /// Describes its inner loop, of whose trips `written_trips` are written out.
    pub(super) fn with_loop(mut self, trips: usize, written_trips: usize, interval: usize, limiter: &str) -> Fragment {
        if let Some(inner) = &mut self.inner_loop {
            self.cycles += (trips - written_trips) * interval;
            (inner.trips, inner.initiation_interval, inner.limiter) =
                (trips as u64, interval as u32, limiter.to_owned());
        }
        self
    }
}

/// The instruction for an operation, given the registers of its result and of its inputs in order.
pub fn instruction(op: &Op, result: Option<Operand>, mut inputs: impl Iterator<Item = Operand>) -> Instruction {
    let operands = op.args.iter().map(|arg| match *arg {
        Arg::Value(_) => inputs.next().expect("every input has a register"),
        Arg::Immediate(bits) => Operand::Immediate(bits),
        Arg::Register(number) => Operand::Scalar(number),
        Arg::Always => Operand::Predicate(0),
        // As wide as whatever will replace it.
        Arg::Iteration | Arg::Symbol(_) => Operand::Immediate(0x1234_5678),
    });
    Instruction { opcode: op.opcode, unit: op.unit, result, operands: operands.collect() }
}

#[derive(Clone, Default)]
struct Cycle {
    instructions: Vec<Instruction>,
    references: Vec<Reference>,
    note: Option<String>,
    /// A unit whose result it pops in the very cycle in which that becomes ready.
    ready_just_then: Option<(Unit, u8)>,
}

#[derive(Default)]
pub struct Timeline {
    cycles: Vec<Cycle>,
    /// The cycle of an inner loop's branch, and the loop's cycles.
    pub back_edge: Option<(usize, Range<usize>)>,
}

impl Timeline {
    pub fn len(&self) -> usize {
        self.cycles.len()
    }

    pub fn extend_to(&mut self, length: usize) {
        self.cycles.resize(self.cycles.len().max(length), Cycle::default());
    }

    /// Cuts the first cycles off a timeline that has no loop.
    pub fn take_first(&mut self, cycles: usize) -> Timeline {
        Timeline { cycles: self.cycles.drain(..cycles).collect(), back_edge: None }
    }

    pub fn put(&mut self, cycle: usize, instruction: Instruction) {
        self.extend_to(cycle + 1);
        self.cycles[cycle].instructions.push(instruction);
    }

    /// Also makes the timeline last until the instruction's result is there and its unit is free.
    pub fn put_draining(&mut self, cycle: usize, instruction: Instruction, target: &Target) {
        self.extend_to(cycle + busy_cycles(instruction.opcode, target));
        self.put(cycle, instruction);
    }

    pub fn mark_ready_just_then(&mut self, cycle: usize, pop: &Op) {
        self.cycles[cycle].ready_just_then = pop.opcode.unit().map(|unit| (unit, pop.unit));
    }

    /// Records that an operand of the instruction last put in `cycle` stands for `symbol`.
    pub fn refer(&mut self, cycle: usize, operand: usize, symbol: Symbol) {
        let Cycle { instructions, references, .. } = &mut self.cycles[cycle];
        references.push(Reference { bundle: 0, instruction: instructions.len() - 1, operand, symbol });
    }

    pub fn note(&mut self, cycle: usize, text: String) {
        self.cycles[cycle].note = Some(text);
    }

    /// Replaces each run of idle cycles by a delay or a WAIT.
    pub fn finish(mut self, target: &Target) -> Fragment {
        let delay_bundles = target.branch_delay_bundles as usize;
        self.extend_to(self.back_edge.as_ref().map_or(0, |(_, span)| span.end));
        let loop_start = self.back_edge.as_ref().map(|(_, span)| span.start);
        let mut fragment = Fragment { cycles: self.len(), ..Fragment::default() };
        // `shadow` counts the delay bundles that are still to come after a branch.
        let (mut idle, mut shadow, mut loop_address) = (0, 0, 0);
        // A delay may join the last bundle only if every way here passes through that bundle.
        let mut joinable = false;
        for (time, mut cycle) in self.cycles.into_iter().enumerate() {
            if Some(time) == loop_start {
                pause(&mut fragment.bundles, std::mem::take(&mut idle), joinable);
                (loop_address, joinable) = (fragment.bundles.len(), false);
            }
            if cycle.instructions.is_empty() && shadow == 0 {
                idle += 1;
                continue;
            }
            match wait_for_pop(&cycle).filter(|_| idle >= LONG_WAIT) {
                Some((wait, unit)) => {
                    cycle.instructions.push(wait);
                    cycle.note = Some(format!("{idle} cycles, for the {}'s result", unit.name().to_uppercase()));
                }
                None => pause(&mut fragment.bundles, idle, joinable),
            }
            let bundle = fragment.bundles.len();
            let transfer = cycle.instructions.iter_mut().find(|issued| issued.opcode.class() == Class::Control);
            (idle, joinable) = (0, shadow == 0 && transfer.is_none());
            shadow = if transfer.is_some() { delay_bundles } else { shadow.saturating_sub(1) };
            if let Some(branch) = transfer.filter(|_| self.back_edge.as_ref().is_some_and(|edge| edge.0 == time)) {
                branch.operands[1] = Operand::Immediate(loop_address.wrapping_sub(bundle) as u32);
                let (start, length) = (loop_address as u32, (bundle + 1 + delay_bundles - loop_address) as u32);
                fragment.inner_loop = Some(Loop { start, length, ..Loop::default() });
            }
            fragment.references.extend(cycle.references.iter().map(|&reference| Reference { bundle, ..reference }));
            fragment.notes.extend(cycle.note.map(|text| (bundle, text)));
            fragment.bundles.push(cycle.instructions);
        }
        pause(&mut fragment.bundles, idle, joinable);
        fragment
    }
}

/// Cycles from issue until nothing is left pending.
pub fn busy_cycles(opcode: Opcode, target: &Target) -> usize {
    let latency = opcode.result_class().map_or(1, |_| opcode.latency(target));
    latency.max(opcode.interval(target).unwrap_or(1)) as usize
}

fn has_misc(bundle: &[Instruction]) -> bool {
    bundle.iter().any(|instruction| instruction.opcode.slot() == Slot::Misc)
}

fn wait_for_pop(cycle: &Cycle) -> Option<(Instruction, Unit)> {
    let (unit, number) = cycle.ready_just_then.filter(|_| !has_misc(&cycle.instructions))?;
    let wait = match unit {
        Unit::Mxu => Opcode::WaitMxu,
        Unit::Xlu => Opcode::WaitXlu,
        Unit::Eup => Opcode::WaitEup,
    };
    Some((Instruction::new(wait, None, &[]).on_unit(number), unit))
}

/// Lets so many cycles pass: by a delay in the last bundle if that is `joinable` and has room, or else by one more bundle.
fn pause(bundles: &mut Vec<Vec<Instruction>>, cycles: usize, joinable: bool) {
    let delay = |cycles: usize| Instruction::new(Opcode::Delay, None, &[Operand::Immediate(cycles as u32)]);
    let fields = |instruction: &Instruction| -> usize {
        let immediates =
            instruction.operands.iter().enumerate().filter_map(|(at, operand)| Some((at, operand.as_immediate()?)));
        immediates.map(|(at, bits)| usize::from(immediate_fields(instruction.opcode, at, bits))).sum()
    };
    let has_room = |last: &[Instruction]| {
        !has_misc(last) && last.iter().chain([&delay(cycles)]).map(fields).sum::<usize>() <= IMMEDIATE_FIELDS
    };
    match bundles.last_mut() {
        _ if cycles == 0 => {}
        Some(last) if joinable && has_room(last) => last.push(delay(cycles)),
        _ if cycles == 1 => bundles.push(Vec::new()),
        _ => bundles.push(vec![delay(cycles - 1)]),
    }
}
