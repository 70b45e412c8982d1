//! Pallas's pipeline: the loop over the grid, in row-major order, with each block double-buffered.
//!
//! ```text
//! start the first block of each input
//! for each step:
//!     start each input's block for the next step, if that is another one
//!     wait for this step's blocks
//!     the kernel's body
//!     start to write each output's block, if the next step has another; wait for its other slot
//! wait for the last blocks to be written
//! ```
//!
//! A block that stays the same is moved once, outside the loop. The cores of a device share one parallel dimension: the
//! first of even size, or else the first.

use tpuc_tensor::ElementType;

use super::Done;
use super::signature::{Argument, Signature};
use super::translator::{Translator, Value, Variable};
use super::windows::{Direction, Window};
use crate::ir::BinaryOp::{Add, And, Minimum, Multiply, Or, ShiftRightArithmetic, Subtract, Xor};
use crate::ir::CompareDirection::{Eq, Lt, Ne};
use crate::ir::kernel::{Effect, Facts, Scalar, ScalarId, Statement, VariableId};

/// One dimension of the grid, as this core goes through it.
struct Counter {
    first: ScalarId,
    end: ScalarId,
    index: Variable,
}

/// The state of a window whose block moves.
struct Moving {
    indices: Vec<Variable>,
    slot: Variable,
    /// For an input, whether this step's block has yet to be waited for. For an output, whether its other slot has.
    is_due: Variable,
}

/// Where a moving window goes after this step.
struct Move {
    indices: Vec<ScalarId>,
    /// 1 if that is another block, and for an output also after the last step. Otherwise 0.
    changes: ScalarId,
}

fn terms(variables: &[Variable]) -> Vec<ScalarId> {
    variables.iter().map(|variable| variable.term).collect()
}

impl<'a, 't> Translator<'a, 't> {
    pub fn run_over_the_grid(&mut self, signature: Signature<'a, 't>) -> Done {
        self.on_behalf_of_the_call("grid".to_owned());
        let (counters, mut has_steps) = (self.counters(&signature), self.constant(1));
        for counter in &counters {
            let is_not_empty = self.scalars().compare(Lt, counter.first, counter.end);
            has_steps = self.scalars().signed(And, has_steps, is_not_empty);
        }
        self.when(has_steps, |this| this.pipeline(&signature, &counters))
    }

    fn counters(&mut self, signature: &Signature) -> Vec<Counter> {
        let semantics = signature.function.attributes.list("dimension_semantics");
        let is_parallel =
            |at: usize| semantics.get(at).and_then(|it| it.text()).is_some_and(|it| it.ends_with("parallel"));
        let size = |at: usize| self.kernel.scalars.as_constant(self.grid[at]);
        let candidates = (0..self.grid.len()).filter(|&at| is_parallel(at) && size(at) != Some(1));
        let shared = candidates.min_by_key(|&at| size(at).is_none_or(|size| size % 2 != 0));
        self.kernel.is_parallel = shared.is_some();
        let mut counters = Vec::new();
        for (at, bound) in self.grid.clone().into_iter().enumerate() {
            let (first, end) = if shared == Some(at) { self.own_share(bound) } else { (self.constant(0), bound) };
            let most = i64::from(self.kernel.scalars.facts(bound).most);
            counters.push(Counter { first, end, index: self.variable(first, Facts::within(0, most - 1)) });
        }
        counters
    }

    /// The first core takes the first half, rounded up. There are one or two cores, so a shift by `cores - 1` divides.
    fn own_share(&mut self, bound: ScalarId) -> (ScalarId, ScalarId) {
        let scalars = &mut self.kernel.scalars;
        let (core, cores) = (scalars.term(Scalar::Core), scalars.term(Scalar::Cores));
        let others = scalars.by(Subtract, cores, 1);
        let rounded_up = scalars.signed(Add, bound, others);
        let share = scalars.signed(ShiftRightArithmetic, rounded_up, others);
        let first = scalars.signed(Multiply, share, core);
        let next = scalars.signed(Add, first, share);
        let end = scalars.signed(Minimum, next, bound);
        (self.snapshot(first), self.snapshot(end))
    }

    fn pipeline(&mut self, signature: &Signature<'a, 't>, counters: &[Counter]) -> Done {
        let step: Vec<ScalarId> = counters.iter().map(|counter| counter.index.term).collect();
        let (zero, one, mut states, mut fixed) = (self.constant(0), self.constant(1), Vec::new(), Vec::new());
        let is_one_step = step.iter().all(|&index| self.kernel.scalars.as_constant(index).is_some());
        for window in &signature.windows {
            let mut indices = Vec::new();
            // What is worked out for the first step does not hold in the others.
            let first =
                self.nested(|this| this.block_indices(window, &step, &signature.prefetched).map(|it| indices = it))?;
            self.statements.extend(first);
            self.count_the_least_traffic(window, &indices, &step);
            let stays = is_one_step || indices.iter().all(|&index| self.kernel.scalars.as_constant(index).is_some());
            if window.is_an_input() && (stays || window.is_double_buffered) {
                self.start_block(window, &indices, zero)?;
            }
            states.push((!stays).then(|| self.moving(window, &indices)));
            fixed.extend(stays.then_some((window, indices)));
        }
        let (inputs, outputs): (Vec<_>, Vec<_>) = fixed.into_iter().partition(|(window, _)| window.is_an_input());
        inputs.iter().for_each(|(window, _)| self.wait_for_block(window, zero, one));
        if is_one_step {
            self.run_the_body(signature, &step, &states)?;
        } else {
            self.on_behalf_of_the_call("grid".to_owned());
            let (origin, goes_on) = (self.origin, self.variable(one, Facts::BIT));
            let body = self.nested(|this| this.step(signature, counters, &states, goes_on.id))?;
            self.statements.push(Statement::While { head: Vec::new(), condition: goes_on.term, body, origin });
        }
        outputs.iter().try_for_each(|(window, indices)| self.start_block(window, indices, zero))?;
        outputs.iter().for_each(|(window, _)| self.wait_for_block(window, zero, one));
        for (window, state) in signature.windows.iter().zip(&states).filter(|(window, _)| !window.is_an_input()) {
            if let Some(state) = state.as_ref().filter(|_| window.is_double_buffered) {
                let last = self.other_slot(state.slot.term, one);
                self.wait_for_block(window, last, one);
            }
        }
        Ok(())
    }

    fn moving(&mut self, window: &Window, indices: &[ScalarId]) -> Moving {
        let (zero, is_due) = (self.constant(0), self.constant(window.is_an_input() || !window.is_double_buffered));
        Moving {
            indices: indices.iter().map(|&index| self.variable(index, self.kernel.scalars.facts(index))).collect(),
            slot: self.variable(zero, Facts::within(0, window.is_double_buffered.into())),
            is_due: self.variable(is_due, Facts::BIT),
        }
    }

    fn run_the_body(&mut self, signature: &Signature<'a, 't>, step: &[ScalarId], states: &[Option<Moving>]) -> Done {
        let mut arguments: Vec<Value> = step.iter().map(|&index| Value::Scalar(index, ElementType::S32)).collect();
        for argument in &signature.arguments {
            arguments.push(Value::Reference(match *argument {
                Argument::Fixed(ref reference) => reference.clone(),
                Argument::Block(number) => match &states[number] {
                    Some(state) => self.slot(&signature.windows[number], state.slot.term),
                    None => signature.windows[number].buffer.clone(),
                },
            }));
        }
        self.block(signature.body, arguments)?;
        self.flush()
    }

    /// Counts on as an odometer does. Gives the indices of the next step, and whether this is the last, in which case
    /// they stay as they are.
    fn next_step(&mut self, counters: &[Counter]) -> (Vec<ScalarId>, ScalarId) {
        let (mut next, mut carries) = (Vec::new(), self.constant(1));
        for &Counter { first, end, index: Variable { term: index, .. } } in counters.iter().rev() {
            let scalars = &mut self.kernel.scalars;
            let moved = scalars.signed(Add, index, carries);
            carries = scalars.compare(Eq, moved, end);
            next.insert(0, scalars.select(carries, first, moved));
            carries = self.shortened(carries);
        }
        let is_last = self.snapshot(carries);
        for (next, counter) in next.iter_mut().zip(counters) {
            let chosen = self.scalars().select(is_last, counter.index.term, *next);
            *next = self.variable(chosen, self.kernel.scalars.facts(counter.index.term)).term;
        }
        (next, is_last)
    }

    fn step(
        &mut self,
        signature: &Signature<'a, 't>,
        counters: &[Counter],
        states: &[Option<Moving>],
        goes_on: VariableId,
    ) -> Done {
        let (next, is_last) = self.next_step(counters);
        let mut moves = Vec::new();
        for (window, state) in signature.windows.iter().zip(states) {
            let Some(state) = state else { continue };
            let indices = self.block_indices(window, &next, &signature.prefetched)?;
            let mut changes = if window.is_an_input() { self.constant(0) } else { is_last };
            for (&coming, present) in indices.iter().zip(terms(&state.indices)) {
                let differs = self.scalars().compare(Ne, coming, present);
                changes = self.scalars().signed(Or, changes, differs);
            }
            moves.push((window, state, Move { indices, changes: self.snapshot(changes) }));
        }
        moves.iter().try_for_each(|(window, state, coming)| self.start_ahead(window, state, coming))?;
        moves.iter().try_for_each(|(window, state, _)| self.await_block(window, state))?;
        let step: Vec<ScalarId> = counters.iter().map(|counter| counter.index.term).collect();
        self.run_the_body(signature, &step, states)?;
        moves.iter().try_for_each(|(window, state, coming)| self.write_back(window, state, coming))?;

        self.on_behalf_of_the_call("grid".to_owned());
        let mut updates: Vec<(Variable, ScalarId)> = counters.iter().map(|counter| counter.index).zip(next).collect();
        for (window, state, Move { indices, changes }) in moves {
            let stays_due = window.is_double_buffered && !window.is_an_input();
            let is_due = if stays_due { self.scalars().signed(Or, state.is_due.term, changes) } else { changes };
            updates.extend(state.indices.iter().copied().zip(indices));
            updates.extend([(state.slot, self.other_slot(state.slot.term, changes)), (state.is_due, is_due)]);
        }
        updates.retain(|(variable, _)| self.kernel.scalars.as_constant(variable.term).is_none());
        let mut updates: Vec<_> = updates.into_iter().map(|(variable, value)| (variable.id, value)).collect();
        updates.push((goes_on, self.scalars().by(Xor, is_last, 1)));
        self.emit(Effect::Assign(updates));
        Ok(())
    }

    /// Prefetches an input's next block into its other slot.
    fn start_ahead(&mut self, window: &Window, state: &Moving, coming: &Move) -> Done {
        if !window.is_an_input() || !window.is_double_buffered {
            return Ok(());
        }
        let one = self.constant(1);
        let other = self.other_slot(state.slot.term, one);
        self.on_behalf_of_the_call("grid".to_owned());
        self.when(coming.changes, |this| this.start_block(window, &coming.indices, other))
    }

    /// With a single buffer, this is also when the block is started.
    fn await_block(&mut self, window: &Window<'a, 't>, state: &Moving) -> Done {
        if window.is_double_buffered && window.is_an_input() {
            self.wait_for_block(window, state.slot.term, state.is_due.term);
        } else if !window.is_double_buffered && (window.is_an_input() || window.is_revisited) {
            let (mut inward, one) = (window.clone(), self.constant(1));
            inward.direction = Direction::In(0);
            self.when(state.is_due.term, |this| {
                this.start_block(&inward, &terms(&state.indices), state.slot.term)?;
                this.wait_for_block(&inward, state.slot.term, one);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn write_back(&mut self, window: &Window, state: &Moving, coming: &Move) -> Done {
        if window.is_an_input() {
            return Ok(());
        }
        let one = self.constant(1);
        let (awaited, count) = match window.is_double_buffered {
            true => (self.other_slot(state.slot.term, one), state.is_due.term),
            false => (state.slot.term, one),
        };
        self.on_behalf_of_the_call("grid".to_owned());
        self.when(coming.changes, |this| {
            this.start_block(window, &terms(&state.indices), state.slot.term)?;
            this.wait_for_block(window, awaited, count);
            Ok(())
        })
    }
}
