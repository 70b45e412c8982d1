//! Counts what a module asks of any machine: the arithmetic of each instruction, and the bytes that must be moved.
//!
//! The roofline rests on these counts, so they know nothing of the compiler. Each is a lower bound: where a count is in
//! doubt, the lesser is taken. `docs/roofline.md` states the rules.
//!
//! | File | Finds |
//! |---|---|
//! | `flat.rs` | One graph of arrays, with calls inlined and tuples taken apart |
//! | `masks.rs` | The elements that a mask hides from a softmax |
//! | `counters.rs` | Trip counts, and the indices that move with a loop's counter |
//! | `updates.rs` | How much of a donated array changes |
//! | `demand.rs` | The part of each array that the results depend on |
//! | `work.rs` | From those, each instruction's arithmetic |
//! | `index_ranges.rs` | The range of each parameter that holds indices |

mod counters;
mod demand;
mod flat;
mod index_ranges;
mod indexed;
mod masks;
mod piecewise;
mod region;
mod updates;
mod windows;
mod work;

use std::collections::HashMap;

use counters::Counters;
use demand::Demands;
pub use flat::VisitId;
use flat::{ArrayId, Flat, Origin};
use masks::Masks;
use updates::Updates;
pub use work::Work;

use crate::ir::{ComputationId, InstructionId, Module, Op};

#[derive(Clone, Debug, Default)]
pub struct Census {
    visits: HashMap<flat::Place, VisitId>,
    work: HashMap<VisitId, Work>,
    constants: HashMap<VisitId, Reading>,
    /// For each of [`Module::inputs`].
    pub parameters: Vec<Reading>,
    /// For each result: its bytes, less the part that stays as it is if it was donated.
    pub written_bytes: Vec<u64>,
    /// For each of [`Module::inputs`] that holds indices, the greatest that is in range.
    pub index_limits: Vec<Option<u64>>,
}

/// How much of a parameter or a constant must be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub bytes: u64,
    /// It is read only in a branch, or in a loop that may never start.
    pub is_conditional: bool,
}

impl Census {
    pub fn of(module: &Module) -> Census {
        let flat = Flat::of(module);
        let masks = Masks::of(&flat);
        let counters = Counters::of(&flat, &masks);
        let updates = Updates::of(&flat, &counters, module);
        let demands = Demands::of(&flat, &counters, &updates);

        let reading = |array: ArrayId| {
            let (elements, is_conditional) = demands.elements(array);
            let visible = (elements as f64 * masks.needed_share(array)) as u64;
            Reading { bytes: flat[array].shape.element.packed_bytes(visible), is_conditional }
        };
        let constants = flat.arrays.iter().filter_map(|(id, array)| match array.origin {
            Origin::Computed { visit, op: Op::Constant(_), .. } if masks.constant(id).is_none() => {
                Some((visit, reading(id)))
            }
            _ => None,
        });
        Census {
            constants: constants.collect(),
            parameters: flat.parameters.iter().map(|&parameter| reading(parameter)).collect(),
            written_bytes: updates.written_bytes(),
            work: work::count(module, &flat, &masks, &demands),
            index_limits: index_ranges::of_parameters(&flat, &masks),
            visits: flat.visits,
        }
    }

    /// An instruction as it is reached through `caller`, which is the innermost call, loop or conditional around it.
    pub fn visit(&self, caller: Option<VisitId>, computation: ComputationId, id: InstructionId) -> Option<VisitId> {
        self.visits.get(&(caller, computation, id)).copied()
    }

    /// For one execution of the instruction.
    pub fn work(&self, visit: VisitId) -> Work {
        self.work.get(&visit).copied().unwrap_or_default()
    }

    /// Given for the first visit to a constant, unless all its elements are the same.
    pub fn constant(&self, visit: VisitId) -> Option<Reading> {
        self.constants.get(&visit).copied()
    }
}
