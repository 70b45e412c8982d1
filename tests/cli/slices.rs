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
