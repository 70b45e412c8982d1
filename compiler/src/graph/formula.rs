//! What happens to one element: the primitives, and formulas made of them.
//!
//! Every element is one 32-bit word. Narrow integers are extended to it, pred is 0 or 1, and bf16 is held as the f32
//! of the same value. An fp8 is held as its bits. Arithmetic is on pred, s32, u32, bf16 and f32 alone; other types are
//! converted first.

use std::fmt;

use itertools::Itertools;
use smallvec::SmallVec;
use tpuc_frontend::ir::{BinaryOp, CompareDirection, UnaryOp};
use tpuc_tensor::ElementType;

use super::is_float_word;
use super::map::Affine;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Prim {
    /// Where a function has a precise form too, `Unary` and `Binary` stand for its short form, which is good to 1e-4.
    Unary(UnaryOp),
    Binary(BinaryOp),
    /// An exponential or one of its kin, to 1e-6.
    Precise(UnaryOp),
    PrecisePower,
    /// `a * b + c` on f32, rounded once.
    MultiplyAdd,
    Compare(CompareDirection),
    Select,
    /// To the result's type.
    Convert,
    /// The same word as another type.
    Reinterpret,
    Reciprocal,
    /// The high half of a product of u32.
    MultiplyHigh,
    /// Between f32 and the bits of an f16, which are held as a u16.
    HalfToFloat,
    FloatToHalf,
    /// Between an fp8 and an f32 or a bf16.
    Fp8ToFloat,
    FloatToFp8,
}

impl Prim {
    /// The precise form, if this is the short form of a function that has two.
    pub fn precise(self) -> Option<Prim> {
        use UnaryOp::{Cosh, Exponential, ExponentialMinusOne, Logistic, Sinh};
        if let Prim::Unary(op @ (Cosh | Exponential | ExponentialMinusOne | Logistic | Sinh)) = self {
            return Some(Prim::Precise(op));
        }
        (self == Prim::Binary(BinaryOp::Power)).then_some(Prim::PrecisePower)
    }

    /// How many vregs it sends through the EUP, where that can be what limits its rate.
    pub fn eup_starts(self) -> usize {
        use Prim::*;
        match self {
            Unary(op) => unary_eup_starts(op),
            Precise(op) => unary_eup_starts(op) + 1,
            Binary(op) => usize::from(op == BinaryOp::Divide),
            Reciprocal => 1,
            PrecisePower | MultiplyAdd | Compare(_) | Select | Convert | Reinterpret | MultiplyHigh | HalfToFloat
            | FloatToHalf | Fp8ToFloat | FloatToFp8 => 0,
        }
    }

    /// About how many vector ALU operations it takes, given the type of its last operand. The figures above 1 follow
    /// the routines in `vector/math/`.
    pub fn cost(self, operand: ElementType) -> usize {
        match self {
            Prim::Unary(op) => unary_cost(op),
            Prim::Precise(op) => unary_cost(op) + 8,
            Prim::Binary(op) => binary_cost(op, operand),
            Prim::PrecisePower => 90,
            Prim::MultiplyAdd => 70,
            Prim::HalfToFloat | Prim::FloatToHalf => 14,
            Prim::Reciprocal => 2,
            Prim::Compare(_) | Prim::Select | Prim::Convert | Prim::MultiplyHigh => 1,
            Prim::Fp8ToFloat | Prim::FloatToFp8 => 1,
            Prim::Reinterpret => 0,
        }
    }
}

fn unary_eup_starts(op: UnaryOp) -> usize {
    use UnaryOp::*;
    match op {
        Sinh => 3,
        Cosh | ExponentialMinusOne | Logistic => 2,
        Exp2 | Exponential | Log | Log2 | Rsqrt | Sqrt | Tanh => 1,
        // The ALUs limit these, whatever they ask of the EUP.
        Acos | Acosh | Asin | Asinh | Atanh | Cbrt | Cosine | Erf | LogPlusOne | Sine | Tan => 0,
        Abs | Ceil | CountLeadingZeros | Floor | IsFinite | Negate | Not | Popcnt | RoundNearestAfz
        | RoundNearestEven | Sign => 0,
    }
}

fn unary_cost(op: UnaryOp) -> usize {
    use UnaryOp::*;
    match op {
        Tan => 95,
        Sine | Cosine => 85,
        Acos | Asin | Asinh => 28,
        Acosh | Atanh => 21,
        Cbrt | Erf | Sqrt => 14,
        ExponentialMinusOne | LogPlusOne | Sinh => 10,
        Cosh | Logistic | RoundNearestAfz | Sign => 6,
        Exponential | Log | Tanh | Rsqrt => 2,
        Abs | Ceil | CountLeadingZeros | Exp2 | Floor | IsFinite | Log2 | Negate | Not | Popcnt | RoundNearestEven => 1,
    }
}

fn binary_cost(op: BinaryOp, operand: ElementType) -> usize {
    use BinaryOp::*;
    match op {
        Remainder if operand.is_float() => 160,
        Atan2 => 50,
        Divide if operand.is_float() => 14,
        Divide | Remainder | Power => 40,
        Add | Subtract | Multiply | Minimum | Maximum => 1,
        And | Or | Xor | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical => 1,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Term {
    Input(usize),
    Constant(u32),
    /// An s32 that follows from the element's position.
    Iota(Affine),
    /// Its operands are earlier terms.
    Apply(Prim, SmallVec<[usize; 3]>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Formula {
    pub terms: Vec<(ElementType, Term)>,
    pub outputs: Vec<usize>,
}

impl Formula {
    pub fn push(&mut self, ty: ElementType, term: Term) -> usize {
        self.terms.push((ty, term));
        self.terms.len() - 1
    }

    /// Passes its inputs on as they are.
    pub fn copy(types: impl IntoIterator<Item = ElementType>) -> Formula {
        let terms: Vec<_> = types.into_iter().enumerate().map(|(input, ty)| (ty, Term::Input(input))).collect();
        Formula { outputs: (0..terms.len()).collect(), terms }
    }

    pub fn cost(&self) -> usize {
        let cost = |(_, term): &(ElementType, Term)| match term {
            Term::Apply(prim, operands) => prim.cost(self.terms[operands[operands.len() - 1]].0),
            Term::Iota(_) => 1,
            Term::Input(_) | Term::Constant(_) => 0,
        };
        self.terms.iter().map(cost).sum()
    }

    /// With some of its outputs, and only the terms that those need.
    pub fn part(&self, outputs: &[usize]) -> Formula {
        let mut is_needed = vec![false; self.terms.len()];
        outputs.iter().for_each(|&output| is_needed[output] = true);
        for (index, (_, term)) in self.terms.iter().enumerate().rev() {
            if let (true, Term::Apply(_, operands)) = (is_needed[index], term) {
                operands.iter().for_each(|&operand| is_needed[operand] = true);
            }
        }
        let (mut part, mut renamed) = (Formula::default(), vec![0; self.terms.len()]);
        for (index, (ty, term)) in self.terms.iter().enumerate().filter(|&(index, _)| is_needed[index]) {
            let mut term = term.clone();
            if let Term::Apply(_, operands) = &mut term {
                operands.iter_mut().for_each(|operand| *operand = renamed[*operand]);
            }
            renamed[index] = part.push(*ty, term);
        }
        Formula { outputs: outputs.iter().map(|&output| renamed[output]).collect(), ..part }
    }

    /// The inputs that it reads.
    pub fn input_numbers(&self) -> impl Iterator<Item = usize> + '_ {
        self.terms.iter().filter_map(|(_, term)| if let Term::Input(input) = term { Some(*input) } else { None })
    }

    pub fn output_type(&self, output: usize) -> ElementType {
        self.terms[self.outputs[output]].0
    }

    /// Works the formula out in any domain, given the meaning of one term in it.
    pub fn evaluate<T: Clone>(&self, mut meaning: impl FnMut(ElementType, &Term, &[T]) -> T) -> Vec<T> {
        let mut values: Vec<T> = Vec::with_capacity(self.terms.len());
        for (ty, term) in &self.terms {
            let operands: SmallVec<[T; 3]> = match term {
                Term::Apply(_, operands) => operands.iter().map(|&operand| values[operand].clone()).collect(),
                Term::Input(_) | Term::Constant(_) | Term::Iota(_) => SmallVec::new(),
            };
            values.push(meaning(*ty, term, &operands));
        }
        self.outputs.iter().map(|&output| values[output].clone()).collect()
    }
}

/// How N values are reduced together: `combine` takes two sets of N and gives one, in any order and grouping.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reducer {
    pub combine: Formula,
    pub identity: Vec<u32>,
}

impl Reducer {
    /// The operation, if the reducer is just one on f32.
    pub fn as_float_op(&self) -> Option<BinaryOp> {
        self.as_op_on(ElementType::F32)
    }

    pub fn as_pred_op(&self) -> Option<BinaryOp> {
        self.as_op_on(ElementType::Pred)
    }

    fn as_op_on(&self, wanted: ElementType) -> Option<BinaryOp> {
        let [(_, Term::Input(_)), (_, Term::Input(_)), (ty, Term::Apply(Prim::Binary(op), _))] =
            &self.combine.terms[..]
        else {
            return None;
        };
        (*ty == wanted).then_some(*op)
    }

    /// Whether the XLU has an instruction that does it across the lanes.
    pub fn suits_the_xlu(&self) -> bool {
        use BinaryOp::{Add, And, Maximum, Minimum, Or};
        matches!(self.as_float_op(), Some(Add | Maximum | Minimum)) || matches!(self.as_pred_op(), Some(And | Or))
    }
}

pub fn show_constant(ty: ElementType, bits: u32) -> String {
    if is_float_word(ty) {
        format!("{:?}", f32::from_bits(bits))
    } else if ty.is_signed() {
        bits.cast_signed().to_string()
    } else {
        bits.to_string()
    }
}

impl fmt::Display for Prim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Prim::Unary(op) => op.name(),
            Prim::Binary(op) => op.name(),
            Prim::Compare(direction) => return f.write_str(&direction.name().to_lowercase()),
            Prim::Precise(op) => return write!(f, "precise-{}", op.name()),
            Prim::PrecisePower => "precise-power",
            Prim::MultiplyAdd => "multiply-add",
            Prim::Select => "select",
            Prim::Convert => "convert",
            Prim::Reinterpret => "reinterpret",
            Prim::Reciprocal => "reciprocal",
            Prim::MultiplyHigh => "multiply-high",
            Prim::HalfToFloat => "half-to-float",
            Prim::FloatToHalf => "float-to-half",
            Prim::Fp8ToFloat => "fp8-to-float",
            Prim::FloatToFp8 => "float-to-fp8",
        })
    }
}

/// Prints `{t2 = f32 add(x0, x1); t2}`.
impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |index: &usize| match &self.terms[*index] {
            (_, Term::Input(input)) => format!("x{input}"),
            (ty, Term::Constant(bits)) => show_constant(*ty, *bits),
            (_, Term::Iota(position)) => format!("iota({position})"),
            (_, Term::Apply(..)) => format!("t{index}"),
        };
        f.write_str("{")?;
        for (index, (ty, term)) in self.terms.iter().enumerate() {
            if let Term::Apply(prim, operands) = term {
                write!(f, "t{index} = {ty} {prim}({}); ", operands.iter().map(name).format(", "))?;
            }
        }
        write!(f, "{}}}", self.outputs.iter().map(name).format(", "))
    }
}
