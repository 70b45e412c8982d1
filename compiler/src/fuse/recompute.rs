//! Works a shallow contraction out again, with what is made of it element by element, rather than send it through HBM.
//!
//! Attention's scores are such a value. The nests that use it are cut into *phases*, and each phase gets a copy of the
//! nests that make it, which merging can then keep inside that phase's kernel. A phase ends where a nest needs
//! a reduction of the value to be finished, so that no kernel has to hold whole rows; and at other matrix work, as lies
//! between a forward pass and its gradient.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::TiledProgram;
use crate::graph::map::Dims;
use crate::nest::{BufferId, Buffers, Home, Kind, Nest, Statement};

/// A longer sum takes more time than its result's trip through HBM.
const MOST_DEPTH: usize = 256;
/// The most nests that go into one value, counting each use.
const MOST_NESTS: usize = 6;

/// The shapes of the temporaries that pass between kernels and are too large to stay in VMEM.
pub fn spilled_shapes(tiled: &TiledProgram, resident_words: usize) -> FxHashSet<Dims> {
    let passed =
        tiled.launches().into_iter().flat_map(|launch| launch.bindings.values()).map(|it| &tiled.buffers[it.buffer]);
    let spilled = passed.filter(|buffer| buffer.home == Home::Temporary && buffer.layout.words > resident_words);
    spilled.map(|buffer| in_any_order(&buffer.dims)).collect()
}

fn in_any_order(dims: &Dims) -> Dims {
    dims.iter().copied().sorted().collect()
}

/// Each copy that it makes adds a buffer.
pub fn recompute(
    statements: &[Statement<Nest>],
    buffers: &mut Buffers,
    spilled: &FxHashSet<Dims>,
) -> Vec<Statement<Nest>> {
    let (mut rewritten, mut line) = (Vec::with_capacity(statements.len()), Line::default());
    for statement in statements {
        let mut inner = |statements: &Vec<Statement<Nest>>| recompute(statements, buffers, spilled);
        let control = match statement {
            Statement::Step(nest) => {
                line.add(nest, buffers, spilled);
                rewritten.extend(line.nests.drain(..).map(Statement::Step));
                continue;
            }
            Statement::While { head, condition, body } => {
                Statement::While { head: inner(head), condition: *condition, body: inner(body) }
            }
            Statement::Conditional { selector, branches } => {
                Statement::Conditional { selector: *selector, branches: branches.iter().map(inner).collect() }
            }
        };
        rewritten.push(control);
        line = Line::default();
    }
    rewritten
}

struct Recipe<'a> {
    nest: &'a Nest,
    /// Its own, and those of the recipes that it uses.
    nests: usize,
}

/// A run of nests without control flow.
#[derive(Default)]
struct Line<'a> {
    recipes: FxHashMap<BufferId, Recipe<'a>>,
    /// What the recipes read. Once any of it is overwritten, they are all given up.
    ingredients: FxHashSet<BufferId>,
    /// The buffer that holds each recipe's value in this phase.
    at_hand: FxHashMap<BufferId, BufferId>,
    /// A value that nothing has read yet stays at hand, or it would have been made for nothing.
    unread: FxHashSet<BufferId>,
    /// What depends on a reduction of such a value in this phase.
    reduced: FxHashSet<BufferId>,
    nests: Vec<Nest>,
}

impl<'a> Line<'a> {
    fn add(&mut self, nest: &'a Nest, buffers: &mut Buffers, spilled: &FxHashSet<Dims>) {
        let used: usize = nest.reads().unique().filter_map(|buffer| Some(self.recipes.get(&buffer)?.nests)).sum();
        let is_recipe = used < MOST_NESTS && is_cheap(nest, used > 0) && fills_spilled(nest, buffers, spilled);
        let needs_reduction = nest.reads().any(|buffer| self.reduced.contains(&buffer));
        let is_gap = used == 0 && !is_recipe && matches!(nest.kind, Kind::Contract { .. });
        let is_cut = used > 0 && needs_reduction;
        if is_gap || is_cut {
            self.at_hand.retain(|buffer, _| self.unread.contains(buffer));
            self.reduced.clear();
        }
        if (needs_reduction && !is_gap && !is_cut) || (used > 0 && matches!(nest.kind, Kind::Reduce { .. })) {
            self.reduced.extend(nest.writes());
        }
        let renamed = self.with_operands_at_hand(nest, buffers);
        self.nests.push(renamed);
        if is_recipe {
            self.ingredients.extend(nest.reads());
        }
        if nest.writes().any(|buffer| self.ingredients.contains(&buffer) || self.recipes.contains_key(&buffer)) {
            *self = Line { nests: std::mem::take(&mut self.nests), ..Line::default() };
        } else if is_recipe {
            let result = nest.stores[0].array;
            self.recipes.insert(result, Recipe { nest, nests: used + 1 });
            self.at_hand.insert(result, result);
            self.unread.insert(result);
        }
    }

    fn with_operands_at_hand(&mut self, nest: &Nest, buffers: &mut Buffers) -> Nest {
        let mut nest = nest.clone();
        for load in &mut nest.loads {
            let Some(recipe) = self.recipes.get(&load.array).map(|recipe| recipe.nest) else { continue };
            if !self.at_hand.contains_key(&load.array) {
                let mut again = self.with_operands_at_hand(recipe, buffers);
                again.stores[0].array = buffers.push(buffers[load.array].clone());
                self.at_hand.insert(load.array, again.stores[0].array);
                self.nests.push(again);
            }
            self.unread.remove(&load.array);
            load.array = self.at_hand[&load.array];
        }
        nest
    }
}

fn is_cheap(nest: &Nest, uses_a_recipe: bool) -> bool {
    match nest.kind {
        Kind::Contract { rank } => nest.sizes[rank..].iter().product::<usize>() <= MOST_DEPTH,
        Kind::Map => uses_a_recipe,
        Kind::Reduce { .. } => false,
    }
}

fn fills_spilled(nest: &Nest, buffers: &Buffers, spilled: &FxHashSet<Dims>) -> bool {
    let [store] = &nest.stores[..] else { return false };
    let result = &buffers[store.array];
    result.home == Home::Temporary
        && store.starts.is_empty()
        && store.placement.map.as_whole(&result.dims, &nest.sizes).is_some()
        && spilled.contains(&in_any_order(&result.dims))
}
