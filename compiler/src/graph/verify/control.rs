//! The invariants of loops and conditionals.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tpuc_tensor::ElementType::{self, Pred, S32};

use super::{Checked, alike, same_dims, same_type};
use crate::graph::{Graph, Head, LoopId, Node, Op, Value};

/// The loops on whose carried values something depends.
type Loops = SmallVec<[LoopId; 2]>;

pub fn is_control(head: &Head) -> bool {
    matches!(head.op, Op::While { .. } | Op::Conditional { .. })
}

fn scalar(what: &str, head: &Head, ty: ElementType) -> Checked {
    same_type(what, head.ty, ty)?;
    same_dims(what, &head.dims, &[])
}

pub fn verify_while(operands: &[&Head]) -> Checked {
    require!(operands.len() % 2 == 1, "it needs a condition, and a next value for each initial one");
    let carried = operands.len() / 2;
    let (initial, condition, next) = (&operands[..carried], operands[carried], &operands[carried + 1..]);
    scalar("the condition", condition, Pred)?;
    for (initial, next) in initial.iter().zip(next) {
        alike("a next value", next, initial)?;
    }
    Ok(())
}

pub fn verify_conditional(branches: usize, operands: &[&Head]) -> Checked {
    let [selector, results @ ..] = operands else { return Err("it has no selector".to_owned()) };
    scalar("the selector", selector, S32)?;
    require!(branches > 0 && results.len() % branches == 0, "its branches must give equally many results");
    let per_branch = results.len() / branches;
    for (position, result) in results.iter().enumerate() {
        alike("a later branch's result", result, results[position % per_branch])?;
    }
    Ok(())
}

fn initial_values(the_loop: &Node) -> &[Value] {
    &the_loop.inputs[..the_loop.inputs.len() / 2]
}

impl Graph {
    pub(super) fn verify_pick(&self, pick: &Node, index: usize) -> Checked {
        let control = &self[pick.inputs[0]];
        require!(is_control(control), "its operand is neither a loop nor a conditional");
        let results = if let Op::Conditional { branches } = control.op {
            let per_branch = (control.inputs.len() - 1) / branches;
            &control.inputs[1..=per_branch]
        } else {
            initial_values(control)
        };
        require!(index < results.len(), "its operand has only {} results", results.len());
        alike("the result", pick, &self[results[index]])
    }

    /// What relates a loop to its carried values, which come before it. Each node is known to be sound by itself.
    pub(super) fn verify_loops(&self) -> Checked {
        let mut loops: FxHashMap<LoopId, &Node> = FxHashMap::default();
        for (value, node) in &self.nodes {
            if let Op::While { id, .. } = node.op {
                require!(loops.insert(id, node).is_none(), "{}", self.blame(value, "another loop has the same name"));
            }
        }
        for (value, node) in &self.nodes {
            if let Op::Carried(id, index) = node.op {
                self.verify_carried(node, loops.get(&id).copied(), index).map_err(|cause| self.blame(value, &cause))?;
            }
        }
        self.verify_scopes()
    }

    fn verify_carried(&self, carried: &Head, the_loop: Option<&Node>, index: usize) -> Checked {
        let initial = initial_values(the_loop.ok_or("its loop is not in the graph")?);
        require!(index < initial.len(), "its loop carries only {} values", initial.len());
        alike("the carried value", carried, &self[initial[index]])
    }

    fn verify_scopes(&self) -> Checked {
        let mut inside: SecondaryMap<Value, Loops> = SecondaryMap::new();
        for (value, node) in &self.nodes {
            let mut loops: Loops = node.inputs.iter().flat_map(|&input| inside[input].clone()).collect();
            loops.sort_unstable();
            loops.dedup();
            if let Op::Carried(id, _) = node.op {
                loops.push(id);
            }
            if let Op::While { id, .. } = node.op {
                let is_circular = initial_values(node).iter().any(|&initial| inside[initial].contains(&id));
                require!(!is_circular, "{}", self.blame(value, "an initial value depends on a carried one"));
                loops.retain(|other| *other != id);
            }
            inside[value] = loops;
        }
        for &(port, value) in &self.results {
            require!(inside[value].is_empty(), "result {port} reads a carried value outside {}", inside[value][0]);
        }
        Ok(())
    }
}
