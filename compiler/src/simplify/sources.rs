//! Ties each node to the HLO instruction that it comes from.
//!
//! An instruction of a called computation is a source once for each call, loop or branch through which it is reached,
//! so that the layers of a model stay apart even where they share a computation.

use rustc_hash::FxHashMap;
use tpuc_frontend::ir::{ComputationId, Instruction, InstructionId, Op, WindowDim};
use tpuc_isa::Source;

use super::Lowering;
use crate::graph::SourceId;

#[derive(Default)]
pub struct Sources {
    ids: FxHashMap<(Option<SourceId>, ComputationId, InstructionId), SourceId>,
    caller: Caller,
}

/// The way by which the computation that is being lowered was reached.
#[derive(Clone, Copy, Default)]
struct Caller {
    /// The innermost call, loop or conditional.
    instruction: Option<SourceId>,
    /// The innermost call. JAX names a function's operations relative to it.
    function: Option<SourceId>,
}

impl Lowering<'_> {
    /// Makes an instruction the source of the nodes that follow.
    pub fn enter(&self, computation: ComputationId, id: InstructionId) {
        let Sources { ids, caller } = &mut *self.sources.borrow_mut();
        let source = *ids.entry((caller.instruction, computation, id)).or_insert_with(|| {
            let interface = &mut *self.interface.borrow_mut();
            let instruction = &self.module[computation][id];
            let source_of = |id: Option<SourceId>| id.map(|id| &interface.sources[id]);
            let source = Source {
                hlo_name: instruction.name.clone(),
                hlo_line: instruction.line,
                python: python_line(instruction, source_of(caller.instruction)),
                op_name: whole_op_name(instruction, source_of(caller.function)),
            };
            let source = interface.sources.push(source);
            interface.calls[source] = caller.instruction;
            interface.opcodes[source] = opcode(instruction);
            let calling_visit = caller.instruction.and_then(|caller| interface.visits[caller]);
            interface.visits[source] = interface.census.visit(calling_visit, computation, id);
            source
        });
        self.source.set(source);
    }

    /// Runs `lower` with the instruction that was last entered as the caller of those that it enters.
    pub fn as_caller<T>(&self, instruction: &Instruction, lower: impl FnOnce() -> T) -> T {
        let (outer, own) = (self.sources.borrow().caller, Some(self.source.get()));
        let is_function = matches!(instruction.op, Op::Call { .. } | Op::Fusion { .. });
        self.sources.borrow_mut().caller =
            Caller { instruction: own, function: if is_function { own } else { outer.function } };
        let lowered = lower();
        self.sources.borrow_mut().caller = outer;
        lowered
    }
}

/// A cumulative sum comes as a `reduce-window` whose first window holds one element, and counts as the scan that it is.
fn opcode(instruction: &Instruction) -> &'static str {
    let Op::ReduceWindow { window, .. } = &instruction.op else { return instruction.op.name() };
    let grows = |dim: &WindowDim| dim.size > 1 && dim.padding_low.max(dim.padding_high) == dim.size as i64 - 1;
    if window.iter().any(grows) { "scan" } else { instruction.op.name() }
}

/// Within a library's function, such as `where`, the user's line is that of the call.
fn python_line(instruction: &Instruction, caller: Option<&Source>) -> Option<String> {
    let of_caller = caller.and_then(|caller| caller.python.clone());
    match &instruction.source {
        Some(own) if !own.is_in_library() || of_caller.is_none() => Some(format!("{}:{}", own.file, own.line)),
        _ => of_caller,
    }
}

fn whole_op_name(instruction: &Instruction, function: Option<&Source>) -> Option<String> {
    let prefix = function.and_then(|function| function.op_name.as_ref());
    match (prefix, &instruction.op_name) {
        // XLA's own passes leave names that start from the top.
        (Some(prefix), Some(own)) if prefix.split('/').next() != own.split('/').next() => {
            Some(format!("{prefix}/{own}"))
        }
        (prefix, own) => own.as_ref().or(prefix).cloned(),
    }
}
