//! When each buffer is in use, and how much VMEM the kernels take meanwhile.

use cranelift_entity::{EntityRef, SecondaryMap};
use tpuc_isa::LANES;

use crate::fuse::Step;
use crate::nest::{BufferId, Statement};

#[derive(Clone, Copy)]
pub struct Lifetime {
    pub first: usize,
    pub last: usize,
    pub is_index: bool,
}

/// Time counts the steps and the conditions in program order.
#[derive(Default)]
pub struct Timeline {
    lifetimes: SecondaryMap<BufferId, Option<Lifetime>>,
    /// The VMEM that the kernel at each time takes, or nothing where a condition is read.
    pub footprints: Vec<Option<usize>>,
    /// The time of each launch.
    pub launches: Vec<usize>,
    /// The first and last time of each loop that has ended, inner ones first.
    loops: Vec<(usize, usize)>,
}

impl Timeline {
    pub fn of(statements: &[Statement<Step>], kernel_rows: &[usize]) -> Timeline {
        let mut timeline = Timeline::default();
        timeline.walk(statements, kernel_rows);
        timeline
    }

    pub fn buffers(&self) -> impl Iterator<Item = (BufferId, Lifetime)> {
        self.lifetimes.iter().filter_map(|(id, lifetime)| Some((id, (*lifetime)?)))
    }

    /// The most words that a kernel takes in a span of time.
    pub fn footprint(&self, first: usize, last: usize) -> usize {
        self.footprints[first..=last].iter().flatten().copied().max().unwrap_or(0)
    }

    fn touch(&mut self, buffer: BufferId, is_index: bool) {
        let now = self.footprints.len();
        let lifetime = self.lifetimes[buffer].get_or_insert(Lifetime { first: now, last: now, is_index });
        // What a loop fills bit by bit, to be used after it, must last through every round.
        let ended_since = &self.loops[self.loops.partition_point(|span| span.1 < lifetime.last)..];
        lifetime.first = ended_since.iter().fold(lifetime.first, |first, span| first.min(span.0));
        (lifetime.last, lifetime.is_index) = (now, lifetime.is_index || is_index);
    }

    fn condition(&mut self, buffer: BufferId) {
        self.touch(buffer, false);
        self.footprints.push(None);
    }

    fn walk(&mut self, statements: &[Statement<Step>], kernel_rows: &[usize]) {
        for statement in statements {
            match statement {
                Statement::Step(Step::Launch(launch)) => {
                    launch.bindings.values().for_each(|binding| self.touch(binding.buffer, binding.is_index));
                    launch.prefetches.iter().for_each(|prefetch| self.touch(prefetch.buffer, false));
                    self.launches.push(self.footprints.len());
                    self.footprints.push(Some(kernel_rows[launch.kernel.index()] * LANES));
                }
                Statement::Step(Step::Scalar(nest)) => {
                    nest.reads().chain(nest.writes()).for_each(|buffer| self.touch(buffer, false));
                    self.footprints.push(Some(0));
                }
                Statement::Conditional { selector, branches } => {
                    self.condition(*selector);
                    branches.iter().for_each(|branch| self.walk(branch, kernel_rows));
                }
                Statement::While { head, condition, body } => {
                    let start = self.footprints.len();
                    self.walk(head, kernel_rows);
                    self.condition(*condition);
                    self.walk(body, kernel_rows);
                    // What comes into a loop is needed in every round.
                    let end = self.footprints.len() - 1;
                    self.loops.push((start, end));
                    for lifetime in self
                        .lifetimes
                        .values_mut()
                        .flatten()
                        .filter(|lifetime| lifetime.first < start && lifetime.last >= start)
                    {
                        lifetime.last = end;
                    }
                }
            }
        }
    }
}
