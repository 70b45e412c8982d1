//! Fourier transforms of any length.
//!
//! A short transform is a product with the matrix of the roots of unity, on the MXU, at the precision of f32. A very short one
//! would leave the MXU nearly empty, and is written out as sums. A long one is split into two by Cooley and Tukey's method, and if its
//! length has no small factor, Bluestein's method makes a convolution of it. The roots are computed on the chip.

use std::f64::consts::TAU;

use itertools::Itertools;
use tpuc_frontend::ir::{BinaryOp, Dot, FftKind, Precision, UnaryOp};
use tpuc_isa::LANES;
use tpuc_tensor::ElementType::*;
use tpuc_tensor::Shape;

use super::Lowering;
use super::array::Array;
use crate::graph::map::Affine;

const LONGEST_BY_SUMS: usize = 8;
/// Up to here, a split would save less on the MXU than it adds in passes over the array.
const LONGEST_WHOLE: usize = 2 * LANES;
/// Bluestein's three transforms, of twice to four times the length, cost about as much as this matrix.
const LONGEST_BY_MATRIX: usize = 8 * LANES;

/// The sign of the roots' angles.
#[derive(Clone, Copy)]
enum Turn {
    Forward = -1,
    Inverse = 1,
}

impl Lowering<'_> {
    pub fn fft(&self, x: &Array, kind: FftKind, lengths: &[usize]) -> Array {
        let turn = if kind.is_inverse() { Turn::Inverse } else { Turn::Forward };
        let (last, length) = (x.rank() - 1, lengths[lengths.len() - 1]);
        let along_the_others =
            |x: Array| (x.rank() - lengths.len()..last).fold(x, |x, dimension| self.transformed(&x, dimension, turn));
        let result = match kind {
            FftKind::Forward | FftKind::Inverse => along_the_others(self.transformed(x, last, turn)),
            FftKind::OfReal => {
                let whole = self.transformed(&self.converted(x, C64), last, turn);
                along_the_others(self.range(&whole, last, 0, length / 2 + 1))
            }
            FftKind::ToReal => self.of_half_a_spectrum(&along_the_others(x.clone()), length),
        };
        match turn {
            Turn::Forward => result,
            Turn::Inverse => self.scaled(&result, 1.0 / lengths.iter().product::<usize>() as f32),
        }
    }

    /// The missing terms are the conjugates of some of those given, so these count twice in the real part.
    fn of_half_a_spectrum(&self, half: &Array, length: usize) -> Array {
        let last = half.rank() - 1;
        let position = self.iota(Affine::axis(last), &half.dims).value();
        let is_mirrored = self.and(self.ge(position, 1), self.lt(position, length.div_ceil(2) as u32));
        let weighted = self.scaled(half, self.add(self.convert(is_mirrored, F32), 1f32));
        let whole = self.lengthened(&weighted, last, length, Some(&self.filled(C64, 0, &[])));
        self.real_part(&self.transformed(&whole, last, Turn::Inverse))
    }

    /// Along one dimension, and not scaled.
    fn transformed(&self, x: &Array, dimension: usize, turn: Turn) -> Array {
        let length = x.dims[dimension];
        let factor_up_to = |most: usize| (2..=most.min(length - 1)).rev().find(|&factor| length.is_multiple_of(factor));
        let factor = factor_up_to(LANES).or_else(|| factor_up_to(LONGEST_BY_MATRIX));
        match factor {
            _ if length <= LONGEST_BY_SUMS => self.by_sums(x, dimension, turn),
            Some(factor) if length > LONGEST_WHOLE => self.in_two_steps(x, dimension, factor, turn),
            _ if length <= LONGEST_BY_MATRIX => self.by_matrix(x, dimension, turn),
            _ => self.by_convolution(x, dimension, turn),
        }
    }

    fn by_sums(&self, x: &Array, dimension: usize, turn: Turn) -> Array {
        let terms = (0..x.dims[dimension]).map(|at| self.range(x, dimension, at, 1)).collect_vec();
        self.concatenated(&self.butterflies(&terms, turn), dimension)
    }

    /// The transform of a list of arrays. An even number of them is halved first.
    fn butterflies(&self, terms: &[Array], turn: Turn) -> Vec<Array> {
        let length = terms.len();
        let ways = if length.is_multiple_of(2) { 2 } else { length };
        if length == 1 {
            return terms.to_vec();
        }
        let part = |start: usize| self.butterflies(&terms[start..].iter().step_by(ways).cloned().collect_vec(), turn);
        let parts = (0..ways).map(part).collect_vec();
        let sum = |at: usize| {
            let rotated = |start: usize| self.rotated(&parts[start][at % (length / ways)], start * at, length, turn);
            (1..ways).fold(rotated(0), |sum, start| self.binary_op(BinaryOp::Add, &sum, &rotated(start)))
        };
        (0..length).map(sum).collect()
    }

    /// `x` times a power of the root of unity of this order. Quarter turns are exact.
    fn rotated(&self, x: &Array, power: usize, order: usize, turn: Turn) -> Array {
        let power = (power as i64 * turn as i64).rem_euclid(order as i64) as usize;
        if (4 * power).is_multiple_of(order) {
            let quarter_turn = |x: Array| x.with(C64, [self.unary(UnaryOp::Negate, x.planes[1]), x.planes[0]]);
            return (0..4 * power / order).fold(x.clone(), |x, _| quarter_turn(x));
        }
        let (sine, cosine) = libm::sincos(TAU * power as f64 / order as f64);
        let root = self.filled(C64, F32.nearest_bits(cosine) | F32.nearest_bits(sine) << 32, &x.dims);
        self.binary_op(BinaryOp::Multiply, x, &root)
    }

    fn by_matrix(&self, x: &Array, dimension: usize, turn: Turn) -> Array {
        let (length, last) = (x.dims[dimension], x.rank() - 1);
        let matrix = self.roots([0, 1], &[length, length], length, turn);
        let mut dims = x.dims.to_vec();
        dims[dimension..].rotate_left(1);
        let dot = Dot::over(dimension, 0, 0, Precision::Highest);
        let product = self.product(x, &matrix, &Shape::new(C64, dims), |a, b, shape| self.dot(&dot, &a, &b, shape));
        self.arranged(&product, &(0..dimension).chain([last]).chain(dimension..last).collect_vec())
    }

    /// The dimension is read as a matrix with rows of `width`, and written as its transpose.
    fn in_two_steps(&self, x: &Array, dimension: usize, width: usize, turn: Turn) -> Array {
        let length = x.dims[dimension];
        let sides = [length / width, width];
        let matrix = self.reshaped(x, &[&x.dims[..dimension], &sides, &x.dims[dimension + 1..]].concat());
        let twiddles =
            self.broadcast(&self.roots([0, 1], &sides, length, turn), &[dimension, dimension + 1], &matrix.dims);
        let columns = self.binary_op(BinaryOp::Multiply, &self.transformed(&matrix, dimension, turn), &twiddles);
        let mut order = (0..matrix.rank()).collect_vec();
        order.swap(dimension, dimension + 1);
        self.reshaped(&self.arranged(&self.transformed(&columns, dimension + 1, turn), &order), &x.dims)
    }

    /// As `2 j k = j² + k² - (k - j)²`, a transform is a convolution with a chirp, between two multiplications by its conjugate.
    fn by_convolution(&self, x: &Array, dimension: usize, turn: Turn) -> Array {
        let length = x.dims[dimension];
        let padded = (2 * length - 1).next_power_of_two();
        let times = |x: &Array, vector: &Array| {
            self.binary_op(BinaryOp::Multiply, x, &self.broadcast(vector, &[dimension], &x.dims))
        };
        let chirp = self.roots([0, 0], &[length], 2 * length, turn);
        let zero = self.filled(C64, 0, &[]);
        let ahead = self.lengthened(&self.conjugate(&chirp), 0, padded - (length - 1), Some(&zero));
        let behind = self.reversed(&self.range(&self.conjugate(&chirp), 0, 1, length - 1), &[0]);
        let kernel = self.transformed(&self.concatenated(&[ahead, behind], 0), 0, Turn::Forward);

        let signal = self.lengthened(&times(x, &chirp), dimension, padded, Some(&zero));
        let spectrum =
            times(&self.transformed(&signal, dimension, Turn::Forward), &self.scaled(&kernel, 1.0 / padded as f32));
        times(&self.range(&self.transformed(&spectrum, dimension, Turn::Inverse), dimension, 0, length), &chirp)
    }

    /// The root of unity of this order, to the power of the product of the positions along two axes.
    fn roots(&self, axes: [usize; 2], dims: &[usize], order: usize, turn: Turn) -> Array {
        let bound = dims[axes[0]] * dims[axes[1]];
        let ty = if i32::try_from(bound).is_ok() { S32 } else { S64 };
        let [first, second] = axes.map(|axis| self.converted(&self.iota(Affine::axis(axis), dims), ty));
        let mut power = self.binary_op(BinaryOp::Multiply, &first, &second);
        if bound > order {
            power = self.binary_op(BinaryOp::Remainder, &power, &self.filled(ty, order as u64, dims));
        }
        // The nearer an angle is to 0, the less its rounding matters.
        let power = self.converted(&power, S32).value();
        let nearest = self.select(self.ge(power, order.div_ceil(2) as u32), self.sub(power, order as u32), power);
        let angle = self.mul(self.convert(nearest, F32), (f64::from(turn as i32) * TAU / order as f64) as f32);
        first.with(C64, [UnaryOp::Cosine, UnaryOp::Sine].map(|op| self.unary(op, angle)))
    }
}
