//! Where each node runs: as far out of loops as its inputs allow, and as far into branches as its users do.

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use smallvec::SmallVec;

use crate::graph::{Graph, LoopId, Op, Value};

/// The default is the whole program.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope(u32);
entity_impl!(Scope, "scope");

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
        _ => (inputs, Vec::new()),
    }
}

impl Scopes {
    pub fn of(graph: &Graph) -> Scopes {
        let mut varies_with: SecondaryMap<Value, SmallVec<[LoopId; 2]>> = SecondaryMap::new();
        for (value, node) in &graph.nodes {
            let mut loops: SmallVec<[LoopId; 2]> =
                node.inputs.iter().flat_map(|&input| varies_with[input].clone()).collect();
            match node.op {
                Op::Carried(id, _) => loops.push(id),
                Op::While { id, within } => {
                    loops = loops.into_iter().filter(|&other| other != id).chain(within).collect()
                }
                _ => {}
            }
            loops.sort_unstable();
            loops.dedup();
            varies_with[value] = loops;
        }

        let mut scopes = Scopes {
            nesting: [Nesting::default()].into_iter().collect(),
            homes: SecondaryMap::new(),
            inner: SecondaryMap::new(),
        };
        let mut wanted_in: SecondaryMap<Value, Option<Scope>> = SecondaryMap::new();
        graph.results.iter().for_each(|&(_, value)| wanted_in[value] = Some(Scope::default()));
        for (value, node) in graph.nodes.iter().rev() {
            let home = scopes.hoisted(wanted_in[value].unwrap_or_default(), &varies_with[value]);
            scopes.homes[value] = home;
            let (before, yields) = control_inputs(graph, value);
            let repeats = if let Op::While { id, .. } = node.op { Some(id) } else { None };
            let depth = scopes.nesting[home].depth + 1;
            let loops = scopes.nesting[home].loops + usize::from(repeats.is_some());
            let inner: Vec<Scope> =
                yields.iter().map(|_| scopes.nesting.push(Nesting { parent: home, depth, loops, repeats })).collect();
            for (inputs, &scope) in [before].into_iter().chain(yields).zip([home].iter().chain(&inner)) {
                for &input in inputs {
                    wanted_in[input] = Some(wanted_in[input].map_or(scope, |other| scopes.enclosing(scope, other)));
                }
            }
            scopes.inner[value] = inner;
        }
        // A result of a loop or a conditional is there as soon as that ends, and a carried value as soon as it starts.
        let bodies: rustc_hash::FxHashMap<LoopId, Scope> =
            scopes.nesting.iter().filter_map(|(scope, nesting)| Some((nesting.repeats?, scope))).collect();
        for (value, node) in &graph.nodes {
            match node.op {
                Op::Pick(_) => scopes.homes[value] = scopes.homes[node.inputs[0]],
                Op::Carried(id, _) => scopes.homes[value] = bodies[&id],
                Op::Parameter(_) | Op::Words(_) | Op::Table(_) => scopes.homes[value] = Scope::default(),
                _ => {}
            }
        }
        scopes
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

    fn enclosing(&self, mut a: Scope, mut b: Scope) -> Scope {
        while a != b {
            let deeper = if self.nesting[a].depth >= self.nesting[b].depth { &mut a } else { &mut b };
            *deeper = self.nesting[*deeper].parent;
        }
        a
    }
}
