//! Opens each collective's first exchange a few launches early, so that the word has reached the senders when they need it.

use super::Step;
use crate::nest::{Buffers, Home, Nest, Remote, Stage, Statement};

/// The destinations hold their memory for so much longer.
const MOST_LAUNCHES_PASSED: usize = 3;

pub fn open_early(statements: &mut [Statement<Step>], buffers: &Buffers) {
    for position in 0..statements.len() {
        let Statement::Step(Step::Scalar(nest)) = &statements[position] else { continue };
        let Some(Remote::Exchange(exchange, Stage::Open(_))) = nest.as_remote() else { continue };
        let is_fresh = |buffer| matches!(buffers[buffer].home, Home::Temporary | Home::Result(_));
        if exchange.is_first && nest.writes().all(is_fresh) {
            let earliest = position - passable(nest, &statements[..position]);
            statements[earliest..=position].rotate_right(1);
        }
    }
}

/// How many of the last statements it can pass. Openings keep their order, as one flag counts the signals of many.
fn passable(opening: &Nest, earlier: &[Statement<Step>]) -> usize {
    let stops_it = |nest: &Nest| {
        let is_an_opening = matches!(nest.as_remote(), Some(Remote::Exchange(_, Stage::Open(_))));
        is_an_opening || nest.reads().chain(nest.writes()).any(|buffer| opening.writes().any(|own| own == buffer))
    };
    let (mut passed, mut launches) = (0, 0);
    for statement in earlier.iter().rev() {
        let Statement::Step(step) = statement else { break };
        if launches == MOST_LAUNCHES_PASSED || step.nests().iter().any(stops_it) {
            break;
        }
        passed += 1;
        launches += usize::from(matches!(step, Step::Launch(_)));
    }
    passed
}
