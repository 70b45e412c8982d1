//! A module as one graph of arrays: calls are inlined, tuples are taken apart, and each loop's body comes once.
//!
//! An array comes after all that it is made from, but for a loop's next values, which follow its carried ones.

use std::collections::HashMap;

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap, entity_impl};
use tpuc_tensor::Shape;

use crate::ir::{Computation, ComputationId, Instruction, InstructionId, Module, Op, Type};

/// An instruction, together with the calls through which it is reached.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VisitId(u32);
entity_impl!(VisitId, "visit");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ArrayId(u32);
entity_impl!(ArrayId, "array");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LoopId(u32);
entity_impl!(LoopId, "loop");

/// The caller, the computation and the instruction of a visit.
pub type Place = (Option<VisitId>, ComputationId, InstructionId);

pub struct Array<'m> {
    pub shape: &'m Shape,
    pub origin: Origin<'m>,
}

pub enum Origin<'m> {
    Parameter,
    /// The first result of an instruction. Any others depend on this one.
    Computed {
        visit: VisitId,
        op: &'m Op,
        operands: Vec<ArrayId>,
    },
    /// Made from the whole of some arrays, with no work of its own.
    DependsOn(Vec<ArrayId>),
    /// What a loop's body is given for one of its [`Loop::variables`].
    Carried {
        id: LoopId,
        variable: usize,
    },
    /// Stands for a loop's having run. Its shape is that of the condition.
    LoopEnd(LoopId),
    LoopResult {
        end: ArrayId,
        id: LoopId,
        variable: usize,
    },
    /// A result of a conditional, with what each branch gives for it.
    Merged {
        selector: ArrayId,
        branches: Vec<(Branch, ArrayId)>,
    },
}

/// A conditional's visit, and the number of one of its branches.
pub type Branch = (VisitId, usize);

pub struct Loop {
    pub visit: VisitId,
    pub condition: ArrayId,
    /// What the body passes on untouched is no variable.
    pub variables: Vec<Variable>,
}

#[derive(Clone, Copy)]
pub struct Variable {
    pub initial: ArrayId,
    pub carried: ArrayId,
    pub next: ArrayId,
}

pub struct Flat<'m> {
    module: &'m Module,
    pub arrays: PrimaryMap<ArrayId, Array<'m>>,
    pub loops: PrimaryMap<LoopId, Loop>,
    pub visits: HashMap<Place, VisitId>,
    pub parameters: Vec<ArrayId>,
    pub results: Vec<ArrayId>,
    /// A constant is one array, however often its computation is called.
    constants: HashMap<(ComputationId, InstructionId), ArrayId>,
}

impl<'m> std::ops::Index<ArrayId> for Flat<'m> {
    type Output = Array<'m>;

    fn index(&self, id: ArrayId) -> &Array<'m> {
        &self.arrays[id]
    }
}

/// The arrays of an HLO value, depth first.
type Value = Vec<ArrayId>;

impl<'m> Flat<'m> {
    pub fn of(module: &'m Module) -> Flat<'m> {
        let (arrays, loops, visits, parameters, results, constants) = Default::default();
        let mut flat = Flat { module, arrays, loops, visits, parameters, results, constants };
        let arguments: Vec<Value> =
            module.entry().parameter_types().map(|ty| flat.add_each(ty, |_| Origin::Parameter)).collect();
        flat.parameters = arguments.concat();
        flat.results = flat.inline(module.entry, None, &arguments);
        flat
    }

    pub fn dims(&self, id: ArrayId) -> &'m [usize] {
        &self[id].shape.dims
    }

    pub fn elements(&self, id: ArrayId) -> u64 {
        self[id].shape.element_count() as u64
    }

    /// The operation and the operands of an array that an instruction computes.
    pub fn computed(&self, id: ArrayId) -> Option<(&'m Op, &[ArrayId])> {
        if let Origin::Computed { op, operands, .. } = &self[id].origin { Some((op, operands)) } else { None }
    }

    /// The array that this one is a reshape of, or itself.
    pub fn unshaped(&self, mut id: ArrayId) -> ArrayId {
        while let Some((Op::Reshape | Op::Broadcast { .. }, &[operand])) = self.computed(id)
            && self.elements(operand) == self.elements(id)
        {
            id = operand;
        }
        id
    }

    fn add(&mut self, shape: &'m Shape, origin: Origin<'m>) -> ArrayId {
        self.arrays.push(Array { shape, origin })
    }

    /// Adds the arrays of a type, given the origin of each by its position.
    fn add_each(&mut self, ty: &'m Type, mut origin: impl FnMut(usize) -> Origin<'m>) -> Value {
        let arrays = ty.arrays().into_iter().enumerate();
        arrays.map(|(position, array)| self.add(&array.shape, origin(position))).collect()
    }

    /// The recursion is as deep as calls nest, which the verifier bounds.
    fn inline(&mut self, id: ComputationId, caller: Option<VisitId>, arguments: &[Value]) -> Value {
        let computation = &self.module[id];
        let mut values: SecondaryMap<InstructionId, Value> = SecondaryMap::new();
        for (at, instruction) in &computation.instructions {
            let next_visit = VisitId::new(self.visits.len());
            let visit = *self.visits.entry((caller, id, at)).or_insert(next_visit);
            let operands = || instruction.operands.iter().map(|&operand| values[operand].clone()).collect::<Vec<_>>();
            values[at] = match &instruction.op {
                Op::Parameter(number) => arguments[*number].clone(),
                Op::GetTupleElement { index } => element(computation, instruction, *index, &values),
                Op::Tuple | Op::Copy | Op::OptimizationBarrier => operands().concat(),
                Op::Call { callee } | Op::Fusion { callee } => self.inline(*callee, Some(visit), &operands()),
                Op::While { condition, body } => self.add_loop(visit, *condition, *body, operands().concat()),
                Op::Conditional { branches } => self.add_conditional(visit, instruction, branches, &operands()),
                Op::Scan { body, .. } => self.add_scan(visit, instruction, *body, operands().concat()),
                Op::Constant(_) if let Some(&array) = self.constants.get(&(id, at)) => vec![array],
                op => {
                    let arrays = self.add_computed(visit, instruction, operands().concat());
                    if let Op::Constant(_) = op {
                        self.constants.insert((id, at), arrays[0]);
                    }
                    arrays
                }
            };
        }
        std::mem::take(&mut values[computation.root])
    }

    fn add_computed(&mut self, visit: VisitId, instruction: &'m Instruction, operands: Vec<ArrayId>) -> Value {
        let first = self.arrays.next_key();
        self.add_each(&instruction.ty, |position| match position {
            0 => Origin::Computed { visit, op: &instruction.op, operands: operands.clone() },
            _ => Origin::DependsOn(vec![first]),
        })
    }

    fn add_loop(&mut self, visit: VisitId, condition: ComputationId, body: ComputationId, initial: Value) -> Value {
        let passed_on = passed_on(&self.module[body]);
        let changing: Vec<usize> = (0..initial.len()).filter(|&at| passed_on[at] != Some(at)).collect();
        // The loop takes its number now, since those inside it take the next ones.
        let id = self.loops.push(Loop { visit, condition: self.arrays.next_key(), variables: Vec::new() });
        let mut state = initial.clone();
        for (variable, &at) in changing.iter().enumerate() {
            state[at] = self.add(self[initial[at]].shape, Origin::Carried { id, variable });
        }
        let condition = self.inline(condition, Some(visit), std::slice::from_ref(&state))[0];
        let next = self.inline(body, Some(visit), std::slice::from_ref(&state));
        let variable = |&at: &usize| Variable { initial: initial[at], carried: state[at], next: next[at] };
        self.loops[id] = Loop { visit, condition, variables: changing.iter().map(variable).collect() };

        let end = self.add(self[condition].shape, Origin::LoopEnd(id));
        for (variable, &at) in changing.iter().enumerate() {
            state[at] = self.add(self[initial[at]].shape, Origin::LoopResult { end, id, variable });
        }
        state
    }

    fn add_conditional(
        &mut self,
        visit: VisitId,
        instruction: &'m Instruction,
        branches: &[ComputationId],
        operands: &[Value],
    ) -> Value {
        let outcomes: Vec<Value> = (branches.iter().zip(operands[1..].chunks(1)))
            .map(|(&branch, argument)| self.inline(branch, Some(visit), argument))
            .collect();
        self.add_each(&instruction.ty, |position| {
            let branches = outcomes.iter().enumerate().map(|(number, outcome)| ((visit, number), outcome[position]));
            Origin::Merged { selector: operands[0][0], branches: branches.collect() }
        })
    }

    /// A scan reads all of its inputs, and every result needs the whole body.
    fn add_scan(
        &mut self,
        visit: VisitId,
        instruction: &'m Instruction,
        body: ComputationId,
        operands: Value,
    ) -> Value {
        let parameters = self.module[body].parameter_types().zip(operands);
        let arguments: Vec<Value> =
            parameters.map(|(ty, operand)| self.add_each(ty, |_| Origin::DependsOn(vec![operand]))).collect();
        let given = self.inline(body, Some(visit), &arguments);
        self.add_each(&instruction.ty, |_| Origin::DependsOn(given.clone()))
    }
}

/// The part of a `get-tuple-element`'s operand that it gives, for values that have an item for each array.
fn element<T: Clone>(
    computation: &Computation,
    instruction: &Instruction,
    index: usize,
    values: &SecondaryMap<InstructionId, Vec<T>>,
) -> Vec<T> {
    let tuple = instruction.operands[0];
    let Type::Tuple(elements) = &computation[tuple].ty else { unreachable!("the verifier saw a tuple here") };
    let first: usize = elements[..index].iter().map(Type::array_count).sum();
    values[tuple][first..][..instruction.ty.array_count()].to_vec()
}

/// For each array of a body's result, the array of its parameter that it plainly is.
fn passed_on(body: &Computation) -> Vec<Option<usize>> {
    let mut origins: SecondaryMap<InstructionId, Vec<Option<usize>>> = SecondaryMap::new();
    for (id, instruction) in &body.instructions {
        origins[id] = match instruction.op {
            Op::Parameter(_) => (0..instruction.ty.array_count()).map(Some).collect(),
            Op::GetTupleElement { index } => element(body, instruction, index, &origins),
            Op::Tuple | Op::Copy => instruction.operands.iter().flat_map(|&operand| origins[operand].clone()).collect(),
            _ => vec![None; instruction.ty.array_count()],
        };
    }
    std::mem::take(&mut origins[body.root])
}

/// For each dimension of `from`, the dimension of `to` that a reshape leaves it as, if it neither splits nor merges it.
pub fn reshaped_axes(from: &[usize], to: &[usize]) -> Vec<Option<usize>> {
    let inner =
        |dims: &[usize], axis: usize| dims[axis..].iter().fold(1, |count: usize, &size| count.saturating_mul(size));
    let same =
        |axis: usize| (0..to.len()).find(|&other| to[other] == from[axis] && inner(to, other) == inner(from, axis));
    (0..from.len()).map(|axis| same(axis).filter(|_| from[axis] > 1)).collect()
}
