//! Decides how each value is computed: its *spelling* (which e-node of its e-class), its layout, and whether it is
//! stored, inlined or recomputed.
//!
//! These bear on each other. A layout matters only for a value that is stored; storing a value pays where it lets a
//! transposition be done once, or on fewer bytes; and a cheaper spelling may need another value stored. So one e-graph
//! holds all three choices, and one search makes them, by the cost of the loop nests that they come to.
//!
//! 1. `egraph` applies the `rules`, which give values other spellings.
//! 2. `classes` numbers the e-classes in dependence order.
//! 3. `extract` chooses a spelling, a storage and a layout for each, and writes the graph out: a [`Rewritten`].
//!
//! Some passes come before, in [`restructure`], since none is a choice among equals. `rounding` fixes which bf16 values
//! are rounded, which defines what the equal values are. The others each change many values at once.
//! `docs/numerics.md` lists how rewriting may change a result.

mod causal;
mod classes;
mod egraph;
mod extract;
mod magnitudes;
mod masks;
mod pipelining;
mod rewritten;
mod rolls;
mod rounding;
mod rules;
mod short_axes;
mod sinking;
mod softmaxes;
mod spoiling;
mod stacks;
mod triangles;

use tpuc_isa::Target;

use self::classes::Classes;
use self::egraph::EGraph;
pub use self::rewritten::Rewritten;
use crate::graph::scopes::Scopes;
use crate::graph::{Graph, Interface, Splits};
use crate::{Optimisation, Options};

/// The passes ahead of the e-graph. Also gives the loops and branches that they have added to skip padding.
pub fn restructure(graph: &Graph, interface: &Interface, target: &Target, options: &Options) -> (Graph, Splits) {
    let mut graph = graph.clone();
    if options.enables(Optimisation::Residency) {
        graph = sinking::sink_updates(stacks::reuse_stacks(graph));
    }
    if options.enables(Optimisation::Fusion) {
        graph = rolls::wrap_rolled_arrays(short_axes::split_short_axes(graph));
    }
    graph = rounding::round_shared_values(&graph);
    let mut splits = Splits::default();
    if options.enables(Optimisation::CausalSkipping) {
        (graph, splits) = causal::skip_hidden_blocks(graph, target, crate::cost::resident_words(target, options));
    }
    if options.enables(Optimisation::Interleaving) {
        graph = pipelining::pipeline_collectives(graph, target, interface.cores_per_device());
    }
    (graph, splits)
}

pub fn rewrite(graph: &Graph, target: &Target, options: &Options) -> Rewritten {
    rewrite_by(&rules::enabled(options), graph, target, options)
}

/// As [`rewrite`], for the vector work within a Pallas kernel.
pub fn rewrite_a_kernel(graph: &Graph, target: &Target, options: &Options) -> Rewritten {
    rewrite_by(&rules::enabled_in_a_kernel(options), graph, target, options)
}

fn rewrite_by(rules: &[&'static rules::Rule], graph: &Graph, target: &Target, options: &Options) -> Rewritten {
    let scopes = Scopes::of(graph);
    let egraph = EGraph::grow(graph, rules);
    let classes = Classes::of(&egraph, graph, &scopes);
    extract::extract(&classes, &scopes, target, options)
}
