//! The order that overlapped traces must keep in memory: row by row among loads and stores, and wholesale around DMAs.
//!
//! What a DMA touches is not known here. So its start follows every earlier access, and every later access follows
//! its wait. Accesses may pass a start, since a correct program leaves a DMA's words alone until it has waited.

use rustc_hash::FxHashMap;
use tpuc_isa::{Class, Opcode, Slot, Target};

use super::trace::{Footprint, Row};
use crate::vector::ir::Op;

/// A wait holds up all that issues after it, so it goes ahead of no more than so many cycles of older work: about the
/// time that an MXU takes to load a tile and give its first result.
const MOST_CYCLES_OVERTAKEN: i32 = 256;

#[derive(Clone, Copy, Default)]
struct Uses {
    readable_from: i32,
    writable_from: i32,
}

/// Each figure is the first cycle after something.
#[derive(Default)]
pub struct MemoryOrder {
    rows: FxHashMap<Row, Uses>,
    after_accesses: i32,
    after_waits: i32,
    after_starts: i32,
    /// For each sync flag. `None` stands for those that only a run can tell.
    after_starts_on: FxHashMap<Option<u32>, i32>,
}

fn is_access(op: &Op) -> bool {
    matches!(op.opcode.class(), Class::Load | Class::Store | Class::ScalarLoad | Class::ScalarStore)
}

impl MemoryOrder {
    /// The first cycle for an operation that follows all those recorded. The older traces are over at `older_end`.
    pub fn earliest(&self, op: &Op, footprint: Option<Footprint>, older_end: i32) -> i32 {
        if op.opcode == Opcode::WaitDma {
            return self.after_waits.max(self.earliest_wait(op, older_end - MOST_CYCLES_OVERTAKEN));
        }
        if op.opcode.slot() == Slot::Misc {
            return self.after_waits.max(self.after_starts).max(self.after_accesses);
        }
        let mut earliest = if is_access(op) { self.after_waits } else { 0 };
        for row in footprint.into_iter().flat_map(Footprint::rows) {
            let uses = self.rows.get(&row).copied().unwrap_or_default();
            let is_store = op.opcode.class() == Class::Store;
            earliest = earliest.max(if is_store { uses.writable_from } else { uses.readable_from });
        }
        earliest
    }

    /// A wait must count the starts on its own flag. It may pass others, but would hold them up, so it passes only
    /// those that vector work has kept waiting, and only if its own DMAs have long been under way.
    fn earliest_wait(&self, wait: &Op, wanted: i32) -> i32 {
        let on = |flag: Option<u32>| self.after_starts_on.get(&flag).copied().unwrap_or(0);
        let after_own_starts = wait.args[0].constant().map_or(self.after_starts, |flag| on(Some(flag)).max(on(None)));
        let follows_vector_work = !self.rows.is_empty();
        if follows_vector_work && after_own_starts <= wanted { wanted } else { wanted.max(self.after_starts) }
    }

    pub fn record(&mut self, op: &Op, footprint: Option<Footprint>, cycle: i32, target: &Target) {
        let done = cycle + op.opcode.latency(target) as i32;
        if op.opcode == Opcode::WaitDma {
            self.after_waits = done;
        } else if op.opcode.slot() == Slot::Misc {
            self.after_starts = done;
            self.after_starts_on.insert(op.args[0].constant(), done);
        } else if is_access(op) {
            self.after_accesses = self.after_accesses.max(cycle + 1);
        }
        for row in footprint.into_iter().flat_map(Footprint::rows) {
            let uses = self.rows.entry(row).or_default();
            if op.opcode.class() == Class::Store {
                *uses = Uses { readable_from: done, writable_from: done };
            } else {
                uses.writable_from = uses.writable_from.max(cycle);
            }
        }
    }
}
