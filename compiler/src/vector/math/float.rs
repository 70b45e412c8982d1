//! Division, remainders, roots and rounding, on f32.

use tpuc_isa::Opcode::*;

use crate::vector::builder::Builder;
use crate::vector::ir::Arg;
use crate::vector::ops::{SIGN_BIT, Test, test};

const MANTISSA: u32 = 0x007f_ffff;
const INFINITY: f32 = f32::INFINITY;

impl Builder {
    pub fn is_finite(&self, x: Arg) -> Test {
        test(VLtF, self.fabs(x), INFINITY)
    }

    /// To 2 ulp. The reciprocal of a huge divisor would be flushed, so that is scaled down first.
    pub fn rough_divide(&self, x: Arg, y: Arg) -> Arg {
        let (reciprocal, scale) = self.scaled_reciprocal(y);
        self.fmul(self.fmul(x, reciprocal), scale)
    }

    fn scaled_reciprocal(&self, y: Arg) -> (Arg, Arg) {
        let scale = self.select(test(VGtF, self.fabs(y), 2f32.powi(64)), 2f32.powi(-32), 1f32);
        (self.eup(VReciprocal, self.fmul(y, scale)), scale)
    }

    /// A step on the residual makes whole quotients come out whole.
    pub fn divide(&self, x: Arg, y: Arg) -> Arg {
        let (reciprocal, scale) = self.scaled_reciprocal(y);
        let times_reciprocal = |x: Arg| self.fmul(self.fmul(x, reciprocal), scale);
        let quotient = times_reciprocal(x);
        self.corrected(quotient, times_reciprocal(self.fsub(self.fmul(quotient, y), x)))
    }

    /// `estimate - excess`, unless special values have made the excess meaningless, or it is a zero of either sign.
    fn corrected(&self, estimate: Arg, excess: Arg) -> Arg {
        let is_finite_and_not_zero = test(VLtU, self.sub(self.fabs(excess), 1), INFINITY.to_bits() - 1);
        self.select(is_finite_and_not_zero, self.fsub(estimate, excess), estimate)
    }

    pub fn sqrt(&self, x: Arg) -> Arg {
        let inverse = self.eup(VRsqrt, x);
        let root = self.fmul(x, inverse);
        let root = self.corrected(root, self.fmul(self.fsub(self.fmul(root, root), x), self.fmul(inverse, 0.5f32)));
        self.select(test(VEqF, x, 0f32), self.and(x, SIGN_BIT), self.select(test(VEqF, x, INFINITY), x, root))
    }

    /// For a step of a longer formula. The EUP's own special values come out right.
    pub(super) fn rough_sqrt(&self, x: Arg) -> Arg {
        self.eup(VReciprocal, self.eup(VRsqrt, x))
    }

    pub fn cbrt(&self, x: Arg) -> Arg {
        let magnitude = self.fabs(x);
        let root = self.eup(VExp2, self.fmul(self.eup(VLog2, magnitude), 1f32 / 3.0));
        let again = self.fmul(magnitude, self.eup(VReciprocal, self.fmul(root, root)));
        self.with_sign_of(self.corrected(root, self.fmul(self.fsub(root, again), 1f32 / 3.0)), x)
    }

    pub fn round_away(&self, x: Arg) -> Arg {
        let whole = self.pure(VTrunc, &[x]);
        let rounds_away = test(VGeF, self.fabs(self.fsub(x, whole)), 0.5f32);
        self.select(rounds_away, self.fadd(whole, self.with_sign_of(1f32.into(), x)), whole)
    }

    /// Exact: the mantissa of `x` is shifted up, 19 bits at a time, modulo that of `y`. Each quotient is an f32
    /// estimate that is off by one at most, and integer arithmetic keeps the true remainder.
    pub fn float_remainder(&self, x: Arg, y: Arg) -> Arg {
        const BITS_A_ROUND: u32 = 19;
        let (x_size, y_size) = (self.fabs(x), self.fabs(y));
        let mantissa = |size: Arg| self.or(self.and(size, MANTISSA), MANTISSA + 1);
        let (mut remainder, modulus) = (mantissa(x_size), mantissa(y_size));
        let reciprocal = self.eup(VReciprocal, self.to_float(modulus));
        let mut bits_left = self.sub(self.shr(x_size, 23), self.shr(y_size, 23));
        for _ in 0..254u32.div_ceil(BITS_A_ROUND) {
            let bits = self.min(bits_left, BITS_A_ROUND);
            let quotient = self.to_int(self.fmul(self.to_float(remainder), self.add(reciprocal, self.shl(bits, 23))));
            remainder = self.sub(self.shl(remainder, bits), self.mul(quotient, modulus));
            bits_left = self.sub(bits_left, bits);
        }
        // The estimates may have left it negative, or above the modulus.
        remainder = self.add(remainder, self.shl(modulus, 1));
        for _ in 0..3 {
            remainder = self.pure(VMinU, &[remainder, self.sub(remainder, modulus)]);
        }
        let scaled = self.fmul(self.fmul(self.to_float(remainder), 2f32.powi(-23)), self.and(y_size, !MANTISSA));
        let result = self.select(test(VLtF, x_size, y_size), x, self.with_sign_of(scaled, x));
        self.select(test(VGtF, y_size, 0f32), self.select(self.is_finite(x), result, f32::NAN), f32::NAN)
    }
}
