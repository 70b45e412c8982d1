//! Works out, from users back to producers, in which loop nests each value would be computed, and so which values
//! are stored. A policy says where to fuse; the limits here keep every nest small enough to compile.

use cranelift_entity::SecondaryMap;
use tpuc_isa::Target;

use super::scopes::{Scope, Scopes, control_inputs};
use crate::graph::map::{Dims, Map};
use crate::graph::{FEW_VREGS, Graph, Op, SHORT_RUN, SourceId, Value, vregs};
use crate::nest::SHORT_AXIS;

const MOST_NODES: usize = 320;
/// In vector ALU operations for each element.
const MOST_OPERATIONS: usize = 700;
/// A value that more nests than this ask for is stored, unless it is one operation on iotas.
const MOST_USERS: usize = 8;
/// A loop of unknown length counts as so many users.
const USERS_IN_A_LOOP: usize = 8;

/// What its users ask of a value that could be fused into them.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub loops: usize,
    /// How many vregs of it they would compute together.
    pub vregs: f64,
    is_broadcast: bool,
    /// The source of all of them, if they have one.
    pub source: Option<SourceId>,
}

impl Demand {
    /// Whether fusing would compute each element just once.
    pub fn is_single(&self) -> bool {
        self.loops == 1 && !self.is_broadcast
    }
}

pub struct Clusters {
    stored: SecondaryMap<Value, bool>,
    demands: SecondaryMap<Value, Option<Demand>>,
}

/// A nest as it grows.
struct Cluster {
    sizes: Dims,
    scope: Scope,
    source: SourceId,
    nodes: usize,
    operations: usize,
    /// The values that it asks for and does not compute.
    loads: usize,
}

/// How many windows one nest may read: each takes DMAs in flight, and VMEM even at the smallest block size.
fn most_loads(target: &Target) -> usize {
    (target.dmas_in_flight as usize / 4).min(target.vmem_mib as usize * 4).min(24)
}

struct Formation<'a> {
    graph: &'a Graph,
    clusters: Vec<Cluster>,
    /// The clusters that ask for each value, and how they read it.
    requests: SecondaryMap<Value, Vec<(usize, Map)>>,
}

impl Formation<'_> {
    fn open(&mut self, sizes: &[usize], scope: Scope, source: SourceId) -> (usize, Map) {
        self.clusters.push(Cluster { sizes: sizes.into(), scope, source, nodes: 0, operations: 0, loads: 0 });
        (self.clusters.len() - 1, Map::identity(sizes.len()))
    }

    fn request(&mut self, value: Value, request: (usize, Map)) {
        let is_free = matches!(self.graph[value].op, Op::Splat(_) | Op::Iota(_) | Op::Undefined);
        // Requests from one cluster come close together, so the latest are the ones to look through.
        if !is_free && !self.requests[value].iter().rev().take(4 * MOST_USERS).any(|other| *other == request) {
            self.clusters[request.0].loads += 1;
            self.requests[value].push(request);
        }
    }

    /// Whether a view's users would read its array in short runs along the lanes, and a copy of it in long ones.
    fn is_read_in_scraps(&self, value: Value, view: &Map) -> bool {
        let (dims, Some(lanes)) = (&self.graph[value].dims, view.last()) else { return false };
        let is_scrappy = |(cluster, map): &(usize, Map)| {
            let sizes = &self.clusters[*cluster].sizes;
            let (through, of_copy) = (lanes.through(map), map.last().map_or(1, |lanes| lanes.run(sizes)));
            let run = through.run(sizes);
            !through.terms.is_empty() && run <= SHORT_RUN && 4 * run <= lanes.run(dims).min(of_copy)
        };
        vregs(dims) > FEW_VREGS && self.requests[value].iter().any(is_scrappy)
    }

    fn demand(&self, value: Value, scopes: &Scopes) -> Demand {
        let node = &self.graph[value];
        let mut demand = Demand { loops: 0, vregs: 0.0, is_broadcast: false, source: Some(node.source) };
        for (cluster, map) in &self.requests[value] {
            let Cluster { sizes, scope, source, .. } = &self.clusters[*cluster];
            let is_unrolled = sizes.len() > 1 && sizes[0] <= SHORT_AXIS && !map.uses(0);
            let sizes = &sizes[usize::from(is_unrolled)..];
            let times = if scopes.repeats_within(scopes.home(value), *scope) { USERS_IN_A_LOOP } else { 1 };
            demand.loops += times;
            demand.vregs += times as f64 * vregs(sizes);
            demand.is_broadcast |= sizes.iter().product::<usize>() > node.elements();
            demand.source = demand.source.filter(|own| own == source);
        }
        demand
    }
}

impl Clusters {
    pub fn form(graph: &Graph, scopes: &Scopes, target: &Target, fuses: impl Fn(Value, &Demand) -> bool) -> Clusters {
        let mut result = Clusters { stored: must_be_stored(graph), demands: SecondaryMap::new() };
        let mut formation = Formation { graph, clusters: Vec::new(), requests: SecondaryMap::new() };
        // Whatever takes a value over as its own writes it out in a nest, unless it is stored already.
        let copy = |formation: &mut Formation, value: Value, scope: Scope| {
            let request = formation.open(&graph[value].dims, scope, graph[value].source);
            formation.request(value, request);
        };
        graph.results.iter().for_each(|&(_, value)| copy(&mut formation, value, Scope::default()));
        for (value, node) in graph.nodes.iter().rev() {
            let home = scopes.home(value);
            if let (Op::Elementwise(prim), false) = (&node.op, result.stored[value]) {
                let (demand, requests) = (formation.demand(value, scopes), &formation.requests[value]);
                let operations = prim.cost(graph[node.inputs[0]].ty);
                let loads =
                    node.inputs.iter().filter(|&&input| !matches!(graph[input].op, Op::Splat(_) | Op::Iota(_))).count();
                let fits = requests.iter().map(|request| &formation.clusters[request.0]).all(|cluster| {
                    cluster.nodes < MOST_NODES
                        && cluster.operations + operations <= MOST_OPERATIONS
                        && cluster.loads + loads <= most_loads(target) + 1
                });
                let is_spread_thin = requests.len() > MOST_USERS && (loads > 0 || operations > 1);
                result.stored[value] = !fits || is_spread_thin || !fuses(value, &demand);
                result.demands[value] = Some(demand);
            }
            if let Op::View(view) = &node.op {
                result.stored[value] |= formation.is_read_in_scraps(value, view);
            }
            let mut requests = std::mem::take(&mut formation.requests[value]);
            if result.stored[value] {
                let sizes = match &node.op {
                    Op::Reduce { .. } => &graph[node.inputs[0]].dims,
                    Op::Update(_) => &graph[node.inputs[1]].dims,
                    _ => &node.dims,
                };
                requests = vec![formation.open(sizes, home, node.source)];
            }
            for (cluster, map) in requests {
                match &node.op {
                    Op::Elementwise(prim) => {
                        let Cluster { nodes, operations, loads, .. } = &mut formation.clusters[cluster];
                        (*nodes, *operations, *loads) =
                            (*nodes + 1, *operations + prim.cost(graph[node.inputs[0]].ty), loads.saturating_sub(1));
                        node.inputs.iter().for_each(|&input| formation.request(input, (cluster, map.clone())));
                    }
                    Op::View(view) => {
                        formation.clusters[cluster].loads = formation.clusters[cluster].loads.saturating_sub(1);
                        formation.request(node.inputs[0], (cluster, view.through(&map)));
                    }
                    Op::Indices { .. } => formation.request(node.inputs[0], (cluster, map)),
                    // The first result's nest serves them all, so the others must not count as further users.
                    Op::Reduce { .. } => {
                        let sibling =
                            formation.requests[node.inputs[0]].iter().map(|request| request.0).find(|&other| {
                                formation.clusters[other].source == node.source && formation.clusters[other].nodes == 0
                            });
                        node.inputs
                            .iter()
                            .for_each(|&input| formation.request(input, (sibling.unwrap_or(cluster), map.clone())));
                    }
                    Op::Update(_) => {
                        copy(&mut formation, node.inputs[0], home);
                        formation.request(node.inputs[1], (cluster, map));
                    }
                    Op::While { .. } | Op::Conditional { .. } => {
                        let (before, yields) = control_inputs(graph, value);
                        for (inputs, &scope) in
                            [before].into_iter().chain(yields).zip([home].iter().chain(scopes.inner(value)))
                        {
                            inputs.iter().for_each(|&input| copy(&mut formation, input, scope));
                        }
                    }
                    _ => {}
                }
            }
        }
        result
    }

    pub fn is_stored(&self, value: Value) -> bool {
        self.stored[value]
    }

    /// Only for the values that a policy decides on.
    pub fn demand(&self, value: Value) -> Option<&Demand> {
        self.demands[value].as_ref()
    }
}

fn must_be_stored(graph: &Graph) -> SecondaryMap<Value, bool> {
    let mut stored = SecondaryMap::new();
    let mut is_overwritten: SecondaryMap<Value, bool> = SecondaryMap::new();
    let is_computed = |value: &&Value| matches!(graph[**value].op, Op::Elementwise(_));
    graph.results.iter().map(|result| &result.1).filter(is_computed).for_each(|&value| stored[value] = true);
    for (value, node) in graph.nodes.iter().rev() {
        let inputs = &node.inputs[..];
        // What must lie in memory to be read, and what is taken over and so is best stored where it is computed.
        let (read, taken): (&[Value], &[Value]) = match &node.op {
            Op::Gather(_) | Op::Contract { .. } => (inputs, &[]),
            Op::Update(_) => (&inputs[2..], &inputs[..1]),
            Op::While { .. } => (&inputs[inputs.len() / 2..][..1], inputs),
            Op::Conditional { .. } => (&inputs[..1], inputs),
            _ => (&[], &[]),
        };
        let is_window = |input: &&Value| matches!((&node.op, &graph[**input].op), (Op::Contract { .. }, Op::Gather(_)));
        read.iter()
            .filter(|input| !is_window(input))
            .chain(taken.iter().filter(is_computed))
            .for_each(|&input| stored[input] = true);
        stored[value] |= match &node.op {
            Op::Splat(_) | Op::Iota(_) | Op::Undefined | Op::Elementwise(_) | Op::View(_) => false,
            Op::Gather(placement) => placement.is_scattered(),
            _ => true,
        };
        if let Op::Update(_) = node.op {
            is_overwritten[inputs[0]] = true;
        }
    }
    // A part of an array is copied out rather than read late, which would keep the array from being updated in place.
    for (value, node) in graph.nodes.iter().filter(|(_, node)| matches!(node.op, Op::View(_) | Op::Gather(_))) {
        stored[value] |= is_overwritten[node.inputs[0]] && node.elements() < graph[node.inputs[0]].elements();
    }
    stored
}
