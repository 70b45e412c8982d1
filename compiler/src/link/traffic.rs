//! The least HBM traffic that a run can have, from the [census](tpuc_frontend::census) and the steps that read each array.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use tpuc_frontend::census::Reading;
use tpuc_isa::ConditionalTraffic;

use super::roofline::Place;
use crate::fuse::{Step, TiledProgram};
use crate::graph::{Interface, SourceId};
use crate::nest::{Home, Nest};

/// The bytes that every run must move, and those that it must only if it comes to certain steps.
pub fn least_traffic(
    program: &TiledProgram,
    places: &[Place],
    interface: &Interface,
) -> (u64, Vec<ConditionalTraffic>) {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Array {
        Parameter(usize),
        Constant(SourceId),
    }
    let mut readers: BTreeMap<Array, Vec<usize>> = BTreeMap::new();
    for (number, step) in program.steps().into_iter().enumerate().filter(|it| !program.is_of_the_second_core(it.0)) {
        for buffer in step.nests().iter().flat_map(Nest::reads).map(|buffer| &program.buffers[buffer]) {
            let array = match buffer.home {
                Home::Parameter(port) => Array::Parameter(port.index),
                Home::Table(_) => Array::Constant(buffer.source),
                Home::Result(_) | Home::Temporary | Home::Scalar | Home::Reference | Home::Scratch => continue,
            };
            readers.entry(array).or_default().push(number);
        }
    }
    let (mut always, mut conditional) = (written_bytes(program, interface), Vec::new());
    for (array, mut steps) in readers {
        let Reading { bytes, is_conditional } = match array {
            Array::Parameter(index) => interface.census.parameters[index],
            Array::Constant(source) => {
                interface.visits[source].and_then(|visit| interface.census.constant(visit)).unwrap_or_default()
            }
        };
        steps.dedup();
        match first_reader_of_each_case(&steps, places) {
            Some(cases) => conditional.extend(by_case(bytes, &cases, places[cases[0]].trips)),
            None if is_conditional => conditional.push(ConditionalTraffic { bytes, steps, parts: None }),
            None => always = always.saturating_add(bytes),
        }
    }
    (always, conditional)
}

/// Gives nothing unless every step that reads an array lies in a [case](Place::case). The cases come shortest first.
fn first_reader_of_each_case(steps: &[usize], places: &[Place]) -> Option<Vec<usize>> {
    let (conditional, _) = places[steps[0]].case?;
    let in_the_first = steps.iter().copied().filter(|&step| places[step].case.is_some_and(|it| it.0 == conditional));
    let readers = in_the_first.dedup_by(|&a, &b| places[a].case == places[b].case);
    steps.iter().all(|&step| places[step].case.is_some()).then(|| readers.collect())
}

/// Each case reads one more equal share of the keys than the one before it.
fn by_case(bytes: u64, cases: &[usize], trips: usize) -> impl Iterator<Item = ConditionalTraffic> {
    let (bytes, parts) = (bytes / cases.len() as u64, Some(trips as u64));
    (0..cases.len()).map(move |shortest| ConditionalTraffic { bytes, steps: cases[shortest..].to_vec(), parts })
}

/// Algebra may find that a donated parameter is its own result, which then need not be written.
fn written_bytes(program: &TiledProgram, interface: &Interface) -> u64 {
    let written = program.steps().into_iter().flat_map(Step::nests).flat_map(Nest::writes);
    let parameter =
        |buffer| if let Home::Parameter(port) = program.buffers[buffer].home { Some(port.index) } else { None };
    let overwritten: BTreeSet<usize> = written.filter_map(parameter).collect();
    let results = interface.census.written_bytes.iter().enumerate();
    let changed =
        results.filter(|&(result, _)| interface.donor(result).is_none_or(|donor| overwritten.contains(&donor)));
    changed.fold(0, |sum, (_, &bytes)| sum.saturating_add(bytes))
}
