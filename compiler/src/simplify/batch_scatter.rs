//! A scatter whose windows either coincide or do not meet, in time linear in the updates.
//!
//! Each place that a window can take is a *slot*. A target that fits in VMEM is changed there, one update after another.
//! A larger one stays in HBM, and is taken in batches: the slots of a batch are gathered, each update is combined into the
//! first copy of its slot, and those copies are written back. Either way, the updates of one slot keep their order.

use std::sync::Arc;

use itertools::Itertools;
use tpuc_frontend::ir::BinaryOp;
use tpuc_isa::LANES;
use tpuc_tensor::ElementType::*;

use super::Lowering;
use super::array::{Array, each};
use super::elementwise::ScalarFunction;
use super::movement::core_map;
use super::scatter::{DMA_CYCLES, KERNEL_CYCLES, TRIP_CYCLES, Windows};
use crate::Error;
use crate::graph::formula::Term;
use crate::graph::map::{Affine, Map, picked, squeezed};
use crate::graph::{Op, Placement, Start, Value, packing, vregs};

/// Finding the repeats in a batch takes time with the square of its length: at this one, two cycles an update.
const LONGEST_BATCH: usize = 2048;
/// A kernel holds several copies of the rows, within a block of at most 2^15.
const MOST_ROWS: usize = 1 << 14;
const COPIES_OF_THE_ROWS: usize = 8;
/// Roughly, to combine one update into its row in VMEM.
const COMBINING_CYCLES: f64 = 5.0;

/// A scatter into one target, whose windows are 1 long in each dimension along which they move.
pub struct SlotScatter<'a> {
    lowering: &'a Lowering<'a>,
    target: &'a Array,
    windows: &'a Windows,
    combiner: &'a ScalarFunction,
    /// The dimensions along which windows move.
    moving: Vec<usize>,
}

/// Some updates, listed along their first dimension.
struct Updates {
    /// -1 for those that are left out.
    slots: Array,
    values: Array,
    /// Where an update is for a part of its slot: two arrays like the values, which are equal in that part.
    hits: Option<[Array; 2]>,
}

impl<'a> SlotScatter<'a> {
    pub fn of(
        lowering: &'a Lowering,
        target: &'a Array,
        windows: &'a Windows,
        combiner: &'a ScalarFunction,
    ) -> Option<Self> {
        let moves = |&at: &usize| windows.starts[at].is_some() && windows.dims[at] < target.dims[at];
        let moving = (0..target.rank()).filter(moves).collect_vec();
        let this = SlotScatter { lowering, target, windows, combiner, moving };
        let is_possible = target.planes.len() == 1
            && this.count() > 1
            && this.moving.iter().all(|&at| windows.dims[at] == 1)
            && (2..i32::MAX as usize).contains(&this.slots());
        is_possible.then_some(this)
    }

    pub fn cycles(&self) -> f64 {
        self.cycles_in_vmem().unwrap_or(f64::INFINITY).min(self.cycles_in_batches())
    }

    pub fn scattered(&self) -> Result<Array, Error> {
        if self.cycles() < self.cycles_in_batches() { Ok(self.in_vmem()) } else { self.in_batches() }
    }

    fn count(&self) -> usize {
        self.windows.updates[0].dims[0]
    }

    fn slots(&self) -> usize {
        self.moving.iter().map(|&at| self.target.dims[at]).product()
    }

    fn width(&self) -> usize {
        self.windows.dims.iter().product()
    }

    fn most_rows(&self) -> usize {
        (self.lowering.target.vmem_rows() as usize / COPIES_OF_THE_ROWS).min(MOST_ROWS)
    }

    fn overwrites(&self) -> bool {
        let formula = &self.combiner.formula;
        formula.terms[formula.outputs[0]].1 == Term::Input(1)
    }

    fn cycles_in_vmem(&self) -> Option<f64> {
        let rows = if self.width() == 1 { self.slots().div_ceil(LANES) } else { self.slots() };
        let are_windows_whole = self.slots() * self.width() == self.target.dims.iter().product::<usize>();
        let moving_it = self.lowering.trips_to_change(self.target) * TRIP_CYCLES * vregs(&squeezed(&self.target.dims));
        (are_windows_whole && rows <= self.most_rows())
            .then(|| 2.0 * KERNEL_CYCLES + moving_it + COMBINING_CYCLES * self.count() as f64)
    }

    fn cycles_in_batches(&self) -> f64 {
        // Overwriting takes a kernel to find the repeats, and one to write. Combining must read the slots as well.
        let (kernels, each) =
            if self.overwrites() { (2.0, DMA_CYCLES) } else { (5.0, COMBINING_CYCLES + 2.0 * DMA_CYCLES) };
        kernels * KERNEL_CYCLES * self.count().div_ceil(LONGEST_BATCH) as f64 + each * self.count() as f64
    }

    /// The slot of each update, or -1 if its window does not fit. A slot is `units` long in the moving dimensions.
    fn slot_numbers(&self, units: &[usize]) -> Array {
        let (graph, list) = (self.lowering, [self.count()]);
        let mut slots = graph.filled(S32, 0, &list);
        for (number, (&at, &unit)) in self.moving.iter().zip(units).enumerate() {
            let start = self.windows.starts[at].as_ref().expect("a moving dimension has starts").value();
            let outer = graph.mul(slots.value(), (self.target.dims[at] / unit) as u32);
            let own = graph.shr(start, unit.ilog2());
            slots.planes[0] = if number == 0 { own } else { graph.add(outer, own) };
        }
        let fits = graph.windows_fit(self.target, self.windows, &self.windows.starts);
        slots.with(S32, [graph.select(fits, slots.value(), -1)])
    }

    fn in_vmem(&self) -> Array {
        let (graph, target) = (self.lowering, self.target);
        let others = (0..target.rank()).filter(|at| !self.moving.contains(at));
        let order = self.moving.iter().copied().chain(others).collect_vec();
        let arranged = graph.arranged(target, &order);
        let slots = self.slot_numbers(&vec![1; self.moving.len()]);
        let updates = Updates { slots, values: self.windows.updates[0].clone(), hits: None };
        let changed = self.combined(&graph.reshaped(&arranged, &[self.slots(), self.width()]), &updates);
        graph.broadcast(&graph.reshaped(&changed, &arranged.dims), &order, &target.dims)
    }

    /// An array of slots, listed along its first dimension, with each update combined into its own.
    fn combined(&self, array: &Array, updates: &Updates) -> Array {
        let (graph, count, slots) = (self.lowering, updates.slots.dims[0], array.dims[0]);
        let width = array.dims[1..].iter().product();
        if width == 1 {
            return self.combined_elements(array, updates);
        }
        let flat = |x: &Array| graph.reshaped(x, &[count, width]);
        let operands = [&updates.values].into_iter().chain(updates.hits.iter().flatten()).map(flat).collect_vec();
        let types = [array.ty].into_iter().chain(operands.iter().map(|operand| operand.ty)).collect_vec();
        let formula = graph.traced(&types, |x| Ok(vec![self.combine(&x[0], &x[1], x[2..].try_into().ok())]));
        let inputs = [graph.reshaped(array, &[slots, width]), updates.slots.clone()].into_iter().chain(operands);
        let inputs = inputs.map(|input| input.value()).collect_vec();
        let op = Op::Scatter(Arc::new(formula.expect("a combiner is elementwise").formula));
        let changed =
            graph.array(array.ty, &[slots, width], |_, ty, dims| graph.node_of(op.clone(), ty, dims, &inputs));
        graph.reshaped(&changed, &array.dims)
    }

    /// Single elements lie 128 to a row, and an update hits one lane of its row.
    fn combined_elements(&self, array: &Array, updates: &Updates) -> Array {
        let (graph, count, slots) = (self.lowering, updates.slots.dims[0], array.dims[0]);
        let (rows, dims) = (slots.div_ceil(LANES).max(2), [count, LANES]);
        let padded = graph.lengthened(&graph.reshaped(array, &[slots]), 0, rows * LANES, None);
        let of_slots = |value: Value| updates.slots.with(S32, [value]);
        let lanes = graph.spread(&of_slots(graph.and(updates.slots.value(), LANES as u32 - 1)), &dims);
        let by_rows = Updates {
            slots: of_slots(graph.sar(updates.slots.value(), LANES.ilog2())),
            values: graph.spread(&graph.reshaped(&updates.values, &[count]), &dims),
            hits: Some([lanes, graph.iota(Affine::axis(1), &dims)]),
        };
        let changed = self.combined(&graph.reshaped(&padded, &[rows, LANES]), &by_rows);
        graph.reshaped(&graph.range(&graph.reshaped(&changed, &padded.dims), 0, 0, slots), &array.dims)
    }

    fn combine(&self, present: &Array, update: &Array, hits: Option<&[Array; 2]>) -> Array {
        let graph = self.lowering;
        let combined = graph.mapped(self.combiner, &[present.clone(), update.clone()]).swap_remove(0);
        hits.map_or(combined.clone(), |[a, b]| graph.selected(graph.eq(a.value(), b.value()), &combined, present))
    }

    /// A DMA moves whole words, so where the windows move along rows that share words, a slot is all of those rows.
    fn units(&self) -> Vec<usize> {
        let (dims, per_word) = (&self.target.dims, packing(self.lowering.ty(self.target.value())));
        let long = (0..dims.len()).filter(|&at| dims[at] > 1).collect_vec();
        let packed = long.iter().rev().tuples().next().filter(|&(&lanes, &rows)| {
            self.windows.dims[lanes] > 1 && dims[rows].is_multiple_of(per_word) && dims[rows] > per_word
        });
        self.moving.iter().map(|at| if packed.is_some_and(|(_, rows)| rows == at) { per_word } else { 1 }).collect()
    }

    fn in_batches(&self) -> Result<Array, Error> {
        let (graph, count, units) = (self.lowering, self.count(), self.units());
        let mut slots = self.slot_numbers(&units);
        // Which updates are written depends on which slots repeat. So a timing-only run makes up the slots, and works out
        // the places to write from those.
        let limit = self.slots() / units.iter().product::<usize>() - 1;
        slots.planes[0] = graph.node_of(Op::Indices { limit }, S32, &[count], &[slots.value()]);
        let mut lists = vec![slots, self.windows.updates[0].clone()];
        let packed = self.moving.iter().zip(&units).filter(|&(_, &unit)| unit > 1);
        lists.extend(packed.filter_map(|(&at, _)| self.windows.starts[at].clone()));

        let length = LONGEST_BATCH.min(self.most_rows());
        if count <= length {
            return Ok(self.with_batch(self.target, &lists, &units));
        }
        let mut results =
            graph.count(0..count.div_ceil(length), std::slice::from_ref(self.target), |trip, target| {
                // The last batch overlaps the one before it, and leaves out what that has done.
                let first = graph.mul(trip.value(), length as u32);
                let start = trip.with(S32, [graph.min(first, (count - length) as u32)]);
                let part = |x: &Array| {
                    graph.dynamic_slice(x, &graph.starts_along(x, 0, &start), &[&[length], &x.dims[1..]].concat())
                };
                let mut batch = each(&lists, part);
                let done = graph.spread(&trip.with(S32, [graph.sub(first, start.value())]), &[length]).value();
                let is_new = graph.ge(graph.iota(Affine::axis(0), &[length]).value(), done);
                batch[0].planes[0] = graph.select(is_new, batch[0].value(), -1);
                Ok(vec![self.with_batch(&target[0], &batch, &units)])
            })?;
        Ok(results.swap_remove(0))
    }

    /// `lists` are the slots, the values, and the rows if a slot has several.
    fn with_batch(&self, target: &Array, lists: &[Array], units: &[usize]) -> Array {
        let (graph, slots, mut dims) = (self.lowering, &lists[0], lists[1].dims.clone());
        self.moving.iter().zip(units).for_each(|(&at, &unit)| dims[1 + at] = unit);
        let values = graph.spread(&lists[1], &dims);
        let hits = lists.get(2).zip(units.iter().position(|&unit| unit > 1)).map(|(rows, number)| {
            let row_in_slot = rows.with(S32, [graph.and(rows.value(), units[number] as u32 - 1)]);
            [graph.spread(&row_in_slot, &dims), graph.iota(Affine::axis(1 + self.moving[number]), &dims)]
        });
        let (starts, map) = (self.starts(slots, units), Map::of_axes(1..dims.len()));
        let movements = self.moving.iter().zip(&starts).map(|(&at, starts)| (at, starts.clone(), Map::of_axes([0])));
        let present = graph.gathered(target, map.clone(), &dims, movements);

        let own = graph.iota(Affine::axis(0), &slots.dims).value();
        let (keepers, changed) = if self.overwrites() && hits.is_none() {
            (self.repeats(slots, BinaryOp::Maximum), values)
        } else {
            let firsts = self.repeats(slots, BinaryOp::Minimum);
            (firsts.clone(), self.combined(&present, &Updates { slots: firsts, values, hits }))
        };
        let is_written = graph.and(graph.eq(keepers.value(), own), graph.ge(slots.value(), 0));
        let mut placement = Placement::fixed(core_map(&map, &target.dims, &dims));
        for (&at, &multiple) in self.moving.iter().zip(units) {
            let (dimension, limit) = (squeezed(&target.dims[..at]).len(), target.dims[at] - multiple);
            placement.starts.push(Start { dimension, map: Map::of_axes([0]), limit, multiple });
        }
        let mut starts = starts.iter().map(Array::value).collect_vec();
        starts[0] = graph.select(is_written, starts[0], -1);
        target.with(target.ty, [graph.update(target.value(), changed.value(), &placement, &starts)])
    }

    /// Where each slot starts along each moving dimension. Those that are left out get the first slot.
    fn starts(&self, slots: &Array, units: &[usize]) -> Vec<Array> {
        let graph = self.lowering;
        let counts = picked(&self.target.dims, self.moving.iter().copied());
        let (mut rest, mut starts) = (graph.max(slots.value(), 0), Vec::new());
        for (number, (size, &unit)) in counts.into_iter().zip(units).enumerate().rev() {
            let (count, mut own) = ((size / unit) as u32, rest);
            if number > 0 {
                rest = if count.is_power_of_two() { graph.shr(rest, count.ilog2()) } else { graph.div(rest, count) };
                own = graph.sub(own, graph.mul(rest, count));
            }
            starts.insert(0, slots.with(S32, [graph.mul(own, unit as u32)]));
        }
        starts
    }

    /// For each update, the first or the last of those for the same slot.
    fn repeats(&self, slots: &Array, extreme: BinaryOp) -> Array {
        let (graph, pairs) = (self.lowering, [slots.dims[0]; 2]);
        let [other, own] = [0, 1].map(|axis| graph.broadcast(slots, &[axis], &pairs).value());
        let numbers = graph.iota(Affine::axis(0), &pairs);
        let nothing = if extreme == BinaryOp::Minimum { i32::MAX } else { -1 };
        let of_the_same_slot = numbers.with(S32, [graph.select(graph.eq(other, own), numbers.value(), nothing)]);
        graph.folded_by(extreme, &of_the_same_slot, &[0])
    }
}
