//! A network is one pass, which takes its axis whole. Any other axis may lie on the sublanes.

use itertools::Itertools;

use super::{Orientation, Planner};
use crate::graph::Network;
use crate::graph::formula::Formula;
use crate::graph::map::Axis;
use crate::nest::Access;
use crate::plan::{Block, Job, Packing, Source, Work};

impl Planner<'_> {
    pub(super) fn add_network(
        &mut self,
        formula: Formula,
        inputs: &[Source],
        axes: &[Axis],
        network: &Network,
        stores: &[Access],
    ) {
        let axis = axes[network.axis];
        let length = self.plan.sizes[axis];
        self.plan.uncut.push(axis);
        let others = axes.iter().copied().filter(|&other| other != axis).collect_vec();
        let orientation =
            Orientation::with_lane(axes.last().copied(), &others).filling_sublanes(&others, &self.plan.sizes);
        let inputs = self.oriented(inputs, orientation.lane);

        let scratch = |ty| Block::scratch(ty, axes, orientation.lane, orientation.row, Packing::Wide);
        self.write(stores, orientation, scratch, |outputs| {
            let work = Work::Network { formula, inputs, network: network.formula.clone(), axis, length, outputs };
            orientation.pass(axes, Job::Vector(vec![work]))
        });
    }
}
