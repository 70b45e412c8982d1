//! Asks before a large allocation, since Rust ends the process when one fails.

/// Allocations below this are taken for granted.
const SMALL: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("too large for this computer's memory: {} MiB more are needed", bytes >> 20)]
#[non_exhaustive]
pub struct OutOfMemory {
    pub bytes: usize,
}

/// Whether the system would grant this many more bytes now.
pub fn ensure_memory(bytes: usize) -> Result<(), OutOfMemory> {
    let mut probe = Vec::<u8>::new();
    if bytes >= SMALL && (available().is_some_and(|most| bytes > most) || probe.try_reserve_exact(bytes).is_err()) {
        return Err(OutOfMemory { bytes });
    }
    // The optimiser may otherwise drop the unused allocation, and assume that it succeeds.
    std::hint::black_box(&probe);
    Ok(())
}

/// Linux grants more than it has, and kills the process that then touches it. Other systems have no such file.
fn available() -> Option<usize> {
    let figures = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = |name: &str| -> Option<usize> {
        figures.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
    };
    Some((kibibytes("MemAvailable:")? + kibibytes("SwapFree:")?).saturating_mul(1024))
}
