//! The simulator, tested from hand-written assembly.

mod checks;
mod cmem;
mod control;
mod device;
mod dma;
mod energy;
mod hazards;
mod host_calls;
mod instructions;
mod matrix;
mod pod;
mod random_programs;
mod replay;
mod report;
mod support;
mod timing_only;
mod wide_bundles;
