//! Tests of the frontend alone. What each opcode computes is tested by the root package, on `tests/opcodes/`.

mod collectives;
mod evaluator;
mod limits;
mod refusals;
mod syntax;
mod verifier;

use tpuc_frontend::{Module, ParseError, ParseOptions};

fn parse(text: &str) -> Result<Module, ParseError> {
    tpuc_frontend::parse(text, "test.hlo", &ParseOptions::default())
}

fn module(text: &str) -> Module {
    parse(text).unwrap_or_else(|error| panic!("{error}"))
}

/// A module of these instructions, the first of them on line 2.
fn entry(instructions: &str) -> String {
    format!("ENTRY main {{\n{instructions}\n}}")
}

#[track_caller]
fn assert_refused(text: &str, words: &str) -> ParseError {
    let Err(error) = parse(text) else { panic!("accepted, but expected `{words}`:\n{text}") };
    assert!(error.message().contains(words), "expected `{words}` in:\n{error}");
    error
}
