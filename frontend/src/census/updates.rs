//! Finds the arrays that are another array with a part replaced.
//!
//! Where a result is so made from the parameter that it was donated, the rest need be neither read nor written.

use cranelift_entity::{EntityRef, SecondaryMap};

use super::counters::Counters;
use super::flat::{ArrayId, Flat, LoopId, Origin};
use super::indexed::indexed_elements;
use crate::ir::kernel::Kernel;
use crate::ir::{Module, Op};

/// An array is `base`, with at least so many elements written.
#[derive(Clone, Copy)]
struct Update {
    base: ArrayId,
    written: u64,
}

pub struct Updates<'a> {
    flat: &'a Flat<'a>,
    counters: &'a Counters<'a>,
    updates: SecondaryMap<ArrayId, Option<Update>>,
    /// The parameter that each result was donated.
    donors: Vec<Option<ArrayId>>,
}

impl<'a> Updates<'a> {
    pub fn of(flat: &'a Flat<'a>, counters: &'a Counters<'a>, module: &Module) -> Updates<'a> {
        let mut donors = vec![None; flat.results.len()];
        for (result, parameter) in module.aliased_arrays() {
            donors[result] = Some(flat.parameters[parameter]);
        }
        let mut updates = Updates { flat, counters, updates: SecondaryMap::new(), donors };
        for id in flat.arrays.keys() {
            updates.updates[id] = updates.find(id);
        }
        updates
    }

    /// Whether a result is an update of the parameter whose memory it takes.
    pub fn is_in_place(&self, result: usize) -> bool {
        self.donors[result] == Some(self.update(self.flat.results[result]).base)
    }

    /// For each result.
    pub fn written_bytes(&self) -> Vec<u64> {
        let of_result = |(result, &id): (usize, &ArrayId)| {
            let Update { base, written } = self.update(id);
            let elements = match self.as_kernel_result(self.flat.unshaped(base)) {
                _ if self.is_in_place(result) => written,
                // A Pallas kernel may leave most of a result unwritten.
                Some((kernel, _, number)) => written.max(kernel.least_written[number]),
                None => self.flat.elements(id),
            };
            self.flat[id].shape.element.packed_bytes(elements)
        };
        self.flat.results.iter().enumerate().map(of_result).collect()
    }

    /// For a loop's variable that is only ever updated, the most elements that all its trips may replace.
    pub fn replaced_by_loop(&self, id: LoopId, variable: usize) -> Option<u64> {
        let variable = self.flat.loops[id].variables[variable];
        let update = self.updates[variable.next].filter(|update| update.base == variable.carried)?;
        Some(self.counters.trips(id).map_or(u64::MAX, |trips| update.written.saturating_mul(trips)))
    }

    /// Any array is itself, with nothing written.
    fn update(&self, id: ArrayId) -> Update {
        self.updates[id].unwrap_or(Update { base: id, written: 0 })
    }

    /// Two writes may fall on the same elements, so only the larger counts.
    fn written_over(&self, id: ArrayId, written: u64) -> Update {
        let earlier = self.update(id);
        Update { written: earlier.written.max(written).min(self.flat.elements(id)), ..earlier }
    }

    fn find(&self, id: ArrayId) -> Option<Update> {
        if let Some(update) = self.of_kernel(id) {
            return Some(update);
        }
        match &self.flat[id].origin {
            Origin::Computed { op: Op::DynamicUpdateSlice, operands, .. } => {
                Some(self.written_over(operands[0], self.flat.elements(operands[1])))
            }
            Origin::Computed { op: Op::Scatter(scatter), operands, .. } => {
                let (indices, updates) = (operands[operands.len() / 2], operands[operands.len() / 2 + 1]);
                let (target, moved) = (operands[0], self.flat.elements(updates));
                Some(self.written_over(
                    target,
                    indexed_elements(self.flat, indices, moved, target, scatter.index_vector_dim),
                ))
            }
            Origin::Computed { .. } => self.updates[self.flat.unshaped(id)],
            Origin::LoopResult { id, variable, .. } => self.of_loop(*id, *variable),
            Origin::Merged { branches, .. } => {
                let updates = || branches.iter().map(|branch| self.update(branch.1));
                let least = updates().min_by_key(|update| update.written)?;
                updates().all(|update| update.base == least.base).then_some(least)
            }
            Origin::Parameter | Origin::DependsOn(_) | Origin::Carried { .. } | Origin::LoopEnd(_) => None,
        }
    }

    /// The Pallas kernel that gives an array, its operands, and the array's number among its results.
    fn as_kernel_result(&self, id: ArrayId) -> Option<(&'a Kernel, &'a [ArrayId], usize)> {
        let first = if let Origin::DependsOn(arrays) = &self.flat[id].origin { *arrays.first()? } else { id };
        let (Op::Kernel(kernel), operands) = self.flat.computed(first)? else { return None };
        let number = id.index().checked_sub(first.index()).filter(|&number| number < kernel.least_written.len())?;
        Some((kernel, operands, number))
    }

    /// For a result of a Pallas kernel that starts as one of its operands.
    fn of_kernel(&self, id: ArrayId) -> Option<Update> {
        let (kernel, operands, number) = self.as_kernel_result(id)?;
        let &(_, operand) = kernel.aliases.iter().find(|alias| alias.0 == number)?;
        Some(self.written_over(operands[operand], kernel.least_written[number]))
    }

    fn of_loop(&self, id: LoopId, variable: usize) -> Option<Update> {
        let variable = self.flat.loops[id].variables[variable];
        let each_trip = Some(self.update(variable.next)).filter(|update| update.base == variable.carried)?;
        let Some(trips) = self.counters.trips(id) else { return Some(self.update(variable.initial)) };
        let Some((Op::DynamicUpdateSlice, &[_, slice, ref starts @ ..])) = self.flat.computed(variable.next) else {
            return Some(self.written_over(variable.initial, each_trip.written));
        };
        let moves_by_its_size = |(&start, &size): (&ArrayId, &usize)| {
            let start = self.counters.progression(start);
            start.is_some_and(|start| start.of_loop == Some(id) && start.step.unsigned_abs() >= size as u64)
        };
        if !starts.iter().zip(self.flat.dims(slice)).any(moves_by_its_size) {
            return Some(self.written_over(variable.initial, each_trip.written));
        }
        let swept = self.flat.elements(slice).saturating_mul(trips);
        let restacked = self.restacked(slice, starts, trips).filter(|_| swept == self.flat.elements(variable.next));
        Some(restacked.unwrap_or_else(|| self.written_over(variable.initial, swept)))
    }

    /// A scan gives each layer's cache in and out as slices of two stacks. Where a slice goes out to the place that it
    /// came from, the second stack is an update of the first.
    fn restacked(&self, slice: ArrayId, starts: &[ArrayId], trips: u64) -> Option<Update> {
        let update = self.update(slice);
        let (Op::DynamicSlice, &[stack, ref from @ ..]) = self.flat.computed(self.flat.unshaped(update.base))? else {
            return None;
        };
        let places = |starts: &[ArrayId]| -> Option<Vec<_>> {
            starts.iter().map(|&start| self.counters.progression(start)).collect()
        };
        (places(from)? == places(starts)?).then(|| self.written_over(stack, update.written.saturating_mul(trips)))
    }
}
