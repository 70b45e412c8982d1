//! The profile of several steps together.

use std::iter::Sum;

use super::energy::{Energy, mean_watts};
use super::{Bound, Profile, Waits};

/// Counts add up, a share is weighted by what it is a share of, and a peak is the highest.
impl<'a> Sum<&'a Profile> for Profile {
    fn sum<I: Iterator<Item = &'a Profile>>(profiles: I) -> Profile {
        let profiles: Vec<&Profile> = profiles.collect();
        let each = || profiles.iter().copied();
        let total = |count: fn(&Profile) -> u64| each().map(count).fold(0, u64::saturating_add);
        let peak = |bytes: fn(&Profile) -> u64| each().map(bytes).max().unwrap_or(0);
        let cycles = total(|part| part.cycles);
        let mean = |share: fn(&Profile) -> f64| {
            let busy_cycles: f64 = each().map(|part| share(part) * part.cycles as f64).sum();
            busy_cycles / cycles.max(1) as f64
        };
        let (mxu_flops, useful_flops) = (total(|part| part.mxu_flops), total(|part| part.useful_flops));
        let energy = each().map(|part| part.joules_by_unit).fold(Energy::default(), Energy::plus);
        let duration = each().map(|part| part.duration).sum();
        let sum = Profile {
            cycles,
            bundles: total(|part| part.bundles),
            delay_cycles: total(|part| part.delay_cycles),
            wait_cycles: Waits {
                dma: total(|part| part.wait_cycles.dma),
                mxu: total(|part| part.wait_cycles.mxu),
                xlu: total(|part| part.wait_cycles.xlu),
                eup: total(|part| part.wait_cycles.eup),
            },
            bound: Bound::Latency,
            bound_use: 0.0,
            mxu_use: mean(|part| part.mxu_use),
            vector_use: mean(|part| part.vector_use),
            xlu_use: mean(|part| part.xlu_use),
            eup_use: mean(|part| part.eup_use),
            mxu_weights_use: mean(|part| part.mxu_weights_use),
            load_use: mean(|part| part.load_use),
            store_use: mean(|part| part.store_use),
            scalar_use: mean(|part| part.scalar_use),
            dma_use: mean(|part| part.dma_use),
            cmem_use: mean(|part| part.cmem_use),
            hbm_use: mean(|part| part.hbm_use),
            dmas: total(|part| part.dmas),
            hbm_read_bytes: total(|part| part.hbm_read_bytes),
            hbm_write_bytes: total(|part| part.hbm_write_bytes),
            cmem_read_bytes: total(|part| part.cmem_read_bytes),
            cmem_write_bytes: total(|part| part.cmem_write_bytes),
            mxu_flops,
            useful_flops,
            useful_vector_operations: total(|part| part.useful_vector_operations),
            padding_waste: padding_waste(mxu_flops, useful_flops),
            peak_hbm_bytes: peak(|part| part.peak_hbm_bytes),
            peak_vmem_bytes: peak(|part| part.peak_vmem_bytes),
            joules: energy.total(),
            joules_by_unit: energy,
            watts: mean_watts(energy.total(), duration),
            duration,
        };
        sum.with_bound()
    }
}

pub(super) fn padding_waste(mxu_flops: u64, useful_flops: u64) -> f64 {
    mxu_flops.saturating_sub(useful_flops) as f64 / mxu_flops.max(1) as f64
}
