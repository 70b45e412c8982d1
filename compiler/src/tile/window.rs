//! Opens a window on an operand: chooses the block that an access fills or drains, and works out its strides.
//!
//! The block keeps the operand's own lanes and packing, which is what a DMA moves at full speed. Only where the access
//! skips along the lanes does the block get another axis on its lanes.

use itertools::Itertools;
use tpuc_isa::LANES;

use crate::graph::map::{Affine, Axes, Axis, distinct};
use crate::graph::{Placement, Start};
use crate::nest::{Buffer, Home, Layout};
use crate::plan::{Block, BlockDim, BlockId, Direction, Offset, OperandId, Packing, Role, StartSource, Window};

/// The block for an access, and how it lies in the operand. It becomes a window once the plan has a place for it.
pub struct Opening {
    pub block: Block,
    first: i64,
    strides: Vec<i64>,
    lane_stride: i64,
    offsets: Vec<Offset>,
    scattered: Axes,
}

impl Opening {
    /// `sources` has an entry for each start of the access.
    pub fn window(&self, block: BlockId, operand: OperandId, direction: Direction, sources: &[StartSource]) -> Window {
        Window {
            block,
            operand,
            direction,
            first: self.first,
            strides: self.strides.clone(),
            lane_stride: self.lane_stride,
            starts: sources.iter().copied().zip(self.offsets.iter().copied()).collect(),
            scattered: self.scattered.clone(),
        }
    }
}

/// `wanted_lane` goes on the lanes if the access does not run along the operand's own.
pub fn open(buffer: &Buffer, placement: &Placement, sizes: &[usize], wanted_lane: Option<Axis>, role: Role) -> Opening {
    let scattered: Axes = distinct(placement.starts.iter().flat_map(|start| start.map.axes()));
    let view = View { layout: &buffer.layout, placement, sizes, scattered: &scattered };

    let own_lane = view.own_lane();
    let axes: Axes = distinct(scattered.iter().copied().chain(placement.map.axes()));
    let lane = own_lane.or(wanted_lane.filter(|lane| axes.contains(lane))).or(axes.last().copied());
    let packing = view.packing();

    let mut dims = view.outer_dims(lane, packing);
    if let Some(axis) = lane {
        // Under the host's layout a column of tiles is one run, and it stays one if the block is laid out alike.
        let is_tiled = own_lane.is_some() && buffer.layout.tile_stride.is_some() && role == Role::Data;
        let rows_run_on = dims.last().is_some_and(|&(_, stride)| stride == LANES as i64);
        let position = if is_tiled && rows_run_on { dims.len() - 1 } else { dims.len() };
        let unit = if packing == Packing::Lanes { LANES * buffer.layout.packing } else { LANES };
        let stride = if own_lane.is_some() { view.stride(axis, unit) } else { view.stride(axis, 1) * LANES as i64 };
        dims.insert(position, (BlockDim::along(axis, unit), stride));
    }
    let (dims, strides) = dims.into_iter().unzip();
    Opening {
        block: Block { ty: buffer.ty, lane, packing, role, dims, within: None },
        first: view.first_word(),
        strides,
        lane_stride: lane.map_or(0, |axis| view.stride(axis, 1)),
        offsets: placement.starts.iter().map(|start| view.offset(start, buffer.home)).collect(),
        scattered,
    }
}

/// An operand as an access sees it.
struct View<'a> {
    layout: &'a Layout,
    placement: &'a Placement,
    sizes: &'a [usize],
    /// The axes along which the starts vary.
    scattered: &'a [Axis],
}

impl View<'_> {
    fn is_lanes(&self, dimension: usize) -> bool {
        dimension + 1 == self.placement.map.len()
    }

    fn is_packed(&self, dimension: usize) -> bool {
        Some(dimension) == self.layout.packed_dimension()
    }

    /// Whether an axis moves one dimension of the operand and nothing else.
    fn is_own(&self, axis: Axis) -> bool {
        let uses = self.placement.map.axes().filter(|&other| other == axis).count();
        uses == 1 && !self.scattered.contains(&axis)
    }

    /// The axis that runs along the operand's lanes.
    fn own_lane(&self) -> Option<Axis> {
        let axis = self.placement.map.last()?.unit_axis(self.sizes)?;
        self.is_own(axis).then_some(axis)
    }

    fn packing(&self) -> Packing {
        if self.layout.is_folded {
            let spans_tiles = self.own_lane().is_some_and(|axis| self.sizes[axis] > LANES);
            let tile = self.placement.map[0].offset as usize / LANES;
            return if spans_tiles { Packing::Lanes } else { Packing::Part(tile % self.layout.packing) };
        }
        let Some(rows) = self.layout.packed_dimension() else {
            return if self.layout.packing > 1 { Packing::Part(0) } else { Packing::Wide };
        };
        let index = &self.placement.map[rows];
        match index.unit_axis(self.sizes) {
            Some(axis) => Packing::Along(axis),
            None => Packing::Part(index.offset as usize % self.layout.packing),
        }
    }

    /// The words that so many steps along a dimension of the operand come to.
    fn words(&self, dimension: usize, steps: i64) -> i64 {
        let (lanes, stride) = (LANES as i64, self.layout.strides[dimension] as i64);
        match self.layout.tile_stride {
            Some(tile) if self.is_lanes(dimension) && steps.abs() >= lanes => {
                steps / lanes * tile as i64 + steps % lanes
            }
            _ if self.layout.is_folded => steps / (lanes * self.layout.packing as i64) * lanes + steps % lanes,
            _ if self.is_packed(dimension) => steps / self.layout.packing as i64 * stride,
            _ => steps * stride,
        }
    }

    /// The words that so many steps along an axis come to.
    fn stride(&self, axis: Axis, steps: usize) -> i64 {
        let indices = self.placement.map.iter().enumerate();
        indices.map(|(dimension, index)| self.words(dimension, index.factor(axis) * steps as i64)).sum()
    }

    /// The block's dimensions but for that of the lanes, outermost first, each with its stride in the operand.
    fn outer_dims(&self, lane: Option<Axis>, packing: Packing) -> Vec<(BlockDim, i64)> {
        let along = |axis: Axis| {
            let unit = if packing == Packing::Along(axis) { self.layout.packing } else { 1 };
            (BlockDim::along(axis, unit), self.stride(axis, unit))
        };
        let mut dims = self.scattered.iter().copied().filter(|&axis| Some(axis) != lane).map(along).collect_vec();
        for (dimension, index) in self.placement.map.iter().enumerate() {
            if let Some(dim) = self.sliding_dim(dimension, lane) {
                dims.push((dim, self.words(dimension, 1)));
                continue;
            }
            for &(axis, _) in index.terms.iter().sorted_by_key(|(_, factor)| -factor.abs()) {
                let is_placed = Some(axis) == lane || dims.iter().any(|(dim, _)| dim.index.factor(axis) != 0);
                if !is_placed {
                    dims.push(along(axis));
                }
            }
        }
        dims
    }

    /// Where the taps of a sliding window overlap, one dimension of the block serves all their axes. Each element is
    /// then fetched once, and a convolution's im2col is only a way of addressing the block.
    fn sliding_dim(&self, dimension: usize, lane: Option<Axis>) -> Option<BlockDim> {
        let index = &self.placement.map[dimension];
        let can_slide = |&(axis, factor): &(Axis, i64)| factor > 0 && self.is_own(axis) && Some(axis) != lane;
        if self.is_lanes(dimension) || self.is_packed(dimension) || !index.terms.iter().all(can_slide) {
            return None;
        }
        let dim = BlockDim { index: Affine { offset: 0, ..index.clone() }, unit: 1 };
        let taps: usize = index.terms.iter().map(|&(axis, _)| self.sizes[axis]).product();
        (dim.elements(self.sizes) < taps).then_some(dim)
    }

    /// A first lane that moves at run time through tiles is left to [`Offset::Tiled`].
    fn first_word(&self) -> i64 {
        let has_start = |dimension: usize| self.placement.starts.iter().any(|start| start.dimension == dimension);
        let moves = |dimension| self.layout.tile_stride.is_some() && self.is_lanes(dimension) && has_start(dimension);
        let fixed = self.placement.map.iter().enumerate().filter(|&(dimension, _)| !moves(dimension));
        fixed.map(|(dimension, index)| self.words(dimension, index.offset)).sum()
    }

    fn offset(&self, &Start { dimension, multiple, .. }: &Start, home: Home) -> Offset {
        // So a Pallas kernel works on whole tiles of its columns where they lie.
        if home == Home::Reference && self.is_lanes(dimension) && multiple.is_multiple_of(LANES) {
            return Offset::Rows { unit: LANES, stride: LANES };
        }
        if let Some(tile_stride) = self.layout.tile_stride.filter(|_| self.is_lanes(dimension)) {
            return Offset::Tiled { first: self.placement.map[dimension].offset as usize, tile_stride };
        }
        if self.layout.is_folded {
            return Offset::Rows { unit: LANES * self.layout.packing, stride: LANES };
        }
        let unit = if self.is_packed(dimension) { self.layout.packing } else { 1 };
        Offset::Rows { unit, stride: self.layout.strides[dimension] }
    }
}
