//! Checks the order of events, by running a program abstractly. It shares no logic with the passes that move DMAs.
//!
//! - A wait counts exactly the DMAs and signals on its flag, and none is left at the end.
//! - Every trip of a loop, and every branch, leaves the same counts on the flags.
//! - Nothing reads what a DMA in flight writes, or writes what it reads or writes.
//! - Every access lies within its reference.
//!
//! Loop counters are known, and the program's own scalars are not. An access stands for all from its first word to its
//! last, or for its whole slot or reference if it cannot be placed. The windows of one kernel may interleave in their
//! operand, so they are not compared, and the stores of two kernels are compared word by word. The middle of a long
//! loop is left out, and the run stops after a fixed number of statements; the simulator checks all of a real one.

mod remote;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use itertools::iproduct;
use tpuc_isa::LANES;

use super::ensure;
use crate::kernel::{Address, Call, Dimension, Dma, Edge, Expr, Program, RefId, Reference, Space, Statement, Variable};

/// The run stops after so many, and what it has not reached is taken to be sound.
const MOST_STATEMENTS: usize = 100_000;
/// After how many trips a loop uses the same slots or flags again. If it took another number, its waits would not count
/// right.
const BUFFER_SLOTS: usize = 2;
const BATCH_FLAGS: usize = 3;

/// A flag's number if it has one, or else its semaphore and its slot.
type Flag = (Option<RefId>, usize);

#[derive(Clone)]
struct Access {
    reference: RefId,
    space: Space,
    words: Range<usize>,
    is_write: bool,
    /// For a DMA's destination: the count and the stride of each dimension, if all are known.
    dimensions: Option<Vec<(usize, usize)>>,
}

impl Access {
    /// Where each run of words begins, and how long they are.
    fn runs(&self) -> Option<(Vec<usize>, usize)> {
        let (mut firsts, mut length) = (vec![self.words.start], 1);
        for &(count, stride) in self.dimensions.as_ref()? {
            if stride == length {
                length *= count;
            } else {
                firsts = firsts.iter().flat_map(|first| (0..count).map(move |index| first + index * stride)).collect();
            }
        }
        firsts.sort_unstable();
        Some((firsts, length))
    }

    /// Whether two accesses are known to share no word, though their ranges may overlap.
    fn interleaves_with(&self, other: &Access) -> bool {
        let Some(((own, own_length), (its, its_length))) = self.runs().zip(other.runs()) else { return false };
        own.iter().all(|&first| {
            let before_its_end = its.partition_point(|&its_first| its_first < first + own_length);
            its[..before_its_end].last().is_none_or(|&its_first| its_first + its_length <= first)
        })
    }
}

#[derive(Clone, Default)]
struct Pending {
    count: usize,
    /// Of the DMAs in flight, by their semaphore, their reference and whether they write it.
    accesses: BTreeMap<(RefId, RefId, bool), Vec<Access>>,
}

#[derive(Clone, Default)]
struct State {
    flags: BTreeMap<Flag, Pending>,
    scalars: BTreeMap<RefId, i64>,
}

impl State {
    fn counts(&self) -> Vec<(Flag, usize)> {
        self.flags.iter().map(|(flag, pending)| (*flag, pending.count)).collect()
    }
}

struct Machine<'a> {
    program: &'a Program,
    state: State,
    call: Option<&'a Call>,
    /// For each [`Variable`].
    counters: [i64; 3],
    fuel: usize,
    /// The semaphores of exchanges with other cores.
    remote: BTreeSet<RefId>,
}

enum Stop {
    OutOfFuel,
    Broken(String),
}

impl From<String> for Stop {
    fn from(why: String) -> Stop {
        Stop::Broken(why)
    }
}

pub fn check(program: &Program) -> Result<(), String> {
    let (state, remote) = Default::default();
    let mut machine = Machine { program, state, call: None, counters: [0; 3], fuel: MOST_STATEMENTS, remote };
    match machine.run(&program.main) {
        Ok(()) => ensure(machine.state.flags.is_empty(), || "main ends with a DMA in flight".to_owned()),
        Err(Stop::OutOfFuel) => Ok(()),
        Err(Stop::Broken(why)) => Err(match machine.call {
            Some(call) => format!("in {} at step {}, {why}", call.kernel, machine.counters[Variable::Step as usize]),
            None => format!("in main, {why}"),
        }),
    }
}

/// Leaves out whole rounds of `turns` from the middle, so that the turns still follow one another.
fn near_the_ends(trips: usize, turns: usize) -> Vec<usize> {
    let head = trips.min(turns + 1);
    let left_out = trips.saturating_sub(head + turns) / turns * turns;
    (0..head).chain(head + left_out..trips).collect()
}

fn only_starts(statements: &[Statement]) -> Option<Vec<&Dma>> {
    statements.iter().map(|statement| if let Statement::Start(dma) = statement { Some(dma) } else { None }).collect()
}

impl<'a> Machine<'a> {
    fn run(&mut self, statements: &'a [Statement]) -> Result<(), Stop> {
        for statement in statements {
            self.fuel = self.fuel.checked_sub(1).ok_or(Stop::OutOfFuel)?;
            self.execute(statement)?;
        }
        Ok(())
    }

    fn execute(&mut self, statement: &'a Statement) -> Result<(), Stop> {
        match statement {
            Statement::Set { result, value, .. } => {
                let (word, value) = (self.resolve(&result.at(0)).0, self.value(value));
                self.state.scalars.remove(&word);
                self.state.scalars.extend(value.map(|value| (word, value)));
            }
            Statement::Start(dma) => self.start(dma)?,
            Statement::Wait { semaphore, count, .. } => self.wait(semaphore, count)?,
            Statement::Signal { semaphore, count } => {
                self.state.flags.entry(self.flag(semaphore)?).or_default().count += count;
            }
            Statement::Compute(_) => self.compute(statement)?,
            Statement::Extract { result, .. } => {
                self.state.scalars.remove(&self.resolve(&result.at(0)).0);
                self.compute(statement)?;
            }
            Statement::For { variable: Variable::Index, trips, body } if let Some(dmas) = only_starts(body) => {
                self.start_in_a_loop(&dmas, *trips)?;
            }
            Statement::For { variable, trips, body } => {
                let chunk = self.call.filter(|_| *variable == Variable::Step).map(|call| &call.chunk);
                let is_due = |trip: &usize| chunk.is_none_or(|chunk| chunk.steps.contains(trip));
                for trip in self.trips_to_run(*variable, *trips).into_iter().filter(is_due) {
                    self.counters[*variable as usize] = trip as i64;
                    self.run(body)?;
                }
            }
            Statement::Every { period, edge, body } => {
                let due = if *edge == Edge::First { 0 } else { period - 1 };
                if self.counters[Variable::Step as usize] as usize % period == due {
                    self.run(body)?;
                }
            }
            Statement::If { condition, body } => match self.value(condition) {
                Some(0) => {}
                Some(_) => self.run(body)?,
                None => self.run_any_of(&[body, &[]])?,
            },
            Statement::Call(call) => self.run_call(call)?,
            Statement::Remote { actions, .. } => actions.iter().try_for_each(|action| self.act(action))?,
            Statement::While { head, body, .. } => self.run_loop(head, body)?,
            Statement::Switch { branches, .. } => {
                self.run_any_of(&branches.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }

    fn run_call(&mut self, call: &'a Call) -> Result<(), Stop> {
        let (mut statements, chunk) = (&self.program.kernels[call.kernel].statements[..], &call.chunk);
        if let Some([before, _, after]) = self.program.kernels[call.kernel].around_the_grid() {
            statements = &statements[if chunk.is_first() { 0 } else { before.len() }..];
            statements = &statements[..statements.len() - if chunk.is_last() { 0 } else { after.len() }];
        }
        self.call = Some(call);
        self.run(statements)?;
        self.call = None;
        Ok(())
    }

    /// The trips that differ from the others: those near the ends, along each axis of the grid.
    fn trips_to_run(&self, variable: Variable, trips: usize) -> Vec<usize> {
        let grid = self.call.map(|call| &self.program.kernels[call.kernel].grid);
        match variable {
            Variable::Step if let Some(grid) = grid.filter(|grid| grid.steps() == trips) => {
                grid.axes.iter().fold(vec![0], |outer, &(_, blocks)| {
                    let steps = iproduct!(outer, near_the_ends(blocks, BUFFER_SLOTS));
                    steps.map(|(outer, block)| outer * blocks + block).collect()
                })
            }
            Variable::Batch => near_the_ends(trips, BATCH_FLAGS),
            // A later wait counts the DMAs that these loops start, so no trip can be left out.
            Variable::Step | Variable::Index => (0..trips).collect(),
        }
    }

    /// Two trips show what one does to the next, in either half of a double buffer.
    fn run_loop(&mut self, head: &'a [Statement], body: &'a [Statement]) -> Result<(), Stop> {
        let counts = self.state.counts();
        for _ in 0..2 {
            self.run(head)?;
            self.run(body)?;
            ensure(self.state.counts() == counts, || "a trip of a loop changes what is in flight".to_owned())?;
        }
        self.run(head)
    }

    fn run_any_of(&mut self, branches: &[&'a [Statement]]) -> Result<(), Stop> {
        let (before, mut counts) = (self.state.clone(), None);
        for branch in branches {
            self.state = before.clone();
            self.run(branch)?;
            let agrees = *counts.get_or_insert_with(|| self.state.counts()) == self.state.counts();
            ensure(agrees, || "two branches differ in what they leave in flight".to_owned())?;
        }
        self.state.scalars.clear();
        Ok(())
    }

    fn value(&self, expression: &Expr) -> Option<i64> {
        self.value_in(self.call, expression)
    }

    /// The reference of main that an address lies in, and how far in.
    fn resolve(&self, address: &Address) -> (RefId, Option<i64>) {
        self.resolve_in(self.call, address)
    }

    /// Of an expression of the kernel that is called, or else of main.
    fn value_in(&self, call: Option<&Call>, expression: &Expr) -> Option<i64> {
        match expression {
            Expr::Constant(number) => Some(*number),
            Expr::Variable(variable) => Some(self.counters[*variable as usize]),
            Expr::Load(address) => self.state.scalars.get(&self.resolve_in(call, address).0).copied(),
            Expr::Binary(operator, operands) => {
                operator.apply(self.value_in(call, &operands[0])?, self.value_in(call, &operands[1])?)
            }
            Expr::Formula(..) => None,
        }
    }

    fn resolve_in(&self, call: Option<&Call>, address: &Address) -> (RefId, Option<i64>) {
        let offset = self.value_in(call, &address.offset);
        let Some(call) = call else { return (address.reference, offset) };
        let argument = &call.arguments[address.reference];
        (argument.reference, self.value_in(None, &argument.offset).zip(offset).map(|(base, offset)| base + offset))
    }

    fn flag(&self, semaphore: &Address) -> Result<Flag, String> {
        let (reference, slot) = self.resolve(semaphore);
        let slots = 0..self.program.references[reference].all_words() as i64;
        let slot = slot.filter(|slot| slots.contains(slot)).ok_or_else(|| format!("{reference} has no such flag"))?;
        Ok(match self.program.addresses[reference] {
            Some(first) => (None, first + slot as usize),
            None => (Some(reference), slot as usize),
        })
    }

    /// `reach` is counted from the address.
    fn access(&self, address: &Address, reach: Option<Range<i64>>, is_write: bool) -> Result<Access, String> {
        let (reference, offset) = self.resolve(address);
        let Reference { space, words, slots } = self.program.references[reference];
        let (slot, size) = (words as i64, words * slots);
        let within = match (offset, reach) {
            (_, Some(reach)) if reach.is_empty() => 0..0,
            (Some(offset), Some(reach)) => offset + reach.start..offset + reach.end,
            (Some(offset), None) if slots > 1 => offset / slot * slot..(offset / slot + 1) * slot,
            (None, _) | (_, None) => 0..size as i64,
        };
        let is_inside = within.start >= 0 && within.end <= size as i64;
        ensure(is_inside, || format!("words {within:?} lie outside {reference}"))?;
        let first = self.program.addresses[reference].unwrap_or(0);
        let words = first + within.start as usize..first + within.end as usize;
        Ok(Access { reference, space, words, is_write, dimensions: None })
    }

    /// `is_apart` says of a semaphore that its DMAs are not to be compared with an access to the same reference.
    fn check_race(&self, access: &Access, is_apart: impl Fn(RefId) -> bool) -> Result<(), String> {
        let meets = |other: &Access| {
            let overlaps = access.words.start.max(other.words.start) < access.words.end.min(other.words.end);
            overlaps && !access.interleaves_with(other)
        };
        let own = access.reference;
        for (&(semaphore, its, is_write), others) in self.state.flags.values().flat_map(|pending| &pending.accesses) {
            let may_race = access.space == self.program.references[its].space && (access.is_write || is_write);
            if may_race && !(own == its && is_apart(semaphore)) && others.iter().any(meets) {
                return Err(format!("an access to {own} races with a DMA on {semaphore}, which moves {its}"));
            }
        }
        Ok(())
    }

    fn start(&mut self, dma: &Dma) -> Result<(), String> {
        let reach = |stride_of: fn(&Dimension) -> i64| {
            let mut reach = 0..1;
            for dimension in &dma.dimensions {
                let count = self.value(&dimension.count)?;
                if count == 0 {
                    return Some(0..0);
                }
                let span = (count - 1) * stride_of(dimension);
                reach = reach.start + span.min(0)..reach.end + span.max(0);
            }
            Some(reach)
        };
        let source = self.access(&dma.source, reach(|dimension| dimension.source_stride), false)?;
        let mut destination = self.access(&dma.destination, reach(|dimension| dimension.destination_stride), true)?;
        if self.resolve(&dma.destination).1.is_some() {
            let known = |it: &Dimension| {
                Some((usize::try_from(self.value(&it.count)?).ok()?, usize::try_from(it.destination_stride).ok()?))
            };
            destination.dimensions = dma.dimensions.iter().map(known).collect();
        }
        let (semaphore, _) = self.resolve(&dma.semaphore);
        let is_of_this_kernel = |other: RefId| {
            other == semaphore || self.call.is_some_and(|call| call.arguments.values().any(|it| it.reference == other))
        };
        self.check_race(&source, is_of_this_kernel)?;
        self.check_race(&destination, is_of_this_kernel)?;
        let pending = self.state.flags.entry(self.flag(&dma.semaphore)?).or_default();
        pending.count += 1;
        for access in [source, destination] {
            pending.accesses.entry((semaphore, access.reference, access.is_write)).or_default().push(access);
        }
        Ok(())
    }

    /// The trips between the first and the last only count towards their flag.
    fn start_in_a_loop(&mut self, dmas: &[&Dma], trips: usize) -> Result<(), String> {
        for trip in 0..trips {
            self.counters[Variable::Index as usize] = trip as i64;
            for dma in dmas {
                if trip == 0 || trip == trips - 1 {
                    self.start(dma)?;
                } else {
                    self.state.flags.entry(self.flag(&dma.semaphore)?).or_default().count += 1;
                }
            }
        }
        Ok(())
    }

    fn wait(&mut self, semaphore: &Address, count: &Expr) -> Result<(), String> {
        let count = self.value(count).ok_or_else(|| "a wait's count depends on the program's data".to_owned())?;
        if count == 0 {
            return Ok(());
        }
        let pending = self.state.flags.remove(&self.flag(semaphore)?).unwrap_or_default().count;
        let (semaphore, _) = self.resolve(semaphore);
        ensure(pending as i64 == count, || format!("a wait on {semaphore} counts {count}, and {pending} are to come"))
    }

    fn compute(&self, statement: &Statement) -> Result<(), String> {
        let Some(call) = self.call else { return Ok(()) };
        let (reads, writes) = self.program.kernels[call.kernel].touched_by(statement);
        for (views, is_write) in [(reads, false), (writes, true)] {
            for view in views {
                let address = view.reference.at(view.row.clone() * LANES);
                let access = self.access(&address, Some(0..(view.rows * LANES) as i64), is_write)?;
                self.check_race(&access, |_| false)?;
            }
        }
        Ok(())
    }
}
