//! What kernels and the driver agree on: the maps of SMEM, of the sync flags and of VMEM's spill area.

pub mod flags;
pub mod smem;
pub mod vmem;

pub use smem::OperandId;
