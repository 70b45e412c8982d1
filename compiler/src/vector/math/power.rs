//! Powers, on f32.
//!
//! In general `x^y` is `exp2(y * log2(x))`. The exponent reaches 128, so the precise form needs it to 28 bits, and
//! keeps it as a sum of two f32. A whole power of a whole number is exact if f32 can hold it: either the base is a power
//! of two, whose logarithm is exact, or the exponent is below 16, and the power is multiplied out.

use std::f32::consts::FRAC_1_SQRT_2;
use std::f64::consts::LOG2_E;

use tpuc_isa::Opcode::*;

use super::{Accuracy, UPPER_HALF, split_constant};
use crate::vector::builder::Builder;
use crate::vector::ir::Arg;
use crate::vector::ops::test;

/// A minimax fit of `2 * log2(e) * (atanh(s) - s) / s^3` in `s * s`, for s up to 0.172.
const ATANH_TAIL: [f64; 3] = [0.961_798_25, 0.576_753_8, 0.430_964_83];

/// `3^15` is the last power of an odd base that fits in 24 bits.
const SMALL_EXPONENT_BITS: u32 = 4;

impl Builder {
    pub fn power(&self, x: Arg, y: Arg, accuracy: Accuracy) -> Arg {
        let general = self.signed_power(self.positive_power(self.fabs(x), y, accuracy), x, y);
        let small = self.and(self.to_int(y), (1u32 << SMALL_EXPONENT_BITS) - 1);
        self.select(test(VEqF, self.to_float(small), y), self.multiplied_out(x, small), general)
    }

    fn multiplied_out(&self, x: Arg, exponent: Arg) -> Arg {
        let factor = |bit: u32| self.select(test(VNe, self.and(exponent, 1u32 << bit), 0), x, 1f32);
        let mut power = factor(SMALL_EXPONENT_BITS - 1);
        for bit in (0..SMALL_EXPONENT_BITS - 1).rev() {
            power = self.fmul(self.fmul(power, power), factor(bit));
        }
        power
    }

    /// `x^y`, given `|x|^y`.
    fn signed_power(&self, magnitude: Arg, x: Arg, y: Arg) -> Arg {
        let is_whole = |number: Arg| test(VEqF, self.pure(VFloor, &[number]), number);
        let if_whole = self.select(is_whole(self.fmul(y, 0.5f32)), magnitude, self.with_sign_of(magnitude, x));
        let normal_numbers = f32::INFINITY.to_bits() - f32::MIN_POSITIVE.to_bits();
        let is_negative_and_finite = test(VLtU, self.sub(x, (-f32::MIN_POSITIVE).to_bits()), normal_numbers);
        self.select(is_whole(y), if_whole, self.select(is_negative_and_finite, f32::NAN, magnitude))
    }

    fn positive_power(&self, x: Arg, y: Arg, accuracy: Accuracy) -> Arg {
        let exponent = self.fmul(y, self.eup(VLog2, x));
        let mut power = self.eup(VExp2, exponent);
        if accuracy == Accuracy::Precise {
            // The first exponent is exact. Its factors are cut towards zero, so it overflows only if the power does.
            let ((y_upper, y_lower), (log_upper, log_lower)) = (self.halves(y), self.long_log2(x));
            let rest = self.fadd(self.fmul(y_lower, log_upper), self.fmul(y, log_lower));
            let precise = self.fmul(self.eup(VExp2, self.fmul(y_upper, log_upper)), self.eup(VExp2, rest));
            // Beyond the range of f32, and for special values, the rough form is right.
            power = self.select(test(VLtF, self.fabs(exponent), 129f32), precise, power);
        }
        self.select(test(VEqF, x, 1f32), x, power)
    }

    /// The logarithm of a normal number, as its upper 12 bits and the rest. With `x = 2^e * m` and
    /// `s = (m - 1) / (m + 1)`, it is `e + 2 * log2(e) * atanh(s)`.
    fn long_log2(&self, x: Arg) -> (Arg, Arg) {
        let exponent = self.sar(self.sub(x, FRAC_1_SQRT_2.to_bits()), 23);
        let mantissa = self.sub(x, self.shl(exponent, 23));
        let (excess, reciprocal) = (self.fsub(mantissa, 1f32), self.eup(VReciprocal, self.fadd(mantissa, 1f32)));

        // What the upper half of s leaves over is `excess - s_upper * (1 + mantissa)`, taken in exact steps.
        let s_upper = self.and(self.fmul(excess, reciprocal), UPPER_HALF);
        let (mantissa_upper, mantissa_lower) = self.halves(mantissa);
        let left_over = self.fsub(self.fsub(excess, s_upper), self.fmul(s_upper, mantissa_upper));
        let s_lower = self.fmul(self.fsub(left_over, self.fmul(s_upper, mantissa_lower)), reciprocal);

        let (scale_upper, scale_lower) = split_constant(2.0 * LOG2_E, UPPER_HALF);
        let s = self.fadd(s_upper, s_lower);
        let square = self.fmul(s, s);
        let tail = self.fmul(square, self.polynomial(square, ATANH_TAIL.into_iter()));
        let small = self.fadd(self.fmul(s, self.fadd(tail, scale_lower)), self.fmul(s_lower, scale_upper));
        let (whole, large) = (self.to_float(exponent), self.fmul(s_upper, scale_upper));

        let upper = self.and(self.fadd(whole, self.fadd(large, small)), UPPER_HALF);
        (upper, self.fadd(self.fadd(self.fsub(whole, upper), large), small))
    }
}
