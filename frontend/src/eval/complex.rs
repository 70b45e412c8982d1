//! Complex arithmetic, done in f64 and rounded once.

use std::cmp::Ordering;
use std::f64::consts::LN_2;

use num_complex::Complex64;
use tpuc_tensor::{ElementType, Shape, Tensor};

use crate::ir::{BinaryOp, UnaryOp};

pub fn number(bits: u64) -> Complex64 {
    Complex64::new(ElementType::F32.to_f64(bits), ElementType::F32.to_f64(bits >> 32))
}

pub fn bits(z: Complex64) -> u64 {
    ElementType::F32.nearest_bits(z.re) | ElementType::F32.nearest_bits(z.im) << 32
}

/// By the real parts, and where those are equal by the imaginary ones.
pub fn order(a: u64, b: u64) -> Option<Ordering> {
    let (a, b) = (number(a), number(b));
    (a.re, a.im).partial_cmp(&(b.re, b.im))
}

pub fn unary(op: UnaryOp, z: u64) -> u64 {
    let z = number(z);
    bits(match op {
        UnaryOp::Abs => z.norm().into(),
        UnaryOp::Negate => -z,
        UnaryOp::Sign if z == Complex64::ZERO => z,
        UnaryOp::Sign => z / z.norm(),
        UnaryOp::Exponential => z.exp(),
        UnaryOp::Exp2 => (z * LN_2).exp(),
        UnaryOp::ExponentialMinusOne if z.norm() < 1.0 => (z / 2.0).exp() * (z / 2.0).sinh() * 2.0,
        UnaryOp::ExponentialMinusOne => z.exp() - 1.0,
        UnaryOp::Log => z.ln(),
        UnaryOp::Log2 => z.ln() / LN_2,
        UnaryOp::LogPlusOne => Complex64::new((z.re * (2.0 + z.re) + z.im * z.im).ln_1p() / 2.0, (z + 1.0).arg()),
        UnaryOp::Logistic => ((-z).exp() + 1.0).finv(),
        UnaryOp::Sqrt => z.sqrt(),
        UnaryOp::Rsqrt => z.sqrt().inv(),
        UnaryOp::Cbrt => z.cbrt(),
        UnaryOp::Sine => z.sin(),
        UnaryOp::Cosine => z.cos(),
        UnaryOp::Tan => tanh(z * Complex64::I) / Complex64::I,
        UnaryOp::Sinh => z.sinh(),
        UnaryOp::Cosh => z.cosh(),
        UnaryOp::Tanh => tanh(z),
        _ => unreachable!("{op:?} takes no complex number"),
    })
}

/// Far enough from the imaginary axis nothing changes in f32, and the formula would overflow.
fn tanh(z: Complex64) -> Complex64 {
    Complex64::new(z.re.clamp(-100.0, 100.0), z.im).tanh()
}

pub fn binary(op: BinaryOp, a: u64, b: u64) -> u64 {
    let (x, y) = (number(a), number(b));
    bits(match op {
        BinaryOp::Add => x + y,
        BinaryOp::Subtract => x - y,
        BinaryOp::Multiply => x * y,
        BinaryOp::Divide if y.im == 0.0 => x / y.re,
        BinaryOp::Divide => x / y,
        BinaryOp::Power if y == Complex64::ZERO => Complex64::ONE,
        BinaryOp::Power if x == Complex64::ZERO && y.re > 0.0 => Complex64::ZERO,
        BinaryOp::Power => (y * x.ln()).exp(),
        BinaryOp::Atan2 => ((y + x * Complex64::I) / (x * x + y * y).sqrt()).ln() / Complex64::I,
        BinaryOp::Maximum if order(a, b) == Some(Ordering::Greater) || x.is_nan() => x,
        BinaryOp::Minimum if order(a, b) == Some(Ordering::Less) || x.is_nan() => x,
        BinaryOp::Maximum | BinaryOp::Minimum => y,
        _ => unreachable!("{op:?} takes no complex numbers"),
    })
}

/// A product of two arrays of any type, from the same product of real ones.
pub fn product(factors: &[Tensor], result: &Shape, real: impl Fn(&Tensor, &Tensor, &Shape) -> Tensor) -> Tensor {
    if result.element != ElementType::C64 {
        return real(&factors[0], &factors[1], result);
    }
    let part = |factor: usize, part: usize| {
        let shape = factors[factor].shape().with_element(ElementType::F32);
        Tensor::from_bits(shape, |index| factors[factor].bits_at(index) >> (32 * part))
    };
    let pairs = [(0, 0), (1, 1), (0, 1), (1, 0)];
    let products =
        pairs.map(|(left, right)| real(&part(0, left), &part(1, right), &result.with_element(ElementType::F32)));
    Tensor::from_bits(result.clone(), |index| {
        let [ac, bd, ad, bc] = products.each_ref().map(|product| product.f64_at(index));
        bits(Complex64::new(ac - bd, ad + bc))
    })
}
