//! What tpuc does not support. Each refusal names the thing and a way forward.

use logos::Logos;

use super::lexer::Token;
use crate::error::{Parsed, Problem};

macro_rules! export_recipe {
    () => {
        r#"jax.jit(f, keep_unused=True).trace(*args).lower(lowering_platforms=("tpu",)).as_text("hlo", debug_info=True)"#
    };
}

/// The Python expression that gives the HLO text of the JAX function `f`, as a TPU would get it.
pub const EXPORT_RECIPE: &str = export_recipe!();
pub const HOW_TO_EXPORT: &str = concat!("export HLO text from JAX with `", export_recipe!(), "`");
pub const HOW_TO_READ_MLIR: &str = concat!(
    "the `tpuc` command of the Python package reads StableHLO, with the help of JAX: `pip install './python[jax]'` in tpuc's \
     checkout installs it. Or export HLO text from JAX with `",
    export_recipe!(),
    "`"
);
const PARTITION_FIRST: &str = "tpuc takes the program of one device, with its collectives written out. XLA's partitioner \
                               makes that: run the sharded function with XLA_FLAGS=--xla_dump_to=DIR, and take the module \
                               after its pass `spmd-partitioning`, which --xla_dump_hlo_pass_re=spmd dumps";
const NO_HOST: &str = "pass data as parameters and results. A function with `jax.debug.print` or another callback needs \
                       Python while it runs: use `tpuc.jit`, or JAX_PLATFORMS=tpuc";
const STATIC_SHAPES: &str = "export with fixed sizes, and pad or mask the data that is shorter";

/// Passes an opcode on, unless it is one of XLA's that tpuc knowingly leaves out.
pub fn check_opcode(opcode: &str) -> Parsed<'_, &str> {
    let help = match opcode {
        "infeed" | "outfeed" | "send" | "send-done" | "recv" | "recv-done" => NO_HOST,
        "set-dimension-size" | "dynamic-reshape" => STATIC_SHAPES,
        "rng" | "rng-get-and-update-state" => "pass a key as a parameter, and draw from it with `jax.random`",
        "stochastic-convert" => "add the noise yourself, and then convert",
        "scaled-dot" | "dot-general" => "apply the scales or the sparsity yourself, and use a plain dot",
        _ => return Ok(opcode),
    };
    Err(Problem::new(opcode, format!("the opcode `{opcode}` is not supported")).help(help))
}

pub fn element_type(name: &str) -> Problem<'_> {
    let (what, help) = match name {
        "f64" => ("the type f64".into(), "TPUs have no f64: use f32, by exporting with `jax_enable_x64` off"),
        "c128" => ("the type c128".into(), "TPUs have no f64: use c64, by exporting with `jax_enable_x64` off"),
        "s1" | "s2" | "u1" | "u2" => (format!("the type {name}"), "use s4 or u4"),
        _ if name.starts_with("f4e") || name.starts_with("f6e") => {
            (format!("the type {name}"), "use fp8, or s4 with a scale")
        }
        _ => {
            let known = "the types are pred, s4 to s64, u4 to u64, fp8 such as f8e4m3fn, f16, bf16, f32 and c64";
            return Problem::new(name, format!("unknown element type `{name}`")).help(known);
        }
    };
    Problem::new(name, format!("{what} is not supported")).help(help)
}

pub fn dynamic_shape(at: &str) -> Problem<'_> {
    Problem::new(at, "dynamic shapes are not supported").help(STATIC_SHAPES)
}

pub fn custom_call(target: &str) -> Problem<'_> {
    let problem = Problem::new(target, format!("the custom-call target {target} is not supported"));
    if ["Qr", "ProductOfElementaryHouseholderReflectors", "Eigh"].contains(&target.trim_matches('"')) {
        return problem.help(
            "XLA's own passes write this one out, and the Python package runs them: give it the program as StableHLO, or \
             use `tpuc.jit` or JAX_PLATFORMS=tpuc",
        );
    }
    problem.help(
        "a custom call runs code from outside the module (a library routine, a GPU kernel, a callback): write \
         that step with plain operations, or compute it outside and pass the result in",
    )
}

pub fn sharded<'t>(at: &'t str, how: &str) -> Problem<'t> {
    Problem::new(at, format!("the program is sharded {how}, and has not been partitioned")).help(PARTITION_FIRST)
}

pub fn elided_constant<'t>(at: &'t str, name: &str) -> Problem<'t> {
    Problem::new(at, format!("the value of the constant `{name}` was left out of the text, as {{...}}")).help(concat!(
        "export again with `",
        export_recipe!(),
        "`, or dump with `--xla_dump_large_constants=true`; to time the program with made-up values, pass \
         --placeholder-constants",
    ))
}

/// Says what a text that failed to parse is instead of HLO, where that is plain.
pub fn not_hlo(text: &str) -> Option<Problem<'_>> {
    if Token::lexer(text).next().is_none() {
        return Some(Problem::new(&text[..0], "there is no HLO in this file").help(HOW_TO_EXPORT));
    }
    Some(
        Problem::new(first_line_of_mlir(text)?, "this is StableHLO or other MLIR text, not HLO").help(HOW_TO_READ_MLIR),
    )
}

pub fn first_line_of_mlir(text: &str) -> Option<&str> {
    if Token::lexer(text).next() == Some(Ok(Token::HloModule)) {
        return None;
    }
    let starts_mlir = ["module @", "module {", "module attributes", "func.func ", "\"builtin.module\"", "#loc"];
    let is_mlir = |line: &&str| starts_mlir.iter().any(|start| line.starts_with(start));
    text.lines().map(str::trim).find(is_mlir)
}
