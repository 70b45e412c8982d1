//! The moves that change a spelling or a storage.
//!
//! Where layouts are free too, a move is judged only after the nests that it rebuilt have been laid out again. That is
//! what makes the choice a joint one: a value is stored, or inlined, for the sake of a layout that this makes possible.

use itertools::Itertools;

use super::body::{NestId, is_free};
use super::choice::Choice;
use super::program::Program;
use super::{Freedom, layouts};
use crate::graph::Op;
use crate::rewrite::classes::ClassId;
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

type Move = Vec<(ClassId, Choice)>;

/// Tries the other spellings of a class.
pub fn respell(program: &mut Program, class: ClassId, freedom: Freedom) {
    let spellings = &program.problem.classes[class].spellings;
    if spellings.len() == 1 || !program.uses(class) {
        return;
    }
    let mut moves = Vec::new();
    for spelling in (0..spellings.len()).filter(|&spelling| spelling != program.choices()[class].spelling) {
        let alone = respelling(program, class, spelling);
        let with_siblings = siblings_respelled(program, class, spelling);
        if !with_siblings.is_empty() {
            moves.push([alone.clone(), with_siblings].concat());
        }
        if freedom.storage && can_be_inlined(&spellings[spelling].head.op) && may_be_inlined(program, class) {
            let mut inlined = alone.clone();
            inlined[0].1.storage = Storage::Inlined;
            moves.push(inlined);
        }
        moves.push(alone);
    }
    make_best(program, moves, freedom);
}

/// The class in another spelling, followed by what that makes of its new operands.
fn respelling(program: &Program, class: ClassId, spelling: usize) -> Move {
    let (classes, choices) = (program.problem.classes, program.choices());
    let new = &classes[class].spellings[spelling];
    let storage = if can_be_inlined(&new.head.op) { choices[class].storage } else { Storage::Stored };
    let mut changes = vec![(class, Choice { spelling, storage, ..choices[class].clone() })];
    for &operand in new.children.iter().filter(|&&operand| !program.uses(operand)) {
        let is_copy = layouts::is_copy(program, operand);
        let is_contraction = matches!(choices.op(operand), Op::Contract { .. });
        if is_copy {
            changes.push(choices.with_storage(operand, Storage::Stored));
        } else if is_contraction && classes[operand].dims == classes[class].dims {
            changes.push(choices.with_order(operand, &choices[class].order));
        }
    }
    changes
}

/// Has other classes use a spelling's new operands too, so that they share the cost of those.
fn siblings_respelled(program: &Program, class: ClassId, spelling: usize) -> Move {
    let (classes, choices) = (program.problem.classes, program.choices());
    let mut changes = Vec::new();
    for &operand in classes[class].spellings[spelling].children.iter().filter(|&&operand| !program.uses(operand)) {
        let siblings = classes[operand].parents.iter().take(MOST_NEIGHBOURS);
        for &sibling in siblings.filter(|&&sibling| sibling != class && program.uses(sibling)) {
            let spellings = &classes[sibling].spellings;
            let sharing = spellings.iter().position(|it| it.children.contains(&operand) && can_be_inlined(&it.head.op));
            changes.extend(sharing.map(|spelling| (sibling, Choice { spelling, ..choices[sibling].clone() })));
        }
    }
    changes
}

/// Tries the other ways to store a class.
pub fn change_storage(program: &mut Program, class: ClassId, freedom: Freedom) {
    let own = &program.problem.classes[class];
    // The scalar unit's work is all but free, and it cannot do everything: scalars stay as they start.
    if own.is_handover() || own.is_scalar() || !program.uses(class) || is_free(program.choices().op(class)) {
        return;
    }
    let moves = match program.choices()[class].storage {
        Storage::Inlined => ways_to_store(program, class),
        Storage::Stored if is_shallow_contraction(program, class) => ways_to_recompute(program, class),
        Storage::Stored => ways_to_inline(program, class),
        Storage::Recomputed => {
            let mut moves = ways_to_inline(program, class);
            moves.push(vec![program.choices().with_storage(class, Storage::Stored)]);
            moves
        }
    };
    make_best(program, moves, freedom);
}

/// On its own, or in place of its operands, or with its operands' nest as its own.
fn ways_to_store(program: &Program, class: ClassId) -> Vec<Move> {
    let (classes, choices) = (program.problem.classes, program.choices());
    let operands = &choices.spelling(class).children;
    let is_broadcast = classes[class].elements() > classes[operands[0]].elements();
    if is_broadcast || !may_gain_from_storing(program, class) {
        return Vec::new();
    }
    let stored = choices.with_storage(class, Storage::Stored);
    let replaced = operands.iter().filter(|&&operand| {
        let is_computed = matches!(choices.op(operand), Op::Elementwise(_));
        is_computed && choices[operand].storage == Storage::Stored && is_movable(program, operand)
    });
    let replaced = replaced.map(|&operand| choices.with_storage(operand, Storage::Inlined)).collect_vec();
    with_and_without(stored, replaced)
}

/// Whether inlining repeats some work, or does it in a poor layout.
fn may_gain_from_storing(program: &Program, class: ClassId) -> bool {
    let (own, scopes) = (&program.problem.classes[class], program.problem.scopes);
    let Ok(&reader) = program.readers(class).iter().exactly_one() else { return true };
    let body = program.body(reader);
    let points: f64 = body.sizes.iter().map(|&size| size as f64).product();
    points > own.elements() as f64
        || body.repeated.contains(&class)
        || scopes.loops_around(reader.region.scope) > scopes.loops_around(own.scope)
        || program.price(reader).is_awkward
}

/// With all that is inlined into it, or with its operands stored in its place.
fn ways_to_inline(program: &Program, class: ClassId) -> Vec<Move> {
    let choices = program.choices();
    if !can_be_inlined(choices.op(class)) || !may_be_inlined(program, class) {
        return Vec::new();
    }
    let inlined = choices.with_storage(class, Storage::Inlined);
    let replacing = choices.spelling(class).children.iter().filter(|&&operand| {
        let is_computed = matches!(choices.op(operand), Op::Elementwise(_));
        is_computed && choices[operand].storage == Storage::Inlined && is_movable(program, operand)
    });
    let stored_alike = |&operand: &ClassId| (operand, Choice { storage: Storage::Stored, ..choices[operand].clone() });
    with_and_without(inlined, replacing.map(stored_alike).collect())
}

fn with_and_without(change: (ClassId, Choice), more: Move) -> Vec<Move> {
    let alone = vec![change];
    if more.is_empty() { vec![alone] } else { vec![alone.clone(), [alone, more].concat()] }
}

fn may_be_inlined(program: &Program, class: ClassId) -> bool {
    let needs_it_in_memory = |&reader: &NestId| program.body(reader).needed_in_memory.contains(&class);
    !program.problem.always_stored[class] && !program.readers(class).iter().any(needs_it_in_memory)
}

/// Whether a move of its neighbour may change a class's storage too.
fn is_movable(program: &Program, class: ClassId) -> bool {
    let is_scalar = program.problem.classes[class].is_scalar();
    !is_scalar && program.readers(class).len() <= MOST_NEIGHBOURS && may_be_inlined(program, class)
}

fn is_shallow_contraction(program: &Program, class: ClassId) -> bool {
    let Op::Contract { depth, .. } = program.choices().op(class) else { return false };
    depth.iter().product::<usize>() <= MOST_RECOMPUTED_DEPTH
}

/// The contraction alone, and with more and more of the stored values that are made of it element by element.
fn ways_to_recompute(program: &Program, contraction: ClassId) -> Vec<Move> {
    let (classes, choices) = (program.problem.classes, program.choices());
    if classes[contraction].elements() <= program.problem.resident_words {
        return Vec::new();
    }
    let mut recomputed = Vec::new();
    let mut pending = std::collections::BTreeSet::from([contraction]);
    let mut moves = Vec::new();
    while let Some(class) = pending.pop_first()
        && moves.len() < MOST_NEIGHBOURS
    {
        let readers = program.readers(class);
        let is_local =
            |reader: &NestId| reader.region.scope == classes[class].scope && !classes[reader.class].is_handover();
        if readers.len() > MOST_NEIGHBOURS || !readers.iter().all(is_local) {
            continue;
        }
        recomputed.push(choices.with_storage(class, Storage::Recomputed));
        moves.push(recomputed.clone());
        pending.extend(readers.iter().map(|reader| reader.class).filter(|&reader| {
            matches!(choices.op(reader), Op::Elementwise(_)) && classes[reader].elements() == classes[class].elements()
        }));
    }
    moves
}

/// Makes the move that gains most, if any gains.
fn make_best(program: &mut Program, moves: Vec<Move>, freedom: Freedom) {
    let start = program.checkpoint();
    let mut best = (start.cycles - LEAST_GAIN, Vec::new());
    for changes in moves {
        if !program.apply(changes) {
            continue;
        }
        if freedom.layout {
            for nest in program.rebuilt_since(start).into_iter().take(MOST_LAID_OUT_AGAIN) {
                layouts::improve_alone(program, nest.class);
            }
        }
        let cycles = program.checkpoint().cycles;
        if cycles < best.0 {
            best = (cycles, program.changes_since(start));
        }
        program.roll_back(start);
    }
    program.apply(best.1);
    program.commit();
}
