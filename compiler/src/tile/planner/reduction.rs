//! A reduction is three works: clear the partial results, accumulate whole vregs, and finish within a vreg.
//!
//! Accumulating combines vregs word by word, so it may go on over steps of the grid, and needs no XLU. A reduced axis
//! that lies on the sublanes or the lanes is left to the finish, which runs once for each result. The finish also clears
//! them again, so the first of the three runs only in the first step.

use std::sync::Arc;

use itertools::Itertools;

use super::{Orientation, Planner};
use crate::graph::formula::{Formula, Reducer, Term};
use crate::graph::map::{Axes, Axis};
use crate::nest::Access;
use crate::plan::{Block, Job, Packing, Role, Source, Work};

impl Planner<'_> {
    pub(super) fn add_reduction(
        &mut self,
        formula: Formula,
        inputs: &[Source],
        axes: &[Axis],
        (reducer, reduced): (&Arc<Reducer>, Axes),
        stores: &[Access],
    ) {
        let natural = Orientation::with_lane(axes.last().copied(), axes).filling_sublanes(axes, &self.plan.sizes);
        let orientation = self.without_lanes(inputs, axes).unwrap_or(natural);
        let inputs = self.oriented(inputs, orientation.lane);
        let kept: Axes = axes.iter().copied().filter(|axis| !reduced.contains(axis)).collect();
        let [lane, row] = [orientation.lane, orientation.row].map(|axis| axis.filter(|axis| kept.contains(axis)));
        let across_sublanes = row != orientation.row || self.plan.folds(axes, orientation.lane);
        let (after, role) =
            (Orientation { lane, row }, if across_sublanes { Role::PartialSublanes } else { Role::Data });
        let scratch = |ty| Block::scratch(ty, &kept, lane, row, Packing::Wide);
        let types = stores.iter().map(|store| self.buffers[store.array].ty).collect_vec();
        let partials = types.iter().map(|&ty| self.plan.blocks.push(Block { role, ..scratch(ty) })).collect_vec();

        let terms = types.iter().zip(&reducer.identity).map(|(&ty, &bits)| (ty, Term::Constant(bits))).collect();
        let identity = Formula { terms, outputs: (0..types.len()).collect() };
        let clearing = Work::Map { formula: identity, inputs: Vec::new(), outputs: partials.clone() };
        self.passes.add_clearing(after.pass(&kept, Job::Vector(vec![clearing])), &self.plan);
        let accumulate =
            Work::Accumulate { formula, inputs, reducer: reducer.clone(), axes: reduced, partials: partials.clone() };
        self.passes.add(orientation.pass(axes, Job::Vector(vec![accumulate])), &self.plan);
        self.write(stores, after, scratch, |outputs| {
            let across_lanes = lane != orientation.lane;
            after.pass(
                &kept,
                Job::Vector(vec![Work::Finish { reducer: reducer.clone(), partials, across_lanes, outputs }]),
            )
        });
    }
}
