//! Which shapes a target's slices can have, and which of them suit a number of devices.

use super::{Slice, SliceError, joined};
use crate::Target;

const MOST_SLICES: u32 = 1024;
const MOST_CORES: u32 = 1 << 17;
const SHAPES_SHOWN: usize = 6;
/// The short side of a twisted torus is a multiple of this.
const TWIST_UNIT: u32 = 4;

/// The shapes of the fewest chips that have so many devices in each slice, squarest first.
fn smallest(target: &Target, devices: u32, slices: u32) -> Vec<Vec<u32>> {
    let chips = devices.div_ceil(slices.max(1)).div_ceil(target.devices_per_chip()).max(1);
    let mut found = (chips..=target.pod_chips).map(|chips| with_chips(target, chips));
    found.find(|shapes| !shapes.is_empty()).unwrap_or_default()
}

/// Each has its longest side last. Those that wrap round come first, and then the squarer.
fn with_chips(target: &Target, chips: u32) -> Vec<Vec<u32>> {
    let mut shapes = vec![vec![chips]];
    for _ in 1..target.torus_dimensions {
        shapes = shapes.iter().flat_map(|shape| with_last_side_split(shape)).collect();
    }
    shapes.retain(|shape| shape.is_sorted() && shape.iter().all(|&side| side <= target.pod_side));
    let is_cubes = |shape: &[u32]| target.wrap_in_cubes == 1 && shape.iter().all(|&side| can_wrap(target, side));
    shapes.sort_by_key(|shape| (!is_cubes(shape), shape.iter().sum::<u32>()));
    // A side of 1 is written last, as in 2x2x1.
    shapes.iter_mut().for_each(|shape| shape.sort_by_key(|&side| side == 1));
    shapes
}

fn with_last_side_split(shape: &[u32]) -> Vec<Vec<u32>> {
    let (&last, others) = shape.split_last().expect("a shape has a side");
    let factors = (1..=last.isqrt()).filter(|&factor| last.is_multiple_of(factor));
    factors.map(|factor| [others, &[factor, last / factor]].concat()).collect()
}

pub fn can_wrap(target: &Target, side: u32) -> bool {
    side > 1 && side.checked_rem(target.wrap_chips) == Some(0)
}

/// The shape for a slice that has been given none.
pub fn squarest(target: &Target, devices: u32, slice: &Slice) -> Result<Vec<u32>, SliceError> {
    let shapes = smallest(target, devices, slice.count);
    let chosen = shapes.iter().find(|shape| slice.is_twisted && can_twist(shape)).or(shapes.first());
    chosen.cloned().ok_or_else(|| SliceError(format!("the program is too large: {}", advice(target, devices, slice))))
}

/// The chips along x, y and z.
pub fn sides(target: &Target, slice: &Slice, devices: u32) -> Result<[u32; 3], SliceError> {
    let refuse = |problem: String| Err(SliceError(format!("{problem}; {}", advice(target, devices, slice))));
    let (shape, name, chip) = (&slice.shape, slice.shape_name(), target.name.escape_debug());
    if !(1..=MOST_SLICES).contains(&slice.count) {
        return Err(SliceError(format!("there can be 1 to {MOST_SLICES} slices, not {}", slice.count)));
    }
    let axes = target.torus_dimensions as usize;
    if shape.is_empty() || shape.len() > 3 || shape.contains(&0) || shape.iter().skip(axes).any(|&side| side > 1) {
        return refuse(format!("{chip} has no slice {name}, as its slices have {axes} axes"));
    }
    let chips = Slice::of_shape(shape).chips();
    if chips > target.pod_chips || shape.iter().any(|&side| side > target.pod_side) {
        let limits = format!("at most {} chips, and {} along an axis", target.pod_chips, target.pod_side);
        return refuse(format!("the slice {name} is too large for {chip}, whose slices have {limits}"));
    }
    if slice.chips().saturating_mul(target.cores_per_chip) > MOST_CORES {
        return Err(SliceError(format!("{slice} are too large: the limit is {MOST_CORES} cores in all")));
    }
    let needed = smallest(target, devices, slice.count).first().map(|shape| Slice::of_shape(shape).chips());
    let present = slice.chips() * target.devices_per_chip();
    // Devices are numbered through one slice after another, so none but the last could be short of them.
    if needed != Some(chips) || devices == 0 || (slice.count > 1 && devices != present) {
        return refuse(format!("the program has {}, and {slice} on {chip} has {present}", counted(devices)));
    }
    if slice.is_twisted && !(can_twist(shape) && shape.iter().all(|&side| can_wrap(target, side))) {
        let shapes = "n x n x 2n and n x 2n x 2n that wrap round, with n a multiple of 4, such as 4x4x8 and 4x8x8";
        return Err(SliceError(format!("the slice {name} of {chip} cannot be twisted; those that can are {shapes}")));
    }
    Ok(std::array::from_fn(|axis| shape.get(axis).copied().unwrap_or(1)))
}

fn can_twist(shape: &[u32]) -> bool {
    let short = shape.iter().copied().min().unwrap_or(0);
    let is_short_or_double = |&side: &u32| side == short || side == 2 * short;
    shape.len() == 3
        && short.is_multiple_of(TWIST_UNIT)
        && shape.iter().all(is_short_or_double)
        && shape.contains(&(2 * short))
}

/// The shapes that would do.
fn advice(target: &Target, devices: u32, slice: &Slice) -> String {
    let shapes: Vec<String> =
        smallest(target, devices, slice.count).iter().take(SHAPES_SHOWN).map(|shape| joined(shape, "x")).collect();
    if shapes.is_empty() {
        let most = target.pod_chips * target.devices_per_chip();
        return format!("a slice has at most {most} devices, so {devices} need {} slices", devices.div_ceil(most));
    }
    if !devices.is_multiple_of(slice.count.max(1)) {
        return format!("{} cannot be divided evenly among {} slices", counted(devices), slice.count);
    }
    format!("for {}, the shape can be {}", counted(devices), shapes.join(" or "))
}

fn counted(devices: u32) -> String {
    format!("{devices} device{}", if devices == 1 { "" } else { "s" })
}
