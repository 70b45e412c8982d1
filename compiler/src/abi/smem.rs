//! The map of SMEM, in words. All but the scalars belong to the kernel that is running.

use cranelift_entity::entity_impl;
use tpuc_isa::descriptor;

/// The place of an operand among a kernel's arguments.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperandId(u32);
entity_impl!(OperandId, "operand");

/// A DMA reads its descriptor as it starts, so one serves them all.
pub const DESCRIPTOR: u32 = 0;
const SPILLS: u32 = DESCRIPTOR + descriptor::WORDS as u32;
pub const SPILL_SLOTS: u32 = 240;
/// The grid step, and the batch of a gather's DMAs.
pub const STEP: u32 = SPILLS + SPILL_SLOTS;
pub const BATCH: u32 = STEP + 1;
const ORIGINS: u32 = BATCH + 1;
const BASES: u32 = ORIGINS + 62;
const PREFETCHES: u32 = BASES + 176;
pub const MOST_PREFETCHES: usize = 4;
const ARGUMENTS: u32 = PREFETCHES + 4 * MOST_PREFETCHES as u32;
pub const MOST_OPERANDS: usize = 64;
/// The starts of gathers.
pub const STARTS: u32 = ARGUMENTS + 2 * MOST_OPERANDS as u32;
pub const START_WORDS: u32 = 2048;
/// From here on lie the program's scalars.
pub const SCALARS: u32 = STARTS + START_WORDS;

pub fn spill(slot: u32) -> u32 {
    SPILLS + slot
}

/// Where this step's block starts along an axis.
pub fn origin(axis: usize) -> u32 {
    ORIGINS + axis as u32
}

/// Which of a window's two blocks this step uses.
pub fn base(window: usize) -> u32 {
    BASES + window as u32
}

/// Four words that say what to fetch for a later kernel.
pub fn prefetch(slot: usize) -> u32 {
    PREFETCHES + 4 * slot as u32
}

/// An operand's address, in two words, or the value of a scalar.
pub fn argument(operand: OperandId) -> u32 {
    ARGUMENTS + 2 * operand.as_u32()
}
