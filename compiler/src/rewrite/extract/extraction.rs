//! The nests that a set of choices comes to, and their cost, kept up to date as the choices change.
//!
//! Invariants, between calls:
//! - a nest exists if and only if it is a result's or another nest loads it;
//! - its body and its price are what they would be if they were worked out afresh;
//! - whatever a nest needs in memory is not inlined, and an update's base has the update's layout.
//!
//! Every change is logged, so that a move can be tried and taken back.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use itertools::{EitherOrBoth, Itertools};
use rustc_hash::FxHashMap;

use super::Setting;
use super::body::{NestBody, NestId};
use super::decisions::{Decision, Decisions};
use super::price::{Charge, Price, price};
use super::regions::Region;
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
    bodies: BTreeMap<NestId, Rc<NestBody>>,
    prices: FxHashMap<NestId, Price>,
    /// The nests that load or inline each class.
    readers: SecondaryMap<ClassId, BTreeSet<NestId>>,
    /// How many loads and results need each nest.
    demand: FxHashMap<NestId, usize>,
    /// How many nests share each charge.
    charges: FxHashMap<Charge, usize>,
    /// Since the last commit.
    cycles: f64,
    log: Vec<Undo>,
    /// The classes in the nests that committed moves have changed.
    disturbed: BTreeSet<ClassId>,
}

/// The nests that a change has made out of date.
#[derive(Default)]
struct Stale {
    bodies: BTreeSet<NestId>,
    prices: BTreeSet<NestId>,
}

impl<'a> Extraction<'a> {
    pub fn new(setting: &'a Setting<'a>, decisions: Decisions<'a>) -> Self {
        let (bodies, prices, readers, demand, charges, log, disturbed) = Default::default();
        let mut extraction =
            Extraction { setting, decisions, bodies, prices, readers, demand, charges, cycles: 0.0, log, disturbed };
        let mut stale = Stale::default();
        for &(_, class) in &setting.classes.results {
            let nest = NestId { class, region: setting.regions.of_class(class) };
            extraction.demand.insert(nest, 1);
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
        let from_first = self.bodies.range(NestId { class, region: Region::default() }..);
        from_first.map(|(&nest, _)| nest).take_while(move |nest| nest.class == class)
    }

    /// Whether the program computes a class at all.
    pub fn uses(&self, class: ClassId) -> bool {
        !self.readers[class].is_empty() || self.nests_of(class).next().is_some()
    }

    pub fn body(&self, nest: NestId) -> &NestBody {
        &self.bodies[&nest]
    }

    pub fn price(&self, nest: NestId) -> &Price {
        &self.prices[&nest]
    }

    /// Makes the changes and all that follows from them, unless a nest would be over the limits.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = (ClassId, Decision)>) -> bool {
        let before = self.checkpoint();
        let mut stale = Stale::default();
        for (class, decision) in changes {
            self.choose(class, decision, &mut stale);
        }
        // Users come first, so a nest that they no longer need is dropped before it is built again.
        while let Some(nest) = stale.bodies.pop_last() {
            self.renew_body(nest, &mut stale);
            if self.bodies.get(&nest).is_some_and(|body| !self.setting.limits.allow(body.size)) {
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
        for undo in self.log.split_off(to.logged).into_iter().rev() {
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
        rebuilt.filter(|nest| self.bodies.contains_key(nest)).sorted().dedup().collect()
    }

    /// Makes the changes so far final.
    pub fn commit(&mut self) {
        for undo in std::mem::take(&mut self.log) {
            if let Undo::Price(nest, _) = undo
                && let Some(body) = self.bodies.get(&nest)
            {
                self.disturbed.insert(nest.class);
                self.disturbed.extend(&body.touched);
            }
        }
        self.cycles = 0.0;
    }

    /// The classes for which a move may pay that did not before, in order.
    pub fn take_disturbed(&mut self) -> Vec<ClassId> {
        std::mem::take(&mut self.disturbed).into_iter().collect()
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
        let is_needed = self.demand.contains_key(&nest);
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
            if self.demand.contains_key(&load.nest) != self.bodies.contains_key(&load.nest) {
                stale.bodies.insert(load.nest);
            }
        }
        stale.prices.insert(nest);
        self.log.push(Undo::NestBody(nest, old));
    }

    /// Producers come first, since a price depends on how the operands lie.
    fn renew_prices(&mut self, mut stale: BTreeSet<NestId>) {
        while let Some(nest) = stale.pop_first() {
            let new = self.bodies.contains_key(&nest).then(|| price(self, nest));
            let old = self.replace_price(nest, new);
            if let (Some(old), Some(new)) = (&old, self.prices.get(&nest))
                && old.result != new.result
            {
                stale.extend(&self.readers[nest.class]);
            }
            self.log.push(Undo::Price(nest, old));
        }
    }

    fn replace_body(&mut self, nest: NestId, new: Option<Rc<NestBody>>) -> Option<Rc<NestBody>> {
        let old = match &new {
            Some(body) => self.bodies.insert(nest, body.clone()),
            None => self.bodies.remove(&nest),
        };
        let [touched_before, touched_now] = [&old, &new].map(|body| body.iter().flat_map(|body| &body.touched));
        for difference in touched_before.merge_join_by(touched_now, Ord::cmp) {
            match difference {
                EitherOrBoth::Left(&class) => _ = self.readers[class].remove(&nest),
                EitherOrBoth::Right(&class) => _ = self.readers[class].insert(nest),
                EitherOrBoth::Both(..) => {}
            }
        }
        for load in new.iter().flat_map(|body| &body.loads) {
            add_use(&mut self.demand, load.nest);
        }
        for load in old.iter().flat_map(|body| &body.loads) {
            drop_use(&mut self.demand, load.nest);
        }
        old
    }

    fn replace_price(&mut self, nest: NestId, new: Option<Price>) -> Option<Price> {
        let old = self.prices.remove(&nest);
        if let Some(new) = new {
            self.cycles += new.cycles;
            for &charge in &new.shared {
                if add_use(&mut self.charges, charge) {
                    self.cycles += charge.cycles();
                }
            }
            self.prices.insert(nest, new);
        }
        if let Some(old) = &old {
            self.cycles -= old.cycles;
            for &charge in &old.shared {
                if drop_use(&mut self.charges, charge) {
                    self.cycles -= charge.cycles();
                }
            }
        }
        old
    }
}

/// Whether it is the first use.
fn add_use<K: std::hash::Hash + Eq>(uses: &mut FxHashMap<K, usize>, key: K) -> bool {
    let count = uses.entry(key).or_insert(0);
    *count += 1;
    *count == 1
}

/// Whether it was the last use.
fn drop_use<K: std::hash::Hash + Eq>(uses: &mut FxHashMap<K, usize>, key: K) -> bool {
    let count = uses.get_mut(&key).expect("a use is added before it is dropped");
    *count -= 1;
    let was_last = *count == 0;
    if was_last {
        uses.remove(&key);
    }
    was_last
}
