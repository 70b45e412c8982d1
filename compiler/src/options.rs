//! What a caller can ask of the compiler.

use tpuc_frontend::ir::Precision;
use tpuc_frontend::keywords;
use tpuc_isa::Slice;

keywords! {
    /// A form of the program between HLO and bundles.
    Stage {
        /// The core graph.
        Simplified = "simplified",
        /// The core graph, after algebra and layout, with what is stored, inlined and recomputed.
        Rewritten = "rewritten",
        /// Loop nests over buffers.
        Fused = "fused",
        /// Kernels, with their blocks and passes.
        Tiled = "tiled",
        /// Where each buffer and each block lies.
        Memory = "memory",
        /// The kernel IR, with each DMA waited for as soon as it has started.
        Kernel = "kernel",
        /// The same, with the DMAs moved under computation.
        Overlapped = "overlapped",
        /// Machine operations on virtual registers.
        Vector = "vector",
        /// The graph of kernels, for Graphviz.
        Dot = "dot",
    }
}

keywords! {
    /// Something that makes code faster, and can be switched off to see by how much.
    #[non_exhaustive]
    Optimisation {
        /// Reciprocals for shared divisors, and scales moved past contractions.
        Algebra = "algebra",
        /// Which dimension of each value lies on the lanes, and which operand the MXU holds still.
        Layout = "layout",
        /// Elementwise work done in the loops that use it.
        Fusion = "fusion",
        /// Several loops in one kernel, with their values in VMEM between them.
        Merging = "merging",
        /// Attention leaves out the blocks that a causal mask or a window hides.
        CausalSkipping = "causal-skipping",
        /// Vector work inside the MXU's loop.
        Overlap = "overlap",
        /// Transpositions and other loops beside a contraction run in its loop's idle slots.
        Jamming = "jamming",
        /// Values stay in VMEM from one kernel to the next, and a loop updates its stacks in place.
        Residency = "residency",
        /// The code and the weights of the next kernels are fetched while this one runs.
        Prefetch = "prefetch",
        /// Collectives run under other work: in the pauses of kernels, piece by piece, and across the trips of loops.
        Interleaving = "interleaving",
        /// Modulo scheduling.
        Pipelining = "pipelining",
        /// Layouts are chosen knowing what is fused. Without it they are chosen first, for the unfused program.
        FusionAwareLayout = "fusion-aware-layout",
        /// What is fused is chosen knowing the layouts. Without it that is chosen first, for the input's layouts.
        LayoutAwareFusion = "layout-aware-fusion",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Level {
    /// No rewriting or fusion: each HLO instruction is compiled on its own.
    O0,
    /// Algebra, layout and the fusion of elementwise work.
    O1,
    #[default]
    O2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    pub level: Level,
    /// Every f32 dot and convolution gets at least this precision.
    pub matmul_precision: Precision,
    pub disabled: Vec<Optimisation>,
    /// Without one, a program for one device runs on one core, and any other on the squarest slice that has its devices.
    pub slice: Option<Slice>,
}

impl Default for Options {
    fn default() -> Options {
        Options { level: Level::default(), matmul_precision: Precision::Default, disabled: Vec::new(), slice: None }
    }
}

impl Options {
    pub(crate) fn enables(&self, optimisation: Optimisation) -> bool {
        use Optimisation::*;
        let least = match optimisation {
            Pipelining => Level::O0,
            Algebra | Layout | Fusion | FusionAwareLayout | LayoutAwareFusion => Level::O1,
            Merging | CausalSkipping | Overlap | Jamming | Residency | Prefetch | Interleaving => Level::O2,
        };
        self.level >= least && !self.disabled.contains(&optimisation)
    }
}
