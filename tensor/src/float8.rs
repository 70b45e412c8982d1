//! The 8-bit floats. The crates that exist have two of JAX's eight kinds, so the conversions are written here, once for
//! all of them.

use std::sync::LazyLock;

const QUIET_NAN: u32 = 0x7fc0_0000;
const SIGN: u8 = 0x80;
const F32_MANTISSA_BITS: u32 = 23;
const F32_BIAS: i32 = 127;

/// A kind of 8-bit float. The order is part of the instruction set, which names a kind by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Float8 {
    E4M3Fn,
    E5M2,
    E4M3,
    E3M4,
    E4M3Fnuz,
    E5M2Fnuz,
    E4M3B11Fnuz,
    E8M0Fnu,
}

/// What a kind does with the codes at the ends of its range.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    /// The greatest exponent is for infinities and NaNs.
    Ieee,
    /// No infinity. The greatest magnitude is NaN.
    Finite,
    /// No infinity and one zero. The code of -0 is NaN.
    UnsignedZero,
    /// An exponent alone: no sign, no zero and no infinity. The greatest code is NaN.
    PowerOfTwo,
}

struct Format {
    mantissa_bits: u32,
    bias: i32,
    specials: Specials,
}

static VALUES: LazyLock<[[f32; 256]; Float8::ALL.len()]> =
    LazyLock::new(|| Float8::ALL.map(|kind| std::array::from_fn(|code| kind.format().value(code as u8))));

impl Float8 {
    pub const ALL: [Float8; 8] = {
        use Float8::*;
        [E4M3Fn, E5M2, E4M3, E3M4, E4M3Fnuz, E5M2Fnuz, E4M3B11Fnuz, E8M0Fnu]
    };

    /// As HLO spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::E4M3Fn => "f8e4m3fn",
            Self::E5M2 => "f8e5m2",
            Self::E4M3 => "f8e4m3",
            Self::E3M4 => "f8e3m4",
            Self::E4M3Fnuz => "f8e4m3fnuz",
            Self::E5M2Fnuz => "f8e5m2fnuz",
            Self::E4M3B11Fnuz => "f8e4m3b11fnuz",
            Self::E8M0Fnu => "f8e8m0fnu",
        }
    }

    #[inline]
    const fn format(self) -> Format {
        let (mantissa_bits, bias, specials) = match self {
            Self::E4M3Fn => (3, 7, Specials::Finite),
            Self::E5M2 => (2, 15, Specials::Ieee),
            Self::E4M3 => (3, 7, Specials::Ieee),
            Self::E3M4 => (4, 3, Specials::Ieee),
            Self::E4M3Fnuz => (3, 8, Specials::UnsignedZero),
            Self::E5M2Fnuz => (2, 16, Specials::UnsignedZero),
            Self::E4M3B11Fnuz => (3, 11, Specials::UnsignedZero),
            Self::E8M0Fnu => (0, F32_BIAS, Specials::PowerOfTwo),
        };
        Format { mantissa_bits, bias, specials }
    }

    pub fn exponent_bits(self) -> u32 {
        if self == Self::E8M0Fnu { 8 } else { 7 - self.format().mantissa_bits }
    }

    pub fn mantissa_bits(self) -> u32 {
        self.format().mantissa_bits
    }

    /// Whether it is one of the two kinds that matrix units multiply.
    pub const fn is_for_products(self) -> bool {
        matches!(self, Self::E4M3Fn | Self::E5M2)
    }

    /// The value of each code, all of which a bf16 holds exactly. A NaN keeps only its sign.
    pub fn values(self) -> &'static [f32; 256] {
        &VALUES[self as usize]
    }

    /// The code of the nearest value, with ties to even. Too large a number gives infinity, or NaN if there is none.
    #[inline]
    pub fn nearest(self, value: f32) -> u8 {
        self.format().nearest(value)
    }
}

impl Format {
    fn greatest_finite(&self) -> u8 {
        match self.specials {
            Specials::Ieee => 0x7f - (1 << self.mantissa_bits),
            Specials::Finite => 0x7e,
            Specials::UnsignedZero => 0x7f,
            Specials::PowerOfTwo => 0xfe,
        }
    }

    fn nan(&self, sign: u8) -> u8 {
        match self.specials {
            Specials::Ieee => sign | (self.greatest_finite() + 1) | 1 << (self.mantissa_bits - 1),
            Specials::Finite => sign | 0x7f,
            Specials::UnsignedZero => SIGN,
            Specials::PowerOfTwo => 0xff,
        }
    }

    fn value(&self, code: u8) -> f32 {
        let nan = f32::from_bits(QUIET_NAN);
        let magnitude = code & !SIGN;
        let (exponent, mantissa) = (i32::from(magnitude >> self.mantissa_bits), magnitude % (1 << self.mantissa_bits));
        let unsigned = match self.specials {
            Specials::PowerOfTwo | Specials::UnsignedZero if code == self.nan(0) => return nan,
            Specials::PowerOfTwo => return power_of_two(i32::from(code) - self.bias) as f32,
            Specials::Ieee if magnitude == self.greatest_finite() + 1 => f32::INFINITY,
            _ if magnitude > self.greatest_finite() => nan,
            _ => {
                let significand = mantissa + (u8::from(exponent > 0) << self.mantissa_bits);
                let last_place = exponent.max(1) - self.bias - self.mantissa_bits as i32;
                (f64::from(significand) * power_of_two(last_place)) as f32
            }
        };
        if code & SIGN == 0 { unsigned } else { -unsigned }
    }

    #[inline]
    fn nearest(&self, value: f32) -> u8 {
        let sign = if value.is_sign_negative() { SIGN } else { 0 };
        if value.is_nan() || (self.specials == Specials::PowerOfTwo && value <= 0.0) {
            return self.nan(sign);
        }
        let magnitude = self.unbounded_code(value.abs());
        match self.specials {
            Specials::Ieee => sign | magnitude.min(u32::from(self.greatest_finite()) + 1) as u8,
            _ if magnitude > self.greatest_finite().into() => self.nan(sign),
            Specials::UnsignedZero if magnitude == 0 => 0,
            _ => sign | magnitude as u8,
        }
    }

    /// The code that a number of no sign would have if the exponent had no upper end.
    #[inline]
    fn unbounded_code(&self, value: f32) -> u32 {
        let dropped = F32_MANTISSA_BITS - self.mantissa_bits;
        let half = 1 << (dropped - 1);
        if self.specials == Specials::PowerOfTwo {
            // With no mantissa there is no even neighbour, and a tie goes up. The least code is an f32 subnormal.
            return if value.to_bits() <= half { 0 } else { (value.to_bits() + half) >> dropped };
        }
        if f64::from(value) < power_of_two(1 - self.bias) {
            let in_last_places = f64::from(value) * power_of_two(self.bias - 1 + self.mantissa_bits as i32);
            return in_last_places.round_ties_even() as u32;
        }
        let rebiased = value.to_bits() - (((F32_BIAS - self.bias) as u32) << F32_MANTISSA_BITS);
        (rebiased + half - 1 + (rebiased >> dropped & 1)) >> dropped
    }
}

#[inline]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::Float8::*;
    use super::*;

    #[test]
    fn ranges_are_the_published_ones() {
        let ranges = [
            (E4M3Fn, -9, 448.0),
            (E5M2, -16, 57344.0),
            (E4M3, -9, 240.0),
            (E3M4, -6, 15.5),
            (E4M3Fnuz, -10, 240.0),
            (E5M2Fnuz, -17, 57344.0),
            (E4M3B11Fnuz, -13, 30.0),
            (E8M0Fnu, -127, 2f32.powi(127)),
        ];
        for (kind, least_exponent, greatest) in ranges {
            let positive = || kind.values().iter().copied().filter(|value| *value > 0.0 && value.is_finite());
            assert_eq!(positive().reduce(f32::min), Some(power_of_two(least_exponent) as f32), "{kind:?}");
            assert_eq!(positive().reduce(f32::max), Some(greatest), "{kind:?}");
        }
    }

    #[test]
    fn every_value_is_its_own_nearest() {
        for kind in Float8::ALL {
            for (code, &value) in (0..=u8::MAX).zip(kind.values()) {
                let nearest = kind.nearest(value);
                assert!(nearest == code || (value.is_nan() && kind.values()[usize::from(nearest)].is_nan()));
            }
        }
    }

    #[test]
    fn ties_go_to_even_and_overflow_does_not_saturate() {
        let rounded = |kind: Float8, value: f32| kind.values()[usize::from(kind.nearest(value))];
        assert_eq!([17.0, 19.0, 464.0].map(|value| rounded(E4M3Fn, value)), [16.0, 20.0, 448.0]);
        assert!(rounded(E4M3Fn, 465.0).is_nan());
        assert_eq!(rounded(E5M2, -61440.0), f32::NEG_INFINITY);
        assert_eq!((E4M3Fn.nearest(-1e-9), E4M3Fnuz.nearest(-1e-9)), (SIGN, 0));
    }
}
