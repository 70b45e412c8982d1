//! What a run reports. The field names are the keys of the report's JSON.

mod account;
mod causes;
mod cores;
mod energy;
pub mod numbers;
mod perfetto;
mod profiler;
mod roofline;
mod scope;
mod slice;
mod stages;
mod stalls;
mod stretch;
mod sum;
pub mod timeline;
mod traffic;

use std::fmt;

use serde::Serialize;

pub use energy::Energy;
pub(crate) use profiler::Profiler;
pub use roofline::Roofs;
pub use scope::Direction;
pub use slice::{CollectiveReport, LinkReport, SliceReport};
pub(crate) use stalls::Payload;
pub(crate) use stretch::Stretch;
use timeline::Timeline;

/// Below this use of its busiest resource, a step is bound by latency.
const LEAST_BINDING_USE: f64 = 0.35;

/// The outcome of a run. A timing-only run gives the same report as a full one, unless it makes indices up.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub program: String,
    pub target: String,
    /// The whole run. In JSON, its keys lie at the top level.
    #[serde(flatten)]
    pub total: Profile,
    /// The time on the chip: the cycles, and the launch.
    pub seconds: f64,
    pub launch_seconds: f64,
    /// The mean power of a chip whose every core does the same.
    pub chip_watts: f64,
    /// Whether the target is one for which no watts are published.
    pub energy_is_estimate: bool,
    /// The highest of the `roofs`.
    pub roofline_cycles: f64,
    pub roofs: Roofs,
    /// `roofline_cycles / cycles`
    pub roofline_share: f64,
    pub least_hbm_bytes: u64,
    /// The target's peaks. The first is for bf16, and the last is what HBM sustains.
    pub peak_flops_per_cycle: u64,
    pub peak_vector_operations_per_cycle: u64,
    pub hbm_bytes_per_cycle: f64,
    /// The instructions whose indices a timing-only run did not know, and made up.
    pub made_up_indices: Vec<SourceReport>,
    /// For a run on a slice. All the other figures are then those of the device that ends last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slice: Option<SliceReport>,
    /// One for each of the program's steps, in its order, and last one named `control` for the code between them.
    /// Their counts add up to the total's.
    pub steps: Vec<StepReport>,
    /// For the trace and the HTML page. It is no part of the JSON, nor of what the `tpuc` crate promises.
    #[doc(hidden)]
    #[serde(skip)]
    pub timeline: Timeline,
}

impl Report {
    /// The time that so many of its cycles take.
    pub(crate) fn seconds_of(&self, cycles: u64) -> f64 {
        cycles as f64 * (self.seconds - self.launch_seconds) / self.total.cycles as f64
    }
}

/// All the runs of one step together.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StepReport {
    pub name: String,
    pub kernel: Option<String>,
    /// The layer that most of its work belongs to, such as `Model/Block_1/Dense_0`.
    pub scope: Option<String>,
    /// Which half of a gradient that work is in. Work that is not differentiated has none.
    pub direction: Option<Direction>,
    /// The `file:line` of that work.
    pub python: Option<String>,
    /// How often control entered it.
    pub runs: u64,
    #[serde(flatten)]
    pub profile: Profile,
    pub sources: Vec<SourceReport>,
}

/// An HLO instruction that a step came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SourceReport {
    pub hlo_name: String,
    pub hlo_line: u32,
    /// `file:line`
    pub python: Option<String>,
    /// The framework's name for it, after the scopes that it lies in.
    pub op_name: Option<String>,
}

impl SourceReport {
    pub(crate) fn of(source: &tpuc_isa::Source) -> SourceReport {
        let tpuc_isa::Source { hlo_name, hlo_line, python, op_name } = source.clone();
        SourceReport { hlo_name, hlo_line, python, op_name }
    }
}

/// Where the cycles of a step or of a whole run went. Each `_use` is a share of the unit's peak, from 0 to 1.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// `bundles`, `delay_cycles` and all of `wait_cycles` together.
    pub cycles: u64,
    pub bundles: u64,
    pub delay_cycles: u64,
    pub wait_cycles: Waits,
    pub bound: Bound,
    /// The use of the busiest resource. Where that is low, the bound is latency.
    pub bound_use: f64,
    /// Of the MXUs' row inputs, padding included.
    pub mxu_use: f64,
    /// Of the vector ALU slots.
    pub vector_use: f64,
    pub xlu_use: f64,
    pub eup_use: f64,
    /// Of the MXUs' weight inputs.
    pub mxu_weights_use: f64,
    /// Of those slots of a bundle.
    pub load_use: f64,
    pub store_use: f64,
    pub scalar_use: f64,
    /// Of VMEM's port for DMAs.
    pub dma_use: f64,
    /// Of CMEM's reads or its writes, whichever is busier.
    pub cmem_use: f64,
    /// Of the sustained bandwidth during these cycles, whoever started the transfers.
    pub hbm_use: f64,
    /// The DMAs started, and the traffic that they are charged, in whole 512-byte units.
    pub dmas: u64,
    pub hbm_read_bytes: u64,
    pub hbm_write_bytes: u64,
    pub cmem_read_bytes: u64,
    pub cmem_write_bytes: u64,
    /// What the MXUs did.
    pub mxu_flops: u64,
    /// What the HLO's dots and convolutions ask for, whichever unit does it.
    pub useful_flops: u64,
    /// The rest of the HLO's arithmetic, counted in elements.
    pub useful_vector_operations: u64,
    /// The share of `mxu_flops` that is not useful.
    pub padding_waste: f64,
    /// The most memory that holds live values, as the compiler planned it.
    pub peak_hbm_bytes: u64,
    pub peak_vmem_bytes: u64,
    /// What the core took during these cycles, its share of the idle power included.
    pub joules: f64,
    pub joules_by_unit: Energy,
    /// Their mean rate.
    pub watts: f64,
    /// In seconds.
    #[serde(skip)]
    duration: f64,
}

impl Profile {
    /// Sets the bound from the uses. Of equals, the later in this list wins.
    fn with_bound(self) -> Profile {
        let uses = [
            (Bound::Scalar, self.scalar_use),
            (Bound::Dma, self.dma_use),
            (Bound::Load, self.load_use),
            (Bound::Store, self.store_use),
            (Bound::MxuWeights, self.mxu_weights_use),
            (Bound::Eup, self.eup_use),
            (Bound::Xlu, self.xlu_use),
            (Bound::Vector, self.vector_use),
            (Bound::Cmem, self.cmem_use),
            (Bound::Hbm, self.hbm_use),
            (Bound::Mxu, self.mxu_use),
        ];
        let (busiest, bound_use) = uses.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((Bound::Latency, 0.0));
        let bound = if bound_use < LEAST_BINDING_USE { Bound::Latency } else { busiest };
        Profile { bound, bound_use, ..self }
    }
}

/// Cycles lost in each kind of WAIT.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Waits {
    pub dma: u64,
    pub mxu: u64,
    pub xlu: u64,
    pub eup: u64,
}

impl Waits {
    pub fn total(&self) -> u64 {
        self.dma + self.mxu + self.xlu + self.eup
    }
}

/// The busiest resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Bound {
    Mxu,
    /// The loading of weight tiles.
    MxuWeights,
    Vector,
    Load,
    Store,
    Xlu,
    Eup,
    Scalar,
    Hbm,
    /// VMEM's port for DMAs.
    Dma,
    /// Nothing is busy for much of the time.
    Latency,
    Cmem,
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Mxu => "MXU",
            Self::MxuWeights => "MXU weights",
            Self::Vector => "vector",
            Self::Load => "load",
            Self::Store => "store",
            Self::Xlu => "XLU",
            Self::Eup => "EUP",
            Self::Scalar => "scalar",
            Self::Hbm => "HBM",
            Self::Cmem => "CMEM",
            Self::Dma => "DMA",
            Self::Latency => "latency",
        })
    }
}
