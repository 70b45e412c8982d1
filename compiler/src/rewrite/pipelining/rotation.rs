//! Moves collectives across the back edge of a `scan`, from an end of its body where nothing hides them to the other.
//!
//! - An all-gather of a layer's weights is made a trip early, once this trip has done with their buffer, and the loop carries its
//!   result. The first is made ahead of the loop, and the last trip gathers in vain.
//! - A reduce-scatter into a stack is made a trip late, and the loop carries its operand. The last is made after the loop. The
//!   first trip has nothing to reduce, and what it puts in the stack's first slab is overwritten later.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::workload::{Workload, large_collective};
use crate::graph::scopes::Scope;
use crate::graph::{Collective, Graph, GraphBuilder, LoopId, Op, Value};
use crate::rewrite::stacks::{Counter, stacks_of};

/// In a shorter loop, the collective that is made in vain would cost too much.
const LEAST_TRIPS: usize = 4;
/// The collectives that are moved from one end of the body may take at most this share of its matrix work, for the same
/// reason. The first is moved whatever it takes.
const MOST_SHARE: f64 = 0.5;
/// The most operations between a collective and the counter, or the stack.
const MOST_STEPS: usize = 32;

/// A loop, and the collectives that are to be moved across its back edge.
struct Loop {
    id: LoopId,
    within: Option<LoopId>,
    body: Scope,
    counter: Value,
    /// How many values it carried at first.
    carried: usize,
    gathers: Vec<Value>,
    scatters: Vec<ReduceScatter>,
    /// What it carries besides: the gathers, and then what the scatters' paths take from the rest of a trip.
    added: Vec<Value>,
}

struct ReduceScatter {
    /// From the reduce-scatter to the update of the stack. Each has no other user than the next.
    path: Vec<Value>,
    stack: usize,
}

struct Rotator<'a> {
    graph: &'a Graph,
    workload: &'a Workload<'a>,
    builder: GraphBuilder,
    renamed: SecondaryMap<Value, Value>,
}

/// Gives nothing if nothing is worth moving.
pub fn rotate(graph: &Graph, workload: &Workload) -> Option<Graph> {
    let mut rotator = Rotator { graph, workload, builder: GraphBuilder::default(), renamed: SecondaryMap::new() };
    let uses = graph.use_counts();
    let loops: FxHashMap<Value, Loop> =
        graph.nodes.keys().filter_map(|it| Some((it, rotator.plan(it, &uses)?))).collect();
    if loops.is_empty() {
        return None;
    }
    for (value, node) in &graph.nodes {
        let around = loops.values().find(|it| it.body == workload.scopes.home(value));
        let ended = node.inputs.first().and_then(|control| loops.get(control));
        rotator.renamed[value] = match (loops.get(&value), ended, around) {
            (Some(it), _, _) => rotator.control(value, it),
            (None, Some(it), _) => rotator.after_the_loop(value, it),
            (None, None, Some(it)) => rotator.in_the_body(value, it),
            (None, None, None) => rotator.copied(value),
        };
    }
    Some(rotator.builder.finish(graph.results.iter().map(|&(port, value)| (port, rotator.renamed[value])).collect()))
}

impl Rotator<'_> {
    fn plan(&self, control: Value, uses: &SecondaryMap<Value, usize>) -> Option<Loop> {
        let (graph, Workload { scopes, times, totals, .. }) = (self.graph, self.workload);
        let Op::While { id, within } = graph[control].op else { return None };
        let counter = Counter::of(graph, control).filter(|counter| counter.trips >= LEAST_TRIPS)?.value;
        let (body, carried) = (scopes.inner(control)[0], graph[control].inputs.len() / 2);
        let is_late = |value: Value| scopes.home(value) == body && times[value].late_by > 0.0;
        let within_budget = |spent: &mut f64, value: Value| {
            let is_the_first = std::mem::replace(spent, *spent + times[value].cycles) == 0.0;
            is_the_first || *spent <= MOST_SHARE * totals[body]
        };

        let is_a_gather = |value: Value| large_collective(&graph[value]).is_some_and(|it| it.is_a_gather);
        let is_read = |value: Value| times[value].last_read > 0.0;
        let has_time =
            |value: Value| is_read(value) && totals[body] - times[value].last_read >= times[value].cycles / 2.0;
        let gathers = graph.nodes.keys().filter(|&it| is_late(it) && is_a_gather(it) && has_time(it));
        let gathers = gathers.filter(|&it| self.follows_from(graph[it].inputs[0], counter, body));
        let mut spent = 0.0;
        let in_order = gathers.sorted_by(|&a, &b| times[a].needed.total_cmp(&times[b].needed));
        let gathers = in_order.take_while(|&gather| within_budget(&mut spent, gather)).collect_vec();

        let has_time = |value: Value| times[value].first_written >= times[value].cycles / 2.0;
        let scatters = stacks_of(graph, control, uses).into_iter().filter_map(|stack| {
            let path = self.path_to(graph[control].inputs[carried + 1 + stack.index], uses)?;
            let is_of_a_trip = scopes.home(graph[path[0]].inputs[0]) == body;
            (is_of_a_trip && is_late(path[0]) && has_time(path[0]))
                .then_some(ReduceScatter { path, stack: stack.index })
        });
        let mut spent = 0.0;
        let in_order = scatters.sorted_by(|a, b| times[b.path[0]].ready.total_cmp(&times[a.path[0]].ready));
        let scatters = in_order.take_while(|scatter| within_budget(&mut spent, scatter.path[0])).collect_vec();

        let taken = scatters.iter().flat_map(|scatter| self.taken_by(&scatter.path, body)).unique();
        let added = gathers.iter().copied().chain(taken).collect_vec();
        let is_sound = !added.is_empty() && added.iter().all_unique();
        is_sound.then_some(Loop { id, within, body, counter, carried, gathers, scatters, added })
    }

    /// Whether a value is a few cheap steps from the counter and from what the loop does not change.
    fn follows_from(&self, value: Value, counter: Value, body: Scope) -> bool {
        let mut pending = vec![value];
        for _ in 0..MOST_STEPS {
            let Some(value) = pending.pop() else { return true };
            if value == counter || self.workload.scopes.home(value) != body {
                continue;
            }
            if !matches!(self.graph[value].op, Op::Elementwise(_) | Op::View(_) | Op::Gather(_)) {
                return false;
            }
            pending.extend(&self.graph[value].inputs);
        }
        false
    }

    /// The path to a stack's update from a reduce-scatter, or from the last of its pieces.
    fn path_to(&self, update: Value, uses: &SecondaryMap<Value, usize>) -> Option<Vec<Value>> {
        let operand = |&value: &Value| {
            let node = &self.graph[value];
            let position = usize::from(matches!(node.op, Op::Update(_)));
            // On the first trip a path reads undefined arrays, so none of them may say where it writes.
            let is_plain_update = matches!(&node.op, Op::Update(placement) if !placement.is_scattered());
            let is_a_step = is_plain_update || matches!(node.op, Op::Elementwise(_) | Op::View(_));
            node.inputs.get(position).copied().filter(|&operand| is_a_step && uses[operand] == 1)
        };
        let mut path = std::iter::successors(Some(update), operand).take(MOST_STEPS).collect_vec();
        path.reverse();
        large_collective(&self.graph[path[0]]).is_some_and(|it| !it.is_a_gather).then_some(path)
    }

    /// What a path reads that changes from trip to trip, but for its own values and its stack.
    fn taken_by(&self, path: &[Value], body: Scope) -> Vec<Value> {
        let stack = self.graph[path[path.len() - 1]].inputs[0];
        let inputs = path.iter().flat_map(|&value| self.graph[value].inputs.iter().copied());
        inputs
            .filter(|input| *input != stack && !path.contains(input) && self.workload.scopes.home(*input) == body)
            .collect()
    }

    fn copied(&self, value: Value) -> Value {
        self.with_inputs(value, |input| self.renamed[input])
    }

    fn with_inputs(&self, value: Value, input: impl Fn(Value) -> Value) -> Value {
        self.builder.copy_of(&self.graph[value], &self.graph[value].inputs.iter().copied().map(input).collect_vec())
    }

    /// A node of the same type and shape as an old one.
    fn like(&self, value: Value, op: Op, inputs: &[Value]) -> Value {
        self.builder.source.set(self.graph[value].source);
        self.builder.node_of(op, self.graph[value].ty, &self.graph[value].dims, inputs)
    }

    /// A collective of the body, made outside the loop.
    fn outside(&self, collective: Value, operand: Value, rotated: &Loop) -> Value {
        let mut op = self.graph[collective].op.clone();
        if let Op::Collective(collective) = &mut op {
            *collective = Arc::new(Collective { within: rotated.within, ..Collective::clone(collective) });
        }
        self.like(collective, op, &[operand])
    }

    /// A value that [follows from](Self::follows_from) the counter, on the trip with this count.
    fn on_trip(&self, value: Value, count: Value, rotated: &Loop) -> Value {
        if value == rotated.counter {
            count
        } else if self.workload.scopes.home(value) == rotated.body {
            self.with_inputs(value, |input| self.on_trip(input, count, rotated))
        } else {
            self.renamed[value]
        }
    }

    fn in_the_body(&self, value: Value, rotated: &Loop) -> Value {
        let carried = |value: Value| {
            let index = rotated.carried + rotated.added.iter().position(|&added| added == value)?;
            Some(self.like(value, Op::Carried(rotated.id, index), &[]))
        };
        let from_the_last_trip =
            |value: Value| self.with_inputs(value, |input| carried(input).unwrap_or(self.renamed[input]));
        if value == rotated.counter {
            // They come first in the body, so that their operands' buffers are free by the time that they are filled
            // again.
            rotated.scatters.iter().for_each(|scatter| _ = from_the_last_trip(scatter.path[0]));
        }
        match carried(value).filter(|_| rotated.gathers.contains(&value)) {
            Some(gathered) => gathered,
            None if rotated.scatters.iter().any(|scatter| scatter.path.contains(&value)) => from_the_last_trip(value),
            None => self.copied(value),
        }
    }

    /// The loop itself, with the first and the next of each value that it is to carry besides.
    fn control(&self, control: Value, rotated: &Loop) -> Value {
        let node = &self.graph[control];
        let inputs = node.inputs.iter().map(|&input| self.renamed[input]).collect_vec();
        let Op::Carried(_, counter) = self.graph[rotated.counter].op else { return self.copied(control) };
        let [first_count, next_count] = [inputs[counter], inputs[rotated.carried + 1 + counter]];
        let first_and_next = |&value: &Value| {
            if rotated.gathers.contains(&value) {
                let operand = |count| self.on_trip(self.graph[value].inputs[0], count, rotated);
                return (
                    self.outside(value, operand(first_count), rotated),
                    self.with_inputs(value, |_| operand(next_count)),
                );
            }
            let first = if self.graph[value].dims.is_empty() { Op::Splat(0) } else { Op::Undefined };
            (self.like(value, first, &[]), self.renamed[value])
        };
        let (first, next): (Vec<_>, Vec<_>) = rotated.added.iter().map(first_and_next).unzip();
        self.builder.copy_of(node, &[&inputs[..rotated.carried], &first, &inputs[rotated.carried..], &next].concat())
    }

    /// A result of the loop. A stack still lacks the slab of the last trip, which is reduced and put in here.
    fn after_the_loop(&self, pick: Value, rotated: &Loop) -> Value {
        let (result, control) = (self.copied(pick), self.renamed[self.graph[pick].inputs[0]]);
        let scatter = rotated.scatters.iter().find(|scatter| self.graph[pick].op == Op::Pick(scatter.stack));
        let Some(ReduceScatter { path, stack }) = scatter else { return result };
        let left_over = |value: Value| match rotated.added.iter().position(|&added| added == value) {
            Some(position) => self.like(value, Op::Pick(rotated.carried + position), &[control]),
            None if self.graph[value].op == Op::Carried(rotated.id, *stack) => result,
            None => self.renamed[value],
        };
        let reduced = self.outside(path[0], left_over(self.graph[path[0]].inputs[0]), rotated);
        path.iter().tuple_windows().fold(reduced, |made, (&operand, &value)| {
            self.with_inputs(value, |input| if input == operand { made } else { left_over(input) })
        })
    }
}
