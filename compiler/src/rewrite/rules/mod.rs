//! The rewrite rules. Each gives a node another spelling of the same type and shape, and extraction picks among them.
//!
//! No rule is needed to transpose, store or inline a value: a class stands for its value in every layout and storage.

mod algebra;
mod layout;

use super::egraph::{EGraph, ENode};
use crate::{Optimisation, Options};

pub struct Rule {
    /// `--emit=rewritten` shows it beside the nodes that the rule made.
    pub name: &'static str,
    part_of: Optimisation,
    /// Adds the operands that the other spelling needs, and returns that spelling.
    pub apply: fn(&mut EGraph, &ENode) -> Option<ENode>,
}

const SCALE_AFTER_CONTRACTION: &str = "scale-after-contraction";

const RULES: &[Rule] = &[
    Rule { name: "mask-through-number", part_of: Optimisation::Algebra, apply: algebra::mask_through_number },
    Rule { name: "divide-by-reciprocal", part_of: Optimisation::Algebra, apply: algebra::divide_by_reciprocal },
    Rule { name: SCALE_AFTER_CONTRACTION, part_of: Optimisation::Algebra, apply: algebra::scale_after_contraction },
    Rule { name: "narrow-before-update", part_of: Optimisation::Algebra, apply: algebra::narrow_before_update },
    Rule { name: "read-from-copy", part_of: Optimisation::Layout, apply: layout::read_from_copy },
];

/// A Pallas kernel's operations keep the order that their author has given them.
pub fn enabled_in_a_kernel(options: &Options) -> Vec<&'static Rule> {
    enabled(options).into_iter().filter(|rule| rule.name != SCALE_AFTER_CONTRACTION).collect()
}

pub fn enabled(options: &Options) -> Vec<&'static Rule> {
    RULES.iter().filter(|rule| options.enables(rule.part_of)).collect()
}
