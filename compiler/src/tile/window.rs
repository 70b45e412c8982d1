//! Opens a window on an operand: the block that an access fills, and how it follows the grid.

use itertools::Itertools;
use tpuc_isa::LANES;

use crate::graph::Placement;
use crate::graph::map::{Affine, Axes, Axis};
use crate::nest::Buffer;
use crate::plan::{Block, BlockDim, BlockId, Direction, Offset, OperandId, Packing, Role, StartSource, Window};

/// The block and window for an access, less its starts' sources. The block keeps the operand's own lanes and packing,
/// which is what a DMA moves at full speed. Only where the access skips along the lanes does it get `lane` instead.
pub fn open(
    buffer: &Buffer,
    placement: &Placement,
    sizes: &[usize],
    lane: Option<Axis>,
    role: Role,
) -> (Block, Window) {
    let (layout, map) = (&buffer.layout, &placement.map);
    let scattered: Axes = placement.starts.iter().flat_map(|start| start.map.axes()).unique().collect();
    let is_own = |axis: &Axis| map.axes().filter(|other| other == axis).count() == 1 && !scattered.contains(axis);
    let last = map.len().wrapping_sub(1);
    let words = |dimension: usize, steps: i64| match layout.tile_stride {
        Some(tile) if dimension == last && steps.abs() >= LANES as i64 => {
            steps / LANES as i64 * tile as i64 + steps % LANES as i64
        }
        _ if Some(dimension) == layout.packed_dimension() => {
            steps / layout.packing as i64 * layout.strides[dimension] as i64
        }
        _ => steps * layout.strides[dimension] as i64,
    };
    let stride =
        |axis: Axis, unit: usize| (0..map.len()).map(|at| words(at, map[at].factor(axis) * unit as i64)).sum::<i64>();

    let axes: Axes = scattered.iter().copied().chain(map.axes()).unique().collect();
    let own_lane = map.last().and_then(|index| index.unit_axis(sizes)).filter(is_own);
    let lane = own_lane.or(lane.filter(|lane| axes.contains(lane))).or(axes.last().copied());
    let packing = match layout.packed_dimension().map(|rows| &map[rows]) {
        Some(index) => {
            index.unit_axis(sizes).map_or(Packing::Part(index.offset as usize % layout.packing), Packing::Along)
        }
        None => {
            if layout.packing > 1 {
                Packing::Part(0)
            } else {
                Packing::Wide
            }
        }
    };

    let mut dims: Vec<(BlockDim, i64)> = Vec::new();
    let single = |axis: Axis| {
        let unit = if packing == Packing::Along(axis) { layout.packing } else { 1 };
        (BlockDim::along(axis, unit), stride(axis, unit))
    };
    dims.extend(scattered.iter().copied().filter(|&axis| Some(axis) != lane).map(single));
    for (dimension, index) in map.iter().enumerate() {
        let shape = BlockDim { index: Affine { offset: 0, ..index.clone() }, unit: 1 };
        let overlaps = dimension != last
            && Some(dimension) != layout.packed_dimension()
            && index.terms.iter().all(|&(axis, factor)| factor > 0 && is_own(&axis) && Some(axis) != lane)
            && shape.elements(sizes) < index.terms.iter().map(|term| sizes[term.0]).product();
        if overlaps {
            dims.push((shape, words(dimension, 1)));
            continue;
        }
        for &(axis, _) in index.terms.iter().sorted_by_key(|term| -term.1.abs()) {
            if Some(axis) != lane && !dims.iter().any(|(dim, _)| dim.index.factor(axis) != 0) {
                dims.push(single(axis));
            }
        }
    }
    if let Some(axis) = lane {
        // Under the host's layout a column of tiles is one run, and it stays one if the block is laid out alike.
        let in_columns = own_lane.is_some()
            && layout.tile_stride.is_some()
            && role == Role::Data
            && dims.last().is_some_and(|dim| dim.1 == LANES as i64);
        let tile_stride = if own_lane.is_some() { stride(axis, LANES) } else { stride(axis, 1) * LANES as i64 };
        dims.insert(dims.len() - usize::from(in_columns), (BlockDim::along(axis, LANES), tile_stride));
    }

    let lanes_move = placement.starts.iter().any(|start| start.dimension == last) && layout.tile_stride.is_some();
    let first = (0..map.len()).filter(|&at| !(lanes_move && at == last)).map(|at| words(at, map[at].offset)).sum();
    let offset = |dimension: usize| match layout.tile_stride {
        Some(tile_stride) if dimension == last => Offset::Tiled { first: map[last].offset as usize, tile_stride },
        _ => Offset::Rows {
            unit: if Some(dimension) == layout.packed_dimension() { layout.packing } else { 1 },
            stride: layout.strides[dimension],
        },
    };
    let starts = placement
        .starts
        .iter()
        .map(|start| (StartSource::Scalar(OperandId::from_u32(0)), offset(start.dimension)))
        .collect();
    let (dims, strides) = dims.into_iter().unzip();
    let lane_stride = lane.map_or(0, |axis| stride(axis, 1));
    let window = Window {
        block: BlockId::default(),
        operand: OperandId::from_u32(0),
        direction: Direction::In,
        is_resident: false,
        first,
        strides,
        lane_stride,
        starts,
        scattered,
    };
    (Block { ty: buffer.ty, lane, packing, role, dims, within: None }, window)
}
