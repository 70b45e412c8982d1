//! Lowers kernels to loops of machine operations on virtual registers.
//!
//! `kernel` goes through a kernel's statements. The scalar ones are `scope`'s, and each `compute` becomes one flattened
//! loop (`sweep`) of vector work (`work`), of transposes (`transpose`), of matrix work (`matmul`) or of a `scatter`.
//! `jam` then has a contraction's loop do its neighbours' iterations too. The loops reach their blocks through
//! `access`, and compute on one vreg through `element` and `math`.
//!
//! The invariant, which [`ir::Routine::verify`] checks: no value outlives its basic block or its iteration, so the
//! scheduler can take each piece on its own.

mod access;
pub mod builder;
pub mod code;
mod compute;
pub mod convention;
mod element;
mod far_address;
mod frame;
pub mod ir;
mod jam;
mod kernel;
mod math;
mod matmul;
pub mod ops;
mod scalar;
mod scatter;
pub mod scope;
mod script;
mod sweep;
mod transpose;
mod work;

pub use kernel::lower;
