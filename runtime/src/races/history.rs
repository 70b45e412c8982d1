//! The accesses to a core's memories that have ended, each with the epoch in which the core knew that.

use std::fmt;

use rustc_hash::FxHashSet;
use tpuc_isa::descriptor::Space;
use tpuc_isa::{LANES, Program};

use crate::dma::{Access, Footprint, Transfer, space_name};
use crate::error::Author;

/// Duplicates are removed whenever the list has doubled and grown by this many.
const LEAST_GROWTH: usize = 4096;

/// One side of a DMA.
#[derive(Clone, Debug)]
pub struct Touch {
    pub space: Space,
    pub access: Access,
    pub words: Footprint,
    pub author: Author,
    /// The core whose memory it is, if that is another's.
    pub receiver: Option<u32>,
}

impl Touch {
    pub fn of_source(transfer: &Transfer, core: u32) -> Touch {
        let (space, words) = (transfer.source.space, transfer.source.words.clone());
        Touch { space, access: Access::Read, words, author: Author { core, origin: transfer.origin }, receiver: None }
    }

    pub fn of_destination(transfer: &Transfer, core: u32, receiver: Option<u32>) -> Touch {
        let (space, words) = (transfer.destination.space, transfer.destination.words.clone());
        Touch { space, access: Access::Write, words, author: Author { core, origin: transfer.origin }, receiver }
    }

    pub fn conflicts_with(&self, space: Space, access: Access, words: &Footprint) -> bool {
        self.space == space && [self.access, access].contains(&Access::Write) && self.words.meets(words)
    }
}

impl fmt::Display for Touch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Touch { space, access, words, author, receiver } = self;
        let kind = if receiver.is_some() { "a remote DMA" } else { "a DMA" };
        write!(f, "{kind} of core {} {access} {} {words}", author.core, space_name(*space))?;
        receiver.iter().try_for_each(|receiver| write!(f, " of core {receiver}"))
    }
}

pub struct History {
    core: u32,
    /// In order of epoch.
    dmas: Vec<(u32, Touch)>,
    /// The length of `dmas` when duplicates were last removed.
    weeded_length: usize,
    /// For each row of VMEM, the epoch and the code address of its last load or store.
    rows: Vec<[u32; 2]>,
}

impl History {
    pub fn new(program: &Program, core: u32) -> History {
        History { core, dmas: Vec::new(), weeded_length: 0, rows: vec![[0; 2]; program.target.vmem_rows() as usize] }
    }

    pub fn add(&mut self, touch: Touch, epoch: u32) {
        // No other core reaches these.
        if matches!(touch.space, Space::Smem | Space::Cmem) {
            return;
        }
        self.dmas.push((epoch, touch));
        if self.dmas.len() > 2 * self.weeded_length + LEAST_GROWTH {
            self.keep_the_last_of_each();
        }
    }

    fn keep_the_last_of_each(&mut self) {
        let mut seen = FxHashSet::default();
        self.dmas.reverse();
        self.dmas.retain(|(_, touch)| seen.insert((touch.space, touch.access, touch.words.clone())));
        self.dmas.reverse();
        self.weeded_length = self.dmas.len();
    }

    /// The DMAs that ended after an epoch, the latest first.
    pub fn since(&self, epoch: u32) -> impl Iterator<Item = &Touch> {
        self.dmas.iter().rev().take_while(move |(ended, _)| *ended > epoch).map(|(_, touch)| touch)
    }

    /// A masked store may name rows that do not exist.
    pub fn touch_row(&mut self, row: usize, epoch: u32, origin: u32) {
        if let Some(last) = self.rows.get_mut(row) {
            *last = [epoch, origin];
        }
    }

    /// A row that a transfer writes and that has been loaded or stored after an epoch, and who did that.
    pub fn row_touched_since(&self, transfer: &Transfer, epoch: u32) -> Option<(usize, Author)> {
        if transfer.destination.space != Space::Vmem {
            return None;
        }
        let mut found = None;
        transfer.for_each_contiguous(|_, first, length| {
            let mut rows = first / LANES..(first + length).div_ceil(LANES);
            found = found.or_else(|| rows.find(|&row| self.rows[row][0] > epoch));
        });
        found.map(|row| (row, Author { core: self.core, origin: self.rows[row][1] }))
    }
}
