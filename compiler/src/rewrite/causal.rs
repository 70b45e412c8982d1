//! Leaves out the work that a causal mask hides.
//!
//! A contraction over a triangle of zeros is cut into bands of rows, each summed only as far as it can see, and the
//! cut is pushed back through all that feeds it. Where the skipped columns may count, `skipped.rs` adds their share.

mod skipped;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use tpuc_isa::LANES;

use super::triangles::{Analysis, Triangle};
use crate::graph::formula::Prim;
use crate::graph::map::{Affine, Dims, Map};
use crate::graph::{Graph, GraphBuilder, Node, Op, Placement, Value};

const MOST_BANDS: usize = 8;
/// Each band is a kernel, which should have at least so many scores to pay for its launch.
const SCORES_IN_A_BAND: usize = 1 << 20;
/// How far back a cut is followed.
const MOST_DEPTH: usize = 32;

/// The start and length along each dimension.
type Ranges = Vec<(usize, usize)>;

pub fn skip_hidden_blocks(graph: Graph) -> Graph {
    let analysis = Analysis::of(&graph);
    let bands = |value: Value| analysis.banded(value).filter(|&(_, mask)| !analysis.escaped.contains(&mask));
    if !graph.nodes.keys().any(|value| bands(value).is_some()) {
        return graph;
    }
    let mut cutter = Cutter {
        analysis: &analysis,
        builder: GraphBuilder::default(),
        whole: SecondaryMap::new(),
        parts: FxHashMap::default(),
    };
    for (value, node) in &graph.nodes {
        cutter.builder.source.set(node.source);
        // A conversion of the sums goes into the bands too, so that they leave in their final type.
        let sums = if node.op == Op::Elementwise(Prim::Convert) { node.inputs[0] } else { value };
        cutter.whole[value] = match bands(sums) {
            Some((row, _)) => cutter.in_bands(value, row, analysis.band_rows(sums, row)),
            None => {
                let inputs: Vec<Value> = node.inputs.iter().map(|&input| cutter.whole[input]).collect();
                cutter.builder.node_of(node.op.clone(), node.ty, &node.dims, &inputs)
            }
        };
    }
    let results = graph.results.iter().map(|&(port, value)| (port, cutter.whole[value])).collect();
    cutter.builder.finish(results)
}

impl Analysis<'_> {
    /// The dimension along which a contraction is worth cutting, and its mask.
    fn banded(&self, value: Value) -> Option<(usize, Value)> {
        let node = &self.graph[value];
        let (side, Triangle { row, reach, .. }) = self.contracted(node)?;
        (self.band_rows(value, row) + 1 < node.dims[row] && reach < node.dims[row])
            .then_some((row, self.masks[node.inputs[side]]?))
    }

    fn band_rows(&self, value: Value, row: usize) -> usize {
        let node = &self.graph[value];
        let scores = self.contracted(node).map_or(0, |(side, _)| self.graph[node.inputs[side]].elements());
        node.dims[row].div_ceil((scores / SCORES_IN_A_BAND).clamp(1, MOST_BANDS)).next_multiple_of(LANES)
    }
}

struct Cutter<'a> {
    analysis: &'a Analysis<'a>,
    builder: GraphBuilder,
    /// What each value of the old graph has become, and each part of one.
    whole: SecondaryMap<Value, Value>,
    parts: FxHashMap<(Value, Ranges), Value>,
}

fn lengths(region: &Ranges) -> Dims {
    region.iter().map(|range| range.1).collect()
}

fn shifting(region: &Ranges) -> Map {
    region.iter().enumerate().map(|(axis, range)| Affine::axis(axis).shifted(range.0 as i64)).collect()
}

/// The columns that some rows can see.
fn visible(rows: (usize, usize), reach: usize, columns: usize) -> (usize, usize) {
    (0, (rows.0 + rows.1 + reach).next_multiple_of(LANES).min(columns))
}

impl Cutter<'_> {
    fn in_bands(&mut self, value: Value, row: usize, band_rows: usize) -> Value {
        let node = &self.analysis.graph[value];
        let (rows, mut whole) = (node.dims[row], self.builder.node_of(Op::Undefined, node.ty, &node.dims, &[]));
        // No dimension may be 1, so a single row at the end joins the band before it.
        for start in (0..rows - 1).step_by(band_rows) {
            let mut region: Ranges = node.dims.iter().map(|&size| (0, size)).collect();
            region[row] = (start, if start + band_rows + 1 < rows { band_rows } else { rows - start });
            let band = self.computed(value, &region, MOST_DEPTH).unwrap_or_else(|| self.sliced(value, &region));
            whole = self.builder.node_of(
                Op::Update(Placement::fixed(shifting(&region))),
                node.ty,
                &node.dims,
                &[whole, band],
            );
        }
        whole
    }

    fn sliced(&self, value: Value, region: &Ranges) -> Value {
        self.builder.view(self.whole[value], &shifting(region), &lengths(region))
    }

    fn part(&mut self, value: Value, region: Ranges, depth: usize) -> Value {
        let key = (value, region);
        if let Some(&part) = self.parts.get(&key) {
            return part;
        }
        let (node, region) = (&self.analysis.graph[value], &key.1);
        let is_saving = self.analysis.scores[value].is_some()
            || self.analysis.masks[value].is_some()
            || self.analysis.contracted(node).is_some() && depth + 1 == MOST_DEPTH;
        let computed = if is_saving && depth > 0 { self.computed(value, region, depth) } else { None };
        let part = computed.unwrap_or_else(|| self.sliced(value, region));
        self.parts.insert(key, part);
        part
    }

    /// The region of `value` that `map` reads from a region, and the map into it.
    fn region_under(&self, value: Value, map: &Map, region: &Ranges) -> (Ranges, Map) {
        let (mut map, sizes) = (map.through(&shifting(region)), lengths(region));
        let mut under = Ranges::new();
        for (index, &size) in map.0.iter_mut().zip(&self.analysis.graph[value].dims) {
            let (least, most) = index.bounds(&sizes);
            // No dimension may be 1, so one along which the map stands still is kept whole.
            let (first, last) = if least < most { (least, most) } else { (0, size as i64 - 1) };
            index.offset -= first;
            under.push((first as usize, (last - first) as usize + 1));
        }
        (under, map)
    }

    /// The part of `value` that `map` reads from a region, and the map into that part.
    fn part_under(&mut self, value: Value, map: &Map, region: &Ranges, depth: usize) -> (Value, Map) {
        let (under, map) = self.region_under(value, map, region);
        (self.part(value, under, depth), map)
    }

    /// A part of a value, from parts of its operands.
    fn computed(&mut self, value: Value, region: &Ranges, depth: usize) -> Option<Value> {
        let (node, depth) = (&self.analysis.graph[value], depth - 1);
        match &node.op {
            Op::Elementwise(_) => {
                let inputs: Vec<_> = node.inputs.iter().map(|&input| self.part(input, region.clone(), depth)).collect();
                Some(self.like(node, node.op.clone(), &lengths(region), &inputs))
            }
            Op::View(map) => {
                let (part, map) = self.part_under(node.inputs[0], map, region, depth);
                Some(self.builder.view(part, &map, &lengths(region)))
            }
            Op::Reduce { .. } => self.reduction(node, region, depth),
            Op::Contract { maps, depth: summed } => self.contraction(node, maps, summed, region, depth),
            Op::Parameter(_)
            | Op::Words(_)
            | Op::Table(_)
            | Op::Splat(_)
            | Op::Iota(_)
            | Op::Undefined
            | Op::Gather(_)
            | Op::Update(_)
            | Op::Indices { .. }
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

    fn reduction(&mut self, node: &Node, region: &Ranges, depth: usize) -> Option<Value> {
        let Triangle { row, column, reach, may_count, .. } = self.analysis.reduced(node)?;
        let columns = self.analysis.graph[node.inputs[0]].dims[column];
        let mut seen = region.clone();
        seen.insert(column, (0, 0));
        seen[column] = visible(seen[row], reach, columns);
        let part = self.part(node.inputs[0], seen.clone(), depth);
        let reduced = self.like(node, node.op.clone(), &lengths(region), &[part]);
        let skipped = columns - seen[column].1;
        if !may_count || skipped == 0 {
            return Some(reduced);
        }
        self.with_skipped_elements(node, reduced, &seen, skipped, depth)
    }

    fn contraction(
        &mut self,
        node: &Node,
        maps: &[Map; 2],
        summed: &[usize],
        region: &Ranges,
        depth: usize,
    ) -> Option<Value> {
        let whole: Ranges = region.iter().copied().chain(summed.iter().map(|&size| (0, size))).collect();
        let mut seen = whole.clone();
        let triangle = self.analysis.contracted(node);
        if let Some((_, Triangle { row, column, reach, .. })) = triangle {
            seen[column] = visible(seen[row], reach, seen[column].1);
        }
        let [(lhs, lhs_map), (rhs, rhs_map)] = [0, 1].map(|side| {
            let (part, map) = self.part_under(node.inputs[side], &maps[side], &seen, depth);
            if matches!(self.analysis.graph[node.inputs[side]].op, Op::View(_)) {
                (part, map)
            } else {
                self.builder.under_view(part, &map)
            }
        });
        let op = Op::Contract { maps: [lhs_map, rhs_map], depth: lengths(&seen)[region.len()..].into() };
        let sums = self.like(node, op, &lengths(region), &[lhs, rhs]);
        match triangle {
            Some((side, triangle)) if triangle.may_count && seen != whole => {
                self.with_skipped_products(node, maps, side, sums, &seen, depth)
            }
            Some(_) | None => Some(sums),
        }
    }
}
