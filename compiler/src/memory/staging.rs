//! Moves staging buffers out of their frames, to rows that are also free while the neighbouring launches run.
//!
//! Every frame starts at the same row, so a DMA into one could not start until the launch before had ended. The longer
//! lifetimes here are only room to move in: `overlap` looks at the addresses, and is right whatever they are.

use cranelift_entity::EntityRef;

use super::Place;
use super::timeline::{LaunchId, Lifetime};
use super::vmem::Planner;
use crate::plan::Direction;

/// How many launches ahead a load may start, and how many later a store may end.
const LAUNCHES_AHEAD: usize = 3;
const LAUNCHES_BEHIND: usize = 2;
/// A buffer larger than this share of VMEM reaches only to the next launch, or it would crowd out nearer ones.
const SHARE_OF_VMEM: usize = 32;

struct Request {
    launch: LaunchId,
    window: usize,
    /// Rows, and for how long. The better comes first, and begins first.
    choices: Vec<(usize, Lifetime)>,
}

impl Planner<'_> {
    pub fn move_staging_buffers(&mut self) {
        let mut requests = Vec::new();
        for (launch, frame) in &self.memory.frames {
            for window in 0..frame.accesses.len() {
                let Some(rows) = frame.staging_rows(window, self.kernel(launch)) else { continue };
                requests.push(Request { launch, window, choices: self.choices(launch, window, rows) });
            }
        }
        let begins = |request: &Request| request.choices.iter().map(|(_, lifetime)| lifetime.first).min().unwrap_or(0);
        requests.sort_by_key(begins);
        for request in requests {
            self.advance_to(begins(&request));
            let Request { launch, window, choices } = request;
            // Its own rows in the frame count as free.
            self.change_frame(launch, |frame| frame.staging[window] = Some(Place::of_rows(0, 0)));
            let place = choices.into_iter().find_map(|(rows, lifetime)| self.place(rows, lifetime));
            self.change_frame(launch, |frame| frame.staging[window] = place);
        }
        self.end_sweep();
    }

    fn choices(&self, launch: LaunchId, window: usize, rows: usize) -> Vec<(usize, Lifetime)> {
        let (timeline, window) = (self.timeline, &self.kernel(launch).plan.windows[window]);
        let timed = &timeline.launches[launch];
        let mut choices = Vec::new();

        // At the two ends of a loop's body, the neighbour is in another trip.
        if let Some(it) = timed.loops.last().map(|&id| &timeline.loops[id]) {
            let is_invariant =
                !timeline.is_written_in(timed.launch.bindings[window.operand].buffer, it.launches.clone());
            let is_alone = it.launches.len() == 1;
            match window.direction {
                Direction::In if launch.index() == it.launches.start && is_invariant => {
                    choices.push((if is_alone { 2 * rows } else { rows }, it.lifetime));
                }
                Direction::Out if launch.index() + 1 == it.launches.end && !is_alone => {
                    choices.push((rows, it.lifetime))
                }
                Direction::In | Direction::Out => {}
            }
        }

        let (far, near) = match window.direction {
            Direction::In => (timeline.around(launch, LAUNCHES_AHEAD, 0), timeline.around(launch, 1, 0)),
            Direction::Out => (timeline.around(launch, 0, LAUNCHES_BEHIND), timeline.around(launch, 0, 1)),
        };
        if rows * SHARE_OF_VMEM <= self.target.vmem_rows() as usize {
            choices.push((rows, far));
        }
        choices.push((rows, near));
        choices
    }
}
