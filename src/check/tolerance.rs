//! How far a simulated result may lie from the evaluator's.

use tpuc_frontend::Module;
use tpuc_frontend::ir::{Computation, Instruction, Op};
use tpuc_tensor::{ElementType, Tensor};

use super::CheckOptions;
use crate::Precision;
use crate::text::{element, grouped};

// Each is some tens of roundings at the precision that it stands for, since errors build up through a model. For
// fp8 it is one step of the coarsest kind that has a mantissa.
const FP8: f64 = 0.3;
const BF16: f64 = 0.1;
const F16: f64 = 0.02;
const THREE_PASSES: f64 = 1e-3;
const F32: f64 = 2e-4;

/// The share of an intermediate array's integers that may differ, as a mask does where two floats nearly tie.
const FLIPPED_SHARE: f64 = 0.02;

/// A float of this size is taken for what a mask fills in, such as -1e30, and not for data.
const LEAST_MASK_FILL: f64 = 1e29;

pub struct Tolerance {
    /// Zero for a module without floats.
    pub relative: f64,
}

#[derive(Default)]
pub struct Difference {
    /// The number of elements that are beyond the tolerance.
    pub wrong: usize,
    pub worst_error: f64,
    worst_index: usize,
}

impl Tolerance {
    pub fn of(module: &Module, options: &CheckOptions) -> Self {
        let least_precision = options.compile.matmul_precision;
        let each = module.computations.values().flat_map(|computation| {
            computation.instructions.values().map(move |instruction| needed(computation, instruction, least_precision))
        });
        Self { relative: options.tolerance.unwrap_or_else(|| each.fold(0.0, f64::max)) }
    }

    /// Integers must be equal, and NaNs and infinities must be in the same places.
    pub fn compare(&self, found: &Tensor, expected: &Tensor) -> Difference {
        let (found_parts, expected_parts) = (found.in_parts(), expected.in_parts());
        let parts = if expected.shape().element == ElementType::C64 { 2 } else { 1 };
        let scale = finite_rms(&expected_parts);
        let error_of = |part: usize| float_error(found_parts.f64_at(part), expected_parts.f64_at(part), scale);
        let mut difference = Difference::default();
        for index in (0..expected.shape().element_count()).filter(|&at| found.bits_at(at) != expected.bits_at(at)) {
            let error = if expected.shape().element.is_inexact() {
                (parts * index..parts * (index + 1)).map(error_of).fold(0.0, f64::max)
            } else {
                f64::INFINITY
            };
            difference.wrong += usize::from(error > self.relative);
            if error > difference.worst_error {
                (difference.worst_error, difference.worst_index) = (error, index);
            }
        }
        difference
    }

    /// Judges a value from the middle of a program.
    pub fn has_diverged(&self, found: &Tensor, expected: &Tensor) -> bool {
        let may_flip = self.relative > 0.0 && !expected.shape().element.is_inexact();
        let allowed = if may_flip { FLIPPED_SHARE * expected.shape().element_count() as f64 } else { 0.0 };
        self.compare(found, expected).wrong as f64 > allowed
    }
}

impl Difference {
    pub fn describe(&self, found: &Tensor, expected: &Tensor) -> String {
        let (shape, worst) = (expected.shape(), self.worst_index);
        let position: Vec<usize> =
            shape.strides().iter().zip(&shape.dims).map(|(stride, dim)| worst / stride % dim).collect();
        format!(
            "{} of {} elements are wrong, and at {position:?} it is {} in place of {}",
            grouped(self.wrong as u64),
            grouped(shape.element_count() as u64),
            element(found, worst),
            element(expected, worst)
        )
    }
}

/// The tolerance that one instruction's rounding calls for.
fn needed(computation: &Computation, instruction: &Instruction, least_precision: Precision) -> f64 {
    let precision = match &instruction.op {
        Op::Dot(dot) => Some(dot.precision),
        Op::RaggedDot(ragged) => Some(ragged.dot.precision),
        Op::Convolution(convolution) => Some(convolution.precision),
        _ => None,
    };
    let is_float = |&operand| computation[operand].ty.shape().is_some_and(|shape| shape.element.is_inexact());
    let of_passes = match precision.filter(|_| instruction.operands.iter().any(is_float)) {
        Some(precision) => match precision.max(least_precision) {
            Precision::Default => BF16,
            Precision::High => THREE_PASSES,
            Precision::Highest => F32,
        },
        None => 0.0,
    };
    let of_type = match instruction.ty.shape().map(|shape| shape.element) {
        Some(ElementType::F8(_)) if matches!(instruction.op, Op::Parameter(_) | Op::Constant(_)) => 0.0,
        Some(ElementType::F8(_)) => FP8,
        Some(ElementType::Bf16) => BF16,
        Some(ElementType::F16) => F16,
        Some(ElementType::F32 | ElementType::C64) => F32,
        _ => 0.0,
    };
    of_type.max(of_passes)
}

/// As a share of the expected magnitude plus `scale`, so that an element near 0 is not held to its own tiny size.
fn float_error(found: f64, expected: f64, scale: f64) -> f64 {
    // The machine flushes subnormals.
    let negligible = (found - expected).abs() < f32::MIN_POSITIVE.into();
    if found == expected || negligible || found.is_nan() && expected.is_nan() {
        0.0
    } else if found.is_finite() && expected.is_finite() {
        (found - expected).abs() / (expected.abs() + scale)
    } else {
        f64::INFINITY
    }
}

/// Leaves out the huge values that masks fill in, beside which any error would look small.
fn finite_rms(tensor: &Tensor) -> f64 {
    let values = (0..tensor.shape().element_count()).map(|at| tensor.f64_at(at));
    let values = values.filter(|value| value.abs() < LEAST_MASK_FILL);
    let (squares, count) = values.fold((0.0, 0usize), |(squares, count), value| (squares + value * value, count + 1));
    (squares / count.max(1) as f64).sqrt()
}
