//! Addresses in arrays of 2^32 words or more, on a scalar unit that has 32 bits and no carry.
//!
//! An address is kept as a count of rows, which fits 32 bits in any HBM, and a small count of further words.

use tpuc_isa::LANES;

use super::builder::Builder;
use super::ir::Arg;
use crate::kernel::{Expr, Operator};

const ROW_BITS: u32 = LANES.ilog2();

pub struct FarAddress {
    rows: Arg,
    words: Arg,
}

impl FarAddress {
    /// From the two words of an address in HBM, whose space is numbered 0.
    pub fn at(b: &Builder, [low, high]: [Arg; 2]) -> FarAddress {
        let rows = b.sadd(b.sdiv(low, LANES), b.smul(high, 1u32 << (32 - ROW_BITS)));
        FarAddress { rows, words: b.srem(low, LANES) }
    }

    /// Adds `factor` times an expression. Sums and products by constants are taken apart, since they may need more than
    /// 32 bits. What is left are counters and indices, which are not negative, and `value` works those out.
    pub fn add(&mut self, b: &Builder, expression: &Expr, factor: i64, value: &dyn Fn(&Expr) -> Arg) {
        match expression {
            Expr::Constant(number) => self.add_product(b, 1.into(), number * factor),
            Expr::Binary(operator @ (Operator::Add | Operator::Subtract), terms) => {
                self.add(b, &terms[0], factor, value);
                self.add(b, &terms[1], if *operator == Operator::Add { factor } else { -factor }, value);
            }
            Expr::Binary(Operator::Multiply, terms) if let Some(number) = terms[1].constant() => {
                self.add(b, &terms[0], factor * number, value);
            }
            Expr::Binary(Operator::Multiply, terms) if let Some(number) = terms[0].constant() => {
                self.add(b, &terms[1], factor * number, value);
            }
            Expr::Binary(..) | Expr::Variable(_) | Expr::Load(_) | Expr::Formula(..) => {
                self.add_product(b, value(expression), factor);
            }
        }
    }

    fn add_product(&mut self, b: &Builder, count: Arg, words_each: i64) {
        let (rows_each, rest_each) = (words_each.div_euclid(LANES as i64), words_each.rem_euclid(LANES as i64));
        let rows = b.sadd(b.smul(count, rows_each), b.smul(b.sdiv(count, LANES), rest_each));
        self.rows = b.sadd(self.rows, rows);
        self.words = b.sadd(self.words, b.smul(b.srem(count, LANES), rest_each));
    }

    /// The two words of the address of a row, and the words from there on.
    pub fn split(self, b: &Builder) -> ([Arg; 2], Arg) {
        // Either part alone may be out of range, where a term was negative.
        let rows = b.sadd(self.rows, b.sdiv(self.words, LANES));
        ([b.smul(rows, LANES), b.sdiv(rows, 1 << (32 - ROW_BITS))], b.srem(self.words, LANES))
    }
}
