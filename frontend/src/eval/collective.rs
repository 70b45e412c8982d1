//! What each collective gives the members of a group, from the operands of all.

use tpuc_tensor::{Shape, Tensor, View};

use super::devices::Brought;
use super::scalar_function::ScalarFunction;
use super::{EvalError, Evaluated, Evaluator, movement};
use crate::ir::{BinaryOp, Collective, CollectiveKind, ComputationId, Instruction};

impl Evaluator<'_> {
    /// In a permute, a device is in one group as a source and in another as a target.
    pub(super) fn collective(
        &self,
        instruction: &Instruction,
        Collective { kind, groups }: &Collective,
        operands: Vec<Tensor>,
        result: &Shape,
    ) -> Evaluated<Tensor> {
        for (number, group) in groups.devices.iter().enumerate() {
            let id = (std::ptr::from_ref(instruction).addr(), number);
            for rank in (0..group.len()).filter(|&rank| group[rank] as usize == self.device) {
                if let Some(brought) = self.meetings.join(id, group, rank, operands.clone()) {
                    self.meetings.end(group, self.results_by_rank(*kind, &brought, result)?);
                }
            }
        }
        let deadlock = |()| EvalError::Deadlock { place: self.place(instruction), device: self.device };
        Ok(self.meetings.wait(self.device).map_err(deadlock)?.unwrap_or_else(|| Tensor::zeros(result.clone())))
    }

    fn results_by_rank(
        &self,
        kind: CollectiveKind,
        brought: &Brought,
        result: &Shape,
    ) -> Evaluated<Vec<Option<Tensor>>> {
        let arrays: Vec<Tensor> = brought.iter().map(|operands| operands[0].clone()).collect();
        let (members, ranks) = (arrays.len(), 0..arrays.len());
        let results = match kind {
            CollectiveKind::AllReduce { reducer } => vec![self.combined(&arrays, reducer)?; members],
            CollectiveKind::AllGather { dimension } => vec![movement::concatenate(&arrays, dimension, result); members],
            CollectiveKind::ReduceScatter { dimension, reducer } => {
                let whole = self.combined(&arrays, reducer)?;
                ranks.map(|rank| part(&whole, dimension, rank, members)).collect()
            }
            CollectiveKind::AllToAll { dimension } => {
                let parts_for =
                    |rank| arrays.iter().map(|array| part(array, dimension, rank, members)).collect::<Vec<_>>();
                ranks.map(|rank| movement::concatenate(&parts_for(rank), dimension, result)).collect()
            }
            CollectiveKind::RaggedAllToAll => ranks.map(|rank| ragged_result(brought, rank)).collect(),
            CollectiveKind::Permute => return Ok(vec![None, Some(arrays[0].clone())]),
            CollectiveKind::Broadcast => vec![arrays[0].clone(); members],
        };
        Ok(results.into_iter().map(Some).collect())
    }

    /// Element by element, in order of rank.
    fn combined(&self, arrays: &[Tensor], reducer: ComputationId) -> Evaluated<Tensor> {
        let (mut reducer, shape) = (ScalarFunction::new(self, reducer), arrays[0].shape());
        if let Some(op) = reducer.as_float_arithmetic() {
            let combine = |a: f64, b: f64| if op == BinaryOp::Add { a + b } else { a * b };
            let value_at =
                |index| arrays[1..].iter().map(|array| array.f64_at(index)).fold(arrays[0].f64_at(index), combine);
            return Ok(Tensor::from_f64(shape.clone(), value_at));
        }
        let mut combined = arrays[0].clone();
        for array in &arrays[1..] {
            for index in 0..shape.element_count() {
                let bits = reducer.call([combined.bits_at(index), array.bits_at(index)])?[0];
                combined.set_bits(index, bits);
            }
        }
        Ok(combined)
    }
}

fn part(array: &Tensor, dimension: usize, rank: usize, members: usize) -> Tensor {
    let size = array.shape().dims[dimension] / members;
    array.read(&View::of(array.shape()).narrow(dimension, rank * size, size, 1))
}

fn ragged_result(brought: &Brought, receiver: usize) -> Tensor {
    let mut output = brought[receiver][1].clone();
    for operands in brought {
        let [input, _, input_offsets, send_sizes, output_offsets, _] = &operands[..] else {
            unreachable!("the verifier saw six operands")
        };
        let per_member = input_offsets.shape().dims[0] / brought.len();
        let (rows_in, rows_out) = (input.shape().dims[0], output.shape().dims[0]);
        for entry in receiver * per_member..(receiver + 1) * per_member {
            let clamped = |vector: &Tensor, most: usize| {
                vector.shape().element.to_integer(vector.bits_at(entry)).clamp(0, most as i128) as usize
            };
            let (from, to) = (clamped(input_offsets, rows_in), clamped(output_offsets, rows_out));
            let rows = clamped(send_sizes, (rows_in - from).min(rows_out - to));
            if rows > 0 {
                let place = View::of(output.shape()).narrow(0, to, rows, 1);
                output.write(&place, input, &View::of(input.shape()).narrow(0, from, rows, 1));
            }
        }
    }
    output
}
