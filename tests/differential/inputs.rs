//! Inputs for a case that states none. A parameter's name says what it holds, so the HLO alone is the whole case.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use tpuc_tensor::{ElementType, Shape, Tensor};

/// The largest size of a `whole` input.
pub const WHOLE_BOUND: u64 = 3;

/// | Name starts with | Values |
/// |---|---|
/// | `whole` | whole numbers from -3 to 3 |
/// | `real` | evenly spread from -4 to 4 |
/// | `positive` | evenly spread from 0.25 to 4.25 |
/// | `logit` | evenly spread about 0, as far as 1, 10, 100, 1,000 or 10,000 in each row |
/// | `vast` | within 2% of the largest f32 or its negative, and often just that |
/// | `padding` | for a pred: each row is false up to some position, which may be either end |
/// | `length` | for a pred: each row is true up to some position, which may be either end |
/// | `indexN` | mostly 0 to N, some just outside, and a few at the ends of the type |
/// | anything else | all sorts, with NaN, infinities, -0, ties and the ends of the type; no subnormals |
pub fn input(name: &str, shape: &Shape) -> Tensor {
    let mut random = seeded(name.as_bytes());
    let (element, recipe) = (shape.element, name.split('.').next().unwrap_or_default());
    let limit = recipe.strip_prefix("index").map(|limit| limit.parse::<u64>().expect("a number after `index`"));
    let width = shape.dims.last().copied().unwrap_or(1);
    let mut of_row = 0;
    Tensor::from_bits(shape.clone(), |index| {
        if index % width == 0 && matches!(recipe, "logit" | "padding" | "length") {
            of_row = random.next_u32() as usize;
        }
        let (kind, bits) = (random.next_u32() % 16, random.next_u64());
        let fraction = (bits >> 52) as f64 / 4096.0;
        match (recipe, limit) {
            ("padding", _) => u64::from(index % width >= padded_length(of_row, width)),
            ("length", _) => u64::from(index % width < padded_length(of_row, width)),
            _ if element == ElementType::Pred => bits & 1,
            ("whole", _) if element.is_float() => element.nearest_bits((bits % 7) as f64 - WHOLE_BOUND as f64),
            ("whole", _) => (bits % 7).wrapping_sub(WHOLE_BOUND),
            ("real", _) => element.nearest_bits(8.0 * fraction - 4.0),
            ("positive", _) => element.nearest_bits(4.0 * fraction + 0.25),
            ("logit", _) => element.nearest_bits((2.0 * fraction - 1.0) * 10f64.powi((of_row % 5) as i32)),
            ("vast", _) => element.nearest_bits(vast_float(kind, fraction)),
            (_, Some(_)) if kind == 0 => extreme_integer(element, bits),
            (_, Some(limit)) if kind < 4 => (bits % (limit + 5)).wrapping_sub(2),
            (_, Some(limit)) => bits % (limit + 1),
            _ if element.is_float() => element.nearest_bits(any_float(kind, bits, fraction)),
            _ if kind < 3 => extreme_integer(element, bits),
            _ if kind < 9 => (bits % 80).wrapping_sub(10),
            _ => bits >> (bits % 64 * u64::from(kind % 2)),
        }
    })
}

pub fn seeded(seed: &[u8]) -> TestRng {
    let mut key = [0u8; 32];
    seed.iter().enumerate().for_each(|(index, byte)| key[index % 32] ^= byte);
    TestRng::from_seed(RngAlgorithm::ChaCha, &key)
}

fn padded_length(choice: usize, width: usize) -> usize {
    match choice % 8 {
        0 => 0,
        1 => width,
        _ => choice / 8 % width,
    }
}

fn vast_float(kind: u32, fraction: f64) -> f64 {
    let sign = if kind.is_multiple_of(2) { 1.0 } else { -1.0 };
    let shortfall = if kind < 4 { 0.0 } else { fraction / 50.0 };
    sign * f64::from(f32::MAX) * (1.0 - shortfall)
}

fn extreme_integer(element: ElementType, bits: u64) -> u64 {
    let top = 1u64 << (element.bits() - 1);
    [0, 1, u64::MAX, top, top - 1, top + 1, 1 << (element.bits() / 2)][(bits % 7) as usize]
}

fn any_float(kind: u32, bits: u64, fraction: f64) -> f64 {
    let sign = if bits & 1 == 0 { 1.0 } else { -1.0 };
    match kind {
        0 => [f64::NAN, f64::INFINITY, f64::NEG_INFINITY][(bits % 3) as usize],
        1 => sign * 0.0,
        2..6 => sign * (bits / 2 % 12) as f64 / 2.0,
        _ => {
            sign * (1.0 + fraction + (bits >> 8 & 0xfff) as f64 / 16_777_216.0) * 2f64.powi((bits / 2 % 20) as i32 - 10)
        }
    }
}
