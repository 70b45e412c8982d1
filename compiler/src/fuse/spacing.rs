//! Moves the stages of exchanges apart, so that launches which do not depend on them run meanwhile.
//!
//! A collective's first exchange is opened and sent early, and any exchange is closed late. That hides all of a collective
//! that is one exchange, but only the ends of one that goes in rounds.

use super::Step;
use crate::graph::Interface;
use crate::nest::{BufferId, Buffers, Home, Nest, Remote, Stage, Statement};

/// The buffers hold their memory for so much longer. An opening goes further, so that its signals arrive in time.
const MOST_LAUNCHES_PASSED: usize = 3;
const MOST_LAUNCHES_PASSED_TO_OPEN: usize = 4;

pub fn space_out(statements: &mut [Statement<Step>], buffers: &Buffers, interface: &Interface) {
    // A result that takes a parameter's place has its memory, under another name.
    let is_fresh = |buffer: BufferId| match buffers[buffer].home {
        Home::Temporary => true,
        Home::Result(port) => interface.donor(port.index).is_none(),
        Home::Parameter(_) | Home::Table(_) | Home::Scalar => false,
    };
    for position in 0..statements.len() {
        let Some((nest, stage, true)) = as_stage(&statements[position]) else { continue };
        let most_launches = match stage {
            Stage::Open(_) if nest.writes().all(is_fresh) => MOST_LAUNCHES_PASSED_TO_OPEN,
            Stage::Send(_) => MOST_LAUNCHES_PASSED,
            Stage::Open(_) | Stage::Close => continue,
        };
        let earliest = position - passable(nest, stage, statements[..position].iter().rev(), most_launches);
        statements[earliest..=position].rotate_right(1);
    }
    for position in (0..statements.len()).rev() {
        let Some((nest, stage @ Stage::Close, _)) = as_stage(&statements[position]) else { continue };
        let latest = position + passable(nest, stage, statements[position + 1..].iter(), MOST_LAUNCHES_PASSED);
        statements[position..=latest].rotate_left(1);
    }
}

/// Also says whether its exchange is the first of a collective.
fn as_stage(statement: &Statement<Step>) -> Option<(&Nest, &Stage, bool)> {
    let Statement::Step(Step::Scalar(nest)) = statement else { return None };
    let Some(Remote::Exchange(exchange, stage)) = nest.as_remote() else { return None };
    Some((nest, stage, exchange.is_first))
}

/// How many of the statements a stage can pass. Openings keep their order, and so do sends, as one flag counts the
/// signals of many.
fn passable<'a>(
    moved: &Nest,
    stage: &Stage,
    statements: impl Iterator<Item = &'a Statement<Step>>,
    most_launches: usize,
) -> usize {
    let clashes = |nest: &Nest| {
        let changes_an_operand = nest.writes().any(|buffer| moved.reads().any(|own| own == buffer));
        changes_an_operand || nest.reads().chain(nest.writes()).any(|buffer| moved.writes().any(|own| own == buffer))
    };
    let (mut passed, mut launches) = (0, 0);
    for statement in statements {
        let Statement::Step(step) = statement else { break };
        let other = as_stage(statement).map(|(_, other, _)| other);
        let keeps_order =
            matches!((stage, other), (Stage::Open(_), Some(Stage::Open(_))) | (Stage::Send(_), Some(Stage::Send(_))));
        if launches == most_launches || keeps_order || step.nests().iter().any(clashes) {
            break;
        }
        passed += 1;
        launches += usize::from(matches!(step, Step::Launch(_)));
    }
    passed
}
