//! Rough cycles for one node of the core graph, good enough to choose between two spellings of the same thing.

use tpuc_isa::{LANES, MxuInput, SUBLANES, Slot, Target};
use tpuc_tensor::ElementType;

use crate::graph::map::{Axis, Map};
use crate::graph::{Head, Op, SHORT_RUN, vregs};

const VREG_ELEMENTS: usize = LANES * SUBLANES;

pub fn alu_cycles(operations: f64) -> f64 {
    operations / Slot::Vector.count() as f64
}

/// The cycles that it takes to move an array to or from HBM.
pub fn traffic(ty: ElementType, dims: &[usize], target: &Target) -> f64 {
    vregs(dims) * (VREG_ELEMENTS * ty.bytes()) as f64 / target.hbm_bytes_per_cycle()
}

pub fn cycles(head: &Head, inputs: &[&Head], target: &Target) -> f64 {
    match &head.op {
        Op::Elementwise(prim) => vregs(&head.dims) * alu_cycles(1.0 + prim.cost(inputs[inputs.len() - 1].ty) as f64),
        Op::Reduce { axes, reducer, .. } => {
            let across_lanes = axes.contains(&(inputs[0].dims.len() - 1));
            let rows = (head.elements() / SUBLANES) as f64;
            // Seven rotations, each of which waits for the one before, and only a few rows' worth overlap.
            let each = if reducer.suits_the_xlu() { xlu_cycles(target) } else { f64::from(target.xlu_latency) };
            vregs(&inputs[0].dims) + if across_lanes { rows * each } else { vregs(&head.dims) }
        }
        // A stride along the lanes costs a DMA a row for each element.
        Op::View(map)
            if map.last().is_some_and(|lanes| !lanes.terms.is_empty() && lanes.unit_axis(&head.dims).is_none()) =>
        {
            head.elements().min(inputs[0].elements()) as f64 / f64::from(target.dma_vmem_rows_per_cycle)
        }
        Op::View(map) => {
            head.dims.len().checked_sub(1).map_or(0.0, |lanes| reorientation(map, &head.dims, lanes, target))
        }
        Op::Contract { maps, depth } => contraction(head, maps, &[&head.dims[..], depth].concat(), target),
        _ => 0.0,
    }
}

fn xlu_cycles(target: &Target) -> f64 {
    f64::from(target.xlu_interval) / f64::from(target.xlus)
}

fn lane_axis(map: &Map, sizes: &[usize]) -> Option<usize> {
    map.last()?.unit_axis(sizes).map(Axis::index)
}

/// What it costs to bring `wanted` onto the lanes of what `map` reads.
fn reorientation(map: &Map, sizes: &[usize], wanted: usize, target: &Target) -> f64 {
    // Spreading each element over the lanes takes a transpose too, which matters where few elements share one.
    let is_turned = |&present: &usize| present != wanted && (map.uses(wanted) || sizes[present] <= SHORT_RUN);
    let Some(present) = lane_axis(map, sizes).filter(is_turned) else { return 0.0 };
    let extent =
        |axis: usize| if axis == present || axis == wanted { sizes[axis].next_multiple_of(LANES) } else { sizes[axis] };
    let elements: f64 = (0..sizes.len()).filter(|&axis| map.uses(axis)).map(|axis| extent(axis) as f64).product();
    let elements = if map.uses(wanted) { elements } else { elements * LANES as f64 };
    elements / VREG_ELEMENTS as f64 * xlu_cycles(target)
}

fn contraction(head: &Head, maps: &[Map; 2], sizes: &[usize], target: &Target) -> f64 {
    let (rank, columns) = (head.dims.len(), head.dims.len() - 1);
    let (weights, rows) = if maps[1].uses(columns) { (&maps[1], &maps[0]) } else { (&maps[0], &maps[1]) };
    let summed_lanes = [rows, weights].into_iter().filter_map(|map| lane_axis(map, sizes)).find(|&axis| axis >= rank);
    let depth = summed_lanes.or((rank..sizes.len()).max_by_key(|&axis| sizes[axis])).unwrap_or(rank);
    let input = if head.ty.is_float() { MxuInput::Bf16 } else { MxuInput::S8 };
    let tiles_along = |axis: usize| match axis {
        _ if axis == columns => sizes[axis].div_ceil(target.mxu_size as usize),
        _ if axis == depth => sizes[axis].div_ceil(target.mxu_depth(input) as usize),
        _ => sizes[axis],
    };
    let tiles: f64 = (0..sizes.len()).filter(|&axis| weights.uses(axis)).map(|axis| tiles_along(axis) as f64).product();
    let mut streamed: Vec<usize> = (0..rank).filter(|&axis| !weights.uses(axis)).map(|axis| sizes[axis]).collect();
    let innermost = streamed.pop().unwrap_or(1).next_multiple_of(input.rows_per_vreg() as usize);
    let streaming = (innermost * streamed.iter().product::<usize>()) as f64 / f64::from(target.mxu_rows_per_cycle);
    let is_transposed = lane_axis(weights, sizes) == Some(depth);
    let interval = if is_transposed { target.mxu_transposed_weight_interval } else { target.mxu_weight_interval };
    let loading = f64::from(target.mxu_pushes_per_tile(input) * interval);
    tiles * streaming.max(loading) / f64::from(target.mxus)
        + reorientation(rows, sizes, depth, target)
        + if is_transposed { 0.0 } else { reorientation(weights, sizes, columns, target) }
        + vregs(&head.dims)
        // The same for every spelling. It keeps a product from being made twice, in two layouts.
        + 2.0 * traffic(head.ty, &[head.elements().div_ceil(LANES), LANES], target)
}
