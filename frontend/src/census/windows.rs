//! Counts along one dimension of a sliding window, without visiting every position.

use std::collections::HashMap;

use crate::ir::WindowDim;

/// Far beyond any real dilation. It bounds the time and the memory of the count.
const MOST_REMAINDERS: usize = 1 << 20;

/// The pairs of a position and a tap that fall on a multiple of the input's dilation. Too many to count give 0, which
/// keeps the roofline a bound.
pub fn taps_on_lattice(window: &WindowDim, positions: usize) -> u64 {
    let period = window.base_dilation;
    if period.min(positions.max(window.size)) > MOST_REMAINDERS {
        return 0;
    }
    // Both repeat their places on the lattice after `period` steps.
    let by_remainder = |count: usize, step: usize, first: i64| {
        let mut counts: HashMap<i128, u64> = HashMap::new();
        for index in 0..count.min(period) {
            let remainder = (i128::from(first) + index as i128 * step as i128).rem_euclid(period as i128);
            *counts.entry(remainder).or_default() += (count - index).div_ceil(period) as u64;
        }
        counts
    };
    let taps = by_remainder(window.size, window.window_dilation, -window.padding_low);
    let with_taps = |(remainder, count): (i128, u64)| {
        count.saturating_mul(taps.get(&(-remainder).rem_euclid(period as i128)).copied().unwrap_or(0))
    };
    by_remainder(positions, window.stride, 0).into_iter().map(with_taps).fold(0, u64::saturating_add)
}

/// A lower bound on the elements along one dimension of the input that windows at so many positions touch.
pub fn touched_by_windows(window: &WindowDim, length: usize, positions: usize) -> u64 {
    if length == 0 || positions == 0 {
        return 0;
    }
    let (stride, dilation) = (window.stride as i128, window.base_dilation as i128);
    // Dilated taps leave no gaps only if the window moves by one, and far enough to close them.
    let (width, stride) = match window.window_dilation {
        1 => (window.size as i128, stride),
        spacing if stride == 1 && positions >= spacing => (((window.size - 1) * spacing + 1) as i128, 1),
        _ => (1, stride),
    };
    let first = -i128::from(window.padding_low);
    let end = (first + (positions as i128 - 1) * stride + width).min((length as i128 - 1) * dilation + 1);
    let touched = if width >= stride {
        // The elements lie at multiples of the dilation, and the windows cover one stretch.
        let elements_before = |place: i128| (place.max(0) + dilation - 1) / dilation;
        elements_before(end) - elements_before(first)
    } else if dilation == 1 {
        let covered_before =
            |place: i128| (place - first).max(0) / stride * width + ((place - first).max(0) % stride).min(width);
        covered_before(end) - covered_before(0)
    } else {
        0
    };
    touched.max(0) as u64
}
