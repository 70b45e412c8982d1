//! A forecast of which nests will share a kernel.
//!
//! `fuse` decides that later, but it sets the price of storing a value: one that stays within a kernel never passes
//! through HBM. So the program is cut into *regions* wherever a kernel is likely to end: before a large contraction, and
//! after an update, control flow, or a reduction that is too long for VMEM to hold its operand meanwhile. A class's
//! region is the number of such cuts on the longest path to it. A wrong forecast costs cycles, never correctness.

use cranelift_entity::{EntityRef, SecondaryMap};
use itertools::Itertools;
use tpuc_isa::{LANES, SUBLANES, Target};

use crate::cost::nest::can_hold_while_reducing;
use crate::graph::Op;
use crate::graph::scopes::Scope;
use crate::rewrite::classes::{Class, ClassId, Classes};
use crate::{Optimisation, Options};

/// A contraction joins the kernel that makes its operand if that is so many times larger than all else it touches, as
/// attention's probabilities are.
const DOMINANT_OPERAND: f64 = 2.0;
/// So does one with at most so many elements, 64 vregs, for which a kernel of its own would be mostly latency.
const SMALL_PRODUCT: usize = 64 * LANES * SUBLANES;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region {
    pub scope: Scope,
    cuts: usize,
}

#[derive(Clone, Copy, Default)]
struct Forecast {
    region: Region,
    /// Whether its users must be in a later region.
    ends_region: bool,
    /// Whether it is a contraction's result, or made of one element by element.
    is_product: bool,
}

pub struct Regions(SecondaryMap<ClassId, Forecast>);

impl Regions {
    pub fn of(classes: &Classes, target: &Target, options: &Options) -> Regions {
        let mut regions = Regions(SecondaryMap::new());
        for (id, class) in &classes.all {
            regions.0[id] = if options.enables(Optimisation::Merging) {
                regions.forecast(classes, class, target)
            } else {
                Forecast { region: Region { scope: class.scope, cuts: id.index() }, ..Forecast::default() }
            };
        }
        regions
    }

    pub fn of_class(&self, class: ClassId) -> Region {
        self.0[class].region
    }

    fn forecast(&self, classes: &Classes, class: &Class, target: &Target) -> Forecast {
        let operands = &class.spellings[0].children;
        let ready = |operand: ClassId| {
            let Forecast { region, ends_region, .. } = self.0[operand];
            if region.scope == class.scope { region.cuts + usize::from(ends_region) } else { 0 }
        };
        let mut cuts = operands.iter().map(|&operand| ready(operand)).max().unwrap_or(0);
        let is_like_product =
            |&operand: &ClassId| self.0[operand].is_product && classes[operand].elements() == class.elements();
        let (mut ends_region, mut is_product) = (false, false);
        match &class.op {
            Op::Elementwise(_) | Op::View(_) => is_product = operands.iter().any(is_like_product),
            Op::Contract { maps, depth } => {
                let sizes = [&class.dims[..], depth].concat();
                let read = |side: usize| maps[side].axes().unique().map(|axis| sizes[axis] as f64).product::<f64>();
                let dominates = |side: usize| {
                    let is_large = read(side) >= DOMINANT_OPERAND * read(1 - side).max(class.elements() as f64);
                    is_large && self.0[operands[side]].is_product && ready(operands[side]) == cuts
                };
                let joins = dominates(0) || dominates(1) || class.elements() <= SMALL_PRODUCT;
                cuts += usize::from(!joins);
                is_product = true;
            }
            Op::Reduce { axes, .. } => {
                let follows_product = self.0[operands[0]].is_product;
                ends_region = !can_hold_while_reducing(&classes[operands[0]].dims, axes, follows_product, target);
            }
            Op::Gather(placement) => cuts += usize::from(placement.is_scattered()),
            Op::Update(_)
            | Op::Scatter(_)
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
            | Op::Carried(..)
            | Op::Pick(_) => {}
        }
        Forecast { region: Region { scope: class.scope, cuts }, ends_region, is_product }
    }
}
