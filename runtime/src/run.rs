//! What a caller can ask of a run, and the run that needs no tensors.

use std::ops::ControlFlow;

use tpuc_isa::{Format, Program, Topology};
use tpuc_tensor::{Tensor, ensure_memory};

use crate::decode::Code;
use crate::device::parameter_for;
use crate::partial::{Following, Partial};
use crate::pod::{self, Folding};
use crate::processor::{Processor, Tensors};
use crate::report::Profiler;
use crate::{Error, Memories, Report};

/// Settings of one run. None of them changes a bit of the results.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// A run that takes longer fails.
    pub max_cycles: Option<u64>,
    /// A seed with which DMAs are delayed and reordered, and on a slice cores and links too. It changes the cycle count.
    pub dma_jitter: Option<u64>,
    /// Uses only the SIMD instructions that every host of this architecture has.
    pub portable: bool,
    /// Leaves the host's other cores alone, for a caller that runs many simulations at once.
    pub one_thread: bool,
    /// A timing-only run on a slice simulates each core, even where one could stand for many that do alike.
    pub every_core: bool,
}

/// A folded run stands if the transfers in which chips differ take at worst one cycle in this many.
const CYCLES_PER_STRAY_CYCLE: u64 = 10_000;

/// How far a run has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Progress {
    pub cycles: u64,
    /// An index into the program's steps, unless control code between them is running.
    pub step: Option<usize>,
}

pub const NO_CALLBACKS: &str = "the program calls back into the Python function that it came from, and so runs with values only \
                                under `tpuc.jit` or JAX_PLATFORMS=tpuc. A timing-only run needs no callbacks";

/// Watches a run. `()` is the observer that does nothing.
pub trait Observer {
    /// Called every few milliseconds. `Break` ends the run with [`Error::Cancelled`].
    fn progress(&mut self, _progress: &Progress) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    /// Called each time control leaves a step, in a full run on one core.
    ///
    /// Without jitter, the memories show every DMA that has been started as done.
    fn after_step(&mut self, _step: usize, _memories: &mut Memories) {}

    /// Called for each `host.call` of a full run, in the order of simulated time. It may change the words.
    fn call_back(&mut self, _number: u32, _words: &mut [u32]) -> Result<(), String> {
        Err(NO_CALLBACKS.to_owned())
    }
}

impl Observer for () {}

/// Counts exactly the cycles of a full run, with no inputs and no memory for tensors.
///
/// It works out the indices and trip counts that follow from constants, and makes other indices up. It fails with
/// [`Error::NeedsInputs`] where a branch depends on a tensor's values.
pub fn time(program: &Program, options: &RunOptions) -> Result<Report, Error> {
    time_observed(program, &[], options, &mut ())
}

/// As [`time`], with progress and cancellation, and with the values of any of the first parameters.
pub fn time_observed(
    program: &Program,
    inputs: &[Option<Tensor>],
    options: &RunOptions,
    observer: &mut dyn Observer,
) -> Result<Report, Error> {
    check(program)?;
    let mut bytes = 0usize;
    for (index, tensor) in inputs.iter().enumerate().filter_map(|(index, input)| Some((index, input.as_ref()?))) {
        bytes = bytes.saturating_add(parameter_for(program, index, tensor)?.layout().bytes);
    }
    let bytes = bytes.saturating_mul(program.devices());
    ensure_memory(bytes.saturating_mul(2)).map_err(|cause| Error::TooLarge { what: "the inputs".to_owned(), cause })?;
    if let Some(topology) = topology(program)? {
        return time_slice(program, topology, inputs, options, observer);
    }
    let mut run = |following| {
        let partial = Partial::new(program, inputs, following, options);
        Processor::new(program, options, Tensors::Partial(Box::new(partial))).run(observer)
    };
    match run(Following::SteeringSteps) {
        Err(Error::NeedsInputs { .. }) if program.format == Format::One => run(Following::AllSteps),
        outcome => outcome,
    }
}

fn time_slice(
    program: &Program,
    topology: Topology,
    inputs: &[Option<Tensor>],
    options: &RunOptions,
    observer: &mut dyn Observer,
) -> Result<Report, Error> {
    // Inputs can lead devices along different paths, and so can jitter.
    let may_differ =
        program.steps.iter().any(|step| step.steers || !step.indices.is_empty()) && inputs.iter().any(Option::is_some);
    let can_fold = !(options.every_core || may_differ || options.dma_jitter.is_some());
    let Some(pod) = program.pod.as_ref().filter(|pod| can_fold && !pod.alike_along.is_empty()) else {
        return time_cores(program, Folding::new(topology, &[]), inputs, options, observer);
    };
    match time_cores(program, Folding::new(topology.clone(), &pod.alike_along), inputs, options, observer) {
        Ok(report) if pod.stray_cycles <= report.total.cycles / CYCLES_PER_STRAY_CYCLE => Ok(report),
        Ok(_) | Err(Error::Fault(_)) if pod.stray_cycles > 0 => {
            time_cores(program, Folding::new(topology, &[]), inputs, options, observer)
        }
        outcome => outcome,
    }
}

fn time_cores(
    program: &Program,
    folding: Folding,
    inputs: &[Option<Tensor>],
    options: &RunOptions,
    observer: &mut dyn Observer,
) -> Result<Report, Error> {
    let cores = folding.cores();
    let what = format!("simulating {} cores", cores.len());
    ensure_memory(cores.len() * Profiler::least_bytes(program)).map_err(|cause| Error::TooLarge { what, cause })?;
    let of_core = |core: u32| {
        let device = core as usize / program.cores_per_device();
        let holds_hbm = (core as usize).is_multiple_of(program.cores_per_device());
        let part = |input: &Tensor| if program.devices() > 1 { input.part(device) } else { input.clone() };
        let own: Vec<_> = inputs.iter().map(|input| input.as_ref().filter(|_| holds_hbm).map(part)).collect();
        Tensors::Partial(Box::new(Partial::new(program, &own, Following::SteeringSteps, options)))
    };
    pod::run(program, options, folding, cores.into_iter().map(of_core).collect(), observer)
}

pub(crate) fn topology(program: &Program) -> Result<Option<Topology>, Error> {
    let topology = program.pod.as_ref().map(|pod| pod.topology(&program.target)).transpose();
    topology.map_err(|error| Error::InvalidProgram(error.to_string()))
}

/// The simulator relies on what this checks: the target's figures, unit numbers, and that buffers lie in HBM.
pub(crate) fn check(program: &Program) -> Result<(), Error> {
    program.validate().map_err(|error| Error::InvalidProgram(error.to_string()))?;
    ensure_memory(Code::most_bytes(program)).map_err(|cause| Error::TooLarge { what: "the code".to_owned(), cause })
}
