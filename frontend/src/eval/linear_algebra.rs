//! Fourier transforms, factors and triangular systems, by their textbook definitions. All work in complex f64.

use std::f64::consts::TAU;

use ndarray::{Array3, ArrayD, ArrayView1, ArrayView2, ArrayViewMut2, Axis, Slice};
use num_complex::Complex64;
use tpuc_tensor::{ElementType, Shape, Tensor};

use super::complex;
use crate::ir::{FftKind, Transposition, TriangularSolve};

const SIZED: &str = "the sizes come from the array";

fn numbers(tensor: &Tensor) -> ArrayD<Complex64> {
    let shape = tensor.shape();
    let number = |index| match shape.element {
        ElementType::C64 => complex::number(tensor.bits_at(index)),
        _ => tensor.f64_at(index).into(),
    };
    ArrayD::from_shape_vec(&shape.dims[..], (0..shape.element_count()).map(number).collect()).expect(SIZED)
}

fn tensor<'a>(numbers: impl IntoIterator<Item = &'a Complex64>, shape: &Shape) -> Tensor {
    let numbers: Vec<Complex64> = numbers.into_iter().copied().collect();
    match shape.element {
        ElementType::C64 => Tensor::from_bits(shape.clone(), |index| complex::bits(numbers[index])),
        _ => Tensor::from_f64(shape.clone(), |index| numbers[index].re),
    }
}

pub fn fft(operand: &Tensor, kind: FftKind, lengths: &[usize], result: &Shape) -> Tensor {
    let mut values = numbers(operand);
    let (first, last) = (result.rank() - lengths.len(), Axis(result.rank() - 1));
    for (axis, &length) in (first..).map(Axis).zip(lengths) {
        if kind == FftKind::ToReal && axis == last {
            let mirrored = values.slice_axis(last, Slice::from(1..length.div_ceil(2)).step_by(-1)).map(Complex64::conj);
            values.append(last, mirrored.view()).expect(SIZED);
        }
        let (turn, scale) = if kind.is_inverse() { (TAU, 1.0 / length as f64) } else { (-TAU, 1.0) };
        for mut lane in values.lanes_mut(axis) {
            let spectrum = transform(lane.view(), turn);
            lane.iter_mut().zip(spectrum).for_each(|(value, sum)| *value = sum * scale);
        }
    }
    tensor(values.slice_axis(last, Slice::from(..result.dims[last.0])), result)
}

/// Cooley and Tukey's recursion on the least factor of the length, which for a prime is the definition itself.
fn transform(x: ArrayView1<Complex64>, turn: f64) -> Vec<Complex64> {
    let length = x.len();
    let Some(factor) = (2..=length).find(|&factor| length.is_multiple_of(factor)) else { return x.to_vec() };
    let every = |start: usize| x.slice_axis(Axis(0), Slice::from(start..).step_by(factor as isize));
    let parts: Vec<Vec<Complex64>> = (0..factor).map(|start| transform(every(start), turn)).collect();
    let root = |power: usize| Complex64::cis(turn * (power % length) as f64 / length as f64);
    let sum = |at: usize| parts.iter().enumerate().map(|(start, part)| root(start * at) * part[at % part.len()]).sum();
    (0..length).map(sum).collect()
}

/// The matrices one after another.
fn matrices(tensor: &Tensor) -> Array3<Complex64> {
    let &[ref batch @ .., rows, columns] = &tensor.shape().dims[..] else { unreachable!("the verifier saw matrices") };
    numbers(tensor).into_shape_with_order((batch.iter().product(), rows, columns)).expect(SIZED)
}

pub fn cholesky(operand: &Tensor, is_lower: bool) -> Tensor {
    let mut factors = matrices(operand);
    for mut matrix in factors.outer_iter_mut() {
        // Transposed, the upper factor of a matrix is the lower factor of its transpose.
        if !is_lower {
            matrix.swap_axes(0, 1);
        }
        if factor_in_place(matrix.view_mut()).is_none() {
            matrix.fill(Complex64::new(f64::NAN, f64::NAN));
        }
    }
    tensor(&factors, operand.shape())
}

/// Fails unless the matrix is positive definite.
fn factor_in_place(mut a: ArrayViewMut2<Complex64>) -> Option<()> {
    for row in 0..a.nrows() {
        for column in 0..=row {
            let rest =
                a[[row, column]] - (0..column).map(|at| a[[row, at]] * a[[column, at]].conj()).sum::<Complex64>();
            a[[column, row]] = Complex64::ZERO;
            a[[row, column]] = if column < row {
                rest / a[[column, column]].re
            } else {
                (rest.re > 0.0).then(|| rest.re.sqrt())?.into()
            };
        }
    }
    Some(())
}

pub fn triangular_solve(a: &Tensor, b: &Tensor, solve: &TriangularSolve) -> Tensor {
    let (mut systems, mut solutions) = (matrices(a), matrices(b));
    if solve.transposition == Transposition::Adjoint {
        systems.mapv_inplace(|z| z.conj());
    }
    // On the right side, the whole equation is transposed.
    let is_transposed = (solve.transposition != Transposition::None) == solve.is_left_side;
    for (a, x) in systems.outer_iter().zip(solutions.outer_iter_mut()) {
        let mut a = if is_transposed { a.reversed_axes() } else { a };
        let mut x = if solve.is_left_side { x } else { x.reversed_axes() };
        if solve.is_lower == is_transposed {
            a.invert_axis(Axis(0));
            a.invert_axis(Axis(1));
            x.invert_axis(Axis(0));
        }
        substitute_forwards(a, x, solve.has_unit_diagonal);
    }
    tensor(&solutions, b.shape())
}

fn substitute_forwards(lower: ArrayView2<Complex64>, mut x: ArrayViewMut2<Complex64>, has_unit_diagonal: bool) {
    for mut column in x.columns_mut() {
        for row in 0..lower.nrows() {
            let rest = column[row] - (0..row).map(|at| lower[[row, at]] * column[at]).sum::<Complex64>();
            column[row] = if has_unit_diagonal { rest } else { rest / lower[[row, row]] };
        }
    }
}
