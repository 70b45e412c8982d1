//! The time that a tiling takes, and its share of each thing that is limited.

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;
use tpuc_isa::LANES;

use super::{DMA_BUNDLES, Model};
use crate::abi::smem;
use crate::plan::{BlockId, Direction, KernelLoop, Role, Tiling, dma_count, units};

/// Scalar work, in cycles: for a launch, for a step of the grid, and for starting a DMA.
const LAUNCH: f64 = 40.0;
const STEP: f64 = 70.0;
const DMA_START: f64 = 22.0;
const SCATTERED_DMA: f64 = 4.5;
/// A sublane stride is a signed 16-bit number.
const MOST_BLOCK_ROWS: usize = i16::MAX as usize;

impl Model<'_> {
    /// Transfers overlap work step by step, but for the first loads and the last stores.
    pub(super) fn price(&self, tiling: &mut Tiling) {
        let (plan, target, steps) = (self.plan, self.target, tiling.steps());
        let latency = target.dma_latency_cycles() as f64;
        // What happens once in each period: (period, work, transfer).
        let mut events: SmallVec<[(usize, f64, f64); 16]> =
            tiling.loops.iter().map(|stage| (stage.period, stage.cycles, 0.0)).collect();
        let mut copies: SecondaryMap<BlockId, usize> = SecondaryMap::with_default(1);
        let (mut dmas, mut moved) = (0, vec![[0.0; 2]; tiling.loops.len()]);
        // A gather waits for its DMAs at once, and so for all that were started before them.
        let gathers = plan.gathers();
        for (window, axes) in plan.windows.iter().zip(&self.window_axes) {
            let dma_dims = window.dma_dims(
                &plan.blocks[window.block],
                &plan.sizes,
                &tiling.extents,
                &tiling.allocated[window.block],
            );
            let period = tiling.period(|axis| axes >> axis.index() & 1 == 1);
            let positions: f64 = window.scattered.iter().map(|&axis| tiling.extents[axis] as f64).product();
            let rows = positions * units(&dma_dims);
            let transfer = if self.in_vmem[window.operand] {
                crate::cost::vmem_cycles(rows, target)
            } else {
                crate::cost::hbm_cycles(rows, target)
            };
            let count = dma_count(&dma_dims);
            if window.scattered.is_empty() {
                copies[window.block] = if period < steps { 2 } else { 1 };
                dmas += copies[window.block] * count;
                events.push((period, DMA_START * count as f64 + if gathers { transfer } else { 0.0 }, transfer));
                let (first, last) = tiling.spans[window.block];
                moved[if window.direction == Direction::In { first } else { last }][window.direction as usize] +=
                    transfer;
            } else {
                dmas += count.saturating_sub(1) * LANES;
                events.push((period, latency + transfer.max(positions * SCATTERED_DMA), transfer));
            }
        }
        events.sort_by_key(|event| event.0);
        let (mut work, mut transfer) = (STEP, 0.0);
        tiling.cycles = LAUNCH
            + exposure(moved.iter().map(|moved| moved[0]).zip(&tiling.loops), latency)
            + exposure(moved.iter().map(|moved| moved[1]).zip(&tiling.loops).rev(), latency);
        let mut period = 1;
        for &(next, more_work, more_transfer) in events.iter().chain([&(steps, 0.0, 0.0)]) {
            // Only two blocks of a window are under way at once, so short steps feel the latency too.
            tiling.cycles +=
                (steps / period - steps / next) as f64 * work.max(transfer).max((latency + transfer + work) / 2.0);
            (period, work, transfer) = (next, work + more_work, transfer + more_transfer);
        }
        tiling.cycles += work;
        tiling.transfer_cycles = events.iter().map(|&(period, _, transfer)| (steps / period) as f64 * transfer).sum();
        self.hold_to_limits(tiling, &copies, dmas);
    }

    fn hold_to_limits(&self, tiling: &mut Tiling, copies: &SecondaryMap<BlockId, usize>, dmas: usize) {
        let (plan, target) = (self.plan, self.target);
        let (mut smem_rows, mut largest) = (0usize, 0);
        for (id, block) in &plan.blocks {
            let rows =
                if tiling.allocated[id].len() < plan.sizes.len() { 0 } else { block.strides(&tiling.allocated[id]).1 };
            let total = if block.role == Role::Starts { &mut smem_rows } else { &mut tiling.vmem_rows };
            *total = total.saturating_add(rows.saturating_mul(copies[id]));
            largest = largest.max(rows);
        }
        tiling.bundles += DMA_BUNDLES * (plan.windows.len() + dmas) as f64;
        let limits = [
            (tiling.vmem_rows, self.vmem_rows),
            (largest, MOST_BLOCK_ROWS),
            (smem_rows.saturating_mul(LANES), smem::START_WORDS as usize),
            (dmas, (target.dmas_in_flight as usize * 3 / 4).min(96)),
        ];
        tiling.overflow = limits
            .into_iter()
            .map(|(used, limit)| used as f64 / limit as f64)
            .map(|share| if share > 1.0 { share } else { 0.0 })
            .sum();
    }
}

/// How long the first step waits, given the time that each stage's inputs take. Backwards, the same for outputs.
fn exposure<'a>(transfers: impl Iterator<Item = (f64, &'a KernelLoop)>, latency: f64) -> f64 {
    let (mut arrival, mut worked, mut waited) = (latency, 0.0, 0.0f64);
    for (transfer, stage) in transfers {
        arrival += transfer;
        waited = waited.max(if transfer > 0.0 { arrival - worked } else { 0.0 });
        worked += stage.cycles;
    }
    waited
}
