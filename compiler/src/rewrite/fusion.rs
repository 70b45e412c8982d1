//! Decides which values go to memory, and which are computed inside the loops that use them.
//!
//! In the e-graph, a value inside a loop and the same value in memory are different classes. At first every user
//! loads what its producer stored. Fusion is the rewrite that cancels the load against the store, and its price is
//! the work that is then done again for each further user.

use cranelift_entity::{EntityRef, SecondaryMap};
use egg::{EGraph, Id, Language, Rewrite, Runner, SimpleScheduler, define_language, rewrite};
use tpuc_isa::Target;

use super::extract::extract;
use crate::bufferize::{Clusters, Demand, Scopes};
use crate::cost::node::{alu_cycles, traffic};
use crate::graph::{Graph, Op, Value, vregs};
use crate::{Optimisation, Options};

/// What one more loop costs in cycles, whatever its size.
const LOOP_OVERHEAD: f64 = 60.0;
const CHEAP_OPERATIONS: f64 = 5.0;

define_language! {
    enum Fusion {
        // The value's number, and then its operands.
        "compute" = Compute(Box<[Id]>),
        "store" = Store(Id),
        "load" = Load(Id),
        "fused" = Fused(Id),
        Number(usize),
    }
}

/// What it takes to have a value in one more loop.
#[derive(Clone, Copy, Default)]
struct Effort {
    /// For each vreg.
    operations: f64,
    traffic: f64,
}

#[derive(Clone, Copy, Default)]
struct Prices {
    stored: f64,
    loaded: f64,
    fused: f64,
}

pub fn fuse(graph: &Graph, scopes: &Scopes, target: &Target, options: &Options) -> Clusters {
    if !options.enables(Optimisation::Fusion) {
        // The nodes that one HLO instruction became still stay together.
        return Clusters::form(graph, scopes, target, |value, demand| {
            demand.is_single() && demand.source == Some(graph[value].source)
        });
    }
    let unshared = Clusters::form(graph, scopes, target, |_, demand| demand.is_single());
    let prices = prices(graph, &unshared, target);

    let mut egraph: EGraph<Fusion, ()> = EGraph::default();
    let mut program = Vec::new();
    let mut uses: SecondaryMap<Value, Option<Id>> = SecondaryMap::new();
    let mut values = rustc_hash::FxHashMap::default();
    let mut roots = Vec::new();
    for (value, node) in graph.nodes.iter().filter(|&(value, _)| prices[value].is_some()) {
        let mut add = |node: Fusion| {
            let class = egraph.add(node.clone());
            program.push((class, node));
            values.insert(class, value);
            class
        };
        let number = add(Fusion::Number(value.index()));
        let compute = add(Fusion::Compute(
            [number].into_iter().chain(node.inputs.iter().filter_map(|&input| uses[input])).collect(),
        ));
        let store = add(Fusion::Store(compute));
        uses[value] = Some(add(Fusion::Load(store)));
        roots.extend(uses[value]);
    }
    let cancel: Rewrite<Fusion, ()> = rewrite!("cancel-store-and-load"; "(load (store ?x))" => "(fused ?x)");
    let runner = Runner::default().with_scheduler(SimpleScheduler).with_iter_limit(1).with_node_limit(usize::MAX);
    let egraph = runner.with_time_limit(std::time::Duration::MAX).with_egraph(egraph).run([&cancel]).egraph;

    let values: rustc_hash::FxHashMap<Id, Value> =
        program.iter().map(|(class, _)| (egraph.find(*class), values[class])).collect();
    let cost = |class: Id, node: &Fusion| {
        let prices = prices[values[&class]].unwrap_or_default();
        match node {
            Fusion::Store(_) => prices.stored,
            Fusion::Load(_) => prices.loaded,
            Fusion::Fused(_) => prices.fused,
            Fusion::Compute(_) | Fusion::Number(_) => 0.0,
        }
    };
    let mut fused: SecondaryMap<Value, bool> = SecondaryMap::new();
    for (_, node) in
        extract(&egraph, &program, &roots, cost).iter().filter(|(_, node)| matches!(node, Fusion::Fused(_)))
    {
        fused[values[&node.children()[0]]] = true;
    }
    Clusters::form(graph, scopes, target, |value, _| fused[value])
}

/// The prices of each value that could be fused.
fn prices(graph: &Graph, unshared: &Clusters, target: &Target) -> SecondaryMap<Value, Option<Prices>> {
    let mut efforts: SecondaryMap<Value, Effort> = SecondaryMap::new();
    let mut prices = SecondaryMap::new();
    for (value, node) in &graph.nodes {
        let loading = Effort { operations: 0.0, traffic: traffic(node.ty, &node.dims, target) };
        let Some(demand) = unshared.demand(value) else {
            efforts[value] = match node.op {
                Op::Splat(_) => Effort::default(),
                Op::Iota(_) => Effort { operations: 1.0, traffic: 0.0 },
                Op::View(_) => Effort {
                    traffic: efforts[node.inputs[0]].traffic.min(2.0 * loading.traffic),
                    ..efforts[node.inputs[0]]
                },
                _ => loading,
            };
            continue;
        };
        let own = if let Op::Elementwise(prim) = node.op { prim.cost(graph[node.inputs[0]].ty) } else { 0 };
        let inputs = itertools::Itertools::dedup(node.inputs.iter()).map(|&input| efforts[input]);
        let computing = inputs.fold(Effort { operations: own as f64, traffic: 0.0 }, |sum, input| Effort {
            operations: (sum.operations + input.operations).min(1e9),
            traffic: (sum.traffic + input.traffic).min(1e18),
        });
        let Demand { loops, vregs: computed, .. } = *demand;
        let again = (computed - vregs(&node.dims)).max(0.0) * alu_cycles(computing.operations)
            + (loops - 1) as f64 * computing.traffic;
        let price = Prices {
            stored: loading.traffic + LOOP_OVERHEAD,
            loaded: loops as f64 * loading.traffic,
            fused: match demand.is_single() {
                true => 0.0,
                // The scalar unit does this for nothing.
                false if node.is_scalar() => f64::MAX,
                // A mask made of iotas takes less than loading it would.
                false if computing.traffic == 0.0 && computing.operations <= CHEAP_OPERATIONS => 0.0,
                false => again,
            },
        };
        efforts[value] = if price.fused < price.stored + price.loaded { computing } else { loading };
        prices[value] = Some(price);
    }
    prices
}
