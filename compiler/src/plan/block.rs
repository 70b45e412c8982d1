//! How a block lies in VMEM.

use cranelift_entity::entity_impl;
use smallvec::SmallVec;
use tpuc_isa::{LANES, SUBLANES};
use tpuc_tensor::ElementType;

use crate::graph::map::{Affine, Axis};
use crate::graph::packing;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(u32);
entity_impl!(BlockId, "block");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Packing {
    /// One element to a word, as in a register.
    Wide,
    /// Neighbours along this axis share a word.
    Along(Axis),
    /// Neighbouring rows of 128 elements along the lane axis share a word.
    Lanes,
    /// Words are shared with elements that are of no interest, and this is the part to take.
    Part(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Data,
    /// Partial results of a reduction over sublanes: a whole vreg for each row.
    PartialSublanes,
    /// The starts of a gather, in SMEM, where a "row" is 128 words.
    Starts,
}

/// One dimension of a block, in rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BlockDim {
    /// One axis; or a sum of several, where the taps of a sliding window overlap.
    pub index: Affine,
    /// How many elements share a row: 2, 4 or 8 along a packed axis, and along the lanes 128 times as many.
    pub unit: usize,
}

impl BlockDim {
    pub fn along(axis: Axis, unit: usize) -> BlockDim {
        BlockDim { index: Affine::axis(axis), unit }
    }

    pub fn elements(&self, extents: &[usize]) -> usize {
        self.index.bounds(extents).1 as usize + 1
    }

    pub fn count(&self, extents: &[usize]) -> usize {
        // The unit is a power of two, and a division would take much of the tiler's time.
        (self.elements(extents) + self.unit - 1) >> self.unit.trailing_zeros()
    }

    pub fn is_lanes(&self) -> bool {
        self.unit >= LANES
    }
}

/// Any axis but the one on the lanes can be put on the sublanes, by a strided load.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub ty: ElementType,
    /// Without one, every lane holds the same.
    pub lane: Option<Axis>,
    pub packing: Packing,
    pub role: Role,
    /// Outermost first.
    pub dims: Vec<BlockDim>,
    /// Set for a block that is only another way into the rows of this one, dimension for dimension.
    pub within: Option<BlockId>,
}

impl Block {
    /// A block that no DMA touches, with each vreg in one piece.
    pub fn scratch(ty: ElementType, axes: &[Axis], lane: Option<Axis>, row: Option<Axis>, packing: Packing) -> Block {
        let outer =
            axes.iter().filter(|&&axis| Some(axis) != lane && Some(axis) != row).map(|&axis| BlockDim::along(axis, 1));
        let rows = row.map(|axis| BlockDim::along(axis, if packing == Packing::Wide { 1 } else { self::packing(ty) }));
        let dims = outer.chain(lane.map(|axis| BlockDim::along(axis, LANES))).chain(rows).collect();
        Block { ty, lane, packing, role: Role::Data, dims, within: None }
    }

    /// As [`Self::scratch`], and packed if it can be.
    pub fn compact(ty: ElementType, axes: &[Axis], lane: Option<Axis>, row: Option<Axis>) -> Block {
        Block::scratch(ty, axes, lane, row, row.filter(|_| packing(ty) > 1).map_or(Packing::Wide, Packing::Along))
    }

    /// The same scratch block with one element to a word.
    pub fn widened(mut self) -> Block {
        self.dims.iter_mut().filter(|dim| !dim.is_lanes()).for_each(|dim| dim.unit = 1);
        Block { packing: Packing::Wide, ..self }
    }

    pub fn axes(&self) -> impl Iterator<Item = Axis> + '_ {
        self.dims.iter().flat_map(|dim| dim.index.terms.iter().map(|term| term.0))
    }

    pub fn uses(&self, axis: Axis) -> bool {
        self.axes().any(|used| used == axis)
    }

    pub fn packed_axis(&self) -> Option<Axis> {
        if let Packing::Along(axis) = self.packing { Some(axis) } else { None }
    }

    /// How many rows of 128 elements along the lane axis share a word.
    pub fn lane_packing(&self) -> usize {
        if self.packing == Packing::Lanes { packing(self.ty) } else { 1 }
    }

    /// How many elements along an axis a vreg holds, with that axis on its sublanes.
    pub fn rows_per_vreg_along(&self, axis: Axis) -> usize {
        if self.packed_axis() == Some(axis) { SUBLANES * packing(self.ty) } else { SUBLANES }
    }

    fn innermost_rows(&self) -> usize {
        if self.role == Role::PartialSublanes { SUBLANES } else { 1 }
    }

    pub fn rows(&self, extents: &[usize]) -> usize {
        self.dims.iter().fold(self.innermost_rows(), |rows, dim| rows.saturating_mul(dim.count(extents)))
    }

    /// The rows from one step of each dimension to the next, and the rows of the whole.
    pub fn strides(&self, extents: &[usize]) -> (SmallVec<[usize; 6]>, usize) {
        let mut rows = self.innermost_rows();
        let mut strides = SmallVec::from_elem(0, self.dims.len());
        for (stride, dim) in strides.iter_mut().zip(&self.dims).rev() {
            (*stride, rows) = (rows, rows.saturating_mul(dim.count(extents)));
        }
        (strides, rows)
    }
}
