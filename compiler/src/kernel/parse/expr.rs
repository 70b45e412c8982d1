//! Reads scalar expressions, by precedence climbing. Nothing is folded, so that they come back just as they were.

use std::sync::Arc;

use super::VARIABLES;
use super::cursor::{Parsed, Parser};
use crate::kernel::print::Precedence;
use crate::kernel::{Address, Expr, Operator, Variable};

/// A long sum is a deep tree, and whatever works on an expression recurses.
const MOST_PARTS: usize = 2000;

const OPERATORS: [Operator; 7] = {
    use Operator::*;
    [Add, Subtract, Multiply, Divide, Remainder, Minimum, Less]
};

impl Parser<'_> {
    /// `r1[offset]`, or `r1` for its first word.
    pub fn address(&mut self) -> Parsed<Address> {
        let reference = self.reference()?;
        if !self.eat("[") {
            return Ok(reference.at(0));
        }
        let offset = self.expression()?;
        self.expect("]")?;
        Ok(reference.at(offset))
    }

    pub fn expression(&mut self) -> Parsed<Expr> {
        self.nested(|parser| parser.chain(Precedence::Comparison))
    }

    /// Operands that hold more tightly than `precedence`, joined by operators that have it.
    fn chain(&mut self, precedence: Precedence) -> Parsed<Expr> {
        let tighter = match precedence {
            Precedence::Comparison => Precedence::Sum,
            Precedence::Sum => Precedence::Product,
            Precedence::Product => Precedence::Call,
            Precedence::Call => return self.operand(),
        };
        let mut left = self.chain(tighter)?;
        while let Some(operator) = self.operator(precedence) {
            let right = self.chain(tighter)?;
            left = self.joined(operator, left, right)?;
        }
        Ok(left)
    }

    fn operator(&mut self, precedence: Precedence) -> Option<Operator> {
        OPERATORS.into_iter().find(|operator| {
            let (symbol, own) = operator.spelling();
            own == precedence && self.eat(symbol)
        })
    }

    fn joined(&self, operator: Operator, left: Expr, right: Expr) -> Parsed<Expr> {
        let joined = Expr::Binary(operator, Box::new([left, right]));
        let mut parts = 0;
        joined.for_each_part(&mut |_| parts += 1);
        if parts > MOST_PARTS {
            return Err(self.error(format!("this expression is too long: the limit is {MOST_PARTS} parts")));
        }
        Ok(joined)
    }

    fn operand(&mut self) -> Parsed<Expr> {
        if self.sees_number() || self.sees("-") {
            self.integer().map(Expr::Constant)
        } else if self.sees_numbered("r") {
            self.address().map(Expr::load)
        } else if let Some(variable) = self.one_of(&VARIABLES, Variable::name) {
            Ok(Expr::Variable(variable))
        } else if let Some(operator) = self.operator(Precedence::Call) {
            let operands = self.list("(", ")", Parser::expression)?;
            let [left, right] = operands.try_into().map_err(|_| self.error("`min` takes two operands"))?;
            self.joined(operator, left, right)
        } else if self.sees("{") {
            let formula = Arc::new(self.formula()?);
            Ok(Expr::Formula(formula, self.list("(", ")", Parser::expression)?))
        } else if self.eat("(") {
            let inner = self.expression()?;
            self.expect(")")?;
            Ok(inner)
        } else {
            Err(self.expected("an expression"))
        }
    }
}
