//! The compiler's errors. Those of malformed HLO are the front end's.

/// Why a valid module could not be compiled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{file}:{line}: {instruction}: {what} is not supported")]
    Unsupported { file: String, line: u32, instruction: String, what: String },
    #[error("{file}:{line}: {instruction} is too large for this target: {why}")]
    TooLarge { file: String, line: u32, instruction: String, why: String },
    /// The program as a whole does not fit the target.
    #[error("{0}")]
    Program(String),
    #[error("internal compiler error, which is a bug in tpuc: {0}")]
    Internal(String),
}
