//! Sorting, by a bitonic network. In a pass, each element meets the one at some distance above or below it, and keeps
//! one of the two. The distance is the start of a slice, so one loop serves all the passes and nothing is shuffled.
//! Each element's first position breaks ties, which makes it stable.

use tpuc_frontend::ir::{BinaryOp, CompareDirection, ComputationId};
use tpuc_tensor::ElementType::*;

use super::array::Array;
use super::movement::core_map;
use super::{Arrays, Lowering};
use crate::Error;
use crate::graph::map::{Affine, Map};
use crate::graph::{Op, Value, roomier_order};

/// Each array lies in the middle of one twice as long, so that a slice may reach half its length beyond either end.
struct Network<'a> {
    lowering: &'a Lowering<'a>,
    along: usize,
    /// How many elements are real. The rest, up to a power of two, hold anything and sort last.
    length: usize,
    less: &'a dyn Fn(&[Array], &[Array]) -> Value,
}

fn passes(length: usize) -> usize {
    (1..=length.next_power_of_two().ilog2() as usize).sum()
}

impl Lowering<'_> {
    pub fn sort(&self, arrays: &[Array], dimension: usize, comparator: ComputationId) -> Result<Arrays, Error> {
        let comparator = self.scalar_function(comparator)?;
        let less = |a: &[Array], b: &[Array]| {
            self.mapped(&comparator, &itertools::interleave(a, b).cloned().collect::<Arrays>())[0].value()
        };
        let mut sorted = self.sorted_with_positions(arrays, dimension, less)?;
        sorted.pop();
        Ok(sorted)
    }

    pub fn top_k(&self, x: &Array, k: usize, largest: bool) -> Result<Arrays, Error> {
        let (last, direction) = (x.rank() - 1, if largest { CompareDirection::Gt } else { CompareDirection::Lt });
        // A round of selection costs about as much as three passes of the network.
        if k > 0 && !x.is_empty() && 3 * k <= passes(x.dims[last]) {
            return self.selected_in_turn(x, k, direction);
        }
        let before =
            |a: &[Array], b: &[Array]| self.compared(direction, &self.order_key(&a[0]), &self.order_key(&b[0])).value();
        let sorted = self.sorted_with_positions(std::slice::from_ref(x), last, before)?;
        Ok(sorted.iter().map(|array| self.range(array, last, 0, k)).collect())
    }

    /// Each round finds the best element of each row among those that rank behind the last one found.
    fn selected_in_turn(&self, x: &Array, k: usize, better: CompareDirection) -> Result<Arrays, Error> {
        use BinaryOp::{Maximum, Minimum};
        let (best_of, worst_of) = if better == CompareDirection::Gt { (Maximum, Minimum) } else { (Minimum, Maximum) };
        let (last, keys) = (x.rank() - 1, self.order_key(x));
        let [worst, best] = [best_of, worst_of].map(|op| self.plain_monoid(op, keys.ty).identity.swap_remove(0));
        let (rows, stacked) = (&x.dims[..last], [&[k], &x.dims[..last]].concat());
        let state = [
            self.spread(&best, rows),
            self.filled(S32, u32::MAX.into(), rows),
            self.undefined(best.ty, &stacked),
            self.undefined(S32, &stacked),
        ];
        let state = self.count(0..k, &state, |round, state| {
            let (keys, positions) = (self.converted(&keys, best.ty), self.iota(Affine::axis(last), &x.dims));
            let compared = |direction, row: &Array| self.compared(direction, &self.spread(row, &x.dims), &keys).value();
            let is_later = self.lt(self.spread(&state[1], &x.dims).value(), positions.value());
            let is_behind =
                self.or(compared(better, &state[0]), self.and(compared(CompareDirection::Eq, &state[0]), is_later));
            let key = self.folded_by(best_of, &self.selected(is_behind, &keys, &self.spread(&worst, &x.dims)), &[last]);
            let is_found = self.and(is_behind, compared(CompareDirection::Eq, &key));
            let found = positions.with(S32, [self.select(is_found, positions.value(), i32::MAX)]);
            let position = self.folded_by(Minimum, &found, &[last]);
            let stacks =
                [self.with_element(&state[2], 0, round, &key), self.with_element(&state[3], 0, round, &position)];
            Ok([[key, position], stacks].concat())
        })?;
        let order: Vec<usize> = (1..=last).chain([0]).collect();
        Ok(vec![self.of_order_key(&self.arranged(&state[2], &order), x.ty), self.arranged(&state[3], &order)])
    }

    /// The sorted arrays, followed by the position that each element came from.
    fn sorted_with_positions(
        &self,
        arrays: &[Array],
        dimension: usize,
        less: impl Fn(&[Array], &[Array]) -> Value,
    ) -> Result<Arrays, Error> {
        let (dims, length) = (&arrays[0].dims, arrays[0].dims[dimension]);
        if length < 2 || arrays[0].is_empty() {
            return Ok([arrays, &[self.filled(S32, 0, dims)]].concat());
        }
        let order = roomier_order(dims).unwrap_or_else(|| (0..dims.len()).collect());
        let along = Map::transposing(&order)[dimension].terms[0].0.index();
        let network = Network { lowering: self, along, length, less: &less };
        let mut state: Arrays =
            arrays.iter().map(|array| network.with_margins(&self.arranged(array, &order))).collect();
        state.push(self.iota(Affine::axis(along).shifted(-(network.margin() as i64)), &state[0].dims));
        state.extend([2, 1].map(|number| self.filled(S32, number, &[])));
        // The second pass of a round writes where the first read, so nothing is copied. A pass too many does nothing.
        let rounds = 0..passes(length).div_ceil(2);
        let state = self.count(rounds, &state, |_, state| Ok(network.pass(&network.pass(state))))?;
        let sorted = |array| self.broadcast(&self.range(array, along, network.margin(), length), &order, dims);
        Ok(state[..=arrays.len()].iter().map(sorted).collect())
    }
}

impl Network<'_> {
    fn margin(&self) -> usize {
        self.length.next_power_of_two() / 2
    }

    /// From the elements to an array with margins.
    fn middle(&self, rank: usize) -> Map {
        let mut map = Map::identity(rank);
        map.0[self.along].offset = self.margin() as i64;
        map
    }

    fn with_margins(&self, x: &Array) -> Array {
        let mut dims = x.dims.clone();
        dims[self.along] = 4 * self.margin();
        self.lowering.overwritten(&self.lowering.undefined(x.ty, &dims), x, &self.middle(x.rank()))
    }

    /// The builder's own views would look through to what was written, which would then be stored twice.
    fn without_margins(&self, x: &Array) -> Array {
        let mut dims = x.dims.clone();
        dims[self.along] = 2 * self.margin();
        let view = Op::View(core_map(&self.middle(x.rank()), &x.dims, &dims));
        self.lowering
            .array(x.ty, &dims, |plane, ty, dims| self.lowering.node_of(view.clone(), ty, dims, &[x.planes[plane]]))
    }

    /// The state is the arrays, their first positions, the length of the runs that are being merged, and the distance.
    fn pass(&self, state: &[Array]) -> Arrays {
        let (graph, along, margin) = (self.lowering, self.along, self.margin());
        let (arrays, [run, distance]) = state.split_last_chunk().expect("the state ends in two scalars");
        let own: Arrays = arrays.iter().map(|array| self.without_margins(array)).collect();
        let dims = &own[0].dims;
        let has_bit = |bit: &Array| {
            graph.ne(graph.and(graph.iota(Affine::axis(along), dims).value(), graph.spread(bit, dims).value()), 0)
        };
        let (is_upper, middle) = (has_bit(distance), graph.splat(S32, margin as u32, &[]));
        let starts = [graph.sub(middle, distance.value()), graph.add(middle, distance.value())];
        let partner = |array: &Array| {
            let from =
                |start| graph.dynamic_slice(array, &graph.starts_along(array, along, &run.with(S32, [start])), dims);
            graph.selected(is_upper, &from(starts[0]), &from(starts[1]))
        };
        let partners: Arrays = arrays.iter().map(partner).collect();
        // Every other run goes downwards.
        let takes_partner = graph.xor(self.precedes(&partners, &own), graph.xor(is_upper, has_bit(run)));
        let kept = partners.iter().zip(&own).map(|(partner, own)| graph.selected(takes_partner, partner, own));

        let is_merged = graph.eq(distance.value(), 1);
        let longer = graph.min(graph.shl(run.value(), 1), 2 * margin as u32);
        let next_run = graph.select(is_merged, longer, run.value());
        let next_distance = graph.shr(graph.select(is_merged, longer, distance.value()), 1);
        let scalars = [next_run, next_distance].map(|scalar| run.with(S32, [scalar]));
        kept.map(|array| self.with_margins(&array)).chain(scalars).collect()
    }

    /// Of two elements exactly one precedes the other, whatever the comparator says, so that none is lost.
    fn precedes(&self, a: &[Array], b: &[Array]) -> Value {
        let (graph, keys) = (self.lowering, a.len() - 1);
        let (a_from, b_from) = (a[keys].value(), b[keys].value());
        let (a_less, b_less) = ((self.less)(&a[..keys], &b[..keys]), (self.less)(&b[..keys], &a[..keys]));
        let is_decided = graph.and(graph.xor(a_less, b_less), graph.lt(graph.max(a_from, b_from), self.length as u32));
        graph.select(is_decided, a_less, graph.lt(a_from, b_from))
    }
}
