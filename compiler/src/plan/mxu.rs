//! How a contraction is dealt out to the MXUs, and how much of it one iteration of its loop takes.
//!
//! The MXUs form split-K sets. The members of a set take different slices of the sum, and their results are added in
//! registers. Different sets take different columns or different rows. An iteration goes in *rounds*, in each of which
//! every MXU takes one tile of weights and streams its rows through it.

use smallvec::SmallVec;
use tpuc_isa::MxuInput;
use tpuc_tensor::{ElementType, Float8};

use super::{Contraction, Pass, Plan};
use crate::graph::map::{Axis, Dims};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MxuMapping {
    /// The extent of each of the kernel's axes that one iteration takes.
    pub unroll: Dims,
    pub tile: Tile,
    /// How many MXUs a set has.
    pub members: usize,
    /// Whether each sum is whole as soon as it is popped.
    pub is_one_go: bool,
    /// For each of the columns in an iteration, how many sets share its rows.
    pub row_splits: usize,
    /// The initiation interval, in cycles, over which the loop's pushes and pops are to be spread.
    pub interval: f64,
    /// The share of that which is kept for the results of the last round.
    pub tail_share: f64,
}

/// What one MXU takes at once: a tile of weights, and a group of rows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tile {
    /// Its extent along each of the kernel's axes.
    pub units: Dims,
    /// Where the depth is too short for the MXU, several steps along this summed axis lie one below the other.
    pub stacked: Option<Axis>,
    /// Where the columns fill half the MXU, two steps along this batch axis lie side by side. The rows of each go
    /// through the tile in turn, and the half of their results that comes from the other's weights is dropped.
    pub paired: Option<Axis>,
}

/// An axis of a contraction, measured in what the MXU takes at once.
#[derive(Clone, Copy)]
pub struct MxuAxis {
    pub axis: Axis,
    /// The elements in a unit.
    pub unit: usize,
    /// The units in a block.
    pub count: usize,
}

/// A contraction's axes by their part in a matrix product. Within each, the axis with the largest unit is last.
pub struct MxuAxes {
    /// N: the weights change along them, and the sum does not go on.
    pub columns: SmallVec<[MxuAxis; 4]>,
    /// K: the sum goes on along them.
    pub slices: SmallVec<[MxuAxis; 4]>,
    /// M: they stream past the weights.
    pub rows: SmallVec<[MxuAxis; 4]>,
}

impl MxuAxes {
    pub fn of(plan: &Plan, pass: &Pass, contraction: &Contraction, extents: &[usize], tile: &Tile) -> MxuAxes {
        let mut axes = MxuAxes { columns: SmallVec::new(), slices: SmallVec::new(), rows: SmallVec::new() };
        for &axis in &pass.axes {
            let unit = tile.units[axis];
            let measured = MxuAxis { axis, unit, count: extents[axis].div_ceil(unit) };
            let is_summed = contraction.summed.contains(&axis);
            let moves_weights = plan.blocks[contraction.weights].uses(axis);
            if is_summed {
                axes.slices.push(measured);
            }
            if !moves_weights {
                axes.rows.push(measured);
            }
            if moves_weights && !is_summed {
                axes.columns.push(measured);
            }
        }
        for part in [&mut axes.columns, &mut axes.slices, &mut axes.rows] {
            part.sort_by_key(|axis| axis.unit);
        }
        axes
    }
}

/// The units of a block along all of some axes.
pub fn unit_count(axes: &[MxuAxis]) -> usize {
    axes.iter().fold(1, |product, axis| product.saturating_mul(axis.count))
}

/// The format in which the MXU takes an operand of this type.
pub fn mxu_input(ty: ElementType) -> MxuInput {
    match ty {
        ElementType::S8 => MxuInput::S8,
        ElementType::U8 => MxuInput::U8,
        ElementType::F8(Float8::E5M2) => MxuInput::E5M2,
        ElementType::F8(_) => MxuInput::E4M3Fn,
        ElementType::Pred
        | ElementType::C64
        | ElementType::S4
        | ElementType::U4
        | ElementType::S16
        | ElementType::S32
        | ElementType::S64
        | ElementType::U16
        | ElementType::U32
        | ElementType::U64
        | ElementType::F16
        | ElementType::Bf16
        | ElementType::F32 => MxuInput::Bf16,
    }
}
