//! `--check`: its tolerances, and the instruction that it blames for a mismatch or a NaN.

use crate::support::{Folder, assert_holds};

/// An f32 dot, which one bf16 pass rounds, among exact operations and within a call within a loop.
const NESTED_DOT: &str = r#"HloModule nested
layer {
  a = f32[64,64] parameter(0)
  flipped = f32[64,64] negate(a)
  product = f32[64,64] dot(flipped, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}, metadata={source_file="model.py" source_line=12}
  ROOT doubled = f32[64,64] add(product, product)
}
test {
  state = (s32[], f32[64,64]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  two = s32[] constant(2)
  ROOT more = pred[] compare(i, two), direction=LT
}
body {
  state = (s32[], f32[64,64]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  one = s32[] constant(1)
  next = s32[] add(i, one)
  x = f32[64,64] get-tuple-element(state), index=1
  y = f32[64,64] call(x), to_apply=layer
  ROOT updated = (s32[], f32[64,64]) tuple(next, y)
}
ENTRY main {
  x = f32[64,64] parameter(0)
  negated = f32[64,64] negate(x)
  zero = s32[] constant(0)
  start = (s32[], f32[64,64]) tuple(zero, negated)
  end = (s32[], f32[64,64]) while(start), condition=test, body=body
  y = f32[64,64] get-tuple-element(end), index=1
  size = f32[64,64] abs(y)
  ROOT both = (f32[64,64], f32[64,64]) tuple(negated, size)
}"#;

#[test]
fn right_results_pass_at_each_precision() {
    let folder = Folder::new();
    folder.write("nested.hlo", NESTED_DOT);
    for (precision, tolerance) in [("default", "1.0e-1"), ("high", "1.0e-3"), ("highest", "2.0e-4")] {
        let summary =
            folder.succeeds(&format!("run nested.hlo --random-inputs --check --matmul-precision={precision}"));
        assert_holds(&summary, &["agrees with the evaluator", &format!("tolerance {tolerance}")]);
    }
}

#[test]
fn the_first_instruction_to_diverge_is_named_with_its_kernel() {
    let folder = Folder::new();
    folder.write("nested.hlo", NESTED_DOT);
    let parts = ["result 1 differs", "`product` (dot, line 5, from model.py:12), in ", "kernel"];
    for level in 0..=2 {
        folder.exits(
            &format!("run nested.hlo -O{level} --random-inputs --check --tolerance 1e-5 --outputs out"),
            1,
            &parts,
        );
    }
    assert!(!folder.path("out").exists());
}

#[test]
fn the_first_nan_is_named() {
    let folder = Folder::new();
    let hlo = "HloModule nan
    ENTRY main {
      x = f32[3] parameter(0)
      negated = f32[3] negate(x)
      root = f32[3] sqrt(negated)
      grown = f32[3] exponential(root)
      ROOT sum = f32[3] add(grown, x)
    }";
    folder.write("nan.hlo", hlo);
    folder.exits("run nan.hlo --random-inputs --check", 0, &["holds NaN", "`root` (sqrt, line 5), in kernel"]);
    folder.write_vectors("in", &[&[-1.0, f32::NAN, -2.0]]);
    folder.exits("run nan.hlo --inputs in --check", 0, &["`x` (parameter, line 3)"]);
}

#[test]
fn an_infinite_part_of_a_complex_number_equals_itself() {
    let folder = Folder::new();
    let text = "ENTRY main {
        x = f32[64] parameter(0)
        infinity = f32[] constant(inf)
        real = f32[64] broadcast(infinity), dimensions={}
        imaginary = f32[64] sine(x)
        ROOT both = c64[64] complex(real, imaginary)
    }";
    folder.write("infinite.hlo", text);
    assert_holds(&folder.succeeds("run infinite.hlo --random-inputs --check"), &["agrees with the evaluator"]);
}
