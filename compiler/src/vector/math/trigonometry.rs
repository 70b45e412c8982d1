//! Sines and their kin, right for every f32.

use std::f32::consts::{FRAC_PI_2, FRAC_PI_4, PI};

use tpuc_isa::Opcode::*;

use super::{alternating, factorial};
use crate::vector::builder::Builder;
use crate::vector::ir::Arg;
use crate::vector::ops::{SIGN_BIT, Test, test};

/// The bits of 2 / pi, after a word of zeros ahead of the point.
const TWO_OVER_PI: [u32; 8] =
    [0, 0xa2f9_836e, 0x4e44_1529, 0xfc27_57d1, 0xf534_ddc0, 0xdb62_9599, 0x3c43_9041, 0xfe51_63ab];

/// A minimax fit of `(asin(s) - s) / s^3` in `s * s`, for s up to 1/2.
const ARCSINE_TAIL: [f64; 5] = [0.166_667_54, 0.074_952_416, 0.045_477_15, 0.024_147_332, 0.042_219_058];

/// `|x|` as so many quarter turns, and the sine and cosine of what is left over.
struct Reduced {
    quarters: Arg,
    sine: Arg,
    cosine: Arg,
}

impl Builder {
    pub fn sine(&self, x: Arg) -> Arg {
        let reduced = self.reduced(x);
        self.xor(self.turned(&reduced, reduced.quarters), self.and(x, SIGN_BIT))
    }

    pub fn cosine(&self, x: Arg) -> Arg {
        let reduced = self.reduced(x);
        self.turned(&reduced, self.add(reduced.quarters, 1))
    }

    pub fn tangent(&self, x: Arg) -> Arg {
        let Reduced { quarters, sine, cosine } = self.reduced(x);
        let is_even = test(VEq, self.and(quarters, 1), 0);
        let quotient =
            self.fmul(self.select(is_even, sine, cosine), self.eup(VReciprocal, self.select(is_even, cosine, sine)));
        self.xor(quotient, self.and(self.xor(x, self.shl(quarters, 31)), SIGN_BIT))
    }

    /// The sine, so many quarter turns on.
    fn turned(&self, reduced: &Reduced, quarters: Arg) -> Arg {
        let unsigned = self.select(test(VEq, self.and(quarters, 1), 0), reduced.sine, reduced.cosine);
        self.xor(unsigned, self.and(self.shl(quarters, 30), SIGN_BIT))
    }

    /// Payne and Hanek's reduction: of 2 / pi, only the 96 bits that the exponent points to can matter.
    fn reduced(&self, x: Arg) -> Reduced {
        let magnitude = self.fabs(x);
        let first_bit = self.sub(self.shr(magnitude, 23), 120);
        let word = |ahead: usize| {
            (1..5).fold(Arg::from(TWO_OVER_PI[ahead]), |earlier, at| {
                self.select(test(VLtS, first_bit, 32 * at), earlier, TWO_OVER_PI[at + ahead])
            })
        };
        let (words, up) = ([0, 1, 2, 3].map(word), self.and(first_bit, 31));
        let [high, middle, low] =
            [0, 1, 2].map(|at| self.or(self.shl(words[at], up), self.shr(words[at + 1], self.sub(32, up))));
        let mantissa = self.or(self.and(magnitude, 0x007f_ffff), 0x0080_0000);
        let partial = self.mul(mantissa, middle);
        let fine = self.add(partial, self.mul_high(mantissa, low));
        let coarse = self.add(self.mul(mantissa, high), self.mul_high(mantissa, middle));
        let coarse = self.select(test(VLtU, fine, partial), self.add(coarse, 1), coarse);

        // The top two bits count quarter turns, and the rest is a signed fraction of one.
        let quarters = self.shr(self.add(coarse, 1 << 29), 30);
        let fraction = self.fadd(
            self.to_float(self.sar(self.shl(coarse, 2), 2)),
            self.fmul(self.to_float(self.shr(fine, 8)), 2f32.powi(-24)),
        );
        let is_small = test(VLtF, magnitude, FRAC_PI_4);
        let angle = self.select(is_small, magnitude, self.fmul(fraction, FRAC_PI_2 * 2f32.powi(-30)));
        let angle = self.select(test(VLtF, magnitude, f32::INFINITY), angle, f32::NAN);
        let square = self.fmul(angle, angle);
        let series = |first: u32| self.polynomial(square, (0..5).map(|n| alternating(n) / factorial(2 * n + first)));
        Reduced { quarters: self.select(is_small, 0, quarters), sine: self.fmul(angle, series(1)), cosine: series(0) }
    }

    pub fn arcsine(&self, x: Arg) -> Arg {
        let (is_small, angle) = self.reduced_arcsine(x);
        self.with_sign_of(self.select(is_small, angle, self.fsub(FRAC_PI_2, self.fadd(angle, angle))), x)
    }

    pub fn arccosine(&self, x: Arg) -> Arg {
        let (is_small, angle) = self.reduced_arcsine(x);
        let signed = self.with_sign_of(angle, x);
        let twice = self.fadd(signed, signed);
        let near_an_end = self.select(test(VLtS, x, 0), self.fadd(twice, PI), twice);
        self.select(is_small, self.fsub(FRAC_PI_2, signed), near_an_end)
    }

    /// Whether `|x|` is below 1/2; and if so `asin(|x|)`, and otherwise half of `acos(|x|)`.
    fn reduced_arcsine(&self, x: Arg) -> (Test, Arg) {
        let magnitude = self.fabs(x);
        let is_small = test(VLtF, magnitude, 0.5f32);
        let square = self.select(is_small, self.fmul(x, x), self.fmul(self.fsub(1f32, magnitude), 0.5f32));
        let sine = self.select(is_small, magnitude, self.rough_sqrt(square));
        let tail = self.fmul(square, self.polynomial(square, ARCSINE_TAIL.into_iter()));
        (is_small, self.fadd(sine, self.fmul(sine, tail)))
    }

    pub fn arctangent(&self, y: Arg, x: Arg) -> Arg {
        let (y_size, x_size) = (self.fabs(y), self.fabs(x));
        let (lesser, greater) = (self.fmin(y_size, x_size), self.fmax(y_size, x_size));
        let ratio = self.select(test(VEqF, lesser, greater), 1f32, self.rough_divide(lesser, greater));
        let ratio = self.select(test(VEqF, greater, 0f32), 0f32, ratio);
        // Past tan(pi / 8), the angle is measured from pi / 4.
        let is_small = test(VLtF, ratio, std::f32::consts::SQRT_2 - 1.0);
        let turned_back = self.fmul(self.fsub(ratio, 1f32), self.eup(VReciprocal, self.fadd(ratio, 1f32)));
        let tangent = self.select(is_small, ratio, turned_back);
        let taylor = (0..8).map(|n| alternating(n) / f64::from(2 * n + 1));
        let series = self.fmul(tangent, self.polynomial(self.fmul(tangent, tangent), taylor));
        let angle = self.select(is_small, series, self.fadd(series, FRAC_PI_4));
        let angle = self.select(test(VGtF, y_size, x_size), self.fsub(FRAC_PI_2, angle), angle);
        self.with_sign_of(self.select(test(VLtS, x, 0), self.fsub(PI, angle), angle), y)
    }
}
