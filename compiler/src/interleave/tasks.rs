//! Straight code as a graph of tasks. A task is one statement, or a whole series of exchanges with all that comes between them.

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Statements, as_stage};
use crate::fuse::Step;
use crate::nest::{BufferId, Buffers, Home, Kind, Statement};

/// In program order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(u32);
entity_impl!(TaskId, "task");

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Collective,
    /// Matrix work, or a loop or a branch: what collectives are there to feed, and can hide under.
    Heavy,
    Light,
}

pub struct Task {
    pub statements: Statements,
    pub class: Class,
    pub inputs: Vec<TaskId>,
    pub users: Vec<TaskId>,
    /// The first heavy task that waits for it.
    pub needed_by: Option<TaskId>,
    /// Whether a collective waits for it, with only light tasks between.
    pub leads_to_a_collective: bool,
    /// The words of the temporaries that it reads from other tasks, and of those that it leaves to them.
    pub words_in: usize,
    pub words_out: usize,
}

pub type Tasks = PrimaryMap<TaskId, Task>;

/// Says which buffers are the same memory: a parameter may be seen both as elements and as words.
pub struct Storage<'a> {
    buffers: &'a Buffers,
    parameters: FxHashMap<usize, BufferId>,
}

#[derive(Default)]
pub struct Accesses {
    reads: Vec<BufferId>,
    writes: Vec<BufferId>,
}

impl Accesses {
    pub fn clash_with(&self, other: &Accesses) -> bool {
        let changes = |one: &Accesses, buffers: &[BufferId]| one.writes.iter().any(|buffer| buffers.contains(buffer));
        changes(self, &other.reads) || changes(self, &other.writes) || changes(other, &self.reads)
    }
}

impl<'a> Storage<'a> {
    pub fn of(buffers: &'a Buffers) -> Self {
        let parameter =
            |id: BufferId| if let Home::Parameter(port) = buffers[id].home { Some((port.index, id)) } else { None };
        Storage { buffers, parameters: buffers.keys().filter_map(parameter).collect() }
    }

    pub fn accesses(&self, statements: &[Statement<Step>]) -> Accesses {
        let mut accesses = Accesses::default();
        statements.iter().for_each(|statement| add_accesses(statement, &mut accesses));
        let one_name = |id: BufferId| {
            if let Home::Parameter(port) = self.buffers[id].home { self.parameters[&port.index] } else { id }
        };
        let [reads, writes] =
            [accesses.reads, accesses.writes].map(|some| some.into_iter().map(one_name).unique().collect());
        Accesses { reads, writes }
    }

    fn temporary_words<'b>(&self, buffers: impl Iterator<Item = &'b BufferId>) -> usize {
        let buffers = buffers.map(|&id| &self.buffers[id]).filter(|buffer| buffer.home == Home::Temporary);
        buffers.fold(0, |words, buffer| words.saturating_add(buffer.layout.words))
    }
}

fn add_accesses(statement: &Statement<Step>, accesses: &mut Accesses) {
    match statement {
        Statement::Step(Step::Scalar(nest)) => {
            accesses.reads.extend(nest.reads());
            accesses.writes.extend(nest.writes());
        }
        Statement::Step(Step::Launch(launch)) => {
            for binding in launch.bindings.values() {
                if binding.is_written { &mut accesses.writes } else { &mut accesses.reads }.push(binding.buffer);
            }
        }
        Statement::While { head, condition, body } => {
            accesses.reads.push(*condition);
            head.iter().chain(body).for_each(|inner| add_accesses(inner, accesses));
        }
        Statement::Conditional { selector, branches } => {
            accesses.reads.push(*selector);
            branches.iter().flatten().for_each(|inner| add_accesses(inner, accesses));
        }
        Statement::Pallas { body, .. } => body.iter().for_each(|inner| add_accesses(inner, accesses)),
    }
}

pub fn of(statements: Statements, storage: &Storage) -> Tasks {
    let mut tasks = Tasks::new();
    // For each buffer, the last task to write it and those that have read it since.
    let mut uses: FxHashMap<BufferId, (Option<TaskId>, Vec<TaskId>)> = FxHashMap::default();
    for statements in grouped(statements) {
        let (id, Accesses { reads, writes }) = (tasks.next_key(), storage.accesses(&statements));
        let words_in = storage.temporary_words(reads.iter().filter(|read| !writes.contains(read)));
        let words_out = storage.temporary_words(storage.accesses(&statements[statements.len() - 1..]).writes.iter());
        let mut inputs = Vec::new();
        for buffer in reads {
            let (writer, readers) = uses.entry(buffer).or_default();
            inputs.extend(*writer);
            readers.push(id);
        }
        for buffer in writes {
            let (writer, readers) = uses.insert(buffer, (Some(id), Vec::new())).unwrap_or_default();
            inputs.extend(writer.into_iter().chain(readers));
        }
        let inputs = inputs.into_iter().filter(|&input| input != id).sorted().dedup().collect_vec();
        inputs.iter().for_each(|&input| tasks[input].users.push(id));
        let class = class_of(&statements[0]);
        let (users, needed_by, leads_to_a_collective) = Default::default();
        tasks.push(Task { statements, class, inputs, users, needed_by, leads_to_a_collective, words_in, words_out });
    }
    find_what_waits(&mut tasks);
    tasks
}

/// Sets each task's `needed_by` and `leads_to_a_collective`, from those of its users.
fn find_what_waits(tasks: &mut Tasks) {
    for id in (0..tasks.len()).rev().map(TaskId::new) {
        let need = |&user: &TaskId| if tasks[user].class == Class::Heavy { Some(user) } else { tasks[user].needed_by };
        tasks[id].needed_by = tasks[id].users.iter().filter_map(need).min();
        let leads_on = |&user: &TaskId| match tasks[user].class {
            Class::Collective => true,
            Class::Light => tasks[user].leads_to_a_collective,
            Class::Heavy => false,
        };
        tasks[id].leads_to_a_collective = tasks[id].users.iter().any(leads_on);
    }
}

/// The statements of each task.
fn grouped(statements: Statements) -> Vec<Statements> {
    let (mut groups, mut group, mut is_in_a_series) = (Vec::new(), Vec::new(), false);
    for statement in statements {
        if let Some((exchange, stage)) = as_stage(&statement) {
            is_in_a_series = !exchange.closes_its_series(stage);
        }
        group.push(statement);
        if !is_in_a_series {
            groups.push(std::mem::take(&mut group));
        }
    }
    groups
}

fn class_of(first: &Statement<Step>) -> Class {
    let Statement::Step(step) = first else { return Class::Heavy };
    if as_stage(first).is_some() {
        Class::Collective
    } else if step.nests().iter().any(|nest| matches!(nest.kind, Kind::Contract { .. })) {
        Class::Heavy
    } else {
        Class::Light
    }
}
