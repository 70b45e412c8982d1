//! The moves that change layouts.
//!
//! A new layout for one value often loses at first, since its neighbours must then transpose it, and wins once they
//! follow. So a move spreads: it gives the neighbours the matching layout one by one, breadth first, and keeps the
//! prefix of those steps that is cheapest, as Kernighan and Lin's partitioning does.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::body::{Load, NestId};
use super::decisions::ordered_dims;
use super::extraction::Extraction;
use super::moves::{LEAST_GAIN, MOST_NEIGHBOURS};
use super::orders;
use crate::graph::map::{Dims, Map, distinct, picked};
use crate::graph::{Op, vregs};
use crate::rewrite::classes::{ClassId, ClassKind};

/// How many values one move lays out anew: on its own, and as part of a move that changes storage.
const MOST_STEPS: usize = 12;
const MOST_NEARBY_STEPS: usize = 2;
/// How many of a value's longest dimensions are tried on the lanes.
const MOST_LANES: usize = 4;
/// A layout that no neighbour has is tried only if it takes at most so many times the vregs.
const MOST_GROWTH: f64 = 8.0;
/// The updates of one array change their layout together, unless there are more than this.
const MOST_UPDATES: usize = 64;

/// The classes that moves have spread to, with the orders. Spreading from there would mostly go over the same ground.
pub type Reached = FxHashSet<(ClassId, Dims)>;

/// Gives a class the best layout that can be found for it and its neighbours.
pub fn improve(extraction: &mut Extraction, class: ClassId, reached: &mut Reached) {
    try_candidates(extraction, class, |extraction, order| {
        if reached.contains(&(class, order.clone())) {
            lay_out(extraction, class, &order);
        } else {
            reached.extend(spread(extraction, class, order, MOST_STEPS));
        }
    });
}

/// As [`improve`] within a few steps, for a class whose nest some other move has just rebuilt.
pub fn improve_nearby(extraction: &mut Extraction, class: ClassId) {
    if extraction.readers(class).len() <= MOST_NEIGHBOURS {
        try_candidates(extraction, class, |extraction, order| _ = spread(extraction, class, order, MOST_NEARBY_STEPS));
    }
}

/// Makes the move with each order that is worth trying for a class, and keeps the one that gains most, if any does.
fn try_candidates(extraction: &mut Extraction, class: ClassId, mut make_move: impl FnMut(&mut Extraction, Dims)) {
    let Some(nest) = extraction.nests_of(class).next() else { return };
    let is_awkward = |&nest: &NestId| extraction.price(nest).rearranges() || extraction.price(nest).may_lie_better;
    if !is_free_to_lay_out(extraction, class)
        || !(is_awkward(&nest) || extraction.readers(class).iter().any(is_awkward))
    {
        return;
    }
    let start = extraction.checkpoint();
    let mut best = (start.cycles - LEAST_GAIN, Vec::new());
    for order in candidates(extraction, nest) {
        make_move(extraction, order);
        let cycles = extraction.checkpoint().cycles;
        if cycles < best.0 {
            best = (cycles, extraction.changes_since(start));
        }
        extraction.roll_back(start);
    }
    extraction.apply(best.1);
}

/// Leaves the program after the cheapest number of steps, which may be none. Returns all the steps.
fn spread(extraction: &mut Extraction, class: ClassId, order: Dims, most_steps: usize) -> Vec<(ClassId, Dims)> {
    let mut best = extraction.checkpoint();
    let mut steps = vec![(class, order)];
    let mut taken = 0;
    while let Some((class, order)) = steps.get(taken) {
        let laid_out = lay_out(extraction, *class, order);
        taken += 1;
        if extraction.checkpoint().cycles < best.cycles - LEAST_GAIN {
            best = extraction.checkpoint();
        }
        if steps.len() >= most_steps {
            continue;
        }
        let nests = laid_out.iter().flat_map(|&class| extraction.nests_of(class));
        for (neighbour, order) in nests.flat_map(|nest| matching_neighbours(extraction, nest)) {
            let is_new =
                steps.iter().all(|step| step.0 != neighbour) && extraction.decisions()[neighbour].order != order;
            if is_new && steps.len() < most_steps {
                steps.push((neighbour, order));
            }
        }
    }
    extraction.roll_back(best);
    steps
}

/// Gives an order to a class and to those that share its buffer, if they can have it. Returns those classes.
fn lay_out(extraction: &mut Extraction, class: ClassId, order: &[usize]) -> Vec<ClassId> {
    let decisions = extraction.decisions();
    if !suits(decisions.op(class), order) || undoes_a_copy(extraction, class, order) {
        return Vec::new();
    }
    let sharing =
        if let Op::Update(_) = decisions.op(class) { updates_of_one_array(extraction, class) } else { vec![class] };
    let changes = sharing.iter().map(|&class| decisions.with_order(class, order)).collect_vec();
    extraction.apply(changes);
    sharing
}

/// Whether an operation can give its result in an order. A contraction's lanes must belong to one operand alone.
pub fn suits(op: &Op, order: &[usize]) -> bool {
    let (Op::Contract { maps, .. }, Some(&columns)) = (op, order.last()) else { return true };
    maps[0].uses(columns) != maps[1].uses(columns)
}

/// Whether an order would defeat an update of a whole array. That is a copy, made to keep the array's outer dimensions
/// off the lanes and the sublanes.
fn undoes_a_copy(extraction: &Extraction, class: ClassId, order: &[usize]) -> bool {
    let (classes, spelling) = (extraction.setting.classes, extraction.decisions().spelling(class));
    let is_a_copy =
        matches!(spelling.head.op, Op::Update(_)) && classes[spelling.children[1]].dims == classes[class].dims;
    is_a_copy && order.iter().rev().take(2).any(|&dimension| dimension + 2 < order.len())
}

/// This update and those before and after it, with their bases. It is empty if there are too many.
fn updates_of_one_array(extraction: &Extraction, update: ClassId) -> Vec<ClassId> {
    let (classes, decisions) = (extraction.setting.classes, extraction.decisions());
    let is_update = |class: ClassId| matches!(decisions.op(class), Op::Update(_));
    let base_of = |update: ClassId| decisions.spelling(update).children[0];
    let previous =
        |&update: &ClassId| Some(decisions.spelling(base_of(update)).children[0]).filter(|&it| is_update(it));
    let next = |&update: &ClassId| {
        let mut readers = extraction.readers(update).iter().take(MOST_NEIGHBOURS);
        let base = readers.find(|reader| classes[reader.class].kind == ClassKind::UpdateBase)?.class;
        let is_whole = decisions.spelling(base).children[0] == update;
        is_whole.then_some(classes[base].parents[0])
    };
    let earlier = std::iter::successors(Some(update), previous);
    let later = std::iter::successors(next(&update), next);
    let updates = earlier.chain(later).take(MOST_UPDATES + 1).collect_vec();
    if updates.len() > MOST_UPDATES {
        return Vec::new();
    }
    updates.into_iter().flat_map(|update| [update, base_of(update)]).collect()
}

fn is_free_to_lay_out(extraction: &Extraction, class: ClassId) -> bool {
    let is_free = match extraction.decisions().op(class) {
        Op::Splat(_)
        | Op::Iota(_)
        | Op::Elementwise(_)
        | Op::View(_)
        | Op::Gather(_)
        | Op::Update(_)
        | Op::Reduce { .. }
        | Op::Contract { .. } => true,
        Op::Parameter(_)
        | Op::Words(_)
        | Op::Table(_)
        | Op::Undefined
        | Op::Scatter(_)
        | Op::PerDevice(_)
        | Op::Collective(_)
        | Op::Network { .. }
        | Op::Indices { .. }
        | Op::Carried(..)
        | Op::While { .. }
        | Op::Conditional { .. }
        | Op::Pick(_) => false,
    };
    is_free
        && extraction.setting.classes[class].kind == ClassKind::Value
        && extraction.decisions()[class].order.len() > 1
}

/// Whether a class is its operand as it is, which only another layout can make worth storing.
pub fn is_copy(extraction: &Extraction, class: ClassId) -> bool {
    let classes = extraction.setting.classes;
    let spelling = extraction.decisions().spelling(class);
    let Op::View(map) = &spelling.head.op else { return false };
    *map == Map::identity(map.len()) && classes[spelling.children[0]].dims == classes[class].dims
}

/// The orders that match a neighbour, and those that fill the vregs best for each choice of lanes.
fn candidates(extraction: &Extraction, nest: NestId) -> Vec<Dims> {
    let (classes, class) = (extraction.setting.classes, nest.class);
    let (dims, present) = (ordered_dims(classes, &classes[class]), &extraction.decisions()[class].order);
    let mut found = Vec::new();
    for load in extraction.body(nest).data() {
        found.extend(order_to_read(extraction, nest, load));
    }
    for &reader in extraction.readers(class).iter().take(MOST_NEIGHBOURS) {
        let loads = extraction.body(reader).data().filter(|load| load.nest.class == class);
        found.extend(loads.filter_map(|load| order_to_be_read(extraction, reader, load)));
    }
    let rank = dims.len();
    let size = |order: &Dims| vregs(&picked(dims, order.iter().copied()));
    // A product's lanes decide which operand the MXU holds still, which may count for more than its own padding.
    let is_product = matches!(extraction.decisions().op(class), Op::Contract { .. });
    let most_vregs = if is_product { f64::INFINITY } else { size(present) * MOST_GROWTH };
    let longest_first = (0..rank).rev().sorted_by_key(|&axis| std::cmp::Reverse(dims[axis]));
    for lane in longest_first.take(MOST_LANES).chain([present[rank - 1]]) {
        let rows = present.iter().rev().filter(|&&row| row != lane);
        let with_each_row = rows.map(|&row| orders::ending_in(rank, row, lane));
        let roomiest = with_each_row.min_by(|a, b| size(a).total_cmp(&size(b)));
        found.extend(roomiest.filter(|order| size(order) <= most_vregs));
    }
    distinct(found.into_iter().filter(|order| order != present)).into_vec()
}

/// The classes that a nest loads and those that load it, with the orders that would match its own.
fn matching_neighbours(extraction: &Extraction, nest: NestId) -> Vec<(ClassId, Dims)> {
    let mut neighbours = Vec::new();
    for load in extraction.body(nest).data() {
        neighbours.extend(order_to_be_read(extraction, nest, load).map(|order| (load.nest.class, order)));
    }
    for &reader in extraction.readers(nest.class).iter().take(MOST_NEIGHBOURS) {
        let load = extraction.body(reader).data().find(|load| load.nest == nest);
        neighbours
            .extend(load.and_then(|load| order_to_read(extraction, reader, load)).map(|order| (reader.class, order)));
    }
    neighbours.retain(|&(class, _)| {
        is_free_to_lay_out(extraction, class) && extraction.readers(class).len() <= MOST_NEIGHBOURS
    });
    neighbours
}

/// The order for a nest's class in which the nest reads a load as that lies. A broadcast does not settle one.
fn order_to_read(extraction: &Extraction, nest: NestId, load: &Load) -> Option<Dims> {
    let (sizes, map, op) = (&extraction.body(nest).sizes, &load.placement.map, extraction.decisions().op(nest.class));
    if matches!(op, Op::Contract { .. }) || !(0..sizes.len()).all(|axis| map.uses(axis)) {
        return None;
    }
    let order = orders::of_nest(&extraction.price(load.nest).result.order, map, sizes);
    Some(if let Op::Update(placement) = op { orders::of_array(&order, &placement.map, sizes) } else { order })
}

/// The order for a loaded class in which a nest reads it as it lies.
fn order_to_be_read(extraction: &Extraction, nest: NestId, load: &Load) -> Option<Dims> {
    let decisions = extraction.decisions();
    let is_by_contraction = matches!(decisions.op(nest.class), Op::Contract { .. });
    let is_of_reduction = matches!(decisions.op(load.nest.class), Op::Reduce { .. });
    if is_by_contraction || is_of_reduction {
        return None;
    }
    let sizes = &extraction.body(nest).sizes;
    let own = &decisions[nest.class].order;
    let nest_order = if let Op::Update(placement) = decisions.op(nest.class) {
        orders::of_update(own, &placement.map, sizes)
    } else if matches!(decisions.op(nest.class), Op::Scatter(_) | Op::Network { .. }) {
        (0..sizes.len()).collect()
    } else {
        own.clone()
    };
    Some(orders::of_array(&nest_order, &load.placement.map, sizes))
}
