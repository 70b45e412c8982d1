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
use crate::graph::formula::{Formula, Prim, Term};
use crate::graph::{Graph, Head, Node, Op, Value};

pub fn round_shared_values(graph: &Graph) -> Graph {
    let may_keep_excess = may_keep_excess(graph);
    let mut rounded = Graph::default();
    let mut renamed: SecondaryMap<Value, Value> = SecondaryMap::new();
    let mut has_excess: SecondaryMap<Value, bool> = SecondaryMap::new();
    for (value, node) in &graph.nodes {
        let inputs = node.inputs.iter().map(|&input| renamed[input]).collect();
        renamed[value] = rounded.nodes.push(Node { head: with_rounding_formula(&node.head), inputs, ..*node });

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
        let starts_an_expression =
            matches!(node.op, Op::View(_) | Op::Reduce { .. } | Op::Network { .. } | Op::Scatter(_));
        for &input in node.inputs.iter().unique() {
            count_use(input, starts_an_expression);
        }
    }
    for &(_, value) in &graph.results {
        count_use(value, false);
    }
    may_keep
}

/// The results of a reducer, a network or a scatter's formula are operands again, so all their bf16 arithmetic is rounded.
fn with_rounding_formula(head: &Arc<Head>) -> Arc<Head> {
    head.op.with_formula(rounded).map_or_else(|| head.clone(), |op| Head::new(op, head.ty, &head.dims))
}

fn rounded(formula: &Formula) -> Formula {
    let mut rounded = Formula::default();
    rounded.outputs = formula.evaluate(|ty, term, operands| {
        let Term::Apply(prim, _) = *term else { return rounded.push(ty, term.clone()) };
        let applied = rounded.push(ty, Term::Apply(prim, operands.into()));
        match rounding(prim, ty) {
            Rounding::Needless | Rounding::AsOperands => applied,
            Rounding::Pending => rounded.push(ty, Term::Apply(Prim::Convert, [applied][..].into())),
        }
    });
    rounded
}
