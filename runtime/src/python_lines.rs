//! Finds the lines of a Pallas kernel's Python that a bundle stands for, so that a fault can name them.

use std::collections::BTreeSet;

use tpuc_isa::{Array, Program, Step};

use crate::Place;

/// The lines of the bundle at a code address. `running` is the step, where that is known.
pub fn of(program: &Program, address: u32, running: Option<usize>) -> Vec<String> {
    let steps = steps_at(program, address, running.or_else(|| before_a_branch(program, address))).into_iter();
    lines(steps.flat_map(|step| in_its_stage(program, step, address).into_iter().map(move |source| (step, source))))
}

/// A kernel's loops and branches lie between its steps, each after the step that works out its condition.
fn before_a_branch(program: &Program, address: u32) -> Option<usize> {
    program.steps.windows(2).position(|pair| {
        pair.iter().all(|step| step.is_pallas) && (pair[0].start + pair[0].length..pair[1].start).contains(&address)
    })
}

/// Gives the names of the arrays that two clashing places both touch. A loop of vector work has many lines, so each
/// place's lines are also narrowed to those that reach such an array.
pub fn name_both(program: &Program, (place, running): (&mut Place, Option<usize>), other: &mut Place) -> Vec<String> {
    let (own, others) = (steps_at(program, place.address, running), steps_at(program, other.address, None));
    narrow(program, place, &own, &others);
    narrow(program, other, &others, &own);
    let shared = own.iter().flat_map(|step| &step.arrays).filter(|array| is_among(array, &others));
    let names: BTreeSet<String> = shared.map(|array| array.name.escape_debug().to_string()).collect();
    names.into_iter().collect()
}

/// Keeps the lines of `steps` that reach an array of `others`, and of those the ones in the place's stage, if any are.
fn narrow(program: &Program, place: &mut Place, steps: &[&Step], others: &[&Step]) {
    let is_shared = |array: &&Array| is_among(array, others);
    let (mut inside, mut outside) = (Vec::new(), Vec::new());
    for &step in steps {
        let in_the_stage = in_its_stage(program, step, place.address);
        for &source in step.arrays.iter().filter(is_shared).flat_map(|array| &array.sources) {
            let list = if in_the_stage.contains(&source) { &mut inside } else { &mut outside };
            list.push((step, source));
        }
    }
    let reaching = if inside.is_empty() { outside } else { inside };
    let narrowed = lines(reaching.into_iter());
    if !narrowed.is_empty() {
        place.python = narrowed;
    }
}

fn is_among(array: &Array, steps: &[&Step]) -> bool {
    steps.iter().flat_map(|step| &step.arrays).any(|other| overlap(array, other))
}

fn overlap(a: &Array, b: &Array) -> bool {
    a.space == b.space && a.address < b.address.saturating_add(b.words) && b.address < a.address.saturating_add(a.words)
}

/// The steps of Pallas kernels that hold a bundle, or call the code that does.
fn steps_at(program: &Program, address: u32, running: Option<usize>) -> Vec<&Step> {
    let holds = |start: u32, length: u32| address.wrapping_sub(start) < length;
    let calls_it =
        |step: &Step| step.kernel.is_some_and(|it| holds(program.kernels[it].start, program.kernels[it].length));
    let candidates = running.map_or(&program.steps[..], |step| &program.steps[step..=step]).iter();
    candidates
        .filter(|step| step.is_pallas && (running.is_some() || holds(step.start, step.length) || calls_it(step)))
        .collect()
}

/// The sources of the inner loop that holds a bundle, or else the step's main one.
fn in_its_stage(program: &Program, step: &Step, address: u32) -> Vec<usize> {
    let stage = step.kernel.map(|kernel| &program.kernels[kernel]).and_then(|kernel| {
        let offset = address.wrapping_sub(kernel.start);
        kernel.stages.iter().position(|stage| offset.wrapping_sub(stage.offset) < stage.length)
    });
    let of_the_stage = stage.and_then(|stage| step.stage_sources.get(stage)).cloned();
    of_the_stage.unwrap_or_else(|| step.main_source.into_iter().collect())
}

fn lines<'a>(sources: impl Iterator<Item = (&'a Step, usize)>) -> Vec<String> {
    let lines: BTreeSet<&String> = sources.filter_map(|(step, source)| step.sources[source].python.as_ref()).collect();
    lines.into_iter().cloned().collect()
}
