//! The time of a whole kernel.
//!
//! Windows are double-buffered, so at each step of the grid the loops work while the DMAs move other steps' blocks, and
//! the step takes the longer of the two. Only the first loads and the last stores have nothing of the kernel's own to
//! hide behind. Loops and windows that do not depend on the inner axes of the grid count only in the steps that run
//! them.
//!
//! A kernel is priced without knowing its neighbours, on two assumptions. A window of an operand in VMEM costs nothing
//! if it is made of whole rows, as the kernel works on it in place. And the kernels on either side are of a typical
//! length, so they cover a part of the first loads from HBM and of the last stores to it.

use smallvec::SmallVec;
use tpuc_isa::{SUBLANES, Target};

use super::dma::window_cycles;
use super::vector::{
    least_interval, overlapped, scatter_cycles, transposition_bundles, vector_loop_bundles, vector_loop_cycles,
};
use super::{Estimate, FusedWork, Location, MxuLoop, OpCounts, Residency};
use crate::plan::{AxisSet, Direction, Job, KernelLoop, Plan, Tiling, Transposition, Walk, Window, Work, dma_count};

/// Cycles of scalar work for a launch: the stores of the arguments, the call, their loads and the return.
const LAUNCH_CYCLES: f64 = 40.0;
/// Cycles of scalar work for a step: its origins and bases, the tests of which windows move, and the back edge.
const STEP_CYCLES: f64 = 70.0;
/// Cycles to start a moving window's DMA: 16 stores of its descriptor in two scalar slots, and its addresses'
/// arithmetic.
const DMA_START_CYCLES: f64 = 22.0;
/// The same for a window that never moves: its descriptor is constant, and it is written while earlier DMAs are under
/// way.
const FIXED_DMA_START_CYCLES: f64 = 4.0;
/// Cycles to start one of a gather's DMAs, which share a descriptor: nine scalar operations in two slots.
const GATHER_START_CYCLES: f64 = 4.5;
/// Bundles that start a DMA, or wait for a window, with the tests around them.
const DMA_BUNDLES: f64 = 30.0;
/// A moving window has code to start each of its two blocks, and to wait.
const PLACES_PER_WINDOW: f64 = 3.0;

/// A loop that cannot take longer than this is not worth working its unrolling out for.
const SHORT_LOOP_CYCLES: f64 = 256.0;

/// How long a typical neighbour runs, in DMA latencies, and the most of a kernel's first loads or last stores that it
/// is counted on to cover. Both are fitted to the benchmark and the small models: a neighbour is often short or keeps
/// HBM busy.
const NEIGHBOUR_LATENCIES: f64 = 2.5;
const MOST_COVERED_SHARE: f64 = 0.7;
/// Idle time does not come evenly over the steps, and a prefetch that crowds it holds the kernel's own windows up. So
/// only this share is counted on, and a longer prefetch looks for an earlier kernel. Fitted to the benchmark.
const USABLE_IDLE_SHARE: f64 = 0.4;

/// What is worked out once for a plan, to price many tilings of it.
pub struct Model<'a> {
    plan: &'a Plan,
    residency: &'a Residency,
    target: &'a Target,
    /// For each pass: the operations for a vreg, and the elements that a vreg holds along the lane axis.
    ops: Vec<OpCounts>,
    lane_spans: Vec<usize>,
    walks: Vec<Walk>,
    window_axes: Vec<AxisSet>,
}

/// What happens once in every `period` steps: a loop runs, or a window moves.
#[derive(Clone, Copy)]
struct Event {
    period: usize,
    /// Cycles of the core.
    work: f64,
    /// Cycles of the DMA engine.
    transfer: f64,
}

/// The loads of the first step, or the stores of the last.
struct Traffic {
    /// For each loop, the cycles of the transfers that it waits for, or that wait for it.
    transfers: SmallVec<[f64; 16]>,
    /// Whether any of them cannot run under a neighbour.
    is_exposed: bool,
}

impl<'a> Model<'a> {
    pub fn new(plan: &'a Plan, residency: &'a Residency, target: &'a Target) -> Self {
        let ops: Vec<OpCounts> = plan.passes.iter().map(|pass| OpCounts::of(plan, pass)).collect();
        let lane_spans = plan.passes.iter().map(|pass| plan.lane_span(pass)).collect();
        let walks = plan.passes.iter().zip(&ops).map(|(pass, ops)| Walk::of(plan, pass, ops.cycles(target))).collect();
        let window_axes = plan.windows.iter().map(|window| plan.blocks[window.block].axes().collect()).collect();
        Model { plan, residency, target, ops, lane_spans, walks, window_axes }
    }

    pub fn estimate(&self, tiling: &Tiling) -> Estimate {
        let mut events: SmallVec<[Event; 16]> = SmallVec::new();
        let (mut loop_cycles, mut bundles) = (Vec::with_capacity(tiling.loops.len()), 0.0);
        for kernel_loop in &tiling.loops {
            let (cycles, code) = self.loop_cost(kernel_loop, tiling);
            events.push(Event { period: kernel_loop.period, work: cycles, transfer: 0.0 });
            loop_cycles.push(cycles);
            bundles += code;
        }

        // A window whose blocks are all kept moves only in the first `first_sweep` steps.
        let (mut first_sweep_events, mut first_sweep) = (SmallVec::<[Event; 2]>::new(), 0);
        let (mut loads, mut stores) = (Traffic::none(tiling), Traffic::none(tiling));
        for (window, axes) in self.plan.windows.iter().zip(&self.window_axes) {
            let (block, location) = (&self.plan.blocks[window.block], self.residency[window.operand]);
            if location == Location::Vmem && window.is_row_aligned(block, &self.plan.sizes, &tiling.extents) {
                continue;
            }
            let (event, code) = self.window_cost(window, tiling.period(|axis| axes.contains(axis)), tiling);
            let (first, last) = tiling.spans[window.block];
            match window.direction {
                // The event of a gather or a scatter counts its wait.
                _ if !window.scattered.is_empty() => {}
                Direction::In => loads.add(first, event.transfer, location),
                Direction::Out => stores.add(last, event.transfer, location),
            }
            if tiling.kept.contains(&window.block) {
                first_sweep_events.push(event);
                first_sweep = first_sweep.max(tiling.moving_steps(self.plan, window.block));
            } else {
                events.push(event);
            }
            bundles += code;
        }

        let (steps, latency) = (tiling.steps(), self.target.dma_latency_cycles() as f64);
        let first_loads = loads.exposure(0..loop_cycles.len(), &loop_cycles, latency);
        let last_stores = stores.exposure((0..loop_cycles.len()).rev(), &loop_cycles, latency);
        let scalar_results =
            if self.plan.scalar_results.is_empty() { 0.0 } else { f64::from(self.target.vector_to_scalar_latency) };
        let (mut in_grid, mut transfer_cycles) = grid_cycles(&mut events, steps, latency);
        if first_sweep > 0 {
            events.extend(first_sweep_events);
            // Those steps take their share of a grid in which the kept windows move throughout.
            let (cycles_with_kept, transfers_with_kept) = grid_cycles(&mut events, steps, latency);
            let share = first_sweep as f64 / steps as f64;
            in_grid += share * (cycles_with_kept - in_grid);
            transfer_cycles += share * (transfers_with_kept - transfer_cycles);
        }
        let cycles = LAUNCH_CYCLES + first_loads + in_grid + last_stores + scalar_results;
        // A transfer that runs under a neighbour still takes the DMA engine's time.
        Estimate { cycles: cycles.max(transfer_cycles), transfer_cycles, loop_cycles, bundles }
    }

    /// The cycles of a vector pass or a transposition over one block, as a loop of its own.
    pub fn pass_cycles(&self, index: usize, extents: &[usize]) -> f64 {
        let pass = &self.plan.passes[index];
        if let Job::Transpose { to, .. } = pass.job {
            let (way, ops) = (Transposition::of(self.plan, pass, to, extents), self.ops[index]);
            let ops = if let Transposition::PairedTiles { .. } = way { ops.for_paired_tiles() } else { ops };
            return vector_loop_cycles(&ops, way.vregs(pass, extents), self.target);
        }
        let along_lanes = pass.lane.map_or(1, |lane| extents[lane].div_ceil(self.lane_spans[index]));
        let along_rows = pass.row.map_or(1, |row| extents[row].div_ceil(SUBLANES));
        let outer = pass.axes.iter().filter(|&&axis| Some(axis) != pass.lane && Some(axis) != pass.row);
        let vregs = outer.fold(along_lanes as f64 * along_rows as f64, |vregs, &axis| vregs * extents[axis] as f64);
        let (ops, target) = (&self.ops[index], self.target);
        let cycles = vector_loop_cycles(ops, vregs, target);
        if let [Work::Scatter(scatter)] = pass.works() {
            return cycles.max(extents[scatter.updates] as f64 * scatter_cycles(&scatter.combine, target));
        }
        // A long loop of little work is bound by its addresses and its branch, unless its extents let it be unrolled.
        let least_interval = least_interval(target);
        if ops.cycles(target) < least_interval && vregs * least_interval > SHORT_LOOP_CYCLES {
            return cycles.max(self.walks[index].trips(extents) * least_interval);
        }
        cycles
    }

    /// The work that a contraction's loop takes over from the passes beside it.
    pub fn fused_work(&self, pass: usize, has_prologue: bool, has_epilogue: bool) -> FusedWork {
        let job = &self.plan.passes[pass].job;
        FusedWork {
            prologue: has_prologue.then(|| self.ops[pass - 1]),
            makes_weights: matches!(job, Job::Contract(it) if self.plan.prologue_makes_weights(pass, it)),
            epilogue: has_epilogue.then(|| self.ops[pass + 1]),
        }
    }

    /// The code of all but the contractions, under a tiling of many steps.
    pub fn bundles_beside_contractions(&self) -> f64 {
        let loops: f64 = (0..self.plan.passes.len()).map(|index| self.pass_bundles(index)).sum();
        loops + PLACES_PER_WINDOW * DMA_BUNDLES * self.plan.windows.len() as f64
    }

    fn pass_bundles(&self, index: usize) -> f64 {
        match self.plan.passes[index].job {
            Job::Vector(_) => vector_loop_bundles(&self.ops[index], self.target),
            Job::Transpose { .. } => transposition_bundles(&self.ops[index], self.target),
            Job::Contract(_) => 0.0,
        }
    }

    /// The cycles of one run of a loop, and its bundles.
    fn loop_cost(&self, kernel_loop: &KernelLoop, tiling: &Tiling) -> (f64, f64) {
        let (index, pass, extents) = (kernel_loop.pass, &self.plan.passes[kernel_loop.pass], &tiling.extents);
        if let (Job::Contract(contraction), Some(mxu)) = (&pass.job, &kernel_loop.mxu) {
            let fused = self.fused_work(index, kernel_loop.has_prologue, kernel_loop.has_epilogue);
            let mxu_loop = MxuLoop::new(self.plan, pass, contraction, extents, &mxu.tile, self.target);
            let estimate = mxu_loop.estimate(&mxu.unroll, mxu.members, mxu.row_splits, &fused);
            // The only loop of a step has nothing to overlap with.
            let hideable = if tiling.loops.len() > 1 { f64::from(self.target.mxu_latency) } else { 0.0 };
            return (overlapped(estimate.cycles, hideable), estimate.bundles);
        }
        // A loop of a few iterations is written out whole.
        let cycles = self.pass_cycles(index, extents);
        (cycles, self.pass_bundles(index).min(cycles))
    }

    /// One move of a window, and the bundles of all its code.
    fn window_cost(&self, window: &Window, period: usize, tiling: &Tiling) -> (Event, f64) {
        let (plan, target) = (self.plan, self.target);
        let (block, room) = (&plan.blocks[window.block], &tiling.allocated[window.block]);
        let dma_dims = window.dma_dims(block, &plan.sizes, &tiling.extents, room);
        let starts: f64 = window.scattered.iter().map(|&axis| tiling.extents[axis] as f64).product();
        let transfer = starts * window_cycles(&dma_dims, self.residency[window.operand], window.direction, target);
        if !window.scattered.is_empty() {
            let work = target.dma_latency_cycles() as f64 + transfer.max(starts * GATHER_START_CYCLES);
            return (Event { period, work, transfer }, DMA_BUNDLES);
        }
        // A gather waits for its DMAs at once, and so for the loads that were started before them.
        let waited = if plan.gathers() && window.direction == Direction::In { transfer } else { 0.0 };
        let dmas = dma_count(&dma_dims) as f64;
        // A window that moves has the code to start each of its two blocks. Any window has one wait.
        let (copies, start) =
            if period < tiling.steps() { (2.0, DMA_START_CYCLES) } else { (1.0, FIXED_DMA_START_CYCLES) };
        (Event { period, work: start * dmas + waited, transfer }, DMA_BUNDLES * (copies * dmas + 1.0))
    }
}

/// The cycles of all the steps, and of their transfers.
///
/// Each period divides the next, so a step has all the events up to some period, and none beyond it.
fn grid_cycles(events: &mut [Event], steps: usize, latency: f64) -> (f64, f64) {
    events.sort_by_key(|event| event.period);
    let (mut cycles, mut period, mut transfer) = (0.0, 1, 0.0);
    let mut work = if steps > 1 { STEP_CYCLES } else { 0.0 };
    for event in events.iter().chain([&Event { period: steps, work: 0.0, transfer: 0.0 }]) {
        // Only two blocks of a window are under way at once, so two steps cannot be quicker than one block's round
        // trip.
        let round_trip = if transfer > 0.0 { latency + transfer + work } else { 0.0 };
        let steps_without_it = steps / period - steps / event.period;
        cycles += steps_without_it as f64 * work.max(transfer).max(round_trip / 2.0);
        period = event.period;
        work += event.work;
        transfer += event.transfer;
    }
    // One step has every event, and its transfers are the first loads and the last stores.
    (cycles + work, events.iter().map(|event| (steps / event.period) as f64 * event.transfer).sum())
}

impl Traffic {
    fn none(tiling: &Tiling) -> Traffic {
        Traffic { transfers: SmallVec::from_elem(0.0, tiling.loops.len()), is_exposed: false }
    }

    fn add(&mut self, kernel_loop: usize, cycles: f64, location: Location) {
        self.transfers[kernel_loop] += cycles;
        self.is_exposed |= location != Location::HbmOverlapped;
    }

    /// How long the first step waits for its loads. With the loops in reverse, it is how long the last step's stores go
    /// on after them.
    fn exposure(&self, loops: impl Iterator<Item = usize>, loop_cycles: &[f64], latency: f64) -> f64 {
        let (mut arrival, mut worked, mut waited) = (latency, 0.0, 0.0f64);
        for index in loops {
            if self.transfers[index] > 0.0 {
                arrival += self.transfers[index];
                waited = waited.max(arrival - worked);
            }
            worked += loop_cycles[index];
        }
        let covered = (NEIGHBOUR_LATENCIES * latency).min(MOST_COVERED_SHARE * waited);
        if self.is_exposed { waited } else { waited - covered }
    }
}

/// For how long the DMA engine could fetch for other kernels while this one runs, without holding it up.
pub fn idle_cycles(plan: &Plan, tiling: &Tiling, estimate: &Estimate, target: &Target) -> f64 {
    if plan.gathers() {
        return 0.0;
    }
    // A single step has all its own loads started ahead of it.
    if tiling.steps() == 1 {
        return estimate.loop_cycles.iter().sum();
    }
    // Each step waits for the share of a prefetch that the step before it started.
    let latencies = tiling.steps() as f64 * target.dma_latency_cycles() as f64;
    USABLE_IDLE_SHARE * (estimate.cycles - estimate.transfer_cycles - latencies).max(0.0)
}
