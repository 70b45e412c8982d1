//! The invariants of a core graph. Each node's type and shape are inferred again, and compared with the stated ones.
//!
//! - Inputs come before their users, no dimension is 0 or 1, and every element fits one word.
//! - Each operation has the number, the types and the shapes of operands that [`Op`] gives for it. Those of the
//!   primitives and of a reducer's formula are in `formula.rs`.
//! - Every map has an index for each dimension of its array, and stays within the array wherever its starts take it.
//! - A loop's initial, carried, next and picked values agree, and so do the results of a conditional's branches.
//! - A `While` or a `Conditional` is read by `Pick` alone, and a carried value is seen only inside its loop.
//! - No result is given twice.

/// Returns the message as the error unless the condition holds.
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}

mod collective;
mod control;
mod formula;
#[cfg(test)]
mod tests;

use itertools::Itertools;
use tpuc_tensor::ElementType::{self, Bf16, F8, F16, F32, S8, S32, S64, U8, U32, U64};

use super::formula::{Formula, Prim, Reducer};
use super::map::{Affine, Axis, Map, are_distinct};
use super::{Graph, Head, Network, Node, Op, Placement, Value, packing};

type Checked<T = ()> = Result<T, String>;

impl Graph {
    /// Names the first node that breaks an invariant, and the invariant.
    pub fn verify(&self) -> Result<(), String> {
        for (value, node) in &self.nodes {
            self.verify_node(value, node).map_err(|cause| self.blame(value, &cause))?;
        }
        self.verify_results()?;
        self.verify_loops()
    }

    fn blame(&self, value: Value, cause: &str) -> String {
        format!("{value} = {}: {cause}", self[value].head)
    }

    fn verify_results(&self) -> Checked {
        for &(port, value) in &self.results {
            require!(self.nodes.is_valid(value), "result {port} is {value}, which is not in the graph");
            require!(!control::is_control(&self[value]), "result {port} is {value}, which is not an array");
        }
        let repeated = self.results.iter().map(|&(port, _)| port).duplicates().next();
        repeated.map_or(Ok(()), |port| Err(format!("result {port} is given twice")))
    }

    fn verify_node(&self, value: Value, node: &Node) -> Checked {
        for &input in &node.inputs {
            require!(input < value, "its operand {input} does not come before it");
            let reads_control = control::is_control(&self[input]);
            require!(!reads_control || matches!(node.op, Op::Pick(_)), "only a pick may read {input}");
        }
        require!(node.dims.iter().all(|&size| size >= 2), "it has a dimension of size 0 or 1");
        require!(fits_a_word(node.ty), "no value has the type {}", node.ty);

        let operands: Vec<&Head> = node.inputs.iter().map(|&input| &*self[input].head).collect();
        match &node.op {
            Op::Parameter(_) | Op::Table(_) | Op::Splat(_) | Op::Undefined | Op::Carried(..) => {
                let [] = exactly(&operands)?;
                Ok(())
            }
            Op::Words(_) => {
                let [] = exactly(&operands)?;
                same_type("the result", node.ty, U32)
            }
            Op::Iota(position) => verify_iota(node, position, &operands),
            Op::Elementwise(prim) => verify_elementwise(node, *prim, &operands),
            Op::View(map) => {
                let [array] = exactly(&operands)?;
                same_type("the result", node.ty, array.ty)?;
                verify_map(map, array, &node.dims)
            }
            Op::Gather(placement) => verify_gather(node, placement, &operands),
            Op::Update(placement) => verify_update(node, placement, &operands),
            Op::Indices { .. } => {
                let [indices] = exactly(&operands)?;
                same_type("the operand", indices.ty, S32)?;
                alike("the result", node, indices)
            }
            Op::Reduce { reducer, axes, result } => verify_reduce(node, reducer, axes, *result, &operands),
            Op::Scatter(formula) => verify_scatter(node, formula, &operands),
            Op::Network { network, result } => verify_network(node, network, *result, &operands),
            Op::Contract { maps, depth } => verify_contract(node, maps, depth, &operands),
            Op::PerDevice(_) => {
                let [] = exactly(&operands)?;
                require!(node.is_scalar(), "it must be a scalar");
                Ok(())
            }
            Op::Collective(it) => collective::verify(node, &it.pattern, &operands),
            Op::While { .. } => control::verify_while(&operands),
            Op::Conditional { branches } => control::verify_conditional(*branches, &operands),
            Op::Pick(index) => {
                let [_] = exactly(&operands)?;
                self.verify_pick(node, *index)
            }
        }
    }
}

/// An f16 is held as a u16, and a 64-bit integer as two planes of u32.
fn fits_a_word(ty: ElementType) -> bool {
    !matches!(ty, F16 | S64 | U64 | ElementType::C64)
}

fn exactly<T: Copy, const N: usize>(operands: &[T]) -> Checked<[T; N]> {
    operands.try_into().map_err(|_| format!("it has {} operands, but takes {N}", operands.len()))
}

fn same_type(what: &str, found: ElementType, expected: ElementType) -> Checked {
    require!(found == expected, "{what} is {found}, but must be {expected}");
    Ok(())
}

fn same_dims(what: &str, found: &[usize], expected: &[usize]) -> Checked {
    require!(found == expected, "{what} has the shape {found:?}, but must have {expected:?}");
    Ok(())
}

fn alike(what: &str, found: &Head, expected: &Head) -> Checked {
    same_type(what, found.ty, expected.ty)?;
    same_dims(what, &found.dims, &expected.dims)
}

fn verify_iota(node: &Head, position: &Affine, operands: &[&Head]) -> Checked {
    let [] = exactly(operands)?;
    same_type("the result", node.ty, S32)?;
    verify_axes(position, node.dims.len())
}

fn verify_elementwise(node: &Head, prim: Prim, operands: &[&Head]) -> Checked {
    for operand in operands {
        same_dims("an operand", &operand.dims, &node.dims)?;
    }
    let types: Vec<ElementType> = operands.iter().map(|operand| operand.ty).collect();
    prim.verify(&types, node.ty)
}

fn verify_gather(node: &Head, placement: &Placement, operands: &[&Head]) -> Checked {
    let [array, starts @ ..] = operands else { return Err("it has no array to read".to_owned()) };
    // Each element of a scattered read lands in a word of its own.
    let is_widened = placement.is_scattered() && packing(array.ty) > 1;
    let widened = if array.ty == Bf16 { F32 } else { S32 };
    same_type("the result", node.ty, if is_widened { widened } else { array.ty })?;
    verify_placement(placement, array, starts, &node.dims)
}

fn verify_update(node: &Head, placement: &Placement, operands: &[&Head]) -> Checked {
    let [array, written, starts @ ..] = operands else { return Err("it needs an array and a value".to_owned()) };
    alike("the result", node, array)?;
    same_type("the written value", written.ty, array.ty)?;
    let moves = |axis: Axis| placement.uses(axis);
    require!(Axis::all(written.dims.len()).all(moves), "it writes several elements to one place");
    verify_placement(placement, array, starts, &written.dims)
}

fn verify_reduce(node: &Head, reducer: &Reducer, axes: &[usize], result: usize, operands: &[&Head]) -> Checked {
    require!(result < operands.len(), "it has {} operands, and so no result {result}", operands.len());
    let sizes = &operands[result].dims;
    for operand in operands {
        same_dims("an operand", &operand.dims, sizes)?;
    }
    let axes_exist = axes.iter().all(|&axis| axis < sizes.len());
    require!(!axes.is_empty() && axes_exist && are_distinct(axes), "it must reduce distinct axes of {sizes:?}");

    let types: Vec<ElementType> = operands.iter().map(|operand| operand.ty).collect();
    reducer.verify(&types)?;
    same_type("the result", node.ty, types[result])?;
    let kept_axes = (0..sizes.len()).filter(|axis| !axes.contains(axis));
    let kept: Vec<usize> = kept_axes.map(|axis| sizes[axis]).collect();
    same_dims("the result", &node.dims, &kept)
}

fn verify_scatter(node: &Head, formula: &Formula, operands: &[&Head]) -> Checked {
    let [array, rows, others @ ..] = operands else { return Err("it needs an array and rows".to_owned()) };
    alike("the result", node, array)?;
    same_type("the rows", rows.ty, S32)?;
    let (&[_, width], &[count]) = (&array.dims[..], &rows.dims[..]) else {
        return Err("it takes a matrix, and a vector of rows".to_owned());
    };
    others.iter().try_for_each(|operand| same_dims("an operand", &operand.dims, &[count, width]))?;
    let inputs = [array].into_iter().chain(others).map(|operand| operand.ty).collect_vec();
    formula.verify_signature(&inputs, &[node.ty])
}

fn verify_network(node: &Head, network: &Network, result: usize, operands: &[&Head]) -> Checked {
    let Some(Head { dims: sizes, .. }) = operands.first() else { return Err("it has no operand".to_owned()) };
    operands.iter().try_for_each(|operand| same_dims("an operand", &operand.dims, sizes))?;
    require!(network.axis + 1 < sizes.len(), "its axis must be an outer one of {sizes:?}");
    require!(node.elements() == operands[0].elements(), "its result must be as large as an operand");
    verify_map(&network.map, node, sizes)?;

    let (formula, length) = (&network.formula, sizes[network.axis]);
    formula.verify()?;
    let results = (0..formula.outputs.len() / length).map(|result| formula.output_type(result)).collect_vec();
    require!(results.get(result) == Some(&node.ty), "it has no result {result} of type {}", node.ty);
    let inputs = operands.iter().map(|operand| operand.ty).collect_vec();
    formula.verify_signature(&inputs.repeat(length), &results.repeat(length))
}

fn verify_contract(node: &Head, maps: &[Map; 2], depth: &[usize], operands: &[&Head]) -> Checked {
    let [lhs, rhs] = exactly(operands)?;
    let sum = match (lhs.ty, rhs.ty) {
        (Bf16, Bf16) => F32,
        (S8 | U8, S8 | U8) => S32,
        (F8(lhs), F8(rhs)) if lhs.is_for_products() && rhs.is_for_products() => F32,
        (lhs, rhs) => return Err(format!("the MXU does not multiply {lhs} by {rhs}")),
    };
    same_type("the result", node.ty, sum)?;
    require!(depth.iter().all(|&size| size >= 2), "it sums over an axis of size 0 or 1");

    let sizes = [&node.dims[..], depth].concat();
    verify_map(&maps[0], lhs, &sizes)?;
    verify_map(&maps[1], rhs, &sizes)?;
    let columns = node.dims.len().checked_sub(1);
    let has_one_owner = columns.is_some_and(|axis| maps[0].uses(axis) != maps[1].uses(axis));
    require!(has_one_owner, "the result's last axis must belong to one operand alone");
    Ok(())
}

fn verify_axes(index: &Affine, rank: usize) -> Checked {
    require!(index.terms.iter().all(|&(axis, _)| axis.index() < rank), "the index {index} uses more than {rank} axes");
    Ok(())
}

/// `sizes` are those of the axes along which the array is read.
fn verify_map(map: &Map, array: &Head, sizes: &[usize]) -> Checked {
    require!(map.len() == array.dims.len(), "the map {map} does not have the rank of {:?}", array.dims);
    for (index, &size) in map.iter().zip(&array.dims) {
        verify_index(index, 0, size, sizes)?;
    }
    Ok(())
}

/// That an index, with up to `limit` added at run time, stays within a dimension of `size`.
fn verify_index(index: &Affine, limit: usize, size: usize, sizes: &[usize]) -> Checked {
    verify_axes(index, sizes.len())?;
    let (least, most) = index.bounds(sizes);
    let most = most + limit as i64;
    require!(least >= 0 && most < size as i64, "the index {index} covers {least}..={most} of a dimension of {size}");
    Ok(())
}

fn verify_placement(placement: &Placement, array: &Head, starts: &[&Head], sizes: &[usize]) -> Checked {
    verify_map(&placement.map, array, sizes)?;
    let expected = placement.starts.len();
    require!(starts.len() == expected, "it has {} arrays of starts, but moves by {expected}", starts.len());
    let moved: Vec<usize> = placement.starts.iter().map(|start| start.dimension).collect();
    let dimensions_exist = moved.iter().all(|&dimension| dimension < array.dims.len());
    require!(dimensions_exist && are_distinct(&moved), "its starts must move distinct dimensions of {:?}", array.dims);

    for (start, values) in placement.starts.iter().zip(starts) {
        same_type("a start", values.ty, S32)?;
        require!(start.multiple > 0, "a start is a multiple of 0");
        verify_map(&start.map, values, sizes)?;
        verify_index(&placement.map[start.dimension], start.limit, array.dims[start.dimension], sizes)?;
    }
    Ok(())
}
