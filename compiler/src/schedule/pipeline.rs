//! Software pipelining's code generation: writes a modulo schedule out as a prologue, a loop over the steady state, and
//! an epilogue.
//!
//! Trip counts are constants, so a loop too short to have a steady state is written out whole, and none needs a test for
//! running out early.

use cranelift_entity::EntityRef;
use tpuc_isa::{Class, Instruction, Opcode, Operand, Slot, Target};

use super::fragment::{Fragment, Timeline, instruction};
use super::modulo::Schedule;
use super::table::{Reservation, Table};
use super::{COUNTER_REGISTER, LOOP_PREDICATE};
use crate::vector::ir::{Arg, BasicBlock, Op};

const COUNTER: Operand = Operand::Scalar(COUNTER_REGISTER);

/// Where an inner loop's three control operations go, in cycles before its end.
pub struct LoopControl {
    pub compare: i32,
    branch: i32,
    increment: i32,
}

pub fn loop_control(target: &Target) -> LoopControl {
    let (branch, latency) = (target.branch_delay_bundles as i32 + 1, target.scalar_latency as i32);
    LoopControl { compare: branch + latency, branch, increment: latency }
}

impl LoopControl {
    /// The slots that they take, and those in which the counter cannot be read because it is being written.
    pub fn places(&self) -> Vec<(i32, Reservation)> {
        // Each pair is a distance from the end, and a count of immediate fields.
        let pending = (1..self.increment).flat_map(|before_end| [(before_end, 0); 2]);
        let places = [(self.compare, 2), (self.branch, 1), (self.increment, 1)].into_iter().chain(pending);
        places.map(|(before_end, fields)| (before_end, Reservation::slot(Slot::Scalar, fields))).collect()
    }

    /// Closes the loop that spans `cycles`, in which the counter goes up by `step` and last has the value `last`.
    pub fn close(&self, timeline: &mut Timeline, cycles: std::ops::Range<usize>, step: usize, last: usize) {
        let predicate = Operand::Predicate(LOOP_PREDICATE);
        let at = |before_end: i32| cycles.end - before_end as usize;
        let immediate = |number: usize| Operand::Immediate(number as u32);
        timeline.put(at(self.compare), Instruction::new(Opcode::SNe, Some(predicate), &[COUNTER, immediate(last)]));
        timeline.put(at(self.branch), Instruction::new(Opcode::Branch, None, &[predicate, Operand::Immediate(0)]));
        timeline.put(at(self.increment), Instruction::new(Opcode::SAdd, Some(COUNTER), &[COUNTER, immediate(step)]));
        timeline.back_edge = Some((at(self.branch), cycles));
    }
}

/// Sets the counter ahead of a loop.
pub fn start_counter(timeline: &mut Timeline, first: usize) {
    timeline.put(0, Instruction::new(Opcode::SMove, Some(COUNTER), &[Operand::Immediate(first as u32)]));
}

/// Time is cut into windows of one interval. In window `w`, an operation of stage `s` works on iteration `w - s`.
pub fn expand(body: &BasicBlock, schedule: &Schedule, trips: usize, target: &Target) -> Fragment {
    let ops = body.ops.values().as_slice();
    let (interval, copies) = (schedule.interval as usize, schedule.registers.copies);
    let last_stage = schedule.cycles.iter().max().map_or(0, |&last| last as usize / interval);
    // A round is one trip of the machine's loop: a window for each copy of the steady state.
    let rounds = trips.saturating_sub(last_stage) / copies;
    // The windows that the loop's later rounds stand for are not written out.
    let steady = if rounds > 1 { last_stage..last_stage + copies } else { 0..0 };
    let skipped = rounds.saturating_sub(1) * copies;
    let opening = Opening::of(ops, schedule, target);
    // The cycles that it takes to set the counter.
    let lead = if rounds > 1 { target.scalar_latency as usize } else { 0 };
    let mut ready_just_then = vec![false; ops.len()];
    for entry in &schedule.dependences.entries {
        ready_just_then[entry.pop] = schedule.cycles[entry.pop] == schedule.cycles[entry.trigger] + entry.latency;
    }

    let mut timeline = Timeline::default();
    for written in 0..trips + last_stage - skipped {
        let window = if written < steady.end { written } else { written + skipped };
        for (index, op) in ops.iter().enumerate() {
            let (stage, offset) =
                (schedule.cycles[index] as usize / interval, schedule.cycles[index] as usize % interval);
            let Some(iteration) = window.checked_sub(stage).filter(|&iteration| iteration < trips) else { continue };
            let register = |value: usize| {
                let class = ops[value].opcode.result_class()?;
                Some(Operand::register(class, schedule.registers.register(value, iteration)))
            };
            let mut issued = instruction(op, register(index), op.inputs().filter_map(|input| register(input.index())));
            if op.args.contains(&Arg::Iteration) {
                let (base, known) =
                    if steady.contains(&written) { (COUNTER, steady.start) } else { (Operand::Scalar(0), 0) };
                issued.operands =
                    [base, Operand::Immediate(iteration.wrapping_sub(known) as u32)].into_iter().collect();
            }
            let cycle = lead + opening.retimed(written * interval + offset);
            timeline.put_draining(cycle, issued, target);
            if ready_just_then[index] {
                timeline.mark_ready_just_then(cycle, op);
            }
        }
    }
    if rounds > 1 {
        let [start, end] = [steady.start, steady.end].map(|window| lead + opening.retimed(window * interval));
        start_counter(&mut timeline, steady.start);
        loop_control(target).close(&mut timeline, start..end, copies, steady.start + skipped);
    }
    timeline.finish(target).with_loop(trips, trips - skipped, interval, &schedule.limiter)
}

/// The start of the prologue, where the first weights go in at a pace meant for a busy machine. With nothing else
/// running, its idle cycles can go, and its bundles can close up.
struct Opening {
    /// The new cycle of each cycle in it, and of the first after it.
    cycles: Vec<usize>,
}

impl Opening {
    fn of(ops: &[Op], schedule: &Schedule, target: &Target) -> Opening {
        let Schedule { interval, cycles, dependences, .. } = schedule;
        let mut order: Vec<usize> = (0..ops.len()).collect();
        order.sort_by_key(|&index| cycles[index]);
        let starts_a_result = |index: usize| {
            let opcode = ops[index].opcode;
            matches!(opcode.class(), Class::Eup | Class::Xlu | Class::XluTranspose | Class::MxuSwitchRows(_))
        };
        let first = order.first().map_or(0, |&index| cycles[index]);
        let last_stage_start = cycles.iter().max().map_or(0, |last| last / interval * interval);
        let first_result = order.iter().find(|&&index| starts_a_result(index)).map_or(i32::MAX, |&index| cycles[index]);
        let end = first_result.min(first + interval).min(last_stage_start);

        let mut retimed = vec![0; end as usize + 1];
        let (mut table, mut last) = (Table::unbounded(target), -1);
        let opening = order.iter().copied().take_while(|&index| cycles[index] < end).collect::<Vec<_>>();
        for bundle in opening.chunk_by(|&a, &b| cycles[a] == cycles[b]) {
            let edges = bundle.iter().flat_map(|&index| dependences.arriving_at(index));
            let earlier = edges.filter(|edge| edge.distance == 0 && cycles[edge.from] < cycles[edge.to]);
            let ready = earlier.map(|edge| retimed[cycles[edge.from] as usize] + edge.latency).fold(0, i32::max);
            let reservations = bundle.iter().map(|&index| Reservation::of(&ops[index]));
            // Only a lone operation joins the bundle before it, so that one test of room is enough.
            let joins = ready <= last
                && bundle.len() == 1
                && reservations.clone().all(|reservation| table.fits(reservation, last));
            last = if joins { last } else { ready.max(last + 1) };
            reservations.for_each(|reservation| table.reserve(reservation, last));
            retimed[cycles[bundle[0]] as usize] = last;
        }
        let mut next = last + 1;
        for edge in dependences.edges() {
            let after_end = cycles[edge.to] + edge.distance * interval - end;
            if cycles[edge.from] < end && after_end >= 0 {
                next = next.max(retimed[cycles[edge.from] as usize] + edge.latency - after_end);
            }
        }
        retimed[end as usize] = next;
        Opening { cycles: retimed.into_iter().map(|cycle| cycle as usize).collect() }
    }

    fn retimed(&self, cycle: usize) -> usize {
        let end = self.cycles.len() - 1;
        self.cycles[cycle.min(end)] + cycle.saturating_sub(end)
    }
}
