//! Loops and conditionals, as nodes of the one graph.
//!
//! A loop's body is lowered once, on placeholders for the arrays that change from trip to trip. An array that the body
//! plainly hands on is not carried, so whatever depends on such arrays alone lies outside the loop.

use cranelift_entity::{EntityRef, SecondaryMap};
use tpuc_frontend::ir::{self, ComputationId, InstructionId, Type};
use tpuc_tensor::ElementType::*;

use super::array::{Array, plane_count, planes_of, regrouped, shapes_of};
use super::{Arrays, Lowering, element_range};
use crate::graph::{LoopId, Op, Pattern, Value};
use crate::{Error, Optimisation};

impl Lowering<'_> {
    /// A new loop's carried values, shaped like `arrays`.
    pub fn placeholders(&self, arrays: &[Array]) -> (LoopId, Arrays) {
        let id = LoopId::new(self.loops.replace(self.loops.get() + 1));
        let carried = planes_of(arrays).into_iter().enumerate();
        let planes =
            carried.map(|(index, like)| self.node_of(Op::Carried(id, index), self.ty(like), &self.dims(like), &[]));
        (id, regrouped(shapes_of(arrays), planes))
    }

    /// The results of a `While` or `Conditional`, shaped like `arrays`.
    fn picks(&self, op: Op, inputs: &[Value], arrays: &[Array]) -> Arrays {
        let control = self.node_of(op, Pred, &[], inputs);
        let results = planes_of(arrays).into_iter().enumerate();
        let planes =
            results.map(|(index, like)| self.node_of(Op::Pick(index), self.ty(like), &self.dims(like), &[control]));
        regrouped(shapes_of(arrays), planes)
    }

    /// `round` gives, from the carried arrays, whether to go on and what to carry next.
    pub fn repeat(
        &self,
        initial: &[Array],
        round: impl FnOnce(&[Array]) -> Result<(Value, Arrays), Error>,
    ) -> Result<Arrays, Error> {
        let (id, carried) = self.placeholders(initial);
        let within = self.enclosing_loop.replace(Some(id));
        let (condition, next) = round(&carried)?;
        self.enclosing_loop.set(within);
        let inputs = [planes_of(initial), vec![condition], planes_of(&next)].concat();
        Ok(self.picks(Op::While { id, within }, &inputs, initial))
    }

    /// A loop over an s32 counter. No carried array may be empty.
    pub fn count(
        &self,
        range: std::ops::Range<usize>,
        initial: &[Array],
        body: impl FnOnce(&Array, &[Array]) -> Result<Arrays, Error>,
    ) -> Result<Arrays, Error> {
        let initial = [&[self.filled(S32, range.start as u64, &[])], initial].concat();
        let results = self.repeat(&initial, |carried| {
            let counter = &carried[0];
            let mut next = body(counter, &carried[1..])?;
            next.insert(0, counter.with(S32, [self.add(counter.value(), 1)]));
            Ok((self.lt(counter.value(), range.end as u32), next))
        })?;
        Ok(results[1..].to_vec())
    }

    /// What the body passes on untouched is not carried, so that weights stay where they are.
    pub fn while_loop(&self, condition: ComputationId, body: ComputationId, initial: Arrays) -> Result<Arrays, Error> {
        if self.options.enables(Optimisation::Merging)
            && let Some(results) = self.unrolled(condition, body, &initial)?
        {
            return Ok(results);
        }
        let passed_on = self.origins(body);
        let changing: Vec<usize> =
            (0..initial.len()).filter(|&at| passed_on[at] != Some(at) && !initial[at].is_empty()).collect();
        let part = |state: &[Array]| changing.iter().map(|&at| state[at].clone()).collect::<Arrays>();
        let calls_back = self.callers.contains(condition) || self.callers.contains(body);
        let with_token =
            |arrays: Arrays| arrays.into_iter().chain(calls_back.then(|| self.token())).collect::<Arrays>();
        let take_token =
            |arrays: &[Array]| arrays[changing.len()..].iter().for_each(|token| self.set_token(token.clone()));
        let results = self.repeat(&with_token(part(&initial)), |carried| {
            take_token(carried);
            let state = replaced(&initial, &changing, carried);
            let mut go_on = self.call(condition, vec![state.clone()])?[0].value();
            if self.callers.contains(condition) {
                go_on = self.collective_node(Pattern::Fence, &[go_on, self.token().value()], &[]);
            }
            Ok((go_on, with_token(part(&self.call(body, vec![state])?))))
        })?;
        take_token(&results);
        Ok(replaced(&initial, &changing, &results))
    }

    /// For each array of a computation's result, the array of its one parameter that it plainly is.
    #[expect(clippy::wildcard_enum_match_arm, reason = "any other opcode computes something, and so passes nothing on")]
    fn origins(&self, id: ComputationId) -> Vec<Option<usize>> {
        let computation = &self.module[id];
        let mut origins: SecondaryMap<InstructionId, Vec<Option<usize>>> = SecondaryMap::new();
        for (at, instruction) in &computation.instructions {
            let operands = &instruction.operands;
            origins[at] = match instruction.op {
                ir::Op::Parameter(_) => (0..instruction.ty.array_count()).map(Some).collect(),
                ir::Op::GetTupleElement { index } => {
                    origins[operands[0]][element_range(&computation[operands[0]].ty, index)].to_vec()
                }
                ir::Op::Tuple | ir::Op::Copy => operands.iter().flat_map(|&operand| origins[operand].clone()).collect(),
                _ => vec![None; instruction.ty.array_count()],
            };
        }
        std::mem::take(&mut origins[computation.root])
    }

    pub fn conditional(&self, branches: &[ComputationId], operands: &[&[Array]]) -> Result<Arrays, Error> {
        let selector = operands[0][0].value();
        // A pred takes the first branch if it is true.
        let selector = if operands[0][0].ty == Pred { self.convert(self.not(selector), S32) } else { selector };
        let branch = |number: usize| self.call(branches[number], vec![operands[number + 1].to_vec()]);
        if let Some(number) = self.constant(selector) {
            return branch((number as usize).min(branches.len() - 1));
        }
        let token = branches.iter().any(|&id| self.callers.contains(id)).then(|| self.token());
        let in_its_own_branch = |number: usize| {
            self.branches.set(self.branches.get() + 1);
            let outer = self.enclosing_branch.replace(self.branches.get());
            token.iter().for_each(|token| self.set_token(token.clone()));
            let mut outcome = branch(number)?;
            outcome.extend(token.as_ref().map(|_| self.token()));
            self.enclosing_branch.set(outer);
            Ok(outcome)
        };
        let outcomes: Vec<Arrays> = (0..branches.len()).map(in_its_own_branch).collect::<Result<_, Error>>()?;
        let last = &outcomes[branches.len() - 1];
        // A formula has no control flow, so it works out every branch and selects.
        if self.in_formula.get() {
            return Ok(outcomes.iter().zip(0..).fold(last.clone(), |others, (outcome, number)| {
                outcome.iter().zip(&others).map(|(yes, no)| self.selected(self.eq(selector, number), yes, no)).collect()
            }));
        }
        let differing: Vec<usize> = (0..last.len())
            .filter(|&at| outcomes.iter().any(|outcome| outcome[at] != last[at]) && !last[at].is_empty())
            .collect();
        let part = |outcome: &Arrays| differing.iter().map(|&at| outcome[at].clone()).collect::<Arrays>();
        let selector = self.after_collectives(selector, &operands[1..].concat());
        let inputs: Vec<Value> =
            [selector].into_iter().chain(outcomes.iter().flat_map(|outcome| planes_of(&part(outcome)))).collect();
        let picks = self.picks(Op::Conditional { branches: branches.len() }, &inputs, &part(last));
        let mut results = replaced(last, &differing, &picks);
        if let Some(token) = results.pop_if(|_| token.is_some()) {
            self.set_token(token);
        }
        Ok(results)
    }

    pub fn scan(
        &self,
        body: ComputationId,
        (inputs, carries): (&[Array], &[Array]),
        dimension: usize,
        is_reverse: bool,
        result: &Type,
    ) -> Result<Arrays, Error> {
        let shapes = result.arrays();
        let stacks = shapes.len() - carries.len();
        let mut state: Arrays =
            shapes[..stacks].iter().map(|array| self.undefined(array.shape.element, &array.shape.dims)).collect();
        state.extend_from_slice(carries);
        let length = inputs.iter().chain(&state[..stacks]).next().map_or(0, |array| array.dims[dimension]);
        if length == 0 {
            return Ok(state);
        }
        let kept: Vec<usize> = (0..state.len()).filter(|&at| !state[at].is_empty()).collect();
        let part = |state: &[Array]| kept.iter().map(|&at| state[at].clone()).collect::<Arrays>();
        let results = self.count(0..length, &part(&state), |counter, carried| {
            let last = self.splat(S32, length as u32 - 1, &[]);
            let position =
                if is_reverse { counter.with(S32, [self.sub(last, counter.value())]) } else { counter.clone() };
            let state = replaced(&state, &kept, carried);
            let slices = inputs.iter().map(|input| self.element_at(input, dimension, &position));
            let mut next = self.call_with(body, &slices.chain(state[stacks..].iter().cloned()).collect::<Arrays>())?;
            for (stack, slice) in state.iter().zip(&mut next).take(stacks) {
                *slice = self.with_element(stack, dimension, &position, slice);
            }
            Ok(part(&next))
        })?;
        Ok(replaced(&state, &kept, &results))
    }
}

fn replaced(arrays: &[Array], positions: &[usize], by: &[Array]) -> Arrays {
    let mut arrays = arrays.to_vec();
    for (&at, array) in positions.iter().zip(by) {
        debug_assert_eq!(array.planes.len(), plane_count(arrays[at].ty));
        arrays[at] = array.clone();
    }
    arrays
}
