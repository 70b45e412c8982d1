//! What has been charged to a step, and the profile that comes of it.

use std::ops::Range;

use tpuc_isa::{Program, Slot, Step, Work};

use super::energy::{Energy, mean_watts};
use super::scope::Scope;
use super::sum::padding_waste;
use super::timeline::LineProfile;
use super::traffic::Served;
use super::{Bound, Profile, SourceReport, StepReport, Waits};
use crate::timing::Tally;

#[derive(Clone, Default)]
pub struct Account {
    pub runs: u64,
    pub first_run: Option<Range<u64>>,
    pub tally: Tally,
    /// For a step of a Pallas kernel, the same for each of its inner loops, and last for the code around them.
    pub parts: Vec<Tally>,
    pub dmas: u64,
    pub hbm_read_bytes: u64,
    pub hbm_write_bytes: u64,
    pub cmem_read_bytes: u64,
    pub cmem_write_bytes: u64,
    /// During the step's cycles.
    pub served: Served,
    /// The control code's account has the launch, which takes time and no cycles.
    pub launch_seconds: f64,
}

impl Account {
    pub fn part(&mut self, stage: Option<u32>) -> Option<&mut Tally> {
        let last = self.parts.len().checked_sub(1)?;
        Some(&mut self.parts[stage.map_or(last, |stage| last.min(stage as usize))])
    }

    pub fn add(&mut self, other: &Self) {
        self.tally.add(&other.tally);
        self.dmas += other.dmas;
        self.hbm_read_bytes = self.hbm_read_bytes.saturating_add(other.hbm_read_bytes);
        self.hbm_write_bytes = self.hbm_write_bytes.saturating_add(other.hbm_write_bytes);
        self.cmem_read_bytes = self.cmem_read_bytes.saturating_add(other.cmem_read_bytes);
        self.cmem_write_bytes = self.cmem_write_bytes.saturating_add(other.cmem_write_bytes);
        self.served.add(other.served, 1.0);
        self.launch_seconds += other.launch_seconds;
    }
}

/// The parts of a Pallas kernel's step. Each has its share of the useful work by what it has issued, and the DMAs go to the last.
pub fn by_line(program: &Program, step: &Step, account: &Account, work: Work) -> Vec<LineProfile> {
    let (whole, mut so_far, mut lines) = (&account.tally, Tally::default(), Vec::new());
    let share =
        |count: u64, part: u64, all: u64| (u128::from(count) * u128::from(part) / u128::from(all.max(1))) as u64;
    // Each part gets the difference of two running totals, so that rounding loses no work.
    let mut dealt = [0, 0];
    for (number, tally) in account.parts.iter().enumerate() {
        so_far.add(tally);
        let stage = step.stage_sources.get(number);
        let (mut part, up_to_here) = match stage {
            Some(_) => {
                let flops = share(work.flops, so_far.mxu_flops, whole.mxu_flops);
                (Account::default(), [flops, share(work.vector_operations, so_far.vector_ops, whole.vector_ops)])
            }
            None => (account.clone(), [work.flops, work.vector_operations]),
        };
        (part.tally, part.served) = (tally.clone(), Served::default());
        part.served.add(account.served, tally.cycles() as f64 / whole.cycles().max(1) as f64);
        let work =
            Work { flops: up_to_here[0] - dealt[0], vector_operations: up_to_here[1] - dealt[1], ..Work::default() };
        dealt = up_to_here;
        let source = stage.and_then(|sources| sources.first().copied()).or(step.main_source);
        let python = source.and_then(|source| step.sources[source].python.clone());
        lines.push(LineProfile { python, profile: profile(program, &part, step, work) });
    }
    lines
}

pub fn step_report(program: &Program, step: &Step, account: &Account, work: Work) -> StepReport {
    // Format 1 does not say which is the main one.
    let main_source = step.main_source.map_or(step.sources.last(), |index| step.sources.get(index));
    let scope = main_source.and_then(|source| source.op_name.as_deref()).map(Scope::of).unwrap_or_default();
    StepReport {
        name: step.name.clone(),
        kernel: step.kernel.map(|kernel| program.kernels[kernel].name.clone()),
        scope: scope.path,
        direction: scope.direction,
        python: main_source.and_then(|source| source.python.clone()),
        runs: account.runs,
        profile: profile(program, account, step, work),
        sources: step.sources.iter().map(SourceReport::of).collect(),
    }
}

pub fn profile(program: &Program, account: &Account, step: &Step, work: Work) -> Profile {
    let (target, tally) = (&program.target, &account.tally);
    let cycles = tally.cycles();
    // Work begun in a step's last cycles ends after it, which must not take a share past the whole.
    let share = |work: f64, per_cycle: f64| (work / per_cycle / cycles.max(1) as f64).min(1.0);
    let of_units = |busy: u64, units: u32| share(busy as f64, units.into());
    let of_slots = |operations: u64, slot: Slot| share(operations as f64, target.shape().slots(slot) as f64);
    let [read_rate, write_rate] = target.cmem_bytes_per_cycle();
    let duration = target.seconds(cycles) + account.launch_seconds;
    let energy = Energy::of(tally, &account.served, duration, target);
    let profile = Profile {
        cycles,
        bundles: tally.bundles,
        delay_cycles: tally.delay,
        wait_cycles: Waits { dma: tally.wait_dma, mxu: tally.wait_mxu, xlu: tally.wait_xlu, eup: tally.wait_eup },
        bound: Bound::Latency,
        bound_use: 0.0,
        mxu_use: of_units(tally.mxu_rows.iter().sum(), target.mxus),
        vector_use: of_slots(tally.vector_ops, Slot::Vector),
        xlu_use: of_units(tally.xlu, target.xlus),
        eup_use: of_units(tally.eup, 1),
        mxu_weights_use: of_units(tally.mxu_weights, target.mxus),
        load_use: of_slots(tally.loads, Slot::Load),
        store_use: of_slots(tally.stores, Slot::Store),
        scalar_use: of_slots(tally.scalar_ops, Slot::Scalar),
        dma_use: share(account.served.vmem_rows, target.dma_vmem_rows_per_cycle.into()),
        cmem_use: share(account.served.cmem_read_bytes, read_rate)
            .max(share(account.served.cmem_write_bytes, write_rate)),
        hbm_use: share(account.served.hbm_bytes, target.hbm_bytes_per_cycle() * program.cores_per_device() as f64),
        dmas: account.dmas,
        hbm_read_bytes: account.hbm_read_bytes,
        hbm_write_bytes: account.hbm_write_bytes,
        cmem_read_bytes: account.cmem_read_bytes,
        cmem_write_bytes: account.cmem_write_bytes,
        mxu_flops: tally.mxu_flops,
        useful_flops: work.flops,
        useful_vector_operations: work.vector_operations,
        padding_waste: padding_waste(tally.mxu_flops, work.flops),
        peak_hbm_bytes: step.hbm_live_bytes,
        peak_vmem_bytes: step.vmem_live_bytes,
        joules: energy.total(),
        joules_by_unit: energy,
        watts: mean_watts(energy.total(), duration),
        duration,
    };
    profile.with_bound()
}
