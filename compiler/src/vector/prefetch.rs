//! Fetches operands of later kernels, a share in each step so that this kernel's own DMAs are never far behind.
//!
//! The driver says what to fetch, and waits for the last shares. A slot that a launch has no use for moves nothing.

use tpuc_isa::descriptor::{self, Space};
use tpuc_isa::{LANES, Opcode};

use super::builder::Builder;
use super::dma::{describe_dma_dims, describe_word, wait};
use super::ir::Arg;
use crate::abi::{flags, smem};

/// The place of each thing among a slot's words. The source's address takes two.
const SOURCE: u32 = 0;
const DESTINATION: u32 = 2;
const ROWS: u32 = 3;

/// For the driver. The addresses count words, in HBM and in VMEM.
pub fn fill_slot(b: &Builder, slot: usize, source: usize, destination: usize, words: usize) {
    let [low, high] = descriptor::encode_address(Space::Hbm, source as u64);
    let values = [(SOURCE, low), (SOURCE + 1, high), (DESTINATION, destination as u32), (ROWS, (words / LANES) as u32)];
    values.into_iter().for_each(|(place, value)| b.store_word(smem::prefetch(slot) + place, value.into()));
}

pub fn wait_for_shares(b: &Builder, count: Arg) {
    wait(b, flags::PREFETCH.into(), count, "a prefetch to arrive".to_owned());
}

pub fn start_shares(b: &Builder, slots: usize, step: Arg, steps: usize) {
    if slots > 0 && steps > 1 {
        wait_for_shares(b, b.smul(b.smin(step, 1), slots));
    }
    for slot in 0..slots {
        let load = |place: u32| b.load_word(smem::prefetch(slot) + place);
        let share = b.sdiv(b.sadd(load(ROWS), steps - 1), steps);
        let [first, end] = [step, b.sadd(step, 1)].map(|step| b.smin(b.smul(share, step), load(ROWS)));
        let destination = descriptor::encode_address(Space::Vmem, 0)[1];
        describe_word(b, descriptor::SOURCE, load(SOURCE));
        describe_word(b, descriptor::SOURCE + 1, load(SOURCE + 1));
        describe_word(b, descriptor::DESTINATION, load(DESTINATION));
        describe_word(b, descriptor::DESTINATION + 1, destination.into());
        describe_dma_dims(b, |dimension| {
            (if dimension == 0 { b.smul(b.ssub(end, first), LANES) } else { 1.into() }, [1.into(); 2])
        });
        let offset = b.smul(first, LANES);
        b.effect(Opcode::DmaStart, 0, None, &[flags::PREFETCH.into(), smem::DESCRIPTOR.into(), offset, offset]);
    }
}
