//! HLO text to a verified graph IR, with its printer and its reference evaluator.

pub mod census;
mod error;
mod eval;
pub mod ir;
pub mod limits;
mod mlir;
mod pallas;
mod parse;
mod print;
mod verify;

pub use error::ParseError;
pub use eval::{EvalError, EvalOptions, evaluate, evaluate_observed};
pub use ir::Module;
pub use pallas::has_kernel_bytecode;
pub use parse::{EXPORT_RECIPE, HOW_TO_READ_MLIR, ParseOptions, first_line_of_mlir, parse, read};
