//! A kernel's 32-bit integer arithmetic, as terms that are shared and folded as they are made.
//!
//! Each term has [`Facts`]: a range and an alignment. They fold the sign fix-ups of Python's `//` and `%`, drop bounds
//! checks that cannot fail, and say which slices begin on a whole word or tile. A sum keeps its constant outermost, so two
//! offsets that differ by a constant can be compared.

use std::collections::HashMap;

use cranelift_entity::{PrimaryMap, entity_impl};

use crate::ir::BinaryOp::{self, *};
use crate::ir::CompareDirection::{self, *};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScalarId(u32);
entity_impl!(ScalarId, "scalar");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VariableId(u32);
entity_impl!(VariableId, "variable");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    Constant(i32),
    /// What it holds when the statement runs.
    Variable(VariableId),
    /// This device's number, as the HLO text counts them.
    Device,
    /// This core's number among those of its device that run the kernel, and how many those are.
    Core,
    Cores,
    Binary(Operator, [ScalarId; 2]),
    /// The second if the first is not 0, and else the third.
    Select([ScalarId; 3]),
    /// Another term, with facts that a check or a loop's bounds guarantee.
    Known(ScalarId, Facts),
}

/// A comparison gives 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Signed(BinaryOp),
    Unsigned(BinaryOp),
    CompareSigned(CompareDirection),
    CompareUnsigned(CompareDirection),
}

/// What is known of a term before the kernel runs: its range, with both ends included, and its alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Facts {
    pub least: i32,
    pub most: i32,
    /// At least this many low bits are 0.
    pub zeros: u32,
}

impl Facts {
    pub const NONE: Facts = Facts { least: i32::MIN, most: i32::MAX, zeros: 0 };
    pub const BIT: Facts = Facts { least: 0, most: 1, zeros: 0 };

    /// A range that 32 bits do not hold wraps around, and then says nothing.
    pub fn within(least: i64, most: i64) -> Facts {
        match (i32::try_from(least), i32::try_from(most)) {
            (Ok(least), Ok(most)) if least <= most => Facts { least, most, zeros: 0 },
            _ => Facts::NONE,
        }
    }

    /// What holds of a value of which one of the two is known to hold.
    pub fn or(self, other: Facts) -> Facts {
        Facts {
            least: self.least.min(other.least),
            most: self.most.max(other.most),
            zeros: self.zeros.min(other.zeros),
        }
    }

    fn is_a_bit(self) -> bool {
        self.least >= 0 && self.most <= 1
    }

    fn range(self) -> (i64, i64) {
        (self.least.into(), self.most.into())
    }
}

#[derive(Clone, Debug)]
struct Term {
    scalar: Scalar,
    facts: Facts,
    /// Its size as a tree: a subterm counts each time that it is used.
    operations: u32,
}

/// A kernel's terms, hash-consed: equal terms have one id.
#[derive(Clone, Debug, Default)]
pub struct Scalars {
    terms: PrimaryMap<ScalarId, Term>,
    ids: HashMap<Scalar, ScalarId>,
    variables: PrimaryMap<VariableId, Facts>,
}

impl std::ops::Index<ScalarId> for Scalars {
    type Output = Scalar;

    fn index(&self, id: ScalarId) -> &Scalar {
        &self.terms[id].scalar
    }
}

impl Scalars {
    pub fn facts(&self, id: ScalarId) -> Facts {
        self.terms[id].facts
    }

    pub fn operations(&self, id: ScalarId) -> u32 {
        self.terms[id].operations
    }

    pub fn as_constant(&self, id: ScalarId) -> Option<i32> {
        if let Scalar::Constant(number) = self[id] { Some(number) } else { None }
    }

    /// `multiple` is a power of two.
    pub fn is_multiple_of(&self, id: ScalarId, multiple: usize) -> bool {
        self.facts(id).zeros >= multiple.trailing_zeros()
    }

    /// The part that only a run can tell, and a constant to add to that.
    pub fn split(&self, id: ScalarId) -> (Option<ScalarId>, i32) {
        match self[id] {
            Scalar::Constant(number) => (None, number),
            Scalar::Binary(Operator::Signed(Add), [rest, last]) if let Some(number) = self.as_constant(last) => {
                (Some(rest), number)
            }
            _ => (Some(id), 0),
        }
    }

    /// The facts must hold of all that is ever assigned to it.
    pub fn variable(&mut self, facts: Facts) -> (VariableId, ScalarId) {
        let variable = self.variables.push(facts);
        (variable, self.term(Scalar::Variable(variable)))
    }

    /// A number that 32 bits do not hold wraps around.
    pub fn constant(&mut self, number: impl TryInto<i64>) -> ScalarId {
        self.term(Scalar::Constant(number.try_into().unwrap_or(-1) as i32))
    }

    pub fn signed(&mut self, op: BinaryOp, a: ScalarId, b: ScalarId) -> ScalarId {
        self.binary(Operator::Signed(op), a, b)
    }

    /// With a constant on the right.
    pub fn by(&mut self, op: BinaryOp, a: ScalarId, b: impl TryInto<i64>) -> ScalarId {
        let b = self.constant(b);
        self.signed(op, a, b)
    }

    pub fn compare(&mut self, direction: CompareDirection, a: ScalarId, b: ScalarId) -> ScalarId {
        self.binary(Operator::CompareSigned(direction), a, b)
    }

    pub fn select(&mut self, condition: ScalarId, yes: ScalarId, no: ScalarId) -> ScalarId {
        match self.as_constant(condition) {
            Some(0) => no,
            Some(_) => yes,
            None if yes == no => yes,
            None => self.term(Scalar::Select([condition, yes, no])),
        }
    }

    pub fn binary(&mut self, operator: Operator, a: ScalarId, b: ScalarId) -> ScalarId {
        let operator = match operator {
            Operator::Unsigned(op) if self.facts(a).least >= 0 && self.facts(b).least >= 0 => Operator::Signed(op),
            Operator::CompareUnsigned(direction) if self.facts(a).least >= 0 && self.facts(b).least >= 0 => {
                Operator::CompareSigned(direction)
            }
            _ => operator,
        };
        let simpler = match operator {
            Operator::Signed(op) => self.simplified(op, a, b),
            Operator::CompareSigned(Ne) if self.as_constant(b) == Some(0) && self.facts(a).is_a_bit() => Some(a),
            Operator::CompareSigned(direction) if a == b => Some(self.constant(matches!(direction, Eq | Le | Ge))),
            Operator::Unsigned(_) | Operator::CompareSigned(_) | Operator::CompareUnsigned(_) => None,
        };
        simpler.unwrap_or_else(|| self.term(Scalar::Binary(operator, [a, b])))
    }

    /// Algebraic identities and strength reduction. An operand is matched as [`Self::split`] gives it: `None` is a constant.
    fn simplified(&mut self, op: BinaryOp, a: ScalarId, b: ScalarId) -> Option<ScalarId> {
        let ((rest, offset), (other_rest, other_offset)) = (self.split(a), self.split(b));
        let (facts, other_facts) = (self.facts(a), self.facts(b));
        let divides_by_shifting = facts.least >= 0 && other_offset > 0 && other_offset.count_ones() == 1;
        Some(match (op, rest, other_rest) {
            (_, None, None) => self.constant(folded(op, offset, other_offset)?),
            (Add | Multiply | And | Or | Xor, None, Some(_)) => self.signed(op, b, a),
            (Add | Or | Xor | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic, _, None) if other_offset == 0 => a,
            (Multiply | Divide, _, None) if other_offset == 1 => a,
            (And, _, None) if other_offset == -1 || (other_offset == 1 && facts.is_a_bit()) => a,
            (Remainder, ..) if facts.least >= 0 && facts.most < other_facts.least => a,
            (Minimum, ..) if facts.most <= other_facts.least => a,
            (Maximum, ..) if facts.least >= other_facts.most => a,
            (Divide, _, None) if divides_by_shifting => self.by(ShiftRightLogical, a, other_offset.ilog2()),
            (Remainder, _, None) if divides_by_shifting => self.by(And, a, other_offset - 1),
            (Subtract, _, None) => self.by(Add, a, other_offset.wrapping_neg()),
            (Subtract, Some(x), Some(y)) if x == y => self.constant(offset.wrapping_sub(other_offset)),
            (Add, Some(rest), None) if offset != 0 => self.by(Add, rest, offset.wrapping_add(other_offset)),
            (Add, Some(x), Some(y)) if offset != 0 || other_offset != 0 => {
                let sum = self.signed(Add, x, y);
                self.by(Add, sum, offset.wrapping_add(other_offset))
            }
            (Multiply, Some(rest), None) if offset != 0 => {
                let product = self.signed(Multiply, rest, b);
                self.by(Add, product, offset.wrapping_mul(other_offset))
            }
            _ => return None,
        })
    }

    /// A term as it is, unless its facts leave it only one value.
    pub fn term(&mut self, term: Scalar) -> ScalarId {
        if let Some(&id) = self.ids.get(&term) {
            return id;
        }
        let facts = self.facts_of(term);
        if facts.least == facts.most && !matches!(term, Scalar::Constant(_)) {
            return self.constant(facts.least);
        }
        let operands = term.operands().iter().map(|&operand| self.operations(operand));
        let id = self.terms.push(Term { scalar: term, facts, operations: operands.fold(1, u32::saturating_add) });
        self.ids.insert(term, id);
        id
    }

    fn facts_of(&self, term: Scalar) -> Facts {
        match term {
            Scalar::Constant(number) => Facts { least: number, most: number, zeros: number.trailing_zeros() },
            Scalar::Variable(variable) => self.variables[variable],
            Scalar::Device => Facts::within(0, crate::limits::DEVICES as i64),
            Scalar::Core => Facts::BIT,
            Scalar::Cores => Facts::within(1, 2),
            Scalar::Select([_, yes, no]) => self.facts(yes).or(self.facts(no)),
            Scalar::Known(_, facts) => facts,
            Scalar::Binary(Operator::Signed(op), [a, b]) => facts_of_arithmetic(op, self.facts(a), self.facts(b)),
            Scalar::Binary(Operator::Unsigned(Remainder), [_, b]) if self.facts(b).least > 0 => {
                Facts::within(0, i64::from(self.facts(b).most) - 1)
            }
            Scalar::Binary(Operator::Unsigned(_), _) => Facts::NONE,
            Scalar::Binary(Operator::CompareSigned(direction), [a, b]) => {
                let verdict = decided(direction, self.facts(a), self.facts(b));
                verdict.map_or(Facts::BIT, |holds| Facts::within(holds.into(), holds.into()))
            }
            Scalar::Binary(Operator::CompareUnsigned(_), _) => Facts::BIT,
        }
    }
}

impl Scalar {
    pub fn operands(&self) -> &[ScalarId] {
        match self {
            Scalar::Constant(_) | Scalar::Variable(_) | Scalar::Device | Scalar::Core | Scalar::Cores => &[],
            Scalar::Binary(_, operands) => operands,
            Scalar::Select(operands) => operands,
            Scalar::Known(operand, _) => std::slice::from_ref(operand),
        }
    }
}

/// Division by 0, a quotient that overflows and a shift by 32 or more are not folded, but left to the machine.
fn folded(op: BinaryOp, a: i32, b: i32) -> Option<i32> {
    match op {
        Add => Some(a.wrapping_add(b)),
        Subtract => Some(a.wrapping_sub(b)),
        Multiply => Some(a.wrapping_mul(b)),
        Divide => a.checked_div(b),
        Remainder => a.checked_rem(b),
        Minimum => Some(a.min(b)),
        Maximum => Some(a.max(b)),
        And => Some(a & b),
        Or => Some(a | b),
        Xor => Some(a ^ b),
        ShiftLeft => a.checked_shl(b.cast_unsigned()),
        ShiftRightArithmetic => a.checked_shr(b.cast_unsigned()),
        ShiftRightLogical => a.cast_unsigned().checked_shr(b.cast_unsigned()).map(u32::cast_signed),
        Atan2 | Power => None,
    }
}

fn facts_of_arithmetic(op: BinaryOp, a: Facts, b: Facts) -> Facts {
    let ((low, high), (other_low, other_high)) = (a.range(), b.range());
    let shift = Some(b.least.cast_unsigned()).filter(|&bits| b.least == b.most && bits < 32);
    let (range, zeros) = match (op, shift) {
        (Add, _) => (Facts::within(low + other_low, high + other_high), a.zeros.min(b.zeros)),
        (Subtract, _) => (Facts::within(low - other_high, high - other_low), a.zeros.min(b.zeros)),
        (Multiply, _) => {
            let corners = [low * other_low, low * other_high, high * other_low, high * other_high];
            let (least, most) = corners.iter().fold((i64::MAX, i64::MIN), |(l, m), &it| (l.min(it), m.max(it)));
            (Facts::within(least, most), a.zeros + b.zeros)
        }
        (Divide, _) if low >= 0 && other_low > 0 => (Facts::within(low / other_high, high / other_low), 0),
        (Remainder, _) if other_low > 0 => {
            let least = if low >= 0 { 0 } else { 1 - other_high };
            (Facts::within(least, high.clamp(0, other_high - 1)), a.zeros.min(b.zeros))
        }
        (Minimum, _) => (Facts::within(low.min(other_low), high.min(other_high)), a.zeros.min(b.zeros)),
        (Maximum, _) => (Facts::within(low.max(other_low), high.max(other_high)), a.zeros.min(b.zeros)),
        (And, _) => {
            let bounds = [(low, high), (other_low, other_high)].into_iter().filter(|range| range.0 >= 0);
            (bounds.map(|range| range.1).min().map_or(Facts::NONE, |most| Facts::within(0, most)), a.zeros.max(b.zeros))
        }
        (Or | Xor, _) if low >= 0 && other_low >= 0 => {
            let ones = (high.max(other_high) as u64 + 1).next_power_of_two() - 1;
            (Facts::within(0, ones as i64), a.zeros.min(b.zeros))
        }
        (ShiftLeft, Some(bits)) => (Facts::within(low << bits, high << bits), a.zeros + bits),
        (ShiftRightLogical | ShiftRightArithmetic, Some(bits)) if low >= 0 || op == ShiftRightArithmetic => {
            (Facts::within(low >> bits, high >> bits), a.zeros.saturating_sub(bits))
        }
        _ => (Facts::NONE, 0),
    };
    Facts { zeros: zeros.min(32), ..range }
}

/// The outcome of a comparison, if the ranges settle it.
fn decided(direction: CompareDirection, a: Facts, b: Facts) -> Option<bool> {
    match direction {
        Lt if a.most < b.least => Some(true),
        Lt => (a.least >= b.most).then_some(false),
        Eq if a.most < b.least || b.most < a.least => Some(false),
        Eq => (a.least == a.most && b.least == b.most).then_some(true),
        Gt => decided(Lt, b, a),
        Ge => decided(Lt, a, b).map(|holds| !holds),
        Le => decided(Lt, b, a).map(|holds| !holds),
        Ne => decided(Eq, a, b).map(|holds| !holds),
    }
}
