//! Deals the HLO's work out to the steps that do it, so that a run can add them up.
//!
//! The counts come from the [census](tpuc_frontend::census). All that the compiler adds is which steps stand for an
//! instruction, and so how often it runs. An instruction for which no step stands, since it repeats another or nothing
//! uses it, counts for nothing. One that the compiler has split into *cases*, of which a branch picks one, counts whole
//! in the largest case, and in the others by their size.

use std::collections::BTreeMap;

use tpuc_frontend::census;
use tpuc_isa::Work;

use crate::fuse::{Step, TiledProgram};
use crate::graph::{Interface, SourceId, Splits};
use crate::nest::{Kind, Nest, Statement};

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
    place: Place,
}

/// What the compiler has put around a nest.
#[derive(Clone, Copy)]
pub struct Place {
    /// The trips of a loop among the [`Splits`], or else 1.
    pub trips: usize,
    /// A conditional among those, by its first step, and the case of it.
    pub case: Option<(usize, usize)>,
}

struct Walk<'a> {
    program: &'a TiledProgram,
    splits: &'a Splits,
    place: Place,
    /// The place of each step so far.
    places: Vec<Place>,
    /// The source of each enclosing loop's condition, and the step before that loop.
    loops: Vec<(SourceId, Option<usize>)>,
    shares: BTreeMap<SourceId, Vec<Share<'a>>>,
}

/// For each step, in program order: its work, and its place.
pub fn work_of_steps(program: &TiledProgram, splits: &Splits, interface: &Interface) -> (Vec<StepWork>, Vec<Place>) {
    let place = Place { trips: 1, case: None };
    let mut walk = Walk { program, splits, place, places: Vec::new(), loops: Vec::new(), shares: BTreeMap::new() };
    walk.statements(&program.statements);
    let mut steps = vec![StepWork::default(); walk.places.len()];
    for (&source, shares) in &walk.shares {
        let of_the_hlo = interface.visits[source].map(|visit| interface.census.work(visit));
        let asked = of_the_hlo.or(interface.kernel_work[source]).unwrap_or_default();
        let (largest, smaller) = by_case(doing_the_work(shares, asked));
        let all_points = |share: &Share| points(share.nest) * share.place.trips as u128;
        let (total, mut dealt) = (largest.iter().map(|share| all_points(share)).sum::<u128>(), 0);
        let up_to = |count: u64, points: u128| (u128::from(count) * points / total) as u64;
        for share in largest {
            // Rounding the running total, and not each part, makes the parts add up.
            let (before, after) = (dealt, dealt + all_points(share));
            dealt = after;
            let of_a_trip = |count| (up_to(count, after) - up_to(count, before)) / share.place.trips as u64;
            add(&mut steps, share, counts(asked).map(of_a_trip));
        }
        for share in smaller {
            add(&mut steps, share, counts(asked).map(|count| up_to(count, points(share.nest))));
        }
    }
    (steps, walk.places)
}

/// The shares that lie in no case or in a conditional's largest, and the others.
fn by_case<'a>(shares: Vec<&'a Share<'a>>) -> (Vec<&'a Share<'a>>, Vec<&'a Share<'a>>) {
    let mut sizes: BTreeMap<(usize, usize), u128> = BTreeMap::new();
    for (case, share) in shares.iter().filter_map(|share| Some((share.place.case?, share))) {
        *sizes.entry(case).or_default() += points(share.nest);
    }
    let is_largest = |own: (usize, usize)| {
        let siblings = sizes.range((own.0, 0)..=(own.0, usize::MAX));
        siblings.max_by_key(|&(_, size)| size).is_some_and(|(&largest, _)| largest == own)
    };
    shares.into_iter().partition(|share| share.place.case.is_none_or(is_largest))
}

/// All of a step's work is multiplied by one count of runs. Work that needs another count is charged to the step that
/// gives that count.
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
        let (place, mut last_step) = (self.place, None);
        for statement in statements {
            match statement {
                Statement::Step(step) => {
                    // A launch has all its work in its first chunk on the first core.
                    if !self.program.is_of_the_second_core(self.places.len()) && !step.resumes() {
                        step.nests().iter().filter(|nest| nest.as_remote().is_none()).for_each(|nest| self.nest(nest));
                    }
                    last_step = Some(self.places.len());
                    self.places.push(self.place);
                }
                Statement::While { head, condition, body } => {
                    let (source, enclosing) = (self.program.buffers[*condition].source, self.loops.len());
                    match self.splits.loops.iter().find(|split| split.0 == source) {
                        Some(&(_, trips)) => self.place.trips = trips,
                        None => self.loops.push((source, last_step)),
                    }
                    self.statements(head);
                    self.statements(body);
                    self.loops.truncate(enclosing);
                }
                Statement::Pallas { body, .. } => self.statements(body),
                Statement::Conditional { selector, branches } => {
                    let picks_a_core = self.program.second_core.as_ref().is_some_and(|it| it.selector == *selector);
                    let has_cases =
                        !picks_a_core && self.splits.selectors.contains(&self.program.buffers[*selector].source);
                    let first_step = self.places.len();
                    for (number, branch) in branches.iter().enumerate() {
                        self.place.case = has_cases.then_some((first_step, number)).or(place.case);
                        self.statements(branch);
                    }
                }
            }
            self.place = place;
        }
    }

    fn nest(&mut self, nest: &'a Nest) {
        for &source in &nest.sources {
            let counted_by = match self.loops.iter().find(|each| each.0 == source) {
                Some((_, None)) => continue,
                Some(&(_, step_before)) => step_before,
                None => None,
            };
            self.shares.entry(source).or_default().push(Share {
                step: self.places.len(),
                nest,
                counted_by,
                place: self.place,
            });
        }
    }
}
