//! A scatter of whole rows, turned around: each row of the target looks for the updates that name it. That is work for
//! the vector unit, which needs no DMA and fuses with its neighbours.
//!
//! Every array here has a first dimension that lists updates, and then the target's, with ones where it does not vary.

use tpuc_frontend::ir::{BinaryOp, Op, Scatter};
use tpuc_tensor::ElementType::*;

use super::Lowering;
use super::array::Array;
use super::movement::linear;
use super::scatter::{DMA_CYCLES, KERNEL_CYCLES, TRIP_CYCLES};
use crate::Error;
use crate::graph::map::{Affine, Dims, Map, squeezed};
use crate::graph::{Value, vregs};

#[derive(Clone, Copy)]
enum Method {
    /// A row takes the last update that names it, since there are no others or they are overwritten.
    Last,
    /// A row reduces all the updates, with the identity in place of those for other rows.
    Masked(BinaryOp),
}

struct Shapes {
    /// Of the number of the row that each update names.
    slots: Dims,
    updates: Dims,
    /// Of a comparison between each update and each row, and between each update and each element.
    by_row: Dims,
    by_element: Dims,
}

impl Shapes {
    fn of(scatter: &Scatter, target: &[usize], count: usize) -> Shapes {
        let is_batch = |axis: &usize| scatter.input_batching_dims.contains(axis);
        let is_indexed = |axis: &usize| scatter.scatter_dims_to_operand_dims.contains(axis);
        let listed = count / scatter.input_batching_dims.iter().map(|&axis| target[axis]).product::<usize>();
        let with = |varies: &dyn Fn(&usize) -> bool| {
            let sizes = (0..target.len()).map(|axis| if varies(&axis) { target[axis] } else { 1 });
            [listed].into_iter().chain(sizes).collect()
        };
        Shapes {
            slots: with(&is_batch),
            updates: with(&|axis| !is_indexed(axis)),
            by_row: with(&|axis| is_batch(axis) || is_indexed(axis)),
            by_element: with(&|_| true),
        }
    }

    /// The target crosses HBM so many times.
    fn cycles(&self, method: Method, trips: f64) -> f64 {
        let size = |dims: &[usize]| vregs(&squeezed(dims));
        let (listed, target) = (self.slots[0], &self.by_element[1..]);
        let rows: f64 = self.by_row[1..].iter().map(|&size| size as f64).product();
        let own = match method {
            Method::Last if listed == 1 => 0.0,
            Method::Last => 2.0 * KERNEL_CYCLES + DMA_CYCLES * rows + 3.0 * TRIP_CYCLES * size(target),
            Method::Masked(_) => 2.0 * size(&self.by_element),
        };
        // A fill that is changed by selects alone need never be written.
        let saved = if trips == 0.0 && listed == 1 { 2.0 * TRIP_CYCLES * size(target) } else { 0.0 };
        KERNEL_CYCLES + 2.0 * size(&self.by_row) + trips * TRIP_CYCLES * size(target) + own - saved
    }
}

impl Lowering<'_> {
    /// Gives nothing unless the windows are whole rows, and this takes less than `most_cycles`.
    pub fn scatter_rows(
        &self,
        scatter: &Scatter,
        [target, indices, update]: [&Array; 3],
        window: &[usize],
        most_cycles: f64,
    ) -> Result<Option<Array>, Error> {
        let count = update.dims.iter().product::<usize>() / window.iter().product::<usize>();
        let shapes = Shapes::of(scatter, &target.dims, count);
        let are_rows = (0..window.len()).all(|axis| window[axis] * shapes.slots[axis + 1] == shapes.updates[axis + 1]);
        let combiner = &self.module[scatter.combiner];
        let overwrites = shapes.slots[0] == 1 || combiner[combiner.root].op == Op::Parameter(1);
        let method = if overwrites { Some(Method::Last) } else { self.plain_op(scatter.combiner).map(Method::Masked) };
        let pays = |&method: &Method| are_rows && shapes.cycles(method, self.trips_to_change(target)) < most_cycles;
        let Some(method) = method.filter(pays) else { return Ok(None) };

        let (slots, update) = self.listed(scatter, indices, update, &shapes);
        let indexed = scatter.scatter_dims_to_operand_dims.iter().map(|axis| axis + 1);
        let row = linear(indexed, &shapes.by_row);
        let names = |dims: &[usize]| self.eq(self.spread(&slots, dims).value(), self.iota(row.clone(), dims).value());
        let last = self.last_where(names(&shapes.by_row), &shapes.by_row);
        let changed = match method {
            Method::Last => {
                let arguments = [target.clone(), self.rows_at(&update, &last, &target.dims)];
                self.mapped(&self.scalar_function(scatter.combiner)?, &arguments).swap_remove(0)
            }
            Method::Masked(op) => {
                let (monoid, dims) = (self.plain_monoid(op, target.ty), &shapes.by_element);
                let offered = self.lifted(&monoid, &[self.spread(&update, dims)]).swap_remove(0);
                let masked = self.selected(names(dims), &offered, &self.spread(&monoid.identity[0], dims));
                self.concluded(&monoid, self.folded(&monoid, &[masked], &[0]), std::slice::from_ref(target))
                    .swap_remove(0)
            }
        };
        Ok(Some(self.selected(self.ge(self.spread(&last, &target.dims).value(), 0), &changed, target)))
    }

    /// The number of the row that each update names, or -1 if it is out of range; and the updates.
    fn listed(&self, scatter: &Scatter, indices: &Array, update: &Array, shapes: &Shapes) -> (Array, Array) {
        let rank = shapes.slots.len() - 1;
        // Dimensions of the indices are counted without the one that holds the index vectors.
        let paired = |axis: usize| {
            let pair = scatter.input_batching_dims.iter().position(|&at| at == axis)?;
            let of_indices = scatter.scatter_indices_batching_dims[pair];
            Some(of_indices - usize::from(of_indices > scatter.index_vector_dim))
        };
        let batch_axes: Dims = (0..update.rank()).filter(|axis| !scatter.update_window_dims.contains(axis)).collect();
        let batches: Dims = (0..rank).filter_map(paired).collect();
        let listing: Dims = (0..batch_axes.len()).filter(|axis| !batches.contains(axis)).collect();

        let (mut slot, mut fits) = (self.filled(S32, 0, &shapes.slots), self.filled(Pred, 1, &shapes.slots).value());
        for (component, &axis) in scatter.scatter_dims_to_operand_dims.iter().enumerate() {
            let starts = self.index_component(indices, scatter.index_vector_dim, component);
            let starts = self.reshaped(&self.arranged(&starts, &[&listing[..], &batches].concat()), &shapes.slots);
            let (start, size) = (self.index_word(&starts), shapes.by_row[axis + 1] as u32);
            fits = self.and(fits, self.lt(self.reinterpret(start, U32), size));
            slot.planes[0] = self.add(self.mul(slot.value(), size), start);
        }

        let mut window_axes = scatter.update_window_dims.iter().copied();
        let kept = (0..rank).filter(|axis| !scatter.inserted_window_dims.contains(axis));
        let kept = kept.filter_map(|axis| paired(axis).map(|at| batch_axes[at]).or_else(|| window_axes.next()));
        let order: Dims = listing.iter().map(|&at| batch_axes[at]).chain(kept).collect();
        let update = self.reshaped(&self.arranged(update, &order), &shapes.updates);
        (slot.with(S32, [self.select(fits, slot.value(), -1)]), update)
    }

    /// The last position along the first dimension at which something holds, or -1.
    fn last_where(&self, holds: Value, dims: &[usize]) -> Array {
        let positions = self.iota(Affine::axis(0), dims);
        self.folded_by(BinaryOp::Maximum, &positions.with(S32, [self.select(holds, positions.value(), -1)]), &[0])
    }

    /// `list[positions[i], i]`, where the list's further dimensions are the last of `dims`.
    fn rows_at(&self, list: &Array, positions: &Array, dims: &[usize]) -> Array {
        let further = (dims.len() + 1 - list.rank()..dims.len()).map(Affine::axis);
        let map = [Affine::constant(0)].into_iter().chain(further).collect();
        self.gathered(list, map, dims, [(0, positions.clone(), Map::identity(dims.len()))].into_iter())
    }
}
