//! Adds up the steps that share their code, their scope or their Python line.
//!
//! Each cycle is in exactly one group, so groups add up to the total. A step that fuses the work of several scopes or
//! lines is charged whole to those of its dominant work, which the report gives. Only a Pallas kernel's steps are
//! taken apart, loop by loop, among its lines.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::without_folders;
use crate::{Profile, Report, StepReport};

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
    fn name_of(self, step: &StepReport) -> Option<String> {
        match self {
            Grouping::Kernel => step.kernel.clone(),
            Grouping::Scope => scope_name(step),
            Grouping::Line => step.python.clone(),
        }
    }

    /// A group's name as it is shown.
    fn label(self, name: &str) -> String {
        if self == Grouping::Line { without_folders(name) } else { name }.to_owned()
    }

    /// The labels of the groups that these steps are in, each once.
    pub(crate) fn labels(self, steps: &[&StepReport]) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let names = steps.iter().filter_map(|step| self.name_of(step));
        names.filter(|name| seen.insert(name.clone())).map(|name| self.label(&name)).collect()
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
    pub label: String,
    /// Indices into the report's steps, the slowest first.
    pub steps: Vec<usize>,
    pub profile: Profile,
}

/// The groups of the steps that ran, the slowest first.
pub(crate) fn groups(report: &Report, grouping: Grouping) -> Vec<Group> {
    let mut members: BTreeMap<String, Vec<(usize, &Profile)>> = BTreeMap::new();
    for (index, step) in report.steps.iter().enumerate() {
        let parts = match &report.timeline.lines[index][..] {
            lines @ [_, ..] if grouping == Grouping::Line => {
                lines.iter().map(|it| (it.python.clone(), &it.profile)).collect()
            }
            _ => vec![(grouping.name_of(step), &step.profile)],
        };
        for (name, profile) in parts.into_iter().filter(|(_, profile)| profile.cycles > 0) {
            let name = name.unwrap_or_else(|| format!("(no {})", grouping.name()));
            members.entry(name).or_default().push((index, profile));
        }
    }
    let group = |(name, parts): (String, Vec<(usize, &Profile)>)| {
        let mut steps: Vec<usize> = parts.iter().map(|&(step, _)| step).collect();
        steps.dedup();
        steps.sort_by_key(|&step| Reverse(report.steps[step].profile.cycles));
        Group { label: grouping.label(&name), steps, profile: parts.iter().map(|&(_, profile)| profile).sum() }
    };
    let mut groups: Vec<Group> = members.into_iter().map(group).collect();
    groups.sort_by_key(|group| Reverse(group.profile.cycles));
    groups
}
