//! Sends each operation on arrays to the code that defines it.

use tpuc_tensor::{Shape, Tensor, View, ensure_memory};

use super::frame::Value;
use super::scalar_function::ScalarFunction;
use super::{
    EvalError, Evaluated, Evaluator, batch_norm, complex, contraction, indexing, linear_algebra, movement, ragged,
    reduction, rng, scalar, sort,
};
use crate::ir::axes::other_axes;
use crate::ir::{Computation, ComputationId, Instruction, Op};

struct Scan {
    dimension: usize,
    num_carries: usize,
    is_reverse: bool,
    body: ComputationId,
}

impl Evaluator<'_> {
    /// Runs an operation that takes and gives arrays.
    pub(super) fn arrays(
        &self,
        computation: &Computation,
        instruction: &Instruction,
        operands: Vec<Tensor>,
    ) -> Evaluated<Vec<Tensor>> {
        let results: Vec<&Shape> = instruction.ty.arrays().into_iter().map(|array| &array.shape).collect();
        if results.iter().all(|shape| shape.element_count() == 0) {
            return Ok(results.into_iter().cloned().map(Tensor::zeros).collect());
        }
        ensure_memory(working_bytes(&instruction.op, &operands, &results))
            .map_err(|source| EvalError::TooLarge { place: self.place(instruction), source })?;
        let result = results[0];
        let function = |callee| ScalarFunction::new(self, callee);
        let array = match &instruction.op {
            op if scalar::is_elementwise(op) => scalar::each_element(op, &operands, result),
            Op::Constant(tensor) => tensor.clone(),
            &Op::Iota { dimension } => movement::iota(result, dimension),
            Op::Reshape => movement::reinterpret(&operands[0], result),
            Op::BitcastConvert => movement::bitcast_convert(&operands[0], result),
            Op::Bitcast => movement::bitcast(&operands[0], &computation[instruction.operands[0]].ty, &instruction.ty),
            Op::Broadcast { dimensions } => movement::broadcast(&operands[0], &result.dims, dimensions),
            Op::Transpose { permutation } => operands[0].transpose(permutation),
            Op::Reverse { dimensions } => movement::reverse(&operands[0], dimensions),
            Op::Slice(ranges) => movement::slice(&operands[0], ranges, result),
            &Op::Concatenate { dimension } => movement::concatenate(&operands, dimension, result),
            Op::Pad(padding) => movement::pad(&operands[0], &operands[1], padding, result),
            &Op::GetDimensionSize { dimension } => {
                Tensor::from_bits(result.clone(), |_| operands[0].shape().dims[dimension] as u64)
            }
            Op::PartitionId => Tensor::from_bits(result.clone(), |_| self.module.ids_of(self.device).1 as u64),
            Op::ReplicaId => Tensor::from_bits(result.clone(), |_| self.module.ids_of(self.device).0 as u64),
            Op::Collective(collective) => self.collective(instruction, collective, operands, result)?,
            Op::DynamicSlice => indexing::dynamic_slice(&operands[0], &operands[1..], result),
            Op::DynamicUpdateSlice => indexing::dynamic_update_slice(operands),
            Op::Gather(gather) => indexing::gather(&operands[0], &operands[1], gather, result),
            Op::Dot(dot) => complex::product(&operands, result, |a, b, result| contraction::dot(a, b, dot, result)),
            Op::RaggedDot(dot) => {
                complex::product(&operands, result, |a, b, result| ragged::dot(a, b, &operands[2], dot, result))
            }
            Op::Convolution(conv) => {
                complex::product(&operands, result, |a, b, result| contraction::convolution(a, b, conv, result))
            }
            Op::Fft { kind, lengths } => linear_algebra::fft(&operands[0], *kind, lengths, result),
            &Op::Cholesky { is_lower } => linear_algebra::cholesky(&operands[0], is_lower),
            Op::TriangularSolve(solve) => linear_algebra::triangular_solve(&operands[0], &operands[1], solve),
            &Op::Map { computation } => function(computation).map(&operands, result)?,
            Op::SelectAndScatter { window, select, scatter } => {
                reduction::select_and_scatter(&operands, window, function(*select), function(*scatter))?
            }
            &Op::BatchNormInference { epsilon, feature_index } => {
                batch_norm::inference(&operands, epsilon, feature_index)
            }

            Op::Scatter(scatter) => return indexing::scatter(operands, scatter, function(scatter.combiner)),
            Op::Reduce { dimensions, reducer } => {
                return reduction::reduce(&operands, dimensions, function(*reducer), &results);
            }
            Op::ReduceWindow { window, reducer } => {
                return reduction::reduce_window(&operands, window, function(*reducer), &results);
            }
            &Op::Sort { dimension, comparator, .. } => return sort::sort(&operands, dimension, function(comparator)),
            &Op::TopK { largest, .. } => return Ok(sort::top_k(&operands[0], largest, result)),
            &Op::BatchNormTraining { epsilon, feature_index } => {
                return Ok(batch_norm::training(&operands, epsilon, feature_index));
            }
            &Op::BatchNormGrad { epsilon, feature_index } => {
                return Ok(batch_norm::grad(&operands, epsilon, feature_index));
            }
            &Op::RngBitGenerator(algorithm) => return Ok(rng::generate(algorithm, &operands[0], results[1])),
            &Op::Scan { dimension, num_carries, is_reverse, body } => {
                return self.scan(instruction, Scan { dimension, num_carries, is_reverse, body }, operands, &results);
            }
            op => unreachable!("{} works on whole values", op.name()),
        };
        Ok(vec![array])
    }

    fn scan(
        &self,
        instruction: &Instruction,
        scan: Scan,
        mut inputs: Vec<Tensor>,
        results: &[&Shape],
    ) -> Evaluated<Vec<Tensor>> {
        let Scan { dimension, num_carries, is_reverse, body } = scan;
        let mut carries = inputs.split_off(inputs.len() - num_carries);
        let stacked = &results[..results.len() - num_carries];
        let mut outputs: Vec<Tensor> = stacked.iter().map(|&shape| Tensor::zeros(shape.clone())).collect();
        let length = inputs[0].shape().dims[dimension];
        for trip in 0..length {
            self.count_trip(instruction)?;
            let position = if is_reverse { length - 1 - trip } else { trip };
            let slice_of = |shape: &Shape| {
                View::of(shape).narrow(dimension, position, 1, 1).select(&other_axes(shape.rank(), &[dimension]))
            };
            let slices = inputs.iter().map(|input| input.read(&slice_of(input.shape())));
            let mut given = self.call(body, slices.chain(carries).map(Value::Array).collect())?.into_arrays();
            carries = given.split_off(outputs.len());
            for (output, slice) in outputs.iter_mut().zip(given) {
                output.write(&slice_of(output.shape()), &slice, &View::of(slice.shape()));
            }
        }
        outputs.extend(carries);
        Ok(outputs)
    }
}

/// A bound on the memory that an operation takes: its results, and any wide copies and lists of offsets.
fn working_bytes(op: &Op, operands: &[Tensor], results: &[&Shape]) -> usize {
    let scratch_per_element = match op {
        Op::Dot(_) | Op::RaggedDot(_) | Op::Convolution(_) | Op::Sort { .. } | Op::TopK { .. } => 24,
        Op::Fft { .. } | Op::Cholesky { .. } | Op::TriangularSolve(_) => 32,
        Op::Gather(_) | Op::Scatter(_) | Op::Reduce { .. } | Op::ReduceWindow { .. } => 16,
        Op::SelectAndScatter { .. } | Op::RngBitGenerator(_) | Op::Bitcast | Op::Map { .. } => 8,
        _ => 0,
    };
    let shapes = operands.iter().map(Tensor::shape).chain(results.iter().copied());
    let scratch = shapes.map(|shape| shape.element_count() * scratch_per_element);
    scratch.chain(results.iter().map(|shape| shape.bytes())).fold(0, usize::saturating_add)
}
