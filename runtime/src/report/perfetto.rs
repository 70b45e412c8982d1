//! Writes the timeline in the JSON trace format that Perfetto and `chrome://tracing` open.

use std::io;

use serde_json::{Value, json};

use super::Report;
use super::timeline::{Longest, Span, Track, TrackKind};

/// The processes of a trace. Threads are numbered from the next on.
const UNITS: u32 = 1;
const CORES: u32 = 2;
const LINKS: u32 = 3;

/// The name of a slice, and what it shows beyond its step and its cycles.
type Label = (String, Value);

impl Report {
    /// Writes the trace, with one thread for each track. Its times are those of the chip.
    pub fn write_trace(&self, writer: impl io::Write) -> io::Result<()> {
        let mut writer = io::BufWriter::new(writer);
        let title = format!("{} on {}", self.program, self.target);
        let mut events = vec![process(UNITS, &title)];
        let mut threads = LINKS + 1..;
        for (track, thread) in self.timeline.tracks.iter().zip(&mut threads) {
            let label = |span: &Span| match track.kind {
                TrackKind::Steps => self.step_label(span),
                _ => unit_label(&track.name, span),
            };
            events.extend(self.thread(track, [UNITS, thread], label));
        }
        for (track, thread) in self.timeline.waits.iter().zip(&mut threads) {
            events.extend(self.thread(track, [UNITS, thread], |span| stall_label(&track.name, span)));
        }
        events.extend(self.slice.iter().flat_map(|_| [process(CORES, "Devices"), process(LINKS, "Links")]));
        for (track, thread) in self.timeline.cores.iter().zip(&mut threads) {
            events.extend(self.thread(track, [CORES, thread], |span| self.step_label(span)));
        }
        for (track, thread) in self.timeline.links.iter().zip(threads) {
            events.extend(self.thread(track, [LINKS, thread], |span| unit_label(&self.steps[span.step].name, span)));
        }
        serde_json::to_writer(&mut writer, &json!({"displayTimeUnit": "ns", "traceEvents": events}))?;
        io::Write::flush(&mut writer)
    }

    fn thread<D>(
        &self,
        track: &Track<D>,
        [process, thread]: [u32; 2],
        label: impl Fn(&Span<D>) -> Label,
    ) -> Vec<Value> {
        let about = |name, args| json!({"ph": "M", "pid": process, "tid": thread, "name": name, "args": args});
        let mut events = vec![
            about("thread_name", json!({"name": track.name})),
            about("thread_sort_index", json!({"sort_index": thread})),
        ];
        events.extend(track.spans.iter().map(|span| self.slice([process, thread], span, label(span))));
        events
    }

    fn slice<D>(&self, [process, thread]: [u32; 2], span: &Span<D>, (name, mut args): Label) -> Value {
        // Perfetto keeps whole nanoseconds. Rounding both ends alike keeps neighbours from overlapping.
        let nanoseconds = |cycle: u64| (self.seconds_of(cycle) * 1e9).round();
        let (start, end) = (nanoseconds(span.start), nanoseconds(span.end));
        args["step"] = json!(self.steps[span.step].name);
        args["first_cycle"] = json!(span.start);
        args["cycles"] = json!(span.end - span.start);
        let (start, length) = (start / 1e3, (end - start) / 1e3);
        json!({"ph": "X", "pid": process, "tid": thread, "name": name, "ts": start, "dur": length, "args": args})
    }

    fn step_label(&self, span: &Span) -> Label {
        let step = &self.steps[span.step];
        let args = json!({
            "kernel": step.kernel,
            "bound": step.profile.bound,
            "scope": step.scope,
            "direction": step.direction,
            "python": step.python,
            "merged_runs": span.count,
        });
        (step.name.clone(), args)
    }
}

fn process(number: u32, name: &str) -> Value {
    json!({"ph": "M", "pid": number, "name": "process_name", "args": {"name": name}})
}

fn unit_label<D>(track: &str, span: &Span<D>) -> Label {
    let percent = 100.0 * span.busy as f64 / (span.end - span.start) as f64;
    (format!("{track} {percent:.0}%"), json!({"busy_cycles": span.busy}))
}

fn stall_label(track: &str, span: &Span<Longest>) -> Label {
    let (name, mut args) = unit_label(track, span);
    let Longest(stall) = &span.detail;
    args["stalls"] = json!(span.count);
    args["longest_stall"] = json!({
        "first_cycle": stall.start,
        "cycles": stall.cycles,
        "bundle": format!("{:#06x}", stall.address),
        "waited_for": stall.cause,
    });
    (name, args)
}
