//! How a slice's chips are numbered and linked.

use std::collections::VecDeque;

use super::shapes::can_wrap;
use super::{BrokenLink, Slice, SliceError};
use crate::Target;

/// A chip's x, y and z, and the number of its slice.
pub type Chip = [u32; 4];

/// A slice that has been checked against its target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    /// The chips along x, y and z, and the slices.
    pub sides: Chip,
    pub wraps: [bool; 3],
    pub is_twisted: bool,
    pub cores_per_chip: u32,
    pub cores_per_device: u32,
    /// The devices that take part, which may be fewer than the slice has.
    pub devices: u32,
    /// The chip that each leaves in the positive direction, and its axis.
    broken_links: Vec<(Chip, usize)>,
}

impl Topology {
    /// The place of the slice's number in a [`Chip`].
    pub const SLICES: usize = 3;

    pub(super) fn new(target: &Target, slice: &Slice, [x, y, z]: [u32; 3], devices: u32) -> Result<Self, SliceError> {
        let mut wraps = [x, y, z].map(|side| can_wrap(target, side));
        if target.wrap_in_cubes == 1 && wraps[..target.torus_dimensions as usize].contains(&false) {
            wraps = [false; 3];
        }
        let mut topology = Topology {
            sides: [x, y, z, slice.count],
            wraps,
            is_twisted: slice.is_twisted,
            cores_per_chip: target.cores_per_chip,
            cores_per_device: target.cores_per_device(),
            devices,
            broken_links: Vec::new(),
        };
        for link in &slice.broken_links {
            let missing = || SliceError(format!("the slice {} has no link {link}", slice.shape_name()));
            topology.broken_links.push(topology.find(link).ok_or_else(missing)?);
        }
        if topology.has_broken_links() && topology.distances_from([0; 4]).contains(&None) {
            return Err(SliceError(format!("the broken links cut the slice {} in two", slice.shape_name())));
        }
        Ok(topology)
    }

    fn find(&self, link: &BrokenLink) -> Option<(Chip, usize)> {
        let chip: Chip = std::array::from_fn(|axis| link.chip.get(axis).copied().unwrap_or(0));
        let is_inside = (1..=3).contains(&link.chip.len()) && chip.iter().zip(self.sides).all(|(&at, side)| at < side);
        (is_inside && link.axis < 3 && self.wired_to(chip, link.axis, true).is_some()).then_some((chip, link.axis))
    }

    /// The cores of the devices that take part.
    pub fn cores(&self) -> u32 {
        self.devices * self.cores_per_device
    }

    pub fn chips_per_slice(&self) -> u32 {
        self.sides[..Self::SLICES].iter().product()
    }

    pub fn chip_of_core(&self, core: u32) -> Chip {
        let mut rest = core / self.cores_per_chip;
        self.sides.map(|side| {
            let at = rest % side;
            rest /= side;
            at
        })
    }

    pub fn devices_per_chip(&self) -> u32 {
        self.cores_per_chip / self.cores_per_device
    }

    pub fn chip_of_device(&self, device: u32) -> Chip {
        self.chip_of_core(device * self.cores_per_device)
    }

    pub fn number_of(&self, chip: Chip) -> u32 {
        chip.iter().zip(self.sides).rev().fold(0, |outer, (&at, side)| outer * side + at)
    }

    pub fn has_broken_links(&self) -> bool {
        !self.broken_links.is_empty()
    }

    /// Whether moving every chip one place along an axis, round its end, leaves the slice as it was.
    pub fn is_symmetric_along(&self, axis: usize) -> bool {
        let is_full = self.cores() == self.sides.iter().product::<u32>() * self.cores_per_chip;
        let is_a_ring = axis == Self::SLICES || (self.wraps.get(axis) == Some(&true) && !self.is_twisted);
        is_full && is_a_ring && !self.has_broken_links()
    }

    /// Where so many steps along each axis lead, if every axis wraps.
    ///
    /// On a twisted torus, each turn round a short axis also moves a chip half way round the long ones.
    pub fn moved(&self, chip: Chip, steps: [i64; 3]) -> Chip {
        let sides = self.sides.map(i64::from);
        let short = sides[..3].iter().copied().min().unwrap_or(1);
        let unwrapped: [i64; 3] = std::array::from_fn(|axis| i64::from(chip[axis]) + steps[axis]);
        let twisting_axes = (0..3).filter(|&axis| self.is_twisted && sides[axis] == short);
        let twists: i64 = twisting_axes.map(|axis| unwrapped[axis].div_euclid(short)).sum();
        let mut moved = chip;
        for axis in 0..3 {
            // On a short axis the shift is a whole number of turns.
            moved[axis] = (unwrapped[axis] + twists * short).rem_euclid(sides[axis]) as u32;
        }
        moved
    }

    /// The other end of a link, even of a broken one.
    pub fn wired_to(&self, chip: Chip, axis: usize, is_positive: bool) -> Option<Chip> {
        let is_at_the_edge = chip[axis] == if is_positive { self.sides[axis] - 1 } else { 0 };
        let mut steps = [0; 3];
        steps[axis] = if is_positive { 1 } else { -1 };
        (!is_at_the_edge || self.wraps[axis]).then(|| self.moved(chip, steps))
    }

    /// The other end of a link that works.
    pub fn neighbour(&self, chip: Chip, axis: usize, is_positive: bool) -> Option<Chip> {
        let other = self.wired_to(chip, axis, is_positive)?;
        let lower = if is_positive { chip } else { other };
        (!self.broken_links.contains(&(lower, axis))).then_some(other)
    }

    /// The hops to each chip of the same slice, by its number within the slice.
    pub fn distances_from(&self, start: Chip) -> Vec<Option<u32>> {
        let place = |chip: Chip| (self.number_of(chip) % self.chips_per_slice()) as usize;
        let mut distances = vec![None; self.chips_per_slice() as usize];
        distances[place(start)] = Some(0);
        let mut pending = VecDeque::from([(start, 0)]);
        while let Some((chip, distance)) = pending.pop_front() {
            let links = (0..3).flat_map(|axis| [(axis, true), (axis, false)]);
            for next in links.filter_map(|(axis, is_positive)| self.neighbour(chip, axis, is_positive)) {
                if distances[place(next)].is_none() {
                    distances[place(next)] = Some(distance + 1);
                    pending.push_back((next, distance + 1));
                }
            }
        }
        distances
    }
}
