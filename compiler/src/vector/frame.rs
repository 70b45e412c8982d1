//! Where a kernel's blocks lie, and where in the grid a step is.

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;
use tpuc_isa::{LANES, Target};

use super::builder::Builder;
use super::ir::Arg;
use crate::abi::smem;
use crate::fuse::Kernel;
use crate::graph::map::Axis;
use crate::plan::{BlockId, Plan, Role, Tiling};

#[derive(Clone, Default)]
pub struct Spot {
    /// In rows of VMEM, or for a gather's starts in "rows" of SMEM.
    pub first_row: usize,
    pub rows: usize,
    pub strides: SmallVec<[usize; 6]>,
    /// For a window that has two blocks and takes turns with them: its number, and the steps in a turn.
    pub turns: Option<(usize, usize)>,
}

pub struct Frame<'a> {
    pub plan: &'a Plan,
    pub tiling: &'a Tiling,
    pub target: &'a Target,
    pub spots: SecondaryMap<BlockId, Spot>,
}

impl<'a> Frame<'a> {
    pub fn new(Kernel { plan, tiling, .. }: &'a Kernel, target: &'a Target) -> Self {
        let mut frame = Frame { plan, tiling, target, spots: SecondaryMap::new() };
        let (mut vmem_row, mut smem_row) = (0, smem::STARTS as usize / LANES);
        for (id, block) in &plan.blocks {
            if let Some(storage) = block.within {
                let mut spot = frame.spots[storage].clone();
                spot.first_row += block
                    .dims
                    .iter()
                    .zip(&spot.strides)
                    .map(|(dim, rows)| dim.index.offset as usize * rows)
                    .sum::<usize>();
                frame.spots[id] = spot;
                continue;
            }
            let next = if block.role == Role::Starts { &mut smem_row } else { &mut vmem_row };
            // A block without room is only ever forwarded, and its strides just tell its vregs apart.
            let (strides, rows) = match &tiling.allocated[id] {
                room if room.len() == plan.sizes.len() => block.strides(room),
                _ => (block.strides(&tiling.extents.iter().map(|extent| 2 * extent + LANES).collect::<Vec<_>>()).0, 0),
            };
            let window = plan.windows.iter().position(|window| window.block == id && window.scattered.is_empty());
            let turns = window.map(|window| (window, frame.period(id))).filter(|&(_, period)| period < tiling.steps());
            frame.spots[id] = Spot { first_row: *next, rows, strides, turns };
            *next += if turns.is_some() { 2 * rows } else { rows };
        }
        frame
    }

    /// For how many steps a block stays where it is.
    pub fn period(&self, block: BlockId) -> usize {
        self.tiling.period(|axis| self.plan.blocks[block].uses(axis))
    }

    pub fn step(&self, b: &Builder) -> Arg {
        if self.tiling.steps() == 1 { Arg::ZERO } else { b.load_word(smem::STEP) }
    }

    /// Which block along an axis a step is at.
    pub fn block_number(&self, b: &Builder, axis: Axis, step: Arg) -> Arg {
        let Some(at) = self.tiling.grid.iter().position(|along| along.0 == axis) else { return Arg::ZERO };
        let turn = b.sdiv(step, self.tiling.period(|other| other == axis));
        if at == 0 { turn } else { b.srem(turn, self.tiling.grid[at].1) }
    }

    pub fn base_at(&self, b: &Builder, block: BlockId, step: Arg) -> Arg {
        let Spot { first_row, rows, turns, .. } = self.spots[block];
        b.sadd(turns.map_or(Arg::ZERO, |(_, period)| b.smul(b.sand(b.sdiv(step, period), 1), rows)), first_row)
    }

    /// Leaves in SMEM what the loops of this step will ask for.
    pub fn enter_step(&self, b: &Builder) {
        let step = self.step(b);
        for &(axis, _) in &self.tiling.grid {
            b.store_word(
                smem::origin(axis.index()),
                b.smul(self.block_number(b, axis, step), self.tiling.extents[axis]),
            );
        }
        for (block, spot) in self.spots.iter() {
            if let Some((window, _)) = spot.turns {
                b.store_word(smem::base(window), self.base_at(b, block, step));
            }
        }
    }

    /// This step's first row of a block.
    pub fn base(&self, b: &Builder, block: BlockId) -> Arg {
        self.spots[block]
            .turns
            .map_or(self.spots[block].first_row.into(), |(window, _)| b.load_word(smem::base(window)))
    }

    /// This step's first element along an axis.
    pub fn origin(&self, b: &Builder, axis: Axis) -> Arg {
        if self.tiling.extents[axis] < self.plan.sizes[axis] {
            b.load_word(smem::origin(axis.index()))
        } else {
            Arg::ZERO
        }
    }

    /// The extent of the last block along an axis.
    pub fn least_extent(&self, axis: Axis) -> usize {
        (self.plan.sizes[axis] - 1) % self.tiling.extents[axis] + 1
    }

    /// The extent of the block that starts at `origin`.
    pub fn extent_from(&self, b: &Builder, axis: Axis, origin: impl FnOnce() -> Arg) -> Arg {
        let extent = self.tiling.extents[axis];
        if self.least_extent(axis) == extent {
            extent.into()
        } else {
            b.smin(b.ssub(self.plan.sizes[axis], origin()), extent)
        }
    }
}
