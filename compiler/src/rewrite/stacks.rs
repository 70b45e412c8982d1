//! The stacked outputs of a `scan`: arrays of which each trip of a loop writes one slab, until all are written.
//!
//! What such a stack starts as is never seen, so it need not be filled. And where a trip writes an updated copy of the
//! same slab of another stack, as a decoder does with each layer's cache, the output starts as that input. The trip
//! then reads its slab from the array that it writes, and `sinking` leaves only the update.

use std::collections::BTreeSet;

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tpuc_frontend::ir::{BinaryOp, CompareDirection};

use crate::graph::fold::on_constants;
use crate::graph::formula::Prim;
use crate::graph::scopes::Scopes;
use crate::graph::{Graph, GraphBuilder, Op, Placement, Value};

/// A slab's position is worked out for each trip, so these bound the time that that takes.
const MOST_TRIPS: usize = 1 << 17;
const MOST_POSITION_NODES: usize = 24;

/// A carried value that goes from 0 in steps of 1, for a known number of trips.
pub struct Counter {
    pub value: Value,
    pub trips: usize,
}

/// One of a loop's carried arrays.
pub struct Stack {
    pub index: usize,
    carried: Value,
    /// The gather of the slab that each trip starts from, if it updates one.
    input: Option<Value>,
}

pub fn reuse_stacks(graph: Graph) -> Graph {
    let loops = graph.nodes.keys().filter(|&value| matches!(graph[value].op, Op::While { .. })).collect_vec();
    if loops.is_empty() {
        return graph;
    }
    let (uses, scopes) = (graph.use_counts(), Scopes::of(&graph));
    let mut stacks: FxHashMap<Value, Vec<Stack>> = FxHashMap::default();
    let mut reads_stack: SecondaryMap<Value, Option<Value>> = SecondaryMap::new();
    for control in loops {
        for mut stack in stacks_of(&graph, control, &uses) {
            let is_invariant = |array| !scopes.is_within(scopes.home(array), scopes.inner(control)[0]);
            stack.input = stack.input.filter(|&it| reads_stack[it].is_none() && is_invariant(graph[it].inputs[0]));
            stack.input.into_iter().for_each(|gather| reads_stack[gather] = Some(stack.carried));
            stacks.entry(control).or_default().push(stack);
        }
    }

    let builder = GraphBuilder::default();
    let mut renamed: SecondaryMap<Value, Value> = SecondaryMap::new();
    for (value, node) in &graph.nodes {
        let mut inputs = node.inputs.iter().map(|&input| renamed[input]).collect_vec();
        if let Some(carried) = reads_stack[value] {
            inputs[0] = renamed[carried];
        }
        for &Stack { index, carried, input } in stacks.get(&value).into_iter().flatten() {
            builder.source.set(node.source);
            inputs[index] = match input {
                Some(gather) => renamed[graph[gather].inputs[0]],
                None => builder.node_of(Op::Undefined, graph[carried].ty, &graph[carried].dims, &[]),
            };
        }
        renamed[value] = builder.copy_of(node, &inputs);
    }
    builder.finish(graph.results.iter().map(|&(port, value)| (port, renamed[value])).collect())
}

pub fn stacks_of(graph: &Graph, control: Value, uses: &SecondaryMap<Value, usize>) -> Vec<Stack> {
    let Op::While { id, .. } = graph[control].op else { return Vec::new() };
    let Some(counter) = Counter::of(graph, control) else { return Vec::new() };
    let inputs = &graph[control].inputs;
    let stack = |(index, &next): (usize, &Value)| {
        let Op::Update(placement) = &graph[next].op else { return None };
        let &[carried, slab, position] = &graph[next].inputs[..] else { return None };
        // Nothing in the loop reads the array, before the update or after it.
        let is_only_written = graph[carried].op == Op::Carried(id, index) && uses[carried] == 1 && uses[next] == 1;
        let is_stack = is_only_written
            && is_one_slab_of(counter.trips, placement, &graph[slab].dims, &graph[carried].dims)
            && counter.gives_distinct_values(graph, position);
        is_stack.then(|| Stack { index, carried, input: updated_slab(graph, next) })
    };
    inputs[inputs.len() / 2 + 1..].iter().enumerate().filter_map(stack).collect()
}

/// Whether a placement takes all of an array but for one dimension of so many slabs, which its start moves along.
fn is_one_slab_of(slabs: usize, placement: &Placement, sizes: &[usize], dims: &[usize]) -> bool {
    let (mut others, mut other_dims) = (placement.map.clone(), dims.to_vec());
    let along = placement.starts[0].dimension;
    others.0.remove(along).terms.is_empty()
        && other_dims.remove(along) == slabs
        && others.as_whole(&other_dims, sizes).is_some()
}

/// The gather from which an update's value comes by updates of its own, if it takes the same slab of a like array.
fn updated_slab(graph: &Graph, update: Value) -> Option<Value> {
    let (node, Op::Update(placement)) = (&graph[update], &graph[update].op) else { return None };
    let mut slab = node.inputs[1];
    while let Op::Update(_) = graph[slab].op {
        slab = graph[slab].inputs[0];
    }
    let gather = &graph[slab];
    let is_same_slab = slab != node.inputs[1]
        && matches!(&gather.op, Op::Gather(read) if read == placement)
        && gather.inputs[1..] == node.inputs[2..]
        && graph[gather.inputs[0]].dims == node.dims;
    is_same_slab.then_some(slab)
}

impl Counter {
    pub fn of(graph: &Graph, control: Value) -> Option<Counter> {
        let (Op::While { id, .. }, inputs) = (&graph[control].op, &graph[control].inputs) else { return None };
        let condition = &graph[inputs[inputs.len() / 2]];
        let &[value, limit] = &condition.inputs[..] else { return None };
        let (Op::Carried(owner, index), &Op::Splat(trips)) = (&graph[value].op, &graph[limit].op) else { return None };
        if owner != id || condition.op != Op::Elementwise(Prim::Compare(CompareDirection::Lt)) {
            return None;
        }
        let next = &graph[inputs[inputs.len() / 2 + 1 + index]];
        let goes_up_by_one = next.op == Op::Elementwise(Prim::Binary(BinaryOp::Add))
            && next.inputs[0] == value
            && graph[next.inputs[1]].op == Op::Splat(1);
        let is_plain = graph[value].is_scalar() && graph[inputs[*index]].op == Op::Splat(0) && goes_up_by_one;
        (is_plain && trips as usize <= MOST_TRIPS).then_some(Counter { value, trips: trips as usize })
    }

    /// Whether a scalar depends on the counter alone, and is different on every trip.
    fn gives_distinct_values(&self, graph: &Graph, scalar: Value) -> bool {
        let (mut nodes, mut pending) = (BTreeSet::new(), vec![scalar]);
        while let Some(value) = pending.pop() {
            if nodes.len() > MOST_POSITION_NODES {
                return false;
            }
            if nodes.insert(value) {
                pending.extend(&graph[value].inputs);
            }
        }
        let nodes = nodes.into_iter().collect_vec();
        let values: Option<Vec<u32>> = (0..self.trips as u32).map(|trip| self.last_on(trip, &nodes, graph)).collect();
        values.is_some_and(|values| values.iter().all_unique())
    }

    /// The value on one trip of the last of some nodes, which come in order and hold all their own operands.
    fn last_on(&self, trip: u32, nodes: &[Value], graph: &Graph) -> Option<u32> {
        let mut values: Vec<u32> = Vec::with_capacity(nodes.len());
        for &value in nodes {
            let node = &graph[value];
            values.push(if let Op::Splat(bits) = node.op {
                bits
            } else if let Op::Elementwise(prim) = node.op {
                let operands = node.inputs.iter().map(|input| values[nodes.partition_point(|it| it < input)]);
                on_constants(prim, graph[node.inputs[0]].ty, node.ty, &operands.collect_vec())?
            } else {
                (value == self.value).then_some(trip)?
            });
        }
        values.pop()
    }
}
