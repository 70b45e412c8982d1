//! Generated programs on generated targets, and the shrunk programs of `tests/generated/` that once failed.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, TestError, TestRunner};
use tpuc_frontend::{ParseOptions, parse};
use tpuc_isa::Target;
use tpuc_tensor::ElementType;

use crate::case::Case;
use crate::machine::{self, assert_all};
use crate::opcodes::{documented_opcodes, opcodes_in};
use crate::{complex, generator, inputs, slices};

/// Values to try for each figure that the compiler must take into account.
const FIGURES: &[(&str, &[u32])] = &[
    ("mxus", &[1, 2, 3, 8]),
    ("mxu_size", &[128, 256]),
    ("mxu_rows_per_cycle", &[1, 2, 8]),
    ("int8_speedup", &[1, 2]),
    ("fp8_speedup", &[1, 2]),
    ("xlus", &[1, 3]),
    ("cmem_mib", &[1, 64]),
    ("smem_kib", &[16]),
    ("imem_bundles", &[4096]),
    ("hbm_gb_per_s", &[50, 20_000]),
    ("scalar_latency", &[2, 8]),
    ("scalar_multiply_latency", &[1, 32]),
    ("scalar_divide_latency", &[1, 64]),
    ("smem_load_latency", &[1, 64]),
    ("branch_delay_bundles", &[1, 8]),
    ("vector_load_latency", &[3, 16]),
    ("pop_latency", &[2, 16]),
    ("vector_latency", &[1, 5, 16]),
    ("vector_to_scalar_latency", &[1, 256]),
    ("eup_latency", &[1, 128]),
    ("eup_interval", &[1, 16]),
    ("eup_fifo", &[4, 1024]),
    ("xlu_latency", &[1, 1024]),
    ("xlu_interval", &[1, 32]),
    ("xlu_fifo", &[16, 1024]),
    ("mxu_latency", &[1, 1024]),
    ("mxu_weight_interval", &[1, 32]),
    ("mxu_transposed_weight_interval", &[1, 32]),
    ("mxu_fifo", &[8, 1024]),
    ("dma_latency_ns", &[0, 5000]),
    ("dmas_in_flight", &[32]),
    ("dma_vmem_rows_per_cycle", &[1, 64]),
];

/// Together these make code long and leave it little room, which changes drawn one by one seldom do.
const CRAMPED: &[(&str, u32)] = &[("imem_bundles", 4096), ("vector_latency", 16), ("mxu_latency", 1)];

/// Half of the targets keep their base's bundle, and the others have any count of each slot.
fn bundle_shapes() -> impl Strategy<Value = Vec<(&'static str, u32)>> {
    let names = ["alu_slots", "load_slots", "store_slots", "push_slots", "pop_slots"];
    let slots = names.map(|name| (Just(name), 1..=u32::from(tpuc_isa::MAX_SLOTS)));
    let shape = (slots, select(&[32, 64][..])).prop_map(|(slots, vregs)| [&slots[..], &[("vregs", vregs)]].concat());
    prop_oneof![Just(Vec::new()), shape]
}

/// A built-in target with a few figures changed, as the comments of a case.
fn targets() -> impl Strategy<Value = String> {
    let base = select(Target::builtins().into_iter().map(|target| target.name).collect::<Vec<_>>());
    let change = (select(FIGURES), any::<prop::sample::Index>()).prop_map(|((name, all), at)| (name, *at.get(all)));
    let together = prop_oneof![7 => Just(&[][..]), 1 => Just(CRAMPED)];
    let choices = (base, select(&[16, 2, 1, 1][..]), prop::collection::vec(change, 0..6), together, bundle_shapes());
    choices.prop_map(|(base, vmem, changes, together, shape)| {
        let changes = changes.into_iter().chain(shape).chain(together.iter().copied()).chain([("vmem_mib", vmem)]);
        let changes: BTreeMap<_, _> = changes.collect();
        let lines = changes.into_iter().map(|(name, value)| format!("// target: {name} = {value}\n"));
        format!("// target: base = \"{base}\"\n{}", lines.collect::<String>())
    })
}

pub fn on_any_target(programs: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    (programs, targets()).prop_map(|(program, target)| target + &program)
}

pub fn cases() -> impl Strategy<Value = String> {
    on_any_target(generator::programs())
}

/// A runner whose first case is the program with this number.
pub fn runner(number: u64) -> TestRunner {
    let max_shrink_iters = setting("TPUC_SHRINK_STEPS", 600) as u32;
    let config = Config { cases: 1, max_shrink_iters, failure_persistence: None, ..Config::default() };
    TestRunner::new_with_rng(config, inputs::seeded(&number.to_le_bytes()))
}

pub fn check(case: &Case) -> Result<(), String> {
    machine::check(case, &case.target.clone().unwrap_or_default(), &case.evaluate()?)
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

pub fn programs_wanted() -> u64 {
    setting("TPUC_PROGRAMS", 100)
}

/// `TPUC_PROGRAMS` sets how many programs run, and `TPUC_FIRST_PROGRAM` the number of the first. Each failure is
/// shrunk and saved, until there are `TPUC_FAILURES` of them.
#[test]
fn the_machine_agrees_on_generated_programs() {
    agree_on(&cases(), "program");
}

pub fn agree_on(cases: &impl Strategy<Value = String>, kind: &str) {
    agree_on_some(cases, kind, programs_wanted());
}

/// `kind` goes into the names of the files that failures are saved in.
pub fn agree_on_some(cases: &impl Strategy<Value = String>, kind: &str, count: u64) {
    let first = setting("TPUC_FIRST_PROGRAM", 0);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("failures");
    let failure = |number: u64| {
        let test =
            |text: String| Case::parse(&text, "generated").and_then(|case| check(&case)).map_err(TestCaseError::fail);
        let (reason, text) = match runner(number).run(cases, test).err()? {
            TestError::Fail(reason, text) => (reason, text),
            TestError::Abort(reason) => panic!("{reason}"),
        };
        let path = folder.join(format!("{kind}_{number}.hlo"));
        let summary = reason.message().lines().next().unwrap_or_default().to_owned();
        std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, format!("// {summary}\n{text}"))).unwrap();
        Some(format!("{}: {reason}", path.display()))
    };
    let failures: Vec<String> =
        (first..first + count).filter_map(failure).take(setting("TPUC_FAILURES", 3) as usize).collect();
    assert!(failures.is_empty(), "move these to tests/generated/ to keep them:\n{}", failures.join("\n"));
}

#[test]
fn programs_that_once_failed_pass() {
    assert_all(&Case::all_in("generated"), check);
}

#[test]
fn generated_programs_are_valid_and_cover_every_opcode_and_type() {
    let (mut opcodes, mut types) = (BTreeSet::new(), BTreeSet::new());
    let for_one_device = (0..1500).map(|number| cases().new_tree(&mut runner(number)).unwrap().current());
    let for_slices = (0..100).map(|number| slices::cases().new_tree(&mut runner(number)).unwrap().current());
    let with_complex_numbers = (0..100).map(|number| complex::cases().new_tree(&mut runner(number)).unwrap().current());
    for text in for_one_device.chain(for_slices).chain(with_complex_numbers) {
        let module =
            parse(&text, "generated", &ParseOptions::default()).unwrap_or_else(|error| panic!("{error}\n{text}"));
        let printed = module.to_string();
        assert_eq!(parse(&printed, "printed", &ParseOptions::default()).unwrap().to_string(), printed);
        opcodes.extend(opcodes_in(&module).map(String::from));
        types.extend(module.outputs().into_iter().map(|shape| shape.element));
    }
    assert_eq!(opcodes, documented_opcodes());
    assert_eq!(types, ElementType::ALL.into());
}
