//! Targets: the figures of one TensorCore, as data.

mod builtin;
mod figures;
mod file;
mod rates;

pub use figures::Target;
pub(crate) use figures::{FIGURES, Figure};
pub use file::TargetError;

/// Sublanes in a vreg.
pub const SUBLANES: usize = 8;
/// Lanes in a vreg, and words in a VMEM row.
pub const LANES: usize = 128;
/// Bytes in a VMEM row, and in the unit in which HBM is transferred.
pub const ROW_BYTES: usize = 512;
/// The number of sync flags.
pub const SYNC_FLAGS: usize = 256;
/// The pushes that make one 128x128 transpose, and the results that it gives.
pub const TRANSPOSE_VREGS: u32 = 16;
/// The most MXUs or XLUs that an instruction can choose from.
pub const MAX_UNITS: u32 = 8;
