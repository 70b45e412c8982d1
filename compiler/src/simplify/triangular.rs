//! Cholesky factors and triangular systems, real or complex.
//!
//! A matrix is halved until its blocks on the diagonal are one tile wide. Such a block is factored and inverted by a loop over its
//! columns, on the vector unit. All the rest is products of blocks, on the MXU, at the precision of f32.

use itertools::Itertools;
use tpuc_frontend::ir::{BinaryOp, Dot, Precision, Transposition, TriangularSolve, UnaryOp};
use tpuc_isa::LANES;
use tpuc_tensor::ElementType::*;
use tpuc_tensor::Shape;

use super::Lowering;
use super::array::{Array, each};
use crate::Error;
use crate::graph::Value;
use crate::graph::map::Affine;

/// A lower triangular matrix, in the form in which systems are solved with it.
enum Triangle {
    Block { inverse: Array },
    Halves { first: Box<Triangle>, below: Array, second: Box<Triangle> },
}

/// The dimensions of the rows and the columns.
fn matrix_axes(x: &Array) -> (usize, usize) {
    (x.rank() - 2, x.rank() - 1)
}

fn order_of(x: &Array) -> usize {
    x.dims[x.rank() - 1]
}

impl Lowering<'_> {
    pub fn cholesky(&self, x: &Array, is_lower: bool) -> Result<Array, Error> {
        // Transposed, the upper factor of a matrix is the lower factor of its transpose.
        let oriented = |x: &Array| if is_lower { x.clone() } else { self.transposed(x) };
        let (factor, _) = self.factored(&oriented(&self.in_working_type(x)))?;
        // A pivot that is not positive makes a NaN of all that comes after it, down to the last element.
        let (rows, columns) = matrix_axes(x);
        let last = self.element(&self.element(&factor, columns, order_of(x) - 1), rows, order_of(x) - 1);
        let last = self.broadcast(&last, &(0..rows).collect_vec(), &x.dims).value();
        let nan = u64::from(f32::NAN.to_bits());
        let checked = self.selected(self.eq(last, last), &factor, &self.filled(factor.ty, nan | nan << 32, &x.dims));
        Ok(self.converted(&oriented(&checked), x.ty))
    }

    pub fn triangular_solve(&self, solve: &TriangularSolve, a: &Array, b: &Array) -> Result<Array, Error> {
        let mut lower = self.in_working_type(a);
        if solve.transposition == Transposition::Adjoint {
            lower = self.conjugate(&lower);
        }
        if !solve.is_lower {
            lower = self.transposed(&lower);
        }
        // On the right side, the whole equation is transposed.
        let flips = [!solve.is_lower, solve.transposition != Transposition::None, !solve.is_left_side];
        let is_transposed = flips.iter().filter(|&&flip| flip).count() % 2 == 1;
        let oriented = |x: &Array| if solve.is_left_side { x.clone() } else { self.transposed(x) };
        let triangle = self.triangle(&lower, solve.has_unit_diagonal)?;
        let solution = self.solved(&triangle, is_transposed, &oriented(&self.in_working_type(b)));
        Ok(self.converted(&oriented(&solution), b.ty))
    }

    fn factored(&self, a: &Array) -> Result<(Array, Triangle), Error> {
        let Some([first, below, second]) = self.halves(a) else { return self.factored_block(a) };
        let (rows, columns) = matrix_axes(a);
        let (first_factor, first) = self.factored(&first)?;
        let adjoint = self.solved(&first, false, &self.conjugate(&self.transposed(&below)));
        let below = self.conjugate(&self.transposed(&adjoint));
        let (second_factor, second) = self.factored(&self.less_product(&second, &below, &adjoint))?;
        let top = self.lengthened(&first_factor, columns, order_of(a), Some(&self.filled(a.ty, 0, &[])));
        let factor = self.concatenated(&[top, self.concatenated(&[below.clone(), second_factor], columns)], rows);
        Ok((factor, Triangle::Halves { first: first.into(), below, second: second.into() }))
    }

    /// Gaussian elimination. It turns the matrix into the factor's adjoint, and the same steps turn the identity into the
    /// factor's inverse.
    fn factored_block(&self, a: &Array) -> Result<(Array, Triangle), Error> {
        let (row, column) = self.coordinates(a);
        let whole = self.selected(self.ge(row, column), a, &self.conjugate(&self.transposed(a)));
        let results = self.count(0..order_of(a), &[whole, self.identity_like(a)], |step, carried| {
            let multipliers = self.line_at(&carried[0], step, column, matrix_axes(a).1);
            let pivot = self.real_part(&self.line_at(&multipliers, step, row, matrix_axes(a).0)).value();
            let is_positive = self.lt(self.unary(UnaryOp::Negate, pivot), 0f32);
            let scale = self.select(is_positive, self.unary(UnaryOp::Rsqrt, pivot), f32::NAN);
            let multipliers = self.scaled(&multipliers, scale);
            let normalised = |pivot_row: &Array| self.scaled(pivot_row, scale);
            Ok(each(carried, |x| self.eliminated(x, step, &multipliers, normalised)))
        })?;
        let factor = self.conjugate(&self.transposed(&results[0]));
        // Rounding leaves a trace of an imaginary part on the diagonal.
        let factor = self.selected(self.eq(row, column), &self.converted(&self.real_part(&factor), a.ty), &factor);
        let factor = self.selected(self.ge(row, column), &factor, &self.filled(a.ty, 0, &a.dims));
        Ok((factor, Triangle::Block { inverse: results[1].clone() }))
    }

    fn triangle(&self, lower: &Array, has_unit_diagonal: bool) -> Result<Triangle, Error> {
        if let Some([first, below, second]) = self.halves(lower) {
            let (first, second) =
                (self.triangle(&first, has_unit_diagonal)?, self.triangle(&second, has_unit_diagonal)?);
            return Ok(Triangle::Halves { first: first.into(), below, second: second.into() });
        }
        let ((row, column), (rows, columns)) = (self.coordinates(lower), matrix_axes(lower));
        let mut results = self.count(0..order_of(lower), &[self.identity_like(lower)], |step, carried| {
            let multipliers = self.line_at(lower, step, column, columns);
            let pivot = self.line_at(&multipliers, step, row, rows);
            let normalised =
                |x: &Array| if has_unit_diagonal { x.clone() } else { self.binary_op(BinaryOp::Divide, x, &pivot) };
            Ok(vec![self.eliminated(&carried[0], step, &multipliers, normalised)])
        })?;
        Ok(Triangle::Block { inverse: results.remove(0) })
    }

    /// One step of elimination: a row is normalised, and multiples of it are taken from the rows below.
    fn eliminated(&self, x: &Array, step: &Array, multipliers: &Array, normalised: impl Fn(&Array) -> Array) -> Array {
        let (row, _) = self.coordinates(x);
        let pivot_row = normalised(&self.line_at(x, step, row, matrix_axes(x).0));
        let reduced =
            self.binary_op(BinaryOp::Subtract, x, &self.binary_op(BinaryOp::Multiply, multipliers, &pivot_row));
        let step = self.spread(step, &x.dims).value();
        self.selected(self.lt(row, step), x, &self.selected(self.eq(row, step), &pivot_row, &reduced))
    }

    /// The row or the column whose `position` along `dimension` is `step`, repeated over the whole matrix. A masked sum finds it
    /// without a copy.
    fn line_at(&self, x: &Array, step: &Array, position: Value, dimension: usize) -> Array {
        let is_chosen = self.eq(position, self.spread(step, &x.dims).value());
        let line = self.summed(&self.selected(is_chosen, x, &self.filled(x.ty, 0, &x.dims)), &[dimension]);
        self.broadcast(&line, &(0..x.rank()).filter(|&other| other != dimension).collect_vec(), &x.dims)
    }

    /// The `x` for which the triangle, or its transpose, times `x` is `b`.
    fn solved(&self, triangle: &Triangle, is_transposed: bool, b: &Array) -> Array {
        let oriented = |x: &Array| if is_transposed { self.transposed(x) } else { x.clone() };
        let (first, below, second) = match triangle {
            Triangle::Block { inverse } => return self.matrix_product(&oriented(inverse), b),
            Triangle::Halves { first, below, second } => (first, below, second),
        };
        let (rows, cut) = (matrix_axes(b).0, order_of(below));
        let mut parts = [(first, self.range(b, rows, 0, cut)), (second, self.range(b, rows, cut, b.dims[rows] - cut))];
        if is_transposed {
            parts.reverse();
        }
        let [(early, early_b), (late, late_b)] = parts;
        let known = self.solved(early, is_transposed, &early_b);
        let rest = self.solved(late, is_transposed, &self.less_product(&late_b, &oriented(below), &known));
        self.concatenated(&if is_transposed { [rest, known] } else { [known, rest] }, rows)
    }

    /// The two blocks on the diagonal, and between them in the list the one below it. None for a single block.
    fn halves(&self, a: &Array) -> Option<[Array; 3]> {
        let ((rows, columns), order) = (matrix_axes(a), order_of(a));
        let cut = order.div_ceil(LANES) / 2 * LANES;
        let block = |(top, height), (left, width)| self.range(&self.range(a, rows, top, height), columns, left, width);
        let (first, second) = ((0, cut), (cut, order - cut));
        (cut > 0).then(|| [block(first, first), block(second, first), block(second, second)])
    }

    fn in_working_type(&self, x: &Array) -> Array {
        self.converted(x, if x.ty == C64 { C64 } else { F32 })
    }

    fn transposed(&self, x: &Array) -> Array {
        let (rows, columns) = matrix_axes(x);
        self.arranged(x, &(0..rows).chain([columns, rows]).collect_vec())
    }

    fn coordinates(&self, x: &Array) -> (Value, Value) {
        let (rows, columns) = matrix_axes(x);
        (self.iota(Affine::axis(rows), &x.dims).value(), self.iota(Affine::axis(columns), &x.dims).value())
    }

    fn identity_like(&self, x: &Array) -> Array {
        let (row, column) = self.coordinates(x);
        self.converted(&x.with(Pred, [self.eq(row, column)]), x.ty)
    }

    fn matrix_product(&self, a: &Array, b: &Array) -> Array {
        let (rows, columns) = matrix_axes(a);
        let dot = Dot::over(columns, rows, rows, Precision::Highest);
        let shape = Shape::new(a.ty, [&a.dims[..columns], &[b.dims[columns]]].concat());
        self.product(a, b, &shape, |a, b, shape| self.dot(&dot, &a, &b, shape))
    }

    fn less_product(&self, x: &Array, a: &Array, b: &Array) -> Array {
        self.binary_op(BinaryOp::Subtract, x, &self.matrix_product(a, b))
    }
}
