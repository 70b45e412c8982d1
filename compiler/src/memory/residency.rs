//! Keeps each temporary in VMEM if it fits above the frames of all the launches that run while it lives.

use super::vmem::Planner;
use crate::nest::{BufferId, Home};

impl Planner<'_> {
    pub fn keep_temporaries(&mut self) {
        for (buffer, lifetime) in self.timeline.buffers() {
            if self.program.buffers[buffer].home != Home::Temporary || self.holds_starts(buffer) {
                continue;
            }
            let users = self.timeline.users[buffer].iter();
            let readers: Vec<_> = users.filter_map(|&launch| self.reader(launch, buffer)).collect();
            self.advance_to(lifetime.first);
            self.memory.places[buffer] = self.place_buffer(buffer, &readers, &[lifetime]);
        }
        self.end_sweep();
    }

    /// A gather reads its starts into SMEM, which only HBM can feed.
    pub fn holds_starts(&self, buffer: BufferId) -> bool {
        let launches = self.timeline.users[buffer].iter().map(|&launch| self.timeline.launches[launch].launch);
        launches.flat_map(|launch| launch.bindings.values()).any(|binding| binding.buffer == buffer && binding.is_index)
    }
}
