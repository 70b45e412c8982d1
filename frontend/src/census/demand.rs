//! Works out, from the results back to the parameters, which part of each array is needed.
//!
//! A part is followed exactly through elementwise work and through moves. Any other instruction needs all that its
//! windows touch as soon as any of its result is needed. What is needed in a loop is needed in all its trips together.

use cranelift_entity::SecondaryMap;

use super::counters::Counters;
use super::flat::{ArrayId, Branch, Flat, LoopId, Origin, reshaped_axes};
use super::indexed::{elements_of_used_groups, indexed_elements};
use super::region::{IndexBox, Indices, Region, element_count, volume, whole_box};
use super::updates::Updates;
use super::windows::touched_by_windows;
use crate::eval::scalar;
use crate::ir::axes::{inverse, pick};
use crate::ir::{Op, PadDim, RaggedMode, SliceDim, WindowDim};

/// What must happen for a need to arise: a branch is taken, or a loop of unknown length starts. `None` is always so.
type Guard = Option<Branch>;

#[derive(Clone, Default)]
struct Need {
    /// The elements whose values are used.
    values: Region,
    /// The array must be computed, but as an update in place, which need not read the elements that it keeps.
    in_place: bool,
}

impl Need {
    const WHOLE: Need = Need { values: Region::WHOLE, in_place: false };

    fn in_place() -> Need {
        Need { values: Region::default(), in_place: true }
    }

    fn of(values: Region) -> Need {
        Need { values, in_place: false }
    }

    fn is_nothing(&self) -> bool {
        self.values.is_empty() && !self.in_place
    }
}

/// Of the needs under different guards only the least is kept, as any one of them may be the only one to arise.
#[derive(Clone, Default)]
struct Demand {
    always: Need,
    sometimes: Option<(Guard, Need)>,
}

pub struct Demands<'a> {
    flat: &'a Flat<'a>,
    counters: &'a Counters<'a>,
    updates: &'a Updates<'a>,
    demands: SecondaryMap<ArrayId, Demand>,
    /// The guard under which each loop runs all its trips.
    loop_guards: SecondaryMap<LoopId, Guard>,
}

impl<'a> Demands<'a> {
    pub fn of(flat: &'a Flat<'a>, counters: &'a Counters<'a>, updates: &'a Updates<'a>) -> Demands<'a> {
        let mut this =
            Demands { flat, counters, updates, demands: SecondaryMap::new(), loop_guards: SecondaryMap::new() };
        for (result, &id) in flat.results.iter().enumerate() {
            this.add(id, None, if updates.is_in_place(result) { Need::in_place() } else { Need::WHOLE });
        }
        for id in flat.arrays.keys().rev() {
            let Demand { always, sometimes } = this.demands[id].clone();
            for (guard, need) in sometimes.into_iter().chain([(None, always)]).filter(|(_, need)| !need.is_nothing()) {
                this.pass_on(id, guard, need);
            }
        }
        this
    }

    /// How many elements are needed, and whether that is only on some paths through the program.
    pub fn elements(&self, id: ArrayId) -> (u64, bool) {
        let (demand, dims) = (&self.demands[id], self.flat.dims(id));
        match &demand.sometimes {
            Some((_, need)) if demand.always.values.is_empty() => (need.values.elements(dims), true),
            _ => (demand.always.values.elements(dims), false),
        }
    }

    pub fn is_needed(&self, id: ArrayId) -> bool {
        !self.demands[id].always.is_nothing() || self.demands[id].sometimes.is_some()
    }

    fn add(&mut self, id: ArrayId, guard: Guard, need: Need) {
        let (demand, dims) = (&mut self.demands[id], self.flat.dims(id));
        let held = match &mut demand.sometimes {
            _ if need.is_nothing() => return,
            _ if guard.is_none() => &mut demand.always,
            Some((held_guard, held)) if *held_guard == guard => held,
            Some((_, held)) if held.values.elements(dims) <= need.values.elements(dims) => return,
            other => &mut other.insert((guard, Need::default())).1,
        };
        held.values.add(need.values, dims);
        held.in_place |= need.in_place;
    }

    fn add_whole(&mut self, arrays: &[ArrayId], guard: Guard) {
        arrays.iter().for_each(|&id| self.add(id, guard, Need::WHOLE));
    }

    fn pass_on(&mut self, id: ArrayId, guard: Guard, need: Need) {
        let flat = self.flat;
        match &flat[id].origin {
            Origin::Parameter => {}
            Origin::Computed { op, operands, .. } => self.pass_to_operands(id, op, operands, guard, need),
            Origin::DependsOn(arrays) => self.add_whole(arrays, guard),
            Origin::Merged { selector, branches } => {
                self.add(*selector, guard, Need::WHOLE);
                branches.iter().for_each(|&(branch, given)| self.add(given, Some(branch), need.clone()));
            }
            &Origin::LoopResult { end, id: repeated, variable } => {
                self.add(end, guard, Need::WHOLE);
                if self.updates.replaced_by_loop(repeated, variable).is_some() {
                    self.add(flat.loops[repeated].variables[variable].next, self.body_guard(repeated, guard), need);
                }
            }
            &Origin::LoopEnd(repeated) => {
                self.loop_guards[repeated] = guard;
                self.add(flat.loops[repeated].condition, guard, Need::WHOLE);
                for (number, variable) in flat.loops[repeated].variables.iter().enumerate() {
                    let is_updated = self.updates.replaced_by_loop(repeated, number).is_some();
                    let need = if is_updated { Need::in_place() } else { Need::WHOLE };
                    self.add(variable.next, self.body_guard(repeated, guard), need);
                }
            }
            // Later trips may read what earlier ones wrote.
            &Origin::Carried { id: repeated, variable } => {
                let replaced = self.updates.replaced_by_loop(repeated, variable).unwrap_or(0);
                self.add(flat.loops[repeated].variables[variable].initial, guard, less(need, replaced, flat.dims(id)));
            }
        }
    }

    fn body_guard(&self, id: LoopId, outer: Guard) -> Guard {
        if self.counters.trips(id).is_some() { outer } else { Some((self.flat.loops[id].visit, 0)) }
    }

    fn pass_to_operands(&mut self, id: ArrayId, op: &Op, operands: &[ArrayId], guard: Guard, need: Need) {
        let (flat, dims) = (self.flat, self.flat.dims(id));
        let Some((&first, others)) = operands.split_first() else { return };
        let (values, from) = (&need.values, flat.dims(first));
        let of_first = match op {
            _ if scalar::is_elementwise(op) => {
                for &operand in operands {
                    self.add(operand, guard, if flat.dims(operand) == dims { need.clone() } else { Need::WHOLE });
                }
                return;
            }
            Op::Concatenate { dimension } => {
                let mut start = 0;
                for &operand in operands {
                    let part =
                        cut_out(values, dims, flat.dims(operand), |axis| if axis == *dimension { start } else { 0 });
                    self.add(operand, guard, Need::of(part));
                    start += flat.dims(operand)[*dimension] as i64;
                }
                return;
            }
            Op::GetDimensionSize { .. } => return,
            Op::Kernel(kernel) => {
                for (&operand, &elements) in operands.iter().zip(&kernel.least_read) {
                    let is_whole = elements >= flat.elements(operand);
                    self.add(operand, guard, if is_whole { Need::WHOLE } else { Need::of(Region::anywhere(elements)) });
                }
                return;
            }
            Op::RaggedDot(ragged) if let RaggedMode::NonContracting { rhs_group } = ragged.mode => {
                let rows = flat.elements(first)
                    / pick(from, &ragged.dot.lhs_contracting).iter().product::<usize>().max(1) as u64;
                let weights = elements_of_used_groups(flat, others[0], rhs_group, rows);
                self.add(others[0], guard, Need::of(Region::anywhere(weights)));
                return self.add_whole(&[first, others[1]], guard);
            }
            Op::DynamicUpdateSlice => less(need, flat.elements(others[0]), dims),
            Op::Scatter(_) => less(need, flat.elements(operands[operands.len() / 2 + 1]), dims),
            Op::DynamicSlice => Need::of(self.sliced_at(values, dims, from, others, guard)),
            Op::Gather(gather) => {
                let read = indexed_elements(flat, others[0], values.elements(dims), first, gather.index_vector_dim);
                Need::of(Region::anywhere(read))
            }
            Op::Convolution(convolution) => {
                let windows =
                    convolution.window.iter().zip(&convolution.input_spatial).zip(&convolution.output_spatial);
                Need::of(under_windows(from, windows.map(|((window, &input), &output)| (input, window, dims[output]))))
            }
            Op::ReduceWindow { window, .. } if operands.len() == 2 => Need::of(under_windows(
                from,
                window.iter().enumerate().map(|(axis, window)| (axis, window, dims[axis])),
            )),
            _ => Need { values: moved(op, values, dims, from), in_place: need.in_place },
        };
        self.add(first, guard, of_first);
        self.add_whole(others, guard);
    }

    /// The part of an array of `from` that a dynamic slice reads for `values`, in all the trips of the loops around it.
    fn sliced_at(&self, values: &Region, dims: &[usize], from: &[usize], starts: &[ArrayId], guard: Guard) -> Region {
        let mut sweeps: Vec<Option<Sweep>> = Vec::new();
        let mut swept_loops = Vec::new();
        for (axis, &start) in starts.iter().enumerate() {
            let last_start = from[axis] - dims[axis];
            let progression = self.counters.progression(start);
            // A slice that moves along two dimensions at once covers less than the box around it.
            let is_steady = |id: LoopId| self.loop_guards[id] == guard && !swept_loops.contains(&id);
            sweeps.push(match progression.filter(|progression| progression.of_loop.is_none_or(is_steady)) {
                _ if last_start == 0 => Some(Sweep { first: 0, step: 0, count: 1 }),
                Some(progression) => {
                    swept_loops.extend(progression.of_loop);
                    Some(Sweep::within(self.counters.bounds(progression), progression.step, last_start))
                }
                None => None,
            });
        }
        let of_box = |indices: &IndexBox| -> Option<IndexBox> {
            indices.iter().zip(&sweeps).map(|(indices, sweep)| sweep.as_ref()?.of(indices)).collect()
        };
        // Wherever the starts that are not known may be, each of these slices lies apart from the others.
        let apart = sweeps.iter().zip(dims).filter_map(|(sweep, &size)| Some(sweep.as_ref()?.slices_apart(size)));
        let apart: u64 = apart.product();
        values.mapped(dims, of_box, |count| count.saturating_mul(apart))
    }
}

/// The starts of a slice along one dimension: `count` of them, `step` apart.
struct Sweep {
    first: usize,
    step: usize,
    count: usize,
}

impl Sweep {
    /// Those of a progression that lie in `0..=last`, or else the one start to which they are all clamped.
    fn within((least, most): (i128, i128), step: i64, last: usize) -> Sweep {
        let step = i128::from(step).abs().max(1);
        let first = if least < 0 { least.rem_euclid(step) } else { least };
        let end = most.min(last as i128);
        if first > end {
            return Sweep { first: most.clamp(0, last as i128) as usize, step: 0, count: 1 };
        }
        Sweep { first: first as usize, step: step as usize, count: ((end - first) / step + 1) as usize }
    }

    fn of(&self, indices: &Indices) -> Option<Indices> {
        indices.shifted_within(self.first as i64, usize::MAX).swept(self.step, self.count)
    }

    /// How many of the slices, each of this size, can be picked so that no two overlap.
    fn slices_apart(&self, size: usize) -> u64 {
        self.count.div_ceil(size.div_ceil(self.step.max(1)).max(1)) as u64
    }
}

/// What is left of a need once so many elements, which may be any, have been replaced.
fn less(need: Need, replaced: u64, dims: &[usize]) -> Need {
    if replaced == 0 {
        return need;
    }
    Need { values: Region::anywhere(need.values.elements(dims).saturating_sub(replaced)), in_place: true }
}

/// The part of an operand of `from` that `values` holds, where the operand starts at `start` along each of `dims`.
fn cut_out(values: &Region, dims: &[usize], from: &[usize], start: impl Fn(usize) -> i64) -> Region {
    let cut = |indices: &IndexBox| -> IndexBox {
        (0..from.len()).map(|axis| indices[axis].shifted_within(-start(axis), from[axis])).collect()
    };
    let elsewhere = element_count(dims) - volume(&cut(&whole_box(dims)));
    values.mapped(dims, |indices| Some(cut(indices)), |count| count.saturating_sub(elsewhere))
}

/// The part of its first operand, of `from`, from which an instruction makes `values` of its result, of `dims`.
fn moved(op: &Op, values: &Region, dims: &[usize], from: &[usize]) -> Region {
    let picked = |axes: &[usize], indices: &IndexBox| Some(axes.iter().map(|&axis| indices[axis].clone()).collect());
    match op {
        Op::Slice(ranges) => {
            let strided = |(indices, range): (&Indices, &SliceDim)| indices.strided(range.start, range.stride);
            values.mapped(dims, |indices| indices.iter().zip(ranges).map(strided).collect(), |count| count)
        }
        Op::Pad(padding) if padding.iter().all(|dim| dim.interior == 0) => {
            cut_out(values, dims, from, |axis| padding[axis].low)
        }
        Op::Pad(padding) if !values.is_whole() || padding.iter().any(|&PadDim { low, high, .. }| low.min(high) < 0) => {
            let kept = from.iter().zip(padding).map(|(&size, dim)| {
                size.saturating_sub((dim.low.min(0) + dim.high.min(0)).unsigned_abs() as usize) as u64
            });
            Region::anywhere(kept.product::<u64>().saturating_sub(element_count(dims) - values.elements(dims)))
        }
        _ if values.is_whole() => Region::WHOLE,
        Op::Transpose { permutation } => {
            values.mapped(dims, |indices| picked(&inverse(permutation), indices), |count| count)
        }
        Op::Broadcast { dimensions } => {
            let copies = element_count(dims) / element_count(from).max(1);
            values.mapped(dims, |indices| picked(dimensions, indices), |count| count.div_ceil(copies.max(1)))
        }
        Op::Reverse { dimensions } => {
            let reversed = |axis: usize, indices: &Indices| match dimensions.contains(&axis) {
                true => indices.reversed(dims[axis]),
                false => indices.clone(),
            };
            let of_box =
                |indices: &IndexBox| Some(indices.iter().enumerate().map(|(axis, it)| reversed(axis, it)).collect());
            values.mapped(dims, of_box, |count| count)
        }
        Op::Reshape => values.mapped(dims, |indices| reshaped(indices, dims, from), |count| count),
        Op::Bitcast | Op::BitcastConvert => {
            let per_element = (element_count(dims) / element_count(from).max(1)).max(1);
            Region::anywhere(values.elements(dims) / per_element)
        }
        _ => Region::WHOLE,
    }
}

/// A box is still a box after a reshape that splits or merges only the dimensions that it takes whole.
fn reshaped(indices: &IndexBox, dims: &[usize], from: &[usize]) -> Option<IndexBox> {
    let mut reshaped = whole_box(from);
    for (axis, kept_as) in reshaped_axes(dims, from).into_iter().enumerate() {
        if indices[axis].len() < dims[axis] as u64 {
            reshaped[kept_as?] = indices[axis].clone();
        }
    }
    Some(reshaped)
}

/// The elements that sliding windows touch. Each has its dimension of the input, and its number of positions.
fn under_windows<'w>(from: &[usize], windows: impl Iterator<Item = (usize, &'w WindowDim, usize)>) -> Region {
    let mut touched: Vec<u64> = from.iter().map(|&size| size as u64).collect();
    for (axis, window, positions) in windows {
        touched[axis] = touched_by_windows(window, from[axis], positions);
    }
    Region::anywhere(touched.into_iter().product())
}
