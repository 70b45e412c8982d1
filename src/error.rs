//! The one error type of the library, whose messages are those of the command line.

use std::fmt::Display;

/// What went wrong, for callers that act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A bad, unsupported or too large input, or a file that cannot be read or written.
    Input,
    /// Options that make no sense together.
    Usage,
    /// A hazard or another fault of the simulated machine.
    Fault,
    /// A timing-only run met a branch on a value that it does not know.
    NeedsInputs,
    /// The simulated results differ from the evaluator's.
    Mismatch,
    /// An [`Observer`](crate::Observer) ended the run.
    Cancelled,
    /// The compiler broke one of its own invariants. That is a bug in tpuc, and not the input's fault.
    Internal,
}

/// A message that names the cause and the place.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn input(message: impl Display) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn not_hlo(file: &str) -> Self {
        Self::input("this is a compiled program, and HLO text is needed here").in_file(file)
    }

    /// Puts the file's name first, unless the message starts with it already.
    pub(crate) fn in_file(self, file: impl Display) -> Self {
        let prefix = format!("{file}:");
        if self.message.starts_with(&prefix) { self } else { Self::new(self.kind, format!("{prefix} {self}")) }
    }

    pub(crate) fn help(self, help: impl Display) -> Self {
        Self::new(self.kind, format!("{self}\nhelp: {help}"))
    }

    pub(crate) fn of_run(error: tpuc_runtime::Error) -> Self {
        let kind = match error {
            tpuc_runtime::Error::Fault(_) => ErrorKind::Fault,
            tpuc_runtime::Error::NeedsInputs { .. } => ErrorKind::NeedsInputs,
            tpuc_runtime::Error::Cancelled => ErrorKind::Cancelled,
            _ => ErrorKind::Input,
        };
        Self::new(kind, error)
    }
}
