//! Makes the nest that computes a value, with all that is not stored drawn into its formula.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::graph::formula::{Formula, Term};
use crate::graph::map::{Axis, Map};
use crate::graph::{Graph, Op, Value};
use crate::nest::{Access, Kind, Nest, scatter_maps};
use crate::rewrite::Rewritten;

pub struct NestBuilder<'a> {
    graph: &'a Graph,
    rewritten: &'a Rewritten,
    nest: Nest<Value>,
    terms: FxHashMap<(Value, Map), usize>,
}

impl<'a> NestBuilder<'a> {
    pub fn new(rewritten: &'a Rewritten) -> Self {
        let nest = Nest {
            sizes: Default::default(),
            loads: Vec::new(),
            formula: Formula::default(),
            kind: Kind::Map,
            stores: Vec::new(),
            sources: Vec::new(),
        };
        NestBuilder { graph: &rewritten.graph, rewritten, nest, terms: FxHashMap::default() }
    }

    /// The nest of a stored value. That of a reduction or a network has all its results, in order.
    pub fn define(mut self, value: Value) -> Nest<Value> {
        let graph = self.graph;
        let node = &graph[value];
        let whole = Access::fixed(value, Map::identity(node.dims.len()));
        self.nest.sources.push(node.source);
        match &node.op {
            Op::Reduce { reducer, axes, .. } => {
                let sizes = &graph[node.inputs[0]].dims;
                self.nest.kind =
                    Kind::Reduce { reducer: reducer.clone(), axes: axes.iter().copied().map(Axis::from).collect() };
                let outputs = node.inputs.iter().map(|&input| self.term(input, Map::identity(sizes.len()))).collect();
                let store = Access::fixed(value, Map::of_axes((0..sizes.len()).filter(|axis| !axes.contains(axis))));
                self.finish(sizes, outputs, vec![store; node.inputs.len()])
            }
            Op::Network { network, .. } => {
                let sizes = &graph[node.inputs[0]].dims;
                self.nest.kind = Kind::Network(network.clone());
                let outputs = node.inputs.iter().map(|&input| self.term(input, Map::identity(sizes.len()))).collect();
                let results = network.formula.outputs.len() / sizes[network.axis];
                self.finish(sizes, outputs, vec![Access::fixed(value, network.map.clone()); results])
            }
            Op::Scatter(combine) => self.scatter(value, combine),
            Op::Contract { maps, depth } => {
                self.nest.kind = Kind::Contract { rank: node.dims.len() };
                let operand = |side: usize| self.loaded_if_stored(node.inputs[side], &maps[side]);
                let outputs = (0..2).map(operand).collect();
                self.finish(&[&node.dims[..], depth].concat(), outputs, vec![whole])
            }
            Op::Update(placement) => {
                let sizes = &graph[node.inputs[1]].dims;
                let output = self.term(node.inputs[1], Map::identity(sizes.len()));
                self.finish(
                    sizes,
                    vec![output],
                    vec![Access { array: value, placement: placement.clone(), starts: node.inputs[2..].to_vec() }],
                )
            }
            Op::Splat(_)
            | Op::Iota(_)
            | Op::Undefined
            | Op::Elementwise(_)
            | Op::View(_)
            | Op::Gather(_)
            | Op::Indices { .. } => {
                let output = self.computed(value, &whole.placement.map);
                self.finish(&node.dims, vec![output], vec![whole])
            }
            Op::Parameter(_)
            | Op::Words(_)
            | Op::Table(_)
            | Op::PerDevice(_)
            | Op::Collective(_)
            | Op::Carried(..)
            | Op::While { .. }
            | Op::Conditional { .. }
            | Op::Pick(_) => unreachable!("no nest computes {value}, so it has no task that asks for one"),
        }
    }

    fn scatter(mut self, value: Value, combine: &Arc<Formula>) -> Nest<Value> {
        let (node, [array, rows, operands]) = (&self.graph[value], scatter_maps());
        self.nest.kind = Kind::Scatter(combine.clone());
        let mut outputs = vec![self.term(node.inputs[0], array.clone())];
        outputs.extend(node.inputs[2..].iter().map(|&operand| self.term(operand, operands.clone())));
        self.nest.loads.push(Access::fixed(node.inputs[1], rows));
        let sizes = [node.dims[0], self.graph[node.inputs[1]].dims[0], node.dims[1]];
        self.finish(&sizes, outputs, vec![Access::fixed(value, array)])
    }

    /// A nest that writes a value out once more.
    pub fn copy(mut self, value: Value) -> Nest<Value> {
        let node = &self.graph[value];
        let output = self.term(value, Map::identity(node.dims.len()));
        self.nest.sources.push(node.source);
        self.finish(&node.dims, vec![output], vec![Access::fixed(value, Map::identity(node.dims.len()))])
    }

    fn finish(mut self, sizes: &[usize], outputs: Vec<usize>, stores: Vec<Access<Value>>) -> Nest<Value> {
        self.nest.formula.outputs = outputs;
        let sources = self.nest.sources.iter().copied().sorted().dedup().collect();
        Nest { sizes: sizes.into(), stores, sources, ..self.nest }
    }

    /// The recursion is as deep as a nest is large, and that is bounded.
    fn term(&mut self, value: Value, map: Map) -> usize {
        let key = (value, map);
        if let Some(&term) = self.terms.get(&key) {
            return term;
        }
        let is_free = matches!(self.graph[value].op, Op::Splat(_) | Op::Iota(_));
        let term = if is_free { self.computed(value, &key.1) } else { self.loaded_if_stored(value, &key.1) };
        self.terms.insert(key, term);
        term
    }

    fn loaded_if_stored(&mut self, value: Value, map: &Map) -> usize {
        if self.rewritten.is_stored(value) {
            self.load(value, Access::fixed(value, map.clone()))
        } else {
            self.computed(value, map)
        }
    }

    fn load(&mut self, value: Value, access: Access<Value>) -> usize {
        self.nest.loads.push(access);
        self.nest.formula.push(self.graph[value].ty, Term::Input(self.nest.loads.len() - 1))
    }

    fn computed(&mut self, value: Value, map: &Map) -> usize {
        let node = &self.graph[value];
        let term = match &node.op {
            Op::View(view) => return self.term(node.inputs[0], view.through(map)),
            Op::Indices { .. } => return self.term(node.inputs[0], map.clone()),
            Op::Gather(placement) => {
                self.nest.sources.push(node.source);
                let access = Access {
                    array: node.inputs[0],
                    placement: placement.through(map),
                    starts: node.inputs[1..].to_vec(),
                };
                return self.load(value, access);
            }
            Op::Elementwise(prim) => {
                self.nest.sources.push(node.source);
                Term::Apply(*prim, node.inputs.iter().map(|&input| self.term(input, map.clone())).collect())
            }
            Op::Iota(position) => Term::Iota(position.through(map)),
            Op::Splat(bits) => Term::Constant(*bits),
            // Nothing may depend on it, so any value will do.
            Op::Undefined => Term::Constant(0),
            Op::Parameter(_)
            | Op::Words(_)
            | Op::Table(_)
            | Op::Update(_)
            | Op::Reduce { .. }
            | Op::Contract { .. }
            | Op::Scatter(_)
            | Op::PerDevice(_)
            | Op::Collective(_)
            | Op::Network { .. }
            | Op::Carried(..)
            | Op::While { .. }
            | Op::Conditional { .. }
            | Op::Pick(_) => unreachable!("the verifier has seen to it that {value} is not inlined"),
        };
        self.nest.formula.push(node.ty, term)
    }
}
