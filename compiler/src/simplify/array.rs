//! An HLO array in terms of core values.

use smallvec::SmallVec;
use tpuc_tensor::ElementType::{self, *};
use tpuc_tensor::Tensor;

use super::Lowering;
use super::movement::linear;
use crate::graph::map::{Affine, Dims, Map, picked, squeezed};
use crate::graph::{Op, Value, roomier_order};

/// `dims` are HLO's, ones included; the planes have the same without them. An empty array has planes, which nothing
/// may read.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub ty: ElementType,
    pub dims: Dims,
    /// One value, or the low and the high half of a 64-bit integer, or a real and an imaginary part.
    pub planes: SmallVec<[Value; 2]>,
}

impl Array {
    pub fn is_empty(&self) -> bool {
        self.dims.contains(&0)
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The only plane, or the low one.
    pub fn value(&self) -> Value {
        self.planes[0]
    }

    /// Another array of the same shape.
    pub fn with(&self, ty: ElementType, planes: impl IntoIterator<Item = Value>) -> Array {
        Array { ty, dims: self.dims.clone(), planes: planes.into_iter().collect() }
    }
}

pub fn plane_count(ty: ElementType) -> usize {
    ty.bytes().div_ceil(4)
}

pub fn plane_type(ty: ElementType) -> ElementType {
    match ty {
        F16 => U16,
        S64 | U64 => U32,
        C64 => F32,
        Pred | S4 | S8 | S16 | S32 | U4 | U8 | U16 | U32 | F8(_) | Bf16 | F32 => ty,
    }
}

/// The word that holds one plane of an element in a register, given the element's bits.
pub fn register_word(ty: ElementType, bits: u64, plane: usize) -> u32 {
    match ty {
        Bf16 => (bits as u32) << 16,
        Pred => u32::from(bits != 0),
        S4 | S8 | S16 => ty.to_integer(bits) as u32,
        S32 | S64 | U4 | U8 | U16 | U32 | U64 | F8(_) | F16 | F32 | C64 => (bits >> (32 * plane)) as u32,
    }
}

impl Lowering<'_> {
    /// Makes each plane from its number, core type and core shape.
    pub fn array(
        &self,
        ty: ElementType,
        dims: &[usize],
        mut plane: impl FnMut(usize, ElementType, &[usize]) -> Value,
    ) -> Array {
        let planes = (0..plane_count(ty)).map(|number| plane(number, plane_type(ty), &squeezed(dims))).collect();
        Array { ty, dims: dims.into(), planes }
    }

    pub fn filled(&self, ty: ElementType, bits: u64, dims: &[usize]) -> Array {
        self.array(ty, dims, |plane, core, dims| self.splat(core, register_word(ty, bits, plane), dims))
    }

    pub fn undefined(&self, ty: ElementType, dims: &[usize]) -> Array {
        self.array(ty, dims, |_, ty, dims| self.node_of(Op::Undefined, ty, dims, &[]))
    }

    pub fn iota(&self, position: Affine, dims: &[usize]) -> Array {
        let position = position.through(&Map::squeezing(dims));
        let op = if position.terms.is_empty() { Op::Splat(position.offset as u32) } else { Op::Iota(position) };
        self.array(S32, dims, |_, ty, dims| self.node_of(op.clone(), ty, dims, &[]))
    }

    pub fn literal(&self, tensor: &Tensor) -> Array {
        let shape = tensor.shape();
        self.array(shape.element, &shape.dims, |plane, ty, dims| {
            let word = |at: usize| register_word(shape.element, tensor.bits_at(at), plane);
            if (1..shape.element_count()).all(|at| word(at) == word(0)) {
                return self.splat(ty, word(0), dims);
            }
            if let Some(position) = as_position(dims, word).filter(|_| ty == S32) {
                return self.node_of(Op::Iota(position), ty, dims, &[]);
            }
            if let Some(band) = self.as_band(ty, dims, word) {
                return band;
            }
            // A table's rows are padded, in the binary too, so a narrow one is stored on its side.
            let order = roomier_order(dims).unwrap_or_else(|| (0..dims.len()).collect());
            let sizes = picked(dims, order.iter().copied());
            let position = linear(0..dims.len(), dims).through(&Map::transposing(&order));
            let positions = position.terms.iter().fold(vec![0], |outer, &(axis, step)| {
                itertools::iproduct!(outer, 0..sizes[axis]).map(|(first, at)| first + at as u32 * step as u32).collect()
            });
            let words = positions.into_iter().map(|at| word(at as usize)).collect();
            let table = self.node_of(Op::Table(self.interface.borrow_mut().tables.push(words)), ty, &sizes, &[]);
            self.view(table, &Map::of_axes(order), dims)
        })
    }
}

/// The affine function of the position that some words, in row-major order, are all equal to. NumPy's `arange` comes so.
fn as_position(dims: &[usize], word: impl Fn(usize) -> u32) -> Option<Affine> {
    let number = |at: usize| i64::from(word(at).cast_signed());
    let strides: Vec<usize> = (0..dims.len()).map(|axis| dims[axis + 1..].iter().product()).collect();
    let steps: Vec<i64> = strides.iter().map(|&stride| number(stride) - number(0)).collect();
    let expected = |at: usize| {
        let moves = (0..dims.len()).map(|axis| (at / strides[axis] % dims[axis]) as i64 * steps[axis]);
        number(0) + moves.sum::<i64>()
    };
    let is_affine = (0..dims.iter().product()).all(|at| number(at) == expected(at));
    let with_step = |sum: Affine, (axis, &step): (usize, &i64)| sum.plus(axis, step);
    is_affine.then(|| steps.iter().enumerate().fold(Affine::constant(number(0)), with_step))
}

pub fn each(arrays: &[Array], change: impl FnMut(&Array) -> Array) -> Vec<Array> {
    arrays.iter().map(change).collect()
}

pub fn planes_of(arrays: &[Array]) -> Vec<Value> {
    arrays.iter().flat_map(|array| array.planes.iter().copied()).collect()
}

/// Deals planes out to arrays of these types and shapes.
pub fn regrouped<'a>(
    shapes: impl IntoIterator<Item = (ElementType, &'a [usize])>,
    planes: impl IntoIterator<Item = Value>,
) -> Vec<Array> {
    let mut planes = planes.into_iter();
    let array = |(ty, dims): (ElementType, &[usize])| Array {
        ty,
        dims: dims.into(),
        planes: planes.by_ref().take(plane_count(ty)).collect(),
    };
    shapes.into_iter().map(array).collect()
}

pub fn shapes_of(arrays: &[Array]) -> impl Iterator<Item = (ElementType, &[usize])> {
    arrays.iter().map(|array| (array.ty, &array.dims[..]))
}
