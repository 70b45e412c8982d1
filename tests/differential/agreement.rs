//! How closely two correct implementations must agree on a result.

use std::fmt;

use tpuc_tensor::{ElementType, Tensor};

/// From the closest to the loosest. Integers always agree in every bit.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Agreement {
    /// Even a NaN's sign is fixed, so the value may be sorted in total order or read as an integer.
    Bits,
    /// The same number, and the same sign of zero.
    Signs,
    /// The same number.
    Value,
    Near {
        relative: f64,
        absolute: f64,
    },
}

impl Agreement {
    /// What one inexact operation may be off by: 1e-5 and one step of its type.
    pub fn one_operation(element: ElementType) -> Self {
        let (relative, absolute) = match element {
            ElementType::Bf16 => (1.0 / 128.0, 2e-38),
            ElementType::F16 => (1.0 / 1024.0, 6e-8),
            _ => (1.02e-5, 2e-38),
        };
        Self::Near { relative, absolute }
    }

    /// The closest agreement that allows all that either does.
    pub fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Near { relative: r, absolute: a }, Self::Near { relative, absolute }) => {
                Self::Near { relative: relative.max(r), absolute: absolute.max(a) }
            }
            _ if self < other => other,
            _ => self,
        }
    }

    pub fn parse(text: &str) -> Self {
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["bits"] => Self::Bits,
            ["signs"] => Self::Signs,
            ["value"] => Self::Value,
            ["near", relative, absolute] => {
                Self::Near { relative: relative.parse().unwrap(), absolute: absolute.parse().unwrap() }
            }
            _ => panic!("unknown agreement: {text}"),
        }
    }

    pub fn check(self, got: &Tensor, want: &Tensor) -> Result<(), String> {
        if got.shape() != want.shape() {
            return Err(format!("got {}, expected {}", got.shape(), want.shape()));
        }
        let (element, count) = (want.shape().element, want.shape().element_count());
        let mut wrong = (0..count).filter(|&index| !self.allows(element, got.bits_at(index), want.bits_at(index)));
        let Some(first) = wrong.next() else { return Ok(()) };
        let show = |tensor: &Tensor| format!("{:?} ({:#x})", tensor.f64_at(first), tensor.bits_at(first));
        let (wrong, shape) = (wrong.count() + 1, want.shape());
        Err(format!("{wrong} wrong in {shape} ({self}); at {first} got {}, expected {}", show(got), show(want)))
    }

    fn allows(self, element: ElementType, got_bits: u64, want_bits: u64) -> bool {
        let (got, want) = (element.to_f64(got_bits), element.to_f64(want_bits));
        match self {
            _ if got_bits == want_bits => true,
            _ if element == ElementType::C64 => [0, 32].into_iter().all(|shift| {
                self.allows(ElementType::F32, got_bits >> shift & 0xffff_ffff, want_bits >> shift & 0xffff_ffff)
            }),
            _ if !element.is_float() => false,
            Self::Bits => false,
            _ if got.is_nan() || want.is_nan() => got.is_nan() && want.is_nan(),
            Self::Signs => false,
            Self::Value => got == want,
            Self::Near { relative, absolute } => {
                // Next to the largest number, a small error may fall on either side of overflow.
                let largest = element.to_f64(element.nearest_bits(f64::INFINITY) - 1);
                let (got, want) = (got.clamp(-largest, largest), want.clamp(-largest, largest));
                (got - want).abs() <= relative * want.abs() + absolute
            }
        }
    }
}

impl fmt::Display for Agreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bits => f.write_str("bits"),
            Self::Signs => f.write_str("signs"),
            Self::Value => f.write_str("value"),
            Self::Near { relative, absolute } => write!(f, "near {relative:e} {absolute:e}"),
        }
    }
}

#[test]
fn each_agreement_allows_just_what_it_says() {
    let near = Agreement::Near { relative: 0.01, absolute: 0.0 };
    let allowed = |got: f32, want: f32| {
        let all = [Agreement::Bits, Agreement::Signs, Agreement::Value, near];
        all.map(|agreement| agreement.allows(ElementType::F32, got.to_bits().into(), want.to_bits().into()))
    };
    assert_eq!(allowed(-f32::NAN, f32::NAN), [false, true, true, true]);
    assert_eq!(allowed(-0.0, 0.0), [false, false, true, true]);
    assert_eq!(allowed(1.005, 1.0), [false, false, false, true]);
    for (got, want) in [(1.02, 1.0), (f32::NAN, 1.0), (1.0, f32::INFINITY), (f32::NEG_INFINITY, f32::INFINITY)] {
        assert_eq!(allowed(got, want), [false; 4]);
    }
    assert!(!near.allows(ElementType::S32, 1001, 1000));
}
