//! Where a window lies in its operand at each step of the grid, and the DMAs that move it.

use itertools::Itertools;
use smallvec::SmallVec;
use tpuc_isa::{LANES, descriptor};

use super::body::operand_parameter;
use crate::graph::map::Axis;
use crate::kernel::{Address, Dimension, Dma, Expr, Grid, Statement};
use crate::plan::{Block, Direction, DmaDim, Offset, Plan, StartSource, Tiling, Window};

pub struct Transfer<'a> {
    pub window: &'a Window,
    pub plan: &'a Plan,
    pub tiling: &'a Tiling,
    pub grid: &'a Grid,
    pub dma_dims: SmallVec<[DmaDim; 6]>,
}

/// How far a run-time start moves a window, in units of so many words.
pub fn moved_by(start: Expr, offset: Offset, unit: usize) -> Expr {
    match offset {
        Offset::Rows { unit: elements, stride } => start / elements * (stride / unit),
        Offset::Tiled { first, tile_stride } => {
            let lane = start + first;
            (lane.clone() / LANES * tile_stride + lane % LANES) / unit
        }
    }
}

impl<'a> Transfer<'a> {
    pub fn new(window: &'a Window, plan: &'a Plan, tiling: &'a Tiling, grid: &'a Grid) -> Self {
        let (block, room) = (&plan.blocks[window.block], &tiling.allocated[window.block]);
        Transfer { window, plan, tiling, grid, dma_dims: window.dma_dims(block, &plan.sizes, &tiling.extents, room) }
    }

    fn block(&self) -> &Block {
        &self.plan.blocks[self.window.block]
    }

    pub fn operand_words(&self, axis: Axis, elements: usize) -> i64 {
        self.window.words_along(self.block(), axis, elements)
    }

    /// Where the window begins, but for starts that vary within it. `unit` is a word, or a row if it moves by rows.
    pub fn operand_offset(&self, unit: usize) -> Expr {
        let mut offset = Expr::from(self.window.first / unit as i64);
        for &(axis, _) in &self.grid.axes {
            let (number, extent) = (self.grid.block_number(axis), self.grid.extents[axis]);
            offset = offset + number.clone() * (self.operand_words(axis, extent) / unit as i64);
            if extent < LANES && self.block().lane == Some(axis) {
                // Several narrow blocks share a tile, and the next tile need not follow on.
                let gap = self.operand_words(axis, LANES) - LANES as i64 * self.window.lane_stride;
                offset = offset + number / (LANES / extent) * gap;
            }
        }
        for &(source, words) in &self.window.starts {
            if let StartSource::Scalar(operand) = source {
                offset = offset + moved_by(Expr::load(operand_parameter(operand).at(0)), words, unit);
            }
        }
        offset
    }

    /// The last block along an axis may be short.
    fn count(&self, dma_dim: &DmaDim) -> Expr {
        let Some(ragged) = dma_dim.ragged else { return dma_dim.count.into() };
        let index = &self.block().dims[ragged.dimension].index;
        let terms = index.terms.iter();
        let last: Expr =
            terms.map(|&(axis, factor)| (self.grid.extent(axis, self.plan.sizes[axis]) - 1) * factor).sum();
        ((last + index.offset) / ragged.unit + 1) * ragged.scale
    }

    /// Takes the operand's side and then the block's.
    fn source_first<T>(&self, [operand, block]: [T; 2]) -> [T; 2] {
        match self.window.direction {
            Direction::In => [operand, block],
            Direction::Out => [block, operand],
        }
    }

    /// One start, or one for each step along the dimensions that a descriptor has no room for.
    pub fn starts(&self, operand_offset: Expr, block: Address, semaphore: &Address) -> Vec<Statement> {
        let (described, extra) = self.dma_dims.split_at(self.dma_dims.len().min(descriptor::DIMENSIONS));
        let dimension = |dma_dim: &DmaDim| {
            let [source_stride, destination_stride] = self.source_first([dma_dim.operand_stride, dma_dim.block_stride]);
            Dimension { count: self.count(dma_dim), source_stride, destination_stride }
        };
        let mut starts = Vec::new();
        for steps in extra.iter().map(|dma_dim| 0..dma_dim.count).multi_cartesian_product() {
            let mut operand = operand_parameter(self.window.operand).at(operand_offset.clone());
            let (mut block, mut dimensions) = (block.clone(), described.iter().map(dimension).collect_vec());
            for (dma_dim, &along) in extra.iter().zip(&steps) {
                operand = operand.plus(along as i64 * dma_dim.operand_stride);
                block = block.plus(along as i64 * dma_dim.block_stride);
                // Past the edge it moves nothing, and still signals.
                dimensions[0].count = dimensions[0].count.clone() * Expr::from(along).less_than(self.count(dma_dim));
            }
            let [source, destination] = self.source_first([operand, block]);
            starts.push(Statement::Start(Dma { source, destination, dimensions, semaphore: semaphore.clone() }));
        }
        starts
    }
}
