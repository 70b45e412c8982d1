//! The finished e-graph, in the form that extraction searches.
//!
//! Invariants:
//! - every spelling's children have lower ids than its class, so any choice of spellings is acyclic. A spelling that
//!   would break this is left out; the oldest spelling of a class never does;
//! - wherever a value is taken over, by a result, a loop, a branch, a collective or an update in place, a *handover* class stands
//!   between it and its taker. A handover costs nothing if the value is stored in the layout that the taker needs, and
//!   is a copy otherwise.

use std::sync::Arc;

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use egg::Id;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::egraph::{Addition, EGraph};
use crate::graph::map::Map;
use crate::graph::scopes::{Scope, Scopes};
use crate::graph::{Graph, Head, Op, Port, SourceId, Value};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClassId(u32);
entity_impl!(ClassId, "class");

pub type Children = SmallVec<[ClassId; 3]>;

pub struct Spelling {
    pub head: Arc<Head>,
    pub children: Children,
    /// The rule that made it, unless it is the input's.
    pub rule: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ClassKind {
    Value,
    /// To a result, a loop, a branch or a collective, which fixes its layout.
    Handover,
    /// To an update, whose layout it has.
    UpdateBase,
    /// A further result of a reduction or a network. It names the class of the first, whose nest computes them all.
    ResultOf(ClassId),
}

pub struct Class {
    /// The oldest comes first.
    pub spellings: Vec<Spelling>,
    pub kind: ClassKind,
    pub source: SourceId,
    pub scope: Scope,
    /// The classes that have it as a child in some spelling.
    pub parents: Vec<ClassId>,
}

impl std::ops::Deref for Class {
    type Target = Head;

    /// All spellings have one type and shape.
    fn deref(&self) -> &Head {
        &self.spellings[0].head
    }
}

impl Class {
    pub fn is_handover(&self) -> bool {
        matches!(self.kind, ClassKind::Handover | ClassKind::UpdateBase)
    }
}

#[derive(Default)]
pub struct Classes {
    pub all: PrimaryMap<ClassId, Class>,
    /// Each is a handover.
    pub results: Vec<(Port, ClassId)>,
}

impl std::ops::Index<ClassId> for Classes {
    type Output = Class;

    fn index(&self, class: ClassId) -> &Class {
        &self.all[class]
    }
}

impl Classes {
    pub fn of(egraph: &EGraph, graph: &Graph, scopes: &Scopes) -> Classes {
        let mut additions_to: FxHashMap<Id, Vec<&Addition>> = FxHashMap::default();
        for addition in egraph.additions() {
            additions_to.entry(egraph.find(addition.class)).or_default().push(addition);
        }
        let (classes, ids, first_results) = Default::default();
        let mut numbering = Numbering { egraph, graph, scopes, classes, ids, first_results };
        for addition in egraph.additions() {
            if let Some(additions) = additions_to.remove(&egraph.find(addition.class)) {
                numbering.add_class(&additions);
            }
        }
        for &(port, value) in &graph.results {
            let class = numbering.ids[&egraph.class_of(value)];
            let handover = numbering.add_handover(class, ClassKind::Handover, Scope::default());
            numbering.classes.results.push((port, handover));
        }
        numbering.classes
    }

    /// What must be stored so that an array can be updated in place. A small part of it is copied out rather than read
    /// late, which would keep the array from being overwritten. Large parts, such as a stencil's, are read where they
    /// lie, and the update's value is stored instead.
    pub fn stored_ahead_of_updates(&self) -> SecondaryMap<ClassId, bool> {
        const SMALL_SHARE: usize = 4;
        let mut is_stored = SecondaryMap::new();
        let spellings = self.all.values().flat_map(|class| &class.spellings);
        for update in spellings.filter(|spelling| matches!(spelling.head.op, Op::Update(_))) {
            let (base, value) = (&self[update.children[0]], update.children[1]);
            let array = base.spellings[0].children[0];
            for &reader in &self[array].parents {
                let class = &self[reader];
                let is_part = matches!(class.op, Op::View(_) | Op::Gather(_))
                    && class.spellings[0].children[0] == array
                    && class.elements() < base.elements();
                if is_part && class.elements() <= base.elements() / SMALL_SHARE {
                    is_stored[reader] = true;
                } else if is_part && reader <= value && !self[value].spellings[0].children.is_empty() {
                    is_stored[value] = true;
                }
            }
        }
        is_stored
    }
}

/// Turns e-classes into [`Class`]es, oldest first.
struct Numbering<'a> {
    egraph: &'a EGraph,
    graph: &'a Graph,
    scopes: &'a Scopes,
    classes: Classes,
    ids: FxHashMap<Id, ClassId>,
    first_results: FxHashMap<(Op, Children), ClassId>,
}

impl Numbering<'_> {
    fn add_class(&mut self, additions: &[&Addition]) {
        let origin = additions[0].origin;
        let mut spellings: Vec<Spelling> = Vec::new();
        for Addition { node, rule, .. } in additions {
            let older = node.children.iter().map(|&child| self.ids.get(&self.egraph.find(child)).copied());
            let Some(children) = older.collect::<Option<Children>>() else { continue };
            if !spellings.iter().any(|known| known.head == node.head && known.children == children) {
                spellings.push(Spelling { head: node.head.clone(), children, rule: *rule });
            }
        }
        let scope = self.scope_of(&spellings[0], origin);
        for spelling in &mut spellings {
            self.hand_over_operands(spelling, origin, scope);
        }
        let kind = self.kind_of(&spellings[0]);
        let id = self.push(Class { spellings, kind, source: self.graph[origin].source, scope, parents: Vec::new() });
        self.ids.insert(self.egraph.find(additions[0].class), id);
    }

    /// What a rule made runs beside the node that it rewrote, or outside its loops if the operands allow.
    fn scope_of(&self, spelling: &Spelling, origin: Value) -> Scope {
        let home = self.scopes.home(origin);
        let of_children = spelling.children.iter().map(|&child| self.classes[child].scope);
        let innermost = of_children.max_by_key(|&scope| self.scopes.loops_around(scope)).unwrap_or_default();
        let is_hoisted = self.scopes.loops_around(innermost) < self.scopes.loops_around(home);
        if spelling.rule.is_some() && is_hoisted { innermost } else { home }
    }

    fn kind_of(&mut self, spelling: &Spelling) -> ClassKind {
        let Some((op, _)) = spelling.head.op.as_one_of_several() else { return ClassKind::Value };
        let own = self.classes.all.next_key();
        let first = *self.first_results.entry((op, spelling.children.clone())).or_insert(own);
        if first == own { ClassKind::Value } else { ClassKind::ResultOf(first) }
    }

    fn hand_over_operands(&mut self, spelling: &mut Spelling, origin: Value, scope: Scope) {
        let count = spelling.children.len();
        let inner = self.scopes.inner(origin);
        for (position, child) in spelling.children.iter_mut().enumerate() {
            let op = &spelling.head.op;
            if matches!(op, Op::Update(_)) && position == 0 {
                *child = self.add_handover(*child, ClassKind::UpdateBase, scope);
            } else if matches!(op, Op::While { .. }) && position != count / 2 {
                // The initial values come before the condition, and the next values, made in the body, after it.
                let scope = if position < count / 2 { scope } else { inner[0] };
                *child = self.add_handover(*child, ClassKind::Handover, scope);
            } else if matches!(op, Op::Conditional { .. }) && position != 0 {
                let branch = (position - 1) * inner.len() / (count - 1);
                *child = self.add_handover(*child, ClassKind::Handover, inner[branch]);
            } else if matches!(op, Op::Collective(collective) if collective.reads(position)) {
                *child = self.add_handover(*child, ClassKind::Handover, scope);
            }
        }
    }

    fn add_handover(&mut self, value: ClassId, kind: ClassKind, scope: Scope) -> ClassId {
        let class = &self.classes[value];
        let head = Head::new(Op::View(Map::identity(class.dims.len())), class.ty, &class.dims);
        let spellings = vec![Spelling { head, children: [value][..].into(), rule: None }];
        self.push(Class { spellings, kind, source: class.source, scope, parents: Vec::new() })
    }

    fn push(&mut self, class: Class) -> ClassId {
        let id = self.classes.all.next_key();
        for &child in class.spellings.iter().flat_map(|spelling| &spelling.children) {
            let parents = &mut self.classes.all[child].parents;
            if parents.last() != Some(&id) {
                parents.push(id);
            }
        }
        self.classes.all.push(class)
    }
}
