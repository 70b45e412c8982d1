//! The integer arithmetic of the scalar unit's expressions, with the constants folded as they are built.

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

    /// What it comes to without being computed, given the operands that are constants.
    pub fn folded(self, a: Option<i64>, b: Option<i64>) -> Option<Folded> {
        use Operator::*;
        match (self, a, b) {
            (_, Some(a), Some(b)) if let Some(result) = self.apply(a, b) => Some(Folded::Constant(result)),
            (Add | Subtract, _, Some(0)) | (Multiply | Divide, _, Some(1)) => Some(Folded::First),
            (Add, Some(0), _) | (Multiply, Some(1), _) => Some(Folded::Second),
            (Multiply, Some(0), _) | (Multiply, _, Some(0)) | (Remainder, _, Some(1)) => Some(Folded::Constant(0)),
            _ => None,
        }
    }
}

pub enum Folded {
    Constant(i64),
    First,
    Second,
}

/// Gives Rust's operators to a type of expression that has a `Constant` and a `binary` constructor.
macro_rules! arithmetic {
    ($expression:ident) => {
        arithmetic!($expression: Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, Rem rem Remainder);

        impl $expression {
            pub fn constant(&self) -> Option<i64> {
                if let Self::Constant(number) = *self { Some(number) } else { None }
            }

            pub fn min(self, other: impl Into<Self>) -> Self {
                Self::binary(Operator::Minimum, self, other.into())
            }

            pub fn less_than(self, other: impl Into<Self>) -> Self {
                Self::binary(Operator::Less, self, other.into())
            }
        }

        impl From<usize> for $expression {
            fn from(number: usize) -> Self {
                Self::Constant(number as i64)
            }
        }

        impl std::iter::Sum for $expression {
            fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
                terms.fold(Self::Constant(0), |sum, term| sum + term)
            }
        }
    };
    ($expression:ident: $($trait:ident $method:ident $operator:ident),*) => {$(
        impl<T: Into<Self>> std::ops::$trait<T> for $expression {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                Self::binary(Operator::$operator, self, other.into())
            }
        }
    )*};
}

pub(crate) use arithmetic;
