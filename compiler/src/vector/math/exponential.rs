//! Exponentials, logarithms, and the functions that are made of them, on f32.
//!
//! The EUP's exp2, log2 and tanh are right to 1 ulp. What a formula must add is care for its argument: an error of
//! one ulp in an exponent of 100 is an error of 60 ulp in the result.

use std::f32::consts::{LN_2, LOG2_E};
use std::f64::consts::FRAC_2_SQRT_PI;

use tpuc_isa::Opcode::*;

use super::{Accuracy, split_constant};
use crate::vector::builder::Builder;
use crate::vector::ir::Arg;
use crate::vector::ops::{SIGN_BIT, test};

/// A minimax fit of `atanh(erf(x)) / x` in `x * x`, weighted by its effect on erf. Beyond 4, it only grows.
const ATANH_OF_ERF: [f64; 7] =
    [FRAC_2_SQRT_PI, 1.027_690_54e-1, -1.918_309_4e-4, -6.197_845e-4, 8.763_728e-5, -5.668_468_5e-6, 1.418_518_3e-7];

/// From here on, `asinh(x)` and `acosh(x)` are `log(2x)`, and adding 1 changes nothing.
const LARGE: f32 = (1 << 25) as f32;

impl Builder {
    pub fn exp(&self, x: Arg, accuracy: Accuracy) -> Arg {
        self.scaled_exp(x, None, accuracy)
    }

    /// `exp(x) * 2^shift`, which overflows only if that does.
    fn scaled_exp(&self, x: Arg, shift: Option<f32>, accuracy: Accuracy) -> Arg {
        let shifted = |exponent: Arg| shift.map_or(exponent, |shift| self.fadd(exponent, shift));
        if accuracy == Accuracy::Rough {
            return self.eup(VExp2, shifted(self.fmul(x, LOG2_E)));
        }
        // A whole part that matters has 7 bits, so its product with 17 bits of log2(e) is exact. The conversion
        // saturates, and both exponents have the sign of x, so an infinity needs no case of its own.
        let (upper, lower) = split_constant(std::f64::consts::LOG2_E, u32::MAX << 7);
        let whole = self.to_float(self.to_int(x));
        let rest = self.fadd(self.fmul(self.fsub(x, whole), LOG2_E), self.fmul(whole, lower));
        self.fmul(self.eup(VExp2, shifted(self.fmul(whole, upper))), self.eup(VExp2, rest))
    }

    pub fn logistic(&self, x: Arg, accuracy: Accuracy) -> Arg {
        self.eup(VReciprocal, self.fadd(self.exp(self.xor(x, SIGN_BIT), accuracy), 1f32))
    }

    /// `tanh(x / 2) * (exp(x) + 1)`, in which nothing cancels. Half of the least numbers would be flushed.
    pub fn exp_minus_one(&self, x: Arg, accuracy: Accuracy) -> Arg {
        let product = self.fmul(self.eup(VTanh, self.fmul(x, 0.5f32)), self.fadd(self.exp(x, accuracy), 1f32));
        self.select(test(VEqF, product, 0f32), self.fmul(x, 1f32), product)
    }

    pub fn cosh(&self, x: Arg, accuracy: Accuracy) -> Arg {
        let half = self.scaled_exp(self.fabs(x), Some(-1.0), accuracy);
        self.fadd(half, self.fmul(self.eup(VReciprocal, half), 0.25f32))
    }

    pub fn sinh(&self, x: Arg, accuracy: Accuracy) -> Arg {
        self.fmul(self.eup(VTanh, x), self.cosh(x, accuracy))
    }

    pub fn erf(&self, x: Arg) -> Arg {
        self.eup(VTanh, self.fmul(x, self.polynomial(self.fmul(x, x), ATANH_OF_ERF.into_iter())))
    }

    pub fn log(&self, x: Arg) -> Arg {
        self.fmul(self.eup(VLog2, x), LN_2)
    }

    /// `log(1 + x) * x / ((1 + x) - 1)`: the second factor undoes the rounding of the sum.
    pub fn log_plus_one(&self, x: Arg) -> Arg {
        let sum = self.fadd(x, 1f32);
        let (log, rounded) = (self.log(sum), self.fsub(sum, 1f32));
        let near =
            self.select(test(VEqF, rounded, 0f32), x, self.fmul(log, self.fmul(x, self.eup(VReciprocal, rounded))));
        self.select(test(VLtF, x, 2f32.powi(24)), near, log)
    }

    /// `log1p(x + x^2 / (1 + sqrt(1 + x^2)))`
    pub fn asinh(&self, x: Arg) -> Arg {
        let (magnitude, square) = (self.fabs(x), self.fmul(x, x));
        let denominator = self.fadd(self.rough_sqrt(self.fadd(square, 1f32)), 1f32);
        let excess = self.fadd(magnitude, self.fmul(square, self.eup(VReciprocal, denominator)));
        self.with_sign_of(self.inverse_hyperbolic(magnitude, excess), x)
    }

    /// `log1p((x - 1) + sqrt((x - 1) * (x + 1)))`
    pub fn acosh(&self, x: Arg) -> Arg {
        // Below -1, the root would be real again.
        let x = self.fmax(x, 0f32);
        let above_one = self.fsub(x, 1f32);
        let root = self.rough_sqrt(self.fmul(above_one, self.fadd(x, 1f32)));
        self.inverse_hyperbolic(x, self.fadd(above_one, root))
    }

    /// `log1p(excess)`, or `log(2x)` where x is so large that the excess may have overflowed.
    fn inverse_hyperbolic(&self, x: Arg, excess: Arg) -> Arg {
        let is_large = test(VGtF, x, LARGE);
        let log = self.log_plus_one(self.select(is_large, x, excess));
        self.select(is_large, self.fadd(log, LN_2), log)
    }

    /// `log1p(2x / (1 - x)) / 2`
    pub fn atanh(&self, x: Arg) -> Arg {
        // All beyond 1 must give NaN, and the reciprocal of a huge number is 0.
        let magnitude = self.fmin(self.fabs(x), 2f32);
        let ratio = self.fmul(self.fadd(magnitude, magnitude), self.eup(VReciprocal, self.fsub(1f32, magnitude)));
        self.with_sign_of(self.fmul(self.log_plus_one(ratio), 0.5f32), x)
    }
}
