//! The simulator, tested from hand-written assembly.

mod cmem;
mod control;
mod device;
mod dma;
mod energy;
mod hazards;
mod instructions;
mod matrix;
mod random_programs;
mod report;
mod support;
mod timing_only;
mod wide_bundles;
