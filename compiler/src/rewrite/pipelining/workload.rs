//! Estimates which collectives would hold the matrix work up. Each scope has its own clock, which counts only that
//! work, in the order of the graph.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use tpuc_isa::Target;

use crate::communicator::Communicator;
use crate::cost::collective::{by_neighbours, direct};
use crate::graph::scopes::{Scope, Scopes};
use crate::graph::{Graph, Head, Node, Op, Pattern, Value};
use crate::plan::mxu_input;

/// An all-gather or a reduce-scatter.
pub struct LargeCollective<'a> {
    pub communicator: &'a Communicator,
    pub dimension: usize,
    pub is_a_gather: bool,
    is_direct: bool,
}

pub fn large_collective(node: &Node) -> Option<LargeCollective<'_>> {
    let Op::Collective(collective) = &node.op else { return None };
    match &collective.pattern {
        &Pattern::Gather { ref communicator, dimension, is_direct } => {
            Some(LargeCollective { communicator, dimension, is_a_gather: true, is_direct })
        }
        &Pattern::ReduceScatter { ref communicator, dimension, .. } => {
            Some(LargeCollective { communicator, dimension, is_a_gather: false, is_direct: false })
        }
        Pattern::AllToAll { .. }
        | Pattern::Ragged { .. }
        | Pattern::Permute { .. }
        | Pattern::Fence
        | Pattern::Callback { .. }
        | Pattern::Pallas(_)
        | Pattern::Output(_) => None,
    }
}

pub fn bytes_of(head: &Head) -> usize {
    head.ty.packed_bytes(head.elements() as u64) as usize
}

impl LargeCollective<'_> {
    pub fn cycles(&self, bytes_of_a_piece: usize, target: &Target) -> f64 {
        match self.is_direct {
            true => direct(self.communicator, bytes_of_a_piece, target),
            false => by_neighbours(self.communicator, bytes_of_a_piece, !self.is_a_gather, target),
        }
    }
}

/// On the clock of a value's scope.
#[derive(Clone, Copy, Default)]
pub struct Times {
    /// For a contraction or a large collective, how long it takes.
    pub cycles: f64,
    /// When the last contraction that it depends on ends, itself included, and when that one begins.
    pub ready: f64,
    pub first_written: f64,
    /// When the first contraction that depends on it begins, and when the last that reads it ends.
    pub needed: f64,
    pub last_read: f64,
    /// For a large collective, how much of it no work could hide.
    pub late_by: f64,
}

pub struct Workload<'a> {
    pub target: &'a Target,
    pub scopes: Scopes,
    pub times: SecondaryMap<Value, Times>,
    /// The cycles of each scope's matrix work.
    pub totals: SecondaryMap<Scope, f64>,
}

impl<'a> Workload<'a> {
    pub fn of(graph: &Graph, target: &'a Target, cores: usize) -> Self {
        let (times, totals) = Default::default();
        let mut workload = Workload { target, scopes: Scopes::of(graph), times, totals };
        workload.go_forwards(graph, cores);
        workload.go_backwards(graph);
        let collectives = graph.nodes.iter().filter_map(|(value, node)| Some((value, large_collective(node)?)));
        let queues =
            collectives.map(|(value, it)| ((workload.scopes.home(value), it.is_a_gather), value)).into_group_map();
        for ((_, are_gathers), queue) in queues {
            if are_gathers { workload.queue_gathers(queue) } else { workload.queue_scatters(queue) }
        }
        workload
    }

    fn inputs_in_its_scope(&self, graph: &Graph, value: Value) -> Vec<Value> {
        let home = self.scopes.home(value);
        graph[value].inputs.iter().copied().filter(|&input| self.scopes.home(input) == home).collect()
    }

    fn go_forwards(&mut self, graph: &Graph, cores: usize) {
        for (value, node) in &graph.nodes {
            let inputs = self.inputs_in_its_scope(graph, value).into_iter().map(|input| self.times[input]);
            let latest = inputs.max_by(|a, b| a.ready.total_cmp(&b.ready)).unwrap_or_default();
            let mut times = Times { ready: latest.ready, first_written: latest.first_written, ..Times::default() };
            if let Op::Contract { depth, .. } = &node.op {
                let flops: f64 = node.dims.iter().chain(depth).map(|&size| size as f64).product::<f64>() * 2.0;
                let rate = self.target.peak_flops_per_cycle(mxu_input(graph[node.inputs[0]].ty)) as f64 * cores as f64;
                let clock = &mut self.totals[self.scopes.home(value)];
                (times.cycles, times.first_written) = (flops / rate, *clock);
                *clock += times.cycles;
                times.ready = *clock;
            } else if let Some(large) = large_collective(node) {
                times.cycles = large.cycles(bytes_of(node).min(bytes_of(&graph[node.inputs[0]])), self.target);
            }
            self.times[value] = times;
        }
    }

    fn go_backwards(&mut self, graph: &Graph) {
        for value in graph.nodes.keys() {
            self.times[value].needed = self.totals[self.scopes.home(value)];
        }
        for (value, node) in graph.nodes.iter().rev() {
            let own = self.times[value];
            let is_a_contraction = matches!(node.op, Op::Contract { .. });
            let (begins, ends) =
                if is_a_contraction { (own.first_written, own.ready) } else { (own.needed, own.last_read) };
            for input in self.inputs_in_its_scope(graph, value) {
                let Times { needed, last_read, .. } = &mut self.times[input];
                (*needed, *last_read) = (needed.min(begins), last_read.max(ends));
            }
        }
    }

    /// Sets `late_by` for a scope's all-gathers.
    ///
    /// They take the links in turn, each as early as it can. The clock stands still while one is waited for.
    fn queue_gathers(&mut self, mut queue: Vec<Value>) {
        queue.sort_by(|&a, &b| self.times[a].needed.total_cmp(&self.times[b].needed));
        let mut links_free_at = 0.0f64;
        for value in queue {
            let times = &mut self.times[value];
            let ends = links_free_at.max(times.ready) + times.cycles;
            times.late_by = (ends - times.needed).clamp(0.0, times.cycles);
            links_free_at = ends.min(times.needed);
        }
    }

    /// The same for its reduce-scatters, backwards in time.
    fn queue_scatters(&mut self, mut queue: Vec<Value>) {
        queue.sort_by(|&a, &b| self.times[b].ready.total_cmp(&self.times[a].ready));
        let mut links_taken_from = f64::INFINITY;
        for value in queue {
            let times = &mut self.times[value];
            let begins = links_taken_from.min(times.needed) - times.cycles;
            times.late_by = (times.ready - begins).clamp(0.0, times.cycles);
            links_taken_from = begins.max(times.ready);
        }
    }
}
