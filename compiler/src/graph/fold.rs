//! Elementwise operations whose result is known without running them. Each gives the bits that the machine would.

use tpuc_frontend::ir::{BinaryOp::*, CompareDirection, UnaryOp};
use tpuc_tensor::ElementType::{self, *};

use super::formula::Prim;
use super::{Graph, Node, Op, Value};

pub enum Folded {
    Constant(u32),
    Same(Value),
    /// A bf16 value, without any excess precision.
    Rounded(Value),
}

/// Whether the word that an operation gives holds more precision than its type does.
#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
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

pub fn fold(graph: &Graph, prim: Prim, ty: ElementType, operands: &[Value]) -> Option<Folded> {
    let constant = |value: Value| if let Op::Splat(bits) = graph[value].op { Some(bits) } else { None };
    let from = graph[operands[0]].ty;
    if let Some(bits) = operands.iter().map(|&operand| constant(operand)).collect::<Option<Vec<u32>>>()
        && let Some(result) = on_constants(prim, from, ty, &bits)
    {
        return Some(Folded::Constant(result));
    }
    if let Some(folded) = by_bounds(graph, prim, operands) {
        return Some(folded);
    }
    let same = match (prim, operands) {
        (Prim::Convert | Prim::Reinterpret, &[x]) if from == ty => (!may_have_excess(&graph[x])).then_some(x)?,
        (Prim::Convert | Prim::Reinterpret, &[x]) if graph[x].op == Op::Elementwise(prim) => {
            let original = graph[x].inputs[0];
            let round_trip = graph[original].ty == ty && (prim == Prim::Reinterpret || holds(from, ty));
            if round_trip && may_have_excess(&graph[original]) {
                return Some(Folded::Rounded(original));
            }
            round_trip.then_some(original)?
        }
        (Prim::Select, &[condition, yes, no]) => match (constant(condition), ty, constant(yes), constant(no)) {
            _ if yes == no => yes,
            (Some(0), ..) => no,
            (Some(_), ..) => yes,
            (_, Pred, Some(1), Some(0)) => condition,
            _ => return None,
        },
        (Prim::Binary(op), &[a, b]) => {
            let is_identity = |value: Value, on_the_right: bool| match (op, ty, constant(value)) {
                (Maximum, F32 | Bf16, Some(bits)) => bits == f32::NEG_INFINITY.to_bits(),
                (Minimum, F32 | Bf16, Some(bits)) => bits == f32::INFINITY.to_bits(),
                (Multiply, F32 | Bf16, Some(bits)) => {
                    bits == 1f32.to_bits() && is_flushed(&graph[if on_the_right { a } else { b }])
                }
                (_, F32 | Bf16, _) => false,
                (Add | Or | Xor, _, Some(0)) | (Multiply, _, Some(1)) | (And, Pred, Some(1)) => true,
                (Subtract | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic, _, Some(0)) => on_the_right,
                _ => false,
            };
            [(a, is_identity(b, true)), (b, is_identity(a, false))].into_iter().find(|pair| pair.1)?.0
        }
        _ => return None,
    };
    Some(Folded::Same(same))
}

/// An s32 iota against a constant that lies to one side of all its values, as in the clamp of an index.
fn by_bounds(graph: &Graph, prim: Prim, operands: &[Value]) -> Option<Folded> {
    let &[iota, constant] = operands else { return None };
    let (Op::Iota(position), &Op::Splat(bits), S32) = (&graph[iota].op, &graph[constant].op, graph[iota].ty) else {
        return None;
    };
    let (least, most) = position.bounds(&graph[iota].dims);
    let (least, most, limit) = (i32::try_from(least).ok()?, i32::try_from(most).ok()?, bits as i32);
    match prim {
        Prim::Compare(CompareDirection::Eq | CompareDirection::Ne) => None,
        Prim::Compare(direction) => {
            let [at_least, at_most] = [least, most].map(|end| compare(direction, end, limit));
            (at_least == at_most).then_some(Folded::Constant(at_least))
        }
        Prim::Binary(Maximum) if limit <= least => Some(Folded::Same(iota)),
        Prim::Binary(Minimum) if limit >= most => Some(Folded::Same(iota)),
        _ => None,
    }
}

/// `from` is the type of the first operand.
pub fn on_constants(prim: Prim, from: ElementType, ty: ElementType, bits: &[u32]) -> Option<u32> {
    match (prim, bits) {
        (Prim::Select, &[condition, yes, no]) => Some(if condition != 0 { yes } else { no }),
        _ if from.is_float() => on_floats(prim, ty, bits),
        _ => on_integers(prim, from, ty, bits),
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
        _ => return None,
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
        Prim::Convert => ty.to_integer(u64::from(a) & (u64::MAX >> (64 - ty.bits()))) as u32,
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
        _ => return None,
    })
}
