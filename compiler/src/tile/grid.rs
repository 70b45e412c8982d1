//! The order in which the grid steps through the blocks.
//!
//! A block of results leaves once and is never read back. So the axes of every output must be the outermost of the
//! grid, and the axes along which a sum goes on from step to step the innermost.

use smallvec::SmallVec;

use super::space::SearchSpace;
use crate::graph::map::{Axis, Dims};
use crate::plan::{AxisSet, Tiling};

/// The step is counted in a signed scalar register.
const MOST_STEPS: usize = i32::MAX as usize - 1;

/// The order of the axes that those rules leave free. It decides which operand stays in VMEM while the other moves.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Order {
    Natural,
    Reversed,
}

impl SearchSpace<'_> {
    /// A tiling with its grid, and no loops or room yet.
    pub(super) fn lay_out_grid(&self, extents: &Dims, order: Order) -> Option<Tiling> {
        let sizes = &self.plan.sizes;
        let cut_axes = Axis::all(sizes.len()).filter(|&axis| extents[axis] < sizes[axis]);
        let cut: AxisSet = cut_axes.clone().collect();
        let cuts_too_much = (self.plan.is_single_step && !cut.is_empty()) || cut.meets(AxisSet::of(&self.plan.uncut));
        if cuts_too_much {
            return None;
        }
        let summed = self.summed_over_steps(cut)?;

        let mut grid: SmallVec<[(Axis, usize); 4]> =
            cut_axes.map(|axis| (axis, sizes[axis].div_ceil(extents[axis]))).collect();
        if order == Order::Reversed {
            grid.reverse();
        }
        let outputs_without = |axis: Axis| self.output_axes.iter().filter(|axes| !axes.contains(axis)).count();
        grid.sort_by_key(|&(axis, _)| (summed.contains(axis), outputs_without(axis)));
        let are_outermost = |axes: AxisSet| grid[..axes.len()].iter().all(|&(axis, _)| axes.contains(axis));
        let steps = grid.iter().fold(1usize, |steps, &(_, blocks)| steps.saturating_mul(blocks));
        if steps > MOST_STEPS || !self.output_axes.iter().all(|&axes| are_outermost(axes & cut)) {
            return None;
        }

        let sum_steps = grid.iter().filter(|&&(axis, _)| summed.contains(axis)).map(|&(_, blocks)| blocks).product();
        Some(Tiling { extents: extents.clone(), grid, sum_steps, ..Tiling::default() })
    }

    /// The cut axes along which sums go on. All such sums must go on along the same ones, and be added to at every step.
    fn summed_over_steps(&self, cut: AxisSet) -> Option<AxisSet> {
        let mut summed = AxisSet::default();
        for pass in &self.passes {
            for sum in pass.sums.iter().filter(|sum| sum.axes.meets(cut)) {
                let agrees = summed.is_empty() || summed == sum.axes & cut;
                if !agrees || !pass.axes.includes(cut) {
                    return None;
                }
                summed = sum.axes & cut;
            }
        }
        Some(summed)
    }
}
