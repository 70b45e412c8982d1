//! Replica groups as they lie on a slice.
//!
//! A [`Communicator`] is the replica groups of one collective, each seen as a box of the slice, as MPI's Cartesian
//! communicators are. Its axes are the lines and rings of links along which `collectives/` passes data.
//!
//! Every device runs the same code, so all that differs between them is in [`Column`]s: tables with a number for each.

mod grid;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

pub use grid::longest_wires;
use itertools::Itertools;
use tpuc_isa::Topology;

/// A number for each device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Column(Arc<[i32]>);

impl Column {
    pub fn values(&self) -> &[i32] {
        &self.0
    }

    /// The number, if all devices have the same.
    pub fn constant(&self) -> Option<i32> {
        self.0.iter().all_equal_value().ok().copied()
    }
}

impl FromIterator<i32> for Column {
    fn from_iter<I: IntoIterator<Item = i32>>(values: I) -> Column {
        Column(values.into_iter().collect())
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_SHOWN: usize = 8;
        let more = if self.0.len() > MOST_SHOWN { ", ..." } else { "" };
        write!(f, "by device [{}{more}]", self.0.iter().take(MOST_SHOWN).format(", "))
    }
}

/// What joins the members along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Wire {
    /// They are cores of one chip.
    Chip,
    /// Links, with so many hops from one member to the next.
    Links { hops: usize },
    /// They are in different slices.
    Dcn,
}

/// The axes along which devices can differ: x, y, z, the slices, and the cores of a chip.
pub const SLICE_AXES: usize = 5;

/// Whether transfers go along each of those.
pub type Crossing = [bool; SLICE_AXES];

/// A member's rank has a *digit* for each axis. Its *position* is its place along the wire, which may be another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommunicatorAxis {
    pub size: usize,
    /// What a unit of the digit adds to the rank.
    pub rank_stride: usize,
    pub wire: Wire,
    pub crosses: Crossing,
    /// Whether the last member is as near to the first as to the one before.
    pub is_a_ring: bool,
    /// For each group, the digit at each position.
    digits: Vec<Vec<usize>>,
}

/// Groups of one size, each seen as a box of the same axes. A device that is in no group stays idle.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Communicator {
    /// The slowest wire comes first.
    pub axes: Vec<CommunicatorAxis>,
    /// The devices of each group, in order of rank.
    groups: Vec<Vec<u32>>,
    /// Each device's group and rank.
    seats: Vec<Option<(usize, usize)>>,
}

/// One member's view of another along an axis.
pub struct Neighbour {
    /// What must be added to a device's number to get the other's.
    pub distance: i32,
    pub digit: usize,
    /// Whether it can be reached without going round the end of a line.
    pub is_in_reach: bool,
}

impl CommunicatorAxis {
    /// The same place on a ring, reached the shorter way round.
    fn shortest(&self, ahead: isize) -> isize {
        let (size, forwards) = (self.size as isize, ahead.rem_euclid(self.size as isize));
        if 2 * forwards > size { forwards - size } else { forwards }
    }
}

fn hash_of(way: &[isize]) -> u32 {
    const GOLDEN_RATIO: u32 = 0x9e37_79b9;
    way.iter().fold(0u32, |hash, &ahead| (hash.rotate_left(7) ^ ahead as u32).wrapping_mul(GOLDEN_RATIO))
}

impl Communicator {
    /// Groups that are no boxes of the slice, or whose ranks do not count along its axes, get one winding axis.
    pub fn new(groups: Vec<Vec<u32>>, topology: &Topology) -> Communicator {
        let axes = grid::box_axes(&groups, topology).unwrap_or_else(|| vec![grid::winding_axis(&groups, topology)]);
        Communicator::with_axes(axes, groups, topology.devices as usize)
    }

    fn with_axes(axes: Vec<CommunicatorAxis>, groups: Vec<Vec<u32>>, devices: usize) -> Communicator {
        let mut seats = vec![None; devices];
        for (number, group) in groups.iter().enumerate() {
            group.iter().enumerate().for_each(|(rank, &device)| seats[device as usize] = Some((number, rank)));
        }
        Communicator { axes, groups, seats }
    }

    /// The members of each group.
    pub fn size(&self) -> usize {
        self.groups[0].len()
    }

    /// The smaller groups whose members differ along one axis alone.
    pub fn along(&self, axis: usize) -> Communicator {
        let CommunicatorAxis { size, rank_stride, digits, .. } = &self.axes[axis];
        let (mut groups, mut own_digits) = (Vec::new(), Vec::new());
        for (group, digits) in self.groups.iter().zip(digits) {
            for first in (0..group.len()).filter(|rank| (rank / rank_stride).is_multiple_of(*size)) {
                groups.push((0..*size).map(|digit| group[first + digit * rank_stride]).collect());
                own_digits.push(digits.clone());
            }
        }
        let only = CommunicatorAxis { rank_stride: 1, digits: own_digits, ..self.axes[axis].clone() };
        Communicator::with_axes(vec![only], groups, self.seats.len())
    }

    /// The way to each member: how many positions ahead it lies along each axis. Each way is followed by its opposite,
    /// and the device itself comes last, so that any run of them loads the links about evenly.
    pub fn offsets(&self) -> Vec<Vec<isize>> {
        let signed = |axis: &CommunicatorAxis| (0..axis.size as isize).map(|ahead| axis.shortest(ahead)).collect_vec();
        let all = self.axes.iter().map(signed).multi_cartesian_product();
        let opposite =
            |way: &[isize]| self.axes.iter().zip(way).map(|(axis, ahead)| axis.shortest(-ahead)).collect_vec();
        let mut pairs = all.map(|way| (way.clone().max(opposite(&way)), way)).collect_vec();
        // A hash scatters the pairs, and so mixes near members with far ones and one axis with another.
        pairs.sort_by_cached_key(|(pair, _)| (pair.iter().all(|&ahead| ahead == 0), hash_of(pair), pair.clone()));
        pairs.into_iter().map(|(_, way)| way).collect()
    }

    /// 1 for a member, and 0 for an idle device.
    pub fn membership(&self) -> Column {
        self.seats.iter().map(|seat| i32::from(seat.is_some())).collect()
    }

    pub fn ranks(&self) -> Column {
        self.seats.iter().map(|seat| seat.map_or(0, |(_, rank)| rank as i32)).collect()
    }

    /// For each device, `value` of the member that lies `ahead` of it along an axis, counting round the axis's end. An
    /// idle device has 0.
    pub fn column(&self, axis: usize, ahead: isize, value: impl Fn(Neighbour) -> i32) -> Column {
        let CommunicatorAxis { size, rank_stride, is_a_ring, digits, .. } = &self.axes[axis];
        let inverse = |digits: &Vec<usize>| (0..*size).sorted_by_key(|&position| digits[position]).collect_vec();
        let positions = digits.iter().map(inverse).collect_vec();
        let of_member = |(group, rank): (usize, usize)| {
            let own_digit = rank / rank_stride % size;
            let position = positions[group][own_digit] as isize + ahead;
            let digit = digits[group][position.rem_euclid(*size as isize) as usize];
            let [own, other] =
                [rank, rank - own_digit * rank_stride + digit * rank_stride].map(|it| self.groups[group][it]);
            let is_in_reach = *is_a_ring || (0..*size as isize).contains(&position);
            value(Neighbour { distance: other as i32 - own as i32, digit, is_in_reach })
        };
        self.seats.iter().map(|seat| seat.map_or(0, &of_member)).collect()
    }
}

/// `line of 4 x ring of 16`
impl fmt::Display for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |axis: &CommunicatorAxis| match axis.wire {
            Wire::Chip => format!("{} cores", axis.size),
            Wire::Dcn => format!("{} slices", axis.size),
            Wire::Links { .. } => format!("{} of {}", if axis.is_a_ring { "ring" } else { "line" }, axis.size),
        };
        write!(f, "{}", self.axes.iter().map(name).format(" x "))
    }
}
