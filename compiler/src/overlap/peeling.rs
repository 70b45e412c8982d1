//! Peels each kernel's prologue and epilogue off into its callers.
//!
//! Afterwards a kernel expects its first loads to have been started, and leaves its last stores in flight. In main
//! they can move past other calls. A kernel of one step is left with no DMAs of its own, but for those of its gathers
//! and those that depend on indices.

use cranelift_entity::SecondaryMap;

use super::footprint::Footprints;
use super::predictable::Predictable;
use crate::kernel::{Call, Kernel, KernelId, Program, Statement, flattened, rewrite_lists};

#[derive(Clone, Default)]
struct Peeled {
    prologue: Vec<Statement>,
    epilogue: Vec<Statement>,
}

pub fn peel(program: &mut Program) {
    let (predictable, footprints) = (Predictable::of(program), Footprints::of(program));
    let mut calls: SecondaryMap<KernelId, Vec<&Call>> = SecondaryMap::new();
    for call in flattened(&program.main).into_iter().filter_map(Statement::as_call) {
        calls[call.kernel].push(call);
    }
    let can_leave = |statement: &Statement, call: &Call| {
        if let Statement::Wait { semaphore, .. } = statement {
            let routes = footprints.routes(call.arguments[semaphore.reference].reference);
            return !routes.iter().any(|&(_, destination)| predictable.is_index_array(destination));
        }
        statement.as_start().is_some_and(|dma| predictable.allows_moving(&call.dma_outside(dma)))
    };
    let mut peeled: SecondaryMap<KernelId, Peeled> = SecondaryMap::new();
    for (id, kernel) in &mut program.kernels {
        peeled[id] = peel_kernel(kernel, |statement| calls[id].iter().all(|call| can_leave(statement, call)));
    }
    rewrite_lists(&mut program.main, &mut |statements| {
        let mut rewritten = Vec::new();
        for statement in statements {
            let Statement::Call(call) = &statement else {
                rewritten.push(statement);
                continue;
            };
            let Peeled { prologue, epilogue } = &peeled[call.kernel];
            let epilogue = epilogue.iter().filter(|_| call.chunk.is_last());
            let epilogue: Vec<Statement> = epilogue.map(|wait| outside(wait, call)).collect();
            rewritten.extend(prologue.iter().filter(|_| call.chunk.is_first()).map(|start| outside(start, call)));
            rewritten.push(statement);
            rewritten.extend(epilogue);
        }
        rewritten
    });
}

fn peel_kernel(kernel: &mut Kernel, can_leave: impl Fn(&Statement) -> bool) -> Peeled {
    let mut statements = std::mem::take(&mut kernel.statements);
    let waits = statements.iter().rev().take_while(|statement| matches!(statement, Statement::Wait { .. })).count();
    let last = statements.split_off(statements.len() - waits);
    let middle = statements.split_off(statements.iter().map_while(Statement::as_start).count());
    let (prologue, first): (Vec<_>, Vec<_>) = statements.into_iter().partition(&can_leave);
    let (epilogue, last): (Vec<_>, Vec<_>) = last.into_iter().partition(&can_leave);
    kernel.statements = [first, middle, last].concat();
    Peeled { prologue, epilogue }
}

/// A kernel's start or wait, as main would write it.
fn outside(statement: &Statement, call: &Call) -> Statement {
    if let Statement::Wait { semaphore, count, what } = statement {
        let (semaphore, count) = (call.outside(semaphore), call.expression_outside(count));
        return Statement::Wait { semaphore, count, what: what.clone() };
    }
    statement.as_start().map_or_else(|| statement.clone(), |dma| Statement::Start(call.dma_outside(dma)))
}
