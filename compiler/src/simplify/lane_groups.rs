//! Reductions over short groups of a dimension, as in a group normalisation.
//!
//! `x[n, h, w, c]` is seen as `x[n, h, w, groups, members]`, and reduced over all but `n` and `groups`. That would leave
//! only the few members on the lanes. So `h` and `w` are reduced first, with `c` whole, and the groups are split off
//! the little that is left.

use tpuc_tensor::ElementType::Bf16;

use super::Lowering;
use super::array::Array;
use super::movement::linear;
use super::reduction::Monoid;
use crate::graph::map::{Affine, Map, picked, squeezed};
use crate::graph::{Op, Value};

/// A longer group fills enough of the lanes as it is.
const MOST_MEMBERS: usize = 32;
/// The first reduction must leave so many times less, to pay for the second.
const LEAST_SHRINKAGE: usize = 16;
/// How many elementwise operations may lie between the split and the reduction.
const MOST_DEPTH: usize = 4;

impl Lowering<'_> {
    /// As [`Self::folded`], if `x` has that form.
    pub fn folded_in_groups(&self, monoid: &Monoid, x: &Array, dimensions: &[usize]) -> Option<Vec<Array>> {
        let (outer, &[groups, members]) = x.dims.split_last_chunk()?;
        let outer_reduced: Vec<usize> = dimensions.iter().copied().filter(|&at| at < outer.len()).collect();
        let shrinkage: usize = picked(outer, outer_reduced.iter().copied()).iter().product();
        let has_groups = !x.is_empty()
            && x.planes.len() == 1
            && groups > 1
            && (2..=MOST_MEMBERS).contains(&members)
            && !dimensions.contains(&outer.len())
            && dimensions.contains(&(outer.len() + 1));
        if !has_groups || shrinkage < LEAST_SHRINKAGE {
            return None;
        }

        let whole_dims = [outer, &[groups * members]].concat();
        let (core_dims, first_split) = (squeezed(&x.dims), squeezed(outer).len());
        let merging = (0..first_split).map(Affine::axis).chain([linear(first_split..core_dims.len(), &core_dims)]);
        let whole = self.before_split(x.value(), &merging.collect(), &squeezed(&whole_dims), MOST_DEPTH)?;
        let whole = Array { dims: whole_dims.into(), ..x.with(x.ty, [whole]) };

        let partial = self.folded(monoid, &[whole], &outer_reduced).swap_remove(0);
        let kept = &partial.dims[..partial.rank() - 1];
        let in_groups = self.reshaped(&partial, &[kept, &[groups, members]].concat());
        Some(self.folded(monoid, &[in_groups], &[kept.len() + 1]))
    }

    /// The same elementwise work on the arrays from which its operands were split.
    fn before_split(&self, value: Value, merging: &Map, dims: &[usize], depth: usize) -> Option<Value> {
        let node = self.node(value);
        let Op::Elementwise(prim) = node.op else { return self.merged_without_a_copy(value, merging, dims) };
        // A bf16 is rounded if it has several users, and a second copy of it would take one of them away.
        if depth == 0 || node.ty == Bf16 {
            return None;
        }
        let operands = node.inputs.iter().map(|&input| self.before_split(input, merging, dims, depth - 1));
        Some(self.apply(prim, node.ty, &operands.collect::<Option<Vec<Value>>>()?))
    }
}
