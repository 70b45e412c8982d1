//! Operations on the bits of elements: bitcasts between widths, packing, and random bits.

use tpuc_tensor::ElementType::{self, Bf16, F8, F32, S32, U32};
use tpuc_tensor::{Float8, Shape};

use super::Done;
use super::nodes::{NodeId, unsigned};
use super::translator::{Translator, Variable, element_type, needed};
use crate::ir::BinaryOp::*;
use crate::ir::kernel::{Effect, Facts};
use crate::ir::{CompareDirection, Op, UnaryOp};
use crate::mlir::Operation;

const F32_MANTISSA_BITS: u32 = 23;
const BF16_MANTISSA_BITS: u32 = 7;
/// 2^32 over the golden ratio, whose multiples are spread evenly.
const GOLDEN: u32 = 0x9e37_79b9;
/// The shifts and the factors of MurmurHash3's last step, in which each bit comes to depend on all others.
const MIXING: [(u64, u64); 3] = [(16, 0x85eb_ca6b), (13, 0xc2b2_ae35), (16, 1)];

impl<'t> Translator<'_, 't> {
    /// Mosaic's bitcast: neighbouring rows of the narrower type share an element of the wider, the first in its low bits.
    pub fn with_rows_repacked(&mut self, x: NodeId, element: ElementType) -> Done<NodeId> {
        let shape = self.shape(x);
        let (from, to) = (shape.element.bits() as usize, element.bits() as usize);
        if from == to {
            return Ok(self.bitcast(x, element));
        }
        let rows = shape.rank().checked_sub(2).filter(|&rows| (shape.dims[rows] * from).is_multiple_of(to));
        let (rows, mut dims) = (rows.ok_or("its rows do not make whole elements of the other type")?, shape.dims);
        dims[rows] = dims[rows] * from / to;
        if from > to {
            let parts = self.split(x, rows + 1, element);
            return Ok(self.reshape(parts, &dims));
        }
        dims.insert(rows + 1, to / from);
        let parts = self.reshape(x, &dims);
        Ok(self.joined_along(parts, rows + 1, element))
    }

    /// The parts of each element, along a new dimension.
    pub fn split(&mut self, x: NodeId, axis: usize, part: ElementType) -> NodeId {
        let Shape { element, mut dims, .. } = self.shape(x);
        dims.insert(axis, (element.bits() / part.bits()) as usize);
        let words = self.widened_bits(x);
        let copies = self.broadcast_in_dim(words, (0..dims.len()).filter(|&other| other != axis).collect(), &dims);
        let numbers = self.iota(axis, U32, &dims);
        let shifts = self.by(Multiply, numbers, part.bits().into());
        let shifted = self.binary(ShiftRightLogical, copies, shifts);
        self.low_bits(shifted, part)
    }

    /// The inverse of [`Self::split`].
    pub fn joined_along(&mut self, x: NodeId, axis: usize, element: ElementType) -> NodeId {
        let mut dims = self.shape(x).dims;
        let count = dims.remove(axis);
        let part = |number: usize| {
            let slice = self.slice_along(x, axis, number, 1);
            self.reshape(slice, &dims)
        };
        let parts: Vec<NodeId> = (0..count).map(part).collect();
        self.joined(&parts, element)
    }

    fn joined(&mut self, parts: &[NodeId], element: ElementType) -> NodeId {
        let mut words = self.widened_bits(parts[0]);
        for (number, &part) in parts.iter().enumerate().skip(1) {
            let bits = self.widened_bits(part);
            let placed = self.by(ShiftLeft, bits, number as u64 * u64::from(self.shape(part).element.bits()));
            words = self.binary(Or, words, placed);
        }
        self.low_bits(words, element)
    }

    fn widened_bits(&mut self, x: NodeId) -> NodeId {
        let bits = self.as_unsigned(x);
        self.convert(bits, U32)
    }

    fn low_bits(&mut self, words: NodeId, element: ElementType) -> NodeId {
        let bits = self.convert(words, unsigned(element));
        self.bitcast(bits, element)
    }

    pub fn pack(&mut self, operation: &Operation, x: &[NodeId], shape: Shape) -> Done<NodeId> {
        let packed = element_type(needed(operation.attributes.text("target_type"), "target_type")?)?;
        let parts: Vec<NodeId> = x.iter().map(|&part| self.convert(part, packed)).collect();
        Ok(self.joined(&parts, shape.element))
    }

    pub fn unpack(&mut self, operation: &Operation, x: &[NodeId], shape: Shape) -> Done<NodeId> {
        let packed = element_type(needed(operation.attributes.text("source_type"), "source_type")?)?;
        let (index, words) = (needed(operation.attributes.integer::<u8>("index"), "index")?, self.widened_bits(x[0]));
        let shifted = self.by(ShiftRightLogical, words, u64::from(index) * u64::from(packed.bits()));
        let part = self.low_bits(shifted, packed);
        Ok(self.convert(part, shape.element))
    }

    pub fn round_stochastically(&mut self, _: &Operation, x: &[NodeId], shape: Shape) -> Done<NodeId> {
        let rounded = match (self.shape(x[0]).element, shape.element) {
            (F32, Bf16) => self.cut_after_noise(x[0], x[1], BF16_MANTISSA_BITS),
            (F32, F8(kind)) if kind.mantissa_bits() > 0 => self.on_the_grid_of_fp8(x[0], x[1], kind),
            _ => return Err("stochastic rounding is supported only from f32 to bf16 or fp8".to_owned()),
        };
        let is_finite = self.apply(Op::Unary(UnaryOp::IsFinite), &x[..1], shape.with_element(ElementType::Pred));
        let result = self.select(is_finite, rounded, x[0]);
        Ok(self.convert(result, shape.element))
    }

    /// An f32 with so many bits of its mantissa. The random bits are added to the others before those are dropped.
    fn cut_after_noise(&mut self, x: NodeId, random: NodeId, kept: u32) -> NodeId {
        let dropped = (1 << (F32_MANTISSA_BITS - kept)) - 1;
        let (bits, random) = (self.widened_bits(x), self.widened_bits(random));
        let noise = self.by(And, random, dropped);
        let noisy = self.binary(Add, bits, noise);
        let cut = self.by(And, noisy, !dropped);
        self.bitcast(cut, F32)
    }

    /// Subnormals are spaced as the least normal numbers are, so they are moved among those to be rounded.
    fn on_the_grid_of_fp8(&mut self, x: NodeId, random: NodeId, kind: Float8) -> NodeId {
        let (shape, least_normal) = (self.shape(x), kind.values()[1 << kind.mantissa_bits()]);
        let (least_normal, zero) = (self.splat(&shape, least_normal.to_bits().into()), self.splat(&shape, 0));
        let magnitude = self.apply(Op::Unary(UnaryOp::Abs), &[x], shape);
        let is_subnormal = self.compare(CompareDirection::Lt, magnitude, least_normal);
        let offset = self.select(is_subnormal, least_normal, zero);
        let moved = self.binary(Add, magnitude, offset);
        let cut = self.cut_after_noise(moved, random, kind.mantissa_bits());
        let magnitude = self.binary(Subtract, cut, offset);

        let (magnitude, bits) = (self.widened_bits(magnitude), self.widened_bits(x));
        let sign = self.by(And, bits, 1 << 31);
        let signed = self.binary(Or, magnitude, sign);
        self.bitcast(signed, F32)
    }

    fn state(&self) -> Done<Variable> {
        self.random_state.ok_or_else(|| "random bits are not supported outside the kernel's body".to_owned())
    }

    pub fn start_random_state(&mut self) {
        let zero = self.constant(0);
        self.random_state = Some(self.variable(zero, Facts::NONE));
    }

    /// Hashes the seeds into the state.
    pub fn seed(&mut self, operation: &Operation<'t>) -> Done {
        let (variable, mut state) = (self.state()?.id, self.constant(0));
        let [(_, factor), (shift, _), _] = MIXING;
        for seed in self.scalars_of(&operation.operands)? {
            let scalars = &mut self.kernel.scalars;
            let sum = scalars.signed(Add, state, seed);
            let spread = scalars.by(Multiply, sum, factor);
            let high = scalars.by(ShiftRightLogical, spread, shift);
            let mixed = scalars.signed(Xor, spread, high);
            state = self.shortened(mixed);
        }
        self.emit(Effect::Assign(vec![(variable, state)]));
        Ok(())
    }

    /// The machine has no generator, so these are a hash of each element's position and of a state that each draw moves on.
    pub fn random_bits(&mut self, _: &Operation, _: &[NodeId], shape: Shape) -> Done<NodeId> {
        let Variable { id: variable, term: state } = self.state()?;
        let (key, next) = (self.snapshot(state), self.scalars().by(Add, state, GOLDEN));
        self.emit(Effect::Assign(vec![(variable, next)]));
        let mut bits = self.splat(&shape.with_element(S32), 0);
        for (dimension, stride) in shape.strides().into_iter().enumerate() {
            let positions = self.iota(dimension, S32, &shape.dims);
            let offsets = self.by(Multiply, positions, stride as u64);
            bits = self.binary(Add, bits, offsets);
        }
        let key = self.of_word(key, &Shape::scalar(S32));
        let key = self.broadcast_in_dim(key, Vec::new(), &shape.dims);
        // With one round, two keys would give the same numbers in another order.
        for _ in 0..2 {
            bits = self.binary(Add, bits, key);
            for (shift, factor) in MIXING {
                let high = self.by(ShiftRightLogical, bits, shift);
                let folded = self.binary(Xor, bits, high);
                bits = self.by(Multiply, folded, factor);
            }
        }
        Ok(self.convert(bits, shape.element))
    }
}
