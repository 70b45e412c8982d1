//! Decides which functions need their precise forms.
//!
//! Exponentials and powers have a short form, good to 1e-4, and a longer one, good to 1e-6. The graph is built with
//! the short ones. The walk here goes backwards, and finds the f32 values whose error can show: those that reach a
//! result, or a decision, without being rounded to bf16 or f16 on the way. A dot of default precision has rounded its
//! operands by now, so it needs no case of its own.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use tpuc_frontend::ir::{BinaryOp, UnaryOp};
use tpuc_tensor::ElementType::F32;

use crate::graph::formula::{Formula, Prim, Term};
use crate::graph::{Graph, LoopId, Node, Op, Value};

pub fn choose(graph: &mut Graph) {
    choose_but_for(graph, None);
}

/// A Pallas kernel's `exp` is a product and one start of the EUP, as its author counts on.
pub fn choose_in_a_kernel(graph: &mut Graph) {
    choose_but_for(graph, Some(Prim::Unary(UnaryOp::Exponential)));
}

fn choose_but_for(graph: &mut Graph, always_short: Option<Prim>) {
    let shows = error_shows(graph);
    for (value, node) in graph.nodes.iter_mut() {
        if let Op::Elementwise(prim) = node.op
            && shows[value]
            && always_short != Some(prim)
            && let Some(precise) = prim.precise()
        {
            Arc::make_mut(&mut node.head).op = Op::Elementwise(precise);
        }
        // The results of one operation must keep equal formulas, so those are precise whoever reads them.
        if let Some(op) = node.op.with_formula(precise_formula) {
            Arc::make_mut(&mut node.head).op = op;
        }
    }
}

fn precise_formula(formula: &Formula) -> Formula {
    let mut precise = formula.clone();
    for (ty, term) in &mut precise.terms {
        if let (F32, Term::Apply(prim, _)) = (*ty, term) {
            *prim = prim.precise().unwrap_or(*prim);
        }
    }
    precise
}

/// Set only for f32 values.
fn error_shows(graph: &Graph) -> SecondaryMap<Value, bool> {
    let mut loops = FxHashMap::default();
    let mut pending: Vec<Value> = graph.results.iter().map(|&(_, value)| value).collect();
    for (value, node) in &graph.nodes {
        if let Op::While { id, .. } = node.op {
            loops.insert(id, value);
        }
        if magnifies_error(node) {
            pending.extend(&node.inputs);
        }
    }
    let mut shows = SecondaryMap::new();
    while let Some(value) = pending.pop() {
        if graph[value].ty == F32 && !std::mem::replace(&mut shows[value], true) {
            pending.extend(origins(graph, &loops, &graph[value]));
        }
    }
    shows
}

/// Whether a small relative error in an operand can make a large one in the result, whatever becomes of that.
fn magnifies_error(node: &Node) -> bool {
    use UnaryOp::{Ceil, Cosine, Floor, RoundNearestAfz, RoundNearestEven, Sine, Tan};
    match node.op {
        Op::Elementwise(Prim::FloatToHalf) => false,
        Op::Elementwise(Prim::Unary(Ceil | Floor | RoundNearestAfz | RoundNearestEven | Cosine | Sine | Tan)) => true,
        Op::Elementwise(Prim::Binary(BinaryOp::Remainder)) => true,
        // Comparisons, integers, bits, and the position of a maximum.
        Op::Elementwise(_) | Op::Reduce { .. } | Op::Network { .. } | Op::Scatter(_) => !node.ty.is_float(),
        Op::Parameter(_) | Op::Words(_) | Op::Table(_) | Op::Splat(_) | Op::Iota(_) | Op::Undefined => false,
        Op::View(_) | Op::Gather(_) | Op::Update(_) | Op::Indices { .. } | Op::Contract { .. } => false,
        Op::Carried(..) | Op::While { .. } | Op::Conditional { .. } | Op::Pick(_) => false,
        Op::PerDevice(_) | Op::Collective(_) => false,
    }
}

/// The values that a node's own is made from, seen through loops and conditionals.
fn origins(graph: &Graph, loops: &FxHashMap<LoopId, Value>, node: &Node) -> Vec<Value> {
    let (control, index) = match node.op {
        Op::Carried(id, index) if let Some(&control) = loops.get(&id) => (&graph[control], index),
        Op::Pick(index) => (&graph[node.inputs[0]], index),
        Op::Carried(..)
        | Op::Parameter(_)
        | Op::Words(_)
        | Op::Table(_)
        | Op::Splat(_)
        | Op::Iota(_)
        | Op::Undefined
        | Op::Elementwise(_)
        | Op::View(_)
        | Op::Gather(_)
        | Op::Update(_)
        | Op::Indices { .. }
        | Op::Reduce { .. }
        | Op::Contract { .. }
        | Op::Scatter(_)
        | Op::PerDevice(_)
        | Op::Collective(_)
        | Op::Network { .. }
        | Op::While { .. }
        | Op::Conditional { .. } => return node.inputs.to_vec(),
    };
    if let Op::Conditional { branches } = control.op {
        let results = &control.inputs[1..];
        return results.chunks(results.len() / branches).map(|branch| branch[index]).collect();
    }
    let carried = control.inputs.len() / 2;
    vec![control.inputs[index], control.inputs[carried + 1 + index]]
}
