//! Finds the keys by which a comparator orders, so that they can be worked out once and not at every comparison.
//!
//! Nearly every comparator is `key(a) < key(b)`, or several of those in turn. Each key becomes an s32 that is to ascend.

use itertools::Itertools;
use tpuc_frontend::ir::BinaryOp::{And, Or};
use tpuc_frontend::ir::CompareDirection::{Eq, Ge, Gt, Le, Lt};
use tpuc_tensor::ElementType::{self, *};

use super::Lowering;
use super::array::{Array, planes_of};
use super::elementwise::arithmetic_type;
use crate::graph::Value;
use crate::graph::formula::{Formula, Prim, Term};

/// Comparators of more keys are rare enough to be applied as they are.
const MOST_KEYS: usize = 6;

#[derive(Clone, Copy)]
pub struct Key {
    /// An s32 that orders as the comparator does, or the other way round.
    pub value: Value,
    pub descends: bool,
}

/// A `<`, `<=`, `>` or `>=` of two terms.
struct Comparison {
    terms: [usize; 2],
    /// Whether the first must be the greater.
    is_greater: bool,
    is_strict: bool,
}

/// The comparisons that a term makes one after another, each deciding unless its two sides are equal.
fn comparisons(formula: &Formula, mut term: usize) -> Option<Vec<Comparison>> {
    let applied = |term: usize| {
        if let Term::Apply(prim, operands) = &formula.terms[term].1 { Some((*prim, &operands[..])) } else { None }
    };
    let ordering = |term: usize| match applied(term)? {
        (Prim::Compare(direction @ (Lt | Le | Gt | Ge)), &[a, b]) => {
            let (is_greater, is_strict) = (matches!(direction, Gt | Ge), matches!(direction, Lt | Gt));
            Some(Comparison { terms: [a, b], is_greater, is_strict })
        }
        _ => None,
    };
    let mut found = Vec::new();
    while found.len() < MOST_KEYS {
        if let Some(last) = ordering(term) {
            found.push(last);
            return Some(found);
        }
        let (deciding, is_tie, rest) = match applied(term)? {
            (Prim::Select, &[is_tie, rest, deciding]) => (deciding, is_tie, rest),
            (Prim::Binary(Or), &[deciding, tied]) if let Some((Prim::Binary(And), &[is_tie, rest])) = applied(tied) => {
                (deciding, is_tie, rest)
            }
            _ => return None,
        };
        let comparison = ordering(deciding).filter(|comparison| comparison.is_strict)?;
        if applied(is_tie)? != (Prim::Compare(Eq), &comparison.terms[..]) {
            return None;
        }
        found.push(comparison);
        term = rest;
    }
    None
}

impl Lowering<'_> {
    /// The keys of one element of each operand, if the comparator has that form.
    pub fn sort_keys(&self, comparator: &Formula, elements: &[Array]) -> Option<Vec<Key>> {
        // The comparator takes each operand twice. Both get the same element here, so equal keys are one node.
        let arguments = elements.iter().flat_map(|element| [element.clone(), element.clone()]).collect_vec();
        let side_of_each_plane = |(at, argument): (usize, &Array)| std::iter::repeat_n(at % 2, argument.planes.len());
        let sides = arguments.iter().enumerate().flat_map(side_of_each_plane).collect_vec();
        let key_of = |term: usize| {
            let part = comparator.part(&[term]);
            let side = part.input_numbers().map(|input| sides[input]).all_equal_value().ok()?;
            Some((side, self.instantiate(&part, &planes_of(&arguments), &[])[0]))
        };
        let key = |Comparison { terms: [first, second], is_greater, .. }| {
            let ((first_side, word), (second_side, other)) = (key_of(first)?, key_of(second)?);
            let descends = is_greater != (first_side == 1);
            (first_side != second_side && word == other).then(|| Key { value: self.key_of_word(word), descends })
        };
        comparisons(comparator, comparator.outputs[0])?.into_iter().map(key).collect()
    }

    /// An s32 that compares as a scalar does. That leaves the place of a NaN open.
    fn key_of_word(&self, word: Value) -> Value {
        let ty = self.ty(word);
        if ty.is_float() {
            let without_negative_zero = self.select(self.ne(word, 0f32), word, 0f32);
            let scalar = Array { ty, dims: Default::default(), planes: [without_negative_zero][..].into() };
            return self.order_key(&scalar).value();
        }
        self.reinterpret(if ty == U32 { self.xor(word, i32::MIN) } else { word }, S32)
    }

    /// The key of a scalar in the total order, for a type that [`Self::of_key`] can give back bit for bit.
    pub fn exact_key(&self, x: &Array) -> Option<Value> {
        let ordered = self.order_key(x);
        (!matches!(x.ty, S64 | U64 | C64 | F8(_)))
            .then(|| self.key_of_word(self.converted(&ordered, arithmetic_type(ordered.ty)).value()))
    }

    /// The inverse of [`Self::exact_key`].
    pub fn of_key(&self, key: &Array, ty: ElementType) -> Array {
        let is_unsigned = !ty.is_float() && arithmetic_type(ty) == U32;
        let word = if is_unsigned {
            key.with(U32, [self.xor(self.reinterpret(key.value(), U32), i32::MIN)])
        } else {
            key.clone()
        };
        self.of_order_key(&word, ty)
    }
}
