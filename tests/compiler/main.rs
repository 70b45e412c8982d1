//! Tests of the quality of the compiler's code: values, cycles, traffic, kernels and size. Every program is also
//! verified.
//!
//! After a change that is meant to alter the code, `INSTA_UPDATE=always cargo test --release --test compiler` renews
//! the snapshots.

mod attention;
mod callbacks;
mod chips;
mod cost_model;
mod dense;
mod fusion;
mod interleaving;
mod jamming;
mod joint;
mod latency;
mod linear_algebra;
mod memory;
mod overlap;
mod padding;
mod precision;
mod programs;
mod quantized;
mod size;
mod slices;
mod snapshots;
mod structure;
mod support;
mod values;
