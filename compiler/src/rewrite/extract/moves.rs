//! The moves that change a spelling or a storage.
//!
//! Where layouts are free too, a move is judged only after the nests that it rebuilt have been laid out again. That is
//! what makes the choice a joint one: a value is stored, or inlined, for the sake of a layout that this makes possible.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::body::{NestId, is_always_inlined, is_free};
use super::decisions::Decision;
use super::extraction::Extraction;
use super::{Freedom, layouts};
use crate::graph::Op;
use crate::graph::map::Dims;
use crate::rewrite::classes::{ClassId, ClassKind};
use crate::rewrite::rewritten::{Storage, can_be_inlined};

/// A move must gain so many cycles, so that rounding cannot make the search go round in circles.
pub const LEAST_GAIN: f64 = 1.0;
/// The most neighbours of a class that one move changes with it. A class with more readers is changed only by its own
/// moves. Both keep the search linear.
pub const MOST_NEIGHBOURS: usize = 16;
/// How many of the nests that a move rebuilt are laid out again.
const MOST_LAID_OUT_AGAIN: usize = 3;
/// A longer sum takes more time than its result's trip through HBM, so it is not worth trying to recompute.
const MOST_RECOMPUTED_DEPTH: usize = 256;

type Move = Vec<(ClassId, Decision)>;

/// Tries the other spellings of a class.
pub fn respell(extraction: &mut Extraction, class: ClassId, freedom: Freedom) {
    let spellings = &extraction.setting.classes[class].spellings;
    if spellings.len() == 1 || !extraction.uses(class) {
        return;
    }
    let mut moves = Vec::new();
    for spelling in (0..spellings.len()).filter(|&spelling| spelling != extraction.decisions()[class].spelling) {
        let alone = respelling(extraction, class, spelling);
        let with_siblings = siblings_respelled(extraction, class, spelling);
        if !with_siblings.is_empty() {
            moves.push([alone.clone(), with_siblings].concat());
        }
        if freedom.storage && can_be_inlined(&spellings[spelling].head.op) && may_be_inlined(extraction, class) {
            let mut inlined = alone.clone();
            inlined[0].1.storage = Storage::Inlined;
            moves.push(inlined);
        }
        moves.push(alone);
    }
    make_best(extraction, moves, freedom);
}

/// The class in another spelling, followed by what that makes of its new operands.
fn respelling(extraction: &Extraction, class: ClassId, spelling: usize) -> Move {
    let (classes, decisions) = (extraction.setting.classes, extraction.decisions());
    let new = &classes[class].spellings[spelling];
    let storage = if can_be_inlined(&new.head.op) { decisions[class].storage } else { Storage::Stored };
    let present = &decisions[class].order;
    let order: Dims =
        if layouts::suits(&new.head.op, present) { present.clone() } else { (0..present.len()).collect() };
    let mut changes = vec![(class, Decision { spelling, storage, order: order.clone() })];
    for &operand in new.children.iter().filter(|&&operand| !extraction.uses(operand)) {
        let is_copy = layouts::is_copy(extraction, operand);
        let is_like_contraction =
            matches!(decisions.op(operand), Op::Contract { .. }) && classes[operand].dims == classes[class].dims;
        if classes[operand].kind == ClassKind::UpdateBase {
            // An update and its base are one buffer.
            changes.push((operand, Decision { spelling: 0, storage: Storage::Stored, order: order.clone() }));
        } else if is_copy {
            changes.push(decisions.with_storage(operand, Storage::Stored));
        } else if is_like_contraction && layouts::suits(decisions.op(operand), present) {
            changes.push(decisions.with_order(operand, present));
        }
    }
    changes
}

/// Has other classes use a spelling's new operands too, so that they share the cost of those.
fn siblings_respelled(extraction: &Extraction, class: ClassId, spelling: usize) -> Move {
    let (classes, decisions) = (extraction.setting.classes, extraction.decisions());
    let mut changes = Vec::new();
    for &operand in classes[class].spellings[spelling].children.iter().filter(|&&operand| !extraction.uses(operand)) {
        let siblings = classes[operand].parents.iter().take(MOST_NEIGHBOURS);
        for &sibling in siblings.filter(|&&sibling| sibling != class && extraction.uses(sibling)) {
            let spellings = &classes[sibling].spellings;
            let sharing = spellings.iter().position(|it| it.children.contains(&operand) && can_be_inlined(&it.head.op));
            changes.extend(sharing.map(|spelling| (sibling, Decision { spelling, ..decisions[sibling].clone() })));
        }
    }
    changes
}

/// Tries the other ways to store a class.
pub fn change_storage(extraction: &mut Extraction, class: ClassId, freedom: Freedom) {
    let own = &extraction.setting.classes[class];
    // The scalar unit's work is all but free, and it cannot do everything: scalars stay as they start.
    if own.is_handover() || own.is_scalar() || !extraction.uses(class) || is_free(extraction.decisions().op(class)) {
        return;
    }
    let moves = match extraction.decisions()[class].storage {
        Storage::Inlined => ways_to_store(extraction, class),
        Storage::Stored if is_shallow_contraction(extraction, class) => ways_to_recompute(extraction, class),
        Storage::Stored => ways_to_inline(extraction, class),
        Storage::Recomputed => {
            let mut moves = ways_to_inline(extraction, class);
            moves.push(vec![extraction.decisions().with_storage(class, Storage::Stored)]);
            moves
        }
    };
    make_best(extraction, moves, freedom);
}

/// The moves that store a class: as well as its stored operands, or in their place.
fn ways_to_store(extraction: &Extraction, class: ClassId) -> Vec<Move> {
    let (classes, decisions) = (extraction.setting.classes, extraction.decisions());
    let operands = &decisions.spelling(class).children;
    let is_broadcast = classes[class].elements() > classes[operands[0]].elements();
    if is_broadcast || is_always_inlined(classes, decisions, class) || !may_gain_from_storing(extraction, class) {
        return Vec::new();
    }
    let stored = decisions.with_storage(class, Storage::Stored);
    let replaced = operands.iter().filter(|&&operand| {
        let is_computed = matches!(decisions.op(operand), Op::Elementwise(_));
        is_computed && decisions[operand].storage == Storage::Stored && is_movable(extraction, operand)
    });
    let replaced = replaced.map(|&operand| decisions.with_storage(operand, Storage::Inlined)).collect_vec();
    with_and_without(stored, replaced)
}

/// Whether inlining repeats some work, or does it in a nest that must rearrange data.
fn may_gain_from_storing(extraction: &Extraction, class: ClassId) -> bool {
    let (own, scopes) = (&extraction.setting.classes[class], extraction.setting.scopes);
    let Ok(&reader) = extraction.readers(class).iter().exactly_one() else { return true };
    let body = extraction.body(reader);
    let points: f64 = body.sizes.iter().map(|&size| size as f64).product();
    points > own.elements() as f64
        || body.repeated.contains(&class)
        || scopes.loops_around(reader.region.scope) > scopes.loops_around(own.scope)
        || extraction.price(reader).rearranges() && is_a_place_to_cut(extraction, class)
}

/// Along a chain of operations on one array, a change of layout costs the same anywhere. So it is tried only where
/// arrays meet, where they change their type, and where they enter.
fn is_a_place_to_cut(extraction: &Extraction, class: ClassId) -> bool {
    let (classes, decisions) = (extraction.setting.classes, extraction.decisions());
    let spelling = decisions.spelling(class);
    let is_a_spread_scalar = |op: &Op| matches!(op, Op::View(map) if map.is_empty());
    let is_an_array =
        |&&operand: &&ClassId| !is_free(decisions.op(operand)) && !is_a_spread_scalar(decisions.op(operand));
    let arrays = spelling.children.iter().filter(is_an_array).dedup().collect_vec();
    match arrays[..] {
        [&array] => classes[array].ty != classes[class].ty || !matches!(spelling.head.op, Op::Elementwise(_)),
        _ => !arrays.is_empty(),
    }
}

/// The moves that inline a class: with all that is inlined into it, or with its operands stored in its place.
fn ways_to_inline(extraction: &Extraction, class: ClassId) -> Vec<Move> {
    let decisions = extraction.decisions();
    if !can_be_inlined(decisions.op(class)) || !may_be_inlined(extraction, class) {
        return Vec::new();
    }
    let inlined = decisions.with_storage(class, Storage::Inlined);
    let replacing = decisions.spelling(class).children.iter().filter(|&&operand| {
        let is_computed = matches!(decisions.op(operand), Op::Elementwise(_));
        is_computed && decisions[operand].storage == Storage::Inlined && is_movable(extraction, operand)
    });
    with_and_without(inlined, replacing.map(|&operand| decisions.with_storage(operand, Storage::Stored)).collect())
}

fn with_and_without(change: (ClassId, Decision), more: Move) -> Vec<Move> {
    let alone = vec![change];
    if more.is_empty() { vec![alone] } else { vec![alone.clone(), [alone, more].concat()] }
}

fn may_be_inlined(extraction: &Extraction, class: ClassId) -> bool {
    let needs_it_in_memory = |&reader: &NestId| extraction.body(reader).needed_in_memory.contains(&class);
    !extraction.setting.always_stored[class] && !extraction.readers(class).iter().any(needs_it_in_memory)
}

/// Whether a move of its neighbour may change a class's storage too.
fn is_movable(extraction: &Extraction, class: ClassId) -> bool {
    let is_scalar = extraction.setting.classes[class].is_scalar();
    !is_scalar && extraction.readers(class).len() <= MOST_NEIGHBOURS && may_be_inlined(extraction, class)
}

fn is_shallow_contraction(extraction: &Extraction, class: ClassId) -> bool {
    let Op::Contract { depth, .. } = extraction.decisions().op(class) else { return false };
    depth.iter().product::<usize>() <= MOST_RECOMPUTED_DEPTH
}

/// The moves that recompute a contraction: alone, and with more and more of the stored values that are made of it
/// element by element.
fn ways_to_recompute(extraction: &Extraction, contraction: ClassId) -> Vec<Move> {
    let (classes, decisions) = (extraction.setting.classes, extraction.decisions());
    if classes[contraction].elements() <= extraction.setting.resident_words {
        return Vec::new();
    }
    let mut recomputed = Vec::new();
    let mut pending = BTreeSet::from([contraction]);
    let mut moves = Vec::new();
    while let Some(class) = pending.pop_first()
        && moves.len() < MOST_NEIGHBOURS
    {
        let readers = extraction.readers(class);
        let is_local =
            |reader: &NestId| reader.region.scope == classes[class].scope && !classes[reader.class].is_handover();
        if readers.len() > MOST_NEIGHBOURS || !readers.iter().all(is_local) {
            continue;
        }
        recomputed.push(decisions.with_storage(class, Storage::Recomputed));
        moves.push(recomputed.clone());
        pending.extend(readers.iter().map(|reader| reader.class).filter(|&reader| {
            matches!(decisions.op(reader), Op::Elementwise(_))
                && classes[reader].elements() == classes[class].elements()
        }));
    }
    moves
}

/// Makes the move that gains most, if any gains.
fn make_best(extraction: &mut Extraction, moves: Vec<Move>, freedom: Freedom) {
    let start = extraction.checkpoint();
    let mut best = (start.cycles - LEAST_GAIN, Vec::new());
    for changes in moves {
        if !extraction.apply(changes) {
            continue;
        }
        let rebuilt = extraction.rebuilt_since(start);
        let rearranging: f64 = rebuilt.iter().map(|&nest| extraction.price(nest).rearranging).sum();
        // Other layouts are not worth trying where the move would lose even with nothing left to rearrange.
        if freedom.layout && rearranging > 0.0 && extraction.checkpoint().cycles - rearranging < best.0 {
            for nest in rebuilt.into_iter().take(MOST_LAID_OUT_AGAIN) {
                layouts::improve_nearby(extraction, nest.class);
            }
        }
        let cycles = extraction.checkpoint().cycles;
        if cycles < best.0 {
            best = (cycles, extraction.changes_since(start));
        }
        extraction.roll_back(start);
    }
    extraction.apply(best.1);
    extraction.commit();
}
