//! Which cores are simulated. Along an axis where all chips do alike, the first can stand for the rest.
//!
//! What such a chip sends to the next, it receives from the one before. So a transfer goes to the receiver's
//! *representative*, and at each hop loads the representative's link in that direction.

use tpuc_isa::{Chip, Topology};

#[derive(Clone)]
pub struct Folding {
    pub topology: Topology,
    /// The topology's sides, but 1 along the folded axes.
    sides: Chip,
}

impl Folding {
    pub fn new(topology: Topology, folded_axes: &[usize]) -> Folding {
        let sides = std::array::from_fn(|axis| if folded_axes.contains(&axis) { 1 } else { topology.sides[axis] });
        Folding { topology, sides }
    }

    pub fn is_folded(&self) -> bool {
        self.sides != self.topology.sides
    }

    pub fn chips(&self) -> usize {
        self.sides.iter().product::<u32>() as usize
    }

    /// The place of a chip's representative among the simulated chips.
    pub fn place_of_chip(&self, chip: Chip) -> usize {
        chip.iter().zip(self.sides).rev().fold(0, |outer, (&at, side)| outer * side + at % side) as usize
    }

    pub fn chip_at(&self, place: usize) -> Chip {
        let mut rest = place as u32;
        self.sides.map(|side| {
            let at = rest % side;
            rest /= side;
            at
        })
    }

    /// The same among the simulated cores.
    pub fn place_of_core(&self, core: u32) -> usize {
        let per_chip = self.topology.cores_per_chip;
        self.place_of_chip(self.topology.chip_of_core(core)) * per_chip as usize + (core % per_chip) as usize
    }

    /// The numbers of the simulated cores, in order.
    pub fn cores(&self) -> Vec<u32> {
        let per_chip = self.topology.cores_per_chip;
        let firsts = (0..self.chips()).map(|place| self.topology.number_of(self.chip_at(place)) * per_chip);
        firsts.flat_map(|first| first..first + per_chip).filter(|&core| core < self.topology.cores()).collect()
    }
}
