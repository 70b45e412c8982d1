//! Extraction: a spelling, a storage and a layout for each class, by local search.
//!
//! A [`Choice`] for every class fixes the program's loop nests: each stored class has one, which computes all that is
//! inlined into it. The objective is the sum of their costs. The search starts from the input, with every value
//! inlined that can be for nothing, and tries *moves*. A move changes a few choices at once, and is kept only if the
//! sum falls, so the result is never worse than the start. A move prices again only the nests that it touches, and
//! those are bounded in size, so a sweep over all classes takes linear time.
//!
//! | File | Holds |
//! |---|---|
//! | `choice`, `orders` | What is chosen, and the arithmetic of layouts |
//! | `start` | The choices from which the search starts |
//! | `body` | What a nest loads and computes, given the choices |
//! | `regions`, `price` | Which nests will probably share a kernel, and so what each costs |
//! | `program` | All nests and their sum, kept up to date, with an undo log |
//! | `moves`, `layouts` | The moves |
//! | `emit` | The graph that the choices stand for |

mod body;
mod choice;
mod emit;
mod layouts;
mod moves;
mod orders;
mod price;
mod program;
mod regions;
mod start;
#[cfg(test)]
mod tests;

use body::Limits;
use choice::Choices;
use cranelift_entity::SecondaryMap;
use program::Program;
use regions::Regions;
use start::Inlining;
use tpuc_isa::Target;

use super::Rewritten;
use super::classes::{ClassId, Classes};
use crate::graph::scopes::Scopes;
use crate::{Optimisation, Options};

/// A sweep tries again only the classes near what the one before it changed. Few programs gain from more.
const MOST_SWEEPS: usize = 4;

/// What stays the same during the search.
struct Problem<'a> {
    classes: &'a Classes,
    scopes: &'a Scopes,
    regions: Regions,
    limits: Limits,
    target: &'a Target,
    /// The size up to which a temporary may stay in VMEM between kernels.
    resident_words: usize,
    /// The classes that are stored whatever it costs.
    always_stored: SecondaryMap<ClassId, bool>,
}

/// Which choices a search may change. It may always change spellings.
#[derive(Clone, Copy)]
struct Freedom {
    storage: bool,
    layout: bool,
}

pub fn extract(classes: &Classes, scopes: &Scopes, target: &Target, options: &Options) -> Rewritten {
    let problem = Problem::new(classes, scopes, target, options);
    emit::emit(&choose(&problem, options))
}

fn choose<'a>(problem: &'a Problem<'a>, options: &Options) -> Program<'a> {
    let storage = options.enables(Optimisation::Fusion);
    let layout = options.enables(Optimisation::Layout);
    let inlining = if storage { Inlining::WhereverFree } else { Inlining::WithinInstructions };
    let input = Choices::of_input(problem.classes);
    let start =
        |choices: Choices<'a>, inlining: Inlining| Program::new(problem, start::inline(problem, choices, inlining));

    if layout && storage && !options.enables(Optimisation::FusionAwareLayout) {
        let unfused = start(input, Inlining::WithinInstructions);
        let laid_out = search(unfused, Freedom { storage: false, layout });
        search(start(laid_out.choices().clone(), inlining), Freedom { storage, layout: false })
    } else if layout && storage && !options.enables(Optimisation::LayoutAwareFusion) {
        let fused = search(start(input, inlining), Freedom { storage, layout: false });
        search(fused, Freedom { storage: false, layout })
    } else {
        search(start(input, inlining), Freedom { storage, layout })
    }
}

fn search(mut program: Program, freedom: Freedom) -> Program {
    let mut unsettled: Vec<ClassId> = program.problem.classes.all.keys().collect();
    for _ in 0..MOST_SWEEPS {
        for &class in &unsettled {
            moves::respell(&mut program, class, freedom);
        }
        if freedom.storage {
            // Users first: whether a value is worth storing depends on how many nests its users came to.
            for &class in unsettled.iter().rev() {
                moves::change_storage(&mut program, class, freedom);
            }
        }
        if freedom.layout {
            let mut reached = layouts::Reached::default();
            for &class in &unsettled {
                layouts::improve(&mut program, class, &mut reached);
                program.commit();
            }
        }
        unsettled = program.take_disturbed();
    }
    program
}

impl<'a> Problem<'a> {
    fn new(classes: &'a Classes, scopes: &'a Scopes, target: &'a Target, options: &Options) -> Self {
        Problem {
            classes,
            scopes,
            regions: Regions::of(classes, target, options),
            limits: Limits::of(target),
            target,
            resident_words: crate::cost::resident_words(target, options),
            always_stored: classes.parts_of_overwritten_arrays(),
        }
    }
}
