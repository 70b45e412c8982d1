//! List scheduling of a block whose registers are already allocated: each operation goes as early as it can.
//!
//! Operations are placed in program order, and may fill gaps before earlier ones. Since registers are reused, a write also
//! waits for the last read and the last write of its register.

use cranelift_entity::EntityRef;
use tpuc_isa::{Class, Opcode, Operand, Slot, Target};

use super::COUNTER_REGISTER;
use super::dependences::{Dependences, Order};
use super::fragment::{Fragment, Timeline, instruction};
use super::linear_scan::Allocation;
use super::pipeline::{loop_control, start_counter};
use super::table::{Reservation, Table};
use super::trace::Timing;
use crate::hashing::FxIndexMap;
use crate::vector::ir::Arg;

/// What the operations so far have done with a register.
#[derive(Clone, Copy, Default)]
struct Uses {
    /// The cycle in which its last write is complete.
    written: i32,
    last_read: i32,
}

/// The iterations of a loop do not overlap.
pub fn schedule(mut allocation: Allocation, trips: usize, target: &Target) -> (Fragment, Timing) {
    if trips == 1 {
        let (timeline, cycles) = lay_out(allocation, 0, target);
        let timing = Timing { cycles, interval: timeline.len() as i32 };
        return (timeline.finish(target), timing);
    }
    for arg in allocation.block.ops.values_mut().flat_map(|op| &mut op.args).filter(|arg| **arg == Arg::Iteration) {
        *arg = Arg::Register(COUNTER_REGISTER);
    }
    let start = target.scalar_latency as usize;
    let (mut timeline, cycles) = lay_out(allocation, start, target);
    let control = loop_control(target);
    let end = timeline.len().max(start) + control.compare as usize;
    start_counter(&mut timeline, 0);
    control.close(&mut timeline, start..end, 1, trips - 1);
    let fragment = timeline.finish(target).with_loop(trips, 1, end - start, "not pipelined");
    (fragment, Timing { cycles, interval: (end - start) as i32 })
}

/// Also gives the cycle of each operation.
fn lay_out(allocation: Allocation, start: usize, target: &Target) -> (Timeline, Vec<i32>) {
    let Allocation { block, results, .. } = allocation;
    let ops = block.ops.values().as_slice();
    let mut dependences = Dependences::of(ops, Order::Program, target);
    dependences.bound_fifos(target);
    let mut ready_after = vec![None; ops.len()];
    dependences.entries.iter().for_each(|entry| ready_after[entry.pop] = Some((entry.trigger, entry.latency)));

    let mut registers: FxIndexMap<Operand, Uses> = FxIndexMap::default();
    let (mut table, mut timeline) = (Table::unbounded(target), Timeline::default());
    let mut cycles: Vec<i32> = Vec::with_capacity(ops.len());
    for (index, op) in ops.iter().enumerate() {
        let issued = instruction(op, results[index], op.inputs().filter_map(|input| results[input.index()]));
        let read: Vec<Operand> = issued.operands.iter().copied().filter(|operand| operand.is_variable()).collect();
        let edges = dependences.arriving_at(index).filter(|edge| edge.distance == 0);
        let mut earliest = edges.map(|edge| cycles[edge.from] + edge.latency).fold(start as i32, i32::max);
        for uses in read.iter().filter_map(|register| registers.get(register)) {
            earliest = earliest.max(uses.written);
        }
        if let Some(&Uses { written, last_read }) = issued.result.and_then(|register| registers.get(&register)) {
            earliest = earliest.max(written).max(last_read);
        }
        // Control leaves only when the rest is over, which the delay bundles can see to.
        let shadow = if op.opcode.class() == Class::Control { target.branch_delay_bundles as i32 } else { 0 };
        if shadow > 0 || op.opcode == Opcode::Halt {
            let last_misc = ops[..index].iter().rposition(|op| op.opcode.slot() == Slot::Misc);
            let after_misc = last_misc.map_or(0, |at| cycles[at] + 1);
            earliest = earliest.max(timeline.len() as i32 - 1 - shadow).max(after_misc);
        }
        // A kernel may be so short that the call has yet to write its return address.
        if op.opcode == Opcode::Return {
            earliest = earliest.max(Opcode::Call.latency(target) as i32 - 1 - shadow);
        }
        let reservation = Reservation::of(op);
        let cycle = (earliest..).find(|&cycle| table.fits(reservation, cycle)).expect("the table is unbounded");
        table.reserve(reservation, cycle);
        cycles.push(cycle);
        for register in read {
            let uses = registers.entry(register).or_default();
            uses.last_read = uses.last_read.max(cycle);
        }
        let written = cycle + op.opcode.latency(target) as i32;
        registers.extend(issued.result.map(|register| (register, Uses { written, last_read: 0 })));

        timeline.put_draining(cycle as usize, issued, target);
        timeline.extend_to((cycle + 1 + shadow) as usize);
        for (position, arg) in op.args.iter().enumerate() {
            if let Arg::Symbol(symbol) = *arg {
                timeline.refer(cycle as usize, position, symbol);
            }
        }
        if ready_after[index].is_some_and(|(trigger, latency)| cycles[trigger] + latency == cycle) {
            timeline.mark_ready_just_then(cycle as usize, op);
        }
    }
    for (id, text) in block.notes {
        timeline.note(cycles[id.index()] as usize, text);
    }
    (timeline, cycles)
}
