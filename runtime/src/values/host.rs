//! Which of the host's SIMD instructions to use. The choice changes the speed and never a bit of a result.

use fearless_simd::{Level, Simd, dispatch, prelude::*, u32x16};
use tpuc_isa::LANES;

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub struct Host {
    pub level: Level,
    /// The last that the MXU may use, if the host has the instructions.
    pub kernels: Kernels,
}

/// The families of GEMM kernels, the slowest first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub enum Kernels {
    Portable,
    Avx2,
    Avx512,
}

impl Host {
    pub fn chosen_by(options: &crate::RunOptions) -> Self {
        if options.portable { Host::portable() } else { Host::best() }
    }

    pub fn best() -> Self {
        Self { level: Level::new(), kernels: Kernels::Avx512 }
    }

    /// Only what every processor of the architecture has.
    pub fn portable() -> Self {
        Self { level: Level::baseline(), kernels: Kernels::Portable }
    }

    /// Every choice that a test can make on this host.
    #[cfg(test)]
    pub fn all() -> [Self; 4] {
        let with = |kernels| Self { kernels, ..Self::best() };
        [Self::best(), with(Kernels::Avx2), with(Kernels::Portable), Self::portable()]
    }

    /// Runs `work`, compiled for this host. It and all that it calls must be `#[inline(always)]`.
    #[inline(always)]
    pub fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        dispatch!(self.level, _ => work())
    }

    /// Transposes a 16 x 16 block, given a function that reads one of its rows and one that writes one.
    #[inline(always)]
    pub fn transpose_block<'a>(self, read: impl Fn(usize) -> &'a [u32], write: impl FnMut(usize, &[u32])) {
        dispatch!(self.level, simd => transpose_block(simd, read, write));
    }
}

/// The side of the blocks that [`Host::transpose_block`] takes.
pub const BLOCK: usize = 16;

#[inline(always)]
fn transpose_block<'a, S: Simd>(simd: S, read: impl Fn(usize) -> &'a [u32], mut write: impl FnMut(usize, &[u32])) {
    let mut rows = [u32x16::splat(simd, 0); BLOCK];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = u32x16::from_slice(simd, &read(index)[..BLOCK]);
    }
    // A perfect shuffle rotates the 8 bits of (row, column) by one, so four of them exchange the two.
    for _ in 0..BLOCK.ilog2() {
        let before = rows;
        for index in 0..BLOCK / 2 {
            (rows[2 * index], rows[2 * index + 1]) = before[index].interleave(before[index + BLOCK / 2]);
        }
    }
    for (index, row) in rows.iter().enumerate() {
        write(index, row.as_slice());
    }
}

/// Copies 128 words with the host's widest moves; as one copy, it would become a call to `memcpy`.
#[inline(always)]
pub fn copy_row(from: &[u32], to: &mut [u32]) {
    let (from, to) = (from[..LANES].as_chunks::<BLOCK>().0, to[..LANES].as_chunks_mut::<BLOCK>().0);
    for (from, to) in from.iter().zip(to) {
        *to = *from;
    }
}
