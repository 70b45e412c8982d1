//! Leaves out the work that a causal mask or a window hides.
//!
//! A contraction over a triangle of zeros is cut into bands of rows, each with only the columns that it can see, and the
//! cut is pushed back through all that feeds it. One that sums along the rows, as attention does, gets its result band
//! by band. One that sums down the columns, as the gradients of the keys and the values do, adds the bands' sums up.
//! Where the skipped columns may count, `skipped.rs` adds their share.

mod regions;
mod sinks;
mod skipped;

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tpuc_isa::{LANES, Target};

use self::regions::{Region, Span};
use self::sinks::{Batch, Sink};
use super::triangles::{Analysis, Triangle};
use crate::graph::map::{Dims, Map, picked};
use crate::graph::{Graph, GraphBuilder, Node, Op, Placement, Value, packing};

/// How far back a cut is followed.
const MOST_DEPTH: usize = 40;
/// Up to this length, a gradient reads the scores of its forward pass, which is quicker than making them again.
const MOST_KEPT_COLUMNS: usize = 512;

pub fn skip_hidden_blocks(graph: Graph, target: &Target) -> Graph {
    let analysis = Analysis::of(&graph);
    let batches = analysis.batches(target);
    if batches.is_empty() {
        return graph;
    }
    let (builder, whole, parts, is_in_bands, is_gradient, was_cut) = Default::default();
    let mut cutter = Cutter { analysis: &analysis, builder, whole, parts, is_in_bands, is_gradient, was_cut };
    // A batch is made where its last sink stands, so what reads an earlier one waits until then.
    let (mut batches, mut waiting) = (batches.iter().peekable(), Vec::new());
    for (value, node) in &graph.nodes {
        let sinks = batches.peek().map_or(&[][..], |batch| &batch.sinks);
        if sinks.iter().any(|sink| sink.sums == value) || node.inputs.iter().any(|&input| cutter.whole[input].is_none())
        {
            waiting.push(value);
        } else {
            cutter.copy(value);
        }
        if let Some(batch) = batches.next_if(|batch| batch.sinks.last().is_some_and(|sink| sink.sums == value)) {
            cutter.make_in_bands(batch);
            waiting.drain(..).for_each(|value| cutter.copy(value));
        }
    }
    let results = graph.results.iter().map(|&(port, value)| (port, cutter.whole(value))).collect();
    cutter.builder.finish(results)
}

struct Cutter<'a> {
    analysis: &'a Analysis<'a>,
    builder: GraphBuilder,
    /// What each value of the old graph has become, and each part of one.
    whole: SecondaryMap<Value, Option<Value>>,
    parts: FxHashMap<(Value, Region), Value>,
    /// The sinks that are being made, and what follows them into the bands.
    is_in_bands: SecondaryMap<Value, bool>,
    /// Whether there are several of them.
    is_gradient: bool,
    /// The values of which earlier batches have made parts.
    was_cut: SecondaryMap<Value, bool>,
}

impl Cutter<'_> {
    fn whole(&self, value: Value) -> Value {
        self.whole[value].expect("a value is copied before what reads it")
    }

    /// Unless it has been made in bands.
    fn copy(&mut self, value: Value) {
        if self.whole[value].is_none() {
            let node = &self.analysis.graph[value];
            let inputs = node.inputs.iter().map(|&input| self.whole(input)).collect_vec();
            self.whole[value] = Some(self.builder.copy_of(node, &inputs));
        }
    }

    fn make_in_bands(&mut self, Batch { sinks, bands }: &Batch) {
        let graph = self.analysis.graph;
        let mut results = Vec::new();
        self.is_gradient = sinks.len() > 1;
        for sink in sinks {
            // The uncut values stay at hand, for a cut that cannot be followed back.
            let chain = std::iter::successors(Some(sink.last), |&it| (it != sink.sums).then(|| graph[it].inputs[0]));
            for value in chain.collect_vec().into_iter().rev() {
                self.copy(value);
                self.is_in_bands[value] = true;
            }
            let node = &graph[sink.last];
            results.push(self.like(
                node,
                if sink.row.is_some() { Op::Undefined } else { Op::Splat(0) },
                &node.dims,
                &[],
            ));
        }
        for &(rows, count) in bands {
            for (sink, result) in sinks.iter().zip(&mut results) {
                *result = match sink.row {
                    Some(row) => self.with_band(*result, sink.last, row, (rows, count)),
                    None => self.with_band_added(*result, sink, (rows, count)),
                };
            }
        }
        for (sink, result) in sinks.iter().zip(results) {
            self.whole[sink.last] = Some(result);
        }
        self.is_in_bands.clear();
        self.parts.drain().for_each(|((value, _), _)| self.was_cut[value] = true);
    }

    /// `so_far` with some rows of a value.
    fn with_band(&mut self, so_far: Value, value: Value, row: usize, (rows, count): (Span, usize)) -> Value {
        let node = &self.analysis.graph[value];
        let mut region = Region::whole(&node.dims, count);
        region.spans[row] = rows;
        let band = self.part(value, region.clone(), MOST_DEPTH);
        self.like(node, Op::Update(Placement::fixed(region.map())), &node.dims, &[so_far, band])
    }

    /// `so_far` with the sums down some rows added to the columns that those can see.
    fn with_band_added(&mut self, mut so_far: Value, sink: &Sink, (rows, count): (Span, usize)) -> Value {
        let (node, column) = (&self.analysis.graph[sink.sums], sink.triangle.column);
        let Op::Contract { depth, .. } = &node.op else { unreachable!("a sink is a contraction") };
        let mut seen = Region::whole(&[&node.dims[..], depth].concat(), count);
        let columns = rows.visible(sink.triangle, node.dims[column]);
        (seen.spans[sink.triangle.row], seen.spans[column]) = (rows, columns);
        let sums = self.products(sink.sums, &seen, MOST_DEPTH);

        // Bands that are made together overlap, so they are added a step's worth of columns at a time.
        let at_once = if count > 1 { rows.step } else { columns.length };
        for first in (0..columns.length).step_by(at_once) {
            let mut region = Region { spans: seen.spans[..node.dims.len()].to_vec(), bands: count };
            region.spans[column] =
                Span { start: columns.start + first, length: at_once.min(columns.length - first), ..columns };
            let (dims, mut within_sums) = (region.dims(), Map::identity(region.dims().len()));
            within_sums.0[region.first_axis() + column].offset = first as i64;
            let b = &self.builder;
            let added = b.add(b.view(so_far, &region.map(), &dims), b.view(sums, &within_sums, &dims));
            let update = Op::Update(Placement::fixed(region.map()));
            so_far = if dims == node.dims { added } else { self.like(node, update, &node.dims, &[so_far, added]) };
        }
        so_far
    }

    /// Whether computing a value's parts, and not the whole, saves anything.
    fn is_cut(&self, value: Value) -> bool {
        self.analysis.scores[value].is_some() || self.analysis.masks[value].is_some() || self.is_in_bands[value]
    }

    fn sliced(&self, value: Value, region: &Region) -> Value {
        self.builder.view(self.whole(value), &region.map(), &region.dims())
    }

    fn part(&mut self, value: Value, region: Region, depth: usize) -> Value {
        let key = (value, region);
        if let Some(&part) = self.parts.get(&key) {
            return part;
        }
        let computed = if self.is_cut(value) && depth > 0 { self.computed(value, &key.1, depth) } else { None };
        let part = computed.unwrap_or_else(|| self.sliced(value, &key.1));
        self.parts.insert(key, part);
        part
    }

    /// The part of `value` that `map` reads from a region, and the map into that part.
    fn part_under(&mut self, value: Value, map: &Map, region: &Region, depth: usize) -> (Value, Map) {
        let (under, map) = region.under(map, &self.analysis.graph[value].dims);
        (self.part(value, under, depth), map)
    }

    /// A part of a value, from parts of its operands.
    fn computed(&mut self, value: Value, region: &Region, depth: usize) -> Option<Value> {
        let (node, depth) = (&self.analysis.graph[value], depth - 1);
        match &node.op {
            Op::Elementwise(_) => {
                let inputs: Vec<_> = node.inputs.iter().map(|&input| self.part(input, region.clone(), depth)).collect();
                Some(self.like(node, node.op.clone(), &region.dims(), &inputs))
            }
            Op::View(map) => {
                let (part, map) = self.part_under(node.inputs[0], map, region, depth);
                Some(self.builder.view(part, &map, &region.dims()))
            }
            Op::Reduce { .. } => self.reduction(node, region, depth),
            Op::Contract { maps, depth: summed } => self.contraction(value, maps, summed, region, depth),
            Op::Parameter(_)
            | Op::Words(_)
            | Op::Table(_)
            | Op::Splat(_)
            | Op::Iota(_)
            | Op::Undefined
            | Op::Gather(_)
            | Op::Update(_)
            | Op::Indices { .. }
            | Op::Scatter(_)
            | Op::Network { .. }
            | Op::Carried(..)
            | Op::While { .. }
            | Op::Conditional { .. }
            | Op::Pick(_) => None,
        }
    }

    /// A new node with the type and the source of an old one.
    fn like(&self, node: &Node, op: Op, dims: &[usize], inputs: &[Value]) -> Value {
        self.builder.source.set(node.source);
        self.builder.node_of(op, node.ty, dims, inputs)
    }

    fn reduction(&mut self, node: &Node, region: &Region, depth: usize) -> Option<Value> {
        let (triangle, Op::Reduce { reducer, result, .. }) = (self.analysis.reduced(node)?, &node.op) else {
            return None;
        };
        let (column, columns) = (triangle.column, self.analysis.graph[node.inputs[0]].dims[triangle.column]);
        let mut seen = region.clone();
        seen.spans.insert(column, Span::new(0, 0));
        seen.spans[column] = seen.spans[triangle.row].visible(triangle, columns);
        if !seen.fits(&self.analysis.graph[node.inputs[0]].dims) {
            return None;
        }
        let part = self.part(node.inputs[0], seen.clone(), depth);
        let op =
            Op::Reduce { reducer: reducer.clone(), axes: [seen.first_axis() + column][..].into(), result: *result };
        let reduced = self.like(node, op, &region.dims(), &[part]);
        let skipped = columns - seen.spans[column].length;
        if !triangle.may_count || skipped == 0 {
            return Some(reduced);
        }
        self.with_skipped_elements(node, reduced, &seen, skipped, depth)
    }

    fn contraction(
        &mut self,
        value: Value,
        maps: &[Map; 2],
        summed: &[usize],
        region: &Region,
        depth: usize,
    ) -> Option<Value> {
        let (node, mut whole) = (&self.analysis.graph[value], region.clone());
        whole.spans.extend(summed.iter().map(|&size| Span::new(0, size)));
        let is_along_rows = |(_, triangle): &(usize, Triangle)| triangle.row < node.dims.len();
        let Some((side, triangle)) = self.analysis.contracted(node).filter(is_along_rows) else {
            return Some(self.products(value, &whole, depth));
        };
        let mut seen = whole.clone();
        seen.spans[triangle.column] = seen.spans[triangle.row].visible(triangle, seen.spans[triangle.column].length);
        if !seen.fits(&[&node.dims[..], summed].concat()) {
            return None;
        }
        let sums = self.products(value, &seen, depth);
        if triangle.may_count && seen != whole {
            self.with_skipped_products(node, maps, side, sums, &seen, depth)
        } else {
            Some(sums)
        }
    }

    /// For an operand of a gradient: a copy, and the order of that copy's dimensions. There are two reasons for one.
    ///
    /// - Its heads share words, and in the copy its positions do. A kernel can then take one head at a time, which leaves
    ///   it room for whole rows of scores.
    /// - The forward pass has made the same scores. Those of a copy are other values, and so are made again and not kept.
    fn copied_operand(&self, value: Value, is_wanted: bool) -> Option<(Value, Dims)> {
        let (node, b) = (&self.analysis.graph[value], &self.builder);
        let lanes = node.dims.len() - 1;
        let longest = (0..lanes).max_by_key(|&dimension| node.dims[dimension])?;
        let heads_share_words = packing(node.ty) > 1 && node.dims[lanes - 1] < LANES.min(node.dims[longest]);
        if !self.is_gradient || self.is_cut(value) || !(heads_share_words || is_wanted) {
            return None;
        }
        let rows = if heads_share_words { longest } else { lanes - 1 };
        let order: Dims = (0..lanes).filter(|&dimension| dimension != rows).chain([rows, lanes]).collect();
        let dims = picked(&node.dims, order.iter().copied());
        let inputs = [
            b.node_of(Op::Undefined, node.ty, &dims, &[]),
            b.view(self.whole(value), &Map::transposing(&order), &dims),
        ];
        Some((b.node_of(Op::Update(Placement::fixed(Map::identity(dims.len()))), node.ty, &dims, &inputs), order))
    }

    /// A contraction over a region of its axes.
    fn products(&mut self, value: Value, seen: &Region, depth: usize) -> Value {
        let node = &self.analysis.graph[value];
        let Op::Contract { maps, .. } = &node.op else { unreachable!("{value} is a contraction") };
        let is_remade = self.was_cut[value] && node.dims.iter().any(|&size| size > MOST_KEPT_COLUMNS);
        let [(lhs, lhs_map), (rhs, rhs_map)] = [0, 1].map(|side| {
            if let Some((copy, order)) = self.copied_operand(node.inputs[side], is_remade && side == 1) {
                let map = maps[side].through(&seen.map());
                return (copy, order.iter().map(|&dimension| map[dimension].clone()).collect());
            }
            let (part, map) = self.part_under(node.inputs[side], &maps[side], seen, depth);
            if matches!(self.analysis.graph[node.inputs[side]].op, Op::View(_)) {
                (part, map)
            } else {
                self.builder.under_view(part, &map)
            }
        });
        let sizes = seen.dims();
        let (dims, summed) = sizes.split_at(seen.first_axis() + node.dims.len());
        self.like(node, Op::Contract { maps: [lhs_map, rhs_map], depth: summed.into() }, dims, &[lhs, rhs])
    }
}
