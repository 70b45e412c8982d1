//! The invariants of primitives and formulas:
//!
//! - A primitive has as many operands as it takes, of types that it is defined on, and gives the type that follows.
//! - Arithmetic is on s32, u32, bf16 and f32, and logic on pred, s32 and u32. Other types are only selected,
//!   converted and reinterpreted.
//! - The operands of arithmetic have one type. Only a product or a reciprocal may mix bf16 and f32, so that a bf16
//!   can be scaled by a factor that was never rounded.
//! - A formula's terms read earlier terms, its outputs are terms, and each input has one type.
//! - A reducer of N values takes 2N of their types and gives N, and has an identity for each.

use tpuc_frontend::ir::{BinaryOp, UnaryOp};
use tpuc_tensor::ElementType::{self, Bf16, F8, F32, Pred, S32, U16, U32};

use super::{Checked, exactly, fits_a_word, same_type};
use crate::graph::formula::{Formula, Prim, Reducer, Term};

const FLOATS: &[ElementType] = &[Bf16, F32];
const INTEGERS: &[ElementType] = &[S32, U32];
const NUMBERS: &[ElementType] = &[S32, U32, Bf16, F32];
const BITS: &[ElementType] = &[Pred, S32, U32];
const ORDERED: &[ElementType] = &[Pred, S32, U32, Bf16, F32];

impl Prim {
    /// That it takes operands of these types, and gives `result`.
    pub fn verify(self, operands: &[ElementType], result: ElementType) -> Result<(), String> {
        let inferred = match self {
            Prim::Unary(UnaryOp::IsFinite) => common_type::<1>(operands, FLOATS).map(|_| Pred)?,
            Prim::Unary(op) => common_type::<1>(operands, unary_domain(op))?,
            Prim::Precise(op) => {
                require!(Prim::Unary(op).precise().is_some(), "{} has no precise form", op.name());
                common_type::<1>(operands, FLOATS)?
            }
            Prim::Binary(BinaryOp::Multiply) if result.is_float() => any_floats::<2>(operands, result)?,
            Prim::Reciprocal => any_floats::<1>(operands, result)?,
            Prim::Binary(op) => common_type::<2>(operands, binary_domain(op))?,
            Prim::PrecisePower => common_type::<2>(operands, FLOATS)?,
            Prim::MultiplyAdd => common_type::<3>(operands, &[F32])?,
            Prim::MultiplyHigh => common_type::<2>(operands, &[U32])?,
            Prim::Compare(_) => common_type::<2>(operands, ORDERED).map(|_| Pred)?,
            Prim::HalfToFloat => common_type::<1>(operands, &[U16]).map(|_| F32)?,
            Prim::FloatToHalf => common_type::<1>(operands, &[F32]).map(|_| U16)?,
            Prim::Fp8ToFloat => fp8_and_float(exactly::<_, 1>(operands)?[0], result).map(|()| result)?,
            Prim::FloatToFp8 => fp8_and_float(result, exactly::<_, 1>(operands)?[0]).map(|()| result)?,
            Prim::Select => {
                let [condition, yes, no] = exactly(operands)?;
                same_type("the condition", condition, Pred)?;
                same_type("the last operand", no, yes)?;
                yes
            }
            Prim::Convert | Prim::Reinterpret => {
                let [from] = exactly(operands)?;
                let has_fp8 = matches!((from, result), (F8(_), _) | (_, F8(_)));
                require!(self == Prim::Reinterpret || !has_fp8, "fp8 has conversions of its own");
                result
            }
        };
        same_type("the result", result, inferred)
    }
}

fn fp8_and_float(narrow: ElementType, wide: ElementType) -> Checked {
    require!(matches!(narrow, F8(_)) && FLOATS.contains(&wide), "it does not go between {narrow} and {wide}");
    Ok(())
}

fn unary_domain(op: UnaryOp) -> &'static [ElementType] {
    use UnaryOp::*;
    match op {
        Abs | Negate | Sign => NUMBERS,
        CountLeadingZeros | Popcnt => INTEGERS,
        Not => BITS,
        Acos | Acosh | Asin | Asinh | Atanh | Cbrt | Ceil | Cosh | Cosine | Erf | Exp2 | Exponential
        | ExponentialMinusOne | Floor | IsFinite | Log | Log2 | LogPlusOne | Logistic | RoundNearestAfz
        | RoundNearestEven | Rsqrt | Sine | Sinh | Sqrt | Tan | Tanh => FLOATS,
    }
}

fn binary_domain(op: BinaryOp) -> &'static [ElementType] {
    use BinaryOp::*;
    match op {
        Add | Subtract | Multiply | Divide | Remainder | Minimum | Maximum => NUMBERS,
        Atan2 | Power => FLOATS,
        And | Or | Xor => BITS,
        ShiftLeft | ShiftRightArithmetic | ShiftRightLogical => INTEGERS,
    }
}

/// The type that all `N` operands have, which is one of `domain`.
fn common_type<const N: usize>(operands: &[ElementType], domain: &[ElementType]) -> Checked<ElementType> {
    let operands: [ElementType; N] = exactly(operands)?;
    let first = operands[0];
    require!(domain.contains(&first), "it is not defined on {first}");
    for operand in operands {
        same_type("a later operand", operand, first)?;
    }
    Ok(first)
}

/// Gives `result` back if it and the `N` operands are floats of any width.
fn any_floats<const N: usize>(operands: &[ElementType], result: ElementType) -> Checked<ElementType> {
    let operands: [ElementType; N] = exactly(operands)?;
    for ty in operands.into_iter().chain([result]) {
        require!(FLOATS.contains(&ty), "it works on floats, and not on {ty}");
    }
    Ok(result)
}

impl Formula {
    /// The invariants that hold whatever it is applied to.
    pub fn verify(&self) -> Result<(), String> {
        for position in 0..self.terms.len() {
            self.verify_term(position).map_err(|cause| format!("term t{position}: {cause}"))?;
        }
        for &output in &self.outputs {
            require!(output < self.terms.len(), "the output t{output} is not a term");
        }
        let mut inputs: Vec<(usize, ElementType)> = self.inputs().collect();
        inputs.sort_unstable();
        for pair in inputs.windows(2) {
            let ((input, ty), (next_input, next_ty)) = (pair[0], pair[1]);
            require!(input != next_input || ty == next_ty, "x{input} is read both as {ty} and as {next_ty}");
        }
        Ok(())
    }

    /// As [`Formula::verify`], and that it takes and gives values of these types.
    pub fn verify_signature(&self, inputs: &[ElementType], outputs: &[ElementType]) -> Result<(), String> {
        self.verify()?;
        for (input, ty) in self.inputs() {
            require!(input < inputs.len(), "it reads x{input}, but has {} inputs", inputs.len());
            same_type("an input", ty, inputs[input])?;
        }
        require!(self.outputs.len() == outputs.len(), "it has {} outputs, not {}", self.outputs.len(), outputs.len());
        for (&output, &ty) in self.outputs.iter().zip(outputs) {
            same_type("an output", self.terms[output].0, ty)?;
        }
        Ok(())
    }

    /// Each input that a term reads, and as what type.
    fn inputs(&self) -> impl Iterator<Item = (usize, ElementType)> {
        self.terms
            .iter()
            .filter_map(|(ty, term)| if let Term::Input(input) = term { Some((*input, *ty)) } else { None })
    }

    fn verify_term(&self, position: usize) -> Checked {
        let (ty, term) = &self.terms[position];
        require!(fits_a_word(*ty), "no value has the type {ty}");
        match term {
            Term::Input(_) | Term::Constant(_) => Ok(()),
            Term::Iota(_) => same_type("an iota", *ty, S32),
            Term::Apply(prim, operands) => {
                require!(operands.iter().all(|&operand| operand < position), "an operand does not come before it");
                let types: Vec<ElementType> = operands.iter().map(|&operand| self.terms[operand].0).collect();
                prim.verify(&types, *ty).map_err(|cause| format!("{prim}: {cause}"))
            }
        }
    }
}

impl Reducer {
    /// That it reduces values of these types.
    pub fn verify(&self, types: &[ElementType]) -> Result<(), String> {
        let identities = self.identity.len();
        require!(identities == types.len(), "the reducer has {identities} identities for {} values", types.len());
        let has_iota = self.combine.terms.iter().any(|(_, term)| matches!(term, Term::Iota(_)));
        require!(!has_iota, "the reducer depends on an element's position");
        self.combine.verify_signature(&types.repeat(2), types).map_err(|cause| format!("in the reducer, {cause}"))
    }
}
