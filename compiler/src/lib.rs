//! Compiles a verified HLO module to a program for a target. `docs/architecture.md` follows the stages.

mod abi;
mod bufferize;
mod cost;
mod error;
mod fuse;
mod graph;
#[allow(dead_code, unused_imports)]
mod kernel;
mod kernels;
mod link;
mod nest;
mod options;
mod plan;
mod rewrite;
mod schedule;
mod simplify;
mod tile;
mod vector;

use std::fmt::Display;
use std::ops::ControlFlow;

pub use error::Error;
use itertools::Itertools;
pub use options::{Level, Optimisation, Options, Stage};
use tpuc_frontend::Module;
use tpuc_isa::{Program, Target};

pub fn compile(module: &Module, target: &Target, options: &Options) -> Result<Program, Error> {
    match pipeline(module, target, options, None) {
        ControlFlow::Continue(program) => Ok(program),
        ControlFlow::Break(stopped) => {
            Err(stopped.err().unwrap_or_else(|| Error::Internal("no stage was asked for".to_owned())))
        }
    }
}

/// The text of one stage.
pub fn emit(module: &Module, target: &Target, options: &Options, stage: Stage) -> Result<String, Error> {
    pipeline(module, target, options, Some(stage))
        .break_value()
        .unwrap_or_else(|| Err(Error::Internal(format!("the stage {} never came", stage.name()))))
}

/// Breaks with the text of the wanted stage, or with an error.
type Flow<T> = ControlFlow<Result<String, Error>, T>;

fn pipeline(module: &Module, target: &Target, options: &Options, wanted: Option<Stage>) -> Flow<Program> {
    let show = |stage: Stage, text: &dyn Fn() -> String| {
        if wanted == Some(stage) { Flow::Break(Ok(text())) } else { Flow::Continue(()) }
    };

    let (graph, interface) = or_stop(simplify::simplify(module, options))?;
    or_stop(graph.verify().map_err(Error::Internal))?;
    show(Stage::Simplified, &|| graph.to_string())?;

    let graph = rewrite::round_shared_values(&graph);
    let graph = if options.enables(Optimisation::CausalSkipping) { rewrite::skip_hidden_blocks(graph) } else { graph };
    let graph = if options.enables(Optimisation::Layout) { rewrite::keep_strides_off_lanes(graph) } else { graph };
    let graph = rewrite::rewrite(&graph, target, options);
    or_stop(graph.verify().map_err(Error::Internal))?;
    show(Stage::Rewritten, &|| graph.to_string())?;

    let backend = kernels::Backend::new(&graph, &interface, target, options);
    show(Stage::Fused, &|| backend.nests().to_string())?;

    let kernels::Kernels { tiled, routines, scheduled } = or_stop(backend.kernels())?;
    show(Stage::Tiled, &|| tiled.to_string())?;
    show(Stage::Dot, &|| tiled.to_dot(&interface))?;
    show(Stage::Vector, &|| numbered(&routines))?;

    or_stop(scheduled.and_then(|scheduled| link::link(&tiled, &routines, scheduled, &interface, target, options)))
}

fn or_stop<T>(result: Result<T, Error>) -> Flow<T> {
    result.map_or_else(|error| Flow::Break(Err(error)), Flow::Continue)
}

fn numbered(kernels: &[impl Display]) -> String {
    kernels.iter().enumerate().map(|(index, kernel)| format!("kernel{index}\n{kernel}")).join("\n")
}
