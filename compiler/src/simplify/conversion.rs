//! Conversions of value, of bits and of precision.

use smallvec::{SmallVec, smallvec};
use tpuc_frontend::ir::UnaryOp;
use tpuc_tensor::ElementType::{self, *};

use super::Lowering;
use super::array::{Array, plane_type};
use crate::graph::Value;
use crate::graph::formula::Prim;
use crate::graph::map::Affine;

impl Lowering<'_> {
    pub fn converted(&self, x: &Array, ty: ElementType) -> Array {
        match (x.ty, ty) {
            _ if x.ty == ty => x.clone(),
            (C64, Pred) => x.with(Pred, [self.or(self.ne(x.planes[0], 0f32), self.ne(x.planes[1], 0f32))]),
            (C64, _) => self.converted(&self.real_part(x), ty),
            (_, C64) => x.with(C64, [self.converted(x, F32).value(), self.filled(F32, 0, &x.dims).value()]),
            (F8(_), Bf16 | F32) => x.with(ty, [self.apply(Prim::Fp8ToFloat, ty, &[x.value()])]),
            (Bf16 | F32, F8(_)) => x.with(ty, [self.apply(Prim::FloatToFp8, ty, &[x.value()])]),
            (F8(_), _) | (_, F8(_)) => self.converted(&self.converted(x, F32), ty),
            (F16, _) => self.converted(&x.with(F32, [self.apply(Prim::HalfToFloat, F32, &[x.value()])]), ty),
            (_, F16) => x.with(F16, [self.apply(Prim::FloatToHalf, U16, &[self.converted(x, F32).value()])]),
            (S64 | U64, S64 | U64) => Array { ty, ..x.clone() },
            (S64 | U64, Pred) => x.with(Pred, [self.ne(self.or(x.planes[0], x.planes[1]), 0)]),
            (S64 | U64, F32 | Bf16) => x.with(ty, [self.convert(self.wide_to_float(x), ty)]),
            (F32 | Bf16, S64 | U64) => self.float_to_wide(&self.converted(x, F32), ty),
            (from, S64 | U64) => {
                let low = self.convert(x.value(), U32);
                x.with(
                    ty,
                    [low, if from.is_signed() { self.sar(low, 31) } else { self.splat(U32, 0, &self.dims(low)) }],
                )
            }
            _ => x.with(ty, [self.convert(x.value(), ty)]),
        }
    }

    /// Each element's bits, in the low end of one or two u32.
    pub fn bits(&self, x: &Array) -> SmallVec<[Value; 2]> {
        let word = self.reinterpret(x.value(), U32);
        match x.ty {
            S64 | U64 => x.planes.clone(),
            C64 => smallvec![word, self.reinterpret(x.planes[1], U32)],
            Bf16 => smallvec![self.shr(word, 16)],
            S4 | S8 | S16 => smallvec![self.and(word, u32::MAX >> (32 - x.ty.bits()))],
            Pred | S32 | U4 | U8 | U16 | U32 | F8(_) | F16 | F32 => smallvec![word],
        }
    }

    /// The elements whose bits lie in the low end of `words`. Higher bits may hold anything.
    pub fn of_bits(&self, words: &[Value], ty: ElementType) -> SmallVec<[Value; 2]> {
        match ty {
            S64 | U64 => words.into(),
            F32 => smallvec![self.reinterpret(words[0], F32)],
            C64 => words.iter().map(|&word| self.reinterpret(word, F32)).collect(),
            Bf16 => smallvec![self.reinterpret(self.shl(words[0], 16), Bf16)],
            Pred => smallvec![self.ne(self.and(words[0], 0xff), 0)],
            F8(_) => smallvec![self.reinterpret(self.convert(words[0], U8), ty)],
            S4 | S8 | S16 | S32 | U4 | U8 | U16 | U32 | F16 => smallvec![self.convert(words[0], plane_type(ty))],
        }
    }

    pub fn bitcast_converted(&self, x: &Array, ty: ElementType) -> Array {
        let (from_bits, to_bits) = (x.ty.bits(), ty.bits());
        if x.ty == ty {
            x.clone()
        } else if from_bits == to_bits {
            x.with(ty, self.of_bits(&self.bits(x), ty))
        } else if from_bits > to_bits {
            let dims = [&x.dims[..], &[(from_bits / to_bits) as usize]].concat();
            let whole = self.spread(x, &dims);
            let first_bit =
                self.convert(self.iota(Affine::default().plus(x.rank(), to_bits.into()), &dims).value(), U32);
            let words = self.bits(&whole);
            let word = self.select(self.lt(first_bit, 32), words[0], words[words.len() - 1]);
            whole.with(ty, self.of_bits(&[self.shr(word, self.and(first_bit, 31))], ty))
        } else {
            let parts: Vec<Array> = (0..x.dims[x.rank() - 1]).map(|at| self.element(x, x.rank() - 1, at)).collect();
            let join = |parts: &[Array]| {
                let placed = parts.iter().zip(0..).map(|(part, at)| self.shl(self.bits(part)[0], at * from_bits));
                placed.reduce(|low, high| self.or(low, high))
            };
            let words: Vec<Value> = parts.chunks(32 / from_bits as usize).filter_map(join).collect();
            parts[0].with(ty, self.of_bits(&words, ty))
        }
    }

    /// Rounds to nearest even, and then sends what the exponent cannot hold to zero or infinity.
    pub fn less_precise(&self, x: &Array, exponent_bits: u32, mantissa_bits: u32) -> Array {
        const EXPONENT: u32 = 0x7f80_0000;
        let original = self.converted(x, F32).value();
        let mut word = self.reinterpret(original, U32);
        if mantissa_bits < 23 {
            let dropped = 23 - mantissa_bits;
            let bias = self.add(self.and(self.shr(word, dropped), 1), (1u32 << (dropped - 1)) - 1);
            word = self.and(self.add(word, bias), u32::MAX << dropped);
        }
        let own_exponent_bits = if let F8(kind) = x.ty {
            kind.exponent_bits()
        } else if x.ty == F16 {
            5
        } else {
            8
        };
        if exponent_bits < own_exponent_bits {
            let reach = (1 << exponent_bits.saturating_sub(1)) - 1;
            let (exponent, zero) = (self.and(word, EXPONENT), self.and(word, 1u32 << 31));
            word = self.select(self.ge(exponent, (128u32 + reach) << 23), self.or(zero, EXPONENT), word);
            word = self.select(self.lt(exponent, (128u32 - reach) << 23), zero, word);
        }
        let magnitude = self.reinterpret(self.unary(UnaryOp::Abs, original), U32);
        let rounded = self.select(self.ge(magnitude, EXPONENT + 1), original, self.reinterpret(word, F32));
        self.converted(&x.with(F32, [rounded]), x.ty)
    }
}
