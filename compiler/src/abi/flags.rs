//! The map of the sync flags.

use std::ops::Range;

/// Fetches of a kernel's code, and of a page of the driver.
pub const KERNEL_CODE: usize = 0;
pub const DRIVER_PAGE: usize = 1;
pub const PREFETCH: usize = 2;
/// A gather's batches take turns with these.
pub const GATHER: Range<usize> = 3..6;
/// From here on, two for each set of windows that move together.
pub const WINDOWS: usize = GATHER.end;
