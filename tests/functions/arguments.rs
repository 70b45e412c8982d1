//! The arguments of the sweeps. None is subnormal, since the machine takes those as zero.

use std::f64::consts::{FRAC_PI_2, LN_2};

pub const SPECIAL: [f32; 17] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -0.5,
    2.0,
    -2.0,
    3.0,
    -3.0,
    17.0,
    f32::MAX,
    f32::MIN,
    f32::MIN_POSITIVE,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::NAN,
];

/// A linear congruential generator, so that every run has the same arguments.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 32) as u32
    }

    pub fn between(&mut self, low: f64, high: f64) -> f32 {
        (low + (high - low) * f64::from(self.bits()) / f64::from(u32::MAX)) as f32
    }

    /// With either sign, and every exponent equally often.
    pub fn normal_number(&mut self) -> f32 {
        let number = f32::from_bits(self.bits());
        if number.is_normal() { number } else { self.normal_number() }
    }
}

/// Every exponent; the ranges in which the functions bend; and the neighbours of their zeros, poles and limits.
pub fn of_one() -> Vec<f32> {
    let mut random = Random(1);
    let mut arguments = SPECIAL.to_vec();
    arguments.extend((0..1 << 18).map(|_| random.normal_number()));
    for reach in [1.0, 5.0, 130.0] {
        arguments.extend((0..1 << 17).map(|_| random.between(-reach, reach)));
    }
    let powers_of_two = (-125..128).map(|exponent| 2f64.powi(exponent));
    let quarter_turns = (1..2000).map(|quarters| f64::from(quarters) * FRAC_PI_2);
    let ends_of_exp = [126.0, 127.0, 128.0, 129.0].map(|exponent| exponent * LN_2);
    // No f32 is nearer to a multiple of a quarter turn.
    let hardest_angle = 16_367_173.0 * 2f64.powi(72);
    for centre in powers_of_two.chain(quarter_turns).chain(ends_of_exp).chain([hardest_angle]) {
        let neighbours = (-16..=16).map(|step| f32::from_bits((centre as f32).to_bits().wrapping_add_signed(step)));
        arguments.extend(neighbours.flat_map(|neighbour| [neighbour, -neighbour]));
    }
    arguments
}

/// Each pair of special values, and then pairs of every exponent and of like size.
pub fn of_two() -> Vec<(f32, f32)> {
    let mut random = Random(2);
    let mut pairs: Vec<(f32, f32)> = SPECIAL.iter().flat_map(|&x| SPECIAL.map(|y| (x, y))).collect();
    pairs.extend((0..1 << 18).map(|_| (random.normal_number(), random.normal_number())));
    pairs.extend((0..1 << 18).map(|_| (random.between(-4.0, 4.0), random.between(-4.0, 4.0))));
    pairs
}

/// As [`of_two`], and pairs whose powers cover the range of f32, with bases of every size and bases near 1.
pub fn of_powers() -> Vec<(f32, f32)> {
    let mut random = Random(3);
    let mut pairs = of_two();
    for _ in 0..1 << 17 {
        for base in [random.normal_number().abs(), random.between(0.5, 2.0), random.between(0.9999, 1.0001)] {
            pairs.push((base, random.between(-130.0, 130.0) / base.log2()));
        }
        pairs.push((random.between(-9.0, 9.0), random.between(-40.0, 40.0).round()));
        pairs.push((random.between(1.0, 1.1), 15.0));
    }
    pairs
}
