//! Finds the buffers of a narrow type that a kernel only ever loads and stores as 32-bit words.
//!
//! Taking each word apart and putting it together again would be right, but slow. Which buffers those are is known only at the
//! end, so a kernel that has any is translated again.

use std::collections::{HashMap, HashSet};

use cranelift_entity::EntityRef;

use super::references::Reference;
use super::translator::Translator;
use crate::ir::BinaryOp::ShiftRightArithmetic;
use crate::ir::kernel::{Kernel, MemoryId, Stride, View};

#[derive(Default)]
pub struct Words {
    /// The buffers to be seen as words, by their place in `allocations`, which is the same in both translations.
    chosen: HashSet<usize>,
    allocations: Vec<MemoryId>,
    takes_only_words: HashMap<MemoryId, bool>,
}

impl Words {
    /// Notes an allocation, and tells whether that memory is to be seen as words.
    pub fn allocated(&mut self, memory: MemoryId) -> bool {
        self.allocations.push(memory);
        self.chosen.contains(&(self.allocations.len() - 1))
    }

    pub fn for_a_second_translation(&self, kernel: &Kernel) -> Option<Words> {
        let packings = kernel.packings();
        let suits =
            |memory: &MemoryId| self.takes_only_words.get(memory) == Some(&true) && packings[memory.index()] > 1;
        let chosen: HashSet<usize> = (0..self.allocations.len()).filter(|&at| suits(&self.allocations[at])).collect();
        (!chosen.is_empty()).then(|| Words { chosen, ..Words::default() })
    }
}

impl Translator<'_, '_> {
    /// The view of a load or a store.
    pub fn accessed_view(&mut self, reference: &Reference) -> View {
        let view = self.view(reference);
        let memory = &self.kernel.memories[view.memory];
        let (per_word, is_seen_as_words) = (memory.elements_per_word(), memory.is_seen_as_words);
        let in_words = self.in_words(reference, &view, per_word);
        *self.words.takes_only_words.entry(view.memory).or_insert(true) &= in_words.is_some();
        in_words.filter(|_| is_seen_as_words).unwrap_or(view)
    }

    fn in_words(&mut self, reference: &Reference, view: &View, per_word: usize) -> Option<View> {
        let parts =
            reference.parts.filter(|parts| parts.stride == Stride::Rows(1) && reference.element.bits() == 32)?;
        let mut extents = view.extents.clone();
        extents.remove(extents.iter().position(|&extent| extent == parts)?);
        for extent in &mut extents {
            if let Stride::Rows(rows) = &mut extent.stride {
                *rows = rows.is_multiple_of(per_word).then_some(*rows / per_word)?;
            }
        }
        let is_aligned = self.kernel.scalars.is_multiple_of(view.row, per_word);
        is_aligned.then(|| View {
            row: self.scalars().by(ShiftRightArithmetic, view.row, per_word.ilog2()),
            extents,
            ..view.clone()
        })
    }
}
