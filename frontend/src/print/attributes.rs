//! The attributes of each operation as text. Those that have their default value are left out.

use super::{join, list};
use crate::ir::kernel::Kernel;
use crate::ir::*;

type Attributes = Vec<(&'static str, String)>;

pub fn of(module: &Module, instruction: &Instruction) -> Attributes {
    let name = |callee: &ComputationId| format!("%{}", module[*callee].name);
    let mut attributes = match &instruction.op {
        Op::Iota { dimension } => vec![("iota_dimension", dimension.to_string())],
        Op::Compare { direction, total_order } => {
            vec![("direction", direction.name().into()), ("type", only_if(*total_order, "TOTALORDER"))]
        }
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            vec![("exponent_bits", exponent_bits.to_string()), ("mantissa_bits", mantissa_bits.to_string())]
        }
        Op::Broadcast { dimensions } | Op::Transpose { permutation: dimensions } | Op::Reverse { dimensions } => {
            vec![("dimensions", list(dimensions))]
        }
        Op::Slice(ranges) => vec![("slice", format!("{{{}}}", join(ranges.iter().map(range), ", ")))],
        Op::DynamicSlice => {
            vec![("dynamic_slice_sizes", instruction.ty.shape().map(|shape| list(&shape.dims)).unwrap_or_default())]
        }
        Op::Concatenate { dimension } | Op::GetDimensionSize { dimension } => vec![("dimensions", list(&[*dimension]))],
        Op::Pad(padding) => vec![("padding", join(padding.iter().map(edges), "x"))],
        Op::Gather(dims) => gather(dims),
        Op::Scatter(dims) => [scatter(dims), vec![("to_apply", name(&dims.combiner))]].concat(),
        Op::Dot(dims) => dot(dims),
        Op::RaggedDot(dims) => ragged_dot(dims),
        Op::Convolution(dims) => convolution(dims),
        Op::Fft { kind, lengths } => vec![("fft_type", kind.name().into()), ("fft_length", list(lengths))],
        Op::Cholesky { is_lower } => vec![("lower", only_if(*is_lower, "true"))],
        Op::TriangularSolve(solve) => vec![
            ("left_side", only_if(solve.is_left_side, "true")),
            ("lower", only_if(solve.is_lower, "true")),
            ("unit_diagonal", only_if(solve.has_unit_diagonal, "true")),
            ("transpose_a", solve.transposition.name().into()),
        ],
        Op::Kernel(kernel) => kernel_attributes(kernel, instruction),
        Op::Callback { number } => {
            vec![
                ("custom_call_target", format!("{CALLBACK_TARGET:?}")),
                ("backend_config", format!("{{index = {number}}}")),
            ]
        }
        Op::Reduce { dimensions, reducer } => vec![("dimensions", list(dimensions)), ("to_apply", name(reducer))],
        Op::ReduceWindow { window: dims, reducer } => vec![("window", window(dims)), ("to_apply", name(reducer))],
        Op::SelectAndScatter { window: dims, select, scatter } => {
            vec![("window", window(dims)), ("select", name(select)), ("scatter", name(scatter))]
        }
        Op::Sort { dimension, is_stable, comparator } => vec![
            ("dimensions", list(&[*dimension])),
            ("is_stable", only_if(*is_stable, "true")),
            ("to_apply", name(comparator)),
        ],
        Op::TopK { k, largest } => vec![("k", k.to_string()), ("largest", largest.to_string())],
        Op::Map { computation } => {
            let axes: Vec<usize> = (0..instruction.ty.shape().map_or(0, |shape| shape.rank())).collect();
            vec![("dimensions", list(&axes)), ("to_apply", name(computation))]
        }
        Op::Scan { dimension, num_carries, is_reverse, body } => vec![
            ("dimensions", list(&[*dimension])),
            ("num_carries", num_carries.to_string()),
            ("is_reverse", only_if(*is_reverse, "true")),
            ("to_apply", name(body)),
        ],
        Op::BatchNormInference { epsilon, feature_index }
        | Op::BatchNormTraining { epsilon, feature_index }
        | Op::BatchNormGrad { epsilon, feature_index } => {
            vec![("epsilon", format!("{epsilon:?}")), ("feature_index", feature_index.to_string())]
        }
        Op::RngBitGenerator(algorithm) => vec![("algorithm", algorithm.name().into())],
        Op::Collective(Collective { kind, groups }) => {
            let lists = groups.written.iter().map(|group| format!("{{{}}}", join(group, ",")));
            let listing = if *kind == CollectiveKind::Permute { "source_target_pairs" } else { "replica_groups" };
            vec![
                ("channel_id", only_if(groups.numbering != Numbering::Replicas, 1)),
                (listing, format!("{{{}}}", join(lists, ","))),
                ("use_global_device_ids", only_if(groups.numbering == Numbering::Devices, "true")),
                ("dimensions", list_if_any(kind.dimension().as_slice())),
                ("to_apply", kind.reducer().as_ref().map(name).unwrap_or_default()),
            ]
        }
        Op::GetTupleElement { index } => vec![("index", index.to_string())],
        Op::Call { callee } => vec![("to_apply", name(callee))],
        Op::Fusion { callee } => vec![("kind", "kLoop".into()), ("calls", name(callee))],
        Op::While { condition, body } => vec![("condition", name(condition)), ("body", name(body))],
        Op::Conditional { branches } => {
            vec![("branch_computations", format!("{{{}}}", join(branches.iter().map(name), ", ")))]
        }
        Op::Parameter(_) | Op::Constant(_) | Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Clamp => Vec::new(),
        Op::Convert | Op::BitcastConvert | Op::Reshape | Op::Bitcast | Op::DynamicUpdateSlice => Vec::new(),
        Op::Complex | Op::Real | Op::Imag => Vec::new(),
        Op::Fma | Op::Copy | Op::OptimizationBarrier | Op::Tuple | Op::PartitionId | Op::ReplicaId => Vec::new(),
    };
    attributes.retain(|(_, value)| !value.is_empty());
    attributes
}

/// An empty value leaves its attribute out.
fn only_if(condition: bool, value: impl ToString) -> String {
    if condition { value.to_string() } else { String::new() }
}

fn list_if_any(items: &[usize]) -> String {
    only_if(!items.is_empty(), list(items))
}

fn range(&SliceDim { start, limit, stride }: &SliceDim) -> String {
    format!("[{start}:{limit}{}]", only_if(stride != 1, format!(":{stride}")))
}

fn edges(&PadDim { low, high, interior }: &PadDim) -> String {
    format!("{low}_{high}{}", only_if(interior != 0, format!("_{interior}")))
}

fn precision(precision: Precision) -> (&'static str, String) {
    ("operand_precision", only_if(precision != Precision::Default, format!("{{{0},{0}}}", precision.name())))
}

fn window(dims: &[WindowDim]) -> String {
    let field = |name: &str, text: fn(&WindowDim) -> String| {
        let needed = dims.iter().any(|dim| name == "size" || text(dim) != text(&WindowDim::UNIT));
        needed.then(|| format!("{name}={}", join(dims.iter().map(text), "x")))
    };
    let fields = [
        field("size", |dim| dim.size.to_string()),
        field("stride", |dim| dim.stride.to_string()),
        field("pad", |dim| format!("{}_{}", dim.padding_low, dim.padding_high)),
        field("lhs_dilate", |dim| dim.base_dilation.to_string()),
        field("rhs_dilate", |dim| dim.window_dilation.to_string()),
        field("rhs_reversal", |dim| u8::from(dim.reversed).to_string()),
    ];
    only_if(!dims.is_empty(), format!("{{{}}}", join(fields.into_iter().flatten(), " ")))
}

fn dot(dot: &Dot) -> Attributes {
    vec![
        ("lhs_batch_dims", list_if_any(&dot.lhs_batch)),
        ("lhs_contracting_dims", list(&dot.lhs_contracting)),
        ("rhs_batch_dims", list_if_any(&dot.rhs_batch)),
        ("rhs_contracting_dims", list(&dot.rhs_contracting)),
        precision(dot.precision),
    ]
}

fn ragged_dot(ragged: &RaggedDot) -> Attributes {
    let mut attributes = dot(&ragged.dot);
    attributes.push(("lhs_ragged_dims", list(&[ragged.lhs_ragged])));
    if let RaggedMode::NonContracting { rhs_group } = ragged.mode {
        attributes.push(("rhs_group_dims", list(&[rhs_group])));
    }
    attributes
}

fn convolution(conv: &Convolution) -> Attributes {
    let labels = |letters: [(usize, char); 2], spatial: &[usize]| {
        let mut labels: Vec<(usize, char)> = spatial.iter().copied().zip('0'..='9').chain(letters).collect();
        labels.sort_unstable();
        labels.into_iter().map(|(_, label)| label).collect::<String>()
    };
    let input = labels([(conv.input_batch, 'b'), (conv.input_feature, 'f')], &conv.input_spatial);
    let kernel = labels([(conv.kernel_input_feature, 'i'), (conv.kernel_output_feature, 'o')], &conv.kernel_spatial);
    let output = labels([(conv.output_batch, 'b'), (conv.output_feature, 'f')], &conv.output_spatial);
    vec![
        ("window", window(&conv.window)),
        ("dim_labels", format!("{input}_{kernel}->{output}")),
        ("feature_group_count", only_if(conv.feature_group_count != 1, conv.feature_group_count)),
        ("batch_group_count", only_if(conv.batch_group_count != 1, conv.batch_group_count)),
        precision(conv.precision),
    ]
}

fn gather(gather: &Gather) -> Attributes {
    vec![
        ("offset_dims", list(&gather.offset_dims)),
        ("collapsed_slice_dims", list(&gather.collapsed_slice_dims)),
        ("start_index_map", list(&gather.start_index_map)),
        ("operand_batching_dims", list_if_any(&gather.operand_batching_dims)),
        ("start_indices_batching_dims", list_if_any(&gather.start_indices_batching_dims)),
        ("index_vector_dim", gather.index_vector_dim.to_string()),
        ("slice_sizes", list(&gather.slice_sizes)),
    ]
}

fn scatter(scatter: &Scatter) -> Attributes {
    vec![
        ("update_window_dims", list(&scatter.update_window_dims)),
        ("inserted_window_dims", list(&scatter.inserted_window_dims)),
        ("scatter_dims_to_operand_dims", list(&scatter.scatter_dims_to_operand_dims)),
        ("input_batching_dims", list_if_any(&scatter.input_batching_dims)),
        ("scatter_indices_batching_dims", list_if_any(&scatter.scatter_indices_batching_dims)),
        ("index_vector_dim", scatter.index_vector_dim.to_string()),
        ("unique_indices", only_if(scatter.unique_indices, "true")),
    ]
}

fn kernel_attributes(kernel: &Kernel, instruction: &Instruction) -> Vec<(&'static str, String)> {
    let alias = |&(result, operand): &(usize, usize)| {
        let path = if instruction.ty.shape().is_some() { String::new() } else { result.to_string() };
        format!("{{{path}}}: ({operand}, {{}})")
    };
    let aliases: Vec<String> = kernel.aliases.iter().map(alias).collect();
    vec![
        ("custom_call_target", format!("{KERNEL_TARGET:?}")),
        ("custom_call_has_side_effect", kernel.has_side_effect.to_string()),
        ("output_to_operand_aliasing", format!("{{{}}}", aliases.join(", "))),
        ("backend_config", kernel.configuration.clone()),
    ]
}
