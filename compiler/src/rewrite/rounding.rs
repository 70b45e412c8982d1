//! Decides, once for the whole program, which bf16 values are rounded.
//!
//! The vector unit computes bf16 arithmetic in f32, and rounding the result is one more operation. It is left out
//! where a value's only user is the next elementwise operation. Any other value is wrapped in a `Convert` from bf16
//! to bf16, which all its users read.
//!
//! Afterwards, a value that may hold excess precision has exactly one user. So later stages may recompute, store, cut
//! or transpose any value, and its users still cannot see two versions of it.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use tpuc_tensor::ElementType::Bf16;

use crate::graph::fold::{Rounding, rounding};
use crate::graph::formula::{Formula, Prim, Reducer, Term};
use crate::graph::{Graph, Head, Node, Op, Value};

pub fn round_shared_values(graph: &Graph) -> Graph {
    let may_keep_excess = may_keep_excess(graph);
    let mut rounded = Graph::default();
    let mut renamed: SecondaryMap<Value, Value> = SecondaryMap::new();
    let mut has_excess: SecondaryMap<Value, bool> = SecondaryMap::new();
    for (value, node) in &graph.nodes {
        let inputs = node.inputs.iter().map(|&input| renamed[input]).collect();
        renamed[value] = rounded.nodes.push(Node { head: with_rounding_reducer(&node.head), inputs, ..*node });

        let Op::Elementwise(prim) = node.op else { continue };
        let an_operand_has_excess = node.inputs.iter().any(|&input| has_excess[input]);
        has_excess[value] = rounding(prim, node.ty).leaves_excess(an_operand_has_excess);
        if has_excess[value] && !may_keep_excess[value] {
            let head = Head::new(Op::Elementwise(Prim::Convert), Bf16, &node.dims);
            renamed[value] = rounded.nodes.push(Node { head, inputs: [renamed[value]][..].into(), ..*node });
            has_excess[value] = false;
        }
    }
    rounded.results = graph.results.iter().map(|&(port, value)| (port, renamed[value])).collect();
    rounded
}

/// The values with a single user, which either carries their expression on or stores them. A store rounds.
fn may_keep_excess(graph: &Graph) -> SecondaryMap<Value, bool> {
    let mut users: SecondaryMap<Value, usize> = SecondaryMap::new();
    let mut may_keep = SecondaryMap::with_default(true);
    let mut count_use = |value: Value, starts_an_expression: bool| {
        users[value] += 1;
        may_keep[value] = users[value] == 1 && !starts_an_expression;
    };
    for node in graph.nodes.values() {
        let starts_an_expression = matches!(node.op, Op::View(_) | Op::Reduce { .. });
        for &input in node.inputs.iter().unique() {
            count_use(input, starts_an_expression);
        }
    }
    for &(_, value) in &graph.results {
        count_use(value, false);
    }
    may_keep
}

/// A reducer's results are its next operands, so all its bf16 arithmetic is rounded.
fn with_rounding_reducer(head: &Arc<Head>) -> Arc<Head> {
    let Op::Reduce { reducer, axes, result } = &head.op else { return head.clone() };
    let mut combine = Formula::default();
    combine.outputs = reducer.combine.evaluate(|ty, term, operands| {
        let Term::Apply(prim, _) = *term else { return combine.push(ty, term.clone()) };
        let applied = combine.push(ty, Term::Apply(prim, operands.into()));
        match rounding(prim, ty) {
            Rounding::Needless | Rounding::AsOperands => applied,
            Rounding::Pending => combine.push(ty, Term::Apply(Prim::Convert, [applied][..].into())),
        }
    });
    let reducer = Arc::new(Reducer { combine, identity: reducer.identity.clone() });
    Head::new(Op::Reduce { reducer, axes: axes.clone(), result: *result }, head.ty, &head.dims)
}
