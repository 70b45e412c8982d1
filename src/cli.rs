//! The command line.

mod arguments;
mod execute;
mod progress;
mod translate;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use arguments::{Arguments, Command};
use clap::{CommandFactory, Parser};

use crate::error::Result;
use crate::files::{Outputs, STANDARD, replaceable, write_file};
use crate::text::targets_table;
use crate::{Error, ErrorKind, Target};

/// Runs the `tpuc` command with these arguments, the first being the program's name, and gives its exit status.
pub fn command_line(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let command = match Arguments::try_parse_from(with_implied_command(arguments.into_iter().collect())) {
        Ok(arguments) => arguments.command,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    let Err(error) = dispatch(command) else { return 0 };
    tell("error", &error);
    exit_status(error.kind())
}

fn exit_status(kind: ErrorKind) -> u8 {
    match kind {
        ErrorKind::Input | ErrorKind::NeedsInputs | ErrorKind::Mismatch | ErrorKind::Cancelled => 1,
        ErrorKind::Usage => 2,
        ErrorKind::Fault => 3,
        // `EX_SOFTWARE`, of sysexits.h.
        ErrorKind::Internal => 70,
    }
}

/// Makes `tpuc FILE` short for `tpuc compile FILE`. A bare word that names no file is left to be a mistyped command.
fn with_implied_command(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if let Some(first) = arguments.get(1) {
        let word = first.to_string_lossy();
        let is_command = ["help", "-h", "--help", "-V", "--version"].contains(&&*word)
            || <Command as clap::Subcommand>::has_subcommand(&word);
        if !is_command && (word.contains(['-', '.', '/', '\\']) || Path::new(first).is_file()) {
            arguments.insert(1, "compile".into());
        }
    }
    arguments
}

fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Compile(arguments) => translate::compile(&arguments),
        Command::Run(arguments) => execute::run(&arguments),
        Command::Eval(arguments) => execute::eval(&arguments),
        Command::Asm(arguments) => translate::asm(&arguments),
        Command::Disasm(arguments) => translate::disasm(&arguments),
        Command::Verify { file } => translate::verify(&file),
        Command::Targets { name: Some(name) } => print(Target::load(name)?.to_toml()),
        Command::Targets { name: None } => print(targets_table(&Target::builtins())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tpuc", &mut script);
            print(script)
        }
    }
}

/// Unlike `print!`, does not panic at a closed pipe or a full disk.
fn print(text: impl AsRef<[u8]>) -> Result<()> {
    write_file(STANDARD, text.as_ref())
}

/// Writes to standard error, whose failure could be reported nowhere.
fn tell(level: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{level}: {message}");
}

fn usage(message: impl Display) -> Error {
    Error::new(ErrorKind::Usage, message)
}

/// Refuses, before any work is done, outputs that cannot be written or that would replace an input or each other.
fn check_outputs(inputs: &[&Path], outputs: &[&Path]) -> Result<()> {
    // The regular file that a path names or will name. A stream has none.
    let identity = |path: &Path| match path.canonicalize() {
        Ok(found) => found.is_file().then_some(found),
        Err(_) => replaceable(path).ok().flatten(),
    };
    for (index, &output) in outputs.iter().enumerate() {
        let replaces = |others: &[&Path]| {
            identity(output).is_some() && others.iter().any(|other| identity(other) == identity(output))
        };
        let earlier = &outputs[..index];
        if output.exists() && replaces(inputs) {
            return Err(usage("this is an input, and the output would replace it").in_file(output.display()));
        } else if replaces(earlier) || (output == STANDARD && earlier.contains(&output)) {
            return Err(usage("two outputs would go to this one file").in_file(output.display()));
        }
        Outputs::probe(output)?;
    }
    Ok(())
}
