//! The arithmetic of layouts. An *order* lists dimensions, or a nest's axes, from the outermost to the one on the lanes.

use crate::graph::map::{Affine, Axis, Dims, Map};

/// The axis that an index mostly follows: the longest of those with a step of one, or else of all.
fn principal_axis(index: &Affine, sizes: &[usize]) -> Option<usize> {
    let axes = index.terms.iter().map(|term| term.0);
    index.unit_axis(sizes).or_else(|| axes.max_by_key(|&axis| sizes[axis])).map(Axis::index)
}

/// The order of a nest's axes in which it walks through an array as that lies. Axes that the map lacks go first.
pub fn of_nest(array_order: &[usize], map: &Map, sizes: &[usize]) -> Dims {
    let place = |axis: usize| {
        let position = array_order.iter().rposition(|&dimension| map[dimension].factor(axis) != 0)?;
        Some((position, principal_axis(&map[array_order[position]], sizes) == Some(axis)))
    };
    let mut order: Dims = (0..sizes.len()).collect();
    order.sort_by_key(|&axis| place(axis));
    order
}

/// The order in which an array should lie for a nest to walk through it. Dimensions that stand still go first.
pub fn of_array(nest_order: &[usize], map: &Map, sizes: &[usize]) -> Dims {
    let place = |dimension: usize| {
        let principal = principal_axis(&map[dimension], sizes)?;
        nest_order.iter().position(|&axis| axis == principal)
    };
    let mut order: Dims = (0..map.len()).collect();
    order.sort_by_key(|&dimension| place(dimension));
    order
}

/// The order of the axes of an update's nest, which follows the array that it writes.
pub fn of_update(array_order: &[usize], map: &Map, sizes: &[usize]) -> Dims {
    if array_order.is_sorted() { (0..sizes.len()).collect() } else { of_nest(array_order, map, sizes) }
}

/// The order of a reduction's result, given that of its operand.
pub fn of_reduced(order: &[usize], reduced: &[usize]) -> Dims {
    let kept = order.iter().filter(|axis| !reduced.contains(axis));
    kept.map(|&axis| axis - reduced.iter().filter(|&&other| other < axis).count()).collect()
}

/// The order with these two on the sublanes and the lanes, and the others as they are numbered.
pub fn ending_in(rank: usize, row: usize, lane: usize) -> Dims {
    (0..rank).filter(|&axis| axis != row && axis != lane).chain([row, lane]).collect()
}

/// The map into an array, once that is laid out in `order`.
pub fn into_laid_out(map: &Map, order: &[usize]) -> Map {
    order.iter().map(|&dimension| map[dimension].clone()).collect()
}
