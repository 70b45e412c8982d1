//! Places the buffers of Pallas kernels. They must lie in VMEM, so they come before all else, and there may be no room.

use std::sync::Arc;

use itertools::Itertools;
use tpuc_isa::LANES;

use super::vmem::Planner;
use crate::Error;
use crate::graph::Interface;
use crate::nest::{BufferId, Home};

impl Planner<'_> {
    pub fn place_pallas_buffers(&mut self, interface: &Interface) -> Result<(), Error> {
        let buffers = &self.program.buffers;
        let is_of_a_kernel = |buffer: BufferId| matches!(buffers[buffer].home, Home::Reference | Home::Scratch);
        let own = self.timeline.buffers().into_iter().filter(|&(buffer, _)| is_of_a_kernel(buffer));
        // A launch's frame shrinks with each of its operands, so all are seen to before any is placed.
        let mut wanted = Vec::new();
        for (buffer, lifetime) in own {
            let readers =
                self.timeline.users[buffer].iter().filter_map(|&launch| self.reader(launch, buffer)).collect_vec();
            self.work_in_place(&readers);
            wanted.push((buffer, lifetime, self.rows_for(buffer, &readers)));
        }
        for &(buffer, lifetime, rows) in &wanted {
            self.advance_to(lifetime.first);
            self.memory.places[buffer] = self.place(rows, lifetime);
            if self.memory.places[buffer].is_none() {
                let live = wanted.iter().filter(|(_, other, _)| other.times().contains(&lifetime.first));
                let live_rows: usize = live.map(|&(_, _, rows)| rows).sum();
                let mebibytes = |rows: usize| (rows * LANES * size_of::<u32>()) as f64 / f64::from(1 << 20);
                let (call, _) =
                    self.timeline.pallas.iter().find(|(_, span)| span.meets(lifetime)).expect("it is a kernel's");
                let why = format!(
                    "here its blocks, scratch buffers and values take {:.1} MiB of VMEM, beside what its loops need, and {} has {} MiB",
                    mebibytes(live_rows),
                    self.target.name,
                    self.target.vmem_mib
                );
                return Err(interface.too_large_in_a_kernel(&call.name, buffers[buffer].source, why));
            }
        }
        self.end_sweep();
        // The second core of a device has the same buffers in the same places.
        let spans_by_call = self.timeline.pallas.iter().into_group_map_by(|(call, _)| Arc::as_ptr(call));
        for spans in spans_by_call.into_values() {
            spans[1..].iter().for_each(|(_, second)| self.take_as_much(spans[0].1, *second));
        }
        Ok(())
    }
}
