//! The invariants of the kernel IR. This file checks those of form:
//!
//! - each statement is in the kind of function that may have it, and loops nest as `step`, `batch`, `index`;
//! - every reference exists and is in a space that suits its use, and every variable belongs to an enclosing loop;
//! - a DMA goes between spaces that the machine connects, and has no more dimensions than a descriptor;
//! - a loop over `index` holds only starts, which differ only in their offsets and counts;
//! - a call passes each parameter at least as many words as it declares, in its space, and runs some steps of the
//!   kernel's grid;
//! - every block that a loop touches has a view, unless it is private;
//! - the views of a reference that a loop writes are at fixed rows, or all at the same row. The scheduler takes rows
//!   that it cannot compare to be apart.
//!
//! `execution` checks the rest, which are about the order of events.

mod execution;
#[cfg(test)]
mod tests;

use cranelift_entity::PrimaryMap;
use tpuc_isa::descriptor;

use super::flattened;
use super::{Action, Address, Call, Dma, Effect, Expr, Kernel, Program, RefId, Reference, Space, Statement, Variable};
use crate::nest::suits_the_scalar_unit;
use crate::plan::{Chunk, KernelLoop, Role};

impl Program {
    pub fn verify(&self) -> Result<(), String> {
        for (id, kernel) in &self.kernels {
            let scope =
                Scope { program: self, references: &kernel.parameters, kernel: Some(kernel), loops: Vec::new() };
            scope.kernel(kernel).map_err(|why| format!("in {id}, {why}"))?;
        }
        let unplaced =
            self.references.iter().find(|&(id, it)| it.space != Space::Flags && self.addresses[id].is_none());
        if let Some((id, _)) = unplaced {
            return Err(format!("in main, {id} has no address"));
        }
        let scope = Scope { program: self, references: &self.references, kernel: None, loops: Vec::new() };
        scope.statements(&self.main).map_err(|why| format!("in main, {why}"))?;
        execution::check(self)
    }
}

fn ensure(holds: bool, why: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(why()) }
}

#[derive(Clone)]
struct Scope<'a> {
    program: &'a Program,
    references: &'a PrimaryMap<RefId, Reference>,
    kernel: Option<&'a Kernel>,
    loops: Vec<Variable>,
}

impl Scope<'_> {
    fn kernel(&self, kernel: &Kernel) -> Result<(), String> {
        let in_step = Scope { loops: vec![Variable::Step], ..self.clone() };
        for (block, view) in kernel.views.iter().filter_map(|(block, view)| Some((block, view.as_ref()?))) {
            let holds_starts = kernel.plan.blocks.get(block).is_some_and(|block| block.role == Role::Starts);
            in_step.address(
                &view.reference.at(view.row.clone()),
                &[if holds_starts { Space::Smem } else { Space::Vmem }],
            )?;
            let dims = kernel.plan.blocks.get(block).map(|block| block.dims.len());
            ensure(dims == Some(view.strides.len()), || {
                format!("the view of {block} needs a stride for each dimension")
            })?;
        }
        self.statements(&kernel.statements)?;
        let views = || kernel.views.values().flatten();
        let written = flattened(&kernel.statements).into_iter().flat_map(|statement| kernel.touched_by(statement).1);
        for view in written.filter(|view| view.row.constant().is_none()) {
            let move_together = views().all(|other| other.reference != view.reference || other.row == view.row);
            ensure(move_together, || format!("two views of {} move apart", view.reference))?;
        }
        Ok(())
    }

    fn statements(&self, statements: &[Statement]) -> Result<(), String> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&self, statement: &Statement) -> Result<(), String> {
        let in_kernel = || self.kernel.ok_or_else(|| "a statement belongs in a kernel".to_owned());
        let in_main = || ensure(self.kernel.is_none(), || "a statement belongs in main".to_owned());
        match statement {
            Statement::Set { result, value, .. } => self.word(*result).and(self.expression(value))?,
            Statement::Start(dma) => self.dma(dma)?,
            Statement::Wait { semaphore, count, .. } => self.semaphore(semaphore).and(self.expression(count))?,
            Statement::Signal { semaphore, .. } => self.semaphore(semaphore)?,
            Statement::Compute(work) => {
                self.compute(work, in_kernel()?)?;
                in_kernel()?.scalars_of(statement).into_iter().try_for_each(|scalar| self.word(scalar))?;
            }
            Statement::Extract { block, result } => {
                ensure(in_kernel()?.views[*block].is_some(), || format!("{block} has no view"))?;
                self.word(*result)?;
            }
            Statement::For { variable, trips, body } => return self.for_loop(*variable, *trips, body, in_kernel()?),
            Statement::Every { period, .. } => {
                let divides = *period > 0 && in_kernel()?.grid.steps().is_multiple_of(*period);
                ensure(divides, || format!("a period of {period} does not divide the grid"))?;
                self.expression(&Expr::STEP)?;
            }
            Statement::If { condition, .. } => in_kernel().and(self.expression(condition))?,
            Statement::Call(call) => in_main().and(self.call(call))?,
            Statement::Remote { actions, .. } => in_main().and(actions.iter().try_for_each(|it| self.action(it)))?,
            Statement::While { condition: word, .. } | Statement::Switch { selector: word, .. } => {
                in_main().and(self.word(*word))?;
            }
        }
        statement.bodies().into_iter().try_for_each(|body| self.statements(body))
    }

    fn for_loop(&self, variable: Variable, trips: usize, body: &[Statement], kernel: &Kernel) -> Result<(), String> {
        let is_nested_well = trips > 0 && self.loops.last().is_none_or(|&outer| outer < variable);
        ensure(is_nested_well, || format!("a loop over {variable:?} is empty or out of place"))?;
        let steps = kernel.grid.steps();
        ensure(variable != Variable::Step || trips == steps, || format!("the grid has {steps} steps, not {trips}"))?;
        if variable == Variable::Index {
            let shape = |dma: &Dma| {
                let strides: Vec<_> =
                    dma.dimensions.iter().map(|it| (it.source_stride, it.destination_stride)).collect();
                (dma.source.reference, dma.destination.reference, strides)
            };
            let shapes: Vec<_> = body.iter().map(|statement| statement.as_start().map(shape)).collect();
            let are_alike = shapes.iter().all(|shape| shape.is_some() && *shape == shapes[0]);
            ensure(are_alike, || "a loop over Index may hold only starts of one shape".to_owned())?;
        }
        Scope { loops: [&self.loops[..], &[variable]].concat(), ..self.clone() }.statements(body)
    }

    fn compute(&self, work: &KernelLoop, kernel: &Kernel) -> Result<(), String> {
        self.expression(&Expr::STEP)?;
        let exists = work.pass >= usize::from(work.has_prologue) && *work.passes().end() < kernel.plan.passes.len();
        ensure(exists, || format!("there is no pass {}", work.pass))?;
        for pass in &kernel.plan.passes[work.passes()] {
            for block in pass.reads().into_iter().chain(pass.writes()) {
                let is_somewhere = kernel.views[block].is_some() || kernel.private.contains(&block);
                ensure(is_somewhere, || format!("{block} has no view"))?;
            }
        }
        Ok(())
    }

    fn dma(&self, dma: &Dma) -> Result<(), String> {
        use Space::{Cmem, Hbm, Smem, Vmem};
        let destinations: &[Space] = match self.address(&dma.source, &[Hbm, Cmem, Vmem, Smem])? {
            Hbm => &[Hbm, Cmem, Vmem, Smem],
            Cmem | Vmem => &[Hbm, Cmem, Vmem],
            Smem | Space::Flags => &[Hbm],
        };
        self.address(&dma.destination, destinations)?;
        self.semaphore(&dma.semaphore)?;
        ensure(dma.dimensions.len() <= descriptor::DIMENSIONS, || "a DMA has too many dimensions".to_owned())?;
        dma.dimensions.iter().try_for_each(|dimension| self.expression(&dimension.count))
    }

    fn action(&self, action: &Action) -> Result<(), String> {
        let (semaphore, expressions) = match action {
            Action::Locate { result } => return self.word(*result),
            Action::Fence { reads, writes } => {
                return reads.iter().chain(writes).try_for_each(|it| self.address(&it.at(0), &[Space::Hbm]).map(drop));
            }
            Action::CallBack { dma, .. } => return self.dma(dma),
            Action::Pallas(effect) => return self.effect(effect),
            Action::Reserve { arrival, .. } => (arrival, Vec::new()),
            Action::Notify { semaphore, core, count } => (semaphore, vec![core, count]),
            Action::Await { semaphore, count, .. } => (semaphore, vec![count]),
            Action::Send { dma, core, arrival } => {
                self.address(&dma.destination, &[Space::Hbm, Space::Vmem]).and(self.dma(dma))?;
                (arrival, vec![core])
            }
        };
        self.semaphore(&semaphore.at(0))?;
        expressions.into_iter().try_for_each(|expression| self.expression(expression))
    }

    /// Its formulas may be of any length, and all else about it is the author's to get right.
    fn effect(&self, effect: &Effect) -> Result<(), String> {
        let unknown = Action::Pallas(effect.clone()).references().into_iter().find(|&it| !self.references.is_valid(it));
        unknown.map_or(Ok(()), |reference| Err(format!("there is no {reference}")))?;
        let Effect::Start(copy) = effect else { return Ok(()) };
        self.dma(&Dma::from(copy).with_expressions(|_| 0.into()))
    }

    fn call(&self, call: &Call) -> Result<(), String> {
        let kernel = self.program.kernels.get(call.kernel).ok_or_else(|| format!("there is no {}", call.kernel))?;
        let (count, Chunk { steps, total }) = (kernel.parameters.len(), &call.chunk);
        let has_the_steps = *total == kernel.grid.steps() && !steps.is_empty() && steps.end <= *total;
        let can_pause = call.chunk.is_whole() || kernel.around_the_grid().is_some();
        ensure(has_the_steps && can_pause, || format!("{} has no steps {steps:?} of {total}", call.kernel))?;
        ensure(call.arguments.len() == count, || format!("{} takes {count} arguments", call.kernel))?;
        for (argument, parameter) in call.arguments.values().zip(kernel.parameters.values()) {
            self.address(argument, &[parameter.space])?;
            let offset = argument.offset.constant().unwrap_or(0) as usize;
            let fits = offset + parameter.all_words() <= self.references[argument.reference].all_words();
            ensure(fits, || format!("{} is too small for {}", argument.reference, call.kernel))?;
        }
        Ok(())
    }

    fn semaphore(&self, address: &Address) -> Result<(), String> {
        self.address(address, &[Space::Flags]).map(drop)
    }

    fn word(&self, reference: RefId) -> Result<(), String> {
        self.address(&reference.at(0), &[Space::Smem]).map(drop)
    }

    fn address(&self, Address { reference, offset }: &Address, spaces: &[Space]) -> Result<Space, String> {
        let space = self.references.get(*reference).ok_or_else(|| format!("there is no {reference}"))?.space;
        ensure(spaces.contains(&space), || format!("{reference} is in {space:?}, where one of {spaces:?} is needed"))?;
        self.expression(offset).map(|()| space)
    }

    fn expression(&self, expression: &Expr) -> Result<(), String> {
        match expression {
            Expr::Constant(_) => Ok(()),
            Expr::Variable(variable) => {
                ensure(self.loops.contains(variable), || format!("{variable:?} is used outside its loop"))
            }
            Expr::Load(address) => self.address(address, &[Space::Smem]).map(drop),
            Expr::Binary(_, operands) => operands.iter().try_for_each(|operand| self.expression(operand)),
            Expr::Formula(formula, operands) => {
                ensure(suits_the_scalar_unit(formula), || format!("the scalar unit cannot compute {formula}"))?;
                operands.iter().try_for_each(|operand| self.expression(operand))
            }
        }
    }
}
