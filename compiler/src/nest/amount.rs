//! Integers that the scalar unit works out for an exchange: devices, positions and counts.

use std::fmt;
use std::ops::{Add, Div, Mul, Rem, Sub};
use std::sync::Arc;

use super::BufferId;
use crate::teams::Column;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Amount {
    Constant(i64),
    Column(Column),
    Scalar(BufferId),
    Binary(Operator, Arc<[Amount; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    /// Of numbers that are not negative, as is `Remainder`.
    Divide,
    Remainder,
    Minimum,
    /// Gives 1 or 0.
    Less,
}

impl Operator {
    /// Gives nothing for a division by zero, or where the result overflows.
    pub fn apply(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Operator::Add => a.checked_add(b),
            Operator::Subtract => a.checked_sub(b),
            Operator::Multiply => a.checked_mul(b),
            Operator::Divide => a.checked_div(b),
            Operator::Remainder => a.checked_rem(b),
            Operator::Minimum => Some(a.min(b)),
            Operator::Less => Some((a < b).into()),
        }
    }
}

impl Amount {
    pub fn constant(&self) -> Option<i64> {
        if let Amount::Constant(number) = *self { Some(number) } else { None }
    }

    fn binary(operator: Operator, a: Amount, b: Amount) -> Amount {
        use Operator::*;
        match (operator, a.constant(), b.constant()) {
            (_, Some(a), Some(b)) if let Some(result) = operator.apply(a, b) => Amount::Constant(result),
            (Add | Subtract, _, Some(0)) | (Multiply | Divide, _, Some(1)) => a,
            (Add, Some(0), _) | (Multiply, Some(1), _) => b,
            (Multiply, Some(0), _) | (Multiply, _, Some(0)) | (Remainder, _, Some(1)) => Amount::Constant(0),
            _ => Amount::Binary(operator, Arc::new([a, b])),
        }
    }

    pub fn min(self, other: impl Into<Amount>) -> Amount {
        Amount::binary(Operator::Minimum, self, other.into())
    }

    pub fn less_than(self, other: impl Into<Amount>) -> Amount {
        Amount::binary(Operator::Less, self, other.into())
    }

    /// A number that is certain to divide it. That of zero is zero.
    pub fn divisor(&self) -> u64 {
        match self {
            Amount::Constant(number) => number.unsigned_abs(),
            Amount::Column(_) | Amount::Scalar(_) => 1,
            Amount::Binary(operator, operands) => match (operator, operands[0].divisor(), operands[1].divisor()) {
                (Operator::Add | Operator::Subtract | Operator::Minimum, a, b) => gcd(a, b),
                (Operator::Multiply, a, b) => a * b,
                (Operator::Divide | Operator::Remainder | Operator::Less, ..) => 1,
            },
        }
    }

    /// Its value on a device, unless it depends on a scalar.
    pub fn on_device(&self, device: usize) -> Option<i64> {
        match self {
            Amount::Constant(number) => Some(*number),
            Amount::Column(column) => Some(column.values()[device].into()),
            Amount::Scalar(_) => None,
            Amount::Binary(operator, operands) => {
                operator.apply(operands[0].on_device(device)?, operands[1].on_device(device)?)
            }
        }
    }

    /// Its constants, columns and scalars.
    pub fn leaves(&self) -> Vec<&Amount> {
        if let Amount::Binary(_, operands) = self {
            operands.iter().flat_map(Amount::leaves).collect()
        } else {
            vec![self]
        }
    }

    pub fn scalars(&self) -> impl Iterator<Item = BufferId> {
        self.leaves()
            .into_iter()
            .filter_map(|leaf| if let Amount::Scalar(buffer) = leaf { Some(*buffer) } else { None })
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.leaves().into_iter().filter_map(|leaf| if let Amount::Column(column) = leaf { Some(column) } else { None })
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl From<usize> for Amount {
    fn from(number: usize) -> Amount {
        Amount::Constant(number as i64)
    }
}

impl From<Column> for Amount {
    fn from(column: Column) -> Amount {
        column.constant().map_or(Amount::Column(column), |number| Amount::Constant(number.into()))
    }
}

macro_rules! operators {
    ($($trait:ident, $method:ident: $operator:ident;)*) => {$(
        impl<T: Into<Amount>> $trait<T> for Amount {
            type Output = Amount;

            fn $method(self, other: T) -> Amount {
                Amount::binary(Operator::$operator, self, other.into())
            }
        }
    )*};
}

operators! {
    Add, add: Add;
    Sub, sub: Subtract;
    Mul, mul: Multiply;
    Div, div: Divide;
    Rem, rem: Remainder;
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Amount>>(terms: I) -> Amount {
        terms.fold(Amount::Constant(0), Add::add)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Amount::Constant(number) => write!(f, "{number}"),
            Amount::Column(column) => write!(f, "{column}"),
            Amount::Scalar(buffer) => write!(f, "{buffer}"),
            Amount::Binary(operator, operands) => {
                write!(f, "{}({}, {})", format!("{operator:?}").to_lowercase(), operands[0], operands[1])
            }
        }
    }
}
