//! The part of VMEM that belongs to no buffer.

/// From row 0 on, for the vregs that a kernel's loops spill: 64 of them.
pub const SPILL_ROWS: usize = 512;
