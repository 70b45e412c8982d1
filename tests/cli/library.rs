//! What only the Rust interface can be asked.

use std::ops::ControlFlow;

use tpuc::{
    CheckOptions, ErrorKind, Module, Observer, Options, ParseOptions, Program, RunOptions, Shape, Target, Tensor,
};

use crate::support::{ADD, ENDLESS, assert_holds};

fn compiled(hlo: &str) -> (Module, Program) {
    let module = Module::parse(hlo, "test.hlo", &ParseOptions::default()).unwrap();
    let program = module.compile(&Target::default(), &Options::default()).unwrap();
    (module, program)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, tpuc::Error>, parts: &[&str]) {
    assert_holds(&outcome.unwrap_err().to_string(), parts);
}

#[test]
fn a_tensor_that_cannot_be_is_refused() {
    assert_refused(Shape::new("f64", [2]), &["f64", "bf16"]);
    assert_refused(Tensor::from_values(Shape::new("s8", [2, 3]).unwrap(), &[1.0]), &["s8[2,3]", "6 elements"]);
    assert_refused(Tensor::from_values(Shape::new("c64", [1 << 63]).unwrap(), &[]), &["0 were given"]);
    assert_refused(Tensor::zeros(Shape::new("f32", [usize::MAX, 2]).unwrap()), &["too large"]);
}

#[test]
fn a_variant_of_a_target_is_checked() {
    let wide = Target::default().variant("wide", [("mxus", 4.0)]).unwrap();
    assert_holds(&wide.to_toml(), &["\"wide\"", "mxus = 4"]);
    assert_refused(wide.variant("none", [("mxus", 0.0)]), &["`mxus`", "from 1"]);
    assert_refused(wide.variant("odd", [("mxu_size", 200.0)]), &["128 or 256"]);
}

#[test]
fn a_binary_is_not_taken_for_hlo() {
    let binary = compiled(ADD).1.to_bytes();
    assert_refused(Module::parse(binary, "add.tpu", &ParseOptions::default()), &["add.tpu", "compiled program"]);
}

#[test]
fn a_tolerance_that_would_pass_anything_is_refused() {
    let (module, program) = compiled(ADD);
    let inputs = tpuc::random_inputs(&module.parameters(), 0).unwrap();
    let mut options = CheckOptions::default();
    options.tolerance = Some(f64::NAN);
    assert_refused(module.check(&program, &inputs, &inputs[..1], &options), &["tolerance", "NaN"]);
}

#[test]
fn an_observer_can_end_a_run() {
    struct Impatient;
    impl Observer for Impatient {
        fn progress(&mut self, cycles: u64) -> ControlFlow<()> {
            if cycles > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        }
    }
    let (module, program) = compiled(ENDLESS);
    let mut device = program.load().unwrap();
    device.write_all(&tpuc::random_inputs(&module.parameters(), 0).unwrap()).unwrap();
    assert_eq!(device.run(&RunOptions::default(), &mut Impatient).unwrap_err().kind(), ErrorKind::Cancelled);
}
