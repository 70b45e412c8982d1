//! Finds the parameters that hold indices, and how far those may go, so that made-up inputs can cover their range.
//!
//! A limit starts at an instruction that indexes an array, or that compares with an iota as a one-hot encoding does.
//! It is followed back through moves and simple arithmetic. An array with several limits takes the least.

use cranelift_entity::SecondaryMap;

use super::flat::{ArrayId, Flat, Origin};
use super::masks::Masks;
use crate::ir::axes::pick;
use crate::ir::{BinaryOp, Op};

struct Limits<'a> {
    flat: &'a Flat<'a>,
    masks: &'a Masks<'a>,
    limits: SecondaryMap<ArrayId, Option<u64>>,
}

/// For each parameter, the greatest value that is in range wherever it is used as an index.
pub fn of_parameters(flat: &Flat, masks: &Masks) -> Vec<Option<u64>> {
    let mut this = Limits { flat, masks, limits: SecondaryMap::new() };
    for (id, array) in flat.arrays.iter().rev() {
        if let Origin::Computed { op, operands, .. } = &array.origin {
            this.start_limits(id, op, operands);
        }
        if let Some(limit) = this.limits[id] {
            this.pass_on(&array.origin, limit);
        }
    }
    flat.parameters.iter().map(|&parameter| this.limits[parameter]).collect()
}

impl Limits<'_> {
    fn limit(&mut self, id: ArrayId, limit: u64) {
        let element = self.flat[id].shape.element;
        if element.is_integer() {
            let greatest_of_type = element.mask() >> u32::from(element.is_signed());
            let limit = limit.min(greatest_of_type);
            self.limits[id] = Some(self.limits[id].map_or(limit, |other| other.min(limit)));
        }
    }

    fn start_limits(&mut self, id: ArrayId, op: &Op, operands: &[ArrayId]) {
        let flat = self.flat;
        // The last start at which a window of these sizes fits, along each dimension.
        let last_starts = |window: &[usize]| -> Vec<u64> {
            flat.dims(operands[0]).iter().zip(window).map(|(&size, &width)| size.saturating_sub(width) as u64).collect()
        };
        match op {
            Op::DynamicSlice => self.limit_each(&operands[1..], &last_starts(flat.dims(id))),
            Op::DynamicUpdateSlice => self.limit_each(&operands[2..], &last_starts(flat.dims(operands[1]))),
            Op::Gather(gather) => {
                let limits = pick(&last_starts(&gather.slice_sizes), &gather.start_index_map);
                self.limit_vectors(operands[1], gather.index_vector_dim, &limits);
            }
            Op::Scatter(scatter) => {
                let (indices, updates) = (operands[operands.len() / 2], operands[operands.len() / 2 + 1]);
                let window = scatter.window_sizes(flat.dims(id).len(), flat.dims(updates));
                let limits = pick(&last_starts(&window), &scatter.scatter_dims_to_operand_dims);
                self.limit_vectors(indices, scatter.index_vector_dim, &limits);
            }
            // Group sizes must not add up to more than there is.
            Op::RaggedDot(ragged) => {
                let groups = flat.dims(operands[2]).last().map_or(1, |&groups| groups.max(1));
                self.limit(operands[2], (flat.dims(operands[0])[ragged.lhs_ragged] / groups) as u64);
            }
            Op::Compare { .. } => {
                for (iota, other) in [(operands[0], operands[1]), (operands[1], operands[0])] {
                    let position = self.masks.position(iota).filter(|position| position.as_constant().is_none());
                    let greatest = position.and_then(|position| position.bounds(flat.dims(iota)).1.try_into().ok());
                    greatest.into_iter().for_each(|greatest| self.limit(other, greatest));
                }
            }
            _ => {}
        }
    }

    /// A start along a dimension that is taken whole is always 0, whatever is given, and so says nothing.
    fn limit_each(&mut self, starts: &[ArrayId], limits: &[u64]) {
        for (&start, &limit) in starts.iter().zip(limits).filter(|&(_, &limit)| limit > 0) {
            self.limit(start, limit);
        }
    }

    /// `limits` has one for each component of the index vectors.
    fn limit_vectors(&mut self, indices: ArrayId, vector_dimension: usize, limits: &[u64]) {
        match self.flat.computed(indices) {
            Some((&Op::Concatenate { dimension }, parts))
                if dimension == vector_dimension && parts.len() == limits.len() =>
            {
                self.limit_each(parts, limits);
            }
            _ => limits.iter().for_each(|&limit| self.limit_each(&[indices], &[limit])),
        }
    }

    fn pass_on(&mut self, origin: &Origin, limit: u64) {
        let sources: Vec<ArrayId> = match origin {
            Origin::Computed { op: Op::Binary(op), operands, .. } => {
                return self.pass_through_arithmetic(*op, operands, limit);
            }
            Origin::Computed { op: Op::Select, operands, .. } => operands[1..].to_vec(),
            Origin::Computed { op: Op::Clamp, operands, .. } => vec![operands[1]],
            Origin::Computed { op: Op::Concatenate { .. }, operands, .. } => operands.clone(),
            Origin::Computed { op: Op::DynamicUpdateSlice, operands, .. } => operands[..2].to_vec(),
            Origin::Computed { op, operands, .. } if keeps_values(op) => vec![operands[0]],
            &Origin::Carried { id, variable } | &Origin::LoopResult { id, variable, .. } => {
                vec![self.flat.loops[id].variables[variable].initial]
            }
            Origin::Merged { branches, .. } => branches.iter().map(|branch| branch.1).collect(),
            Origin::Computed { .. } | Origin::DependsOn(_) | Origin::Parameter | Origin::LoopEnd(_) => Vec::new(),
        };
        sources.into_iter().for_each(|source| self.limit(source, limit));
    }

    fn pass_through_arithmetic(&mut self, op: BinaryOp, operands: &[ArrayId], limit: u64) {
        for side in 0..2 {
            let other = operands[1 - side];
            let greatest = self.masks.position(other).map(|position| position.bounds(self.flat.dims(other)).1);
            let limit = match (op, greatest) {
                (BinaryOp::Minimum | BinaryOp::Maximum, _) | (BinaryOp::Add, None) => i128::from(limit),
                // Where this is negative, the sum is JAX's wrapping of a negative index, which says nothing.
                (BinaryOp::Add, Some(added)) => i128::from(limit) - added,
                (BinaryOp::Subtract, Some(taken)) if side == 0 => i128::from(limit) + taken,
                (BinaryOp::Multiply, Some(factor @ 1..)) => i128::from(limit) / factor,
                _ => continue,
            };
            if let Ok(limit @ 1..) = u64::try_from(limit) {
                self.limit(operands[side], limit);
            }
        }
    }
}

/// Whether every element of the result is one of the first operand's.
fn keeps_values(op: &Op) -> bool {
    let moves = matches!(op, Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. } | Op::Reverse { .. });
    let picks = matches!(op, Op::Slice(_) | Op::DynamicSlice | Op::Gather(_) | Op::Pad(_) | Op::Sort { .. });
    moves || picks || *op == Op::Convert
}
