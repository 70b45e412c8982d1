//! Joins short summed axes into one that fills the MXU's depth.
//!
//! The gradient of a convolution's weights sums over the batch and the image, and each of those may be short. Both
//! operands are copied for it, which is cheap as long as their lanes stay as they are.

use itertools::Itertools;
use tpuc_isa::LANES;

use super::Lowering;
use super::array::Array;
use super::contraction::Product;
use crate::graph::map::{Affine, Axis, Map, picked};

/// The share of the depth that is good enough, and how many times better the joined axis must be.
const FULL_ENOUGH: f64 = 0.8;
const LEAST_GAIN: f64 = 1.8;
/// Below this, in rows pushed into an MXU, the copies would cost more than they save.
const LEAST_ROWS: f64 = 16384.0;
/// So many features on either side use each copied row often enough.
const LEAST_FEATURES: usize = 32;

/// Even with few features, a sum of so many MXU tiles is worth a copy.
const LEAST_THIN_TILES: f64 = 64.0;
/// A copy of up to so many rows stays in VMEM.
const MOST_THIN_ROWS: f64 = 16384.0;

/// The share of the MXU's depth that a sum of this length fills.
fn fullness(depth: usize) -> f64 {
    depth as f64 / depth.next_multiple_of(LANES) as f64
}

impl Product {
    fn axes_worth_joining(&self) -> Option<Vec<usize>> {
        let (summed, sizes) = (self.rank..self.sizes.len(), &self.sizes);
        let lanes =
            self.maps.iter().map(|map| map.last()?.as_axis().map(Axis::index)).collect::<Option<Vec<usize>>>()?;
        if lanes.iter().any(|&axis| axis >= self.rank) {
            return None;
        }
        let depth = summed.clone().map(|axis| sizes[axis]).max()?;
        let products: f64 = sizes.iter().map(|&size| size as f64).product();
        let rows_pushed = products / (depth * sizes[self.columns()?].min(LANES)) as f64;
        let is_wide = lanes.iter().all(|&axis| sizes[axis] >= LEAST_FEATURES) && rows_pushed >= LEAST_ROWS;
        // With few features, the time goes into loading and transposing tiles that are nearly empty.
        let rows_copied = products / lanes.iter().map(|&axis| sizes[axis] as f64).product::<f64>();
        let has_thin_tiles = rows_copied / depth as f64 >= LEAST_THIN_TILES && rows_copied <= MOST_THIN_ROWS;
        if !is_wide && !has_thin_tiles {
            return None;
        }
        // Joining an axis that slides makes a copy for each tap, so those come last.
        let slides = |axis: usize| {
            self.maps.iter().flat_map(|map| map.iter()).any(|index| index.factor(axis) != 0 && index.terms.len() > 1)
        };
        let (mut joined, mut length) = (Vec::new(), 1);
        for axis in summed.rev().sorted_by_key(|&axis| slides(axis)) {
            if fullness(length) < FULL_ENOUGH {
                joined.push(axis);
                length *= sizes[axis];
            }
        }
        (fullness(length) >= LEAST_GAIN * fullness(depth)).then_some(joined)
    }
}

impl Lowering<'_> {
    pub fn deepened(&self, product: Product) -> Product {
        let Some(joined) = product.axes_worth_joining() else { return product };
        // The joined axis comes last, and the others close up.
        let kept = (0..product.sizes.len()).filter(|axis| !joined.contains(axis)).collect_vec();
        let renaming = Map::of_axes((0..product.sizes.len()).map(|axis| kept.partition_point(|&other| other < axis)));
        let length: usize = joined.iter().map(|&axis| product.sizes[axis]).product();
        let [(lhs, lhs_map), (rhs, rhs_map)] = [0, 1].map(|side| {
            let (copy, mut map) = self.joined(&product.operands[side], &product.maps[side], &joined, &product.sizes);
            map = map.through(&renaming);
            map.0.insert(map.len() - 1, Affine::axis(kept.len()));
            (copy, map)
        });
        let sizes = picked(&product.sizes, kept).into_iter().chain([length]).collect();
        Product { operands: [lhs, rhs], maps: [lhs_map, rhs_map], sizes, ..product }
    }

    /// A copy of an operand with the joined axes as its last dimension but one, and the indices of the others.
    fn joined(&self, x: &Array, map: &Map, joined: &[usize], sizes: &[usize]) -> (Array, Map) {
        let is_cut = |index: &Affine| joined.iter().any(|&axis| index.factor(axis) != 0);
        let (lanes, rest) = (map.len() - 1, 0..map.len() - 1);
        // A dimension that no joined axis moves along stays whole. The other axes of the rest get one each.
        let whole = rest.clone().filter(|&at| !is_cut(&map[at])).collect_vec();
        let loose = rest.filter(|&at| is_cut(&map[at])).flat_map(|at| map[at].terms.iter().map(|term| term.0.index()));
        let loose = loose.filter(|axis| !joined.contains(axis)).unique().collect_vec();
        let spread = [&loose[..], joined].concat();
        let dims = picked(&x.dims, whole.iter().copied()).into_iter().chain(picked(sizes, spread.iter().copied()));
        let mut dims = dims.chain([x.dims[lanes]]).collect_vec();
        let to_copy = Map::of_axes(
            (0..sizes.len()).map(|axis| whole.len() + spread.iter().take_while(|&&it| it != axis).count()),
        );
        let index =
            |at: usize| whole.iter().position(|&it| it == at).map_or_else(|| map[at].through(&to_copy), Affine::axis);
        let view = self.viewed(x, &(0..lanes).map(index).chain([Affine::axis(dims.len() - 1)]).collect(), &dims);
        let first_joined = whole.len() + loose.len();
        let length = dims.drain(first_joined..first_joined + joined.len()).product();
        dims.insert(first_joined, length);
        let indices = whole.iter().map(|&at| map[at].clone()).chain(loose.into_iter().map(Affine::axis));
        (self.reshaped(&view, &dims), indices.chain([map[lanes].clone()]).collect())
    }
}
