//! Text to a program, in two passes: labels, then all the rest.

use std::collections::HashMap;

use super::cursor::{Cursor, Result, excerpt, integer};
use super::directives::Builder;
use super::syntax::{is_label, parse_instruction};
use crate::validate::check_room;
use crate::{Bundle, Note, Program};

/// Why a listing does not assemble.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
#[non_exhaustive]
pub struct AssemblyError {
    /// Counted from 1. A fault of the program as a whole is put on the last line.
    pub line: usize,
    pub message: String,
}

/// Assembles a listing into a [validated](Program::validate) program.
///
/// ```
/// let program = tpuc_isa::assemble("{ s1 = smov 7 ;; v0 = viota.lane }\n{ halt }")?;
/// assert_eq!(program.code.len(), 2);
/// # Ok::<(), tpuc_isa::AssemblyError>(())
/// ```
pub fn assemble(text: &str) -> std::result::Result<Program, AssemblyError> {
    let at = |line| move |message| AssemblyError { line, message };
    let mut labels = HashMap::new();
    let mut bundle_lines = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let mut cursor = Cursor::new(line);
        while let Some(label) = take_label(&mut cursor).map_err(at(number))? {
            if labels.insert(label, bundle_lines.len() as u32).is_some() {
                return Err(at(number)(format!("the label `{}` is defined twice", excerpt(label))));
            }
        }
        if !matches!(cursor.peek(), None | Some('.')) {
            bundle_lines.push(number);
        }
    }
    let most_instructions = bundle_lines.len() + text.matches(";;").count();
    check_room(bundle_lines.len(), most_instructions)
        .map_err(|invalid| at(bundle_lines.last().copied().unwrap_or(1))(invalid.message))?;

    let mut builder = Builder::default();
    let mut last_line = 1;
    for (number, line) in (1..).zip(text.lines()) {
        read_line(Cursor::new(line), &mut builder, &labels).map_err(at(number))?;
        last_line = number;
    }
    let program = builder.finish().map_err(at(last_line))?;
    program.validate().map_err(|invalid| {
        at(invalid.address.map_or(last_line, |address| bundle_lines[address as usize]))(invalid.message)
    })?;
    Ok(program)
}

fn take_label<'a>(cursor: &mut Cursor<'a>) -> Result<Option<&'a str>> {
    let mut after = *cursor;
    match after.word().filter(|_| after.eat(":")) {
        Some(word) if !is_label(word) => {
            Err(format!("`{}` cannot be a label: it reads as a number, a register or a flag", excerpt(word)))
        }
        Some(word) => {
            *cursor = after;
            Ok(Some(word))
        }
        None => Ok(None),
    }
}

fn read_line(mut cursor: Cursor, builder: &mut Builder, labels: &HashMap<&str, u32>) -> Result<()> {
    while take_label(&mut cursor)?.is_some() {}
    match cursor.peek() {
        None => {}
        Some('.') => builder.directive(&mut cursor)?,
        Some(_) => read_bundle(&mut cursor, &mut builder.program, labels)?,
    }
    cursor.finish()
}

fn read_bundle(cursor: &mut Cursor, program: &mut Program, labels: &HashMap<&str, u32>) -> Result<()> {
    // The address before a bundle is for the reader, so that lines can be added without renumbering.
    if cursor.peek() != Some('{') {
        cursor.parsed("a bundle in braces, a label or a directive", integer)?;
    }
    cursor.expect("{")?;
    let address = program.code.len() as u32;
    let mut instructions = Vec::new();
    let mut more = cursor.peek() != Some('}');
    while more {
        instructions.extend(parse_instruction(cursor, address, labels)?);
        more = cursor.eat(";;");
    }
    if !cursor.eat("}") {
        return Err(cursor.expected("`;;` or `}`"));
    }
    program.code.push(Bundle::new(instructions).map_err(|error| error.to_string())?);
    while cursor.peek() == Some('"') {
        program.notes.push(Note { address, text: cursor.text()? });
    }
    Ok(())
}
