//! Software pipelining of large all-gathers and reduce-scatters, where the program has too little other work for them to hide under.
//!
//! - `rotation` has a loop gather for its next trip, and reduce-scatter for its last.
//! - `pieces` cuts a collective and its matrix product into pieces, so that one's piece can run beside the other's.
//!
//! These only make independent work. It is `interleave` that later runs the one under the other.

mod cut;
mod pieces;
mod rotation;
mod workload;

use tpuc_isa::Target;

use self::workload::{Workload, large_collective};
use crate::graph::Graph;

pub fn pipeline_collectives(mut graph: Graph, target: &Target, cores: usize) -> Graph {
    if !graph.has_matrix_work() || graph.nodes.values().all(|node| large_collective(node).is_none()) {
        return graph;
    }
    // Rotation costs less than pieces do. What is then still late is cut, which gives a loop a first piece to rotate.
    for pass in [rotation::rotate, pieces::cut_into_pieces, rotation::rotate] {
        graph = pass(&graph, &Workload::of(&graph, target, cores)).unwrap_or(graph);
    }
    graph
}
