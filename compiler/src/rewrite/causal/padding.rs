//! Skips the padding at the end of the keys, whose length only a run can tell.
//!
//! The work is made in several *cases*, each for the keys up to some column, and a branch takes the first case that has
//! all those that the mask shows. Where it shows none, the hidden keys count, and the branch takes the case with them
//! all.

use itertools::Itertools;
use tpuc_frontend::ir::BinaryOp::Maximum;
use tpuc_isa::{LANES, Target};
use tpuc_tensor::ElementType::{F32, Pred, S32};

use super::Cutter;
use super::sinks::Batch;
use super::skipped::reduced;
use crate::graph::map::{Affine, Map, picked};
use crate::graph::{Op, Value};
use crate::rewrite::magnitudes::{GREATEST_FILL, MOST_MODERATE};
use crate::rewrite::softmaxes::Hiding;

/// The most cases. Each is a kernel of its own.
const CASES: usize = 4;
/// With fewer columns, the shortest case would spend its time on all but the scores.
const LEAST_COLUMNS: usize = 1024;
/// Picking a case takes a small kernel and a branch, past which nothing is fetched ahead. The scores must take so many
/// DMA latencies for that to be lost in them.
const LEAST_LATENCIES: f64 = 20.0;
/// What attention takes for a vreg of scores, at the least.
const CYCLES_PER_VREG: f64 = 4.0;

/// How many DMA latencies it takes to work on so many scores.
pub fn latencies(scores: usize, target: &Target) -> f64 {
    crate::graph::vregs(&[scores / LANES, LANES]) * CYCLES_PER_VREG / target.dma_latency_cycles() as f64
}

pub fn pays_to_skip(scores: usize, columns: usize, target: &Target) -> bool {
    columns >= LEAST_COLUMNS && latencies(scores, target) >= LEAST_LATENCIES
}

impl Cutter<'_> {
    pub(super) fn make_for_each_padding(&mut self, batch: &Batch, masked: Value) -> Vec<Value> {
        let step = batch.columns.div_ceil(CASES).next_multiple_of(LANES);
        let branches = batch.columns.div_ceil(step);
        let b = &self.builder;
        b.source.set(self.analysis.graph[masked].source);
        // A selector that is out of range takes the last branch.
        let selector = b.div(b.sub(self.end_of_keys(masked), 1), step as u32);

        let mut inputs = vec![selector];
        for case in 1..=branches {
            self.padding_from = Some((masked, batch.columns.min(case * step)));
            inputs.extend(self.make_in_bands(batch));
        }
        self.padding_from = None;
        let branch = self.builder.node_of(Op::Conditional { branches }, Pred, &[], &inputs);
        let nodes = batch.sinks.iter().map(|sink| &self.analysis.graph[sink.last]);
        nodes.enumerate().map(|(index, node)| self.like(node, Op::Pick(index), &node.dims, &[branch])).collect()
    }

    /// The column after the last that the mask shows to any row. If it shows none to some, one beyond them all.
    fn end_of_keys(&self, masked: Value) -> Value {
        let (b, mask) = (&self.builder, &self.analysis.key_masks[&masked]);
        let (scores, triangle) = (&self.analysis.graph[masked], self.analysis.triangles[masked].expect("it is masked"));
        // The axes along which the mask differs, with the keys last.
        let others = mask.map.axes().map(|axis| axis.index()).filter(|&axis| axis != triangle.column).sorted().dedup();
        let axes = others.chain([triangle.column]).collect_vec();
        let place = |axis: usize| axes.iter().position(|&it| it == axis).map_or(Affine::constant(0), Affine::axis);
        let (dims, keys) = (picked(&scores.dims, axes.iter().copied()), axes.len() - 1);
        let into_scores: Map = (0..scores.dims.len()).map(place).collect();
        let values = b.view(self.whole(mask.array), &mask.map.through(&into_scores), &dims);

        // A bias between the two bounds may count, but cannot be relied on to outweigh a fill.
        let [may_count, outweighs] = match mask.hiding {
            Hiding::Zeros => [b.convert(values, Pred); 2],
            Hiding::Ones => [b.not(values); 2],
            Hiding::Fills => {
                let bias = b.convert(values, F32);
                [b.not(b.ge(b.splat(F32, GREATEST_FILL.to_bits(), &dims), bias)), b.ge(bias, -MOST_MODERATE as f32)]
            }
        };
        // A timing-only run that does not know the mask takes `Indices` to be 0. So these say which keys *fail* a test,
        // and such a run skips nothing.
        let lacking = |test: Value| b.node_of(Op::Indices { limit: 0 }, S32, &dims, &[b.convert(b.not(test), S32)]);
        let columns = b.node_of(Op::Iota(Affine::axis(keys).shifted(1)), S32, &dims, &[]);
        let end_of = |test: Value| reduced(b, Maximum, b.select(b.eq(lacking(test), 0), columns, 0), &[keys]);
        let beyond = b.splat(S32, 2 * dims[keys] as u32, &dims[..keys]);
        let ends = b.select(b.eq(end_of(outweighs), 0), beyond, end_of(may_count));
        if keys == 0 { ends } else { reduced(b, Maximum, ends, &Vec::from_iter(0..keys)) }
    }
}
