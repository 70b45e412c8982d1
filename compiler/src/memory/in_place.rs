//! Which windows of an operand in VMEM a kernel can work on where they lie.
//!
//! A load or a store reaches whole rows, at any stride. So a window can stand for its block if its lanes are the
//! operand's lanes, and it moves from row to row. Two things differ from a block with room of its own:
//!
//! - Loops run over a block's edges. What they read there is never used, but the rows must exist, so the operand gets
//!   some more at its end. What they would write there is masked off, unless it is only padding. Loads of a Pallas
//!   kernel's reference are masked too, as the author may have a DMA in flight just past the edge.
//! - A DMA takes a snapshot, and a load does not. Where a kernel could overwrite what it has yet to read, it fills a
//!   scratch block instead, and a last loop copies that into place.

use itertools::Itertools;
use smallvec::SmallVec;
use tpuc_isa::{LANES, SUBLANES};

use crate::graph::map::{Axes, Axis, Dims};
use crate::graph::packing;
use crate::nest::{Buffer, Home};
use crate::plan::{Block, BlockDim, Direction, OperandId, Plan, Tiling, Window};
use crate::tile::Orientation;

/// A sublane stride is a signed 16-bit number.
const MOST_STRIDE_ROWS: i64 = i16::MAX as i64;
/// An operand may grow by twice its size and this, for the sake of one window.
const FREE_OVERRUN_ROWS: usize = 1024;

/// How a kernel gets at a window.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Through a staging buffer.
    Dma,
    /// Where it lies. Its loads or its stores are masked along the axes `clipped`.
    InPlace { clipped: Axes },
    /// An output that is put in place by the vector unit, at the end of its turn.
    Copied { clipped: Axes },
}

impl Access {
    /// The extents that the window's block must have room for.
    pub fn room(&self, window: &Window, plan: &Plan, tiling: &Tiling) -> Dims {
        let mut room = tiling.allocated[window.block].clone();
        if let Access::Copied { .. } = self {
            let block = &plan.blocks[window.block];
            let Orientation { lane, row } = Orientation::of(block);
            if let Some(row) = row {
                room[row] = room[row].next_multiple_of(SUBLANES * block.packed_axis().map_or(1, |_| packing(block.ty)));
            }
            if let Some(lane) = lane.filter(|_| plan.folds(&block.axes().collect_vec(), lane)) {
                room[lane] = room[lane].next_multiple_of(SUBLANES * LANES * block.lane_packing());
            }
        }
        room
    }
}

/// What would become of a window if its operand were in VMEM.
pub struct Outcome {
    /// Its position among the plan's windows.
    pub window: usize,
    pub access: Access,
    /// The rows that loops may touch past the operand's end.
    pub overrun_rows: usize,
}

/// For each window of an operand that would no longer need DMAs.
pub fn outcomes(operand: OperandId, buffer: &Buffer, plan: &Plan, tiling: &Tiling) -> Vec<Outcome> {
    let windows = plan.windows.iter().enumerate().filter(|(_, window)| window.operand == operand).collect_vec();
    let mut outcomes = Vec::new();
    for &(position, window) in &windows {
        let candidate = Candidate { window, block: &plan.blocks[window.block], buffer, plan, tiling };
        outcomes.extend(candidate.outcome(position));
    }
    // A DMA and the vector unit must not race for an operand that the kernel writes.
    let is_written = windows.iter().any(|(_, window)| window.direction == Direction::Out);
    // Nor may two views of it move apart at run time, where the scheduler could not tell whether they meet.
    let moves = tiling.steps() > 1 || windows.iter().any(|(_, window)| !window.starts.is_empty());
    let place = |window: &'_ Window| (window.first, window.strides.clone(), window.starts.clone());
    let dims = windows.iter().map(|(_, window)| (place(window), &plan.blocks[window.block].dims));
    let are_views_safe = outcomes.len() == windows.len() && (!moves || dims.into_iter().all_equal());
    if is_written && !are_views_safe { Vec::new() } else { outcomes }
}

/// A window that might be worked on in place.
struct Candidate<'a> {
    window: &'a Window,
    block: &'a Block,
    buffer: &'a Buffer,
    plan: &'a Plan,
    tiling: &'a Tiling,
}

impl Candidate<'_> {
    fn outcome(&self, position: usize) -> Option<Outcome> {
        if !self.moves_by_rows() {
            return None;
        }
        let is_copied = self.window.direction == Direction::Out && !self.is_written_after_all_reads();
        let access = |clipped| if is_copied { Access::Copied { clipped } } else { Access::InPlace { clipped } };
        let room = access(Axes::new()).room(self.window, self.plan, self.tiling);
        let least = self.least_extents();
        let dims = self.block.dims.iter().zip(self.row_strides());
        let overrun_rows = dims.map(|(dim, rows)| (dim.count(&room) - dim.count(&least)) * rows).sum();
        let clipped = match self.window.direction {
            Direction::In if self.buffer.home == Home::Reference => self.overrun_axes(&room, &least),
            Direction::In => Axes::new(),
            Direction::Out => self.clipped_axes(&room, &least),
        };
        let is_affordable = overrun_rows <= 2 * self.buffer.layout.words / LANES + FREE_OVERRUN_ROWS;
        is_affordable.then(|| Outcome { window: position, access: access(clipped), overrun_rows })
    }

    fn row_strides(&self) -> SmallVec<[usize; 6]> {
        self.window.strides.iter().map(|&words| words as usize / LANES).collect()
    }

    /// Those of the last block along each axis.
    fn least_extents(&self) -> Dims {
        self.plan.sizes.iter().zip(&self.tiling.extents).map(|(size, extent)| (size - 1) % extent + 1).collect()
    }

    fn moves_by_rows(&self) -> bool {
        let Candidate { window, block, buffer, plan, tiling } = *self;
        // A block without lanes holds its element in every lane. Of the operands, only a scalar that a kernel wrote does.
        let lanes_agree =
            block.lane.is_some() || (buffer.dims.is_empty() && matches!(buffer.home, Home::Temporary | Home::Scratch));
        let strides_fit = window.strides.iter().all(|&words| words / LANES as i64 <= MOST_STRIDE_ROWS);
        lanes_agree && strides_fit && window.is_row_aligned(block, &plan.sizes, &tiling.extents)
    }

    /// Whether nothing reads the operand's old elements once the kernel has begun to write this window.
    fn is_written_after_all_reads(&self) -> bool {
        let Candidate { window: output, plan, tiling, .. } = *self;
        let Some(writer) = plan.passes.iter().position(|pass| pass.writes().contains(&output.block)) else {
            return false;
        };
        let Some(writing_loop) = tiling.loops.iter().find(|it| it.passes().contains(&writer)) else { return false };
        let is_one_step_each = tiling.period(|axis| self.block.uses(axis)) == 1;
        let is_read_first = |input: &Window| {
            let input_block = &plan.blocks[input.block];
            let is_same_place = (input.first, &input.strides, &input.starts, input_block)
                == (output.first, &output.strides, &output.starts, self.block);
            let mut late = plan.passes.iter().enumerate().skip(*writing_loop.passes().start());
            // A load of the writer's own comes before the store that it feeds.
            is_one_step_each
                && late.all(|(index, pass)| {
                    let mut readers = pass.works().iter().filter(|work| work.reads().contains(&input.block));
                    let feeds_the_store = index == writer && is_same_place && !pass.works().is_empty();
                    !pass.reads().contains(&input.block)
                        || feeds_the_store && readers.all(|work| work.writes() == [output.block])
                })
        };
        let mut inputs = plan.windows.iter().filter(|it| it.operand == output.operand && it.direction == Direction::In);
        inputs.all(is_read_first)
    }

    /// The axes along which loops run past the edge of the last block.
    fn overrun_axes(&self, room: &[usize], least: &[usize]) -> Axes {
        let overrun = self.block.dims.iter().filter(|dim| dim.count(room) != dim.count(least));
        overrun.flat_map(|dim| &dim.index.terms).map(|&(axis, _)| axis).collect()
    }

    /// The axes along which stores past the edge of a block would hit live data, and so must be masked.
    fn clipped_axes(&self, room: &[usize], least: &[usize]) -> Axes {
        let Candidate { block, buffer, plan, tiling, .. } = *self;
        let elements: usize = block.axes().map(|axis| plan.sizes[axis]).product();
        let is_whole = elements == buffer.dims.iter().product::<usize>();
        let (strides, rows) = (self.row_strides(), buffer.layout.words / LANES);
        let is_harmless = |position: usize, dim: &BlockDim, axis: Axis| {
            let ends_in_padding = !dim.is_lanes()
                || plan.sizes[axis].is_multiple_of(dim.unit)
                || (buffer.dims.last() == Some(&plan.sizes[axis]) && buffer.layout.pads_its_rows());
            let only_the_last_overruns =
                tiling.extents[axis] == plan.sizes[axis] || dim.count(room) == dim.count(&tiling.extents);
            let is_outermost = strides[position] * dim.count(&plan.sizes) >= rows;
            let runs_off_the_end = is_whole && is_outermost && only_the_last_overruns;
            ends_in_padding && (dim.count(room) == dim.count(least) || runs_off_the_end)
        };
        let mut clipped = Axes::new();
        for (position, dim) in block.dims.iter().enumerate() {
            let axes = dim.index.terms.iter().map(|&(axis, _)| axis);
            clipped.extend(axes.filter(|&axis| !is_harmless(position, dim, axis)));
        }
        clipped
    }
}
