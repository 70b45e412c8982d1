//! Programs at the compiler's limits compile, on a test's small stack, and those beyond them are refused.

use tpuc_compiler::{Options, compile};
use tpuc_frontend::limits::CALL_DEPTH;
use tpuc_frontend::{ParseOptions, parse};
use tpuc_isa::Target;

use crate::case::Case;
use crate::machine;

fn assert_agrees(text: &str) {
    let case = Case::parse(text, "limits").unwrap();
    let program = compile(&case.module, &Target::default(), &Options::default()).unwrap();
    case.compare(&machine::run(&case, program, None).unwrap().0, &case.evaluate().unwrap()).unwrap();
}

#[test]
fn a_chain_of_200_000_instructions_compiles() {
    let step = |at: usize| format!("x{} = s32[4] {}(x{at}, any)\n", at + 1, ["add", "xor"][at % 2]);
    let chain: String = (0..200_000).map(step).collect();
    assert_agrees(&format!("ENTRY main {{ any = s32[4] parameter(0) x0 = s32[4] multiply(any, any)\n{chain} }}"));
}

/// Computations of an s32 that each use the one before, as `@F`, to the deepest that is accepted.
fn nested(instruction: &str) -> String {
    let level = |level: usize| {
        let instruction = instruction.replace("@F", &format!("f{level}"));
        format!("f{} {{ whole = s32[] parameter(0) {instruction} }}\n", level + 1)
    };
    format!(
        "is_odd {{ x = s32[] parameter(0) one = s32[] constant(1) bit = s32[] and(x, one) odd = pred[] convert(bit) }}
        is_even {{ x = s32[] parameter(0) y = s32[] not(x) one = s32[] constant(1) bit = s32[] and(y, one)
            even = pred[] convert(bit) }}
        f0 {{ x = s32[] parameter(0) y = s32[] not(x) }}\n{}",
        (0..CALL_DEPTH).map(level).collect::<String>()
    )
}

#[test]
fn the_deepest_nesting_compiles() {
    assert_agrees(&nested("y = s32[] call(whole), to_apply=@F"));
    assert_agrees(&nested("y = s32[] conditional(whole, whole, whole), branch_computations={f0, @F}"));
    for condition in ["is_odd", "is_even"] {
        assert_agrees(&nested(&format!("y = s32[] while(whole), condition={condition}, body=@F")));
    }
}

fn assert_refused(instructions: &str, words: &[&str]) {
    let mut options = ParseOptions::default();
    options.placeholder_constants = true;
    let text = format!("sum {{ a = s32[] parameter(0) b = s32[] parameter(1) sum = s32[] add(a, b) }}\n{instructions}");
    let module = parse(&text, "large.hlo", &options).unwrap();
    let message =
        compile(&module, &Target::default(), &Options::default()).map(drop).expect_err("a refusal").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[test]
fn a_program_too_large_for_hbm_gets_the_amount_and_its_largest_buffers() {
    let text = "ENTRY main { weights = f32[65536,49152] parameter(0) y = f32[65536,49152] negate(weights) }";
    assert_refused(text, &["too large", "needs 24.00 GiB", "v3 has 16.00 GiB", "12.00 GiB  parameter weights"]);
}

#[test]
fn a_dimension_that_is_counted_must_fit_an_index() {
    let text = "ENTRY main { x = s64[4294967297] iota(), iota_dimension=0
        first = s64[4] slice(x), slice={[0:4]} }";
    assert_refused(text, &["large.hlo:2: x is too large", "positions have 32 bits"]);
}

#[test]
fn a_vast_dilation_is_refused() {
    let text = "ENTRY main { x = f32[1,2,1] parameter(0) w = f32[1,1,1] parameter(1)
        y = f32[1,10000000001,1] convolution(x, w), window={size=1 lhs_dilate=10000000000}, dim_labels=b0f_0io->b0f }";
    assert_refused(text, &["too large"]);
}

#[test]
fn constants_are_bounded_with_their_padding() {
    // It takes 330 MiB, but each row of 129 is padded to 256.
    assert_refused("ENTRY main { x = s32[5200,129,129] constant({...}) }", &["constants are too large"]);
}

#[test]
fn the_lowered_program_is_bounded() {
    let chain: String = (0..5000).map(|at| format!("x{} = s64[4] power(x{at}, x0)\n", at + 1)).collect();
    assert_refused(&format!("ENTRY main {{ x0 = s64[4] parameter(0)\n{chain} }}"), &["too large", "operations"]);
}
