//! Fourier transforms, factors and triangular systems.

use tpuc_tensor::{ElementType, Shape};

use super::{Checked, Site, same_shape};
use crate::ir::{FftKind, TriangularSolve};

impl Site<'_> {
    pub(super) fn fft(self, kind: FftKind, lengths: &[usize]) -> Checked<()> {
        let [operand] = self.arrays()?;
        require!((1..=3).contains(&lengths.len()), "fft_length must have 1 to 3 lengths, but has {}", lengths.len());
        require!(lengths.len() <= operand.rank(), "{operand} has fewer dimensions than fft_length");
        let whole = [&operand.dims[..operand.rank() - lengths.len()], lengths].concat();
        let mut half = whole.clone();
        if let Some(last @ 1..) = half.last_mut() {
            *last = *last / 2 + 1;
        }
        let (real, complex) = (Shape::new(ElementType::F32, &*whole), Shape::new(ElementType::C64, whole));
        let (takes, gives) = match kind {
            FftKind::Forward | FftKind::Inverse => (complex.clone(), complex),
            FftKind::OfReal => (real, Shape::new(ElementType::C64, half)),
            FftKind::ToReal => (Shape::new(ElementType::C64, half), real),
        };
        same_shape("the operand", operand, &takes)?;
        self.gives(&gives.into())
    }

    pub(super) fn cholesky(self) -> Checked<()> {
        let [matrices] = self.arrays()?;
        order_of(matrices)?;
        self.gives_array(matrices.element, &*matrices.dims)
    }

    pub(super) fn triangular_solve(self, solve: &TriangularSolve) -> Checked<()> {
        let [a, b] = self.arrays()?;
        let order = order_of(a)?;
        require!(b.rank() == a.rank(), "{a} and {b} must have the same rank");
        let mut needed = a.clone();
        let free = a.rank() - if solve.is_left_side { 1 } else { 2 };
        needed.dims[free] = b.dims[free];
        same_shape(&format!("for matrices of order {order}, the second operand"), b, &needed)?;
        self.gives_array(b.element, &*b.dims)
    }
}

fn order_of(matrices: &Shape) -> Checked<usize> {
    require!(matrices.element.is_inexact(), "it is not defined on {}", matrices.element);
    match matrices.dims[..] {
        [.., rows, columns] if rows == columns => Ok(rows),
        _ => Err(format!("the last two dimensions of {matrices} must make a square")),
    }
}
