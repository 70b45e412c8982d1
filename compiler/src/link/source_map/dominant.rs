//! Chooses the instruction that stands for a step in a profile.
//!
//! Each nest's work is estimated from its size, and shared among its instructions. The scope with the most work wins,
//! then within it the Python line with the most, and within that the instruction.

use std::hash::Hash;

use indexmap::IndexMap;
use tpuc_frontend::ir::{BinaryOp, UnaryOp};
use tpuc_isa::{Source, Target};
use tpuc_tensor::ElementType::F32;

use crate::cost;
use crate::graph::formula::Prim;
use crate::graph::{Interface, SourceId};
use crate::nest::Nest;

/// Opcodes that serve other work, and get a small share beside it.
const INCIDENTAL: [&str; 6] = ["broadcast", "compare", "constant", "convert", "iota", "select"];

/// That share, against 1 for any other opcode.
const INCIDENTAL_WEIGHT: f64 = 0.1;

/// The opcodes that a Pallas kernel's loads and stores are listed under.
const ACCESSES: [&str; 2] = ["parameter", "custom-call"];

/// A source, and some of its work in cycles.
type Share = (SourceId, f64);

pub fn main_source<'a>(
    nests: impl IntoIterator<Item = &'a Nest>,
    interface: &Interface,
    target: &Target,
) -> Option<SourceId> {
    let shares = nests.into_iter().flat_map(|nest| shares(nest, interface, target)).collect();
    let shares = heaviest(shares, |source| scope(&interface.sources[source]));
    let shares = heaviest(shares, |source| &interface.sources[source].python);
    heaviest(shares, |source| source).first().map(|&(source, _)| source)
}

fn shares(nest: &Nest, interface: &Interface, target: &Target) -> Vec<Share> {
    let cycles = cost::nest_work(nest, target);
    let weight = |source: SourceId| weight(source, interface);
    let all: f64 = nest.sources.iter().copied().map(weight).sum();
    nest.sources.iter().map(|&source| (source, cycles * weight(source) / all)).collect()
}

/// A source's part in its nest's work. A profile tells a Pallas kernel's lines apart, so there a function weighs as
/// much as the machine operations that it takes, and a load or a store weighs little.
fn weight(source: SourceId, interface: &Interface) -> f64 {
    let (opcode, is_in_a_kernel) = (interface.opcodes[source], interface.kernel_work[source].is_some());
    let prim = UnaryOp::from_name(opcode).map(Prim::Unary).or_else(|| BinaryOp::from_name(opcode).map(Prim::Binary));
    match prim {
        _ if INCIDENTAL.contains(&opcode) || (is_in_a_kernel && ACCESSES.contains(&opcode)) => INCIDENTAL_WEIGHT,
        Some(prim) if is_in_a_kernel => prim.cost(F32) as f64,
        Some(_) | None => 1.0,
    }
}

/// All of an `op_name` but the primitive at its end.
fn scope(source: &Source) -> Option<&str> {
    Some(source.op_name.as_ref()?.rsplit_once('/')?.0)
}

/// The shares that have the key with the most work, and the last of equals.
fn heaviest<K: Hash + Eq>(shares: Vec<Share>, key: impl Fn(SourceId) -> K) -> Vec<Share> {
    let mut groups: IndexMap<K, (f64, Vec<Share>)> = IndexMap::new();
    for (source, cycles) in shares {
        let (total, members) = groups.entry(key(source)).or_default();
        *total += cycles;
        members.push((source, cycles));
    }
    groups.into_values().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, members)| members).unwrap_or_default()
}
