//! A simulated core with a program loaded: the host's side of a full run.

use std::ops::Range;
use std::sync::Arc;

use tpuc_isa::{Buffer, Program};
use tpuc_tensor::{DeviceLayout, Tensor, ensure_memory};

use crate::processor::{Processor, Tensors};
use crate::values::Values;
use crate::{Error, Memories, Observer, Report, RunOptions};

/// A core and its memories. Parameters stay in HBM between runs, so only those that change need writing again.
pub struct Device {
    program: Arc<Program>,
    memories: Memories,
    written: Vec<bool>,
    has_results: bool,
}

impl Device {
    /// Reserves address space for the program's memories. The host supplies pages only as they are touched.
    pub fn new(program: impl Into<Arc<Program>>) -> Result<Self, Error> {
        let program = program.into();
        crate::run::check(&program)?;
        let mut memories = Memories::new(&program)?;
        for constant in &program.constants {
            memories.hbm.write_bytes(constant.hbm_address as usize, &constant.bytes);
        }
        Ok(Self { written: vec![false; program.parameters.len()], program, memories, has_results: false })
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Copies a parameter into HBM. If a result shares its address, a run updates it in place.
    pub fn write_parameter(&mut self, index: usize, tensor: &Tensor) -> Result<(), Error> {
        let parameter = parameter_for(&self.program, index, tensor)?;
        let (layout, words) = placement(parameter);
        layout.write_words(tensor, self.memories.hbm.words(words));
        self.written[index] = true;
        Ok(())
    }

    /// Runs the program on the parameters in HBM.
    pub fn run(&mut self, options: &RunOptions) -> Result<Report, Error> {
        self.run_observed(options, &mut ())
    }

    /// As [`Device::run`], with progress, cancellation and a view of memory after each step.
    pub fn run_observed(&mut self, options: &RunOptions, observer: &mut dyn Observer) -> Result<Report, Error> {
        if let Some(index) = self.written.iter().position(|&written| !written) {
            let Buffer { name, shape, .. } = self.program.parameters[index].clone();
            return Err(Error::MissingParameter { index, name, shape });
        }
        self.memories.cmem.forget();
        self.memories.vmem.forget();
        let values = Values::new(&self.program.target, options, &mut self.memories);
        let report = Processor::new(&self.program, options, Tensors::All(Box::new(values))).run(observer);
        self.has_results = report.is_ok();
        report
    }

    /// Copies a result of the last run out of HBM.
    pub fn read_result(&mut self, index: usize) -> Result<Tensor, Error> {
        let (layout, words) = placement(pick(&self.program.results, "result", index)?);
        if !self.has_results {
            return Err(Error::NoResults);
        }
        ensure_memory(layout.shape.bytes())
            .map_err(|cause| Error::TooLarge { what: format!("result {index}"), cause })?;
        Ok(layout.read_words(self.memories.hbm.words(words)))
    }

    /// The memories as the last run left them, even one that faulted.
    pub fn memories(&mut self) -> &mut Memories {
        &mut self.memories
    }
}

/// A parameter, if the tensor is of its shape.
pub(crate) fn parameter_for<'a>(program: &'a Program, index: usize, tensor: &Tensor) -> Result<&'a Buffer, Error> {
    let parameter = pick(&program.parameters, "parameter", index)?;
    if *tensor.shape() != parameter.shape {
        let (name, expected, found) = (parameter.name.clone(), parameter.shape.clone(), tensor.shape().clone());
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
