//! The order in which one scope's tasks run.
//!
//! It is the program's order, but scalar work goes first, so that it does not come between nests that could share a
//! kernel; and a task waits for the other readers of what it would overwrite.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use rustc_hash::FxHashMap;

use super::tasks::{Action, Task};
use crate::graph::{Graph, Op, Value};

/// Whether a task is vector work, and its number.
type Priority = Reverse<(bool, usize)>;

pub struct Agenda {
    tasks: Vec<Option<Task>>,
    priorities: Vec<Priority>,
    users: Vec<Vec<usize>>,
    inputs_missing: Vec<usize>,
    ready: BinaryHeap<Priority>,
    /// Tasks that could run, with the value that each would overwrite too early.
    parked: BTreeSet<(Value, usize)>,
}

impl Agenda {
    pub fn new(tasks: Vec<Task>, graph: &Graph) -> Agenda {
        let mut producers: FxHashMap<Value, usize> = FxHashMap::default();
        let (mut users, mut inputs_missing) = (vec![Vec::new(); tasks.len()], vec![0; tasks.len()]);
        for (index, task) in tasks.iter().enumerate() {
            producers.extend(task.products.iter().map(|product| (product.1, index)));
        }
        for (index, task) in tasks.iter().enumerate() {
            for &producer in task.reads.iter().filter_map(|read| producers.get(read)) {
                users[producer].push(index);
                inputs_missing[index] += 1;
            }
        }
        let is_scalar = |task: &Task| {
            (matches!(task.action, Action::Nest { .. }) || matches!(graph[task.value].op, Op::PerDevice(_)))
                && [task.value].iter().chain(&task.reads).all(|&value| graph[value].is_scalar())
        };
        let priorities: Vec<Priority> =
            tasks.iter().enumerate().map(|(index, task)| Reverse((!is_scalar(task), index))).collect();
        let ready =
            (0..tasks.len()).filter(|&index| inputs_missing[index] == 0).map(|index| priorities[index]).collect();
        let tasks = tasks.into_iter().map(Some).collect();
        Agenda { tasks, priorities, users, inputs_missing, ready, parked: BTreeSet::new() }
    }

    /// `would_clobber` gives the value that a task wants to overwrite while others are yet to read it.
    pub fn next(&mut self, graph: &Graph, would_clobber: impl Fn(&Task) -> Option<Value>) -> Option<Task> {
        while let Some(Reverse((_, index))) = self.ready.pop() {
            match self.tasks[index].as_ref().and_then(&would_clobber) {
                Some(value) => self.parked.insert((value, index)),
                None => return self.take(index),
            };
        }
        // The tasks that are left wait for each other, so one of them must make a copy.
        let cheapest = *self.parked.iter().min_by_key(|(value, _)| graph[*value].elements())?;
        self.parked.remove(&cheapest);
        self.take(cheapest.1)
    }

    fn take(&mut self, index: usize) -> Option<Task> {
        let task = self.tasks[index].take()?;
        for &read in &task.reads {
            let woken = self.parked.extract_if((read, 0)..=(read, usize::MAX), |_| true);
            self.ready.extend(woken.map(|(_, index)| self.priorities[index]));
        }
        for &user in &self.users[index] {
            self.inputs_missing[user] -= 1;
            self.ready.extend((self.inputs_missing[user] == 0).then_some(self.priorities[user]));
        }
        Some(task)
    }
}

/// The tasks that `value` needs, and the others.
pub fn split_at_value(tasks: Vec<Task>, value: Value) -> (Vec<Task>, Vec<Task>) {
    let mut wanted = BTreeSet::from([value]);
    let (mut needed, mut others): (Vec<Task>, Vec<Task>) = tasks.into_iter().rev().partition(|task| {
        let is_needed = task.products.iter().any(|product| wanted.contains(&product.1));
        wanted.extend(task.reads.iter().filter(|_| is_needed));
        is_needed
    });
    needed.reverse();
    others.reverse();
    (needed, others)
}
