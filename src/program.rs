//! Compiled programs, and the simulated device that runs them.

use std::sync::Arc;

use tpuc_isa::{Buffer, Format, Step, Violation};
use tpuc_runtime::Place;
use tpuc_tensor::RandomInput;

use crate::error::Result;
use crate::observer::Relay;
use crate::profile::origin_of;
use crate::tensor::some_random_inputs;
use crate::text::{first_few, plain};
use crate::{Error, ErrorKind, Observer, Report, RunOptions, Shape, Slice, Target, Tensor};

/// A self-contained program for one target. Clones share the code.
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) code: Arc<tpuc_isa::Program>,
    /// What messages call it.
    file: Arc<str>,
    /// The HLO that it was compiled from, unless it came from a binary or a listing.
    pub(crate) hlo: Option<Arc<[u8]>>,
}

impl Program {
    pub(crate) fn new(code: tpuc_isa::Program, file: &str, hlo: Option<Arc<[u8]>>) -> Self {
        Self { code: Arc::new(code), file: file.into(), hlo }
    }

    /// Reads the contents of a `.tpu` file. `file` is what messages call it.
    pub fn from_bytes(bytes: &[u8], file: &str) -> Result<Self> {
        let code = tpuc_isa::Program::from_bytes(bytes).map_err(|error| Error::input(error).in_file(file))?;
        Ok(Self::new(code, file, None))
    }

    /// Assembles a listing in UTF-8 or UTF-16. `file` is what messages call it.
    pub fn assemble(listing: impl AsRef<[u8]>, file: &str) -> Result<Self> {
        let text = tpuc_tensor::text::decode(listing.as_ref()).map_err(|error| Error::input(error).in_file(file))?;
        let code = tpuc_isa::assemble(&text)
            .map_err(|error| Error::input(format!("{file}:{}: {}", error.line, error.message)))?;
        Ok(Self::new(code, file, None))
    }

    /// The contents of a `.tpu` file.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.code.to_bytes()
    }

    /// The whole program as text, from which [`Program::assemble`] rebuilds it.
    pub fn listing(&self) -> String {
        tpuc_isa::listing(&self.code)
    }

    /// One kernel's part of the listing. `name` is the kernel's name or number, or that of an HLO instruction in it.
    pub fn kernel_listing(&self, name: &str) -> Result<String> {
        tpuc_isa::kernel_listing(&self.code, name).ok_or_else(|| {
            let kernels = first_few(self.code.kernels.iter().map(|kernel| &*kernel.name), 20);
            Error::input(format!("there is no kernel {name:?}; the kernels are: {kernels}")).in_file(&self.file)
        })
    }

    /// The target that it was compiled for.
    pub fn target(&self) -> Target {
        Target(self.code.target.clone())
    }

    /// The slice that it was compiled for, unless it runs on one core.
    pub fn slice(&self) -> Option<Slice> {
        self.code.pod.as_ref().map(|pod| pod.slice.clone())
    }

    /// The name and shape of each array that the program takes, as [`Module::parameters`](crate::Module::parameters) has them.
    pub fn parameters(&self) -> Vec<(String, Shape)> {
        self.code.parameters.iter().map(|buffer| (buffer.name.clone(), Shape(self.code.host_shape(buffer)))).collect()
    }

    /// Whether a result lies where this parameter does, so that the parameter may not outlast a run.
    pub fn overwrites(&self, parameter: usize) -> bool {
        let shares = |given: &Buffer| self.code.results.iter().any(|result| result.hbm_address == given.hbm_address);
        self.code.parameters.get(parameter).is_some_and(shares)
    }

    /// Checks timing and synchronisation on every path, without running. Gives a line that says what was proved.
    pub fn verify(&self) -> Result<String> {
        tpuc_isa::verify(&self.code).map(|verified| verified.to_string()).map_err(|error| {
            let kind = if error.violation == Violation::Unproved { ErrorKind::Input } else { ErrorKind::Fault };
            Error::new(kind, error).in_file(&self.file)
        })
    }

    /// Counts exactly the cycles of a full run, with no tensors. `&mut ()` is the observer that does nothing.
    ///
    /// Indices that do not follow from constants are made up, and [`Report::made_up_indices`] names them. Only a
    /// branch on an unknown value fails, with [`ErrorKind::NeedsInputs`].
    pub fn time(&self, options: &RunOptions, observer: &mut dyn Observer) -> Result<Report> {
        self.time_with(&[], options, observer)
    }

    /// As [`Program::time`], and works out what follows from the inputs that are given. Parameters beyond the end of
    /// `inputs` have none.
    pub fn time_with(
        &self,
        inputs: &[Option<Tensor>],
        options: &RunOptions,
        observer: &mut dyn Observer,
    ) -> Result<Report> {
        let inputs: Vec<_> = inputs.iter().map(|input| input.as_ref().map(|tensor| tensor.0.clone())).collect();
        tpuc_runtime::time_observed(&self.code, &inputs, options, &mut Relay(observer))
            .map_err(|error| self.failure(error))
    }

    /// Whether any input could change the report of a timing-only run.
    pub(crate) fn timing_may_use_inputs(&self) -> bool {
        // A binary of format 1 does not mark the steps that addresses and branches depend on.
        self.code.format == Format::One || self.code.steps.iter().any(|step| step.steers || !step.indices.is_empty())
    }

    /// As [`random_inputs`](crate::random_inputs), but a parameter that holds indices gets them over their whole range.
    pub fn random_inputs(&self, seed: u64) -> Result<Vec<Tensor>> {
        Ok(self.some_random_inputs(seed, |_| true)?.into_iter().flatten().collect())
    }

    /// Draws only the inputs that are wanted.
    pub(crate) fn some_random_inputs(
        &self,
        seed: u64,
        is_wanted: impl Fn(&RandomInput) -> bool,
    ) -> Result<Vec<Option<Tensor>>> {
        let input =
            |buffer: &Buffer| RandomInput { shape: self.code.host_shape(buffer), index_limit: buffer.index_limit };
        some_random_inputs(self.code.parameters.iter().map(|buffer| Some(input(buffer)).filter(&is_wanted)), seed)
    }

    /// Makes a device for full runs.
    pub fn load(&self) -> Result<Device> {
        let core = tpuc_runtime::Device::new(self.code.clone()).map_err(|error| self.failure(error))?;
        Ok(Device { core, program: self.clone() })
    }

    /// One self-contained page about a run of this program: roofline, timeline, memory and bundles.
    pub fn html(&self, report: &Report) -> String {
        crate::page::render(self, report)
    }

    fn failure(&self, error: tpuc_runtime::Error) -> Error {
        let hlo = match &error {
            tpuc_runtime::Error::NeedsInputs { place, origin, .. } => self.hlo_at(place).or(self.hlo_at(origin)),
            _ => None,
        };
        let error = Error::of_run(error).in_file(&self.file);
        Error::new(error.kind(), format!("{error}{}", hlo.unwrap_or_default()))
    }

    /// A further line for a message, with the HLO behind a bundle.
    fn hlo_at(&self, place: &Place) -> Option<String> {
        let holds_place = |step: &&Step| match (&place.step, step.kernel) {
            (Some(name), _) => step.name == *name,
            (None, Some(kernel)) => place.kernel.as_ref() == self.code.kernels.get(kernel).map(|kernel| &kernel.name),
            (None, None) => false,
        };
        let step = self.code.steps.iter().find(holds_place).filter(|step| !step.sources.is_empty())?;
        let sources = step.sources.iter().map(|source| (&*source.hlo_name, source.python.as_deref()));
        Some(format!("\n  {} comes from {}", plain(&step.name), origin_of(sources)))
    }
}

/// A simulated core or slice with a program loaded. Parameters stay in HBM from one run to the next.
pub struct Device {
    pub(crate) core: tpuc_runtime::Device,
    program: Program,
}

impl Device {
    /// Copies a parameter into HBM.
    pub fn write(&mut self, parameter: usize, tensor: &Tensor) -> Result<()> {
        self.core.write_parameter(parameter, &tensor.0).map_err(|error| self.program.failure(error))
    }

    /// Copies all the parameters into HBM, in order.
    pub fn write_all(&mut self, tensors: &[Tensor]) -> Result<()> {
        tensors.iter().enumerate().try_for_each(|(parameter, tensor)| self.write(parameter, tensor))
    }

    /// Runs the program on the parameters in HBM. `&mut ()` is the observer that does nothing.
    pub fn run(&mut self, options: &RunOptions, observer: &mut dyn Observer) -> Result<Report> {
        self.core.run_observed(options, &mut Relay(observer)).map_err(|error| self.program.failure(error))
    }

    /// Copies the results of the last run out of HBM.
    pub fn results(&mut self) -> Result<Vec<Tensor>> {
        let read = |index| self.core.read_result(index).map(Tensor).map_err(|error| self.program.failure(error));
        (0..self.program.code.results.len()).map(read).collect()
    }
}
