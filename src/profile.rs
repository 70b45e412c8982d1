//! The profile, as a table for a terminal.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::text::{bytes, first_few, grouped, percent, plain, table};
use crate::{Profile, Report, StepReport};

/// A row for each kernel call, the slowest first, and a last row that they add up to.
pub fn profile_table(report: &Report) -> String {
    const HEADINGS: &str = "kernel,bound,runs,cycles,share,MXU,vector,HBM,wait.dma,wait.mxu,wait.xlu,wait.eup,padding,peak HBM,peak VMEM,from";
    let row = |name: &str, runs: String, profile: &Profile, from: String| {
        let Profile { cycles, wait_cycles: waits, .. } = profile;
        let uses = [*cycles as f64 / report.total.cycles as f64, profile.mxu_use, profile.vector_use, profile.hbm_use];
        let mut row = vec![plain(name), profile.bound.to_string(), runs, grouped(*cycles)];
        row.extend(uses.map(percent));
        row.extend([waits.dma, waits.mxu, waits.xlu, waits.eup].map(grouped));
        row.extend([
            percent(profile.padding_waste),
            bytes(profile.peak_hbm_bytes),
            bytes(profile.peak_vmem_bytes),
            from,
        ]);
        row
    };
    let mut steps: Vec<&StepReport> = report.steps.iter().filter(|step| step.profile.cycles > 0).collect();
    steps.sort_by_key(|step| Reverse(step.profile.cycles));
    let mut rows = vec![HEADINGS.split(',').map(str::to_owned).collect()];
    rows.extend(steps.iter().map(|step| row(&step.name, grouped(step.runs), &step.profile, origin(step))));
    rows.push(row("total", String::new(), &report.total, String::new()));
    table(&rows, 2..15)
}

/// The Python lines and the HLO instructions of a step: `model.py:7,12: dot.3, add.4 and 2 more`.
pub(crate) fn origin(step: &StepReport) -> String {
    origin_of(step.sources.iter().map(|source| (&*source.hlo_name, source.python.as_deref())))
}

/// Takes each instruction's name and Python line.
pub(crate) fn origin_of<'a>(sources: impl ExactSizeIterator<Item = (&'a str, Option<&'a str>)> + Clone) -> String {
    let mut files: BTreeMap<&str, BTreeSet<u32>> = BTreeMap::new();
    for (path, line) in sources.clone().filter_map(|(_, python)| python?.rsplit_once(':')) {
        let without_folders = path.rsplit(['/', '\\']).next().unwrap_or(path);
        files.entry(without_folders).or_default().extend(line.parse::<u32>());
    }
    let place = |(file, lines): (&str, BTreeSet<u32>)| {
        format!("{file}:{}", lines.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
    };
    let places: Vec<String> = files.into_iter().map(place).collect();
    let names = first_few(sources.map(|(name, _)| name), 2);
    if places.is_empty() { names } else { format!("{}: {names}", first_few(places.iter().map(String::as_str), 2)) }
}
