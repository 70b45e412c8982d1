//! Elementwise operations whose result is known without running them. Each gives the bits that the machine would.

use tpuc_frontend::ir::BinaryOp::{self, *};
use tpuc_frontend::ir::{CompareDirection, UnaryOp};
use tpuc_tensor::ElementType::{self, *};

use super::formula::Prim;
use super::{Graph, Node, Op, Value, is_float_word};

pub enum Folded {
    Constant(u32),
    Same(Value),
    /// A bf16 value, without any excess precision.
    Rounded(Value),
}

/// Whether the word that an operation gives holds more precision than its type does.
#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    /// The result is exact in its type.
    Needless,
    /// It picks an operand or changes its sign.
    AsOperands,
    /// It is bf16 arithmetic, done in f32.
    Pending,
}

impl Rounding {
    pub fn leaves_excess(self, an_operand_has_excess: bool) -> bool {
        match self {
            Rounding::Needless => false,
            Rounding::AsOperands => an_operand_has_excess,
            Rounding::Pending => true,
        }
    }
}

pub fn rounding(prim: Prim, ty: ElementType) -> Rounding {
    use UnaryOp::{Abs, Ceil, Floor, Negate, RoundNearestAfz, RoundNearestEven, Sign};
    let gives_whole_numbers = matches!(prim, Prim::Unary(Floor | Ceil | RoundNearestAfz | RoundNearestEven | Sign));
    if ty != Bf16 || gives_whole_numbers || matches!(prim, Prim::Convert | Prim::Reinterpret) {
        Rounding::Needless
    } else if matches!(prim, Prim::Select | Prim::Unary(Abs | Negate) | Prim::Binary(Minimum | Maximum)) {
        Rounding::AsOperands
    } else {
        Rounding::Pending
    }
}

fn may_have_excess(node: &Node) -> bool {
    matches!(node.op, Op::Elementwise(prim) if rounding(prim, node.ty) != Rounding::Needless)
}

/// Whether a value comes from arithmetic, which has flushed any subnormal.
fn is_flushed(node: &Node) -> bool {
    matches!(node.op, Op::Elementwise(Prim::Binary(Add | Subtract | Multiply | Divide)) | Op::Contract { .. })
}

fn constant(node: &Node) -> Option<u32> {
    if let Op::Splat(bits) = node.op { Some(bits) } else { None }
}

pub fn fold(graph: &Graph, prim: Prim, ty: ElementType, operands: &[Value]) -> Option<Folded> {
    let constants: Option<Vec<u32>> = operands.iter().map(|&operand| constant(&graph[operand])).collect();
    if let Some(constants) = constants
        && let Some(result) = on_constants(prim, graph[operands[0]].ty, ty, &constants)
    {
        return Some(Folded::Constant(result));
    }
    match prim {
        Prim::Convert | Prim::Reinterpret => fold_conversion(graph, prim, ty, operands[0]),
        Prim::Select => fold_select(graph, ty, operands).map(Folded::Same),
        Prim::Compare(direction) => compare_by_bounds(graph, direction, operands).map(Folded::Constant),
        Prim::Binary(op) => unchanged_operand(graph, op, ty, operands).map(Folded::Same),
        Prim::Unary(_)
        | Prim::Precise(_)
        | Prim::PrecisePower
        | Prim::MultiplyAdd
        | Prim::Reciprocal
        | Prim::MultiplyHigh
        | Prim::Fp8ToFloat
        | Prim::FloatToFp8
        | Prim::HalfToFloat
        | Prim::FloatToHalf => None,
    }
}

/// A conversion to the operand's own type, or back to the type that it was just converted from.
fn fold_conversion(graph: &Graph, prim: Prim, ty: ElementType, operand: Value) -> Option<Folded> {
    let node = &graph[operand];
    if node.ty == ty {
        return (!may_have_excess(node)).then_some(Folded::Same(operand));
    }
    if node.op != Op::Elementwise(prim) {
        return None;
    }
    let original = node.inputs[0];
    let loses_nothing = prim == Prim::Reinterpret || holds(node.ty, ty);
    if graph[original].ty != ty || !loses_nothing {
        None
    } else if may_have_excess(&graph[original]) {
        Some(Folded::Rounded(original))
    } else {
        Some(Folded::Same(original))
    }
}

fn fold_select(graph: &Graph, ty: ElementType, operands: &[Value]) -> Option<Value> {
    let &[condition, yes, no] = operands else { return None };
    if yes == no {
        return Some(yes);
    }
    if let Some(holds) = constant(&graph[condition]) {
        return Some(if holds != 0 { yes } else { no });
    }
    let is_the_condition = ty == Pred && constant(&graph[yes]) == Some(1) && constant(&graph[no]) == Some(0);
    is_the_condition.then_some(condition)
}

/// The operand that comes through as it is, because the other is an identity or bounds all its values.
fn unchanged_operand(graph: &Graph, op: BinaryOp, ty: ElementType, operands: &[Value]) -> Option<Value> {
    let &[left, right] = operands else { return None };
    if let Some(([least, most], limit)) = iota_against_constant(graph, operands)
        && ((op == Maximum && limit <= least) || (op == Minimum && limit >= most))
    {
        return Some(left);
    }
    let leaves_alone = |identity: Value, other: Value| {
        // A product flushes subnormals, even by 1.
        let would_flush = op == Multiply && ty.is_float() && !is_flushed(&graph[other]);
        constant(&graph[identity]).is_some_and(|bits| Some(bits) == right_identity(op, ty)) && !would_flush
    };
    let commutes = matches!(op, Add | Multiply | Minimum | Maximum | And | Or | Xor);
    if leaves_alone(right, left) { Some(left) } else { (commutes && leaves_alone(left, right)).then_some(right) }
}

/// The word `e` for which `x op e` is `x`, where that is worth knowing.
fn right_identity(op: BinaryOp, ty: ElementType) -> Option<u32> {
    match op {
        Maximum => ty.is_float().then_some(f32::NEG_INFINITY.to_bits()),
        Minimum => ty.is_float().then_some(f32::INFINITY.to_bits()),
        Multiply => Some(if ty.is_float() { 1f32.to_bits() } else { 1 }),
        And => (ty == Pred).then_some(1),
        Add | Subtract => (!ty.is_float()).then_some(0),
        Or | Xor | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic => Some(0),
        Atan2 | Divide | Power | Remainder => None,
    }
}

/// The least and the greatest value of an iota, and the constant that it meets, as in the clamp of an index.
fn iota_against_constant(graph: &Graph, operands: &[Value]) -> Option<([i32; 2], i32)> {
    let &[iota, limit] = operands else { return None };
    let Op::Iota(position) = &graph[iota].op else { return None };
    let (least, most) = position.bounds(&graph[iota].dims);
    let bounds = [i32::try_from(least).ok()?, i32::try_from(most).ok()?];
    Some((bounds, constant(&graph[limit])?.cast_signed()))
}

/// The result of ordering an iota and a constant that lies to one side of all its values.
fn compare_by_bounds(graph: &Graph, direction: CompareDirection, operands: &[Value]) -> Option<u32> {
    let (bounds, limit) = iota_against_constant(graph, operands)?;
    let is_order = !matches!(direction, CompareDirection::Eq | CompareDirection::Ne);
    let [for_the_least, for_the_greatest] = bounds.map(|end| compare(direction, end, limit));
    (is_order && for_the_least == for_the_greatest).then_some(for_the_least)
}

/// `from` is the type of the first operand.
pub fn on_constants(prim: Prim, from: ElementType, ty: ElementType, bits: &[u32]) -> Option<u32> {
    if let (Prim::Select, &[condition, yes, no]) = (prim, bits) {
        Some(if condition != 0 { yes } else { no })
    } else if let (Prim::Fp8ToFloat, ElementType::F8(kind)) = (prim, from) {
        Some(kind.values()[bits[0] as usize].to_bits())
    } else if let (Prim::FloatToFp8, ElementType::F8(kind)) = (prim, ty) {
        Some(kind.nearest(f32::from_bits(bits[0])).into())
    } else if is_float_word(from) {
        on_floats(prim, ty, bits)
    } else {
        on_integers(prim, from, ty, bits)
    }
}

/// Whether a trip through `wide` gives every `narrow` back.
fn holds(wide: ElementType, narrow: ElementType) -> bool {
    (wide, narrow) == (F32, Bf16) || (wide.is_integer() && !narrow.is_float() && wide.bits() >= narrow.bits())
}

fn compare<T: PartialOrd>(direction: CompareDirection, a: T, b: T) -> u32 {
    use CompareDirection::*;
    u32::from(match direction {
        Eq => a == b,
        Ne => a != b,
        Lt => a < b,
        Le => a <= b,
        Gt => a > b,
        Ge => a >= b,
    })
}

fn float_bits(value: f32, ty: ElementType) -> u32 {
    if ty == Bf16 { half::bf16::from_f32(value).to_f32().to_bits() } else { value.to_bits() }
}

fn on_floats(prim: Prim, ty: ElementType, bits: &[u32]) -> Option<u32> {
    // Subnormals and NaNs are left to the machine, which has its own ways with them.
    let ordinary = |value: f32| (!value.is_subnormal() && !value.is_nan()).then_some(value);
    let (a, b) = (ordinary(f32::from_bits(bits[0]))?, ordinary(f32::from_bits(bits[bits.len() - 1]))?);
    let value = match prim {
        Prim::Reinterpret => return Some(bits[0]),
        Prim::Compare(direction) => return Some(compare(direction, a, b)),
        Prim::Convert if ty.is_float() => a,
        Prim::Unary(UnaryOp::Negate) => -a,
        Prim::Unary(UnaryOp::Sqrt) => a.sqrt(),
        Prim::Reciprocal => 1.0 / a,
        Prim::Binary(Add) => a + b,
        Prim::Binary(Subtract) => a - b,
        Prim::Binary(Multiply) => a * b,
        Prim::Binary(Divide) => a / b,
        Prim::Convert
        | Prim::Unary(_)
        | Prim::Binary(_)
        | Prim::Precise(_)
        | Prim::PrecisePower
        | Prim::MultiplyAdd
        | Prim::Select
        | Prim::MultiplyHigh
        | Prim::Fp8ToFloat
        | Prim::FloatToFp8
        | Prim::HalfToFloat
        | Prim::FloatToHalf => return None,
    };
    Some(float_bits(ordinary(value)?, ty))
}

fn on_integers(prim: Prim, from: ElementType, ty: ElementType, bits: &[u32]) -> Option<u32> {
    let number = |bits: u32| if from.is_signed() { i64::from(bits as i32) } else { i64::from(bits) };
    let (a, b) = (bits[0], bits[bits.len() - 1]);
    Some(match prim {
        Prim::Reinterpret => a,
        Prim::Convert if ty.is_float() => float_bits(number(a) as f32, ty),
        Prim::Convert if ty == Pred => u32::from(a != 0),
        Prim::Convert => ty.to_integer(u64::from(a)) as u32,
        Prim::HalfToFloat => half::f16::from_bits(a as u16).to_f32().to_bits(),
        Prim::Compare(direction) => compare(direction, number(a), number(b)),
        Prim::Unary(UnaryOp::Not) if ty == Pred => a ^ 1,
        Prim::Binary(Add) => a.wrapping_add(b),
        Prim::Binary(Subtract) => a.wrapping_sub(b),
        Prim::Binary(Multiply) => a.wrapping_mul(b),
        Prim::Binary(Minimum) => number(a).min(number(b)) as u32,
        Prim::Binary(Maximum) => number(a).max(number(b)) as u32,
        Prim::Binary(And) => a & b,
        Prim::Binary(Or) => a | b,
        Prim::Binary(Xor) => a ^ b,
        Prim::Binary(ShiftLeft) => a.checked_shl(b).unwrap_or(0),
        Prim::Binary(ShiftRightLogical) => a.checked_shr(b).unwrap_or(0),
        Prim::Binary(ShiftRightArithmetic) => (a as i32 >> b.min(31)) as u32,
        Prim::Unary(_)
        | Prim::Binary(_)
        | Prim::Fp8ToFloat
        | Prim::FloatToFp8
        | Prim::Precise(_)
        | Prim::PrecisePower
        | Prim::MultiplyAdd
        | Prim::Select
        | Prim::Reciprocal
        | Prim::MultiplyHigh
        | Prim::FloatToHalf => return None,
    })
}
