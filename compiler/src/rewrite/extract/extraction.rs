//! The nests that a set of choices comes to, and their cost, kept up to date as the choices change.
//!
//! Invariants, between calls:
//! - a nest exists if and only if it is a result's or another nest loads it;
//! - its body and its price are what they would be if they were worked out afresh;
//! - whatever a nest needs in memory is not inlined, and an update's base has the update's layout.
//!
//! Every change is logged, so that a move can be tried and taken back.

use std::collections::BTreeSet;
use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use itertools::{EitherOrBoth, Itertools};
use rustc_hash::FxHashMap;

use super::Setting;
use super::body::{NestBody, NestId};
use super::decisions::{Decision, Decisions};
use super::nest_map::NestMap;
use super::price::{Charge, Price, price};
use crate::graph::Op;
use crate::rewrite::classes::ClassId;
use crate::rewrite::rewritten::Storage;

/// What was there before a change.
#[expect(clippy::large_enum_variant, reason = "most changes are to prices, and a box would allocate for each")]
enum Undo {
    Decision(ClassId, Decision),
    NestBody(NestId, Option<Rc<NestBody>>),
    Price(NestId, Option<Price>),
}

#[derive(Clone, Copy)]
pub enum MoveKind {
    Spelling,
    Storage,
    Layout,
}

/// A state to which the program can go back.
#[derive(Clone, Copy)]
pub struct Checkpoint {
    logged: usize,
    /// The cycles in that state, less those at the last commit.
    pub cycles: f64,
}

pub struct Extraction<'a> {
    pub setting: &'a Setting<'a>,
    decisions: Decisions<'a>,
    bodies: NestMap<Rc<NestBody>>,
    prices: NestMap<Price>,
    /// The nests that load or inline each class.
    readers: SecondaryMap<ClassId, BTreeSet<NestId>>,
    /// How many loads and results need each nest.
    demand: NestMap<usize>,
    /// How many nests share each charge.
    charges: FxHashMap<Charge, usize>,
    /// Since the last commit.
    cycles: f64,
    log: Vec<Undo>,
    /// For each class and each kind of move: whether that has been tried since the class's nests last changed.
    is_settled: SecondaryMap<ClassId, [bool; 3]>,
}

/// The nests that a change has made out of date.
#[derive(Default)]
struct Stale {
    bodies: BTreeSet<NestId>,
    prices: BTreeSet<NestId>,
}

impl<'a> Extraction<'a> {
    pub fn new(setting: &'a Setting<'a>, decisions: Decisions<'a>) -> Self {
        let (readers, charges, log, is_settled) = Default::default();
        let classes = setting.classes;
        let (bodies, prices, demand) = (NestMap::new(classes), NestMap::new(classes), NestMap::new(classes));
        let mut extraction =
            Extraction { setting, decisions, bodies, prices, readers, demand, charges, cycles: 0.0, log, is_settled };
        let mut stale = Stale::default();
        for &(_, class) in &setting.classes.results {
            let nest = NestId { class, region: setting.regions.of_class(class) };
            extraction.demand.replace(nest, Some(1));
            stale.bodies.insert(nest);
        }
        // A single operation has its nest even if that is over the limits.
        while let Some(nest) = stale.bodies.pop_last() {
            extraction.renew_body(nest, &mut stale);
        }
        extraction.renew_prices(stale.prices);
        extraction.log.clear();
        extraction.cycles = 0.0;
        extraction
    }

    pub fn decisions(&self) -> &Decisions<'a> {
        &self.decisions
    }

    pub fn readers(&self, class: ClassId) -> &BTreeSet<NestId> {
        &self.readers[class]
    }

    /// The nests that store a class.
    pub fn nests_of(&self, class: ClassId) -> impl Iterator<Item = NestId> + '_ {
        self.bodies.nests_of(class)
    }

    /// Whether the program computes a class at all.
    pub fn uses(&self, class: ClassId) -> bool {
        !self.readers[class].is_empty() || self.nests_of(class).next().is_some()
    }

    pub fn body(&self, nest: NestId) -> &NestBody {
        self.bodies.get(nest).expect("the nest exists")
    }

    pub fn price(&self, nest: NestId) -> &Price {
        self.prices.get(nest).expect("a nest is priced before its readers")
    }

    /// Makes the changes and all that follows from them. If a nest would be over the limits, it makes none, and says
    /// no.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = (ClassId, Decision)>) -> bool {
        let before = self.checkpoint();
        let mut stale = Stale::default();
        for (class, decision) in changes {
            self.choose(class, decision, &mut stale);
        }
        // Users come first, so a nest that they no longer need is dropped before it is built again.
        while let Some(nest) = stale.bodies.pop_last() {
            self.renew_body(nest, &mut stale);
            if self.bodies.get(nest).is_some_and(|body| !self.setting.limits.allow(body.size)) {
                self.roll_back(before);
                return false;
            }
        }
        self.renew_prices(stale.prices);
        true
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { logged: self.log.len(), cycles: self.cycles }
    }

    pub fn roll_back(&mut self, to: Checkpoint) {
        while self.log.len() > to.logged
            && let Some(undo) = self.log.pop()
        {
            match undo {
                Undo::Decision(class, decision) => self.decisions[class] = decision,
                Undo::NestBody(nest, body) => _ = self.replace_body(nest, body),
                Undo::Price(nest, price) => _ = self.replace_price(nest, price),
            }
        }
        self.cycles = to.cycles;
    }

    /// The choices that have been made since a checkpoint.
    pub fn changes_since(&self, checkpoint: Checkpoint) -> Vec<(ClassId, Decision)> {
        let changed = self.log[checkpoint.logged..].iter().filter_map(|undo| match undo {
            Undo::Decision(class, _) => Some(*class),
            Undo::NestBody(..) | Undo::Price(..) => None,
        });
        changed.map(|class| (class, self.decisions[class].clone())).collect()
    }

    /// The nests whose bodies have changed since a checkpoint, and that are still there.
    pub fn rebuilt_since(&self, checkpoint: Checkpoint) -> Vec<NestId> {
        let rebuilt = self.log[checkpoint.logged..].iter().filter_map(|undo| match undo {
            Undo::NestBody(nest, _) => Some(*nest),
            Undo::Decision(..) | Undo::Price(..) => None,
        });
        rebuilt.filter(|nest| self.bodies.contains(*nest)).sorted().dedup().collect()
    }

    /// Makes the changes so far final.
    pub fn commit(&mut self) {
        for undo in self.log.drain(..) {
            if let Undo::Price(nest, _) = undo
                && let Some(body) = self.bodies.get(nest)
            {
                for &class in body.touched.iter().chain([&nest.class]) {
                    self.is_settled[class] = [false; 3];
                }
            }
        }
        self.cycles = 0.0;
    }

    /// Whether a kind of move may pay for a class where it did not before. Asking marks it as tried.
    pub fn is_worth_trying(&mut self, class: ClassId, kind: MoveKind) -> bool {
        !std::mem::replace(&mut self.is_settled[class][kind as usize], true)
    }

    /// The whole program's cycles, summed afresh.
    #[cfg(test)]
    pub fn total_cycles(&self) -> f64 {
        let own: f64 = self.prices.values().map(|price| price.cycles).sum();
        own + self.charges.keys().map(Charge::cycles).sum::<f64>()
    }

    fn choose(&mut self, class: ClassId, decision: Decision, stale: &mut Stale) {
        let old = std::mem::replace(&mut self.decisions[class], decision);
        let new = &self.decisions[class];
        let is_respelled = old.spelling != new.spelling;
        if is_respelled || old.storage != new.storage {
            stale.bodies.extend(&self.readers[class]);
        }
        let own = if is_respelled { &mut stale.bodies } else { &mut stale.prices };
        own.extend(self.nests_of(class));
        self.log.push(Undo::Decision(class, old));

        if let Op::Update(_) = self.decisions.op(class) {
            let base = self.decisions.spelling(class).children[0];
            let (_, alike) = self.decisions.with_order(base, &self.decisions[class].order);
            self.choose(base, alike, stale);
        }
    }

    fn renew_body(&mut self, nest: NestId, stale: &mut Stale) {
        let is_needed = self.demand.contains(nest);
        let body = is_needed.then(|| Rc::new(NestBody::of(self.setting, &self.decisions, nest)));
        for &class in body.iter().flat_map(|body| &body.needed_in_memory) {
            if self.decisions[class].storage == Storage::Inlined {
                let (_, stored) = self.decisions.with_storage(class, Storage::Stored);
                self.choose(class, stored, stale);
                stale.bodies.insert(nest);
            }
        }
        let old = self.replace_body(nest, body.clone());
        for load in old.iter().chain(&body).flat_map(|body| &body.loads) {
            if self.demand.contains(load.nest) != self.bodies.contains(load.nest) {
                stale.bodies.insert(load.nest);
            }
        }
        stale.prices.insert(nest);
        self.log.push(Undo::NestBody(nest, old));
    }

    /// Producers come first, since a price depends on how the operands lie.
    fn renew_prices(&mut self, mut stale: BTreeSet<NestId>) {
        while let Some(nest) = stale.pop_first() {
            let new = self.bodies.contains(nest).then(|| price(self, nest));
            let old = self.replace_price(nest, new);
            if let (Some(old), Some(new)) = (&old, self.prices.get(nest))
                && old.result != new.result
            {
                stale.extend(&self.readers[nest.class]);
            }
            self.log.push(Undo::Price(nest, old));
        }
    }

    fn replace_body(&mut self, nest: NestId, new: Option<Rc<NestBody>>) -> Option<Rc<NestBody>> {
        let old = self.bodies.replace(nest, new.clone());
        let [touched_before, touched_now] = [&old, &new].map(|body| body.iter().flat_map(|body| &body.touched));
        for difference in touched_before.merge_join_by(touched_now, Ord::cmp) {
            match difference {
                EitherOrBoth::Left(&class) => _ = self.readers[class].remove(&nest),
                EitherOrBoth::Right(&class) => _ = self.readers[class].insert(nest),
                EitherOrBoth::Both(..) => {}
            }
        }
        for load in new.iter().flat_map(|body| &body.loads) {
            let uses = self.demand.get(load.nest).map_or(1, |uses| uses + 1);
            self.demand.replace(load.nest, Some(uses));
        }
        for load in old.iter().flat_map(|body| &body.loads) {
            let uses = self.demand.get(load.nest).map(|uses| uses - 1);
            self.demand.replace(load.nest, uses.filter(|&uses| uses > 0));
        }
        old
    }

    fn replace_price(&mut self, nest: NestId, new: Option<Price>) -> Option<Price> {
        let old = self.prices.replace(nest, new);
        let new = self.prices.get(nest);
        self.cycles += new.map_or(0.0, |price| price.cycles) - old.as_ref().map_or(0.0, |price| price.cycles);
        let [before, now] = [old.as_ref(), new].map(|price| price.map_or(&[][..], |price| &price.shared));
        // A new layout leaves most charges as they were, and in their places.
        for pair in before.iter().zip_longest(now) {
            let (dropped, added) = pair.left_and_right();
            if dropped != added {
                self.cycles += added.map_or(0.0, |&charge| add_use(&mut self.charges, charge));
                self.cycles -= dropped.map_or(0.0, |&charge| drop_use(&mut self.charges, charge));
            }
        }
        old
    }
}

/// Gives the cycles that this adds: only the first use pays.
fn add_use(uses: &mut FxHashMap<Charge, usize>, charge: Charge) -> f64 {
    let count = uses.entry(charge).or_insert(0);
    *count += 1;
    if *count == 1 { charge.cycles() } else { 0.0 }
}

/// Gives the cycles that this saves: only the last use does.
fn drop_use(uses: &mut FxHashMap<Charge, usize>, charge: Charge) -> f64 {
    let count = uses.get_mut(&charge).expect("a use is added before it is dropped");
    *count -= 1;
    if *count > 0 {
        return 0.0;
    }
    uses.remove(&charge);
    charge.cycles()
}
