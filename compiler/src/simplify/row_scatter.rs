//! A scatter of whole rows, turned around: each row of the target looks for the updates that name it. That is work for
//! the vector unit, where a loop would wait out two DMAs for every update.
//!
//! Every array here has a first dimension that lists updates, and then the target's, with ones where it does not vary.

use tpuc_frontend::ir::{BinaryOp, Op, Scatter};
use tpuc_tensor::ElementType::*;

use super::Lowering;
use super::array::Array;
use super::movement::linear;
use super::reduction::Monoid;
use crate::Error;
use crate::graph::map::{Affine, Dims, Map, squeezed};
use crate::graph::{self, Value, vregs};

/// Rough cycles: for a kernel that waits for its DMAs, for a vreg's trip to or from HBM, and for one DMA of a gather.
const KERNEL: f64 = 600.0;
const TRIP: f64 = 9.0;
const GATHERED: f64 = 6.0;

#[derive(Clone, Copy)]
enum Method {
    /// A row takes the last update that names it, since there are no others or they are overwritten.
    Last,
    /// A row reduces all the updates, with the identity in place of those for other rows.
    Masked(BinaryOp),
    /// Each update first takes in the earlier ones for its row, and then a row takes the last.
    Chained(BinaryOp),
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

    fn cycles(&self, method: Method) -> f64 {
        let size = |dims: &[usize]| vregs(&squeezed(dims));
        let count = |dims: &[usize]| dims.iter().map(|&size| size as f64).product::<f64>();
        let gather = |rows: &[usize], dims: &[usize]| KERNEL + GATHERED * count(rows) + 3.0 * TRIP * size(dims);
        let (listed, target) = (self.slots[0], &self.by_element[1..]);
        let shared = 2.0 * (KERNEL + size(&self.by_row) + TRIP * size(target));
        let last = if listed > 1 { gather(&self.by_row[1..], target) } else { 0.0 };
        shared
            + match method {
                Method::Last => last,
                Method::Masked(_) => 2.0 * size(&self.by_element),
                Method::Chained(_) => {
                    let round = 3.0 * KERNEL + 2.0 * gather(&self.slots, &self.updates);
                    last + 2.0 * listed as f64 * size(&self.slots) + f64::from(listed.ilog2()) / 2.0 * round
                }
            }
    }
}

impl Lowering<'_> {
    /// Gives nothing unless the windows are whole rows, and this is quicker than a loop over all `count` of them.
    pub fn scatter_rows(
        &self,
        scatter: &Scatter,
        [target, indices, update]: [&Array; 3],
        window: &[usize],
        count: usize,
    ) -> Result<Option<Array>, Error> {
        let shapes = Shapes::of(scatter, &target.dims, count);
        let are_rows = (0..window.len()).all(|axis| window[axis] * shapes.slots[axis + 1] == shapes.updates[axis + 1]);
        let combiner = &self.module[scatter.combiner];
        let methods = match self.plain_op(scatter.combiner) {
            _ if shapes.slots[0] == 1 || combiner[combiner.root].op == Op::Parameter(1) => vec![Method::Last],
            Some(op) => vec![Method::Masked(op), Method::Chained(op)],
            None => Vec::new(),
        };
        let quickest = methods.into_iter().min_by(|&a, &b| shapes.cycles(a).total_cmp(&shapes.cycles(b)));
        let Some(method) = quickest.filter(|&method| are_rows && shapes.cycles(method) < 2.0 * KERNEL * count as f64)
        else {
            return Ok(None);
        };

        let (mut slots, update) = self.listed(scatter, indices, update, &shapes);
        let indexed = scatter.scatter_dims_to_operand_dims.iter().map(|axis| axis + 1);
        if let Method::Chained(_) = method {
            let limit = indexed.clone().map(|axis| shapes.by_row[axis]).product::<usize>() - 1;
            slots.planes[0] =
                self.node_of(graph::Op::Indices { limit }, S32, &self.dims(slots.value()), &[slots.value()]);
        }
        let row = linear(indexed, &shapes.by_row);
        let names = |dims: &[usize]| self.eq(self.spread(&slots, dims).value(), self.iota(row.clone(), dims).value());
        let last = self.last_where(names(&shapes.by_row), &shapes.by_row);
        let taken_in = |monoid: &Monoid, total: Array| {
            self.concluded(monoid, vec![total], std::slice::from_ref(target)).swap_remove(0)
        };
        let changed = match method {
            Method::Last => {
                let arguments = [target.clone(), self.rows_at(&update, &last, &target.dims)];
                self.mapped(&self.scalar_function(scatter.combiner)?, &arguments).swap_remove(0)
            }
            Method::Masked(op) => {
                let (monoid, dims) = (self.plain_monoid(op, target.ty), &shapes.by_element);
                let offered = self.lifted(&monoid, &[self.spread(&update, dims)]).swap_remove(0);
                let masked = self.selected(names(dims), &offered, &self.spread(&monoid.identity[0], dims));
                taken_in(&monoid, self.folded(&monoid, &[masked], &[0]).swap_remove(0))
            }
            Method::Chained(op) => {
                let monoid = self.plain_monoid(op, target.ty);
                taken_in(&monoid, self.rows_at(&self.running_totals(&monoid, &slots, update)?, &last, &target.dims))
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

    /// Each update is linked to the one before it for the same row. A round takes in what a link points to, and doubles
    /// the link, so the rounds are the logarithm of the most updates that any row gets.
    fn running_totals(&self, monoid: &Monoid, slots: &Array, update: Array) -> Result<Array, Error> {
        let pairs = [&slots.dims[..1], &slots.dims].concat();
        let along = |axis: usize| {
            let axes: Dims = [axis].into_iter().chain(2..pairs.len()).collect();
            (self.broadcast(slots, &axes, &pairs).value(), self.iota(Affine::axis(axis), &pairs).value())
        };
        let (earlier, later) = (along(0), along(1));
        let links = self.last_where(self.and(self.eq(earlier.0, later.0), self.lt(earlier.1, later.1)), &pairs);
        let state = [links, self.lifted(monoid, &[update]).swap_remove(0)];
        let state = self.repeat(&state, |state| {
            let (links, totals) = (&state[0], &state[1]);
            let followed = |array: &Array| self.rows_at(array, links, &array.dims);
            let where_linked = |changed: &Array, array: &Array| {
                self.selected(self.ge(self.spread(links, &array.dims).value(), 0), changed, array)
            };
            let combined = self.mapped(&monoid.combine, &[followed(totals), totals.clone()]);
            let furthest = self.folded_by(BinaryOp::Maximum, links, &Vec::from_iter(0..links.rank()));
            let next = vec![where_linked(&followed(links), links), where_linked(&combined[0], totals)];
            Ok((self.ge(furthest.value(), 0), next))
        })?;
        Ok(state[1].clone())
    }
}
