//! Keeps each temporary in VMEM if it fits above the frames of all the launches that run while it lives.

use super::vmem::Planner;
use crate::nest::Home;

impl Planner<'_> {
    pub fn keep_temporaries(&mut self) {
        for (buffer, lifetime) in self.timeline.buffers() {
            let needs_hbm = self.timeline.holds_starts[buffer] || self.timeline.must_lie_in_hbm[buffer];
            if self.program.buffers[buffer].home != Home::Temporary || needs_hbm {
                continue;
            }
            let users = self.timeline.users[buffer].iter();
            let readers: Vec<_> = users.filter_map(|&launch| self.reader(launch, buffer)).collect();
            self.advance_to(lifetime.first);
            self.memory.places[buffer] = self.place_buffer(buffer, &readers, &[lifetime]);
        }
        self.end_sweep();
    }
}
