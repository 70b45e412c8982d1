//! Decides where everything lies, before any code is written.
//!
//! VMEM is the scarce memory. From row 0 up it holds the spill area and the *frame* of the launch that is running: its
//! scratch blocks, and a *staging buffer* for each window that DMAs move. The tiler has made sure that a frame fits.
//! A launch that runs while another has paused has its frame above that one's.
//! What is left above the frames is given out from the top down, in this order:
//!
//! 1. `residency`: temporaries, which kernels then read and write where they lie, so that their frames shrink.
//! 2. `copies`: whole operands from HBM, for all the trips of a loop or ahead of the kernel that streams them.
//! 3. `staging`: staging buffers, moved out of their frames so that their DMAs can overlap other kernels.
//!
//! Each of those is a request that may be refused. Only the buffers of Pallas kernels, which come before all three, must fit.
//! A temporary or a copy that is refused is offered to `cmem`, and `hbm` places all the rest.
//!
//! The invariant, which [`Memory::verify`] checks: two things that are live at the same time share no word.

mod cmem;
mod copies;
mod device_table;
mod frame;
mod hbm;
mod in_place;
mod references;
mod residency;
mod staging;
mod timeline;
mod verify;
mod vmem;

use std::fmt;

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
pub use device_table::DeviceTable;
pub use frame::Frame;
pub use in_place::Access;
use timeline::Timeline;
pub use timeline::{LaunchId, LoopId};
use tpuc_isa::descriptor::Space;
use tpuc_isa::{Constant, LANES, Target};

use crate::fuse::TiledProgram;
use crate::graph::Interface;
use crate::nest::BufferId;
use crate::{Error, Optimisation, Options};

/// All addresses and sizes count words.
#[derive(Default)]
pub struct Memory {
    /// What stays inside a kernel has no place.
    pub places: SecondaryMap<BufferId, Option<Place>>,
    pub copies: PrimaryMap<CopyId, Copy>,
    pub frames: PrimaryMap<LaunchId, Frame>,
    /// In HBM, for the host.
    pub parameters: Vec<usize>,
    pub results: Vec<usize>,
    pub constants: Vec<Constant>,
    pub device_table: Option<DeviceTable>,
    pub hbm_words: usize,
    /// For each step in program order, the words in use in HBM and in VMEM.
    pub live: Vec<(usize, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub space: Space,
    pub address: usize,
    /// In VMEM, this includes what loops run over past the buffer's end.
    pub words: usize,
}

impl Place {
    fn of_rows(first: usize, rows: usize) -> Place {
        Place { space: Space::Vmem, address: first * LANES, words: rows * LANES }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CopyId(u32);
entity_impl!(CopyId, "copy");

/// A copy in VMEM or CMEM of a buffer in HBM, which some launches are given in its stead.
#[derive(Clone, Copy)]
pub struct Copy {
    pub buffer: BufferId,
    pub place: Place,
    pub needed_by: Site,
    /// Whether the loop that needs it also writes it, so that it must be copied back afterwards.
    pub is_written: bool,
}

/// What a copy is made just ahead of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    Launch(LaunchId),
    Loop(LoopId),
}

pub fn plan(
    program: &TiledProgram,
    interface: &Interface,
    target: &Target,
    options: &Options,
) -> Result<Memory, Error> {
    let timeline = Timeline::of(program);
    let mut vmem = vmem::Planner::new(program, &timeline, target, options.enables(Optimisation::Residency));
    vmem.place_pallas_buffers(interface)?;
    if options.enables(Optimisation::Residency) {
        vmem.keep_temporaries();
    }
    if options.enables(Optimisation::Prefetch) {
        vmem.copy_for_loops();
    }
    if options.enables(Optimisation::Residency) && target.cmem_mib > 0 {
        vmem.keep_temporaries_in_cmem();
    }
    if options.enables(Optimisation::Prefetch) {
        vmem.copy_ahead();
        vmem.move_staging_buffers();
    }
    let (mut memory, vmem_in_use) = vmem.finish();
    let hbm_in_use = memory.place_the_rest(program, &timeline, interface, target)?;
    memory.live = timeline.steps.iter().map(|&time| (hbm_in_use[time], vmem_in_use[time])).collect();
    Ok(memory)
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} words of {} at {}", self.words, self.space.name(), self.address)
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (buffer, place) in self.places.iter().filter_map(|(buffer, place)| Some((buffer, (*place)?))) {
            writeln!(f, "{buffer}: {place}")?;
        }
        for (id, Copy { buffer, place, needed_by, .. }) in &self.copies {
            match needed_by {
                Site::Launch(launch) => writeln!(f, "{id}: {place}, of {buffer} for {launch}")?,
                Site::Loop(it) => writeln!(f, "{id}: {place}, of {buffer} for {it}")?,
            }
        }
        self.frames.iter().try_for_each(|(launch, frame)| write!(f, "{launch}: {frame}"))
    }
}
