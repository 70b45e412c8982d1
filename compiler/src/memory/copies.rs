//! Copies whole operands from HBM into VMEM, for two reasons.
//!
//! - A loop reads it on every trip and never writes it, as a recurrent layer does its weights. The copy is made once.
//! - A kernel would stream it while an earlier kernel leaves HBM idle. The copy is a *prefetch*: only room is found
//!   for it here, and `overlap` starts its DMA under that earlier kernel.

use cranelift_entity::{EntityRef, SecondaryMap};
use indexmap::IndexMap;
use itertools::Itertools;
use tpuc_isa::LANES;

use super::timeline::{LaunchId, Lifetime};
use super::vmem::{Planner, Reader};
use super::{Copy, Site};
use crate::cost;
use crate::fuse::Kernel;
use crate::nest::{BufferId, Home};
use crate::plan::{Direction, Window};

/// Less than this arrives within a DMA's latency anyway, so a copy pays only if it can be read in place.
const LEAST_ROWS: usize = 128;
const MOST_LAUNCHES_AHEAD: usize = 4;

struct Request {
    buffer: BufferId,
    needed_by: Site,
    readers: Vec<LaunchId>,
    /// The better first.
    lifetimes: Vec<Lifetime>,
}

impl<'a> Planner<'a> {
    pub fn copy_operands(&mut self) {
        let invariants = self.loop_invariants();
        self.grant(invariants);
        let prefetches = self.prefetches();
        self.grant(prefetches);
    }

    fn grant(&mut self, mut requests: Vec<Request>) {
        requests.sort_by_key(|request| request.lifetimes[0].first);
        for Request { buffer, needed_by, readers, lifetimes } in requests {
            let readers: Vec<Reader> = readers.into_iter().filter_map(|launch| self.reader(launch, buffer)).collect();
            let is_small = self.program.buffers[buffer].layout.words < LEAST_ROWS * LANES;
            if is_small && readers.iter().all(|reader| reader.outcomes.is_empty()) {
                continue;
            }
            self.advance_to(lifetimes[0].first);
            let Some(place) = self.place_buffer(buffer, &readers, &lifetimes) else { continue };
            let copy = self.memory.copies.push(Copy { buffer, place, needed_by });
            for Reader { launch, operand, .. } in readers {
                self.memory.frames[launch].copies[operand] = Some(copy);
            }
        }
        self.end_sweep();
    }

    /// The windows through which a launch reads most of an operand that is still in HBM, and that it does not write.
    fn streamed(&self, launch: LaunchId) -> Vec<(BufferId, &'a Window)> {
        let Kernel { plan, tiling, .. } = self.kernel(launch);
        let mut streamed = Vec::new();
        for window in plan.windows.iter().sorted_by_key(|window| tiling.spans[window.block].0) {
            let binding = self.timeline.launches[launch].launch.bindings[window.operand];
            let buffer = &self.program.buffers[binding.buffer];
            let has_copy = self.memory.frames[launch].copies[window.operand].is_some();
            let is_in_hbm = buffer.home != Home::Scalar && self.memory.places[binding.buffer].is_none() && !has_copy;
            let is_data = !binding.is_index && buffer.index_limit.is_none();
            let elements = plan.blocks[window.block].dims.iter().map(|dim| dim.elements(&plan.sizes) as f64);
            let is_mostly_read = elements.product::<f64>() >= 0.75 * buffer.dims.iter().product::<usize>() as f64;
            let is_plain_input = window.direction == Direction::In && window.scattered.is_empty();
            if is_in_hbm && is_data && is_plain_input && is_mostly_read && !binding.is_written {
                streamed.push((binding.buffer, window));
            }
        }
        streamed.into_iter().unique_by(|(buffer, _)| *buffer).collect()
    }

    fn loop_invariants(&self) -> Vec<Request> {
        let timeline = self.timeline;
        let mut requests: IndexMap<_, Request> = IndexMap::new();
        for (launch, timed) in timeline.launches.iter().filter(|(_, timed)| !timed.loops.is_empty()) {
            for (buffer, _) in self.streamed(launch) {
                let mut loops = timed.loops.iter().map(|&id| (id, &timeline.loops[id]));
                let Some((id, outermost)) = loops.find(|(_, it)| !timeline.is_written_in(buffer, it.launches.clone()))
                else {
                    continue;
                };
                let earlier = timeline.around(LaunchId::new(outermost.launches.start), 1, 0).first;
                let early = Lifetime { first: earlier.min(outermost.lifetime.first), ..outermost.lifetime };
                let lifetimes = vec![early, outermost.lifetime];
                let request = Request { buffer, needed_by: Site::Loop(id), readers: Vec::new(), lifetimes };
                requests.entry((id, buffer)).or_insert(request).readers.push(launch);
            }
        }
        requests.into_values().collect()
    }

    /// Hands each streamed operand to the nearest launch before its reader that has the time to fetch it.
    fn prefetches(&self) -> Vec<Request> {
        let mut idle_cycles: SecondaryMap<LaunchId, f64> = SecondaryMap::new();
        let mut requests = Vec::new();
        for (launch, timed) in &self.timeline.launches {
            let Kernel { plan, tiling, estimate, .. } = self.kernel(launch);
            idle_cycles[launch] = cost::idle_cycles(plan, tiling, estimate, self.target);
            for (buffer, window) in self.streamed(launch) {
                // A window that moves only once is fetched ahead in its staging buffer.
                if tiling.period(|axis| plan.blocks[window.block].uses(axis)) == tiling.steps() {
                    continue;
                }
                let cycles =
                    cost::hbm_cycles_of_rows((self.program.buffers[buffer].layout.words / LANES) as f64, self.target);
                let hosts = (1..=timed.predecessors.min(MOST_LAUNCHES_AHEAD)).map(|ahead| launch.index() - ahead);
                let mut hosts = hosts.take_while(|&host| !self.timeline.is_written_in(buffer, host..host + 1));
                let Some(host) = hosts.find(|&host| idle_cycles[LaunchId::new(host)] >= cycles) else { continue };
                idle_cycles[LaunchId::new(host)] -= cycles;
                let lifetimes = vec![self.timeline.around(launch, launch.index() - host, 0)];
                requests.push(Request { buffer, needed_by: Site::Launch(launch), readers: vec![launch], lifetimes });
            }
        }
        requests
    }
}
