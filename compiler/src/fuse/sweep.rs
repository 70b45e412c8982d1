//! Sweeps over a straight run of candidates, and merges them greedily.

use itertools::{Either, Itertools};
use rustc_hash::FxHashSet;

use super::affinity::{self, Affinity};
use super::candidate::{Candidate, Candidates, Tilings};
use crate::nest::{Buffers, Nest};

/// How many groups back a group looks for partners, and how many of them it tries.
const MOST_LOOKBACK: usize = 64;
const MOST_PARTNERS: usize = 3;
/// The most groups that are merged at one go.
const LONGEST_CHAIN: usize = 4;

/// The last group and an earlier one as one.
struct Merger<'a> {
    merged: Candidate<'a>,
    gain: f64,
    earlier: usize,
    /// For each group between the two, whether it comes after their merger.
    follows: Vec<bool>,
}

struct Sweeper<'s, 'a> {
    candidates: &'s Candidates<'a>,
    buffers: &'a Buffers,
    found: Tilings,
    /// The nests of the mergers that were impossible or slower. A later sweep comes upon many of them again.
    refused: FxHashSet<Vec<*const Nest>>,
}

/// One sweep for each affinity. Gives the groups, and the tilings that were found on the way.
pub fn sweep<'a>(
    mut groups: Vec<Candidate<'a>>,
    affinities: &[Affinity],
    candidates: &Candidates<'a>,
    buffers: &'a Buffers,
) -> (Vec<Candidate<'a>>, Tilings) {
    let mut sweeper = Sweeper { candidates, buffers, found: Tilings::default(), refused: FxHashSet::default() };
    for &affinity in affinities {
        for group in std::mem::take(&mut groups) {
            groups.push(group);
            sweeper.merge_backwards(&mut groups, affinity);
        }
    }
    (groups, sweeper.found)
}

impl<'a> Sweeper<'_, 'a> {
    fn merged(&mut self, parts: &[&Candidate<'a>]) -> Option<(Candidate<'a>, f64)> {
        // A null ends each part.
        let nests = parts.iter().flat_map(|part| part.nests().chain([std::ptr::null()])).collect_vec();
        if self.refused.contains(&nests) {
            return None;
        }
        let merged = self.candidates.merged(parts, &mut self.found);
        if merged.is_none() {
            self.refused.insert(nests);
        }
        merged
    }

    /// Merges the last group with earlier ones for as long as that pays.
    fn merge_backwards(&mut self, groups: &mut Vec<Candidate<'a>>, affinity: Affinity) {
        let mut at = groups.len() - 1;
        loop {
            if let Some(Merger { merged, earlier, follows, .. }) = self.best_merger(&groups[..=at], affinity) {
                let between = groups.drain(earlier..=at).skip(1).zip(follows);
                let (after, before): (Vec<_>, Vec<_>) = between
                    .partition_map(|(group, follows)| if follows { Either::Left(group) } else { Either::Right(group) });
                at = earlier + before.len();
                groups.splice(earlier..earlier, before.into_iter().chain([merged]).chain(after));
            } else if affinity == Affinity::Any
                && let Some((first, merged)) = self.merged_chain(&groups[..=at])
            {
                groups.splice(first..=at, [merged]);
                at = first;
            } else {
                return;
            }
        }
    }

    /// The merger of the last group with an earlier one that gains most.
    fn best_merger(&mut self, groups: &[Candidate<'a>], affinity: Affinity) -> Option<Merger<'a>> {
        let (last, buffers) = (groups.len() - 1, self.buffers);
        let is_partner =
            |&earlier: &usize| affinity.holds(&groups[earlier], &groups[last], earlier + 1 == last, buffers);
        let partners = (0..last).rev().take(MOST_LOOKBACK).filter(is_partner);
        let reachable = partners.filter_map(|earlier| Some((earlier, way_to_meet(&groups[earlier..], affinity)?)));
        let mergers = reachable.take(MOST_PARTNERS).filter_map(|(earlier, follows)| {
            let (merged, gain) = self.merged(&[&groups[earlier], &groups[last]])?;
            Some(Merger { merged, gain, earlier, follows })
        });
        mergers.max_by(|a, b| a.gain.total_cmp(&b.gain))
    }

    /// Where no two groups gain from merging, a chain of a few may: what passes between them need then not be written
    /// at all. Gives the first of the chain, which ends with the last group.
    fn merged_chain(&mut self, groups: &[Candidate<'a>]) -> Option<(usize, Candidate<'a>)> {
        let links = groups.windows(2).rev().take_while(|pair| affinity::feeds(&pair[0], &pair[1]));
        let longest = links.take(LONGEST_CHAIN - 1).count() + 1;
        (3..=longest).find_map(|length| {
            let first = groups.len() - length;
            let (merged, _) = self.merged(&groups[first..].iter().collect_vec())?;
            Some((first, merged))
        })
    }
}

/// How to reorder some groups so that the first and the last are neighbours: for each of those between, whether it then
/// comes after them. Gives nothing if dependences are in the way.
///
/// Either the last moves up past all the others, or the first moves down past them. Only for `FeedsMost` may the first
/// take those that depend on it along, to follow the merger.
fn way_to_meet(groups: &[Candidate], affinity: Affinity) -> Option<Vec<bool>> {
    let [first, between @ .., last] = groups else { return None };
    if !between.iter().any(|other| affinity::depends(other, last)) {
        return Some(vec![true; between.len()]);
    }
    let (mut followers, mut follows) = (vec![first], Vec::new());
    for group in between {
        let must_follow = followers.iter().any(|follower| affinity::depends(follower, group));
        if must_follow && (affinity != Affinity::FeedsMost || affinity::depends(group, last)) {
            return None;
        }
        followers.extend(must_follow.then_some(group));
        follows.push(must_follow);
    }
    Some(follows)
}
