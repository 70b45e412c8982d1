//! The roofs are bounds: no program goes above one, and each means something for the programs that it limits.

use tpuc::{ErrorKind, Level, Module, Options, Report, RunOptions, Target};

use crate::timed;

#[test]
fn int8_products_alone_are_priced_at_the_int8_peak() {
    let report = timed(
        "ENTRY e { x = s8[2048,2048] parameter(0)  w = s8[2048,2048] parameter(1)  v = bf16[2048,128] parameter(2)
           h = s32[2048,2048] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
           narrow = bf16[2048,2048] convert(h)
           ROOT y = bf16[2048,128] dot(narrow, v), lhs_contracting_dims={1}, rhs_contracting_dims={0} }",
    );
    let (int8, bf16) = (2.0 * 2048.0 * 2048.0 * 2048.0, 2.0 * 2048.0 * 2048.0 * 128.0);
    assert_eq!(report.roofs.mxu, (int8 / 2.0 + bf16) / report.peak_flops_per_cycle as f64);
}

#[test]
fn a_long_chain_of_arithmetic_is_bound_by_the_vector_unit() {
    let step = |at: usize| {
        format!("m{at} = f32[2048,1024] multiply(x{at}, x0)  x{} = f32[2048,1024] add(m{at}, x0)\n", at + 1)
    };
    let chain: String = (0..60).map(step).collect();
    let report = timed(&format!("ENTRY e {{ x0 = f32[2048,1024] parameter(0)\n{chain} }}"));
    assert_eq!(report.total.useful_vector_operations, 120 * 2048 * 1024);
    assert_eq!(report.roofline_cycles, (120 * 2048 * 1024 / report.peak_vector_operations_per_cycle) as f64);
    assert!(report.roofline_share > 0.7, "{}", report.roofline_share);
}

#[test]
fn work_on_a_broadcast_or_for_a_slice_counts_the_elements_that_differ_and_are_used() {
    let report = timed(
        "ENTRY e { x = f32[256] parameter(0)  y = f32[64,256] parameter(1)
           wide = f32[64,256] broadcast(x), dimensions={1}
           grown = f32[64,256] exponential(wide)
           sum = f32[64,256] add(grown, y)
           ROOT some = f32[8,256] slice(sum), slice={[0:8], [0:256]} }",
    );
    assert_eq!(report.total.useful_vector_operations, 256 + 8 * 256);
}

#[test]
fn a_sort_counts_once_though_it_runs_as_a_loop() {
    let report =
        timed("ENTRY e { x = s32[8,4096] parameter(0)  ROOT y = s32[8,4096] sort(x), dimensions={1}, to_apply=less }");
    assert!(report.steps.iter().any(|step| step.runs > 1));
    assert_eq!(report.total.useful_vector_operations, 8 * 4096 * (12 - 2));
}

/// Each count against what the machine did of the same kind, which is stricter than against the cycles.
fn assert_within_bounds(report: &Report, name: &str) {
    let total = &report.total;
    let issued = total.vector_use * total.cycles as f64 * report.peak_vector_operations_per_cycle as f64;
    // The scalar unit does the arithmetic on scalars.
    let scalar_slots = 2.0 * total.bundles as f64;
    assert!(total.useful_vector_operations as f64 <= issued + scalar_slots, "{name}: vector operations");
    assert!(report.least_hbm_bytes <= total.hbm_read_bytes + total.hbm_write_bytes, "{name}: traffic");
    assert!(report.roofline_share <= 1.0, "{name}: {} of the roofline", report.roofline_share);
}

#[test]
fn no_program_of_the_project_beats_its_roofline() {
    let mut count = 0;
    for folder in ["examples/benchmark", "tests/opcodes", "tests/compiler/small", "tests/compiler/attention"] {
        let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        for path in paths.filter(|path| path.extension().is_some_and(|end| end == "hlo")) {
            let name = path.display().to_string();
            let module = Module::parse(std::fs::read(&path).unwrap(), &name, &Default::default()).unwrap();
            for (target, level) in [("v3", Level::O2), ("v6e", Level::O2), ("v5e", Level::O0)] {
                let mut options = Options::default();
                options.level = level;
                let program = module.compile(&Target::load(target).unwrap(), &options).unwrap();
                match program.time(&RunOptions::default(), &mut ()) {
                    Ok(report) => assert_within_bounds(&report, &format!("{name} on {target}")),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::NeedsInputs, "{error}"),
                }
            }
            count += 1;
        }
    }
    assert!(count > 80, "{count}");
}
