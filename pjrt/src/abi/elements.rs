//! PJRT's numbers for the types of elements.

use tpuc::Shape;

use crate::error::{Code, Result};

/// In order of their numbers, from 1.
const NAMES: [&str; 33] = [
    "pred",
    "s8",
    "s16",
    "s32",
    "s64",
    "u8",
    "u16",
    "u32",
    "u64",
    "f16",
    "f32",
    "f64",
    "bf16",
    "c64",
    "c128",
    "f8e5m2",
    "f8e4m3fn",
    "f8e4m3b11fnuz",
    "f8e5m2fnuz",
    "f8e4m3fnuz",
    "s4",
    "u4",
    "token",
    "s2",
    "u2",
    "f8e4m3",
    "f8e3m4",
    "f8e8m0fnu",
    "f4e2m1fn",
    "s1",
    "u1",
    "f6e2m3fn",
    "f6e3m2fn",
];

pub fn number_of(name: &str) -> i32 {
    NAMES.iter().position(|&other| other == name).map_or(0, |index| index as i32 + 1)
}

/// To a program, a token is an array with no elements.
pub fn shape(number: i32, dims: &[i64]) -> Result<Shape> {
    let name = usize::try_from(number - 1).ok().and_then(|index| NAMES.get(index)).copied().unwrap_or("unknown");
    let dims: Vec<usize> = dims.iter().map(|&size| size as usize).collect();
    match name {
        "token" => Ok(Shape::new("pred", [0])?),
        "f64" | "c128" => Err(Code::InvalidArgument.because(format!(
            "the type {name} is not supported, as TPUs have no f64: leave `jax_enable_x64` off, or convert to 32 bits"
        ))),
        _ => Ok(Shape::new(name, dims)?),
    }
}
