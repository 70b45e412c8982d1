//! The Python function that answers a program's callbacks.

use pyo3::prelude::*;

use crate::_native::Module;
use crate::arrays::{Given, returned, tensors};

#[pyclass(frozen)]
pub struct Callbacks {
    signatures: tpuc::internal::Callbacks,
    /// Takes a callback's number and a list of arrays, and returns a list of arrays.
    function: Py<PyAny>,
}

#[pymethods]
impl Callbacks {
    #[new]
    fn new(module: &Module, function: Py<PyAny>) -> Self {
        Self { signatures: tpuc::internal::Callbacks::of(&module.0), function }
    }
}

impl Callbacks {
    /// An exception that the function raises is left in `raised`.
    pub fn answer(&self, number: u32, words: &mut [u32], raised: &mut Option<PyErr>) -> Result<(), String> {
        self.signatures.answer(number, words, |operands| {
            let results = Python::attach(|py| {
                let results: Vec<Given> = self.function.call1(py, (number, returned(py, operands)))?.extract(py)?;
                tensors(py, &results)
            });
            results.map_err(|error| raised.insert(error).to_string())
        })
    }
}
