//! Elementwise opcodes on every type, in terms of arithmetic on 32 bits.
//!
//! A narrow integer, an fp8 or an f16 is widened, worked on and narrowed again. 64-bit integers go to `wide`, and
//! complex numbers to `complex`. The small computations that reductions, sorts and maps call are traced into formulas,
//! which can be applied to any arrays.

use tpuc_frontend::ir::{BinaryOp, CompareDirection, ComputationId, UnaryOp};
use tpuc_tensor::ElementType::{self, *};

use super::array::{Array, planes_of, regrouped};
use super::{Arrays, Lowering};
use crate::Error;
use crate::graph::formula::{Formula, Prim, Term};
use crate::graph::{Op, Value};

/// A computation on scalars, ready to be applied to arrays of any shape.
pub struct ScalarFunction {
    pub formula: Formula,
    results: Vec<ElementType>,
}

impl ScalarFunction {
    /// Of a combiner of several arrays with their updates: the combiner for one, if that reads nothing of the others.
    pub fn for_one_of(&self, arrays: &[Array], number: usize) -> Option<ScalarFunction> {
        let planes_before = |end: usize| arrays[..end].iter().map(|array| array.planes.len()).sum::<usize>();
        let (own, all) = (planes_before(number)..planes_before(number + 1), planes_before(arrays.len()));
        let inputs: Vec<usize> = own.clone().chain(own.clone().map(|plane| all + plane)).collect();
        let mut formula = self.formula.part(&self.formula.outputs[own]);
        for (_, term) in &mut formula.terms {
            if let Term::Input(input) = term {
                *input = inputs.iter().position(|own| own == input)?;
            }
        }
        Some(ScalarFunction { formula, results: vec![self.results[number]] })
    }
}

/// The type in which the machine does a type's arithmetic.
pub fn arithmetic_type(ty: ElementType) -> ElementType {
    match ty {
        S4 | S8 | S16 => S32,
        U4 | U8 | U16 => U32,
        F8(_) | F16 => F32,
        Pred | S32 | S64 | U32 | U64 | Bf16 | F32 | C64 => ty,
    }
}

impl Lowering<'_> {
    fn widened(&self, x: &Array) -> Value {
        self.converted(x, arithmetic_type(x.ty)).value()
    }

    fn narrowed(&self, value: Value, like: &Array) -> Array {
        self.converted(&like.with(self.ty(value), [value]), like.ty)
    }

    pub fn unary_op(&self, op: UnaryOp, x: &Array) -> Array {
        use UnaryOp::*;
        match (op, x.ty) {
            (_, C64) => self.complex_unary(op, x),
            (_, S64 | U64) => self.wide_unary(op, x),
            (IsFinite, _) => x.with(Pred, [self.unary(op, self.widened(x))]),
            (Abs, Pred | U4 | U8 | U16 | U32) | (Negate | Sign | Popcnt, Pred) => x.clone(),
            (CountLeadingZeros, Pred) => self.unary_op(Not, x),
            (Popcnt, _) => self.narrowed(self.unary(op, self.bits(x)[0]), x),
            (CountLeadingZeros, _) => self.narrowed(self.sub(self.unary(op, self.bits(x)[0]), 32 - x.ty.bits()), x),
            _ => self.narrowed(self.unary(op, self.widened(x)), x),
        }
    }

    pub fn binary_op(&self, op: BinaryOp, a: &Array, b: &Array) -> Array {
        use BinaryOp::*;
        let on = |op: BinaryOp, x: Value, y: Value| self.narrowed(self.binary(Prim::Binary(op), x, y), a);
        match (op, a.ty) {
            (_, C64) => self.complex_binary(op, a, b),
            (Power, ty) if !ty.is_float() => self.integer_power(a, b),
            (_, S64 | U64) => self.wide_binary(op, a, b),
            (Add | Maximum, Pred) => on(Or, a.value(), b.value()),
            (Multiply | Minimum, Pred) => on(And, a.value(), b.value()),
            (Subtract, Pred) => on(Xor, a.value(), b.value()),
            (ShiftLeft | ShiftRightLogical, _) => on(op, self.bits(a)[0], self.bits(b)[0]),
            (ShiftRightArithmetic, ty) => {
                let spare = 32 - ty.bits();
                on(op, self.sar(self.shl(self.bits(a)[0], spare), spare), self.bits(b)[0])
            }
            _ => {
                let (x, y) = (self.widened(a), self.widened(b));
                match self.constant(y).map(f32::from_bits) {
                    Some(1.0) if op == Power => a.clone(),
                    Some(2.0) if op == Power => on(Multiply, x, x),
                    Some(exponent @ 3.0..=15.0) if op == Power && exponent.fract() == 0.0 => {
                        self.small_power(a, exponent as u32)
                    }
                    _ => on(op, x, y),
                }
            }
        }
    }

    /// The product of two fp8 or f16 is exact in f32. That of two bf16 may overflow where the sum does not.
    pub fn multiply_added(&self, operands: &[Array]) -> Array {
        let [a, b, c] = [0, 1, 2].map(|operand| self.converted(&operands[operand], F32).value());
        let sum = match operands[0].ty {
            F8(_) | F16 => self.add(self.mul(a, b), c),
            Pred | S4 | S8 | S16 | S32 | S64 | U4 | U8 | U16 | U32 | U64 | Bf16 | F32 | C64 => {
                self.apply(Prim::MultiplyAdd, F32, &[a, b, c])
            }
        };
        self.narrowed(sum, &operands[0])
    }

    /// A power with a whole exponent from 1 to 15, by squaring. That keeps within 1e-6.
    fn small_power(&self, base: &Array, exponent: u32) -> Array {
        let x = self.converted(base, F32).value();
        let mut power = x;
        for bit in (0..exponent.ilog2()).rev() {
            power = self.mul(power, power);
            if exponent >> bit & 1 == 1 {
                power = self.mul(power, x);
            }
        }
        self.narrowed(power, base)
    }

    /// By squaring. A negative exponent gives 0, but for the bases 1 and -1.
    fn integer_power(&self, base: &Array, exponent: &Array) -> Array {
        let number = |number: i64| self.filled(base.ty, number as u64 & base.ty.mask(), &base.dims);
        let words = self.bits(exponent);
        let (mut power, mut square) = (number(1), base.clone());
        for bit in 0..base.ty.bits() {
            let is_set = self.ne(self.and(words[bit as usize / 32], 1u32 << (bit % 32)), 0);
            power = self.selected(is_set, &self.binary_op(BinaryOp::Multiply, &power, &square), &power);
            square = self.binary_op(BinaryOp::Multiply, &square, &square);
        }
        if !base.ty.is_signed() {
            return power;
        }
        let is_unit = self.compared(CompareDirection::Eq, &self.unary_op(UnaryOp::Abs, base), &number(1)).value();
        let is_whole = self.compared(CompareDirection::Ge, exponent, &number(0)).value();
        self.selected(self.or(is_unit, is_whole), &power, &number(0))
    }

    pub fn compared(&self, direction: CompareDirection, a: &Array, b: &Array) -> Array {
        let holds = match a.ty {
            S64 | U64 => self.wide_compare(direction, a, b),
            C64 => self.complex_compare(direction, a, b),
            Pred | S4 | S8 | S16 | S32 | U4 | U8 | U16 | U32 | F8(_) | F16 | Bf16 | F32 => {
                self.binary(Prim::Compare(direction), self.widened(a), self.widened(b))
            }
        };
        a.with(Pred, [holds])
    }

    /// An array that compares as `x` does in the total order.
    pub fn order_key(&self, x: &Array) -> Array {
        if !x.ty.is_float() {
            return x.clone();
        }
        // In some kinds of fp8 the top bit is not always a sign.
        if let F8(_) = x.ty {
            return self.order_key(&self.converted(x, F32));
        }
        x.with(S32, [self.with_negatives_flipped(self.reinterpret(self.shl(self.bits(x)[0], 32 - x.ty.bits()), S32))])
    }

    /// The inverse of [`Self::order_key`].
    pub fn of_order_key(&self, key: &Array, ty: ElementType) -> Array {
        if !ty.is_float() {
            return self.converted(key, ty);
        }
        if let F8(_) = ty {
            return self.converted(&self.of_order_key(key, F32), ty);
        }
        let word = self.reinterpret(self.with_negatives_flipped(key.value()), U32);
        key.with(ty, self.of_bits(&[self.shr(word, 32 - ty.bits())], ty))
    }

    fn with_negatives_flipped(&self, word: Value) -> Value {
        self.xor(word, self.and(self.sar(word, 31), i32::MAX))
    }

    pub fn selected(&self, condition: Value, yes: &Array, no: &Array) -> Array {
        yes.with(yes.ty, yes.planes.iter().zip(&no.planes).map(|(&yes, &no)| self.select(condition, yes, no)))
    }

    pub fn scalar_function(&self, id: ComputationId) -> Result<ScalarFunction, Error> {
        let types: Vec<_> =
            self.module[id].parameter_types().flat_map(|ty| ty.arrays()).map(|array| array.shape.element).collect();
        self.traced(&types, |arguments| self.call_with(id, arguments))
    }

    /// Records what `function` does to scalars of these types.
    pub fn traced(
        &self,
        types: &[ElementType],
        function: impl FnOnce(&[Array]) -> Result<Arrays, Error>,
    ) -> Result<ScalarFunction, Error> {
        let scalars: Arrays = types.iter().map(|&ty| self.filled(ty, 0, &[])).collect();
        let (id, arguments) = self.placeholders(&scalars);
        let outer = self.in_formula.replace(true);
        let results = function(&arguments);
        self.in_formula.set(outer);
        let results = results?;

        let (mut reached, mut pending) = (std::collections::BTreeSet::new(), planes_of(&results));
        while let Some(value) = pending.pop() {
            if reached.insert(value) {
                pending.extend(self.node(value).inputs);
            }
        }
        let reached: Vec<Value> = reached.into_iter().collect();
        let term_of = |value: &Value| reached.partition_point(|other| other < value);
        let mut formula = Formula { outputs: planes_of(&results).iter().map(term_of).collect(), ..Formula::default() };
        for node in reached.iter().map(|&value| self.node(value)) {
            let term = match node.op {
                Op::Carried(owner, input) if owner == id => Term::Input(input),
                Op::Splat(bits) => Term::Constant(bits),
                Op::Elementwise(prim) => Term::Apply(prim, node.inputs.iter().map(term_of).collect()),
                Op::Carried(..)
                | Op::Parameter(_)
                | Op::Words(_)
                | Op::Table(_)
                | Op::Iota(_)
                | Op::Undefined
                | Op::View(_)
                | Op::Gather(_)
                | Op::Update(_)
                | Op::Indices { .. }
                | Op::Reduce { .. }
                | Op::Contract { .. }
                | Op::Scatter(_)
                | Op::PerDevice(_)
                | Op::Collective(_)
                | Op::Network { .. }
                | Op::While { .. }
                | Op::Conditional { .. }
                | Op::Pick(_) => {
                    return Err(
                        self.unsupported("a reducer, comparator or mapped function that loops or works on arrays")
                    );
                }
            };
            formula.push(node.ty, term);
        }
        Ok(ScalarFunction { formula, results: results.iter().map(|result| result.ty).collect() })
    }

    pub fn mapped(&self, function: &ScalarFunction, arguments: &[Array]) -> Arrays {
        let planes = self.instantiate(&function.formula, &planes_of(arguments), &self.dims(arguments[0].value()));
        regrouped(function.results.iter().map(|&ty| (ty, &arguments[0].dims[..])), planes)
    }
}
