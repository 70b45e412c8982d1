//! Windows: how a block follows the grid through an operand, and the DMAs that move it.

use smallvec::SmallVec;
use tpuc_isa::{LANES, descriptor};

use super::{Block, BlockDim, BlockId, OperandId, Role};
use crate::graph::map::{Axes, Axis};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    In,
    Out,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StartSource {
    /// An operand in SMEM.
    Scalar(OperandId),
    /// A start for each position, so a DMA for each.
    Block(BlockId),
}

/// How a run-time start turns into words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Offset {
    /// `start / unit * stride`
    Rows { unit: usize, stride: usize },
    /// A lane, counted from `first` in some tile.
    Tiled { first: usize, tile_stride: usize },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub block: BlockId,
    pub operand: OperandId,
    pub direction: Direction,
    /// In words of the operand, as are the strides.
    pub first: i64,
    /// For each dimension of the block, from one row to the next.
    pub strides: Vec<i64>,
    pub lane_stride: i64,
    /// What moves it at run time, as a gather's indices do.
    pub starts: Vec<(StartSource, Offset)>,
    /// The axes along which the starts vary.
    pub scattered: Axes,
}

/// One dimension of a DMA.
#[derive(Clone, Copy, Debug)]
pub struct DmaDim {
    pub count: usize,
    pub operand_stride: i64,
    pub block_stride: i64,
    /// Where the grid's last step is short, the count is `scale` times the elements left in this dimension of the
    /// block, over `unit`.
    pub ragged: Option<Ragged>,
}

#[derive(Clone, Copy, Debug)]
pub struct Ragged {
    pub dimension: usize,
    pub unit: usize,
    pub scale: usize,
}

pub type DmaDims = SmallVec<[DmaDim; 6]>;

impl Window {
    /// The words of the operand that so many elements along an axis come to.
    pub fn words_along(&self, block: &Block, axis: Axis, elements: usize) -> i64 {
        let mut words = 0;
        for (dim, &stride) in block.dims.iter().zip(&self.strides) {
            let steps = dim.index.factor(axis) * elements as i64;
            words += match dim.is_lanes() {
                true => steps / dim.unit as i64 * stride + steps % LANES as i64 * self.lane_stride,
                false => steps / dim.unit as i64 * stride,
            };
        }
        words
    }

    /// Whether it is made of whole rows of its operand, so that loads and stores could reach it there without a DMA.
    pub fn is_row_aligned(&self, block: &Block, sizes: &[usize], extents: &[usize]) -> bool {
        let is_rows = |words: i64| words >= 0 && words % LANES as i64 == 0;
        let keeps_lanes =
            |lane: Axis| self.lane_stride == 1 && (extents[lane] == sizes[lane] || extents[lane].is_multiple_of(LANES));
        let moves_by_rows = |start: &(StartSource, Offset)| match *start {
            (StartSource::Scalar(_), Offset::Rows { stride, .. }) => is_rows(stride as i64),
            (StartSource::Block(_), _) | (_, Offset::Tiled { .. }) => false,
        };
        block.role == Role::Data
            && block.lane.is_none_or(keeps_lanes)
            && is_rows(self.first)
            && self.strides.iter().all(|&words| is_rows(words))
            && self.starts.iter().all(moves_by_rows)
    }

    /// The dimensions of its DMA, innermost first, merged where both sides run on. Scattered axes are left out.
    pub fn dma_dims(&self, block: &Block, sizes: &[usize], extents: &[usize], allocated: &[usize]) -> DmaDims {
        let rows = block.strides(allocated).0;
        let along = |dimension: usize, unit: usize, operand_stride: i64, block_stride: i64| {
            let dim = &block.dims[dimension];
            let is_ragged = dim.index.terms.iter().any(|&(axis, _)| !sizes[axis].is_multiple_of(extents[axis]));
            let ragged = is_ragged.then_some(Ragged { dimension, unit, scale: 1 });
            DmaDim { count: dim.elements(extents).div_ceil(unit), operand_stride, block_stride, ragged }
        };
        let is_scattered =
            |dimension: usize| block.dims[dimension].index.terms.iter().any(|(axis, _)| self.scattered.contains(axis));

        // The lanes take one dimension where they fit a row or run on from row to row, and otherwise two.
        let lanes = block.dims.iter().position(BlockDim::is_lanes);
        let runs_on = |lanes: usize| self.strides[lanes] == LANES as i64 * self.lane_stride && rows[lanes] == 1;
        let is_narrow = block.lane.is_some_and(|lane| sizes[lane] <= LANES || extents[lane] < LANES);
        let in_one_dim = lanes.filter(|&lanes| block.lane_packing() == 1 && (is_narrow || runs_on(lanes)));
        let one_row = DmaDim { count: LANES, operand_stride: self.lane_stride, block_stride: 1, ragged: None };

        let mut dma_dims = DmaDims::new();
        match lanes {
            Some(lanes) if is_scattered(lanes) => {}
            Some(lanes) if in_one_dim.is_some() => add_outer(&mut dma_dims, along(lanes, 1, self.lane_stride, 1)),
            // A scalar is written from one lane, and read into all.
            None if self.direction == Direction::Out => {}
            Some(_) | None => add_outer(&mut dma_dims, one_row),
        }
        for (dimension, dim) in block.dims.iter().enumerate().rev() {
            if !is_scattered(dimension) && Some(dimension) != in_one_dim {
                let block_stride = (rows[dimension] * LANES) as i64;
                add_outer(&mut dma_dims, along(dimension, dim.unit, self.strides[dimension], block_stride));
            }
        }
        // The dimensions that a descriptor has no room for become a DMA for each step, so the shortest go last.
        if dma_dims.len() > descriptor::DIMENSIONS {
            dma_dims[1..].sort_by_key(|dim| std::cmp::Reverse(dim.count));
        }
        dma_dims
    }
}

/// Adds a dimension around the others, or lengthens the outermost if the new one carries on where that ends.
fn add_outer(dma_dims: &mut DmaDims, outer: DmaDim) {
    if outer.count == 1 {
        return;
    }
    let carries_on = |inner: &&mut DmaDim| {
        let count = inner.count as i64;
        let end = (count * inner.operand_stride, count * inner.block_stride);
        inner.ragged.is_none() && (outer.operand_stride, outer.block_stride) == end
    };
    if let Some(inner) = dma_dims.last_mut().filter(carries_on) {
        inner.ragged = outer.ragged.map(|ragged| Ragged { scale: inner.count, ..ragged });
        inner.count *= outer.count;
    } else {
        dma_dims.push(outer);
    }
}

/// How many DMAs it takes, since a descriptor has room for only a few dimensions.
pub fn dma_count(dma_dims: &[DmaDim]) -> usize {
    dma_dims.iter().skip(descriptor::DIMENSIONS).map(|dim| dim.count).product()
}
