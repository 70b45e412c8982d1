//! How a whole array is cut into its members' pieces, and a piece into the shares that go different ways.

use std::ops::Range;

use itertools::Itertools;
use tpuc_isa::{LANES, SUBLANES};

use crate::communicator::Communicator;
use crate::graph::map::Dims;
use crate::graph::packing;
use crate::nest::{Amount, Buffer, Edge};

/// With so many units along an outer axis, its shares are even enough, and their runs of words longer than an inner
/// one's.
const ENOUGH_UNITS: usize = 48;
/// Rows are cut at whole vregs only if there are so many of those.
const LEAST_VREGS: usize = 16;

pub struct Pieces {
    /// The dimension of the whole that is cut.
    pub dimension: usize,
    /// A piece's extent along each dimension of the whole, which may be 1 along that one.
    pub extents: Dims,
    packing: usize,
}

impl Pieces {
    pub fn of(whole: &Buffer, communicator: &Communicator, dimension: usize) -> Pieces {
        let mut extents = whole.dims.clone();
        extents[dimension] /= communicator.size();
        Pieces { dimension, extents, packing: packing(whole.ty) }
    }

    /// The elements from one piece to the next.
    pub fn length(&self) -> usize {
        self.extents[self.dimension]
    }

    /// The dimension of a piece's own buffer that one of the whole's is, unless it lacks that.
    pub fn in_a_piece(&self, dimension: usize) -> Option<usize> {
        let before = self.extents[..dimension].iter().filter(|&&extent| extent > 1).count();
        (self.extents[dimension] > 1).then_some(before)
    }

    /// All of a piece.
    pub fn whole_box(&self) -> Vec<Range<usize>> {
        self.extents.iter().map(|&extent| 0..extent).collect()
    }

    /// The corner of a box within the piece of some rank.
    pub fn corner_in_the_whole(&self, part: &[Range<usize>], rank: Amount) -> Vec<Amount> {
        let mut position = part.iter().map(|range| Amount::from(range.start)).collect_vec();
        position[self.dimension] = rank * self.length() + part[self.dimension].start;
        position
    }

    pub fn corner_in_a_piece(&self, part: &[Range<usize>]) -> Vec<Amount> {
        part.iter().zip(&self.extents).filter(|(_, extent)| **extent > 1).map(|(range, _)| range.start.into()).collect()
    }

    /// The edges of a box that goes into a whole, from another whole or from a piece's own buffer.
    pub fn edges(&self, part: &[Range<usize>], is_from_a_piece: bool) -> Vec<Edge> {
        let edge = |(dimension, range): (usize, &Range<usize>)| {
            let in_a_piece = self.in_a_piece(dimension)?;
            let source = (if is_from_a_piece { in_a_piece } else { dimension }, 1);
            Some(Edge { count: range.len().into(), source, destination: (dimension, 1) })
        };
        part.iter().enumerate().filter_map(edge).collect()
    }

    /// Cuts along a dimension keep words and tiles whole if they fall at multiples of this.
    pub fn unit(&self, dimension: usize) -> usize {
        let later = self.extents[dimension + 1..].iter().filter(|&&extent| extent > 1).count();
        let is_a_vector = self.extents.iter().filter(|&&extent| extent > 1).count() == 1;
        match later {
            0 if is_a_vector => LANES * self.packing,
            0 => LANES,
            1 if self.extents[dimension] >= LEAST_VREGS * SUBLANES * self.packing => SUBLANES * self.packing,
            1 => self.packing,
            2.. => 1,
        }
    }

    fn units(&self, dimension: usize) -> usize {
        self.extents[dimension].div_ceil(self.unit(dimension))
    }

    fn dimension_to_share(&self) -> usize {
        let best = (0..self.extents.len()).rev().max_by_key(|&dimension| self.units(dimension).min(ENOUGH_UNITS));
        best.expect("no exchange is of scalars")
    }

    pub fn most_shares(&self) -> usize {
        self.units(self.dimension_to_share())
    }

    /// A piece as so many boxes of about one size.
    pub fn shares(&self, count: usize) -> Vec<Vec<Range<usize>>> {
        let dimension = self.dimension_to_share();
        let cut =
            |share: usize| (self.units(dimension) * share / count * self.unit(dimension)).min(self.extents[dimension]);
        let share = |share: usize| {
            let mut part = self.whole_box();
            part[dimension] = cut(share)..cut(share + 1);
            part
        };
        (0..count).map(share).collect()
    }
}
