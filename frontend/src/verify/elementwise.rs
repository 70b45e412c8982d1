//! Operations that make each element on its own.

use tpuc_tensor::{ElementType, Shape};

use super::{Checked, Site, alike, distinct_axes, same_shape};
use crate::ir::{BinaryOp, ComputationId, RngAlgorithm, Type, UnaryOp};

impl UnaryOp {
    /// Whether the operation is defined on this element type.
    pub fn accepts(self, element: ElementType) -> bool {
        match self {
            Self::Abs | Self::Negate | Self::Sign => element != ElementType::Pred,
            Self::CountLeadingZeros | Self::Popcnt => element.is_integer(),
            Self::Not => !element.is_inexact(),
            Self::Exponential | Self::Exp2 | Self::ExponentialMinusOne | Self::Logistic => element.is_inexact(),
            Self::Log | Self::Log2 | Self::LogPlusOne | Self::Sqrt | Self::Rsqrt | Self::Cbrt => element.is_inexact(),
            Self::Sine | Self::Cosine | Self::Tan | Self::Sinh | Self::Cosh | Self::Tanh => element.is_inexact(),
            _ => element.is_float(),
        }
    }
}

impl BinaryOp {
    /// Whether the operation is defined on this element type.
    pub fn accepts(self, element: ElementType) -> bool {
        match self {
            Self::Add | Self::Multiply | Self::Maximum | Self::Minimum => true,
            Self::Subtract | Self::Divide | Self::Power => element != ElementType::Pred,
            Self::Remainder => element.is_integer() || element.is_float(),
            Self::And | Self::Or | Self::Xor => !element.is_inexact(),
            Self::ShiftLeft | Self::ShiftRightArithmetic | Self::ShiftRightLogical => element.is_integer(),
            Self::Atan2 => element.is_inexact(),
        }
    }
}

impl Site<'_> {
    pub(super) fn iota(self, dimension: usize) -> Checked<()> {
        let [] = self.arrays()?;
        distinct_axes("iota_dimension", &[dimension], self.stated()?.rank())
    }

    pub(super) fn unary(self, op: UnaryOp) -> Checked<()> {
        let [operand] = self.arrays()?;
        require!(op.accepts(operand.element), "it is not defined on {}", operand.element);
        let element = match (op, operand.element) {
            (UnaryOp::IsFinite, _) => ElementType::Pred,
            (UnaryOp::Abs, ElementType::C64) => ElementType::F32,
            (_, element) => element,
        };
        self.gives_array(element, &*operand.dims)
    }

    pub(super) fn complex(self) -> Checked<()> {
        let [real, imaginary] = self.arrays()?;
        same_shape("the real part", real, &real.with_element(ElementType::F32))?;
        same_shape("the imaginary part", imaginary, real)?;
        self.gives_array(ElementType::C64, &*real.dims)
    }

    pub(super) fn complex_part(self) -> Checked<()> {
        let [operand] = self.arrays()?;
        require!(operand.element.is_inexact(), "it is not defined on {}", operand.element);
        self.gives_array(if operand.element.is_float() { operand.element } else { ElementType::F32 }, &*operand.dims)
    }

    pub(super) fn binary(self, op: BinaryOp) -> Checked<()> {
        let [lhs, rhs] = self.arrays()?;
        same_shape("the second operand", rhs, lhs)?;
        require!(op.accepts(lhs.element), "it is not defined on {}", lhs.element);
        self.gives_array(lhs.element, &*lhs.dims)
    }

    pub(super) fn compare(self, total_order: bool) -> Checked<()> {
        let [lhs, rhs] = self.arrays()?;
        same_shape("the second operand", rhs, lhs)?;
        require!(!total_order || lhs.element.is_float(), "TOTALORDER is not defined on {}", lhs.element);
        self.gives_array(ElementType::Pred, &*lhs.dims)
    }

    pub(super) fn select(self) -> Checked<()> {
        let [predicate, on_true, on_false] = self.arrays()?;
        same_shape("the third operand", on_false, on_true)?;
        scalar_or_same("the predicate", predicate, &on_true.with_element(ElementType::Pred))?;
        self.gives_array(on_true.element, &*on_true.dims)
    }

    pub(super) fn clamp(self) -> Checked<()> {
        let [min, operand, max] = self.arrays()?;
        scalar_or_same("the lower bound", min, operand)?;
        scalar_or_same("the upper bound", max, operand)?;
        self.gives_array(operand.element, &*operand.dims)
    }

    pub(super) fn fma(self) -> Checked<()> {
        let [a, b, c] = self.arrays()?;
        same_shape("the second operand", b, a)?;
        same_shape("the third operand", c, a)?;
        require!(a.element.is_float(), "it is not defined on {}", a.element);
        self.gives_array(a.element, &*a.dims)
    }

    pub(super) fn convert(self) -> Checked<()> {
        let [operand] = self.arrays()?;
        self.gives_array(self.stated()?.element, &*operand.dims)
    }

    pub(super) fn bitcast_convert(self) -> Checked<()> {
        let [operand] = self.arrays()?;
        let (from, to) = (operand.element, self.stated()?.element);
        require!((from == ElementType::Pred) == (to == ElementType::Pred), "the bits of {from} cannot be read as {to}");
        let mut dims = operand.dims.clone();
        if from.bits() > to.bits() {
            dims.push((from.bits() / to.bits()) as usize);
        } else if from.bits() < to.bits() {
            let parts = (to.bits() / from.bits()) as usize;
            require!(dims.pop() == Some(parts), "the last dimension of {operand} must be {parts} to make {to}");
        }
        self.gives_array(to, dims)
    }

    pub(super) fn reduce_precision(self, exponent_bits: u32) -> Checked<()> {
        let [operand] = self.arrays()?;
        require!(operand.element.is_float(), "it is not defined on {}", operand.element);
        require!(exponent_bits >= 1, "exponent_bits must be at least 1");
        self.gives_array(operand.element, &*operand.dims)
    }

    pub(super) fn map(self, computation: ComputationId) -> Checked<()> {
        let (first, elements) = alike(&self.all_arrays()?)?;
        let element = self.stated()?.element;
        self.scalar_signature(computation, &elements, &[element])?;
        self.gives_array(element, &*first.dims)
    }

    pub(super) fn rng_bit_generator(self, algorithm: RngAlgorithm) -> Checked<()> {
        let [state] = self.arrays()?;
        let words = if algorithm != RngAlgorithm::ThreeFry && state.dims == [3] { 3 } else { 2 };
        same_shape("the state", state, &Shape::new(ElementType::U64, [words]))?;
        let bits = self.instruction.ty.arrays().pop().ok_or("the result must be a tuple of the state and the bits")?;
        require!(bits.shape.element.is_unsigned(), "the bits must be unsigned integers, but are {}", bits.shape);
        self.gives(&Type::Tuple(vec![state.clone().into(), bits.shape.clone().into()]))
    }
}

fn scalar_or_same(what: &str, found: &Shape, needed: &Shape) -> Checked<()> {
    if *found == Shape::scalar(needed.element) { Ok(()) } else { same_shape(what, found, needed) }
}
