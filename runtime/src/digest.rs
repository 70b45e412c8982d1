//! A run of bundles cut down to what a timing-only run needs where it follows no vregs.
//!
//! There a load or a store matters only if it faults, or overwrites something that is known. So those that share a base
//! are checked together, as a range of rows. Where such a check fails, the run goes on one operation at a time.

use tpuc_isa::SUBLANES;

use crate::decode::{Action, Op};
use crate::dma::Access;

/// Accesses that lie further apart than this many rows may have another buffer between them.
const WIDEST_GAP: i64 = 8;

pub struct Digest {
    /// One past the last bundle of the run.
    pub end: u32,
    pub entries: Vec<Entry>,
}

pub enum Entry {
    Op(Op),
    Rows(RowRange),
}

/// It stands where the first access that it covers stood.
pub struct RowRange {
    /// The place of that access among the run's operations.
    pub first_op: usize,
    pub base: u8,
    pub access: Access,
    /// The lowest row and the highest, from the base.
    pub low: i64,
    pub high: i64,
}

impl Digest {
    pub fn of(ops: &[Op], end: u32) -> Digest {
        let mut entries = Vec::new();
        // The entries that later accesses may still join.
        let mut open: Vec<usize> = Vec::new();
        for (index, op) in ops.iter().enumerate() {
            let range = match op.action {
                Action::Vector | Action::Commit => continue,
                Action::Load => RowRange::of(op, index, 0, Access::Read),
                Action::Store => RowRange::of(op, index, 1, Access::Write),
                Action::Scalar | Action::Other => {
                    let claims_words = op.opcode.reads_a_descriptor();
                    open.retain(|&at| !claims_words && matches!(&entries[at], Entry::Rows(it) if it.base != op.result));
                    entries.push(Entry::Op(*op));
                    continue;
                }
            };
            if !open.iter().any(|&at| entries[at].take_in(&range)) {
                open.push(entries.len());
                entries.push(Entry::Rows(range));
            }
        }
        Digest { end, entries }
    }
}

impl RowRange {
    /// The base, the offset and the stride are the operands from `base` on.
    fn of(op: &Op, first_op: usize, base: usize, access: Access) -> RowRange {
        let first = i64::from(op.literals[base].wrapping_add(op.literals[base + 1]).cast_signed());
        let last = first + i64::from(op.literals[base + 2].cast_signed()) * (SUBLANES as i64 - 1);
        RowRange { first_op, base: op.registers[base], access, low: first.min(last), high: first.max(last) }
    }
}

impl Entry {
    /// Widens a range of rows to cover `other`, if that is near it and alike. Says whether it did.
    fn take_in(&mut self, other: &RowRange) -> bool {
        let Entry::Rows(own) = self else { return false };
        let is_near = other.low <= own.high + WIDEST_GAP && own.low <= other.high + WIDEST_GAP;
        let can = is_near && (own.base, own.access) == (other.base, other.access);
        if can {
            (own.low, own.high) = (own.low.min(other.low), own.high.max(other.high));
        }
        can
    }
}
