//! A Pallas kernel, as a structured program over memory.
//!
//! Its statements are the author's, in the author's order, with the loop over the grid and the copies of its blocks
//! written out around them. Integer scalars, DMAs and semaphores are [`Effect`]s. Each run of vector work between those is a
//! [`Region`]: an HLO computation from loads to stores. What outlives a region goes through memory.

mod packing;
mod scalars;

use cranelift_entity::{PrimaryMap, entity_impl};
pub use scalars::{Facts, Operator, Scalar, ScalarId, Scalars, VariableId};
use tpuc_tensor::ElementType;

use super::{Module, SourceLine};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemoryId(u32);
entity_impl!(MemoryId, "memory");

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OriginId(u32);
entity_impl!(OriginId, "origin");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RegionId(u32);
entity_impl!(RegionId, "region");

#[derive(Clone, Debug, Default)]
pub struct Kernel {
    pub name: String,
    /// The instruction's `backend_config`, as it was written.
    pub configuration: String,
    /// Pairs of a result and the operand that it starts as. The two are one memory.
    pub aliases: Vec<(usize, usize)>,
    /// It runs even if nothing uses its results.
    pub has_side_effect: bool,
    /// It signals or sends to other cores.
    pub communicates: bool,
    /// Its grid has a dimension that the cores of a device may share.
    pub is_parallel: bool,
    pub vmem_limit_bytes: Option<u64>,
    /// For each operand and each result, a lower bound on the elements that the kernel moves. The roofline counts these.
    pub least_read: Vec<u64>,
    pub least_written: Vec<u64>,

    pub memories: PrimaryMap<MemoryId, Memory>,
    pub scalars: Scalars,
    pub regions: PrimaryMap<RegionId, Region>,
    pub origins: PrimaryMap<OriginId, Origin>,
    pub body: Vec<Statement>,
}

/// The other fields are derived from these three, which the HLO text states.
impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        (&self.configuration, &self.aliases, self.has_side_effect)
            == (&other.configuration, &other.aliases, other.has_side_effect)
    }
}

/// Where in the author's Python something comes from. The first is the `pallas_call` itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub line: Option<SourceLine>,
    /// The primitive, after the named scopes around it.
    pub name: String,
}

impl Origin {
    /// Its `op_name` in HLO: that of the `pallas_call`, a slash, and its own name.
    pub fn op_name(&self, call: Option<&str>) -> Option<String> {
        let call = call.unwrap_or("pallas_call");
        Some(if self.name.is_empty() { call.to_owned() } else { format!("{call}/{}", self.name) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// The custom call's operand of that number, in HBM.
    Operand(usize),
    /// Its result of that number, in HBM.
    Result(usize),
    Vmem,
    Smem,
    Semaphores,
    /// Semaphores that outlast the kernel: those of a `collective_id`, or else those of the barrier that kernels get by default.
    Barrier(Option<u32>),
}

impl Space {
    pub fn is_in_hbm(self) -> bool {
        matches!(self, Space::Operand(_) | Space::Result(_))
    }
}

/// An array, seen as a matrix. Dimensions of size 1 are dropped, the last gives the columns, and the others the rows.
#[derive(Clone, Debug)]
pub struct Memory {
    pub name: String,
    pub space: Space,
    /// Integers have no sign of their own, and are all signed.
    pub element: ElementType,
    pub rows: usize,
    pub columns: usize,
    /// The size of the dimension before the last. So many rows are a *slab*.
    pub slab_rows: usize,
    /// The rows from one slab to the next. Mosaic packs neighbouring rows into 32-bit words, and starts each slab on a new one.
    pub slab_pitch: usize,
    /// Some view of it runs from one slab into the next.
    pub has_merged_slabs: bool,
    /// All its loads and stores come through a bitcast to 32 bits. Their views count rows of words, and give s32.
    pub is_seen_as_words: bool,
    pub origin: OriginId,
}

/// Some of a memory's elements: a corner, and the steps from there. No extent has a fixed size of 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub memory: MemoryId,
    pub row: ScalarId,
    pub column: ScalarId,
    pub extents: Vec<Extent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    pub size: ScalarId,
    pub stride: Stride,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stride {
    Rows(usize),
    Columns(usize),
}

/// One word of SMEM or one semaphore, counted through its memory row by row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Element {
    pub memory: MemoryId,
    pub index: ScalarId,
}

#[derive(Clone, Debug)]
pub enum Statement {
    Effect(Effect, OriginId),
    Vector(RegionId),
    /// The first list runs if the condition is 0, and the second if it is 1.
    If {
        condition: ScalarId,
        branches: [Vec<Statement>; 2],
        origin: OriginId,
    },
    /// Runs `head`, leaves if the condition is 0, runs `body`, and starts again.
    While {
        head: Vec<Statement>,
        condition: ScalarId,
        body: Vec<Statement>,
        origin: OriginId,
    },
    /// The memories last while the body runs. Semaphores among them are 0 at either end.
    Scope {
        memories: Vec<MemoryId>,
        body: Vec<Statement>,
        origin: OriginId,
    },
}

#[derive(Clone, Debug)]
pub enum Effect {
    /// A parallel copy: every value is worked out before any variable changes.
    Assign(Vec<(VariableId, ScalarId)>),
    /// In SMEM, a narrow integer is sign-extended, and a bf16 is held as an f32.
    Load(VariableId, Element),
    Store(Element, ScalarId),
    /// Faults unless the value, taken as unsigned, is below the bound. `what` says what the value is.
    Check {
        value: ScalarId,
        bound: ScalarId,
        what: String,
    },
    Start(Box<Dma>),
    Wait {
        semaphore: Element,
        amount: Amount,
        what: String,
    },
    Signal {
        semaphore: Element,
        count: ScalarId,
        peer: Option<Peer>,
    },
    Delay {
        nanoseconds: u32,
    },
}

#[derive(Clone, Debug)]
pub struct Dma {
    pub source: View,
    pub destination: View,
    /// It lies on the receiving core, and gains `amount` once the data is there.
    pub semaphore: Element,
    pub amount: Amount,
    /// For a remote one: the receiver, and the semaphore that gains as much once the source is free.
    pub remote: Option<(Peer, Element)>,
    /// Where it ends within a word, the rest of that word is padding on both sides.
    pub ends_in_padding: bool,
}

/// `count` times `unit`. A DMA's semaphore counts bits, and the sizes that only a run can tell make up the count.
#[derive(Clone, Copy, Debug)]
pub struct Amount {
    pub count: ScalarId,
    pub unit: u64,
}

/// A core: its device, as the HLO text numbers those, and its number within that device.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub device: ScalarId,
    pub core: ScalarId,
}

/// A run of vector work. It reads all its inputs before it writes any output. No two outputs overlap.
#[derive(Clone, Debug)]
pub struct Region {
    /// Its entry takes the inputs, and gives a tuple of the outputs. Each has the sizes of its view, or is an s32 scalar.
    pub module: Module,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Load(View),
    Scalar(ScalarId),
}

#[derive(Clone, Debug)]
pub enum Output {
    Store(View, OriginId),
    Variable(VariableId),
}

impl Statement {
    /// Visits the effects of some statements, and of all that is inside them.
    pub fn for_each_effect<'a>(statements: &'a [Statement], visit: &mut impl FnMut(&'a Effect, OriginId)) {
        for statement in statements {
            let bodies = match statement {
                Statement::Effect(effect, origin) => {
                    visit(effect, *origin);
                    continue;
                }
                Statement::Vector(_) => continue,
                Statement::If { branches: [first, second], .. }
                | Statement::While { head: first, body: second, .. } => [&first[..], second],
                Statement::Scope { body, .. } => [body, &[][..]],
            };
            bodies.into_iter().for_each(|body| Self::for_each_effect(body, visit));
        }
    }
}
