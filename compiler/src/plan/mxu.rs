//! How a contraction is dealt out to the MXUs.

use crate::graph::map::{Axis, Dims};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MxuMapping {
    /// The extent of each of the kernel's axes that one iteration takes.
    pub unroll: Dims,
    pub tile: Tile,
    pub members: usize,
    /// Whether each sum is whole as soon as it is popped.
    pub is_one_go: bool,
    /// For each of the columns in an iteration, how many mxu share its rows.
    pub row_splits: usize,
    pub interval: f64,
    /// The share of an iteration that the results of its last round need.
    pub tail_share: f64,
    pub cycles: f64,
    pub bundles: f64,
}

/// What one MXU takes at once: a tile of weights, and a group of rows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tile {
    /// Its extent along each of the kernel's axes.
    pub units: Dims,
    /// Where the depth is too short for the MXU, several steps along this summed axis lie one below the other.
    pub stacked: Option<Axis>,
}
