//! A whole program: all that a binary or a listing holds.

use tpuc_tensor::{DeviceLayout, Shape};

use crate::descriptor::Space;
use crate::{Bundle, Pod, Target};

/// The version of the binary and the listing. A program is written back in the one it was read in, byte for byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    One = 1,
    #[default]
    Two = 2,
}

impl Format {
    pub const NEWEST: Format = Format::Two;

    pub fn numbered(number: u64) -> Option<Format> {
        [Format::One, Format::Two].into_iter().find(|&format| format as u64 == number)
    }
}

/// A self-contained program for one target.
///
/// A *code address* is an index into `code`; an *IMEM address* is where a bundle has been fetched to.
/// The fields from `kernels` to `conditional_traffic` are the source map, which has no effect on execution.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    pub format: Format,
    pub target: Target,
    pub name: String,
    pub parameters: Vec<Buffer>,
    /// A result may share its address with a parameter, a constant or another result.
    pub results: Vec<Buffer>,
    pub constants: Vec<Constant>,
    /// All the HBM that the program's data uses. The code lies apart from it.
    pub hbm_bytes: u64,
    pub code: Vec<Bundle>,
    /// The first so many bundles are in IMEM at address 0 at the start, where execution begins.
    pub boot_bundles: u32,
    pub kernels: Vec<Kernel>,
    pub steps: Vec<Step>,
    pub loops: Vec<Loop>,
    pub notes: Vec<Note>,
    /// The matrix work of the whole program without padding, for the roofline.
    pub useful_flops: u64,
    /// The least HBM traffic with which it could run, for the roofline.
    pub least_hbm_bytes: u64,
    /// What comes on top of that, depending on the path that a run takes.
    pub conditional_traffic: Vec<ConditionalTraffic>,
    /// The cores that all run it. Without this, it runs on one.
    pub pod: Option<Pod>,
}

impl Program {
    pub fn devices(&self) -> usize {
        self.pod.as_ref().map_or(1, |pod| pod.devices as usize)
    }

    /// The cores that share each device's HBM.
    pub fn cores_per_device(&self) -> usize {
        self.pod.as_ref().map_or(1, |_| self.target.cores_per_device() as usize)
    }

    /// The shape in which the host gives or gets a buffer. With several devices, its first axis runs over them.
    pub fn host_shape(&self, buffer: &Buffer) -> Shape {
        if self.devices() > 1 { buffer.shape.stacked(self.devices()) } else { buffer.shape.clone() }
    }

    /// The size of a memory, as far as the program may use it.
    pub fn words_of(&self, space: Space) -> u64 {
        match space {
            Space::Hbm => self.hbm_bytes / 4,
            Space::Cmem => self.target.cmem_bytes() / 4,
            Space::Vmem => self.target.vmem_bytes() / 4,
            Space::Smem => self.target.smem_words().into(),
        }
    }
}

/// The least traffic for an array, or a part of one, that is only read in a branch or in a loop that may never start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConditionalTraffic {
    pub bytes: u64,
    /// It counts once if any of these runs. They are indices into [`Program::steps`].
    pub steps: Vec<usize>,
    /// If it is read in so many equal parts: each run of those steps then counts one.
    pub parts: Option<u64>,
}

impl ConditionalTraffic {
    /// The bytes that count, given how often each step has run.
    pub fn bytes_after(&self, runs: &[u64]) -> u64 {
        let parts = u128::from(self.parts.unwrap_or(1).max(1));
        let read: u128 = self.steps.iter().map(|&step| u128::from(runs[step])).sum();
        (u128::from(self.bytes) * read.min(parts) / parts) as u64
    }
}

/// A parameter or result, which lies in HBM in its device layout.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub name: String,
    pub shape: Shape,
    /// In bytes, and a multiple of 512.
    pub hbm_address: u64,
    /// For a parameter that holds indices: the greatest that is in range.
    pub index_limit: Option<u64>,
    /// Whether it takes the dense form that suits its shape. Otherwise it lies in tiles, as all do in format 1.
    pub is_dense: bool,
}

impl Buffer {
    pub fn layout(&self) -> DeviceLayout {
        if self.is_dense { DeviceLayout::of(&self.shape) } else { DeviceLayout::in_tiles(&self.shape) }
    }
}

/// Bytes that are in HBM at the start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Constant {
    pub hbm_address: u64,
    pub bytes: Vec<u8>,
}

/// A call target. One kernel may be called from many steps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kernel {
    pub name: String,
    /// A code address.
    pub start: u32,
    pub length: u32,
    /// Lines for its header in a listing: block sizes and so on.
    pub description: Vec<String>,
    /// In the order of the code, and without overlaps.
    pub stages: Vec<Stage>,
}

/// All the code of one of a kernel's inner loops: its prologue, its body and its epilogue. It holds no [`Loop`] if it
/// was unrolled whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stage {
    /// From the kernel's start.
    pub offset: u32,
    pub length: u32,
    /// A word or two on what it does.
    pub purpose: String,
    /// Whether an address or a branch may depend on what it computes, in a step that [steers](Step::steers).
    pub steers: bool,
}

/// A range of the driver code, to which the cycles spent in it and in the kernel that it calls are charged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub name: String,
    /// An index into [`Program::kernels`].
    pub kernel: Option<usize>,
    /// A code address.
    pub start: u32,
    pub length: u32,
    pub sources: Vec<Source>,
    /// What the HLO asks of one run of it.
    pub work: Work,
    /// Format 1 can mark a step that has no FLOPs as int8. That means nothing, and is kept only to keep its bytes.
    pub is_int8_without_flops: bool,
    /// If one HLO instruction became a loop around this step: the step whose runs `work` is multiplied by, in place
    /// of this one's.
    pub counted_by: Option<usize>,
    /// If it continues another step, or is the second core's share of one: that step, to which a profile charges it.
    pub helps: Option<usize>,
    pub hbm_live_bytes: u64,
    pub vmem_live_bytes: u64,
    /// Whether an address or a branch may depend on what its vector instructions compute. A timing-only run leaves
    /// out those of any other step.
    pub steers: bool,
    /// The indices that it reads, which a timing-only run makes up if it does not know them.
    pub indices: Vec<Indices>,
    /// The index in `sources` of the instruction that stands for most of its work.
    pub main_source: Option<usize>,
    /// For each of its kernel's stages, the indices in `sources` of the instructions that the stage works on.
    pub stage_sources: Vec<Vec<usize>>,
    /// What its DMAs move, but for parameters and results in HBM.
    pub arrays: Vec<Array>,
    /// Whether it is part of a Pallas kernel. A fault then names its Python line, and each core's runs count as work.
    pub is_pallas: bool,
}

/// A name for some memory, which holds while a step runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    pub name: String,
    pub space: Space,
    /// In words.
    pub address: u64,
    pub words: u64,
    /// In a Pallas kernel: the indices in the step's `sources` of the loads and stores that reach it.
    pub sources: Vec<usize>,
}

/// Work that no compiler could avoid, for the roofline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// Of dots and convolutions.
    pub flops: u64,
    /// The parts of `flops` that are on int8 and on fp8, which have peaks of their own.
    pub int8_flops: u64,
    pub fp8_flops: u64,
    /// Any other arithmetic, counted in elements.
    pub vector_operations: u64,
    /// The part of `vector_operations` that needs the EUP.
    pub eup_operations: u64,
}

impl Work {
    /// Each count, changed alike.
    pub fn map(self, change: impl Fn(u64) -> u64) -> Work {
        self.zip(self, |count, _| change(count))
    }

    pub fn saturating_add(self, other: Work) -> Work {
        self.zip(other, u64::saturating_add)
    }

    fn zip(self, other: Work, join: impl Fn(u64, u64) -> u64) -> Work {
        Work {
            flops: join(self.flops, other.flops),
            int8_flops: join(self.int8_flops, other.int8_flops),
            fp8_flops: join(self.fp8_flops, other.fp8_flops),
            vector_operations: join(self.vector_operations, other.vector_operations),
            eup_operations: join(self.eup_operations, other.eup_operations),
        }
    }
}

/// An array of s32 indices, as it lies in memory when a step begins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Indices {
    /// The instruction that they are the indices of.
    pub source: Source,
    pub space: Space,
    /// In words, as are the strides.
    pub address: u64,
    /// The count and the stride of each dimension, outermost first.
    pub axes: Vec<(u32, u64)>,
    /// Each lies in `0..=limit`, and is a multiple of `multiple`.
    pub limit: u32,
    pub multiple: u32,
}

/// An HLO instruction that a step came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Source {
    pub hlo_name: String,
    pub hlo_line: u32,
    /// `file:line`
    pub python: Option<String>,
    /// The framework's name for it, after the scopes that it lies in: `jit(step)/jvp(Model)/Dense_0/dot_general`.
    pub op_name: Option<String>,
}

/// A scheduled loop.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loop {
    /// A code address.
    pub start: u32,
    pub length: u32,
    pub trips: u64,
    pub initiation_interval: u32,
    /// What keeps the interval from being shorter.
    pub limiter: String,
}

/// A remark beside a bundle, such as what its WAIT waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Note {
    /// A code address.
    pub address: u32,
    pub text: String,
}
