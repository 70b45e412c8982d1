//! The resource bound of loop bodies, alone and together.

use std::ops::{Add, Mul};

use tpuc_isa::{Slot, Target, Unit};

use crate::vector::ir::BasicBlock;

/// What some operations ask of each kind of slot, and the cycles for which they hold the EUP and the XLUs.
#[derive(Clone, Copy, Default)]
pub struct SlotLoad {
    slots: [usize; Slot::ALL.len()],
    eup_cycles: usize,
    /// Of the first, which has the most to do.
    xlu_cycles: usize,
}

impl SlotLoad {
    pub fn of(block: &BasicBlock, target: &Target) -> SlotLoad {
        let mut load = SlotLoad::default();
        for op in block.ops.values() {
            load.slots[op.opcode.slot() as usize] += 1;
            let held = op.opcode.interval(target).unwrap_or(0) as usize;
            match (op.opcode.unit(), op.unit) {
                (Some(Unit::Eup), _) => load.eup_cycles += held,
                (Some(Unit::Xlu), 0) => load.xlu_cycles += held,
                (Some(Unit::Xlu | Unit::Mxu) | None, _) => {}
            }
        }
        load
    }

    /// What the busiest of them needs.
    pub fn cycles(&self, target: &Target) -> f64 {
        let on_slots = Slot::ALL.map(|slot| self.slots[slot as usize] as f64 / target.shape().slots(slot) as f64);
        on_slots.into_iter().fold(self.eup_cycles.max(self.xlu_cycles) as f64, f64::max)
    }
}

impl Add for SlotLoad {
    type Output = SlotLoad;

    fn add(self, other: SlotLoad) -> SlotLoad {
        SlotLoad {
            slots: std::array::from_fn(|slot| self.slots[slot] + other.slots[slot]),
            eup_cycles: self.eup_cycles + other.eup_cycles,
            xlu_cycles: self.xlu_cycles + other.xlu_cycles,
        }
    }
}

impl Mul<usize> for SlotLoad {
    type Output = SlotLoad;

    fn mul(self, times: usize) -> SlotLoad {
        let slots = self.slots.map(|count| count * times);
        SlotLoad { slots, eup_cycles: self.eup_cycles * times, xlu_cycles: self.xlu_cycles * times }
    }
}
