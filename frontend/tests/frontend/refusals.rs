//! What is not supported is named, with its line and a way forward.

use tpuc_frontend::ir::Op;
use tpuc_frontend::{EXPORT_RECIPE, ParseOptions};

use crate::{assert_refused, entry};

#[test]
fn unsupported_features_are_named() {
    for (instruction, name, advice) in [
        ("f64[2] convert(x)", "f64", "jax_enable_x64"),
        ("c128[2] convert(x)", "c128", "jax_enable_x64"),
        ("f4e2m1fn[2] convert(x)", "type f4e2m1fn", "fp8"),
        ("s2[2] convert(x)", "s2", "s4"),
        ("f32[<=2] copy(x)", "dynamic shapes", "fixed sizes"),
        ("f32[?] copy(x)", "dynamic shapes", "fixed sizes"),
        ("f32[2] custom-call(x), custom_call_target=\"lapack_sgetrf\"", "lapack_sgetrf", "plain operations"),
        ("f32[2] infeed(x)", "infeed", "parameters and results"),
        ("f32[2] custom-call(x), custom_call_target=\"Qr\"", "Qr", "StableHLO"),
        ("f32[2,2] dot(x, x), algorithm=dot_f64_f64_f64", "dot_f64_f64_f64", "bf16"),
        ("f32[2] constant({...})", "{...}", "--placeholder-constants"),
    ] {
        let error = assert_refused(&entry(&format!("x = f32[2] parameter(0)\ny = {instruction}")), name);
        assert!(error.to_string().starts_with("test.hlo:3:") && error.to_string().contains(advice), "{error}");
    }
}

#[test]
fn other_formats_get_the_call_that_exports_hlo() {
    let mlir = "#loc1 = loc(\"x\")\nmodule @jit_f attributes {mhlo.num_partitions = 1 : i32} {\n}";
    for (text, words) in [(mlir, "StableHLO"), ("func.func @main() {\n}", "MLIR"), ("// nothing\n", "no HLO")] {
        assert!(assert_refused(text, words).to_string().contains(EXPORT_RECIPE));
    }
    let proto =
        tpuc_frontend::read(&b"\n\x05jit_f\x12\0\x1a"[..], "m.pb", &Default::default()).unwrap_err().to_string();
    assert!(proto.starts_with("m.pb: this is not a text file") && proto.contains(EXPORT_RECIPE), "{proto}");
}

#[test]
fn an_option_gives_elided_constants_varied_values() {
    let mut options = ParseOptions::default();
    options.placeholder_constants = true;
    let module = tpuc_frontend::parse(&entry("w = bf16[4,4] constant({...})"), "test.hlo", &options).unwrap();
    let Op::Constant(tensor) = &module.entry()[module.entry().root].op else { panic!("not a constant") };
    assert_ne!(tensor.f64_at(0), tensor.f64_at(1));
    assert_eq!(module.placeholder_constants, 1);
}

#[test]
fn a_program_for_several_devices_is_refused() {
    let annotated = |sharding: &str| {
        entry(&format!(
            "x = f32[8] parameter(0), sharding={{maximal device=0}}\ny = f32[8] copy(x), sharding={sharding}"
        ))
    };
    let with_mesh = |text: &str| format!("HloModule m, frontend_attributes={{xla.sdy.meshes={{}}}}\n{text}");
    let mut strict = ParseOptions::default();
    strict.refuse_sharding = true;
    for (sharding, words) in [
        ("{devices=[8]<=[8]}", "over 8 devices"),
        ("{devices=[2,2]0,1,2,3 last_tile_dim_replicate}", "over 4 devices"),
        ("{{replicated}, {devices=[1,2]<=[2]}}", "over 2 devices"),
        ("{mesh['x'=2,'y'=3], [{'x'}]}", "over 6 devices"),
        ("{maximal device=1}", "between devices 0 and 1"),
    ] {
        let text = annotated(sharding);
        assert_eq!(assert_refused(&with_mesh(&text), words).line(), Some(4));
        assert!(tpuc_frontend::parse(&text, "test.hlo", &strict).unwrap_err().message().contains(words));
        crate::module(&text);
    }
    for sharding in ["{replicated}", "{maximal device=0}", "{devices=[1]<=[1]}"] {
        crate::module(&with_mesh(&annotated(sharding)));
    }
    let shard = r#"x = f32[8] parameter(0)
        y = f32[2] custom-call(x), custom_call_target="xla.sdy.GlobalToLocalShape""#;
    assert_refused(&entry(shard), "f32[8] becomes f32[2]");
}

#[test]
fn malformed_expansions_and_ragged_dots_are_refused() {
    let ragged = "ragged-dot(x, w, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={1}";
    for (instruction, words) in [
        ("f32[4,2] copy-start(x)", "a tuple of three"),
        ("f32[4,2] negate-start(x)", "its operands and its result"),
        ("f32[4,2] copy-done(x)", "tuple"),
        ("f32[4,2] shuffle(x), dimensions={2}, mode=rotate, shifts={1}", "distinct dimensions"),
        ("f32[4,2] shuffle(x), dimensions={0}, mode=permute", "expected rotate"),
        ("pred[4,2] compare(x), direction=LT, order=WEAK", "takes 2 arrays"),
        ("u64[] custom-call(), custom_call_target=\"X64Combine\"", "takes 2 arrays"),
        ("s32[3] fma(sizes, sizes, sizes)", "not defined on s32"),
        (&format!("f32[4,5] {ragged}, lhs_ragged_dims={{0}}"), "rhs_group_dims"),
        (&format!("f32[4,5] {ragged}, lhs_ragged_dims={{2}}, rhs_group_dims={{0}}"), "out of range"),
        (&format!("f32[4,3] {ragged}, lhs_ragged_dims={{0}}, rhs_group_dims={{2}}"), "3 group sizes"),
        (&format!("f32[4,5] {ragged}, lhs_ragged_dims={{1}}, rhs_group_dims={{0}}"), "no groups"),
    ] {
        let operands = "x = f32[4,2] parameter(0)\nw = f32[3,2,5] parameter(1)\nsizes = s32[3] parameter(2)";
        assert_refused(&entry(&format!("{operands}\ny = {instruction}")), words);
    }
}
