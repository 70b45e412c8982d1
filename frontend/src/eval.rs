//! The reference evaluator: it defines what a module means, one whole array at a time.
//!
//! Where HLO leaves a result open it follows XLA on the CPU. Each operation rounds once, to its result's type; dots
//! and convolutions work in f32, and plain sums and products of floats in f64.

mod arrays;
mod batch_norm;
mod collective;
mod complex;
mod contraction;
mod devices;
mod frame;
mod indexing;
mod linear_algebra;
mod movement;
mod ragged;
mod reduction;
mod rng;
pub(crate) mod scalar;
mod scalar_function;
mod sort;
mod window;

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cranelift_entity::EntityRef;
use tpuc_tensor::{ElementType, OutOfMemory, Shape, Tensor};

use crate::ir::{Computation, ComputationId, Instruction, Module, Op};
use devices::Meetings;
use frame::{Frame, Lifetimes, Value};
use scalar_function::Steps;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EvalOptions {
    /// The most trips that all loops may take together. Without it, an endless `while` never returns.
    pub max_trips: Option<u64>,
    /// Once another thread sets this, evaluation ends before its next instruction.
    pub cancel: Option<Arc<AtomicBool>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EvalError {
    #[error("the program takes {expected} inputs, but {found} were given")]
    InputCount { expected: usize, found: usize },
    #[error("the parameter `{name}` is {expected}, but its input is {found}")]
    InputShape { name: String, expected: Shape, found: Shape },
    #[error("{place}: the loop is still running, and loops have taken the {limit} trips allowed")]
    TooManyTrips { place: String, limit: u64 },
    #[error("{place}: the result is {source}")]
    TooLarge { place: String, source: OutOfMemory },
    #[error("{place}: the evaluator cannot call back into Python")]
    Callback { place: String },
    #[error("{place}: the evaluator does not run Pallas kernels; JAX's interpreter does")]
    Kernel { place: String },
    #[error("the evaluation was cancelled")]
    Cancelled,
    #[error("{place}: device {device} waits here for others of its group, and no device can go on")]
    Deadlock { place: String, device: usize },
    #[error("the host cannot start a thread for each of {devices} devices: {cause}")]
    TooManyDevices { devices: usize, cause: String },
}

type Evaluated<T> = Result<T, EvalError>;
type Observer<'o> = dyn FnMut(&Instruction, &[Tensor]) + 'o;

/// Runs a module. Inputs and results are arrays as [`Module::inputs`] and [`Module::outputs`] list them. With several
/// devices, each has a first axis that runs over those.
pub fn evaluate(module: &Module, inputs: &[Tensor], options: &EvalOptions) -> Result<Vec<Tensor>, EvalError> {
    devices::evaluate(module, inputs, options, None)
}

/// As [`evaluate`], and shows `observe` the arrays of each instruction of the entry computation that the result
/// depends on, in order. They are the first device's.
pub fn evaluate_observed(
    module: &Module,
    inputs: &[Tensor],
    options: &EvalOptions,
    mut observe: impl FnMut(&Instruction, &[Tensor]),
) -> Result<Vec<Tensor>, EvalError> {
    devices::evaluate(module, inputs, options, Some(&mut observe))
}

struct Evaluator<'m> {
    module: &'m Module,
    options: &'m EvalOptions,
    device: usize,
    meetings: &'m Meetings,
    trips: Cell<u64>,
    // Both are per computation, and made when first needed.
    lifetimes: Vec<OnceCell<Lifetimes>>,
    steps: Vec<OnceCell<Option<Steps<'m>>>>,
}

impl<'m> Evaluator<'m> {
    fn new(module: &'m Module, options: &'m EvalOptions, device: usize, meetings: &'m Meetings) -> Self {
        Self {
            module,
            options,
            device,
            meetings,
            trips: Cell::new(0),
            lifetimes: module.computations.keys().map(|_| OnceCell::new()).collect(),
            steps: module.computations.keys().map(|_| OnceCell::new()).collect(),
        }
    }

    fn run_entry(&self, inputs: &[Tensor], observer: Option<&mut Observer<'_>>) -> Evaluated<Vec<Tensor>> {
        let mut arrays = inputs.iter().cloned();
        let arguments = self.module.entry().parameter_types().map(|ty| Value::assemble(ty, &mut arrays)).collect();
        Ok(self.run(self.module.entry, arguments, observer)?.into_arrays())
    }

    fn call(&self, callee: ComputationId, arguments: Vec<Value>) -> Evaluated<Value> {
        self.run(callee, arguments, None)
    }

    fn run(
        &self,
        id: ComputationId,
        arguments: Vec<Value>,
        mut observer: Option<&mut Observer<'_>>,
    ) -> Evaluated<Value> {
        let computation = &self.module[id];
        let lifetimes = self.lifetimes[id.index()].get_or_init(|| Lifetimes::of(computation));
        let mut frame = Frame::new(computation, arguments, lifetimes);
        for step in &lifetimes.steps {
            if self.options.cancel.as_ref().is_some_and(|cancel| cancel.load(Ordering::Relaxed)) {
                return Err(EvalError::Cancelled);
            }
            let instruction = &computation[step.instruction];
            let value = self.instruction(computation, instruction, frame.operands(step))?;
            if let Some(observe) = &mut observer {
                observe(instruction, &value.clone().into_arrays());
            }
            frame.define(step.instruction, value);
        }
        Ok(frame.into_result())
    }

    fn instruction(
        &self,
        computation: &Computation,
        instruction: &Instruction,
        mut operands: Vec<Value>,
    ) -> Evaluated<Value> {
        match &instruction.op {
            // The frame hands these two their argument or element as their one operand.
            Op::Parameter(_) | Op::GetTupleElement { .. } => Ok(operands.remove(0)),
            Op::Copy | Op::OptimizationBarrier => Ok(operands.remove(0)),
            Op::Kernel(_) => Err(EvalError::Kernel { place: self.place(instruction) }),
            Op::Callback { .. } => Err(EvalError::Callback { place: self.place(instruction) }),
            Op::Tuple => Ok(Value::Tuple(operands)),
            &Op::Call { callee } | &Op::Fusion { callee } => self.call(callee, operands),
            &Op::While { condition, body } => {
                while self.call(condition, operands.clone())?.into_array().bits_at(0) != 0 {
                    self.count_trip(instruction)?;
                    operands = vec![self.call(body, operands)?];
                }
                Ok(operands.remove(0))
            }
            Op::Conditional { branches } => {
                let selector = operands.remove(0).into_array();
                let branch = match selector.shape().element {
                    ElementType::Pred => usize::from(selector.bits_at(0) == 0),
                    _ => (selector.bits_at(0) as usize).min(branches.len() - 1),
                };
                // The other branches' arguments go first, since they may share arrays with this one's.
                let argument = operands.into_iter().skip(branch).take(1).collect();
                self.call(branches[branch], argument)
            }
            _ => {
                let operands = operands.into_iter().map(Value::into_array).collect();
                let arrays = self.arrays(computation, instruction, operands)?;
                Ok(Value::assemble(&instruction.ty, &mut arrays.into_iter()))
            }
        }
    }

    fn count_trip(&self, instruction: &Instruction) -> Evaluated<()> {
        if let Some(limit) = self.options.max_trips.filter(|&limit| self.trips.get() == limit) {
            return Err(EvalError::TooManyTrips { place: self.place(instruction), limit });
        }
        self.trips.set(self.trips.get() + 1);
        Ok(())
    }

    fn place(&self, instruction: &Instruction) -> String {
        format!("{}:{}: {} `{}`", self.module.file, instruction.line, instruction.op.name(), instruction.name)
    }
}
