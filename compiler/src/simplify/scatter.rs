//! Scatter takes the quickest of three ways that applies.
//!
//! | Way | For | Time |
//! |---|---|---|
//! | `row_scatter` | Few rows, or one update for each | Updates times rows, on the vector unit |
//! | `batch_scatter` | Windows that coincide or do not meet | A few cycles an update |
//! | A loop, here | All others: windows that may overlap in part, 64-bit elements, and targets that depend on each other | Two DMAs' latencies an update |
//!
//! The loop's windows go in order, so those that overlap combine as they would in a plain loop. One that does not fit is
//! dropped: it writes back what it read.

use itertools::Itertools;
use tpuc_frontend::ir::Scatter;
use tpuc_tensor::ElementType::*;

use super::array::Array;
use super::batch_scatter::SlotScatter;
use super::elementwise::ScalarFunction;
use super::{Arrays, Lowering};
use crate::Error;
use crate::graph::Value;
use crate::graph::map::{Affine, Dims, picked};

// Rough figures, which serve only to choose among the three ways.
/// For a kernel that waits for its first and last DMAs.
pub const KERNEL_CYCLES: f64 = 600.0;
/// For a vreg's trip to or from HBM.
pub const TRIP_CYCLES: f64 = 9.0;
/// For each of the many small DMAs of a gather or an update.
pub const DMA_CYCLES: f64 = 6.0;

/// A scatter's updates, as one list.
pub struct Windows {
    /// The size of a window along each dimension of the targets.
    pub dims: Dims,
    /// For each target, its windows one after another.
    pub updates: Arrays,
    /// For each dimension, where each window starts, unless all start at 0.
    pub starts: Vec<Option<Array>>,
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
        if let [target] = targets {
            let by_slots = SlotScatter::of(self, target, &windows, &combiner);
            let by_a_loop = 2.0 * KERNEL_CYCLES * count as f64;
            let most_cycles = by_slots.as_ref().map_or(by_a_loop, SlotScatter::cycles);
            if let Some(scattered) =
                self.scatter_rows(scatter, [target, indices, &updates[0]], &windows.dims, most_cycles)?
            {
                return Ok(vec![scattered]);
            }
            if let Some(by_slots) = by_slots {
                return Ok(vec![by_slots.scattered()?]);
            }
        } else if let Some(scattered) = self.scattered_apart(targets, &windows, &combiner)? {
            return Ok(scattered);
        }
        let apply = |number: &Array, targets: &[Array]| Ok(self.with_window(targets, &windows, number, &combiner));
        if count == 1 { apply(&self.filled(S32, 0, &[]), targets) } else { self.count(0..count, targets, apply) }
    }

    /// Several targets as a scatter each, if none of them depends on another.
    fn scattered_apart(
        &self,
        targets: &[Array],
        windows: &Windows,
        combiner: &ScalarFunction,
    ) -> Result<Option<Arrays>, Error> {
        let mut scattered = Vec::new();
        for (number, (target, updates)) in targets.iter().zip(&windows.updates).enumerate() {
            let Some(combiner) = combiner.for_one_of(targets, number) else { return Ok(None) };
            let windows =
                Windows { dims: windows.dims.clone(), updates: vec![updates.clone()], starts: windows.starts.clone() };
            let Some(by_slots) = SlotScatter::of(self, target, &windows, &combiner) else { return Ok(None) };
            scattered.push(by_slots.scattered()?);
        }
        Ok(Some(scattered))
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

    /// Whether windows with these starts lie within the target.
    pub fn windows_fit(&self, target: &Array, windows: &Windows, starts: &[Option<Array>]) -> Value {
        let fits = |(dimension, start): (usize, &Option<Array>)| {
            let positions = (target.dims[dimension] - windows.dims[dimension] + 1) as u32;
            // Without its sign, a negative start is too large.
            Some(self.lt(self.reinterpret(start.as_ref()?.value(), U32), positions))
        };
        let along_each = starts.iter().enumerate().filter_map(fits);
        along_each.reduce(|a, b| self.and(a, b)).unwrap_or_else(|| self.splat(Pred, 1, &[]))
    }

    /// How often an array crosses HBM if all of it is changed. One that is a constant fill is not read, and would have had to be
    /// written anyway.
    pub fn trips_to_change(&self, target: &Array) -> f64 {
        if self.constant(target.value()).is_some() { 0.0 } else { 2.0 }
    }

    /// The targets with one window combined into them. `number` is a scalar.
    fn with_window(&self, targets: &[Array], windows: &Windows, number: &Array, combiner: &ScalarFunction) -> Arrays {
        let starts = windows.starts.iter().map(|list| Some(self.element_at(list.as_ref()?, 0, number))).collect_vec();
        let fits =
            self.spread(&number.with(Pred, [self.windows_fit(&targets[0], windows, &starts)]), &windows.dims).value();
        let starts: Arrays =
            starts.into_iter().map(|start| start.unwrap_or_else(|| self.filled(S32, 0, &[]))).collect();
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
