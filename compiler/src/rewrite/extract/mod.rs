//! Extraction: a spelling, a storage and a layout for each class, by local search.
//!
//! A [`Decision`] for every class fixes the program's loop nests: each stored class has one, which computes all that is
//! inlined into it. The objective is the sum of their costs. The search starts from the input, with every value
//! inlined that can be for nothing, and tries *moves*. A move changes a few choices at once, and is kept only if the
//! sum falls, so the result is never worse than the start. A move prices again only the nests that it touches, and
//! those are bounded in size, so a sweep over all classes takes linear time.
//!
//! | File | Holds |
//! |---|---|
//! | `decisions`, `orders` | What is chosen, and the arithmetic of layouts |
//! | `start` | The choices from which the search starts |
//! | `body` | What a nest loads and computes, given the choices |
//! | `regions`, `price` | Which nests will probably share a kernel, and so what each costs |
//! | `extraction`, `nest_map` | All nests and their sum, kept up to date, with an undo log |
//! | `moves`, `layouts` | The moves |
//! | `emit` | The graph that the choices stand for |

mod body;
mod decisions;
mod emit;
mod extraction;
mod layouts;
mod moves;
mod nest_map;
mod orders;
mod price;
mod regions;
mod start;
#[cfg(test)]
mod tests;

use body::NestLimits;
use cranelift_entity::SecondaryMap;
use decisions::Decisions;
use extraction::{Extraction, MoveKind};
use regions::Regions;
use start::Inlining;
use tpuc_isa::Target;

use super::Rewritten;
use super::classes::{ClassId, Classes};
use crate::graph::scopes::Scopes;
use crate::{Optimisation, Options};

/// A sweep tries again only the classes near what has changed since they were last tried. Few programs gain from more.
const MOST_SWEEPS: usize = 4;

/// What stays the same during the search.
struct Setting<'a> {
    classes: &'a Classes,
    scopes: &'a Scopes,
    regions: Regions,
    limits: NestLimits,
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
    let setting = Setting::new(classes, scopes, target, options);
    emit::emit(&choose(&setting, options))
}

fn choose<'a>(setting: &'a Setting<'a>, options: &Options) -> Extraction<'a> {
    let storage = options.enables(Optimisation::Fusion);
    let layout = options.enables(Optimisation::Layout);
    let inlining = if storage { Inlining::WhereverFree } else { Inlining::WithinInstructions };
    let input = Decisions::of_input(setting.classes);
    let start = |decisions: Decisions<'a>, inlining: Inlining| {
        Extraction::new(setting, start::inline(setting, decisions, inlining))
    };

    if layout && storage && !options.enables(Optimisation::FusionAwareLayout) {
        let unfused = start(input, Inlining::WithinInstructions);
        let laid_out = search(unfused, Freedom { storage: false, layout });
        search(start(laid_out.decisions().clone(), inlining), Freedom { storage, layout: false })
    } else if layout && storage && !options.enables(Optimisation::LayoutAwareFusion) {
        let fused = search(start(input, inlining), Freedom { storage, layout: false });
        search(fused, Freedom { storage: false, layout })
    } else {
        search(start(input, inlining), Freedom { storage, layout })
    }
}

fn search(mut extraction: Extraction, freedom: Freedom) -> Extraction {
    let classes = &extraction.setting.classes.all;
    for _ in 0..MOST_SWEEPS {
        for class in classes.keys() {
            if extraction.is_worth_trying(class, MoveKind::Spelling) {
                moves::respell(&mut extraction, class, freedom);
            }
        }
        // Users first: whether a value is worth storing depends on how many nests its users came to.
        for class in classes.keys().rev() {
            if freedom.storage && extraction.is_worth_trying(class, MoveKind::Storage) {
                moves::change_storage(&mut extraction, class, freedom);
            }
        }
        let mut reached = layouts::Reached::default();
        for class in classes.keys() {
            if freedom.layout && extraction.is_worth_trying(class, MoveKind::Layout) {
                layouts::improve(&mut extraction, class, &mut reached);
                extraction.commit();
            }
        }
    }
    extraction
}

impl<'a> Setting<'a> {
    fn new(classes: &'a Classes, scopes: &'a Scopes, target: &'a Target, options: &Options) -> Self {
        Setting {
            classes,
            scopes,
            regions: Regions::of(classes, target, options),
            limits: NestLimits::of(target),
            target,
            resident_words: crate::cost::resident_words(target, options),
            always_stored: classes.stored_ahead_of_updates(),
        }
    }
}
