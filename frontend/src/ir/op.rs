//! The operations. Each variant's comment gives its operands, and what XLA's semantics leave to be said.

use std::sync::Arc;

use tpuc_tensor::Tensor;

use super::kernel::Kernel;
use super::{
    BinaryOp, Collective, CompareDirection, ComputationId, Convolution, Dot, FftKind, Gather, PadDim, RaggedDot,
    RngAlgorithm, Scatter, SliceDim, TriangularSolve, UnaryOp, WindowDim,
};

/// The custom call that is an [`Op::Callback`].
pub const CALLBACK_TARGET: &str = "tpuc.callback";
/// The custom call that is an [`Op::Kernel`].
pub const KERNEL_TARGET: &str = "tpu_custom_call";

/// What an instruction does. Whatever its result type says already (a reshape's sizes, a convert's type) is not
/// repeated here.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Parameter(usize),
    /// An array. The parser turns a tuple constant into a tuple of these.
    Constant(Tensor),
    Iota {
        dimension: usize,
    },

    Unary(UnaryOp),
    /// Two arrays of one shape.
    Binary(BinaryOp),
    /// Two arrays of one shape. `total_order` is set for floats only: -NaN < -inf < -0 < 0 < inf < NaN.
    Compare {
        direction: CompareDirection,
        total_order: bool,
    },
    /// `(predicate, on_true, on_false)`. The predicate may be a scalar.
    Select,
    /// `(min, operand, max)`, giving `min(max(operand, min), max)`. Either bound may be a scalar.
    Clamp,
    /// `(a, b, c)`, floats of one shape, giving `a * b + c` with a single rounding.
    Fma,
    /// From a complex number, a real type takes the real part, and pred says whether either part is not 0.
    Convert,
    /// `(real, imaginary)`, both f32.
    Complex,
    /// These two take floats as well, whose imaginary part is 0.
    Real,
    Imag,
    /// Between types of different widths, the narrower side has one more, last, dimension, low bits first.
    BitcastConvert,
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },

    /// Operand dimension `i` becomes result dimension `dimensions[i]`, which has the same size. The list need not
    /// be sorted.
    Broadcast {
        dimensions: Vec<usize>,
    },
    Reshape,
    /// Reads the operand's elements, in the order of its layout, as an array in the result's layout. The element
    /// types are equally wide.
    Bitcast,
    /// Result dimension `i` is operand dimension `permutation[i]`.
    Transpose {
        permutation: Vec<usize>,
    },
    Reverse {
        dimensions: Vec<usize>,
    },
    Slice(Vec<SliceDim>),
    /// `(operand, one integer scalar per dimension)`. Starts are clamped so that the slice fits.
    DynamicSlice,
    /// `(operand, update, one integer scalar per dimension)`. Starts are clamped so that the update fits.
    DynamicUpdateSlice,
    Concatenate {
        dimension: usize,
    },
    /// `(operand, scalar)`.
    Pad(Vec<PadDim>),
    /// `(operand, start_indices)`.
    Gather(Box<Gather>),
    /// `(N operands, scatter_indices, N updates)`. Gives a tuple if N > 1.
    Scatter(Box<Scatter>),
    /// The identity, on any type. The parser turns annotations, such as the custom call `Sharding`, into this.
    Copy,
    /// The identity, on any type.
    OptimizationBarrier,
    /// The operand's size along a dimension, as an s32 scalar.
    GetDimensionSize {
        dimension: usize,
    },

    /// `(lhs, rhs)`. The operands' and the result's element types may all differ, but are all floats or all not.
    Dot(Box<Dot>),
    /// `(lhs, rhs, integer group sizes)`, with element types as for `Dot`.
    RaggedDot(Box<RaggedDot>),
    /// `(input, kernel)`, with element types as for `Dot`.
    Convolution(Box<Convolution>),
    /// The Fourier transform over the last dimensions, one for each of `lengths`. The inverse divides by their product.
    Fft {
        kind: FftKind,
        lengths: Vec<usize>,
    },
    /// The factor of each matrix in the last two dimensions, of which it reads one triangle. The other triangle of the
    /// result is 0. A matrix that is not positive definite gives NaN throughout.
    Cholesky {
        is_lower: bool,
    },
    /// `(a, b)`, matrices in the last two dimensions.
    TriangularSolve(TriangularSolve),
    /// `(N arrays, N initial scalars)`. The reducer takes N accumulators and then N elements. Gives a tuple if N > 1.
    Reduce {
        dimensions: Vec<usize>,
        reducer: ComputationId,
    },
    /// As `Reduce`, over each window. Padding and the holes of base dilation are skipped.
    ReduceWindow {
        window: Vec<WindowDim>,
        reducer: ComputationId,
    },
    /// `(operand, source, initial scalar)`. `select(kept, next)` says whether to keep the earlier element. Padding
    /// is never selected. The window has no dilation.
    SelectAndScatter {
        window: Vec<WindowDim>,
        select: ComputationId,
        scatter: ComputationId,
    },
    /// N arrays. The comparator takes two elements of each in turn, and says "less". Gives a tuple if N > 1.
    Sort {
        dimension: usize,
        is_stable: bool,
        comparator: ComputationId,
    },
    /// Gives `(values, s32 indices)` along the last dimension, in total order. Among equals, lower indices come first.
    TopK {
        k: usize,
        largest: bool,
    },
    /// Applies a computation of scalars to the elements of N arrays.
    Map {
        computation: ComputationId,
    },
    /// `(inputs, initial carries)`. The body takes a slice of each input, without `dimension`, and then the carries;
    /// it gives output slices and then the carries. The result is the stacked outputs and then the last carries.
    /// Where the body gives a single array, so does the scan.
    Scan {
        dimension: usize,
        num_carries: usize,
        is_reverse: bool,
        body: ComputationId,
    },
    /// `(operand, scale, offset, mean, variance)`.
    BatchNormInference {
        epsilon: f32,
        feature_index: usize,
    },
    /// `(operand, scale, offset)`, giving `(output, mean, variance)`.
    BatchNormTraining {
        epsilon: f32,
        feature_index: usize,
    },
    /// `(operand, scale, mean, variance, grad_output)`, giving the gradients of `(operand, scale, offset)`.
    BatchNormGrad {
        epsilon: f32,
        feature_index: usize,
    },
    /// Takes a u64 state and gives `(state, unsigned bits)`.
    RngBitGenerator(RngAlgorithm),

    /// One array. A ragged all-to-all takes six.
    Collective(Collective),
    /// Both give a u32 scalar.
    PartitionId,
    ReplicaId,

    /// Hands arrays to the host's function of this number, and gives the arrays that it returns. Callbacks run in the order
    /// of the text, whether or not anything uses them.
    Callback {
        number: u32,
    },
    /// A Pallas kernel. It takes arrays, and gives one array or a tuple of them.
    Kernel(Arc<Kernel>),

    Tuple,
    GetTupleElement {
        index: usize,
    },
    Call {
        callee: ComputationId,
    },
    /// A call that an earlier compiler meant as one kernel.
    Fusion {
        callee: ComputationId,
    },
    While {
        condition: ComputationId,
        body: ComputationId,
    },
    /// `(selector, one argument per branch)`. A pred selects branch 0 when true and branch 1 when false. An s32
    /// out of range selects the last branch.
    Conditional {
        branches: Vec<ComputationId>,
    },
}

impl Op {
    /// The opcode as HLO spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Parameter(_) => "parameter",
            Self::Constant(_) => "constant",
            Self::Iota { .. } => "iota",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare { .. } => "compare",
            Self::Select => "select",
            Self::Clamp => "clamp",
            Self::Fma => "fma",
            Self::Convert => "convert",
            Self::Complex => "complex",
            Self::Real => "real",
            Self::Imag => "imag",
            Self::Fft { .. } => "fft",
            Self::Cholesky { .. } => "cholesky",
            Self::TriangularSolve(_) => "triangular-solve",
            Self::BitcastConvert => "bitcast-convert",
            Self::ReducePrecision { .. } => "reduce-precision",
            Self::Broadcast { .. } => "broadcast",
            Self::Reshape => "reshape",
            Self::Bitcast => "bitcast",
            Self::Transpose { .. } => "transpose",
            Self::Reverse { .. } => "reverse",
            Self::Slice(_) => "slice",
            Self::DynamicSlice => "dynamic-slice",
            Self::DynamicUpdateSlice => "dynamic-update-slice",
            Self::Concatenate { .. } => "concatenate",
            Self::Pad(_) => "pad",
            Self::Gather(_) => "gather",
            Self::Scatter(_) => "scatter",
            Self::Copy => "copy",
            Self::OptimizationBarrier => "opt-barrier",
            Self::GetDimensionSize { .. } => "get-dimension-size",
            Self::Dot(_) => "dot",
            Self::RaggedDot(_) => "ragged-dot",
            Self::Convolution(_) => "convolution",
            Self::Reduce { .. } => "reduce",
            Self::ReduceWindow { .. } => "reduce-window",
            Self::SelectAndScatter { .. } => "select-and-scatter",
            Self::Sort { .. } => "sort",
            Self::TopK { .. } => "topk",
            Self::Map { .. } => "map",
            Self::Scan { .. } => "scan",
            Self::BatchNormInference { .. } => "batch-norm-inference",
            Self::BatchNormTraining { .. } => "batch-norm-training",
            Self::BatchNormGrad { .. } => "batch-norm-grad",
            Self::RngBitGenerator(_) => "rng-bit-generator",
            Self::Collective(collective) => collective.kind.name(),
            Self::PartitionId => "partition-id",
            Self::ReplicaId => "replica-id",
            Self::Callback { .. } | Self::Kernel(_) => "custom-call",
            Self::Tuple => "tuple",
            Self::GetTupleElement { .. } => "get-tuple-element",
            Self::Call { .. } => "call",
            Self::Fusion { .. } => "fusion",
            Self::While { .. } => "while",
            Self::Conditional { .. } => "conditional",
        }
    }

    /// The computations that this operation runs.
    pub fn callees(&self) -> Vec<ComputationId> {
        match *self {
            Self::Reduce { reducer: callee, .. }
            | Self::ReduceWindow { reducer: callee, .. }
            | Self::Sort { comparator: callee, .. }
            | Self::Map { computation: callee }
            | Self::Scan { body: callee, .. }
            | Self::Call { callee }
            | Self::Fusion { callee } => vec![callee],
            Self::Scatter(ref scatter) => vec![scatter.combiner],
            Self::Collective(ref collective) => collective.kind.reducer().into_iter().collect(),
            Self::SelectAndScatter { select, scatter, .. } => vec![select, scatter],
            Self::While { condition, body } => vec![condition, body],
            Self::Conditional { ref branches } => branches.clone(),
            Self::Parameter(_) | Self::Constant(_) | Self::Iota { .. } | Self::RngBitGenerator(_) => Vec::new(),
            Self::Unary(_) | Self::Binary(_) | Self::Compare { .. } | Self::Select | Self::Clamp => Vec::new(),
            Self::Fma | Self::Convert | Self::BitcastConvert | Self::ReducePrecision { .. } => Vec::new(),
            Self::Complex | Self::Real | Self::Imag | Self::Fft { .. } | Self::TopK { .. } => Vec::new(),
            Self::Broadcast { .. } | Self::Reshape | Self::Bitcast | Self::Transpose { .. } => Vec::new(),
            Self::Reverse { .. } | Self::Slice(_) | Self::Concatenate { .. } | Self::Pad(_) => Vec::new(),
            Self::DynamicSlice | Self::DynamicUpdateSlice | Self::Gather(_) => Vec::new(),
            Self::Copy | Self::OptimizationBarrier | Self::GetDimensionSize { .. } => Vec::new(),
            Self::Dot(_) | Self::RaggedDot(_) | Self::Convolution(_) => Vec::new(),
            Self::Cholesky { .. } | Self::TriangularSolve(_) => Vec::new(),
            Self::BatchNormInference { .. } | Self::BatchNormTraining { .. } | Self::BatchNormGrad { .. } => Vec::new(),
            Self::PartitionId | Self::ReplicaId | Self::Callback { .. } | Self::Kernel(_) => Vec::new(),
            Self::Tuple | Self::GetTupleElement { .. } => Vec::new(),
        }
    }
}
