//! What each elementwise operation does to one element. An element is its bits, extended with zeros.

use std::cmp::Ordering;

use tpuc_tensor::{ElementType, Shape, Tensor};

use super::complex;
use crate::ir::{BinaryOp, CompareDirection, Op, UnaryOp};

pub fn is_elementwise(op: &Op) -> bool {
    use Op::*;
    matches!(op, Unary(_) | Binary(_) | Compare { .. } | Select | Clamp | Fma | Convert | ReducePrecision { .. })
        || matches!(op, Complex | Real | Imag)
}

/// Applies an elementwise operation to arrays. An operand may be a scalar.
pub fn each_element(op: &Op, operands: &[Tensor], result: &Shape) -> Tensor {
    let from = operands[0].shape().element;
    Tensor::from_bits(result.clone(), |index| {
        let mut arguments = [0; 3];
        for (argument, operand) in arguments.iter_mut().zip(operands) {
            *argument = operand.bits_at(if operand.shape().dims.is_empty() { 0 } else { index });
        }
        apply(op, from, result.element, arguments)
    })
}

/// `from` is the type of the first argument, and `to` that of the result.
#[inline]
pub fn apply(op: &Op, from: ElementType, to: ElementType, [a, b, c]: [u64; 3]) -> u64 {
    let bits = match *op {
        Op::Complex => a | b << 32,
        Op::Real => a,
        Op::Imag if from == ElementType::C64 => a >> 32,
        Op::Imag => 0,
        Op::Unary(op) if from == ElementType::C64 => complex::unary(op, a),
        Op::Unary(op) if from.is_float() => float_unary(op, from, a),
        Op::Unary(op) => integer_unary(op, from, a),
        Op::Binary(op) => binary(op, from, a, b),
        Op::Compare { direction, total_order: false } => holds(direction, partial_order(from, a, b)).into(),
        Op::Compare { direction, total_order: true } => holds(direction, Some(total_order(from, a, b))).into(),
        Op::Select => {
            if a != 0 {
                b
            } else {
                c
            }
        }
        Op::Clamp => binary(BinaryOp::Minimum, to, binary(BinaryOp::Maximum, to, b, a), c),
        Op::Fma => fused_multiply_add(to, [a, b, c]),
        Op::Convert => convert(from, to, a),
        Op::ReducePrecision { exponent_bits, mantissa_bits } => reduce_precision(from, a, exponent_bits, mantissa_bits),
        _ => unreachable!("{} is not elementwise", op.name()),
    };
    bits & mask(to)
}

fn mask(element: ElementType) -> u64 {
    if element == ElementType::Pred { 1 } else { element.mask() }
}

fn sign_bit(element: ElementType) -> u64 {
    1 << (element.bits() - 1)
}

/// Arithmetic takes a number below f32's normal range as zero, both in XLA on the CPU and on a TPU.
fn flush(value: f64) -> f64 {
    if (value as f32).abs() < f32::MIN_POSITIVE { 0f64.copysign(value) } else { value }
}

fn float_unary(op: UnaryOp, element: ElementType, bits: u64) -> u64 {
    let x = flush(element.to_f64(bits));
    let result = match op {
        // In some kinds of fp8 the top bit is not always a sign.
        UnaryOp::Abs if matches!(element, ElementType::F8(_)) => {
            return element.nearest_bits(element.to_f64(bits).abs());
        }
        UnaryOp::Negate if matches!(element, ElementType::F8(_)) => return element.nearest_bits(-element.to_f64(bits)),
        UnaryOp::Abs => return bits & !sign_bit(element),
        UnaryOp::Negate => return bits ^ sign_bit(element),
        UnaryOp::IsFinite => return x.is_finite().into(),
        UnaryOp::Sign if x == 0.0 => x,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Floor => x.floor(),
        UnaryOp::RoundNearestAfz => x.round(),
        UnaryOp::RoundNearestEven => x.round_ties_even(),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Rsqrt => 1.0 / x.sqrt(),
        UnaryOp::Cbrt => libm::cbrt(x),
        UnaryOp::Exponential => libm::exp(x),
        UnaryOp::ExponentialMinusOne => libm::expm1(x),
        UnaryOp::Log => libm::log(x),
        UnaryOp::LogPlusOne => libm::log1p(x),
        UnaryOp::Logistic => 1.0 / (1.0 + libm::exp(-x)),
        UnaryOp::Sine => libm::sin(x),
        UnaryOp::Cosine => libm::cos(x),
        UnaryOp::Tan => libm::tan(x),
        UnaryOp::Tanh => libm::tanh(x),
        UnaryOp::Asin => libm::asin(x),
        UnaryOp::Acos => libm::acos(x),
        UnaryOp::Sinh => libm::sinh(x),
        UnaryOp::Cosh => libm::cosh(x),
        UnaryOp::Asinh => libm::asinh(x),
        // libm gives a number for some negative arguments.
        UnaryOp::Acosh if x < 1.0 => f64::NAN,
        UnaryOp::Acosh => libm::acosh(x),
        UnaryOp::Atanh => libm::atanh(x),
        UnaryOp::Exp2 => libm::exp2(x),
        UnaryOp::Log2 => libm::log2(x),
        UnaryOp::Erf => libm::erf(x),
        UnaryOp::Not | UnaryOp::Popcnt | UnaryOp::CountLeadingZeros => unreachable!("{op:?} takes no float"),
    };
    element.nearest_bits(flush(result))
}

/// The product is exact in f64. The sum is rounded to odd, after which a narrower rounding is as good as the only one.
fn fused_multiply_add(element: ElementType, operands: [u64; 3]) -> u64 {
    let [a, b, c] = operands.map(|bits| flush(element.to_f64(bits)));
    let product = a * b;
    let sum = product + c;
    let part_of_c = sum - product;
    let lost = (product - (sum - part_of_c)) + (c - part_of_c);
    let odd = match sum.to_bits() & 1 {
        0 if lost > 0.0 => sum.next_up(),
        0 if lost < 0.0 => sum.next_down(),
        _ => sum,
    };
    element.nearest_bits(flush(odd))
}

fn integer_unary(op: UnaryOp, element: ElementType, bits: u64) -> u64 {
    match op {
        UnaryOp::Abs => element.to_integer(bits).unsigned_abs() as u64,
        UnaryOp::Negate => bits.wrapping_neg(),
        UnaryOp::Sign => element.to_integer(bits).signum() as u64,
        UnaryOp::Not => !bits,
        UnaryOp::Popcnt => bits.count_ones().into(),
        UnaryOp::CountLeadingZeros => (bits.leading_zeros() - (64 - element.bits())).into(),
        _ => unreachable!("{op:?} takes only floats"),
    }
}

#[inline]
fn binary(op: BinaryOp, element: ElementType, a: u64, b: u64) -> u64 {
    match op {
        _ if element == ElementType::C64 => complex::binary(op, a, b),
        BinaryOp::Maximum | BinaryOp::Minimum => match partial_order(element, a, b) {
            None => {
                if element.to_f64(a).is_nan() {
                    a
                } else {
                    b
                }
            }
            Some(_) if total_order(element, a, b).is_gt() == (op == BinaryOp::Maximum) => a,
            Some(_) => b,
        },
        _ if element.is_float() => {
            element.nearest_bits(flush(float_binary(op, flush(element.to_f64(a)), flush(element.to_f64(b)))))
        }
        BinaryOp::Add if element == ElementType::Pred => a | b,
        _ => integer_binary(op, element, a, b),
    }
}

#[inline]
pub fn float_binary(op: BinaryOp, x: f64, y: f64) -> f64 {
    match op {
        BinaryOp::Add => x + y,
        BinaryOp::Subtract => x - y,
        BinaryOp::Multiply => x * y,
        BinaryOp::Divide => x / y,
        BinaryOp::Remainder => x % y,
        BinaryOp::Power => libm::pow(x, y),
        BinaryOp::Atan2 => libm::atan2(x, y),
        _ => unreachable!("{op:?} is not float arithmetic"),
    }
}

fn integer_binary(op: BinaryOp, element: ElementType, a: u64, b: u64) -> u64 {
    let (x, y) = (element.to_integer(a), element.to_integer(b));
    let width = u64::from(element.bits());
    match op {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Subtract => a.wrapping_sub(b),
        BinaryOp::Multiply => a.wrapping_mul(b),
        BinaryOp::Divide => x.checked_div(y).unwrap_or(-1) as u64,
        BinaryOp::Remainder => x.checked_rem(y).unwrap_or(x) as u64,
        // Only 1 and -1 have a whole reciprocal, and there the exponent's parity decides.
        BinaryOp::Power if y < 0 && x.abs() != 1 => 0,
        BinaryOp::Power => (0..width)
            .rev()
            .fold(1u64, |power, bit| power.wrapping_mul(power).wrapping_mul(if b >> bit & 1 == 1 { a } else { 1 })),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::ShiftLeft | BinaryOp::ShiftRightLogical if b >= width => 0,
        BinaryOp::ShiftLeft => a << b,
        BinaryOp::ShiftRightLogical => a >> b,
        BinaryOp::ShiftRightArithmetic => ((a << (64 - width)) as i64 >> (64 - width) >> b.min(63)) as u64,
        _ => unreachable!("{op:?} is not integer arithmetic"),
    }
}

#[inline]
fn partial_order(element: ElementType, a: u64, b: u64) -> Option<Ordering> {
    if element.is_float() {
        element.to_f64(a).partial_cmp(&element.to_f64(b))
    } else if element == ElementType::C64 {
        complex::order(a, b)
    } else {
        Some(total_order(element, a, b))
    }
}

/// For floats, -NaN < -inf < -0 < 0 < inf < NaN.
#[inline]
pub fn total_order(element: ElementType, a: u64, b: u64) -> Ordering {
    if let ElementType::F8(kind) = element {
        return kind.values()[a as usize].total_cmp(&kind.values()[b as usize]);
    }
    let sign = sign_bit(element);
    let key = |bits: u64| match element {
        _ if element.is_float() && bits & sign != 0 => !bits & mask(element),
        _ if element.is_float() || element.is_signed() => bits ^ sign,
        _ => bits,
    };
    key(a).cmp(&key(b))
}

fn holds(direction: CompareDirection, order: Option<Ordering>) -> bool {
    order.map_or(direction == CompareDirection::Ne, |order| match direction {
        CompareDirection::Eq => order.is_eq(),
        CompareDirection::Ne => order.is_ne(),
        CompareDirection::Lt => order.is_lt(),
        CompareDirection::Le => order.is_le(),
        CompareDirection::Gt => order.is_gt(),
        CompareDirection::Ge => order.is_ge(),
    })
}

#[inline]
pub fn convert(from: ElementType, to: ElementType, bits: u64) -> u64 {
    match to {
        _ if from == to => bits,
        ElementType::Pred if from == ElementType::C64 => complex::order(bits, 0).is_none_or(Ordering::is_ne).into(),
        _ if from.is_inexact() => to.nearest_bits(from.to_f64(bits)),
        ElementType::Pred => (bits != 0).into(),
        // An integer reaches a narrow float by way of f32, as in XLA.
        _ if to.is_inexact() => to.nearest_bits((from.to_integer(bits) as f32).into()),
        _ => from.to_integer(bits) as u64 & mask(to),
    }
}

/// Rounds to nearest even, and then sends what a narrower exponent cannot hold to infinity or zero.
fn reduce_precision(element: ElementType, bits: u64, exponent_bits: u32, mantissa_bits: u32) -> u64 {
    if let ElementType::F8(kind) = element {
        let exponent_bits = if exponent_bits < kind.exponent_bits() { exponent_bits } else { 8 };
        let wide = convert(element, ElementType::F32, bits);
        return convert(
            ElementType::F32,
            element,
            reduce_precision(ElementType::F32, wide, exponent_bits, mantissa_bits),
        );
    }
    let infinity = element.nearest_bits(f64::INFINITY);
    let (own_exponent_bits, own_mantissa_bits) = (infinity.count_ones(), infinity.trailing_zeros());
    let (sign, mut magnitude) = (bits & sign_bit(element), bits & !sign_bit(element));
    if magnitude > infinity {
        return bits;
    }
    if let Some(dropped @ 1..) = own_mantissa_bits.checked_sub(mantissa_bits) {
        magnitude += (1 << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
        magnitude = magnitude >> dropped << dropped;
    }
    if exponent_bits < own_exponent_bits {
        let bias = |bits: u32| (1i64 << (bits - 1)) - 1;
        let exponent = (magnitude >> own_mantissa_bits) as i64 - bias(own_exponent_bits);
        if exponent > bias(exponent_bits) {
            magnitude = infinity;
        } else if exponent <= -bias(exponent_bits) {
            magnitude = 0;
        }
    }
    sign | magnitude
}
