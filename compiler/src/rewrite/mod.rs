//! Decides how each value is computed: its spelling, its layout, and whether it is stored, inlined or recomputed.
//!
//! These bear on each other. A layout matters only for a value that is stored; storing a value pays where it lets a
//! transposition be done once, or on fewer bytes; and a cheaper spelling may need another value stored. So one e-graph
//! holds all three choices, and one search makes them, by the cost of the loop nests that they come to.
//!
//! 1. `egraph` applies the `rules`, which give values other spellings.
//! 2. `classes` numbers the e-classes in dependence order.
//! 3. `extract` chooses a spelling, a storage and a layout for each, and writes the graph out: a [`Rewritten`].
//!
//! Two passes come before, since neither is a choice among equals. `rounding` fixes which bf16 values are rounded,
//! which defines what the equal values are. `causal` cuts attention into bands, a change to many values at once.
//! `docs/numerics.md` lists how rewriting may change a result.

mod causal;
mod classes;
mod egraph;
mod extract;
mod magnitudes;
mod masks;
mod rewritten;
mod rounding;
mod rules;
mod triangles;

pub use causal::skip_hidden_blocks;
use classes::Classes;
use egraph::EGraph;
pub use rewritten::Rewritten;
pub use rounding::round_shared_values;
use tpuc_isa::Target;

use crate::Options;
use crate::graph::Graph;
use crate::graph::scopes::Scopes;

pub fn rewrite(graph: &Graph, target: &Target, options: &Options) -> Rewritten {
    let scopes = Scopes::of(graph);
    let egraph = EGraph::grow(graph, &rules::enabled(options));
    let classes = Classes::of(&egraph, graph, &scopes);
    extract::extract(&classes, &scopes, target, options)
}
