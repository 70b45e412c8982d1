//! The DMAs of a window whose start differs from one position to the next.

use tpuc_isa::{LANES, Opcode::SLoad};

use super::builder::Builder;
use super::code::Code;
use super::dma::{Transfer, start_in_words, wait};
use super::ir::Arg;
use crate::abi::{flags, smem};
use crate::graph::map::Axis;
use crate::plan::StartSource;

const MOST_UNROLLED_DMAS: usize = 8;

impl Transfer<'_> {
    /// A DMA for each start, in batches: one batch is waited for while the next ones are in flight.
    pub fn gather(&self, code: &mut Code) {
        let (frame, scattered) = (self.frame, &self.window.scattered);
        let extents = &frame.tiling.extents;
        let largest_divisor =
            |of: usize, most: usize| (1..=most.min(of)).rfind(|&divisor| of.is_multiple_of(divisor)).unwrap_or(1);
        let (ring, in_flight) = (flags::GATHER.len(), frame.target.dmas_in_flight as usize);
        let others_take_few = 16 * frame.plan.windows.len() < in_flight;
        let per_batch =
            (if others_take_few { 3 * in_flight / 4 } else { in_flight / 5 } / ring / self.dma_count()).max(1);
        let innermost = scattered[scattered.len() - 1];
        let unroll = largest_divisor(extents[innermost], MOST_UNROLLED_DMAS.min(per_batch));
        let iterations = scattered.iter().map(|&axis| extents[axis]).product::<usize>() / unroll;
        let trips = largest_divisor(iterations, per_batch / unroll);
        let (batches, count) = (iterations / trips, trips * unroll * self.dma_count());
        let batch = |b: &Builder| if batches == 1 { Arg::ZERO } else { b.load_word(smem::BATCH) };
        let flag = |b: &Builder, batch: Arg| b.sadd(b.srem(batch, ring), flags::GATHER.start);
        let what = || format!("a batch of the gather into {}", self.window.block);

        self.describe(code, frame.step(code));
        code.repeat(smem::BATCH, batches, |code| {
            let b = Builder::default();
            let mut rest = b.smul(b.sadd(b.smul(batch(&b), trips), b.iteration()), unroll);
            let mut position = Vec::new();
            for (number, &axis) in scattered.iter().enumerate().rev() {
                position.push((axis, if number == 0 { rest } else { b.srem(rest, extents[axis]) }));
                rest = b.sdiv(rest, extents[axis]);
            }
            (0..unroll).for_each(|ahead| self.gather_one(&b, flag(&b, batch(&b)), &position, ahead));
            code.inner_loop(b, trips, "gather".to_owned());
            if batches >= ring {
                let is_due = code.smin(code.smax(code.ssub(batch(code), ring - 2), 0), 1);
                wait(code, flag(code, code.sadd(batch(code), 1)), code.smul(is_due, count), what());
            }
        });
        for late in batches.saturating_sub(ring - 1)..batches {
            wait(code, flag(code, late.into()), count.into(), what());
        }
    }

    /// `position` has the innermost axis first, and `ahead` goes on along that.
    fn gather_one(&self, b: &Builder, flag: Arg, position: &[(Axis, Arg)], ahead: usize) {
        let frame = self.frame;
        let block_words = |id, axis: Axis| {
            let dims = frame.plan.blocks[id].dims.iter().zip(&frame.spots[id].strides);
            dims.map(|(dim, &rows)| dim.index.factor(axis) * if dim.is_lanes() { 1 } else { (rows * LANES) as i64 })
                .sum::<i64>()
        };
        let linear = |first: Arg, position: &[(Axis, Arg)], ahead: usize, words: &dyn Fn(Axis) -> i64| {
            let moved = position.iter().rev().fold(first, |sum, &(axis, at)| b.sadd(sum, b.smul(at, words(axis))));
            b.sadd(moved, ahead as i64 * words(position[0].0))
        };
        // Past the edge of the last block, the last real start is fetched again.
        let is_ragged = |axis: Axis| frame.least_extent(axis) < frame.tiling.extents[axis];
        let (mut real, mut real_ahead) = (position.to_vec(), ahead);
        for (number, (axis, at)) in real.iter_mut().enumerate().filter(|(_, along)| is_ragged(along.0)) {
            let wanted = b.sadd(*at, if number == 0 { std::mem::take(&mut real_ahead) } else { 0 });
            *at = b.smin(wanted, b.ssub(frame.extent_from(b, *axis, || frame.origin(b, *axis)), 1));
        }
        let step = frame.step(b);
        let mut source = linear(self.operand_offset(b, step), &real, real_ahead, &|axis| self.operand_words(axis, 1));
        for &(start, offset) in &self.window.starts {
            if let StartSource::Block(starts) = start {
                let address =
                    linear(b.smul(frame.base(b, starts), LANES), &real, real_ahead, &|axis| block_words(starts, axis));
                source = b.sadd(source, start_in_words(b, b.pure(SLoad, &[address]), offset));
            }
        }
        let block = self.window.block;
        let destination =
            linear(b.smul(frame.base(b, block), LANES), position, ahead, &|axis| block_words(block, axis));
        self.start_at(b, flag, [source, destination], step);
    }
}
