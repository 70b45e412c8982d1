//! Overlaps a run of short loops, so that each fills its pipeline while those before it drain theirs.
//!
//! A loop over a few vregs spends most of its time waiting for an MXU or an XLU. So the loops of a run are unrolled
//! into traces, and the traces are laid over one another in one reservation table, oldest first. Each operation takes
//! the first cycle that its dependences, the free slots and the free registers allow. A consumer then follows its
//! producer vreg by vreg, and independent loops run side by side.
//!
//! Invariants:
//! - A trace touches registers in its own order, so it never holds more registers than it did alone, and nothing spills.
//! - A trace never moves an older one, so at worst it starts when they are over.
//! - Each unit takes its pushes, and gives its results, in the order of the traces.

use cranelift_entity::{EntityRef, SecondaryMap};
use tpuc_isa::{Opcode, Operand, RegisterClass, Slot, Target};

use super::allocatable;
use super::dependences::{Dependences, Order};
use super::fragment::{Timeline, instruction};
use super::memory_order::MemoryOrder;
use super::table::{Reservation, Table};
use super::trace::{Trace, last_readers, released_by};
use crate::vector::ir::{BasicBlock, OpId};

/// How many registers of each class hold a value.
type Pressure = [usize; RegisterClass::ALL.len()];

pub struct Compacted {
    pub timeline: Timeline,
    /// For each trace, the cycle by which it and all those before it have issued.
    pub ends: Vec<usize>,
}

pub fn compact(traces: &[&Trace], target: &Target) -> Option<Compacted> {
    let mut block = BasicBlock::default();
    for trace in traces {
        block.append(&trace.block);
    }
    let mut dependences = Dependences::of(block.ops.values().as_slice(), Order::Program, target);
    dependences.bound_fifos(target);
    let mut placer = Placer {
        block: &block,
        target,
        dependences: &dependences,
        last_readers: last_readers(&block),
        table: Table::unbounded(target),
        memory: MemoryOrder::default(),
        cycles: Vec::with_capacity(block.ops.len()),
        pressure: Vec::new(),
        end: 0,
    };
    let mut ends = Vec::new();
    for trace in traces {
        placer.place(trace);
        ends.push(placer.end as usize);
    }
    let registers = placer.registers()?;
    Some(Compacted { timeline: placer.timeline(&registers), ends })
}

struct Placer<'a> {
    /// All the traces, one after another.
    block: &'a BasicBlock,
    target: &'a Target,
    dependences: &'a Dependences,
    last_readers: SecondaryMap<OpId, Option<OpId>>,
    table: Table,
    memory: MemoryOrder,
    /// The issue cycle of each operation that has been placed.
    cycles: Vec<i32>,
    /// In each cycle, of the traces that have been placed.
    pressure: Vec<Pressure>,
    /// The first cycle after all that has been placed.
    end: i32,
}

impl Placer<'_> {
    fn place(&mut self, trace: &Trace) {
        let first = self.cycles.len();
        let (peaks, older_end) = (self.peaks_from_each_cycle(), self.end);
        let mut live = Pressure::default();
        // A result that nothing reads still holds a register until it has been written.
        let mut unread: Vec<(RegisterClass, i32)> = Vec::new();
        let mut latest = 0;
        for (local, op) in &trace.block.ops {
            let (id, footprint) = (OpId::new(first + local.index()), trace.footprints[local]);
            for class in released_by(self.block, &self.last_readers, id) {
                live[class as usize] -= 1;
            }
            let has_register = |cycle: i32| {
                let Some(class) = op.opcode.result_class() else { return true };
                let of_older = peaks.get(cycle as usize).map_or(0, |peak| peak[class as usize]);
                let pending = unread.iter().filter(|&&(other, until)| other == class && until > cycle).count();
                of_older + live[class as usize] + pending < allocatable(class, self.target).len()
            };
            let reservation = Reservation::of(op);
            let mut cycle = self.ready(id).max(self.memory.earliest(op, footprint, older_end));
            if op.opcode.result_class().is_some() || op.inputs().next().is_some() {
                cycle = cycle.max(latest);
            }
            while !(self.table.fits(reservation, cycle) && has_register(cycle)) {
                cycle += 1;
            }

            self.table.reserve(reservation, cycle);
            self.memory.record(op, footprint, cycle, self.target);
            self.cycles.push(cycle);
            latest = latest.max(cycle);
            self.end = self.end.max(cycle + 1);
            unread.retain(|&(_, until)| until > latest);
            match (op.opcode.result_class(), self.last_readers[id]) {
                (Some(class), Some(_)) => live[class as usize] += 1,
                (Some(class), None) => unread.push((class, self.lifetime(id).end as i32)),
                (None, _) => {}
            }
        }
        self.add_pressure(first);
    }

    /// The first cycle that an operation's dependences allow. The misc slot's order is left to [`MemoryOrder`].
    fn ready(&self, id: OpId) -> i32 {
        let is_misc = |index: usize| self.block.ops[OpId::new(index)].opcode.slot() == Slot::Misc;
        let edges = self.dependences.arriving_at(id.index());
        let binding = edges.filter(|edge| edge.distance == 0 && !(is_misc(edge.from) && is_misc(edge.to)));
        binding.map(|edge| self.cycles[edge.from] + edge.latency).fold(0, i32::max)
    }

    /// A new value may have to wait for any length of time, so it needs a register that stays free from then on.
    fn peaks_from_each_cycle(&self) -> Vec<Pressure> {
        let mut peaks = self.pressure.clone();
        for cycle in (1..peaks.len()).rev() {
            let later = peaks[cycle];
            for (peak, later) in peaks[cycle - 1].iter_mut().zip(later) {
                *peak = later.max(*peak);
            }
        }
        peaks
    }

    /// A bundle reads before it writes, so a register is free again in the cycle of its last read.
    fn lifetime(&self, id: OpId) -> std::ops::Range<usize> {
        let start = self.cycles[id.index()];
        let written = start + self.block.ops[id].opcode.latency(self.target) as i32;
        let end = self.last_readers[id].map_or(written, |reader| self.cycles[reader.index()]);
        start as usize..end as usize
    }

    /// Counts the values of the operations from `first` on.
    fn add_pressure(&mut self, first: usize) {
        for id in (first..self.cycles.len()).map(OpId::new) {
            let Some(class) = self.block.ops[id].opcode.result_class() else { continue };
            let lifetime = self.lifetime(id);
            self.pressure.resize(self.pressure.len().max(lifetime.end), Pressure::default());
            for pressure in &mut self.pressure[lifetime] {
                pressure[class as usize] += 1;
            }
        }
    }

    /// Lifetimes are intervals, so taking them in order of start needs no more registers than are ever live at once.
    fn registers(&self) -> Option<SecondaryMap<OpId, Option<Operand>>> {
        let mut by_start: Vec<OpId> = self.block.ops.keys().collect();
        by_start.sort_by_key(|id| self.cycles[id.index()]);
        let mut free_from = RegisterClass::ALL.map(|class| vec![0; usize::from(allocatable(class, self.target).end)]);
        let mut registers = SecondaryMap::with_capacity(by_start.len());
        for id in by_start {
            let Some(class) = self.block.ops[id].opcode.result_class() else { continue };
            let (lifetime, free_from) = (self.lifetime(id), &mut free_from[class as usize]);
            let number =
                allocatable(class, self.target).find(|&number| free_from[usize::from(number)] <= lifetime.start)?;
            free_from[usize::from(number)] = lifetime.end;
            registers[id] = Some(Operand::register(class, number));
        }
        Some(registers)
    }

    fn timeline(&self, registers: &SecondaryMap<OpId, Option<Operand>>) -> Timeline {
        let mut timeline = Timeline::default();
        for ((id, op), &cycle) in self.block.ops.iter().zip(&self.cycles) {
            let issued = instruction(op, registers[id], op.inputs().filter_map(|input| registers[input]));
            timeline.put_draining(cycle as usize, issued, self.target);
        }
        // After a wait for a DMA, a wait for a unit may be over sooner than the other latencies that it has to cover.
        let waits = self.block.ops.values().zip(&self.cycles).filter(|(op, _)| op.opcode == Opcode::WaitDma);
        let dma_waits: Vec<i32> = waits.map(|(_, &cycle)| cycle).collect();
        for entry in &self.dependences.entries {
            let (pushed, popped) = (self.cycles[entry.trigger], self.cycles[entry.pop]);
            if pushed + entry.latency == popped && !dma_waits.iter().any(|wait| (pushed..=popped).contains(wait)) {
                timeline.mark_ready_just_then(popped as usize, &self.block.ops[OpId::new(entry.pop)]);
            }
        }
        for (id, text) in &self.block.notes {
            timeline.note(self.cycles[id.index()] as usize, text.clone());
        }
        timeline
    }
}
