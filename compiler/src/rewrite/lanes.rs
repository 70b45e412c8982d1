//! Keeps strides off the lanes.
//!
//! A DMA pays for a whole row for each contiguous run, so `x[..., ::2]`, a stack along the last dimension and a
//! reshape that merges a short one would each move one or two elements to a row. They are done with another dimension
//! on the lanes instead. The transposes around them are plain views, which the layout rules can then cancel.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use tpuc_isa::LANES;

use crate::graph::map::{Axis, Dims, Map, picked, with_last};
use crate::graph::{Graph, GraphBuilder, Node, Op, Placement, SHORT_RUN, Value};

/// Another layout must move so many times fewer rows, and pay for a kernel of its own with these.
const LEAST_GAIN: f64 = 3.0;
const KERNEL_ROWS: f64 = 1000.0;

pub fn keep_strides_off_lanes(graph: Graph) -> Graph {
    let turns = Turns::of(&graph).turns;
    if turns.values().all(Option::is_none) {
        return graph;
    }
    let builder = GraphBuilder::default();
    let mut renamed: SecondaryMap<Value, Value> = SecondaryMap::new();
    for (value, node) in &graph.nodes {
        builder.source.set(node.source);
        let inputs = node.inputs.iter().map(|&input| renamed[input]).collect_vec();
        renamed[value] = match (&node.op, turns[value]) {
            (Op::View(map), Some(lane)) => builder.view_of_turned_copy(inputs[0], map, &node.dims, lane),
            (Op::Update(Placement { map, .. }), Some(lane)) => builder.turned_update(inputs[0], inputs[1], map, lane),
            _ => builder.node_of(node.op.clone(), node.ty, &node.dims, &inputs),
        };
    }
    builder.finish(graph.results.iter().map(|&(port, value)| (port, renamed[value])).collect())
}

struct Turns<'a> {
    graph: &'a Graph,
    /// The dimension that each value is likely to have on its lanes. A broadcast or an iota has no such leaning.
    lanes: SecondaryMap<Value, Option<usize>>,
    /// For a view or an update, the dimension of its array that goes to the lanes.
    turns: SecondaryMap<Value, Option<usize>>,
}

impl<'a> Turns<'a> {
    fn of(graph: &'a Graph) -> Self {
        let mut this = Turns { graph, lanes: SecondaryMap::new(), turns: SecondaryMap::new() };
        for (value, node) in graph.nodes.iter().filter(|(_, node)| !node.dims.is_empty()) {
            this.lanes[value] = match &node.op {
                Op::Splat(_) | Op::Iota(_) | Op::Undefined => None,
                Op::Elementwise(_) => node.inputs.iter().find_map(|&input| this.lanes[input]),
                Op::View(map) => {
                    this.turns[value] = this.for_view(node, map);
                    let lane = this.turns[value].or(this.lanes[node.inputs[0]]);
                    let is_broadcast = (0..node.dims.len()).any(|axis| !map.uses(axis));
                    lane.filter(|_| !is_broadcast).and_then(|lane| map[lane].unit_axis(&node.dims).map(Axis::index))
                }
                Op::Update(Placement { map, starts }) if starts.is_empty() => {
                    this.turns[value] = this.for_update(node, map);
                    this.turns[value].or(Some(node.dims.len() - 1))
                }
                _ => Some(node.dims.len() - 1),
            };
        }
        this
    }

    fn for_view(&self, view: &Node, map: &Map) -> Option<usize> {
        let (array, present) = (&self.graph[view.inputs[0]].dims, self.lanes[view.inputs[0]]?);
        if map[present].run(&view.dims) > SHORT_RUN {
            return None;
        }
        let elements = count(&picked(&view.dims, map.axes().unique())).min(count(array));
        let read = |lane: usize| elements / map[lane].run(&view.dims) as f64;
        let copy = |lane: usize| rows(array, present) + transposed_rows(array, present, lane) + rows(array, lane);
        best_lane(array.len(), read(present), |lane| copy(lane) + read(lane))
    }

    /// The first update of a new array decides for those that follow.
    fn for_update(&self, update: &Node, map: &Map) -> Option<usize> {
        let (base, value) = (&self.graph[update.inputs[0]], &self.graph[update.inputs[1]].dims);
        match &base.op {
            Op::Update(_) => return self.turns[update.inputs[0]],
            Op::Undefined | Op::Splat(_) => {}
            _ => return None,
        }
        let last = map.len() - 1;
        if map[last].run(value) > SHORT_RUN.min(update.dims[last] - 1) {
            return None;
        }
        let moved = |lane: usize| count(value) / map[lane].run(value) as f64 + rows(&update.dims, lane);
        let turning = |lane: usize| match (self.lanes[update.inputs[1]], map[lane].unit_axis(value).map(Axis::index)) {
            (Some(from), Some(to)) if from != to => transposed_rows(value, from, to),
            _ => 0.0,
        };
        best_lane(last, moved(last), |lane| moved(lane) + turning(lane))
    }
}

/// The dimension below `rank` that moves the fewest rows, if that is far fewer than at `present`.
fn best_lane(rank: usize, present: f64, rows: impl Fn(usize) -> f64) -> Option<usize> {
    let best = (0..rank).rev().min_by(|&a, &b| rows(a).total_cmp(&rows(b)))?;
    (LEAST_GAIN * (rows(best) + KERNEL_ROWS) < present).then_some(best)
}

fn count(dims: &[usize]) -> f64 {
    dims.iter().map(|&size| size as f64).product()
}

fn rows(dims: &[usize], lane: usize) -> f64 {
    count(dims) / dims[lane] as f64 * dims[lane].div_ceil(LANES) as f64
}

/// The XLU takes whole tiles.
fn transposed_rows(dims: &[usize], from: usize, to: usize) -> f64 {
    rows(dims, from) / dims[to] as f64 * dims[to].next_multiple_of(LANES) as f64
}

/// `map` from axes of `sizes` to an array whose dimension `lane` has gone last, and the new order of those axes.
fn turned(map: &Map, sizes: &[usize], lane: usize) -> (Map, Dims) {
    let axes = with_last(sizes.len(), map[lane].unit_axis(sizes).map(Axis::index));
    let map: Map = with_last(map.len(), Some(lane)).iter().map(|&dimension| map[dimension].clone()).collect();
    (map.through(&Map::transposing(&axes)), axes)
}

impl GraphBuilder {
    fn transposed(&self, value: Value, order: &[usize]) -> Value {
        self.view(value, &Map::transposing(order), &picked(&self.dims(value), order.iter().copied()))
    }

    /// The inverse of [`Self::transposed`]. It stays apart from any view beneath it, for the layout rules to see.
    fn turned_back(&self, value: Value, order: Dims, dims: &[usize]) -> Value {
        if order.is_sorted() {
            return value;
        }
        self.node_of(Op::View(Map::of_axes(order)), self.ty(value), dims, &[value])
    }

    fn view_of_turned_copy(&self, array: Value, map: &Map, dims: &[usize], lane: usize) -> Value {
        let (ty, array) = (self.ty(array), self.transposed(array, &with_last(map.len(), Some(lane))));
        let (whole, sizes) = (Op::Update(Placement::fixed(Map::identity(map.len()))), self.dims(array));
        let copy = self.node_of(whole, ty, &sizes, &[self.node_of(Op::Undefined, ty, &sizes, &[]), array]);
        let (map, axes) = turned(map, dims, lane);
        self.turned_back(self.node_of(Op::View(map), ty, &picked(dims, axes.iter().copied()), &[copy]), axes, dims)
    }

    fn turned_update(&self, base: Value, value: Value, map: &Map, lane: usize) -> Value {
        let (order, (map, axes)) = (with_last(map.len(), Some(lane)), turned(map, &self.dims(value), lane));
        let inputs = [self.transposed(base, &order), self.transposed(value, &axes)];
        let update = self.node_of(Op::Update(Placement::fixed(map)), self.ty(base), &self.dims(inputs[0]), &inputs);
        self.turned_back(update, order, &self.dims(base))
    }
}
