//! Merges neighbouring nests into one kernel wherever the cost model says that it pays.

mod activity;
mod dot;
mod names;
mod prefetch;
mod print;
mod program;
mod recompute;

use std::sync::Arc;

use cranelift_entity::{EntityRef, SecondaryMap};
use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use tpuc_isa::{ROW_BYTES, Target};

pub use self::names::Names;
pub use self::prefetch::{Prefetch, plan_prefetches};
pub use self::program::{Kernel, KernelId, Launch, Step, TiledProgram};
use crate::abi::smem;
use crate::cost::Residency;
use crate::cost::model::{self, Model};
use crate::graph::Interface;
use crate::nest::{BufferId, Buffers, Home, Nest, NestProgram, Statement};
use crate::plan::{Plan, Tiling};
use crate::tile::group::Group;
use crate::tile::{Binding, Bindings, planner, search};
use crate::{Error, Optimisation, Options};

/// How many groups back a nest looks for a partner, and how many partners it tries.
const MOST_LOOKBACK: usize = 64;
const MOST_PARTNERS: usize = 3;
const LONGEST_RUN: usize = 4;
/// VMEM left for spills, and the most that blocks take of a large VMEM, where the rest keeps values between kernels.
const SPILL_BYTES: usize = 256 << 10;
const MOST_BLOCK_BYTES: usize = 64 << 20;

/// A group with the best that can be made of it.
#[derive(Clone)]
struct Candidate<'a> {
    group: Group<'a>,
    /// An index into the tiler's plans.
    plan: usize,
    tiling: Arc<Tiling>,
    bindings: Bindings,
}

/// Which groups may merge.
#[derive(Clone, Copy, PartialEq)]
enum Affinity {
    /// One feeds the other through the largest array that either touches.
    FeedsMost,
    Feeds,
    /// Also neighbours, and those that share an input.
    Any,
}

impl Candidate<'_> {
    fn common_operands<'b>(&'b self, other: &'b Candidate) -> impl Iterator<Item = (&'b Binding, &'b Binding)> {
        itertools::iproduct!(self.bindings.values(), other.bindings.values()).filter(|(a, b)| a.buffer == b.buffer)
    }

    fn feeds(&self, later: &Candidate) -> bool {
        self.common_operands(later).any(|(own, _)| own.is_written)
    }

    fn feeds_most(&self, later: &Candidate, buffers: &Buffers) -> bool {
        let elements = |binding: &Binding| {
            buffers[binding.buffer].dims.iter().fold(1usize, |count, &size| count.saturating_mul(size))
        };
        let fed = self.common_operands(later).filter(|(own, _)| own.is_written).map(|(own, _)| elements(own)).max();
        fed.is_some() && fed == self.bindings.values().chain(later.bindings.values()).map(elements).max()
    }

    /// Whether the two must keep their order.
    fn depends(&self, other: &Candidate) -> bool {
        self.common_operands(other).any(|(a, b)| a.is_written || b.is_written)
    }
}

/// Layers repeat, so most plans have been met before.
type Plans = IndexMap<(Arc<Plan>, Residency), Option<Arc<Tiling>>, FxBuildHasher>;

struct Tiler<'a> {
    buffers: &'a Buffers,
    interface: &'a Interface,
    target: &'a Target,
    options: &'a Options,
    /// How often each buffer is read or written in the whole program.
    uses: SecondaryMap<BufferId, usize>,
    plans: &'a mut Plans,
    kernels: IndexMap<usize, Kernel>,
}

pub fn tile(
    program: NestProgram,
    interface: &Interface,
    target: &Target,
    options: &Options,
) -> Result<TiledProgram, Error> {
    let mut plans = Plans::default();
    let mut tile_all = |buffers: Buffers, statements: &[Statement<Nest>]| {
        let (uses, kernels) = (SecondaryMap::new(), IndexMap::new());
        let mut tiler = Tiler { buffers: &buffers, interface, target, options, uses, plans: &mut plans, kernels };
        tiler.count_uses(statements);
        let statements = tiler.statements(statements)?;
        let kernels = tiler.kernels.into_values().collect();
        Ok(TiledProgram { buffers, kernels, statements })
    };
    let tiled = tile_all(program.buffers.clone(), &program.statements)?;
    if !options.enables(Optimisation::Merging) {
        return Ok(tiled);
    }
    let spilled = recompute::spilled_shapes(&tiled, resident_words(target, options));
    if spilled.is_empty() {
        return Ok(tiled);
    }
    let mut buffers = program.buffers;
    let statements = recompute::recompute(&program.statements, &mut buffers, &spilled);
    let other = (buffers.len() > tiled.buffers.len()).then(|| tile_all(buffers, &statements).ok()).flatten();
    Ok(other.filter(|other| other.cycles() < tiled.cycles()).unwrap_or(tiled))
}

/// The size up to which a temporary can be expected to stay in VMEM between kernels.
fn resident_words(target: &Target, options: &Options) -> usize {
    let vmem = target.vmem_bytes() as usize;
    let bytes = (vmem.saturating_sub(MOST_BLOCK_BYTES) / 2).max(vmem / 8);
    if options.enables(Optimisation::Residency) { bytes / 4 } else { 0 }
}

impl<'a> Tiler<'a> {
    fn count_uses(&mut self, statements: &[Statement<Nest>]) {
        for statement in statements {
            match statement {
                Statement::Step(nest) => nest.reads().chain(nest.writes()).for_each(|buffer| self.uses[buffer] += 1),
                Statement::While { head, condition, body } => {
                    self.uses[*condition] += 1;
                    [head, body].into_iter().for_each(|inner| self.count_uses(inner));
                }
                Statement::Conditional { selector, branches } => {
                    self.uses[*selector] += 1;
                    branches.iter().for_each(|inner| self.count_uses(inner));
                }
            }
        }
    }

    fn statements(&mut self, statements: &'a [Statement<Nest>]) -> Result<Vec<Statement<Step>>, Error> {
        let (mut tiled, mut open) = (Vec::new(), Vec::new());
        for statement in statements {
            if let Statement::Step(nest) = statement
                && !nest.is_scalar(self.buffers)
            {
                let why = "even its smallest blocks need more VMEM, SMEM or DMAs than the target has";
                let alone = self.candidate(Group::of(nest), &[]);
                open.push(alone.ok_or_else(|| Error::too_large(self.interface, &nest.sources, why))?);
                continue;
            }
            tiled.extend(self.launches(std::mem::take(&mut open)));
            tiled.push(match statement {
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
        tiled.extend(self.launches(open));
        Ok(tiled)
    }

    /// One merger can stand in the way of a better one, so they are tried in two orders.
    fn launches(&mut self, alone: Vec<Candidate<'a>>) -> Vec<Statement<Step>> {
        use Affinity::*;
        let cycles = |groups: &[Candidate]| groups.iter().map(|group| group.tiling.cycles).sum::<f64>();
        let largest_first = self.merge_all(alone.clone(), &[FeedsMost, Feeds, Any]);
        let in_order = (largest_first.len() > 1).then(|| self.merge_all(alone, &[Feeds, Any]));
        let best = in_order.filter(|other| cycles(other) < cycles(&largest_first)).unwrap_or(largest_first);
        best.into_iter().map(|candidate| self.launch(candidate)).collect()
    }

    fn merge_all(&mut self, mut groups: Vec<Candidate<'a>>, rounds: &[Affinity]) -> Vec<Candidate<'a>> {
        for &affinity in rounds {
            for group in std::mem::take(&mut groups) {
                self.push(group, &mut groups, affinity);
            }
        }
        groups
    }

    /// Adds a group to the open ones, and merges it with earlier ones for as long as that pays.
    fn push(&mut self, group: Candidate<'a>, open: &mut Vec<Candidate<'a>>, affinity: Affinity) {
        let mut at = open.len();
        open.push(group);
        loop {
            if let Some((partner, place, merged)) = self.best_merger(&open[..=at], affinity) {
                open[place] = merged;
                open.remove(partner + at - place);
                at = if place == at { at - 1 } else { place };
            } else if let Some((first, merged)) = self.merged_run(&open[..=at], affinity) {
                open.splice(first..=at, [merged]);
                at = first;
            } else {
                return;
            }
        }
    }

    /// Where no two groups gain from merging, a few may: what passes between them need then not be written at all.
    fn merged_run(&mut self, open: &[Candidate<'a>], affinity: Affinity) -> Option<(usize, Candidate<'a>)> {
        let firsts = (0..open.len()).rev().skip(1).take(LONGEST_RUN - 1);
        let firsts = firsts.take_while(|&first| affinity == Affinity::Any && open[first].feeds(&open[first + 1]));
        firsts.skip(1).find_map(|first| Some((first, self.merged(&open[first..].iter().collect_vec())?.1)))
    }

    /// The groups as one, and the cycles that it gains, if it gains any.
    fn merged(&mut self, parts: &[&Candidate<'a>]) -> Option<(f64, Candidate<'a>)> {
        if !self.options.enables(Optimisation::Merging) && !parts.iter().map(|part| part.group.sources()).all_equal() {
            return None;
        }
        let group = parts[1..]
            .iter()
            .try_fold(parts[0].group.clone(), |group, part| group.followed_by(&part.group, self.buffers))?;
        let merged = self.candidate(group, parts)?;
        let gain = parts.iter().map(|part| part.tiling.cycles).sum::<f64>() - merged.tiling.cycles;
        (gain > 0.0 && merged.tiling.bundles <= model::most_bundles(self.target)).then_some((gain, merged))
    }

    /// The earlier group that the last one gains most from joining, where the two can meet, and what they become.
    fn best_merger(&mut self, open: &[Candidate<'a>], affinity: Affinity) -> Option<(usize, usize, Candidate<'a>)> {
        let (last, earlier) = open.split_last()?;
        let buffers = self.buffers;
        let is_near = |index: usize| match affinity {
            Affinity::FeedsMost => earlier[index].feeds_most(last, buffers),
            Affinity::Feeds => earlier[index].feeds(last),
            Affinity::Any => index + 1 == earlier.len() || earlier[index].common_operands(last).next().is_some(),
        };
        let meeting = |index: usize| {
            let passes_freely = |mover: &Candidate| !earlier[index + 1..].iter().any(|other| other.depends(mover));
            [(index, last), (earlier.len(), &earlier[index])]
                .into_iter()
                .find(|way| passes_freely(way.1))
                .map(|way| (index, way.0))
        };
        let partners = (0..earlier.len()).rev().take(MOST_LOOKBACK).filter(|&index| is_near(index)).filter_map(meeting);
        let mergers = partners.take(MOST_PARTNERS).filter_map(|(index, place)| {
            self.merged(&[&earlier[index], last]).map(|(gain, merged)| (gain, (index, place, merged)))
        });
        mergers.max_by(|a, b| a.0.total_cmp(&b.0)).map(|merger| merger.1)
    }

    /// `parts` are the groups that it was merged from.
    fn candidate(&mut self, group: Group<'a>, parts: &[&Candidate]) -> Option<Candidate<'a>> {
        let is_exported = |buffer: BufferId| {
            let from_writer = group.members.iter().skip_while(|member| !member.nest.writes().contains(&buffer));
            let later = from_writer.skip(1).flat_map(|member| member.nest.reads().chain(member.nest.writes()));
            let later_uses = later.filter(|&used| used == buffer).count();
            !matches!(self.buffers[buffer].home, Home::Temporary | Home::Scalar) || self.uses[buffer] > 1 + later_uses
        };
        let (plan, bindings) = planner::plan(&group, self.buffers, &is_exported)?;
        if bindings.len() > smem::MOST_OPERANDS {
            return None;
        }
        let most_words = resident_words(self.target, self.options);
        let buffers = bindings.values().map(|binding| &self.buffers[binding.buffer]);
        let in_vmem =
            buffers.map(|buffer| buffer.home == Home::Temporary && buffer.layout.words <= most_words).collect();
        let entry = self.plans.entry((Arc::new(plan), in_vmem));
        let plan = entry.index();
        let vmem_rows = (self.target.vmem_bytes() as usize - SPILL_BYTES).min(MOST_BLOCK_BYTES) / ROW_BYTES;
        let search = |(plan, in_vmem): &(Arc<Plan>, Residency)| {
            let model = Model::new(plan, in_vmem, self.target, vmem_rows, self.options.enables(Optimisation::Overlap));
            let last_resort = || parts.is_empty().then(|| search::cramped_tiling(&model))?;
            let hints = group.inherited_extents(parts.iter().map(|part| (&part.group, &part.tiling.extents)));
            search::best_tiling(&model, &hints).or_else(last_resort).map(Arc::new)
        };
        Some(Candidate { tiling: entry.or_insert_with_key(search).clone()?, group, plan, bindings })
    }

    fn launch(&mut self, candidate: Candidate) -> Statement<Step> {
        let Candidate { group, plan, tiling, bindings } = candidate;
        let entry = self.kernels.entry(plan);
        let kernel = KernelId::new(entry.index());
        let (plan, in_vmem) = self.plans.keys()[plan].clone();
        entry.or_insert(Kernel { plan, in_vmem, tiling, prefetch_slots: 0 });
        Statement::Step(Step::Launch(Launch {
            kernel,
            bindings,
            prefetches: Vec::new(),
            sources: group.sources(),
            nests: group.members.iter().map(|member| member.nest.clone()).collect(),
        }))
    }
}
