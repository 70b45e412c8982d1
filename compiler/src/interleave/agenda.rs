//! Which tasks can run, and which collectives should.
//!
//! A collective is *near* once all that it still waits for is light work, and heavy work that is ready. That work then goes ahead of
//! the program's order. Of two collectives, the one whose result is needed first is the more urgent.

use std::collections::BTreeSet;

use cranelift_entity::SecondaryMap;

use super::Statements;
use super::tasks::{Class, Task, TaskId, Tasks};

/// So many of the most urgent collectives are considered at a time, and so many may have begun before they are needed.
const MOST_CONSIDERED: usize = 16;

/// The first heavy task that waits for a collective, and then the collective itself. The less, the more urgent.
pub type Urgency = (u32, TaskId);

/// Stands for the heavy task where none waits, so that such a collective comes last.
const NEVER_NEEDED: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct State {
    /// How many of its inputs are not done.
    missing: usize,
    /// How many of them keep it from being near.
    far: usize,
    lets_users_be_near: bool,
    is_done: bool,
}

pub struct Agenda {
    tasks: Tasks,
    states: SecondaryMap<TaskId, State>,
    /// The tasks other than collectives that could run, and have not been taken.
    ready: BTreeSet<TaskId>,
    /// The collectives that are near or ready, and have not been taken.
    near: BTreeSet<Urgency>,
    /// The collectives that have begun, and that heavy work is yet to use.
    early: BTreeSet<Urgency>,
    /// Those that could have ended, and hold on to more memory than their results will take.
    late: BTreeSet<TaskId>,
    spare_words: usize,
}

impl Agenda {
    pub fn new(tasks: Tasks, spare_words: usize) -> Agenda {
        let (states, ready, near, early, late) = Default::default();
        let mut agenda = Agenda { tasks, states, ready, near, early, late, spare_words };
        for (id, task) in &agenda.tasks {
            agenda.states[id] = State { missing: task.inputs.len(), far: task.inputs.len(), ..State::default() };
        }
        for id in agenda.tasks.keys() {
            if agenda.tasks[id].inputs.is_empty() {
                agenda.has_become_ready(id);
            }
        }
        agenda
    }

    pub fn task(&self, id: TaskId) -> &Task {
        &self.tasks[id]
    }

    pub fn urgency(&self, id: TaskId) -> Urgency {
        (self.tasks[id].needed_by.map_or(NEVER_NEEDED, TaskId::as_u32), id)
    }

    pub fn is_ready(&self, id: TaskId) -> bool {
        self.states[id].missing == 0
    }

    /// Whether another collective may be able to begin once this one has ended.
    pub fn is_awaited_by_a_collective(&self, id: TaskId) -> bool {
        !self.near.is_empty() || self.tasks[id].leads_to_a_collective
    }

    /// The near collectives whose results there is room for, the most urgent first.
    pub fn collectives(&self) -> impl Iterator<Item = TaskId> {
        let mut pending_words = 0usize;
        let has_room = move |(rank, urgency): &(usize, &Urgency)| {
            let more_urgent = self.early.range(..**urgency).filter(|_| urgency.0 != NEVER_NEEDED);
            let held =
                more_urgent.clone().fold(pending_words, |sum, it| sum.saturating_add(self.tasks[it.1].words_out));
            let own = self.tasks[urgency.1].words_out;
            pending_words = pending_words.saturating_add(own);
            rank + more_urgent.count() < MOST_CONSIDERED && (held == 0 || held.saturating_add(own) <= self.spare_words)
        };
        self.near.iter().enumerate().take(MOST_CONSIDERED).filter(has_room).map(|(_, urgency)| urgency.1)
    }

    /// The most urgent collective that is ready, whether or not there is room.
    pub fn any_collective(&self) -> Option<TaskId> {
        self.near.iter().map(|urgency| urgency.1).find(|&id| self.is_ready(id))
    }

    /// For each of [`Self::collectives`] that waits for other tasks, one of those that is ready.
    pub fn feeders(&self) -> impl Iterator<Item = TaskId> {
        let first_missing = |&id: &TaskId| self.tasks[id].inputs.iter().copied().find(|&it| !self.states[it].is_done);
        let deepest = self.collectives().filter_map(move |id| std::iter::successors(Some(id), first_missing).last());
        deepest.filter(|id| self.ready.contains(id))
    }

    /// The first in the program's order, but for the collectives.
    pub fn first_ready(&self) -> Option<TaskId> {
        self.ready.first().copied()
    }

    /// Whether collectives have fallen so far behind that other work must wait for them.
    pub fn is_overdrawn(&self) -> bool {
        let held = self.late.iter().map(|&id| self.tasks[id].words_in - self.tasks[id].words_out);
        self.late.len() > 1 && held.fold(0, usize::saturating_add) > self.spare_words
    }

    pub fn take(&mut self, id: TaskId) -> Statements {
        let urgency = self.urgency(id);
        self.ready.remove(&id);
        if self.near.remove(&urgency) && self.tasks[id].needed_by.is_some() {
            self.early.insert(urgency);
        }
        std::mem::take(&mut self.tasks[id].statements)
    }

    pub fn finish(&mut self, id: TaskId) {
        self.states[id].is_done = true;
        self.late.remove(&id);
        self.early.retain(|urgency| urgency.0 != id.as_u32());
        self.let_users_be_near(id);
        for user in self.tasks[id].users.clone() {
            self.states[user].missing -= 1;
            if self.is_ready(user) {
                self.has_become_ready(user);
            }
        }
    }

    fn has_become_ready(&mut self, id: TaskId) {
        let Task { class, words_in, words_out, .. } = self.tasks[id];
        if class == Class::Collective {
            self.near.insert(self.urgency(id));
            self.late.extend((words_in > words_out).then_some(id));
        } else {
            self.ready.insert(id);
            self.let_users_be_near(id);
        }
    }

    fn let_users_be_near(&mut self, id: TaskId) {
        let mut pending = vec![id];
        while let Some(id) = pending.pop() {
            if std::mem::replace(&mut self.states[id].lets_users_be_near, true) {
                continue;
            }
            for &user in &self.tasks[id].users {
                self.states[user].far -= 1;
                match (self.states[user].far, self.tasks[user].class) {
                    (0, Class::Collective) => _ = self.near.insert(self.urgency(user)),
                    (0, Class::Light) => pending.push(user),
                    (0, Class::Heavy) | (1.., _) => {}
                }
            }
        }
    }
}
