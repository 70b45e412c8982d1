//! Writes out the graph that a program's choices stand for.
//!
//! In a graph a shape is also a layout. So a class that is stored in another order becomes a node of the transposed
//! shape, which its users read through a view or through their own maps. A recomputed class, and what is inlined on
//! top of it, is written out once for each region that reads it, just ahead of its first reader there.

use std::collections::BTreeSet;
use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::extraction::Extraction;
use super::orders;
use super::regions::Region;
use crate::graph::map::{Dims, Map, picked};
use crate::graph::{Head, Inputs, Node, Op, Placement, Start, Value};
use crate::rewrite::Rewritten;
use crate::rewrite::classes::{ClassId, ClassKind};
use crate::rewrite::rewritten::Storage;

/// A class in the graph: the value's dimension `i` is the class's `order[i]`.
#[derive(Clone)]
struct Emitted {
    value: Value,
    order: Dims,
}

struct Emitter<'a> {
    extraction: &'a Extraction<'a>,
    out: Rewritten,
    /// Whether each region has its own copy of a class.
    is_private: SecondaryMap<ClassId, bool>,
    emitted: FxHashMap<(ClassId, Option<Region>), Emitted>,
    /// Equal views are one value, which is how the results of a reduction are known to belong together.
    views: FxHashMap<(Value, Arc<Head>), Value>,
    /// The class that is being written out, and the region for which.
    class: ClassId,
    region: Region,
}

pub fn emit(extraction: &Extraction) -> Rewritten {
    let (classes, decisions) = (extraction.setting.classes, extraction.decisions());
    let (out, is_private, emitted, views, class, region) = Default::default();
    let mut emitter = Emitter { extraction, out, is_private, emitted, views, class, region };
    for class in classes.all.keys().filter(|&class| extraction.uses(class)) {
        let operands = &decisions.spelling(class).children;
        emitter.is_private[class] = match decisions[class].storage {
            Storage::Recomputed => true,
            Storage::Inlined => operands.iter().any(|&operand| emitter.is_private[operand]),
            Storage::Stored => false,
        };
        if !emitter.is_private[class] {
            emitter.region = match classes[class].kind {
                ClassKind::ResultOf(first) => extraction.setting.regions.of_class(first),
                ClassKind::Value | ClassKind::Handover | ClassKind::UpdateBase => {
                    extraction.setting.regions.of_class(class)
                }
            };
            for private in emitter.missing_private_classes(operands) {
                emitter.emit(private);
            }
            emitter.emit(class);
        }
    }
    let results = classes.results.iter().map(|&(port, class)| (port, emitter.operand(class).value));
    emitter.out.graph.results = results.collect();
    pruned(emitter.out)
}

impl Emitter<'_> {
    fn key(&self, class: ClassId) -> (ClassId, Option<Region>) {
        (class, self.is_private[class].then_some(self.region))
    }

    fn operand(&self, class: ClassId) -> Emitted {
        self.emitted[&self.key(class)].clone()
    }

    /// What some operands need that this region does not have yet, in order.
    fn missing_private_classes(&self, operands: &[ClassId]) -> BTreeSet<ClassId> {
        let (mut missing, mut pending) = (BTreeSet::new(), operands.to_vec());
        while let Some(class) = pending.pop() {
            if self.is_private[class] && !self.emitted.contains_key(&self.key(class)) && missing.insert(class) {
                pending.extend(&self.extraction.decisions().spelling(class).children);
            }
        }
        missing
    }

    fn emit(&mut self, class: ClassId) {
        self.class = class;
        let (own, decisions) = (&self.extraction.setting.classes[class], self.extraction.decisions());
        let nests = self.extraction.nests_of(class).count();
        let order = match own.kind {
            ClassKind::ResultOf(first) => decisions[first].order.clone(),
            ClassKind::Value | ClassKind::Handover | ClassKind::UpdateBase if nests > 0 => {
                decisions[class].order.clone()
            }
            ClassKind::Value | ClassKind::Handover | ClassKind::UpdateBase => (0..own.dims.len()).collect(),
        };
        let emitted = if own.is_handover() {
            Emitted { value: self.in_order(own.spellings[0].children[0], &order), order }
        } else {
            let storage = match nests {
                0 => Storage::Inlined,
                1 => Storage::Stored,
                2.. => Storage::Recomputed,
            };
            let (head, inputs) = self.node_in_order(&order);
            let order = if let Op::Reduce { axes, .. } = &own.op { orders::of_reduced(&order, axes) } else { order };
            let value = if let (Op::View(map), Storage::Inlined) = (&head.op, storage) {
                self.view(inputs[0], map, &head.dims)
            } else {
                self.push(head, inputs, storage)
            };
            Emitted { value, order }
        };
        self.emitted.insert(self.key(class), emitted);
    }

    /// The node that gives the present class in an order.
    fn node_in_order(&mut self, order: &[usize]) -> (Arc<Head>, Inputs) {
        let spelling = self.extraction.decisions().spelling(self.class);
        let (head, operands) = (&spelling.head, &spelling.children[..]);
        let turning = Map::transposing(order);
        let laid_out = |op: Op| Head::new(op, head.ty, &picked(&head.dims, order.iter().copied()));
        match &head.op {
            Op::Splat(_) | Op::Undefined => (laid_out(head.op.clone()), Inputs::new()),
            Op::Iota(position) => (laid_out(Op::Iota(position.through(&turning))), Inputs::new()),
            Op::Elementwise(_) | Op::Indices { .. } => (laid_out(head.op.clone()), self.all_in_order(operands, order)),
            Op::View(map) => {
                let array = self.operand(operands[0]);
                let map = orders::into_laid_out(map, &array.order).through(&turning);
                let (array, map) = self.under_inlined_view(array.value, map);
                (laid_out(Op::View(map)), [array][..].into())
            }
            Op::Gather(placement) => {
                let array = self.operand(operands[0]);
                let (placement, starts) = self.placed(placement, &array.order, &operands[1..]);
                (laid_out(Op::Gather(placement.through(&turning))), [array.value].into_iter().chain(starts).collect())
            }
            Op::Update(placement) => {
                let part_order =
                    orders::of_update(order, &placement.map, &self.extraction.setting.classes[operands[1]].dims);
                let arrays = [self.in_order(operands[0], order), self.in_order(operands[1], &part_order)];
                let (placement, starts) = self.placed(placement, order, &operands[2..]);
                let placement = placement.through(&Map::transposing(&part_order));
                (laid_out(Op::Update(placement)), arrays.into_iter().chain(starts).collect())
            }
            Op::Reduce { reducer, axes, result } => {
                let dims = picked(&head.dims, orders::of_reduced(order, axes));
                let axes = order.iter().positions(|axis| axes.contains(axis)).collect();
                let op = Op::Reduce { reducer: reducer.clone(), axes, result: *result };
                (Head::new(op, head.ty, &dims), self.all_in_order(operands, order))
            }
            Op::Network { .. } | Op::Scatter(_) => {
                let classes = self.extraction.setting.classes;
                let as_given =
                    |&operand: &ClassId| self.in_order(operand, &Vec::from_iter(0..classes[operand].dims.len()));
                (head.clone(), operands.iter().map(as_given).collect())
            }
            Op::Contract { maps, depth } => {
                let summed = order.len()..order.len() + depth.len();
                let turning = Map::transposing(&order.iter().copied().chain(summed).collect_vec());
                let sides = [0, 1].map(|side| self.operand(operands[side]));
                let maps = [0, 1].map(|side| orders::into_laid_out(&maps[side], &sides[side].order).through(&turning));
                (laid_out(Op::Contract { maps, depth: depth.clone() }), sides.iter().map(|side| side.value).collect())
            }
            Op::Parameter(_)
            | Op::Words(_)
            | Op::Table(_)
            | Op::PerDevice(_)
            | Op::Collective(_)
            | Op::Carried(..)
            | Op::While { .. }
            | Op::Conditional { .. }
            | Op::Pick(_) => (head.clone(), operands.iter().map(|&operand| self.operand(operand).value).collect()),
        }
    }

    /// A placement in an array that is laid out in `order`, and the values of its starts.
    fn placed(&self, placement: &Placement, order: &[usize], starts: &[ClassId]) -> (Placement, Vec<Value>) {
        let mut placed = Placement::fixed(orders::into_laid_out(&placement.map, order));
        let mut values = Vec::new();
        for (start, &class) in placement.starts.iter().zip(starts) {
            let array = self.operand(class);
            let dimension = order.iter().position(|&it| it == start.dimension).expect("an order has every dimension");
            placed.starts.push(Start { dimension, map: orders::into_laid_out(&start.map, &array.order), ..*start });
            values.push(array.value);
        }
        (placed, values)
    }

    fn all_in_order(&mut self, classes: &[ClassId], order: &[usize]) -> Inputs {
        classes.iter().map(|&class| self.in_order(class, order)).collect()
    }

    /// A class that has been written out, seen in some order.
    fn in_order(&mut self, class: ClassId, order: &[usize]) -> Value {
        let emitted = self.operand(class);
        let dims = picked(&self.extraction.setting.classes[class].dims, order.iter().copied());
        let map = orders::into_laid_out(&Map::transposing(order), &emitted.order);
        self.view(emitted.value, &map, &dims)
    }

    fn under_inlined_view(&self, value: Value, map: Map) -> (Value, Map) {
        let node = &self.out.graph[value];
        if let (Op::View(inner), Storage::Inlined) = (&node.op, self.out.storage[value]) {
            return (node.inputs[0], inner.through(&map));
        }
        (value, map)
    }

    fn view(&mut self, value: Value, map: &Map, dims: &[usize]) -> Value {
        let (array, map) = self.under_inlined_view(value, map.clone());
        let node = &self.out.graph[array];
        if *node.dims == *dims && map == Map::identity(dims.len()) {
            return array;
        }
        let (head, inputs) = if matches!(node.op, Op::Splat(_) | Op::Undefined) {
            (Head::new(node.op.clone(), node.ty, dims), Inputs::new())
        } else {
            (Head::new(Op::View(map), node.ty, dims), [array][..].into())
        };
        if let Some(&known) = self.views.get(&(array, head.clone())) {
            return known;
        }
        let view = self.push(head.clone(), inputs, Storage::Inlined);
        self.out.rules[view] = None;
        self.views.insert((array, head), view);
        view
    }

    fn push(&mut self, head: Arc<Head>, inputs: Inputs, storage: Storage) -> Value {
        let source = self.extraction.setting.classes[self.class].source;
        let value = self.out.graph.nodes.push(Node { head, inputs, source });
        self.out.storage[value] = storage;
        self.out.rules[value] = self.extraction.decisions().spelling(self.class).rule;
        value
    }
}

/// Without the views that were folded into others.
fn pruned(whole: Rewritten) -> Rewritten {
    let mut is_needed: SecondaryMap<Value, bool> = SecondaryMap::new();
    whole.graph.results.iter().for_each(|&(_, value)| is_needed[value] = true);
    for (value, node) in whole.graph.nodes.iter().rev() {
        if is_needed[value] {
            node.inputs.iter().for_each(|&input| is_needed[input] = true);
        }
    }
    let mut pruned = Rewritten { graph: whole.graph.pruned(), ..Rewritten::default() };
    let kept = whole.graph.nodes.keys().filter(|&value| is_needed[value]);
    for (new, old) in pruned.graph.nodes.keys().zip(kept) {
        pruned.storage[new] = whole.storage[old];
        pruned.rules[new] = whole.rules[old];
    }
    pruned
}
