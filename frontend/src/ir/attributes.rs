//! The decoded attributes of operations.

use super::ComputationId;
use super::axes::{other_axes, pick};

/// Defines an enum whose variants each have one spelling.
#[macro_export]
macro_rules! keywords {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name as it is written.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($text => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

keywords! {
    UnaryOp {
        Abs = "abs",
        Acos = "acos",
        Acosh = "acosh",
        Asin = "asin",
        Asinh = "asinh",
        Atanh = "atanh",
        Cbrt = "cbrt",
        Ceil = "ceil",
        Cosh = "cosh",
        Cosine = "cosine",
        CountLeadingZeros = "count-leading-zeros",
        Erf = "erf",
        Exp2 = "exp2",
        Exponential = "exponential",
        ExponentialMinusOne = "exponential-minus-one",
        Floor = "floor",
        IsFinite = "is-finite",
        Log = "log",
        Log2 = "log2",
        LogPlusOne = "log-plus-one",
        Logistic = "logistic",
        Negate = "negate",
        Not = "not",
        Popcnt = "popcnt",
        RoundNearestAfz = "round-nearest-afz",
        RoundNearestEven = "round-nearest-even",
        Rsqrt = "rsqrt",
        Sign = "sign",
        Sine = "sine",
        Sinh = "sinh",
        Sqrt = "sqrt",
        Tan = "tan",
        Tanh = "tanh",
    }
}

keywords! {
    /// On pred, `Add` and `Maximum` are "or", and `Multiply` and `Minimum` are "and".
    BinaryOp {
        Add = "add",
        And = "and",
        Atan2 = "atan2",
        Divide = "divide",
        Maximum = "maximum",
        Minimum = "minimum",
        Multiply = "multiply",
        Or = "or",
        Power = "power",
        Remainder = "remainder",
        ShiftLeft = "shift-left",
        ShiftRightArithmetic = "shift-right-arithmetic",
        ShiftRightLogical = "shift-right-logical",
        Subtract = "subtract",
        Xor = "xor",
    }
}

keywords! {
    CompareDirection {
        Eq = "EQ",
        Ne = "NE",
        Lt = "LT",
        Le = "LE",
        Gt = "GT",
        Ge = "GE",
    }
}

keywords! {
    /// How many bf16 passes an f32 product takes: 1, 3 or 6. It is the higher of the two operands' precisions, or
    /// the least that is as exact as a dot's `algorithm`.
    Precision {
        Default = "default",
        High = "high",
        Highest = "highest",
    }
}

keywords! {
    RngAlgorithm {
        /// Philox, as in XLA on the CPU.
        Default = "rng_default",
        /// The state is `u64[2]`: key and counter.
        ThreeFry = "rng_three_fry",
        /// The state is `u64[2]` or `u64[3]`: key and counter.
        Philox = "rng_philox",
    }
}

keywords! {
    FftKind {
        Forward = "FFT",
        Inverse = "IFFT",
        /// Of real numbers. Of the last dimension it gives the first `length / 2 + 1` elements, as the rest mirror them.
        OfReal = "RFFT",
        /// The inverse of that.
        ToReal = "IRFFT",
    }
}

impl FftKind {
    pub fn is_inverse(self) -> bool {
        matches!(self, Self::Inverse | Self::ToReal)
    }
}

keywords! {
    Transposition {
        None = "NO_TRANSPOSE",
        Plain = "TRANSPOSE",
        /// The conjugate of the transpose.
        Adjoint = "ADJOINT",
    }
}

/// Finds `x` such that `a x = b`, or on the right side `x a = b`, where `a` is first cut to a triangle and then transposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TriangularSolve {
    pub is_left_side: bool,
    pub is_lower: bool,
    /// The diagonal is taken to be ones, and is not read.
    pub has_unit_diagonal: bool,
    pub transposition: Transposition,
}

/// The elements `start`, `start + stride`, ... below `limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SliceDim {
    pub start: usize,
    pub limit: usize,
    pub stride: usize,
}

impl SliceDim {
    /// The first `count` elements.
    pub(crate) fn first(count: usize) -> Self {
        Self { start: 0, limit: count, stride: 1 }
    }
}

/// Negative edges cut elements off, after the interior padding is put in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PadDim {
    pub low: i64,
    pub high: i64,
    pub interior: usize,
}

/// One dimension of a sliding window. Its size, stride and dilations are at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowDim {
    pub size: usize,
    pub stride: usize,
    pub padding_low: i64,
    pub padding_high: i64,
    /// `lhs_dilate`: the spacing of the input's elements.
    pub base_dilation: usize,
    /// `rhs_dilate`: the spacing of the window's taps.
    pub window_dilation: usize,
    /// `rhs_reversal`: a convolution reads its kernel backwards. Never set elsewhere.
    pub reversed: bool,
}

impl WindowDim {
    /// The window that visits each element alone.
    pub const UNIT: Self = Self {
        size: 1,
        stride: 1,
        padding_low: 0,
        padding_high: 0,
        base_dilation: 1,
        window_dilation: 1,
        reversed: false,
    };
}

/// The result's dimensions are the batch dimensions, then the rest of lhs, then the rest of rhs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Dot {
    pub lhs_batch: Vec<usize>,
    pub rhs_batch: Vec<usize>,
    pub lhs_contracting: Vec<usize>,
    pub rhs_contracting: Vec<usize>,
    pub precision: Precision,
}

impl Dot {
    /// Sums over one dimension of each side. The first `batch` dimensions of both are the batch.
    pub fn over(lhs: usize, rhs: usize, batch: usize, precision: Precision) -> Self {
        let batch: Vec<usize> = (0..batch).collect();
        Self {
            lhs_batch: batch.clone(),
            rhs_batch: batch,
            lhs_contracting: vec![lhs],
            rhs_contracting: vec![rhs],
            precision,
        }
    }
}

/// A dot in which one dimension of lhs is cut into consecutive groups, whose sizes are known only at run time.
/// Positions beyond the last group belong to none, and add nothing.
///
/// The last dimension of the sizes counts the groups. If they have others, those are [`Self::outer_dimensions`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct RaggedDot {
    pub dot: Dot,
    pub lhs_ragged: usize,
    pub mode: RaggedMode,
}

/// What kind of dimension the ragged one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RaggedMode {
    /// Each group of rows is multiplied by its own slice of rhs, along `rhs_group`. The result lacks that dimension.
    NonContracting { rhs_group: usize },
    /// Each group is summed apart. The result has the groups as one more, first, dimension.
    Contracting,
    /// The groups change nothing.
    Batch,
}

impl RaggedDot {
    /// The dimensions of lhs along which the group sizes may vary: the batch dimensions, and then those of the
    /// ragged one's kind, as far as the ragged one.
    pub fn outer_dimensions(&self) -> Vec<usize> {
        let Dot { lhs_batch, lhs_contracting, .. } = &self.dot;
        let of_its_kind = match self.mode {
            RaggedMode::NonContracting { .. } => {
                other_axes(self.lhs_ragged, &[&lhs_batch[..], lhs_contracting].concat())
            }
            RaggedMode::Contracting => lhs_contracting.clone(),
            RaggedMode::Batch => Vec::new(),
        };
        let in_order = lhs_batch.iter().copied().chain(of_its_kind);
        in_order.take_while(|&dimension| dimension != self.lhs_ragged).collect()
    }

    /// The dot that one group takes part in. Its rhs has no dimension of groups.
    pub fn dot_of_a_group(&self) -> Dot {
        let RaggedMode::NonContracting { rhs_group } = self.mode else { return self.dot.clone() };
        let renumbered = |axes: &[usize]| axes.iter().map(|&axis| axis - usize::from(axis > rhs_group)).collect();
        Dot {
            rhs_batch: renumbered(&self.dot.rhs_batch),
            rhs_contracting: renumbered(&self.dot.rhs_contracting),
            ..self.dot.clone()
        }
    }
}

/// `window[i]` slides along `input_spatial[i]`, `kernel_spatial[i]` and `output_spatial[i]`. At most one group count
/// is above 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Convolution {
    pub window: Vec<WindowDim>,
    pub input_batch: usize,
    pub input_feature: usize,
    pub input_spatial: Vec<usize>,
    pub kernel_input_feature: usize,
    pub kernel_output_feature: usize,
    pub kernel_spatial: Vec<usize>,
    pub output_batch: usize,
    pub output_feature: usize,
    pub output_spatial: Vec<usize>,
    pub feature_group_count: usize,
    pub batch_group_count: usize,
    pub precision: Precision,
}

/// Starts are clamped so that each slice fits. `index_vector_dim` may equal the indices' rank. An empty operand
/// gives zeros.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Gather {
    pub offset_dims: Vec<usize>,
    pub collapsed_slice_dims: Vec<usize>,
    pub start_index_map: Vec<usize>,
    pub operand_batching_dims: Vec<usize>,
    pub start_indices_batching_dims: Vec<usize>,
    pub index_vector_dim: usize,
    pub slice_sizes: Vec<usize>,
}

/// A window that does not fit wholly is dropped. Updates apply in row-major order of their indices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Scatter {
    pub update_window_dims: Vec<usize>,
    pub inserted_window_dims: Vec<usize>,
    pub scatter_dims_to_operand_dims: Vec<usize>,
    pub input_batching_dims: Vec<usize>,
    pub scatter_indices_batching_dims: Vec<usize>,
    pub index_vector_dim: usize,
    /// The program's promise that no two windows overlap.
    pub unique_indices: bool,
    /// Takes the N present values and then the N updates.
    pub combiner: ComputationId,
}

impl Scatter {
    /// The size of a window along each dimension of a target of this rank, given the dimensions of the updates.
    pub(crate) fn window_sizes(&self, rank: usize, updates: &[usize]) -> Vec<usize> {
        let kept = other_axes(rank, &[&self.inserted_window_dims[..], &self.input_batching_dims].concat());
        let mut sizes = vec![1; rank];
        for (axis, size) in kept.into_iter().zip(pick(updates, &self.update_window_dims)) {
            sizes[axis] = size;
        }
        sizes
    }
}
