//! The commands that run a program: on the simulator, or on the evaluator.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tpuc_tensor::RandomInput;
use tpuc_tensor::files::{InputError, read_inputs, read_some_inputs, write_safetensors};

use super::arguments::{Compiler, Eval, Reports, Run, Tensors};
use super::progress::ProgressBar;
use super::translate::{load, parse_ignoring_sharding, parse_refusing_sharding};
use super::{check_outputs, print, tell, usage};
use crate::error::Result;
use crate::files::{Outputs, STANDARD, Source, is_standard_output};
use crate::tensor::{inner, inner_parameters, wrapped};
use crate::text::{self, plain};
use crate::{CheckOptions, Error, ErrorKind, EvalOptions, Module, Program, Report, RunOptions, Shape, Tensor};

/// An input of no more elements takes next to no time to draw at random.
const FEW_ELEMENTS: usize = 1 << 16;

pub fn run(arguments: &Run) -> Result<()> {
    let Run { file, tensors, reports, .. } = arguments;
    let paths = tensors.check_files(file, &[&reports.report, &reports.trace, &reports.html])?;
    let (module, program) = program_to_run(arguments)?;
    let mut options = CheckOptions { compile: arguments.compiler.options()?, ..CheckOptions::default() };
    options.tolerance = arguments.tolerance;
    options.run.max_cycles = arguments.max_cycles;
    options.run.dma_jitter = arguments.dma_jitter;
    options.run.every_core = arguments.every_core;
    options.run.portable = arguments.portable;

    let (report, results, verdict) = if arguments.timing_only {
        (time(&program, tensors, &options.run)?, Vec::new(), String::new())
    } else {
        let inputs = tensors.read(&program.parameters(), |seed| program.random_inputs(seed))?;
        let mut device = program.load()?;
        device.write_all(&inputs)?;
        // Unless they are to be checked, the inputs are freed here, before the run.
        let checked = module.filter(|_| arguments.check).map(|module| (module, inputs));
        let report = device.run(&options.run, &mut ProgressBar::of_full_run(&program, &options.run))?;
        let results = device.results()?;
        drop(device);
        let verdict = checked.map(|(module, inputs)| check(&module, &program, &inputs, &results, &options));
        (report, results, verdict.transpose()?.unwrap_or_default())
    };

    let mut outputs = tensors.write(&results)?;
    reports.write(&mut outputs, &program, &report)?;
    let profile = reports.profile_table(&report).map(|table| format!("\n{table}")).unwrap_or_default();
    show(&paths, &[text::results(&results), crate::summary(&report), verdict, profile].concat())?;
    outputs.commit()
}

pub fn eval(arguments: &Eval) -> Result<()> {
    let Eval { file, tensors, .. } = arguments;
    let paths = tensors.check_files(file, &[])?;
    let module = parse_ignoring_sharding(&Source::read(file)?, arguments.placeholder_constants)?;
    let mut options = EvalOptions::default();
    options.max_trips = arguments.max_trips;
    let inputs = tensors.read(&module.parameters(), |seed| module.random_inputs(seed))?;
    let results = module.evaluate(&inputs, &options)?;
    let outputs = tensors.write(&results)?;
    show(&paths, &text::results(&results))?;
    outputs.commit()
}

/// The program, and its module if it was given as HLO.
fn program_to_run(Run { file, compiler, check, .. }: &Run) -> Result<(Option<Module>, Program)> {
    let (target, source) = (compiler.target()?, Source::read(file)?);
    if !source.is_binary() && !source.is_listing() {
        // A binary whose first bytes are damaged would otherwise get advice on exporting HLO.
        let is_damaged =
            file.extension().is_some_and(|end| end == "tpu") && tpuc_tensor::text::decode(&source.bytes).is_err();
        if !is_damaged {
            let module = parse_refusing_sharding(&source, compiler.placeholder_constants)?;
            let program = module.compile(&target, &compiler.options()?)?;
            return Ok((Some(module), program));
        }
    }
    let program = load(&source)?;
    let problem = if *check {
        "--check needs the HLO text, for the evaluator".to_owned()
    } else if compiler.target.is_some() && target != program.target() {
        format!("it was compiled for {}, so another --target needs the HLO text", plain(program.target().name()))
    } else if *compiler != (Compiler { target: compiler.target.clone(), ..Compiler::default() }) {
        "it is compiled already, so the compiler's options need the HLO text".to_owned()
    } else {
        return Ok((None, program));
    };
    Err(usage(problem).in_file(&source.name))
}

fn time(program: &Program, tensors: &Tensors, options: &RunOptions) -> Result<Report> {
    let time_with =
        |inputs: &[Option<Tensor>]| program.time_with(inputs, options, &mut ProgressBar::of_unknown_length());
    if !tensors.random_inputs {
        return time_with(&tensors.read_some(&program.parameters())?).map_err(|error| match error.kind() {
            ErrorKind::NeedsInputs => {
                error.help("give the inputs that it depends on with --inputs FILE..., or pass --random-inputs")
            }
            _ => error,
        });
    }
    // Drawing a large model's weights takes far longer than timing it, so they are drawn only if they turn out to
    // matter.
    let seed = tensors.seed.unwrap_or(0);
    let is_cheap = |input: &RandomInput| input.index_limit.is_some() || input.shape.element_count() <= FEW_ELEMENTS;
    match time_with(&program.some_random_inputs(seed, is_cheap)?) {
        Ok(report) if report.made_up_indices.is_empty() => Ok(report),
        Err(error) if error.kind() != ErrorKind::NeedsInputs => Err(error),
        _ => time_with(&program.some_random_inputs(seed, |_| true)?),
    }
}

fn check(
    module: &Module,
    program: &Program,
    inputs: &[Tensor],
    results: &[Tensor],
    options: &CheckOptions,
) -> Result<String> {
    let check = module.check(program, inputs, results, options)?;
    check.nan.iter().for_each(|nan| tell("warning", nan));
    Ok(text::labelled("check", &check.to_string()))
}

/// Prints the summary where it does not mix with an output.
fn show(outputs: &[&Path], summary: &str) -> Result<()> {
    if outputs.iter().any(|&path| is_standard_output(path)) {
        let _ = io::stderr().write_all(summary.as_bytes());
        return Ok(());
    }
    print(summary)
}

impl Tensors {
    /// Refuses files that clash or cannot be written, and gives the paths of all the outputs.
    fn check_files<'a>(&'a self, program: &Path, reports: &[&'a Option<PathBuf>]) -> Result<Vec<&'a Path>> {
        let inputs: Vec<&Path> = self.inputs.iter().map(PathBuf::as_path).chain([program]).collect();
        if inputs.iter().filter(|&&path| path == STANDARD).count() > 1 {
            return Err(usage("standard input can stand for only one file"));
        }
        let outputs: Vec<&Path> = [&self.outputs].iter().chain(reports).filter_map(|path| path.as_deref()).collect();
        check_outputs(&[program], &outputs)?;
        // Only the reports must spare the input tensors: a program that steps a state may write it back over them.
        let reports = &outputs[usize::from(self.outputs.is_some())..];
        check_outputs(&inputs, reports)?;
        Ok(outputs)
    }

    fn paths(&self) -> Vec<&Path> {
        self.inputs.iter().map(|path| if path == STANDARD { Path::new("/dev/stdin") } else { path }).collect()
    }

    fn read_some(&self, parameters: &[(String, Shape)]) -> Result<Vec<Option<Tensor>>> {
        let inputs = read_some_inputs(&inner_parameters(parameters), &self.paths()).map_err(Error::input)?;
        inputs.notes.iter().for_each(|note| tell("note", note));
        Ok(inputs.tensors.into_iter().map(|tensor| tensor.map(Tensor)).collect())
    }

    /// `draw` makes inputs up from a seed.
    fn read(
        &self,
        parameters: &[(String, Shape)],
        draw: impl FnOnce(u64) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        if self.random_inputs {
            return draw(self.seed.unwrap_or(0));
        }
        let inputs = read_inputs(&inner_parameters(parameters), &self.paths());
        let inputs = inputs.map_err(|error| match error {
            InputError::Missing { .. } if self.inputs.is_empty() => {
                Error::input(error).help("pass --inputs FILE..., --random-inputs or --timing-only")
            }
            _ => Error::input(error),
        })?;
        inputs.notes.iter().for_each(|note| tell("note", note));
        Ok(wrapped(inputs.tensors))
    }

    fn write(&self, results: &[Tensor]) -> Result<Outputs> {
        let mut outputs = Outputs::default();
        if let Some(path) = &self.outputs {
            if path.extension().is_some_and(|end| end == "npy" || end == "npz") {
                tell("warning", format!("{}: results are written as safetensors, whatever the name", path.display()));
            }
            outputs.write(path, |writer| write_safetensors(writer, &inner(results)))?;
        }
        Ok(outputs)
    }
}

impl Reports {
    fn profile_table(&self, report: &Report) -> Option<String> {
        match self.profile_by {
            Some(grouping) => Some(crate::profile_table_by(report, grouping)),
            None => self.profile.then(|| crate::profile_table(report)),
        }
    }

    fn write(&self, outputs: &mut Outputs, program: &Program, report: &Report) -> Result<()> {
        if let Some(path) = &self.report {
            outputs.write(path, |writer| writeln!(writer, "{}", serde_json::to_string_pretty(report)?))?;
        }
        if let Some(path) = &self.trace {
            outputs.write(path, |writer| report.write_trace(writer))?;
        }
        if let Some(path) = &self.html {
            outputs.write(path, |writer| writer.write_all(program.html(report).as_bytes()))?;
        }
        Ok(())
    }
}
