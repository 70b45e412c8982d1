//! Elementwise operations. The scalar unit takes those on 32-bit integers and preds, and all others are vector work.

use tpuc_tensor::ElementType::{self, Pred, S32, S64, U64};
use tpuc_tensor::Shape;

use super::Done;
use super::nodes::{NodeId, unsigned};
use super::translator::{Translator, Value, needed, operands};
use crate::ir::BinaryOp::{self, *};
use crate::ir::CompareDirection::{self, *};
use crate::ir::kernel::{Facts, Operator, Scalar, ScalarId};
use crate::ir::{Op, UnaryOp};
use crate::mlir::Operation;

fn unary(name: &str) -> Option<UnaryOp> {
    use UnaryOp::*;
    Some(match name {
        "arith.negf" => Negate,
        "math.absf" | "math.absi" => Abs,
        "math.ceil" => Ceil,
        "math.floor" => Floor,
        "math.round" => RoundNearestAfz,
        "math.roundeven" => RoundNearestEven,
        "math.ctlz" => CountLeadingZeros,
        "math.ctpop" => Popcnt,
        "math.exp" => Exponential,
        "math.exp2" => Exp2,
        "math.log" => Log,
        "math.log1p" => LogPlusOne,
        "math.log2" => Log2,
        "math.sqrt" => Sqrt,
        "math.rsqrt" => Rsqrt,
        "math.sin" => Sine,
        "math.cos" => Cosine,
        "math.tan" => Tan,
        "math.tanh" => Tanh,
        "math.erf" => Erf,
        "tpu.logistic" => Logistic,
        _ => return None,
    })
}

fn binary(operation: &Operation) -> Done<Option<Operator>> {
    use Operator::*;
    // The numbers are those of MLIR's `CmpIPredicate` and `CmpFPredicate`.
    const ORDERS: [CompareDirection; 4] = [Lt, Le, Gt, Ge];
    // Pallas writes Python's `!=` as "ordered and not equal", and it holds for a NaN all the same.
    const OF_FLOATS: [(usize, CompareDirection); 7] = [(1, Eq), (2, Gt), (3, Ge), (4, Lt), (5, Le), (6, Ne), (13, Ne)];
    let predicate = || needed(operation.attributes.integer::<usize>("predicate"), "predicate");
    Ok(Some(match operation.name {
        "arith.addi" | "arith.addf" => Signed(Add),
        "arith.subi" | "arith.subf" => Signed(Subtract),
        "arith.muli" | "arith.mulf" => Signed(Multiply),
        "arith.divsi" | "arith.divf" => Signed(Divide),
        "arith.remsi" | "arith.remf" => Signed(Remainder),
        "arith.minsi" | "arith.minimumf" => Signed(Minimum),
        "arith.maxsi" | "arith.maximumf" => Signed(Maximum),
        "arith.divui" => Unsigned(Divide),
        "arith.remui" => Unsigned(Remainder),
        "arith.minui" => Unsigned(Minimum),
        "arith.maxui" => Unsigned(Maximum),
        "arith.andi" => Signed(And),
        "arith.ori" => Signed(Or),
        "arith.xori" => Signed(Xor),
        "arith.shli" => Signed(ShiftLeft),
        "arith.shrsi" => Signed(ShiftRightArithmetic),
        "arith.shrui" => Signed(ShiftRightLogical),
        "math.powf" => Signed(Power),
        "math.atan2" => Signed(Atan2),
        "arith.cmpi" => match predicate()? {
            0 => CompareSigned(Eq),
            1 => CompareSigned(Ne),
            number @ 2..6 => CompareSigned(ORDERS[number - 2]),
            number @ 6..10 => CompareUnsigned(ORDERS[number - 6]),
            _ => return Err("its predicate is unknown".to_owned()),
        },
        "arith.cmpf" => {
            let predicate = predicate()?;
            CompareSigned(OF_FLOATS.iter().find(|it| it.0 == predicate).ok_or("its predicate is not supported")?.1)
        }
        _ => return Ok(None),
    }))
}

/// `1`, `true`, `2.5e-01`, or the bits of a float in hexadecimal.
fn constant_bits(operation: &Operation, element: ElementType) -> Done<u64> {
    let text = needed(operation.attributes.text("value"), "value")?.trim();
    let bits = match text {
        "true" | "false" => Some(u64::from(text == "true")),
        _ if let Some(digits) = text.strip_prefix("0x") => u64::from_str_radix(digits, 16).ok(),
        _ if element.is_float() => text.parse().ok().map(|number| element.nearest_bits(number)),
        _ => text.parse().ok().map(i64::cast_unsigned),
    };
    let bits = bits.ok_or("a constant whose elements differ is not supported: pass it as an input")?;
    Ok(if element == Pred { bits & 1 } else { bits & element.mask() })
}

impl<'t> Translator<'_, 't> {
    /// Gives nothing if the operation is vector work.
    pub fn on_the_scalar_unit(&mut self, operation: &Operation<'t>) -> Done<Option<Value>> {
        if operation.name == "tpu.assume_multiple" {
            let ([value], multiple) =
                (operands(operation)?, needed(operation.attributes.integer("multiple"), "multiple")?);
            let term = self.scalar(value)?;
            return Ok(Some(self.assumed_multiple(term, multiple)));
        }
        let Some(Shape { element, .. }) =
            self.result_shape(operation).ok().filter(|it| it.rank() == 0 && !it.element.is_float())
        else {
            return Ok(None);
        };
        let (mut terms, mut from) = (Vec::new(), element);
        for &operand in &operation.operands {
            let Value::Scalar(term, element) = self.value(operand)? else { return Ok(None) };
            terms.push(term);
            from = element;
        }
        let term = match (operation.name, &terms[..]) {
            ("arith.constant", []) => Some(self.constant(element.to_integer(constant_bits(operation, element)?))),
            ("tpu.device_id", []) => Some(self.own_device()),
            ("tpu.iteration_bound", []) => {
                let bound = operation.attributes.integer::<usize>("dim").and_then(|dim| self.grid.get(dim));
                Some(*needed(bound, "dim")?)
            }
            ("arith.select", &[condition, yes, no]) => Some(self.scalars().select(condition, yes, no)),
            (name, &[x]) => self.scalar_unary(name, x, from, element),
            (_, &[a, b]) => binary(operation)?.filter(|&it| suits(it, from)).map(|it| self.scalars().binary(it, a, b)),
            _ => None,
        };
        Ok(term.map(|term| Value::Scalar(self.shortened(term), element)))
    }

    fn own_device(&mut self) -> ScalarId {
        let (device, last) = (self.scalars().term(Scalar::Device), self.call.devices as i64 - 1);
        self.scalars().term(Scalar::Known(device, Facts::within(0, last)))
    }

    fn scalar_unary(&mut self, name: &str, x: ScalarId, from: ElementType, to: ElementType) -> Option<ScalarId> {
        let scalars = self.scalars();
        Some(match name {
            "arith.extsi" if from == Pred => scalars.by(Multiply, x, -1),
            "arith.index_cast" | "arith.extsi" | "arith.bitcast" => x,
            "arith.extui" if from == Pred => x,
            "arith.extui" => scalars.by(And, x, from.mask()),
            "arith.trunci" if to == Pred => scalars.by(And, x, 1),
            "arith.trunci" => {
                let high = scalars.by(ShiftLeft, x, 32 - to.bits());
                scalars.by(ShiftRightArithmetic, high, 32 - to.bits())
            }
            "math.absi" if from == S32 => {
                let negated = scalars.by(Multiply, x, -1);
                scalars.signed(Maximum, x, negated)
            }
            _ => return None,
        })
    }

    /// Gives nothing if the operation is not elementwise.
    pub fn elementwise(&mut self, operation: &Operation<'t>) -> Done<Option<NodeId>> {
        if let Some(operator) = binary(operation)? {
            let [a, b] = operands(operation)?;
            let (a, b) = (self.vector(a)?, self.vector(b)?);
            return Ok(Some(self.operated(operator, a, b)));
        }
        let node = match (operation.name, &operation.operands[..]) {
            ("arith.constant", []) => {
                let shape = self.result_shape(operation)?;
                self.splat(&shape, constant_bits(operation, shape.element)?)
            }
            ("arith.select", &[condition, yes, no]) => {
                let (condition, yes, no) = (self.vector(condition)?, self.vector(yes)?, self.vector(no)?);
                self.select(condition, yes, no)
            }
            (_, &[x]) if let (Ok(x), Ok(shape)) = (self.vector(x), self.result_shape(operation)) => {
                return self.function_of_one(operation, x, shape);
            }
            _ => return Ok(None),
        };
        Ok(Some(node))
    }

    fn operated(&mut self, operator: Operator, a: NodeId, b: NodeId) -> NodeId {
        let is_s32 = self.shape(a).element == S32 && self.shape(a) == self.shape(b);
        let power_of_two =
            self.as_splat(b).map(|(_, bits)| bits).filter(|&bits| is_s32 && bits.is_power_of_two() && bits < 1 << 31);
        match operator {
            Operator::Signed(op @ (Divide | Remainder)) if let Some(divisor) = power_of_two => {
                self.divided_by_shifts(op, a, divisor)
            }
            Operator::Signed(op) => self.binary(op, a, b),
            Operator::CompareSigned(direction) => self.compare(direction, a, b),
            Operator::Unsigned(op) => {
                let (x, y) = (self.as_unsigned(a), self.as_unsigned(b));
                let result = self.binary(op, x, y);
                self.bitcast(result, self.shape(a).element)
            }
            Operator::CompareUnsigned(direction) => {
                let (x, y) = (self.as_unsigned(a), self.as_unsigned(b));
                self.compare(direction, x, y)
            }
        }
    }

    /// Signed division or remainder by a power of two, which is common in masks. The vector unit has no divider.
    /// A negative number first gains `divisor - 1`, so that the shift rounds towards 0.
    fn divided_by_shifts(&mut self, op: BinaryOp, x: NodeId, divisor: u64) -> NodeId {
        let sign = self.by(ShiftRightArithmetic, x, 31);
        let bias = self.by(And, sign, divisor - 1);
        let moved = self.binary(Add, x, bias);
        if op == Divide {
            return self.by(ShiftRightArithmetic, moved, divisor.ilog2().into());
        }
        let multiple = self.by(And, moved, !(divisor - 1));
        self.binary(Subtract, x, multiple)
    }

    fn function_of_one(&mut self, operation: &Operation, x: NodeId, shape: Shape) -> Done<Option<NodeId>> {
        let (from, to) = (self.shape(x).element, shape.element);
        Ok(Some(match operation.name {
            name if let Some(op) = unary(name) => self.apply(Op::Unary(op), &[x], shape),
            "arith.extsi" | "arith.sitofp" if from == Pred => {
                let one = self.convert(x, to);
                self.apply(Op::Unary(UnaryOp::Negate), &[one], shape)
            }
            "arith.trunci" if to == Pred => {
                let low_bit = self.by(And, x, 1);
                self.convert(low_bit, Pred)
            }
            "arith.extf" | "arith.truncf" | "arith.extsi" | "arith.trunci" | "arith.sitofp" | "arith.fptosi"
            | "arith.index_cast" => self.convert(x, to),
            "arith.extui" | "arith.uitofp" => {
                let x = self.as_unsigned(x);
                self.convert(x, to)
            }
            "arith.fptoui" => {
                let converted = self.convert(x, unsigned(to));
                self.bitcast(converted, to)
            }
            "arith.bitcast" | "tpu.bitcast" => self.with_rows_repacked(x, to)?,
            "tpu.reciprocal" => {
                let one = self.splat(&shape, to.nearest_bits(1.0));
                self.binary(Divide, one, x)
            }
            "tpu.weird" => {
                let is_finite = self.apply(Op::Unary(UnaryOp::IsFinite), &[x], shape.clone());
                self.apply(Op::Unary(UnaryOp::Not), &[is_finite], shape)
            }
            "tpu.reduce_precision" => {
                let bits = |name| needed(operation.attributes.integer::<u8>(name), name).map(u32::from);
                let (exponent_bits, mantissa_bits) = (bits("exponent_bits")?, bits("mantissa_bits")?);
                self.apply(Op::ReducePrecision { exponent_bits, mantissa_bits }, &[x], shape)
            }
            _ => return Ok(None),
        }))
    }

    /// The low and the high half.
    pub fn wide_product(&mut self, operation: &Operation<'t>) -> Done<Vec<Value>> {
        let (element, is_signed) = (self.result_shape(operation)?.element, operation.name == "arith.mulsi_extended");
        let mut factors = Vec::new();
        for operand in operands::<2>(operation)? {
            let factor = self.vector(operand)?;
            let factor = if is_signed { factor } else { self.as_unsigned(factor) };
            factors.push(self.convert(factor, if is_signed { S64 } else { U64 }));
        }
        let product = self.binary(Multiply, factors[0], factors[1]);
        let high = self.by(ShiftRightLogical, product, element.bits().into());
        Ok([product, high].map(|half| Value::Vector(self.convert(half, element))).into())
    }
}

/// Whether an operator gives the right word for operands of this type, as the scalar unit holds them.
fn suits(operator: Operator, element: ElementType) -> bool {
    let keeps_extension = matches!(operator, Operator::Signed(And | Or | Xor) | Operator::CompareSigned(Eq | Ne));
    let is_for_floats = matches!(operator, Operator::Signed(BinaryOp::Power | BinaryOp::Atan2));
    keeps_extension
        || (element == S32 && !is_for_floats)
        || (element != Pred && matches!(operator, Operator::CompareSigned(_)))
}
