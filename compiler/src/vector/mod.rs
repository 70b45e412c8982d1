//! Turns tiled kernels into loops of machine operations on virtual registers.

mod access;
pub mod builder;
pub mod code;
mod dma;
mod element;
mod frame;
mod gather;
pub mod ir;
mod kernel;
mod math;
mod matmul;
pub mod ops;
pub mod prefetch;
pub mod scalar;
mod sweep;
mod transpose;
mod work;

pub use kernel::lower;
