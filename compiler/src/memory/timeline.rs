//! When each buffer is live. *Time* counts the steps and the conditions in program order.
//!
//! A lifetime is one interval, as in linear scan: from the first use to the last, widened to the whole of any loop that
//! the buffer enters or leaves. A launch may pause for other work, and each of its *chunks* is then a step of its own.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap, entity_impl};

use crate::fuse::{Launch, Step, TiledProgram};
use crate::nest::{BufferId, Home, PallasCall, Remote, Statement};

/// Launches and loops are numbered in the order in which they begin.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaunchId(u32);
entity_impl!(LaunchId, "launch");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LoopId(u32);
entity_impl!(LoopId, "loop");

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lifetime {
    pub first: usize,
    pub last: usize,
}

impl Lifetime {
    pub fn times(self) -> RangeInclusive<usize> {
        self.first..=self.last
    }

    pub fn meets(self, other: Lifetime) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

pub struct TimedLaunch<'a> {
    pub launch: &'a Launch,
    /// From its first chunk to its last.
    pub lifetime: Lifetime,
    /// The launch in one of whose pauses it runs.
    pub interrupts: Option<LaunchId>,
    /// The loops that run it on each of their trips, outermost first. A branch hides those around it.
    pub loops: Vec<LoopId>,
    /// How many launches come just before it with no control flow between.
    pub predecessors: usize,
}

pub struct TimedLoop {
    pub lifetime: Lifetime,
    /// The numbers of the launches inside it.
    pub launches: Range<usize>,
    pub is_outermost: bool,
}

#[derive(Default)]
pub struct Timeline<'a> {
    pub length: usize,
    /// The time of each step.
    pub steps: Vec<usize>,
    pub launches: PrimaryMap<LaunchId, TimedLaunch<'a>>,
    pub loops: PrimaryMap<LoopId, TimedLoop>,
    /// The launches that have each buffer for an operand.
    pub users: SecondaryMap<BufferId, Vec<LaunchId>>,
    /// The buffers that a gather reads its starts from. It reads them into SMEM, which only HBM can feed.
    pub holds_starts: SecondaryMap<BufferId, bool>,
    /// The buffers that [`Remote`] work, such as an exchange with other devices, reads or writes where they lie.
    pub is_exchanged: SecondaryMap<BufferId, bool>,
    /// Those of them that both cores of a device reach, or a Pallas kernel's DMAs do.
    pub must_lie_in_hbm: SecondaryMap<BufferId, bool>,
    /// Each Pallas kernel comes once for each core that runs it.
    pub pallas: Vec<(&'a Arc<PallasCall>, Lifetime)>,
    program: Option<&'a TiledProgram>,
    /// How many loops enclose the statement that is being timed.
    depth: usize,
    /// The time of each chunk of each launch, and the launch that has paused.
    chunks: Vec<usize>,
    paused: Option<LaunchId>,
    lifetimes: SecondaryMap<BufferId, Option<Lifetime>>,
    /// The loops that have ended, in that order.
    ended: Vec<Lifetime>,
}

impl<'a> Timeline<'a> {
    pub fn of(program: &'a TiledProgram) -> Timeline<'a> {
        let mut timeline = Timeline { program: Some(program), ..Timeline::default() };
        timeline.walk(&program.statements, &[]);
        timeline
    }

    /// In the order in which they come to life.
    pub fn buffers(&self) -> Vec<(BufferId, Lifetime)> {
        let mut buffers: Vec<_> = self.lifetimes.iter().filter_map(|(id, lifetime)| Some((id, (*lifetime)?))).collect();
        buffers.sort_by_key(|(_, lifetime)| lifetime.first);
        buffers
    }

    /// From so many launches before one to so many after it, as far as there are any. Each chunk counts as one.
    pub fn around(&self, launch: LaunchId, before: usize, after: usize) -> Lifetime {
        let Lifetime { first, last } = self.launches[launch].lifetime;
        let [first, last] = [first, last].map(|time| self.chunks.partition_point(|&other| other < time));
        let time = |number: usize| self.chunks[number.min(self.chunks.len() - 1)];
        Lifetime { first: time(first.saturating_sub(before)), last: time(last + after) }
    }

    /// Whether any of the launches with these numbers writes a buffer.
    pub fn is_written_in(&self, buffer: BufferId, launches: Range<usize>) -> bool {
        let users = &self.users[buffer];
        let first = users.partition_point(|user| user.index() < launches.start);
        let within = users[first..].iter().take_while(|user| user.index() < launches.end);
        let mut bindings = within.flat_map(|&user| self.launches[user].launch.bindings.values());
        bindings.any(|binding| binding.buffer == buffer && binding.is_written)
    }

    fn touch(&mut self, buffer: BufferId) {
        // The second core works on an array only between a fork and a join of the first.
        let is_timed_by_the_first_core = |program: &TiledProgram| {
            program.is_of_the_second_core(self.steps.len()) && program.buffers[buffer].home != Home::Scalar
        };
        if self.program.is_some_and(is_timed_by_the_first_core) {
            return;
        }
        let now = self.length;
        let lifetime = self.lifetimes[buffer].get_or_insert(Lifetime { first: now, last: now });
        // What a loop fills bit by bit, to be used after it, must last through every trip.
        let ended_since = &self.ended[self.ended.partition_point(|span| span.last < lifetime.last)..];
        lifetime.first = ended_since.iter().fold(lifetime.first, |first, span| first.min(span.first));
        lifetime.last = now;
    }

    fn condition(&mut self, buffer: BufferId) {
        self.touch(buffer);
        self.length += 1;
    }

    fn walk(&mut self, statements: &'a [Statement<Step>], loops: &[LoopId]) {
        let mut predecessors = 0;
        for statement in statements {
            match statement {
                Statement::Step(Step::Launch(launch)) => {
                    self.chunk(launch, loops, predecessors);
                    predecessors += usize::from(launch.chunk.is_first());
                    self.end_step();
                }
                Statement::Step(Step::Scalar(nest)) => {
                    for buffer in nest.reads().chain(nest.writes()) {
                        self.touch(buffer);
                        self.is_exchanged[buffer] |= nest.as_remote().is_some();
                        self.must_lie_in_hbm[buffer] |=
                            matches!(nest.as_remote(), Some(Remote::Sibling(_) | Remote::Script(_)));
                    }
                    self.end_step();
                }
                Statement::Conditional { selector, branches } => {
                    self.condition(*selector);
                    branches.iter().for_each(|branch| self.walk(branch, &[]));
                    predecessors = 0;
                }
                Statement::Pallas { call, body } => {
                    let first = self.length;
                    self.walk(body, &[]);
                    self.pallas.push((call, Lifetime { first, last: self.length - 1 }));
                    predecessors = 0;
                }
                Statement::While { head, condition, body } => {
                    self.walk_loop(head, *condition, body, loops);
                    predecessors = 0;
                }
            }
        }
    }

    fn chunk(&mut self, launch: &'a Launch, loops: &[LoopId], predecessors: usize) {
        let now = self.length;
        self.chunks.push(now);
        launch.bindings.values().for_each(|binding| self.touch(binding.buffer));
        if let Some(paused) = self.paused.filter(|_| !launch.chunk.is_first()) {
            self.launches[paused].lifetime.last = now;
            self.paused = (!launch.chunk.is_last()).then_some(paused);
            return;
        }
        let (lifetime, interrupts) = (Lifetime { first: now, last: now }, self.paused);
        let id = self.launches.push(TimedLaunch { launch, lifetime, interrupts, loops: loops.to_vec(), predecessors });
        self.paused = if launch.chunk.is_last() { interrupts } else { Some(id) };
        for binding in launch.bindings.values() {
            self.users[binding.buffer].push(id);
            self.holds_starts[binding.buffer] |= binding.is_index;
        }
    }

    fn end_step(&mut self) {
        self.steps.push(self.length);
        self.length += 1;
    }

    fn walk_loop(
        &mut self,
        head: &'a [Statement<Step>],
        condition: BufferId,
        body: &'a [Statement<Step>],
        outer: &[LoopId],
    ) {
        let (first, first_launch) = (self.length, self.launches.len());
        let unfinished = TimedLoop { lifetime: Lifetime { first, last: first }, launches: 0..0, is_outermost: false };
        let id = self.loops.push(unfinished);
        let loops = [outer, &[id]].concat();
        self.depth += 1;
        self.walk(head, &loops);
        self.condition(condition);
        self.walk(body, &loops);
        self.depth -= 1;
        let (whole, launches) = (Lifetime { first, last: self.length - 1 }, first_launch..self.launches.len());
        self.loops[id] = TimedLoop { lifetime: whole, launches, is_outermost: self.depth == 0 };
        self.ended.push(whole);
        // What comes into a loop is needed in every trip.
        for lifetime in self.lifetimes.values_mut().flatten() {
            if lifetime.first < first && lifetime.last >= first {
                lifetime.last = whole.last;
            }
        }
    }
}
