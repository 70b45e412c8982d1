//! The primitives of a formula, on one vreg.
//!
//! Every type has one element to a 32-bit word: an integer is extended as its sign asks, a pred is 0 or 1, and a bf16 is
//! an f32. An [`Element`] may put off rounding a bf16, or making a pred of a comparison, until something needs the word.

use smallvec::SmallVec;
use tpuc_frontend::ir::{BinaryOp, CompareDirection, UnaryOp};
use tpuc_isa::Opcode::{self, *};
use tpuc_tensor::ElementType::{self, *};

use super::builder::Builder;
use super::ir::Arg;
use super::math::Accuracy;
use super::ops::{SIGN_BIT, Test, test};
use crate::graph::formula::Prim;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Element {
    Word(Arg),
    /// A bf16 that still has the precision of an f32. It is rounded where the difference could decide something.
    Unrounded(Arg),
    /// A pred, as the comparison that gives it.
    Holds(Test),
}

impl Builder {
    /// As it is, for further arithmetic.
    pub fn word(&self, element: Element) -> Arg {
        match element {
            Element::Word(word) | Element::Unrounded(word) => word,
            Element::Holds(condition) => self.select(condition, 1, 0),
        }
    }

    pub fn exact_word(&self, element: Element) -> Arg {
        if let Element::Unrounded(word) = element { self.pure(VRoundBf16, &[word]) } else { self.word(element) }
    }

    pub fn choose(&self, condition: Test, yes: Element, no: Element) -> Element {
        like(&[yes, no], self.select(condition, self.word(yes), self.word(no)))
    }

    /// `from` is the type of the last operand.
    pub fn apply(&self, prim: Prim, from: ElementType, ty: ElementType, x: &[Element]) -> Element {
        let words = || x.iter().map(|&element| self.word(element)).collect::<SmallVec<[Arg; 3]>>();
        let exact = |operand: usize| self.exact_word(x[operand]);
        let computed = |word: Arg| if ty == Bf16 { Element::Unrounded(word) } else { Element::Word(word) };
        match prim {
            Prim::Select => match x[0] {
                Element::Word(Arg::Immediate(bits)) => x[if bits == 0 { 2 } else { 1 }],
                Element::Holds(condition) => self.choose(condition, x[1], x[2]),
                Element::Word(_) | Element::Unrounded(_) => self.choose(test(VNe, exact(0), 0), x[1], x[2]),
            },
            Prim::Compare(direction) => compare(direction, from, exact(0), exact(1)),
            Prim::Convert if ty == Pred => Element::Holds(test(if from.is_float() { VNeF } else { VNe }, exact(0), 0)),
            Prim::Convert if from.is_float() && ty == Bf16 => Element::Word(self.pure(VRoundBf16, &words())),
            Prim::Convert => Element::Word(self.convert(exact(0), from, ty)),
            Prim::Reinterpret => Element::Word(exact(0)),
            Prim::Reciprocal => computed(self.eup(VReciprocal, words()[0])),
            Prim::MultiplyHigh => Element::Word(self.pure(VMulHiU, &words())),
            Prim::HalfToFloat => Element::Word(self.half_to_float(exact(0))),
            Prim::FloatToHalf => Element::Word(self.float_to_half(exact(0))),
            Prim::Fp8ToFloat => Element::Word(self.pure(VFp8ToFloat, &[exact(0), fp8_kind(from)])),
            Prim::FloatToFp8 => Element::Word(self.pure(VFloatToFp8, &[exact(0), fp8_kind(ty)])),
            Prim::Unary(UnaryOp::IsFinite) => Element::Holds(self.is_finite(exact(0))),
            Prim::Unary(_) if ty == Pred => match x[0] {
                Element::Holds(condition) if let Some(opposite) = condition.negated() => Element::Holds(opposite),
                Element::Holds(_) | Element::Word(_) | Element::Unrounded(_) => Element::Holds(test(VEq, exact(0), 0)),
            },
            Prim::Unary(op) if ty.is_float() => self.float_unary(op, Accuracy::Rough, x[0], computed),
            Prim::Precise(op) => self.float_unary(op, Accuracy::Precise, x[0], computed),
            Prim::Unary(op) => Element::Word(self.integer_unary(op, ty, exact(0))),
            Prim::Binary(BinaryOp::Minimum) if ty.is_float() => like(x, self.pure(VMinF, &words())),
            Prim::Binary(BinaryOp::Maximum) if ty.is_float() => like(x, self.pure(VMaxF, &words())),
            Prim::Binary(BinaryOp::Remainder) if ty.is_float() => {
                Element::Word(self.float_remainder(exact(0), exact(1)))
            }
            // Its sign depends on whether the exponent is whole.
            Prim::Binary(BinaryOp::Power) => computed(self.power(words()[0], exact(1), Accuracy::Rough)),
            Prim::PrecisePower => computed(self.power(words()[0], exact(1), Accuracy::Precise)),
            Prim::MultiplyAdd => Element::Word(self.multiply_add(exact(0), exact(1), exact(2))),
            Prim::Binary(op) if ty.is_float() => computed(self.float_binary(op, ty, &words())),
            Prim::Binary(BinaryOp::And)
                if let [Element::Holds(condition), other] | [other, Element::Holds(condition)] = *x =>
            {
                Element::Word(self.select(condition, self.word(other), 0))
            }
            Prim::Binary(BinaryOp::Or)
                if let [Element::Holds(condition), other] | [other, Element::Holds(condition)] = *x =>
            {
                Element::Word(self.select(condition, 1, self.word(other)))
            }
            Prim::Binary(op) => Element::Word(self.integer_binary(op, ty, &words())),
        }
    }

    /// Keeps the low bits of an integer, and extends them as `ty` asks.
    pub fn wrapped(&self, x: Arg, ty: ElementType) -> Arg {
        let spare = 32 - ty.bits();
        if ty.is_signed() { self.sar(self.shl(x, spare), spare) } else { self.and(x, u32::MAX >> spare) }
    }

    fn convert(&self, x: Arg, from: ElementType, ty: ElementType) -> Arg {
        match (from, ty) {
            (F32 | Bf16, F32) => x,
            (F32 | Bf16, S32) => self.to_int(x),
            (F32 | Bf16, U32) => self.float_to_unsigned(x),
            (F32 | Bf16, _) => {
                let (least, most) = if ty.is_signed() {
                    (-1 << (ty.bits() - 1), (1 << (ty.bits() - 1)) - 1)
                } else {
                    (0, (1 << ty.bits()) - 1)
                };
                self.min(self.max(self.to_int(x), least), most)
            }
            (U32, F32) => self.unsigned_to_float(x),
            (_, F32) | (Pred | S4 | S8 | U4 | U8, Bf16) => self.to_float(x),
            (_, Bf16) => self.pure(VRoundBf16, &[self.convert(x, from, F32)]),
            _ if from.bits() < ty.bits() && (ty.is_signed() || !from.is_signed()) => x,
            _ => self.wrapped(x, ty),
        }
    }

    fn float_unary(
        &self,
        op: UnaryOp,
        accuracy: Accuracy,
        element: Element,
        computed: impl Fn(Arg) -> Element,
    ) -> Element {
        use UnaryOp::*;
        let (x, exact) = (self.word(element), || self.exact_word(element));
        match op {
            Abs => like(&[element], self.fabs(x)),
            Negate => like(&[element], self.xor(x, SIGN_BIT)),
            Floor => Element::Word(self.pure(VFloor, &[exact()])),
            Ceil => Element::Word(self.pure(VCeil, &[exact()])),
            RoundNearestEven => Element::Word(self.round_even(exact())),
            RoundNearestAfz => Element::Word(self.round_away(exact())),
            Sign => {
                let zero_or_nan = self.fmul(exact(), 1f32);
                let has_a_sign = test(VGtF, self.fabs(x), 0f32);
                Element::Word(self.select(has_a_sign, self.with_sign_of(1f32.into(), x), zero_or_nan))
            }
            Cbrt => computed(self.cbrt(x)),
            Cosine => computed(self.cosine(exact())),
            Sine => computed(self.sine(exact())),
            Tan => computed(self.tangent(exact())),
            Erf => computed(self.erf(x)),
            Exponential => computed(self.exp(x, accuracy)),
            ExponentialMinusOne => computed(self.exp_minus_one(x, accuracy)),
            Log => computed(self.log(x)),
            LogPlusOne => computed(self.log_plus_one(x)),
            Logistic => computed(self.logistic(x, accuracy)),
            Exp2 => computed(self.eup(VExp2, x)),
            Log2 => computed(self.eup(VLog2, x)),
            Cosh => computed(self.cosh(x, accuracy)),
            Sinh => computed(self.sinh(x, accuracy)),
            // These are steep at the ends of their domains, where rounding decides whether there is a result.
            Acos => computed(self.arccosine(exact())),
            Asin => computed(self.arcsine(exact())),
            Acosh => computed(self.acosh(exact())),
            Atanh => computed(self.atanh(exact())),
            Asinh => computed(self.asinh(x)),
            Rsqrt => computed(self.eup(VRsqrt, x)),
            Sqrt => computed(self.sqrt(x)),
            Tanh => computed(self.eup(VTanh, x)),
            CountLeadingZeros | IsFinite | Not | Popcnt => unreachable!("{} gives no float", op.name()),
        }
    }

    fn integer_unary(&self, op: UnaryOp, ty: ElementType, x: Arg) -> Arg {
        use UnaryOp::*;
        match op {
            Abs => self.max(x, self.sub(0, x)),
            Negate => self.sub(0, x),
            Not => self.xor(x, u32::MAX),
            Sign if ty.is_signed() => self.min(self.max(x, -1), 1),
            Sign => self.pure(VMinU, &[x, 1.into()]),
            CountLeadingZeros => self.pure(VClz, &[x]),
            Popcnt => self.pure(VPopcount, &[x]),
            Floor | Ceil | RoundNearestEven | RoundNearestAfz | IsFinite | Cbrt | Sqrt | Rsqrt | Erf | Logistic
            | Exponential | ExponentialMinusOne | Exp2 | Log | LogPlusOne | Log2 | Cosine | Sine | Tan | Cosh
            | Sinh | Tanh | Acos | Asin | Acosh | Asinh | Atanh => unreachable!("{} takes no integer", op.name()),
        }
    }

    fn float_binary(&self, op: BinaryOp, ty: ElementType, x: &[Arg]) -> Arg {
        use BinaryOp::*;
        match op {
            Add => self.pure(VAddF, x),
            Subtract => self.pure(VSubF, x),
            Multiply => self.pure(VMulF, x),
            Divide if ty == Bf16 => self.rough_divide(x[0], x[1]),
            Divide => self.divide(x[0], x[1]),
            Atan2 => self.arctangent(x[0], x[1]),
            Minimum | Maximum | Remainder | Power => unreachable!("{} has an arm of its own in `apply`", op.name()),
            And | Or | Xor | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic => {
                unreachable!("{} takes no float", op.name())
            }
        }
    }

    fn integer_binary(&self, op: BinaryOp, ty: ElementType, x: &[Arg]) -> Arg {
        use BinaryOp::*;
        let by_sign = |signed: Opcode, unsigned: Opcode| if ty.is_signed() { signed } else { unsigned };
        let opcode = match op {
            Divide | Remainder => {
                let both =
                    if ty.is_signed() { self.signed_divide(x[0], x[1]) } else { self.unsigned_divide(x[0], x[1]) };
                return both[usize::from(op == Remainder)];
            }
            Add => VAdd,
            Subtract => VSub,
            Multiply => VMul,
            Minimum => by_sign(VMinS, VMinU),
            Maximum => by_sign(VMaxS, VMaxU),
            And => VAnd,
            Or => VOr,
            Xor => VXor,
            ShiftLeft => VShl,
            ShiftRightLogical => VShrU,
            ShiftRightArithmetic => VShrS,
            Atan2 | Power => unreachable!("{} of integers is spelled out earlier", op.name()),
        };
        self.pure(opcode, x)
    }
}

/// The operand by which an instruction names a kind of fp8.
fn fp8_kind(ty: ElementType) -> Arg {
    let F8(kind) = ty else { unreachable!("the verifier has seen that {ty} is an fp8") };
    (kind as usize).into()
}

/// A result that needs rounding only if one of its operands does.
fn like(operands: &[Element], word: Arg) -> Element {
    if operands.iter().any(|operand| matches!(operand, Element::Unrounded(_))) {
        Element::Unrounded(word)
    } else {
        Element::Word(word)
    }
}

fn compare(direction: CompareDirection, ty: ElementType, a: Arg, b: Arg) -> Element {
    use CompareDirection::*;
    let [floats, signed, unsigned] = match direction {
        Eq => [VEqF, VEq, VEq],
        Ne => [VNeF, VNe, VNe],
        Lt => [VLtF, VLtS, VLtU],
        Le => [VLeF, VLeS, VLeU],
        Gt => [VGtF, VGtS, VGtU],
        Ge => [VGeF, VGeS, VGeU],
    };
    match (a.constant().zip(b.constant()), ty) {
        (_, F32 | Bf16) => Element::Holds(Test(floats, a, b)),
        // An iota along an unrolled axis is a constant in each copy.
        (Some((a, b)), _) if direction == Eq => Element::Word(u32::from(a == b).into()),
        _ => Element::Holds(Test(if ty.is_signed() { signed } else { unsigned }, a, b)),
    }
}
