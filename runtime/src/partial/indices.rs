//! Makes up the indices that a timing-only run does not know: evenly over their range, and the same in every run.
//!
//! They are written where the step will read them, and from then on count as known.

use indexmap::IndexMap;
use tpuc_isa::descriptor::Space;
use tpuc_isa::{Indices, Source};
use tpuc_tensor::{SplitMix, ensure_memory};

use super::Partial;
use super::memory::PartialWord;
use crate::scalar::{Smem, Word};
use crate::{Error, SourceReport};

#[derive(Default)]
pub struct MadeUp<'a> {
    random: SplitMix,
    /// The instructions whose indices they were, each once, by line and name.
    sources: IndexMap<(u32, &'a str, Option<&'a str>), &'a Source>,
}

impl<'a> MadeUp<'a> {
    fn draw(&mut self, indices: &'a Indices) -> u32 {
        let source = &indices.source;
        self.sources.insert((source.hlo_line, &source.hlo_name, source.op_name.as_deref()), source);
        self.random.up_to((indices.limit / indices.multiple).into()) as u32 * indices.multiple
    }
}

/// The address of each index, in row-major order.
fn addresses(indices: &Indices) -> impl Iterator<Item = usize> {
    (0..count(indices)).map(|mut position| {
        let mut address = indices.address;
        for &(count, stride) in indices.axes.iter().rev() {
            address += position % u64::from(count) * stride;
            position /= u64::from(count);
        }
        address as usize
    })
}

/// They lie apart within a memory, so this cannot overflow.
fn count(indices: &Indices) -> u64 {
    indices.axes.iter().map(|&(count, _)| u64::from(count)).product()
}

impl Partial<'_> {
    /// Gives how many indices were looked at.
    pub fn make_up_indices(&mut self, step: usize, smem: &mut Smem) -> Result<u64, Error> {
        let program = self.program;
        for indices in &program.steps[step].indices {
            ensure_memory(count(indices) as usize * size_of::<PartialWord>())
                .map_err(|cause| Error::TooLarge { what: "making up indices".to_owned(), cause })?;
            for address in addresses(indices) {
                match indices.space {
                    Space::Smem if smem.get(address).value().is_none() => {
                        smem.set(address, Word::known(self.made_up.draw(indices)));
                    }
                    Space::Hbm | Space::Cmem | Space::Vmem if self.memory(indices.space).word(address).is_none() => {
                        let index = self.made_up.draw(indices);
                        self.memory(indices.space).set_word(address, Some(index));
                    }
                    Space::Smem | Space::Hbm | Space::Cmem | Space::Vmem => {}
                }
            }
        }
        Ok(program.steps[step].indices.iter().map(count).sum())
    }

    /// The instructions whose indices have been made up, in the order in which they first ran.
    pub fn made_up_indices(&self) -> Vec<SourceReport> {
        self.made_up.sources.values().map(|source| SourceReport::of(source)).collect()
    }
}
