//! Which axes a pass has on its lanes and on its sublanes.
//!
//! Changing the lanes takes a transposition. The sublanes are nearly free to choose, since loads and stores have a
//! stride, but for one thing: a packed block can be written only with its packed axis there.

use tpuc_isa::SUBLANES;

use crate::graph::map::Axis;
use crate::plan::{Block, Job, Pass};

/// Another axis takes the sublanes only if it fills so many times more of them. Packed operands then cost a shift for
/// each vreg, and neighbouring passes may no longer join.
const LEAST_GAIN: f64 = 1.5;

#[derive(Clone, Copy, PartialEq)]
pub struct Orientation {
    pub lane: Option<Axis>,
    pub row: Option<Axis>,
}

impl Orientation {
    /// With the last other axis on the sublanes.
    pub fn with_lane(lane: Option<Axis>, axes: &[Axis]) -> Orientation {
        Orientation { lane, row: axes.iter().copied().rfind(|&axis| Some(axis) != lane) }
    }

    /// The one in which a block's vregs lie in one piece.
    pub fn of(block: &Block) -> Orientation {
        let last_row = block.dims.iter().rfind(|dim| !dim.is_lanes()).and_then(|dim| dim.index.as_axis());
        Orientation { lane: block.lane, row: block.packed_axis().or(last_row) }
    }

    /// With another of `axes` on the sublanes, if the present one would leave most of them empty.
    pub fn filling_sublanes(self, axes: &[Axis], sizes: &[usize]) -> Orientation {
        let fullness = |axis: Axis| sizes[axis] as f64 / sizes[axis].next_multiple_of(SUBLANES) as f64;
        let others = axes.iter().copied().filter(|&axis| Some(axis) != self.lane);
        let fullest = others.max_by(|&a, &b| fullness(a).total_cmp(&fullness(b)));
        match (self.row, fullest) {
            (Some(row), Some(fullest)) if fullness(fullest) >= LEAST_GAIN * fullness(row) => {
                Orientation { row: Some(fullest), ..self }
            }
            _ => self,
        }
    }

    /// Whether a pass in this orientation can write a block.
    pub fn suits(self, block: &Block) -> bool {
        self.lane == block.lane && block.packed_axis().is_none_or(|axis| Some(axis) == self.row)
    }

    pub fn pass(self, axes: &[Axis], job: Job) -> Pass {
        Pass { axes: axes.into(), lane: self.lane, row: self.row, job }
    }
}
