//! Scalar expressions: offsets, counts and conditions.
//!
//! They are built with Rust's operators, which fold constants on the way. The machine computes them in 32 bits.

use std::sync::Arc;

use super::{Address, RefId};
use crate::graph::formula::Formula;
pub use crate::nest::Operator;
use crate::nest::{Folded, arithmetic};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Constant(i64),
    Variable(Variable),
    /// A word of SMEM.
    Load(Box<Address>),
    Binary(Operator, Box<[Expr; 2]>),
    /// The program's own integer arithmetic, with an expression for each of the formula's inputs.
    Formula(Arc<Formula>, Vec<Expr>),
}

/// The counter of a `For`. Loops nest in this order, and only a loop over `Index` is software pipelined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Variable {
    /// The step of the grid.
    Step,
    /// The batch of a gather's DMAs.
    Batch,
    /// The position within that batch.
    Index,
}

arithmetic!(Expr);

impl Expr {
    pub const STEP: Expr = Expr::Variable(Variable::Step);

    pub fn load(address: Address) -> Expr {
        Expr::Load(Box::new(address))
    }

    pub fn binary(operator: Operator, a: Expr, b: Expr) -> Expr {
        match operator.folded(a.constant(), b.constant()) {
            Some(Folded::Constant(number)) => Expr::Constant(number),
            Some(Folded::First) => a,
            Some(Folded::Second) => b,
            None if operator == Operator::Add && a.constant().is_none() => a.plus(b),
            None => Expr::Binary(operator, Box::new([a, b])),
        }
    }

    /// A sum's constant term comes last, so that sums which differ only in that share the rest.
    fn plus(self, other: Expr) -> Expr {
        if let Expr::Binary(Operator::Add, terms) = &self
            && let [first, Expr::Constant(constant)] = &**terms
        {
            return match other.constant().and_then(|other| other.checked_add(*constant)) {
                Some(sum) => first.clone() + sum,
                None if other.constant().is_none() => first.clone() + other + *constant,
                None => Expr::Binary(Operator::Add, Box::new([self, other])),
            };
        }
        Expr::Binary(Operator::Add, Box::new([self, other]))
    }

    fn operands(&self) -> &[Expr] {
        match self {
            Expr::Constant(_) | Expr::Variable(_) => &[],
            Expr::Load(address) => std::slice::from_ref(&address.offset),
            Expr::Binary(_, operands) => &operands[..],
            Expr::Formula(_, operands) => operands,
        }
    }

    /// Visits it and all its parts.
    pub fn for_each_part(&self, visit: &mut impl FnMut(&Expr)) {
        visit(self);
        for operand in self.operands() {
            operand.for_each_part(visit);
        }
    }

    /// The references that it loads from.
    pub fn loads(&self) -> Vec<RefId> {
        let mut loads = Vec::new();
        self.for_each_part(&mut |part| {
            if let Expr::Load(address) = part {
                loads.push(address.reference);
            }
        });
        loads
    }

    pub fn uses(&self, variable: Variable) -> bool {
        *self == Expr::Variable(variable) || self.operands().iter().any(|operand| operand.uses(variable))
    }

    /// With each part for which `replacement` has one replaced, and folded again.
    pub fn replaced(&self, replacement: &impl Fn(&Expr) -> Option<Expr>) -> Expr {
        if let Some(other) = replacement(self) {
            return other;
        }
        match self {
            Expr::Constant(_) | Expr::Variable(_) => self.clone(),
            Expr::Load(address) => Expr::load(address.reference.at(address.offset.replaced(replacement))),
            Expr::Binary(operator, operands) => {
                let [a, b] = &**operands;
                Expr::binary(*operator, a.replaced(replacement), b.replaced(replacement))
            }
            Expr::Formula(formula, operands) => {
                Expr::Formula(formula.clone(), operands.iter().map(|operand| operand.replaced(replacement)).collect())
            }
        }
    }

    /// What it is at another step of the grid.
    pub fn at_step(&self, step: &Expr) -> Expr {
        self.replaced(&|part| (*part == Expr::STEP).then(|| step.clone()))
    }
}

impl From<i64> for Expr {
    fn from(number: i64) -> Expr {
        Expr::Constant(number)
    }
}

impl From<i32> for Expr {
    fn from(number: i32) -> Expr {
        Expr::Constant(number.into())
    }
}
