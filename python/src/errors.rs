//! The library's errors as exceptions, with the same messages.

use pyo3::create_exception;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use tpuc::ErrorKind;

create_exception!(tpuc, Error, PyException, "A bad, unsupported or too large input, and the base of tpuc's errors.");
create_exception!(tpuc, MachineFault, Error, "A hazard or another fault of the simulated machine.");
create_exception!(tpuc, NeedsInputs, Error, "A branch depends on values, so shapes alone cannot time the program.");
create_exception!(tpuc, Mismatch, Error, "The simulated results differ from the reference evaluator's.");
create_exception!(tpuc, InternalError, Error, "The compiler broke one of its own invariants, which is a bug in tpuc.");

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T, tpuc::Error> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| match error.kind() {
            ErrorKind::Fault => MachineFault::new_err(error.to_string()),
            ErrorKind::NeedsInputs => NeedsInputs::new_err(format!(
                "{error}\nhelp: give the arrays that it depends on to `.compile` or `.time`, or call it with arrays"
            )),
            ErrorKind::Mismatch => Mismatch::new_err(error.to_string()),
            ErrorKind::Internal => InternalError::new_err(error.to_string()),
            _ => Error::new_err(error.to_string()),
        })
    }
}

/// The choice with the `given` name, or an error that lists them.
pub fn choose<T>(what: &str, given: &str, choices: impl IntoIterator<Item = (&'static str, T)>) -> PyResult<T> {
    let mut names = Vec::new();
    for (name, choice) in choices {
        if name == given {
            return Ok(choice);
        }
        names.push(name);
    }
    Err(Error::new_err(format!("{what} must be one of {}, not {given:?}", names.join(", "))))
}
