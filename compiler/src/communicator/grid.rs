//! Finds the axes of replica groups on a slice.

use itertools::Itertools;
use tpuc_isa::{Chip, Topology};

use super::{Column, CommunicatorAxis, SLICE_AXES, Wire};

/// A device's chip, and then its place on that chip.
type Seat = [u32; SLICE_AXES];
const ON_CHIP: usize = 4;
const SLOWEST_FIRST: [usize; SLICE_AXES] = [Topology::SLICES, 0, 1, 2, ON_CHIP];

fn seat_of(device: u32, topology: &Topology) -> Seat {
    let [x, y, z, slice] = topology.chip_of_device(device);
    [x, y, z, slice, device % topology.devices_per_chip()]
}

/// The axes that all the groups have, if each is a box and its ranks count along them.
pub fn box_axes(groups: &[Vec<u32>], topology: &Topology) -> Option<Vec<CommunicatorAxis>> {
    let mut each = groups.iter().map(|group| axes_of_group(group, topology));
    let mut axes = each.next()??;
    for others in each {
        let others = others.filter(|others| others.len() == axes.len())?;
        for (axis, other) in axes.iter_mut().zip(others) {
            if (axis.size, axis.rank_stride, axis.wire) != (other.size, other.rank_stride, other.wire) {
                return None;
            }
            axis.is_a_ring &= other.is_a_ring;
            axis.crosses = std::array::from_fn(|along| axis.crosses[along] || other.crosses[along]);
            axis.digits.extend(other.digits);
        }
    }
    Some(axes)
}

fn axes_of_group(group: &[u32], topology: &Topology) -> Option<Vec<CommunicatorAxis>> {
    let seats = group.iter().map(|&device| seat_of(device, topology)).collect_vec();
    let mut axes = Vec::new();
    for axis in SLOWEST_FIRST {
        let places = seats.iter().map(|seat| seat[axis]).sorted().dedup().collect_vec();
        let Some(rank_stride) = seats.iter().position(|seat| seat[axis] != seats[0][axis]) else { continue };
        let size = places.len();
        let place_of_digit = |digit: usize| seats.get(digit * rank_stride).map(|seat| seat[axis]);
        let counts_along_it =
            (0..seats.len()).all(|rank| place_of_digit(rank / rank_stride % size) == Some(seats[rank][axis]));
        if !counts_along_it {
            return None;
        }
        let digits = vec![(0..size).sorted_by_key(|&digit| place_of_digit(digit)).collect()];
        let (wire, is_a_ring) = wiring(axis, &places, topology);
        let crosses = std::array::from_fn(|other| other == axis);
        axes.push(CommunicatorAxis { size, rank_stride, wire, crosses, is_a_ring, digits });
    }
    let mut by_stride = axes.iter().sorted_by_key(|axis| axis.rank_stride);
    let members = by_stride.try_fold(1, |inner, axis| (inner == axis.rank_stride).then_some(inner * axis.size));
    (members == Some(group.len())).then_some(axes)
}

/// What joins the members at these places along an axis of the slice, and whether they make a ring.
fn wiring(axis: usize, places: &[u32], topology: &Topology) -> (Wire, bool) {
    match axis {
        ON_CHIP => (Wire::Chip, true),
        Topology::SLICES => (Wire::Dcn, true),
        _ => {
            let hops = places.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(1);
            let round_the_end = topology.sides[axis] - places[places.len() - 1] + places[0];
            // Round the end of a twisted axis lies another line of chips.
            let is_twisted =
                topology.is_twisted && topology.sides[..3].iter().all(|&side| side >= topology.sides[axis]);
            (Wire::Links { hops: hops as usize }, topology.wraps[axis] && !is_twisted && round_the_end <= hops)
        }
    }
}

/// One axis through all of each group's members, in snake order: every other row is taken backwards.
pub fn winding_axis(groups: &[Vec<u32>], topology: &Topology) -> CommunicatorAxis {
    let path =
        |group: &Vec<u32>| (0..group.len()).sorted_by_key(|&rank| along_the_path(group[rank], topology)).collect_vec();
    let digits = groups.iter().map(path).collect_vec();
    let (mut hops, mut round_the_end, mut spans_slices) = (1, 0, false);
    for (group, path) in groups.iter().zip(&digits) {
        let chips = path.iter().map(|&rank| topology.chip_of_device(group[rank])).collect_vec();
        hops = chips.windows(2).map(|pair| distance(pair[0], pair[1], topology)).fold(hops, usize::max);
        round_the_end = round_the_end.max(distance(chips[chips.len() - 1], chips[0], topology));
        spans_slices |= !chips.iter().map(|chip| chip[Topology::SLICES]).all_equal();
    }
    let (size, wire) = (groups[0].len(), if spans_slices { Wire::Dcn } else { Wire::Links { hops } });
    CommunicatorAxis {
        size,
        rank_stride: 1,
        wire,
        crosses: [true; SLICE_AXES],
        is_a_ring: size > 2 && round_the_end <= hops,
        digits,
    }
}

fn along_the_path(device: u32, topology: &Topology) -> Seat {
    let [x, y, z, slice, core] = seat_of(device, topology);
    let turned =
        |place: u32, axis: usize, outer: u32| if outer % 2 == 1 { topology.sides[axis] - 1 - place } else { place };
    let row = turned(y, 1, z);
    [slice, z, row, turned(x, 0, z * topology.sides[1] + row), core]
}

fn distance(from: Chip, to: Chip, topology: &Topology) -> usize {
    (0..3).map(|axis| hops_along(axis, from, to, topology)).sum()
}

fn hops_along(axis: usize, from: Chip, to: Chip, topology: &Topology) -> usize {
    let straight = from[axis].abs_diff(to[axis]);
    let round_the_end = (topology.wraps[axis] && !topology.is_twisted).then(|| topology.sides[axis] - straight);
    straight.min(round_the_end.unwrap_or(straight)) as usize
}

/// For each axis of the slice, the longest way along it from a device to its target, if any goes along it.
pub fn longest_wires(targets: &Column, topology: &Topology) -> [Option<Wire>; SLICE_AXES] {
    let pairs = (0..).zip(targets.values()).filter_map(|(device, &target)| Some([device, u32::try_from(target).ok()?]));
    let pairs = pairs.collect_vec();
    std::array::from_fn(|axis| {
        let apart = pairs.iter().filter(|pair| seat_of(pair[0], topology)[axis] != seat_of(pair[1], topology)[axis]);
        let wire = |&[from, to]: &[u32; 2]| match axis {
            ON_CHIP => Wire::Chip,
            Topology::SLICES => Wire::Dcn,
            _ => Wire::Links {
                hops: hops_along(axis, topology.chip_of_device(from), topology.chip_of_device(to), topology),
            },
        };
        apart.map(wire).max()
    })
}
