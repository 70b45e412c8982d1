//! The parts that bands cut out of arrays.
//!
//! Under a window, most bands are alike but for where they lie. Those are made together, along a new outermost
//! dimension, so that they are one kernel however many there are.

use tpuc_isa::LANES;

use crate::graph::map::{Affine, Axis, Dims, Map};
use crate::rewrite::triangles::Triangle;

/// Along one dimension: a range for the first band, and how much further on it lies in each next one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: usize,
    pub length: usize,
    pub step: usize,
}

impl Span {
    pub fn new(start: usize, length: usize) -> Span {
        Span { start, length, step: 0 }
    }

    /// The columns that these rows can see, in whole vregs. Where hidden columns may count, only those at the end are
    /// left out, so that one correction stands for them.
    pub fn visible(self, triangle: Triangle, columns: usize) -> Span {
        // Bands that are made together must all see as many columns.
        let is_cut_short = triangle.may_count || self.start as i64 + triangle.least < 0;
        if self.step != 0 && is_cut_short {
            return Span::new(0, columns);
        }
        let clamped = |column: i64| column.clamp(0, columns as i64) as usize;
        let first = if triangle.may_count { 0 } else { clamped(self.start as i64 + triangle.least) };
        let end = clamped((self.start + self.length) as i64 + triangle.most).next_multiple_of(LANES).min(columns);
        // No dimension may be 1.
        let start = first.min(end - 2) / LANES * LANES;
        Span { start, length: end - start, step: self.step }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Region {
    pub spans: Vec<Span>,
    pub bands: usize,
}

impl Region {
    pub fn whole(dims: &[usize], bands: usize) -> Region {
        Region { spans: dims.iter().map(|&size| Span::new(0, size)).collect(), bands }
    }

    /// The axis of the part that is the array's first. It is 1 if the part differs from band to band, and so has a
    /// dimension for the bands ahead of that, and otherwise 0.
    pub fn first_axis(&self) -> usize {
        usize::from(self.spans.iter().any(|span| span.step != 0))
    }

    /// Whether the last band too lies within an array.
    pub fn fits(&self, dims: &[usize]) -> bool {
        self.spans.iter().zip(dims).all(|(span, &size)| span.start + (self.bands - 1) * span.step + span.length <= size)
    }

    /// The shape of the part.
    pub fn dims(&self) -> Dims {
        let bands = std::iter::repeat_n(self.bands, self.first_axis());
        bands.chain(self.spans.iter().map(|span| span.length)).collect()
    }

    /// Where each element of the part lies in the whole.
    pub fn map(&self) -> Map {
        let first = self.first_axis();
        let index = |(axis, span): (usize, &Span)| {
            Affine::axis(first + axis).plus(0, span.step as i64).shifted(span.start as i64)
        };
        self.spans.iter().enumerate().map(index).collect()
    }

    /// The region that `map` reads from this one in an array of `dims`, and the map between the two parts.
    pub fn under(&self, map: &Map, dims: &[usize]) -> (Region, Map) {
        let (mut map, sizes) = (map.through(&self.map()), self.dims());
        let mut under = Region { spans: Vec::new(), bands: self.bands };
        for (index, &size) in map.0.iter_mut().zip(dims) {
            let step = if self.first_axis() == 1 { index.factor(Axis::from(0)) } else { 0 };
            let in_one_band = index.clone().plus(0, -step);
            let (least, most) = in_one_band.bounds(&sizes);
            // No dimension may be 1, so one along which the map stands still is kept whole.
            if least < most && step >= 0 {
                *index = in_one_band.shifted(-least);
                under.spans.push(Span {
                    start: least as usize,
                    length: (most - least) as usize + 1,
                    step: step as usize,
                });
            } else {
                under.spans.push(Span::new(0, size));
            }
        }
        if under.first_axis() == 1 {
            map.0.insert(0, Affine::axis(0));
        }
        (under, map)
    }
}
