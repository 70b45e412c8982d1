//! Rules of arithmetic. `docs/numerics.md` lists those that may change a result.

use egg::Id;
use tpuc_frontend::ir::{BinaryOp, CompareDirection};
use tpuc_tensor::ElementType::{Bf16, F32, Pred};

use crate::graph::formula::Prim;
use crate::graph::{Head, Op};
use crate::rewrite::egraph::{EGraph, ENode};

const CONVERT: Op = Op::Elementwise(Prim::Convert);
const DIVIDE: Op = Op::Elementwise(Prim::Binary(BinaryOp::Divide));
const MULTIPLY: Op = Op::Elementwise(Prim::Binary(BinaryOp::Multiply));
const NOT_EQUAL: Op = Op::Elementwise(Prim::Compare(CompareDirection::Ne));
const RECIPROCAL: Op = Op::Elementwise(Prim::Reciprocal);

/// The most parts of a concatenation that are narrowed one by one.
const MOST_PARTS: usize = 8;

/// `convert(mask) != 0` is `mask`.
pub fn mask_through_number(egraph: &mut EGraph, node: &ENode) -> Option<ENode> {
    if node.head.op != NOT_EQUAL || egraph.head(node.children[1]).op != Op::Splat(0) {
        return None;
    }
    let mask = egraph.operands_as(node.children[0], &CONVERT)?[0];
    (egraph.head(mask).ty == Pred).then(|| egraph.spellings(mask)[0].clone())
}

/// `x / broadcast(y)` is `x * broadcast(1 / y)`.
pub fn divide_by_reciprocal(egraph: &mut EGraph, node: &ENode) -> Option<ENode> {
    let Head { op, ty, dims } = &*node.head;
    if *op != DIVIDE || !ty.is_float() {
        return None;
    }
    let (dividend, divisor) = (node.children[0], node.children[1]);
    if egraph.head(dividend).op == Op::Splat(1f32.to_bits()) {
        return Some(ENode::new(RECIPROCAL, *ty, dims, &[divisor]));
    }
    let reciprocal = shared_reciprocal(egraph, divisor)?;
    Some(ENode::new(MULTIPLY, *ty, dims, &[dividend, reciprocal]))
}

/// The reciprocal of a constant or of a broadcast, which many elements share.
fn shared_reciprocal(egraph: &mut EGraph, divisor: Id) -> Option<Id> {
    let head = egraph.head(divisor);
    if let Op::Splat(bits) = head.op {
        let constant = f32::from_bits(bits);
        let reciprocal = 1.0 / constant;
        let splat = ENode::new(Op::Splat(reciprocal.to_bits()), F32, &head.dims, &[]);
        return (constant.is_normal() && reciprocal.is_normal()).then(|| egraph.add(splat));
    }
    let (array, map) = egraph.as_view(divisor)?;
    let array_head = egraph.head(array);
    if array_head.elements() >= head.elements() {
        return None;
    }
    let reciprocal = egraph.add(ENode::new(RECIPROCAL, F32, &array_head.dims, &[array]));
    Some(egraph.add_view(reciprocal, &map, &head.dims))
}

/// `narrow(x * scale) @ w` is `(narrow(x) @ w) * scale`, where the scale does not vary along the sum. A softmax then
/// need not know its denominator before it meets the values. `x` must be small, since the scale may be all that keeps
/// the sum from overflowing.
pub fn scale_after_contraction(egraph: &mut EGraph, node: &ENode) -> Option<ENode> {
    (0..2).find_map(|side| scale_of_side_after_contraction(egraph, node, side))
}

fn scale_of_side_after_contraction(egraph: &mut EGraph, node: &ENode, side: usize) -> Option<ENode> {
    let Head { op: op @ Op::Contract { maps, .. }, ty: F32, dims } = &*node.head else { return None };
    let operand = node.children[side];
    let product = egraph.operands_as(operand, &CONVERT).map_or(operand, |operands| operands[0]);
    let factors = egraph.operands_as(product, &MULTIPLY).filter(|_| egraph.head(product).ty.is_float())?;
    let either_way = [(factors[0], factors[1]), (factors[1], factors[0])];
    let (mut unscaled, broadcast) = either_way.into_iter().find(|&(unscaled, _)| egraph.is_small(unscaled))?;
    let (scale, map) = egraph.as_view(broadcast)?;
    let map = map.through(&maps[side]);
    let varies_along_the_sum = map.axes().any(|axis| axis.index() >= dims.len());
    if varies_along_the_sum {
        return None;
    }

    let narrow = egraph.head(operand);
    if egraph.head(unscaled).ty != narrow.ty {
        unscaled = egraph.add(ENode::new(CONVERT, narrow.ty, &narrow.dims, &[unscaled]));
    }
    let mut operands = node.children.clone();
    operands[side] = unscaled;
    let sums = egraph.add(ENode::new(op.clone(), F32, dims, &operands));
    let scale = egraph.add_view(scale, &map, dims);
    Some(ENode::new(MULTIPLY, F32, dims, &[sums, scale]))
}

/// `narrow(pad(x))` is `pad(narrow(x))`, and likewise for a concatenation or a reshape. The array is then written
/// once, in the type that a contraction wants, and not a second time to convert it.
pub fn narrow_before_update(egraph: &mut EGraph, node: &ENode) -> Option<ENode> {
    let Head { op: CONVERT, ty: Bf16, dims } = &*node.head else { return None };
    let mut base = node.children[0];
    if egraph.head(base).ty != F32 {
        return None;
    }
    let mut updates = Vec::new();
    while let Op::Update(_) = egraph.head(base).op
        && updates.len() < MOST_PARTS
    {
        let update = egraph.spellings(base)[0].clone();
        base = update.children[0];
        updates.push(update);
    }
    let fill = egraph.head(base).op.clone();
    let is_exact_in_bf16 = fill == Op::Undefined || matches!(fill, Op::Splat(bits) if bits & 0xffff == 0);
    if updates.is_empty() || !is_exact_in_bf16 {
        return None;
    }

    let mut narrowed = ENode::new(fill, Bf16, dims, &[]);
    for ENode { head, mut children } in updates.into_iter().rev() {
        let part = egraph.head(children[1]);
        children[0] = egraph.add(narrowed);
        children[1] = egraph.add(ENode::new(CONVERT, Bf16, &part.dims, &[children[1]]));
        narrowed = ENode::new(head.op.clone(), Bf16, dims, &children);
    }
    Some(narrowed)
}
