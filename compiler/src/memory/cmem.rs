//! CMEM, as a plane of words and time. It is offered what VMEM has refused, and saves HBM's bandwidth for the rest.
//!
//! No kernel works in it, so nothing there needs spare rows, and a request can be placed in any order: first fit,
//! among those whose lifetimes meet its own.

use itertools::Itertools;
use tpuc_isa::Target;
use tpuc_isa::descriptor::Space;

use super::Place;
use super::hbm::first_fit;
use super::timeline::Lifetime;
use super::vmem::Planner;
use crate::cost;
use crate::nest::{BufferId, Home};

pub struct Cmem {
    words: usize,
    /// In order of address.
    taken: Vec<(Place, Lifetime)>,
}

impl Cmem {
    pub fn new(target: &Target) -> Cmem {
        Cmem { words: target.cmem_bytes() as usize / size_of::<u32>(), taken: Vec::new() }
    }

    pub fn place(&mut self, words: usize, lifetime: Lifetime) -> Option<Place> {
        let live = self.taken.iter().filter(|(_, held)| held.meets(lifetime));
        let address = first_fit(words, live.map(|(other, _)| (other.address, other.words)));
        if address.saturating_add(words) > self.words {
            return None;
        }
        let place = Place { space: Space::Cmem, address, words };
        let position = self.taken.partition_point(|(other, _)| other.address < address);
        self.taken.insert(position, (place, lifetime));
        Some(place)
    }
}

impl Planner<'_> {
    /// Those that are used most often for as long as they hold their room go first.
    pub fn keep_temporaries_in_cmem(&mut self) {
        let is_left =
            |buffer: BufferId| self.program.buffers[buffer].home == Home::Temporary && self.is_data_in_hbm(buffer);
        let worth = |&(buffer, lifetime): &(BufferId, Lifetime)| {
            let runs = |user| cost::nest::runs(self.timeline.launches[user].loops.len());
            let uses: f64 = self.timeline.users[buffer].iter().copied().map(runs).sum();
            uses / lifetime.times().count() as f64
        };
        let left = self.timeline.buffers().into_iter().filter(|&(buffer, _)| is_left(buffer));
        let by_worth = left.map(|left| (worth(&left), left)).sorted_by(|a, b| b.0.total_cmp(&a.0));
        for (_, (buffer, lifetime)) in by_worth {
            self.memory.places[buffer] = self.cmem.place(self.program.buffers[buffer].layout.words, lifetime);
        }
    }
}
