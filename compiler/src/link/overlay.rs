//! IMEM as a cache of kernels, managed at compile time.
//!
//! The driver's page comes first in IMEM, then the stub that changes pages, and then the kernels. Kernels are position
//! independent, so each goes wherever there is room, in a ring.

use std::ops::Range;

use cranelift_entity::PrimaryMap;
use tpuc_isa::Target;

use crate::fuse::KernelId;

/// Room for a fetch, a wait, a jump and its delay bundles.
pub const STUB_BUNDLES: usize = 16;

/// The driver's page takes one in so many of IMEM's bundles.
const PAGES_IN_IMEM: usize = 8;
/// The smallest page. What goes into one item of the driver is bounded so as to fit it.
const LEAST_PAGE_BUNDLES: usize = 768;

pub fn page_bundles(target: &Target) -> usize {
    (target.imem_bundles as usize / PAGES_IN_IMEM).max(LEAST_PAGE_BUNDLES)
}

pub fn kernel_area(target: &Target) -> Range<usize> {
    page_bundles(target) + STUB_BUNDLES..target.imem_bundles as usize
}

pub struct Cache<'a> {
    lengths: &'a PrimaryMap<KernelId, usize>,
    area: Range<usize>,
    /// Each kernel that is in IMEM, or on its way there, and its place.
    present: Vec<(KernelId, Range<usize>)>,
    next_address: usize,
}

impl<'a> Cache<'a> {
    pub fn new(lengths: &'a PrimaryMap<KernelId, usize>, target: &Target) -> Self {
        let area = kernel_area(target);
        Cache { lengths, next_address: area.start, area, present: Vec::new() }
    }

    pub fn address(&self, kernel: KernelId) -> Option<usize> {
        self.present.iter().find(|(other, _)| *other == kernel).map(|(_, place)| place.start)
    }

    pub fn holds_all(&self, kernels: &[KernelId]) -> bool {
        kernels.iter().map(|&kernel| self.lengths[kernel]).sum::<usize>() <= self.area.len()
    }

    pub fn forget(&mut self) {
        self.present.clear();
        self.next_address = self.area.start;
    }

    /// Finds a kernel a place, evicting any but those that are spared.
    pub fn admit(&mut self, kernel: KernelId, spared: &[KernelId]) -> Option<Range<usize>> {
        let length = self.lengths[kernel];
        let collide = |a: &Range<usize>, b: &Range<usize>| a.start < b.end && b.start < a.end;
        let is_free = |place: &Range<usize>| {
            let mut kept = self.present.iter().filter(|(other, _)| spared.contains(other));
            place.end <= self.area.end && !kept.any(|(_, other)| collide(place, other))
        };
        let starts = [self.next_address, self.area.start, self.area.end - length];
        let place = starts.into_iter().map(|start| start..start + length).find(is_free)?;
        self.present.retain(|(_, other)| !collide(&place, other));
        self.present.push((kernel, place.clone()));
        self.next_address = place.end;
        Some(place)
    }
}
