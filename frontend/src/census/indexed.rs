//! How many different elements a gather reads, or a scatter writes, given that indices may repeat.

use std::collections::HashSet;

use super::flat::{ArrayId, Flat};
use crate::ir::Op;

/// `moved` counts the elements of all the windows together, which `indices` place in `table`.
///
/// Indices that are not known are taken to be drawn evenly, as a timing-only run draws them.
pub fn indexed_elements(flat: &Flat, indices: ArrayId, moved: u64, table: ArrayId, vector_dimension: usize) -> u64 {
    let components = flat.dims(indices).get(vector_dimension).map_or(1, |&count| count.max(1) as u64);
    let (lookups, size) = (flat.elements(indices) / components, flat.elements(table));
    if lookups <= 1 || moved == 0 || size == 0 {
        return moved.min(size);
    }
    if let Some(different) = different_values(flat, indices).filter(|_| components == 1) {
        return (u128::from(moved) * u128::from(different) / u128::from(lookups)).min(size.into()) as u64;
    }
    let share_of_one_window = (moved as f64 / lookups as f64 / size as f64).min(1.0);
    ((size as f64 * share_touched(share_of_one_window, lookups)) as u64).min(moved)
}

/// The elements of `weights` in those of its groups that any of `rows` goes to, if each row's group is drawn evenly.
pub fn elements_of_used_groups(flat: &Flat, weights: ArrayId, group_dimension: usize, rows: u64) -> u64 {
    let groups = flat.dims(weights)[group_dimension].max(1) as f64;
    let used_groups = (groups * share_touched(1.0 / groups, rows.max(1))).round();
    flat.elements(weights) / groups as u64 * used_groups as u64
}

/// The expected share of an array that so many draws touch, if each touches `share` of it.
fn share_touched(share: f64, draws: u64) -> f64 {
    -libm::expm1(draws as f64 * libm::log1p(-share))
}

/// Known for a constant and for an iota, also under the select with which JAX wraps negative indices round.
fn different_values(flat: &Flat, mut indices: ArrayId) -> Option<u64> {
    loop {
        indices = match flat.computed(indices)? {
            (Op::Constant(tensor), _) => {
                let values: HashSet<u64> = (0..tensor.shape().element_count()).map(|at| tensor.bits_at(at)).collect();
                return Some(values.len() as u64);
            }
            (&Op::Iota { dimension }, _) => return Some(flat.dims(indices)[dimension] as u64),
            (Op::Reshape | Op::Broadcast { .. } | Op::Convert, &[operand]) => operand,
            (Op::Select, &[_, wrapped, plain]) if flat.computed(wrapped)?.1.contains(&plain) => plain,
            _ => return None,
        };
    }
}
