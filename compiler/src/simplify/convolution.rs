//! A convolution is a sum of products in which one view slides. It takes the first of these forms that applies:
//!
//! | Form | For | Idea |
//! |---|---|---|
//! | `with_phases_as_features` | A dilated input, and few features or many phases | One convolution without holes, and then depth to space |
//! | `in_phases` | Any other dilated input | One convolution without holes for each phase of the result |
//! | `in_strips` | A large image of few channels | im2col across the height, with positions on the lanes |
//! | `in_runs` | A small image of few channels | im2col along the width, with channels on the lanes |
//! | `tap_by_tap` | All others | Implicit im2col: no copy, and a matrix product for each tap |

use itertools::Itertools;
use tpuc_frontend::ir::{Convolution, PadDim, WindowDim};
use tpuc_isa::LANES;
use tpuc_tensor::Shape;

use super::Lowering;
use super::array::Array;
use super::contraction::Product;
use super::window::{padding_of, tap_index};
use crate::graph::map::{Affine, Map, with_last};

/// So few channels would leave most of the MXU's depth empty, and so many positions fill enough of its columns.
const FEW_CHANNELS: usize = 16;
const MANY_POSITIONS: usize = 24;
/// Each phase is a convolution of its own, and those of several dimensions multiply.
const MOST_PHASES: usize = 4;
const MOST_PHASED_DIMENSIONS: usize = 3;

/// To push a row through an MXU, on a chip that has four, where runs gain least.
const CYCLES_PER_MXU_ROW: f64 = 0.25;
/// For a DMA to move one run within VMEM.
const CYCLES_PER_RUN: f64 = 0.25;
/// The latency of the two copies' DMAs.
const COPY_CYCLES: f64 = 900.0;

fn input_padding(convolution: &Convolution) -> Vec<PadDim> {
    let mut padding = vec![PadDim { low: 0, high: 0, interior: 0 }; convolution.window.len() + 2];
    convolution.input_spatial.iter().zip(&convolution.window).for_each(|(&at, dim)| padding[at] = padding_of(dim));
    padding
}

/// Whether runs save the MXUs more cycles than their two copies take.
fn runs_pay(convolution: &Convolution, along: usize, input: &[usize], result: &[usize]) -> bool {
    let count = |dims: &[usize]| dims.iter().map(|&size| size as f64).product::<f64>();
    let (taps, channels) = (convolution.window[along].size, input[convolution.input_feature]);
    let (features, width) = (result[convolution.output_feature], result[convolution.output_spatial[along]]);
    let all_taps: f64 = convolution.window.iter().map(|dim| dim.size as f64).product();
    let rows_for_each_tap = count(result) / features as f64 * features.div_ceil(LANES) as f64;
    let rows_saved = rows_for_each_tap * all_taps * (1.0 - (taps * channels).div_ceil(LANES) as f64 / taps as f64);
    let pixels = count(input) / channels as f64;
    let runs = pixels * (1.0 + width as f64 / input[convolution.input_spatial[along]] as f64);
    channels <= FEW_CHANNELS && rows_saved * CYCLES_PER_MXU_ROW > runs * CYCLES_PER_RUN + COPY_CYCLES
}

impl Lowering<'_> {
    pub fn convolution(&self, convolution: &Convolution, input: &Array, kernel: &Array, shape: &Shape) -> Array {
        let is_plain = convolution.feature_group_count * convolution.batch_group_count == 1 && !input.is_empty();
        let joins_features = |dim: &WindowDim| {
            let are_few = shape.dims[convolution.output_feature] * dim.base_dilation <= LANES;
            let is_dilated = dim.base_dilation > 1 && (dim.stride, dim.window_dilation) == (1, 1);
            // Otherwise some phases would have fewer taps than others.
            is_dilated && dim.size.is_multiple_of(dim.base_dilation) && (are_few || dim.base_dilation > MOST_PHASES)
        };
        if let Some(at) = convolution.window.iter().rposition(joins_features).filter(|_| is_plain) {
            return self.with_phases_as_features(convolution, at, input, kernel, shape);
        }
        let has_holes = |dim: &WindowDim| {
            (2..=MOST_PHASES).contains(&dim.base_dilation) && (dim.stride, dim.window_dilation) == (1, 1)
        };
        if let Some(at) =
            convolution.window.iter().position(has_holes).filter(|&at| at < MOST_PHASED_DIMENSIONS && !input.is_empty())
        {
            return self.in_phases(convolution, at, input, kernel, shape);
        }
        let product = self.in_strips(convolution, input, kernel, shape);
        let product = product.or_else(|| self.in_runs(convolution, input, kernel, shape));
        let product = product.unwrap_or_else(|| self.tap_by_tap(convolution, input, kernel, shape));
        self.contracted(product, convolution.precision, shape)
    }

    /// Where each phase has as many taps, the phases can read the same inputs, and be further features of one result.
    fn with_phases_as_features(
        &self,
        convolution: &Convolution,
        at: usize,
        input: &Array,
        kernel: &Array,
        shape: &Shape,
    ) -> Array {
        let dim = &convolution.window[at];
        let (step, taps) = (dim.base_dilation, dim.size / dim.base_dilation);
        let (tap_axis, feature_axis) = (convolution.kernel_spatial[at], convolution.kernel_output_feature);
        let (positions, features) = (convolution.output_spatial[at], convolution.output_feature);
        let kernel = if dim.reversed { self.reversed(kernel, &[tap_axis]) } else { kernel.clone() };

        // Tap `t` of phase `r` is the kernel's tap `step * t + step - 1 - r`.
        let mut by_phase = Map::of_axes((0..kernel.rank()).map(|axis| axis + usize::from(axis >= feature_axis)));
        by_phase.0[tap_axis] =
            Affine::constant(step as i64 - 1).add_scaled(&by_phase[tap_axis], step as i64).plus(feature_axis, -1);
        let mut dims = kernel.dims.clone();
        dims[tap_axis] = taps;
        let mut split = dims.clone();
        split.insert(feature_axis, step);
        dims[feature_axis] *= step;
        let kernel = self.reshaped(&self.viewed(&kernel, &by_phase, &split), &dims);

        // Phase `r` of the window that starts at input `p` gives position `step * p + r - lead` of the result.
        let lead = step as i64 - 1 - dim.padding_low;
        let (first_input, skipped) = (lead.div_euclid(step as i64), lead.rem_euclid(step as i64) as usize);
        let (mut dense, mut part) = (convolution.clone(), shape.clone());
        (part.dims[positions], part.dims[features]) =
            ((skipped + shape.dims[positions]).div_ceil(step), step * shape.dims[features]);
        let length = input.dims[convolution.input_spatial[at]] as i64;
        let padding_high = first_input + (part.dims[positions] + taps - 1) as i64 - length;
        dense.window[at] = WindowDim {
            size: taps,
            padding_low: -first_input,
            padding_high,
            base_dilation: 1,
            reversed: false,
            ..*dim
        };
        let value = self.convolution(&dense, input, &kernel, &part);

        let mut split = part.dims.clone();
        split.splice(features..=features, [step, shape.dims[features]]);
        let mut map = Map::of_axes((0..shape.rank()).map(|axis| axis + usize::from(axis >= features)));
        map.0[positions] = Affine::axis(features).add_scaled(&map[positions], step as i64);
        let mut dims = shape.dims.clone();
        dims[positions] = step * part.dims[positions];
        let whole = self.overwritten(&self.undefined(shape.element, &dims), &self.reshaped(&value, &split), &map);
        self.range(&whole, positions, skipped, shape.dims[positions])
    }

    /// Where the input is dilated, as for the gradient of a stride, most taps fall in holes. The positions of the
    /// result that meet the same taps form a phase, which is a convolution without holes.
    fn in_phases(&self, convolution: &Convolution, at: usize, input: &Array, kernel: &Array, shape: &Shape) -> Array {
        let dim = &convolution.window[at];
        let (step, taps, positions) =
            (dim.base_dilation, convolution.kernel_spatial[at], convolution.output_spatial[at]);
        let kernel = if dim.reversed { self.reversed(kernel, &[taps]) } else { kernel.clone() };
        (0..step.min(shape.dims[positions])).fold(self.undefined(shape.element, &shape.dims), |whole, phase| {
            let first_tap = (dim.padding_low - phase as i64).rem_euclid(step as i64) as usize;
            let (mut part, mut dense, mut kernel_dims) = (shape.clone(), convolution.clone(), kernel.dims.clone());
            part.dims[positions] = (shape.dims[positions] - phase).div_ceil(step);
            let size = dim.size.saturating_sub(first_tap).div_ceil(step);
            let value = if size == 0 {
                self.filled(part.element, 0, &part.dims)
            } else {
                let padding_low = (dim.padding_low - (phase + first_tap) as i64) / step as i64;
                let length = input.dims[convolution.input_spatial[at]] as i64;
                let padding_high = (part.dims[positions] + size - 1) as i64 - length - padding_low;
                dense.window[at] =
                    WindowDim { size, padding_low, padding_high, base_dilation: 1, reversed: false, ..*dim };
                kernel_dims[taps] = size;
                let steps = (0..kernel.rank()).map(|axis| if axis == taps { (first_tap, step) } else { (0, 1) });
                self.convolution(&dense, input, &self.strided(&kernel, steps, &kernel_dims), &part)
            };
            let mut map = Map::identity(shape.rank());
            map.0[positions] = Affine::constant(phase as i64).plus(positions, step as i64);
            self.overwritten(&whole, &value, &map)
        })
    }

    /// The result's feature dimension is taken as two axes, for the group and the feature within it.
    fn tap_by_tap(&self, convolution: &Convolution, input: &Array, kernel: &Array, shape: &Shape) -> Product {
        let Convolution { window, input_spatial, output_feature, feature_group_count, batch_group_count, .. } =
            convolution;
        let groups = feature_group_count * batch_group_count;
        let result_axis = |dimension: usize| dimension + usize::from(dimension > *output_feature);
        let (rank, group, feature) = (shape.rank() + 1, *output_feature, output_feature + 1);
        let (features, channel) = (shape.dims[group] / groups, rank + window.len());
        let channels = kernel.dims[convolution.kernel_input_feature];
        let mut sizes = shape.dims.clone();
        sizes.splice(group..=group, [groups, features]);
        sizes.extend(window.iter().map(|dim| dim.size).chain([channels]));

        let (mut input_map, mut kernel_map) = (Map::identity(input.rank()), Map::identity(kernel.rank()));
        for (at, dim) in window.iter().enumerate() {
            input_map.0[input_spatial[at]] = tap_index(dim, rank + at, result_axis(convolution.output_spatial[at]));
            kernel_map.0[convolution.kernel_spatial[at]] = if dim.reversed {
                Affine::constant(dim.size as i64 - 1).plus(rank + at, -1)
            } else {
                Affine::axis(rank + at)
            };
        }
        let grouped =
            |axis: usize, count: usize| Affine::axis(axis).plus(group, if count > 1 { sizes[axis] as i64 } else { 0 });
        input_map.0[convolution.input_batch] = grouped(result_axis(convolution.output_batch), *batch_group_count);
        input_map.0[convolution.input_feature] = grouped(channel, *feature_group_count);
        kernel_map.0[convolution.kernel_input_feature] = Affine::axis(channel);
        kernel_map.0[convolution.kernel_output_feature] = grouped(feature, groups);

        // Windows overlap for free along any dimension but the one on the lanes.
        let unwindowed = [convolution.input_batch, convolution.input_feature].into_iter();
        let lanes = unwindowed.max_by_key(|&at| input.dims[at]).filter(|&at| input.dims[at] > 2);
        let order = with_last(input.rank(), lanes.filter(|_| input_spatial.contains(&(input.rank() - 1))));
        let padding = input_padding(convolution);
        let padding = order.iter().map(|&at| padding[at]).collect_vec();
        let (input, zero) = (self.arranged(input, &order), self.filled(input.ty, 0, &[]));
        // The MXU wants the lanes as they are, so to pad with others there would take two transposes.
        let input = if input.dims.iter().all(|&size| size < LANES) {
            self.padded_in_place(&input, &zero, &padding)
        } else {
            self.padded(&input, &zero, &padding)
        };
        let maps = [Map::of_axes(order).through(&input_map), kernel_map];
        Product { operands: [input, kernel.clone()], maps, sizes, rank, features: Some(feature) }
    }

    /// An im2col along the width alone, for a small image whose few channels lie on the lanes. Its width and its channels
    /// are merged into one dimension, in which a row of the window is one run. A DMA then brings each run to the first
    /// lanes, where it makes one sum in place of one for each tap.
    fn in_runs(&self, convolution: &Convolution, input: &Array, kernel: &Array, shape: &Shape) -> Option<Product> {
        let Convolution { window, input_spatial, kernel_spatial, output_spatial, .. } = convolution;
        let (width, rank) = (input.rank() - 2, shape.rank());
        let along = input_spatial.iter().position(|&dimension| dimension == width)?;
        let is_plain = convolution.feature_group_count * convolution.batch_group_count == 1
            && convolution.input_feature == width + 1
            && window[along].window_dilation == 1
            && window.iter().all(|dim| dim.padding_low >= 0 && dim.padding_high >= 0 && dim.base_dilation == 1)
            && !input.is_empty()
            && !shape.dims.contains(&0);
        if !is_plain || !runs_pay(convolution, along, &input.dims, &shape.dims) {
            return None;
        }
        let across = (0..window.len()).filter(|&at| at != along).collect_vec();
        let (channels, features) = (input.dims[width + 1], shape.dims[convolution.output_feature]);
        let (run, run_axis) = (window[along].size * channels, rank + across.len());

        let reversed = (0..window.len()).filter(|&at| window[at].reversed).map(|at| kernel_spatial[at]).collect_vec();
        let taps = across.iter().chain([&along]).map(|&at| kernel_spatial[at]);
        let order = taps.chain([convolution.kernel_input_feature, convolution.kernel_output_feature]).collect_vec();
        let summed_sizes = across.iter().map(|&at| window[at].size).chain([run]).collect_vec();
        let kernel = self.arranged(&self.reversed(kernel, &reversed), &order);
        let kernel = self.reshaped(&kernel, &[&summed_sizes[..], &[features]].concat());

        let mut image_map = Map::identity(width + 1);
        image_map.0[convolution.input_batch] = Affine::axis(convolution.output_batch);
        for (number, &at) in across.iter().enumerate() {
            image_map.0[input_spatial[at]] = tap_index(&window[at], rank + number, output_spatial[at]);
        }
        let step = window[along].stride * channels;
        image_map.0[width] = Affine::axis(run_axis).plus(output_spatial[along], step as i64);
        let kernel_map = Map::of_axes((rank..=run_axis).chain([convolution.output_feature]));
        Some(Product {
            operands: [self.padded_and_merged(input, &input_padding(convolution)), kernel],
            maps: [image_map, kernel_map],
            sizes: [&shape.dims[..], &summed_sizes].concat(),
            rank,
            features: Some(convolution.output_feature),
        })
    }

    /// `x` with zeros at its edges and its last two dimensions merged, in one copy.
    fn padded_and_merged(&self, x: &Array, padding: &[PadDim]) -> Array {
        let (width, channels) = (x.rank() - 2, x.dims[x.rank() - 1]);
        let mut dims = (0..=width).map(|at| x.dims[at] + (padding[at].low + padding[at].high) as usize).collect_vec();
        let mut map: Map = (0..=width).map(|at| Affine::axis(at).shifted(padding[at].low)).collect();
        let is_padded = dims[..] != x.dims[..=width];
        dims[width] *= channels;
        map.0[width] = Affine::axis(width + 1).add_scaled(&map[width], channels as i64);
        if is_padded { self.overwritten(&self.filled(x.ty, 0, &dims), x, &map) } else { self.reshaped(x, &dims) }
    }

    /// For an image of few channels, the whole window becomes one sum. The image is copied so that each of its columns
    /// holds, for each row of the result, the strip of pixels that the window covers. Neighbouring columns follow one
    /// another, so a window is then a run of strips, and it slides along them as along any outer dimension.
    fn in_strips(&self, convolution: &Convolution, input: &Array, kernel: &Array, shape: &Shape) -> Option<Product> {
        let Convolution { window, input_spatial, kernel_spatial, output_spatial, .. } = convolution;
        let along = (0..window.len()).max_by_key(|&at| input_spatial[at])?;
        let across = (0..window.len()).filter(|&at| at != along).collect_vec();
        // The result's other dimensions but its features. The longest goes on the lanes.
        let others = [convolution.output_batch].into_iter().chain(across.iter().map(|&at| output_spatial[at]));
        let others = others.sorted_by_key(|&dimension| shape.dims[dimension]).collect_vec();
        let (lanes, channels) = (*others.last()?, kernel.dims[convolution.kernel_input_feature]);
        let strip = across.iter().fold(channels, |strip, &at| strip.saturating_mul(window[at].size));
        let is_plain = convolution.feature_group_count * convolution.batch_group_count == 1
            && window[along].window_dilation == 1
            && !shape.dims.contains(&0);
        // Taking a few channels off the lanes would cost more than it gains. In a large image they are not there.
        let are_off_the_lanes = channels == 1
            || convolution.input_feature + 1 < input.rank()
            || input.dims.iter().any(|&size| size >= LANES);
        let pays =
            channels <= FEW_CHANNELS && shape.dims[lanes] >= MANY_POSITIONS && window[along].size * strip > channels;
        if !(is_plain && are_off_the_lanes && pays && strip <= LANES) {
            return None;
        }

        // The axes of the strips: the column, the taps across, the channel, and the others.
        let input = self.padded(input, &self.filled(input.ty, 0, &[]), &input_padding(convolution));
        let (columns, first_other) = (input.dims[input_spatial[along]], 2 + across.len());
        let axis_of = |dimension: usize| first_other + others.iter().take_while(|&&other| other != dimension).count();
        let taps = across.iter().map(|&at| window[at].size);
        let outer = others.iter().map(|&dimension| shape.dims[dimension]);
        let dims = [columns].into_iter().chain(taps).chain([channels]).chain(outer).collect_vec();
        let mut map = Map::identity(input.rank());
        map.0[input_spatial[along]] = Affine::axis(0);
        map.0[convolution.input_feature] = Affine::axis(first_other - 1);
        map.0[convolution.input_batch] = Affine::axis(axis_of(convolution.output_batch));
        for (number, &at) in across.iter().enumerate() {
            map.0[input_spatial[at]] = tap_index(&window[at], 1 + number, axis_of(output_spatial[at]));
        }
        let strips =
            self.reshaped(&self.viewed(&input, &map, &dims), &[&[columns * strip], &dims[first_other..]].concat());

        let reversed = (0..window.len()).filter(|&at| window[at].reversed).map(|at| kernel_spatial[at]).collect_vec();
        let features = [convolution.kernel_input_feature, convolution.kernel_output_feature];
        let order = [along].iter().chain(&across).map(|&at| kernel_spatial[at]).chain(features).collect_vec();
        let (rank, depth) = (shape.rank(), window[along].size * strip);
        let kernel = self.arranged(&self.reversed(kernel, &reversed), &order);
        let kernel = self.reshaped(&kernel, &[depth, shape.dims[convolution.output_feature]]);

        let sliding = Affine::axis(rank).plus(output_spatial[along], (window[along].stride * strip) as i64);
        let maps = [
            [sliding].into_iter().chain(others.iter().copied().map(Affine::axis)).collect(),
            Map::of_axes([rank, convolution.output_feature]),
        ];
        let sizes = [&shape.dims[..], &[depth]].concat();
        Some(Product { operands: [strips, kernel], maps, sizes, rank, features: Some(lanes) })
    }
}
