//! The part of VMEM above the frames, as a plane of rows and time in which rectangles are placed.
//!
//! Requests come in *sweeps*, each in about the order of time. Within a sweep they are placed first fit, from the top
//! down. What a sweep has placed is then the ceiling for the next. Frames only ever shrink, so nothing that has been
//! placed above one has to move.

use cranelift_entity::PrimaryMap;
use tpuc_isa::{LANES, Target};

use super::cmem::Cmem;
use super::in_place::{Outcome, outcomes};
use super::timeline::{LaunchId, Lifetime, Timeline};
use super::{Frame, Memory, Place};
use crate::abi::vmem::SPILL_ROWS;
use crate::fuse::{Kernel, TiledProgram};
use crate::nest::{BufferId, Home};
use crate::plan::OperandId;

pub struct Planner<'a> {
    pub program: &'a TiledProgram,
    pub timeline: &'a Timeline<'a>,
    pub target: &'a Target,
    pub memory: Memory,
    pub cmem: Cmem,
    works_in_place: bool,
    /// At each time, the first row above the frames, and the lowest row that earlier sweeps have taken.
    floors: Vec<usize>,
    ceilings: Vec<usize>,
    /// What this sweep has placed, and those of them that are not yet over.
    placed: Vec<Rectangle>,
    current: Vec<Rectangle>,
    /// How many more rows are in use above the frames at each time than at the time before.
    changes: Vec<isize>,
}

#[derive(Clone, Copy)]
struct Rectangle {
    first_row: usize,
    rows: usize,
    lifetime: Lifetime,
}

/// What would become of a launch if one of its operands were in VMEM.
pub struct Reader {
    pub launch: LaunchId,
    pub operand: OperandId,
    pub outcomes: Vec<Outcome>,
}

impl<'a> Planner<'a> {
    pub fn new(program: &'a TiledProgram, timeline: &'a Timeline, target: &'a Target, works_in_place: bool) -> Self {
        let mut floors = vec![SPILL_ROWS; timeline.length];
        let mut frames = PrimaryMap::new();
        for timed in timeline.launches.values() {
            let kernel = &program.kernels[timed.launch.kernel];
            let frame = Frame::new(kernel);
            for floor in &mut floors[timed.lifetime.times()] {
                *floor += frame.rows(kernel);
            }
            frames.push(frame);
        }
        Planner {
            program,
            timeline,
            target,
            memory: Memory { frames, ..Memory::default() },
            cmem: Cmem::new(target),
            works_in_place,
            floors,
            ceilings: vec![target.vmem_rows() as usize; timeline.length],
            placed: Vec::new(),
            current: Vec::new(),
            changes: vec![0; timeline.length + 1],
        }
    }

    pub fn kernel(&self, launch: LaunchId) -> &'a Kernel {
        &self.program.kernels[self.timeline.launches[launch].launch.kernel]
    }

    pub fn reader(&self, launch: LaunchId, buffer: BufferId) -> Option<Reader> {
        let bindings = &self.timeline.launches[launch].launch.bindings;
        let (operand, _) = bindings.iter().find(|(_, binding)| binding.buffer == buffer)?;
        let Kernel { plan, tiling, .. } = self.kernel(launch);
        let is_in_pallas = matches!(self.program.buffers[buffer].home, Home::Reference | Home::Scratch);
        let outcomes = match self.works_in_place || is_in_pallas {
            true => outcomes(operand, &self.program.buffers[buffer], plan, tiling),
            false => Vec::new(),
        };
        Some(Reader { launch, operand, outcomes })
    }

    /// Changes a launch's frame, and gives the frame as it was.
    pub fn change_frame(&mut self, launch: LaunchId, change: impl FnOnce(&mut Frame)) -> Frame {
        let (kernel, before) = (self.kernel(launch), self.memory.frames[launch].clone());
        change(&mut self.memory.frames[launch]);
        let (rows_before, rows) = (before.rows(kernel), self.memory.frames[launch].rows(kernel));
        for floor in &mut self.floors[self.timeline.launches[launch].lifetime.times()] {
            *floor = *floor - rows_before + rows;
        }
        before
    }

    /// Finds room for a whole buffer that these launches are to work on in place, for the first lifetime that has any.
    pub fn place_buffer(&mut self, buffer: BufferId, readers: &[Reader], lifetimes: &[Lifetime]) -> Option<Place> {
        let rows = self.rows_for(buffer, readers);
        if rows > self.target.vmem_rows() as usize {
            return None;
        }
        let before = self.work_in_place(readers);
        // A scratch block for a copy may be larger than the staging buffer that it replaces.
        let frames_fit = readers.iter().all(|reader| self.frame_fits(reader.launch));
        let place = lifetimes.iter().filter(|_| frames_fit).find_map(|&lifetime| self.place(rows, lifetime));
        if place.is_none() {
            for (reader, before) in readers.iter().zip(before) {
                self.change_frame(reader.launch, |frame| *frame = before);
            }
        }
        place
    }

    pub fn rows_for(&self, buffer: BufferId, readers: &[Reader]) -> usize {
        let overrun = readers.iter().flat_map(|reader| &reader.outcomes).map(|outcome| outcome.overrun_rows).max();
        self.program.buffers[buffer].layout.words.div_ceil(LANES).saturating_add(overrun.unwrap_or(0))
    }

    /// Has the readers work on their operand where it lies, and gives their frames as they were.
    pub fn work_in_place(&mut self, readers: &[Reader]) -> Vec<Frame> {
        let change = |reader: &Reader| {
            self.change_frame(reader.launch, |frame| {
                reader.outcomes.iter().for_each(|outcome| frame.accesses[outcome.window] = outcome.access.clone());
            })
        };
        readers.iter().map(change).collect()
    }

    /// Keeps later sweeps, during `kept`, out of the rows that earlier ones have taken during `taken`.
    pub fn take_as_much(&mut self, taken: Lifetime, kept: Lifetime) {
        let lowest = self.ceilings[taken.times()].iter().copied().min().unwrap_or(usize::MAX);
        self.ceilings[kept.times()].iter_mut().for_each(|ceiling| *ceiling = lowest.min(*ceiling));
    }

    fn frame_fits(&self, launch: LaunchId) -> bool {
        self.timeline.launches[launch].lifetime.times().all(|time| {
            let live = self.current.iter().filter(|other| other.lifetime.times().contains(&time));
            self.floors[time] <= live.map(|other| other.first_row).fold(self.ceilings[time], usize::min)
        })
    }

    /// The highest rows that are free for all of a lifetime.
    pub fn place(&mut self, rows: usize, lifetime: Lifetime) -> Option<Place> {
        let floor = self.floors[lifetime.times()].iter().copied().max()?;
        let mut end = self.ceilings[lifetime.times()].iter().copied().min()?;
        // They are sorted from the top down.
        for other in self.current.iter().filter(|other| other.lifetime.meets(lifetime)) {
            if other.first_row + other.rows + rows <= end {
                break;
            }
            end = end.min(other.first_row);
        }
        let first_row = end.checked_sub(rows).filter(|&first_row| first_row >= floor)?;
        let rectangle = Rectangle { first_row, rows, lifetime };
        let position = self.current.partition_point(|other| other.first_row + other.rows > first_row + rows);
        self.current.insert(position, rectangle);
        self.placed.push(rectangle);
        self.changes[lifetime.first] += rows as isize;
        self.changes[lifetime.last + 1] -= rows as isize;
        Some(Place::of_rows(first_row, rows))
    }

    /// No further request of this sweep begins before `time`.
    pub fn advance_to(&mut self, time: usize) {
        self.current.retain(|other| other.lifetime.last >= time);
    }

    pub fn end_sweep(&mut self) {
        self.current.clear();
        for Rectangle { first_row, lifetime, .. } in self.placed.drain(..) {
            for ceiling in &mut self.ceilings[lifetime.times()] {
                *ceiling = first_row.min(*ceiling);
            }
        }
    }

    /// Also gives the words in use at each time.
    pub fn finish(mut self) -> (Memory, Vec<usize>) {
        let mut tops = PrimaryMap::<LaunchId, usize>::new();
        for (launch, timed) in &self.timeline.launches {
            let (kernel, first_row) = (self.kernel(launch), timed.interrupts.map_or(SPILL_ROWS, |paused| tops[paused]));
            tops.push(self.memory.frames[launch].finish(kernel, first_row));
        }
        let (mut in_use, mut above) = (Vec::new(), 0usize);
        for (floor, change) in self.floors.iter().zip(self.changes) {
            above = above.wrapping_add_signed(change);
            in_use.push((floor + above) * LANES);
        }
        (self.memory, in_use)
    }
}
