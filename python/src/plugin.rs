//! The PJRT plugin's host, which hands each question on to an object of `tpuc/_plugin.py`.

use std::collections::BTreeMap;

use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use tpuc::Observer;
use tpuc_pjrt::{Attribute, Code, Compiled, DeviceSpec, Error, Host, MachineSpec, Watcher};

use crate::_native::{Program, Report};
use crate::callbacks::Callbacks;
use crate::interrupt::Interpreter;

struct PythonHost {
    object: Py<PyAny>,
    stablehlo_version: [i64; 3],
}

/// Gives the address of the plugin's `PJRT_Api`.
#[pyfunction]
pub fn pjrt_api(object: Py<PyAny>, stablehlo_version: [i64; 3]) -> usize {
    tpuc_pjrt::api(Box::new(PythonHost { object, stablehlo_version })).expose_provenance()
}

#[derive(FromPyObject)]
enum Property {
    Integer(i64),
    Integers(Vec<i64>),
}

#[derive(FromPyObject)]
struct Machine {
    device_kind: String,
    hbm_bytes: u64,
    /// How each prints, and its properties.
    descriptions: Vec<(String, BTreeMap<String, Property>)>,
}

/// As [`Compiled`].
#[derive(FromPyObject)]
struct Plan {
    name: String,
    program: Py<Program>,
    callbacks: Option<Py<Callbacks>>,
    /// Is called with the report of each run.
    listener: Py<PyAny>,
    replicas: usize,
    devices: Vec<usize>,
    places: Vec<usize>,
    donated: Vec<usize>,
    tokens: Vec<usize>,
    assignment: PyBackedBytes,
    module: PyBackedBytes,
    parameter_shardings: Vec<PyBackedBytes>,
    result_shardings: Vec<PyBackedBytes>,
}

struct Runs {
    program: tpuc::Program,
    callbacks: Option<Py<Callbacks>>,
    listener: Py<PyAny>,
}

impl Host for PythonHost {
    fn machine(&self) -> Result<MachineSpec, Error> {
        let Machine { device_kind, hbm_bytes, descriptions } =
            attached(|py| self.object.call_method0(py, "machine")?.extract(py))?;
        let attribute = |(name, property)| match property {
            Property::Integer(number) => (name, Attribute::Integer(number)),
            Property::Integers(numbers) => (name, Attribute::Integers(numbers)),
        };
        let device = |(description, properties): (String, BTreeMap<String, Property>)| DeviceSpec {
            description,
            attributes: properties.into_iter().map(attribute).collect(),
        };
        let version = format!("tpuc {}", env!("CARGO_PKG_VERSION"));
        Ok(MachineSpec { version, device_kind, hbm_bytes, devices: descriptions.into_iter().map(device).collect() })
    }

    fn compile(&self, module: &[u8], options: &[u8]) -> Result<Compiled, Error> {
        let plan: Plan = attached(|py| self.object.call_method1(py, "compile", (module, options))?.extract(py))?;
        let Plan { name, callbacks, listener, replicas, devices, places, donated, tokens, .. } = plan;
        let program = plan.program.get().0.clone();
        let copies = |all: Vec<PyBackedBytes>| all.iter().map(|bytes| bytes.to_vec()).collect();
        Ok(Compiled {
            name,
            watcher: Box::new(Runs { program: program.clone(), callbacks, listener }),
            program,
            replicas,
            devices,
            places,
            donated,
            tokens,
            assignment: plan.assignment.to_vec(),
            module: plan.module.to_vec(),
            parameter_shardings: copies(plan.parameter_shardings),
            result_shardings: copies(plan.result_shardings),
        })
    }

    fn stablehlo_version(&self) -> [i64; 3] {
        self.stablehlo_version
    }
}

impl Watcher for Runs {
    fn watch(&self, run: &mut dyn FnMut(&mut dyn Observer) -> Result<tpuc::Report, tpuc::Error>) -> Result<(), Error> {
        let mut interpreter = Interpreter::new(self.callbacks.as_ref().map(Py::get));
        let outcome = run(&mut interpreter);
        if let Some(raised) = interpreter.raised {
            return attached(|_| Err(raised));
        }
        let report = Report { report: outcome?, program: self.program.clone() };
        attached(|py| self.listener.call1(py, (report,)).map(drop))
    }
}

/// An exception cannot cross the C interface, so it becomes a status. Ctrl-C is raised again, for the caller to meet.
fn attached<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T, Error> {
    let outcome = Python::try_attach(|py| work(py).map_err(|error| status(py, &error)));
    outcome.unwrap_or_else(|| Err(Code::Internal.because("Python is shutting down")))
}

fn status(py: Python<'_>, error: &PyErr) -> Error {
    let interrupt = || py.import("_thread").and_then(|module| module.call_method0("interrupt_main"));
    if error.is_instance_of::<PyKeyboardInterrupt>(py) && interrupt().is_ok() {
        Code::Cancelled.because("interrupted")
    } else if error.is_instance_of::<PyMemoryError>(py) {
        Code::ResourceExhausted.because(error.value(py))
    } else if error.is_instance_of::<crate::errors::Error>(py) {
        Code::InvalidArgument.because(error.value(py))
    } else {
        let traceback = error.traceback(py).and_then(|traceback| traceback.format().ok());
        Code::Internal.because(format!("{}{error}", traceback.unwrap_or_default()))
    }
}
