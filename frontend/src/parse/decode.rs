//! From an opcode and its attributes to an [`Op`]. Whether they suit the operands is for the verifier to say.

use std::collections::HashMap;

use super::attributes::{Attributes, boolean, expected, float, integers, one_integer, words};
use super::syntax::{bare, unsigned};
use super::window;
use crate::error::{Parsed, Problem};
use crate::ir::*;

pub type Callees<'t> = HashMap<&'t str, ComputationId>;

pub fn op<'t>(opcode: &'t str, ty: &Type, attributes: &mut Attributes<'t>, callees: &Callees<'t>) -> Parsed<'t, Op> {
    let callee = |name| resolve(name, callees);
    Ok(match opcode {
        _ if let Some(op) = UnaryOp::from_name(opcode) => Op::Unary(op),
        _ if let Some(op) = BinaryOp::from_name(opcode) => Op::Binary(op),
        "iota" => Op::Iota { dimension: attributes.required("iota_dimension", unsigned)? },
        "select" => Op::Select,
        "clamp" => Op::Clamp,
        "fma" => Op::Fma,
        "convert" => Op::Convert,
        "complex" => Op::Complex,
        "real" => Op::Real,
        "imag" => Op::Imag,
        "bitcast-convert" => Op::BitcastConvert,
        "reduce-precision" => Op::ReducePrecision {
            exponent_bits: attributes.required("exponent_bits", bit_count)?,
            mantissa_bits: attributes.required("mantissa_bits", bit_count)?,
        },

        "broadcast" => Op::Broadcast { dimensions: attributes.or_default("dimensions", integers)? },
        "reshape" => Op::Reshape,
        "bitcast" => Op::Bitcast,
        "transpose" => Op::Transpose { permutation: attributes.required("dimensions", integers)? },
        "reverse" => Op::Reverse { dimensions: attributes.required("dimensions", integers)? },
        "slice" => Op::Slice(attributes.required("slice", window::slice)?),
        "dynamic-slice" => attributes.required("dynamic_slice_sizes", |sizes| dynamic_slice(sizes, ty))?,
        "dynamic-update-slice" => Op::DynamicUpdateSlice,
        "concatenate" => Op::Concatenate { dimension: attributes.required("dimensions", one_integer)? },
        "pad" => Op::Pad(attributes.or_default("padding", window::padding)?),
        "gather" => Op::Gather(Box::new(gather(attributes)?)),
        "scatter" => Op::Scatter(Box::new(scatter(attributes, callees)?)),
        "copy" => Op::Copy,
        "opt-barrier" => Op::OptimizationBarrier,
        "get-dimension-size" => Op::GetDimensionSize { dimension: attributes.required("dimensions", one_integer)? },
        "domain" => attributes.take("domain").map(|_| Op::Copy)?,

        "dot" => Op::Dot(Box::new(dot(attributes)?)),
        "ragged-dot" => Op::RaggedDot(Box::new(ragged_dot(attributes)?)),
        "convolution" => Op::Convolution(Box::new(convolution(attributes)?)),
        "fft" => Op::Fft {
            kind: attributes.required("fft_type", fft_kind)?,
            lengths: attributes.required("fft_length", integers)?,
        },
        "cholesky" => Op::Cholesky { is_lower: attributes.or_default("lower", boolean)? },
        "triangular-solve" => Op::TriangularSolve(triangular_solve(attributes)?),
        "reduce" => Op::Reduce {
            dimensions: attributes.required("dimensions", integers)?,
            reducer: attributes.required("to_apply", callee)?,
        },
        "reduce-window" => Op::ReduceWindow {
            window: attributes.or_default("window", window::window)?,
            reducer: attributes.required("to_apply", callee)?,
        },
        "select-and-scatter" => Op::SelectAndScatter {
            window: attributes.or_default("window", window::window)?,
            select: attributes.required("select", callee)?,
            scatter: attributes.required("scatter", callee)?,
        },
        "sort" => Op::Sort {
            dimension: attributes.required("dimensions", one_integer)?,
            is_stable: attributes.or_default("is_stable", boolean)?,
            comparator: attributes.required("to_apply", callee)?,
        },
        "topk" => Op::TopK {
            k: attributes.required("k", unsigned)?,
            largest: attributes.optional("largest", boolean)?.unwrap_or(true),
        },
        "map" => {
            attributes.optional("dimensions", all_dimensions)?;
            Op::Map { computation: attributes.required("to_apply", callee)? }
        }
        "scan" => Op::Scan {
            dimension: attributes.required("dimensions", one_integer)?,
            num_carries: attributes.required("num_carries", unsigned)?,
            is_reverse: attributes.or_default("is_reverse", boolean)?,
            body: attributes.required("to_apply", callee)?,
        },
        "batch-norm-inference" | "batch-norm-training" | "batch-norm-grad" => {
            let epsilon = attributes.required("epsilon", float)?;
            let feature_index = attributes.required("feature_index", unsigned)?;
            match opcode {
                "batch-norm-inference" => Op::BatchNormInference { epsilon, feature_index },
                "batch-norm-training" => Op::BatchNormTraining { epsilon, feature_index },
                _ => Op::BatchNormGrad { epsilon, feature_index },
            }
        }
        "rng-bit-generator" => Op::RngBitGenerator(attributes.required("algorithm", rng_algorithm)?),

        "partition-id" => Op::PartitionId,
        "replica-id" => Op::ReplicaId,

        "tuple" => Op::Tuple,
        "get-tuple-element" => Op::GetTupleElement { index: attributes.required("index", unsigned)? },
        "call" => Op::Call { callee: attributes.required("to_apply", callee)? },
        "fusion" => Op::Fusion { callee: attributes.required("calls", callee)? },
        "while" => Op::While {
            condition: attributes.required("condition", callee)?,
            body: attributes.required("body", callee)?,
        },
        "conditional" => Op::Conditional {
            branches: match attributes.optional("branch_computations", words)? {
                Some(names) => names.into_iter().map(callee).collect::<Parsed<_>>()?,
                None => vec![
                    attributes.required("true_computation", callee)?,
                    attributes.required("false_computation", callee)?,
                ],
            },
        },
        _ => return Err(Problem::new(opcode, format!("unknown opcode `{opcode}`"))),
    })
}

pub fn resolve<'t>(name: &'t str, callees: &Callees<'t>) -> Parsed<'t, ComputationId> {
    callees.get(bare(name)).copied().ok_or_else(|| {
        Problem::new(name, format!("the computation `{name}` is not defined before its use"))
            .help("a computation comes before its callers, and so cannot call itself")
    })
}

fn bit_count(text: &str) -> Parsed<'_, u32> {
    text.parse::<u8>().map(u32::from).map_err(|_| expected("a number of bits", text))
}

fn rng_algorithm(text: &str) -> Parsed<'_, RngAlgorithm> {
    RngAlgorithm::from_name(text).ok_or_else(|| expected("rng_default, rng_three_fry or rng_philox", text))
}

fn fft_kind(text: &str) -> Parsed<'_, FftKind> {
    FftKind::from_name(text).ok_or_else(|| expected("FFT, IFFT, RFFT or IRFFT", text))
}

fn triangular_solve<'t>(attributes: &mut Attributes<'t>) -> Parsed<'t, TriangularSolve> {
    let transposition =
        |text| Transposition::from_name(text).ok_or_else(|| expected("NO_TRANSPOSE, TRANSPOSE or ADJOINT", text));
    Ok(TriangularSolve {
        is_left_side: attributes.or_default("left_side", boolean)?,
        is_lower: attributes.or_default("lower", boolean)?,
        has_unit_diagonal: attributes.or_default("unit_diagonal", boolean)?,
        transposition: attributes.optional("transpose_a", transposition)?.unwrap_or(Transposition::None),
    })
}

fn all_dimensions(text: &str) -> Parsed<'_, ()> {
    let in_order = integers(text)?.into_iter().enumerate().all(|(position, axis)| position == axis);
    if in_order { Ok(()) } else { Err(expected("every dimension, in order", text)) }
}

fn dynamic_slice<'t>(sizes: &'t str, ty: &Type) -> Parsed<'t, Op> {
    if ty.shape().map(|shape| &shape.dims) == Some(&integers(sizes)?) {
        return Ok(Op::DynamicSlice);
    }
    Err(Problem::new(sizes, format!("the sizes {sizes} differ from those of the result, {ty}")))
}

fn operand_precision(text: &str) -> Parsed<'_, Precision> {
    words(text)?.into_iter().try_fold(Precision::Default, |highest, word| {
        let precision = Precision::from_name(&word.to_ascii_lowercase());
        Ok(highest.max(precision.ok_or_else(|| expected("default, high or highest", word))?))
    })
}

/// The fewest passes that keep as many bits of each operand as the algorithm does.
fn algorithm_precision(text: &str) -> Parsed<'_, Precision> {
    match text {
        "unset" | "dot_bf16_bf16_bf16" | "dot_bf16_bf16_f32" => Ok(Precision::Default),
        "dot_f16_f16_f16" | "dot_f16_f16_f32" | "dot_tf32_tf32_f32" | "dot_bf16_bf16_f32_x3" => Ok(Precision::High),
        "dot_bf16_bf16_f32_x6" | "dot_bf16_bf16_f32_x9" | "dot_tf32_tf32_f32_x3" | "dot_f32_f32_f32" => {
            Ok(Precision::Highest)
        }
        _ => Err(Problem::new(text, format!("the algorithm `{text}` is not supported"))
            .help("choose one whose operands are bf16, f16, tf32 or f32")),
    }
}

fn precision<'t>(attributes: &mut Attributes<'t>) -> Parsed<'t, Precision> {
    let of_operands = attributes.optional("operand_precision", operand_precision)?;
    let of_algorithm = attributes.optional("algorithm", algorithm_precision)?;
    Ok(of_operands.max(of_algorithm).unwrap_or(Precision::Default))
}

fn dot<'t>(attributes: &mut Attributes<'t>) -> Parsed<'t, Dot> {
    Ok(Dot {
        lhs_batch: attributes.or_default("lhs_batch_dims", integers)?,
        rhs_batch: attributes.or_default("rhs_batch_dims", integers)?,
        lhs_contracting: attributes.or_default("lhs_contracting_dims", integers)?,
        rhs_contracting: attributes.or_default("rhs_contracting_dims", integers)?,
        precision: precision(attributes)?,
    })
}

fn ragged_dot<'t>(attributes: &mut Attributes<'t>) -> Parsed<'t, RaggedDot> {
    let dot = dot(attributes)?;
    let lhs_ragged = attributes.required("lhs_ragged_dims", one_integer)?;
    let is_batch = dot.lhs_batch.contains(&lhs_ragged);
    if !is_batch && !dot.lhs_contracting.contains(&lhs_ragged) {
        let rhs_group = attributes.required("rhs_group_dims", one_integer)?;
        return Ok(RaggedDot { dot, lhs_ragged, mode: RaggedMode::NonContracting { rhs_group } });
    }
    attributes.optional("rhs_group_dims", |text| match integers(text)?[..] {
        [] => Ok(()),
        _ => Err(Problem::new(text, "rhs has no groups where a batch or contracting dimension is ragged")),
    })?;
    let mode = if is_batch { RaggedMode::Batch } else { RaggedMode::Contracting };
    Ok(RaggedDot { dot, lhs_ragged, mode })
}

fn convolution<'t>(attributes: &mut Attributes<'t>) -> Parsed<'t, Convolution> {
    let [input, kernel, output] = attributes.required("dim_labels", window::dimension_labels)?;
    let (input_batch, input_feature, input_spatial) = input;
    let (kernel_input_feature, kernel_output_feature, kernel_spatial) = kernel;
    let (output_batch, output_feature, output_spatial) = output;
    Ok(Convolution {
        window: attributes.or_default("window", window::window)?,
        input_batch,
        input_feature,
        input_spatial,
        kernel_input_feature,
        kernel_output_feature,
        kernel_spatial,
        output_batch,
        output_feature,
        output_spatial,
        feature_group_count: attributes.optional("feature_group_count", unsigned)?.unwrap_or(1),
        batch_group_count: attributes.optional("batch_group_count", unsigned)?.unwrap_or(1),
        precision: precision(attributes)?,
    })
}

fn gather<'t>(attributes: &mut Attributes<'t>) -> Parsed<'t, Gather> {
    Ok(Gather {
        offset_dims: attributes.required("offset_dims", integers)?,
        collapsed_slice_dims: attributes.required("collapsed_slice_dims", integers)?,
        start_index_map: attributes.required("start_index_map", integers)?,
        operand_batching_dims: attributes.or_default("operand_batching_dims", integers)?,
        start_indices_batching_dims: attributes.or_default("start_indices_batching_dims", integers)?,
        index_vector_dim: attributes.required("index_vector_dim", unsigned)?,
        slice_sizes: attributes.required("slice_sizes", integers)?,
    })
}

fn scatter<'t>(attributes: &mut Attributes<'t>, callees: &Callees<'t>) -> Parsed<'t, Scatter> {
    Ok(Scatter {
        update_window_dims: attributes.required("update_window_dims", integers)?,
        inserted_window_dims: attributes.required("inserted_window_dims", integers)?,
        scatter_dims_to_operand_dims: attributes.required("scatter_dims_to_operand_dims", integers)?,
        input_batching_dims: attributes.or_default("input_batching_dims", integers)?,
        scatter_indices_batching_dims: attributes.or_default("scatter_indices_batching_dims", integers)?,
        index_vector_dim: attributes.required("index_vector_dim", unsigned)?,
        unique_indices: attributes.or_default("unique_indices", boolean)?,
        combiner: attributes.required("to_apply", |name| resolve(name, callees))?,
    })
}
