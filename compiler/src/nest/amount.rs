//! Integers that the scalar unit works out for an exchange or a Pallas kernel: devices, positions and counts.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use num_integer::gcd;

use super::{BufferId, Folded, Operator, arithmetic};
use crate::communicator::Column;
use crate::graph::formula::Formula;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Amount {
    Constant(i64),
    /// A number that differs from one device to another.
    Column(Column),
    Scalar(BufferId),
    Binary(Operator, Arc<[Amount; 2]>),
    /// A Pallas kernel's own arithmetic, with an amount for each input.
    Formula(Arc<Formula>, Arc<[Amount]>),
}

arithmetic!(Amount);

impl Amount {
    fn binary(operator: Operator, a: Amount, b: Amount) -> Amount {
        match operator.folded(a.constant(), b.constant()) {
            Some(Folded::Constant(number)) => Amount::Constant(number),
            Some(Folded::First) => a,
            Some(Folded::Second) => b,
            None => Amount::Binary(operator, Arc::new([a, b])),
        }
    }

    /// A number that is certain to divide it. That of zero is zero.
    pub fn divisor(&self) -> u64 {
        match self {
            Amount::Constant(number) => number.unsigned_abs(),
            Amount::Column(_) | Amount::Scalar(_) | Amount::Formula(..) => 1,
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
            Amount::Scalar(_) | Amount::Formula(..) => None,
            Amount::Binary(operator, operands) => {
                operator.apply(operands[0].on_device(device)?, operands[1].on_device(device)?)
            }
        }
    }

    /// Its constants, columns and scalars.
    pub fn leaves(&self) -> Vec<&Amount> {
        match self {
            Amount::Binary(_, operands) => operands.iter().flat_map(Amount::leaves).collect(),
            Amount::Formula(_, inputs) => inputs.iter().flat_map(Amount::leaves).collect(),
            Amount::Constant(_) | Amount::Column(_) | Amount::Scalar(_) => vec![self],
        }
    }

    /// About how many operations it takes.
    pub fn terms(&self) -> usize {
        match self {
            Amount::Binary(_, operands) => 1 + operands.iter().map(Amount::terms).sum::<usize>(),
            Amount::Formula(formula, _) => formula.terms.len(),
            Amount::Constant(_) | Amount::Column(_) | Amount::Scalar(_) => 1,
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

impl From<Column> for Amount {
    fn from(column: Column) -> Amount {
        column.constant().map_or(Amount::Column(column), |number| Amount::Constant(number.into()))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Amount::Constant(number) => write!(f, "{number}"),
            Amount::Column(column) => write!(f, "{column}"),
            Amount::Scalar(buffer) => write!(f, "{buffer}"),
            Amount::Formula(formula, inputs) => write!(f, "{formula}({})", inputs.iter().format(", ")),
            Amount::Binary(operator, operands) => {
                write!(f, "{}({}, {})", format!("{operator:?}").to_lowercase(), operands[0], operands[1])
            }
        }
    }
}
