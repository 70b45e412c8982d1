//! Takes a case the whole way: compile, write and read the binary, verify, simulate, compare.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tpuc_compiler::{Level, Options, compile};
use tpuc_isa::{Program, Target, verify};
use tpuc_runtime::{Device, Report, RunOptions, time, time_observed};
use tpuc_tensor::Tensor;

use crate::case::Case;

pub const LEVELS: [Level; 3] = [Level::O0, Level::O1, Level::O2];

/// Far more than any case needs, so that a miscompiled loop fails instead of hanging.
const MAX_CYCLES: u64 = 2_000_000_000;

/// Checks that the case gives `want` at each level. The highest also runs with its DMAs jittered.
pub fn check(case: &Case, target: &Target, want: &[Tensor]) -> Result<(), String> {
    LEVELS.into_iter().try_for_each(|level| {
        let outcome =
            catch_unwind(AssertUnwindSafe(|| check_level(case, target, level, want))).unwrap_or_else(|panic| {
                let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                Err(format!("panic: {}", message.unwrap_or_default()).into())
            });
        outcome.map_err(|error| format!("{level:?} on {}: {error}", target.name))
    })
}

fn check_level(case: &Case, target: &Target, level: Level, want: &[Tensor]) -> Result<(), Box<dyn Error>> {
    let mut options = Options::default();
    (options.level, options.slice) = (level, case.slice.clone());
    let program = Program::from_bytes(&compile(&case.module, target, &options)?.to_bytes())?;
    verify(&program)?;
    let (got, _) = run(case, program, (level == Level::O2).then_some(1))?;
    Ok(case.compare(&got, want)?)
}

pub fn run(case: &Case, program: Program, dma_jitter: Option<u64>) -> Result<(Vec<Tensor>, Report), Box<dyn Error>> {
    let results = 0..program.results.len();
    let mut device = Device::new(program.clone())?;
    for (index, input) in case.inputs.iter().enumerate() {
        device.write_parameter(index, input)?;
    }
    let mut run = RunOptions::default();
    run.max_cycles = Some(MAX_CYCLES);
    run.dma_jitter = dma_jitter;
    let report = device.run(&run)?;
    if report.roofline_share > 1.0 {
        return Err(format!("the run beat its roofline: the share is {}", report.roofline_share).into());
    }
    check_timing(case, &program, &run, &report)?;
    Ok((results.map(|index| device.read_result(index)).collect::<Result<_, _>>()?, report))
}

/// With all the inputs, a timing-only run must give the full run's report. With none, it must say what it did not know.
fn check_timing(case: &Case, program: &Program, run: &RunOptions, full: &Report) -> Result<(), Box<dyn Error>> {
    let inputs: Vec<_> = case.inputs.iter().cloned().map(Some).collect();
    let mut run = run.clone();
    if program.pod.as_ref().is_some_and(|pod| !pod.alike_along.is_empty()) {
        let folded = time(program, &run).ok().filter(|report| report.made_up_indices.is_empty());
        if folded.is_some_and(|folded| folded.total.cycles != full.total.cycles) {
            return Err("one core simulated for many gave other cycles".into());
        }
    }
    run.every_core = true;
    let run = &run;
    if time_observed(program, &inputs, run, &mut ())? != *full {
        return Err("a timing-only run with all the inputs gave another report".into());
    }
    match time(program, run) {
        Ok(report) if report.made_up_indices.is_empty() && report != *full => {
            Err("a timing-only run with no inputs gave another report, and made nothing up".into())
        }
        Ok(_) | Err(tpuc_runtime::Error::NeedsInputs { .. }) => Ok(()),
        Err(error) => Err(format!("a timing-only run with no inputs failed: {error}").into()),
    }
}

/// Fails with all the failures at once, so that one run shows how far a fault reaches.
pub fn assert_all(cases: &[Case], check: impl Fn(&Case) -> Result<(), String>) {
    let failure = |case| check(case).err().map(|reason| format!("{}: {reason}", case.module.file));
    let failures: Vec<String> = cases.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{} of {} cases failed:\n{}", failures.len(), cases.len(), failures.join("\n"));
}
