//! How a vector loop walks over its pass's axes. The cost model and the lowering both follow this.

use tpuc_isa::SUBLANES;

use super::{Pass, Plan};
use crate::graph::map::{Axes, Axis, Dims};

/// A loop is unrolled to about so many cycles, which leaves the scalar slots time for its addresses.
const BODY_CYCLES: f64 = 28.0;
const MOST_VREGS: usize = 32;

/// What does not depend on the block sizes.
pub struct Walk {
    /// Innermost last.
    pub axes: Axes,
    /// Along each of the kernel's axes, the elements in a vreg or in a group of packed ones.
    pub units: Dims,
    pub reduced: Axes,
    /// The axis, if any, that an iteration takes whole.
    pub short_axis: Option<Axis>,
    /// How many groups an iteration should take.
    budget: usize,
}

impl Walk {
    pub fn of(plan: &Plan, pass: &Pass, cycles_per_vreg: f64) -> Walk {
        let (row_group, lane_group, short_axis) = (plan.row_group(pass), plan.lane_group(pass), plan.short_axis(pass));
        let mut units = Dims::from_elem(1, plan.sizes.len());
        for (axis, unit) in [(pass.row, row_group), (pass.lane, lane_group)] {
            if let Some(axis) = axis {
                units[axis] = unit;
            }
        }
        let reduced: Axes = pass.reductions().iter().flat_map(|(axes, _)| axes.iter().copied()).collect();
        // Reduced axes go inside, so that their values meet in registers.
        let mut axes = pass.axes.clone();
        axes.sort_by_key(|&axis| (Some(axis) == short_axis, reduced.contains(&axis), units[axis]));

        let vregs = ((BODY_CYCLES / cycles_per_vreg).ceil() as usize).min(MOST_VREGS);
        let vregs_in_a_group = row_group / SUBLANES * (lane_group / plan.lane_span(pass));
        Walk { axes, units, reduced, short_axis, budget: vregs.div_ceil(vregs_in_a_group) }
    }

    /// The elements that an iteration takes along each of the kernel's axes.
    pub fn unroll(&self, extents: &[usize]) -> Dims {
        let (mut unroll, mut budget) = (Dims::from_elem(1, extents.len()), self.budget);
        for &axis in self.axes.iter().rev() {
            // The count must divide the axis, so it may go half over the budget.
            let available = extents[axis].div_ceil(self.units[axis]);
            let most = if Some(axis) == self.short_axis { available } else { (budget + budget / 2).min(available) };
            let count = (1..=most).rfind(|&count| available.is_multiple_of(count)).unwrap_or(1);
            unroll[axis] = count * self.units[axis];
            budget = (budget / count).max(1);
        }
        unroll
    }

    /// Takes less in each iteration, until the loop has `least_trips` or can take no less.
    pub fn shorten_iterations(&mut self, extents: &[usize], least_trips: usize) {
        while self.budget > 1 && self.trips(extents) < least_trips as f64 {
            self.budget /= 2;
        }
    }

    pub fn trips(&self, extents: &[usize]) -> f64 {
        let unroll = self.unroll(extents);
        self.axes.iter().map(|&axis| extents[axis].div_ceil(unroll[axis]) as f64).product()
    }
}
