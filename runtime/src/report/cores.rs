//! The report of a device whose cores share the work, from those of its cores.

use super::energy::mean_watts;
use super::sum::padding_waste;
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
        let Roofs { mxu, vector, hbm } = self.roofs;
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
    fn add_cores(&mut self, others: &[&Profile]) {
        let own = self.clone();
        let all = || others.iter().copied().chain([&own]);
        let cores = all().count() as f64;
        let total = |count: fn(&Profile) -> u64| all().map(count).fold(0, u64::saturating_add);
        let summed = |share: fn(&Profile) -> f64| {
            let busy_cycles: f64 = all().map(|core| share(core) * core.cycles as f64).sum();
            busy_cycles / own.cycles.max(1) as f64
        };
        let mean = |share: fn(&Profile) -> f64| (summed(share) / cores).min(1.0);
        // A core that has halted draws its idle power until the last one has.
        let mut energy = others.iter().fold(own.joules_by_unit, |sum, core| sum.plus(core.joules_by_unit));
        energy.idle = own.joules_by_unit.idle * cores;
        let mxu_flops = total(|core| core.mxu_flops);
        let device = Profile {
            mxu_use: mean(|core| core.mxu_use),
            vector_use: mean(|core| core.vector_use),
            xlu_use: mean(|core| core.xlu_use),
            eup_use: mean(|core| core.eup_use),
            mxu_weights_use: mean(|core| core.mxu_weights_use),
            load_use: mean(|core| core.load_use),
            store_use: mean(|core| core.store_use),
            scalar_use: mean(|core| core.scalar_use),
            dma_use: mean(|core| core.dma_use),
            cmem_use: mean(|core| core.cmem_use),
            // Each core's is a share of the whole HBM already.
            hbm_use: summed(|core| core.hbm_use).min(1.0),
            dmas: total(|core| core.dmas),
            hbm_read_bytes: total(|core| core.hbm_read_bytes),
            hbm_write_bytes: total(|core| core.hbm_write_bytes),
            cmem_read_bytes: total(|core| core.cmem_read_bytes),
            cmem_write_bytes: total(|core| core.cmem_write_bytes),
            mxu_flops,
            padding_waste: padding_waste(mxu_flops, own.useful_flops),
            joules: energy.total(),
            joules_by_unit: energy,
            watts: mean_watts(energy.total(), own.duration),
            ..own.clone()
        };
        *self = device.with_bound();
    }
}
