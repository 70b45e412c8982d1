//! Compiles a verified HLO module to a program for a target. `docs/architecture.md` follows the stages.

// With every case named, rustc lists the places that a new operation or type must be given a meaning in.
#![warn(clippy::too_many_lines, clippy::wildcard_enum_match_arm)]

mod abi;
mod bufferize;
mod collectives;
mod communicator;
mod cost;
mod error;
mod fuse;
mod graph;
mod hashing;
mod interleave;
mod kernel;
mod link;
mod megacore;
mod memory;
mod nest;
mod options;
mod overlap;
mod pallas;
mod pipeline;
mod plan;
mod rewrite;
mod schedule;
mod simplify;
mod tile;
mod vector;

pub use error::Error;
pub use options::{Level, Optimisation, Options, Stage};
use tpuc_frontend::Module;
use tpuc_isa::{Program, Target};

pub fn compile(module: &Module, target: &Target, options: &Options) -> Result<Program, Error> {
    let (graph, interface) = pipeline::simplified(module, target, options)?;
    pipeline::run(&graph, &interface, target, options, None).program
}

/// The text of one stage. It can be shown even where a later stage fails.
pub fn emit(module: &Module, target: &Target, options: &Options, stage: Stage) -> Result<String, Error> {
    let (graph, interface) = pipeline::simplified(module, target, options)?;
    if stage == Stage::Simplified {
        return Ok(graph.to_string());
    }
    match pipeline::run(&graph, &interface, target, options, Some(stage)) {
        pipeline::Outcome { text: Some(text), .. } => Ok(text),
        pipeline::Outcome { program: Err(error), .. } => Err(error),
        pipeline::Outcome { program: Ok(_), .. } => {
            Err(Error::Internal(format!("the stage {} never came", stage.name())))
        }
    }
}
