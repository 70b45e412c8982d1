//! The form of a kernel before it has any code: a [`Plan`] of what it does, and a [`Tiling`] of how.
//!
//! There is one model for every kernel. It has a set of axes, and a *grid* that steps over blocks of them. At each
//! step, DMAs move a *window* of each operand between memory and a *block* in VMEM, and a list of *passes* works on the
//! blocks. A plan says all of that but for the block sizes, so equal layers of a model have equal plans. A tiling is
//! the choice of block sizes, with all that follows from it. `verify.rs` lists the invariants of both.

mod axis_set;
mod block;
mod chunk;
mod mxu;
mod print;
mod tiling;
mod verify;
mod walk;
mod window;
mod xlu;

use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap};
use smallvec::{SmallVec, smallvec};
use tpuc_isa::{LANES, SUBLANES};

pub use self::axis_set::AxisSet;
pub use self::block::{Block, BlockDim, BlockId, Packing, Role};
pub use self::chunk::Chunk;
pub use self::mxu::{MxuAxes, MxuAxis, MxuMapping, Tile, mxu_input, unit_count};
pub use self::print::axis_or_none;
pub use self::tiling::{KernelLoop, Tiling};
pub(crate) use self::verify::ensure;
#[cfg(test)]
pub use self::verify::tests::copy_kernel;
pub use self::walk::Walk;
pub use self::window::{Direction, DmaDim, Offset, StartSource, Window, dma_count};
pub use self::xlu::{LaneReduction, Transposition, pays_to_pair, steps_sharing_patterns};
pub use crate::abi::OperandId;
use crate::graph::formula::{Formula, Reducer, Term};
use crate::graph::map::{Axes, Axis, Dims};
use crate::graph::{SHORT_AXIS, packing};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Plan {
    pub sizes: Dims,
    pub blocks: PrimaryMap<BlockId, Block>,
    pub windows: Vec<Window>,
    /// Blocks of one element, and the operands in SMEM that they go to at the end.
    pub scalar_results: Vec<(BlockId, OperandId)>,
    pub passes: Vec<Pass>,
    /// It overwrites what it reads at other positions, so all its reading must come first.
    pub is_single_step: bool,
    /// The axes that cannot be cut, because a block is read or written at other positions along them.
    pub uncut: Axes,
    /// For each of its nests in turn, how many blocks there are once that nest has been planned.
    pub blocks_after_nest: Vec<usize>,
}

pub type Blocks = SmallVec<[BlockId; 12]>;

/// One sweep over the blocks, vreg by vreg.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pass {
    /// Outermost first.
    pub axes: Axes,
    /// Which of them lie along a vreg's lanes, and along its sublanes.
    pub lane: Option<Axis>,
    pub row: Option<Axis>,
    pub job: Job,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Job {
    /// Values go from one work to the next in registers.
    Vector(Vec<Work>),
    /// The pass's lanes and rows change places.
    Transpose { from: BlockId, to: BlockId },
    /// The pass's lanes are the MXU's columns, and its rows are the MXU's.
    Contract(Contraction),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Block(BlockId),
    /// An operand in SMEM.
    Scalar(OperandId),
}

/// One of the things that a vector pass does to each vreg.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    Map {
        formula: Formula,
        inputs: Vec<Source>,
        outputs: Vec<BlockId>,
    },
    /// Combines whole vregs into `partials`, and leaves what lies within a vreg to `Finish`.
    Accumulate {
        formula: Formula,
        inputs: Vec<Source>,
        reducer: Arc<Reducer>,
        axes: Axes,
        partials: Vec<BlockId>,
    },
    /// Where a later step of the grid reduces again, it also sets the partial results back to the identity.
    Finish {
        reducer: Arc<Reducer>,
        partials: Vec<BlockId>,
        across_lanes: bool,
        outputs: Vec<BlockId>,
    },
    /// The formula gives the operands of `network` at each of the `length` positions along `axis`. It has a pass to
    /// itself.
    Network {
        formula: Formula,
        inputs: Vec<Source>,
        network: Formula,
        axis: Axis,
        length: usize,
        outputs: Vec<BlockId>,
    },
    /// It has a pass to itself, with one row to a vreg.
    Scatter(Scatter),
}

/// Changes a block's rows one after another, so it is right however often a row is named.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    /// It gives the operands of `combine`, which takes the row itself ahead of those.
    pub formula: Formula,
    pub inputs: Vec<Source>,
    pub combine: Formula,
    /// In SMEM: the row for each update, or -1.
    pub rows: BlockId,
    pub updates: Axis,
    /// It has room for a spare row along `along`, which takes the updates that are left out.
    pub target: BlockId,
    pub along: Axis,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contraction {
    /// Has the depth on its lanes.
    pub rows: BlockId,
    /// Has the columns on its lanes, or else the depth, and is then loaded transposed.
    pub weights: BlockId,
    pub sums: BlockId,
    /// The summed axis that lies along the MXU's tile.
    pub depth: Axis,
    pub summed: Axes,
}

impl Source {
    pub fn as_block(self) -> Option<BlockId> {
        match self {
            Source::Block(block) => Some(block),
            Source::Scalar(_) => None,
        }
    }
}

impl Work {
    pub fn reads(&self) -> Blocks {
        let inputs = self.application().map_or(&[][..], |(_, inputs)| inputs);
        let mut blocks: Blocks = inputs.iter().filter_map(|input| input.as_block()).collect();
        match self {
            Work::Map { .. } | Work::Network { .. } => {}
            Work::Scatter(Scatter { rows, target, .. }) => blocks.extend([*rows, *target]),
            Work::Accumulate { partials, .. } | Work::Finish { partials, .. } => blocks.extend_from_slice(partials),
        }
        blocks
    }

    pub fn writes(&self) -> &[BlockId] {
        match self {
            Work::Map { outputs, .. } | Work::Finish { outputs, .. } | Work::Network { outputs, .. } => outputs,
            Work::Scatter(scatter) => std::slice::from_ref(&scatter.target),
            Work::Accumulate { partials, .. } => partials,
        }
    }

    /// Its formula, and what that is applied to.
    pub fn application(&self) -> Option<(&Formula, &[Source])> {
        match self {
            Work::Map { formula, inputs, .. }
            | Work::Accumulate { formula, inputs, .. }
            | Work::Network { formula, inputs, .. }
            | Work::Scatter(Scatter { formula, inputs, .. }) => Some((formula, inputs)),
            Work::Finish { .. } => None,
        }
    }

    pub fn formula(&self) -> Option<&Formula> {
        self.application().map(|(formula, _)| formula)
    }

    /// About how many vector ALU operations it takes for each vreg.
    pub fn cost(&self) -> usize {
        match self {
            Work::Map { formula, .. } => formula.cost(),
            Work::Accumulate { formula, reducer, .. } => formula.cost() + reducer.combine.cost(),
            Work::Network { formula, network, length, .. } => formula.cost() + network.cost().div_ceil(*length),
            Work::Scatter(scatter) => scatter.formula.cost() + scatter.combine.cost(),
            Work::Finish { reducer, across_lanes, .. } => {
                // Each round halves what is left, by a rotation of each value and a combination. The XLU combines the
                // lanes itself, it is assumed, for a plain operation on floats.
                let is_rotating_lanes = *across_lanes && reducer.as_float_op().is_none();
                let elements = if is_rotating_lanes { SUBLANES * LANES } else { SUBLANES };
                let rounds = elements.ilog2() as usize;
                rounds * (reducer.combine.cost() + reducer.identity.len())
            }
        }
    }
}

impl Pass {
    pub fn works(&self) -> &[Work] {
        if let Job::Vector(works) = &self.job { works } else { &[] }
    }

    pub fn reads(&self) -> Blocks {
        match &self.job {
            Job::Vector(works) => works.iter().flat_map(Work::reads).collect(),
            Job::Transpose { from, .. } => smallvec![*from],
            Job::Contract(contraction) => smallvec![contraction.rows, contraction.weights],
        }
    }

    pub fn writes(&self) -> Blocks {
        match &self.job {
            Job::Vector(works) => works.iter().flat_map(Work::writes).copied().collect(),
            Job::Transpose { to, .. } => smallvec![*to],
            Job::Contract(contraction) => smallvec![contraction.sums],
        }
    }

    /// The axes of each sum or other reduction, and the blocks in which it builds up.
    pub fn reductions(&self) -> Vec<(&[Axis], &[BlockId])> {
        if let Job::Contract(Contraction { summed, sums, .. }) = &self.job {
            return vec![(summed, std::slice::from_ref(sums))];
        }
        let mut reductions = Vec::new();
        for work in self.works() {
            if let Work::Accumulate { axes, partials, .. } = work {
                reductions.push((&axes[..], &partials[..]));
            } else if let Work::Scatter(scatter) = work {
                reductions.push((std::slice::from_ref(&scatter.updates), work.writes()));
            }
        }
        reductions
    }
}

impl Plan {
    /// The block that owns a block's rows.
    pub fn storage(&self, block: BlockId) -> BlockId {
        self.blocks[block].within.unwrap_or(block)
    }

    /// The index of the nest for which a block was made. Those that were added after the last nest have none.
    pub fn nest_of(&self, block: BlockId) -> Option<usize> {
        self.blocks_after_nest.iter().position(|&count| block.index() < count)
    }

    /// Whether it has a DMA for each position of some window, in either direction.
    pub fn gathers(&self) -> bool {
        self.windows.iter().any(|window| !window.scattered.is_empty())
    }

    /// Whether vector work on these axes fills the sublanes from its lane axis, for want of any other.
    pub fn folds(&self, axes: &[Axis], lane: Option<Axis>) -> bool {
        matches!(*axes, [axis] if lane == Some(axis) && self.sizes[axis] >= SUBLANES * LANES)
    }

    /// The blocks that a pass reads or writes.
    fn blocks_used_by(&self, pass: &Pass) -> impl Iterator<Item = &Block> + use<'_> {
        pass.reads().into_iter().chain(pass.writes()).map(|block| &self.blocks[block])
    }

    /// The elements along its lane axis that a pass has in one vreg.
    pub fn lane_span(&self, pass: &Pass) -> usize {
        let has_sublanes =
            || self.blocks_used_by(pass).any(|block| block.role == Role::PartialSublanes && block.lane.is_some());
        let is_folded = !pass.works().is_empty() && self.folds(&pass.axes, pass.lane) && !has_sublanes();
        if is_folded { SUBLANES * LANES } else { LANES }
    }

    /// The elements along its lane axis that a pass takes at once, so as to handle whole words of every block.
    pub fn lane_group(&self, pass: &Pass) -> usize {
        let packings = self.blocks_used_by(pass).filter(|_| !pass.works().is_empty()).map(Block::lane_packing);
        self.lane_span(pass) * packings.max().unwrap_or(1)
    }

    /// Whether the pass ahead of a contraction makes its weights. As a prologue, it would otherwise make its rows.
    pub fn prologue_makes_weights(&self, index: usize, contraction: &Contraction) -> bool {
        self.passes[..index].last().is_some_and(|previous| previous.writes().contains(&contraction.weights))
    }

    /// The axis, if any, along which a pass's loop is unrolled in full. That is a network's axis, or a short outermost
    /// one along which an iota chooses among values, as the bf16 pieces of an f32 are chosen. The choice is then made
    /// at compile time.
    pub fn short_axis(&self, pass: &Pass) -> Option<Axis> {
        if let [Work::Network { axis, .. }] = pass.works() {
            return Some(*axis);
        }
        let axis = *pass.axes.first().filter(|&&axis| ![pass.lane, pass.row].contains(&Some(axis)))?;
        let mut terms = pass.works().iter().flat_map(Work::formula).flat_map(|formula| &formula.terms);
        let chooses = terms.any(|term| matches!(&term.1, Term::Iota(index) if index.as_axis() == Some(axis)));
        (self.sizes[axis] <= SHORT_AXIS && chooses).then_some(axis)
    }

    /// The rows that a pass takes at once, so as to handle whole vregs of every packed block.
    pub fn row_group(&self, pass: &Pass) -> usize {
        let packed = self.blocks_used_by(pass).filter(|block| pass.row.is_some() && block.packed_axis() == pass.row);
        SUBLANES * packed.map(|block| packing(block.ty)).max().unwrap_or(1)
    }
}
