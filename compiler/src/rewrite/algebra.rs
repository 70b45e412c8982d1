//! Algebra and layout.
//!
//! A shape is also a layout, so a value in another layout is another class, tied to the first by a transposing view.
//! The layout rules give an operation a twin that works in the layout of its operand, and the view that is left over
//! moves on towards the users, where it may cancel or vanish into the MXU's weight load. Extraction decides.
//!
//! The rules are directed, and each node gets them once, as it is added: the e-graph grows in step with the input.

use std::sync::Arc;

use cranelift_entity::EntityRef;
use egg::{Analysis, DidMerge, EGraph, Id, Language};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tpuc_frontend::ir::{BinaryOp, CompareDirection};
use tpuc_isa::Target;
use tpuc_tensor::ElementType::{self, F32};

use super::extract::extract;
use super::magnitudes::is_small;
use crate::cost::node::cycles;
use crate::graph::formula::Prim;
use crate::graph::map::{Axis, Dims, Map, picked, with_last};
use crate::graph::{Graph, Head, Node, Op, SourceId, Value, roomier_order};
use crate::{Optimisation, Options};

/// A class offers its users at most so many other layouts.
const MOST_TWINS: usize = 2;
const CONVERT: Op = Op::Elementwise(Prim::Convert);
const MULTIPLY: Op = Op::Elementwise(Prim::Binary(BinaryOp::Multiply));

type Rule = fn(&mut Rewriter, &ENode) -> Vec<Id>;

const RULES: [(Optimisation, Rule); 8] = [
    (Optimisation::Algebra, Rewriter::mask_through_number),
    (Optimisation::Algebra, Rewriter::divide_by_reciprocal),
    (Optimisation::Algebra, Rewriter::scale_after_contraction),
    (Optimisation::Layout, Rewriter::compose_views),
    (Optimisation::Layout, Rewriter::elementwise_in_operand_layout),
    (Optimisation::Layout, Rewriter::reduce_in_operand_layout),
    (Optimisation::Layout, Rewriter::contract_in_operand_layout),
    (Optimisation::Layout, Rewriter::exchange_rows_and_weights),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct ENode {
    head: Arc<Head>,
    children: SmallVec<[Id; 3]>,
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

/// Gives each class its type and shape, and the source of the node that was being rewritten when it came up.
#[derive(Default)]
struct Shapes {
    source: SourceId,
}

impl Analysis<ENode> for Shapes {
    type Data = (Arc<Head>, SourceId);

    fn make(egraph: &mut EGraph<ENode, Self>, node: &ENode, _: Id) -> Self::Data {
        (node.head.clone(), egraph.analysis.source)
    }

    fn merge(&mut self, kept: &mut Self::Data, other: Self::Data) -> DidMerge {
        assert_eq!((kept.0.ty, &kept.0.dims), (other.0.ty, &other.0.dims), "a rewrite changed a shape");
        DidMerge(false, false)
    }
}

pub fn rewrite(graph: &Graph, target: &Target, options: &Options) -> Graph {
    let rules = RULES.into_iter().filter(|rule| options.enables(rule.0)).collect();
    let mut rewriter = Rewriter { egraph: EGraph::default(), rules, small: FxHashSet::default() };
    let mut program: Vec<(Id, ENode)> = Vec::with_capacity(graph.nodes.len());
    for (value, node) in &graph.nodes {
        rewriter.egraph.analysis.source = node.source;
        let enode = ENode {
            head: node.head.clone(),
            children: node.inputs.iter().map(|input| program[input.index()].0).collect(),
        };
        let class = rewriter.explore(&enode, |_| true);
        if is_small(graph, value) {
            rewriter.small.extend([class, rewriter.egraph.find(class)]);
        }
        program.push((class, enode));
    }
    let mut egraph = rewriter.egraph;
    egraph.rebuild();

    let class_of = |value: Value| egraph.find(program[value.index()].0);
    let roots: Vec<Id> = graph.results.iter().map(|&(_, value)| class_of(value)).collect();
    let cost = |_, node: &ENode| {
        let inputs: SmallVec<[&Head; 3]> = node.children.iter().map(|&child| &*egraph[child].data.0).collect();
        cycles(&node.head, &inputs, target)
    };
    let mut rewritten = Graph::default();
    let mut values: FxHashMap<Id, Value> = FxHashMap::default();
    for (class, ENode { head, children }) in extract(&egraph, &program, &roots, cost) {
        let inputs = children.iter().map(|child| values[child]).collect();
        values.insert(class, rewritten.nodes.push(Node { head, inputs, source: egraph[class].data.1 }));
    }
    rewritten.results = graph.results.iter().map(|&(port, value)| (port, values[&class_of(value)])).collect();
    rewritten
}

struct Rewriter {
    egraph: EGraph<ENode, Shapes>,
    rules: Vec<(Optimisation, Rule)>,
    /// The classes that are known to hold small numbers.
    small: FxHashSet<Id>,
}

impl Rewriter {
    /// Adds a node, with the spellings that the wanted rules give it. A rule also sees those of the rules before it.
    fn explore(&mut self, node: &ENode, is_wanted: fn(Optimisation) -> bool) -> Id {
        let class = self.egraph.add(node.clone());
        for (_, rule) in self.rules.clone().into_iter().filter(|rule| is_wanted(rule.0)) {
            let spellings = self.egraph[class].nodes.clone();
            for spelling in spellings.iter().filter(|other| !matches!(other.head.op, Op::View(_)) || *other == node) {
                for equal in rule(self, spelling) {
                    self.egraph.union(class, equal);
                }
            }
        }
        class
    }

    fn add_in_any_layout(&mut self, op: Op, ty: ElementType, dims: &[usize], children: &[Id]) -> Id {
        let node = ENode { head: Head::new(op, ty, dims), children: children.into() };
        self.explore(&node, |kind| kind == Optimisation::Layout)
    }

    fn head(&self, class: Id) -> Arc<Head> {
        self.egraph[class].data.0.clone()
    }

    fn add(&mut self, op: Op, ty: ElementType, dims: &[usize], children: &[Id]) -> Id {
        self.egraph.add(ENode { head: Head::new(op, ty, dims), children: children.into() })
    }

    /// The operands of the first spelling of a class as `op`.
    fn operands_as(&self, class: Id, op: &Op) -> Option<SmallVec<[Id; 3]>> {
        self.egraph[class].iter().find(|node| node.head.op == *op).map(|node| node.children.clone())
    }

    /// Each way to spell a class as a view: of what, and through which map.
    fn views(&self, class: Id) -> Vec<(Id, Map)> {
        let view =
            |node: &ENode| if let Op::View(map) = &node.head.op { Some((node.children[0], map.clone())) } else { None };
        self.egraph[class].iter().filter_map(view).collect()
    }

    /// Those that transpose and do nothing else, with the axis that each dimension of the twin becomes.
    fn twins(&self, class: Id) -> Vec<(Id, Dims)> {
        let dims = &self.head(class).dims;
        let twin = |(twin, map): (Id, Map)| {
            Some((
                twin,
                map.as_whole(&self.head(twin).dims, dims)
                    .filter(|axes| axes.len() == dims.len())?
                    .into_iter()
                    .map(Axis::index)
                    .collect(),
            ))
        };
        self.views(class).into_iter().filter_map(twin).take(MOST_TWINS).collect()
    }

    fn view(&mut self, class: Id, map: &Map, dims: &[usize]) -> Id {
        let head = self.head(class);
        let is_whole = |of: &Head, map: &Map| *of.dims == *dims && *map == Map::identity(dims.len());
        let views = self.views(class).into_iter().map(|(beneath, inner)| (beneath, inner.through(map))).collect_vec();
        if let Some(&(same, _)) =
            [(class, map.clone())].iter().chain(&views).find(|(of, map)| is_whole(&self.head(*of), map))
        {
            return same;
        }
        let viewed = match &head.op {
            Op::Splat(_) => return self.add(head.op.clone(), head.ty, dims, &[]),
            Op::Iota(position) => return self.add(Op::Iota(position.through(map)), head.ty, dims, &[]),
            Op::View(_) if self.egraph[class].len() == views.len() => views[0].clone(),
            _ => (class, map.clone()),
        };
        self.add(Op::View(viewed.1), head.ty, dims, &[viewed.0])
    }

    /// The class whose dimension `i` is dimension `order[i]` of this one.
    fn transposed(&mut self, class: Id, order: &[usize]) -> Id {
        self.view(class, &Map::transposing(order), &picked(&self.head(class).dims, order.iter().copied()))
    }

    /// `convert(mask) != 0` is `mask`.
    fn mask_through_number(&mut self, node: &ENode) -> Vec<Id> {
        let is_test = node.head.op == Op::Elementwise(Prim::Compare(CompareDirection::Ne))
            && self.head(node.children[1]).op == Op::Splat(0);
        let converted = is_test.then(|| self.operands_as(node.children[0], &CONVERT)).flatten();
        converted.into_iter().flatten().filter(|&mask| self.head(mask).ty == ElementType::Pred).collect()
    }

    /// `x / broadcast(y)` is `x * broadcast(1 / y)`.
    fn divide_by_reciprocal(&mut self, node: &ENode) -> Vec<Id> {
        let Head { op, ty, dims } = &*node.head;
        if *op != Op::Elementwise(Prim::Binary(BinaryOp::Divide)) || !ty.is_float() {
            return Vec::new();
        }
        if self.head(node.children[0]).op == Op::Splat(1f32.to_bits()) {
            return vec![self.add(Op::Elementwise(Prim::Reciprocal), *ty, dims, &node.children[1..])];
        }
        let reciprocal = match (&self.head(node.children[1]).op, self.views(node.children[1]).first()) {
            (&Op::Splat(bits), _) if (1.0 / f32::from_bits(bits)).is_normal() && f32::from_bits(bits).is_normal() => {
                self.add(Op::Splat((1.0 / f32::from_bits(bits)).to_bits()), F32, dims, &[])
            }
            (_, Some((divisor, map))) if self.head(*divisor).elements() < node.head.elements() => {
                let reciprocal =
                    self.add(Op::Elementwise(Prim::Reciprocal), F32, &self.head(*divisor).dims, &[*divisor]);
                self.view(reciprocal, map, dims)
            }
            _ => return Vec::new(),
        };
        vec![self.add(MULTIPLY, *ty, dims, &[node.children[0], reciprocal])]
    }

    /// `narrow(x * scale) @ w` is `(narrow(x) @ w) * scale`, where the scale does not vary along the sum. A softmax
    /// then need not know its denominator before it meets the values. `x` must be small, since the scale may be all
    /// that keeps the sum from overflowing.
    fn scale_after_contraction(&mut self, node: &ENode) -> Vec<Id> {
        let Head { op: op @ Op::Contract { maps, .. }, ty: F32, dims } = &*node.head else { return Vec::new() };
        let mut moved = |side: usize| {
            let operand = self.head(node.children[side]);
            let product =
                self.operands_as(node.children[side], &CONVERT).map_or(node.children[side], |operands| operands[0]);
            let factors = self.operands_as(product, &MULTIPLY).filter(|_| self.head(product).ty.is_float())?;
            let factors = [[factors[0], factors[1]], [factors[1], factors[0]]];
            let factors = factors.into_iter().find(|[unscaled, _]| self.small.contains(unscaled))?;
            let (scale, map) = self.views(factors[1]).into_iter().next()?;
            let map = Some(map.through(&maps[side])).filter(|map| map.axes().all(|axis| axis.index() < dims.len()))?;
            let mut operands = node.children.clone();
            operands[side] = factors[0];
            if self.head(factors[0]).ty != operand.ty {
                operands[side] = self.add(CONVERT, operand.ty, &operand.dims, &[factors[0]]);
            }
            let factors = [self.add_in_any_layout(op.clone(), F32, dims, &operands), self.view(scale, &map, dims)];
            Some(self.add_in_any_layout(MULTIPLY, F32, dims, &factors))
        };
        (0..2).filter_map(&mut moved).collect()
    }

    fn compose_views(&mut self, node: &ENode) -> Vec<Id> {
        let Op::View(map) = &node.head.op else { return Vec::new() };
        let twins = self.twins(node.children[0]);
        twins
            .into_iter()
            .map(|(twin, order)| self.view(twin, &Map::of_axes(order).through(map), &node.head.dims))
            .collect()
    }

    fn elementwise_in_operand_layout(&mut self, node: &ENode) -> Vec<Id> {
        let Head { op: op @ Op::Elementwise(_), ty, dims } = &*node.head else { return Vec::new() };
        let orders = node
            .children
            .iter()
            .flat_map(|&child| self.twins(child))
            .map(|twin| twin.1)
            .unique()
            .take(MOST_TWINS)
            .collect_vec();
        let is_roomy = |order: &Dims| roomier_order(&picked(dims, order.iter().copied())).is_none();
        let roomier = roomier_order(dims).filter(|_| !orders.iter().any(is_roomy));
        let orders = roomier.into_iter().chain(orders).collect_vec();
        let twin = |order: Dims| {
            let operands: Vec<Id> = node.children.iter().map(|&child| self.transposed(child, &order)).collect();
            let twin = self.add(op.clone(), *ty, &picked(dims, order.iter().copied()), &operands);
            self.add(Op::View(Map::of_axes(order)), *ty, dims, &[twin])
        };
        orders.into_iter().map(twin).collect()
    }

    fn reduce_in_operand_layout(&mut self, node: &ENode) -> Vec<Id> {
        let Head { op: Op::Reduce { reducer, axes, result }, ty, dims } = &*node.head else { return Vec::new() };
        let (twins, sizes) = (self.twins(node.children[0]), &self.head(node.children[0]).dims);
        // Across the lanes, all but the XLU's own reductions are slow, so a kept axis is offered the lanes.
        let longest_kept = (0..sizes.len()).filter(|axis| !axes.contains(axis)).max_by_key(|&axis| sizes[axis]);
        let is_slow = axes.contains(&(sizes.len() - 1)) && !reducer.suits_the_xlu();
        let off_lanes = longest_kept.filter(|_| is_slow).map(|axis| with_last(sizes.len(), Some(axis)));
        let orders = twins.into_iter().map(|twin| twin.1).chain(off_lanes).unique();
        let twin = |order: Dims| {
            let operands: Vec<Id> = node.children.iter().map(|&child| self.transposed(child, &order)).collect();
            let kept = order.iter().filter(|axis| !axes.contains(axis));
            let kept: Dims = kept.map(|&axis| axis - axes.iter().filter(|&&reduced| reduced < axis).count()).collect();
            let op = Op::Reduce {
                reducer: reducer.clone(),
                axes: order.iter().positions(|axis| axes.contains(axis)).collect(),
                result: *result,
            };
            let twin = self.add(op, *ty, &picked(dims, kept.iter().copied()), &operands);
            self.view(twin, &Map::of_axes(kept), dims)
        };
        orders.map(twin).collect()
    }

    fn contract_in_operand_layout(&mut self, node: &ENode) -> Vec<Id> {
        let Head { op: Op::Contract { maps, depth }, ty, dims } = &*node.head else { return Vec::new() };
        let twins =
            (0..2).filter_map(|side| Some((side, self.twins(node.children[side]).into_iter().next()?))).collect_vec();
        let reading = |(side, (twin, order)): (usize, (Id, Dims))| {
            let (mut maps, mut operands) = (maps.clone(), node.children.clone());
            (maps[side], operands[side]) = (Map::of_axes(order).through(&maps[side]), twin);
            self.add(Op::Contract { maps, depth: depth.clone() }, *ty, dims, &operands)
        };
        twins.into_iter().map(reading).collect()
    }

    /// The operand whose axis ends up on the lanes is the one that the MXU holds still. Either may be.
    fn exchange_rows_and_weights(&mut self, node: &ENode) -> Vec<Id> {
        let Head { op: Op::Contract { maps, depth }, ty, dims } = &*node.head else { return Vec::new() };
        let own_axis = |side: usize| {
            maps[side].axes().map(Axis::index).filter(|&axis| axis < dims.len() && !maps[1 - side].uses(axis)).last()
        };
        let ends = [0, 1].map(|side| [own_axis(1 - side), own_axis(side)]);
        let mut with_ends = |[rows, columns]: [Option<usize>; 2]| {
            let columns = columns.filter(|&columns| columns != dims.len() - 1)?;
            let order: Dims = (0..dims.len())
                .filter(|&axis| axis != columns && Some(axis) != rows)
                .chain(rows)
                .chain([columns])
                .collect();
            let renaming =
                Map::transposing(&order.iter().copied().chain(dims.len()..dims.len() + depth.len()).collect_vec());
            let op = Op::Contract { maps: maps.each_ref().map(|map| map.through(&renaming)), depth: depth.clone() };
            let twin = self.add(op, *ty, &picked(dims, order.iter().copied()), &node.children);
            Some(self.add(Op::View(Map::of_axes(order)), *ty, dims, &[twin]))
        };
        ends.into_iter().filter_map(&mut with_ends).collect()
    }
}
