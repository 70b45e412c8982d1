//! Runs collectives under other work.
//!
//! The links need nothing of the core, but that it starts each round once the last has arrived. So the launches and the
//! stages of exchanges are put in a new order by list scheduling, on a clock that the cost model drives. Where a round
//! falls due in the midst of a long launch, the launch pauses between two steps of its grid, and goes on in another
//! [`Chunk`](crate::plan::Chunk).
//!
//! | File | Job |
//! |---|---|
//! | `tasks.rs` | Cuts straight code into tasks, and finds what each must wait for |
//! | `agenda.rs` | Says which tasks can run, and which of them are the most urgent |
//! | `network.rs` | Follows the collectives that are under way, and expects when their rounds arrive |
//! | `scheduler.rs` | Writes the new order |
//! | `pausing.rs` | Which launches can pause, and which can run in a pause |
//! | `openings.rs` | Last, opens each collective a few launches before its operand is there |
//!
//! Every device runs the same order, so none waits for a stage that another has put off. A wrong estimate only costs
//! time, since each stage still waits for what it needs.

mod agenda;
mod network;
mod openings;
mod pausing;
mod scheduler;
mod tasks;

use tpuc_isa::Target;

use self::pausing::Pauser;
use self::tasks::Storage;
use crate::Options;
use crate::fuse::{Step, TiledProgram};
use crate::graph::Interface;
use crate::nest::{Exchange, Stage, Statement};

type Statements = Vec<Statement<Step>>;

/// Collectives that run early or late may hold one in so many of HBM's words more than they would in program order.
const SHARE_OF_HBM: usize = 16;

struct Interleaver<'a> {
    storage: Storage<'a>,
    pauser: Pauser<'a>,
    spare_words: usize,
}

pub fn interleave(program: &mut TiledProgram, interface: &Interface, target: &Target, options: &Options) {
    if !program.statements.iter().any(has_exchanges) {
        return;
    }
    let mut interleaver = Interleaver {
        storage: Storage::of(&program.buffers),
        pauser: Pauser::new(&mut program.kernels, target, options),
        spare_words: interface.hbm_bytes(target) as usize / size_of::<u32>() / SHARE_OF_HBM,
    };
    interleaver.list(&mut program.statements);
}

fn as_stage(statement: &Statement<Step>) -> Option<(&Exchange, &Stage)> {
    if let Statement::Step(Step::Scalar(nest)) = statement { nest.as_stage() } else { None }
}

fn has_exchanges(statement: &Statement<Step>) -> bool {
    let mut has_any = false;
    statement.for_each_step(&mut |step| has_any |= step.nests().iter().any(|nest| nest.as_stage().is_some()));
    has_any
}

impl Interleaver<'_> {
    /// Nothing moves past a loop or a branch that has exchanges of its own.
    fn list(&mut self, statements: &mut Statements) {
        let mut straight = Vec::new();
        for mut statement in std::mem::take(statements) {
            let is_a_barrier = has_exchanges(&statement);
            let bodies = match &mut statement {
                Statement::While { head, body, .. } if is_a_barrier => vec![head, body],
                Statement::Conditional { branches, .. } if is_a_barrier => branches.iter_mut().collect(),
                Statement::Step(_)
                | Statement::While { .. }
                | Statement::Conditional { .. }
                | Statement::Pallas { .. } => {
                    straight.push(statement);
                    continue;
                }
            };
            bodies.into_iter().for_each(|body| self.list(body));
            statements.extend(self.straight(std::mem::take(&mut straight)));
            statements.push(statement);
        }
        statements.extend(self.straight(straight));
    }

    fn straight(&mut self, statements: Statements) -> Statements {
        if !statements.iter().any(has_exchanges) {
            return statements;
        }
        let tasks = tasks::of(statements, &self.storage);
        let mut statements = scheduler::schedule(tasks, &mut self.pauser, self.spare_words);
        openings::hoist(&mut statements, &self.storage);
        statements
    }
}
