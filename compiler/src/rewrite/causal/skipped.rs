//! The share of the columns that a band skips, for rows that may be hidden whole.
//!
//! In each row, the skipped elements are all equal. So one number for each row goes through the same operations as the
//! band does, and stands for them all: a maximum takes it in once, a sum as often as there are columns, and a
//! contraction times the sum of the other operand over those columns. In any other row that number comes out as 0.

use std::sync::Arc;

use tpuc_frontend::ir::BinaryOp;
use tpuc_tensor::ElementType::{F32, S32};

use super::regions::{Region, Span};
use super::{Cutter, MOST_DEPTH};
use crate::graph::formula::{Formula, Prim, Reducer, Term};
use crate::graph::map::{Affine, Dims, Map, picked};
use crate::graph::{GraphBuilder, Node, Op, Value};

pub fn without(dims: &[usize], axis: usize) -> Dims {
    [&dims[..axis], &dims[axis + 1..]].concat().into()
}

/// A reduction along some axes by one operation, whose identity is 0.
pub fn reduced(b: &GraphBuilder, op: BinaryOp, value: Value, axes: &[usize]) -> Value {
    let (ty, dims) = (b.ty(value), b.dims(value));
    let mut combine = Formula::copy([ty, ty]);
    combine.outputs = vec![combine.push(ty, Term::Apply(Prim::Binary(op), [0, 1][..].into()))];
    let reducer = Arc::new(Reducer { combine, identity: vec![0] });
    let kept = picked(&dims, (0..dims.len()).filter(|axis| !axes.contains(axis)));
    b.node_of(Op::Reduce { reducer, axes: axes.into(), result: 0 }, ty, &kept, &[value])
}

impl Cutter<'_> {
    /// `reduced` covers the region `seen` of the reduction's operand, and leaves out `count` columns.
    pub(super) fn with_skipped_elements(
        &mut self,
        node: &Node,
        reduced: Value,
        seen: &Region,
        count: usize,
        depth: usize,
    ) -> Option<Value> {
        let hidden = self.hidden_element(node.inputs[0], seen, depth)?;
        let b = &self.builder;
        b.source.set(node.source);
        let is_sum = matches!(&node.op, Op::Reduce { reducer, .. } if reducer.as_float_op() == Some(BinaryOp::Add));
        Some(if is_sum { b.add(reduced, b.mul(hidden, count as f32)) } else { b.max(reduced, hidden) })
    }

    /// `sums` covers the region `seen` of the contraction's axes, of which only the last is summed. The operand on
    /// `side` has the triangle.
    pub(super) fn with_skipped_products(
        &mut self,
        node: &Node,
        maps: &[Map; 2],
        side: usize,
        sums: Value,
        seen: &Region,
        depth: usize,
    ) -> Option<Value> {
        let (column, dims) = (node.dims.len(), self.builder.dims(sums));
        let spread = |map: &Map| -> Map { map.iter().filter(|index| index.factor(column) == 0).cloned().collect() };

        let (weights_seen, _) = seen.under(&maps[side], &self.analysis.graph[node.inputs[side]].dims);
        let hidden = self.hidden_element(node.inputs[side], &weights_seen, depth)?;

        let (other, other_map) = (node.inputs[1 - side], &maps[1 - side]);
        let summed = other_map.iter().position(|index| index.factor(column) != 0)?;
        let (mut skipped, _) = seen.under(other_map, &self.analysis.graph[other].dims);
        let first = seen.spans[column].length;
        // The sum may read only the start of the other operand, as of a cache that is not full.
        let Op::Contract { depth: summed_sizes, .. } = &node.op else { return None };
        let count = summed_sizes[0] - first;
        skipped.spans[summed] = Span::new(first, count);
        self.builder.source.set(node.source);
        let mean = self.mean(other, &skipped, summed);

        let b = &self.builder;
        let total_weight = b.mul(b.convert(hidden, F32), count as f32);
        let total_weight = b.view(total_weight, &spread(&maps[side]), &dims);
        Some(b.add(sums, b.mul(total_weight, b.view(mean, &spread(other_map), &dims))))
    }

    /// For a contraction down the columns, of which `seen` is a band: what its rows add to the columns that it skips,
    /// with zeros in the others.
    pub(super) fn share_of_skipped_columns(&mut self, node: &Node, seen: &Region) -> Option<Value> {
        let (Op::Contract { maps, .. }, (side, triangle)) = (&node.op, self.analysis.contracted(node)?) else {
            return None;
        };
        let (column, sizes) = (triangle.column, seen.dims());
        let (weights_seen, weights_map) = seen.under(&maps[side], &self.analysis.graph[node.inputs[side]].dims);
        let hidden = self.hidden_element(node.inputs[side], &weights_seen, MOST_DEPTH)?;
        let (other, other_map) = self.part_under(node.inputs[1 - side], &maps[1 - side], seen, MOST_DEPTH);

        let b = &self.builder;
        b.source.set(node.source);
        let (dims, in_a_column) = (without(&sizes, column), Map::fixing(sizes.len(), column, 0));
        let hidden_map: Map = weights_map.iter().filter(|index| index.factor(column) == 0).cloned().collect();
        let [weights, others] = [(hidden, hidden_map), (other, other_map)]
            .map(|(operand, map)| b.convert(b.view(operand, &map.through(&in_a_column), &dims), F32));
        let share = reduced(b, BinaryOp::Add, b.mul(weights, others), &[dims.len() - 1]);

        let spread = b.view(share, &Map::of_axes((0..node.dims.len()).filter(|&axis| axis != column)), &node.dims);
        let columns = b.node_of(Op::Iota(Affine::axis(column)), S32, &node.dims, &[]);
        Some(b.select(b.ge(columns, sizes[column] as u32), spread, 0))
    }

    /// The mean of a region along an axis. Unlike the sum, it cannot overflow.
    fn mean(&self, value: Value, region: &Region, axis: usize) -> Value {
        let b = &self.builder;
        let (dims, Span { start: first, length: count, .. }) = (without(&region.dims(), axis), region.spans[axis]);
        // No dimension may be 1.
        if count == 1 {
            let mut whole_axis = region.clone();
            whole_axis.spans[axis] = Span::new(0, first + 1);
            let only_column = Map::fixing(region.spans.len(), axis, first);
            return b.convert(b.view(self.sliced(value, &whole_axis), &only_column, &dims), F32);
        }
        let terms = b.mul(b.convert(self.sliced(value, region), F32), 1.0 / count as f32);
        reduced(b, BinaryOp::Add, terms, &[axis])
    }

    /// For each row of a region, what a value holds in its triangle. Gives nothing if the mask lies too far back.
    fn hidden_element(&mut self, value: Value, region: &Region, depth: usize) -> Option<Value> {
        let (analysis, depth) = (self.analysis, depth.checked_sub(1)?);
        let (node, column) = (&analysis.graph[value], analysis.triangles[value]?.column);
        let (dims, first_column) = (without(&region.dims(), column), Map::fixing(region.spans.len(), column, 0));
        if node.op == Op::Elementwise(Prim::Select) {
            return Some(self.builder.splat(node.ty, analysis.fill_of(node)?.1, &dims));
        }
        if let Op::View(map) = &node.op {
            let (under, mut map) = region.under(map, &analysis.graph[node.inputs[0]].dims);
            let hidden = self.hidden_element(node.inputs[0], &under, depth)?;
            map.0.remove(analysis.triangles[node.inputs[0]]?.column);
            return Some(self.builder.view(hidden, &map.through(&first_column), &dims));
        }
        let mut inputs = Vec::new();
        for &input in &node.inputs {
            inputs.push(if analysis.triangles[input].is_some() {
                self.hidden_element(input, region, depth)?
            } else {
                // Any other operand is the same in every column.
                let part = self.part(input, region.clone(), depth);
                self.builder.view(part, &first_column, &dims)
            });
        }
        Some(self.like(node, node.op.clone(), &dims, &inputs))
    }
}
