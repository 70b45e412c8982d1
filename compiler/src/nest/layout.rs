//! How a buffer lies in memory, and which accesses a DMA can then serve.

use tpuc_isa::LANES;
use tpuc_tensor::{DeviceLayout, Form};

use crate::graph::Placement;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    /// In words. The last is 1, and the one before it is from one row of words to the next.
    pub strides: Vec<usize>,
    /// How many rows share a word.
    pub packing: usize,
    /// Set for a vector whose rows of 128 elements share words. Otherwise a vector has a word for each element.
    pub is_folded: bool,
    /// From one tile of 128 lanes to the next, unless rows simply run on.
    pub tile_stride: Option<usize>,
    pub words: usize,
}

impl Layout {
    pub fn row_major(dims: &[usize], packing: usize) -> Layout {
        Layout::with_pitch(dims, packing, dims.last().unwrap_or(&1).next_multiple_of(LANES))
    }

    /// Row-major, and without padding where there would be much of it.
    pub fn dense(dims: &[usize], packing: usize) -> Layout {
        Layout::in_form(Form::of(dims, packing), dims, packing)
    }

    fn in_form(form: Form, dims: &[usize], packing: usize) -> Layout {
        match form {
            Form::Tiles => Layout::row_major(dims, packing),
            Form::NarrowRows => Layout::with_pitch(dims, packing, dims[dims.len() - 1]),
            Form::FoldedVector => {
                let words = dims[0].div_ceil(LANES * packing) * LANES;
                Layout { is_folded: packing > 1, ..Layout::with_pitch(dims, packing, words) }
            }
        }
    }

    /// `pitch` is the words from one row of words to the next.
    fn with_pitch(dims: &[usize], packing: usize, pitch: usize) -> Layout {
        let mut extents = dims.to_vec();
        if let [.., rows, _] = &mut extents[..] {
            *rows = rows.div_ceil(packing);
        }
        extents.pop();
        Layout::around(dims.len(), &extents, pitch, packing, None)
    }

    /// `packing` is 1 where a packed array is seen as words.
    pub fn host(layout: &DeviceLayout, dims: &[usize], packing: usize) -> Layout {
        if layout.form != Form::Tiles {
            return Layout::in_form(layout.form, dims, packing);
        }
        let tile = layout.word_rows * LANES;
        let tile_stride = (layout.lane_tiles > 1 && tile != LANES).then_some(tile);
        let outer = &dims[..dims.len().saturating_sub(2)];
        let mut around = Layout::around(outer.len(), outer, tile * layout.lane_tiles, packing, tile_stride);
        around.strides.extend([LANES, 1].into_iter().skip(2usize.saturating_sub(dims.len())));
        around
    }

    /// Outer dimensions of these extents around a slab of so many words, and a stride of 1 for any further one.
    fn around(rank: usize, extents: &[usize], slab: usize, packing: usize, tile_stride: Option<usize>) -> Layout {
        let (mut strides, mut words) = (vec![1; rank], slab);
        for (stride, extent) in strides.iter_mut().zip(extents).rev() {
            (*stride, words) = (words, words.saturating_mul(*extent));
        }
        Layout { strides, packing, is_folded: false, tile_stride, words: words.div_ceil(LANES).saturating_mul(LANES) }
    }

    /// Whether each row of the array starts a row of memory, so that what lies past its last column is padding.
    pub fn pads_its_rows(&self) -> bool {
        self.strides.iter().rev().skip(1).all(|stride| stride.is_multiple_of(LANES))
    }

    /// The word that holds the first element of a row, and the row's place in it. Rows count in row-major order.
    pub fn row_start(&self, dims: &[usize], mut row: usize) -> (usize, usize) {
        let (mut word, mut part) = (0, 0);
        for dimension in (0..dims.len().saturating_sub(1)).rev() {
            let mut index = row % dims[dimension];
            if Some(dimension) == self.packed_dimension() {
                (index, part) = (index / self.packing, index % self.packing);
            }
            word += index * self.strides[dimension];
            row /= dims[dimension];
        }
        (word, part)
    }

    /// The dimension whose rows share words.
    pub fn packed_dimension(&self) -> Option<usize> {
        self.strides.len().checked_sub(2).filter(|_| self.packing > 1)
    }

    /// Whether DMAs can serve an access to an array of `dims`, from a nest of `sizes`. A DMA moves whole words at fixed
    /// strides, so a store must not take a packed word apart, and no access may cross from tile to tile unevenly.
    pub fn serves(&self, dims: &[usize], placement: &Placement, sizes: &[usize], is_store: bool) -> bool {
        let map = &placement.map;
        let start = |dimension: usize| placement.starts.iter().find(|start| start.dimension == dimension);
        // Whether a dimension is walked along one axis of its own, in whole units of words or of tiles.
        let in_units = |dimension: usize, unit: usize| {
            let index = &map[dimension];
            let Some(axis) = index.unit_axis(sizes) else { return false };
            let is_own = map.axes().filter(|&other| other == axis).count() == 1
                && !placement.starts.iter().any(|start| start.map.uses(axis));
            let ends_in_padding = index.terms.len() == 1 && index.offset as usize + sizes[axis] == dims[dimension];
            is_own
                && index.terms.iter().all(|term| term.0 == axis || term.1 % unit as i64 == 0)
                && index.offset % unit as i64 == 0
                && start(dimension).is_none_or(|start| start.multiple % unit == 0)
                && (!is_store || sizes[axis].is_multiple_of(unit) || ends_in_padding)
        };
        let lanes = dims.len().wrapping_sub(1);
        let words_suit = self.packed_dimension().is_none_or(|rows| {
            let is_one_part =
                start(rows).is_none() && map[rows].terms.iter().all(|term| term.1 % self.packing as i64 == 0);
            (is_one_part && !is_store) || (in_units(rows, self.packing) && in_units(lanes, 1))
        });
        // Whether the lanes are walked in whole units, or else within one tile wherever those lead.
        let lanes_suit = |unit: usize| {
            let mut within = map[lanes].clone();
            within.terms.retain(|term| term.1 % unit as i64 != 0);
            within.offset %= LANES as i64;
            let (first, last) = within.bounds(sizes);
            let in_one_tile = start(lanes).is_none() && first >= 0 && last < LANES as i64;
            in_units(lanes, unit) || (in_one_tile && !(is_store && self.is_folded))
        };
        let tiles_suit = self.tile_stride.is_none() || map[lanes].terms.is_empty() || lanes_suit(LANES);
        let folds_suit = !self.is_folded || lanes_suit(LANES * self.packing);
        words_suit && tiles_suit && folds_suit
    }
}
