//! Spells a constant matrix that has one value in a diagonal band and another outside it, as a mask does, with iotas.
//!
//! It then takes no memory, and `rewrite/` can see which blocks it hides.

use tpuc_tensor::ElementType::{self, S32};

use super::Lowering;
use crate::graph::map::Affine;
use crate::graph::{Op, Value};

/// With a shorter side, there is no block to skip.
const SHORTEST_SIDE: usize = 256;

impl Lowering<'_> {
    /// `word` gives the elements in row-major order.
    pub(super) fn as_band(&self, ty: ElementType, dims: &[usize], word: impl Fn(usize) -> u32) -> Option<Value> {
        let &[rows, columns] = dims else { return None };
        if rows.min(columns) < SHORTEST_SIDE {
            return None;
        }
        // A diagonal is known by `column - row`, and has its first element in the first row or column.
        let first_of =
            |diagonal: i64| word(if diagonal < 0 { -diagonal as usize * columns } else { diagonal as usize });
        let inside = word(0);
        let most = (0..columns as i64).take_while(|&diagonal| first_of(diagonal) == inside).last()?;
        let least = (1 - rows as i64..=0).rev().take_while(|&diagonal| first_of(diagonal) == inside).last()?;
        let outside = first_of(if most + 1 < columns as i64 { most + 1 } else { 1 - rows as i64 });
        let is_inside = |at: usize| (least..=most).contains(&((at % columns) as i64 - (at / columns) as i64));
        if (0..rows * columns).any(|at| word(at) != if is_inside(at) { inside } else { outside }) {
            return None;
        }

        let diagonals = self.node_of(Op::Iota(Affine::axis(1).plus(0, -1)), S32, dims, &[]);
        let limits = [
            (most + 1 < columns as i64).then(|| self.lt(diagonals, most as i32 + 1)),
            (least > 1 - rows as i64).then(|| self.ge(diagonals, least as i32)),
        ];
        let in_band = limits.into_iter().flatten().reduce(|both, limit| self.and(both, limit))?;
        Some(self.select(in_band, self.splat(ty, inside, dims), outside))
    }
}
