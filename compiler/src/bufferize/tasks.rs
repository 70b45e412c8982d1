//! The work of each scope, before it has an order or buffers.

use cranelift_entity::SecondaryMap;
use indexmap::IndexMap;
use itertools::Itertools;

use super::build::NestBuilder;
use crate::graph::scopes::{Scope, Scopes, control_inputs};
use crate::graph::{Graph, LoopId, Op, Value};
use crate::nest::Nest;
use crate::rewrite::Rewritten;

/// A value that something takes over as its own, with the nest that would copy it.
pub struct Claim {
    pub value: Value,
    pub copy: Nest<Value>,
}

/// Those of a task's results or carried values that something uses, with their positions among all.
pub type Numbered = Vec<(usize, Value)>;

#[expect(clippy::large_enum_variant, reason = "nearly all work is of the largest kind")]
pub enum Action {
    Nest {
        nest: Nest<Value>,
        /// The array that it updates.
        base: Option<Claim>,
    },
    While {
        initial: Vec<Claim>,
        carried: Numbered,
        condition: Value,
        body: Region,
    },
    Conditional {
        selector: Value,
        branches: Vec<Region>,
    },
}

pub struct Task {
    pub value: Value,
    pub work: Action,
    /// A value comes once for each time that it is claimed, and once if it is read in any other way.
    pub reads: Vec<Value>,
    pub products: Numbered,
}

pub struct Region {
    pub scope: Scope,
    pub tasks: Vec<Task>,
    pub yields: Vec<Claim>,
}

impl Claim {
    pub fn reads(&self) -> impl Iterator<Item = Value> + '_ {
        self.copy.reads().unique()
    }
}

impl Region {
    fn reads(&self) -> impl Iterator<Item = Value> + '_ {
        self.tasks.iter().flat_map(|task| task.reads.iter().copied()).chain(self.yields.iter().flat_map(Claim::reads))
    }
}

pub struct Tasks<'a> {
    graph: &'a Graph,
    scopes: &'a Scopes,
    rewritten: &'a Rewritten,
    members: SecondaryMap<Scope, Vec<Value>>,
    picks: SecondaryMap<Value, Numbered>,
    carried: SecondaryMap<LoopId, Numbered>,
}

impl<'a> Tasks<'a> {
    pub fn of_program(rewritten: &'a Rewritten, scopes: &'a Scopes) -> Region {
        let graph = &rewritten.graph;
        let (members, picks, carried) = Default::default();
        let mut this = Tasks { graph, scopes, rewritten, members, picks, carried };
        for (value, node) in graph.nodes.iter().filter(|&(value, _)| rewritten.is_stored(value)) {
            match node.op {
                Op::Parameter(_) | Op::Words(_) | Op::Table(_) => {}
                Op::Pick(index) => this.picks[node.inputs[0]].push((index, value)),
                Op::Carried(id, index) => this.carried[id].push((index, value)),
                _ => this.members[scopes.home(value)].push(value),
            }
        }
        this.region(Scope::default(), &graph.results.iter().map(|result| result.1).collect_vec())
    }

    fn region(&self, scope: Scope, yields: &[Value]) -> Region {
        // The results of one reduction share a task.
        let mut siblings: IndexMap<_, Vec<Value>> = IndexMap::new();
        for &value in &self.members[scope] {
            let node = &self.graph[value];
            let key = match &node.op {
                Op::Reduce { reducer, axes, .. } => Ok((reducer, axes, &node.inputs)),
                _ => Err(value),
            };
            siblings.entry(key).or_default().push(value);
        }
        let tasks = siblings.values().map(|values| self.task(values)).collect();
        Region { scope, tasks, yields: yields.iter().map(|&value| self.claim(value)).collect() }
    }

    fn claim(&self, value: Value) -> Claim {
        Claim { value, copy: NestBuilder::new(self.rewritten).copy(value) }
    }

    fn task(&self, values: &[Value]) -> Task {
        let value = values[0];
        let node = &self.graph[value];
        let ((before, yields), inner) = (control_inputs(self.graph, value), self.scopes.inner(value));
        let is_outer = |read: &Value| !inner.contains(&self.scopes.home(*read));
        let mut products = self.picks[value].clone();
        let (reads, work) = match node.op {
            Op::While { id, .. } => {
                let initial: Vec<Claim> = before.iter().map(|&input| self.claim(input)).collect();
                let (condition, body) = (yields[0][0], self.region(inner[0], &yields[0][1..]));
                let captured = body.reads().chain([condition]).filter(is_outer).unique();
                (
                    initial.iter().flat_map(Claim::reads).chain(captured).collect(),
                    Action::While { initial, carried: self.carried[id].clone(), condition, body },
                )
            }
            Op::Conditional { .. } => {
                let branches: Vec<Region> =
                    inner.iter().zip(yields).map(|(&scope, yields)| self.region(scope, yields)).collect();
                let captured = branches.iter().flat_map(Region::reads).chain([before[0]]).filter(is_outer).unique();
                (captured.collect(), Action::Conditional { selector: before[0], branches })
            }
            _ => {
                let nest = NestBuilder::new(self.rewritten).define(value);
                let base = matches!(node.op, Op::Update(_)).then(|| self.claim(node.inputs[0]));
                let position = |value| if let Op::Reduce { result, .. } = self.graph[value].op { result } else { 0 };
                products.extend(values.iter().map(|&sibling| (position(sibling), sibling)));
                (nest.reads().unique().chain(base.iter().flat_map(Claim::reads)).collect(), Action::Nest { nest, base })
            }
        };
        Task { value, work, reads, products }
    }
}
