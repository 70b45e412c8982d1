//! The e-graph while it grows: classes of equal values, each with one or more e-nodes, its *spellings*.
//!
//! It is not run to saturation. Each rule is applied once to each node of the input, in program order, and sees all
//! the spellings that the node's operands have by then. What a rule adds is not rewritten further. So the e-graph
//! grows in step with the input, as Cranelift's acyclic e-graph does.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use egg::{Id, Language};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use tpuc_tensor::ElementType;

use super::magnitudes::is_small;
use super::rules::Rule;
use crate::graph::map::Map;
use crate::graph::{Graph, Head, Op, Value};

/// An operation on classes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ENode {
    pub head: Arc<Head>,
    pub children: SmallVec<[Id; 3]>,
}

impl ENode {
    pub fn new(op: Op, ty: ElementType, dims: &[usize], children: &[Id]) -> ENode {
        ENode { head: Head::new(op, ty, dims), children: children.into() }
    }
}

impl Language for ENode {
    type Discriminant = std::mem::Discriminant<Op>;

    fn discriminant(&self) -> Self::Discriminant {
        std::mem::discriminant(&self.head.op)
    }

    fn matches(&self, other: &Self) -> bool {
        self.head == other.head && self.children.len() == other.children.len()
    }

    fn children(&self) -> &[Id] {
        &self.children
    }

    fn children_mut(&mut self) -> &mut [Id] {
        &mut self.children
    }
}

/// One addition to the e-graph.
pub struct Addition {
    pub class: Id,
    pub node: ENode,
    /// The value of the input that was being added or rewritten.
    pub origin: Value,
    /// The rule that made the node, unless it is the input's.
    pub rule: Option<&'static str>,
}

#[derive(Default)]
pub struct EGraph {
    classes: egg::EGraph<ENode, ()>,
    /// In order, so a node comes after the first spelling of each of its children.
    additions: Vec<Addition>,
    class_of_value: SecondaryMap<Value, Id>,
    /// The classes that are known to hold small numbers.
    small: FxHashSet<Id>,
    /// What the next [`Addition`] is put down to.
    origin: Value,
    rule: Option<&'static str>,
}

impl EGraph {
    pub fn grow(graph: &Graph, rules: &[&Rule]) -> EGraph {
        let mut egraph = EGraph::default();
        for (value, node) in &graph.nodes {
            let children = node.inputs.iter().map(|&input| egraph.class_of(input)).collect();
            egraph.origin = value;
            let class = egraph.add_with_equals(ENode { head: node.head.clone(), children }, rules);
            egraph.class_of_value[value] = class;
            if is_small(graph, value) {
                egraph.small.insert(class);
            }
        }
        // egg times this for its log, and its clock would first spin for milliseconds to calibrate itself.
        quanta::with_clock(&quanta::Clock::mock().0, || egraph.classes.rebuild());
        egraph
    }

    /// The rules run first, so that whatever their spellings need is older than the class that they join.
    fn add_with_equals(&mut self, node: ENode, rules: &[&Rule]) -> Id {
        let mut equals = Vec::new();
        for rule in rules {
            self.rule = Some(rule.name);
            equals.extend((rule.apply)(self, &node).map(|equal| (rule.name, equal)));
        }
        self.rule = None;
        let class = self.add(node);
        for (name, equal) in equals {
            self.rule = Some(name);
            let other = self.add(equal);
            self.classes.union(class, other);
        }
        self.find(class)
    }

    pub fn add(&mut self, node: ENode) -> Id {
        let class = self.classes.add(node.clone());
        self.additions.push(Addition { class, node, origin: self.origin, rule: self.rule });
        class
    }

    /// A class read through a map. A view of a view is one view.
    pub fn add_view(&mut self, class: Id, map: &Map, dims: &[usize]) -> Id {
        let (array, map) = match self.as_view(class) {
            Some((array, inner)) => (array, inner.through(map)),
            None => (class, map.clone()),
        };
        let head = self.head(array);
        if *head.dims == *dims && map == Map::identity(dims.len()) {
            return array;
        }
        self.add(ENode::new(Op::View(map), head.ty, dims, &[array]))
    }

    pub fn additions(&self) -> &[Addition] {
        &self.additions
    }

    pub fn find(&self, class: Id) -> Id {
        self.classes.find(class)
    }

    pub fn class_of(&self, value: Value) -> Id {
        self.find(self.class_of_value[value])
    }

    pub fn is_small(&self, class: Id) -> bool {
        self.small.contains(&self.find(class))
    }

    pub fn spellings(&self, class: Id) -> &[ENode] {
        &self.classes[class].nodes
    }

    /// That of one of its spellings. They all have one type and shape.
    pub fn head(&self, class: Id) -> Arc<Head> {
        self.spellings(class)[0].head.clone()
    }

    /// The operands of a spelling of the class as `op`.
    pub fn operands_as(&self, class: Id, op: &Op) -> Option<SmallVec<[Id; 3]>> {
        let spelling = self.spellings(class).iter().find(|node| node.head.op == *op)?;
        Some(spelling.children.clone())
    }

    /// A spelling of the class as a view: of what, and through which map.
    pub fn as_view(&self, class: Id) -> Option<(Id, Map)> {
        self.spellings(class).iter().find_map(|node| {
            let Op::View(map) = &node.head.op else { return None };
            Some((node.children[0], map.clone()))
        })
    }
}
