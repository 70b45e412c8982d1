//! The simulator: runs a program with real values and counted cycles, and faults on every hazard.
//!
//! A [`Device`] holds tensors and runs the program on them. [`time`] counts the same cycles without any tensors.
//! This crate knows the instruction set and nothing of HLO or of the compiler.
//!
//! The work is split three ways, and `processor` runs the three together, one straight run of bundles at a time:
//!
//! - `timing` knows latencies and FIFOs, and sees no value at all;
//! - `scalar`, `imem` and `dma` decide where control goes and which memory is touched;
//! - `values` computes vregs. A timing-only run has `partial` in its place, which computes only what decides an
//!   address or a branch.
//!
//! On a slice, `pod` runs a processor for each core beside the network, and `races` checks the order between cores.

mod decode;
mod device;
mod digest;
mod dma;
mod error;
mod imem;
mod memory;
mod partial;
mod pod;
mod processor;
mod python_lines;
mod races;
mod recording;
mod report;
mod run;
mod scalar;
mod timing;
mod values;

pub use device::Device;
pub use error::{Error, Fault, FaultKind, Place};
pub use memory::{Memories, POISON};
pub use report::{
    Bound, CollectiveReport, Direction, Energy, LinkReport, Profile, Report, Roofs, SliceReport, SourceReport,
    StepReport, Waits, numbers, timeline,
};
pub use run::{NO_CALLBACKS, Observer, Progress, RunOptions, time, time_observed};
