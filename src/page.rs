//! The HTML report: the files beside this one, and a run's data as JSON.
//!
//! Names from the input reach the page only inside that JSON, and the script only ever makes text nodes of them.

use serde_json::{Value, json};
use tpuc_isa::{Bundle, Kernel, MxuInput, Slot};

use crate::profile::origin;
use crate::{Program, Report};

/// The longest line of HLO that is quoted. A constant's can be megabytes.
const MOST_LINE_CHARS: usize = 240;

pub fn render(program: &Program, report: &Report) -> String {
    let code = &program.code;
    let hlo = program.hlo.as_ref().and_then(|bytes| tpuc_tensor::text::decode(bytes).ok()).unwrap_or_default();
    let hlo: Vec<&str> = hlo.lines().collect();
    let quoted = code.steps.iter().flat_map(|step| &step.sources).filter_map(|source| {
        let line = hlo.get((source.hlo_line as usize).checked_sub(1)?)?;
        let line = line.split(", metadata={").next()?.trim();
        Some((source.hlo_line.to_string(), line.chars().take(MOST_LINE_CHARS).collect::<String>().into()))
    });
    let loops = code.loops.iter().map(|each| {
        json!({"start": each.start, "length": each.length, "trips": each.trips,
               "interval": each.initiation_interval, "limiter": each.limiter})
    });
    let data = json!({
        "report": report,
        "origins": report.steps.iter().map(origin).collect::<Value>(),
        "tracks": report.timeline.tracks.iter().map(|track| {
            let spans = track.spans.iter().map(|span| [span.start, span.end, span.busy, span.step as u64]);
            json!({"name": track.name, "kind": track.kind, "spans": spans.collect::<Vec<_>>()})
        }).chain(report.timeline.waits.iter().map(|track| {
            let spans = track.spans.iter().map(|span| [span.start, span.end, span.busy, span.step as u64]);
            json!({"name": track.name, "kind": track.kind, "spans": spans.collect::<Vec<_>>()})
        })).collect::<Value>(),
        "target": {
            "hbm_bytes": code.target.hbm_bytes(),
            "vmem_bytes": code.target.vmem_bytes(),
            "int8_flops_per_cycle": code.target.peak_flops_per_cycle(MxuInput::S8),
        },
        "steps": code.steps.iter().map(|step| json!({"kernel": step.kernel, "int8": step.work.int8_flops > 0})).collect::<Value>(),
        "slots": columns().map(|(slot, _)| slot.name()).collect::<Value>(),
        "kernels": code.kernels.iter().map(|each| kernel(code, each)).collect::<Value>(),
        "loops": loops.collect::<Value>(),
        "notes": code.notes.iter().map(|note| json!([note.address, note.text])).collect::<Value>(),
        "hlo": Value::Object(quoted.collect()),
    });
    format!(
        include_str!("page/page.html"),
        style = include_str!("page/page.css"),
        // With no `<` left, no name can end the script element.
        data = data.to_string().replace('<', "\\u003c"),
        script = concat!(
            include_str!("page/common.js"),
            include_str!("page/roofline.js"),
            include_str!("page/timeline.js"),
            include_str!("page/kernels.js"),
            include_str!("page/main.js"),
        ),
    )
}

/// Each slot of a bundle: its kind, and which of that kind it is.
fn columns() -> impl Iterator<Item = (Slot, usize)> {
    Slot::ALL.into_iter().flat_map(|slot| (0..slot.count()).map(move |nth| (slot, nth)))
}

fn kernel(code: &tpuc_isa::Program, kernel: &Kernel) -> Value {
    let bundles = code.code.iter().skip(kernel.start as usize).take(kernel.length as usize);
    json!({"start": kernel.start, "description": kernel.description, "bundles": bundles.map(cells).collect::<Value>()})
}

/// The instruction in each slot, with `|` between them.
fn cells(bundle: &Bundle) -> String {
    let cell = |(slot, nth)| {
        let mut of_kind = bundle.instructions().iter().filter(|instruction| instruction.opcode.slot() == slot);
        of_kind.nth(nth).map(ToString::to_string).unwrap_or_default()
    };
    columns().map(cell).collect::<Vec<_>>().join("|")
}
