//! A simulated core or slice with a program loaded: the host's side of a full run.

use std::ops::Range;
use std::sync::Arc;

use tpuc_isa::{Buffer, Program};
use tpuc_tensor::{DeviceLayout, Tensor, ensure_memory};

use crate::pod::{self, Folding};
use crate::processor::{Processor, Tensors};
use crate::values::Values;
use crate::{Error, Memories, Observer, Report, RunOptions};

/// What the host commits for a core's VMEM and its bookkeeping, in even the smallest run.
const LEAST_BYTES_OF_A_CORE: usize = 8 << 20;

/// The program's cores and their memories. Parameters stay in HBM between runs, so only those that change need writing
/// again. With several devices, the first axis of every tensor runs over them.
pub struct Device {
    program: Arc<Program>,
    /// For each core.
    memories: Vec<Memories>,
    written: Vec<bool>,
    has_results: bool,
}

impl Device {
    /// Reserves address space for the program's memories. The host supplies pages only as they are touched.
    pub fn new(program: impl Into<Arc<Program>>) -> Result<Self, Error> {
        let program = program.into();
        crate::run::check(&program)?;
        let (devices, per_device) = (program.devices(), program.cores_per_device());
        if devices > 1 {
            let for_each = (program.hbm_bytes as usize).saturating_add(per_device * LEAST_BYTES_OF_A_CORE);
            let what = format!("a full run of {devices} devices, which a timing-only one need not be,");
            ensure_memory(for_each.saturating_mul(devices)).map_err(|cause| Error::TooLarge { what, cause })?;
        }
        // The first core of a device holds the HBM of all its cores.
        let hbm_bytes = |core: usize| if core.is_multiple_of(per_device) { program.hbm_bytes } else { 0 };
        let memories = (0..devices * per_device).map(|core| Memories::new(&program, hbm_bytes(core)));
        let mut memories: Vec<Memories> = memories.collect::<Result<_, _>>()?;
        for holder in memories.iter_mut().step_by(per_device) {
            program.constants.iter().for_each(|it| holder.hbm.write_bytes(it.hbm_address as usize, &it.bytes));
        }
        Ok(Self { written: vec![false; program.parameters.len()], program, memories, has_results: false })
    }

    /// The memories that hold each device's HBM.
    fn holders(&mut self) -> impl Iterator<Item = &mut Memories> {
        self.memories.iter_mut().step_by(self.program.cores_per_device())
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Copies a parameter into HBM. If a result shares its address, a run updates it in place.
    pub fn write_parameter(&mut self, index: usize, tensor: &Tensor) -> Result<(), Error> {
        let parameter = parameter_for(&self.program, index, tensor)?;
        let (layout, words) = placement(parameter);
        let has_device_axis = self.program.devices() > 1;
        for (device, holder) in self.holders().enumerate() {
            let part = if has_device_axis { tensor.part(device) } else { tensor.clone() };
            layout.write_words(&part, holder.hbm.words(words.clone()));
        }
        self.written[index] = true;
        Ok(())
    }

    /// Where a parameter lies on one device, to be filled as it is laid out.
    pub fn parameter_words(&mut self, index: usize, device: usize) -> &mut [u32] {
        self.written[index] = true;
        let (_, words) = placement(&self.program.parameters[index]);
        self.memories[device * self.program.cores_per_device()].hbm.words(words)
    }

    /// A result on one device, in its device layout.
    pub fn result_words(&mut self, index: usize, device: usize) -> &[u32] {
        let (_, words) = placement(&self.program.results[index]);
        self.memories[device * self.program.cores_per_device()].hbm.words(words)
    }

    /// Runs the program on the parameters in HBM.
    pub fn run(&mut self, options: &RunOptions) -> Result<Report, Error> {
        self.run_observed(options, &mut ())
    }

    /// As [`Device::run`], with progress, cancellation and a view of memory after each step.
    pub fn run_observed(&mut self, options: &RunOptions, observer: &mut dyn Observer) -> Result<Report, Error> {
        if let Some(index) = self.written.iter().position(|&written| !written) {
            let parameter = &self.program.parameters[index];
            let (name, shape) = (parameter.name.clone(), self.program.host_shape(parameter));
            return Err(Error::MissingParameter { index, name, shape });
        }
        let (program, is_alone) = (&*self.program, self.memories.len() == 1);
        let mut tensors = Vec::new();
        for (memories, core) in self.memories.iter_mut().zip(0..) {
            memories.cmem.forget();
            memories.vmem.forget();
            let options = if is_alone { options.clone() } else { pod::options_of_core(options, core) };
            tensors.push(Tensors::All(Box::new(Values::new(&program.target, &options, memories))));
        }
        let report = match crate::run::topology(program)? {
            Some(topology) => pod::run(program, options, Folding::new(topology, &[]), tensors, observer),
            None => Processor::new(program, options, tensors.remove(0)).run(observer),
        };
        self.has_results = report.is_ok();
        report
    }

    /// Copies a result of the last run out of HBM.
    pub fn read_result(&mut self, index: usize) -> Result<Tensor, Error> {
        let (layout, words) = placement(pick(&self.program.results, "result", index)?);
        if !self.has_results {
            return Err(Error::NoResults);
        }
        ensure_memory(layout.shape.bytes().saturating_mul(2 * self.program.devices() - 1))
            .map_err(|cause| Error::TooLarge { what: format!("result {index}"), cause })?;
        let mut parts: Vec<_> =
            self.holders().map(|holder| layout.read_words(holder.hbm.words(words.clone()))).collect();
        Ok(if parts.len() == 1 { parts.remove(0) } else { Tensor::stack(&parts) })
    }

    /// The first core's memories as the last run left them, even one that faulted.
    pub fn memories(&mut self) -> &mut Memories {
        &mut self.memories[0]
    }
}

/// A parameter, if the tensor is of its shape.
pub(crate) fn parameter_for<'a>(program: &'a Program, index: usize, tensor: &Tensor) -> Result<&'a Buffer, Error> {
    let parameter = pick(&program.parameters, "parameter", index)?;
    let expected = program.host_shape(parameter);
    if *tensor.shape() != expected {
        let (name, found) = (parameter.name.clone(), tensor.shape().clone());
        return Err(Error::WrongShape { index, name, expected, found });
    }
    Ok(parameter)
}

fn pick<'a>(buffers: &'a [Buffer], kind: &'static str, index: usize) -> Result<&'a Buffer, Error> {
    buffers.get(index).ok_or(Error::NoSuchBuffer { kind, index, count: buffers.len() })
}

fn placement(buffer: &Buffer) -> (DeviceLayout, Range<usize>) {
    let layout = buffer.layout();
    let first = (buffer.hbm_address / 4) as usize;
    let words = first..first + layout.words();
    (layout, words)
}
