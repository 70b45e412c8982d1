//! The map of the sync flags.

use std::ops::Range;

/// The fetch of a page of the driver.
pub const DRIVER_PAGE: usize = 0;
/// The fetches of kernels' code: that of the next call, and those of the calls after it.
pub const KERNEL_CODE: Range<usize> = 1..5;
/// The rest are given out to semaphores.
pub const FIRST_SEMAPHORE: usize = KERNEL_CODE.end;
/// The semaphores that may be set aside for collectives, on which other cores signal that they are ready to receive.
/// They are taken from the last down.
pub const READY: Range<usize> = tpuc_isa::SYNC_FLAGS / 2..tpuc_isa::SYNC_FLAGS;
