//! The flags that choose a slice.

use crate::support::{Folder, assert_holds};

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("sharded.hlo", include_str!("../../examples/sharded_mlp.hlo"));
    folder.write("collectives.hlo", include_str!("../opcodes/collectives.hlo"));
    folder
}

#[test]
fn a_program_gets_the_squarest_slice_that_has_its_devices() {
    let folder = folder();
    for (target, slice) in [("v5e", "8 devices on 2x4"), ("v3", "8 devices on 2x2"), ("v4", "8 devices on 2x2x2")] {
        assert_holds(&folder.succeeds(&format!("run sharded.hlo -t {target} --timing-only")), &[slice]);
    }
}

#[test]
fn a_slice_that_cannot_be_is_refused_with_those_that_can() {
    let folder = folder();
    folder.exits("compile sharded.hlo -t v5e --slice 4x4", 1, &["2x4"]);
    folder.exits("compile sharded.hlo -t v5e --slice 2x2x2", 1, &["2x4"]);
    folder.exits("compile sharded.hlo -t v4 --slice 4000x4000x4000", 1, &["2x2x2"]);
    folder.exits("compile sharded.hlo -t v4 --slice 2x2x2 --twisted", 1, &["twist"]);
    folder.exits("compile sharded.hlo -t v5e --slice 8x1 --broken-link 3,0:x", 1, &["broken"]);
    folder.exits("compile sharded.hlo -t v5e --slice 2by4", 2, &["2by4"]);
}

#[test]
fn a_binary_keeps_its_slice_and_gives_each_devices_results() {
    let folder = folder();
    folder.succeeds("compile collectives.hlo -t v5e --slice 2x1 --slices 2 -o c.tpu");
    let summary = folder.succeeds("run c.tpu --outputs run.safetensors --report r.json");
    assert_holds(&summary, &["s32[4,17]", "4 devices on 2 slices of 2x1"]);
    folder.succeeds("eval collectives.hlo --random-inputs --outputs eval.safetensors");
    assert_eq!(folder.read("run.safetensors"), folder.read("eval.safetensors"));
    let report = folder.json("r.json");
    let ends = report["slice"]["device_cycles"].as_array().unwrap();
    assert_eq!((ends.len(), ends.iter().filter_map(|end| end.as_u64()).max()), (4, report["cycles"].as_u64()));
}

#[test]
fn a_run_gives_the_same_bits_and_cycles_on_any_number_of_threads() {
    let folder = folder();
    let run = |threads: &str| {
        let mut command =
            folder.command("run sharded.hlo -t v4 --random-inputs --outputs y.safetensors --report r.json");
        assert!(command.env("RAYON_NUM_THREADS", threads).output().unwrap().status.success());
        (folder.read("y.safetensors"), folder.json("r.json"))
    };
    assert!(run("1") == run("5"));
}

#[test]
fn the_profile_has_the_collectives_and_the_trace_has_devices_and_links() {
    let folder = folder();
    let printed = folder.succeeds("run sharded.hlo -t v5e --timing-only --profile --report r.json --trace t.json");
    assert_holds(&printed, &["\ncollective ", "\nwhole_up ", "all-gather:close"]);
    let (report, trace) = (folder.json("r.json"), folder.json("t.json"));
    let collectives = report["slice"]["collectives"].as_array().unwrap();
    let figures = |key: &str| collectives.iter().map(|it| it[key].as_f64().unwrap()).collect::<Vec<_>>();
    assert_eq!(collectives.len(), 3);
    // Each of a pair sends half of the 2 MiB to be summed, and the other half as sums.
    assert_eq!(figures("sent_bytes")[2], 2_097_152.0);
    assert!(figures("exposed_cycles").iter().sum::<f64>() < report["cycles"].as_f64().unwrap());
    assert!(figures("exposed_cycles").iter().zip(figures("cycles")).all(|(&exposed, all)| exposed <= all));
    assert!(figures("link_use").iter().all(|share| (0.5..=1.0).contains(share)), "{collectives:?}");

    let events = trace["traceEvents"].as_array().unwrap();
    let threads = |process: u32| events.iter().filter(|it| it["name"] == "thread_name" && it["pid"] == process).count();
    assert_eq!([threads(2), threads(3)], [8, report["slice"]["links"].as_array().unwrap().len()]);
}

#[test]
fn values_for_more_devices_than_memory_holds_are_refused_at_once() {
    let folder = folder();
    folder.write("large.hlo", "HloModule m, replica_count=4096\nENTRY e {\n ROOT x = f32[16384,16384] parameter(0)\n}");
    folder.exits("run large.hlo -t v4 --random-inputs", 1, &["too large for this computer's memory"]);
}
