//! Sinks the updates of a slice into the array that the slice is taken from and put back in.
//!
//! `a[i] = (a[i] with row j replaced)` would copy all of `a[i]` out and back. It becomes `a[i, j] = row`, and whatever
//! else reads the updated slice reads it from the updated array.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::graph::{Graph, GraphBuilder, Op, Placement, Value};

/// A value of the old graph that is a slice of an array of the new one.
#[derive(Clone)]
struct Slice {
    array: Value,
    placement: Placement,
    starts: Vec<Value>,
}

pub fn sink_updates(graph: Graph) -> Graph {
    let mut is_sunk: SecondaryMap<Value, bool> = SecondaryMap::new();
    let mut puts_back: SecondaryMap<Value, bool> = SecondaryMap::new();
    for update in graph.nodes.keys() {
        if let Some(versions) = versions_of_slice(&graph, update) {
            versions.into_iter().for_each(|version| is_sunk[version] = true);
            puts_back[update] = true;
        }
    }
    if !puts_back.values().contains(&true) {
        return graph;
    }

    let builder = GraphBuilder::default();
    let mut renamed: SecondaryMap<Value, Value> = SecondaryMap::new();
    let mut slices: FxHashMap<Value, Slice> = FxHashMap::default();
    for (value, node) in &graph.nodes {
        builder.source.set(node.source);
        let inputs = node.inputs.iter().map(|&input| renamed[input]).collect_vec();
        let operand_slice = |position: usize| slices.get(node.inputs.get(position)?).cloned();
        renamed[value] = match (&node.op, operand_slice(0)) {
            (Op::Update(placement), Some(slice)) if is_sunk[value] => {
                let placement = placement.within(&slice.placement).expect("only such updates are sunk");
                let operands = [&[slice.array, inputs[1]], &slice.starts[..], &inputs[2..]].concat();
                let array = builder.node_of(Op::Update(placement), node.ty, &builder.dims(slice.array), &operands);
                let operands = [&[array], &slice.starts[..]].concat();
                slices.insert(value, Slice { array, ..slice.clone() });
                builder.node_of(Op::Gather(slice.placement), node.ty, &node.dims, &operands)
            }
            (Op::Gather(placement), _) if is_sunk[value] => {
                slices.insert(
                    value,
                    Slice { array: inputs[0], placement: placement.clone(), starts: inputs[1..].to_vec() },
                );
                builder.copy_of(node, &inputs)
            }
            (Op::Gather(placement), Some(slice)) if let Some(placement) = placement.within(&slice.placement) => {
                let operands = [&[slice.array], &slice.starts[..], &inputs[1..]].concat();
                builder.node_of(Op::Gather(placement), node.ty, &node.dims, &operands)
            }
            _ if puts_back[value] && !is_sunk[value] => slices[&node.inputs[1]].array,
            _ => builder.copy_of(node, &inputs),
        };
    }
    builder.finish(graph.results.iter().map(|&(port, value)| (port, renamed[value])).collect())
}

/// If an update puts a slice back where it came from: the updates that the slice has had since, and its gather.
fn versions_of_slice(graph: &Graph, update: Value) -> Option<Vec<Value>> {
    let (node, Op::Update(placement)) = (&graph[update], &graph[update].op) else { return None };
    if placement.is_scattered() {
        return None;
    }
    let mut versions = vec![node.inputs[1]];
    loop {
        let version = &graph[*versions.last()?];
        let Op::Update(inner) = &version.op else {
            let is_same_place = matches!(&version.op, Op::Gather(read) if read == placement)
                && version.inputs[0] == node.inputs[0]
                && version.inputs[1..] == node.inputs[2..];
            return is_same_place.then_some(versions);
        };
        inner.within(placement)?;
        versions.push(version.inputs[0]);
    }
}
