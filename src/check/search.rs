//! Finds the first instruction at which a module goes bad, by bisection.
//!
//! Fused values never reach memory, so they cannot be read from the whole program. Instead the module is cut short,
//! and the values that cross the cut become its results. What lies before the cut compiles much as it did.

use std::collections::{BTreeSet, HashMap};

use tpuc_frontend::ir::{Computation, ComputationId, Instruction, InstructionId, Op, Type};
use tpuc_tensor::ElementType;

use crate::error::Result;
use crate::{EvalOptions, Module, Tensor};

/// The trips of a `while` that are tried one by one. If none is bad, the loop as a whole is blamed.
const MOST_TRIPS: usize = 64;

/// Says whether a module's results on these inputs are bad.
type Probe<'p> = dyn Fn(&Module, &[Tensor]) -> Result<bool> + 'p;

pub struct Culprit {
    pub instruction: Instruction,
    /// Its own line and those of the instructions that depend on it, nearest first.
    pub later_lines: Vec<u32>,
}

/// `result` is the number of a result that is known to be bad.
pub fn first(module: &Module, inputs: &[Tensor], result: usize, is_bad: &Probe<'_>) -> Result<Culprit> {
    first_before(module, inputs, producer(module.ir.entry(), result), is_bad)
}

/// Bisects what `bad` depends on. If the instruction found is a call, a branch or a loop, the search goes on inside it.
fn first_before(module: &Module, inputs: &[Tensor], bad: InstructionId, is_bad: &Probe<'_>) -> Result<Culprit> {
    let entry = module.ir.entry();
    let suspects = suspects(entry, bad);
    let (mut cleared, mut blamed) = (0, suspects.len() - 1);
    while cleared < blamed {
        let middle = (cleared + blamed) / 2;
        let (before, after) = suspects.split_at(middle + 1);
        let used: BTreeSet<InstructionId> = after.iter().flat_map(|&id| entry[id].operands.clone()).collect();
        let crossing: Vec<InstructionId> = before.iter().copied().filter(|id| used.contains(id)).collect();
        if is_bad(&with_results(module, &crossing), inputs)? {
            blamed = middle;
        } else {
            cleared = middle + 1;
        }
    }
    let instruction = &entry[suspects[blamed]];
    let mut culprit = match bad_call(module, inputs, instruction, is_bad)? {
        Some((callee, arguments)) => first_before(&callee, &arguments, callee.ir.entry().root, is_bad)?,
        None => Culprit { instruction: instruction.clone(), later_lines: Vec::new() },
    };
    culprit.later_lines.extend(tainted(entry, &suspects[blamed..]).into_iter().map(|id| entry[id].line));
    Ok(culprit)
}

/// The first of some instructions, which are in order, and those of the rest that depend on it.
fn tainted(computation: &Computation, instructions: &[InstructionId]) -> BTreeSet<InstructionId> {
    let mut tainted = BTreeSet::from([instructions[0]]);
    for &id in instructions {
        if computation[id].operands.iter().any(|operand| tainted.contains(operand)) {
            tainted.insert(id);
        }
    }
    tainted
}

/// The instruction that gives a result, seen through tuples.
fn producer(computation: &Computation, mut result: usize) -> InstructionId {
    let mut id = computation.root;
    while computation[id].op == Op::Tuple {
        for &operand in &computation[id].operands {
            id = operand;
            match result.checked_sub(computation[operand].ty.array_count()) {
                Some(rest) => result = rest,
                None => break,
            }
        }
    }
    id
}

/// The roots, and all that they depend on.
fn ancestors(computation: &Computation, roots: &[InstructionId]) -> BTreeSet<InstructionId> {
    let (mut found, mut pending) = (BTreeSet::new(), roots.to_vec());
    while let Some(id) = pending.pop() {
        if found.insert(id) {
            pending.extend(&computation[id].operands);
        }
    }
    found
}

/// What `bad` depends on, in order, and last `bad` itself. Constants and their broadcasts are left out: a NaN among
/// them is a filler, and harmless until something selects it.
fn suspects(computation: &Computation, bad: InstructionId) -> Vec<InstructionId> {
    let mut suspects = BTreeSet::new();
    for id in ancestors(computation, &[bad]) {
        let is_filler = match computation[id].op {
            Op::Constant(_) => true,
            Op::Broadcast { .. } | Op::Reshape | Op::Convert => !suspects.contains(&computation[id].operands[0]),
            _ => false,
        };
        if id == bad || !is_filler {
            suspects.insert(id);
        }
    }
    suspects.into_iter().collect()
}

/// The module with the same parameters, and these instructions as its results.
fn with_results(module: &Module, results: &[InstructionId]) -> Module {
    let entry = module.ir.entry();
    let mut part = entry.clone();
    part.instructions.clear();
    let mut renamed = HashMap::new();
    let mut root = entry[entry.root].clone();
    (root.name, root.op, root.operands) = ("checked.results".to_owned(), Op::Tuple, results.to_vec());
    root.ty = Type::Tuple(results.iter().map(|&id| entry[id].ty.clone()).collect());
    let mut push = |mut instruction: Instruction, renamed: &HashMap<_, _>| {
        instruction.operands.iter_mut().for_each(|operand| *operand = renamed[operand]);
        part.instructions.push(instruction)
    };
    for id in ancestors(entry, &[results, &entry.parameters].concat()) {
        renamed.insert(id, push(entry[id].clone(), &renamed));
    }
    part.root = push(root, &renamed);
    part.parameters.iter_mut().for_each(|parameter| *parameter = renamed[parameter]);
    let mut module = with_entry(module, module.ir.entry);
    module.ir.computations[module.ir.entry] = part;
    module
}

fn with_entry(module: &Module, entry: ComputationId) -> Module {
    let mut ir = module.ir.clone();
    ir.entry = entry;
    ir.aliases.clear();
    module.with_ir(ir)
}

/// A computation that `instruction` runs, with its arguments, if that is bad even on its own.
fn bad_call(
    module: &Module,
    inputs: &[Tensor],
    instruction: &Instruction,
    is_bad: &Probe<'_>,
) -> Result<Option<(Module, Vec<Tensor>)>> {
    let evaluate = |module: &Module, inputs: &[Tensor]| module.evaluate(inputs, &EvalOptions::default());
    let values = |operands: &[InstructionId]| evaluate(&with_results(module, operands), inputs);
    let (callee, operands) = match instruction.op {
        Op::Call { callee } | Op::Fusion { callee } => (callee, &instruction.operands[..]),
        Op::Conditional { ref branches } => {
            let selector = &values(&instruction.operands[..1])?[0].0;
            let chosen = selector.bits_at(0) as usize;
            let is_pred = selector.shape().element == ElementType::Pred;
            // The branch for true is the first, and an index out of range takes the last.
            let branch = if is_pred { 1 - chosen } else { chosen.min(branches.len() - 1) };
            (branches[branch], &instruction.operands[1 + branch..][..1])
        }
        Op::While { condition, body } => {
            let (condition, body) = (with_entry(module, condition), with_entry(module, body));
            let mut state = values(&instruction.operands)?;
            for _ in 0..MOST_TRIPS {
                if evaluate(&condition, &state)?[0].0.bits_at(0) == 0 {
                    break;
                } else if is_bad(&body, &state)? {
                    return Ok(Some((body, state)));
                }
                state = evaluate(&body, &state)?;
            }
            return Ok(None);
        }
        _ => return Ok(None),
    };
    let (callee, arguments) = (with_entry(module, callee), values(operands)?);
    Ok(is_bad(&callee, &arguments)?.then_some((callee, arguments)))
}
