//! Ragged dots, as one plain dot for each group.

use tpuc_tensor::{ElementType, Shape, Tensor, View};

use super::contraction;
use crate::ir::axes::other_axes;
use crate::ir::{RaggedDot, RaggedMode};

pub fn dot(lhs: &Tensor, rhs: &Tensor, sizes: &Tensor, ragged: &RaggedDot, result: &Shape) -> Tensor {
    let plain = ragged.dot_of_a_group();
    let groups = sizes.shape().dims[sizes.shape().rank() - 1];
    let outer = ragged.outer_dimensions();
    let mut total = Tensor::zeros(result.clone());
    match ragged.mode {
        RaggedMode::Batch => return contraction::dot(lhs, rhs, &plain, result),
        _ if lhs.shape().element_count() == 0 || rhs.shape().element_count() == 0 => {}
        RaggedMode::NonContracting { rhs_group } => {
            // The result starts with the outer dimensions, and the ragged one follows them.
            let leading: Vec<usize> = (0..=outer.len()).collect();
            let membership = groups_along(result, &leading, sizes);
            for group in 0..groups {
                let weights = rhs.read(&slice_at(rhs.shape(), rhs_group, group));
                let product = contraction::dot(lhs, &weights, &plain, result);
                total = where_member(&membership, group, &product, &total);
            }
        }
        RaggedMode::Contracting => {
            let lhs_axes = [&outer[..], &[ragged.lhs_ragged]].concat();
            let rhs_axes = [&plain.rhs_batch[..], &plain.rhs_contracting].concat();
            let lhs_membership = groups_along(lhs.shape(), &lhs_axes, sizes);
            let rhs_membership = groups_along(rhs.shape(), &rhs_axes[..lhs_axes.len()], sizes);
            let one_group = Shape::new(result.element, &result.dims[1..]);
            for group in 0..groups {
                let lhs = where_member(&lhs_membership, group, lhs, &Tensor::zeros(lhs.shape().clone()));
                let rhs = where_member(&rhs_membership, group, rhs, &Tensor::zeros(rhs.shape().clone()));
                let product = contraction::dot(&lhs, &rhs, &plain, &one_group);
                total.write(&slice_at(result, 0, group), &product, &View::of(&one_group));
            }
        }
    }
    total
}

/// Which groups the elements of an array belong to.
struct Membership {
    /// For each element, its position along the ragged dimension, and the row of the sizes that applies to it.
    places: Vec<(i32, usize)>,
    /// For each row of the sizes, zero and then where each group ends.
    bounds: Vec<Vec<i32>>,
}

/// `axes` are the array's outer dimensions and then its ragged one. Sizes are added up as s32.
fn groups_along(shape: &Shape, axes: &[usize], sizes: &Tensor) -> Membership {
    let Shape { element, dims, .. } = sizes.shape();
    let (outer, groups) = (&axes[..dims.len() - 1], dims[dims.len() - 1]);
    let place = |index: usize| {
        let coordinates = super::window::coordinates(&shape.dims, index);
        let row = outer.iter().fold(0, |row, &axis| row * shape.dims[axis] + coordinates[axis]);
        (coordinates[axes[axes.len() - 1]] as i32, row)
    };
    let bounds_of_row = |row: usize| {
        let mut bounds = vec![0i32];
        for group in 0..groups {
            let size = super::scalar::convert(*element, ElementType::S32, sizes.bits_at(row * groups + group));
            let length = shape.dims[axes[axes.len() - 1]] as i32;
            bounds.push(bounds[group].saturating_add((size as i32).clamp(0, length)));
        }
        bounds
    };
    let rows = dims[..dims.len() - 1].iter().product();
    Membership {
        places: (0..shape.element_count()).map(place).collect(),
        bounds: (0..rows).map(bounds_of_row).collect(),
    }
}

fn where_member(membership: &Membership, group: usize, inside: &Tensor, outside: &Tensor) -> Tensor {
    Tensor::from_bits(inside.shape().clone(), |index| {
        let (position, row) = membership.places[index];
        let bounds = &membership.bounds[row];
        let is_member = (bounds[group]..bounds[group + 1]).contains(&position);
        if is_member { inside.bits_at(index) } else { outside.bits_at(index) }
    })
}

/// One position of a dimension, which goes.
fn slice_at(shape: &Shape, axis: usize, position: usize) -> View {
    View::of(shape).narrow(axis, position, 1, 1).select(&other_axes(shape.rank(), &[axis]))
}
