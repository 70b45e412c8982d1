//! Reports and results as text for a terminal.

pub(crate) use tpuc_runtime::numbers::{bytes, grouped};
use tpuc_tensor::ElementType;

use crate::{Report, SliceReport, Target, Tensor};

const SHOWN_RESULTS: usize = 8;
const SHOWN_ELEMENTS: usize = 4;

/// The few lines that say how a run went.
pub fn summary(report: &Report) -> String {
    let total = &report.total;
    let kernels = report.steps.iter().filter(|step| step.kernel.is_some()).count();
    let teraflops = total.useful_flops as f64 / report.seconds / 1e12;
    let mut lines = vec![
        ("program", format!("{} on {}, {}", plain(&report.program), plain(&report.target), counted(kernels, "kernel"))),
        ("cycles", format!("{} ({} on the chip)", grouped(total.cycles), duration(report.seconds))),
        ("MXU", format!("{} busy, {teraflops:.2} useful TFLOP/s", percent(total.mxu_use))),
        ("HBM", traffic(total.hbm_use, total.hbm_read_bytes, total.hbm_write_bytes)),
    ];
    if let Some(slice) = &report.slice {
        lines.extend([("slice", slice_line(slice)), ("links", links_line(slice))]);
    }
    if total.cmem_write_bytes > 0 {
        lines.push(("CMEM", traffic(total.cmem_use, total.cmem_read_bytes, total.cmem_write_bytes)));
    }
    lines.extend([("roofline", roofline(report)), ("energy", energy(report))]);
    if !report.made_up_indices.is_empty() {
        let sources = report.made_up_indices.iter().map(|source| (&*source.hlo_name, source.python.as_deref()));
        lines.push(("made up", format!("the indices of {}", crate::profile::origin_of(sources))));
    }
    lines.iter().map(|(label, text)| labelled(label, text)).collect()
}

fn slice_line(slice: &SliceReport) -> String {
    let axes = if slice.shape[2] > 1 { 3 } else { 2 };
    let shape: Vec<String> = slice.shape[..axes].iter().map(u32::to_string).collect();
    let mut line = format!("{} on ", counted(slice.devices as usize, "device"));
    if slice.slices > 1 {
        line += &format!("{} slices of ", slice.slices);
    }
    line += &format!("{}{}", shape.join("x"), if slice.twisted { ", twisted" } else { "" });
    if slice.devices > 1 {
        line += &format!("; the figures are those of device {}, which ends last", slice.last_device);
    }
    if slice.simulated_cores < slice.cores {
        let simulated = counted(slice.simulated_cores as usize, "core");
        line += &format!("; {simulated} simulated for all {}, which do alike", grouped(slice.cores.into()));
    }
    if slice.stray_cycles > 0 {
        line += &format!(" but for transfers of at most {} cycles", grouped(slice.stray_cycles));
    }
    line
}

fn links_line(slice: &SliceReport) -> String {
    // Reversed, so that of links that tie the first is named.
    let Some(busiest) = slice.links.iter().rev().max_by(|a, b| a.link_use.total_cmp(&b.link_use)) else {
        return "not used".to_owned();
    };
    let [x, y, z, _] = busiest.chip;
    let (direction, busy, sent) = (busiest.direction, percent(busiest.link_use), bytes(busiest.bytes));
    format!("the busiest, {direction} of chip {x},{y},{z}, is {busy} busy with {sent}")
}

fn traffic(busy: f64, read: u64, written: u64) -> String {
    format!("{} busy, {} read, {} written", percent(busy), bytes(read), bytes(written))
}

fn energy(report: &Report) -> String {
    let (core, chip) = (report.total.watts, report.chip_watts);
    let of_chip =
        if chip > core { format!(", or {chip:.0} W for a chip with this on each core") } else { String::new() };
    let caveat = if report.energy_is_estimate { " (an estimate: this chip's watts are not published)" } else { "" };
    format!("{} at {core:.0} W{of_chip}{caveat}", joules(report.total.joules))
}

fn roofline(report: &Report) -> String {
    let roofs = [("HBM", report.roofs.hbm), ("the vector unit", report.roofs.vector), ("the MXUs", report.roofs.mxu)];
    let highest = roofs.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).filter(|roof| roof.1 > 0.0);
    let set_by = highest.map(|(unit, _)| format!(", set by {unit}")).unwrap_or_default();
    let cycles = grouped(report.roofline_cycles.round() as u64);
    format!("{} of the bound of {cycles} cycles{set_by}", percent(report.roofline_share))
}

/// Each result's shape and first elements.
pub(crate) fn results(tensors: &[Tensor]) -> String {
    let shown = tensors.iter().take(SHOWN_RESULTS).enumerate().map(|(index, Tensor(tensor))| {
        let count = tensor.shape().element_count();
        let values: Vec<String> = (0..count.min(SHOWN_ELEMENTS)).map(|at| element(tensor, at)).collect();
        let more = if count > SHOWN_ELEMENTS { ", ..." } else { "" };
        labelled(&format!("result {index}"), &format!("{} = [{}{more}]", tensor.shape(), values.join(", ")))
    });
    let hidden = tensors.len().saturating_sub(SHOWN_RESULTS);
    shown.chain((hidden > 0).then(|| labelled("", &format!("and {hidden} more")))).collect()
}

/// An element, with about as many digits as its type holds.
pub(crate) fn element(tensor: &tpuc_tensor::Tensor, index: usize) -> String {
    let (element, value) = (tensor.shape().element, tensor.f64_at(index));
    match element {
        ElementType::Pred => (value != 0.0).to_string(),
        ElementType::F32 => format!("{:?}", value as f32),
        ElementType::C64 => format!("{:?}{:+?}j", value as f32, f32::from_bits((tensor.bits_at(index) >> 32) as u32)),
        // Rounded to four significant digits, and then printed in its shortest form.
        _ if element.is_float() => format!("{:?}", format!("{value:.3e}").parse().unwrap_or(value)),
        _ => element.to_integer(tensor.bits_at(index)).to_string(),
    }
}

pub(crate) fn targets_table(targets: &[Target]) -> String {
    let headings = ["target", "GHz", "bundle bits", "MXUs", "bf16 TFLOP/s", "VMEM MiB", "HBM GiB", "HBM GB/s"];
    let rows = targets.iter().map(|Target(target)| {
        let teraflops = target.peak_flops_per_cycle(tpuc_isa::MxuInput::Bf16) as f64 * target.clock_ghz / 1e3;
        vec![
            target.name.clone(),
            format!("{:.2}", target.clock_ghz),
            target.shape().bits().to_string(),
            format!("{} of {1}x{1}", target.mxus, target.mxu_size),
            format!("{teraflops:.1}"),
            target.vmem_mib.to_string(),
            target.hbm_gib.to_string(),
            target.hbm_gb_per_s.to_string(),
        ]
    });
    let mut lines = vec![headings.map(str::to_owned).to_vec()];
    lines.extend(rows);
    table(&lines, 1..headings.len())
}

/// Lines up the cells, those of the `numeric` columns to the right.
pub(crate) fn table(rows: &[Vec<String>], numeric: std::ops::Range<usize>) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if numeric.contains(&column) { format!("{cell:>width$}  ") } else { format!("{cell:width$}  ") }
        });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub(crate) fn labelled(label: &str, text: &str) -> String {
    format!("{label:10}{text}\n")
}

/// `a, b and 3 more`
pub(crate) fn first_few<'a>(names: impl ExactSizeIterator<Item = &'a str>, most: usize) -> String {
    let hidden = names.len().saturating_sub(most);
    let shown = names.take(most).map(plain).collect::<Vec<_>>().join(", ");
    if hidden == 0 { shown } else { format!("{shown} and {hidden} more") }
}

/// A name from the user's files, of a bounded length and with no control character for the terminal to obey.
pub(crate) fn plain(name: &str) -> String {
    const MOST_CHARS: usize = 80;
    let visible = |char: char| if char.is_control() { char.escape_default().to_string() } else { char.to_string() };
    let cut = name.chars().nth(MOST_CHARS).map(|_| "...".to_owned());
    name.chars().take(MOST_CHARS).map(visible).chain(cut).collect()
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count as u64), if count == 1 { "" } else { "s" })
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn duration(seconds: f64) -> String {
    with_prefix(seconds, "s")
}

pub(crate) fn joules(joules: f64) -> String {
    with_prefix(joules, "J")
}

fn with_prefix(number: f64, unit: &str) -> String {
    let (scale, prefix) =
        [(1.0, ""), (1e3, "m")].into_iter().find(|(scale, _)| number * scale >= 1.0).unwrap_or((1e6, "u"));
    format!("{:.2} {prefix}{unit}", number * scale)
}
