//! Operations that move elements to places known in advance. Each is a copy between strided views.

use tpuc_tensor::{ElementType, Shape, Tensor, View};

use super::scalar;
use crate::ir::axes::{inverse, pick};
use crate::ir::{PadDim, SliceDim, Type};

pub fn iota(result: &Shape, dimension: usize) -> Tensor {
    let counting = Shape::new(result.element, [result.dims[dimension]]);
    let counting = Tensor::from_bits(counting, |index| scalar::convert(ElementType::U64, result.element, index as u64));
    broadcast(&counting, &result.dims, &[dimension])
}

pub fn reinterpret(operand: &Tensor, result: &Shape) -> Tensor {
    operand.clone().reinterpret(result.clone()).expect("the verifier compared the sizes")
}

/// A tensor gives a 4-bit element a byte of its own, but two of them make up a byte of a wider type, the first in its
/// low half.
pub fn bitcast_convert(operand: &Tensor, result: &Shape) -> Tensor {
    match (operand.shape().element.bits(), result.element.bits()) {
        (8.., 4) => Tensor::from_bits(result.clone(), |index| u64::from(operand.bytes()[index / 2] >> (index % 2 * 4))),
        (4, 8..) => {
            let byte = |index: usize| operand.bits_at(2 * index) | operand.bits_at(2 * index + 1) << 4;
            reinterpret(&Tensor::from_bits(Shape::new(ElementType::U8, [result.bytes()]), byte), result)
        }
        _ => reinterpret(operand, result),
    }
}

pub fn bitcast(operand: &Tensor, from: &Type, to: &Type) -> Tensor {
    let (Type::Array(from), Type::Array(to)) = (from, to) else { unreachable!("the verifier saw arrays here") };
    let order = to.major_to_minor();
    let physical = Shape::new(to.shape.element, pick(&to.shape.dims, &order));
    reinterpret(&operand.transpose(&from.major_to_minor()), &physical).transpose(&inverse(&order))
}

pub fn broadcast(operand: &Tensor, dims: &[usize], dimensions: &[usize]) -> Tensor {
    operand.read(&spread(&View::of(operand.shape()), dims, dimensions))
}

/// A view with these `dims`, in which dimension `i` of `view` is `dimensions[i]` and the others repeat it.
pub fn spread(view: &View, dims: &[usize], dimensions: &[usize]) -> View {
    let mut strides = vec![0; dims.len()];
    for (&axis, &stride) in dimensions.iter().zip(&view.strides) {
        strides[axis] = stride;
    }
    View { dims: dims.to_vec(), offset: view.offset, strides }
}

pub fn reverse(operand: &Tensor, dimensions: &[usize]) -> Tensor {
    let dims = &operand.shape().dims;
    let whole = View::of(operand.shape());
    operand.read(&dimensions.iter().fold(whole, |view, &axis| view.narrow(axis, dims[axis] - 1, dims[axis], -1)))
}

pub fn slice(operand: &Tensor, ranges: &[SliceDim], result: &Shape) -> Tensor {
    let mut view = View::of(operand.shape());
    for (axis, range) in ranges.iter().enumerate() {
        view = view.narrow(axis, range.start, result.dims[axis], range.stride as isize);
    }
    operand.read(&view)
}

pub fn concatenate(operands: &[Tensor], dimension: usize, result: &Shape) -> Tensor {
    let (mut joined, mut start) = (Tensor::zeros(result.clone()), 0);
    for operand in operands {
        let count = operand.shape().dims[dimension];
        joined.write(&View::of(result).narrow(dimension, start, count, 1), operand, &View::of(operand.shape()));
        start += count;
    }
    joined
}

pub fn pad(operand: &Tensor, value: &Tensor, padding: &[PadDim], result: &Shape) -> Tensor {
    let (mut to, mut from) = (View::of(result), View::of(operand.shape()));
    for (axis, pad) in padding.iter().enumerate() {
        let spacing = pad.interior + 1;
        let landing_before = |place: i64| ((place - pad.low).max(0) as usize).div_ceil(spacing).min(from.dims[axis]);
        let (first, end) = (landing_before(0), landing_before(result.dims[axis] as i64));
        to = to.narrow(axis, (pad.low + (first * spacing) as i64) as usize, end - first, spacing as isize);
        from = from.narrow(axis, first, end - first, 1);
    }
    let mut padded = broadcast(value, &result.dims, &[]);
    padded.write(&to, operand, &from);
    padded
}
