//! The commands that translate or print a program, and their exit statuses.

use crate::support::{ADD, Folder, assert_holds};

#[test]
fn a_bare_file_is_compiled_for_v3_at_level_2() {
    let folder = Folder::new();
    folder.exits("dense.hlo", 0, &["wrote dense.tpu"]);
    folder.succeeds("compile dense.hlo --target v3 -O2 -o long.tpu");
    folder.succeeds("-t v5e dense.hlo -o other.tpu");
    assert_eq!(folder.read("dense.tpu"), folder.read("long.tpu"));
    assert_ne!(folder.read("dense.tpu"), folder.read("other.tpu"));
}

#[test]
fn the_number_of_threads_changes_no_byte() {
    let folder = Folder::new();
    folder.write("step.hlo", include_str!("../../examples/benchmark/gpt2_block_train.hlo"));
    let [one, five] = ["1", "5"].map(|threads| {
        let output = folder.command("step.hlo -t v5e -o -").env("RAYON_NUM_THREADS", threads).output().unwrap();
        assert!(output.status.success() && !output.stdout.is_empty());
        output.stdout
    });
    assert!(one == five);
}

#[test]
fn every_stage_prints_to_standard_output_or_a_file() {
    let folder = Folder::new();
    for stage in tpuc::Module::stages() {
        let printed = folder.succeeds(&format!("dense.hlo --emit={stage}"));
        assert_eq!(folder.succeeds(&format!("dense.hlo --emit {stage} -o stage.txt")), "");
        assert!(!printed.is_empty() && printed.as_bytes() == folder.read("stage.txt"), "{stage}");
    }
}

#[test]
fn a_listing_assembles_to_the_same_binary_which_verifies() {
    let folder = Folder::new();
    folder.succeeds("dense.hlo -o dense.tpu");
    folder.succeeds("dense.hlo --emit=bundles -o dense.tpus");
    assert_eq!(folder.succeeds("disasm dense.tpu").as_bytes(), folder.read("dense.tpus"));
    folder.succeeds("asm dense.tpus -o again.tpu");
    assert_eq!(folder.read("again.tpu"), folder.read("dense.tpu"));
    assert_holds(&folder.succeeds("verify again.tpu"), &["again.tpu", "every path"]);
}

#[test]
fn one_kernel_can_be_picked() {
    let folder = Folder::new();
    let kernels = |line| folder.succeeds(line).lines().filter(|line| line.starts_with(".kernel")).count();
    assert!(kernels("dense.hlo -O0 --emit=bundles") > 1);
    assert_eq!(kernels("dense.hlo -O0 --emit=bundles --kernel dot_general.1"), 1);
    folder.exits("dense.hlo --emit=bundles --kernel nothing", 1, &["dense.hlo", "\"nothing\"", "the kernels are"]);
}

#[test]
fn a_printed_target_is_accepted_and_can_be_changed() {
    let folder = Folder::new();
    assert_holds(&folder.succeeds("targets"), &["v2", "v3", "v4", "v5e", "v5p", "v6e"]);
    folder.write("same.toml", folder.succeeds("targets v5e"));
    folder.succeeds("dense.hlo -t same.toml -o file.tpu");
    folder.succeeds("dense.hlo -t v5e -o name.tpu");
    assert_eq!(folder.read("file.tpu"), folder.read("name.tpu"));

    folder.write("slow.toml", "base = \"v5e\"\nhbm_gb_per_s = 50\n");
    folder.succeeds("run dense.hlo -t slow.toml --timing-only --report slow.json");
    folder.succeeds("run name.tpu --timing-only --report fast.json");
    assert!(folder.json("slow.json")["cycles"].as_u64() > folder.json("fast.json")["cycles"].as_u64());
}

#[test]
fn bad_inputs_exit_1_and_name_the_place() {
    let folder = Folder::new();
    folder.write("typo.hlo", ADD.replace("add(x, y)", "add(x, z)"));
    folder.write("typo.toml", "base = \"v5e\"\nvmem_mb = 4\n");
    folder.write("typo.tpus", "{ nop }\n{ hlat }\n");
    folder.exits("typo.hlo", 1, &["typo.hlo:5:", "add(x, z)"]);
    folder.exits("add.hlo -t typo.toml", 1, &["typo.toml:2:", "vmem_mib"]);
    folder.exits("asm typo.tpus -o out.tpu", 1, &["typo.tpus:2:", "hlat"]);
    folder.exits("add.hlo -t v9", 1, &["v9", "v5e"]);
    folder.exits("absent.hlo", 1, &["absent.hlo"]);
    folder.exits("compile typo.tpus", 1, &["typo.tpus", "HLO text is needed"]);
    folder.exits("verify add.hlo", 1, &["add.hlo", "not a tpuc binary"]);
}

#[test]
fn wrong_usage_exits_2() {
    let folder = Folder::new();
    folder.succeeds("add.hlo");
    folder.exits("", 2, &["Usage"]);
    folder.exits("rum add.hlo", 2, &["'run'"]);
    folder.exits("add.hlo -O3", 2, &["0, 1, 2"]);
    folder.exits("add.hlo --emit=llvm", 2, &["bundles"]);
    folder.exits("add.hlo --emit=hlo --kernel 0", 2, &["--emit=bundles"]);
    folder.exits("add.hlo --disable everything", 2, &["everything"]);
    folder.exits("eval add.hlo", 2, &["--random-inputs"]);
    folder.exits("run add.hlo --timing-only --outputs out", 2, &["--outputs"]);
    folder.exits("run add.tpu --timing-only -t v6e", 2, &["add.tpu", "compiled for v3"]);
    folder.exits("run add.tpu --timing-only -O0", 2, &["add.tpu", "compiled already"]);
    folder.exits("run add.tpu --random-inputs --check", 2, &["add.tpu", "HLO"]);
}

#[test]
fn help_has_examples_and_completions_have_flags() {
    let folder = Folder::new();
    for command in ["", "compile", "run", "eval", "targets"] {
        assert_holds(&folder.succeeds(&format!("{command} --help")), &["Example"]);
    }
    for shell in ["bash", "zsh", "fish"] {
        assert_holds(&folder.succeeds(&format!("completions {shell}")), &["timing-only", "disasm"]);
    }
}
