//! The bf16 product on hosts without bf16 instructions: both sides are widened to f32 once, and the inner loop holds
//! nothing but loads and multiply-adds.

use fearless_simd::{Simd, dispatch, f32x16, prelude::*};
use tpuc_isa::{LANES, SUBLANES};

use super::gemm::{ODD, PANEL, Tile};
use crate::values::float::NAN;
use crate::values::host::Host;
#[cfg(target_arch = "x86_64")]
use crate::values::host::Kernels;
use crate::values::vreg::Vreg;

/// The columns of a *band*, whose weights stay in the L1 cache while all the rows pass.
pub const BAND: usize = 16;

/// So many f32s, on a cache line of their own.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Line([f32; BAND]);

/// The odd elements of some pairs, then the even ones.
pub type Halves<T> = [T; 2];

/// Multiplies rows, a multiple of 8, by a band that is `PAIRS` pairs deep. Each row gives a line of sums.
pub type BandKernel<const PAIRS: usize> = fn(Host, &[Halves<[f32; PAIRS]>], &[Halves<Line>; PAIRS], &mut [Line]);

/// Room for the widened operands and a band's sums. Each thread has its own, so that it stays in that core's cache.
#[derive(Default)]
pub struct Scratch(Vec<Line>);

/// Does nothing and says so, unless the host's f32 arithmetic gives the defined result for these operands.
pub fn try_multiply(host: Host, rows: &[u32], tile: &Tile, results: &mut [Box<Vreg>], scratch: &mut Scratch) -> bool {
    // With the depth a constant, the inner loop needs no address arithmetic.
    let multiplied = match tile.pairs {
        64 => choose::<64>(host, rows, tile).map(|kernel| multiply(host, kernel, rows, tile, results, scratch)),
        128 => choose::<128>(host, rows, tile).map(|kernel| multiply(host, kernel, rows, tile, results, scratch)),
        _ => None,
    };
    multiplied.is_some()
}

fn choose<const PAIRS: usize>(host: Host, rows: &[u32], tile: &Tile) -> Option<BandKernel<PAIRS>> {
    #[cfg(target_arch = "x86_64")]
    if let Some(flushing) = super::avx2::flushing_kernel().filter(|_| host.kernels >= Kernels::Avx2) {
        let has_wider_vectors = host.level.as_avx512().is_some();
        return Some(if has_wider_vectors && is_exact(host, rows, tile) { plain } else { flushing });
    }
    is_exact(host, rows, tile).then_some(plain)
}

/// Whether no product can overflow and no sum can be subnormal. Every product is then exact in f32, so that plain
/// arithmetic, fused or not, gives the defined result.
fn is_exact(host: Host, rows: &[u32], tile: &Tile) -> bool {
    let (least_left, greatest_left) = exponent_range(host, bytemuck::cast_slice(rows));
    let (least_right, greatest_right) = exponent_range(host, bytemuck::cast_slice(&tile.panels));
    // A bf16 is a multiple of 2^(exponent - 7), and less than 2^(exponent + 1).
    least_left.min(least_right) >= -126
        && least_left + least_right - 14 >= -126
        && greatest_left + greatest_right + 2 <= 128
}

/// The least and the greatest exponent of some bf16 numbers, leaving out zeros, infinities and NaNs.
fn exponent_range(host: Host, elements: &[u16]) -> (i32, i32) {
    // Two offsets make those wrap round to the far end, which leaves a plain minimum and maximum to vectorise.
    let (least, greatest) = host.vectorize(
        #[inline(always)]
        || {
            let (mut least, mut greatest) = (u16::MAX, 0);
            for magnitude in elements.iter().map(|element| element & 0x7fff) {
                least = least.min(magnitude.wrapping_sub(1));
                greatest = greatest.max(magnitude.wrapping_add(0x80) as i16);
            }
            (least, greatest)
        },
    );
    (((i32::from(least) + 1) >> 7) - 127, ((i32::from(greatest) - 0x80) >> 7) - 127)
}

fn multiply<const PAIRS: usize>(
    host: Host,
    kernel: BandKernel<PAIRS>,
    rows: &[u32],
    tile: &Tile,
    results: &mut [Box<Vreg>],
    Scratch(room): &mut Scratch,
) {
    let rows = rows.as_chunks::<PAIRS>().0;
    // A tile of fp8 is deeper than it is wide.
    let (depth, columns) = (2 * PAIRS, tile.panels.len() / PAIRS * PANEL);
    let lines = depth + rows.len() * (1 + depth / BAND);
    room.resize(lines.max(room.len()), Line::default());
    let (band, room) = room[..lines].split_at_mut(depth);
    let band: &mut [Halves<Line>; PAIRS] = band.as_chunks_mut().0.try_into().expect("a line for each depth");
    let (sums, wide_rows) = room.split_at_mut(rows.len());
    let wide_rows = bytemuck::cast_slice_mut::<_, f32>(wide_rows).as_chunks_mut().0.as_chunks_mut().0;
    host.vectorize(
        #[inline(always)]
        || {
            for (pairs, [odd, even]) in rows.iter().zip(&mut *wide_rows) {
                widen(*pairs, odd, even);
            }
            for first in (0..columns).step_by(BAND) {
                for (pairs, [odd, even]) in tile.panels[first / PANEL * PAIRS..].iter().zip(&mut *band) {
                    widen(pairs.0.as_chunks().0[first % PANEL / BAND], &mut odd.0, &mut even.0);
                }
                kernel(host, wide_rows, band, sums);
                let column_of_vregs = results[first / LANES..].iter_mut().step_by(columns / LANES);
                for (vreg, sums) in column_of_vregs.zip(sums.as_chunks::<SUBLANES>().0) {
                    for (row, Line(sums)) in vreg.iter_mut().zip(sums) {
                        let words = sums.map(|sum| if sum.is_nan() { NAN } else { sum.to_bits() });
                        row.as_chunks_mut().0[first % LANES / BAND] = words;
                    }
                }
            }
        },
    );
}

/// The pairs come by value, so that the compiler need not fear that a store changes them.
#[inline(always)]
fn widen<const COUNT: usize>(pairs: [u32; COUNT], odd: &mut [f32; COUNT], even: &mut [f32; COUNT]) {
    for index in 0..COUNT {
        odd[index] = f32::from_bits(pairs[index] & ODD);
    }
    for index in 0..COUNT {
        even[index] = f32::from_bits(pairs[index] << 16);
    }
}

/// The kernel for operands of which [`is_exact`] holds.
fn plain<const PAIRS: usize>(
    host: Host,
    rows: &[Halves<[f32; PAIRS]>],
    band: &[Halves<Line>; PAIRS],
    sums: &mut [Line],
) {
    dispatch!(host.level, simd => plain_with(simd, rows, band, sums));
}

/// Takes as many rows at a time as keep eight of the host's vectors summing.
#[inline(always)]
fn plain_with<S: Simd, const PAIRS: usize>(
    simd: S,
    rows: &[Halves<[f32; PAIRS]>],
    band: &[Halves<Line>; PAIRS],
    sums: &mut [Line],
) {
    let strip = S::f32s::LEN / 2;
    for (rows, sums) in rows.chunks_exact(strip).zip(sums.chunks_exact_mut(strip)) {
        let mut block = [f32x16::splat(simd, 0.0); SUBLANES];
        for (pair, halves) in band.iter().enumerate() {
            for (half, weights) in halves.iter().enumerate() {
                let weights = f32x16::from_slice(simd, &weights.0);
                for row in 0..strip {
                    block[row] = f32x16::splat(simd, rows[row][half][pair]).mul_add(weights, block[row]);
                }
            }
        }
        for row in 0..strip {
            block[row].store_slice(&mut sums[row].0);
        }
    }
}
