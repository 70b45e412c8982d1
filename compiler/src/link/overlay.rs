//! IMEM as a cache of kernels, managed at compile time.
//!
//! The driver's page comes first in IMEM, then the stub that changes pages, and then the kernels. Kernels are position
//! independent, so each goes wherever there is room, in a ring.

use std::ops::Range;

use cranelift_entity::EntityRef;
use tpuc_isa::Target;

use crate::fuse::KernelId;

/// Room for a fetch, a wait, a jump and its delay bundles.
pub const STUB_BUNDLES: usize = 16;

pub fn page_bundles(target: &Target) -> usize {
    (target.imem_bundles as usize / 8).max(768)
}

pub fn kernel_area(target: &Target) -> Range<usize> {
    page_bundles(target) + STUB_BUNDLES..target.imem_bundles as usize
}

pub struct Cache<'a> {
    lengths: &'a [usize],
    area: Range<usize>,
    /// Each kernel that is in IMEM, or on its way there, and its address.
    present: Vec<(KernelId, usize)>,
    next_address: usize,
}

impl<'a> Cache<'a> {
    pub fn new(lengths: &'a [usize], target: &Target) -> Self {
        let area = kernel_area(target);
        Cache { lengths, next_address: area.start, area, present: Vec::new() }
    }

    pub fn address(&self, kernel: KernelId) -> Option<usize> {
        self.present.iter().find(|entry| entry.0 == kernel).map(|entry| entry.1)
    }

    pub fn holds_all(&self, kernels: &[KernelId]) -> bool {
        kernels.iter().map(|&kernel| self.lengths[kernel.index()]).sum::<usize>() <= self.area.len()
    }

    /// Where control flow joins, nothing is known to be there.
    pub fn forget(&mut self) {
        self.present.clear();
        self.next_address = self.area.start;
    }

    /// Finds a kernel a place, evicting any but `spared`.
    pub fn admit(&mut self, kernel: KernelId, spared: Option<KernelId>) -> Option<usize> {
        let (lengths, length) = (self.lengths, self.lengths[kernel.index()]);
        let collides =
            |start: usize, (other, at): (KernelId, usize)| start < at + lengths[other.index()] && at < start + length;
        let spared = spared.and_then(|spared| Some((spared, self.address(spared)?)));
        let starts = [self.next_address, self.area.start, self.area.end - length];
        let start = starts
            .into_iter()
            .find(|&start| start + length <= self.area.end && !spared.is_some_and(|entry| collides(start, entry)))?;
        self.present.retain(|&entry| !collides(start, entry));
        self.present.push((kernel, start));
        self.next_address = start + length;
        Some(start)
    }
}
