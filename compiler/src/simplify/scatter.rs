//! Scatter, as a loop that applies one window after another in place, unless it is quicker by rows.
//!
//! The windows go in order, so those that overlap combine as they would in a plain loop. One that does not fit is
//! dropped: it writes back what it read.

use tpuc_frontend::ir::Scatter;
use tpuc_tensor::ElementType::*;

use super::array::Array;
use super::elementwise::ScalarFunction;
use super::{Arrays, Lowering};
use crate::Error;
use crate::graph::map::{Affine, Dims, picked};

/// A scatter's updates, as one list.
struct Windows {
    /// The size of a window along each dimension of the targets.
    dims: Dims,
    /// For each target, its windows one after another.
    updates: Arrays,
    /// For each dimension, where each window starts, unless all start at 0.
    starts: Vec<Option<Array>>,
}

fn window_dims(scatter: &Scatter, target_rank: usize, update_dims: &[usize]) -> Dims {
    let mut sizes = scatter.update_window_dims.iter().map(|&axis| update_dims[axis]);
    let is_single = |dimension| {
        scatter.inserted_window_dims.contains(&dimension) || scatter.input_batching_dims.contains(&dimension)
    };
    (0..target_rank).map(|dimension| if is_single(dimension) { 1 } else { sizes.next().unwrap_or(1) }).collect()
}

impl Lowering<'_> {
    pub fn scatter(
        &self,
        scatter: &Scatter,
        targets: &[Array],
        indices: &Array,
        updates: &[Array],
    ) -> Result<Arrays, Error> {
        if targets[0].is_empty() || updates[0].is_empty() {
            return Ok(targets.to_vec());
        }
        let combiner = self.scalar_function(scatter.combiner)?;
        let batch_axes: Vec<usize> =
            (0..updates[0].rank()).filter(|axis| !scatter.update_window_dims.contains(axis)).collect();
        let batch_dims = picked(&updates[0].dims, batch_axes.iter().copied());
        let count: usize = batch_dims.iter().product();
        let dims = window_dims(scatter, targets[0].rank(), &updates[0].dims);
        if let [target] = targets
            && let Some(scattered) = self.scatter_rows(scatter, [target, indices, &updates[0]], &dims, count)?
        {
            return Ok(vec![scattered]);
        }

        let order = [&batch_axes[..], &scatter.update_window_dims].concat();
        let listed_dims = [&[count], &dims[..]].concat();
        let listed = |update: &Array| self.reshaped(&self.arranged(update, &order), &listed_dims);
        let listed_starts = |dimension: usize| {
            let starts = self.window_starts(scatter, indices, dimension, &batch_dims)?;
            Some(self.reshaped(&starts, &[count]))
        };
        let windows = Windows {
            updates: updates.iter().map(listed).collect(),
            starts: (0..dims.len()).map(listed_starts).collect(),
            dims,
        };
        let apply = |number: &Array, targets: &[Array]| Ok(self.with_window(targets, &windows, number, &combiner));
        if count == 1 { apply(&self.filled(S32, 0, &[]), targets) } else { self.count(0..count, targets, apply) }
    }

    /// Where each window starts along a dimension, if an index or its place in the batch says.
    fn window_starts(&self, scatter: &Scatter, indices: &Array, dimension: usize, batch: &[usize]) -> Option<Array> {
        let position = |dimensions: &[usize]| dimensions.iter().position(|&at| at == dimension);
        if let Some(component) = position(&scatter.scatter_dims_to_operand_dims) {
            let starts = self.index_component(indices, scatter.index_vector_dim, component);
            return Some(starts.with(S32, [self.index_word(&starts)]));
        }
        let of_indices = scatter.scatter_indices_batching_dims[position(&scatter.input_batching_dims)?];
        let batch_axis = of_indices - usize::from(of_indices > scatter.index_vector_dim);
        Some(self.iota(Affine::axis(batch_axis), batch))
    }

    /// The targets with one window combined into them. `number` is a scalar.
    fn with_window(&self, targets: &[Array], windows: &Windows, number: &Array, combiner: &ScalarFunction) -> Arrays {
        let start = |list: &Option<Array>| match list {
            Some(list) => self.element_at(list, 0, number),
            None => self.filled(S32, 0, &[]),
        };
        let starts: Arrays = windows.starts.iter().map(start).collect();
        let mut fits = self.splat(Pred, 1, &[]);
        for (dimension, start) in starts.iter().enumerate() {
            let positions = (targets[0].dims[dimension] - windows.dims[dimension] + 1) as u32;
            // Without its sign, a negative start is too large.
            fits = self.and(fits, self.lt(self.reinterpret(start.value(), U32), positions));
        }
        let fits = self.spread(&number.with(Pred, [fits]), &windows.dims).value();

        let present: Arrays = targets.iter().map(|target| self.dynamic_slice(target, &starts, &windows.dims)).collect();
        let arriving = windows.updates.iter().map(|updates| self.element_at(updates, 0, number));
        let combined = self.mapped(combiner, &present.iter().cloned().chain(arriving).collect::<Arrays>());
        let updated = |at: usize| {
            let window = self.selected(fits, &combined[at], &present[at]);
            self.dynamic_update(&targets[at], &window, &starts)
        };
        (0..targets.len()).map(updated).collect()
    }
}
