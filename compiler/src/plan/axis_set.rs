//! A set of a kernel's axes in one word, since the search for a tiling compares many.

use std::ops::{BitAnd, BitOr};

use crate::graph::map::Axis;

/// Every axis has two elements at least, so no nest that fits in memory has 64 of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AxisSet(u64);

impl AxisSet {
    pub fn of(axes: &[Axis]) -> AxisSet {
        axes.iter().copied().collect()
    }

    pub fn contains(self, axis: Axis) -> bool {
        self.0 >> axis.index() & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn meets(self, other: AxisSet) -> bool {
        !(self & other).is_empty()
    }

    pub fn includes(self, other: AxisSet) -> bool {
        self & other == other
    }
}

impl FromIterator<Axis> for AxisSet {
    fn from_iter<I: IntoIterator<Item = Axis>>(axes: I) -> AxisSet {
        AxisSet(axes.into_iter().fold(0, |bits, axis| bits | 1 << axis.index()))
    }
}

impl BitAnd for AxisSet {
    type Output = AxisSet;

    fn bitand(self, other: AxisSet) -> AxisSet {
        AxisSet(self.0 & other.0)
    }
}

impl BitOr for AxisSet {
    type Output = AxisSet;

    fn bitor(self, other: AxisSet) -> AxisSet {
        AxisSet(self.0 | other.0)
    }
}
