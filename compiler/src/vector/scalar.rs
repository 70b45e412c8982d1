//! Formulas on the scalar unit: loop counters, conditions and the starts of slices.

use tpuc_frontend::ir::{BinaryOp, CompareDirection, UnaryOp};
use tpuc_isa::Opcode::{self, *};
use tpuc_tensor::ElementType::{self, Pred, S32, U32};

use super::builder::Builder;
use super::ir::Arg;
use crate::graph::formula::{Formula, Prim, Term};

/// The formula's one output, unless it has a term that the scalar unit cannot do.
pub fn evaluate(b: &Builder, formula: &Formula, input: impl Fn(usize) -> Arg) -> Option<Arg> {
    let outputs = formula.evaluate(|ty, term, operands: &[Option<(ElementType, Arg)>]| {
        let value = match term {
            _ if !matches!(ty, S32 | U32 | Pred) => return None,
            Term::Input(number) => input(*number),
            Term::Constant(bits) => Arg::Immediate(*bits),
            Term::Iota(position) => position.offset.into(),
            Term::Apply(prim, _) => {
                let args: Vec<Arg> = operands.iter().map(|operand| Some((*operand)?.1)).collect::<Option<_>>()?;
                apply(b, *prim, operands[0]?.0, ty, &args)?
            }
        };
        Some((ty, value))
    });
    Some(outputs[0]?.1)
}

fn apply(b: &Builder, prim: Prim, from: ElementType, ty: ElementType, x: &[Arg]) -> Option<Arg> {
    let by_sign = |signed: Opcode, unsigned: Opcode| if from == S32 { signed } else { unsigned };
    let choose = |opcode, args: &[Arg], yes: Arg, no: Arg| b.pure(SSelect, &[b.pure(opcode, args), yes, no]);
    Some(match prim {
        Prim::Convert if ty == Pred => b.pure(SMinU, &[x[0], 1.into()]),
        Prim::Convert | Prim::Reinterpret => x[0],
        Prim::Select => choose(SNe, &[x[0], Arg::ZERO], x[1], x[2]),
        Prim::Unary(UnaryOp::Not) => b.pure(SXor, &[x[0], if ty == Pred { 1 } else { -1 }.into()]),
        Prim::Unary(UnaryOp::Negate) => b.ssub(0, x[0]),
        Prim::Unary(UnaryOp::Abs) => b.smax(x[0], b.ssub(0, x[0])),
        Prim::Unary(UnaryOp::Sign) if ty == S32 => b.smin(b.smax(x[0], -1), 1),
        Prim::Compare(direction) => {
            use CompareDirection::*;
            let opcode = match direction {
                Eq => SEq,
                Ne => SNe,
                Lt => by_sign(SLtS, SLtU),
                Le => by_sign(SLeS, SLeU),
                Gt => by_sign(SGtS, SGtU),
                Ge => by_sign(SGeS, SGeU),
            };
            choose(opcode, x, 1.into(), Arg::ZERO)
        }
        Prim::Binary(op) => {
            use BinaryOp::*;
            let opcode = match op {
                Add => SAdd,
                Subtract => SSub,
                Multiply => SMul,
                Divide => by_sign(SDivS, SDivU),
                Remainder => by_sign(SRemS, SRemU),
                Minimum => by_sign(SMinS, SMinU),
                Maximum => by_sign(SMaxS, SMaxU),
                And => SAnd,
                Or => SOr,
                Xor => SXor,
                ShiftLeft => SShl,
                ShiftRightLogical => SShrU,
                ShiftRightArithmetic => SShrS,
                Atan2 | Power => return None,
            };
            b.pure(opcode, x)
        }
        Prim::Unary(_)
        | Prim::Precise(_)
        | Prim::PrecisePower
        | Prim::MultiplyAdd
        | Prim::Reciprocal
        | Prim::MultiplyHigh
        | Prim::Fp8ToFloat
        | Prim::FloatToFp8
        | Prim::HalfToFloat
        | Prim::FloatToHalf => return None,
    })
}
