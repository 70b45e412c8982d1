//! The report of a device whose cores share the work, from those of its cores.

use super::energy::mean_watts;
use super::{Profile, Report, Roofs};

impl Report {
    /// Cycles and WAITs stay those of this core. Counts are added up, and uses and roofs are of all the cores' peaks.
    pub(crate) fn with_other_cores(mut self, others: &[Report]) -> Report {
        let cores = 1 + others.len() as u64;
        if cores == 1 {
            return self;
        }
        self.total.add_cores(&others.iter().map(|other| &other.total).collect::<Vec<_>>());
        for (index, step) in self.steps.iter_mut().enumerate() {
            step.profile.add_cores(&others.iter().map(|other| &other.steps[index].profile).collect::<Vec<_>>());
        }
        for (index, lines) in self.timeline.lines.iter_mut().enumerate() {
            for (part, line) in lines.iter_mut().enumerate() {
                let of_others = others.iter().map(|other| &other.timeline.lines[index][part].profile);
                line.profile.add_cores(&of_others.collect::<Vec<_>>());
            }
        }
        let Roofs { mut mxu, mut vector, hbm } = self.roofs;
        for other in others {
            (mxu, vector) = (mxu + other.roofs.mxu, vector + other.roofs.vector);
        }
        let [mxu, vector, hbm] = [mxu, vector, hbm].map(|cycles| cycles / cores as f64);
        self.roofs = Roofs { mxu, vector, hbm };
        self.roofline_cycles = self.roofs.highest();
        self.roofline_share = self.roofline_cycles / self.total.cycles as f64;
        self.peak_flops_per_cycle *= cores;
        self.peak_vector_operations_per_cycle *= cores;
        self.hbm_bytes_per_cycle *= cores as f64;
        self.chip_watts = self.total.watts;
        self
    }
}

impl Profile {
    /// They run at once, so the sum has the time of one.
    fn add_cores(&mut self, others: &[&Profile]) {
        let (own, cores) = (self.clone(), 1.0 + others.len() as f64);
        let mut sum: Profile = others.iter().copied().chain([&own]).sum();
        // The summed uses are shares of all the cores' cycles. This makes them shares of the device's.
        let rescale = sum.cycles as f64 / own.cycles.max(1) as f64;
        // Each core's use of HBM is a share of the whole already.
        sum.hbm_use = (sum.hbm_use * rescale).min(1.0);
        let units =
            [&mut sum.mxu_use, &mut sum.mxu_weights_use, &mut sum.vector_use, &mut sum.xlu_use, &mut sum.eup_use];
        let paths = [&mut sum.load_use, &mut sum.store_use, &mut sum.scalar_use, &mut sum.dma_use, &mut sum.cmem_use];
        units.into_iter().chain(paths).for_each(|share| *share = (*share * rescale / cores).min(1.0));
        // A core that has halted draws its idle power until the last one has.
        sum.joules_by_unit.idle = own.joules_by_unit.idle * cores;
        let device = Profile {
            cycles: own.cycles,
            duration: own.duration,
            bundles: own.bundles,
            delay_cycles: own.delay_cycles,
            wait_cycles: own.wait_cycles,
            joules: sum.joules_by_unit.total(),
            watts: mean_watts(sum.joules_by_unit.total(), own.duration),
            ..sum
        };
        *self = device.with_bound();
    }
}
