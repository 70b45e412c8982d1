//! Data movement that is known at compile time. Reading through an affine map is a view; what is affine only on the
//! writing side (a merge of dimensions, a pad, a concatenation) is an update.

use itertools::Itertools;
use tpuc_frontend::ir::{PadDim, Type};

use super::Lowering;
use super::array::Array;
use crate::graph::map::{Affine, Axis, Dims, Map, inverse_order, picked, squeezed};
use crate::graph::{Op, Placement, Value, roomier_order};

/// A map between HLO shapes as one between their core shapes.
pub fn core_map(map: &Map, array_dims: &[usize], axes: &[usize]) -> Map {
    let squeezing = Map::squeezing(axes);
    map.iter().zip(array_dims).filter(|&(_, &size)| size != 1).map(|(index, _)| index.through(&squeezing)).collect()
}

/// The row-major position along some axes.
pub fn linear(axes: impl IntoIterator<Item = usize>, sizes: &[usize]) -> Affine {
    axes.into_iter().fold(Affine::default(), |outer, axis| Affine::axis(axis).add_scaled(&outer, sizes[axis] as i64))
}

impl Lowering<'_> {
    pub fn viewed(&self, x: &Array, map: &Map, dims: &[usize]) -> Array {
        if dims.contains(&0) {
            return self.filled(x.ty, 0, dims);
        }
        let map = core_map(map, &x.dims, dims);
        self.array(x.ty, dims, |plane, _, dims| self.view(x.planes[plane], &map, dims))
    }

    /// `base` with `value` written through `map`.
    pub fn overwritten(&self, base: &Array, value: &Array, map: &Map) -> Array {
        if value.is_empty() {
            return base.clone();
        }
        let placement = Placement::fixed(core_map(map, &base.dims, &value.dims));
        let planes = base.planes.iter().zip(&value.planes);
        base.with(base.ty, planes.map(|(&base, &value)| self.update(base, value, &placement, &[])))
    }

    pub fn update(&self, base: Value, value: Value, placement: &Placement, starts: &[Value]) -> Value {
        let dims = self.dims(base);
        if dims == self.dims(value) && placement.map == Map::identity(dims.len()) {
            return value;
        }
        self.node_of(Op::Update(placement.clone()), self.ty(base), &dims, &[&[base, value], starts].concat())
    }

    /// `x` as it is, but stored in its own right, so that a transpose beneath it is done once and is not seen through.
    pub fn copied(&self, x: &Array) -> Array {
        self.array(x.ty, &x.dims, |plane, ty, dims| {
            let (empty, whole) =
                (self.node_of(Op::Undefined, ty, dims, &[]), Placement::fixed(Map::identity(dims.len())));
            self.node_of(Op::Update(whole), ty, dims, &[empty, x.planes[plane]])
        })
    }

    /// `x` with one dimension made longer, at its end. What is added is the scalar `fill`, or else undefined.
    pub fn lengthened(&self, x: &Array, dimension: usize, length: usize, fill: Option<&Array>) -> Array {
        let mut dims = x.dims.clone();
        dims[dimension] = length;
        let base = fill.map_or_else(|| self.undefined(x.ty, &dims), |fill| self.spread(fill, &dims));
        self.overwritten(&base, x, &Map::identity(x.rank()))
    }

    pub fn broadcast(&self, x: &Array, axes: &[usize], dims: &[usize]) -> Array {
        self.viewed(x, &Map::of_axes(axes.iter().copied()), dims)
    }

    /// A scalar in every element, or an array that has the shape already.
    pub fn spread(&self, x: &Array, dims: &[usize]) -> Array {
        self.viewed(x, &Map::identity(x.rank()), dims)
    }

    /// The dimensions of `x` in this order. Those left out must be ones.
    pub fn arranged(&self, x: &Array, order: &[usize]) -> Array {
        let index = |dimension| order.iter().position(|&at| at == dimension).map_or(Affine::constant(0), Affine::axis);
        self.viewed(x, &(0..x.rank()).map(index).collect(), &picked(&x.dims, order.iter().copied()))
    }

    pub fn reversed(&self, x: &Array, dimensions: &[usize]) -> Array {
        let index = |(axis, &size): (usize, &usize)| match dimensions.contains(&axis) {
            true => Affine::constant(size as i64 - 1).plus(axis, -1),
            false => Affine::axis(axis),
        };
        self.viewed(x, &x.dims.iter().enumerate().map(index).collect(), &x.dims)
    }

    /// A slice, given each dimension's start and stride.
    pub fn strided(&self, x: &Array, steps: impl Iterator<Item = (usize, usize)>, dims: &[usize]) -> Array {
        let index = |(axis, (start, stride))| {
            Affine::constant(start as i64).plus(axis, if dims[axis] > 1 { stride as i64 } else { 0 })
        };
        self.viewed(x, &steps.enumerate().map(index).collect(), dims)
    }

    /// The elements `start..start + length` of one dimension.
    pub fn range(&self, x: &Array, dimension: usize, start: usize, length: usize) -> Array {
        let mut dims = x.dims.clone();
        dims[dimension] = length;
        self.strided(x, (0..x.rank()).map(|axis| (if axis == dimension { start } else { 0 }, 1)), &dims)
    }

    /// The element at one position of a dimension, which goes.
    pub fn element(&self, x: &Array, dimension: usize, position: usize) -> Array {
        let mut element = self.range(x, dimension, position, 1);
        element.dims.remove(dimension);
        element
    }

    /// Both shapes are cut into the shortest runs of dimensions that hold the same elements. Each run is merged into one
    /// dimension, which may take a copy, and then split, which is a view.
    pub fn reshaped(&self, x: &Array, dims: &[usize]) -> Array {
        if x.is_empty() {
            return self.filled(x.ty, 0, dims);
        }
        let (from, to) = (squeezed(&x.dims), squeezed(dims));
        let cuts = |dims: &[usize]| (0..=dims.len()).map(|end| dims[..end].iter().product()).collect::<Vec<usize>>();
        let (from_cuts, to_cuts) = (cuts(&from), cuts(&to));
        let shared = from_cuts.iter().enumerate().filter_map(|(at, cut)| Some((at, to_cuts.binary_search(cut).ok()?)));
        let groups: Vec<_> = shared.tuple_windows().map(|(start, end)| (start.0..end.0, start.1..end.1)).collect();
        let merged: Dims = groups.iter().map(|(axes, _)| from[axes.clone()].iter().product()).collect();
        let merging: Map = groups.iter().map(|(axes, _)| linear(axes.clone(), &from)).collect();
        let splitting: Map = groups.iter().map(|(_, axes)| linear(axes.clone(), &to)).collect();
        self.array(x.ty, dims, |plane, _, to| {
            self.view(self.merged(x.planes[plane], &merging, &merged), &splitting, to)
        })
    }

    fn merged(&self, value: Value, merging: &Map, dims: &[usize]) -> Value {
        self.merged_without_a_copy(value, merging, dims).unwrap_or_else(|| {
            let empty = self.node_of(Op::Undefined, self.ty(value), dims, &[]);
            self.update(empty, value, &Placement::fixed(merging.clone()), &[])
        })
    }

    /// `merging` gives the position in an array of `dims` of each element of `value`.
    pub fn merged_without_a_copy(&self, value: Value, merging: &Map, dims: &[usize]) -> Option<Value> {
        let node = self.node(value);
        // Where a view steps evenly across each group, the group's last axis can simply run on.
        let last_axes: Vec<usize> =
            merging.iter().filter_map(|group| group.unit_axis(&node.dims)).map(Axis::index).collect();
        let index = |axis| last_axes.iter().position(|&last| last == axis).map_or(Affine::constant(0), Affine::axis);
        let running_on: Map = (0..node.dims.len()).map(index).collect();
        let is_even = |index: &Affine| index.through(&running_on).through(merging) == *index;
        let is_even_view = matches!(&node.op, Op::View(map) if map.iter().all(is_even));
        let is_even_iota = matches!(&node.op, Op::Iota(position) if is_even(position));
        let merges_nothing = dims.len() == node.dims.len();
        let runs_on = is_even_view || is_even_iota || merges_nothing || matches!(node.op, Op::Splat(_));
        runs_on.then(|| self.view(value, &running_on, dims))
    }

    pub fn bitcast(&self, x: &Array, from: &Type, to: &Type) -> Array {
        let (from, to) = (from.arrays()[0], to.arrays()[0]);
        let major_first = |order: &[usize]| order.iter().rev().copied().collect::<Vec<usize>>();
        let order = major_first(&to.minor_to_major);
        let in_memory = self.arranged(x, &major_first(&from.minor_to_major));
        let in_memory = self.reshaped(&in_memory, &picked(&to.shape.dims, order.iter().copied()));
        self.bitcast_converted(&self.broadcast(&in_memory, &order, &to.shape.dims), to.shape.element)
    }

    pub fn concatenated(&self, parts: &[Array], dimension: usize) -> Array {
        let mut dims = parts[0].dims.clone();
        dims[dimension] = parts.iter().map(|part| part.dims[dimension]).sum();
        let mut map = Map::identity(dims.len());
        parts.iter().fold(self.undefined(parts[0].ty, &dims), |whole, part| {
            let whole = self.overwritten(&whole, part, &map);
            map.0[dimension].offset += part.dims[dimension] as i64;
            whole
        })
    }

    /// An array with a narrow last dimension is padded in a layout that takes fewer vregs, and then turned back.
    pub fn padded(&self, x: &Array, fill: &Array, padding: &[PadDim]) -> Array {
        let Some(order) = roomier_order(&squeezed(&x.dims)).and(roomier_order(&x.dims)) else {
            return self.padded_in_place(x, fill, padding);
        };
        let padding = order.iter().map(|&at| padding[at]).collect_vec();
        let padded = self.padded_in_place(&self.arranged(x, &order), fill, &padding);
        self.arranged(&padded, &inverse_order(&order))
    }

    pub fn padded_in_place(&self, x: &Array, fill: &Array, padding: &[PadDim]) -> Array {
        let (mut dims, mut kept, mut firsts, mut map) = (Dims::new(), Dims::new(), Vec::new(), Map::default());
        for (axis, (&size, pad)) in x.dims.iter().zip(padding).enumerate() {
            let (size, step) = (size as i64, pad.interior as i64 + 1);
            let length = (pad.low + pad.high + ((size - 1) * step + 1).max(0)).max(0);
            // Negative edges cut off the elements that fall outside.
            let first = ((-pad.low).max(0) + step - 1) / step;
            let end = size.min((length - pad.low + step - 1).div_euclid(step));
            dims.push(length as usize);
            kept.push((end - first).max(0) as usize);
            firsts.push((first as usize, 1));
            map.0.push(Affine::constant(pad.low + first * step).plus(axis, step));
        }
        self.overwritten(&self.spread(fill, &dims), &self.strided(x, firsts.into_iter(), &kept), &map)
    }
}
