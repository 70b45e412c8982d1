//! Measures the cycles of each inner loop, for each step apart and over all the times that it is entered.
//!
//! No run of bundles crosses either end of a stage, so the first address of a run says which stage it is in.

use std::ops::Range;

use tpuc_isa::{Kernel, Program};

use super::timeline::StageProfile;

const NO_STAGE: u32 = u32::MAX;

pub(super) struct Stages {
    /// For each bundle, the index of its stage among those of its kernel.
    stage_at: Vec<u32>,
    /// That of the last bundle that ran, with its step and the cycle at which it was entered.
    current: u32,
    step: usize,
    entered_at: u64,
    /// For each step, and last for control code.
    profiles: Vec<Vec<StageProfile>>,
}

impl Stages {
    pub fn new(program: &Program) -> Stages {
        let ranges: Vec<Vec<Range<u32>>> = program.kernels.iter().map(|kernel| ranges(kernel, program)).collect();
        let mut stage_at = vec![NO_STAGE; program.code.len()];
        for (range, index) in ranges.iter().flat_map(|ranges| ranges.iter().zip(0..)) {
            stage_at[range.start as usize..range.end as usize].fill(index);
        }
        let unmeasured =
            |range: &Range<u32>| StageProfile { start: range.start, end: range.end, entries: 0, cycles: 0 };
        let of_kernel =
            |kernel: Option<usize>| kernel.iter().flat_map(|&kernel| &ranges[kernel]).map(unmeasured).collect();
        let profiles = program.steps.iter().map(|step| step.kernel).chain([None]).map(of_kernel).collect();
        Stages { stage_at, current: NO_STAGE, step: 0, entered_at: 0, profiles }
    }

    pub fn at(&self, address: usize) -> Option<u32> {
        Some(self.stage_at[address]).filter(|&stage| stage != NO_STAGE)
    }

    /// Whether a bundle is in another stage than the one before it.
    pub fn changes_at(&self, address: usize) -> bool {
        self.stage_at[address] != self.stage_at[address - 1]
    }

    /// Notes that control is at a bundle.
    #[inline]
    pub fn visit(&mut self, step: usize, address: u32, now: u64) {
        let stage = self.stage_at[address as usize];
        if stage != self.current {
            self.leave(now);
            (self.current, self.step, self.entered_at) = (stage, step, now);
        }
    }

    fn leave(&mut self, now: u64) {
        if let Some(profile) = self.profiles[self.step].get_mut(self.current as usize) {
            profile.entries += 1;
            profile.cycles += now - self.entered_at;
        }
    }

    pub fn finish(mut self, now: u64) -> Vec<Vec<StageProfile>> {
        self.leave(now);
        self.profiles
    }
}

/// Where a kernel names no stages, as in format 1, the body of each of its loops is one.
fn ranges(kernel: &Kernel, program: &Program) -> Vec<Range<u32>> {
    if kernel.stages.is_empty() {
        let bodies = program.loops.iter().map(|each| each.start..each.start + each.length);
        return bodies.filter(|body| kernel.start <= body.start && body.end <= kernel.start + kernel.length).collect();
    }
    let starts = kernel.stages.iter().map(|stage| (kernel.start + stage.offset, stage.length));
    starts.map(|(start, length)| start..start + length).collect()
}
