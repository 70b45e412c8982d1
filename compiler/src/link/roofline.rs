//! Deals the HLO's work and traffic out to the steps that do it, so that a run can add them up.
//!
//! The counts come from the [census](tpuc_frontend::census). All that the compiler adds is which steps stand for an
//! instruction, and so how often it runs. An instruction for which no step stands, since it repeats another or nothing
//! uses it, counts for nothing.

use std::collections::{BTreeMap, BTreeSet};

use tpuc_frontend::census::{self, Reading};
use tpuc_isa::{ConditionalTraffic, Work};

use crate::fuse::{Step, TiledProgram};
use crate::graph::{Interface, SourceId};
use crate::nest::{Home, Kind, Nest, Statement};

/// What a step asks for, and the step whose runs say how often it does.
#[derive(Clone, Copy, Default)]
pub struct StepWork {
    pub work: Work,
    pub counted_by: Option<usize>,
}

/// A nest that does some of an instruction's work.
struct Share<'a> {
    step: usize,
    nest: &'a Nest,
    /// Where the nest lies in a loop that the instruction itself became, as a sort's does: a step that runs once for
    /// each time that the instruction does.
    counted_by: Option<usize>,
}

struct Walk<'a> {
    program: &'a TiledProgram,
    steps: usize,
    /// The source of each enclosing loop's condition, and the step before that loop.
    loops: Vec<(SourceId, Option<usize>)>,
    shares: BTreeMap<SourceId, Vec<Share<'a>>>,
}

/// For each step, in program order.
pub fn work_of_steps(program: &TiledProgram, interface: &Interface) -> Vec<StepWork> {
    let mut walk = Walk { program, steps: 0, loops: Vec::new(), shares: BTreeMap::new() };
    walk.statements(&program.statements);
    let mut steps = vec![StepWork::default(); walk.steps];
    for (&source, shares) in &walk.shares {
        let asked = interface.visits[source].map(|visit| interface.census.work(visit)).unwrap_or_default();
        let shares = doing_the_work(shares, asked);
        let (total, mut dealt) = (shares.iter().map(|share| points(share.nest)).sum::<u128>(), 0);
        for share in shares {
            // Rounding the running total, and not each part, makes the parts add up.
            let (before, after) = (dealt, dealt + points(share.nest));
            let up_to = |count: u64, points: u128| (u128::from(count) * points / total) as u64;
            dealt = after;
            add(&mut steps, share, counts(asked).map(|count| up_to(count, after) - up_to(count, before)));
        }
    }
    steps
}

/// A step has one count of runs. Work that needs another goes to the step that has that.
fn add(steps: &mut [StepWork], share: &Share, work: Work) {
    let own = &mut steps[share.step];
    if own.work == Work::default() {
        own.counted_by = share.counted_by;
    }
    let charged = if own.counted_by == share.counted_by { share.step } else { share.counted_by.unwrap_or(share.step) };
    steps[charged].work = steps[charged].work.saturating_add(work);
}

fn counts(asked: census::Work) -> Work {
    Work {
        flops: asked.flops,
        int8_flops: if asked.is_int8 { asked.flops } else { 0 },
        fp8_flops: if asked.is_fp8 { asked.flops } else { 0 },
        vector_operations: asked.vector_operations,
        eup_operations: if asked.is_transcendental { asked.vector_operations } else { 0 },
    }
}

/// The size of a nest, kept small enough to multiply a count by.
fn points(nest: &Nest) -> u128 {
    nest.sizes.iter().fold(1, |points: u128, &size| (points * size as u128).min(1 << 48))
}

/// A dot's other nests only convert and move its operands and its result.
fn doing_the_work<'a>(shares: &'a [Share<'a>], asked: census::Work) -> Vec<&'a Share<'a>> {
    let those = |does_it: &dyn Fn(&Nest) -> bool| -> Vec<&Share> {
        shares.iter().filter(|share| does_it(share.nest)).collect()
    };
    let has_a_point_for_each_product = |nest: &Nest| 2 * points(nest) >= asked.flops.into();
    let choices = [
        those(&|nest| asked.flops == 0 || matches!(nest.kind, Kind::Contract { .. })),
        those(&|nest| matches!(nest.kind, Kind::Reduce { .. })),
        those(&has_a_point_for_each_product),
    ];
    choices.into_iter().find(|shares| !shares.is_empty()).unwrap_or_default()
}

impl<'a> Walk<'a> {
    fn statements(&mut self, statements: &'a [Statement<Step>]) {
        let mut last_step = None;
        for statement in statements {
            match statement {
                Statement::Step(step) => {
                    step.nests().iter().for_each(|nest| self.nest(nest));
                    last_step = Some(self.steps);
                    self.steps += 1;
                }
                Statement::While { head, condition, body } => {
                    self.loops.push((self.program.buffers[*condition].source, last_step));
                    self.statements(head);
                    self.statements(body);
                    self.loops.pop();
                }
                Statement::Conditional { branches, .. } => branches.iter().for_each(|branch| self.statements(branch)),
            }
        }
    }

    fn nest(&mut self, nest: &'a Nest) {
        for &source in &nest.sources {
            let counted_by = match self.loops.iter().find(|each| each.0 == source) {
                Some((_, None)) => continue,
                Some(&(_, step_before)) => step_before,
                None => None,
            };
            self.shares.entry(source).or_default().push(Share { step: self.steps, nest, counted_by });
        }
    }
}

/// The bytes that every run must move, and those that it must only if it comes to certain steps.
pub fn least_traffic(program: &TiledProgram, interface: &Interface) -> (u64, Vec<ConditionalTraffic>) {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Array {
        Parameter(usize),
        Constant(SourceId),
    }
    let mut readers: BTreeMap<Array, Vec<usize>> = BTreeMap::new();
    for (number, step) in program.steps().into_iter().enumerate() {
        for buffer in step.nests().iter().flat_map(Nest::reads).map(|buffer| &program.buffers[buffer]) {
            let array = match buffer.home {
                Home::Parameter(port) => Array::Parameter(port.index),
                Home::Table(_) => Array::Constant(buffer.source),
                Home::Result(_) | Home::Temporary | Home::Scalar => continue,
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
        match is_conditional {
            true => conditional.push(ConditionalTraffic { bytes, steps }),
            false => always = always.saturating_add(bytes),
        }
    }
    (always, conditional)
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
