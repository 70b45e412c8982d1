//! The fused multiply-add, on a machine that has none.
//!
//! The product is taken exactly, as two f32, by Dekker's method. The three terms are then added with one rounding to
//! odd and one to nearest, which together round correctly (Boldo and Melquiond, "Emulation of a FMA and correctly
//! rounded sums", 2008). All that is done with the factors scaled into [1, 2), where no step overflows or is flushed.

use tpuc_isa::Opcode::*;

use crate::vector::builder::Builder;
use crate::vector::ir::Arg;
use crate::vector::ops::test;

const EXPONENT: u32 = 0x7f80_0000;
const BIAS: i32 = 127;
/// An addend whose exponent is further above the product's is the result.
const MOST_ABOVE: i32 = 26;
/// An addend that is further below only breaks a tie, as it still does from here.
const MOST_BELOW: i32 = 60;

impl Builder {
    pub fn multiply_add(&self, a: Arg, b: Arg, c: Arg) -> Arg {
        let [a_field, b_field, c_field] = [a, b, c].map(|x| self.shr(self.and(x, EXPONENT), 23));
        let scale = self.sub(self.add(a_field, b_field), 2 * BIAS);
        let has_addend = test(VNe, c_field, 0);
        let scaled_field = self.select(has_addend, self.sub(c_field, scale), 0);
        let addend = self.with_exponent(c, self.max(scaled_field, BIAS - MOST_BELOW));
        let addend = self.select(has_addend, addend, 0f32);

        let (product, product_error) =
            self.exact_product(self.with_exponent(a, BIAS.into()), self.with_exponent(b, BIAS.into()));
        let (sum, sum_error) = self.exact_sum(addend, product);
        let rounded = self.fadd(sum, self.sum_to_odd(sum_error, product_error));

        // The scale may be beyond one f32.
        let half = self.sar(scale, 1);
        let power_of_two = |exponent: Arg| self.shl(self.add(exponent, BIAS), 23);
        let result = self.fmul(self.fmul(rounded, power_of_two(half)), power_of_two(self.sub(scale, half)));

        let result = self.select(test(VGtS, scaled_field, BIAS + MOST_ABOVE), c, result);
        let result = self.select(test(VEq, c_field, 255), c, result);
        let factors_are_normal = test(VLtU, self.pure(VMaxU, &[self.sub(a_field, 1), self.sub(b_field, 1)]), 254);
        self.select(factors_are_normal, result, self.fadd(self.fmul(a, b), c))
    }

    fn with_exponent(&self, x: Arg, field: Arg) -> Arg {
        self.or(self.and(x, !EXPONENT), self.shl(field, 23))
    }

    /// The rounded product, and what the rounding lost.
    fn exact_product(&self, a: Arg, b: Arg) -> (Arg, Arg) {
        let ((a_upper, a_lower), (b_upper, b_lower)) = (self.halves(a), self.halves(b));
        let product = self.fmul(a, b);
        let mut error = self.fsub(self.fmul(a_upper, b_upper), product);
        for (x, y) in [(a_upper, b_lower), (a_lower, b_upper), (a_lower, b_lower)] {
            error = self.fadd(error, self.fmul(x, y));
        }
        (product, error)
    }

    /// The rounded sum, and what the rounding lost.
    fn exact_sum(&self, a: Arg, b: Arg) -> (Arg, Arg) {
        let sum = self.fadd(a, b);
        let part_of_b = self.fsub(sum, a);
        let part_of_a = self.fsub(sum, part_of_b);
        (sum, self.fadd(self.fsub(a, part_of_a), self.fsub(b, part_of_b)))
    }

    /// The sum cut towards zero, with its last bit set if that lost anything.
    fn sum_to_odd(&self, a: Arg, b: Arg) -> Arg {
        let (sum, error) = self.exact_sum(a, b);
        let cut = self.add(sum, self.sar(self.xor(sum, error), 31));
        self.select(test(VEqF, error, 0f32), sum, self.or(cut, 1))
    }
}
