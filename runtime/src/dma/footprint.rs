//! The set of words that one side of a DMA touches, and an exact test of whether two such sets meet.

use num_integer::gcd;
use std::fmt;

use arrayvec::ArrayVec;
use tpuc_isa::descriptor::DIMENSIONS;

/// The numbers `0, stride, 2 * stride, ..., steps * stride`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Term {
    stride: u64,
    steps: u64,
}

/// The words `first + a number from each term`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Footprint {
    pub first: u64,
    pub last: u64,
    terms: ArrayVec<Term, DIMENSIONS>,
}

impl Footprint {
    /// `length` words, at least one.
    pub fn contiguous(first: u64, length: u64) -> Self {
        Self { first, last: first + length - 1, terms: [Term { stride: 1, steps: length - 1 }].into_iter().collect() }
    }

    /// The words from `start` along `(count, stride)` pairs, unless one is outside `0..size`. No count may be 0.
    pub fn strided(start: u64, axes: impl Iterator<Item = (u32, i32)>, size: u64) -> Option<Self> {
        let mut footprint = Self { first: start, last: start, terms: ArrayVec::new() };
        for (count, stride) in axes.filter(|&(count, stride)| count > 1 && stride != 0) {
            let term = Term { stride: stride.unsigned_abs().into(), steps: u64::from(count - 1) };
            if stride < 0 {
                footprint.first = footprint.first.checked_sub(term.stride * term.steps)?;
            } else {
                footprint.last = footprint.last.checked_add(term.stride * term.steps)?;
            }
            footprint.terms.push(term);
        }
        (footprint.last < size).then_some(footprint)
    }

    /// Whether the two share a word. The cost depends on the number of dimensions, hardly on the number of words.
    ///
    /// Counting up from one's first word and down from the other's last, they meet if numbers from all their terms add
    /// up to the distance between the two.
    pub fn meets(&self, other: &Self) -> bool {
        if self.last < other.first || other.last < self.first {
            return false;
        }
        let mut terms: ArrayVec<Term, { 2 * DIMENSIONS }> = self.terms.iter().chain(&other.terms).copied().collect();
        terms.sort_unstable();
        let mut merged = ArrayVec::<Term, { 2 * DIMENSIONS }>::new();
        for term in terms {
            // A term that only continues a finer one, leaving no gap, becomes part of it.
            let continues =
                |finer: &&mut Term| term.stride % finer.stride == 0 && term.stride / finer.stride <= finer.steps + 1;
            match merged.iter_mut().find(continues) {
                Some(finer) => finer.steps += term.steps * (term.stride / finer.stride),
                None => merged.push(term),
            }
        }
        can_sum_to(other.last - self.first, &merged)
    }
}

/// Tries each multiple of the coarsest stride that leaves a remainder within reach of the finer terms.
fn can_sum_to(total: u64, terms: &[Term]) -> bool {
    let Some((coarsest, finer)) = terms.split_last() else { return total == 0 };
    if !total.is_multiple_of(terms.iter().fold(0, |divisor, term| gcd(term.stride, divisor))) {
        return false;
    }
    let reach: u64 = finer.iter().map(|term| term.stride * term.steps).sum();
    let least = total.saturating_sub(reach).div_ceil(coarsest.stride);
    let most = coarsest.steps.min(total / coarsest.stride);
    (least..=most).any(|steps| can_sum_to(total - steps * coarsest.stride, finer))
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last {
            write!(f, "word {:#x}", self.first)
        } else {
            write!(f, "words {:#x} to {:#x}", self.first, self.last)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn meeting_agrees_with_listing_every_word() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut generate = || {
            let start = random.i32(900..1100);
            let axes: Vec<_> = (0..random.usize(..=4)).map(|_| (random.u32(1..5), random.i32(-60..60))).collect();
            let words = axes.iter().fold(BTreeSet::from([start]), |words, &(count, stride)| {
                words.iter().flat_map(|word| (0..count as i32).map(move |step| word + step * stride)).collect()
            });
            (Footprint::strided(start as u64, axes.into_iter(), 2000).unwrap(), words)
        };
        let mut met = 0;
        for _ in 0..20_000 {
            let ((a, a_words), (b, b_words)) = (generate(), generate());
            assert_eq!(a.meets(&b), !a_words.is_disjoint(&b_words), "{a:?} {b:?}");
            met += usize::from(a.meets(&b));
        }
        assert!((2_000..18_000).contains(&met), "{met}");
    }
}
