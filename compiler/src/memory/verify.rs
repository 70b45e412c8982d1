//! The invariants of a memory plan:
//!
//! - every operand of a launch has a place, and everything lies within its memory;
//! - nothing in VMEM that is live at a launch shares a word with anything else that is, nor with the spill area;
//! - no two temporaries or copies in HBM or CMEM, or scalars in SMEM, that are live together share a word.

use cranelift_entity::EntityRef;
use tpuc_isa::descriptor::Space;
use tpuc_isa::{LANES, Target};

use super::timeline::{Lifetime, Timeline};
use super::{Memory, Place, Site};
use crate::abi::vmem::SPILL_ROWS;
use crate::fuse::TiledProgram;
use crate::nest::Home;

/// What a place holds, for a message.
type Owner = (&'static str, usize);

impl Memory {
    pub fn verify(&self, program: &TiledProgram, target: &Target) -> Result<(), String> {
        let timeline = Timeline::of(program);
        let mut all: Vec<(Lifetime, Place, Owner)> = Vec::new();
        for (buffer, lifetime) in timeline.buffers() {
            let place = self.places[buffer].ok_or_else(|| format!("{buffer} has no place"))?;
            if matches!(program.buffers[buffer].home, Home::Temporary | Home::Scalar | Home::Reference | Home::Scratch)
            {
                all.push((lifetime, place, ("buffer", buffer.index())));
            }
        }
        for (id, copy) in &self.copies {
            let lifetime = match copy.needed_by {
                Site::Launch(launch) => timeline.around(launch, 0, 0),
                Site::Loop(it) => timeline.loops[it].lifetime,
            };
            all.push((lifetime, copy.place, ("copy", id.index())));
        }
        let always = Lifetime { first: 0, last: timeline.length };
        all.push((always, Place::of_rows(0, SPILL_ROWS), ("the spill area at row", 0)));
        for (launch, frame) in &self.frames {
            for &place in [frame.scratch].iter().chain(frame.staging.iter().flatten()) {
                all.push((timeline.around(launch, 0, 0), place, ("the frame of launch", launch.index())));
            }
        }
        let size = |space: Space| match space {
            Space::Hbm => self.hbm_words,
            Space::Cmem => target.cmem_bytes() as usize / size_of::<u32>(),
            Space::Vmem => target.vmem_rows() as usize * LANES,
            Space::Smem => target.smem_words() as usize,
        };
        if let Some((_, place, (kind, number))) = all.iter().find(|(_, it, _)| it.address + it.words > size(it.space)) {
            return Err(format!("{kind} {number} lies past the end of its memory, in {place}"));
        }
        are_apart(all)
    }
}

/// Sweeps through time, with what is live in order of address. Those never overlap, so only neighbours are compared.
fn are_apart(mut all: Vec<(Lifetime, Place, Owner)>) -> Result<(), String> {
    all.retain(|(_, place, _)| place.words > 0);
    all.sort_by_key(|(lifetime, ..)| lifetime.first);
    let mut live = std::collections::BTreeMap::<(Space, usize), (Lifetime, Place, Owner)>::new();
    for (lifetime, place, owner) in all {
        while let Some((&key, &(held, other, holder))) =
            live.range(..(place.space, place.address + place.words)).next_back()
        {
            if other.space != place.space || other.address + other.words <= place.address {
                break;
            }
            if held.meets(lifetime) {
                return Err(format!("{} {} and {} {} are both in {place}", holder.0, holder.1, owner.0, owner.1));
            }
            live.remove(&key);
        }
        live.insert((place.space, place.address), (lifetime, place, owner));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_may_be_used_again_only_after_a_lifetime() {
        let held = |first, last, row, rows| (Lifetime { first, last }, Place::of_rows(row, rows), ("buffer", row));
        assert_eq!(are_apart(vec![held(0, 1, 0, 8), held(1, 5, 8, 8), held(2, 3, 0, 8)]), Ok(()));
        let error = are_apart(vec![held(0, 3, 0, 8), held(0, 0, 8, 2), held(3, 4, 7, 8)]).unwrap_err();
        assert!(error.starts_with("buffer 0 and buffer 7 are both in"), "{error}");
    }
}
