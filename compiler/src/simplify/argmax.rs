//! An argmax or an argmin along the lanes, as two plain reductions: the extreme, and then its first position.
//!
//! The XLU takes a maximum or a minimum across the lanes in one trip, where a reducer of pairs needs seven.

use tpuc_frontend::ir::{BinaryOp, CompareDirection};
use tpuc_tensor::ElementType::{self, *};

use super::Lowering;
use super::array::Array;
use super::elementwise::ScalarFunction;
use crate::graph::map::Affine;
use crate::graph::{Op, Port};

/// A longer row may not stay in VMEM between the two reductions, and has little to gain. Every position in a row of
/// this length is exact as an f32.
const LONGEST_ROW: usize = 1 << 14;

impl Lowering<'_> {
    /// The positions that a reduction of `(values, iota)` gives, if it is JAX's argmax or argmin of floats over the
    /// last dimension: in each row, the first NaN, or else the first extreme.
    pub fn positions_of_extremes(
        &self,
        combine: &ScalarFunction,
        arrays: &[Array],
        initial: &[Array],
        dimensions: &[usize],
    ) -> Option<Array> {
        let ([values, positions], [first_value, first_position], &[along]) = (arrays, initial, dimensions) else {
            return None;
        };
        let is_plain = matches!(values.ty, F32 | Bf16)
            && combine.formula.outputs.len() == 2
            && along + 1 == values.rank()
            && (2..=LONGEST_ROW).contains(&values.dims[along])
            && !values.is_empty()
            && *positions == self.iota(Affine::axis(along), &values.dims)
            && self.constant(first_position.value()) == Some(0);
        if !is_plain {
            return None;
        }
        let (op, beats) = match f32::from_bits(self.constant(first_value.value())?) {
            f32::NEG_INFINITY => (BinaryOp::Maximum, CompareDirection::Gt),
            f32::INFINITY => (BinaryOp::Minimum, CompareDirection::Lt),
            _ => return None,
        };
        if !self.picks_the_first_extreme(combine, values.ty, beats) {
            return None;
        }

        let extremes = self.folded_by(op, values, dimensions);
        let extremes = self.broadcast(&extremes, &Vec::from_iter(0..along), &values.dims).value();
        let value = self.converted(values, F32).value();
        // A NaN makes its row's extreme NaN, which equals nothing.
        let is_candidate = self.or(self.eq(value, extremes), self.ne(value, value));
        let candidates = self.select(is_candidate, self.convert(positions.value(), F32), f32::INFINITY);
        let first = self.folded_by(BinaryOp::Minimum, &values.with(F32, [candidates]), dimensions);
        Some(self.converted(&first, S32))
    }

    /// Equal expressions are one node, so the reducer is applied to four unknowns and compared with what it should be.
    fn picks_the_first_extreme(&self, combine: &ScalarFunction, ty: ElementType, beats: CompareDirection) -> bool {
        let unknown = |index: usize, ty: ElementType| {
            self.array(ty, &[], |plane, ty, dims| self.node_of(Op::Parameter(Port { index, plane }), ty, dims, &[]))
        };
        let [a, i, b, j] = [unknown(0, ty), unknown(1, S32), unknown(2, ty), unknown(3, S32)];
        let holds = |direction, x: &Array, y: &Array| self.compared(direction, x, y).value();
        let keeps_value = self.or(holds(beats, &a, &b), holds(CompareDirection::Ne, &a, &a));
        let wins_tie = self.and(holds(CompareDirection::Eq, &a, &b), holds(CompareDirection::Lt, &i, &j));
        let expected = [self.selected(keeps_value, &a, &b), self.selected(self.or(keeps_value, wins_tie), &i, &j)];
        self.mapped(combine, &[a, i, b, j]) == expected
    }
}
