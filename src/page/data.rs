//! What the page's script is given: the report, the timeline, the code and the HLO behind it.

use serde_json::{Map, Value, json};
use tpuc_isa::{self as isa, Bundle, BundleShape, MxuInput, Slot};
use tpuc_runtime::timeline::{Longest, Span, Track};

use crate::profile::{Group, groups, origin, scope_name};
use crate::{Grouping, Program, Report};

/// The longest line of HLO that is quoted. A constant's can be megabytes.
const MOST_LINE_CHARS: usize = 240;

pub fn of(program: &Program, report: &Report) -> Value {
    let (code, timeline) = (&program.code, &report.timeline);
    let groupings =
        Grouping::ALL.iter().map(|&by| (by.name().to_owned(), groups(report, by).iter().map(group).collect()));
    let shape = code.target.shape();
    json!({
        "report": report,
        "steps": (0..report.steps.len()).map(|index| step(code, report, index)).collect::<Value>(),
        "groups": groupings.collect::<Map<_, _>>(),
        "tracks": timeline.tracks.iter().map(|each| track(each, |()| Value::Null)).collect::<Value>(),
        "waits": timeline.waits.iter().map(|each| track(each, |Longest(stall)| json!(stall))).collect::<Value>(),
        "wait_sites": timeline.wait_sites,
        "target": {
            "hbm_bytes": code.target.hbm_bytes() * code.cores_per_device() as u64,
            "cmem_bytes": code.target.cmem_bytes(),
            "vmem_bytes": code.target.vmem_bytes(),
            "int8_flops_per_cycle": code.target.peak_flops_per_cycle(MxuInput::S8),
            "fp8_flops_per_cycle": code.target.peak_flops_per_cycle(MxuInput::E4M3Fn),
        },
        "alike_along": code.pod.as_ref().map(|pod| &pod.alike_along),
        "slots": columns(shape).map(|(slot, _)| slot.name()).collect::<Value>(),
        "bundles": code.code.iter().map(|bundle| cells(bundle, shape)).collect::<Value>(),
        "kernels": code.kernels.iter().map(kernel).collect::<Value>(),
        "loops": code.loops.iter().map(inner_loop).collect::<Value>(),
        "notes": code.notes.iter().map(|note| json!([note.address, note.text])).collect::<Value>(),
        "hlo": quoted_lines(program),
    })
}

/// What the report's JSON leaves out. Control code is no step of the program, and so has no `code`.
fn step(program: &isa::Program, report: &Report, index: usize) -> Value {
    let code = program.steps.get(index).map(|step| {
        json!({
            "start": step.start,
            "end": step.start + step.length,
            "kernel": step.kernel,
            "int8_flops": step.work.int8_flops,
            "fp8_flops": step.work.fp8_flops,
            "is_pallas": step.is_pallas,
            "main_source": step.main_source,
            "stage_sources": step.stage_sources,
        })
    });
    json!({
        "code": code,
        "origin": origin(&report.steps[index]),
        "scope_name": scope_name(&report.steps[index]),
        "stages": report.timeline.stages[index],
        "first_run": report.timeline.first_runs[index],
    })
}

fn group(group: &Group) -> Value {
    json!({"name": group.label, "steps": group.steps, "profile": group.profile})
}

/// Spans are arrays, as their keys would take more room than all the rest of the page.
fn track<D>(track: &Track<D>, detail: impl Fn(&D) -> Value) -> Value {
    let span = |span: &Span<D>| json!([span.start, span.end, span.busy, span.step, span.count, detail(&span.detail)]);
    json!({"name": track.name, "kind": track.kind, "spans": track.spans.iter().map(span).collect::<Value>()})
}

fn kernel(kernel: &isa::Kernel) -> Value {
    json!({
        "start": kernel.start,
        "end": kernel.start + kernel.length,
        "description": kernel.description,
        "purposes": kernel.stages.iter().map(|stage| &*stage.purpose).collect::<Value>(),
    })
}

fn inner_loop(each: &isa::Loop) -> Value {
    json!({
        "start": each.start,
        "end": each.start + each.length,
        "trips": each.trips,
        "interval": each.initiation_interval,
        "limiter": each.limiter,
    })
}

/// The text of each instruction that a step came from, by its line. A binary has none.
fn quoted_lines(program: &Program) -> Map<String, Value> {
    let hlo = program.hlo.as_ref().and_then(|bytes| tpuc_tensor::text::decode(bytes).ok()).unwrap_or_default();
    let lines: Vec<&str> = hlo.lines().collect();
    let quote = |source: &isa::Source| {
        let line = lines.get((source.hlo_line as usize).checked_sub(1)?)?;
        let instruction = line.split(", metadata={").next()?.trim();
        Some((source.hlo_line.to_string(), instruction.chars().take(MOST_LINE_CHARS).collect::<String>().into()))
    };
    program.code.steps.iter().flat_map(|step| &step.sources).filter_map(quote).collect()
}

/// Each slot of a bundle: its kind, and which of that kind it is.
fn columns(shape: BundleShape) -> impl Iterator<Item = (Slot, usize)> {
    Slot::ALL.into_iter().flat_map(move |slot| (0..shape.slots(slot)).map(move |nth| (slot, nth)))
}

/// The instruction in each slot, with `|` between them.
fn cells(bundle: &Bundle, shape: BundleShape) -> String {
    let cell = |(slot, nth)| {
        let mut of_kind = bundle.instructions().iter().filter(|instruction| instruction.opcode.slot() == slot);
        of_kind.nth(nth).map(ToString::to_string).unwrap_or_default()
    };
    columns(shape).map(cell).collect::<Vec<_>>().join("|")
}
