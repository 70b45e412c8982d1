//! Sliding windows: a reduction over a view whose first axes run over the window's taps.

use tpuc_frontend::ir::{ComputationId, PadDim, WindowDim};

use super::array::Array;
use super::prefix::PrefixSum;
use super::reduction::Monoid;
use super::{Arrays, Lowering};
use crate::Error;
use crate::graph::map::{Affine, Map};

/// Where each element falls in more windows than this, they are built up by doubling.
const MOST_OVERLAP: usize = 12;

pub fn padding_of(window: &WindowDim) -> PadDim {
    PadDim { low: window.padding_low, high: window.padding_high, interior: window.base_dilation - 1 }
}

/// A cumulative sum comes as a window that is as long as its dimension, and whose first position holds one element. Says
/// whether it runs from the end.
fn direction_of_prefix(dim: &WindowDim, length: usize) -> Option<bool> {
    let is_plain =
        length > 1 && dim.size == length && (dim.stride, dim.base_dilation, dim.window_dilation) == (1, 1, 1);
    let (padding, all_but_one) = ((dim.padding_low, dim.padding_high), length as i64 - 1);
    let (is_forward, is_reversed) = (padding == (all_but_one, 0), padding == (0, all_but_one));
    (is_plain && (is_forward || is_reversed)).then_some(is_reversed)
}

/// The index into the padded input of a tap and an output position.
pub fn tap_index(window: &WindowDim, tap_axis: usize, position_axis: usize) -> Affine {
    Affine::default().plus(tap_axis, window.window_dilation as i64).plus(position_axis, window.stride as i64)
}

/// The sizes of the taps' axes and then the positions', and how they read the padded input.
pub fn windowed(window: &[WindowDim], positions: &[usize]) -> (Vec<usize>, Map) {
    let sizes = window.iter().map(|dim| dim.size).chain(positions.iter().copied()).collect();
    (sizes, window.iter().enumerate().map(|(axis, dim)| tap_index(dim, axis, window.len() + axis)).collect())
}

impl Lowering<'_> {
    pub fn reduce_window(
        &self,
        arrays: &[Array],
        initial: &[Array],
        window: &[WindowDim],
        reducer: ComputationId,
        dims: &[usize],
    ) -> Result<Arrays, Error> {
        if dims.contains(&0) {
            return Ok(initial.iter().map(|scalar| self.spread(scalar, dims)).collect());
        }
        let monoid = self.monoid(reducer, initial)?;
        let (mut lifted, mut window) = (self.lifted(&monoid, arrays), window.to_vec());
        for (dimension, dim) in window.iter_mut().enumerate() {
            if let Some(is_reversed) =
                direction_of_prefix(dim, arrays[0].dims[dimension]).filter(|_| !arrays[0].is_empty())
            {
                lifted = PrefixSum { lowering: self, monoid: &monoid, is_reversed }.of(&lifted, dimension);
                *dim = WindowDim { size: 1, padding_low: 0, padding_high: 0, ..*dim };
            }
        }
        let padding: Vec<PadDim> = window.iter().map(padding_of).collect();
        let pad = |(array, identity)| self.padded(array, identity, &padding);
        let mut padded: Arrays = lifted.iter().zip(&monoid.identity).map(pad).collect();
        for (dimension, dim) in window.iter_mut().enumerate() {
            if dim.size.div_ceil(dim.stride).min(dims[dimension]) > MOST_OVERLAP {
                padded = self.slide_by_doubling(&monoid, padded, dimension, dim);
                dim.size = 1;
            }
        }
        let (sizes, map) = windowed(&window, dims);
        let taps: Arrays = padded.iter().map(|array| self.viewed(array, &map, &sizes)).collect();
        Ok(self.concluded(&monoid, self.folded(&monoid, &taps, &Vec::from_iter(0..dims.len())), initial))
    }

    /// The window at every position along one dimension, in a number of steps that is the logarithm of its size.
    fn slide_by_doubling(&self, monoid: &Monoid, elements: Arrays, dimension: usize, window: &WindowDim) -> Arrays {
        let joined = |first: &Arrays, second: &Arrays, taps_in_first: usize| {
            let shift = taps_in_first * window.window_dilation;
            let length = first[0].dims[dimension].min(second[0].dims[dimension] - shift);
            let first = first.iter().map(|array| self.range(array, dimension, 0, length));
            let second = second.iter().map(|array| self.range(array, dimension, shift, length));
            self.mapped(&monoid.combine, &first.chain(second).collect::<Arrays>())
        };
        let (mut windows, mut taps) = (elements.clone(), 1);
        for bit in (0..window.size.ilog2()).rev() {
            (windows, taps) = (joined(&windows, &windows, taps), 2 * taps);
            if window.size >> bit & 1 == 1 {
                (windows, taps) = (joined(&windows, &elements, taps), taps + 1);
            }
        }
        windows
    }
}
