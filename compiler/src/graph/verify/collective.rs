//! The shapes of collectives.

use super::{Checked, exactly, same_dims, same_type};
use crate::communicator::Communicator;
use crate::graph::map::squeezed;
use crate::graph::{Head, Op, Pattern};

pub fn verify(node: &Head, pattern: &Pattern, operands: &[&Head]) -> Checked {
    let &first = operands.first().ok_or("it has no operands")?;
    if let Pattern::Output(_) = pattern {
        let is_a_kernel = matches!(&first.op, Op::Collective(it) if matches!(it.pattern, Pattern::Pallas(_)));
        require!(is_a_kernel, "it must come from a Pallas kernel");
        return Ok(());
    }
    same_type("the result", node.ty, first.ty)?;
    if let Pattern::Fence | Pattern::Pallas(_) = pattern {
        require!(node.is_scalar() && first.is_scalar(), "it must pass on a scalar");
        return Ok(());
    }
    require!(!node.dims.is_empty() && !first.dims.is_empty(), "it exchanges a scalar");
    if let Pattern::Ragged { communicator } = pattern {
        let [_, output, scalars @ ..] = operands else { return Err("it has no output".to_owned()) };
        let are_triples =
            scalars.len().is_multiple_of(3 * communicator.size()) && scalars.iter().all(|it| it.is_scalar());
        require!(are_triples, "it needs triples of scalars for each member");
        same_dims("a row of the input", &first.dims[1..], &node.dims[1..])?;
        return same_dims("the output", &output.dims, &node.dims);
    }
    let [operand] = exactly(operands)?;
    match pattern {
        Pattern::Gather { communicator, dimension, .. } => {
            same_dims("the operand", &operand.dims, &piece(node, communicator, *dimension)?)
        }
        Pattern::ReduceScatter { communicator, dimension, .. } => {
            same_dims("the result", &node.dims, &piece(operand, communicator, *dimension)?)
        }
        Pattern::AllToAll { communicator, dimension } => {
            piece(node, communicator, *dimension).and(same_dims("the result", &node.dims, &operand.dims))
        }
        Pattern::Permute { .. }
        | Pattern::Ragged { .. }
        | Pattern::Fence
        | Pattern::Callback { .. }
        | Pattern::Pallas(_)
        | Pattern::Output(_) => same_dims("the result", &node.dims, &operand.dims),
    }
}

fn piece(whole: &Head, communicator: &Communicator, dimension: usize) -> Checked<Vec<usize>> {
    let mut dims = whole.dims.to_vec();
    let size = dims.get_mut(dimension).filter(|size| size.is_multiple_of(communicator.size()));
    *size.ok_or_else(|| format!("dimension {dimension} has no {} equal pieces", communicator.size()))? /=
        communicator.size();
    Ok(squeezed(&dims).to_vec())
}
