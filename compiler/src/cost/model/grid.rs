//! The order in which the grid steps through the blocks.

use smallvec::SmallVec;

use super::{AxisSet, Model, set};
use crate::graph::map::{Axis, Dims};
use crate::plan::{Direction, Tiling};

impl Model<'_> {
    pub(super) fn order(&self, extents: &Dims, reversed: bool) -> Option<Tiling> {
        let sizes = &self.plan.sizes;
        let tiled = set(Axis::all(sizes.len()).filter(|&axis| extents[axis] < sizes[axis]));
        let continued = || {
            self.passes
                .iter()
                .flat_map(|pass| pass.reductions.iter().map(|sum| (pass.axes, sum.0 & tiled)))
                .filter(|sum| sum.1 != 0)
        };
        let summed = continued().fold(0, |summed, sum| summed | sum.1);
        if continued().any(|(axes, sum)| sum != summed || axes & tiled != tiled)
            || (self.plan.is_single_step && tiled != 0)
            || set(self.plan.uncut.iter().copied()) & tiled != 0
        {
            return None;
        }
        let outputs = || {
            self.plan
                .windows
                .iter()
                .zip(&self.window_axes)
                .filter(|(window, _)| window.direction == Direction::Out)
                .map(|(_, axes)| axes & tiled)
        };
        let mut grid: SmallVec<[(Axis, usize); 4]> = Axis::all(sizes.len())
            .filter(|axis| tiled >> axis.index() & 1 == 1)
            .map(|axis| (axis, sizes[axis].div_ceil(extents[axis])))
            .collect();
        if reversed {
            grid.reverse();
        }
        grid.sort_by_key(|&(axis, _)| {
            (summed >> axis.index() & 1, outputs().filter(|axes| axes >> axis.index() & 1 == 0).count())
        });
        let is_prefix = |axes: AxisSet| axes == set(grid.iter().take(axes.count_ones() as usize).map(|axis| axis.0));
        let steps = grid
            .iter()
            .try_fold(1usize, |steps, axis| steps.checked_mul(axis.1))
            .filter(|&steps| steps < i32::MAX as usize);
        let sum_steps =
            steps.map(|_| grid.iter().filter(|axis| summed >> axis.0.index() & 1 == 1).map(|axis| axis.1).product())?;
        outputs().all(is_prefix).then(|| Tiling {
            extents: extents.clone(),
            covered: vec![extents.clone(); self.passes.len()],
            grid,
            sum_steps,
            ..Tiling::default()
        })
    }
}
