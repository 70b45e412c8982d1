//! The types that a tensor's elements can have.

use std::fmt;

use half::{bf16, f16};

use crate::Float8;

/// The type of a tensor's elements. A `Pred` is stored as one byte, 0 or 1, and a 4-bit integer in the low half of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ElementType {
    Pred,
    S4,
    S8,
    S16,
    S32,
    S64,
    U4,
    U8,
    U16,
    U32,
    U64,
    F8(Float8),
    F16,
    Bf16,
    F32,
    /// A complex number of two f32, the real part in the low bits.
    C64,
}

impl ElementType {
    pub const ALL: [Self; 23] = {
        use ElementType::*;
        let [a, b, c, d, e, f, g, h] = Float8::ALL;
        [
            Pred,
            S4,
            S8,
            S16,
            S32,
            S64,
            U4,
            U8,
            U16,
            U32,
            U64,
            F8(a),
            F8(b),
            F8(c),
            F8(d),
            F8(e),
            F8(f),
            F8(g),
            F8(h),
            F16,
            Bf16,
            F32,
            C64,
        ]
    };

    /// The name as HLO spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Pred => "pred",
            Self::S4 => "s4",
            Self::S8 => "s8",
            Self::S16 => "s16",
            Self::S32 => "s32",
            Self::S64 => "s64",
            Self::U4 => "u4",
            Self::U8 => "u8",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
            Self::F8(kind) => kind.name(),
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::C64 => "c64",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|element| element.name() == name)
    }

    /// The bytes that one element takes in a tensor.
    pub const fn bytes(self) -> usize {
        match self {
            Self::Pred | Self::S4 | Self::U4 | Self::S8 | Self::U8 | Self::F8(_) => 1,
            Self::S16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::S32 | Self::U32 | Self::F32 => 4,
            Self::S64 | Self::U64 | Self::C64 => 8,
        }
    }

    /// The bits that one element takes on a device: 8 for `Pred`.
    pub const fn bits(self) -> u32 {
        if matches!(self, Self::S4 | Self::U4) { 4 } else { self.bytes() as u32 * 8 }
    }

    /// How many elements fit in a 32-bit word: 0 for a wider type.
    pub const fn per_word(self) -> usize {
        (u32::BITS / self.bits()) as usize
    }

    /// The whole bytes that so many elements fill on a device.
    pub const fn packed_bytes(self, count: u64) -> u64 {
        count.saturating_mul(self.bits() as u64) / 8
    }

    /// Ones in the low [`Self::bits`] places.
    pub const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// Whether this is a real float. `C64` is not.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F8(_) | Self::F16 | Self::Bf16 | Self::F32)
    }

    /// Whether its arithmetic rounds.
    pub const fn is_inexact(self) -> bool {
        self.is_float() || matches!(self, Self::C64)
    }

    /// Whether this is a signed integer. Floats are not.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::S4 | Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    /// Whether this is an unsigned integer. `Pred` is not.
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U4 | Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    pub const fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// The number that an element with these bits stands for. Integers beyond 2^53 are rounded, and a complex
    /// number gives its real part.
    #[inline]
    pub fn to_f64(self, bits: u64) -> f64 {
        match self {
            Self::F8(kind) => kind.values()[bits as u8 as usize].into(),
            Self::F16 => f16::from_bits(bits as u16).to_f32().into(),
            Self::Bf16 => bf16::from_bits(bits as u16).to_f32().into(),
            Self::F32 | Self::C64 => f32::from_bits(bits as u32).into(),
            _ => self.to_integer(bits) as f64,
        }
    }

    /// The value of an integer or `Pred` element with these bits.
    #[inline]
    pub const fn to_integer(self, bits: u64) -> i128 {
        let unused = 64 - self.bits();
        if self.is_signed() { ((bits << unused) as i64 >> unused) as i128 } else { (bits << unused >> unused) as i128 }
    }

    /// The bits of the element nearest to `value`. Integers truncate and saturate, with NaN giving 0.
    #[inline]
    pub fn nearest_bits(self, value: f64) -> u64 {
        match self {
            Self::Pred => (value != 0.0).into(),
            Self::S4 => ((value as i8).clamp(-8, 7) as u8 & 0xf).into(),
            Self::S8 => (value as i8 as u8).into(),
            Self::S16 => (value as i16 as u16).into(),
            Self::S32 => (value as i32 as u32).into(),
            Self::S64 => value as i64 as u64,
            Self::U4 => (value as u8).min(15).into(),
            Self::U8 => (value as u8).into(),
            Self::U16 => (value as u16).into(),
            Self::U32 => (value as u32).into(),
            Self::U64 => value as u64,
            Self::F8(kind) => kind.nearest(round_to_odd(value)).into(),
            Self::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
            Self::Bf16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
            Self::F32 | Self::C64 => (value as f32).to_bits().into(),
        }
    }
}

/// Narrows to f32 and marks an inexact result in the lowest bit, so that a second narrowing rounds only once.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A Rust number that a tensor's elements of the same size can be viewed as.
pub trait Native: bytemuck::Pod + Send + Sync {}

impl<T: bytemuck::Pod + Send + Sync> Native for T {}
