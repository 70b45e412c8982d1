//! Which launches can pause, and which can run in a pause. Both then have their blocks in VMEM and their DMAs in
//! flight.

use std::sync::Arc;

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use tpuc_isa::{ROW_BYTES, Target};

use crate::abi::vmem::SPILL_ROWS;
use crate::cost::{self, Location, Residency};
use crate::fuse::{Kernel, KernelId, Launch, Step};
use crate::nest::Statement;
use crate::plan::{Chunk, Role};
use crate::{Options, tile};

/// A chunk lasts at least so many DMA latencies, so that calling the kernel again costs next to nothing.
const SHORTEST_CHUNK: f64 = 8.0;
/// For the sake of a collective, a kernel may take smaller blocks and lose this share of its time.
const MOST_LOSS: f64 = 0.02;
/// It is tiled again for a VMEM that is so many times smaller. The first that costs no more than that is taken.
const VMEM_DIVISORS: [u32; 3] = [8, 4, 2];

pub struct Pauser<'a> {
    kernels: &'a mut PrimaryMap<KernelId, Kernel>,
    target: &'a Target,
    options: &'a Options,
    slimmed: FxHashMap<KernelId, KernelId>,
}

impl<'a> Pauser<'a> {
    pub fn new(kernels: &'a mut PrimaryMap<KernelId, Kernel>, target: &'a Target, options: &'a Options) -> Self {
        Pauser { kernels, target, options, slimmed: FxHashMap::default() }
    }

    pub fn shortest_chunk(&self) -> f64 {
        SHORTEST_CHUNK * self.target.dma_latency_cycles() as f64
    }

    /// Of all the launches in it. A loop counts once.
    pub fn cycles(&self, statement: &Statement<Step>) -> f64 {
        let mut cycles = 0.0;
        statement.for_each_step(&mut |step| {
            if let Step::Launch(launch) = step {
                cycles += self.cycles_of_a_step(launch) * launch.chunk.steps.len() as f64;
            }
        });
        cycles
    }

    pub fn cycles_of_a_step(&self, launch: &Launch) -> f64 {
        self.kernels[launch.kernel].estimate.cycles / launch.chunk.total as f64
    }

    pub fn transfers_of_a_step(&self, launch: &Launch) -> f64 {
        self.kernels[launch.kernel].estimate.transfer_cycles / launch.chunk.total as f64
    }

    /// A kernel that gathers cannot: the place for its starts in SMEM, and its share of the DMAs, serve one kernel at a
    /// time. Nor can one with a scalar result, which could make a second core wait for the first.
    fn can_share_the_core(&self, launch: &Launch) -> bool {
        let plan = &self.kernels[launch.kernel].plan;
        !plan.gathers()
            && plan.scalar_results.is_empty()
            && plan.blocks.values().all(|block| block.role != Role::Starts)
    }

    pub fn can_pause(&self, launch: &Launch) -> bool {
        self.can_share_the_core(launch) && self.kernels[launch.kernel].estimate.cycles >= 2.0 * self.shortest_chunk()
    }

    pub fn can_run_in_a_pause(&self, statement: &Statement<Step>, paused: &Launch) -> bool {
        let launch = match statement {
            Statement::Step(Step::Launch(launch)) => launch,
            Statement::Step(Step::Scalar(_)) => return true,
            Statement::While { .. } | Statement::Conditional { .. } | Statement::Pallas { .. } => return false,
        };
        let both = [launch, paused].map(|launch| &self.kernels[launch.kernel]);
        let rows: usize = both.iter().map(|kernel| kernel.tiling.vmem_rows).sum();
        let dmas: usize = both.iter().map(|kernel| tile::window_dmas(&kernel.plan, &kernel.tiling)).sum();
        let fits = SPILL_ROWS + rows <= self.target.vmem_rows() as usize && dmas <= cost::most_window_dmas(self.target);
        fits && self.can_share_the_core(launch) && launch.second_half.is_none()
    }

    /// Gives a launch the smallest blocks that cost it little. They leave more VMEM, and let it pause more often.
    pub fn slim(&mut self, launch: &mut Launch) {
        let original = launch.kernel;
        launch.kernel = match self.slimmed.get(&original) {
            Some(&slimmed) => slimmed,
            None => self.slimmer(launch).map_or(original, |kernel| self.kernels.push(kernel)),
        };
        self.slimmed.insert(original, launch.kernel);
        launch.chunk = Chunk::whole(self.kernels[launch.kernel].tiling.steps());
    }

    fn slimmer(&self, launch: &Launch) -> Option<Kernel> {
        let Kernel { plan, tiling, estimate } = &self.kernels[launch.kernel];
        let in_hbm: Residency = launch.bindings.keys().map(|_| Location::HbmOverlapped).collect();
        let cycles = cost::estimate(plan, tiling, &in_hbm, self.target).cycles;
        let within = |divisor: u32| {
            let mut target = self.target.clone();
            target.vmem_mib /= divisor;
            if target.vmem_mib == 0 || (tiling.vmem_rows * ROW_BYTES) as u64 <= target.vmem_bytes() {
                return None;
            }
            let choice =
                tile::choose_tiling(plan, &in_hbm, std::slice::from_ref(&tiling.extents), &target, self.options)?;
            let fits_imem = choice.estimate.bundles <= tile::most_bundles(&target).max(estimate.bundles);
            (fits_imem && choice.estimate.cycles <= (1.0 + MOST_LOSS) * cycles).then_some(choice)
        };
        let choice = VMEM_DIVISORS.into_iter().find_map(within)?;
        Some(Kernel { plan: plan.clone(), tiling: Arc::new(choice.tiling), estimate: choice.estimate })
    }
}
