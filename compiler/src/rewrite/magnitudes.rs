//! What is known of the size of values. The optimiser's two liberties with finite inputs rest on this.

use cranelift_entity::SecondaryMap;
use tpuc_frontend::ir::{BinaryOp, UnaryOp};
use tpuc_tensor::ElementType::{Bf16, F8, F32};

use crate::graph::formula::Prim;
use crate::graph::map::Map;
use crate::graph::{Graph, Node, Op, Value};

/// What a mask puts in the place of a score, or adds to it, is this or less.
pub const GREATEST_FILL: f32 = -1e30;
/// Far enough above any fill to leave room for the scores themselves.
pub const MOST_MODERATE: f64 = 1e15;

pub fn is_fill(bits: u32) -> bool {
    f32::from_bits(bits) <= GREATEST_FILL
}

/// A bound on the magnitude of a value's elements, for finite inputs.
#[derive(Clone, Copy)]
pub struct Magnitude {
    bound: f64,
    /// How many contractions' sums have gone into it. Those count as 1: they are the scores, which masks are chosen to dwarf.
    products: u8,
    /// It is a softmax's denominator, or a product of those, and so can be divided by.
    is_at_least_one: bool,
}

impl Magnitude {
    const UNKNOWN: Magnitude = Magnitude::up_to(f64::INFINITY);

    const fn up_to(bound: f64) -> Magnitude {
        Magnitude { bound, products: 0, is_at_least_one: false }
    }

    pub fn is_finite(self) -> bool {
        self.bound <= f32::MAX.into()
    }

    /// Whether it is certain that no mask's fill has gone into the value. Of two contractions, one may be a table of
    /// biases that is looked up by a product.
    pub fn is_moderate(self) -> bool {
        self.bound <= MOST_MODERATE && self.products <= 1
    }

    fn combined(self, other: Magnitude, bound: impl Fn(f64, f64) -> f64) -> Magnitude {
        if !self.is_finite() || !other.is_finite() {
            return Magnitude::UNKNOWN;
        }
        Magnitude {
            products: self.products.saturating_add(other.products),
            ..Magnitude::up_to(bound(self.bound, other.bound))
        }
    }
}

pub fn magnitudes(graph: &Graph) -> SecondaryMap<Value, Magnitude> {
    let mut known = SecondaryMap::with_default(Magnitude::UNKNOWN);
    for (value, node) in &graph.nodes {
        known[value] = match node.op {
            _ if matches!(node.ty, F8(_)) => Magnitude::UNKNOWN,
            _ if !node.ty.is_float() => Magnitude::up_to(2f64.powi(node.ty.bits() as i32)),
            Op::Splat(bits) => Magnitude::up_to(f32::from_bits(bits).abs().into()),
            Op::Parameter(_) => Magnitude::up_to(f32::MAX.into()),
            Op::Contract { .. } => Magnitude { products: 1, ..Magnitude::up_to(1.0) },
            Op::Reduce { ref reducer, ref axes, .. } if reducer.as_float_op() == Some(BinaryOp::Add) => {
                let (terms, each) = (&graph[node.inputs[0]], known[node.inputs[0]]);
                let bound = each.bound * (terms.elements() / node.elements()) as f64;
                let is_at_least_one = softmax_maximum(graph, terms)
                    .is_some_and(|maximum| matches!(&maximum.op, Op::Reduce { axes: along, .. } if along == axes));
                Magnitude { bound, is_at_least_one, ..each }
            }
            Op::View(_) | Op::Gather(_) => known[node.inputs[0]],
            Op::Elementwise(prim) => of_elementwise(graph, prim, node, &known).unwrap_or(Magnitude::UNKNOWN),
            Op::Words(_)
            | Op::Table(_)
            | Op::Iota(_)
            | Op::Undefined
            | Op::Update(_)
            | Op::Scatter(_)
            | Op::PerDevice(_)
            | Op::Collective(_)
            | Op::Network { .. }
            | Op::Reduce { .. }
            | Op::Carried(..)
            | Op::While { .. }
            | Op::Conditional { .. }
            | Op::Indices { .. }
            | Op::Pick(_) => Magnitude::UNKNOWN,
        };
    }
    known
}

/// Covers what is done to scores on their way to a mask (scaling, capping, adding slopes), and a softmax's gradient.
fn of_elementwise(graph: &Graph, prim: Prim, node: &Node, known: &SecondaryMap<Value, Magnitude>) -> Option<Magnitude> {
    use {BinaryOp::*, UnaryOp::*};
    let operand = |number: usize| known[node.inputs[number]];
    Some(match prim {
        Prim::Convert | Prim::Unary(Abs) => operand(0),
        Prim::Unary(Negate) => Magnitude { is_at_least_one: false, ..operand(0) },
        _ if softmax_maximum(graph, node).is_some() => Magnitude::up_to(1.0),
        Prim::Unary(Tanh | Logistic) | Prim::Precise(Logistic) => Magnitude::up_to(1.0),
        Prim::Select => operand(1).combined(operand(2), f64::max),
        Prim::Binary(Minimum | Maximum) => operand(0).combined(operand(1), f64::max),
        Prim::Binary(Add | Subtract) => operand(0).combined(operand(1), |a, b| a + b),
        Prim::Binary(Multiply) => {
            let is_at_least_one = operand(0).is_at_least_one && operand(1).is_at_least_one;
            Magnitude { is_at_least_one, ..operand(0).combined(operand(1), |a, b| a * b) }
        }
        Prim::Binary(Divide) if operand(1).is_at_least_one => Magnitude { is_at_least_one: false, ..operand(0) },
        Prim::Binary(Divide) if matches!(graph[node.inputs[1]].op, Op::Splat(_)) => {
            operand(0).combined(operand(1), |a, b| a / b)
        }
        // Knowing nothing is always safe.
        Prim::Unary(_)
        | Prim::Binary(_)
        | Prim::Precise(_)
        | Prim::PrecisePower
        | Prim::MultiplyAdd
        | Prim::Compare(_)
        | Prim::Reinterpret
        | Prim::Reciprocal
        | Prim::MultiplyHigh
        | Prim::Fp8ToFloat
        | Prim::FloatToFp8
        | Prim::HalfToFloat
        | Prim::FloatToHalf => return None,
    })
}

/// Whether a value is a softmax's numerators or widened integers, which are too small to make a sum overflow.
pub fn is_small(graph: &Graph, value: Value) -> bool {
    let is_move = |node: &Node| matches!(node.op, Op::View(_)) || is_float_conversion(graph, node);
    let node = &graph[beneath(graph, value, is_move)];
    if !node.ty.is_float() {
        return false;
    }
    if node.op == Op::Elementwise(Prim::Convert) {
        return !is_float_conversion(graph, node) && graph[node.inputs[0]].ty.bits() <= 16;
    }
    softmax_maximum(graph, node).is_some()
}

/// If a node is `exp(x - max(x))`: that maximum.
fn softmax_maximum<'g>(graph: &'g Graph, node: &Node) -> Option<&'g Node> {
    let Op::Elementwise(Prim::Unary(UnaryOp::Exponential) | Prim::Precise(UnaryOp::Exponential)) = node.op else {
        return None;
    };
    let exponent = beneath(graph, node.inputs[0], |node| is_float_conversion(graph, node));
    subtracted_maximum(graph, &graph[exponent])
}

/// If a node is `x - max(x)`, with the maximum broadcast back along the axes that it is taken over: that reduction.
pub fn subtracted_maximum<'g>(graph: &'g Graph, node: &Node) -> Option<&'g Node> {
    if node.op != Op::Elementwise(Prim::Binary(BinaryOp::Subtract)) {
        return None;
    }
    let unwidened = |value| beneath(graph, value, |node| node.ty == F32 && is_float_conversion(graph, node));
    let x = unwidened(node.inputs[0]);
    // The maximum is one of the elements of `x`, so a type that holds those holds it too.
    let is_exact = |node: &Node| is_float_conversion(graph, node) && (node.ty == F32 || graph[x].ty == Bf16);
    let spread = &graph[beneath(graph, node.inputs[1], is_exact)];
    let Op::View(map) = &spread.op else { return None };
    // A lower limit on the maximum only makes the differences smaller.
    let is_limit = |node: &Node| node.op == Op::Elementwise(Prim::Binary(BinaryOp::Maximum));
    let maximum = &graph[beneath(graph, spread.inputs[0], |node| is_exact(node) || is_limit(node))];
    let Op::Reduce { reducer, axes, .. } = &maximum.op else { return None };
    let kept = Map::of_axes((0..node.dims.len()).filter(|axis| !axes.contains(axis)));
    let is_maximum = reducer.as_float_op() == Some(BinaryOp::Maximum);
    (is_maximum && *map == kept && unwidened(maximum.inputs[0]) == x).then_some(maximum)
}

fn is_float_conversion(graph: &Graph, node: &Node) -> bool {
    node.op == Op::Elementwise(Prim::Convert) && node.ty.is_float() && graph[node.inputs[0]].ty.is_float()
}

/// Follows first operands through a few nodes of one kind.
fn beneath(graph: &Graph, mut value: Value, is_passed: impl Fn(&Node) -> bool) -> Value {
    const MOST_STEPS: usize = 8;
    for _ in 0..MOST_STEPS {
        if is_passed(&graph[value]) {
            value = graph[value].inputs[0];
        }
    }
    value
}
