//! Finds the loops whose trip counts are fixed, and the integer scalars that go up or down with their counters.

use cranelift_entity::SecondaryMap;

use super::flat::{ArrayId, Flat, LoopId, Origin, Variable};
use super::masks::Masks;
use crate::ir::{BinaryOp, CompareDirection, Op};

/// A scalar that is `first + step * trip` in each trip of a loop, or a constant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progression {
    pub first: i64,
    pub step: i64,
    pub of_loop: Option<LoopId>,
}

impl Progression {
    fn constant(first: i64) -> Progression {
        Progression { first, step: 0, of_loop: None }
    }

    fn as_constant(self) -> Option<i64> {
        (self.step == 0).then_some(self.first)
    }

    /// `self + factor * other`, unless they move with different loops.
    fn plus(self, factor: i64, other: Progression) -> Option<Progression> {
        if self.of_loop.zip(other.of_loop).is_some_and(|(a, b)| a != b) {
            return None;
        }
        Some(Progression {
            first: self.first.checked_add(factor.checked_mul(other.first)?)?,
            step: self.step.checked_add(factor.checked_mul(other.step)?)?,
            of_loop: self.of_loop.or(other.of_loop),
        })
    }
}

pub struct Counters<'a> {
    flat: &'a Flat<'a>,
    masks: &'a Masks<'a>,
    trips: SecondaryMap<LoopId, Option<u64>>,
    progressions: SecondaryMap<ArrayId, Option<Progression>>,
}

impl<'a> Counters<'a> {
    pub fn of(flat: &'a Flat<'a>, masks: &'a Masks<'a>) -> Counters<'a> {
        let mut counters = Counters { flat, masks, trips: SecondaryMap::new(), progressions: SecondaryMap::new() };
        for id in flat.loops.keys() {
            counters.trips[id] = counters.count_trips(id);
        }
        for id in flat.arrays.keys().filter(|&id| flat.elements(id) == 1) {
            counters.progressions[id] = counters.find_progression(id).filter(|&found| counters.fits(found, id));
        }
        counters
    }

    /// Known for a loop that counts up to a constant, as `scan` and `fori_loop` do, and that starts.
    pub fn trips(&self, id: LoopId) -> Option<u64> {
        self.trips[id]
    }

    pub fn progression(&self, id: ArrayId) -> Option<Progression> {
        self.progressions[id]
    }

    /// How many values a progression takes.
    pub fn length(&self, progression: Progression) -> u64 {
        progression.of_loop.and_then(|id| self.trips[id]).unwrap_or(1)
    }

    /// Its least and its greatest value.
    pub fn bounds(&self, progression: Progression) -> (i128, i128) {
        let first = i128::from(progression.first);
        let last = first + i128::from(progression.step) * i128::from(self.length(progression) - 1);
        (first.min(last), first.max(last))
    }

    fn fits(&self, progression: Progression, id: ArrayId) -> bool {
        let (element, (least, most)) = (self.flat[id].shape.element, self.bounds(progression));
        let magnitude_bits = element.bits() - u32::from(element.is_signed());
        let lowest = if element.is_signed() { -1 << magnitude_bits } else { 0 };
        !element.is_inexact() && least >= lowest && most < 1 << magnitude_bits
    }

    fn constant(&self, id: ArrayId) -> Option<i64> {
        self.masks.position(id)?.as_constant()
    }

    /// The first value and the step of a variable to which each trip adds a constant.
    fn induction(&self, variable: Variable) -> Option<(i64, i64)> {
        let step = match self.flat.computed(variable.next)? {
            (Op::Binary(BinaryOp::Add), &[a, b]) if a == variable.carried => self.constant(b)?,
            (Op::Binary(BinaryOp::Add), &[a, b]) if b == variable.carried => self.constant(a)?,
            (Op::Binary(BinaryOp::Subtract), &[a, b]) if a == variable.carried => self.constant(b)?.checked_neg()?,
            _ => return None,
        };
        Some((self.constant(variable.initial)?, step))
    }

    fn count_trips(&self, id: LoopId) -> Option<u64> {
        let repeated = &self.flat.loops[id];
        let (&Op::Compare { direction, .. }, &[counter, bound]) = self.flat.computed(repeated.condition)? else {
            return None;
        };
        let (first, step) = self.induction(*repeated.variables.iter().find(|variable| variable.carried == counter)?)?;
        let ahead = self.constant(bound)?.checked_sub(first)?;
        let distance = match direction {
            CompareDirection::Lt if step > 0 => ahead,
            CompareDirection::Le if step > 0 => ahead.checked_add(1)?,
            CompareDirection::Gt if step < 0 => ahead.checked_neg()?,
            CompareDirection::Ge if step < 0 => 1i64.checked_sub(ahead)?,
            _ => return None,
        };
        (distance > 0).then(|| distance.unsigned_abs().div_ceil(step.unsigned_abs()))
    }

    fn find_progression(&self, id: ArrayId) -> Option<Progression> {
        if let Some(constant) = self.constant(id) {
            return Some(Progression::constant(constant));
        }
        if let Origin::Carried { id: of_loop, variable } = self.flat[id].origin {
            let (first, step) = self.induction(self.flat.loops[of_loop].variables[variable])?;
            return self.trips[of_loop].map(|_| Progression { first, step, of_loop: Some(of_loop) });
        }
        let (op, operands) = self.flat.computed(id)?;
        let operand = |number: usize| self.progressions[operands[number]];
        match op {
            Op::Reshape | Op::Broadcast { .. } | Op::Convert => operand(0),
            Op::Binary(BinaryOp::Add) => operand(0)?.plus(1, operand(1)?),
            Op::Binary(BinaryOp::Subtract) => operand(0)?.plus(-1, operand(1)?),
            Op::Binary(BinaryOp::Multiply) => {
                let scaled =
                    |side: usize| Progression::constant(0).plus(operand(side)?.as_constant()?, operand(1 - side)?);
                scaled(0).or_else(|| scaled(1))
            }
            // JAX wraps negative indices round with these two.
            Op::Compare { direction: CompareDirection::Lt, .. } => {
                let (least, most) = self.bounds(operand(0)?.plus(-1, operand(1)?)?);
                (most < 0 || least >= 0).then(|| Progression::constant((most < 0).into()))
            }
            Op::Select => operand(if operand(0)?.as_constant()? != 0 { 1 } else { 2 }),
            // A scan over `arange` picks its counter out of an iota.
            Op::DynamicSlice if matches!(self.flat.computed(operands[0]), Some((Op::Iota { .. }, _))) => {
                let (&[length], index) = (self.flat.dims(operands[0]), operand(1)?) else { return None };
                let (least, most) = self.bounds(index);
                (least >= 0 && most < length as i128).then_some(index)
            }
            _ => None,
        }
    }
}
