//! Ragged dots, as a loop with one plain dot for each group.
//!
//! Each trip multiplies whole operands, and a mask keeps the group's part, so the time grows with the number of groups
//! and does not depend on their sizes. The masks select and never multiply, so no group's infinity reaches another.

use tpuc_frontend::ir::{RaggedDot, RaggedMode};
use tpuc_tensor::ElementType::S32;
use tpuc_tensor::Shape;

use super::Lowering;
use super::array::Array;
use crate::Error;
use crate::graph::map::Affine;

/// Where one group starts and ends. Both are scalars, or have the outer dimensions.
struct Group {
    start: Array,
    end: Array,
}

impl Lowering<'_> {
    pub fn ragged_dot(&self, ragged: &RaggedDot, operands: &[Array], shape: &Shape) -> Result<Array, Error> {
        let (lhs, rhs, sizes) = (&operands[0], &operands[1], &operands[2]);
        let (plain, outer) = (ragged.dot_of_a_group(), ragged.outer_dimensions());
        let zeros = self.filled(shape.element, 0, &shape.dims);
        match ragged.mode {
            RaggedMode::Batch => Ok(self.dot(&plain, lhs, rhs, shape)),
            _ if operands.iter().any(Array::is_empty) => Ok(zeros),
            RaggedMode::NonContracting { rhs_group } => self.for_each_group(sizes, zeros, |number, group, total| {
                let product = self.dot(&plain, lhs, &self.element_at(rhs, rhs_group, number), shape);
                // The result starts with the outer dimensions, and the ragged one follows them.
                let leading: Vec<usize> = (0..=outer.len()).collect();
                self.within(group, &leading, &product, total)
            }),
            RaggedMode::Contracting => self.for_each_group(sizes, zeros, |number, group, total| {
                let masked = |x: &Array, axes: &[usize]| self.within(group, axes, x, &self.filled(x.ty, 0, &x.dims));
                let lhs_axes = [&outer[..], &[ragged.lhs_ragged]].concat();
                let rhs_axes = [&plain.rhs_batch[..], &plain.rhs_contracting].concat();
                let (lhs, rhs) = (masked(lhs, &lhs_axes), masked(rhs, &rhs_axes[..lhs_axes.len()]));
                let product = self.dot(&plain, &lhs, &rhs, &Shape::new(shape.element, &shape.dims[1..]));
                self.with_element(total, 0, number, &product)
            }),
        }
    }

    /// `step` takes a group's number, its bounds and the result so far.
    fn for_each_group(
        &self,
        sizes: &Array,
        initial: Array,
        step: impl FnOnce(&Array, &Group, &Array) -> Array,
    ) -> Result<Array, Error> {
        let (sizes, last) = (self.converted(sizes, S32), sizes.rank() - 1);
        let first_start = self.filled(S32, 0, &sizes.dims[..last]);
        let mut results = self.count(0..sizes.dims[last], &[initial, first_start], |number, carried| {
            let start = carried[1].clone();
            let end = start.with(S32, [self.add(start.value(), self.element_at(&sizes, last, number).value())]);
            let group = Group { start, end };
            Ok(vec![step(number, &group, &carried[0]), group.end])
        })?;
        Ok(results.swap_remove(0))
    }

    /// `inside` where an element belongs to the group. `axes` are the outer dimensions and then the ragged one.
    fn within(&self, group: &Group, axes: &[usize], inside: &Array, outside: &Array) -> Array {
        let spread = |bound: &Array| self.broadcast(bound, &axes[..bound.rank()], &inside.dims).value();
        let position = self.iota(Affine::axis(axes[axes.len() - 1]), &inside.dims).value();
        let is_member = self.and(self.ge(position, spread(&group.start)), self.lt(position, spread(&group.end)));
        self.selected(is_member, inside, outside)
    }
}
