//! Complex numbers, as pairs of f32.
//!
//! The formulas avoid overflow on the way to a finite result, and keep the sign of a zero where it picks the side of a cut.

use std::convert::Infallible;
use std::f32::consts::{LN_2, LOG2_E};

use tpuc_frontend::ir::{BinaryOp, CompareDirection, UnaryOp};
use tpuc_tensor::ElementType::*;
use tpuc_tensor::Shape;

use super::Lowering;
use super::array::Array;
use super::wide::pair;
use crate::graph::formula::Prim;
use crate::graph::{Input, Value};

/// The real part, then the imaginary one.
type Complex = [Value; 2];

const SIGN: u32 = 1 << 31;

impl Lowering<'_> {
    pub fn real_part(&self, x: &Array) -> Array {
        if x.ty == C64 { x.with(F32, [x.planes[0]]) } else { x.clone() }
    }

    pub fn imaginary_part(&self, x: &Array) -> Array {
        if x.ty == C64 { x.with(F32, [x.planes[1]]) } else { self.filled(x.ty, 0, &x.dims) }
    }

    pub fn conjugate(&self, x: &Array) -> Array {
        if x.ty == C64 { x.with(C64, [x.planes[0], self.negated(x.planes[1])]) } else { x.clone() }
    }

    /// Each part of `x` times a real array of the same shape, or a constant.
    pub fn scaled(&self, x: &Array, factor: impl Input) -> Array {
        x.with(x.ty, x.planes.iter().map(|&part| self.mul(part, factor)))
    }

    /// A dot or a convolution of any type, given the one for real factors.
    pub fn product(&self, a: &Array, b: &Array, shape: &Shape, real: impl Fn(Array, Array, &Shape) -> Array) -> Array {
        let Ok(product) = self.try_product::<Infallible>(a, b, shape, |a, b, shape| Ok(real(a, b, shape)));
        product
    }

    pub fn try_product<E>(
        &self,
        a: &Array,
        b: &Array,
        shape: &Shape,
        real: impl Fn(Array, Array, &Shape) -> Result<Array, E>,
    ) -> Result<Array, E> {
        if shape.element != C64 {
            return real(self.factor(a), self.factor(b), shape);
        }
        // A factor that was converted from a real array saves two of the four.
        let of_parts = |left: usize, right: usize| {
            let is_absent = |x: &Array, part: usize| part == 1 && self.constant(x.planes[1]) == Some(0);
            if is_absent(a, left) || is_absent(b, right) {
                return Ok(self.filled(F32, 0, &shape.dims).value());
            }
            let (a, b) = (a.with(F32, [a.planes[left]]), b.with(F32, [b.planes[right]]));
            Ok(real(a, b, &shape.with_element(F32))?.value())
        };
        let parts = [self.sub(of_parts(0, 0)?, of_parts(1, 1)?), self.add(of_parts(0, 1)?, of_parts(1, 0)?)];
        Ok(Array { ty: C64, dims: shape.dims[..].into(), planes: parts.into() })
    }

    pub fn complex_unary(&self, op: UnaryOp, x: &Array) -> Array {
        use UnaryOp::*;
        let z @ [re, im] = pair(x);
        let on = |op: UnaryOp, x: Value| self.unary(op, x);
        let times = |z: Complex, factor: f32| z.map(|part| self.mul(part, factor));
        let result = match op {
            Abs => return x.with(F32, [self.modulus(z)]),
            Sign => z.map(|part| self.select(self.is_zero(z), part, self.div(part, self.modulus(z)))),
            Exponential => self.exponential(z),
            Exp2 => self.exponential(times(z, LN_2)),
            ExponentialMinusOne => {
                let half_chord = on(Sine, self.mul(im, 0.5));
                let versine = self.mul(self.mul(half_chord, half_chord), 2.0);
                [self.sub(self.mul(on(op, re), on(Cosine, im)), versine), self.exponential(z)[1]]
            }
            Log => self.logarithm(z),
            Log2 => times(self.logarithm(z), LOG2_E),
            LogPlusOne => {
                let [far, angle] = self.logarithm([self.add(re, 1.0), im]);
                let near = self.mul(on(op, self.add(self.mul(re, self.add(re, 2.0)), self.mul(im, im))), 0.5);
                [self.select(self.lt(self.sides(z).0, 0.5), near, far), angle]
            }
            Logistic => {
                let [re, im] = self.exponential(z.map(|part| self.negated(part)));
                self.quotient([1.0.like(re, self), 0.0.like(re, self)], [self.add(re, 1.0), im])
            }
            Sqrt => self.square_root(z),
            Rsqrt => {
                let [re, im] = self.square_root(z).map(|part| self.div(part, self.modulus(z)));
                [self.select(self.is_zero(z), f32::INFINITY.like(re, self), re), self.negated(im)]
            }
            Cbrt => self.exponential(times(self.logarithm(z), 1.0 / 3.0)),
            Sine => [self.mul(on(Sine, re), on(Cosh, im)), self.mul(on(Cosine, re), on(Sinh, im))],
            Cosine => [self.mul(on(Cosine, re), on(Cosh, im)), self.negated(self.mul(on(Sine, re), on(Sinh, im)))],
            Sinh => [self.mul(on(Sinh, re), on(Cosine, im)), self.mul(on(Cosh, re), on(Sine, im))],
            Cosh => [self.mul(on(Cosh, re), on(Cosine, im)), self.mul(on(Sinh, re), on(Sine, im))],
            Tanh => self.hyperbolic_tangent(z),
            Tan => {
                let [im, re] = self.hyperbolic_tangent([im, re]);
                [re, im]
            }
            Negate => z.map(|part| self.negated(part)),
            Acos | Acosh | Asin | Asinh | Atanh | Ceil | CountLeadingZeros | Erf | Floor | IsFinite | Not | Popcnt
            | RoundNearestAfz | RoundNearestEven => unreachable!("{op:?} takes no complex number"),
        };
        x.with(C64, result)
    }

    pub fn complex_binary(&self, op: BinaryOp, a: &Array, b: &Array) -> Array {
        use BinaryOp::*;
        let (x, y) = (pair(a), pair(b));
        let result = match op {
            Multiply => self.times(x, y),
            Divide => self.quotient(x, y),
            Power => {
                let [re, im] = self.exponential(self.times(y, self.logarithm(x)));
                let vanishes = self.and(self.is_zero(x), self.lt(self.negated(y[0]), 0.0));
                let is_plain = self.not(self.or(vanishes, self.is_zero(y)));
                [self.select(is_plain, re, self.convert(self.is_zero(y), F32)), self.select(is_plain, im, 0.0)]
            }
            Atan2 => {
                let (xx, yy) = (self.times(x, x), self.times(y, y));
                let length = self.square_root([self.add(xx[0], yy[0]), self.add(xx[1], yy[1])]);
                let [re, im] = self.logarithm(self.quotient([self.sub(y[0], x[1]), self.add(y[1], x[0])], length));
                [im, self.negated(re)]
            }
            Maximum | Minimum => {
                let wins = if op == Maximum { CompareDirection::Gt } else { CompareDirection::Lt };
                let is_nan = self.complex_compare(CompareDirection::Ne, a, a);
                return self.selected(self.or(self.complex_compare(wins, a, b), is_nan), a, b);
            }
            Add | Subtract | And | Or | Xor | Remainder | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical => {
                [0, 1].map(|part| self.binary(Prim::Binary(op), x[part], y[part]))
            }
        };
        a.with(C64, result)
    }

    /// By the real parts, and where those are equal by the imaginary ones.
    pub fn complex_compare(&self, direction: CompareDirection, a: &Array, b: &Array) -> Value {
        let [by_real, by_imaginary] =
            [0, 1].map(|part| self.binary(Prim::Compare(direction), a.planes[part], b.planes[part]));
        self.select(self.eq(a.planes[0], b.planes[0]), by_imaginary, by_real)
    }

    fn negated(&self, x: Value) -> Value {
        self.unary(UnaryOp::Negate, x)
    }

    fn is_zero(&self, [re, im]: Complex) -> Value {
        self.and(self.eq(re, 0.0), self.eq(im, 0.0))
    }

    fn times(&self, [a, b]: Complex, [c, d]: Complex) -> Complex {
        [self.sub(self.mul(a, c), self.mul(b, d)), self.add(self.mul(a, d), self.mul(b, c))]
    }

    /// Smith's method: both sides are divided by the divisor's larger part.
    fn quotient(&self, [a, b]: Complex, [c, d]: Complex) -> Complex {
        let is_flat = self.ge(self.unary(UnaryOp::Abs, c), self.unary(UnaryOp::Abs, d));
        let [larger, smaller, first, second] =
            [(c, d), (d, c), (a, b), (b, a)].map(|(x, y)| self.select(is_flat, x, y));
        let ratio = self.select(self.ne(smaller, 0.0), self.div(smaller, larger), 0.0);
        let divisor = self.add(larger, self.mul(smaller, ratio));
        let crossed = self.sub(second, self.mul(first, ratio));
        let parts = [self.add(first, self.mul(second, ratio)), self.select(is_flat, crossed, self.negated(crossed))];
        parts.map(|part| self.div(part, divisor))
    }

    /// The larger magnitude of the two parts, and the square of the smaller over it.
    fn sides(&self, z: Complex) -> (Value, Value) {
        let [re, im] = z.map(|part| self.unary(UnaryOp::Abs, part));
        let (larger, smaller) = (self.max(re, im), self.min(re, im));
        let ratio = self.select(self.ne(larger, smaller), self.div(smaller, larger), 1.0);
        (larger, self.mul(ratio, ratio))
    }

    /// An infinite part makes it infinite, even beside a NaN.
    fn modulus(&self, z: Complex) -> Value {
        let (larger, square) = self.sides(z);
        let [re, im] = z.map(|part| self.ne(self.unary(UnaryOp::Abs, part), f32::INFINITY));
        self.select(self.and(re, im), self.mul(larger, self.unary(UnaryOp::Sqrt, self.add(square, 1.0))), f32::INFINITY)
    }

    fn exponential(&self, [re, im]: Complex) -> Complex {
        let length = self.unary(UnaryOp::Exponential, re);
        let [x, y] = [UnaryOp::Cosine, UnaryOp::Sine].map(|op| self.mul(length, self.unary(op, im)));
        [x, self.select(self.eq(im, 0.0), im, y)]
    }

    fn logarithm(&self, z: Complex) -> Complex {
        let (larger, square) = self.sides(z);
        let re = self.add(self.unary(UnaryOp::Log, larger), self.mul(self.unary(UnaryOp::LogPlusOne, square), 0.5));
        [re, self.binary(Prim::Binary(BinaryOp::Atan2), z[1], z[0])]
    }

    /// The root's larger part comes from a sum, in which nothing cancels, and the other from their product.
    fn square_root(&self, z @ [re, im]: Complex) -> Complex {
        let [half_re, half_im] = z.map(|part| self.mul(self.unary(UnaryOp::Abs, part), 0.5));
        let larger = self.unary(UnaryOp::Sqrt, self.add(half_re, self.modulus([half_re, half_im])));
        let is_extreme = self.or(self.eq(larger, 0.0), self.eq(half_im, f32::INFINITY));
        let smaller = self.select(is_extreme, larger, self.div(half_im, larger));
        let is_left = self.lt(re, 0.0);
        let [x, y] = [(smaller, larger), (larger, smaller)].map(|(left, right)| self.select(is_left, left, right));
        let sign = self.and(self.reinterpret(im, U32), SIGN);
        [x, self.reinterpret(self.or(self.reinterpret(y, U32), sign), F32)]
    }

    /// `(sinh re cosh re + i sin im cos im) / (sinh² re + cos² im)`, with both sides divided by `cosh² re`.
    fn hyperbolic_tangent(&self, [re, im]: Complex) -> Complex {
        let (tanh, cosh) = (self.unary(UnaryOp::Tanh, re), self.unary(UnaryOp::Cosh, re));
        let [sine, cosine] = [UnaryOp::Sine, UnaryOp::Cosine].map(|op| self.div(self.unary(op, im), cosh));
        let divisor = self.add(self.mul(tanh, tanh), self.mul(cosine, cosine));
        [self.div(tanh, divisor), self.div(self.mul(sine, cosine), divisor)]
    }
}
