//! Software pipelining of main's innermost loops, so that a trip's first kernel need not wait for its weights.
//!
//! The starts at the top of the body go to its end, where they fetch for the next trip, and a copy of them goes ahead of
//! the loop. The waits at the end of the body go to its top. Neither passes a call on the way, so this is always legal,
//! and `motion` then moves them on. After the last trip, a start moves nothing if the loop's condition is predictable.
//!
//! Where the body has one call, that call is still reading the buffer. If `memory` has given the buffer twice the room,
//! the trips take turns with its halves, and the next trip's loads start just ahead of the call.

use itertools::Itertools;
use tpuc_isa::Target;

use super::footprint::Footprints;
use super::motion::SpareDmas;
use super::predictable::{Predictable, before, dma_before};
use crate::abi::smem;
use crate::kernel::{Address, Dimension, Dma, Expr, Program, RefId, Reference, Space, Statement, rewrite_lists};

/// Rotated DMAs are in flight while a loop's code is fetched, so they get only this share of the target's limit.
const SHARE_OF_DMAS: usize = 4;

struct Rotator<'a> {
    program: &'a mut Program,
    predictable: Predictable,
    footprints: Footprints,
    spare_dmas: &'a SpareDmas,
    most_dmas: usize,
}

/// A loop, with what goes just before it and just after it.
struct Loop {
    before: Vec<Statement>,
    head: Vec<Statement>,
    condition: RefId,
    body: Vec<Statement>,
    after: Vec<Statement>,
}

pub fn rotate_loops(program: &mut Program, spare_dmas: &SpareDmas, target: &Target) {
    let (predictable, footprints) = (Predictable::of(program), Footprints::of(program));
    let mut main = std::mem::take(&mut program.main);
    let most_dmas = target.dmas_in_flight as usize / SHARE_OF_DMAS;
    let mut rotator = Rotator { program, predictable, footprints, spare_dmas, most_dmas };
    rewrite_lists(&mut main, &mut |statements| {
        let mut rewritten = Vec::new();
        for statement in statements {
            let Statement::While { head, condition, body } = statement else {
                rewritten.push(statement);
                continue;
            };
            let mut it = Loop { before: Vec::new(), head, condition, body, after: Vec::new() };
            rotator.rotate(&mut it);
            rewritten.extend(it.before);
            rewritten.push(Statement::While { head: it.head, condition, body: it.body });
            rewritten.extend(it.after);
        }
        rewritten
    });
    program.main = main;
}

fn is_scalar_work(statement: &Statement) -> bool {
    matches!(statement, Statement::Set { .. })
}

fn wait_for(semaphore: Address, count: usize) -> Statement {
    Statement::Wait { semaphore, count: count.into(), what: "what was fetched for the next trip".to_owned() }
}

impl Rotator<'_> {
    fn rotate(&mut self, it: &mut Loop) {
        let is_straight = it.body.iter().all(|statement| statement.bodies().is_empty());
        let calls = it.body.iter().filter_map(Statement::as_call).collect_vec();
        let Some(first) = calls.first().filter(|_| is_straight && it.head.iter().all(is_scalar_work)) else { return };
        let most_dmas = self.most_dmas.min(self.spare_dmas[first.kernel]);
        if calls.len() == 1 {
            let dmas = self.take_starts(it, most_dmas, |dma, it| self.half_words(dma, it).is_some());
            return self.take_turns(it, dmas);
        }
        let dmas = self.take_starts(it, most_dmas, |_, _| true);
        let starts = dmas.iter().cloned().map(Statement::Start).collect_vec();
        self.rotate_waits(it, &starts, self.most_dmas - dmas.len());
        for (semaphore, count) in counts_by_semaphore(&dmas) {
            it.after.push(wait_for(semaphore, count));
        }
        it.before.extend(starts.clone());
        it.body.extend(starts);
    }

    /// Takes out the wanted starts ahead of the first call whose sources the loop never writes, and gives them as they
    /// would be at the top of the loop.
    fn take_starts(&self, it: &mut Loop, most: usize, is_wanted: impl Fn(&Dma, &Loop) -> bool) -> Vec<Dma> {
        let footprints = it.body.iter().map(|statement| self.footprints.of_statement(statement)).collect_vec();
        let (mut taken, mut position) = (Vec::new(), 0);
        while taken.len() < most && (is_scalar_work(&it.body[position]) || it.body[position].as_start().is_some()) {
            let suits = |dma: &&Dma| {
                let is_written = footprints.iter().any(|other| self.footprints.overwrites(other, dma.source.reference));
                !is_written && is_wanted(dma, it)
            };
            let at_top = |dma: &Dma| self.at_top_of_loop(dma, it, position);
            match it.body[position].as_start().filter(suits).and_then(at_top) {
                Some(dma) => {
                    it.body.remove(position);
                    taken.push(dma);
                }
                None => position += 1,
            }
        }
        taken
    }

    /// The DMA at a position in the body, as it would be ahead of the head. Where it can, it moves nothing unless the
    /// trip is going to run.
    fn at_top_of_loop(&self, dma: &Dma, it: &Loop, position: usize) -> Option<Dma> {
        let mut dma = dma_before(dma, it.body[..position].iter())?;
        if self.predictable.holds_for(it.condition) {
            if dma.dimensions.is_empty() {
                dma.dimensions.push(Dimension::contiguous(1));
            }
            let count = &mut dma.dimensions[0].count;
            *count = count.clone() * Expr::load(it.condition.at(0));
        }
        dma_before(&dma, it.head.iter()).filter(|dma| self.predictable.allows_moving(dma))
    }

    /// The size of the kernel's parameter for a DMA's destination, if the destination has room for that twice.
    fn half_words(&self, dma: &Dma, it: &Loop) -> Option<usize> {
        let call = it.body.iter().find_map(Statement::as_call)?;
        let (parameter, _) = call.arguments.iter().find(|(_, it)| it.reference == dma.destination.reference)?;
        let words = self.program.kernels[call.kernel].parameters[parameter].all_words();
        (self.program.references[dma.destination.reference].all_words() == 2 * words).then_some(words)
    }

    /// Makes the trips of a loop with one call alternate between the halves of the DMAs' destinations.
    ///
    /// The loads go on a semaphore of their own, as the kernel is using its own meanwhile. Main waits for them and
    /// passes the signal on.
    fn take_turns(&mut self, it: &mut Loop, dmas: Vec<Dma>) {
        let Some(position) = it.body.iter().position(|statement| statement.as_call().is_some()) else { return };
        if dmas.is_empty() {
            return;
        }
        let arrived = self.program.references.push(Reference::single(Space::Flags, 1)).at(0);
        let parity = self.program.references.push(Reference::single(Space::Smem, 1));
        self.program.addresses[parity] = Some(smem::TRIP_PARITY as usize);
        let (this_half, other_half) = (Expr::load(parity.at(0)), Expr::from(1) - Expr::load(parity.at(0)));

        let mut handover = vec![wait_for(arrived.clone(), dmas.len())];
        let signals = counts_by_semaphore(&dmas).into_iter();
        handover.extend(signals.map(|(semaphore, count)| Statement::Signal { semaphore, count }));
        it.before.push(Statement::Set { result: parity, value: 0.into(), step: None });
        let halves = dmas.iter().map(|dma| (dma.destination.reference, self.half_words(dma, it).unwrap_or(0)));
        let halves = halves.collect_vec();
        for (dma, &(_, words)) in dmas.iter().zip(&halves) {
            let first = Dma { semaphore: arrived.clone(), ..dma.clone() };
            let mut next = first.clone();
            for statement in it.body[position..].iter().rev() {
                next = next.with_expressions(|expression| before(expression, statement));
            }
            next.destination = next.destination.plus(other_half.clone() * words);
            it.before.push(Statement::Start(first));
            handover.push(Statement::Start(next));
        }
        if let Statement::Call(call) = &mut it.body[position] {
            for argument in call.arguments.values_mut() {
                let half = halves.iter().find(|(buffer, _)| *buffer == argument.reference);
                *argument = argument.plus(half.map_or(0.into(), |&(_, words)| this_half.clone() * words));
            }
        }
        it.body.splice(position..position, handover);
        it.body.push(Statement::Set { result: parity, value: other_half, step: None });
        it.after.push(wait_for(arrived, dmas.len()));
    }

    /// The first trip has no stores to wait for, so DMAs that move nothing stand in for them.
    fn rotate_waits(&self, it: &mut Loop, rotated_starts: &[Statement], mut most_dmas: usize) {
        let Some(last_call) = it.body.iter().rposition(|statement| statement.as_call().is_some()) else { return };
        let exchanges = it.body[last_call..].iter().filter(|statement| !statement.actions().is_empty());
        let passed = rotated_starts.iter().chain(exchanges).map(|it| self.footprints.of_statement(it)).collect_vec();
        let mut rotated = Vec::new();
        for statement in it.body.split_off(last_call + 1) {
            let stand_ins = self.stand_ins(&statement).filter(|stand_ins| stand_ins.len() <= most_dmas);
            let footprint = self.footprints.of_statement(&statement);
            match stand_ins.filter(|_| !passed.iter().any(|other| other.conflicts_with(&footprint))) {
                Some(stand_ins) => {
                    most_dmas -= stand_ins.len();
                    it.before.extend(stand_ins);
                    rotated.push(statement);
                }
                None => it.body.push(statement),
            }
        }
        it.after.extend(rotated.clone());
        it.body.splice(0..0, rotated);
    }

    /// Starts that would satisfy a wait, if the statement is one.
    fn stand_ins(&self, statement: &Statement) -> Option<Vec<Statement>> {
        let Statement::Wait { semaphore, count, .. } = statement else { return None };
        let &(source, destination) = self.footprints.routes(semaphore.reference).first()?;
        let dimensions = vec![Dimension::contiguous(0)];
        let dma =
            Dma { source: source.at(0), destination: destination.at(0), dimensions, semaphore: semaphore.clone() };
        Some(vec![Statement::Start(dma); count.constant()? as usize])
    }
}

fn counts_by_semaphore(dmas: &[Dma]) -> Vec<(Address, usize)> {
    let semaphores = dmas.iter().map(|dma| &dma.semaphore).unique();
    semaphores.map(|it| (it.clone(), dmas.iter().filter(|dma| dma.semaphore == *it).count())).collect()
}
