//! Registers for a modulo schedule, by modulo variable expansion and the colouring of circular arcs.
//!
//! The machine has no rotating registers. Where a value lives longer than the interval, the steady state is written
//! out in several copies, and successive iterations take turns among that many registers.

use std::ops::Range;

use cranelift_entity::EntityRef;
use tpuc_isa::{RegisterClass, Target};

use super::allocatable;
use crate::vector::ir::Op;

/// More than two copies may make the steady state up to so many cycles long.
const UNROLLED_LENGTH: usize = 640;

pub struct Rotation {
    pub copies: usize,
    numbers: Vec<u8>,
}

impl Rotation {
    pub fn register(&self, op: usize, iteration: usize) -> u8 {
        self.numbers[op * self.copies + iteration % self.copies]
    }
}

/// A stretch of the unrolled steady state, which is a circle.
struct Arc {
    start: usize,
    length: usize,
    /// Its place in [`Rotation::numbers`].
    instance: usize,
}

pub fn allocate(ops: &[Op], cycles: &[i32], interval: i32, trips: usize, target: &Target) -> Option<Rotation> {
    // A bundle reads before it writes, so a register is free again in the cycle of its last read.
    let mut lifetimes: Vec<i32> =
        ops.iter().map(|op| op.opcode.result_class().map_or(0, |_| op.opcode.latency(target) as i32)).collect();
    for (op, &cycle) in ops.iter().zip(cycles) {
        for input in op.inputs().map(EntityRef::index) {
            lifetimes[input] = lifetimes[input].max(cycle - cycles[input]);
        }
    }
    let longest = lifetimes.iter().copied().max().unwrap_or(0).max(1) as usize;
    // A single iteration meets no other, so it gets a circle on which it does not wrap.
    let interval = if trips == 1 { cycles.iter().max()? + longest as i32 } else { interval } as usize;
    let copies = longest.div_ceil(interval);
    if copies > 2 && copies * interval > UNROLLED_LENGTH {
        return None;
    }
    let circle = copies * interval;
    let mut numbers = vec![0; ops.len() * copies];
    for class in RegisterClass::ALL {
        let values = (0..ops.len()).filter(|&op| ops[op].opcode.result_class() == Some(class));
        let mut arcs: Vec<Arc> = itertools::iproduct!(values, 0..copies)
            .map(|(op, copy)| Arc {
                start: (cycles[op] as usize + copy * interval) % circle,
                length: lifetimes[op] as usize,
                instance: op * copies + copy,
            })
            .collect();
        arcs.sort_by_key(|arc| (arc.start + arc.length <= circle, arc.start));
        colour(&arcs, circle, allocatable(class, target), &mut numbers)?;
    }
    Some(Rotation { copies, numbers })
}

/// What is left of a register, which is always one stretch of the circle.
struct FreeStretch {
    number: u8,
    from: usize,
    until: usize,
}

/// Takes the arcs that wrap around first, and then the others in order of start.
fn colour(arcs: &[Arc], circle: usize, free: Range<u8>, numbers: &mut [u8]) -> Option<()> {
    let mut registers: Vec<_> = free.map(|number| FreeStretch { number, from: 0, until: circle }).collect();
    for arc in arcs {
        let end = arc.start + arc.length;
        let register = if end > circle {
            let register = registers.iter_mut().find(|free| (free.from, free.until) == (0, circle))?;
            (register.from, register.until) = (end - circle, arc.start);
            register
        } else {
            // The one that is needed soonest leaves the long stretches to long lifetimes.
            let fitting = registers.iter_mut().filter(|free| free.from <= arc.start && end <= free.until);
            let register = fitting.min_by_key(|free| free.until)?;
            register.from = end;
            register
        };
        numbers[arc.instance] = register.number;
    }
    Some(())
}
