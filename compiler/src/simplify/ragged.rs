//! Ragged dots, as a loop of plain ones.
//!
//! The ragged dimension is cut into tiles, and each trip is a *visit* of one group to one tile. A group visits each tile
//! that it reaches into, so there are fewer visits than tiles and groups together, whatever the groups' sizes are. Where
//! the sizes have outer dimensions, there is one tile. Masks keep each group's part. They select and never multiply, so no
//! group's infinity reaches another.

use tpuc_frontend::ir::{BinaryOp, RaggedDot, RaggedMode};
use tpuc_tensor::ElementType::{F32, S32};
use tpuc_tensor::Shape;

use super::Lowering;
use super::array::Array;
use super::prefix::PrefixSum;
use crate::Error;
use crate::graph::Value;
use crate::graph::map::Affine;

/// A tile of fewer rows would not hide the loading of its weights from HBM, and a longer one wastes more at a group's edge.
const SHORTEST_TILE: usize = 128;
const LONGEST_TILE: usize = 512;

struct Visit {
    /// The group's number, and the tile's first position. Both are scalars.
    group: Array,
    first: Array,
    length: usize,
    /// Where the group starts and ends within the tile. Both are scalars, or have the outer dimensions.
    start: Array,
    end: Array,
}

impl Lowering<'_> {
    pub fn ragged_dot(&self, ragged: &RaggedDot, operands: &[Array], shape: &Shape) -> Result<Array, Error> {
        let (lhs, rhs, sizes) = (&operands[0], &operands[1], &operands[2]);
        let (plain, outer) = (ragged.dot_of_a_group(), ragged.outer_dimensions());
        let (zeros, length) = (self.filled(shape.element, 0, &shape.dims), lhs.dims[ragged.lhs_ragged]);
        match ragged.mode {
            RaggedMode::Batch => Ok(self.dot(&plain, lhs, rhs, shape)),
            _ if operands.iter().any(Array::is_empty) => Ok(zeros),
            RaggedMode::NonContracting { rhs_group } => self.for_each_visit(sizes, length, 1, zeros, |visit, total| {
                // The result starts with the outer dimensions, and the ragged one follows them.
                let (rows, present) = (self.tile(lhs, ragged.lhs_ragged, visit), self.tile(total, outer.len(), visit));
                let weights = self.element_at(rhs, rhs_group, &visit.group);
                let product = self.dot(&plain, &rows, &weights, &Shape::new(shape.element, &present.dims[..]));
                let changed = self.within(visit, &Vec::from_iter(0..=outer.len()), &product, &present);
                self.dynamic_update(total, &changed, &self.starts_along(total, outer.len(), &visit.first))
            }),
            RaggedMode::Contracting => {
                // A visit reads and writes all of its group's sums, which longer tiles do less often.
                let ty = if shape.element.is_float() { F32 } else { shape.element };
                let sums = self.for_each_visit(sizes, length, 2, self.filled(ty, 0, &shape.dims), |visit, total| {
                    let masked = |x: &Array, axes: &[usize]| {
                        let tile = self.tile(x, axes[outer.len()], visit);
                        self.within(visit, &axes[..=outer.len()], &tile, &self.filled(x.ty, 0, &tile.dims))
                    };
                    let lhs = masked(lhs, &[&outer[..], &[ragged.lhs_ragged]].concat());
                    let rhs = masked(rhs, &[&plain.rhs_batch[..], &plain.rhs_contracting].concat());
                    let mut sums = self.dot(&plain, &lhs, &rhs, &Shape::new(ty, &shape.dims[1..]));
                    if visit.length < length {
                        sums = self.binary_op(BinaryOp::Add, &self.element_at(total, 0, &visit.group), &sums);
                    }
                    self.with_element(total, 0, &visit.group, &sums)
                })?;
                Ok(self.converted(&sums, shape.element))
            }
        }
    }

    /// `step` takes a visit and the result so far. The tiles are `stretch` times as long as usual.
    fn for_each_visit(
        &self,
        sizes: &Array,
        length: usize,
        stretch: usize,
        initial: Array,
        step: impl FnOnce(&Visit, &Array) -> Array,
    ) -> Result<Array, Error> {
        let (sizes, last) = (self.converted(sizes, S32), sizes.rank() - 1);
        let groups = sizes.dims[last];
        // A negative size counts as 0, so that the groups follow one another.
        let sizes = sizes.with(S32, [self.min(self.max(sizes.value(), 0), length as u32)]);
        let monoid = self.plain_monoid(BinaryOp::Add, S32);
        let ends = PrefixSum { lowering: self, monoid: &monoid, is_reversed: false }
            .of(std::slice::from_ref(&sizes), last)
            .swap_remove(0);
        let starts = self.binary_op(BinaryOp::Subtract, &ends, &sizes);
        let tile = stretch * (length / groups / 2).next_power_of_two().clamp(SHORTEST_TILE, LONGEST_TILE);
        let visits = length.div_ceil(tile) + groups - 1;
        let has_tiles = sizes.dims[..last].iter().all(|&size| size == 1) && visits * tile < groups * length;
        let visitors = self.visitors(&starts, tile, visits);

        let mut results = self.count(0..if has_tiles { visits } else { groups }, &[initial], |number, total| {
            let group = if has_tiles { self.element_at(&visitors, 0, number) } else { number.clone() };
            let length_of_tile = if has_tiles { tile } else { length };
            let first = if has_tiles {
                self.mul(self.sub(number.value(), group.value()), tile as u32)
            } else {
                self.splat(S32, 0, &[])
            };
            // The last tile is moved back to fit. The rows that it then shares with the one before are masked out.
            let moved = number.with(S32, [self.min(first, (length - length_of_tile) as u32)]);
            let [start, end] = [&starts, &ends].map(|bounds| {
                let bound = self.element_at(bounds, last, &group);
                let spread = |scalar: Value| self.spread(&number.with(S32, [scalar]), &bound.dims).value();
                bound.with(S32, [self.sub(self.max(bound.value(), spread(first)), spread(moved.value()))])
            });
            Ok(vec![step(&Visit { group, first: moved, length: length_of_tile, start, end }, &total[0])])
        })?;
        Ok(results.swap_remove(0))
    }

    /// The group of each visit. A group's first visit comes after one for each earlier group and each earlier tile.
    fn visitors(&self, starts: &Array, tile: usize, visits: usize) -> Array {
        let dims = [starts.dims[starts.rank() - 1], visits];
        let of_first_row = starts.dims.iter().rev().skip(1).fold(starts.clone(), |x, _| self.element(&x, 0, 0));
        let [groups, numbers] = [0, 1].map(|axis| self.iota(Affine::axis(axis), &dims));
        let first_tiles = self.sar(self.spread(&of_first_row, &dims).value(), tile.ilog2());
        let has_begun = self.ge(numbers.value(), self.add(first_tiles, groups.value()));
        self.folded_by(BinaryOp::Maximum, &groups.with(S32, [self.select(has_begun, groups.value(), 0)]), &[0])
    }

    fn tile(&self, x: &Array, dimension: usize, visit: &Visit) -> Array {
        let mut dims = x.dims.clone();
        dims[dimension] = visit.length;
        self.dynamic_slice(x, &self.starts_along(x, dimension, &visit.first), &dims)
    }

    /// `inside` where an element of a tile belongs to the group. `axes` are the outer dimensions and then the ragged one.
    fn within(&self, visit: &Visit, axes: &[usize], inside: &Array, outside: &Array) -> Array {
        let spread = |bound: &Array| self.broadcast(bound, &axes[..bound.rank()], &inside.dims).value();
        let position = self.iota(Affine::axis(axes[axes.len() - 1]), &inside.dims).value();
        let is_member = self.and(self.ge(position, spread(&visit.start)), self.lt(position, spread(&visit.end)));
        self.selected(is_member, inside, outside)
    }
}
