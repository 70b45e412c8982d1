//! Which groups are worth trying to merge, and which must keep their order. Both follow from the operands that they
//! have in common.

use itertools::iproduct;

use super::candidate::Candidate;
use crate::nest::Buffers;
use crate::tile::Binding;

/// A group is negligible beside another if its largest array is so many times smaller.
const NEGLIGIBLE: usize = 256;

/// A reason to expect a gain from merging a group with a later one.
#[derive(Clone, Copy, PartialEq)]
pub enum Affinity {
    /// It feeds the later one through the largest array that either touches. Or the later one is negligible, as work on
    /// a softmax's sums is, and would otherwise stand between it and the next.
    FeedsMost,
    /// It feeds the later one: vertical fusion.
    Feeds,
    /// It feeds the later one. Or, within an epoch, it shares an operand with it or comes just before it: horizontal
    /// fusion.
    Any,
}

impl Affinity {
    pub fn holds(self, earlier: &Candidate, later: &Candidate, are_neighbours: bool, buffers: &Buffers) -> bool {
        match self {
            Affinity::FeedsMost => feeds(earlier, later) && feeds_most(earlier, later, buffers),
            Affinity::Feeds => feeds(earlier, later),
            Affinity::Any if earlier.epoch != later.epoch => feeds(earlier, later),
            Affinity::Any => are_neighbours || common_operands(earlier, later).next().is_some(),
        }
    }
}

/// Whether the later one reads what the earlier one writes.
/// Within an epoch it is enough that the later one fills another part of the same array.
pub fn feeds(earlier: &Candidate, later: &Candidate) -> bool {
    common_operands(earlier, later).any(|(its, own)| its.is_written && (own.is_read || earlier.epoch == later.epoch))
}

/// Whether the two must keep their order.
pub fn depends(a: &Candidate, b: &Candidate) -> bool {
    common_operands(a, b).any(|(a, b)| a.is_written || b.is_written)
}

fn feeds_most(earlier: &Candidate, later: &Candidate, buffers: &Buffers) -> bool {
    let elements = |binding: &Binding| {
        let dims = &buffers[binding.buffer].dims;
        dims.iter().fold(1usize, |count, &size| count.saturating_mul(size))
    };
    let fed = common_operands(earlier, later).map(|(binding, _)| binding).filter(|binding| binding.is_written);
    let Some(largest_fed) = fed.map(elements).max() else { return false };
    let [earlier, later] = [earlier, later].map(|group| group.bindings.values().map(elements).max().unwrap_or(0));
    largest_fed >= earlier.max(later) || later <= earlier / NEGLIGIBLE
}

/// Each buffer that both use, as the one binds it and as the other does.
fn common_operands<'a>(a: &'a Candidate, b: &'a Candidate) -> impl Iterator<Item = (&'a Binding, &'a Binding)> {
    iproduct!(a.bindings.values(), b.bindings.values()).filter(|(a, b)| a.buffer == b.buffer)
}
