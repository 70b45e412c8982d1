//! The profile, as a table for a terminal.

mod groups;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub use groups::Grouping;
pub(crate) use groups::{Group, groups, scope_name};

use crate::text::{bytes, first_few, grouped, joules, percent, plain, table};
use crate::{CollectiveReport, Profile, Report, StepReport};

/// The headings of what [`figures`] gives.
const FIGURES: [&str; 15] = [
    "cycles",
    "share",
    "busiest",
    "MXU",
    "vector",
    "HBM",
    "delay",
    "wait.dma",
    "wait.mxu",
    "wait.xlu",
    "wait.eup",
    "padding",
    "peak HBM",
    "peak VMEM",
    "energy",
];

/// A row for each kernel call, the slowest first, and a last row that they add up to.
pub fn profile_table(report: &Report) -> String {
    let mut steps: Vec<&StepReport> = report.steps.iter().filter(|step| step.profile.cycles > 0).collect();
    steps.sort_by_key(|step| Reverse(step.profile.cycles));
    let row = |step: &StepReport| Row {
        name: plain(&step.name),
        count: grouped(step.runs),
        profile: step.profile.clone(),
        remarks: [scope_name(step).as_deref().map(plain_path).unwrap_or_default(), origin(step)],
    };
    layout(report, ["kernel", "runs", "scope", "from"], steps.into_iter().map(row).collect())
}

/// A row for each group of kernel calls, the slowest first, and a last row that they add up to.
pub fn profile_table_by(report: &Report, grouping: Grouping) -> String {
    let row = |Group { label, steps, profile }| {
        let steps: Vec<&StepReport> = steps.iter().map(|&step| &report.steps[step]).collect();
        let remarks = grouping.others().map(|other| first_few(other.labels(&steps).iter().map(String::as_str), 1));
        Row { name: plain_path(&label), count: grouped(steps.len() as u64), profile, remarks }
    };
    let [first, second] = grouping.others().map(Grouping::name);
    layout(report, [grouping.name(), "steps", first, second], groups(report, grouping).into_iter().map(row).collect())
}

struct Row {
    name: String,
    count: String,
    profile: Profile,
    remarks: [String; 2],
}

/// The headings are those of a row's name, its count and its remarks.
fn layout(report: &Report, [name, count, remarks @ ..]: [&str; 4], mut rows: Vec<Row>) -> String {
    let profile = report.total.clone();
    rows.push(Row { name: "total".to_owned(), count: String::new(), profile, remarks: Default::default() });
    let headings = [name, "bound", count].into_iter().chain(FIGURES).chain(remarks);
    let mut lines = vec![headings.map(str::to_owned).collect()];
    for Row { name, count, profile, remarks } in rows {
        let mut cells = vec![name, profile.bound.to_string(), count];
        cells.extend(figures(&profile, report.total.cycles));
        cells.extend(remarks);
        lines.push(cells);
    }
    let count_and_figures = 2..3 + FIGURES.len();
    let mut text = table(&lines, count_and_figures);
    if let Some(slice) = report.slice.as_ref().filter(|slice| !slice.collectives.is_empty()) {
        text += &collectives_table(&slice.collectives, report);
    }
    text
}

/// The most exposed first.
fn collectives_table(collectives: &[CollectiveReport], report: &Report) -> String {
    let mut collectives: Vec<&CollectiveReport> = collectives.iter().collect();
    collectives.sort_by_key(|collective| Reverse(collective.exposed_cycles));
    let headings = ["collective", "cycles", "exposed", "share", "sent", "link", "from"];
    let row = |it: &CollectiveReport| {
        vec![
            plain(&it.source.hlo_name),
            grouped(it.cycles),
            grouped(it.exposed_cycles),
            percent(it.exposed_cycles as f64 / report.total.cycles as f64),
            bytes(it.sent_bytes),
            percent(it.link_use),
            it.source.python.as_deref().map(plain_path).unwrap_or_default(),
        ]
    };
    let mut lines = vec![headings.map(str::to_owned).to_vec()];
    lines.extend(collectives.into_iter().map(row));
    format!("\n{}", table(&lines, 1..6))
}

fn figures(profile: &Profile, all_cycles: u64) -> [String; FIGURES.len()] {
    let waits = &profile.wait_cycles;
    let given = |exists: bool, figure: String| if exists { figure } else { "-".to_owned() };
    // The compiler plans memory for steps, and not for the control code between them.
    let has_memory = profile.peak_hbm_bytes > 0 || profile.peak_vmem_bytes > 0;
    [
        grouped(profile.cycles),
        percent(profile.cycles as f64 / all_cycles as f64),
        percent(profile.bound_use),
        percent(profile.mxu_use),
        percent(profile.vector_use),
        percent(profile.hbm_use),
        grouped(profile.delay_cycles),
        grouped(waits.dma),
        grouped(waits.mxu),
        grouped(waits.xlu),
        grouped(waits.eup),
        given(profile.mxu_flops > 0, percent(profile.padding_waste)),
        given(has_memory, bytes(profile.peak_hbm_bytes)),
        given(has_memory, bytes(profile.peak_vmem_bytes)),
        joules(profile.joules),
    ]
}

/// Like [`plain`], but a long path loses its beginning, as its end tells it from others.
fn plain_path(path: &str) -> String {
    const MOST_CHARS: usize = 64;
    match path.char_indices().nth_back(MOST_CHARS) {
        Some((cut, _)) => format!("...{}", plain(&path[cut..])),
        None => plain(path),
    }
}

/// The Python lines and the HLO instructions of a step: `model.py:7,12: dot.3, add.4 and 2 more`.
pub(crate) fn origin(step: &StepReport) -> String {
    origin_of(step.sources.iter().map(|source| (&*source.hlo_name, source.python.as_deref())))
}

/// Takes each instruction's name and Python line.
pub(crate) fn origin_of<'a>(sources: impl ExactSizeIterator<Item = (&'a str, Option<&'a str>)> + Clone) -> String {
    let mut files: BTreeMap<&str, BTreeSet<u32>> = BTreeMap::new();
    for (path, line) in sources.clone().filter_map(|(_, python)| python?.rsplit_once(':')) {
        files.entry(without_folders(path)).or_default().extend(line.parse::<u32>());
    }
    let place = |(file, lines): (&str, BTreeSet<u32>)| {
        format!("{file}:{}", lines.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
    };
    let places: Vec<String> = files.into_iter().map(place).collect();
    let names = first_few(sources.map(|(name, _)| name), 2);
    if places.is_empty() { names } else { format!("{}: {names}", first_few(places.iter().map(String::as_str), 2)) }
}

fn without_folders(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}
