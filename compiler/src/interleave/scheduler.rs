//! List scheduling of one piece of straight code.
//!
//! Collectives go first: each begins as soon as there is room for it, and each of its stages runs as soon as it would
//! not have to wait. Other work fills the time between. Only where there is none does the core wait for a round.

use super::Statements;
use super::agenda::Agenda;
use super::network::{Network, Series};
use super::pausing::Pauser;
use super::tasks::{Class, TaskId, Tasks};
use crate::fuse::{Launch, Step};
use crate::nest::Statement;
use crate::plan::Chunk;

struct Scheduler<'a, 'p> {
    agenda: Agenda,
    network: Network,
    pauser: &'a mut Pauser<'p>,
    /// In cycles, by the cost model.
    now: f64,
    statements: Statements,
}

pub fn schedule(tasks: Tasks, pauser: &mut Pauser, spare_words: usize) -> Statements {
    let (agenda, network) = (Agenda::new(tasks, spare_words), Network::default());
    let mut scheduler = Scheduler { agenda, network, pauser, now: 0.0, statements: Vec::new() };
    while scheduler.make_progress() {}
    scheduler.statements
}

impl Scheduler<'_, '_> {
    /// Says whether anything was left to do.
    fn make_progress(&mut self) -> bool {
        self.serve_collectives(None);
        let work = self.agenda.feeders().next().or(self.agenda.first_ready());
        let next_due = self.next_due(None);
        if let Some(task) = work.filter(|_| !self.agenda.is_overdrawn() || next_due.is_none()) {
            self.run(task);
        } else if let Some(due) = next_due {
            self.now = due;
        } else if let Some(collective) = self.agenda.any_collective() {
            self.begin(collective);
        } else {
            return false;
        }
        true
    }

    /// Does all that collectives can have done now.
    fn serve_collectives(&mut self, paused: Option<&Launch>) {
        loop {
            let is_due = |series| self.due(series, paused).is_some_and(|due| due <= self.now);
            if let Some(position) = self.network.under_way.iter().position(is_due) {
                self.advance(position);
            } else if let Some(collective) = self.next_collective() {
                self.begin(collective);
            } else if let Some(feeder) = paused.and_then(|paused| self.feeder_beside(paused)) {
                self.agenda.take(feeder).into_iter().for_each(|statement| self.emit(statement));
                self.agenda.finish(feeder);
            } else {
                return;
            }
        }
    }

    fn due(&self, series: &Series, paused: Option<&Launch>) -> Option<f64> {
        let can_run = paused.is_none_or(|paused| self.pauser.can_run_in_a_pause(&series.statements[0], paused));
        let queueing = paused.map_or(0.0, |paused| self.pauser.transfers_of_a_step(paused));
        self.network.due(series, queueing).filter(|_| can_run)
    }

    fn next_due(&self, paused: Option<&Launch>) -> Option<f64> {
        self.network.under_way.iter().filter_map(|series| self.due(series, paused)).reduce(f64::min)
    }

    fn series(&self, collective: TaskId) -> Series {
        Series::of(&self.agenda.task(collective).statements, self.agenda.urgency(collective))
    }

    fn next_collective(&self) -> Option<TaskId> {
        self.agenda.collectives().find(|&id| self.agenda.is_ready(id) && self.network.admits(&self.series(id)))
    }

    /// A light task that a collective waits for, and that can run in the pause.
    fn feeder_beside(&self, paused: &Launch) -> Option<TaskId> {
        self.agenda.feeders().find(|&id| {
            let task = self.agenda.task(id);
            task.class == Class::Light && self.pauser.can_run_in_a_pause(&task.statements[0], paused)
        })
    }

    fn begin(&mut self, collective: TaskId) {
        let series = self.series(collective);
        self.network.begin(series, self.agenda.take(collective));
    }

    fn advance(&mut self, position: usize) {
        let statement = self.network.advance(position, self.now);
        self.emit(statement);
        if self.network.under_way[position].statements.is_empty() {
            let (_, task) = self.network.under_way.remove(position).urgency;
            self.agenda.finish(task);
        }
    }

    fn emit(&mut self, statement: Statement<Step>) {
        self.now += self.pauser.cycles(&statement);
        self.statements.push(statement);
    }

    fn run(&mut self, task: TaskId) {
        for statement in self.agenda.take(task) {
            match statement {
                Statement::Step(Step::Launch(launch)) if self.pauser.can_pause(&launch) => self.run_in_chunks(launch),
                Statement::Step(_)
                | Statement::While { .. }
                | Statement::Conditional { .. }
                | Statement::Pallas { .. } => self.emit(statement),
            }
        }
        self.agenda.finish(task);
    }

    fn run_in_chunks(&mut self, mut launch: Launch) {
        if self.steps_until_a_pause(&launch, 0, None) < launch.chunk.total || self.is_interrupted_in_a_step(&launch) {
            self.pauser.slim(&mut launch);
        }
        let (total, mut first) = (launch.chunk.total, 0);
        loop {
            let end = first + self.steps_until_a_pause(&launch, first, Some(&launch));
            self.emit(Statement::Step(Step::Launch(Launch {
                chunk: Chunk { steps: first..end, total },
                ..launch.clone()
            })));
            if end == total {
                return;
            }
            self.serve_collectives(Some(&launch));
            first = end;
        }
    }

    /// Whether a round falls due well before the launch's first step would end.
    fn is_interrupted_in_a_step(&self, launch: &Launch) -> bool {
        self.next_interruption(None)
            .is_some_and(|due| due + self.pauser.shortest_chunk() < self.now + self.pauser.cycles_of_a_step(launch))
    }

    /// When a running launch should next pause. The last close of a series is no reason to, unless another collective
    /// is waiting for the links or for its result.
    fn next_interruption(&self, paused: Option<&Launch>) -> Option<f64> {
        let is_pressing =
            |series: &&Series| series.statements.len() > 1 || self.agenda.is_awaited_by_a_collective(series.urgency.1);
        self.network.under_way.iter().filter(is_pressing).filter_map(|series| self.due(series, paused)).reduce(f64::min)
    }

    fn steps_until_a_pause(&self, launch: &Launch, first: usize, paused: Option<&Launch>) -> usize {
        let (left, step_cycles) = (launch.chunk.total - first, self.pauser.cycles_of_a_step(launch));
        let Some(due) = self.next_interruption(paused) else { return left };
        let steps_in = |cycles: f64| (cycles / step_cycles).ceil() as usize;
        let fewest = steps_in(self.pauser.shortest_chunk());
        let steps = steps_in(due - self.now).max(fewest);
        if steps.saturating_add(fewest) > left { left } else { steps }
    }
}
