//! Checks a module, so that the evaluator and the compiler can trust all of it. In a module that passes:
//!
//! - each instruction has the number of operands, and the kinds of element, that its opcode takes;
//! - each dimension number is in range and is not repeated, and each size agrees with the operands;
//! - each result type equals the one inferred again from the operands, layouts apart;
//! - each callee has the signature that its caller needs;
//! - calls are within the limits on depth and on inlined size;
//! - each alias joins a result array and a parameter array of one size, and none is used twice.
//!
//! Definition before use, and with it the lack of cycles, comes from how names are resolved.

/// Returns an error with this message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}

mod collective;
mod contraction;
mod control;
mod elementwise;
mod indexing;
mod linear_algebra;
mod movement;
mod reduction;

use std::collections::HashSet;

use cranelift_entity::SecondaryMap;
use tpuc_tensor::{ElementType, Shape};

use crate::ir::{Computation, ComputationId, Instruction, InstructionId, Module, Op, Type};
use crate::limits;

pub struct Fault {
    pub line: u32,
    pub message: String,
}

type Checked<T> = Result<T, String>;

pub fn module(module: &Module) -> Result<(), Fault> {
    let mut extents: SecondaryMap<ComputationId, Extent> = SecondaryMap::new();
    for (id, computation) in &module.computations {
        let mut extent = Extent::default();
        for instruction in computation.instructions.values() {
            let callees = instruction.op.callees().into_iter().map(|callee| extents[callee]);
            extent.add(callees).and_then(|()| Site { module, computation, instruction }.check()).map_err(|reason| {
                let message = format!("{} `{}`: {reason}", instruction.op.name(), instruction.name);
                Fault { line: instruction.line, message }
            })?;
        }
        extents[id] = extent;
    }
    Ok(())
}

/// For a module that has no text: the first instruction of its entry that is at fault, and why.
pub fn first_fault(module: &Module) -> Option<(InstructionId, String)> {
    let fault = |computation, instruction: &Instruction| {
        let reason = Site { module, computation, instruction }.check().err()?;
        Some(format!("{}: {reason}", instruction.op.name()))
    };
    for (id, instruction) in &module.entry().instructions {
        if let Some(why) = fault(module.entry(), instruction) {
            return Some((id, why));
        }
        for callee in instruction.op.callees().into_iter().map(|callee| &module[callee]) {
            if let Some(why) = callee.instructions.values().find_map(|inner| fault(callee, inner)) {
                return Some((id, why));
            }
        }
    }
    None
}

pub fn aliases(module: &Module) -> Checked<()> {
    let (pairs, inputs, outputs) = (module.aliased_arrays(), module.inputs(), module.outputs());
    require!(pairs.len() == module.aliases.len(), "an alias names an array that the entry computation does not have");
    let (mut seen_outputs, mut seen_inputs) = (HashSet::new(), HashSet::new());
    for (output, input) in pairs {
        let (result, (name, parameter)) = (&outputs[output], &inputs[input]);
        require!(
            result.element_count() * result.element.bits() as usize
                == parameter.element_count() * parameter.element.bits() as usize,
            "result {output} is {result}, but its alias `{name}` is {parameter}"
        );
        require!(seen_outputs.insert(output), "result {output} has two aliases");
        require!(seen_inputs.insert(input), "the parameter `{name}` has two aliases");
    }
    Ok(())
}

/// How large a computation is with its callees written out, and how deep they nest.
#[derive(Clone, Copy, Default)]
struct Extent {
    instructions: usize,
    depth: usize,
}

impl Extent {
    /// Counts one more instruction, which has these callees.
    fn add(&mut self, callees: impl Iterator<Item = Self>) -> Checked<()> {
        self.instructions += 1;
        for callee in callees {
            self.instructions += callee.instructions;
            self.depth = self.depth.max(callee.depth + 1);
        }
        require!(self.depth <= limits::CALL_DEPTH, "calls nest too deep: the limit is {}", limits::CALL_DEPTH);
        require!(
            self.instructions <= limits::INLINED_INSTRUCTIONS,
            "the program is too large: the limit is {} instructions, with calls inlined",
            limits::INLINED_INSTRUCTIONS
        );
        Ok(())
    }
}

/// An instruction in its surroundings. The other files of this module add a method per opcode.
#[derive(Clone, Copy)]
struct Site<'m> {
    module: &'m Module,
    computation: &'m Computation,
    instruction: &'m Instruction,
}

impl<'m> Site<'m> {
    fn check(self) -> Checked<()> {
        match &self.instruction.op {
            Op::Parameter(_) | Op::Constant(_) => Ok(()),
            &Op::Iota { dimension } => self.iota(dimension),

            &Op::Unary(op) => self.unary(op),
            &Op::Binary(op) => self.binary(op),
            &Op::Compare { total_order, .. } => self.compare(total_order),
            Op::Select => self.select(),
            Op::Clamp => self.clamp(),
            Op::Fma => self.fma(),
            Op::Convert => self.convert(),
            Op::Complex => self.complex(),
            Op::Real | Op::Imag => self.complex_part(),
            Op::BitcastConvert => self.bitcast_convert(),
            &Op::ReducePrecision { exponent_bits, .. } => self.reduce_precision(exponent_bits),
            &Op::Map { computation } => self.map(computation),
            &Op::RngBitGenerator(algorithm) => self.rng_bit_generator(algorithm),

            Op::Broadcast { dimensions } => self.broadcast(dimensions),
            Op::Reshape => self.reshape(),
            Op::Bitcast => self.bitcast(),
            Op::Transpose { permutation } => self.transpose(permutation),
            Op::Reverse { dimensions } => self.reverse(dimensions),
            Op::Slice(ranges) => self.slice(ranges),
            &Op::Concatenate { dimension } => self.concatenate(dimension),
            Op::Pad(padding) => self.pad(padding),
            &Op::GetDimensionSize { dimension } => self.get_dimension_size(dimension),

            Op::DynamicSlice => self.dynamic_slice(),
            Op::DynamicUpdateSlice => self.dynamic_update_slice(),
            Op::Gather(gather) => self.gather(gather),
            Op::Scatter(scatter) => self.scatter(scatter),

            Op::Dot(dot) => self.dot(dot),
            Op::RaggedDot(ragged) => self.ragged_dot(ragged),
            Op::Convolution(convolution) => self.convolution(convolution),
            Op::Fft { kind, lengths } => self.fft(*kind, lengths),
            Op::Cholesky { .. } => self.cholesky(),
            Op::TriangularSolve(solve) => self.triangular_solve(solve),

            Op::Reduce { dimensions, reducer } => self.reduce(dimensions, *reducer),
            Op::ReduceWindow { window, reducer } => self.reduce_window(window, *reducer),
            Op::SelectAndScatter { window, select, scatter } => self.select_and_scatter(window, *select, *scatter),
            &Op::Sort { dimension, comparator, .. } => self.sort(dimension, comparator),
            &Op::TopK { k, .. } => self.top_k(k),
            &Op::BatchNormInference { feature_index, .. } => self.batch_norm_inference(feature_index),
            &Op::BatchNormTraining { feature_index, .. } => self.batch_norm_training(feature_index),
            &Op::BatchNormGrad { feature_index, .. } => self.batch_norm_grad(feature_index),

            Op::Collective(collective) => self.collective(collective),
            Op::PartitionId | Op::ReplicaId => self.arrays().and_then(|[]| self.gives_array(ElementType::U32, [])),

            Op::Callback { .. } | Op::Kernel(_) => self.all_arrays().map(drop),
            Op::Copy | Op::OptimizationBarrier => self.gives(self.only_operand()?),
            Op::Tuple => self.tuple(),
            &Op::GetTupleElement { index } => self.get_tuple_element(index),
            &Op::Call { callee } | &Op::Fusion { callee } => self.call(callee),
            &Op::While { condition, body } => self.while_loop(condition, body),
            Op::Conditional { branches } => self.conditional(branches),
            &Op::Scan { dimension, num_carries, body, .. } => self.scan(dimension, num_carries, body),
        }
    }

    fn operand_types(self) -> Vec<&'m Type> {
        self.instruction.operands.iter().map(|&operand| &self.computation[operand].ty).collect()
    }

    fn only_operand(self) -> Checked<&'m Type> {
        let [operand] = exactly(self.operand_types())?;
        Ok(operand)
    }

    /// The operands, which must all be arrays.
    fn all_arrays(self) -> Checked<Vec<&'m Shape>> {
        self.operand_types().into_iter().map(array).collect()
    }

    /// The operands, which must be `N` arrays.
    fn arrays<const N: usize>(self) -> Checked<[&'m Shape; N]> {
        exactly(self.all_arrays()?)
    }

    /// The stated result, which must be an array.
    fn stated(self) -> Checked<&'m Shape> {
        array(&self.instruction.ty)
    }

    fn gives(self, inferred: &Type) -> Checked<()> {
        let stated = &self.instruction.ty;
        require!(stated.matches(inferred), "the result is stated as {stated}, but the operands give {inferred}");
        Ok(())
    }

    fn gives_array(self, element: ElementType, dims: impl Into<Vec<usize>>) -> Checked<()> {
        self.gives(&Shape::new(element, dims).into())
    }

    /// Checks that `callee` takes these arguments, and returns what it gives.
    fn called_with(self, callee: ComputationId, arguments: &[&Type]) -> Checked<&'m Type> {
        let callee = &self.module[callee];
        let (name, count) = (&callee.name, callee.parameters.len());
        require!(count == arguments.len(), "`{name}` has {count} parameters, but is given {}", arguments.len());
        for (number, (parameter, argument)) in callee.parameter_types().zip(arguments).enumerate() {
            require!(
                parameter.matches(argument),
                "parameter {number} of `{name}` is {parameter}, but is given {argument}"
            );
        }
        Ok(callee.result_type())
    }

    fn signature(self, callee: ComputationId, arguments: &[&Type], result: &Type) -> Checked<()> {
        let given = self.called_with(callee, arguments)?;
        require!(given.matches(result), "`{}` must give {result}, but gives {given}", self.module[callee].name);
        Ok(())
    }

    /// As [`Self::signature`], for a computation of scalars.
    fn scalar_signature(self, callee: ComputationId, takes: &[ElementType], gives: &[ElementType]) -> Checked<()> {
        let arguments: Vec<Type> = takes.iter().map(|&element| Shape::scalar(element).into()).collect();
        self.signature(callee, &arguments.iter().collect::<Vec<_>>(), &array_or_tuple(gives, &[]))
    }
}

fn array(ty: &Type) -> Checked<&Shape> {
    ty.shape().ok_or_else(|| format!("expected an array, but found the tuple {ty}"))
}

fn exactly<T, const N: usize>(operands: Vec<T>) -> Checked<[T; N]> {
    let plural = if N == 1 { "" } else { "s" };
    operands
        .try_into()
        .map_err(|operands: Vec<T>| format!("expected {N} operand{plural}, but found {}", operands.len()))
}

/// The result of a variadic operation.
fn array_or_tuple(elements: &[ElementType], dims: &[usize]) -> Type {
    match *elements {
        [only] => Shape::new(only, dims).into(),
        _ => Type::Tuple(elements.iter().map(|&element| Shape::new(element, dims).into()).collect()),
    }
}

/// The dimensions that one or more arrays must share, and their element types.
fn alike<'m>(arrays: &[&'m Shape]) -> Checked<(&'m Shape, Vec<ElementType>)> {
    let first = *arrays.first().ok_or("expected at least one array")?;
    for other in arrays {
        require!(other.dims == first.dims, "{first} and {other} must have the same dimensions");
    }
    Ok((first, arrays.iter().map(|shape| shape.element).collect()))
}

fn same_shape(what: &str, found: &Shape, needed: &Shape) -> Checked<()> {
    require!(found == needed, "{what} must be {needed}, but is {found}");
    Ok(())
}

/// Checks that `axes` are distinct dimensions of an array of this rank.
fn distinct_axes(what: &str, axes: &[usize], rank: usize) -> Checked<()> {
    for (position, &axis) in axes.iter().enumerate() {
        require!(axis < rank, "{what}: dimension {axis} is out of range for rank {rank}");
        require!(!axes[..position].contains(&axis), "{what}: dimension {axis} is named twice");
    }
    Ok(())
}

/// Checks that an attribute has one entry for each dimension of `shape`.
fn one_per_dimension(what: &str, count: usize, shape: &Shape) -> Checked<()> {
    require!(count == shape.rank(), "{shape} has {} dimensions, but {what} has {count}", shape.rank());
    Ok(())
}

/// The length of `count` elements that lie `spacing` apart, with padding at the edges. It can be negative.
fn padded_length(count: usize, spacing: usize, low: i64, high: i64) -> Checked<i64> {
    let spread = count.saturating_sub(1).saturating_mul(spacing).saturating_add(count.min(1));
    require!(spread <= limits::ELEMENTS, "the dilated size is too large: the limit is {}", limits::ELEMENTS);
    Ok(spread as i64 + low + high)
}
