//! What rewriting gives: a core graph in which every value has a storage.
//!
//! Invariants, beside those of the graph:
//! - a value is inlined only if its operation can be done at any one point of a user's nest;
//! - what a gather, an update, a contraction, a loop or a conditional reads from memory is not inlined. A contraction
//!   may read through an inlined gather;
//! - only contractions, and what is made of them element by element, are recomputed.

use std::fmt;
use std::ops::Range;

use cranelift_entity::SecondaryMap;
use itertools::Itertools;

use crate::graph::{Graph, Op, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Storage {
    /// Computed in the nest of each user: fusion, and rematerialization if there are several.
    #[default]
    Inlined,
    /// In a buffer, from which its users load it.
    Stored,
    /// Stored once for each group of nearby users, just ahead of them, so that no copy need leave VMEM.
    Recomputed,
}

#[derive(Default)]
pub struct Rewritten {
    pub graph: Graph,
    pub storage: SecondaryMap<Value, Storage>,
    /// The rule that made each node which is not the input's.
    pub rules: SecondaryMap<Value, Option<&'static str>>,
}

/// Whether an operation can be done at any one point of a user's nest.
pub fn can_be_inlined(op: &Op) -> bool {
    match op {
        Op::Splat(_) | Op::Iota(_) | Op::Undefined | Op::Elementwise(_) | Op::View(_) => true,
        Op::Gather(placement) => !placement.is_scattered(),
        Op::Parameter(_)
        | Op::Words(_)
        | Op::Table(_)
        | Op::Update(_)
        | Op::Indices { .. }
        | Op::Reduce { .. }
        | Op::Contract { .. }
        | Op::Scatter(_)
        | Op::PerDevice(_)
        | Op::Collective(_)
        | Op::Network { .. }
        | Op::Carried(..)
        | Op::While { .. }
        | Op::Conditional { .. }
        | Op::Pick(_) => false,
    }
}

/// Which of an operation's `count` operands it reads from memory, and cannot compute for itself.
pub fn operands_in_memory(op: &Op, count: usize) -> Range<usize> {
    match op {
        Op::Gather(_) | Op::Contract { .. } | Op::Pick(_) => 0..count,
        Op::Update(_) => 2..count,
        Op::Scatter(_) => 1..2,
        Op::While { .. } => count / 2..count / 2 + 1,
        Op::Conditional { .. } => 0..1,
        Op::Collective(collective) if !collective.reads(1) => 1..count,
        Op::Collective(_)
        | Op::PerDevice(_)
        | Op::Parameter(_)
        | Op::Words(_)
        | Op::Table(_)
        | Op::Splat(_)
        | Op::Iota(_)
        | Op::Undefined
        | Op::Elementwise(_)
        | Op::View(_)
        | Op::Indices { .. }
        | Op::Reduce { .. }
        | Op::Network { .. }
        | Op::Carried(..) => 0..0,
    }
}

/// Whether `user` can read `operand` from memory although that is inlined: it is a window that moves at run time.
pub fn is_window_for(user: &Op, operand: &Op) -> bool {
    matches!((user, operand), (Op::Contract { .. }, Op::Gather(_)))
}

impl Rewritten {
    pub fn is_stored(&self, value: Value) -> bool {
        self.storage[value] != Storage::Inlined
    }

    pub fn verify(&self) -> Result<(), String> {
        self.graph.verify()?;
        for (value, node) in &self.graph.nodes {
            let is_allowed = match self.storage[value] {
                Storage::Inlined => can_be_inlined(&node.op),
                Storage::Stored => true,
                Storage::Recomputed => matches!(node.op, Op::Contract { .. } | Op::Elementwise(_) | Op::View(_)),
            };
            if !is_allowed {
                return Err(format!("{value} = {} cannot be {}", node.head, self.storage[value]));
            }
            for &operand in &node.inputs[operands_in_memory(&node.op, node.inputs.len())] {
                if !self.is_stored(operand) && !is_window_for(&node.op, &self.graph[operand].op) {
                    return Err(format!("{value} = {} reads {operand} from memory, but that is inlined", node.head));
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Storage::Inlined => "inlined",
            Storage::Stored => "stored",
            Storage::Recomputed => "recomputed",
        })
    }
}

impl fmt::Display for Rewritten {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (value, node) in &self.graph.nodes {
            write!(f, "{value} = {}", node.head)?;
            if !node.inputs.is_empty() {
                write!(f, " ({})", node.inputs.iter().format(", "))?;
            }
            write!(f, "; {}", self.storage[value])?;
            if let Some(rule) = self.rules[value] {
                write!(f, ", by {rule}")?;
            }
            writeln!(f)?;
        }
        self.graph.results.iter().try_for_each(|(port, value)| writeln!(f, "result {port} = {value}"))
    }
}

#[cfg(test)]
mod tests {
    use tpuc_tensor::ElementType::{Bf16, F32};

    use super::*;
    use crate::graph::map::Map;
    use crate::graph::{GraphBuilder, Port};

    /// `%0` is a parameter, `%1` its square, and `%2` the product of that with itself.
    fn product(storage: [Storage; 3]) -> Rewritten {
        let builder = GraphBuilder::default();
        let port = Port { index: 0, plane: 0 };
        let x = builder.node_of(Op::Parameter(port), Bf16, &[4, 4], &[]);
        let square = builder.mul(x, x);
        let maps = [Map::of_axes([0, 2]), Map::of_axes([2, 1])];
        let product = builder.node_of(Op::Contract { maps, depth: [4][..].into() }, F32, &[4, 4], &[square, square]);
        let graph = builder.finish(vec![(port, product)]);
        Rewritten { storage: graph.nodes.keys().zip(storage).collect(), graph, ..Rewritten::default() }
    }

    #[test]
    fn a_storage_that_cannot_be_obeyed_is_refused() {
        use Storage::*;
        assert_eq!(product([Stored, Stored, Recomputed]).verify(), Ok(()));
        let complaint = |storage| product(storage).verify().unwrap_err();
        assert!(complaint([Stored, Stored, Inlined]).contains("cannot be inlined"));
        assert!(complaint([Recomputed, Stored, Stored]).contains("cannot be recomputed"));
        assert!(complaint([Stored, Inlined, Stored]).contains("reads %1 from memory"));
    }
}
