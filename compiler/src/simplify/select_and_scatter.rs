//! `select-and-scatter`. It first finds the tap that each window selects. Then each input position looks at the
//! windows that reach it, so that nothing has to be scattered.
//!
//! Along each dimension, position `w * stride + r` is tap `q * stride + r` of window `w - q`. Where windows do not
//! overlap, `q` is always 0.
//!
//! A window's choice is that of a loop over its taps in order. The select need not be associative, and with a NaN not
//! even `>=` is, so only a plain comparison over a large window becomes a reduction.

use tpuc_frontend::ir::{self, BinaryOp, CompareDirection, ComputationId, PadDim, WindowDim};
use tpuc_tensor::ElementType::*;

use super::array::Array;
use super::movement::linear;
use super::window::{padding_of, windowed};
use super::{Arrays, Lowering};
use crate::Error;
use crate::graph::map::{Affine, Dims, Map};

/// A window of up to so many taps is gone through without a loop.
const MOST_UNROLLED_TAPS: usize = 16;

/// How many values `q` and `r` take.
fn overlaps_and_phases(window: &WindowDim) -> (usize, usize) {
    (window.size.div_ceil(window.stride), window.stride.min(window.size))
}

fn is_padded(window: &WindowDim) -> bool {
    window.padding_low > 0 || window.padding_high > 0
}

/// Numbers the taps in order, with room for every pair of `q` and `r`.
fn tap_number(window: &[WindowDim]) -> Affine {
    let spans: Dims = window.iter().map(overlaps_and_phases).map(|(overlaps, phases)| overlaps * phases).collect();
    linear(0..window.len(), &spans)
}

/// The position of an element in an array of these sizes, given its number in row-major order.
fn coordinates(number: usize, sizes: &[usize]) -> impl Iterator<Item = usize> {
    (0..sizes.len()).map(move |axis| number / sizes[axis + 1..].iter().product::<usize>() % sizes[axis])
}

impl Lowering<'_> {
    pub fn select_and_scatter(
        &self,
        operands: &[Array],
        window: &[WindowDim],
        select: ComputationId,
        scatter: ComputationId,
    ) -> Result<Array, Error> {
        let (x, source, initial) = (&operands[0], &operands[1], &operands[2]);
        if source.is_empty() {
            return Ok(self.spread(initial, &x.dims));
        }
        let chosen = self.chosen_taps(x, window, select, &source.dims)?;
        let received = self.received(&chosen, source, initial, window, scatter)?;

        // From the axes `r` and `w` to the padded input, and from that to the input.
        let rank = x.rank();
        let position = |(axis, dim): (usize, &WindowDim)| Affine::axis(axis).plus(rank + axis, dim.stride as i64);
        let positions: Map = window.iter().enumerate().map(position).collect();
        let dims: Dims = positions.iter().map(|index| index.bounds(&received.dims).1 as usize + 1).collect();
        let has_gaps = window.iter().any(|dim| dim.stride > dim.size);
        let base = if has_gaps { self.spread(initial, &dims) } else { self.undefined(initial.ty, &dims) };
        let unpadding = |(axis, dim): (usize, &WindowDim)| PadDim {
            low: -dim.padding_low,
            high: x.dims[axis] as i64 + dim.padding_low - dims[axis] as i64,
            interior: 0,
        };
        let unpadding: Vec<PadDim> = window.iter().enumerate().map(unpadding).collect();
        Ok(self.padded(&self.overwritten(&base, &received, &positions), initial, &unpadding))
    }

    /// The number of the tap that each window selects, or -1 if all are padding.
    fn chosen_taps(
        &self,
        x: &Array,
        window: &[WindowDim],
        select: ComputationId,
        windows: &[usize],
    ) -> Result<Array, Error> {
        let (sizes, map) = windowed(window, windows);
        let padding: Vec<PadDim> = window.iter().map(padding_of).collect();
        let padded = self.padded(x, &self.filled(x.ty, 0, &[]), &padding);
        // The elements and their numbers, for the taps and windows that `part` picks out.
        let taps = |part: &Map, dims: &[usize]| {
            let positions = map.through(part);
            let mut numbers = self.iota(tap_number(window).through(part), dims);
            for dimension in (0..x.rank()).filter(|&at| is_padded(&window[at])) {
                let position = self.iota(positions[dimension].clone().shifted(-window[dimension].padding_low), dims);
                let inside = self.lt(self.reinterpret(position.value(), U32), x.dims[dimension] as u32);
                numbers.planes[0] = self.select(inside, numbers.value(), -1);
            }
            vec![self.viewed(&padded, &positions, dims), numbers]
        };

        let count: usize = window.iter().map(|dim| dim.size).product();
        if count <= MOST_UNROLLED_TAPS {
            let tap = |number: usize| {
                let offsets = coordinates(number, &sizes[..x.rank()]).map(|at| Affine::constant(at as i64));
                taps(&offsets.chain((0..x.rank()).map(Affine::axis)).collect(), windows)
            };
            let mut kept = tap(0);
            for number in 1..count {
                kept = self.chosen_of_two(select, window, &kept, &tap(number))?;
            }
            return Ok(kept.swap_remove(1));
        }
        let all = taps(&Map::identity(sizes.len()), &sizes);
        if self.is_an_ordering(select) {
            return self.chosen_by_reduction(select, &all[0], &all[1]);
        }
        let listed: Arrays = all.iter().map(|array| self.reshaped(array, &[&[count], windows].concat())).collect();
        let first: Arrays = listed.iter().map(|array| self.element(array, 0, 0)).collect();
        let mut kept = self.count(1..count, &first, |number, kept| {
            let next: Arrays = listed.iter().map(|array| self.element_at(array, 0, number)).collect();
            self.chosen_of_two(select, window, kept, &next)
        })?;
        Ok(kept.swap_remove(1))
    }

    /// One step of a window's loop. Each side is an element and its tap's number, which is -1 for padding.
    fn chosen_of_two(
        &self,
        select: ComputationId,
        window: &[WindowDim],
        kept: &[Array],
        next: &[Array],
    ) -> Result<Arrays, Error> {
        let wins = self.mapped(&self.scalar_function(select)?, &[kept[0].clone(), next[0].clone()])[0].value();
        let stays = if window.iter().any(is_padded) {
            let (has_kept, is_padding) = (self.ge(kept[1].value(), 0), self.lt(next[1].value(), 0));
            self.or(self.and(wins, has_kept), is_padding)
        } else {
            wins
        };
        Ok(kept.iter().zip(next).map(|(kept, next)| self.selected(stays, kept, next)).collect())
    }

    /// Whether a select is just `<`, `<=`, `>` or `>=` of its two parameters.
    fn is_an_ordering(&self, select: ComputationId) -> bool {
        use CompareDirection::{Ge, Gt, Le, Lt};
        let computation = &self.module[select];
        let root = &computation[computation.root];
        matches!(root.op, ir::Op::Compare { direction: Ge | Gt | Le | Lt, total_order: false })
            && computation.parameters.iter().all(|parameter| root.operands.contains(parameter))
    }

    /// A NaN fails every comparison, so it displaces what was kept and is displaced by what follows. Without the taps
    /// before the last NaN, the order in which the others meet makes no difference.
    fn chosen_by_reduction(&self, select: ComputationId, elements: &Array, numbers: &Array) -> Result<Array, Error> {
        let (tap_axes, window_axes) = (0..elements.rank() / 2, elements.rank() / 2..elements.rank());
        let tap_axes = Vec::from_iter(tap_axes);
        let mut numbers = numbers.clone();
        if elements.ty.is_float() {
            let is_nan = self.compared(CompareDirection::Ne, elements, elements).value();
            let of_nans = numbers.with(S32, [self.select(is_nan, numbers.value(), -1)]);
            let last_nan = self.folded_by(BinaryOp::Maximum, &of_nans, &tap_axes);
            let last_nan = self.broadcast(&last_nan, &Vec::from_iter(window_axes), &elements.dims);
            numbers.planes[0] = self.select(self.ge(numbers.value(), last_nan.value()), numbers.value(), -1);
        }
        let monoid = self.choosing_monoid(elements.ty, select)?;
        Ok(self.folded(&monoid, &[elements.clone(), numbers], &tap_axes).swap_remove(1))
    }

    /// What each position comes to, with every `r` and then every `w` as its dimensions.
    fn received(
        &self,
        chosen: &Array,
        source: &Array,
        initial: &Array,
        window: &[WindowDim],
        scatter: ComputationId,
    ) -> Result<Array, Error> {
        let rank = window.len();
        let (overlaps, phases): (Vec<usize>, Vec<usize>) = window.iter().map(overlaps_and_phases).unzip();
        let margins: Vec<i64> = overlaps.iter().map(|&count| count as i64 - 1).collect();
        let padding: Vec<PadDim> = margins.iter().map(|&low| PadDim { low, high: low, interior: 0 }).collect();
        let starts: Vec<usize> =
            source.dims.iter().zip(&overlaps).map(|(windows, count)| windows + count - 1).collect();
        let sizes = [&overlaps[..], &phases, &starts].concat();
        let windows: Map = (0..rank).map(|at| Affine::axis(2 * rank + at).plus(at, -1).shifted(margins[at])).collect();
        let taps: Map = (0..rank).map(|at| Affine::axis(rank + at).plus(at, window[at].stride as i64)).collect();
        let reaching = |array: &Array, fill: u64| {
            self.viewed(&self.padded(array, &self.filled(array.ty, fill, &[]), &padding), &windows, &sizes)
        };
        let own_tap = self.iota(tap_number(window).through(&taps), &sizes);
        let is_chosen = self.eq(reaching(chosen, u32::MAX.into()).value(), own_tap.value());

        let initial = std::slice::from_ref(initial);
        let monoid = self.monoid(scatter, initial)?;
        let offered = self.lifted(&monoid, &[reaching(source, 0)]);
        let given =
            |(array, identity): (&Array, &Array)| self.selected(is_chosen, array, &self.spread(identity, &sizes));
        let given: Arrays = offered.iter().zip(&monoid.identity).map(given).collect();
        Ok(self.concluded(&monoid, self.folded(&monoid, &given, &Vec::from_iter(0..rank)), initial).swap_remove(0))
    }
}
