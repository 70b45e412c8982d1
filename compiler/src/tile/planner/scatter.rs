//! A scatter is three passes: fill a block with the array, change its rows one after another, and copy it out.
//!
//! The block holds all the rows, so only the columns and the updates can be cut. Along the updates it builds up from step to
//! step of the grid, as a sum does.

use itertools::Itertools;

use super::{Orientation, Planner};
use crate::graph::formula::{Formula, Term};
use crate::graph::map::Axis;
use crate::nest::Access;
use crate::plan::{Block, BlockId, Job, Packing, Scatter, Source, Work};

impl Planner<'_> {
    pub(super) fn add_scatter(
        &mut self,
        formula: &Formula,
        inputs: &[Source],
        axes: &[Axis],
        (combine, rows): (&Formula, BlockId),
        store: &Access,
    ) {
        let &[along, updates, columns] = axes else { unreachable!("a scatter has three axes") };
        self.plan.uncut.push(along);
        let inputs = self.oriented(inputs, Some(columns));
        let (array_axes, whole) = ([along, columns], Orientation { lane: Some(columns), row: Some(along) });
        let scratch = |ty| Block::scratch(ty, &array_axes, whole.lane, whole.row, Packing::Wide);
        let ty = self.buffers[store.array].ty;
        let target = self.plan.blocks.push(scratch(ty));

        let (array, array_inputs) = part_of(formula, &formula.outputs[..1], &inputs);
        let fill = Work::Map { formula: array, inputs: array_inputs, outputs: vec![target] };
        self.passes.add(whole.pass(&array_axes, Job::Vector(vec![fill])), &self.plan);

        let (formula, inputs) = part_of(formula, &formula.outputs[1..], &inputs);
        let scatter = Scatter { formula, inputs, combine: combine.clone(), rows, updates, target, along };
        let by_rows = Orientation { row: None, ..whole };
        self.passes.add(by_rows.pass(&[columns, updates], Job::Vector(vec![Work::Scatter(scatter)])), &self.plan);

        self.write(std::slice::from_ref(store), whole, scratch, |outputs| {
            let copy = Work::Map { formula: Formula::copy([ty]), inputs: vec![Source::Block(target)], outputs };
            whole.pass(&array_axes, Job::Vector(vec![copy]))
        });
    }
}

/// Some outputs of a formula, with only the inputs that they read.
fn part_of(formula: &Formula, outputs: &[usize], inputs: &[Source]) -> (Formula, Vec<Source>) {
    let mut part = formula.part(outputs);
    let read = part.input_numbers().sorted().dedup().collect_vec();
    for (_, term) in &mut part.terms {
        if let Term::Input(input) = term {
            *input = read.partition_point(|other| other < input);
        }
    }
    (part, read.into_iter().map(|input| inputs[input]).collect())
}
