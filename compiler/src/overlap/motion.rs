//! Code motion in main's straight-line code: starts go up past earlier calls, and waits down past later ones.
//!
//! DMAs are served in the order in which they start, so a start that goes too early holds up loads that are needed
//! sooner. Each goes past one call, and further only while the cost model finds too little idle time to hide it. Loops
//! and branches are not crossed. Each call has a budget of DMAs that may be in flight beside its own.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use tpuc_isa::{LANES, Target};

use super::footprint::{Footprint, Footprints};
use super::predictable::dma_before;
use crate::abi::flags::FIRST_SEMAPHORE;
use crate::cost;
use crate::kernel::{Dma, Kernel, KernelId, Program, RefId, Reference, Statement, flattened, rewrite_lists};

/// `memory` keeps a buffer free for no more calls than this.
const MOST_CALLS_PASSED: usize = 4;
/// With more, the sync flags could run out.
const MOST_SPARE_DMAS: usize = 24;
/// Code is fetched on the flags below those of the semaphores, with one DMA on each.
const RESERVED_DMAS: usize = FIRST_SEMAPHORE;

/// For each kernel, how many starts may be hoisted past a call of it. As many waits may sink past it.
pub type SpareDmas = SecondaryMap<KernelId, usize>;

pub fn spare_dmas(program: &Program, target: &Target) -> SpareDmas {
    let own: PrimaryMap<KernelId, usize> = program.kernels.values().map(most_in_flight).collect();
    // The DMAs of a kernel that has paused are in flight beside those of the kernels that run meanwhile.
    let (mut beside, mut paused) = (SecondaryMap::<KernelId, usize>::new(), 0);
    for call in program.calls() {
        if call.chunk.is_whole() {
            beside[call.kernel] = beside[call.kernel].max(paused);
        } else {
            paused = if call.chunk.is_last() { 0 } else { own[call.kernel] };
        }
    }
    let mut spare = SpareDmas::new();
    for id in program.kernels.keys() {
        let left = (target.dmas_in_flight as usize).saturating_sub(own[id] + beside[id] + RESERVED_DMAS);
        spare[id] = (left / 2).min(MOST_SPARE_DMAS);
    }
    spare
}

/// Each flag of a semaphore has at most as many DMAs as the largest wait for it counts.
fn most_in_flight(kernel: &Kernel) -> usize {
    let mut largest: SecondaryMap<RefId, usize> = SecondaryMap::new();
    for statement in flattened(&kernel.statements) {
        if let Statement::Wait { semaphore, count, .. } = statement {
            // A kept window is waited for only in the first steps.
            let count = count.at_step(&0.into()).constant().unwrap_or(0) as usize;
            largest[semaphore.reference] = largest[semaphore.reference].max(count);
        }
    }
    kernel.parameters.iter().map(|(id, parameter)| largest[id] * parameter.slots).sum()
}

/// A statement that others are moved past.
struct Passed {
    statement: Statement,
    footprint: Footprint,
    call: Option<Budget>,
}

/// What a call has left to give.
#[derive(Clone, Copy)]
struct Budget {
    dmas: usize,
    cycles: u64,
    idle_cycles: u64,
}

struct Mover<'a> {
    kernels: &'a PrimaryMap<KernelId, Kernel>,
    references: &'a PrimaryMap<RefId, Reference>,
    footprints: &'a Footprints,
    spare_dmas: &'a SpareDmas,
    target: &'a Target,
}

pub fn hoist_starts(program: &mut Program, spare_dmas: &SpareDmas, target: &Target) {
    let footprints = &Footprints::of(program);
    let mover = Mover { kernels: &program.kernels, references: &program.references, footprints, spare_dmas, target };
    rewrite_lists(&mut program.main, &mut |statements| {
        let mut earlier: Vec<Passed> = Vec::new();
        for statement in statements {
            match statement.as_start().and_then(|dma| mover.hoist(dma, &mut earlier)) {
                Some((position, dma)) => earlier.insert(position, mover.passed(Statement::Start(dma))),
                None => earlier.push(mover.passed(statement)),
            }
        }
        earlier.into_iter().map(|passed| passed.statement).collect()
    });
}

pub fn sink_waits(program: &mut Program, spare_dmas: &SpareDmas, target: &Target) {
    let footprints = &Footprints::of(program);
    let mover = Mover { kernels: &program.kernels, references: &program.references, footprints, spare_dmas, target };
    rewrite_lists(&mut program.main, &mut |statements| {
        // The last statement comes first.
        let mut later: Vec<Passed> = Vec::new();
        for statement in statements.into_iter().rev() {
            let passed = mover.passed(statement);
            let position = mover.sink(&passed, &mut later).unwrap_or(later.len());
            later.insert(position, passed);
        }
        later.into_iter().rev().map(|passed| passed.statement).collect()
    });
}

fn is_control_flow(statement: &Statement) -> bool {
    !statement.bodies().is_empty()
}

impl Mover<'_> {
    fn passed(&self, statement: Statement) -> Passed {
        let call = statement.as_call().map(|call| {
            let Kernel { cycles, idle_cycles, .. } = self.kernels[call.kernel];
            let [cycles, idle_cycles] = [cycles, idle_cycles].map(|whole| call.chunk.share_of(whole.into()) as u64);
            Budget { dmas: self.spare_dmas[call.kernel], cycles, idle_cycles }
        });
        let footprint =
            if is_control_flow(&statement) { Footprint::default() } else { self.footprints.of_statement(&statement) };
        Passed { statement, footprint, call }
    }

    fn transfer_cycles(&self, buffer: RefId) -> u64 {
        cost::hbm_cycles_of_rows((self.references[buffer].words / LANES) as f64, self.target) as u64
    }

    /// Where among the earlier statements a DMA should start, if not after them all, and what it is there.
    fn hoist(&self, dma: &Dma, earlier: &mut [Passed]) -> Option<(usize, Dma)> {
        let mut unhidden = self.transfer_cycles(dma.destination.reference);
        // A kernel's estimate includes waits that this very pass takes away, hence the margin.
        let mut lead = (unhidden + self.target.dma_latency_cycles()) * 3 / 2;
        let mut best = None;
        for (number, (position, dma)) in self.places(dma, earlier).into_iter().enumerate() {
            let Some(budget) = &mut earlier[position].call else {
                // It passes only the waits for the call just before it.
                let call_before = earlier[..position].iter_mut().rfind(|passed| passed.call.is_some());
                charge(call_before, 1);
                return Some((position, dma));
            };
            let hidden = budget.idle_cycles.min(unhidden);
            if number == 0 || hidden > 0 || unhidden == 0 {
                best = Some((position, dma));
            }
            budget.idle_cycles -= hidden;
            (unhidden, lead) = (unhidden - hidden, lead.saturating_sub(budget.cycles));
            if unhidden == 0 && lead == 0 {
                break;
            }
        }
        let (position, dma) = best?;
        charge(&mut earlier[position..], 1);
        Some((position, dma))
    }

    /// The calls that a DMA could start just ahead of, nearest first. Failing any, the first wait that it could pass.
    fn places(&self, dma: &Dma, earlier: &[Passed]) -> Vec<(usize, Dma)> {
        let (mut places, mut first_wait) = (Vec::new(), None);
        let mut moved = self.passed(Statement::Start(dma.clone()));
        for (position, passed) in earlier.iter().enumerate().rev() {
            let Some(dma) = moved.statement.as_start() else { break };
            if is_control_flow(&passed.statement) || passed.call.is_some_and(|budget| budget.dmas == 0) {
                return places;
            }
            if matches!(&passed.statement, Statement::Set { result, .. } if dma.loads().contains(result)) {
                let Some(rewritten) = dma_before(dma, std::iter::once(&passed.statement)) else { return places };
                moved = self.passed(Statement::Start(rewritten));
            } else if moved.footprint.conflicts_with(&passed.footprint) {
                let is_a_call = passed.call.is_some();
                return if places.is_empty() && is_a_call { first_wait.into_iter().collect() } else { places };
            } else if passed.call.is_some() {
                places.push((position, dma.clone()));
                if places.len() == MOST_CALLS_PASSED {
                    break;
                }
            } else if matches!(passed.statement, Statement::Wait { .. }) {
                first_wait = Some((position, dma.clone()));
            }
        }
        places
    }

    /// Where among the later statements a wait should go, if it is one and can move.
    fn sink(&self, wait: &Passed, later: &mut [Passed]) -> Option<usize> {
        let Statement::Wait { semaphore, count, .. } = &wait.statement else { return None };
        let dmas = count.constant()? as usize;
        let routes = self.footprints.routes(semaphore.reference);
        let transfer: u64 = routes.iter().map(|&(source, _)| self.transfer_cycles(source)).sum();
        // Loads that were hoisted may be served first, hence the margin.
        let mut remaining = 2 * (transfer + self.target.dma_latency_cycles());
        let (mut best, mut calls) = (None, 0);
        for (position, passed) in later.iter().enumerate().rev() {
            if is_control_flow(&passed.statement) || wait.footprint.conflicts_with(&passed.footprint) {
                break;
            }
            let Some(budget) = passed.call else { continue };
            if budget.dmas < dmas {
                break;
            }
            (best, calls, remaining) = (Some(position), calls + 1, remaining.saturating_sub(budget.cycles));
            if remaining == 0 || calls == MOST_CALLS_PASSED {
                break;
            }
        }
        charge(&mut later[best?..], dmas);
        best
    }
}

/// Takes some DMAs off the budget of each call among the statements.
fn charge<'a>(statements: impl IntoIterator<Item = &'a mut Passed>, dmas: usize) {
    for budget in statements.into_iter().filter_map(|passed| passed.call.as_mut()) {
        budget.dmas -= dmas;
    }
}
