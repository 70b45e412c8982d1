//! The profile, the timeline and the trace.

use serde_json::Value;
use tpuc_isa::descriptor::Space::{Hbm, Vmem};
use tpuc_runtime::timeline::Track;
use tpuc_runtime::{Bound, Profile, Report, RunOptions, time};

use crate::support::*;

/// Two steps call one kernel, which pushes 160 rows. The first also starts a DMA that ends in a third.
fn three_steps() -> Report {
    let call = |name, flops, first| {
        format!(".step \"{name}\" kernel=0 flops={flops}\n{first}\n{{ s31 = call rows }}\n{NOPS}\n.endstep\n")
    };
    run(&format!(
        ".hbm 0x100000\n{}{}{}.step \"drain\"\n{{ wait.dma f0, 1 }}\n.endstep\n{{ halt }}\n\
         .kernel \"rows\" index=0\nrows: {}\
         {{ vmatmul.switch.bf16.mxu0 v0 ;; delay 15 }}\n{}{}{{ ret s31 }}\n{NOPS}\n.endkernel",
        describe(0, (Hbm, 0), (Vmem, 0), &[(0x40000, 1, 1)]),
        call("full", 2 * 160 * 128 * 128, "{ dma.start f0, 0, s0, s0 }"),
        call("<\\\"quarter\\\">", 2 * 40 * 128 * 128, "{ nop }"),
        "{ vweights.bf16.mxu0 v0 ;; delay 3 }\n".repeat(8),
        "{ vmatmul.bf16.mxu0 v0 ;; delay 15 }\n".repeat(9),
        "{ wait.mxu0 ;; v1 = vpop.mxu0 }\n".repeat(20),
    ))
    .unwrap()
}

#[test]
fn the_parts_add_up_to_the_total() {
    let report = three_steps();
    let counts: [fn(&Profile) -> u64; 8] = [
        |profile| profile.cycles,
        |profile| profile.bundles,
        |profile| profile.delay_cycles,
        |profile| profile.wait_cycles.dma,
        |profile| profile.wait_cycles.mxu,
        |profile| profile.hbm_read_bytes,
        |profile| profile.mxu_flops,
        |profile| profile.useful_flops,
    ];
    for count in counts {
        assert!(count(&report.total) > 0);
        assert_eq!(report.steps.iter().map(|step| count(&step.profile)).sum::<u64>(), count(&report.total));
    }
    for profile in report.steps.iter().map(|step| &step.profile) {
        assert_eq!(profile.cycles, profile.bundles + profile.delay_cycles + profile.wait_cycles.total());
    }
    assert_eq!(report.seconds, report.total.cycles as f64 / 940e6 + 300e-9);
}

#[test]
fn a_kernel_is_charged_to_the_step_that_calls_it() {
    let report = three_steps();
    let [full, quarter, drain, control] = &report.steps[..] else { panic!("{:?}", report.steps) };
    assert_eq!((full.runs, full.kernel.as_deref(), &*control.name), (1, Some("rows"), "control"));
    // The call, the weights, 192 + 152 cycles until the last result, its pop, and the return.
    assert_eq!((full.profile.cycles, quarter.profile.cycles), (6 + 32 + 344 + 1 + 5, 388));
    assert_eq!(full.profile.mxu_use, 160.0 / 2.0 / 388.0);
    assert_eq!((full.profile.padding_waste, quarter.profile.padding_waste), (0.0, 0.75));
    assert_eq!(control.profile.cycles, DESCRIBE_CYCLES + 1);
    assert_eq!(report.roofline_cycles, 100.0);

    // Bytes go to the step that starts a DMA, and the use of HBM to those during which it runs.
    assert_eq!((full.profile.hbm_read_bytes, drain.profile.hbm_read_bytes), (1 << 20, 0));
    assert!(full.profile.hbm_use < 0.2 && quarter.profile.hbm_use > 0.99 && drain.profile.hbm_use > 0.99);
    assert_eq!((full.profile.bound, drain.profile.bound), (Bound::Latency, Bound::Hbm));
}

#[test]
fn the_json_has_its_totals_at_the_top() {
    let report = time(&increment(10), &RunOptions::default()).unwrap();
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(json["cycles"], report.total.cycles);
    assert_eq!((&json["hbm_read_bytes"], &json["hbm_write_bytes"]), (&(11 * 4096).into(), &(10 * 4096).into()));
    assert_eq!((&json["peak_vmem_bytes"], &json["bound"]), (&16384.into(), &"latency".into()));
    assert_eq!(json["steps"][0]["sources"][0]["python"], "model.py:12");
}

#[test]
fn a_stall_has_its_start_its_length_its_bundle_and_its_cause() {
    let report = three_steps();
    let [dma, mxu, ..] = &report.timeline.waits[..] else { panic!() };
    let [span] = &dma.spans[..] else { panic!("{dma:?}") };
    let (stall, drain) = (&span.detail.0, &report.steps[2]);
    assert_eq!((stall.step, stall.start, stall.cycles), (2, DESCRIBE_CYCLES + 2 * 388, drain.profile.wait_cycles.dma));
    assert!(
        stall.cause.starts_with("a DMA of 1.0 MiB of an unnamed array, HBM to VMEM, started by full."),
        "{stall:?}"
    );

    // The first pop comes after the call, the weights and the rows, and waits until cycle 192 of the rows.
    let first_pop = &mxu.spans[0].detail.0;
    assert_eq!((first_pop.start, first_pop.cycles), (DESCRIBE_CYCLES + 6 + 32 + 160, 32));
    assert_eq!((mxu.spans[1].detail.0.address, &*first_pop.cause), (first_pop.address + 1, "a result of the MXU"));
}

#[test]
fn a_stage_is_measured_over_all_its_runs() {
    let report = run(&format!(
        ".step \"thrice\" kernel=0\n{}.endstep\n{{ halt }}\n\
         .kernel \"k\" index=0\n.stage \"pause\" offset=1 length=2\n\
         k: {{ nop }}\n{{ delay 9 }}\n{{ nop }}\n{{ ret s31 }}\n{NOPS}\n.endkernel",
        format!("{{ s31 = call k }}\n{NOPS}\n").repeat(3)
    ))
    .unwrap();
    let stage = &report.timeline.stages[0][0];
    assert_eq!((stage.entries, stage.cycles), (3, 3 * 11));
}

#[test]
fn the_sum_of_the_steps_is_the_total() {
    let report = three_steps();
    let sum: Profile = report.steps.iter().map(|step| &step.profile).sum();
    let [sum, total] = [sum, report.total].map(|profile| serde_json::to_value(profile).unwrap());
    for (key, value) in total.as_object().unwrap() {
        assert_close(&sum[key], value, key);
    }
}

fn assert_close(found: &serde_json::Value, expected: &serde_json::Value, key: &str) {
    if let Some(parts) = expected.as_object() {
        parts.iter().for_each(|(part, expected)| assert_close(&found[part], expected, part));
    } else if let Some(number) = expected.as_f64() {
        assert!((found.as_f64().unwrap() - number).abs() <= 1e-9 * number, "{key}");
    } else {
        assert_eq!(found, expected, "{key}");
    }
}

/// Checks that a track is in order and of a bounded size.
fn busy_cycles<D>(track: &Track<D>) -> u64 {
    assert!(track.spans.len() <= 4096);
    assert!(track.spans.windows(2).all(|pair| pair[0].end <= pair[1].start));
    assert!(track.spans.iter().all(|span| span.busy <= span.end - span.start));
    track.spans.iter().map(|span| span.busy).sum()
}

#[test]
fn a_long_timeline_is_bounded_and_loses_no_cycle() {
    let Report { timeline, total, .. } = time(&increment(100_000), &RunOptions::default()).unwrap();
    let busy: Vec<u64> = timeline.tracks.iter().map(busy_cycles).collect();
    assert_eq!(busy[0], total.cycles);
    assert_eq!(timeline.waits.iter().map(busy_cycles).sum::<u64>(), total.wait_cycles.total());
    assert_eq!(timeline.wait_sites.iter().map(|site| site.cycles).sum::<u64>(), total.wait_cycles.total());

    let stalls: u64 = timeline.waits.iter().flat_map(|track| &track.spans).map(|span| span.count).sum();
    assert!(stalls >= 50_000, "{stalls}");
    assert_eq!(timeline.wait_sites.iter().map(|site| site.count).sum::<u64>(), stalls);
}

#[test]
fn the_trace_has_a_track_for_each_unit_and_keeps_names_as_text() {
    let mut bytes = Vec::new();
    three_steps().write_trace(&mut bytes).unwrap();
    let trace: Value = serde_json::from_slice(&bytes).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let tracks: Vec<_> =
        events.iter().filter(|event| event["name"] == "thread_name").map(|event| &event["args"]["name"]).collect();
    let waits = ["wait.dma", "wait.mxu", "wait.xlu", "wait.eup"];
    assert_eq!(tracks, [&["Kernels", "MXU 0", "MXU 1", "Vector ALU", "XLU", "DMA"][..], &waits].concat());
    let quarter = events.iter().find(|event| event["name"] == "<\"quarter\">").unwrap();
    // Cycles 420 to 808 at 0.94 GHz, in microseconds.
    assert_eq!((quarter["ts"].as_f64(), quarter["dur"].as_f64()), (Some(0.447), Some(0.413)));
}
