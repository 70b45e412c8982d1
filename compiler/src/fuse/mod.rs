//! Groups nests into kernels, and gives the program as launches of them. No other pass does: by now each nest has its
//! layout and its inlined work, and what is left to decide is which values pass between nests without leaving VMEM.
//!
//! Control flow and scalar steps cut the program into straight runs of nests. In each run:
//!
//! 1. Every nest starts as a [`Candidate`] of its own: a group, with the best tiling found for it and its estimate.
//! 2. The candidates are swept in order, once for each [`Affinity`]. Each looks back for partners that it has that
//!    affinity with and can be moved next to, and merges with the one that gains most cycles, unless all lose. What they
//!    become looks back in its turn.
//! 3. One merger can stand in the way of a better one, so two orders of sweeps are tried, and the quicker result is kept.
//!
//! `tile::Group` says whether nests *can* share a kernel, `affinity.rs` which pairs are worth trying, and the cost model
//! whether it pays. Nests that depend on each other keep their order. The look back is bounded, so time is linear in the
//! nests. `verify.rs` lists the invariants of the result.

mod activity;
mod affinity;
mod candidate;
mod dot;
mod names;
mod print;
mod program;
mod verify;

use itertools::Itertools;
use tpuc_isa::Target;

use self::affinity::Affinity;
use self::candidate::{Candidate, Candidates};
pub use self::names::Names;
pub use self::program::{Kernel, KernelId, Launch, Step, TiledProgram};
use crate::graph::Interface;
use crate::nest::{Buffers, Nest, NestProgram, Statement};
use crate::{Error, Options};

/// How many groups back a group looks for partners, and how many of them it tries.
const MOST_LOOKBACK: usize = 64;
const MOST_PARTNERS: usize = 3;
/// The most groups that are merged at one go.
const LONGEST_CHAIN: usize = 4;

const LARGEST_FIRST: [Affinity; 3] = [Affinity::FeedsMost, Affinity::Feeds, Affinity::Any];
const IN_ORDER: [Affinity; 2] = [Affinity::Feeds, Affinity::Any];

pub fn fuse(
    program: NestProgram,
    interface: &Interface,
    target: &Target,
    options: &Options,
) -> Result<TiledProgram, Error> {
    let candidates = Candidates::new(&program, target, options);
    let mut fuser = Fuser { buffers: &program.buffers, interface, candidates };
    let statements = fuser.statements(&program.statements)?;
    let kernels = fuser.candidates.into_kernels();
    Ok(TiledProgram { buffers: program.buffers, kernels, statements })
}

struct Fuser<'a> {
    buffers: &'a Buffers,
    interface: &'a Interface,
    candidates: Candidates<'a>,
}

/// Two groups as one. It takes the place of one of them, and the other's is given up.
struct Merger<'a> {
    merged: Candidate<'a>,
    gain: f64,
    place: usize,
    vacated: usize,
}

impl<'a> Fuser<'a> {
    fn statements(&mut self, statements: &'a [Statement<Nest>]) -> Result<Vec<Statement<Step>>, Error> {
        let (mut fused, mut run) = (Vec::new(), Vec::new());
        for statement in statements {
            if let Statement::Step(nest) = statement
                && !nest.is_scalar(self.buffers)
            {
                let why = "even its smallest blocks need more VMEM, SMEM or DMAs than the target has";
                let alone = self.candidates.alone(nest);
                run.push(alone.ok_or_else(|| self.interface.too_large(&nest.sources, why))?);
                continue;
            }
            fused.extend(self.launches(std::mem::take(&mut run)));
            fused.push(match statement {
                Statement::Step(nest) => Statement::Step(Step::Scalar(nest.clone())),
                Statement::While { head, condition, body } => Statement::While {
                    head: self.statements(head)?,
                    condition: *condition,
                    body: self.statements(body)?,
                },
                Statement::Conditional { selector, branches } => Statement::Conditional {
                    selector: *selector,
                    branches: branches.iter().map(|branch| self.statements(branch)).try_collect()?,
                },
            });
        }
        fused.extend(self.launches(run));
        Ok(fused)
    }

    fn launches(&mut self, run: Vec<Candidate<'a>>) -> Vec<Statement<Step>> {
        let cycles = |groups: &[Candidate]| groups.iter().map(Candidate::cycles).sum::<f64>();
        let mut best = self.sweep(run.clone(), &LARGEST_FIRST);
        if best.len() > 1 {
            let other = self.sweep(run, &IN_ORDER);
            if cycles(&other) < cycles(&best) {
                best = other;
            }
        }
        best.into_iter().map(|group| Statement::Step(Step::Launch(self.candidates.launch(group)))).collect()
    }

    fn sweep(&mut self, mut groups: Vec<Candidate<'a>>, affinities: &[Affinity]) -> Vec<Candidate<'a>> {
        for &affinity in affinities {
            for group in std::mem::take(&mut groups) {
                groups.push(group);
                self.merge_backwards(&mut groups, affinity);
            }
        }
        groups
    }

    /// Merges the last group with earlier ones for as long as that pays.
    fn merge_backwards(&mut self, groups: &mut Vec<Candidate<'a>>, affinity: Affinity) {
        let mut at = groups.len() - 1;
        loop {
            if let Some(Merger { merged, place, vacated, .. }) = self.best_merger(&groups[..=at], affinity) {
                groups[place] = merged;
                groups.remove(vacated);
                at = if vacated < place { place - 1 } else { place };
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
        let reachable = partners.filter_map(|earlier| Some((earlier, meeting_place(groups, earlier, last)?)));
        let mergers = reachable.take(MOST_PARTNERS).filter_map(|(earlier, place)| {
            let (merged, gain) = self.candidates.merged(&[&groups[earlier], &groups[last]])?;
            Some(Merger { merged, gain, place, vacated: if place == last { earlier } else { last } })
        });
        mergers.max_by(|a, b| a.gain.total_cmp(&b.gain))
    }

    /// Where no two groups gain from merging, a chain of a few may: what passes between them need then not be written at
    /// all. Gives the first of the chain, which ends with the last group.
    fn merged_chain(&mut self, groups: &[Candidate<'a>]) -> Option<(usize, Candidate<'a>)> {
        let links = groups.windows(2).rev().take_while(|pair| affinity::feeds(&pair[0], &pair[1]));
        let longest = links.take(LONGEST_CHAIN - 1).count() + 1;
        (3..=longest).find_map(|length| {
            let first = groups.len() - length;
            let (merged, _) = self.candidates.merged(&groups[first..].iter().collect_vec())?;
            Some((first, merged))
        })
    }
}

/// The place of one of two groups, if the other can move there past all that lies between.
fn meeting_place(groups: &[Candidate], earlier: usize, later: usize) -> Option<usize> {
    let between = &groups[earlier + 1..later];
    let can_move = |mover: usize| !between.iter().any(|other| affinity::depends(other, &groups[mover]));
    if can_move(later) { Some(earlier) } else { can_move(earlier).then_some(later) }
}
