//! The kernel IR: the program with every DMA and every wait written out.
//!
//! A [`Program`] is some kernels and a *main* function that calls them. Both kinds of function are lists of the same
//! [`Statement`]s, and both reach memory only through *references*. Main's references have addresses, and a kernel's
//! are its parameters, so launches that differ only in where their operands lie share one kernel.
//!
//! ```text
//! kernel0(r0: hbm 2048, r1: vmem 1024 x2, r2: flags 1 x2) {
//!   ...
//!   for step in 2 {
//!     start r0[step * 1024] -> r1, 1024, on r2
//!     wait r2
//!     compute pass0
//!   }
//! }
//! ```
//!
//! [`build`] writes each kernel in this plain form, where a DMA is waited for as soon as it has started. The passes in
//! `overlap` then move the starts and the waits apart. [`Program::verify`] lists the invariants.

mod build;
mod expr;
#[cfg(test)]
mod parse;
mod print;
mod remote;
mod verify;
mod walk;

use std::sync::Arc;

pub use build::{Contents, build};
use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
pub use expr::{Expr, Operator, Variable};
pub use remote::{Action, Effect};
use smallvec::SmallVec;
use tpuc_isa::descriptor;
pub use walk::{Usage, every, flattened, rewrite_lists};

pub use crate::fuse::KernelId;
use crate::graph::map::{Axes, Axis, Dims};
use crate::plan::{BlockId, Chunk, KernelLoop, Plan};

/// A reference of the function that the statement is in.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RefId(u32);
entity_impl!(RefId, "r");

/// A launch or a piece of scalar work of the fused program, counted in program order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(u32);
entity_impl!(StepId, "step");

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    pub kernels: PrimaryMap<KernelId, Kernel>,
    /// Main's references.
    pub references: PrimaryMap<RefId, Reference>,
    /// The first word of each in its space. A semaphore has none until the flags are numbered.
    pub addresses: SecondaryMap<RefId, Option<usize>>,
    /// The references that hold indices, which a timing-only run may make up when the step that reads them begins.
    pub indices: Vec<RefId>,
    pub main: Vec<Statement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Hbm,
    Cmem,
    Vmem,
    Smem,
    /// The sync flags. A reference to some is a *semaphore*, and each flag counts as a word.
    Flags,
}

impl Space {
    /// As a descriptor names it. No DMA moves flags.
    pub fn memory(self) -> Option<descriptor::Space> {
        match self {
            Space::Hbm => Some(descriptor::Space::Hbm),
            Space::Cmem => Some(descriptor::Space::Cmem),
            Space::Vmem => Some(descriptor::Space::Vmem),
            Space::Smem => Some(descriptor::Space::Smem),
            Space::Flags => None,
        }
    }
}

/// Some words in a row, in one memory space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub space: Space,
    /// The size of one slot.
    pub words: usize,
    /// How many slots follow one another. A double buffer has two, and so has its semaphore.
    pub slots: usize,
}

impl Reference {
    pub fn single(space: Space, words: usize) -> Reference {
        Reference { space, words, slots: 1 }
    }

    pub fn all_words(&self) -> usize {
        self.words * self.slots
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub reference: RefId,
    /// In words.
    pub offset: Expr,
}

impl RefId {
    pub fn at(self, offset: impl Into<Expr>) -> Address {
        Address { reference: self, offset: offset.into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kernel {
    /// The operands come first, so that a pass's scalar operand N is parameter N.
    pub parameters: PrimaryMap<RefId, Reference>,
    pub grid: Grid,
    /// Only its axes' sizes, its blocks and its passes. The statements have taken the place of its windows.
    pub plan: Arc<Plan>,
    /// Where each block lies. One that only ever stays in registers has no view.
    pub views: SecondaryMap<BlockId, Option<View>>,
    /// The blocks that no other loop than their writer reads, and that no DMA moves.
    pub private: Vec<BlockId>,
    pub statements: Vec<Statement>,
    /// By the cost model: the cycles of a call, and for how many of them HBM has nothing to do.
    pub cycles: u64,
    pub idle_cycles: u64,
}

/// How a kernel's axes are cut into blocks, and the order in which `step` goes through those.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grid {
    /// The block size along each axis.
    pub extents: Dims,
    /// The axes that have several blocks, outermost first, with how many.
    pub axes: SmallVec<[(Axis, usize); 4]>,
    /// For how many steps in a row a sum goes on.
    pub sum_steps: usize,
}

impl Grid {
    pub fn steps(&self) -> usize {
        self.axes.iter().map(|&(_, blocks)| blocks).product()
    }

    /// For how many steps in a row something that depends on some axes stays the same.
    pub fn period(&self, uses: impl Fn(Axis) -> bool) -> usize {
        let inner = self.axes.iter().rev().take_while(|&&(axis, _)| !uses(axis));
        inner.map(|&(_, blocks)| blocks).product()
    }

    /// Which block along an axis the step is at.
    pub fn block_number(&self, axis: Axis) -> Expr {
        let Some(position) = self.axes.iter().position(|&(other, _)| other == axis) else { return 0.into() };
        let turn = Expr::STEP / self.period(|other| other == axis);
        if position == 0 { turn } else { turn % self.axes[position].1 }
    }

    /// The step's first element along an axis.
    pub fn origin(&self, axis: Axis) -> Expr {
        self.block_number(axis) * self.extents[axis]
    }

    /// How many elements of an axis of this size the step has. The last block may be short.
    pub fn extent(&self, axis: Axis, size: usize) -> Expr {
        let extent = self.extents[axis];
        match size % extent {
            0 => extent.into(),
            _ if i32::try_from(size).is_ok() => (Expr::from(size) - self.origin(axis)).min(extent),
            // What is left of so long an axis is no signed 32-bit number, so this counts blocks.
            least => self.block_number(axis).less_than(size / extent) * (extent - least) + least,
        }
    }
}

/// A block's place in VMEM: in a buffer of its own, or in the midst of an operand. A scatter's rows have one in SMEM.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub reference: RefId,
    /// The row of its first element, which may change from step to step.
    pub row: Expr,
    /// In rows, for each of the block's dimensions.
    pub strides: SmallVec<[usize; 6]>,
    /// How many rows from the first on a loop may touch. Loops run over the block's edges, up to whole vregs and tiles.
    pub rows: usize,
    /// The axes along which what lies past the edge belongs to something else, so that accesses must be masked.
    pub clipped: Axes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    /// Scalar work: writes a word of SMEM.
    Set {
        result: RefId,
        value: Expr,
        step: Option<StepId>,
    },
    Start(Dma),
    /// Holds until the semaphore has reached `count`, and takes that off. `what` is for the listing.
    Wait {
        semaphore: Address,
        count: Expr,
        what: String,
    },
    /// Adds to a semaphore, as so many DMAs would.
    Signal {
        semaphore: Address,
        count: usize,
    },

    /// Only in a kernel: one loop of vector and matrix work on the blocks. Its period is 1, as `Every` says when it
    /// runs.
    Compute(KernelLoop),
    /// Only in a kernel: moves a block of one element to a word of SMEM.
    Extract {
        block: BlockId,
        result: RefId,
    },
    /// Only in a kernel.
    For {
        variable: Variable,
        trips: usize,
        body: Vec<Statement>,
    },
    /// Only in a kernel: runs in one step of each `period`.
    Every {
        period: usize,
        edge: Edge,
        body: Vec<Statement>,
    },
    /// Only in a kernel: runs where the condition is not 0.
    If {
        condition: Expr,
        body: Vec<Statement>,
    },

    /// Only in main.
    Call(Call),
    /// Only in main: work with other cores or with the host, or a step of a Pallas kernel.
    Remote {
        actions: Vec<Action>,
        step: Option<StepId>,
    },
    /// Only in main: runs `head`, leaves unless the word `condition` is set, runs `body`, and starts again.
    While {
        head: Vec<Statement>,
        condition: RefId,
        body: Vec<Statement>,
    },
    /// Only in main. A selector out of range takes the last branch.
    Switch {
        selector: RefId,
        branches: Vec<Vec<Statement>>,
    },
}

/// Which step of a period.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Edge {
    First,
    Last,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Dma {
    pub source: Address,
    pub destination: Address,
    /// Innermost first, and at most as many as a descriptor has. With none, it moves one word.
    pub dimensions: Vec<Dimension>,
    pub semaphore: Address,
}

/// The strides are in words.
#[derive(Clone, Debug, PartialEq)]
pub struct Dimension {
    pub count: Expr,
    pub source_stride: i64,
    pub destination_stride: i64,
}

impl Dimension {
    pub fn contiguous(words: impl Into<Expr>) -> Dimension {
        Dimension { count: words.into(), source_stride: 1, destination_stride: 1 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub kernel: KernelId,
    pub arguments: PrimaryMap<RefId, Address>,
    /// The steps of the grid that it runs. The first chunk also runs what comes before the grid, and the last what
    /// follows.
    pub chunk: Chunk,
    pub step: Option<StepId>,
}
