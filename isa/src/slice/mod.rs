//! Slices: boxes of chips that run one program together. `spec/pod.md` has their rules.

mod shapes;
mod topology;

use std::fmt;
use std::str::FromStr;

pub use topology::{Chip, Topology};

use crate::Target;

const AXIS_NAMES: [&str; 3] = ["x", "y", "z"];

/// A slice that is misspelled, cannot exist, or does not suit a program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SliceError(String);

/// A box of chips, or several that DCN joins. It parses from a shape such as `4x4x8`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Slice {
    /// The chips along x, y and z. An axis that is left out has one.
    pub shape: Vec<u32>,
    pub is_twisted: bool,
    /// In the first slice, if there are several.
    pub broken_links: Vec<BrokenLink>,
    /// How many slices of this shape there are.
    pub count: u32,
}

/// The link that leaves a chip in the positive direction of an axis. It parses from text such as `0,2,1:x`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BrokenLink {
    pub(crate) chip: Vec<u32>,
    pub(crate) axis: usize,
}

/// The cores that a program runs on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub slice: Slice,
    /// The slice's first so many devices take part.
    pub devices: u32,
    /// The axes along which every chip takes the same path through the program, and sends to the same chips as seen
    /// from itself. Axis 3 runs over the slices. A timing-only run simulates one chip for all those along them.
    pub alike_along: Vec<usize>,
    /// A bound on the cycles of the *stray* transfers: those that break that symmetry.
    pub stray_cycles: u64,
}

impl Slice {
    pub(crate) fn of_shape(shape: &[u32]) -> Slice {
        Slice { shape: shape.to_vec(), is_twisted: false, broken_links: Vec::new(), count: 1 }
    }

    /// In all the slices together.
    pub(crate) fn chips(&self) -> u32 {
        self.shape.iter().fold(self.count, |chips, &side| chips.saturating_mul(side))
    }

    pub(crate) fn shape_name(&self) -> String {
        joined(&self.shape, "x")
    }
}

impl Pod {
    /// For a program of so many devices. Without a slice, it takes the smallest and squarest that has them.
    pub fn new(target: &Target, slice: Option<&Slice>, devices: u32) -> Result<Pod, SliceError> {
        let slice = match slice {
            Some(slice) if !slice.shape.is_empty() => slice.clone(),
            Some(slice) => Slice { shape: shapes::squarest(target, devices, slice)?, ..slice.clone() },
            None => Slice::of_shape(&shapes::squarest(target, devices, &Slice::default())?),
        };
        let pod = Pod { slice, devices, alike_along: Vec::new(), stray_cycles: 0 };
        pod.topology(target).map(|_| pod)
    }

    /// Checks that the slice can exist and suits the devices, and works out how its chips are linked.
    pub fn topology(&self, target: &Target) -> Result<Topology, SliceError> {
        let sides = shapes::sides(target, &self.slice, self.devices)?;
        let topology = Topology::new(target, &self.slice, sides, self.devices)?;
        match self.alike_along.iter().find(|&&axis| !topology.is_symmetric_along(axis)) {
            Some(axis) => Err(SliceError(format!("the chips of this slice are not alike along axis {axis}"))),
            None => Ok(topology),
        }
    }
}

/// One slice, whose shape is the smallest and squarest that has a program's devices.
impl Default for Slice {
    fn default() -> Slice {
        Slice::of_shape(&[])
    }
}

impl FromStr for Slice {
    type Err = SliceError;

    fn from_str(text: &str) -> Result<Slice, SliceError> {
        let shape = numbers(text, &['x', 'X']).filter(|shape| !shape.contains(&0));
        let shape = shape.ok_or_else(|| misspelled(text, "the shape of a slice, such as 4x4 or 4x4x8"))?;
        Ok(Slice::of_shape(&shape))
    }
}

impl FromStr for BrokenLink {
    type Err = SliceError;

    fn from_str(text: &str) -> Result<BrokenLink, SliceError> {
        let parsed = text.split_once(':').and_then(|(chip, axis)| {
            let axis = AXIS_NAMES.iter().position(|name| name.eq_ignore_ascii_case(axis.trim()))?;
            Some(BrokenLink { chip: numbers(chip, &[','])?, axis })
        });
        parsed.ok_or_else(|| misspelled(text, "a chip and an axis, such as 0,2,1:x"))
    }
}

/// `2 slices of 4x4x8, twisted`
impl fmt::Display for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.count != 1 {
            write!(f, "{} slices of ", self.count)?;
        }
        write!(f, "{}{}", self.shape_name(), if self.is_twisted { ", twisted" } else { "" })?;
        self.broken_links.iter().try_for_each(|link| write!(f, ", without {link}"))
    }
}

impl fmt::Display for BrokenLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", joined(&self.chip, ","), AXIS_NAMES.get(self.axis).unwrap_or(&"?"))
    }
}

/// One for each of at most three axes.
fn numbers(text: &str, separators: &[char]) -> Option<Vec<u32>> {
    let numbers: Option<Vec<u32>> = text.split(separators).map(|number| number.trim().parse().ok()).collect();
    numbers.filter(|numbers| numbers.len() <= AXIS_NAMES.len())
}

fn joined(numbers: &[u32], separator: &str) -> String {
    numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(separator)
}

fn misspelled(text: &str, expected: &str) -> SliceError {
    let shown: String = text.chars().take(40).collect();
    SliceError(format!("expected {expected}, but found {shown:?}"))
}
