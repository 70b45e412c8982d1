//! Copies whole operands from HBM into VMEM, or else into CMEM, for three reasons.
//!
//! - A loop updates it, as it does the state that ends as a result. All the trips work on the copy, which then goes back.
//! - A loop reads it on every trip and never writes it, as a recurrent layer does its weights.
//! - A kernel would stream it while an earlier kernel leaves HBM idle. The copy is a *prefetch*: only room is found
//!   for it here, and `overlap` starts its DMA under that earlier kernel.

use cranelift_entity::{EntityRef, SecondaryMap};
use indexmap::IndexMap;
use itertools::Itertools;
use tpuc_isa::LANES;

use super::timeline::{LaunchId, Lifetime, LoopId, TimedLoop};
use super::vmem::{Planner, Reader};
use super::{Copy, Site};
use crate::cost;
use crate::fuse::Kernel;
use crate::nest::{BufferId, Home};
use crate::plan::{Direction, Window};

/// Less than this arrives within a DMA's latency anyway, so a copy pays only if it can be read in place.
const LEAST_ROWS: usize = 128;
/// To copy so much in and out takes about as long as a few trips would wait for their own DMAs.
const MOST_STATE_ROWS: usize = 512;
/// How far ahead of its reader a prefetch may start.
const MOST_LAUNCHES_AHEAD: usize = 4;
/// A copy is of the whole operand, so a window must read this share of its elements.
const LEAST_SHARE_READ: f64 = 0.75;

struct Request {
    buffer: BufferId,
    needed_by: Site,
    is_written: bool,
    readers: Vec<LaunchId>,
    /// The better first.
    lifetimes: Vec<Lifetime>,
}

impl<'a> Planner<'a> {
    pub fn copy_for_loops(&mut self) {
        let state = self.loop_state();
        self.grant(state);
        let invariants = self.loop_invariants();
        self.grant(invariants);
    }

    pub fn copy_ahead(&mut self) {
        let prefetches = self.prefetches();
        self.grant(prefetches);
    }

    fn grant(&mut self, mut requests: Vec<Request>) {
        requests.sort_by_key(|request| request.lifetimes[0].first);
        for Request { buffer, needed_by, is_written, readers, lifetimes } in requests {
            let readers: Vec<Reader> = readers.into_iter().filter_map(|launch| self.reader(launch, buffer)).collect();
            let is_small = self.program.buffers[buffer].layout.words < LEAST_ROWS * LANES;
            if is_small && readers.iter().all(|reader| reader.outcomes.is_empty()) {
                continue;
            }
            self.advance_to(lifetimes[0].first);
            let in_vmem = self.place_buffer(buffer, &readers, &lifetimes);
            let words = self.program.buffers[buffer].layout.words;
            let in_cmem = || lifetimes.iter().find_map(|&lifetime| self.cmem.place(words, lifetime));
            let Some(place) = in_vmem.or_else(in_cmem) else { continue };
            let copy = self.memory.copies.push(Copy { buffer, place, needed_by, is_written });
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
            let is_in_hbm = self.is_data_in_hbm(binding.buffer) && !has_copy;
            let elements = plan.blocks[window.block].dims.iter().map(|dim| dim.elements(&plan.sizes) as f64);
            let all_elements = buffer.dims.iter().product::<usize>() as f64;
            let is_mostly_read = elements.product::<f64>() >= LEAST_SHARE_READ * all_elements;
            let is_plain_input = window.direction == Direction::In && window.scattered.is_empty();
            // In VMEM, such a scalar is taken to fill its row, but a DMA has written only one word of it.
            let is_a_temporary_scalar = buffer.dims.is_empty() && buffer.home == Home::Temporary;
            if is_in_hbm && is_plain_input && is_mostly_read && !binding.is_written && !is_a_temporary_scalar {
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
                let Some((id, _)) = loops.find(|(_, it)| !timeline.is_written_in(buffer, it.launches.clone())) else {
                    continue;
                };
                requests.entry((id, buffer)).or_insert_with(|| self.for_loop(id, buffer)).readers.push(launch);
            }
        }
        requests.into_values().collect()
    }

    /// What an outermost loop writes, if that is small or the loop reads most of it on every trip anyway.
    fn loop_state(&self) -> Vec<Request> {
        let mut requests: IndexMap<_, Request> = IndexMap::new();
        for (launch, timed) in &self.timeline.launches {
            let Some(&id) = timed.loops.first().filter(|&&id| self.timeline.loops[id].is_outermost) else { continue };
            let launches = &self.timeline.loops[id].launches;
            let streamed = self.streamed(launch).into_iter().map(|(buffer, _)| buffer);
            let is_small = |buffer: &BufferId| self.program.buffers[*buffer].layout.words <= MOST_STATE_ROWS * LANES;
            let small = timed.launch.bindings.values().map(|binding| binding.buffer).filter(is_small);
            for buffer in streamed.chain(small) {
                // A temporary's memory may be another's by the time that the copy goes back.
                let lasts = self.program.buffers[buffer].home != Home::Temporary;
                let is_new = !requests.contains_key(&(id, buffer));
                if lasts
                    && is_new
                    && self.is_data_in_hbm(buffer)
                    && self.timeline.is_written_in(buffer, launches.clone())
                {
                    let users = self.timeline.users[buffer].iter().copied();
                    let readers = users.filter(|user| launches.contains(&user.index())).collect();
                    requests.insert((id, buffer), Request { is_written: true, readers, ..self.for_loop(id, buffer) });
                }
            }
        }
        requests.into_values().collect()
    }

    /// With no readers yet.
    fn for_loop(&self, id: LoopId, buffer: BufferId) -> Request {
        let TimedLoop { lifetime, launches, .. } = &self.timeline.loops[id];
        let earlier = self.timeline.around(LaunchId::new(launches.start), 1, 0).first;
        let lifetimes = vec![Lifetime { first: earlier.min(lifetime.first), ..*lifetime }, *lifetime];
        Request { buffer, needed_by: Site::Loop(id), is_written: false, readers: Vec::new(), lifetimes }
    }

    /// Whether a buffer is still in HBM, and could be moved or copied. Indices must stay there, where a timing-only run makes
    /// them up, and so must what is exchanged, where other devices find it.
    pub fn is_data_in_hbm(&self, id: BufferId) -> bool {
        let buffer = &self.program.buffers[id];
        let is_in_hbm = buffer.home != Home::Scalar && self.memory.places[id].is_none();
        is_in_hbm && buffer.index_limit.is_none() && !self.timeline.holds_starts[id] && !self.timeline.is_exchanged[id]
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
                let (needed_by, readers) = (Site::Launch(launch), vec![launch]);
                requests.push(Request { buffer, needed_by, is_written: false, readers, lifetimes });
            }
        }
        requests
    }
}
