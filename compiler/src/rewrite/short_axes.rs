//! Scalar replacement of aggregates, along a short axis.
//!
//! Code such as an ODE's stacks a few components into one array, computes on that, and takes it apart again. Each stack
//! and each slice would be a DMA. So a *web* of values, connected by elementwise operations and by the back edges of
//! loops, is replaced by one value for each component, if it is both stacked and sliced along one short dimension. The
//! whole is put together only where something else reads it.

use cranelift_entity::{EntityRef, SecondaryMap};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;
use tpuc_tensor::ElementType::S32;

use crate::graph::map::{Affine, Map};
use crate::graph::scopes::control_inputs;
use crate::graph::{Graph, GraphBuilder, LoopId, Node, Op, Value};

const MOST_COMPONENTS: usize = 8;
/// Each value of a web becomes several, so a larger one would make too much code.
const MOST_WEB_VALUES: usize = 512;

/// For each value, the dimension along which it is split, if it is.
type SplitDimensions = SecondaryMap<Value, Option<usize>>;

pub fn split_short_axes(graph: Graph) -> Graph {
    let splits = choose_splits(&graph);
    if splits.values().all(Option::is_none) {
        return graph;
    }
    let (builder, wholes, components, first_slots) = Default::default();
    let mut splitter = Splitter { graph: &graph, splits, builder, wholes, components, first_slots };
    splitter.number_slots();
    for (value, node) in &graph.nodes {
        splitter.builder.source.set(node.source);
        match splitter.splits[value] {
            Some(dimension) => splitter.components[value] = splitter.split(node, dimension),
            None => splitter.wholes[value] = Some(splitter.unsplit(node)),
        }
    }
    let results = graph.results.iter().map(|&(port, value)| (port, splitter.whole(value))).collect();
    splitter.builder.finish(results)
}

/// The short dimension of which an update replaces one whole component.
fn stacked_dimension(graph: &Graph, node: &Node) -> Option<usize> {
    let Op::Update(placement) = &node.op else { return None };
    let dimension = placement.map.iter().position(|index| index.terms.is_empty())?;
    let size = node.dims[dimension];
    let is_component = placement.starts.is_empty()
        && placement.map == Map::fixing(node.dims.len(), dimension, placement.map[dimension].offset as usize)
        && graph[node.inputs[1]].elements() * size == node.elements();
    (is_component && size <= MOST_COMPONENTS).then_some(dimension)
}

/// For a carried value or a loop's result, the value that the loop's body gives it next.
fn next_of(graph: &Graph, node: &Node, loops: &FxHashMap<LoopId, Value>) -> Option<Value> {
    let (control, index) = if let Op::Carried(id, index) = node.op {
        (loops[&id], index)
    } else if let Op::Pick(index) = node.op {
        (node.inputs[0], index)
    } else {
        return None;
    };
    matches!(graph[control].op, Op::While { .. }).then(|| control_inputs(graph, control).1[0][1 + index])
}

fn choose_splits(graph: &Graph) -> SplitDimensions {
    let stacks =
        graph.nodes.iter().filter_map(|(value, node)| Some((value, stacked_dimension(graph, node)?))).collect_vec();
    let mut splits = SplitDimensions::new();
    if stacks.is_empty() {
        return splits;
    }
    let webs = webs(graph);
    let sizes = graph.nodes.keys().map(|value| webs.find(value.index())).counts();
    let stacked = stacks.into_iter().map(|(value, dimension)| (webs.find(value.index()), dimension)).into_group_map();
    let mut chosen: FxHashMap<usize, usize> = FxHashMap::default();
    for node in graph.nodes.values() {
        let Op::View(map) = &node.op else { continue };
        let web = webs.find(node.inputs[0].index());
        let Some(Ok(&dimension)) = stacked.get(&web).map(|all| all.iter().all_equal_value()) else { continue };
        if map[dimension].terms.is_empty() && sizes[&web] <= MOST_WEB_VALUES {
            chosen.insert(web, dimension);
        }
    }
    for value in graph.nodes.keys() {
        splits[value] = chosen.get(&webs.find(value.index())).copied();
    }
    splits
}

/// All the values of a web have one shape. A value that cannot be split is a web of its own.
fn webs(graph: &Graph) -> UnionFind<usize> {
    let is_loop =
        |(value, node): (Value, &Node)| if let Op::While { id, .. } = node.op { Some((id, value)) } else { None };
    let loops: FxHashMap<LoopId, Value> = graph.nodes.iter().filter_map(is_loop).collect();
    let computes = |node: &Node| matches!(node.op, Op::Elementwise(_)) || stacked_dimension(graph, node).is_some();
    let carried_from = |node: &Node| next_of(graph, node, &loops).filter(|&next| computes(&graph[next]));
    let mut webs = UnionFind::new(graph.nodes.len());
    for (value, node) in &graph.nodes {
        let alike = if matches!(node.op, Op::Update(_)) { &node.inputs[..1] } else { &node.inputs[..] };
        let operands = alike.iter().copied().filter(|_| computes(node));
        let members = operands.filter(|&operand| computes(&graph[operand]) || carried_from(&graph[operand]).is_some());
        for other in members.chain(carried_from(node)) {
            webs.union(value.index(), other.index());
        }
    }
    webs
}

struct Splitter<'a> {
    graph: &'a Graph,
    splits: SplitDimensions,
    builder: GraphBuilder,
    /// What each value of the old graph has become. A split one has no whole until that is asked for.
    wholes: SecondaryMap<Value, Option<Value>>,
    components: SecondaryMap<Value, Vec<Value>>,
    /// For each of a loop's carried values, the new index of it or of its first component, and how it is split.
    first_slots: SecondaryMap<LoopId, Vec<(usize, Option<usize>)>>,
}

impl Splitter<'_> {
    /// A loop carries components where they are what its body computes.
    fn number_slots(&mut self) {
        for (control, node) in &self.graph.nodes {
            let Op::While { id, .. } = node.op else { continue };
            let mut slot = 0;
            for &next in &control_inputs(self.graph, control).1[0][1..] {
                let is_computed = matches!(self.graph[next].op, Op::Elementwise(_) | Op::Update(_));
                let split = self.splits[next].filter(|_| is_computed);
                self.first_slots[id].push((slot, split));
                slot += split.map_or(1, |dimension| self.graph[next].dims[dimension]);
            }
        }
    }

    /// A carried value or a loop's result, with its new index moved on by so many components.
    fn renumbered(&self, node: &Node, component: usize) -> Op {
        match (&node.op, node.inputs.first().map(|&control| &self.graph[control].op)) {
            (&Op::Carried(id, index), _) => Op::Carried(id, self.first_slots[id][index].0 + component),
            (&Op::Pick(index), Some(&Op::While { id, .. })) => Op::Pick(self.first_slots[id][index].0 + component),
            (op, _) => op.clone(),
        }
    }

    fn split(&mut self, node: &Node, dimension: usize) -> Vec<Value> {
        if let Op::Update(placement) = &node.op {
            let mut components = self.components_of(node.inputs[0], dimension);
            components[placement.map[dimension].offset as usize] = self.whole(node.inputs[1]);
            return components;
        }
        let count = node.dims[dimension];
        let operands = if let Op::Elementwise(_) = node.op {
            node.inputs.iter().map(|&input| self.components_of(input, dimension)).collect_vec()
        } else {
            node.inputs.iter().map(|&control| vec![self.whole(control); count]).collect_vec()
        };
        let mut dims = node.dims.clone();
        dims.remove(dimension);
        let component = |number: usize| {
            let inputs = operands.iter().map(|components| components[number]).collect_vec();
            self.builder.node_of(self.renumbered(node, number), node.ty, &dims, &inputs)
        };
        (0..count).map(component).collect()
    }

    fn unsplit(&mut self, node: &Node) -> Value {
        if let Op::View(map) = &node.op
            && let Some(dimension) = self.splits[node.inputs[0]].filter(|&dimension| map[dimension].terms.is_empty())
        {
            let mut map = map.clone();
            let component = self.components[node.inputs[0]][map.0.remove(dimension).offset as usize];
            return self.builder.view(component, &map, &node.dims);
        }
        let mut splits = vec![None; node.inputs.len()];
        if let Op::While { id, .. } = node.op {
            let of_slots = || self.first_slots[id].iter().map(|&(_, split)| split);
            splits = of_slots().chain([None]).chain(of_slots()).collect();
        }
        let mut inputs = Vec::new();
        for (&input, split) in node.inputs.iter().zip(splits) {
            match split {
                Some(dimension) => inputs.extend(self.components_of(input, dimension)),
                None => inputs.push(self.whole(input)),
            }
        }
        self.builder.node_of(self.renumbered(node, 0), node.ty, &node.dims, &inputs)
    }

    fn components_of(&mut self, value: Value, dimension: usize) -> Vec<Value> {
        if self.splits[value] == Some(dimension) {
            return self.components[value].clone();
        }
        let (whole, mut dims) = (self.whole(value), self.graph[value].dims.clone());
        let (rank, count) = (dims.len(), dims.remove(dimension));
        (0..count).map(|position| self.builder.view(whole, &Map::fixing(rank, dimension, position), &dims)).collect()
    }

    /// Components are put together by selects, which fuse with what reads them.
    fn whole(&mut self, value: Value) -> Value {
        let (builder, dims) = (&self.builder, &self.graph[value].dims);
        *self.wholes[value].get_or_insert_with(|| {
            let dimension = self.splits[value].expect("a value that is not split has its whole");
            let spreading = Map::of_axes((0..dims.len()).filter(|&axis| axis != dimension));
            let position = builder.node_of(Op::Iota(Affine::axis(dimension)), S32, dims, &[]);
            let spread = self.components[value].iter().map(|&it| builder.view(it, &spreading, dims)).collect_vec();
            let with =
                |others, number: usize| builder.select(builder.eq(position, number as u32), spread[number], others);
            (1..spread.len()).fold(spread[0], with)
        })
    }
}
