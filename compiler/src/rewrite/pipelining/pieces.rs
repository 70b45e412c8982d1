//! Cuts an all-gather and the contractions that read it into pieces, and likewise a reduce-scatter and those that make
//! its operand.
//!
//! Each piece is a whole collective of a part of the array, so it still uses every link, and all devices take the
//! pieces in one order. The cut is along an axis that nothing sums over. Elementwise work around a contraction is cut
//! with it, so that the two can still share a kernel.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use itertools::{Itertools, iproduct};
use rustc_hash::FxHashMap;

use super::cut::Cut;
use super::workload::{LargeCollective, Workload, bytes_of, large_collective};
use crate::cost::collective::{Pair, in_pieces};
use crate::graph::map::{Affine, Axis, Map};
use crate::graph::{Collective, Graph, GraphBuilder, Node, Op, Pattern, Value};

/// The numbers of pieces that are tried.
const COUNTS: [usize; 3] = [2, 4, 8];
/// Pieces make more code, so they must gain this share of the time.
const LEAST_GAIN: f64 = 0.1;
/// The most operations between a collective and a contraction.
const MOST_STEPS: usize = 8;

/// A contraction that reads a gathered array.
struct Reader {
    contraction: Value,
    side: usize,
    gather: Value,
    /// How its axes index that array, and the conversions on the way.
    map: Map,
    conversions: Vec<Value>,
}

struct Decomposer<'a> {
    graph: &'a Graph,
    workload: &'a Workload<'a>,
    users: SecondaryMap<Value, Vec<Value>>,
    uses: SecondaryMap<Value, usize>,
    /// The collectives that are cut, and the contractions that read those.
    cuts: FxHashMap<Value, Cut>,
    readers: FxHashMap<Value, Reader>,
    builder: GraphBuilder,
    renamed: SecondaryMap<Value, Value>,
    pieces: FxHashMap<Value, (Cut, Vec<Value>)>,
}

/// Gives nothing if nothing is worth cutting.
pub fn cut_into_pieces(graph: &Graph, workload: &Workload) -> Option<Graph> {
    let (users, cuts, readers, builder, renamed, pieces) = Default::default();
    let mut decomposer =
        Decomposer { graph, workload, users, uses: graph.use_counts(), cuts, readers, builder, renamed, pieces };
    for (value, node) in &graph.nodes {
        node.inputs.iter().for_each(|&input| decomposer.users[input].push(value));
    }
    for (value, node) in graph.nodes.iter().filter(|&(value, _)| workload.times[value].late_by > 0.0) {
        let Some(large) = large_collective(node).filter(|_| !decomposer.cuts.contains_key(&value)) else { continue };
        let cut = if large.is_a_gather {
            decomposer.cut_of_an_all_gather(value, &large)
        } else {
            decomposer.cut_of_a_reduce_scatter(value, &large)
        };
        for collective in [Some(value), decomposer.second_half(value)].into_iter().flatten() {
            decomposer.cuts.extend(cut.map(|cut| (collective, cut)));
        }
    }
    if decomposer.cuts.is_empty() {
        return None;
    }
    for (value, node) in &graph.nodes {
        decomposer.renamed[value] = decomposer.rebuilt(value, node);
    }
    let results = graph.results.iter().map(|&(port, value)| (port, decomposer.renamed[value])).collect();
    Some(decomposer.builder.finish(results))
}

/// The maps of a contraction's operands, for the part of its result that `part` takes. That has so many axes.
fn maps_of_a_part(maps: &[Map; 2], depth: &[usize], part: &Map, rank: usize) -> [Map; 2] {
    let axes: Map = part.iter().cloned().chain((rank..rank + depth.len()).map(Affine::axis)).collect();
    maps.each_ref().map(|map| map.through(&axes))
}

impl Decomposer<'_> {
    fn are_in_one_scope(&self, a: Value, b: Value) -> bool {
        self.workload.scopes.home(a) == self.workload.scopes.home(b)
    }

    /// If a reduce-scatter is the first half of an all-reduce: the all-gather that is the second. The two are cut
    /// alike.
    fn second_half(&self, scatter: Value) -> Option<Value> {
        let gather = *self.users[scatter].first().filter(|_| self.uses[scatter] == 1)?;
        let (first, second) = (large_collective(&self.graph[scatter])?, large_collective(&self.graph[gather])?);
        let are_halves =
            (first.is_a_gather, second.is_a_gather) == (false, true) && first.dimension == second.dimension;
        let is_whole_again = self.graph[gather].dims == self.graph[self.graph[scatter].inputs[0]].dims;
        (are_halves && is_whole_again && self.are_in_one_scope(scatter, gather)).then_some(gather)
    }

    /// The quickest cut of a collective, if it gains enough.
    ///
    /// `reread_bytes` gives, for a dimension that can be cut, what each piece of the contractions would read again.
    fn best_cut(
        &self,
        value: Value,
        large: &LargeCollective,
        matrix_cycles: f64,
        reread_bytes: impl Fn(usize) -> Option<usize>,
    ) -> Option<Cut> {
        let whole = if large.is_a_gather { value } else { self.graph[value].inputs[0] };
        let (dims, target) = (&self.graph[whole].dims, self.workload.target);
        let halves = || [Some(value), self.second_half(value)].into_iter().flatten();
        let exposed_cycles = halves().map(|half| self.workload.times[half].late_by).sum();
        let latency = large.cycles(0, target) * halves().count() as f64;
        let pair = Pair { exposed_cycles, latency, matrix_cycles, reread_bytes: 0 };
        let priced = |(dimension, count): (usize, usize)| {
            let members = if dimension == large.dimension { large.communicator.size() } else { 1 };
            let cut = Cut::new(dims, dimension, members, count)?;
            Some((in_pieces(Pair { reread_bytes: reread_bytes(dimension)?, ..pair }, count, target), cut))
        };
        let cuts = iproduct!(0..dims.len(), COUNTS).filter_map(priced);
        let (cycles, cut) = cuts.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.members.cmp(&b.1.members)))?;
        (cycles < (1.0 - LEAST_GAIN) * in_pieces(pair, 1, target)).then_some(cut)
    }

    fn cut_of_an_all_gather(&mut self, gather: Value, large: &LargeCollective) -> Option<Cut> {
        let readers = self.readers_of(gather)?;
        let reread = |reader: &Reader, dimension: usize| {
            let node = &self.graph[reader.contraction];
            let Op::Contract { maps, .. } = &node.op else { return None };
            let axis = reader.map[dimension].as_axis()?;
            let is_its_alone = reader.map.iter().filter(|index| index.factor(axis) != 0).count() == 1;
            let is_kept_whole = node.dims.get(axis.index()) == Some(&self.graph[gather].dims[dimension]);
            let other =
                if maps[1 - reader.side].uses(axis) { 0 } else { bytes_of(&self.graph[node.inputs[1 - reader.side]]) };
            (is_its_alone && is_kept_whole).then_some(other)
        };
        let matrix_cycles = readers.iter().map(|reader| self.workload.times[reader.contraction].cycles).sum();
        let cut =
            self.best_cut(gather, large, matrix_cycles, |at| readers.iter().map(|reader| reread(reader, at)).sum())?;
        self.readers.extend(readers.into_iter().map(|reader| (reader.contraction, reader)));
        Some(cut)
    }

    /// The contractions that read an all-gather through views and conversions. Gives nothing if anything else reads it,
    /// or a contraction that is being cut for another collective's sake.
    fn readers_of(&self, gather: Value) -> Option<Vec<Reader>> {
        let rank = self.graph[gather].dims.len();
        let (mut readers, mut pending) = (Vec::<Reader>::new(), vec![(gather, Map::identity(rank), Vec::new())]);
        while let Some((value, map, conversions)) = pending.pop() {
            if self.users[value].len() != self.uses[value] || conversions.len() > MOST_STEPS {
                return None;
            }
            for &user in &self.users[value] {
                let node = Some(&self.graph[user]).filter(|_| self.are_in_one_scope(user, gather))?;
                let is_taken = self.readers.contains_key(&user) || readers.iter().any(|it| it.contraction == user);
                if let (Op::Contract { maps, .. }, false) = (&node.op, is_taken) {
                    let (side, conversions) = (usize::from(node.inputs[1] == value), conversions.clone());
                    readers.push(Reader {
                        contraction: user,
                        side,
                        gather,
                        map: map.through(&maps[side]),
                        conversions,
                    });
                } else if let Op::View(view) = &node.op {
                    pending.push((user, map.through(view), conversions.clone()));
                } else if let (Op::Elementwise(_), [_]) = (&node.op, &node.inputs[..]) {
                    pending.push((user, map.clone(), [&conversions[..], &[user]].concat()));
                } else {
                    return None;
                }
            }
        }
        Some(readers)
    }

    fn cut_of_a_reduce_scatter(&self, scatter: Value, large: &LargeCollective) -> Option<Cut> {
        let operand = self.graph[scatter].inputs[0];
        let rank = self.graph[operand].dims.len();
        let makers = self.makers_of(operand, scatter, &Map::identity(rank), 0);
        let reread = |(contraction, part): &(Value, Map), dimension: usize| {
            let node = &self.graph[*contraction];
            let Op::Contract { maps, depth } = &node.op else { return None };
            let maps = maps_of_a_part(maps, depth, part, rank);
            let read_whole = (0..2).filter(|&side| !maps[side].uses(dimension));
            let has_columns = maps[0].uses(rank - 1) != maps[1].uses(rank - 1);
            has_columns.then(|| read_whole.map(|side| bytes_of(&self.graph[node.inputs[side]])).sum::<usize>())
        };
        let matrix_cycles = makers.iter().map(|(contraction, _)| self.workload.times[*contraction].cycles).sum();
        self.best_cut(scatter, large, matrix_cycles, |at| makers.iter().map(|maker| reread(maker, at)).sum())
    }

    /// The contractions that only `user` has a use for, through this value, each with how `map` reads it.
    fn makers_of(&self, value: Value, user: Value, map: &Map, steps: usize) -> Vec<(Value, Map)> {
        let node = &self.graph[value];
        if self.uses[value] > 1 || !self.are_in_one_scope(value, user) || steps > MOST_STEPS {
            Vec::new()
        } else if matches!(node.op, Op::Contract { .. }) && !self.readers.contains_key(&value) {
            vec![(value, map.clone())]
        } else if let Op::View(view) = &node.op
            && node.elements() == self.graph[node.inputs[0]].elements()
            && Axis::all(node.dims.len()).all(|axis| view.uses(axis))
        {
            self.makers_of(node.inputs[0], value, &view.through(map), steps + 1)
        } else if let Op::Elementwise(_) = node.op {
            node.inputs.iter().flat_map(|&input| self.makers_of(input, value, map, steps + 1)).collect()
        } else {
            Vec::new()
        }
    }

    /// The node in the new graph. What is made in pieces is also joined, for whatever needs it whole.
    fn rebuilt(&mut self, value: Value, node: &Node) -> Value {
        self.builder.source.set(node.source);
        let in_pieces = match (self.cuts.get(&value).zip(large_collective(node)), self.readers.get(&value)) {
            (Some((&cut, large)), _) => Some(self.collective_in_pieces(value, &large, cut)),
            (None, Some(reader)) => self.reader_in_pieces(reader),
            (None, None) => self.elementwise_in_pieces(node),
        };
        let Some((cut, pieces)) = in_pieces else {
            return self.builder.copy_of(node, &node.inputs.iter().map(|&input| self.renamed[input]).collect_vec());
        };
        let whole = cut.joined(&pieces, &node.dims, &self.builder);
        // What follows a reduce-scatter is small, and gains nothing from pieces.
        let is_a_scatter = large_collective(node).is_some_and(|large| !large.is_a_gather);
        if !is_a_scatter || self.second_half(value).is_some() {
            self.pieces.insert(value, (cut, pieces));
        }
        whole
    }

    fn piece(&self, value: Value, cut: Cut, number: usize) -> Value {
        let made = self.pieces.get(&value).filter(|(its_cut, _)| *its_cut == cut);
        made.map_or_else(|| cut.piece(self.renamed[value], number, &self.builder), |(_, pieces)| pieces[number])
    }

    fn collective_in_pieces(&self, value: Value, large: &LargeCollective, cut: Cut) -> (Cut, Vec<Value>) {
        let (node, operand) = (&self.graph[value], self.graph[value].inputs[0]);
        let [whole, part] =
            if large.is_a_gather { [value, operand] } else { [operand, value] }.map(|it| &self.graph[it].dims);
        let of_a_member = cut.of_a_member(whole, part, large.dimension);
        let mut op = node.op.clone();
        if let Op::Collective(collective) = &mut op
            && let Collective {
                pattern: Pattern::Gather { dimension, .. } | Pattern::ReduceScatter { dimension, .. },
                ..
            } = Arc::make_mut(collective)
            && cut.members > 1
        {
            *dimension = 0;
        }
        let result_cut = if large.is_a_gather { cut } else { of_a_member };
        let piece = |number: usize| {
            let operand = match large.is_a_gather {
                true => self.piece(operand, of_a_member, number),
                false => self.part_of(operand, value, &cut.map(whole.len(), number), &cut.dims(whole), 0),
            };
            self.builder.source.set(node.source);
            self.builder.node_of(op.clone(), node.ty, &result_cut.dims(&node.dims), &[operand])
        };
        (result_cut, (0..cut.count).map(piece).collect())
    }

    /// A view of a value, for which its [makers](Self::makers_of) work out no more than that.
    fn part_of(&self, value: Value, user: Value, map: &Map, dims: &[usize], steps: usize) -> Value {
        let node = &self.graph[value];
        if self.makers_of(value, user, map, steps).is_empty() {
            return self.builder.view(self.renamed[value], map, dims);
        }
        let (op, inputs) = if let Op::View(view) = &node.op {
            return self.part_of(node.inputs[0], value, &view.through(map), dims, steps + 1);
        } else if let Op::Contract { maps, depth } = &node.op {
            let op = Op::Contract { maps: maps_of_a_part(maps, depth, map, dims.len()), depth: depth.clone() };
            (op, node.inputs.iter().map(|&input| self.renamed[input]).collect_vec())
        } else {
            let parts = node.inputs.iter().map(|&input| self.part_of(input, value, map, dims, steps + 1));
            (node.op.clone(), parts.collect())
        };
        self.builder.source.set(node.source);
        self.builder.node_of(op, node.ty, dims, &inputs)
    }

    fn reader_in_pieces(&self, reader: &Reader) -> Option<(Cut, Vec<Value>)> {
        let (node, (of_the_gather, gathered)) = (&self.graph[reader.contraction], &self.pieces[&reader.gather]);
        let Op::Contract { maps, depth } = &node.op else { return None };
        let cut = of_the_gather.along(reader.map[of_the_gather.dimension].as_axis()?.index());
        let (dims, first_axis) = (cut.dims(&node.dims), cut.first_axis());
        let own_axes = Map::of_axes(first_axis..dims.len() + depth.len());
        let own_map: Map = (0..first_axis).map(Affine::axis).chain(reader.map.through(&own_axes).0).collect();
        let piece = |(number, &gathered): (usize, &Value)| {
            let mut maps = maps_of_a_part(maps, depth, &cut.map(node.dims.len(), number), dims.len());
            let mut inputs = node.inputs.iter().map(|&input| self.renamed[input]).collect_vec();
            maps[reader.side] = own_map.clone();
            inputs[reader.side] = self.converted(gathered, &reader.conversions);
            self.builder.source.set(node.source);
            self.builder.node_of(Op::Contract { maps, depth: depth.clone() }, node.ty, &dims, &inputs)
        };
        Some((cut, gathered.iter().enumerate().map(piece).collect()))
    }

    /// A piece, put through the conversions that the whole went through.
    fn converted(&self, mut piece: Value, conversions: &[Value]) -> Value {
        for &conversion in conversions {
            let node = &self.graph[conversion];
            self.builder.source.set(node.source);
            piece = self.builder.node_of(node.op.clone(), node.ty, &self.builder.dims(piece), &[piece]);
        }
        piece
    }

    /// Elementwise work is cut like an operand that is in pieces, unless another operand comes from a later
    /// contraction.
    fn elementwise_in_pieces(&self, node: &Node) -> Option<(Cut, Vec<Value>)> {
        let Op::Elementwise(_) = node.op else { return None };
        let (leader, cut) = node.inputs.iter().find_map(|input| Some((*input, self.pieces.get(input)?.0)))?;
        let is_cut_alike = |input: &Value| self.pieces.get(input).is_some_and(|(its_cut, _)| *its_cut == cut);
        let is_there = |input: &Value| self.workload.times[*input].ready <= self.workload.times[leader].ready;
        if !node.inputs.iter().all(|input| is_cut_alike(input) || is_there(input)) {
            return None;
        }
        let piece = |number: usize| {
            let operands = node.inputs.iter().map(|&input| self.piece(input, cut, number)).collect_vec();
            self.builder.node_of(node.op.clone(), node.ty, &cut.dims(&node.dims), &operands)
        };
        Some((cut, (0..cut.count).map(piece).collect()))
    }
}
