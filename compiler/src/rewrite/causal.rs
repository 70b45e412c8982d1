//! Leaves out the work that a causal mask or a window hides.
//!
//! A contraction over a triangle of zeros is cut into bands of rows, each with only the columns that it can see, and
//! the cut is pushed back through all that feeds it. One that sums along the rows, as attention does, gets its result
//! band by band. One that sums down the columns, as the gradients of the keys and the values do, adds the bands' sums
//! up. Where the skipped columns may count, `skipped.rs` adds their share.
//!
//! A mask for padding is known only in a run. So there the work is made for several counts of columns, of which a
//! branch picks one (`padding.rs`), in a loop over the sequences (`sequences.rs`).

mod overlaps;
mod padding;
mod regions;
mod sequences;
mod sinks;
mod skipped;

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tpuc_isa::{LANES, Target};

use self::overlaps::BandSums;
use self::regions::{Region, Span};
use self::sinks::{Batch, MOST_KEPT_COLUMNS, Sink};
use super::triangles::{Analysis, Triangle};
use crate::graph::map::{Dims, Map, picked};
use crate::graph::{Graph, GraphBuilder, Node, Op, Placement, Splits, Value, packing};

/// Through how many operations a cut is followed back. A parameter called `depth` is what is left of this.
const MOST_DEPTH: usize = 40;

pub fn skip_hidden_blocks(graph: Graph, target: &Target, resident_words: usize) -> (Graph, Splits) {
    let analysis = Analysis::of(&graph);
    let batches = analysis.batches(target, resident_words);
    let looped = batches.iter().filter(|batch| sequences::pays_to_loop(&analysis, batch, target)).collect_vec();
    let mut splits = Splits::default();
    if batches.is_empty() {
        return (graph, splits);
    }
    if looped.is_empty() {
        return (Cutter::remake(&analysis, &batches, |cutter, batch| cutter.make(batch, &mut splits)), splits);
    }
    // The loops are made first. Their bodies are then analysed and cut like any other attention.
    let graph = Cutter::remake(&analysis, looped, |cutter, batch| cutter.make_in_a_loop(batch, &mut splits));
    let analysis = Analysis::of(&graph);
    let batches = analysis.batches(target, resident_words);
    (Cutter::remake(&analysis, &batches, |cutter, batch| cutter.make(batch, &mut splits)), splits)
}

/// Copies a graph, and makes each batch of sinks (`sinks.rs`) out of parts.
struct Cutter<'a> {
    analysis: &'a Analysis<'a>,
    builder: GraphBuilder,
    /// What each value of the old graph has become, and each part of one.
    whole: SecondaryMap<Value, Option<Value>>,
    parts: FxHashMap<(Value, Region), Value>,
    /// The sinks that are being made, and what follows them into the bands.
    is_in_bands: SecondaryMap<Value, bool>,
    /// Whether the batch that is being made is a gradient.
    is_gradient: bool,
    /// The sink of that batch's forward pass, if that has been left whole.
    whole_sink: Option<Value>,
    /// The values of which earlier batches have made parts.
    was_cut: SecondaryMap<Value, bool>,
    /// Within one case of a padding: the masked scores, and the column from which they are hidden.
    padding_from: Option<(Value, usize)>,
}

impl<'a> Cutter<'a> {
    /// A copy of the graph, in which `make` gives the results of each batch.
    fn remake<'b>(
        analysis: &'a Analysis,
        batches: impl IntoIterator<Item = &'b Batch>,
        mut make: impl FnMut(&mut Self, &Batch) -> Vec<Value>,
    ) -> Graph {
        let (builder, whole, parts, is_in_bands, is_gradient, whole_sink, was_cut, padding_from) = Default::default();
        let mut cutter =
            Cutter { analysis, builder, whole, parts, is_in_bands, is_gradient, whole_sink, was_cut, padding_from };
        // A batch is made where its last sink stands, so what reads an earlier one waits until then.
        let (mut batches, mut waiting) = (batches.into_iter().peekable(), Vec::new());
        for (value, node) in &analysis.graph.nodes {
            let is_a_sink = batches.peek().is_some_and(|batch| batch.sinks.iter().any(|sink| sink.sums == value));
            if is_a_sink || node.inputs.iter().any(|&input| cutter.whole[input].is_none()) {
                waiting.push(value);
            } else {
                cutter.copy(value);
            }
            if let Some(batch) = batches.next_if(|batch| batch.sinks.last().is_some_and(|sink| sink.sums == value)) {
                batch.sinks.iter().for_each(|sink| cutter.open(sink));
                for (sink, result) in batch.sinks.iter().zip(make(&mut cutter, batch)) {
                    cutter.whole[sink.last] = Some(result);
                }
                cutter.is_in_bands.clear();
                waiting.drain(..).for_each(|value| cutter.copy(value));
            }
        }
        let results = analysis.graph.results.iter().map(|&(port, value)| (port, cutter.whole(value))).collect();
        cutter.builder.finish(results)
    }

    fn whole(&self, value: Value) -> Value {
        self.whole[value].expect("a value is copied before what reads it")
    }

    /// Copies a value as it is, unless it has been made in bands.
    fn copy(&mut self, value: Value) {
        if self.whole[value].is_none() {
            let node = &self.analysis.graph[value];
            let inputs = node.inputs.iter().map(|&input| self.whole(input)).collect_vec();
            self.whole[value] = Some(self.builder.copy_of(node, &inputs));
        }
    }

    /// Marks a sink and what follows it as made in bands. They are also copied whole, to be sliced where a cut cannot
    /// be followed back. What nothing reads is pruned at the end.
    fn open(&mut self, sink: &Sink) {
        let graph = self.analysis.graph;
        let chain = std::iter::successors(Some(sink.last), |&it| (it != sink.sums).then(|| graph[it].inputs[0]));
        for value in chain.collect_vec().into_iter().rev() {
            self.copy(value);
            self.is_in_bands[value] = true;
        }
    }

    fn make(&mut self, batch: &Batch, splits: &mut Splits) -> Vec<Value> {
        self.is_gradient = batch.is_gradient();
        self.whole_sink = batch.whole_sink;
        let Some(masked) = batch.padding else { return self.make_in_bands(batch) };
        splits.selectors.push(self.analysis.graph[masked].source);
        self.make_for_each_padding(batch, masked)
    }

    fn make_in_bands(&mut self, Batch { sinks, bands, .. }: &Batch) -> Vec<Value> {
        let empty = |sink: &Sink| {
            let node = &self.analysis.graph[sink.last];
            self.like(node, if sink.row.is_some() { Op::Undefined } else { Op::Splat(0) }, &node.dims, &[])
        };
        let mut results = sinks.iter().map(empty).collect_vec();
        let mut skipped_shares = vec![Vec::new(); sinks.len()];
        for &band in bands {
            for (sink, result, shares) in itertools::izip!(sinks, &mut results, &mut skipped_shares) {
                *result = match sink.row {
                    Some(row) => self.with_band(*result, sink.last, row, band),
                    None => self.with_band_added(*result, sink, band, shares),
                };
            }
        }
        // A gradient makes the scores again, but takes each row's maximum and sum from its forward pass.
        self.parts.retain(|&(value, _), _| {
            self.was_cut[value] = true;
            self.padding_from.is_none() && matches!(self.analysis.graph[value].op, Op::Reduce { .. })
        });
        let add_all =
            |(result, shares): (Value, Vec<Value>)| shares.into_iter().fold(result, |a, b| self.builder.add(a, b));
        results.into_iter().zip(skipped_shares).map(add_all).collect()
    }

    /// The columns that some rows can see, of so many.
    fn visible(&self, rows: Span, triangle: Triangle, columns: usize) -> Span {
        let padding_from = self.padding_from.filter(|&(masked, _)| triangle.padding == Some(masked));
        rows.visible(triangle, padding_from.map_or(columns, |(_, first)| first))
    }

    /// `so_far` with a part replaced.
    fn with_part(&self, node: &Node, so_far: Value, region: &Region, part: Value) -> Value {
        let update = Op::Update(Placement::fixed(region.map()));
        if region.dims() == node.dims { part } else { self.like(node, update, &node.dims, &[so_far, part]) }
    }

    /// `so_far` with some rows of a value.
    fn with_band(&mut self, so_far: Value, value: Value, row: usize, (rows, count): (Span, usize)) -> Value {
        let node = &self.analysis.graph[value];
        let mut region = Region::whole(&node.dims, count);
        region.spans[row] = rows;
        let band = self.part(value, region.clone(), MOST_DEPTH);
        self.with_part(node, so_far, &region, band)
    }

    /// `so_far` with the sums down some rows added to the columns that those can see. What the rows may add to the
    /// other columns joins `skipped_shares`.
    fn with_band_added(
        &mut self,
        so_far: Value,
        sink: &Sink,
        (rows, count): (Span, usize),
        skipped_shares: &mut Vec<Value>,
    ) -> Value {
        let (node, column) = (&self.analysis.graph[sink.sums], sink.triangle.column);
        let Op::Contract { depth, .. } = &node.op else { unreachable!("a sink is a contraction") };
        let mut seen = Region::whole(&[&node.dims[..], depth].concat(), count);
        (seen.spans[sink.triangle.row], seen.spans[column]) =
            (rows, self.visible(rows, sink.triangle, node.dims[column]));
        if sink.triangle.may_count && seen.spans[column].length < node.dims[column] {
            match self.share_of_skipped_columns(node, &seen) {
                Some(share) => skipped_shares.push(share),
                None => seen.spans[column] = Span::new(0, node.dims[column]),
            }
        }
        let sums = self.products(sink.sums, &seen, MOST_DEPTH);
        let region = Region { spans: seen.spans[..node.dims.len()].to_vec(), bands: count };
        self.with_sums_added(so_far, &BandSums { node, sums, region, column })
    }

    /// Whether computing a value's parts, and not the whole, saves anything.
    fn is_cut(&self, value: Value) -> bool {
        self.analysis.scores[value].is_some() || self.analysis.masks[value].is_some() || self.is_in_bands[value]
    }

    fn is_made_whole(&self, value: Value) -> bool {
        self.whole_sink.is_some_and(|sink| value < sink)
    }

    fn sliced(&self, value: Value, region: &Region) -> Value {
        self.builder.view(self.whole(value), &region.map(), &region.dims())
    }

    /// A region of a value: computed from parts of its operands where that saves work, or else sliced from the whole.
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
            Op::Reduce { .. } if self.is_made_whole(value) => None,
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
            | Op::PerDevice(_)
            | Op::Collective(_)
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
        seen.spans[column] = self.visible(seen.spans[triangle.row], triangle, columns);
        if !seen.fits(&self.analysis.graph[node.inputs[0]].dims) {
            return None;
        }
        let part = self.part(node.inputs[0], seen.clone(), depth);
        let op =
            Op::Reduce { reducer: reducer.clone(), axes: [seen.first_axis() + column][..].into(), result: *result };
        let reduced = self.like(node, op, &region.dims(), &[part]);
        let skipped = columns - seen.spans[column].length;
        if !triangle.may_count || !triangle.is_uniform || skipped == 0 {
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
        seen.spans[triangle.column] =
            self.visible(seen.spans[triangle.row], triangle, seen.spans[triangle.column].length);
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

    /// For an operand of a gradient: a copy, and the order of that copy's dimensions. There are two reasons for one, of
    /// which the caller knows the second.
    ///
    /// - Its heads share words, and in the copy its positions do. A kernel can then take one head at a time, which leaves
    ///   it room for whole rows of scores.
    /// - The forward pass has made the same scores. Those of a copy are other values, and so are made again and not kept.
    fn copied_operand(&self, value: Value, remakes_scores: bool) -> Option<(Value, Dims)> {
        let (node, b) = (&self.analysis.graph[value], &self.builder);
        let lanes = node.dims.len() - 1;
        let longest = (0..lanes).max_by_key(|&dimension| node.dims[dimension])?;
        let heads_share_words = packing(node.ty) > 1 && node.dims[lanes - 1] < LANES.min(node.dims[longest]);
        if !self.is_gradient || self.is_cut(value) || !(heads_share_words || remakes_scores) {
            return None;
        }
        let rows = if heads_share_words { longest } else { lanes - 1 };
        let order: Dims = (0..lanes).filter(|&dimension| dimension != rows).chain([rows, lanes]).collect();
        let dims = picked(&node.dims, order.iter().copied());
        let inputs = [
            b.node_of(Op::Undefined, node.ty, &dims, &[]),
            b.view(self.whole(value), &Map::transposing(&order), &dims),
        ];
        // An update of the whole is a copy that extraction cannot inline away.
        let whole = Placement::fixed(Map::identity(dims.len()));
        Some((b.node_of(Op::Update(whole), node.ty, &dims, &inputs), order))
    }

    /// A contraction over a region of its axes.
    fn products(&mut self, value: Value, seen: &Region, depth: usize) -> Value {
        let node = &self.analysis.graph[value];
        let Op::Contract { maps, .. } = &node.op else { unreachable!("{value} is a contraction") };
        let is_made_before = self.was_cut[value] || self.is_made_whole(value);
        let is_remade = is_made_before && node.dims.iter().any(|&size| size > MOST_KEPT_COLUMNS);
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
