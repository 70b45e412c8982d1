//! Compares simulated results with the reference evaluator's, and finds where they part.

mod search;
mod tolerance;

use std::fmt;

use search::Culprit;
use tolerance::Tolerance;

use crate::error::Result;
use crate::text::{counted, first_few, plain};
use crate::{Error, ErrorKind, EvalOptions, Module, Options, Program, RunOptions, Tensor};

/// How a program was compiled and run, so that parts of it can be tried in the same way.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckOptions {
    pub compile: Options,
    pub run: RunOptions,
    /// The error allowed in a float, as a share of its magnitude plus its array's RMS. By default it follows the
    /// module's narrowest float type and its least matmul precision.
    pub tolerance: Option<f64>,
}

/// Results that agree with the evaluator's. Displays as a sentence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// The largest error, measured as the tolerance is.
    pub worst_error: f64,
    pub tolerance: f64,
    /// Where a NaN arises, if the results hold one that the evaluator gives too.
    pub nan: Option<String>,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "agrees with the evaluator: worst error {:.1e}, tolerance {:.1e}", self.worst_error, self.tolerance)
    }
}

impl Module {
    /// Compares the `results` that `program`, compiled from this module, gave for `inputs` with the evaluator's.
    ///
    /// Where they differ, it fails with [`ErrorKind::Mismatch`], and names the first instruction and kernel that do.
    pub fn check(
        &self,
        program: &Program,
        inputs: &[Tensor],
        results: &[Tensor],
        options: &CheckOptions,
    ) -> Result<Check> {
        if let Some(tolerance) = options.tolerance.filter(|share| !(0.0..f64::INFINITY).contains(share)) {
            return Err(Error::new(ErrorKind::Usage, format!("a tolerance is a share such as 0.01, not {tolerance}")));
        }
        let expected = self.evaluate(inputs, &EvalOptions::default())?;
        if !results.iter().map(Tensor::shape).eq(expected.iter().map(Tensor::shape)) {
            return Err(Error::input("the results to check are not of the module's shapes").in_file(&self.ir.file));
        }
        let tolerance = Tolerance::of(&self.ir, options);
        let mut worst_error = 0.0f64;
        for (index, (found, expected)) in results.iter().zip(&expected).enumerate() {
            let difference = tolerance.compare(&found.0, &expected.0);
            if difference.wrong > 0 {
                let wrong = difference.describe(&found.0, &expected.0);
                let cause = self.first_divergence(program, inputs, index, options)?;
                let message = format!("result {index} differs from the evaluator's: {wrong}\n  {cause}");
                return Err(Error::new(ErrorKind::Mismatch, message).in_file(&self.ir.file));
            }
            worst_error = worst_error.max(difference.worst_error);
        }
        let nan = results.iter().position(has_nan).map(|index| self.first_nan(program, inputs, index)).transpose()?;
        Ok(Check { worst_error, tolerance: tolerance.relative, nan })
    }

    fn first_divergence(
        &self,
        program: &Program,
        inputs: &[Tensor],
        result: usize,
        options: &CheckOptions,
    ) -> Result<String> {
        let tolerance = Tolerance::of(&self.ir, options);
        let culprit = search::first(self, inputs, result, &|part, inputs| {
            let mut device = part.compile(&program.target(), &options.compile)?.load()?;
            device.write_all(inputs)?;
            device.run(&options.run, &mut ())?;
            let expected = part.evaluate(inputs, &EvalOptions::default())?;
            let has_diverged = |(found, expected): (&Tensor, &Tensor)| tolerance.has_diverged(&found.0, &expected.0);
            Ok(device.results()?.iter().zip(&expected).any(has_diverged))
        })?;
        Ok(format!("the first to diverge is {}", describe(&culprit, program)))
    }

    fn first_nan(&self, program: &Program, inputs: &[Tensor], result: usize) -> Result<String> {
        let culprit = search::first(self, inputs, result, &|part, inputs| {
            Ok(part.evaluate(inputs, &EvalOptions::default())?.iter().any(has_nan))
        })?;
        Ok(format!(
            "result {result} holds NaN, as the evaluator's does; the first comes from {}",
            describe(&culprit, program)
        ))
    }
}

fn has_nan(tensor: &Tensor) -> bool {
    tensor.values().any(f64::is_nan)
}

/// The instruction, and the kernels that it went into.
fn describe(culprit: &Culprit, program: &Program) -> String {
    let instruction = &culprit.instruction;
    let python = instruction.source.as_ref().map(|source| format!(", from {}:{}", plain(&source.file), source.line));
    let (name, opcode, line) = (plain(&instruction.name), instruction.op.name(), instruction.line);
    let place = format!("`{name}` ({opcode}, line {line}{})", python.unwrap_or_default());
    // An instruction that the compiler folded away has its effect in the kernel of one that uses it.
    let lines = [line].into_iter().chain(culprit.later_lines.iter().copied());
    let kernels = lines.map(|line| steps_of_line(program, line)).find(|names| !names.is_empty());
    match kernels {
        Some(names) if names.len() == 1 => format!("{place}, in kernel {}", plain(names[0])),
        Some(names) => format!("{place}, in {}: {}", counted(names.len(), "kernel"), first_few(names.into_iter(), 4)),
        None => place,
    }
}

/// The names of the steps that do some of the work of a line of HLO.
fn steps_of_line(program: &Program, line: u32) -> Vec<&str> {
    let steps = program.code.steps.iter().filter(|step| step.sources.iter().any(|source| source.hlo_line == line));
    steps.map(|step| &*step.name).collect()
}
