//! Adds up the column sums of bands that are made together, as a window's are.
//!
//! Each band's columns lie a step further on than those of the band before, so they overlap. They are cut into *pieces*
//! of one step, of which piece `p` of band `b` belongs in *slot* `b + p` of the result. Away from the two ends every slot
//! has one of each piece, and those slots are added up in one pass.

use std::ops::Range;

use super::Cutter;
use super::regions::{Region, Span};
use crate::graph::map::{Affine, Map};
use crate::graph::{Node, Value};

/// The sums of some bands, which cover `region` of `node`.
pub struct BandSums<'a> {
    pub node: &'a Node,
    pub sums: Value,
    pub region: Region,
    pub column: usize,
}

impl Cutter<'_> {
    pub(super) fn with_sums_added(&self, mut so_far: Value, sums: &BandSums) -> Value {
        let (bands, Span { length, step, .. }) = (sums.region.bands, sums.region.spans[sums.column]);
        if bands == 1 {
            return self.with_part_added(so_far, sums.node, &sums.region, sums.sums);
        }
        let whole_pieces = length / step;
        let middle = whole_pieces.saturating_sub(1)..bands;
        let together = if whole_pieces > 1 && middle.len() >= whole_pieces { whole_pieces } else { 0 };
        so_far = self.with_pieces_added(so_far, sums, 0..together, middle.clone());
        for piece in 0..length.div_ceil(step) {
            let (pieces, slots) = (piece..piece + 1, piece..piece + bands);
            if piece < together {
                so_far = self.with_pieces_added(so_far, sums, pieces.clone(), slots.start..middle.start);
                so_far = self.with_pieces_added(so_far, sums, pieces, middle.end..slots.end);
            } else {
                so_far = self.with_pieces_added(so_far, sums, pieces, slots);
            }
        }
        so_far
    }

    fn with_pieces_added(&self, so_far: Value, sums: &BandSums, pieces: Range<usize>, slots: Range<usize>) -> Value {
        if pieces.is_empty() || slots.is_empty() {
            return so_far;
        }
        let Span { start, length, step } = sums.region.spans[sums.column];
        let mut region = Region { spans: sums.region.spans.clone(), bands: slots.len() };
        region.spans[sums.column] = Span {
            start: start + slots.start * step,
            length: step.min(length - pieces.start * step),
            step: if slots.len() > 1 { step } else { 0 },
        };
        let part = |piece: usize| {
            let (mut map, first_band) = (Map::identity(region.dims().len()), (slots.start - piece) as i64);
            match region.first_axis() {
                0 => map.0.insert(0, Affine::constant(first_band)),
                _ => map.0[0].offset = first_band,
            }
            map.0[1 + sums.column].offset = (piece * step) as i64;
            self.builder.view(sums.sums, &map, &region.dims())
        };
        let total = pieces.map(part).reduce(|total, next| self.builder.add(total, next)).expect("there are pieces");
        self.with_part_added(so_far, sums.node, &region, total)
    }

    fn with_part_added(&self, so_far: Value, node: &Node, region: &Region, part: Value) -> Value {
        let b = &self.builder;
        let earlier = b.view(so_far, &region.map(), &region.dims());
        self.with_part(node, so_far, region, if b.constant(earlier).is_some() { part } else { b.add(earlier, part) })
    }
}
