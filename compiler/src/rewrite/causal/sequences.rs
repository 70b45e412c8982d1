//! Makes attention under a padding mask in a loop over the sequences, so that each can skip its own padding.
//!
//! A trip does what the whole did, without the batch axis. It reads its slices of the operands, and fills one of each
//! result.

use cranelift_entity::EntityRef;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tpuc_isa::Target;
use tpuc_tensor::ElementType::{Pred, S32};

use super::sinks::Batch;
use super::skipped::without;
use super::{Cutter, MOST_DEPTH, padding};
use crate::graph::map::{Affine, Map};
use crate::graph::{LoopId, Op, Placement, Splits, Start, Value};
use crate::rewrite::triangles::Analysis;

/// A trip waits for a few DMAs that nothing hides, so its scores must take so many latencies.
const LEAST_LATENCIES: f64 = 100.0;

/// How many sequences there are, if all the sinks have a batch axis and agree on its size.
fn sequence_count(analysis: &Analysis, batch: &Batch) -> Option<usize> {
    let mut counts = batch.sinks.iter().map(|sink| Some(analysis.graph[sink.last].dims[sink.batch?]));
    counts.all_equal_value().ok()?
}

pub fn pays_to_loop(analysis: &Analysis, batch: &Batch, target: &Target) -> bool {
    let is_long = |count: usize| padding::latencies(batch.scores / count, target) >= LEAST_LATENCIES;
    batch.padding.is_some() && sequence_count(analysis, batch).is_some_and(is_long)
}

/// Makes the body of the loop.
struct Trip<'c, 'a> {
    cutter: &'c Cutter<'a>,
    counter: Value,
    /// Each value of the old graph at the counter's position along one of its dimensions.
    slices: FxHashMap<(Value, usize), Value>,
}

impl Cutter<'_> {
    pub(super) fn make_in_a_loop(&mut self, batch: &Batch, splits: &mut Splits) -> Vec<Value> {
        let (graph, b) = (self.analysis.graph, &self.builder);
        let trips = sequence_count(self.analysis, batch).expect("it pays to loop");
        let old_loops =
            graph.nodes.values().filter_map(|it| if let Op::While { id, .. } = it.op { Some(id) } else { None });
        let id = LoopId::new(old_loops.max().map_or(0, |last| last.index() + 1) + splits.loops.len());
        let source = graph[batch.sinks[0].sums].source;
        splits.loops.push((source, trips));

        b.source.set(source);
        let counter = b.node_of(Op::Carried(id, 0), S32, &[], &[]);
        let (mut initial, mut next) = (vec![b.splat(S32, 0, &[])], vec![b.add(counter, 1)]);
        let goes_on = b.lt(counter, trips as u32);
        let mut trip = Trip { cutter: self, counter, slices: FxHashMap::default() };
        for (sink, index) in batch.sinks.iter().zip(1..) {
            let (node, dimension) = (&graph[sink.last], sink.batch.expect("it pays to loop"));
            let inputs = [
                self.like(node, Op::Carried(id, index), &node.dims, &[]),
                trip.slice(sink.last, dimension, MOST_DEPTH),
                counter,
            ];
            initial.push(self.like(node, Op::Undefined, &node.dims, &[]));
            next.push(self.like(node, Op::Update(at_the_counter(&node.dims, dimension)), &node.dims, &inputs));
        }
        let the_loop = b.node_of(Op::While { id, within: None }, Pred, &[], &[initial, vec![goes_on], next].concat());
        let nodes = batch.sinks.iter().map(|sink| &graph[sink.last]);
        nodes.zip(1..).map(|(node, index)| self.like(node, Op::Pick(index), &node.dims, &[the_loop])).collect()
    }
}

fn at_the_counter(dims: &[usize], dimension: usize) -> Placement {
    let start = Start { dimension, map: Map::default(), limit: dims[dimension] - 1, multiple: 1 };
    Placement { map: Map::fixing(dims.len(), dimension, 0), starts: vec![start] }
}

impl Trip<'_, '_> {
    fn slice(&mut self, value: Value, dimension: usize, depth: usize) -> Value {
        if let Some(&slice) = self.slices.get(&(value, dimension)) {
            return slice;
        }
        let (cutter, node) = (self.cutter, &self.cutter.analysis.graph[value]);
        let is_followed = depth > 0 && (cutter.is_cut(value) || matches!(node.op, Op::Splat(_)));
        let computed = if is_followed { self.computed(value, dimension, depth - 1) } else { None };
        let slice = computed.unwrap_or_else(|| {
            let gather = Op::Gather(at_the_counter(&node.dims, dimension));
            cutter.like(node, gather, &without(&node.dims, dimension), &[cutter.whole(value), self.counter])
        });
        self.slices.insert((value, dimension), slice);
        slice
    }

    /// What a map reads of an operand at the counter's position along one of `rank` axes, and the map without that
    /// axis.
    fn read(&mut self, operand: Value, map: &Map, (axis, rank): (usize, usize), depth: usize) -> Option<(Value, Map)> {
        let mut rest = map.through(&Map::fixing(rank, axis, 0));
        let Some(dimension) = map.iter().positions(|index| index.factor(axis) != 0).at_most_one().ok()? else {
            return Some((self.cutter.whole(operand), rest));
        };
        rest.0.remove(dimension);
        (map[dimension] == Affine::axis(axis)).then(|| (self.slice(operand, dimension, depth), rest))
    }

    #[expect(clippy::wildcard_enum_match_arm, reason = "any other value is computed whole, and then sliced")]
    fn computed(&mut self, value: Value, dimension: usize, depth: usize) -> Option<Value> {
        let (cutter, node) = (self.cutter, &self.cutter.analysis.graph[value]);
        let (dims, rank) = (without(&node.dims, dimension), node.dims.len());
        let (op, inputs) = match &node.op {
            Op::Splat(_) | Op::Elementwise(_) => {
                (node.op.clone(), node.inputs.iter().map(|&input| self.slice(input, dimension, depth)).collect())
            }
            Op::Iota(index) if index.factor(dimension) == 0 => {
                (Op::Iota(index.through(&Map::fixing(rank, dimension, 0))), Vec::new())
            }
            Op::View(map) => {
                let (operand, map) = self.read(node.inputs[0], map, (dimension, rank), depth)?;
                cutter.builder.source.set(node.source);
                return Some(cutter.builder.view(operand, &map, &dims));
            }
            Op::Reduce { reducer, axes, result } if let ([reduced], [operand]) = (&axes[..], &node.inputs[..]) => {
                let before = dimension + usize::from(*reduced <= dimension);
                let axes = [reduced - usize::from(before < *reduced)][..].into();
                (
                    Op::Reduce { reducer: reducer.clone(), axes, result: *result },
                    vec![self.slice(*operand, before, depth)],
                )
            }
            Op::Contract { maps, depth: summed } if dimension + 1 < rank => {
                let axis = (dimension, rank + summed.len());
                let [lhs, rhs] = [0, 1].map(|side| self.read(node.inputs[side], &maps[side], axis, depth));
                let ((lhs, lhs_map), (rhs, rhs_map)) = lhs.zip(rhs)?;
                (Op::Contract { maps: [lhs_map, rhs_map], depth: summed.clone() }, vec![lhs, rhs])
            }
            _ => return None,
        };
        Some(cutter.like(node, op, &dims, &inputs))
    }
}
