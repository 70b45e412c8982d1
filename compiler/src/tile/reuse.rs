//! Keeps a value in VMEM where a later pass of the same kernel would compute it again.
//!
//! Fusion repeats work rather than send a value through HBM. Once both users are in one kernel, a block is cheaper.

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashSet;
use tpuc_tensor::ElementType;

use crate::graph::fold::rounding;
use crate::graph::formula::{Formula, Term};
use crate::graph::map::Axis;
use crate::plan::{Block, BlockId, Job, Packing, Pass, Plan, Source, Work};

/// In vector ALU operations. Less than this is not worth a store and a load.
const LEAST_SAVING: usize = 3;

/// The lanes, the rows and the set of axes of a pass.
type Space = (Option<Axis>, Option<Axis>, Vec<Axis>);

/// Numbers values across passes. An input is numbered by its source, and an operand is a value's number.
#[derive(Default)]
struct Values {
    /// With the first pass that computes each.
    terms: IndexMap<(Space, ElementType, Term), usize>,
    sources: IndexMap<Source, ()>,
    blocks: IndexMap<usize, BlockId>,
    /// The bf16 values that are still as precise as an f32.
    with_excess: FxHashSet<usize>,
}

pub fn reuse_values(plan: &mut Plan) {
    let mut values = Values::default();
    for index in 0..plan.passes.len() {
        let Pass { axes, lane, row, .. } = plan.passes[index].clone();
        let space = (lane, row, axes.iter().copied().sorted().collect());
        let mut works = plan.passes[index].works().to_vec();
        for work in &mut works {
            let (Work::Map { formula, inputs, .. } | Work::Accumulate { formula, inputs, .. }) = work else { continue };
            let outputs = values.number(formula, inputs, &space, index);
            let mut kept = |value: usize| {
                let (&(_, ty, _), &first) = values.terms.get_index(value).filter(|term| *term.1 != index)?;
                // A store would round it for the later pass alone.
                if values.with_excess.contains(&value) {
                    return None;
                }
                let (formula, inputs) = values.extract(&[value], &mut |_| None);
                // Work that rides on a contraction can store its result in place of the sums.
                let is_sums =
                    |pass: &Pass| matches!(&pass.job, Job::Contract(it) if inputs == [Source::Block(it.sums)]);
                let least = if plan.passes.iter().any(is_sums) { 1 } else { LEAST_SAVING };
                if ty == ElementType::Pred || formula.cost() < least {
                    return None;
                }
                Some(values.blocks.get(&value).copied().unwrap_or_else(|| {
                    let block = plan.blocks.push(Block::scratch(ty, &axes, lane, row, Packing::Wide));
                    keep(&mut plan.passes[first], Work::Map { formula, inputs, outputs: vec![block] });
                    block
                }))
            };
            let mut chosen = Vec::new();
            let rebuilt =
                values.extract(&outputs, &mut |value| kept(value).inspect(|&block| chosen.push((value, block))));
            if !chosen.is_empty() {
                (*formula, *inputs) = rebuilt;
                values.blocks.extend(chosen);
            }
        }
        if let Job::Vector(old) = &mut plan.passes[index].job {
            *old = works;
        }
    }
}

fn keep(pass: &mut Pass, work: Work) {
    if let Job::Vector(works) = &mut pass.job {
        works.push(work);
    }
}

impl Values {
    /// The numbers of a formula's outputs.
    fn number(&mut self, formula: &Formula, inputs: &[Source], space: &Space, pass: usize) -> Vec<usize> {
        formula.evaluate(|ty, term, operands| {
            let an_operand_has_excess = operands.iter().any(|operand| self.with_excess.contains(operand));
            let has_excess =
                matches!(term, Term::Apply(prim, _) if rounding(*prim, ty).leaves_excess(an_operand_has_excess));
            let term = match term {
                Term::Input(input) => Term::Input(self.sources.insert_full(inputs[*input], ()).0),
                Term::Apply(prim, _) => Term::Apply(*prim, operands.into()),
                _ => term.clone(),
            };
            let entry = self.terms.entry((space.clone(), ty, term));
            let number = entry.index();
            entry.or_insert(pass);
            self.with_excess.extend(has_excess.then_some(number));
            number
        })
    }

    /// A formula for some values, which loads those that `kept` has a block for.
    fn extract(&self, outputs: &[usize], kept: &mut dyn FnMut(usize) -> Option<BlockId>) -> (Formula, Vec<Source>) {
        let mut needed: std::collections::BTreeMap<usize, Option<BlockId>> = Default::default();
        let mut pending = outputs.to_vec();
        while let Some(value) = pending.pop() {
            needed.entry(value).or_insert_with(|| {
                let Term::Apply(_, operands) = &self.terms.keys()[value].2 else { return None };
                let block = kept(value);
                pending.extend(operands.iter().filter(|_| block.is_none()));
                block
            });
        }
        let order = needed.keys().copied().collect_vec();
        let position = |value: &usize| order.partition_point(|other| other < value);
        let (mut formula, mut inputs) = (Formula::default(), Vec::new());
        for (&value, block) in &needed {
            let (_, ty, term) = &self.terms.keys()[value];
            let mut input = |source: Source| {
                inputs.push(source);
                Term::Input(inputs.len() - 1)
            };
            let term = match (block, term) {
                (Some(block), _) => input(Source::Block(*block)),
                (_, Term::Input(source)) => input(self.sources.keys()[*source]),
                (_, Term::Apply(prim, operands)) => Term::Apply(*prim, operands.iter().map(position).collect()),
                _ => term.clone(),
            };
            formula.push(*ty, term);
        }
        formula.outputs = outputs.iter().map(position).collect();
        (formula, inputs)
    }
}
