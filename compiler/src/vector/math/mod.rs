//! What the vector unit has no instruction for, built from what it has.

mod exponential;
mod float;
mod half;
mod integer;
mod multiply_add;
mod power;
mod trigonometry;

use super::builder::Builder;
use super::ir::Arg;

/// The relative error that a function with two forms may have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accuracy {
    /// 1e-4, which is enough where only bf16 or f16 values depend on it.
    Rough,
    /// 1e-6.
    Precise,
}

/// Keeps the upper 12 of an f32's 24 significant bits. The product of two such halves is exact.
const UPPER_HALF: u32 = u32::MAX << 12;

impl Builder {
    /// Two numbers of 12 significant bits each, whose sum is `x`.
    fn halves(&self, x: Arg) -> (Arg, Arg) {
        let upper = self.and(x, UPPER_HALF);
        (upper, self.fsub(x, upper))
    }

    /// By Horner's rule, with the constant term first.
    fn polynomial(&self, x: Arg, coefficients: impl DoubleEndedIterator<Item = f64>) -> Arg {
        let terms = coefficients.rev().map(|coefficient| Arg::from(coefficient as f32));
        terms.reduce(|higher, coefficient| self.fadd(self.fmul(x, higher), coefficient)).unwrap_or(Arg::ZERO)
    }
}

/// The bits of a constant that `mask` keeps, and the rest of it.
fn split_constant(constant: f64, mask: u32) -> (f32, f32) {
    let upper = f32::from_bits((constant as f32).to_bits() & mask);
    (upper, (constant - f64::from(upper)) as f32)
}

fn factorial(n: u32) -> f64 {
    (1..=n).map(f64::from).product()
}

fn alternating(n: u32) -> f64 {
    if n.is_multiple_of(2) { 1.0 } else { -1.0 }
}
