//! Adds up the steps that share their code, their scope or their Python line.
//!
//! Each step is in exactly one group, so groups add up to the total. A step that fuses the work of several scopes or
//! lines is charged whole to those of its dominant work, which the report gives.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::{Bound, Profile, Report, StepReport};

/// What the steps in one row of a profile have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Grouping {
    /// The kernel's code.
    Kernel,
    /// The layer, and whether it is forward or backward.
    Scope,
    /// The line of the user's Python.
    Line,
}

impl Grouping {
    pub const ALL: &[Grouping] = &[Grouping::Kernel, Grouping::Scope, Grouping::Line];

    /// As `--profile-by` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Grouping::Kernel => "kernel",
            Grouping::Scope => "scope",
            Grouping::Line => "line",
        }
    }

    pub(crate) fn others(self) -> [Grouping; 2] {
        match self {
            Grouping::Kernel => [Grouping::Scope, Grouping::Line],
            Grouping::Scope => [Grouping::Kernel, Grouping::Line],
            Grouping::Line => [Grouping::Kernel, Grouping::Scope],
        }
    }

    /// The name of a step's group, unless the step has no kernel, scope or line.
    pub(crate) fn name_of(self, step: &StepReport) -> Option<String> {
        match self {
            Grouping::Kernel => step.kernel.clone(),
            Grouping::Scope => scope_name(step),
            Grouping::Line => step.python.clone(),
        }
    }
}

/// `Model/Dense_0 (backward)`
pub(crate) fn scope_name(step: &StepReport) -> Option<String> {
    match (&step.scope, step.direction) {
        (Some(scope), Some(direction)) => Some(format!("{scope} ({direction})")),
        (None, Some(direction)) => Some(format!("({direction})")),
        (scope, None) => scope.clone(),
    }
}

pub(crate) struct Group {
    pub name: String,
    /// Indices into the report's steps, the slowest first.
    pub steps: Vec<usize>,
    pub profile: Profile,
}

/// The groups of the steps that ran, the slowest first.
pub(crate) fn groups(report: &Report, grouping: Grouping) -> Vec<Group> {
    let mut members: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (index, step) in report.steps.iter().enumerate().filter(|(_, step)| step.profile.cycles > 0) {
        let name = grouping.name_of(step).unwrap_or_else(|| format!("(no {})", grouping.name()));
        members.entry(name).or_default().push(index);
    }
    let group = |(name, mut steps): (String, Vec<usize>)| {
        steps.sort_by_key(|&step| Reverse(report.steps[step].profile.cycles));
        let profiles: Vec<&Profile> = steps.iter().map(|&step| &report.steps[step].profile).collect();
        Group { name, steps, profile: sum(&profiles) }
    };
    let mut groups: Vec<Group> = members.into_iter().map(group).collect();
    groups.sort_by_key(|group| Reverse(group.profile.cycles));
    groups
}

/// Counts add up, shares are weighted by what they are shares of, and peaks are the highest. There must be a profile.
fn sum(profiles: &[&Profile]) -> Profile {
    let total = |count: fn(&Profile) -> u64| profiles.iter().map(|each| count(each)).fold(0, u64::saturating_add);
    let peak = |bytes: fn(&Profile) -> u64| profiles.iter().map(|each| bytes(each)).max().unwrap_or(0);
    let mean = |share: fn(&Profile) -> f64, weight: fn(&Profile) -> u64| {
        let weighted: f64 = profiles.iter().map(|each| share(each) * weight(each) as f64).sum();
        weighted / total(weight).max(1) as f64
    };
    let mut sum = profiles[0].clone();
    sum.cycles = total(|each| each.cycles);
    sum.bundles = total(|each| each.bundles);
    sum.delay_cycles = total(|each| each.delay_cycles);
    sum.wait_cycles.dma = total(|each| each.wait_cycles.dma);
    sum.wait_cycles.mxu = total(|each| each.wait_cycles.mxu);
    sum.wait_cycles.xlu = total(|each| each.wait_cycles.xlu);
    sum.wait_cycles.eup = total(|each| each.wait_cycles.eup);
    sum.bound = commonest_bound(profiles);
    sum.mxu_use = mean(|each| each.mxu_use, |each| each.cycles);
    sum.vector_use = mean(|each| each.vector_use, |each| each.cycles);
    sum.xlu_use = mean(|each| each.xlu_use, |each| each.cycles);
    sum.eup_use = mean(|each| each.eup_use, |each| each.cycles);
    sum.hbm_use = mean(|each| each.hbm_use, |each| each.cycles);
    sum.dmas = total(|each| each.dmas);
    sum.hbm_read_bytes = total(|each| each.hbm_read_bytes);
    sum.hbm_write_bytes = total(|each| each.hbm_write_bytes);
    sum.mxu_flops = total(|each| each.mxu_flops);
    sum.useful_flops = total(|each| each.useful_flops);
    sum.useful_vector_operations = total(|each| each.useful_vector_operations);
    sum.padding_waste = mean(|each| each.padding_waste, |each| each.mxu_flops);
    sum.peak_hbm_bytes = peak(|each| each.peak_hbm_bytes);
    sum.peak_vmem_bytes = peak(|each| each.peak_vmem_bytes);
    sum
}

/// The bound under which the most cycles were spent.
fn commonest_bound(profiles: &[&Profile]) -> Bound {
    let mut cycles: Vec<(Bound, u64)> = Vec::new();
    for profile in profiles {
        match cycles.iter_mut().find(|(bound, _)| *bound == profile.bound) {
            Some((_, sum)) => *sum += profile.cycles,
            None => cycles.push((profile.bound, profile.cycles)),
        }
    }
    cycles.into_iter().max_by_key(|&(_, sum)| sum).map_or(Bound::Latency, |(bound, _)| bound)
}
