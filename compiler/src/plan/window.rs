//! Windows: how a block follows the grid through an operand, and the DMAs that move it.

use smallvec::SmallVec;
use tpuc_isa::{LANES, descriptor};

use super::{Block, BlockDim, BlockId, OperandId};
use crate::graph::map::Axes;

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

impl Window {
    /// The dimensions of its DMA, innermost first, merged where both sides run on. Scattered axes are left out.
    pub fn dma_dims(
        &self,
        block: &Block,
        sizes: &[usize],
        extents: &[usize],
        allocated: &[usize],
    ) -> SmallVec<[DmaDim; 6]> {
        let mut dma_dims: SmallVec<[DmaDim; 6]> = SmallVec::new();
        let mut add = |dma_dim: DmaDim| match dma_dims.last_mut() {
            _ if dma_dim.count == 1 => {}
            Some(inner)
                if inner.ragged.is_none()
                    && (dma_dim.operand_stride, dma_dim.block_stride)
                        == (inner.count as i64 * inner.operand_stride, inner.count as i64 * inner.block_stride) =>
            {
                inner.ragged = dma_dim.ragged.map(|ragged| Ragged { scale: inner.count, ..ragged });
                inner.count *= dma_dim.count;
            }
            _ => dma_dims.push(dma_dim),
        };
        let dma_dim = |dimension: usize, unit: usize, operand_stride: i64, block_stride: i64| {
            let dim = &block.dims[dimension];
            let is_ragged = dim.index.terms.iter().any(|term| !sizes[term.0].is_multiple_of(extents[term.0]));
            DmaDim {
                count: dim.elements(extents).div_ceil(unit),
                operand_stride,
                block_stride,
                ragged: is_ragged.then_some(Ragged { dimension, unit, scale: 1 }),
            }
        };
        let rows = block.strides(allocated).0;
        let is_moved =
            |dimension: &usize| !block.dims[*dimension].index.terms.iter().any(|term| self.scattered.contains(&term.0));
        let lanes = block.dims.iter().position(BlockDim::is_lanes);
        let runs_on = |lanes: usize| self.strides[lanes] == LANES as i64 * self.lane_stride && rows[lanes] == 1;
        let is_narrow = block.lane.is_some_and(|lane| sizes[lane] <= LANES || extents[lane] < LANES);
        let in_one_dim = lanes.filter(|&lanes| is_narrow || runs_on(lanes));
        match (lanes, in_one_dim) {
            (Some(lanes), _) if !is_moved(&lanes) => {}
            (_, Some(lanes)) => add(dma_dim(lanes, 1, self.lane_stride, 1)),
            // A scalar is written from one lane, and read into all.
            (None, _) if self.direction == Direction::Out => {}
            _ => add(DmaDim { count: LANES, operand_stride: self.lane_stride, block_stride: 1, ragged: None }),
        }
        for dimension in (0..block.dims.len()).rev().filter(is_moved).filter(|&dimension| Some(dimension) != in_one_dim)
        {
            add(dma_dim(
                dimension,
                block.dims[dimension].unit,
                self.strides[dimension],
                (rows[dimension] * LANES) as i64,
            ));
        }
        // The dimensions that a descriptor has no room for become a DMA for each step, so the shortest go last.
        if dma_dims.len() > descriptor::DIMENSIONS {
            dma_dims[1..].sort_by_key(|dma_dim| std::cmp::Reverse(dma_dim.count));
        }
        dma_dims
    }
}

pub fn dma_count(dma_dims: &[DmaDim]) -> usize {
    dma_dims.iter().skip(descriptor::DIMENSIONS).map(|dma_dim| dma_dim.count).product()
}

/// The 512-byte units of the operand that the DMAs touch.
pub fn units(dma_dims: &[DmaDim]) -> f64 {
    let in_runs = |(at, dma_dim): (usize, &DmaDim)| {
        if at == 0 && dma_dim.operand_stride == 1 { dma_dim.count.div_ceil(LANES) } else { dma_dim.count }
    };
    dma_dims.iter().enumerate().map(|dma_dim| in_runs(dma_dim) as f64).product()
}
