//! What kernels and the driver agree on: the maps of SMEM and of the sync flags.

pub mod flags;
pub mod smem;

pub use smem::OperandId;
