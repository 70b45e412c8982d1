//! Reductions. The core's have an identity and may combine in any order; HLO's have an initial value, which need not be one.
//!
//! So each reducer is made into a [`Monoid`]. Elements are *lifted* to its partial results, *folded* in any order, and
//! *concluded* by taking the initial value in once.

use std::sync::Arc;

use tpuc_frontend::ir::{self, BinaryOp, CompareDirection, ComputationId, PadDim};
use tpuc_tensor::ElementType::{self, *};

use super::array::{Array, planes_of, regrouped};
use super::elementwise::{ScalarFunction, arithmetic_type};
use super::{Arrays, Lowering};
use crate::Error;
use crate::graph::Op;
use crate::graph::formula::{Prim, Reducer};
use crate::graph::map::{Dims, picked, squeezed};

/// A reduction's kernel holds a dozen copies of its reducer, which must fit the smallest IMEM. In vector ALU operations.
const MOST_REDUCER_OPERATIONS: usize = 128;

pub struct Monoid {
    pub combine: ScalarFunction,
    /// Constant scalars, in the types in which partial results are kept.
    pub identity: Arrays,
    kind: Identity,
}

#[derive(Clone, Copy, PartialEq)]
enum Identity {
    /// The operation's own, such as 0 for a sum.
    Neutral,
    /// The initial value, where taking it in twice is the same as taking it in once.
    Idempotent,
    /// A last pred says if the others hold anything yet. That gives an identity to any operation.
    Flagged,
}

impl Lowering<'_> {
    /// For an associative and commutative operation. Narrow types are reduced in 32 bits.
    pub fn plain_monoid(&self, op: BinaryOp, ty: ElementType) -> Monoid {
        use BinaryOp::*;
        let ty = if ty.is_float() { F32 } else { arithmetic_type(ty) };
        let ones = if ty == Pred { 1 } else { u64::MAX >> (64 - ty.bits()) };
        let greatest = if ty.is_signed() { ones >> 1 } else { ones };
        let identity = match (op, ty) {
            (Multiply, F32) => 1f32.to_bits().into(),
            (Maximum, F32) => f32::NEG_INFINITY.to_bits().into(),
            (Minimum, F32) => f32::INFINITY.to_bits().into(),
            (Multiply, _) => 1,
            (Maximum, _) => ones ^ greatest,
            (Minimum, _) => greatest,
            (And, _) => ones,
            (Add | Or | Xor, _) => 0,
            _ => unreachable!("{op:?} is not associative"),
        };
        let combine = self.traced(&[ty, ty], |x| Ok(vec![self.binary_op(op, &x[0], &x[1])]));
        Monoid {
            combine: combine.expect("one operation is elementwise"),
            identity: vec![self.filled(ty, identity, &[])],
            kind: Identity::Neutral,
        }
    }

    /// The one associative and commutative operation that a computation is, if it is.
    pub fn plain_op(&self, id: ComputationId) -> Option<BinaryOp> {
        use BinaryOp::*;
        let computation = &self.module[id];
        let root = &computation[computation.root];
        let ir::Op::Binary(op @ (Add | Multiply | Maximum | Minimum | And | Or | Xor)) = root.op else { return None };
        // Of complex arithmetic, only a sum works on each part alone.
        let is_plain = op == Add || root.ty.shape()?.element != C64;
        (is_plain && computation.parameters.iter().all(|parameter| root.operands.contains(parameter))).then_some(op)
    }

    pub fn monoid(&self, id: ComputationId, initial: &[Array]) -> Result<Monoid, Error> {
        if let Some(op) = self.plain_op(id) {
            return Ok(self.plain_monoid(op, initial[0].ty));
        }
        let combine = self.scalar_function(id)?;
        if planes_of(initial).iter().all(|&plane| self.constant(plane).is_some())
            && self.mapped(&combine, &[initial, initial].concat()) == initial
        {
            return Ok(Monoid { combine, identity: initial.to_vec(), kind: Identity::Idempotent });
        }
        let types: Vec<ElementType> = initial.iter().map(|array| array.ty).chain([Pred]).collect();
        let combine = self.traced(&types.repeat(2), |arguments| {
            let count = initial.len();
            let (a, b) = arguments.split_at(count + 1);
            let (has_a, has_b) = (a[count].value(), b[count].value());
            let both = self.call_with(id, &[&a[..count], &b[..count]].concat())?;
            let kept = (0..count).map(|at| self.selected(has_a, &self.selected(has_b, &both[at], &a[at]), &b[at]));
            Ok(kept.chain([a[count].with(Pred, [self.or(has_a, has_b)])]).collect())
        })?;
        let identity = types.iter().map(|&ty| self.filled(ty, 0, &[])).collect();
        Ok(Monoid { combine, identity, kind: Identity::Flagged })
    }

    /// The same monoid, with its two sides put in the order of the positions that one operand carries. A reducer that
    /// picks one side and favours the first, as an argmax does among NaNs, then picks what a plain loop would.
    fn in_order_of(&self, monoid: Monoid, positions: usize) -> Result<Monoid, Error> {
        let types: Vec<ElementType> = monoid.identity.iter().map(|array| array.ty).collect();
        let combine = self.traced(&types.repeat(2), |arguments| {
            let (a, b) = arguments.split_at(types.len());
            let in_order = self.compared(CompareDirection::Le, &a[positions], &b[positions]).value();
            let sides = a.iter().zip(b).chain(b.iter().zip(a)).map(|(yes, no)| self.selected(in_order, yes, no));
            Ok(self.mapped(&monoid.combine, &sides.collect::<Arrays>()))
        })?;
        Ok(Monoid { combine, ..monoid })
    }

    fn is_iota(&self, x: &Array) -> bool {
        let node = self.node(x.value());
        let node = if node.op == Op::Elementwise(Prim::Convert) { self.node(node.inputs[0]) } else { node };
        matches!(node.op, Op::Iota(_))
    }

    /// Elements as partial results.
    pub fn lifted(&self, monoid: &Monoid, arrays: &[Array]) -> Arrays {
        let flag = (monoid.kind == Identity::Flagged).then(|| self.filled(Pred, 1, &arrays[0].dims));
        let widened = arrays.iter().zip(&monoid.identity).map(|(array, identity)| self.converted(array, identity.ty));
        widened.chain(flag).collect()
    }

    /// Final results, with the initial values taken in.
    pub fn concluded(&self, monoid: &Monoid, partial: Arrays, initial: &[Array]) -> Arrays {
        let first = self.lifted(monoid, initial);
        let whole = if monoid.kind == Identity::Neutral && first == monoid.identity {
            partial
        } else {
            let first = first.iter().map(|scalar| self.spread(scalar, &partial[0].dims));
            self.mapped(&monoid.combine, &first.chain(partial.iter().cloned()).collect::<Arrays>())
        };
        whole.iter().zip(initial).map(|(array, initial)| self.converted(array, initial.ty)).collect()
    }

    /// Reduces partial results over some dimensions, which go.
    pub fn folded(&self, monoid: &Monoid, arrays: &[Array], dimensions: &[usize]) -> Arrays {
        let from = &arrays[0].dims;
        let dims = picked(from, (0..from.len()).filter(|axis| !dimensions.contains(axis)));
        if arrays[0].is_empty() {
            return monoid.identity.iter().map(|identity| self.spread(identity, &dims)).collect();
        }
        if monoid.combine.formula.cost() > MOST_REDUCER_OPERATIONS {
            let halved = dimensions.iter().fold(arrays.to_vec(), |arrays, &at| self.halved_to_one(monoid, arrays, at));
            return halved.into_iter().map(|array| Array { dims: dims.clone(), ..array }).collect();
        }
        let reduced = (0..from.len()).filter(|&axis| dimensions.contains(&axis) && from[axis] != 1);
        let axes: Dims = reduced.map(|axis| squeezed(&from[..axis]).len()).collect();
        let identity = planes_of(&monoid.identity).into_iter().filter_map(|plane| self.constant(plane)).collect();
        let reducer = Arc::new(Reducer { combine: monoid.combine.formula.clone(), identity });
        let operands = planes_of(arrays);
        let planes = operands.iter().enumerate().map(|(result, &operand)| match axes.is_empty() {
            true => operand,
            false => self.node_of(
                Op::Reduce { reducer: reducer.clone(), axes: axes.clone(), result },
                self.ty(operand),
                &squeezed(&dims),
                &operands,
            ),
        });
        regrouped(arrays.iter().map(|array| (array.ty, &dims[..])), planes)
    }

    /// Combines the two halves of a dimension until one element is left. That is elementwise work, which can be cut
    /// into kernels of any size.
    fn halved_to_one(&self, monoid: &Monoid, mut arrays: Arrays, dimension: usize) -> Arrays {
        while arrays[0].dims[dimension] > 1 {
            let length = arrays[0].dims[dimension];
            let half = length.div_ceil(2);
            let mut padding = vec![PadDim { low: 0, high: 0, interior: 0 }; arrays[0].rank()];
            padding[dimension].high = (length % 2) as i64;
            let first = arrays.iter().map(|array| self.range(array, dimension, 0, half));
            let second = arrays.iter().zip(&monoid.identity).map(|(array, identity)| {
                self.padded(&self.range(array, dimension, half, length - half), identity, &padding)
            });
            arrays = self.mapped(&monoid.combine, &first.chain(second).collect::<Arrays>());
        }
        arrays
    }

    pub fn reduce(
        &self,
        arrays: &[Array],
        initial: &[Array],
        dimensions: &[usize],
        reducer: ComputationId,
    ) -> Result<Arrays, Error> {
        let mut monoid = self.monoid(reducer, initial)?;
        let extremes = self.positions_of_extremes(&monoid.combine, arrays, initial, dimensions);
        if let Some(positions) = arrays.iter().rposition(|array| self.is_iota(array)).filter(|_| arrays.len() > 1) {
            monoid = self.in_order_of(monoid, positions)?;
        }
        let lifted = self.lifted(&monoid, arrays);
        let in_groups = if let [x] = &lifted[..] { self.folded_in_groups(&monoid, x, dimensions) } else { None };
        let partial = in_groups.unwrap_or_else(|| self.folded(&monoid, &lifted, dimensions));
        let mut results = self.concluded(&monoid, partial, initial);
        // The reduction of pairs is then dead, unless its values are read.
        if let Some(positions) = extremes {
            results[1] = positions;
        }
        Ok(results)
    }

    /// Reduces by one operation. The result has at least 32 bits, unless it is a pred.
    pub fn folded_by(&self, op: BinaryOp, x: &Array, dimensions: &[usize]) -> Array {
        let monoid = self.plain_monoid(op, x.ty);
        self.folded(&monoid, &self.lifted(&monoid, std::slice::from_ref(x)), dimensions).swap_remove(0)
    }

    pub fn summed(&self, x: &Array, dimensions: &[usize]) -> Array {
        self.folded_by(BinaryOp::Add, x, dimensions)
    }

    /// A monoid that keeps one of two `(value, s32 position)` pairs. `keeps_first` sees them in order of position,
    /// and a negative position stands for nothing.
    pub fn choosing_monoid(&self, ty: ElementType, keeps_first: ComputationId) -> Result<Monoid, Error> {
        let combine = self.traced(&[ty, S32, ty, S32], |x| {
            let (i, j) = (self.reinterpret(x[1].value(), U32), self.reinterpret(x[3].value(), U32));
            let in_order = self.lt(i, j);
            let [first, second] =
                [(0, 2), (2, 0)].map(|(a, b)| [0, 1].map(|at| self.selected(in_order, &x[a + at], &x[b + at])));
            let keep = self.call_with(keeps_first, &[first[0].clone(), second[0].clone()])?[0].value();
            let keep = self.or(keep, self.lt(second[1].value(), 0));
            Ok(first.iter().zip(&second).map(|(first, second)| self.selected(keep, first, second)).collect())
        })?;
        Ok(Monoid {
            combine,
            identity: vec![self.filled(ty, 0, &[]), self.filled(S32, u32::MAX.into(), &[])],
            kind: Identity::Neutral,
        })
    }
}
