//! The arithmetic that each instruction asks for.

use std::collections::HashMap;

use cranelift_entity::SecondaryMap;
use tpuc_tensor::{ElementType, Shape};

use super::demand::Demands;
use super::flat::{ArrayId, Flat, Origin, VisitId, reshaped_axes};
use super::masks::Masks;
use super::windows::taps_on_lattice;
use crate::eval::scalar;
use crate::ir::axes::{other_axes, pick};
use crate::ir::{Convolution, FftKind, Module, Op, RaggedMode, UnaryOp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Work {
    /// Two for each product of a dot or a convolution, and the textbook count for a transform, a factor or a solve.
    pub flops: u64,
    /// Whether those are products of integers of 8 bits or fewer.
    pub is_int8: bool,
    /// Whether they are products of the kinds of fp8 that matrix units take, widened first or not.
    pub is_fp8: bool,
    /// One for each element of any other arithmetic.
    pub vector_operations: u64,
    /// Whether those are exponentials, logarithms, roots or their like.
    pub is_transcendental: bool,
}

struct Counter<'a> {
    module: &'a Module,
    flat: &'a Flat<'a>,
    masks: &'a Masks<'a>,
    demands: &'a Demands<'a>,
    /// A bit for each dimension along which an array only repeats itself.
    repeats: SecondaryMap<ArrayId, u64>,
}

pub fn count(module: &Module, flat: &Flat, masks: &Masks, demands: &Demands) -> HashMap<VisitId, Work> {
    let mut counter = Counter { module, flat, masks, demands, repeats: SecondaryMap::new() };
    let mut work = HashMap::new();
    for (id, array) in &flat.arrays {
        let Origin::Computed { visit, op, operands } = &array.origin else { continue };
        counter.repeats[id] = counter.find_repeats(id, op, operands);
        if demands.is_needed(id) && flat.elements(id) > 0 {
            work.insert(*visit, counter.work(id, op, operands));
        }
    }
    work
}

fn axes_where(rank: usize, holds: impl Fn(usize) -> bool) -> u64 {
    (0..rank).filter(|&axis| holds(axis)).map(|axis| 1 << axis).sum()
}

fn share_of(count: u64, share: f64) -> u64 {
    if share < 1.0 { (count as f64 * share).round() as u64 } else { count }
}

impl Counter<'_> {
    fn find_repeats(&self, id: ArrayId, op: &Op, operands: &[ArrayId]) -> u64 {
        let dims = self.flat.dims(id);
        let repeats_in = |operand: ArrayId, axis: usize| self.repeats[operand] >> axis & 1 == 1;
        let repeats_along = |axis: usize| match op {
            Op::Iota { dimension } => axis != *dimension,
            Op::Constant(_) => self.masks.constant(id).is_some(),
            Op::Broadcast { dimensions } => {
                dimensions.iter().position(|&at| at == axis).is_none_or(|at| repeats_in(operands[0], at))
            }
            Op::Transpose { permutation } => repeats_in(operands[0], permutation[axis]),
            Op::Slice(_) | Op::Reverse { .. } | Op::DynamicSlice => repeats_in(operands[0], axis),
            // A dimension that is split or merged may repeat in part, and is taken to do so throughout.
            Op::Reshape if self.repeats[operands[0]] != 0 => {
                let from = self.flat.dims(operands[0]);
                let kept = reshaped_axes(from, dims);
                let any_other_repeats =
                    (0..from.len()).any(|at| kept[at].is_none() && from[at] > 1 && repeats_in(operands[0], at));
                kept.iter().position(|&at| at == Some(axis)).map_or(any_other_repeats, |at| repeats_in(operands[0], at))
            }
            _ if scalar::is_elementwise(op) => {
                operands.iter().all(|&operand| self.flat.dims(operand).is_empty() || repeats_in(operand, axis))
            }
            _ => false,
        };
        axes_where(dims.len(), repeats_along)
    }

    /// The elements that are needed, counting those that a broadcast repeats once.
    fn distinct_elements(&self, id: ArrayId) -> u64 {
        let dims = self.flat.dims(id).iter().enumerate();
        let distinct: u64 =
            dims.filter(|&(axis, _)| self.repeats[id] >> axis & 1 == 0).map(|(_, &size)| size as u64).product();
        distinct.min(self.demands.elements(id).0)
    }

    fn work(&self, id: ArrayId, op: &Op, operands: &[ArrayId]) -> Work {
        // One product of complex numbers is four of real ones.
        let real_products = if self.flat[id].shape.element == ElementType::C64 { 4 } else { 1 };
        if let Some(flops) = self.textbook_flops(id, op, operands, real_products) {
            return Work { flops, ..Work::default() };
        }
        let products = self.products(id, op, operands).saturating_mul(real_products);
        if products > 0 {
            let is_byte = |&operand: &ArrayId| {
                let element = self.flat[operand].shape.element;
                element.is_integer() && element.bits() <= 8
            };
            let visible = operands[..2].iter().map(|&operand| self.masks.visible_share(operand));
            let share = visible.fold(self.masks.needed_share(id), f64::min);
            let flops = share_of(products, share).saturating_mul(2);
            let is_fp8 = operands[..2].iter().all(|&operand| self.holds_fp8(operand));
            return Work { flops, is_int8: operands[..2].iter().all(is_byte), is_fp8, ..Work::default() };
        }
        let vector_operations = self.vector_operations(id, op, operands);
        Work { vector_operations, is_transcendental: is_transcendental(op), ..Work::default() }
    }

    /// For matrices of order n, a Cholesky factor takes n^3 / 3, and a triangular solve n^2 for each right-hand side.
    fn textbook_flops(&self, id: ArrayId, op: &Op, operands: &[ArrayId], real_products: u64) -> Option<u64> {
        let order = |matrices: ArrayId| self.flat.dims(matrices).last().map_or(0, |&size| size as u64);
        match op {
            Op::Fft { kind, lengths } => Some(self.fft_flops(id, *kind, lengths)),
            Op::Cholesky { .. } => Some(self.flat.elements(id).saturating_mul(order(id) * real_products) / 3),
            Op::TriangularSolve(_) => Some(self.flat.elements(id).saturating_mul(order(operands[0]) * real_products)),
            _ => None,
        }
    }

    /// The customary 5 n log2 n for each transform, and half of that where one side is real.
    fn fft_flops(&self, id: ArrayId, kind: FftKind, lengths: &[usize]) -> u64 {
        let dims = self.flat.dims(id);
        let transforms = dims[..dims.len() - lengths.len()].iter().product::<usize>() as f64;
        let points = lengths.iter().product::<usize>() as f64;
        let factor = if matches!(kind, FftKind::Forward | FftKind::Inverse) { 5.0 } else { 2.5 };
        (factor * transforms * points * libm::log2(points)) as u64
    }

    /// Whether an array is of fp8, or is only a wider copy of some.
    fn holds_fp8(&self, mut id: ArrayId) -> bool {
        use Op::{Bitcast, Broadcast, Convert, Copy, DynamicSlice, Gather, Reshape, Reverse, Slice, Transpose};
        let copies = |op: &Op| {
            matches!(op, Bitcast | Broadcast { .. } | Convert | Copy | Reshape | Reverse { .. } | Transpose { .. })
                || matches!(op, DynamicSlice | Gather(_) | Slice(_))
        };
        loop {
            match (self.flat[id].shape.element, &self.flat[id].origin) {
                (ElementType::F8(kind), _) => return kind.is_for_products(),
                (element, _) if !element.is_float() => return false,
                (_, Origin::Computed { op, operands, .. }) if copies(op) => id = operands[0],
                _ => return false,
            }
        }
    }

    fn products(&self, id: ArrayId, op: &Op, operands: &[ArrayId]) -> u64 {
        let size =
            |operand: usize, axes: &[usize]| pick(self.flat.dims(operands[operand]), axes).iter().product::<usize>();
        match op {
            Op::Dot(dot) => self.flat.elements(id).saturating_mul(size(0, &dot.lhs_contracting) as u64),
            // Each element of lhs meets one group's slice of rhs.
            Op::RaggedDot(ragged) => {
                let (rhs, dot) = (self.flat.dims(operands[1]), &ragged.dot);
                let groups = if let RaggedMode::NonContracting { rhs_group } = ragged.mode {
                    vec![rhs_group]
                } else {
                    Vec::new()
                };
                let free = other_axes(rhs.len(), &[&dot.rhs_batch[..], &dot.rhs_contracting, &groups].concat());
                self.flat.elements(operands[0]).saturating_mul(size(1, &free) as u64)
            }
            Op::Convolution(_) if self.flat.elements(operands[0]) == 0 => 0,
            Op::Convolution(convolution) => {
                convolution_products(convolution, self.flat[operands[1]].shape, self.flat[id].shape)
            }
            _ => 0,
        }
    }

    fn vector_operations(&self, id: ArrayId, op: &Op, operands: &[ArrayId]) -> u64 {
        let each_element = || share_of(self.distinct_elements(id), self.masks.computed_share(id));
        let of_operand = |number: usize| {
            share_of(self.distinct_elements(operands[number]), self.masks.visible_share(operands[number]))
        };
        let results = self.flat.elements(id);
        match op {
            // These two can be had for nothing, as the opposite comparison and as the store of a narrow type.
            Op::Unary(UnaryOp::Not) | Op::Convert => 0,
            Op::Unary(_) | Op::Binary(_) | Op::Compare { .. } | Op::Select | Op::ReducePrecision { .. } => {
                each_element()
            }
            Op::Complex | Op::Real | Op::Imag | Op::Fft { .. } | Op::Cholesky { .. } | Op::TriangularSolve(_) => 0,
            Op::Clamp | Op::Fma => 2 * each_element(),
            Op::Map { .. } => each_element(),
            Op::BatchNormInference { .. } | Op::BatchNormTraining { .. } | Op::BatchNormGrad { .. } => {
                2 * of_operand(0)
            }
            Op::Reduce { .. } => of_operand(0).saturating_sub(results),
            // Neighbouring windows may share all their work but one operation.
            Op::ReduceWindow { window, .. } if window.iter().all(|dim| dim.size == 1) => 0,
            Op::ReduceWindow { .. } => of_operand(0).saturating_sub(results).max(results.min(of_operand(0)) / 2),
            Op::SelectAndScatter { .. } => of_operand(1),
            Op::TopK { .. } => of_operand(0),
            // Any sort by comparisons takes log2(n!) of them, and that is about n (log2 n - 1.44).
            Op::Sort { dimension, .. } => {
                of_operand(0) * u64::from(self.flat.dims(id)[*dimension].ilog2().saturating_sub(2))
            }
            Op::Scatter(scatter) => {
                let combiner = &self.module[scatter.combiner];
                let overwrites = matches!(combiner[combiner.root].op, Op::Parameter(_) | Op::Tuple);
                if overwrites { 0 } else { of_operand(operands.len() / 2 + 1) }
            }
            // Other devices may do a reduction's work.
            Op::Collective(_) | Op::Callback { .. } | Op::Kernel(_) | Op::PartitionId | Op::ReplicaId => 0,
            Op::RngBitGenerator(_) | Op::Dot(_) | Op::RaggedDot(_) | Op::Convolution(_) => 0,
            Op::Constant(_) | Op::Iota { .. } | Op::GetDimensionSize { .. } | Op::BitcastConvert | Op::Bitcast => 0,
            Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. } | Op::Reverse { .. } | Op::Slice(_) => 0,
            Op::Concatenate { .. } | Op::Pad(_) | Op::DynamicSlice | Op::DynamicUpdateSlice | Op::Gather(_) => 0,
            Op::Parameter(_) | Op::Tuple | Op::GetTupleElement { .. } | Op::Copy | Op::OptimizationBarrier => 0,
            Op::Call { .. } | Op::Fusion { .. } | Op::While { .. } | Op::Conditional { .. } | Op::Scan { .. } => 0,
        }
    }
}

fn is_transcendental(op: &Op) -> bool {
    use UnaryOp::*;
    matches!(op, Op::Unary(Exponential | Exp2 | Log | Log2 | Logistic | Tanh | Sqrt | Rsqrt))
}

/// Taps that fall in the holes of a dilated input do not count. Those in the padding at its edges do, as is usual.
fn convolution_products(convolution: &Convolution, kernel: &Shape, result: &Shape) -> u64 {
    let positions = pick(&result.dims, &convolution.output_spatial);
    let taps = convolution.window.iter().zip(positions).map(|(window, positions)| taps_on_lattice(window, positions));
    let batch_and_features = [
        result.dims[convolution.output_batch],
        result.dims[convolution.output_feature],
        kernel.dims[convolution.kernel_input_feature],
    ];
    taps.chain(batch_and_features.map(|size| size as u64)).fold(1, u64::saturating_mul)
}
