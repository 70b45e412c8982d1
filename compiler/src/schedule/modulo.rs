//! Software pipelining by modulo scheduling: one issue cycle for each operation, such that a new iteration can start
//! every `interval` cycles, the initiation interval. The search starts at the bound that the busiest resource sets.
//!
//! Operations are placed in program order, each as early as its inputs and its pace allow. Those that only fetch a
//! value (loads, addresses, constants, pops) are *lazy*: they are placed backwards from their first user, so that
//! results wait in memory and in the FIFOs rather than in registers. So are comparisons, as masks are the scarcest
//! registers. Where a dependence on a later iteration turns out broken, its target is told to start later and the
//! placement is done again; if that fails, the interval grows.

use cranelift_entity::EntityRef;
use tpuc_isa::{Class, IMMEDIATE_FIELDS, Opcode, RegisterClass, Slot, Target};

use super::dependences::{Dependences, Edge, Order, has_fixed_latency};
use super::pipeline::loop_control;
use super::rotation::{self, Rotation};
use super::table::{Reservation, Table};
use crate::hashing::FxIndexMap;
use crate::vector::ir::{BasicBlock, Handoff, Op};

/// How often the operations are placed again at one interval, to mend broken loop-carried dependences.
const PLACEMENTS_PER_INTERVAL: usize = 4;
const INTERVALS_TRIED: usize = 24;
/// A cycle so early that it bounds nothing, and to which latencies can still be added.
const UNBOUNDED: i32 = i32::MIN / 2;

pub struct Schedule {
    pub interval: i32,
    /// The issue cycle of each operation in the first iteration. The earliest is below `interval`.
    pub cycles: Vec<i32>,
    pub registers: Rotation,
    /// What keeps the interval from being shorter, for the listing.
    pub limiter: String,
    pub dependences: Dependences,
}

/// Gives nothing if the body does not fit the registers at any interval worth having.
pub fn schedule(body: &BasicBlock, trips: usize, target: &Target) -> Option<Schedule> {
    let ops = body.ops.values().as_slice();
    let problem = Problem::new(body, trips, target);
    let (mut interval, mut limiter) = problem.least_interval();
    let least = interval;
    for attempt in 0..INTERVALS_TRIED {
        if body.jam.as_ref().is_some_and(|jam| interval > jam.most_interval) {
            break;
        }
        let mut obstacle = "dependences";
        if let Some(cycles) = problem.place_all(interval) {
            obstacle = "FIFO space";
            if problem.fifos_suffice(&cycles, interval) {
                obstacle = "registers";
                if let Some(registers) = rotation::allocate(ops, &cycles, interval, trips, target) {
                    let dependences = problem.dependences;
                    return Some(Schedule { interval, cycles, registers, limiter, dependences });
                }
            }
        }
        // The steps grow by 1% of the interval with each attempt, so that the few attempts reach far.
        interval += 1 + interval * attempt as i32 / 100;
        // Up to an eighth above its bound, the busiest resource still counts as the limit.
        if interval * 8 > least * 9 {
            obstacle.clone_into(&mut limiter);
        }
    }
    None
}

struct Problem<'a> {
    ops: &'a [Op],
    handoffs: &'a [Handoff],
    /// For how long an iteration holds the EUP's input.
    eup_cycles: i32,
    target: &'a Target,
    dependences: Dependences,
    reservations: Vec<Reservation>,
    lazy: Vec<bool>,
    /// For a push of fixed latency, its pop and that latency. The two are placed as one.
    pops: Vec<Option<(usize, i32)>>,
    /// The counter's and the branch's places, counted back from the end of the interval.
    control: Vec<(i32, Reservation)>,
}

fn is_weight_push(op: &Op) -> bool {
    matches!(op.opcode.class(), Class::MxuWeights(_) | Class::MxuWeightsTransposed(_))
}

impl<'a> Problem<'a> {
    fn new(body: &'a BasicBlock, trips: usize, target: &'a Target) -> Self {
        let ops = body.ops.values().as_slice();
        let dependences = Dependences::of(ops, Order::FixedLatency, target);
        let mut lazy: Vec<bool> = Vec::with_capacity(ops.len());
        for op in ops {
            let unpacks = (Opcode::VUnpackBf16..=Opcode::VUnpackU4).contains(&op.opcode);
            let fetched = |input: usize| match ops[input].opcode.result_class() {
                Some(RegisterClass::Scalar | RegisterClass::Predicate) => true,
                Some(RegisterClass::Vector | RegisterClass::Mask) | None => {
                    unpacks && ops[input].opcode == Opcode::VLoad
                }
            };
            let is_fetch = op.opcode.result_class().is_some() && op.inputs().all(|input| fetched(input.index()));
            lazy.push(is_fetch || op.opcode.result_class() == Some(RegisterClass::Mask));
        }
        let mut reservations: Vec<Reservation> = ops.iter().map(Reservation::of).collect();
        let mut pops = vec![None; ops.len()];
        for entry in dependences.entries.iter().filter(|entry| has_fixed_latency(ops[entry.push].opcode)) {
            pops[entry.push] = Some((entry.pop, entry.latency));
            reservations[entry.push] = Reservation::with_input(&ops[entry.push], target);
            lazy[entry.pop] = false;
        }
        let control = if trips > 1 { loop_control(target).places() } else { Vec::new() };
        let handoffs = body.jam.as_ref().map_or(&[][..], |jam| &jam.handoffs);
        let eup_starts = ops.iter().filter(|op| op.opcode.class() == Class::Eup).count();
        let eup_cycles = eup_starts as i32 * target.eup_interval as i32;
        Problem { ops, handoffs, eup_cycles, target, dependences, reservations, lazy, pops, control }
    }

    /// The bound that the busiest resource sets, and its name.
    fn least_interval(&self) -> (i32, String) {
        let mut slots = [0; Slot::ALL.len()];
        let mut fields = 0;
        for reservation in self.reservations.iter().chain(self.control.iter().map(|(_, reservation)| reservation)) {
            slots[reservation.slot as usize] += 1;
            fields += usize::from(reservation.fields);
        }
        let mut inputs: FxIndexMap<_, usize> = FxIndexMap::default();
        for op in self.ops {
            if let (Some(unit), Some(interval)) = (op.opcode.unit(), op.opcode.interval(self.target)) {
                *inputs.entry((unit, op.unit, is_weight_push(op))).or_default() += interval as usize;
            }
        }
        let mut pops: FxIndexMap<_, usize> = FxIndexMap::default();
        for entry in &self.dependences.entries {
            *pops.entry(entry.fifo).or_default() += 1;
        }
        let branch = self.control.iter().map(|&(before_end, _)| before_end as usize).max().unwrap_or(1);
        let mut bounds =
            vec![(branch, "the branch".to_owned()), (fields.div_ceil(IMMEDIATE_FIELDS), "immediates".into())];
        let on_slots = |slot: Slot| usize::div_ceil(slots[slot as usize], self.target.shape().slots(slot));
        bounds.extend(pops.into_values().map(|pops| (pops, Slot::Pop.to_string())));
        bounds.extend(Slot::ALL.map(|slot| (on_slots(slot), slot.to_string())));
        bounds.extend(inputs.into_iter().map(|((unit, _, weights), cycles)| {
            (cycles, format!("{}{}", unit.name().to_uppercase(), if weights { " weights" } else { "" }))
        }));
        let (cycles, name) = bounds.into_iter().max_by_key(|bound| bound.0).expect("there are bounds");
        (cycles as i32, name)
    }

    /// The cycle of each operation at an interval, if all dependences can be met.
    fn place_all(&self, interval: i32) -> Option<Vec<i32>> {
        let paced = |op: &Op| (op.pace.share * interval as f32).round() as i32 + op.pace.delay as i32;
        let mut floors: Vec<i32> =
            self.ops.iter().zip(&self.lazy).map(|(op, &lazy)| if lazy { UNBOUNDED } else { paced(op) }).collect();
        for _ in 0..PLACEMENTS_PER_INTERVAL {
            let mut cycles = Placement::run(self, interval, &floors)?;
            let mut valid = true;
            for edge in self.dependences.edges().chain(self.edges_of_handoffs(&cycles)) {
                let needed = cycles[edge.from] + edge.latency - edge.distance * interval;
                if cycles[edge.to] < needed {
                    floors[edge.to] = floors[edge.to].max(needed);
                    valid = false;
                }
            }
            if valid {
                let origin = cycles.iter().min().map_or(0, |first| first.div_euclid(interval) * interval);
                cycles.iter_mut().for_each(|cycle| *cycle -= origin);
                return Some(cycles);
            }
        }
        None
    }

    /// For each [`Handoff`], an edge from its latest store to each of its loads. Its earlier stores cannot bind.
    fn edges_of_handoffs(&self, cycles: &[i32]) -> Vec<Edge> {
        let mut edges = Vec::new();
        for Handoff { stores, loads, distance } in self.handoffs {
            let Some(from) = stores.iter().map(|store| store.index()).max_by_key(|&store| cycles[store]) else {
                continue;
            };
            let latency = self.ops[from].opcode.latency(self.target) as i32;
            edges.extend(loads.iter().map(|load| Edge { from, to: load.index(), latency, distance: *distance }));
        }
        edges
    }

    /// Whether every FIFO can hold what the steady state leaves in it.
    fn fifos_suffice(&self, cycles: &[i32], interval: i32) -> bool {
        let mut changes: FxIndexMap<_, Vec<i32>> = FxIndexMap::default();
        for entry in &self.dependences.entries {
            let changes = changes.entry(entry.fifo).or_insert_with(|| vec![0; interval as usize]);
            let (taken, freed) = (cycles[entry.push], cycles[entry.pop] + 1);
            changes[0] += freed / interval - taken / interval;
            changes[(taken % interval) as usize] += 1;
            changes[(freed % interval) as usize] -= 1;
        }
        changes.iter().all(|(&(unit, _), changes)| {
            let mut held = 0;
            changes.iter().all(|change| {
                held += change;
                held <= self.target.fifo_depth(unit) as i32
            })
        })
    }
}

/// One attempt at one interval.
struct Placement<'a> {
    problem: &'a Problem<'a>,
    interval: i32,
    /// For each operation, the first cycle that its pace and the attempts before allow.
    floors: &'a [i32],
    table: Table,
    cycles: Vec<Option<i32>>,
}

impl<'a> Placement<'a> {
    fn run(problem: &'a Problem<'a>, interval: i32, floors: &'a [i32]) -> Option<Vec<i32>> {
        let ops = problem.ops;
        let mut this = Placement {
            problem,
            interval,
            floors,
            table: Table::modulo(interval, problem.target),
            cycles: vec![None; ops.len()],
        };
        for &(before_end, reservation) in &problem.control {
            this.table.reserve(reservation, interval - before_end);
        }
        // An MXU's rows must go in at even intervals, while its weights can go in any gap. So whatever only feeds
        // weights is placed last.
        let mut urgent = vec![false; ops.len()];
        for (index, op) in ops.iter().enumerate().rev() {
            urgent[index] |=
                !is_weight_push(op) && (op.opcode.result_class().is_none() || op.opcode.slot() == Slot::Pop);
            if urgent[index] {
                op.inputs().for_each(|input| urgent[input.index()] = true);
            }
        }
        let eager = |wanted: bool| {
            let urgent = &urgent;
            (0..ops.len()).filter(move |&index| !problem.lazy[index] && urgent[index] == wanted)
        };
        // What is left at the end are pops whose results nothing uses.
        for index in eager(true).chain(eager(false)).chain(0..ops.len()) {
            if this.cycles[index].is_none() {
                let earliest = this.earliest(index);
                let wanted = this.first_fit(index, if earliest < UNBOUNDED / 2 { 0 } else { earliest })?;
                this.place(index, wanted)?;
            }
        }
        this.cycles.into_iter().collect()
    }

    /// The first cycle that the placed operations allow, directly or through lazy ones.
    fn earliest(&self, index: usize) -> i32 {
        let bounds = self.problem.dependences.arriving_at(index).map(|edge| match self.cycles[edge.from] {
            Some(cycle) => cycle + edge.latency - edge.distance * self.interval,
            None if edge.distance == 0 && self.problem.lazy[edge.from] => self.earliest(edge.from) + edge.latency,
            None => UNBOUNDED,
        });
        bounds.fold(self.floors[index], i32::max)
    }

    /// Places an operation at `wanted`, where it fits, with its lazy inputs just ahead of it; or later, if they are late.
    fn place(&mut self, index: usize, wanted: i32) -> Option<()> {
        let problem = self.problem;
        self.table.reserve(problem.reservations[index], wanted);
        for edge in problem.dependences.arriving_at(index) {
            if edge.distance == 0 && problem.lazy[edge.from] && self.cycles[edge.from].is_none() {
                let (earliest, deadline) = (self.earliest(edge.from), wanted - edge.latency);
                let mut in_time = (earliest.max(deadline - self.interval)..=deadline).rev();
                let cycle = match in_time.find(|&cycle| self.fits(edge.from, cycle)) {
                    Some(cycle) => cycle,
                    None => self.first_fit(edge.from, earliest.max(deadline))?,
                };
                self.place(edge.from, cycle)?;
            }
        }
        self.table.release(problem.reservations[index], wanted);
        let cycle = self.first_fit(index, wanted.max(self.earliest(index)))?;
        for (op, after) in [(index, 0)].into_iter().chain(problem.pops[index]) {
            self.table.reserve(problem.reservations[op], cycle + after);
            self.cycles[op] = Some(cycle + after);
        }
        Some(())
    }

    fn first_fit(&self, index: usize, from: i32) -> Option<i32> {
        (from..from + self.interval).find(|&cycle| self.fits(index, cycle))
    }

    fn fits(&self, index: usize, cycle: i32) -> bool {
        let Problem { reservations, pops, ops, eup_cycles, target, .. } = self.problem;
        // Where the EUP is over three quarters full, its starts fall on multiples of its own interval. Other gaps between
        // them would be too short to use.
        let keeps_a_beat = ops[index].opcode.class() == Class::Eup && 4 * eup_cycles > 3 * self.interval;
        (!keeps_a_beat || cycle.rem_euclid(self.interval) % target.eup_interval as i32 == 0)
            && self.table.fits(reservations[index], cycle)
            && pops[index].is_none_or(|(pop, after)| self.table.fits(reservations[pop], cycle + after))
    }
}
