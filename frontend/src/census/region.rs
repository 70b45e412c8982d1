//! Parts of an array, and how many elements they hold.
//!
//! A region is exact while it is a few boxes. Where it would be more, only a lower bound on its size is kept.

use std::collections::HashMap;
use std::ops::Range;

/// These two bound the time that a region takes to measure. [`union_volume`] has a bit of a u32 for each box.
const MOST_RUNS: usize = 4096;
const MOST_BOXES: usize = 16;

/// Indices along one dimension, as runs that are sorted, apart and not empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Indices(Vec<Range<usize>>);

impl Indices {
    pub fn range(range: Range<usize>) -> Indices {
        Indices::of_runs(vec![range])
    }

    fn of_runs(mut runs: Vec<Range<usize>>) -> Indices {
        runs.retain(|run| !run.is_empty());
        runs.sort_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            let touches = next.start <= run.end;
            if touches {
                run.end = run.end.max(next.end);
            }
            touches
        });
        Indices(runs)
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(|run| run.len() as u64).sum()
    }

    /// `first + stride * index` for each, unless they are too many to list.
    pub fn strided(&self, first: usize, stride: usize) -> Option<Indices> {
        if stride == 1 {
            return Some(self.shifted_within(first as i64, usize::MAX));
        }
        let singles = self.0.iter().cloned().flatten().map(|index| first + stride * index..first + stride * index + 1);
        (self.len() <= MOST_RUNS as u64).then(|| Indices::of_runs(singles.collect()))
    }

    /// Moved by `shift`, without those that then lie outside `0..length`.
    pub fn shifted_within(&self, shift: i64, length: usize) -> Indices {
        let moved = |index: usize| index.saturating_add_signed(shift as isize).min(length);
        Indices::of_runs(self.0.iter().map(|run| moved(run.start)..moved(run.end)).collect())
    }

    /// Counted from the other end of a dimension.
    pub fn reversed(&self, length: usize) -> Indices {
        Indices::of_runs(self.0.iter().map(|run| length - run.end..length - run.start).collect())
    }

    /// Together with themselves moved by each of `count` multiples of `step`, unless they are too many to list.
    pub fn swept(&self, step: usize, count: usize) -> Option<Indices> {
        if self.0.iter().all(|run| run.len() >= step) {
            return Some(Indices::of_runs(self.0.iter().map(|run| run.start..run.end + step * (count - 1)).collect()));
        }
        let copies =
            (0..count).flat_map(|copy| self.0.iter().map(move |run| run.start + copy * step..run.end + copy * step));
        (count.saturating_mul(self.0.len()) <= MOST_RUNS).then(|| Indices::of_runs(copies.collect()))
    }
}

/// All the elements whose index along each dimension is one of those given for it.
pub type IndexBox = Vec<Indices>;

pub fn whole_box(dims: &[usize]) -> IndexBox {
    dims.iter().map(|&size| Indices::range(0..size)).collect()
}

/// The elements of a whole array.
pub fn element_count(dims: &[usize]) -> u64 {
    dims.iter().map(|&size| size as u64).product()
}

pub fn volume(indices: &IndexBox) -> u64 {
    indices.iter().map(Indices::len).product()
}

/// The default is empty.
#[derive(Clone, Debug, Default)]
pub struct Region {
    is_whole: bool,
    boxes: Vec<IndexBox>,
    /// It has at least so many elements, which may lie anywhere.
    at_least: u64,
}

impl Region {
    pub const WHOLE: Region = Region { is_whole: true, boxes: Vec::new(), at_least: 0 };

    pub fn anywhere(elements: u64) -> Region {
        Region { at_least: elements, ..Region::default() }
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn is_empty(&self) -> bool {
        !self.is_whole && self.boxes.is_empty() && self.at_least == 0
    }

    /// In an array of `dims`.
    pub fn elements(&self, dims: &[usize]) -> u64 {
        let all = element_count(dims);
        let boxes: Vec<&[Indices]> = self.boxes.iter().map(Vec::as_slice).collect();
        if self.is_whole { all } else { union_volume(&boxes).max(self.at_least).min(all) }
    }

    /// Both lie in an array of `dims`.
    pub fn add(&mut self, other: Region, dims: &[usize]) {
        if !self.is_whole && !other.is_whole {
            self.at_least = self.at_least.max(other.at_least);
            other.boxes.into_iter().for_each(|indices| self.add_box(indices));
        }
        if other.is_whole || self.elements(dims) == element_count(dims) {
            *self = Region::WHOLE;
        }
    }

    fn add_box(&mut self, indices: IndexBox) {
        if volume(&indices) == 0 {
            return;
        }
        // Two boxes that differ along one dimension at most are one box.
        for held in &mut self.boxes {
            let mut differing = (0..indices.len()).filter(|&axis| held[axis] != indices[axis]);
            match (differing.next(), differing.next()) {
                (None, _) => return,
                (Some(axis), None) if held[axis].0.len() + indices[axis].0.len() <= MOST_RUNS => {
                    held[axis] = Indices::of_runs([&held[axis].0[..], &indices[axis].0].concat());
                    return;
                }
                _ => {}
            }
        }
        if self.boxes.len() < MOST_BOXES {
            self.boxes.push(indices);
        } else {
            self.at_least = self.at_least.max(volume(&indices));
        }
    }

    /// The region of an operand that this one, in an array of `dims`, is made from.
    ///
    /// `of_box` gives that for a box, where it can be told, and `of_count` its least size for any so many elements.
    pub fn mapped(
        &self,
        dims: &[usize],
        of_box: impl Fn(&IndexBox) -> Option<IndexBox>,
        of_count: impl Fn(u64) -> u64,
    ) -> Region {
        let whole = self.is_whole.then(|| whole_box(dims));
        let mut mapped = Region::anywhere(of_count(self.elements(dims)));
        for indices in self.boxes.iter().chain(&whole).filter_map(of_box) {
            mapped.add_box(indices);
        }
        mapped
    }
}

/// Groups the indices of the first dimension by the set of boxes that hold them, and measures the rest of each group.
fn union_volume(boxes: &[&[Indices]]) -> u64 {
    match boxes {
        [] => return 0,
        [only] => return only.iter().map(Indices::len).product(),
        [[], ..] => return 1,
        _ => {}
    }
    let mut edges: Vec<(usize, u32)> = Vec::new();
    for (number, indices) in boxes.iter().enumerate() {
        edges.extend(indices[0].0.iter().flat_map(|run| [(run.start, 1 << number), (run.end, 1 << number)]));
    }
    edges.sort_unstable();
    let (mut lengths, mut holders) = (HashMap::<u32, u64>::new(), 0);
    for pair in edges.windows(2) {
        holders ^= pair[0].1;
        if pair[1].0 > pair[0].0 {
            *lengths.entry(holders).or_default() += (pair[1].0 - pair[0].0) as u64;
        }
    }
    let volume_of_group = |(holders, length): (u32, u64)| {
        let held = (0..boxes.len()).filter(|number| holders >> number & 1 == 1);
        length * union_volume(&held.map(|number| &boxes[number][1..]).collect::<Vec<_>>())
    };
    lengths.into_iter().map(volume_of_group).sum()
}
