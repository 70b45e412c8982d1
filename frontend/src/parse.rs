//! HLO text to a verified module, in four layers: the `lexer`; an `adapter` that captures layouts, literals and
//! attribute values whole; a `grammar` that knows no attribute names; and typed `decode`-ing per opcode.

mod adapter;
mod attributes;
mod body;
mod build;
mod collective;
mod custom_call;
mod decode;
mod expand;
mod groups;
mod lexer;
mod literal;
mod refusals;
mod sharding;
mod sources;
mod syntax;
mod window;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all)]
    grammar,
    "/parse/grammar.rs"
);

use std::io::Read;

use tpuc_tensor::text::{self, TextError};

use crate::error::{ParseError, Parsed, Problem};
use crate::ir::Module;
use crate::{limits, verify};
use adapter::Tokens;
use lexer::Token;
pub use refusals::{EXPORT_RECIPE, HOW_TO_READ_MLIR, first_line_of_mlir};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ParseOptions {
    /// Gives each elided constant, `{...}`, made-up values instead of refusing it. The program can then be timed,
    /// but its results mean nothing.
    pub placeholder_constants: bool,
    /// Refuses any `sharding` that spreads the program over several devices, as whoever times it must. Without this,
    /// only a module that declares its mesh, as JAX's do, is refused: any other is read as one device's whole program.
    pub refuse_sharding: bool,
}

/// Parses and verifies HLO text. `file` is what messages call it.
pub fn parse(text: &str, file: &str, options: &ParseOptions) -> Result<Module, ParseError> {
    if text.len() >= limits::FILE_BYTES {
        return Err(ParseError::of_file(file, TextError::TooLarge { limit: limits::FILE_BYTES }.to_string(), None));
    }
    let text = text::normalize(text);
    parse_normalized(&text, file, options).map_err(|problem| ParseError::locate(problem, &text, file))
}

/// As [`parse`], from a file in any encoding that [`tpuc_tensor::text`] reads.
pub fn read(reader: impl Read, file: &str, options: &ParseOptions) -> Result<Module, ParseError> {
    let text = text::read(reader, limits::FILE_BYTES).map_err(|error| {
        let help = matches!(error, TextError::Binary { .. }).then_some(refusals::HOW_TO_EXPORT);
        ParseError::of_file(file, error.to_string(), help)
    })?;
    parse(&text, file, options)
}

fn parse_normalized<'t>(text: &'t str, file: &str, options: &ParseOptions) -> Parsed<'t, Module> {
    let syntax = grammar::ModuleParser::new()
        .parse(Tokens::new(text))
        .map_err(|error| refusals::not_hlo(text).unwrap_or_else(|| syntax_problem(error, text)))?;
    let module = build::module(syntax, text, file, options)?;
    verify::module(&module).map_err(|fault| {
        let line = text.split('\n').nth(fault.line as usize - 1).unwrap_or(text);
        Problem::new(line.trim(), fault.message)
    })?;
    Ok(module)
}

/// Parses the text of one attribute's value.
fn value(text: &str) -> Parsed<'_, syntax::Value<'_>> {
    grammar::ValueParser::new().parse(Tokens::of_value(text)).map_err(|error| syntax_problem(error, text))
}

fn syntax_problem<'t>(error: lalrpop_util::ParseError<usize, Token<'t>, Problem<'t>>, text: &'t str) -> Problem<'t> {
    use lalrpop_util::ParseError::*;
    let one_of = |expected: Vec<String>| expected.join(" or ").replace('"', "");
    match error {
        User { error } => error,
        UnrecognizedToken { token: (start, _, end), expected } if !expected.is_empty() => {
            let found = &text[start..end];
            Problem::new(found, format!("expected {}, but found `{found}`", one_of(expected)))
        }
        UnrecognizedToken { token: (start, _, end), .. } | ExtraToken { token: (start, _, end) } => {
            Problem::new(&text[start..end], format!("unexpected `{}`", &text[start..end]))
        }
        UnrecognizedEof { location, expected } => {
            Problem::new(&text[location..location], format!("the text ends too soon: expected {}", one_of(expected)))
        }
        InvalidToken { location } => Problem::new(&text[location..location], "unexpected text"),
    }
}
