//! A forecast of which nests will share a kernel.
//!
//! `fuse` decides that later, but it sets the price of storing a value: one that stays within a kernel never passes
//! through HBM. So the program is cut into *regions* wherever a kernel is likely to end: before a large contraction,
//! and after an update, control flow, or a reduction that is too long for VMEM to hold its operand meanwhile. A class's
//! region is the number of such cuts on the longest path to it. A wrong forecast costs cycles, never correctness.

use cranelift_entity::{EntityRef, SecondaryMap};
use tpuc_isa::{LANES, SUBLANES, Target};

use crate::cost::nest::can_hold_while_reducing;
use crate::graph::Op;
use crate::graph::map::{Affine, Map, distinct};
use crate::graph::scopes::Scope;
use crate::rewrite::classes::{Class, ClassId, Classes};
use crate::{Optimisation, Options};

/// A contraction joins the kernel that makes its operand if that is so many times larger than all else it touches, as
/// attention's probabilities are.
const DOMINANT_OPERAND: f64 = 2.0;
/// A softmax's gradient holds so many times as much in VMEM as the softmax does.
const GRADIENT_ROOM: usize = 3;
/// A contraction also joins its operand's kernel if it has at most so many elements, 64 vregs, for which a kernel of
/// its own would be mostly latency.
const SMALL_PRODUCT: usize = 64 * LANES * SUBLANES;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region {
    pub scope: Scope,
    cuts: usize,
    /// It sums down the columns of scores whose rows are too long for VMEM, so it cannot share a kernel with what sums
    /// along those rows.
    sums_across: bool,
}

#[derive(Clone, Copy, Default)]
struct Forecast {
    region: Region,
    /// Whether its users must be in a later region.
    ends_region: bool,
    /// Whether it is a contraction's result, or made of one element by element.
    is_product: bool,
    scores: Option<Scores>,
}

/// Marks *scores*: a contraction's result that is far larger than its operands, as attention's is, and what follows
/// from that short of the next contraction.
#[derive(Clone, Copy)]
struct Scores {
    /// The contraction, unless it follows from several, as a gradient does.
    origin: Option<ClassId>,
    /// The axis of a reduction on the way that was too long for one kernel.
    long_axis: Option<usize>,
}

impl Scores {
    fn with(self, other: Scores) -> Scores {
        Scores {
            origin: self.origin.filter(|_| self.origin == other.origin),
            long_axis: self.long_axis.or(other.long_axis),
        }
    }
}

pub struct Regions(SecondaryMap<ClassId, Forecast>);

impl Regions {
    pub fn of(classes: &Classes, target: &Target, options: &Options) -> Regions {
        let mut regions = Regions(SecondaryMap::new());
        if options.enables(Optimisation::Merging) {
            for id in classes.all.keys() {
                regions.0[id] = regions.forecast(classes, id, target);
            }
            regions.delay_scores(classes);
        } else {
            // Each class has a region to itself.
            for (id, class) in &classes.all {
                regions.0[id].region = Region { scope: class.scope, cuts: id.index(), sums_across: false };
            }
        }
        regions
    }

    /// Scores are too large to wait for their users, so they are made as late as those allow.
    fn delay_scores(&mut self, classes: &Classes) {
        for (id, class) in classes.all.iter().rev() {
            let own = self.0[id];
            let latest_for = |&user: &ClassId| {
                let is_elsewhere = self.0[user].region.scope != class.scope || classes[user].is_handover();
                let is_apart = own.ends_region || matches!(classes[user].op, Op::Contract { .. }) && !own.is_product;
                if is_elsewhere { 0 } else { self.0[user].region.cuts.saturating_sub(is_apart.into()) }
            };
            if let Some(latest) = class.parents.iter().map(latest_for).min().filter(|_| own.scores.is_some()) {
                self.0[id].region.cuts = own.region.cuts.max(latest);
            }
        }
    }

    pub fn of_class(&self, class: ClassId) -> Region {
        self.0[class].region
    }

    /// The cuts before the first region of a scope that can read a class.
    fn ready(&self, operand: ClassId, scope: Scope) -> usize {
        let Forecast { region, ends_region, .. } = self.0[operand];
        if region.scope == scope { region.cuts + usize::from(ends_region) } else { 0 }
    }

    /// Whether a contraction is expected to share the kernel of its latest operand, and whether it makes scores.
    fn contraction(&self, class: &Class, maps: &[Map; 2], depth: &[usize]) -> (bool, bool) {
        let (operands, sizes) = (&class.spellings[0].children, [&class.dims[..], depth].concat());
        let ready = |side: usize| self.ready(operands[side], class.scope);
        let read = |side: usize| distinct(maps[side].axes()).iter().map(|&axis| sizes[axis] as f64).product::<f64>();
        let dominates = |side: usize| {
            let is_large = read(side) >= DOMINANT_OPERAND * read(1 - side).max(class.elements() as f64);
            is_large && self.0[operands[side]].is_product && ready(side) > ready(1 - side)
        };
        let joins = dominates(0) || dominates(1) || class.elements() <= SMALL_PRODUCT;
        let makes_scores = class.elements() as f64 >= DOMINANT_OPERAND * (read(0) + read(1));
        (joins, makes_scores)
    }

    fn forecast(&self, classes: &Classes, id: ClassId, target: &Target) -> Forecast {
        let (class, operands) = (&classes[id], &classes[id].spellings[0].children);
        let mut cuts = operands.iter().map(|&operand| self.ready(operand, class.scope)).max().unwrap_or(0);
        let is_like_product =
            |&operand: &ClassId| self.0[operand].is_product && classes[operand].elements() == class.elements();
        let of_operands = operands.iter().filter_map(|&operand| self.0[operand].scores).reduce(Scores::with);
        let (mut ends_region, mut is_product, mut sums_across, mut scores) = (false, false, false, None);
        match &class.op {
            Op::Elementwise(_) | Op::View(_) => {
                (is_product, scores) = (operands.iter().any(is_like_product), of_operands)
            }
            Op::Contract { maps, depth } => {
                let (joins, makes_scores) = self.contraction(class, maps, depth);
                cuts += usize::from(!joins);
                sums_across = operands.iter().zip(maps).any(|(&operand, map)| {
                    let long_index = self.0[operand].scores.and_then(|scores| map.get(scores.long_axis?));
                    long_index.and_then(Affine::as_axis).is_some_and(|axis| axis.index() < class.dims.len())
                });
                (is_product, scores) = (true, makes_scores.then_some(Scores { origin: Some(id), long_axis: None }));
            }
            Op::Reduce { axes, .. } => {
                let (dims, follows_product) = (&classes[operands[0]].dims, self.0[operands[0]].is_product);
                let room = if of_operands.is_some_and(|it| it.origin.is_none()) { GRADIENT_ROOM } else { 1 };
                ends_region = !can_hold_while_reducing(dims, axes, follows_product, room, target);
                let long_axis = axes.first().copied().filter(|_| ends_region);
                scores = of_operands.map(|it| Scores { long_axis: it.long_axis.or(long_axis), ..it });
            }
            Op::Gather(placement) => cuts += usize::from(placement.is_scattered()),
            Op::Update(_)
            | Op::Scatter(_)
            | Op::Collective(_)
            | Op::Network { .. }
            | Op::Indices { .. }
            | Op::While { .. }
            | Op::Conditional { .. } => ends_region = true,
            Op::Parameter(_)
            | Op::Words(_)
            | Op::Table(_)
            | Op::Splat(_)
            | Op::Iota(_)
            | Op::Undefined
            | Op::PerDevice(_)
            | Op::Carried(..)
            | Op::Pick(_) => {}
        }
        Forecast { region: Region { scope: class.scope, cuts, sums_across }, ends_region, is_product, scores }
    }
}
