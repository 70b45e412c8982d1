//! What a kernel may take of each thing that is limited: VMEM, SMEM, DMAs in flight and IMEM.

use tpuc_isa::{LANES, ROW_BYTES, Target, descriptor};

use crate::abi::smem;
use crate::abi::vmem::SPILL_ROWS;
use crate::plan::{Plan, Role, Tiling, Window, dma_count};

/// A sublane stride is a signed 16-bit number of rows.
const MOST_BLOCK_ROWS: usize = i16::MAX as usize;
/// The share of IMEM that a kernel's code may be expected to take. The rest is for the driver, and for the model's error.
const IMEM_SHARE: f64 = 0.8;
/// The MXU loops of a kernel get what its other code leaves, but within these shares of IMEM.
const LEAST_MXU_SHARE: f64 = 0.2;
const MOST_MXU_SHARE: f64 = 0.6;

pub fn most_vmem_rows(target: &Target) -> usize {
    (target.vmem_bytes() as usize - SPILL_ROWS * ROW_BYTES).min(crate::cost::MOST_BLOCK_BYTES) / ROW_BYTES
}

pub fn most_bundles(target: &Target) -> f64 {
    IMEM_SHARE * f64::from(target.imem_bundles)
}

/// For all of a kernel's MXU loops together.
pub fn most_mxu_bundles(other_bundles: f64, target: &Target) -> f64 {
    let imem = f64::from(target.imem_bundles);
    (most_bundles(target) - other_bundles).clamp(LEAST_MXU_SHARE * imem, MOST_MXU_SHARE * imem)
}

/// The sum of a tiling's shares of the limits that it exceeds, which is 0 if it fits. The search descends on this too.
pub fn overflow(plan: &Plan, tiling: &Tiling, target: &Target) -> f64 {
    let largest_block = plan.blocks.keys().map(|block| tiling.rows(plan, block)).max().unwrap_or(0);
    let limits = [
        (tiling.vmem_rows, most_vmem_rows(target)),
        (largest_block, MOST_BLOCK_ROWS),
        (start_words(plan, tiling), smem::START_WORDS as usize),
        (window_dmas(plan, tiling), crate::cost::most_window_dmas(target)),
        (steps_too_far_apart(plan, tiling), 1),
    ];
    let exceeded = limits.into_iter().filter(|(used, limit)| used > limit);
    exceeded.map(|(used, limit)| used as f64 / limit as f64).sum()
}

/// A DMA's stride is a signed 32-bit number of words, so a block can have only one position along a dimension with a
/// longer one. This is 1 if all blocks keep to that, and grows with each position too many.
fn steps_too_far_apart(plan: &Plan, tiling: &Tiling) -> usize {
    let dims = plan.windows.iter().flat_map(|window| plan.blocks[window.block].dims.iter().zip(&window.strides));
    let far_apart = dims.filter(|&(_, &stride)| i32::try_from(stride).is_err());
    1 + far_apart.map(|(dim, _)| dim.count(&tiling.extents) - 1).sum::<usize>()
}

/// The SMEM that the starts of gathers take.
fn start_words(plan: &Plan, tiling: &Tiling) -> usize {
    let windows = || plan.windows.iter().filter(|window| plan.blocks[window.block].role == Role::Starts);
    let words = |copies: &dyn Fn(&Window) -> usize| {
        let rows = windows().map(|window| tiling.rows(plan, window.block).saturating_mul(copies(window)));
        rows.fold(0usize, usize::saturating_add).saturating_mul(LANES)
    };
    let taken = words(&|window| if tiling.is_double_buffered(plan, window) { 2 } else { 1 });
    // What does not fit will have to be double-buffered. Counting that at once lets the first cut show as a gain.
    if taken > smem::START_WORDS as usize { words(&|_| 2) } else { taken }
}

/// The most that its windows have in flight.
pub fn window_dmas(plan: &Plan, tiling: &Tiling) -> usize {
    plan.windows.iter().map(|window| dmas_in_flight(plan, tiling, window)).sum()
}

fn dmas_in_flight(plan: &Plan, tiling: &Tiling, window: &Window) -> usize {
    let block = &plan.blocks[window.block];
    // The lanes may take a dimension of the descriptor beside the block's own.
    let dmas = if block.dims.len() < descriptor::DIMENSIONS {
        1
    } else {
        dma_count(&window.dma_dims(block, &plan.sizes, &tiling.extents, &tiling.allocated[window.block]))
    };
    if !window.scattered.is_empty() {
        // A gather goes in batches that fit, if each start takes one DMA. Any more count for a whole row of starts.
        return dmas.saturating_sub(1) * LANES;
    }
    if tiling.is_double_buffered(plan, window) { 2 * dmas } else { dmas }
}
