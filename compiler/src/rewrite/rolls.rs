//! Turns the rolls of one array, as a periodic stencil has them, into slices of one copy with a wrapped border.
//!
//! A roll is a concatenation of two slices, and so a copy of the whole array. Slices need none, and share their
//! fetches.

use std::cmp::Ordering;

use cranelift_entity::SecondaryMap;
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;
use tpuc_isa::LANES;

use crate::graph::map::{Affine, Dims, Map, squeezed};
use crate::graph::{Graph, GraphBuilder, Node, Op, Placement, Value, packing};

/// A wider border would cost as much as it saves.
const WIDEST_BORDER: usize = 16;
/// A smaller array's rolls are bound by latency, and the border's copies would only add to that.
const LEAST_ELEMENTS: usize = 1 << 18;
/// From this many elements on the lanes, the border ahead of them is padded to a whole row. That adds at most an
/// eighth.
const LEAST_ALIGNED_LANES: usize = 8 * LANES;

/// Its element at an index is that of `array` at the index plus `shifts`, wrapped round.
#[derive(Clone)]
struct Roll {
    array: Value,
    shifts: Vec<i64>,
}

/// Along one dimension, a range of an array and where it goes in the copy with a border.
#[derive(Clone, Copy)]
struct Stretch {
    from: usize,
    to: usize,
    length: usize,
}

pub fn wrap_rolled_arrays(graph: Graph) -> Graph {
    let mut rolls: SecondaryMap<Value, Option<Roll>> = SecondaryMap::new();
    let mut all_shifts: FxHashMap<Value, Vec<Vec<i64>>> = FxHashMap::default();
    for (value, node) in &graph.nodes {
        let Some(mut roll) = as_roll(&graph, node) else { continue };
        if let Some(inner) = &rolls[roll.array] {
            roll = Roll { array: inner.array, shifts: izip!(&inner.shifts, roll.shifts).map(|(a, b)| a + b).collect() };
        }
        let is_near = |(shift, size): (&i64, &usize)| shift.unsigned_abs() as usize <= WIDEST_BORDER.min(size / 4);
        if roll.shifts.iter().zip(&node.dims).all(is_near) {
            all_shifts.entry(roll.array).or_default().push(roll.shifts.clone());
            rolls[value] = Some(roll);
        }
    }
    all_shifts.retain(|_, shifts| shifts.len() > 1);
    if all_shifts.is_empty() {
        return graph;
    }

    let b = GraphBuilder::default();
    let mut copies: SecondaryMap<Value, Value> = SecondaryMap::new();
    // For each rolled array: its copy with a border, and where the array begins in that.
    let mut bordered: FxHashMap<Value, (Value, Dims)> = FxHashMap::default();
    for (value, node) in &graph.nodes {
        let Some((roll, shifts)) = rolls[value].as_ref().and_then(|roll| Some((roll, all_shifts.get(&roll.array)?)))
        else {
            copies[value] = b.copy_of(node, &node.inputs.iter().map(|&input| copies[input]).collect_vec());
            continue;
        };
        b.source.set(node.source);
        let (copy, origin) = bordered.entry(roll.array).or_insert_with(|| with_border(&b, copies[roll.array], shifts));
        let firsts = izip!(origin.iter(), &roll.shifts).map(|(&origin, shift)| origin as i64 + shift);
        copies[value] = b.view(*copy, &starting_at(firsts), &node.dims);
    }
    b.finish(graph.results.iter().map(|&(port, value)| (port, copies[value])).collect())
}

fn starting_at(firsts: impl Iterator<Item = i64>) -> Map {
    firsts.enumerate().map(|(axis, first)| Affine::axis(axis).shifted(first)).collect()
}

/// If a node is two slices of one array, which have changed places along one dimension.
fn as_roll(graph: &Graph, node: &Node) -> Option<Roll> {
    let earlier = &graph[*node.inputs.first()?];
    let [(array, shifts, first), (other, other_shifts, second)] =
        [moved_part(graph, earlier)?, moved_part(graph, node)?];
    let dimension = shifts.iter().positions(|&shift| shift != 0).exactly_one().ok()?;
    let size = node.dims[dimension] as i64;
    let mut wrapped = shifts.clone();
    wrapped[dimension] -= size;
    let is_whole = graph[earlier.inputs[0]].op == Op::Undefined && first + second == node.elements();
    let is_a_roll = is_whole && array == other && other_shifts == wrapped && graph[array].dims == node.dims;
    let shifts = if 2 * shifts[dimension] <= size { shifts } else { wrapped };
    (is_a_roll && node.elements() >= LEAST_ELEMENTS).then_some(Roll { array, shifts })
}

/// For an update with a box of an array: the array, how much further on the box lies there, and its elements.
fn moved_part(graph: &Graph, update: &Node) -> Option<(Value, Vec<i64>, usize)> {
    let (Op::Update(Placement { map: to, starts }), part) = (&update.op, &graph[*update.inputs.get(1)?]) else {
        return None;
    };
    let Op::View(from) = &part.op else { return None };
    let is_a_box = to.iter().all(|index| matches!(index.terms[..], [] | [(_, 1)]));
    let is_alike = from.len() == to.len() && izip!(from.iter(), to.iter()).all(|(from, to)| from.terms == to.terms);
    let shifts = izip!(from.iter(), to.iter()).map(|(from, to)| from.offset - to.offset).collect();
    (starts.is_empty() && is_a_box && is_alike).then(|| (part.inputs[0], shifts, part.elements()))
}

/// A copy of an array with a border wide enough for all the shifts, and where the array begins in it.
fn with_border(b: &GraphBuilder, array: Value, all_shifts: &[Vec<i64>]) -> (Value, Dims) {
    let (ty, dims) = (b.ty(array), b.dims(array));
    let rank = dims.len();
    let widest = |dimension: usize, sign: i64| all_shifts.iter().map(|it| (sign * it[dimension]).max(0) as usize).max();
    let [before, after]: [Dims; 2] = [-1, 1].map(|sign| (0..rank).filter_map(|at| widest(at, sign)).collect());
    // The array itself stays in whole rows and words.
    let unit = |dimension: usize| match rank - dimension {
        1 if dims[dimension] >= LEAST_ALIGNED_LANES => LANES,
        2 => packing(ty),
        _ => 1,
    };
    let origin: Dims = (0..rank).map(|at| before[at].next_multiple_of(unit(at))).collect();
    let all: Dims = izip!(&origin, &dims, &after).map(|(origin, size, after)| origin + size + after).collect();

    // Along a dimension: the array itself, its end as the border before it, and its start as the border after it.
    let stretches = |at: usize| {
        let (size, origin) = (dims[at], origin[at]);
        let stretches = [
            Stretch { from: 0, to: origin, length: size },
            Stretch { from: size - before[at], to: origin - before[at], length: before[at] },
            Stretch { from: 0, to: origin + size, length: after[at] },
        ];
        stretches.into_iter().filter(|stretch| stretch.length > 0)
    };
    // A corner is copied only if some roll reaches into it.
    let reaches = |(&shift, stretch, origin): (&i64, &Stretch, &usize)| match stretch.to.cmp(origin) {
        Ordering::Less => shift < 0,
        Ordering::Equal => true,
        Ordering::Greater => shift > 0,
    };
    let is_read = |part: &[Stretch]| all_shifts.iter().any(|shifts| izip!(shifts, part, &origin).all(reaches));
    let mut copy = b.node_of(Op::Undefined, ty, &all, &[]);
    for part in (0..rank).map(stretches).multi_cartesian_product().filter(|part| is_read(part)) {
        let sizes: Dims = part.iter().map(|stretch| stretch.length).collect();
        let squeezing = Map::squeezing(&sizes);
        let from = starting_at(part.iter().map(|stretch| stretch.from as i64)).through(&squeezing);
        let to = starting_at(part.iter().map(|stretch| stretch.to as i64)).through(&squeezing);
        let values = b.view(array, &from, &squeezed(&sizes));
        copy = b.node_of(Op::Update(Placement::fixed(to)), ty, &all, &[copy, values]);
    }
    (copy, origin)
}
