//! Prices a group of nests as a kernel: plans it, searches for its tiling, and remembers the result.

use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tpuc_isa::Target;

use super::epochs::{Epoch, Epochs};
use super::{Kernel, KernelId, Launch};
use crate::abi::smem;
use crate::cost::{self, Location, Residency};
use crate::graph::map::{Axes, Dims};
use crate::hashing::FxIndexMap;
use crate::nest::{BufferId, Buffers, Home, Nest, NestProgram, Statement};
use crate::plan::{Chunk, Plan};
use crate::tile::{self, Binding, Bindings, Choice, Group};
use crate::{Optimisation, Options};

/// A loss of less than this share of the cycles is a tie. It goes to the one kernel, whose estimate rests on fewer
/// guesses about its neighbours and about where its operands lie.
const TIE_SHARE: f64 = 0.002;
/// Transfers that hide under computation still take time in which other kernels' operands could be fetched. This share
/// of their cycles counts against a kernel.
const TRANSFER_PRICE: f64 = 0.05;

/// A group, with the best kernel that has been found for it.
#[derive(Clone)]
pub struct Candidate<'a> {
    group: Group<'a>,
    pub bindings: Bindings,
    pub epoch: Epoch,
    plan: Arc<Plan>,
    choice: Arc<Choice>,
    /// In cycles: what it may lose where its temporaries do not stay in VMEM.
    risk: f64,
}

impl Candidate<'_> {
    /// What tells it from every other candidate of the program.
    pub fn nests(&self) -> impl Iterator<Item = *const Nest> {
        self.group.members.iter().map(|member| std::ptr::from_ref(member.nest))
    }

    /// What mergers are judged by: the estimate, and the prices of what that leaves out.
    pub fn cycles(&self) -> f64 {
        self.choice.estimate.cycles + TRANSFER_PRICE * self.choice.estimate.transfer_cycles + self.risk
    }
}

/// The results of searches. Layers repeat, so most plans have been met before.
///
/// A search also starts from hints, so its result depends on who asks first. Each sweep therefore keeps what it finds
/// to itself until it is over, and the program is the same on any number of threads.
pub type Tilings = FxHashMap<(Arc<Plan>, Residency), Option<Arc<Choice>>>;

/// Makes candidates for one program and one target, and collects the kernels of those that are launched.
pub struct Candidates<'a> {
    buffers: &'a Buffers,
    target: &'a Target,
    options: &'a Options,
    /// How often each buffer is read or written in the whole program.
    uses: SecondaryMap<BufferId, usize>,
    /// The starts of gathers, which go to SMEM, and so must lie in HBM.
    holds_starts: SecondaryMap<BufferId, bool>,
    /// What a loop reads, and so will copy out of HBM ahead of its trips if there is room.
    is_read_in_a_loop: SecondaryMap<BufferId, bool>,
    /// The program's ends, among the nests that need a kernel.
    first_nest: Option<&'a Nest>,
    last_nest: Option<&'a Nest>,
    epochs: Epochs,
    tilings: Tilings,
    /// The kernels that are launched, by their plans and grids, from which the rest of a tiling follows.
    kernels: FxIndexMap<(Arc<Plan>, Dims, Axes), Kernel>,
}

impl<'a> Candidates<'a> {
    pub fn new(program: &'a NestProgram, target: &'a Target, options: &'a Options) -> Self {
        let mut uses = SecondaryMap::new();
        count_uses(&program.statements, &mut uses);
        let (buffers, mut nests) = (&program.buffers, Vec::new());
        program.statements.iter().for_each(|statement| statement.for_each_step(&mut |nest| nests.push(nest)));
        let epochs = if options.enables(Optimisation::Interleaving) { Epochs::of(&nests) } else { Epochs::default() };
        nests.retain(|nest| !nest.is_scalar(buffers));
        let mut holds_starts = SecondaryMap::new();
        for (buffer, ..) in nests.iter().flat_map(|nest| nest.indices()) {
            holds_starts[buffer] = true;
        }
        let mut is_read_in_a_loop = SecondaryMap::new();
        for statement in program.statements.iter().filter(|statement| matches!(statement, Statement::While { .. })) {
            statement.for_each_step(&mut |nest| nest.reads().for_each(|buffer| is_read_in_a_loop[buffer] = true));
        }
        let (first_nest, last_nest) = (nests.first().copied(), nests.last().copied());
        let (tilings, kernels) = Default::default();
        Candidates {
            buffers,
            target,
            options,
            uses,
            holds_starts,
            is_read_in_a_loop,
            first_nest,
            last_nest,
            epochs,
            tilings,
            kernels,
        }
    }

    /// Gives nothing if the nest fits no kernel at all.
    pub fn alone(&mut self, nest: &'a Nest) -> Option<Candidate<'a>> {
        let mut found = Tilings::default();
        let alone = self.candidate(Group::of(nest), &[], &mut found);
        self.remember(found);
        alone
    }

    pub fn remember(&mut self, found: Tilings) {
        self.tilings.extend(found);
    }

    /// The groups as one, and the cycles that it gains. Gives nothing unless it is possible, fits, and is no slower.
    pub fn merged(&self, parts: &[&Candidate<'a>], found: &mut Tilings) -> Option<(Candidate<'a>, f64)> {
        // Even without the optimisation, the nests of one HLO instruction may share a kernel.
        let is_one_instruction = || parts.iter().map(|part| part.group.sources()).all_equal();
        if !self.options.enables(Optimisation::Merging) && !is_one_instruction() {
            return None;
        }
        let mut group = parts[0].group.followed_by(&parts[1].group, self.buffers)?;
        for part in &parts[2..] {
            group = group.followed_by(&part.group, self.buffers)?;
        }
        let merged = self.candidate(group, parts, found)?;
        let gain = parts.iter().map(|part| part.cycles()).sum::<f64>() - merged.cycles();
        let fits_imem = merged.choice.estimate.bundles <= tile::most_bundles(self.target);
        (gain > -TIE_SHARE * merged.cycles() && fits_imem).then_some((merged, gain))
    }

    /// Launches that differ only in their buffers share a kernel.
    pub fn launch(&mut self, Candidate { group, bindings, plan, choice, .. }: Candidate) -> Launch {
        let order = choice.tiling.grid.iter().map(|&(axis, _)| axis).collect();
        let slot = self.kernels.entry((plan.clone(), choice.tiling.extents.clone(), order));
        let kernel = KernelId::new(slot.index());
        slot.or_insert_with(|| Kernel {
            plan,
            tiling: Arc::new(choice.tiling.clone()),
            estimate: choice.estimate.clone(),
        });
        let nests = group.members.iter().map(|member| member.nest.clone()).collect();
        let chunk = Chunk::whole(choice.tiling.steps());
        Launch { kernel, bindings, sources: group.sources(), nests, chunk, second_half: None }
    }

    /// The kernels stay, since the whole program has one list of them.
    pub fn swap_all_but_kernels(&mut self, other: &mut Self) {
        std::mem::swap(self, other);
        std::mem::swap(&mut self.kernels, &mut other.kernels);
    }

    pub fn into_kernels(self) -> PrimaryMap<KernelId, Kernel> {
        self.kernels.into_values().collect()
    }

    /// `parts` are the groups that it was merged from, whose block sizes the search also starts from.
    fn candidate(&self, group: Group<'a>, parts: &[&Candidate], found: &mut Tilings) -> Option<Candidate<'a>> {
        let (plan, bindings) = tile::plan(&group, self.buffers, &|buffer| self.is_exported(&group, buffer))?;
        if bindings.len() > smem::MOST_OPERANDS {
            return None;
        }
        let epoch = self.epochs.of_group(group.members.iter().map(|member| member.nest));
        let residency = self.likely_residency(&group, &bindings, epoch);
        let risk = self.risk(&bindings, &residency);
        let key = (Arc::new(plan), residency);
        if let Some(((plan, _), choice)) = self.tilings.get_key_value(&key) {
            return Some(Candidate { choice: choice.clone()?, group, bindings, epoch, plan: plan.clone(), risk });
        }
        let (target, options, plan) = (self.target, self.options, key.0.clone());
        let choice = found.entry(key).or_insert_with_key(|(plan, residency)| {
            let hints = group.inherited_extents(parts.iter().map(|part| (&part.group, &part.choice.tiling.extents)));
            let best = tile::choose_tiling(plan, residency, &hints, target, options);
            let has_no_other_way = best.is_none() && parts.is_empty();
            if has_no_other_way { tile::cramped_tiling(plan, residency, target, options) } else { best }.map(Arc::new)
        });
        Some(Candidate { choice: choice.clone()?, group, bindings, epoch, plan, risk })
    }

    fn risk(&self, bindings: &Bindings, residency: &Residency) -> f64 {
        let in_vmem = bindings.iter().filter(|&(operand, _)| residency[operand] == Location::Vmem);
        let temporaries = in_vmem.map(|(_, it)| &self.buffers[it.buffer]).filter(|it| it.home == Home::Temporary);
        let resident_words = cost::resident_words(self.target, self.options);
        temporaries.map(|buffer| cost::risk_of_eviction(buffer.layout.words, resident_words, self.target)).sum()
    }

    /// Whether a buffer that a group writes has to leave its kernel.
    fn is_exported(&self, group: &Group, buffer: BufferId) -> bool {
        let nests = group.members.iter().map(|member| member.nest);
        let after_writer = nests.skip_while(|nest| !nest.writes().contains(&buffer)).skip(1);
        let accesses = after_writer.flat_map(|nest| nest.reads().chain(nest.writes()));
        let own_uses = 1 + accesses.filter(|&used| used == buffer).count();
        let is_internal = matches!(self.buffers[buffer].home, Home::Temporary | Home::Scalar | Home::Scratch);
        !is_internal || self.uses[buffer] > own_uses
    }

    /// Memory is planned only once the kernels are known, so this is a guess. A temporary is mostly a neighbour's own
    /// operand, so its DMAs cannot run under that neighbour; and the program's ends have no neighbour.
    fn likely_residency(&self, group: &Group, bindings: &Bindings, epoch: Epoch) -> Residency {
        let in_vmem = cost::resident_words(self.target, self.options);
        let in_cmem = cost::cmem_resident_words(self.target, self.options);
        let holds =
            |end: Option<&Nest>| group.members.iter().any(|it| end.is_some_and(|end| std::ptr::eq(it.nest, end)));
        let (is_first, is_last) = (holds(self.first_nest), holds(self.last_nest));
        let location = |binding: &Binding| {
            let buffer = &self.buffers[binding.buffer];
            let fits = |most_words: usize| buffer.layout.words <= most_words && !self.holds_starts[binding.buffer];
            let is_at_an_end = (is_first && binding.is_read) || (is_last && binding.is_written);
            let is_invariant = self.is_read_in_a_loop[binding.buffer] && !binding.is_written;
            match buffer.home {
                Home::Parameter(_) | Home::Table(_) if is_invariant && fits(in_vmem) => Location::Vmem,
                // It is placed ahead of the temporaries, and so has more room than they.
                Home::Parameter(_) | Home::Table(_) if is_invariant && fits(2 * in_cmem) => Location::Cmem,
                Home::Reference | Home::Scratch => Location::Vmem,
                Home::Temporary if fits(in_vmem) => Location::Vmem,
                Home::Temporary if fits(in_cmem) => Location::Cmem,
                // What a collective adds to was finished long before, and is fetched under other work.
                Home::Temporary if epoch.is_of_a_collective => Location::HbmOverlapped,
                Home::Temporary | Home::Scalar => Location::Hbm,
                Home::Parameter(_) | Home::Result(_) | Home::Table(_) if is_at_an_end => Location::Hbm,
                Home::Parameter(_) | Home::Result(_) | Home::Table(_) => Location::HbmOverlapped,
            }
        };
        bindings.values().map(location).collect()
    }
}

fn count_uses(statements: &[Statement<Nest>], uses: &mut SecondaryMap<BufferId, usize>) {
    for statement in statements {
        match statement {
            Statement::Step(nest) => nest.reads().chain(nest.writes()).for_each(|buffer| uses[buffer] += 1),
            Statement::While { head, condition, body } => {
                uses[*condition] += 1;
                count_uses(head, uses);
                count_uses(body, uses);
            }
            Statement::Conditional { selector, branches } => {
                uses[*selector] += 1;
                branches.iter().for_each(|branch| count_uses(branch, uses));
            }
            Statement::Pallas { body, .. } => count_uses(body, uses),
        }
    }
}
