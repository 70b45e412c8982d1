//! Double buffering: software pipelining of a kernel's loop over its grid.
//!
//! A buffer that changes from step to step has two slots, and takes turns with them. While a step works on one, the
//! other is on its way in for the next turn, or on its way out from the last. The first loads become the kernel's
//! prologue, and the waits for the last stores its epilogue.
//!
//! A wait proves something only if it counts every DMA on its flag, so the semaphore has a flag for each slot.

use tpuc_isa::LANES;

use crate::kernel::{
    Address, Dma, Edge, Expr, Kernel, Operator, RefId, Space, Statement, Variable, every, flattened, rewrite_lists,
};

/// Some DMAs on one semaphore and the wait for them, which run once in each period.
struct Transfer {
    period: usize,
    /// For a window that is kept, the step from which it no longer moves. Its turns have their own slots already.
    end: Option<usize>,
    dmas: Vec<Dma>,
    semaphore: Address,
    what: String,
}

enum Item {
    Transfer(Transfer),
    Other(Statement),
}

/// The parts of the pipelined kernel, as they grow.
#[derive(Default)]
struct Pipeline {
    prologue: Vec<Statement>,
    /// The starts for the next turn, which go first in a step.
    ahead: Vec<Statement>,
    step: Vec<Statement>,
    epilogue: Vec<Statement>,
    /// The buffers that take turns, each with the offset of the slot that a step uses.
    slots: Vec<(RefId, Expr)>,
}

pub fn double_buffer(kernel: &mut Kernel) {
    let Some(Statement::For { variable: Variable::Step, trips: steps, body }) = kernel.statements.first_mut() else {
        return;
    };
    let steps = *steps;
    let mut pipeline = Pipeline::default();
    for item in items(std::mem::take(body)) {
        match item {
            Item::Other(statement) => pipeline.add_other(statement),
            Item::Transfer(transfer) => pipeline.add(transfer, kernel, steps),
        }
    }
    let Pipeline { prologue, ahead, step, epilogue, .. } = pipeline;
    let grid = Statement::For { variable: Variable::Step, trips: steps, body: [ahead, step].concat() };
    let rest = kernel.statements.split_off(1);
    kernel.statements = [prologue, vec![grid], rest, epilogue].concat();
}

/// Finds the transfers in a step.
fn items(statements: Vec<Statement>) -> Vec<Item> {
    let mut items = Vec::new();
    let mut rest = &statements[..];
    while let Some(first) = rest.first() {
        let (transfer, length) = match Transfer::at_head_of(rest) {
            Some(transfer) => {
                let length = transfer.dmas.len() + 1;
                (Some(transfer), length)
            }
            None => (Transfer::within(first), 1),
        };
        items.push(transfer.map_or_else(|| Item::Other(first.clone()), Item::Transfer));
        rest = &rest[length..];
    }
    items
}

impl Transfer {
    fn at_head_of(statements: &[Statement]) -> Option<Transfer> {
        let dmas: Vec<Dma> = statements.iter().map_while(Statement::as_start).cloned().collect();
        let Statement::Wait { semaphore, what, .. } = statements.get(dmas.len())? else { return None };
        (!dmas.is_empty()).then(|| Transfer {
            period: 1,
            end: None,
            dmas,
            semaphore: semaphore.clone(),
            what: what.clone(),
        })
    }

    /// One that runs only in some steps.
    fn within(statement: &Statement) -> Option<Transfer> {
        let whole = |body: &[Statement]| match body {
            [only] => Transfer::within(only),
            _ => Transfer::at_head_of(body).filter(|transfer| transfer.dmas.len() + 1 == body.len()),
        };
        if let Statement::Every { period, body, .. } = statement {
            return Some(Transfer { period: *period, ..whole(body)? });
        }
        let Statement::If { condition: Expr::Binary(Operator::Less, sides), body } = statement else { return None };
        let end = sides[1].constant().filter(|_| sides[0] == Expr::STEP)?;
        Some(Transfer { end: Some(end as usize), ..whole(body)? })
    }

    fn starts_at(&self, step: &Expr) -> Vec<Statement> {
        self.dmas.iter().map(|dma| Statement::Start(dma.at_step(step))).collect()
    }

    /// `times` is 1, or 0 where there is nothing to wait for yet.
    fn wait_at(&self, step: &Expr, times: Expr) -> Statement {
        let semaphore = self.semaphore.reference.at(self.semaphore.offset.at_step(step));
        Statement::Wait { semaphore, count: times * self.dmas.len(), what: self.what.clone() }
    }

    /// The kernel's own side of each DMA.
    fn buffers(&mut self, is_load: bool) -> impl Iterator<Item = &mut Address> {
        self.dmas.iter_mut().map(move |dma| if is_load { &mut dma.destination } else { &mut dma.source })
    }
}

impl Pipeline {
    fn add(&mut self, mut transfer: Transfer, kernel: &mut Kernel, steps: usize) {
        let destination = transfer.dmas[0].destination.reference;
        let is_viewed = kernel.views.values().flatten().any(|view| view.reference == destination);
        let is_load = is_viewed || kernel.parameters[destination].space == Space::Smem;
        let turns = steps / transfer.period;
        if turns > 1 {
            self.take_turns(&mut transfer, is_load, kernel);
        }
        if is_load {
            self.add_load(&transfer, steps);
        } else {
            self.add_store(&transfer, turns, kernel);
        }
    }

    /// The first turn's loads start in the prologue, and each later turn's in the last step of the turn before.
    fn add_load(&mut self, transfer: &Transfer, steps: usize) {
        self.prologue.extend(transfer.starts_at(&0.into()));
        if transfer.period < steps {
            let condition = Expr::STEP.less_than(transfer.end.unwrap_or(steps) - 1);
            let next = Statement::If { condition, body: transfer.starts_at(&(Expr::STEP + 1)) };
            self.ahead.extend(every(transfer.period, Edge::Last, vec![next]));
        }
        let times = transfer.end.map_or(1.into(), |end| Expr::STEP.less_than(end));
        self.step.extend(every(transfer.period, Edge::First, vec![transfer.wait_at(&Expr::STEP, times)]));
    }

    /// A turn's stores are waited for when their slot is next needed, or else in the epilogue.
    fn add_store(&mut self, transfer: &Transfer, turns: usize, kernel: &Kernel) {
        let period = transfer.period;
        if turns > 2 {
            // From the third turn on, the slot must have left before it is filled again.
            let is_reused = (Expr::STEP / (2 * period)).min(1);
            let wait = every(period, Edge::First, vec![transfer.wait_at(&Expr::STEP, is_reused)]);
            let sources: Vec<RefId> = transfer.dmas.iter().map(|dma| dma.source.reference).collect();
            let first_use = self.step.iter().position(|statement| computes_on(statement, &sources, kernel));
            let position = first_use.unwrap_or(self.step.len());
            self.step.splice(position..position, wait);
        }
        match self.end_of_gathers().filter(|_| period == 1 && turns > 1) {
            Some(position) => {
                let body = transfer.starts_at(&(Expr::STEP - 1));
                self.step.insert(position, Statement::If { condition: Expr::from(0).less_than(Expr::STEP), body });
                self.epilogue.splice(..0, transfer.starts_at(&(turns - 1).into()));
            }
            None => self.step.extend(every(period, Edge::Last, transfer.starts_at(&Expr::STEP))),
        }
        for turn in turns.saturating_sub(2)..turns {
            self.epilogue.push(transfer.wait_at(&(turn * period).into(), 1.into()));
        }
    }

    /// Just behind the starts of a step's last gather ahead of its vector work. The DMA engine has nothing else to do once
    /// those are through, so that is where the stores of the step before start.
    fn end_of_gathers(&self) -> Option<usize> {
        let computes =
            |statement| flattened(std::slice::from_ref(statement)).iter().any(|it| matches!(it, Statement::Compute(_)));
        let gathers = |statement: &Statement| matches!(statement, Statement::For { variable: Variable::Batch, .. });
        Some(self.step[..self.step.iter().position(computes)?].iter().rposition(gathers)? + 1)
    }

    /// Makes the transfer, and the views of its buffers, go to the other slot in each turn.
    fn take_turns(&mut self, transfer: &mut Transfer, is_load: bool, kernel: &mut Kernel) {
        let slot = Expr::STEP / transfer.period % 2;
        transfer.semaphore = transfer.semaphore.plus(slot.clone());
        for dma in &mut transfer.dmas {
            dma.semaphore = transfer.semaphore.clone();
        }
        if transfer.end.is_some() {
            return;
        }
        let mut buffers = Vec::new();
        for address in transfer.buffers(is_load) {
            let offset = slot.clone() * kernel.parameters[address.reference].words;
            *address = address.plus(offset.clone());
            buffers.push(address.reference);
            self.slots.push((address.reference, offset));
        }
        for view in kernel.views.values_mut().flatten().filter(|view| buffers.contains(&view.reference)) {
            view.row = view.row.clone() + slot.clone() * (kernel.parameters[view.reference].words / LANES);
        }
    }

    /// A gather reads its starts from the slot of this turn.
    fn add_other(&mut self, statement: Statement) {
        let in_slot = |part: &Expr| {
            let Expr::Load(address) = part else { return None };
            let (_, offset) = self.slots.iter().find(|(buffer, _)| *buffer == address.reference)?;
            Some(Expr::load(address.plus(offset.clone())))
        };
        let mut statements = vec![statement];
        rewrite_lists(&mut statements, &mut |mut list| {
            for statement in &mut list {
                if let Statement::Start(dma) = statement {
                    *dma = dma.with_expressions(|expression| expression.replaced(&in_slot));
                }
            }
            list
        });
        self.step.extend(statements);
    }
}

fn computes_on(statement: &Statement, references: &[RefId], kernel: &Kernel) -> bool {
    flattened(std::slice::from_ref(statement)).into_iter().any(|inner| {
        let (reads, writes) = kernel.touched_by(inner);
        reads.iter().chain(&writes).any(|view| references.contains(&view.reference))
    })
}
