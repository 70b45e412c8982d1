//! `run` and `eval`: their inputs, their results and their reports.

use std::mem::discriminant;

use serde_json::Value;

use crate::support::{ADD, ENDLESS, Folder, assert_holds};

#[test]
fn the_simulator_and_the_evaluator_write_the_results() {
    let folder = Folder::new();
    folder.write_vectors("in", &[&[1.0, 2.0, 3.0], &[0.5, 0.25, -4.0]]);
    folder.write_vectors("expected", &[&[1.5, 2.25, -1.0]]);
    for command in ["run", "eval"] {
        let summary = folder.succeeds(&format!("{command} add.hlo --inputs in --outputs {command}.out"));
        assert_holds(&summary, &["f32[3] = [1.5, 2.25, -1.0]"]);
        assert_eq!(folder.read(&format!("{command}.out")), folder.read("expected"));
    }
}

#[test]
fn a_piped_run_prints_its_summary_and_nothing_else() {
    let output = Folder::new().piped("run dense.hlo --random-inputs", b"");
    let summary = String::from_utf8(output.stdout).unwrap();
    assert_holds(&summary, &["bf16[1024,256]", "cycles", "on the chip", "MXU", "HBM", "roofline"]);
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}

#[test]
fn timing_alone_gives_the_report_of_a_full_run() {
    let folder = Folder::new();
    folder.succeeds("run dense.hlo --random-inputs --report full.json");
    folder.succeeds("run dense.hlo --timing-only --report timed.json");
    let report = folder.json("full.json");
    assert_eq!(report, folder.json("timed.json"));
    assert!(report["hbm_write_bytes"].as_u64().unwrap() >= 1024 * 256 * 2);
}

#[test]
fn the_profile_adds_up() {
    let table = Folder::new().succeeds("run dense.hlo -O0 --timing-only --profile");
    let heading = table.lines().find(|line| line.starts_with("kernel")).unwrap();
    let end = heading.find("cycles").unwrap() + "cycles".len();
    let cycles = |row: &str| row[..end].rsplit(' ').next().unwrap().replace(',', "").parse::<u64>().unwrap();
    let mut rows: Vec<u64> = table.lines().skip_while(|&line| line != heading).skip(1).map(cycles).collect();
    let total = rows.pop().unwrap();
    assert!(rows.len() > 1);
    assert_eq!(rows.iter().sum::<u64>(), total);
    assert_holds(&table, &["dot_general.1", "wait.dma"]);
}

#[test]
fn the_profile_gives_each_python_file_once_with_its_lines() {
    let folder = Folder::new();
    let at = |line| format!(r#", metadata={{source_file="/home/model.py" source_line={line}}}"#);
    let body = format!("y = f32[3] negate(x){}\n ROOT z = f32[3] multiply(x, y){}", at(12), at(7));
    folder.write("lines.hlo", format!("HloModule lines\nENTRY main {{ x = f32[3] parameter(0)\n {body} }}"));
    assert_holds(&folder.succeeds("run lines.hlo --timing-only --profile"), &["  model.py:7,12: y, z"]);
}

#[test]
fn each_launch_of_a_shared_kernel_has_its_own_name_call_and_python_line() {
    let folder = Folder::new();
    let hlo = r#"HloModule twice
    helper { a = f32[300] parameter(0) ROOT flipped = f32[300] negate(a) }
    ENTRY main {
      x = f32[300] parameter(0)
      y = f32[300] parameter(1)
      early = f32[300] call(x), to_apply=helper, metadata={source_file="model.py" source_line=3}
      late = f32[300] call(y), to_apply=helper, metadata={source_file="model.py" source_line=9}
      ROOT both = (f32[300], f32[300]) tuple(early, late)
    }"#;
    folder.write("twice.hlo", hlo);
    let table = folder.succeeds("run twice.hlo -O0 --timing-only --profile");
    let row = |name| table.lines().find(|line| line.starts_with(name)).unwrap_or_else(|| panic!("{table}"));
    assert_holds(row("elementwise.0#1 "), &["model.py:3: early, flipped"]);
    assert_holds(row("elementwise.0#2 "), &["model.py:9: late, flipped"]);
    assert_holds(&folder.succeeds("twice.hlo -O0 --emit=dot"), &["elementwise.0#2\\nlate"]);
    assert_holds(&folder.succeeds("twice.hlo -O0 --emit=bundles --kernel elementwise.0#2"), &["from 2 step"]);
}

/// Whether `today` has all the keys of `released`, with values of the same kinds.
fn keeps_keys(today: &Value, released: &Value) -> bool {
    match released {
        Value::Object(keys) => keys.iter().all(|(key, old)| today.get(key).is_some_and(|new| keeps_keys(new, old))),
        Value::Array(items) => items.first().is_none_or(|old| keeps_keys(&today[0], old)),
        _ => discriminant(today) == discriminant(released) && today.is_u64() == released.is_u64(),
    }
}

#[test]
fn the_report_keeps_its_released_keys() {
    let folder = Folder::new();
    folder.succeeds("run add.hlo --timing-only --report report.json");
    let (today, released) = (folder.json("report.json"), serde_json::from_str(include_str!("report1.json")).unwrap());
    assert!(keeps_keys(&today, &released), "{today:#}");
}

#[test]
fn the_manual_explains_every_key_of_the_report() {
    let folder = Folder::new();
    folder.succeeds("run add.hlo --timing-only --report report.json");
    let report = folder.json("report.json");
    for object in [&report, &report["wait_cycles"], &report["steps"][0], &report["steps"][0]["sources"][0]] {
        for key in object.as_object().unwrap().keys() {
            assert!(include_str!("../../docs/reports.md").contains(&format!("`{key}`")), "{key}");
        }
    }
}

#[test]
fn jitter_and_portable_code_keep_the_bits_and_a_seed_changes_them() {
    let folder = Folder::new();
    let run = |flags: &str| {
        folder.succeeds(&format!("run dense.hlo --random-inputs --outputs out --report report {flags}"));
        (folder.read("out"), folder.json("report")["cycles"].clone())
    };
    let (plain, jittered) = (run(""), run("--dma-jitter 7"));
    assert!(plain.0 == jittered.0 && plain.1 != jittered.1);
    assert!(plain == run("--portable"));
    assert!(plain.0 != run("--seed 1").0);
}

#[test]
fn an_endless_loop_can_be_ended() {
    let folder = Folder::new();
    folder.write("loop.hlo", ENDLESS);
    folder.exits("run loop.hlo --random-inputs --max-cycles 50000", 1, &["loop.hlo", "50000 cycles"]);
    folder.exits("eval loop.hlo --random-inputs --max-trips 100", 1, &["loop.hlo", "100 trips"]);
    folder.exits("run loop.hlo --timing-only", 1, &["needs its inputs", "--random-inputs"]);
}

const PICK: &str = r#"HloModule pick
    ENTRY main {
      table = f32[64,8,128] parameter(0)
      at = s32[] parameter(1)
      zero = s32[] constant(0)
      ROOT picked = f32[1,8,128] dynamic-slice(table, at, zero, zero), dynamic_slice_sizes={1,8,128},
        metadata={source_file="model.py" source_line=4}
    }"#;

#[test]
fn timing_alone_names_the_indices_that_it_makes_up() {
    let folder = Folder::new();
    folder.write("pick.hlo", PICK);
    let summary = folder.succeeds("run pick.hlo --timing-only --report -");
    assert_holds(&summary, &["made_up_indices", "\"hlo_name\": \"picked\""]);
    assert_holds(&folder.succeeds("run pick.hlo --timing-only"), &["made up   the indices of model.py:4: picked"]);
    assert!(!folder.succeeds("run pick.hlo --timing-only --random-inputs").contains("made up"));
}

#[test]
fn timing_alone_takes_a_few_inputs_by_name_or_by_shape() {
    let folder = Folder::new();
    folder.write("pick.hlo", PICK);
    let header = "{'descr': '<i8', 'fortran_order': False, 'shape': (), }\n";
    folder.write(
        "at.npy",
        [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), &9i64.to_le_bytes()].concat(),
    );
    assert!(!folder.succeeds("run pick.hlo --timing-only --inputs at.npy").contains("made up"));
    folder.exits("run pick.hlo --timing-only --inputs at.npy", 0, &["at.npy is taken for parameter 1 (`at`)"]);
    folder.exits("run pick.hlo --timing-only --inputs at.npy at.npy", 1, &["at.npy", "belongs to no parameter"]);

    let header = r#"{"at":{"dtype":"I32","shape":[],"data_offsets":[0,4]}}"#;
    folder.write(
        "at.safetensors",
        [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &9i32.to_le_bytes()].concat(),
    );
    assert!(!folder.succeeds("run pick.hlo --timing-only --inputs at.safetensors").contains("made up"));
}

#[test]
fn an_output_named_as_for_numpy_gets_a_warning() {
    Folder::new().exits("eval add.hlo --random-inputs --outputs y.npy", 0, &["y.npy", "safetensors"]);
}

#[test]
fn a_hazard_exits_3_with_its_tag() {
    let folder = Folder::new();
    folder.write("early.tpus", "{ v1 = vadd.f32 v0, v0 }\n{ v2 = vadd.f32 v1, v1 }\n{ halt }\n");
    folder.succeeds("asm early.tpus -o early.tpu");
    folder.exits("run early.tpu", 3, &["early.tpu", "hazard[latency]"]);
    folder.exits("run early.tpus --timing-only", 3, &["hazard[latency]"]);
    folder.exits("verify early.tpu", 3, &["early.tpu", "hazard[latency]"]);
}

#[test]
fn a_wrong_input_names_the_parameter() {
    let folder = Folder::new();
    folder.write_vectors("short", &[&[1.0; 3], &[1.0; 2]]);
    folder.exits("run add.hlo --inputs short", 1, &["`y`", "f32[3]", "f32[2]", "short"]);
    folder.exits("run add.hlo", 1, &["`x`", "--random-inputs"]);
}

#[test]
fn names_from_the_input_stay_text() {
    let folder = Folder::new();
    let metadata = r#"add(x, y), metadata={source_file="</script><b>\033[2J.py" source_line=7}"#;
    folder.write("odd.hlo", ADD.replace("add(x, y)", metadata));
    let table = folder.succeeds("run odd.hlo --timing-only --profile --html page --trace trace");
    assert!(table.contains("[2J.py:7") && !table.contains('\x1b'));
    let page = String::from_utf8(folder.read("page")).unwrap();
    assert!(page.contains("[2J.py:7") && !page.contains("<b>"));
    assert!(folder.json("trace")["traceEvents"].is_array());
}
