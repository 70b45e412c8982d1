//! The text of every stage for seven small programs, each checked first for the feature that it stands for.

use std::collections::BTreeMap;
use std::fmt::Write;

use tpuc::{Module, Optimisation};

use crate::support::{Job, launches};

/// The stages that have a line for each instruction or bundle.
const LONG_STAGES: [&str; 2] = ["vector", "bundles"];
const MOST_LINES: usize = 160;

fn program(name: &str) -> Job {
    Job::read(format!("tests/compiler/stages/{name}.hlo"))
}

#[track_caller]
fn assert_shows(job: &Job, stage: &str, words: &str) {
    let text = job.emit(stage);
    assert!(text.contains(words), "no `{words}` in\n{text}");
}

fn snapshot_each_stage(job: &Job) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(format!("snapshots/{}", job.name));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for stage in Module::stages() {
        let text = job.emit(stage);
        let text = if LONG_STAGES.contains(&stage) { abridged(&text) } else { text };
        settings.bind(|| insta::assert_snapshot!(stage, text));
    }
}

/// The first lines of some code, and how often each instruction comes in the rest.
fn abridged(code: &str) -> String {
    let lines: Vec<&str> = code.lines().collect();
    if lines.len() <= MOST_LINES {
        return code.to_owned();
    }
    let (shown, rest) = lines.split_at(MOST_LINES);
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for instruction in rest.iter().flat_map(|line| line.split(['{', '}', ';'])) {
        let operation = instruction.split_once(" = ").map_or(instruction, |(_, operation)| operation);
        let mnemonic = operation.split_whitespace().next().filter(|word| word.starts_with(char::is_alphabetic));
        if let Some(mnemonic) = mnemonic {
            *counts.entry(mnemonic).or_default() += 1;
        }
    }
    let mut text = format!("{}\n\nand {} more lines, which have\n", shown.join("\n"), rest.len());
    for (mnemonic, count) in counts {
        writeln!(text, "{count:6} {mnemonic}").unwrap();
    }
    text
}

#[test]
fn a_matmul_with_a_grid() {
    let job = program("matmul").with_figure("vmem_mib", 1.0);
    let report = job.check();
    assert_eq!(launches(&report), 1);
    // Its result alone fills VMEM.
    assert!(report.total.hbm_write_bytes >= 1 << 20);
    assert_shows(&job, "tiled", "along a0");
    snapshot_each_stage(&job);
}

#[test]
fn softmax_in_one_kernel() {
    let job = program("softmax");
    assert_eq!(job.emit("rewritten").matches(" reduce.").count(), 2);
    assert_eq!(launches(&job.check()), 1);
    snapshot_each_stage(&job);
}

#[test]
fn causal_attention_skips_hidden_blocks() {
    let job = program("causal_attention");
    let contractions = |job: &Job| job.emit("rewritten").matches(" contract ").count();
    let whole = job.without(Optimisation::CausalSkipping);
    assert_eq!((contractions(&whole), contractions(&job)), (2, 4));
    assert!(job.check().total.cycles < whole.cycles());
    snapshot_each_stage(&job);
}

#[test]
fn a_convolution_is_a_contraction_with_a_sliding_window() {
    let job = program("convolution");
    job.check();
    assert_shows(&job, "rewritten", "contract [a0+a2, a3]");
    snapshot_each_stage(&job);
}

#[test]
fn a_gather_reads_only_its_rows() {
    const TABLE_BYTES: u64 = 1000 * 128 * 4;
    let job = program("gather");
    assert_shows(&job, "rewritten", " gather ");
    assert!(job.check().total.hbm_read_bytes < TABLE_BYTES / 10);
    snapshot_each_stage(&job);
}

#[test]
fn a_loop_updates_in_place() {
    const HISTORY_BYTES: u64 = 100 * 8 * 128 * 4;
    let job = program("update_in_loop");
    assert_shows(&job, "rewritten", "while loop");
    assert_shows(&job, "rewritten", " update ");
    assert!(job.check().total.hbm_write_bytes < 2 * HISTORY_BYTES);
    snapshot_each_stage(&job);
}

#[test]
fn a_branch() {
    let job = program("branch");
    job.check();
    assert_shows(&job, "rewritten", "conditional of 2");
    assert_shows(&job, "fused", "case ");
    snapshot_each_stage(&job);
}

#[test]
fn small_programs_keep_their_cycles() {
    let mut table = format!("{:20}{:>8}{:>8}{:>8}\n", "", "v3", "v5e", "v6e");
    for job in Job::all_in("tests/compiler/small") {
        let [v3, v5e, v6e] = ["v3", "v5e", "v6e"].map(|target| job.on(target).cycles());
        writeln!(table, "{:20}{v3:8}{v5e:8}{v6e:8}", job.name).unwrap();
    }
    insta::assert_snapshot!("cycles", table);
}
