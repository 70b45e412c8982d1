//! The map of SMEM, in words. All but the scalars belong to the kernel that is running.

use cranelift_entity::entity_impl;
use tpuc_isa::descriptor;

/// The place of an operand among a kernel's arguments.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperandId(u32);
entity_impl!(OperandId, "operand");

/// A DMA reads its descriptor as it starts, so one serves them all.
pub const DESCRIPTOR: u32 = 0;
/// Where scalar registers are spilled, one to a word.
const SPILLS: u32 = DESCRIPTOR + descriptor::WORDS as u32;
pub const SPILL_SLOTS: u32 = 240;
/// The grid step, and the batch of a gather's DMAs.
pub const STEP: u32 = SPILLS + SPILL_SLOTS;
pub const BATCH: u32 = STEP + 1;
/// Which half of a double buffer a trip of main's innermost loop uses.
pub const TRIP_PARITY: u32 = BATCH + 1;
/// The arguments of the kernel that is running, and then what it keeps of each step.
pub const ARGUMENTS: u32 = TRIP_PARITY + 1;
pub const ARGUMENT_WORDS: u32 = 381;
/// Of one kernel. Each may take two words, which leaves room for a buffer and a semaphore for each DMA that the tiler allows.
pub const MOST_OPERANDS: usize = 64;
/// The run-time indices from which a gather's DMAs start.
pub const STARTS: u32 = ARGUMENTS + ARGUMENT_WORDS;
pub const START_WORDS: u32 = 2048;
/// From here on lie the program's scalars.
pub const SCALARS: u32 = STARTS + START_WORDS;

/// DMAs and views count SMEM in rows of 128 words, and every target has at least 4,096.
const _: () = assert!(STARTS.is_multiple_of(128) && SCALARS < 4096);

pub fn spill(slot: u32) -> u32 {
    SPILLS + slot
}
