//! The commands that turn one form of a program into another, or check it.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use super::arguments::{Asm, Compile, Compiler, Disasm};
use super::{check_outputs, print, tell, usage};
use crate::error::Result;
use crate::files::{STANDARD, Source, write_file};
use crate::text::counted;
use crate::{Error, Module, Options, ParseOptions, Program, Slice, Target};

impl Compiler {
    pub fn target(&self) -> Result<Target> {
        self.target.as_ref().map_or_else(|| Ok(Target::default()), Target::load)
    }

    pub fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        options.slice = self.slice()?;
        options.level = self.level.unwrap_or(options.level);
        options.matmul_precision = self.matmul_precision.unwrap_or(options.matmul_precision);
        options.disabled.clone_from(&self.disable);
        Ok(options)
    }

    fn slice(&self) -> Result<Option<Slice>> {
        if self.slice.is_none() && !self.twisted && self.broken_link.is_empty() && self.slices.is_none() {
            return Ok(None);
        }
        let shape = self.slice.as_deref().map(str::parse).transpose();
        let mut slice: Slice = shape.map_err(|error| usage(format!("--slice: {error}")))?.unwrap_or_default();
        let links: std::result::Result<_, _> = self.broken_link.iter().map(|link| link.parse()).collect();
        slice.broken_links = links.map_err(|error| usage(format!("--broken-link: {error}")))?;
        slice.is_twisted = self.twisted;
        slice.count = self.slices.unwrap_or(1);
        Ok(Some(slice))
    }
}

/// Refuses a program that is sharded over several devices, and has not been partitioned.
pub fn parse_refusing_sharding(source: &Source, placeholder_constants: bool) -> Result<Module> {
    let mut options = ParseOptions::default();
    options.placeholder_constants = placeholder_constants;
    options.refuse_sharding = true;
    parse_with(source, &options)
}

/// For a command that times nothing. It also takes an older dump's `sharding` annotations, with a warning.
pub fn parse_ignoring_sharding(source: &Source, placeholder_constants: bool) -> Result<Module> {
    parse_refusing_sharding(source, placeholder_constants).or_else(|_| {
        let mut options = ParseOptions::default();
        options.placeholder_constants = placeholder_constants;
        let module = parse_with(source, &options)?;
        let warning = "the sharding over several devices is ignored, so one core does the work of all";
        tell("warning", format!("{}: {warning}", source.name));
        Ok(module)
    })
}

fn parse_with(source: &Source, options: &ParseOptions) -> Result<Module> {
    if source.is_binary() || source.is_listing() {
        let help = "`run` and `verify` take binaries and listings; `disasm` and `asm` turn one into the other";
        return Err(Error::not_hlo(&source.name).help(help));
    }
    let module = Module::parse(&source.bytes, &source.name, options)?;
    if module.ir.placeholder_constants > 0 {
        let constants = counted(module.ir.placeholder_constants, "elided constant");
        tell("warning", format!("{}: values were made up for {constants}, so results mean nothing", source.name));
    }
    Ok(module)
}

/// Reads a binary or a listing.
pub fn load(source: &Source) -> Result<Program> {
    let read = if source.is_listing() { Program::assemble } else { Program::from_bytes };
    read(&source.bytes, &source.name)
}

pub fn compile(arguments: &Compile) -> Result<()> {
    let Compile { file, output, emit, kernel, compiler } = arguments;
    if kernel.is_some() && emit.as_deref() != Some("bundles") {
        return Err(usage("--kernel picks from a listing, so it needs --emit=bundles"));
    }
    let (target, options) = (compiler.target()?, compiler.options()?);
    let module = parse_ignoring_sharding(&Source::read(file)?, compiler.placeholder_constants)?;
    let default_output = if emit.is_some() { STANDARD.into() } else { binary_name(file) };
    let path = output.as_ref().unwrap_or(&default_output);
    check_outputs(&[file], &[path])?;
    match (emit, kernel) {
        (None, _) => write_binary(path, &module.compile(&target, &options)?)?,
        (_, Some(kernel)) => write_file(path, module.compile(&target, &options)?.kernel_listing(kernel)?.as_bytes())?,
        (Some(stage), None) => write_file(path, module.emit(stage, &target, &options)?.as_bytes())?,
    }
    if output.is_none() && emit.is_none() {
        tell("note", format!("wrote {}", path.display()));
    }
    Ok(())
}

fn binary_name(source: &Path) -> PathBuf {
    Path::new(source.file_name().filter(|name| *name != STANDARD).unwrap_or("out".as_ref())).with_extension("tpu")
}

fn write_binary(path: &Path, program: &Program) -> Result<()> {
    if path == STANDARD && io::stdout().is_terminal() {
        return Err(usage("a binary is not for a terminal; name a file with -o, or read it with --emit=bundles"));
    }
    write_file(path, &program.to_bytes())
}

pub fn asm(Asm { file, output }: &Asm) -> Result<()> {
    check_outputs(&[file], &[output])?;
    let source = Source::read(file)?;
    write_binary(output, &Program::assemble(&source.bytes, &source.name)?)
}

pub fn disasm(Disasm { file, output, kernel }: &Disasm) -> Result<()> {
    let output = output.as_deref().unwrap_or(STANDARD.as_ref());
    check_outputs(&[file], &[output])?;
    let program = load(&Source::read(file)?)?;
    let listing = kernel.as_ref().map_or_else(|| Ok(program.listing()), |kernel| program.kernel_listing(kernel))?;
    write_file(output, listing.as_bytes())
}

pub fn verify(file: &Path) -> Result<()> {
    let source = Source::read(file)?;
    print(format!("{}: {}\n", source.name, load(&source)?.verify()?))
}
