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
    let share_touched = -libm::expm1(lookups as f64 * libm::log1p(-share_of_one_window));
    ((size as f64 * share_touched) as u64).min(moved)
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
