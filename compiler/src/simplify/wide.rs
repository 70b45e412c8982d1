//! 64-bit integers, as pairs of u32.

use tpuc_frontend::ir::{BinaryOp, CompareDirection, UnaryOp};
use tpuc_tensor::ElementType::{self, *};

use super::Lowering;
use super::array::Array;
use crate::graph::formula::Prim;
use crate::graph::{Input, Value};

/// The low half, then the high one.
pub type Pair = [Value; 2];

const TWO_TO_32: f32 = 4_294_967_296.0;

pub fn pair(x: &Array) -> Pair {
    [x.planes[0], x.planes[1]]
}

impl Lowering<'_> {
    #[expect(clippy::wildcard_enum_match_arm, reason = "the other opcodes take no integers")]
    pub fn wide_unary(&self, op: UnaryOp, x: &Array) -> Array {
        let [low, high] = pair(x);
        let zero = 0.like(low, self);
        let sign = if x.ty == S64 { self.sar(high, 31) } else { zero };
        let result = match op {
            UnaryOp::Not => [self.not(low), self.not(high)],
            UnaryOp::Negate => self.pair_sub([zero, zero], [low, high]),
            UnaryOp::Sign => [self.or(sign, self.min(self.or(low, high), 1)), sign],
            UnaryOp::Popcnt => [self.add(self.unary(op, low), self.unary(op, high)), zero],
            UnaryOp::CountLeadingZeros => [self.leading_zeros([low, high]), zero],
            UnaryOp::Abs => self.negated_where(sign, [low, high]),
            _ => unreachable!("{op:?} takes no integer"),
        };
        x.with(x.ty, result)
    }

    pub fn wide_binary(&self, op: BinaryOp, a: &Array, b: &Array) -> Array {
        use BinaryOp::*;
        let (x, y) = (pair(a), pair(b));
        // Any distance of 64 or more will do for one that large.
        let distance = || self.select(self.eq(y[1], 0), self.min(y[0], 64), 64);
        let result = match op {
            Add => self.pair_add(x, y),
            Subtract => self.pair_sub(x, y),
            Multiply => self.pair_mul(x, y),
            Minimum => return self.selected(self.wide_compare(CompareDirection::Lt, a, b), a, b),
            Maximum => return self.selected(self.wide_compare(CompareDirection::Lt, a, b), b, a),
            Divide | Remainder => self.pair_divide(x, y, a.ty)[usize::from(op == Remainder)],
            ShiftLeft => self.pair_shl(x, distance()),
            ShiftRightLogical => self.pair_shr(x, distance()),
            ShiftRightArithmetic => {
                let sign = self.sar(x[1], 31);
                self.pair_shr(x.map(|half| self.xor(half, sign)), distance()).map(|half| self.xor(half, sign))
            }
            And | Atan2 | Or | Power | Xor => [0, 1].map(|half| self.binary(Prim::Binary(op), x[half], y[half])),
        };
        a.with(a.ty, result)
    }

    pub fn wide_compare(&self, direction: CompareDirection, a: &Array, b: &Array) -> Value {
        let high = |x: &Array| self.reinterpret(x.planes[1], if x.ty == S64 { S32 } else { U32 });
        let by_low = self.binary(Prim::Compare(direction), a.planes[0], b.planes[0]);
        self.select(self.eq(high(a), high(b)), by_low, self.binary(Prim::Compare(direction), high(a), high(b)))
    }

    /// Brings the leading one to the top, and keeps a sticky bit for all that rounding must not forget.
    pub fn wide_to_float(&self, x: &Array) -> Value {
        let magnitude = pair(&self.wide_unary(UnaryOp::Abs, x));
        let zeros = self.leading_zeros(magnitude);
        let [low, high] = self.pair_shl(magnitude, zeros);
        let scale = self.reinterpret(self.shl(self.sub((127 + 32).like(zeros, self), zeros), 23), F32);
        let float = self.mul(self.convert(self.or(high, self.min(low, 1)), F32), scale);
        let negative = self.ge(x.planes[1], 1u32 << 31);
        if x.ty == S64 { self.select(negative, self.unary(UnaryOp::Negate, float), float) } else { float }
    }

    pub fn float_to_wide(&self, x: &Array, ty: ElementType) -> Array {
        let magnitude = if ty == S64 { self.unary(UnaryOp::Abs, x.value()) } else { self.max(x.value(), 0f32) };
        let high = self.unary(UnaryOp::Floor, self.mul(magnitude, 1.0 / TWO_TO_32));
        let halves = [self.sub(magnitude, self.mul(high, TWO_TO_32)), high].map(|half| self.convert(half, U32));
        let sign = if ty == S64 { self.sar(self.reinterpret(x.value(), U32), 31) } else { 0.like(halves[0], self) };
        let (bound, top) = if ty == S64 { (TWO_TO_32 / 2.0, u32::MAX >> 1) } else { (TWO_TO_32, u32::MAX) };
        let saturated = x.with(ty, [u32::MAX, top].map(|half| self.xor(sign, half)));
        self.selected(self.ge(high, bound), &saturated, &x.with(ty, self.negated_where(sign, halves)))
    }

    pub fn pair_add(&self, x: Pair, y: Pair) -> Pair {
        let low = self.add(x[0], y[0]);
        [low, self.add(self.add(x[1], y[1]), self.convert(self.lt(low, x[0]), U32))]
    }

    fn pair_sub(&self, x: Pair, y: Pair) -> Pair {
        [self.sub(x[0], y[0]), self.sub(self.sub(x[1], y[1]), self.convert(self.lt(x[0], y[0]), U32))]
    }

    fn pair_mul(&self, x: Pair, y: Pair) -> Pair {
        let crossed = self.add(self.mul(x[0], y[1]), self.mul(x[1], y[0]));
        [self.mul(x[0], y[0]), self.add(self.binary(Prim::MultiplyHigh, x[0], y[0]), crossed)]
    }

    /// `sign` is all ones or all zeros.
    fn negated_where(&self, sign: Value, x: Pair) -> Pair {
        if self.constant(sign) == Some(0) { x } else { self.pair_sub(x.map(|half| self.xor(half, sign)), [sign, sign]) }
    }

    fn leading_zeros(&self, x: Pair) -> Value {
        let [low, high] = x.map(|half| self.unary(UnaryOp::CountLeadingZeros, half));
        self.select(self.eq(x[1], 0), self.add(low, 32), high)
    }

    // A 32-bit shift by 32 or more, or by a negative distance, gives 0: so the cases can simply be or-ed.
    fn pair_shl(&self, [low, high]: Pair, by: Value) -> Pair {
        let carried = self.or(self.shr(low, self.sub(32.like(by, self), by)), self.shl(low, self.sub(by, 32)));
        [self.shl(low, by), self.or(self.shl(high, by), carried)]
    }

    fn pair_shr(&self, [low, high]: Pair, by: Value) -> Pair {
        let carried = self.or(self.shl(high, self.sub(32.like(by, self), by)), self.shr(high, self.sub(by, 32)));
        [self.or(self.shr(low, by), carried), self.shr(high, by)]
    }

    /// The quotient and the remainder.
    fn pair_divide(&self, x: Pair, y: Pair, ty: ElementType) -> [Pair; 2] {
        let sign = |x: Pair| if ty == S64 { self.sar(x[1], 31) } else { 0.like(x[1], self) };
        let [quotient, remainder] =
            self.unsigned_divide(self.negated_where(sign(x), x), self.negated_where(sign(y), y));
        let by_zero = self.eq(self.or(y[0], y[1]), 0);
        let quotient = self.negated_where(self.xor(sign(x), sign(y)), quotient);
        [quotient.map(|half| self.select(self.not(by_zero), half, u32::MAX)), self.negated_where(sign(x), remainder)]
    }

    /// Each round takes off an f32 estimate of the quotient that is a little too low, and so gains about 19 bits.
    fn unsigned_divide(&self, x: Pair, y: Pair) -> [Pair; 2] {
        const SAFELY_BELOW_ONE: f32 = 1.0 - 1.0 / (1 << 20) as f32;
        let array = |ty, planes: &[Value]| Array { ty, dims: self.dims(x[0]), planes: planes.into() };
        let roughly =
            |[low, high]: Pair| self.add(self.mul(self.convert(high, F32), TWO_TO_32), self.convert(low, F32));
        let reciprocal = self.mul(self.apply(Prim::Reciprocal, F32, &[roughly(y)]), SAFELY_BELOW_ONE);
        let zero = 0.like(x[0], self);
        let (mut quotient, mut remainder) = ([zero, zero], x);
        for round in 0..5 {
            let step = if round < 4 {
                pair(&self.float_to_wide(&array(F32, &[self.mul(roughly(remainder), reciprocal)]), U64))
            } else {
                let fits = self.wide_compare(CompareDirection::Ge, &array(U64, &remainder), &array(U64, &y));
                [self.convert(fits, U32), zero]
            };
            quotient = self.pair_add(quotient, step);
            remainder = self.pair_sub(remainder, self.pair_mul(step, y));
        }
        [quotient, remainder]
    }
}
