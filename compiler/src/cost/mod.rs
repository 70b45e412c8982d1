//! The cost model: pure functions from a piece of work and a target to cycles.
//!
//! | File | Prices |
//! |---|---|
//! | `ops.rs` | One vreg of vector work, as a count of operations for each kind of slot |
//! | `vector.rs` | A vector loop, or a transposition |
//! | `mxu.rs` | A contraction's loop, with the vector work that is fused into it |
//! | `dma.rs` | A transfer |
//! | `kernel.rs` | A whole kernel, out of all those: how its loops and its transfers overlap over the grid |
//! | `nest.rs` | A nest that has no kernel yet, in some layout, for extraction from the e-graph |
//! | `rough.rs` | The work in a nest, whatever its kernel |
//! | `collective.rs` | A collective by each of its algorithms, and the load that an exchange puts on the links |
//!
//! Every figure is the target's, or a named constant that says where it comes from. The model only chooses between
//! programs: the cycles that tpuc reports are the simulator's, and `tests/compiler/cost_model.rs` holds the two
//! together.

pub mod collective;
mod dma;
mod kernel;
mod mxu;
pub mod nest;
mod ops;
mod rough;
mod vector;

use cranelift_entity::PrimaryMap;
use tpuc_isa::Target;

pub use dma::hbm_cycles_of_rows;
pub use kernel::{Model, idle_cycles};
pub use mxu::{FusedWork, MxuEstimate, MxuLoop, mxu_cycles, rows_that_hide_their_weights};
pub use ops::OpCounts;
pub use rough::nest_work;
pub use vector::{MOST_OVERLAPPED_CYCLES, transposition_cycles};

use crate::plan::{OperandId, Plan, Tiling};
use crate::{Optimisation, Options};

/// Where an operand lies, as far as that bears on a kernel's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Vmem,
    Cmem,
    /// In HBM, and moved only while the kernel itself runs.
    Hbm,
    /// In HBM, and its first loads or last stores can run under a neighbouring kernel.
    HbmOverlapped,
}

pub type Residency = PrimaryMap<OperandId, Location>;

/// What one launch of a kernel is expected to take.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Estimate {
    pub cycles: f64,
    /// How many of them the DMA engine is busy for.
    pub transfer_cycles: f64,
    /// For one run of each of the tiling's loops.
    pub loop_cycles: Vec<f64>,
    /// The length of its code.
    pub bundles: f64,
}

/// To price many tilings of one plan, keep a [`Model`].
pub fn estimate(plan: &Plan, tiling: &Tiling, residency: &Residency, target: &Target) -> Estimate {
    Model::new(plan, residency, target).estimate(tiling)
}

/// The most that blocks take of a large VMEM, where the rest keeps values between kernels.
pub const MOST_BLOCK_BYTES: usize = 64 << 20;

/// The size up to which a temporary can be expected to stay in VMEM between kernels: half of what no kernel's blocks
/// can take, and at least an eighth of the whole, which most kernels leave free.
pub fn resident_words(target: &Target, options: &Options) -> usize {
    if !options.enables(Optimisation::Residency) {
        return 0;
    }
    let vmem = target.vmem_bytes() as usize;
    let never_taken = vmem.saturating_sub(MOST_BLOCK_BYTES);
    (never_taken / 2).max(vmem / 8) / size_of::<u32>()
}

/// What to add to a kernel's cycles for a temporary that is taken to stay in VMEM. The nearer it is to
/// `resident_words`, the likelier it is to go to HBM after all, or to push another out.
pub fn risk_of_eviction(words: usize, resident_words: usize, target: &Target) -> f64 {
    const CHANCE_FOR_THE_LARGEST: f64 = 0.5;
    let chance = CHANCE_FOR_THE_LARGEST * words as f64 / resident_words as f64;
    chance * hbm_cycles_of_rows((words / tpuc_isa::LANES) as f64, target)
}

/// As [`resident_words`] for CMEM.
pub fn cmem_resident_words(target: &Target, options: &Options) -> usize {
    // A kernel's input and its output, and two values that wait.
    const VALUES_HELD: usize = 4;
    if !options.enables(Optimisation::Residency) {
        return 0;
    }
    target.cmem_bytes() as usize / VALUES_HELD / size_of::<u32>()
}

/// How many DMAs the windows of one kernel may have in flight. A window that moves has two.
pub fn most_window_dmas(target: &Target) -> usize {
    // The rest fetch code, and operands of other kernels.
    const SHARE: f64 = 0.75;
    // Each DMA has code of its own, so this holds even where the target allows more.
    const MOST: usize = 96;
    ((SHARE * f64::from(target.dmas_in_flight)) as usize).min(MOST)
}
