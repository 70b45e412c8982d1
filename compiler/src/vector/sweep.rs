//! One loop over a kernel's blocks.
//!
//! A nest of loops is flattened into one, so that it fills and drains its pipeline just once. Every address is then a
//! function of the iteration's number alone, which the scalar slots work out on the side.

use std::cell::RefCell;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tpuc_isa::{LANES, Opcode::*, SUBLANES};

use super::builder::Builder;
use super::element::Element;
use super::frame::Frame;
use super::ir::Arg;
use super::ops::{Test, test};
use crate::graph::map::{Affine, Axis, Dims};
use crate::hashing::FxIndexMap;
use crate::plan::BlockId;

/// Where a vreg lies within one iteration: its first element along each of the kernel's axes, and which axes it spans.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    pub at: Dims,
    pub lane: Option<Axis>,
    pub row: Option<Axis>,
}

impl Position {
    pub fn moved(&self, axis: Option<Axis>, by: usize) -> Position {
        let mut moved = self.clone();
        axis.into_iter().for_each(|axis| moved.at[axis] += by);
        moved
    }

    pub fn spanning(&self, lane: Option<Axis>, row: Option<Axis>) -> Position {
        Position { at: self.at.clone(), lane, row }
    }
}

/// One loop of the nest that has been flattened. Each trip moves `step` elements along the axis.
#[derive(Clone, Copy)]
pub struct Level {
    pub axis: Axis,
    pub step: usize,
    pub trips: usize,
}

/// Some axes with those that `order` lists first, and in that order.
pub fn in_order(axes: &[Axis], order: &[Axis]) -> impl DoubleEndedIterator<Item = Axis> + use<> {
    let place = |axis: &Axis| order.iter().position(|listed| listed == axis).unwrap_or(order.len());
    axes.iter().copied().sorted_by_key(place)
}

/// A vreg of a block, with its row counted from the iteration's first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub block: BlockId,
    pub row: usize,
    /// Which of the elements in a packed word.
    pub part: usize,
}

/// A flattened loop, with its body as it is being built.
pub struct Sweep<'a> {
    pub frame: &'a Frame<'a>,
    pub b: Builder,
    /// Whether the sublanes of a vreg carry on along the axis of its lanes.
    pub is_folded: bool,
    /// Outermost first.
    pub levels: Vec<Level>,
    /// What has been stored lately, for the works that follow.
    pub forwarded: RefCell<FxHashMap<Key, Element>>,
    /// The parts of packed vregs that wait for the others.
    pub unpacked: RefCell<FxIndexMap<(BlockId, Position), Vec<Arg>>>,
}

impl<'a> Sweep<'a> {
    /// An iteration takes `unroll[axis]` elements along each of `axes`.
    pub fn new(frame: &'a Frame<'a>, axes: impl Iterator<Item = Axis>, unroll: &[usize]) -> Self {
        let levels =
            axes.map(|axis| Level { axis, step: unroll[axis], trips: frame.grid.extents[axis].div_ceil(unroll[axis]) });
        let levels = levels.filter(|level| level.trips > 1).collect();
        Sweep {
            frame,
            b: Builder::default(),
            is_folded: false,
            levels,
            forwarded: RefCell::default(),
            unpacked: RefCell::default(),
        }
    }

    pub fn trips_along(&self, is_counted: impl Fn(Axis) -> bool) -> usize {
        self.levels.iter().filter(|level| is_counted(level.axis)).map(|level| level.trips).product()
    }

    /// How far an axis goes on from one iteration to the next, if it does.
    pub fn step(&self, axis: Axis) -> Option<usize> {
        self.level(axis).map(|level| level.step)
    }

    fn level(&self, axis: Axis) -> Option<&Level> {
        self.levels.iter().find(|level| level.axis == axis)
    }

    pub fn origin(&self, lane: Option<Axis>, row: Option<Axis>) -> Position {
        Position { at: Dims::from_elem(0, self.frame.plan.sizes.len()), lane, row }
    }

    /// Every position in an iteration along some axes, given how far each goes and in what units. The last is innermost.
    pub fn positions(&self, from: &Position, axes: impl IntoIterator<Item = (Axis, usize, usize)>) -> Vec<Position> {
        axes.into_iter().fold(vec![from.clone()], |outer, (axis, span, unit)| {
            let along = |position: Position| (0..span).step_by(unit).map(move |by| position.moved(Some(axis), by));
            outer.into_iter().flat_map(along).filter(|position| self.is_inside(position)).collect()
        })
    }

    /// False where a position lies past the block in every iteration.
    pub fn is_inside(&self, position: &Position) -> bool {
        Axis::all(position.at.len())
            .zip(&position.at)
            .all(|(axis, &at)| at < self.frame.grid.extents[axis] || self.level(axis).is_some())
    }

    /// A sum over the loop's levels, given what one step along each axis adds.
    pub fn moving(&self, per_step: impl Fn(Axis, usize) -> i64) -> Arg {
        let b = &self.b;
        let (mut sum, mut inner_trips, mut inner_span) = (Arg::ZERO, 1, 0);
        for level in self.levels.iter().rev() {
            // The inner level's index is not wrapped; this one takes back what it ran up.
            let stride = per_step(level.axis, level.step);
            if stride != inner_span {
                sum = b.sadd(sum, b.smul(b.sdiv(b.iteration(), inner_trips), stride - inner_span));
            }
            (inner_trips, inner_span) = (inner_trips * level.trips, stride * level.trips as i64);
        }
        sum
    }

    /// The iteration's first element along an axis, within the block.
    pub fn index(&self, axis: Axis) -> Arg {
        self.moving(|other, step| if other == axis { step as i64 } else { 0 })
    }

    /// An index as a vector that the whole iteration shares, and the constant that a position adds to it.
    pub fn iota(&self, index: &Affine, position: &Position) -> (Arg, i64) {
        let b = &self.b;
        let origins = index.terms.iter().map(|&(axis, factor)| b.smul(self.frame.origin(b, axis), factor));
        let start =
            origins.fold(self.moving(|axis, step| index.factor(axis) * step as i64), |sum, origin| b.sadd(sum, origin));
        let within = [position.lane, position.row].into_iter().flatten().fold(b.splat(start), |sum, axis| {
            match (index.factor(axis), self.within_vreg(axis, position)) {
                (0, _) | (_, None) => sum,
                (factor, Some((_, offsets))) => b.add(b.mul(offsets, factor), sum),
            }
        });
        let of_the_position: i64 = index.terms.iter().map(|&(axis, factor)| factor * position.at[axis] as i64).sum();
        (within, of_the_position + index.offset)
    }

    /// How many real elements there are along an axis from the iteration's first on, unless there always are `needed`.
    pub fn elements_left(&self, axis: Axis, needed: usize) -> Option<Arg> {
        let (frame, b) = (self.frame, &self.b);
        let last_start = self.level(axis).map_or(0, |level| (level.trips - 1) * level.step);
        (last_start + needed > frame.least_extent(axis)).then(|| b.ssub(frame.extent(b, axis), self.index(axis)))
    }

    /// How many elements a vreg spans along an axis, and how far along it each word is.
    fn within_vreg(&self, axis: Axis, position: &Position) -> Option<(usize, Arg)> {
        let (b, iota) = (&self.b, |opcode| self.b.pure(opcode, &[]));
        match Some(axis) {
            lane if lane == position.lane && self.is_folded => {
                Some((SUBLANES * LANES, b.add(b.mul(iota(VIotaSublane), LANES), iota(VIotaLane))))
            }
            lane if lane == position.lane => Some((LANES, iota(VIotaLane))),
            row if row == position.row => Some((SUBLANES, iota(VIotaSublane))),
            _ => None,
        }
    }

    /// Which words of a vreg are real along an axis, and not padding; nothing if all always are.
    pub fn is_real(&self, axis: Axis, position: &Position) -> Option<Test> {
        let (width, offsets) = self.within_vreg(axis, position).unwrap_or((1, Arg::ZERO));
        let left = self.b.splat(self.elements_left(axis, position.at[axis] + width)?);
        Some(test(VGtS, self.b.sub(left, offsets), position.at[axis]))
    }
}
