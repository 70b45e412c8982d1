//! The storage from which the search starts: a value is inlined where that computes each of its elements just once.
//!
//! One pass from the results back to the parameters notes which nests ask for each class, and through which maps. A
//! class with a single such *context* joins that nest if there is room. Views and constants are always inlined, and
//! pass their contexts on.

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};

use super::Setting;
use super::body::{NestSize, is_always_inlined, is_free, operations, sizes_of_nest};
use super::decisions::Decisions;
use crate::graph::map::{Dims, Map};
use crate::graph::{Op, SHORT_AXIS};
use crate::rewrite::classes::{ClassId, ClassKind};
use crate::rewrite::rewritten::{Storage, can_be_inlined, is_window_for, operands_in_memory};

#[derive(Clone, Copy, PartialEq)]
pub enum Inlining {
    /// Only the nodes that one HLO instruction became stay together.
    WithinInstructions,
    WhereverFree,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct DraftId(u32);
entity_impl!(DraftId);

/// A nest as it grows.
struct Draft {
    root: ClassId,
    sizes: Dims,
    /// What it has asked for counts as a load until it is inlined.
    size: NestSize,
}

#[derive(Clone, Default, PartialEq)]
enum Contexts {
    #[default]
    None,
    One(DraftId, Map),
    Many,
}

struct Inliner<'a> {
    setting: &'a Setting<'a>,
    decisions: Decisions<'a>,
    inlining: Inlining,
    drafts: PrimaryMap<DraftId, Draft>,
    contexts: SecondaryMap<ClassId, Contexts>,
    is_needed_in_memory: SecondaryMap<ClassId, bool>,
}

/// Keeps the spellings and layouts of `decisions`, and sets their storage.
pub fn inline<'a>(setting: &'a Setting<'a>, decisions: Decisions<'a>, inlining: Inlining) -> Decisions<'a> {
    let (drafts, contexts, is_needed_in_memory) = Default::default();
    let mut start = Inliner { setting, decisions, inlining, drafts, contexts, is_needed_in_memory };
    for &(_, result) in &setting.classes.results {
        start.is_needed_in_memory[result] = true;
    }
    for class in setting.classes.all.keys().rev() {
        start.decide(class);
    }
    start.decisions
}

impl Inliner<'_> {
    fn decide(&mut self, class: ClassId) {
        let contexts = std::mem::take(&mut self.contexts[class]);
        let is_used = contexts != Contexts::None || self.is_needed_in_memory[class];
        let is_stored = self.is_needed_in_memory[class]
            || self.setting.always_stored[class]
            || self.setting.classes[class].is_handover()
            || !can_be_inlined(self.decisions.op(class))
            || self.is_better_stored(class, &contexts);
        self.decisions[class].storage = if is_stored { Storage::Stored } else { Storage::Inlined };
        if !is_used {
            return;
        }
        if is_stored {
            let sizes = sizes_of_nest(self.setting.classes, self.decisions.spelling(class));
            let whole = Map::identity(sizes.len());
            let draft =
                self.drafts.push(Draft { root: class, sizes, size: NestSize { loads: 1, ..NestSize::default() } });
            self.ask_for_operands(class, Contexts::One(draft, whole));
        } else {
            self.ask_for_operands(class, contexts);
        }
    }

    fn is_better_stored(&self, class: ClassId, contexts: &Contexts) -> bool {
        let classes = self.setting.classes;
        if !matches!(self.decisions.op(class), Op::Elementwise(_)) {
            return false;
        }
        if self.inlining == Inlining::WhereverFree && is_always_inlined(classes, &self.decisions, class) {
            return false;
        }
        match contexts {
            // Only some other spelling uses it. If that broadcasts it, it is best computed ahead.
            Contexts::None => classes[class].parents.iter().any(|&parent| matches!(classes[parent].op, Op::View(_))),
            Contexts::One(draft, map) => !self.can_join(class, &self.drafts[*draft], map),
            Contexts::Many => true,
        }
    }

    fn can_join(&self, class: ClassId, draft: &Draft, map: &Map) -> bool {
        let Setting { classes, scopes, limits, .. } = self.setting;
        let (own, root) = (&classes[class], &classes[draft.root]);
        let is_unrolled = draft.sizes.len() > 1 && draft.sizes[0] <= SHORT_AXIS && !map.uses(0);
        let points: f64 = draft.sizes[usize::from(is_unrolled)..].iter().map(|&size| size as f64).product();
        let is_broadcast = points > own.elements() as f64;
        let is_in_a_further_loop = scopes.loops_around(root.scope) > scopes.loops_around(own.scope);
        let is_allowed = self.inlining == Inlining::WhereverFree || own.source == root.source;

        let spelling = self.decisions.spelling(class);
        let loads = spelling.children.iter().filter(|&&child| !is_free(self.decisions.op(child))).count();
        let grown = NestSize {
            nodes: draft.size.nodes + 1,
            operations: draft.size.operations + operations(classes, spelling).alu as usize,
            loads: (draft.size.loads + loads).saturating_sub(1),
        };
        is_allowed && !is_broadcast && !is_in_a_further_loop && limits.allow(grown)
    }

    fn ask_for_operands(&mut self, class: ClassId, contexts: Contexts) {
        let classes = self.setting.classes;
        if let ClassKind::ResultOf(first) = classes[class].kind {
            self.is_needed_in_memory[first] = true;
            return;
        }
        let spelling = self.decisions.spelling(class);
        let op = &spelling.head.op;
        if let Contexts::One(draft, _) = contexts
            && matches!(op, Op::Elementwise(_) | Op::View(_))
        {
            let size = &mut self.drafts[draft].size;
            size.nodes += usize::from(matches!(op, Op::Elementwise(_)));
            size.operations += operations(classes, spelling).alu as usize;
            size.loads = size.loads.saturating_sub(1);
        }
        let contexts = match (op, contexts) {
            (Op::View(view), Contexts::One(draft, map)) => Contexts::One(draft, view.through(&map)),
            (_, contexts) => contexts,
        };
        let in_memory = operands_in_memory(op, spelling.children.len());
        for (position, &operand) in spelling.children.iter().enumerate() {
            let operand_op = self.decisions.op(operand);
            let is_read_from_memory = in_memory.contains(&position) && !is_window_for(op, operand_op);
            let is_taken_over = classes[class].is_handover() && matches!(operand_op, Op::Elementwise(_));
            self.is_needed_in_memory[operand] |= is_read_from_memory || is_taken_over;
            self.ask(operand, &contexts);
        }
    }

    fn ask(&mut self, class: ClassId, context: &Contexts) {
        if self.contexts[class] == *context {
            return;
        }
        if let Contexts::One(draft, _) = *context {
            self.drafts[draft].size.loads += usize::from(!is_free(self.decisions.op(class)));
        }
        let is_first = self.contexts[class] == Contexts::None;
        self.contexts[class] = if is_first { context.clone() } else { Contexts::Many };
    }
}
