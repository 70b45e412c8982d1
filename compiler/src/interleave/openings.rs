//! Opens each collective early, so that its receivers have said that they are ready by the time that it has something to send.

use super::tasks::Storage;
use super::{Statements, as_stage};
use crate::fuse::Step;
use crate::nest::{Stage, Statement};

/// The destinations hold their memory, and the exchange its flags, for so much longer.
const MOST_LAUNCHES_PASSED: usize = 4;

pub fn hoist(statements: &mut Statements, storage: &Storage) {
    for position in 0..statements.len() {
        let Some((exchange, Stage::Open(_))) = as_stage(&statements[position]) else { continue };
        if exchange.id != *exchange.series.start() {
            continue;
        }
        let (series, accesses) = (exchange.id, storage.accesses(&statements[position..=position]));
        let (mut earliest, mut launches, mut closes) = (position, 0, 0);
        while earliest > 0 && launches.max(closes) < MOST_LAUNCHES_PASSED {
            let earlier @ Statement::Step(step) = &statements[earliest - 1] else { break };
            let stage = as_stage(earlier);
            let is_of_its_series = stage.is_some_and(|(other, _)| other.id == series);
            if is_of_its_series || accesses.clash_with(&storage.accesses(std::slice::from_ref(earlier))) {
                break;
            }
            launches += usize::from(matches!(step, Step::Launch(_)));
            closes += usize::from(matches!(stage, Some((_, Stage::Close))));
            earliest -= 1;
        }
        statements[earliest..=position].rotate_right(1);
    }
}
