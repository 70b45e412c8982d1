//! The DMAs that move a window.

use itertools::Itertools;
use tpuc_isa::descriptor::{self, Space};
use tpuc_isa::{LANES, Opcode::*};

use super::builder::Builder;
use super::frame::Frame;
use super::ir::Arg;
use crate::abi::smem;
use crate::graph::map::Axis;
use crate::plan::{Direction, DmaDim, Offset, Role, StartSource, Window, dma_count};

pub fn wait(b: &Builder, flag: Arg, count: Arg, what: String) {
    b.effect(WaitDma, 0, None, &[flag, count]);
    b.note(what);
}

pub fn describe_word(b: &Builder, word: usize, value: Arg) {
    b.store_word(smem::DESCRIPTOR + word as u32, value);
}

/// `dimension` gives a dimension's count, and its strides in the source and the destination.
pub fn describe_dma_dims(b: &Builder, dma_dim: impl Fn(usize) -> (Arg, [Arg; 2])) {
    for dimension in 0..descriptor::DIMENSIONS {
        let (count, [source, destination]) = dma_dim(dimension);
        describe_word(b, descriptor::count(dimension), count);
        describe_word(b, descriptor::source_stride(dimension), source);
        describe_word(b, descriptor::destination_stride(dimension), destination);
    }
}

pub fn start_in_words(b: &Builder, start: Arg, offset: Offset) -> Arg {
    match offset {
        Offset::Rows { unit, stride } => b.smul(b.sdiv(start, unit), stride),
        Offset::Tiled { first, tile_stride } => {
            let lane = b.sadd(start, first);
            b.sadd(b.smul(b.sdiv(lane, LANES), tile_stride), b.srem(lane, LANES))
        }
    }
}

/// One window at one step of the grid.
pub struct Transfer<'a> {
    pub frame: &'a Frame<'a>,
    pub window: &'a Window,
    dma_dims: Vec<DmaDim>,
}

impl<'a> Transfer<'a> {
    pub fn new(frame: &'a Frame<'a>, window: &'a Window) -> Self {
        let (block, tiling) = (&frame.plan.blocks[window.block], frame.tiling);
        let allocated = &tiling.allocated[window.block];
        Transfer {
            frame,
            window,
            dma_dims: window.dma_dims(block, &frame.plan.sizes, &tiling.extents, allocated).to_vec(),
        }
    }

    pub fn dma_count(&self) -> usize {
        dma_count(&self.dma_dims)
    }

    fn count(&self, b: &Builder, dma_dim: &DmaDim, step: Arg) -> Arg {
        let frame = self.frame;
        let Some(ragged) = dma_dim.ragged else { return dma_dim.count.into() };
        let last = frame.plan.blocks[self.window.block].dims[ragged.dimension].index.terms.iter().fold(
            Arg::ZERO,
            |sum, &(axis, factor)| {
                let extent = frame
                    .extent_from(b, axis, || b.smul(frame.block_number(b, axis, step), frame.tiling.extents[axis]));
                b.sadd(sum, b.smul(b.ssub(extent, 1), factor))
            },
        );
        b.smul(b.sadd(b.sdiv(last, ragged.unit), 1), ragged.scale)
    }

    /// The words of the operand that so many elements along an axis come to.
    pub fn operand_words(&self, axis: Axis, elements: usize) -> i64 {
        let block = &self.frame.plan.blocks[self.window.block];
        let dims = block.dims.iter().zip(&self.window.strides);
        dims.map(|(dim, &stride)| match dim.index.factor(axis) * elements as i64 {
            steps if dim.is_lanes() => steps / LANES as i64 * stride + steps % LANES as i64 * self.window.lane_stride,
            steps => steps / dim.unit as i64 * stride,
        })
        .sum()
    }

    /// Where the window starts in its operand, but for starts that vary within it.
    pub fn operand_offset(&self, b: &Builder, step: Arg) -> Arg {
        let frame = self.frame;
        let by_grid = frame.tiling.grid.iter().map(|&(axis, _)| {
            let (number, extent) = (frame.block_number(b, axis, step), frame.tiling.extents[axis]);
            let along = b.smul(number, self.operand_words(axis, extent));
            if extent >= LANES || frame.plan.blocks[self.window.block].lane != Some(axis) {
                return along;
            }
            // Several narrow blocks share a tile, and the next tile need not follow on.
            let gap = self.operand_words(axis, LANES) - LANES as i64 * self.window.lane_stride;
            b.sadd(along, b.smul(b.sdiv(number, LANES / extent), gap))
        });
        let by_starts = self.window.starts.iter().filter_map(|&(source, offset)| match source {
            StartSource::Scalar(operand) => Some(start_in_words(b, b.load_word(smem::argument(operand)), offset)),
            StartSource::Block(_) => None,
        });
        by_grid.chain(by_starts).fold(self.window.first.into(), |sum, words| b.sadd(sum, words))
    }

    pub fn describe(&self, b: &Builder, step: Arg) {
        let window = self.window;
        let space = if self.frame.plan.blocks[window.block].role == Role::Starts { Space::Smem } else { Space::Vmem };
        let operand = [0, 1].map(|half| b.load_word(smem::argument(window.operand) + half));
        let addresses = self.source_first([operand, descriptor::encode_address(space, 0).map(Arg::from)]);
        for (first, address) in [descriptor::SOURCE, descriptor::DESTINATION].into_iter().zip(addresses) {
            address.into_iter().enumerate().for_each(|(half, value)| describe_word(b, first + half, value));
        }
        describe_dma_dims(b, |dimension| {
            let dma_dim = self.dma_dims.get(dimension).unwrap_or(&DmaDim {
                count: 1,
                operand_stride: 1,
                block_stride: 1,
                ragged: None,
            });
            (
                self.count(b, dma_dim, step),
                self.source_first([dma_dim.operand_stride, dma_dim.block_stride]).map(Arg::from),
            )
        });
    }

    /// Takes the operand's side and then the block's.
    fn source_first<T>(&self, [operand, block]: [T; 2]) -> [T; 2] {
        if self.window.direction == Direction::In { [operand, block] } else { [block, operand] }
    }

    /// Starts the DMAs that the descriptor describes, one for each step along the dimensions that it has no room for.
    pub fn start_at(&self, b: &Builder, flag: Arg, offsets: [Arg; 2], step: Arg) {
        let extra = &self.dma_dims[self.dma_dims.len().min(descriptor::DIMENSIONS)..];
        for steps in extra.iter().map(|dma_dim| 0..dma_dim.count).multi_cartesian_product() {
            let (mut offsets, mut is_wanted) = (offsets, Arg::from(1));
            for (dma_dim, &along) in extra.iter().zip(&steps) {
                offsets = [
                    b.sadd(offsets[0], along as i64 * dma_dim.operand_stride),
                    b.sadd(offsets[1], along as i64 * dma_dim.block_stride),
                ];
                is_wanted = b.smin(is_wanted, b.smax(b.ssub(self.count(b, dma_dim, step), along), 0));
            }
            if extra.iter().any(|dma_dim| dma_dim.ragged.is_some()) {
                describe_word(b, descriptor::count(0), b.smul(self.count(b, &self.dma_dims[0], step), is_wanted));
            }
            let [source, destination] = self.source_first(offsets);
            b.effect(DmaStart, 0, None, &[flag, smem::DESCRIPTOR.into(), source, destination]);
        }
    }

    pub fn start(&self, b: &Builder, flag: Arg, step: Arg) {
        self.describe(b, step);
        let offsets = [self.operand_offset(b, step), b.smul(self.frame.base_at(b, self.window.block, step), LANES)];
        self.start_at(b, flag, offsets, step);
    }
}
