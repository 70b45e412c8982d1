//! Affine index maps. Broadcasts, transposes, slices, reversals, splits and sliding windows are all one of these.

use std::fmt;
use std::ops::{Index, IndexMut};

use cranelift_entity::entity_impl;
use itertools::Itertools;
use smallvec::{SmallVec, smallvec};

pub type Dims = SmallVec<[usize; 4]>;

/// One loop of a nest or of a kernel. Lists with an entry for each axis, such as its sizes, are indexed by it.
///
/// In the graph an axis is just a position in a shape, so maps can be built from plain positions too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Axis(u32);
entity_impl!(Axis, "a");

pub type Axes = SmallVec<[Axis; 4]>;

impl Axis {
    /// The first `rank` axes, in order.
    pub fn all(rank: usize) -> impl DoubleEndedIterator<Item = Axis> + ExactSizeIterator + Clone {
        (0..rank).map(Axis::from)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl From<usize> for Axis {
    fn from(position: usize) -> Axis {
        Axis(position as u32)
    }
}

macro_rules! indexed_by_axis {
    ($list:ty) => {
        impl<T> Index<Axis> for $list {
            type Output = T;

            fn index(&self, axis: Axis) -> &T {
                &self[axis.index()]
            }
        }

        impl<T> IndexMut<Axis> for $list {
            fn index_mut(&mut self, axis: Axis) -> &mut T {
                &mut self[axis.index()]
            }
        }
    };
}
indexed_by_axis!([T]);
indexed_by_axis!(Vec<T>);
indexed_by_axis!(SmallVec<[T; 4]>);

/// A constant plus a multiple of each of some axes. The terms are sorted by axis, and none is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Affine {
    pub offset: i64,
    pub terms: SmallVec<[(Axis, i64); 2]>,
}

impl Affine {
    pub fn constant(offset: i64) -> Affine {
        Affine { offset, terms: SmallVec::new() }
    }

    pub fn axis(axis: impl Into<Axis>) -> Affine {
        Affine { offset: 0, terms: smallvec![(axis.into(), 1)] }
    }

    pub fn plus(mut self, axis: impl Into<Axis>, factor: i64) -> Affine {
        let axis = axis.into();
        match self.terms.binary_search_by_key(&axis, |term| term.0) {
            Ok(at) => self.terms[at].1 += factor,
            Err(at) => self.terms.insert(at, (axis, factor)),
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }

    pub fn shifted(mut self, by: i64) -> Affine {
        self.offset += by;
        self
    }

    /// `self + factor * other`
    pub fn add_scaled(self, other: &Affine, factor: i64) -> Affine {
        let shifted = self.shifted(factor * other.offset);
        other.terms.iter().fold(shifted, |sum, &(axis, inner)| sum.plus(axis, factor * inner))
    }

    /// With each axis replaced by what `map` gives for it.
    pub fn through(&self, map: &Map) -> Affine {
        if let Some(axis) = self.as_axis() {
            return map[axis].clone();
        }
        self.terms.iter().fold(Affine::constant(self.offset), |sum, &(axis, factor)| sum.add_scaled(&map[axis], factor))
    }

    /// With each axis replaced by another. Those are distinct.
    pub fn renamed(&self, axes: &[Axis]) -> Affine {
        let mut terms = SmallVec::from_slice(&self.terms);
        terms.iter_mut().for_each(|term: &mut (Axis, i64)| term.0 = axes[term.0]);
        terms.sort_unstable();
        Affine { offset: self.offset, terms }
    }

    pub fn as_axis(&self) -> Option<Axis> {
        if let (0, &[(axis, 1)]) = (self.offset, &self.terms[..]) { Some(axis) } else { None }
    }

    pub fn factor(&self, axis: impl Into<Axis>) -> i64 {
        let axis = axis.into();
        self.terms.iter().find(|term| term.0 == axis).map_or(0, |term| term.1)
    }

    /// The longest axis along which this goes up in steps of one.
    pub fn unit_axis(&self, sizes: &[usize]) -> Option<Axis> {
        let unit_terms = self.terms.iter().filter(|&&(_, factor)| factor == 1);
        unit_terms.map(|&(axis, _)| axis).max_by_key(|&axis| sizes[axis])
    }

    /// How many consecutive values it takes, up to a row's worth.
    pub fn run(&self, sizes: &[usize]) -> usize {
        self.unit_axis(sizes).map_or(1, |axis| sizes[axis].min(tpuc_isa::LANES))
    }

    /// The least and the greatest value, where the axes have these sizes.
    pub fn bounds(&self, sizes: &[usize]) -> (i64, i64) {
        let (mut least, mut most) = (self.offset, self.offset);
        for &(axis, factor) in &self.terms {
            let reach = factor * (sizes[axis] as i64 - 1);
            least += reach.min(0);
            most += reach.max(0);
        }
        (least, most)
    }
}

/// For each dimension of an array, its index in terms of the axes of whatever reads or writes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Map(pub Vec<Affine>);

impl Map {
    pub fn identity(rank: usize) -> Map {
        Map::of_axes(0..rank)
    }

    pub fn of_axes(axes: impl IntoIterator<Item = impl Into<Axis>>) -> Map {
        axes.into_iter().map(Affine::axis).collect()
    }

    /// The map that reads an array as its transpose, whose dimension `i` is the array's `order[i]`.
    pub fn transposing(order: &[usize]) -> Map {
        Map::of_axes(inverse_order(order))
    }

    /// Reads an array of this rank at one position along a dimension, which goes.
    pub fn fixing(rank: usize, dimension: usize, position: usize) -> Map {
        let mut map = Map::identity(rank - 1);
        map.0.insert(dimension, Affine::constant(position as i64));
        map
    }

    /// Takes the axes of `dims` to those of `dims` without its ones.
    pub fn squeezing(dims: &[usize]) -> Map {
        let mut indices = vec![Affine::constant(0); dims.len()];
        for (axis, dimension) in dims.iter().positions(|&size| size != 1).enumerate() {
            indices[dimension] = Affine::axis(axis);
        }
        Map(indices)
    }

    pub fn through(&self, inner: &Map) -> Map {
        self.iter().map(|index| index.through(inner)).collect()
    }

    /// Each dimension's axis, if they are plain and distinct.
    pub fn as_axes(&self) -> Option<Axes> {
        self.iter().map(Affine::as_axis).collect::<Option<Axes>>().filter(|axes| are_distinct(axes))
    }

    /// Each dimension's axis, if the map takes the whole of an array of `dims`, each element once per other axis.
    pub fn as_whole(&self, dims: &[usize], sizes: &[usize]) -> Option<Axes> {
        let axes = self.as_axes()?;
        let covered = axes.iter().map(|&axis| sizes[axis]);
        covered.eq(dims.iter().copied()).then_some(axes)
    }

    pub fn axes(&self) -> impl Iterator<Item = Axis> + '_ {
        self.iter().flat_map(|index| index.terms.iter().map(|term| term.0))
    }

    pub fn uses(&self, axis: impl Into<Axis>) -> bool {
        let axis = axis.into();
        self.axes().any(|used| used == axis)
    }
}

impl FromIterator<Affine> for Map {
    fn from_iter<I: IntoIterator<Item = Affine>>(indices: I) -> Map {
        Map(indices.into_iter().collect())
    }
}

impl std::ops::Deref for Map {
    type Target = [Affine];

    fn deref(&self) -> &[Affine] {
        &self.0
    }
}

pub fn squeezed(dims: &[usize]) -> Dims {
    dims.iter().copied().filter(|&size| size != 1).collect()
}

pub fn picked(dims: &[usize], axes: impl IntoIterator<Item = impl Into<Axis>>) -> Dims {
    axes.into_iter().map(|axis| dims[axis.into()]).collect()
}

/// For so few, comparing them all is far quicker than hashing.
pub fn are_distinct<T: PartialEq>(axes: &[T]) -> bool {
    axes.iter().enumerate().all(|(at, axis)| !axes[..at].contains(axis))
}

/// Each of a few items once, in order.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> SmallVec<[T; 4]> {
    let mut kept = SmallVec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

/// The axes below `rank` in order, but for one that goes last.
pub fn with_last(rank: usize, last: Option<usize>) -> Dims {
    (0..rank).filter(|&axis| Some(axis) != last).chain(last).collect()
}

/// The axes below `rank` in order, but for one that goes first.
pub fn with_first(rank: usize, first: usize) -> Dims {
    std::iter::once(first).chain((0..rank).filter(|&axis| axis != first)).collect()
}

/// The permutation that undoes `order`.
pub fn inverse_order(order: &[usize]) -> Dims {
    (0..order.len()).sorted_by_key(|&at| order[at]).collect()
}

impl fmt::Display for Affine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.terms.iter().map(|&(axis, factor)| match factor {
            1 => format!("{axis}"),
            _ => format!("{factor}{axis}"),
        });
        let offset = (self.offset != 0 || self.terms.is_empty()).then(|| self.offset.to_string());
        f.write_str(&terms.chain(offset).join("+").replace("+-", "-"))
    }
}

impl fmt::Display for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.iter().format(", "))
    }
}
