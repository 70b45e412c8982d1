//! The shape of a bundle, which is a target's data: its slots of each kind, and the vregs that they can name.

use crate::{RegisterClass, Slot};

/// The most vector ALU, load, store, push or pop slots that a target may have.
pub const MAX_SLOTS: u8 = 8;

/// From [`Target::shape`](crate::Target::shape). The encoding of a bundle follows from it alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BundleShape {
    /// In the order of [`Slot::ALL`].
    slots: [u8; Slot::ALL.len()],
    vregs: u8,
}

impl BundleShape {
    /// Every target's bundles fit this one.
    pub const WIDEST: BundleShape = BundleShape::new([MAX_SLOTS; 5], 64);

    /// Every target has two scalar slots and one misc slot.
    pub(crate) const fn new([alu, load, store, push, pop]: [u8; 5], vregs: u8) -> BundleShape {
        BundleShape { slots: [2, alu, load, store, push, pop, 1], vregs }
    }

    /// How many instructions of this kind a bundle holds.
    pub const fn slots(self, slot: Slot) -> usize {
        self.slots[slot as usize] as usize
    }

    /// How many instructions a bundle holds in all.
    pub const fn all_slots(self) -> usize {
        let [scalar, alu, load, store, push, pop, misc] = self.slots;
        (scalar + alu + load + store + push + pop + misc) as usize
    }

    /// The number of registers, the constant `s0` and `p0` included.
    pub const fn registers(self, class: RegisterClass) -> u8 {
        match class {
            RegisterClass::Scalar => 32,
            RegisterClass::Vector => self.vregs,
            RegisterClass::Mask => 8,
            RegisterClass::Predicate => 16,
        }
    }
}
