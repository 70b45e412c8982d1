//! Compiles XLA's HLO text to TPU-style VLIW bundles, and simulates them with real values and counted cycles.
//!
//! A [`Module`] is parsed HLO. It compiles to a [`Program`], which can be timed as it is, or loaded on a [`Device`]
//! and run on tensors.
//!
//! ```
//! use tpuc::{Module, Options, ParseOptions, RunOptions, Shape, Target, Tensor};
//!
//! let hlo = "HloModule square
//!     ENTRY main {
//!       x = f32[3] parameter(0)
//!       ROOT y = f32[3] multiply(x, x)
//!     }";
//! let module = Module::parse(hlo, "square.hlo", &ParseOptions::default())?;
//! let program = module.compile(&Target::load("v5e")?, &Options::default())?;
//!
//! let mut device = program.load()?;
//! device.write(0, &Tensor::from_values(Shape::new("f32", [3])?, &[1.0, 2.0, 3.0])?)?;
//! let report = device.run(&RunOptions::default(), &mut ())?;
//! assert!(device.results()?[0].values().eq([1.0, 4.0, 9.0]));
//! assert_eq!(report.total.cycles, program.time(&RunOptions::default(), &mut ())?.total.cycles);
//! # Ok::<(), tpuc::Error>(())
//! ```
//!
//! This crate is the whole Rust interface. The `tpuc-*` crates behind it are internal, and may change in any release.

mod callbacks;
mod check;
mod cli;
mod error;
mod files;
mod module;
mod observer;
mod page;
mod profile;
mod program;
mod stablehlo;
mod target;
mod tensor;
mod text;
mod tiled;

pub use check::{Check, CheckOptions};
pub use error::{Error, ErrorKind};
pub use module::Module;
pub use observer::Observer;
pub use profile::{Grouping, profile_table, profile_table_by};
pub use program::{Device, Program};
pub use target::Target;
pub use tensor::{Shape, Tensor, random_inputs};
pub use text::summary;
pub use tpuc_compiler::{Level, Optimisation, Options};
pub use tpuc_frontend::ir::Precision;
pub use tpuc_frontend::{EvalOptions, ParseOptions};
pub use tpuc_isa::{BrokenLink, Slice, SliceError};
pub use tpuc_runtime::{
    Bound, CollectiveReport, Direction, Energy, LinkReport, Profile, Report, Roofs, RunOptions, SliceReport,
    SourceReport, StepReport, Waits,
};

/// For the `tpuc` command, the PJRT plugin and the Python package only.
#[doc(hidden)]
pub mod internal {
    pub use crate::callbacks::Callbacks;
    pub use crate::cli::command_line;
    pub use crate::files::write_file;
    pub use crate::stablehlo::{convert_with, mlir_in};
    pub use crate::tiled::{Footprint, Tiled};

    /// Where so many devices lie: the counts of chips along x, y and z and of slices, and then of devices on a chip.
    pub fn layout(
        target: &crate::Target,
        options: &crate::Options,
        devices: u32,
    ) -> Result<([u32; 4], u32), crate::Error> {
        let pod = tpuc_isa::Pod::new(&target.0, options.slice.as_ref(), devices);
        let topology = pod.and_then(|pod| pod.topology(&target.0)).map_err(crate::Error::input)?;
        Ok((topology.sides, target.0.devices_per_chip()))
    }

    /// Moves the text's device `n` to the place `places[n]` on the slice. They must be a permutation.
    pub fn place(module: &mut crate::Module, places: &[u32]) {
        module.ir.place(places);
    }

    /// Lets results take the memory of these parameters.
    pub fn donate(module: &mut crate::Module, parameters: &[usize]) {
        parameters.iter().for_each(|&parameter| module.ir.donate(parameter));
    }

    /// Whether any input could change the report of a timing-only run.
    pub fn timing_may_use_inputs(program: &crate::Program) -> bool {
        program.timing_may_use_inputs()
    }
}
