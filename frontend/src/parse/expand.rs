//! The forms that are written out with simpler instructions as they are read, so that no later stage meets them.
//!
//! Nothing is verified yet, so an expansion checks only what it needs to build its parts. The verifier checks those.

use tpuc_tensor::{ElementType, Shape, Tensor};

use super::attributes::{Attributes, expected, integers, words};
use super::body::Body;
use super::collective::is_collective;
use super::decode::{self, Callees};
use super::groups::GroupReader;
use super::syntax::{signed, token};
use crate::error::{Parsed, Problem};
use crate::ir::{BinaryOp, CompareDirection, Instruction, InstructionId, Op, SliceDim, Type};

/// The operation and operands that the instruction in the text ends up with.
pub type Expanded = (Op, Vec<InstructionId>);

/// A tuple constant becomes a tuple of constants.
pub fn constant(
    body: &mut Body,
    whole: &Instruction,
    ty: &Type,
    arrays: &mut impl Iterator<Item = Tensor>,
) -> Expanded {
    let Type::Tuple(elements) = ty else {
        return (Op::Constant(arrays.next().expect("one tensor was read per array")), Vec::new());
    };
    let parts = elements.iter().map(|ty| {
        let (op, operands) = constant(body, whole, ty, arrays);
        body.add_part(whole, op, operands, ty.clone())
    });
    (Op::Tuple, parts.collect())
}

/// An instruction of the text, and the computation that its parts go into.
pub struct Expansion<'a, 't> {
    pub body: &'a mut Body<'t>,
    pub whole: &'a Instruction,
    pub opcode: &'t str,
    pub operands: Vec<InstructionId>,
    pub groups: &'a mut GroupReader<'t>,
}

/// How a comparison treats the zeros and NaNs of floats.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    /// IEEE's comparisons.
    Partial,
    Total,
    /// The two zeros are equal. So are all NaNs, which come last.
    Weak,
}

impl<'t> Expansion<'_, 't> {
    pub fn expand(mut self, attributes: &mut Attributes<'t>, callees: &Callees<'t>) -> Parsed<'t, Expanded> {
        match self.opcode {
            "compare" => self.compare(attributes),
            "custom-call" => self.custom_call(attributes, callees),
            "after-all" if self.whole.ty.shape() == Some(&token()) => Ok(self.zeros(&self.whole.ty)),
            "after-all" => Err(Problem::new(self.opcode, "after-all gives a token[]")),
            "add-dependency" => Ok((Op::Copy, self.operands.into_iter().take(1).collect())),
            "mulhi" => self.multiply_high(),
            "shuffle" => self.shuffle(attributes),
            "copy-start" => self.copy_start(),
            "copy-done" => Ok((Op::GetTupleElement { index: 0 }, self.operands)),
            opcode if is_collective(opcode) => self.collective(opcode, &self.whole.ty, attributes, callees),
            // Unlike the others, these two pass on the bare result.
            opcode @ "all-reduce-start" => {
                self.collective(opcode.trim_end_matches("-start"), &self.whole.ty, attributes, callees)
            }
            "all-reduce-done" => attributes.take("channel_id").map(|_| (Op::Copy, self.operands)),
            opcode if let Some(inner) = opcode.strip_suffix("-start") => self.async_start(inner, attributes, callees),
            "async-update" => attributes.take("calls").map(|_| (Op::Copy, self.operands)),
            opcode if opcode.ends_with("-done") => {
                attributes.take("channel_id")?;
                attributes.take("calls").map(|_| (Op::GetTupleElement { index: 1 }, self.operands))
            }
            opcode => {
                let op = decode::op(opcode, &self.whole.ty, attributes, callees)?;
                if matches!(op, Op::Dot(_) | Op::RaggedDot(_) | Op::Convolution(_)) {
                    self.convert_factors();
                }
                Ok((op, self.operands))
            }
        }
    }

    pub fn type_of(&self, id: InstructionId) -> &Type {
        &self.body.instructions[id].ty
    }

    /// The operands with their shapes, which must be `N` arrays.
    pub fn arrays<const N: usize>(&self) -> Parsed<'t, [(InstructionId, Shape); N]> {
        let with_shape = |&operand: &InstructionId| Some((operand, self.type_of(operand).shape()?.clone()));
        let arrays: Option<Vec<_>> = self.operands.iter().map(with_shape).collect();
        let message = || format!("{} takes {N} array{}", self.opcode, if N == 1 { "" } else { "s" });
        arrays.and_then(|arrays| arrays.try_into().ok()).ok_or_else(|| Problem::new(self.opcode, message()))
    }

    pub fn part(&mut self, op: Op, operands: Vec<InstructionId>, ty: impl Into<Type>) -> InstructionId {
        self.body.add_part(self.whole, op, operands, ty.into())
    }

    fn scalar(&mut self, element: ElementType, bits: u64) -> InstructionId {
        let shape = Shape::scalar(element);
        self.part(Op::Constant(Tensor::from_bits(shape.clone(), |_| bits)), Vec::new(), shape)
    }

    pub fn filled(&mut self, shape: &Shape, bits: u64) -> InstructionId {
        let scalar = self.scalar(shape.element, bits);
        self.part(Op::Broadcast { dimensions: Vec::new() }, vec![scalar], shape.clone())
    }

    pub fn zeros(&mut self, ty: &Type) -> Expanded {
        match ty {
            Type::Array(array) => (Op::Broadcast { dimensions: Vec::new() }, vec![self.scalar(array.shape.element, 0)]),
            Type::Tuple(elements) => (Op::Tuple, elements.iter().map(|ty| self.zeros_part(ty)).collect()),
        }
    }

    fn zeros_part(&mut self, ty: &Type) -> InstructionId {
        let (op, operands) = self.zeros(ty);
        self.part(op, operands, ty.clone())
    }

    /// Makes the two factors of a product floats or complex if its result is, and integers if not. Bytes become bf16, which
    /// holds them exactly and takes the fewest passes.
    fn convert_factors(&mut self) {
        let Some(result) = self.whole.ty.shape().map(|shape| shape.element) else { return };
        let element_of = |position: usize| Some(self.type_of(*self.operands.get(position)?).shape()?.element);
        let are_alike = element_of(0) == element_of(1);
        for position in 0..self.operands.len().min(2) {
            let factor = self.operands[position];
            let Some(shape) = self.type_of(factor).shape() else { continue };
            let element = match (shape.element.is_float(), result.is_float()) {
                _ if shape.element == ElementType::C64 => continue,
                _ if result == ElementType::C64 => result,
                (true, true) | (false, false) => continue,
                (false, true) if shape.element.bytes() == 1 => ElementType::Bf16,
                (false, true) => ElementType::F32,
                // JAX converts unlike factors on the CPU, and leaves that to XLA on a TPU. Like ones are refused.
                (true, false) if are_alike => continue,
                (true, false) => result,
            };
            let converted = shape.with_element(element);
            self.operands[position] = self.part(Op::Convert, vec![factor], converted);
        }
    }

    /// Whether the first two operands are floats.
    fn starts_with_floats(&self) -> bool {
        let mut shapes = self.operands.iter().take(2).filter_map(|&factor| self.type_of(factor).shape());
        shapes.all(|shape| shape.element.is_float())
    }

    /// Older versions of XLA state the order as `type`, and newer ones as `order`.
    fn compare(&mut self, attributes: &mut Attributes<'t>) -> Parsed<'t, Expanded> {
        let direction = attributes.required("direction", direction)?;
        let stated = match attributes.optional("type", order_of_type)? {
            Some(order) => order,
            None => {
                // Integers have only the total order, which newer versions may state.
                let order = attributes.optional("order", order)?;
                order.filter(|_| self.starts_with_floats()).unwrap_or(Order::Partial)
            }
        };
        let mut operands = self.operands.clone();
        if stated == Order::Weak {
            operands = self.arrays::<2>()?.map(|(operand, shape)| self.canonical(operand, &shape)).into();
        }
        Ok((Op::Compare { direction, total_order: stated != Order::Partial }, operands))
    }

    /// With only one zero and one NaN, both positive.
    fn canonical(&mut self, x: InstructionId, shape: &Shape) -> InstructionId {
        let [zero, nan] = [0.0, f64::NAN].map(|value| self.filled(shape, shape.element.nearest_bits(value)));
        let mut test = |direction, other| {
            let compare = Op::Compare { direction, total_order: false };
            self.part(compare, vec![x, other], shape.with_element(ElementType::Pred))
        };
        let (is_zero, is_nan) = (test(CompareDirection::Eq, zero), test(CompareDirection::Ne, x));
        let with_one_zero = self.part(Op::Select, vec![is_zero, zero, x], shape.clone());
        self.part(Op::Select, vec![is_nan, nan, with_one_zero], shape.clone())
    }

    /// `mulhi` is the upper half of the product at twice the width.
    fn multiply_high(&mut self) -> Parsed<'t, Expanded> {
        let all_alike =
            self.operands.len() == 2 && self.operands.iter().all(|&x| self.type_of(x).matches(&self.whole.ty));
        let suits = |shape: &&Shape| all_alike && shape.element.is_integer() && shape.element.bits() <= 32;
        let Some(shape) = self.whole.ty.shape().filter(suits) else {
            let message = "mulhi takes two arrays of its result's type, which must be integers of up to 32 bits";
            return Err(Problem::new(self.opcode, message));
        };
        let wide = shape.with_element(match shape.element {
            ElementType::S32 => ElementType::S64,
            ElementType::U32 => ElementType::U64,
            _ => ElementType::S32,
        });
        let factors =
            self.operands.clone().into_iter().map(|x| self.part(Op::Convert, vec![x], wide.clone())).collect();
        let product = self.part(Op::Binary(BinaryOp::Multiply), factors, wide.clone());
        let width = self.filled(&wide, shape.element.bits().into());
        Ok((Op::Convert, vec![self.part(Op::Binary(BinaryOp::ShiftRightLogical), vec![product, width], wide)]))
    }

    /// A rotation towards the start of each dimension is its two parts, exchanged.
    fn shuffle(&mut self, attributes: &mut Attributes<'t>) -> Parsed<'t, Expanded> {
        attributes.required("mode", |mode| if mode == "rotate" { Ok(()) } else { Err(expected("rotate", mode)) })?;
        let dimensions = attributes.required("dimensions", integers)?;
        let shifts: Vec<i64> = attributes.required("shifts", |text| words(text)?.into_iter().map(signed).collect())?;
        let [(mut array, shape)] = self.arrays()?;
        let are_distinct = (0..dimensions.len()).all(|at| !dimensions[..at].contains(&dimensions[at]));
        if shifts.len() != dimensions.len() || dimensions.iter().any(|&axis| axis >= shape.rank()) || !are_distinct {
            return Err(Problem::new(
                self.opcode,
                format!("shuffle needs distinct dimensions of {shape}, and a shift for each"),
            ));
        }
        for (dimension, shift) in dimensions.into_iter().zip(shifts) {
            let length = shape.dims[dimension];
            let cut = shift.rem_euclid(length.max(1) as i64) as usize;
            let parts = [(cut, length), (0, cut)].map(|(start, limit)| {
                let mut ranges: Vec<_> = shape.dims.iter().copied().map(SliceDim::first).collect();
                ranges[dimension] = SliceDim { start, limit, stride: 1 };
                let dims: Vec<usize> = ranges.iter().map(|range| range.limit - range.start).collect();
                self.part(Op::Slice(ranges), vec![array], Shape::new(shape.element, dims))
            });
            array = self.part(Op::Concatenate { dimension }, parts.into(), shape.clone());
        }
        Ok((Op::Copy, vec![array]))
    }

    /// Gives `(copy, operand, context)`. The compiler places its own DMAs, so the copy is done at once.
    fn copy_start(&mut self) -> Parsed<'t, Expanded> {
        match (&self.operands[..], &self.whole.ty) {
            (&[operand], Type::Tuple(elements)) if let [_, _, context] = &elements[..] => {
                Ok((Op::Tuple, vec![operand, operand, self.zeros_part(context)]))
            }
            _ => Err(Problem::new(self.opcode, "copy-start takes one operand, and gives a tuple of three")),
        }
    }

    /// Gives `((operands), result, context...)`, where the result is that of the opcode `inner`, done at once.
    fn async_start(
        &mut self,
        inner: &'t str,
        attributes: &mut Attributes<'t>,
        callees: &Callees<'t>,
    ) -> Parsed<'t, Expanded> {
        let elements: &[Type] = if let Type::Tuple(elements) = &self.whole.ty { elements } else { &[] };
        let [arguments, result, context @ ..] = elements else {
            return Err(Problem::new(self.opcode, format!("{} must give its operands and its result", self.opcode)));
        };
        let given = self.operands.clone();
        let (op, operands) = match inner {
            "async" => {
                let callee = attributes.required("calls", |name| decode::resolve(name, callees))?;
                (Op::Call { callee }, given.clone())
            }
            _ if is_collective(inner) => self.collective(inner, result, attributes, callees)?,
            _ => (decode::op(inner, result, attributes, callees)?, given.clone()),
        };
        // A collective's start holds a lone operand bare.
        let holder = if arguments.shape().is_some() { Op::Copy } else { Op::Tuple };
        let mut parts = vec![self.part(holder, given, arguments.clone()), self.part(op, operands, result.clone())];
        parts.extend(context.iter().map(|ty| self.zeros_part(ty)));
        Ok((Op::Tuple, parts))
    }
}

fn direction(text: &str) -> Parsed<'_, CompareDirection> {
    CompareDirection::from_name(text).ok_or_else(|| expected("EQ, NE, LT, LE, GT or GE", text))
}

fn order(text: &str) -> Parsed<'_, Order> {
    match text {
        "PARTIAL" => Ok(Order::Partial),
        "TOTAL" => Ok(Order::Total),
        "WEAK" => Ok(Order::Weak),
        _ => Err(expected("PARTIAL, TOTAL or WEAK", text)),
    }
}

fn order_of_type(text: &str) -> Parsed<'_, Order> {
    match text {
        "TOTALORDER" => Ok(Order::Total),
        "WEAKORDER" => Ok(Order::Weak),
        // XLA allows these only where they repeat what the operands' type says.
        "FLOAT" | "SIGNED" | "UNSIGNED" => Ok(Order::Partial),
        _ => Err(expected("FLOAT, TOTALORDER, WEAKORDER, SIGNED or UNSIGNED", text)),
    }
}
