//! Where each node runs: as far out of loops as its inputs allow, and as far into branches as its users do.

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::graph::{Graph, LoopId, Op, Value};

/// A loop's body or a conditional's branch. The default is the whole program.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope(u32);
entity_impl!(Scope, "scope");

type Loops = SmallVec<[LoopId; 2]>;

#[derive(Clone, Copy, Default)]
struct Nesting {
    parent: Scope,
    depth: usize,
    /// How many of the scopes around it, itself included, are loops.
    loops: usize,
    /// Set for a loop, and not for a branch.
    repeats: Option<LoopId>,
}

pub struct Scopes {
    nesting: PrimaryMap<Scope, Nesting>,
    homes: SecondaryMap<Value, Scope>,
    /// A `While`'s body, or a `Conditional`'s branches.
    inner: SecondaryMap<Value, Vec<Scope>>,
}

/// The inputs of a `While` or `Conditional` that it reads before it starts, and those that each inner scope yields.
pub fn control_inputs(graph: &Graph, control: Value) -> (&[Value], Vec<&[Value]>) {
    let inputs = &graph[control].inputs;
    match graph[control].op {
        Op::While { .. } => (&inputs[..inputs.len() / 2], vec![&inputs[inputs.len() / 2..]]),
        Op::Conditional { branches } => (&inputs[..1], inputs[1..].chunks((inputs.len() - 1) / branches).collect()),
        Op::Parameter(_)
        | Op::Words(_)
        | Op::Table(_)
        | Op::Splat(_)
        | Op::Iota(_)
        | Op::Undefined
        | Op::Elementwise(_)
        | Op::View(_)
        | Op::Gather(_)
        | Op::Update(_)
        | Op::Indices { .. }
        | Op::Reduce { .. }
        | Op::Contract { .. }
        | Op::Scatter(_)
        | Op::PerDevice(_)
        | Op::Collective(_)
        | Op::Network { .. }
        | Op::Carried(..)
        | Op::Pick(_) => (inputs, Vec::new()),
    }
}

/// The loops with whose trips each value changes.
fn loops_of_values(graph: &Graph) -> SecondaryMap<Value, Loops> {
    let mut varies_with: SecondaryMap<Value, Loops> = SecondaryMap::new();
    for (value, node) in &graph.nodes {
        let mut loops: Loops = node.inputs.iter().flat_map(|&input| varies_with[input].clone()).collect();
        if let Op::Carried(id, _) = node.op {
            loops.push(id);
        } else if let Op::While { id, within } = node.op {
            loops.retain(|other| *other != id);
            loops.extend(within);
        } else if let Op::Collective(collective) = &node.op {
            loops.extend(collective.within);
        }
        loops.sort_unstable();
        loops.dedup();
        varies_with[value] = loops;
    }
    varies_with
}

impl Scopes {
    pub fn of(graph: &Graph) -> Scopes {
        let nesting = [Nesting::default()].into_iter().collect();
        let mut scopes = Scopes { nesting, homes: SecondaryMap::new(), inner: SecondaryMap::new() };
        scopes.place_by_users(graph);
        scopes.place_by_origin(graph);
        scopes
    }

    /// Each value goes to the innermost scope that holds all its users, and then out of the loops that do not change it.
    fn place_by_users(&mut self, graph: &Graph) {
        let varies_with = loops_of_values(graph);
        let mut wanted_in: SecondaryMap<Value, Option<Scope>> = SecondaryMap::new();
        graph.results.iter().for_each(|&(_, value)| wanted_in[value] = Some(Scope::default()));
        for (value, node) in graph.nodes.iter().rev() {
            let home = self.hoisted(wanted_in[value].unwrap_or_default(), &varies_with[value]);
            self.homes[value] = home;
            let (before, yields) = control_inputs(graph, value);
            let mut wanted = vec![(before, home)];
            for inputs in yields {
                let repeats = if let Op::While { id, .. } = node.op { Some(id) } else { None };
                let inner = self.open(home, repeats);
                self.inner[value].push(inner);
                wanted.push((inputs, inner));
            }
            for (inputs, scope) in wanted {
                for &input in inputs {
                    wanted_in[input] = Some(wanted_in[input].map_or(scope, |other| self.enclosing(scope, other)));
                }
            }
        }
    }

    fn open(&mut self, parent: Scope, repeats: Option<LoopId>) -> Scope {
        let Nesting { depth, loops, .. } = self.nesting[parent];
        self.nesting.push(Nesting { parent, depth: depth + 1, loops: loops + usize::from(repeats.is_some()), repeats })
    }

    /// A result of a loop or a conditional is there as soon as that ends, a carried value as soon as its loop starts,
    /// and a parameter from the first.
    fn place_by_origin(&mut self, graph: &Graph) {
        let bodies: FxHashMap<LoopId, Scope> =
            self.nesting.iter().filter_map(|(scope, nesting)| Some((nesting.repeats?, scope))).collect();
        for (value, node) in &graph.nodes {
            match node.op {
                Op::Pick(_) => self.homes[value] = self.homes[node.inputs[0]],
                Op::Collective(_) if node.op.as_pick().is_some() => self.homes[value] = self.homes[node.inputs[0]],
                Op::Carried(id, _) => self.homes[value] = bodies[&id],
                Op::Parameter(_) | Op::Words(_) | Op::Table(_) => self.homes[value] = Scope::default(),
                Op::Splat(_)
                | Op::Iota(_)
                | Op::Undefined
                | Op::Elementwise(_)
                | Op::View(_)
                | Op::Gather(_)
                | Op::Update(_)
                | Op::Indices { .. }
                | Op::Reduce { .. }
                | Op::Contract { .. }
                | Op::Scatter(_)
                | Op::PerDevice(_)
                | Op::Collective(_)
                | Op::Network { .. }
                | Op::While { .. }
                | Op::Conditional { .. } => {}
            }
        }
    }

    pub fn home(&self, value: Value) -> Scope {
        self.homes[value]
    }

    pub fn inner(&self, control: Value) -> &[Scope] {
        &self.inner[control]
    }

    pub fn loops_around(&self, scope: Scope) -> usize {
        self.nesting[scope].loops
    }

    /// Whether a scope is another, or lies inside it.
    pub fn is_within(&self, scope: Scope, outer: Scope) -> bool {
        self.enclosing(scope, outer) == outer
    }

    /// The scope just outside the outermost loop that can be left: one can, if the value changes with neither it nor
    /// any loop inside it.
    fn hoisted(&self, wanted_in: Scope, varies_with: &[LoopId]) -> Scope {
        let (mut best, mut scope) = (wanted_in, wanted_in);
        while scope != Scope::default() {
            let Nesting { parent, repeats, .. } = self.nesting[scope];
            match repeats {
                Some(id) if varies_with.contains(&id) => break,
                Some(_) => best = parent,
                None => {}
            }
            scope = parent;
        }
        best
    }

    /// The innermost scope that holds both.
    fn enclosing(&self, mut a: Scope, mut b: Scope) -> Scope {
        while a != b {
            let deeper = if self.nesting[a].depth >= self.nesting[b].depth { &mut a } else { &mut b };
            *deeper = self.nesting[*deeper].parent;
        }
        a
    }
}
