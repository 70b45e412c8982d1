//! Ways to go through statements, and to rewrite their parts.

use cranelift_entity::{EntityRef, SecondaryMap};

use super::{Action, Address, Call, Dma, Edge, Expr, Kernel, KernelId, Program, RefId, Statement, Variable, View};
use crate::plan::{BlockId, Pass, Source};

impl Statement {
    /// The lists of statements directly inside it.
    pub fn bodies(&self) -> Vec<&Vec<Statement>> {
        use Statement::*;
        match self {
            Set { .. } | Start(_) | Wait { .. } | Signal { .. } | Compute(_) | Extract { .. } | Call(_) => Vec::new(),
            Remote { .. } => Vec::new(),
            For { body, .. } | Every { body, .. } | If { body, .. } => vec![body],
            While { head, body, .. } => vec![head, body],
            Switch { branches, .. } => branches.iter().collect(),
        }
    }

    pub fn bodies_mut(&mut self) -> Vec<&mut Vec<Statement>> {
        use Statement::*;
        match self {
            Set { .. } | Start(_) | Wait { .. } | Signal { .. } | Compute(_) | Extract { .. } | Call(_) => Vec::new(),
            Remote { .. } => Vec::new(),
            For { body, .. } | Every { body, .. } | If { body, .. } => vec![body],
            While { head, body, .. } => vec![head, body],
            Switch { branches, .. } => branches.iter_mut().collect(),
        }
    }

    /// The references that it names itself, and not through its bodies or the views of its blocks.
    pub fn references(&self) -> Vec<RefId> {
        match self {
            Statement::Set { result, value, .. } => [vec![*result], value.loads()].concat(),
            Statement::Start(dma) => dma.references(),
            Statement::Remote { actions, .. } => actions.iter().flat_map(Action::references).collect(),
            Statement::Wait { semaphore, count, .. } => [semaphore.references(), count.loads()].concat(),
            Statement::Signal { semaphore, .. } => semaphore.references(),
            Statement::Extract { result, .. } => vec![*result],
            Statement::If { condition, .. } => condition.loads(),
            Statement::Call(call) => call.arguments.values().flat_map(Address::references).collect(),
            Statement::While { condition: word, .. } | Statement::Switch { selector: word, .. } => vec![*word],
            Statement::Compute(_) | Statement::For { .. } | Statement::Every { .. } => Vec::new(),
        }
    }

    /// The one of those that it writes. A wait writes its semaphore, but starts only add to theirs, in any order.
    pub fn written(&self) -> Option<RefId> {
        use Statement::*;
        match self {
            Set { result, .. } | Extract { result, .. } => Some(*result),
            Start(dma) => Some(dma.destination.reference),
            Wait { semaphore, .. } => Some(semaphore.reference),
            Signal { .. } | Compute(_) | Call(_) | Remote { .. } => None,
            For { .. } | Every { .. } | If { .. } | While { .. } | Switch { .. } => None,
        }
    }

    pub fn actions(&self) -> &[Action] {
        if let Statement::Remote { actions, .. } = self { actions } else { &[] }
    }

    pub fn as_call(&self) -> Option<&Call> {
        if let Statement::Call(call) = self { Some(call) } else { None }
    }

    pub fn as_start(&self) -> Option<&Dma> {
        if let Statement::Start(dma) = self { Some(dma) } else { None }
    }
}

/// Some statements and all that is inside them, in the order of the text.
pub fn flattened(statements: &[Statement]) -> Vec<&Statement> {
    let mut all = Vec::new();
    for statement in statements {
        all.push(statement);
        for body in statement.bodies() {
            all.extend(flattened(body));
        }
    }
    all
}

/// Rewrites a list of statements and every list inside it, the inner ones first.
pub fn rewrite_lists(statements: &mut Vec<Statement>, rewrite: &mut impl FnMut(Vec<Statement>) -> Vec<Statement>) {
    for body in statements.iter_mut().flat_map(Statement::bodies_mut) {
        rewrite_lists(body, rewrite);
    }
    *statements = rewrite(std::mem::take(statements));
}

impl Address {
    pub fn references(&self) -> Vec<RefId> {
        [vec![self.reference], self.offset.loads()].concat()
    }

    pub fn plus(&self, words: impl Into<Expr>) -> Address {
        self.reference.at(self.offset.clone() + words)
    }
}

impl Dma {
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let offsets = [&self.source, &self.destination, &self.semaphore].map(|address| &address.offset);
        offsets.into_iter().chain(self.dimensions.iter().map(|dimension| &dimension.count))
    }

    pub fn references(&self) -> Vec<RefId> {
        [vec![self.source.reference, self.destination.reference, self.semaphore.reference], self.loads()].concat()
    }

    /// The words of SMEM that its offsets and counts depend on.
    pub fn loads(&self) -> Vec<RefId> {
        self.expressions().flat_map(Expr::loads).collect()
    }

    pub fn with_expressions(&self, change: impl Fn(&Expr) -> Expr) -> Dma {
        let mut dma = self.clone();
        for address in [&mut dma.source, &mut dma.destination, &mut dma.semaphore] {
            address.offset = change(&address.offset);
        }
        for dimension in &mut dma.dimensions {
            dimension.count = change(&dimension.count);
        }
        dma
    }

    pub fn at_step(&self, step: &Expr) -> Dma {
        self.with_expressions(|expression| expression.at_step(step))
    }
}

impl Call {
    /// An address of the kernel, as main would write it.
    pub fn outside(&self, address: &Address) -> Address {
        self.arguments[address.reference].plus(self.expression_outside(&address.offset))
    }

    pub fn expression_outside(&self, expression: &Expr) -> Expr {
        expression.replaced(&|part| {
            if let Expr::Load(address) = part { Some(Expr::load(self.outside(address))) } else { None }
        })
    }

    pub fn dma_outside(&self, dma: &Dma) -> Dma {
        Dma {
            source: self.outside(&dma.source),
            destination: self.outside(&dma.destination),
            semaphore: self.outside(&dma.semaphore),
            ..dma.with_expressions(|expression| self.expression_outside(expression))
        }
    }
}

/// Statements that run in one step of each period.
pub fn every(period: usize, edge: Edge, body: Vec<Statement>) -> Vec<Statement> {
    if period == 1 { body } else { vec![Statement::Every { period, edge, body }] }
}

impl Kernel {
    /// The statements ahead of the loop over the grid, that loop's body, and the statements behind it.
    pub fn around_the_grid(&self) -> Option<[&[Statement]; 3]> {
        self.statements.iter().enumerate().find_map(|(at, statement)| {
            let Statement::For { variable: Variable::Step, body, .. } = statement else { return None };
            Some([&self.statements[..at], body, &self.statements[at + 1..]])
        })
    }

    /// The views that a statement's vector work reads, and those that it writes.
    pub fn touched_by(&self, statement: &Statement) -> (Vec<&View>, Vec<&View>) {
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        if let Statement::Extract { block, .. } = statement {
            reads.push(*block);
        }
        if let Statement::Compute(work) = statement {
            for pass in &self.plan.passes[work.passes()] {
                reads.extend(pass.reads());
                writes.extend(pass.writes());
            }
        }
        let views = |blocks: Vec<BlockId>| blocks.into_iter().filter_map(|block| self.views[block].as_ref()).collect();
        (views(reads), views(writes))
    }

    /// The scalar operands that a statement's vector work reads.
    pub fn scalars_of(&self, statement: &Statement) -> Vec<RefId> {
        let Statement::Compute(work) = statement else { return Vec::new() };
        let mut scalars = Vec::new();
        for work in self.plan.passes[work.passes()].iter().flat_map(Pass::works) {
            let Some((_, inputs)) = work.application() else { continue };
            for input in inputs {
                if let Source::Scalar(operand) = input {
                    scalars.push(RefId::new(operand.index()));
                }
            }
        }
        scalars
    }

    /// What its statements do with each parameter.
    pub fn usage(&self) -> SecondaryMap<RefId, Usage> {
        let mut usage: SecondaryMap<RefId, Usage> = SecondaryMap::new();
        for statement in flattened(&self.statements) {
            let (reads, writes) = self.touched_by(statement);
            let viewed = reads.iter().chain(&writes).flat_map(|view| [vec![view.reference], view.row.loads()].concat());
            for parameter in viewed.chain(statement.references()).chain(self.scalars_of(statement)) {
                usage[parameter] = usage[parameter].max(Usage::Read);
            }
            for parameter in writes.iter().map(|view| view.reference).chain(statement.written()) {
                usage[parameter] = Usage::Written;
            }
        }
        usage
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    #[default]
    Unused,
    Read,
    /// And perhaps read too.
    Written,
}

impl Program {
    /// In the order of the text.
    pub fn calls(&self) -> Vec<&Call> {
        flattened(&self.main).into_iter().filter_map(Statement::as_call).collect()
    }

    /// The others are numbered again, in the order of their first calls.
    pub fn remove_uncalled_kernels(&mut self) {
        let mut old = std::mem::take(&mut self.kernels);
        let mut renamed: SecondaryMap<KernelId, Option<KernelId>> = SecondaryMap::new();
        for kernel in self.calls().iter().map(|call| call.kernel).collect::<Vec<_>>() {
            renamed[kernel].get_or_insert_with(|| self.kernels.push(std::mem::take(&mut old[kernel])));
        }
        rewrite_lists(&mut self.main, &mut |mut statements| {
            for statement in &mut statements {
                if let Statement::Call(call) = statement {
                    call.kernel = renamed[call.kernel].unwrap_or(call.kernel);
                }
            }
            statements
        });
    }
}
