//! The work of each scope, before it has an order or buffers.
//!
//! A *task* is a stored value's nest, a loop, a conditional, a collective or a Pallas kernel. Each lists the values that it
//! reads, those of the scopes within it included, so that the allocator can tell when a buffer's last reader has run.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::build::NestBuilder;
use crate::graph::scopes::{Scope, Scopes, control_inputs};
use crate::graph::{Graph, Interface, LoopId, Op, PallasId, Pattern, Value};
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
        body: ScopeWork,
    },
    Conditional {
        selector: Value,
        branches: Vec<ScopeWork>,
        /// For each result, the array from outside that some branch updates or passes on, if there is one.
        bases: Vec<Option<Value>>,
    },
    /// A collective with the operands that it reads, or a scalar that differs from one device to another.
    Remote {
        operands: Vec<Claim>,
    },
    /// A Pallas kernel, with its token and its operands. Its own token is its last product.
    Pallas {
        id: PallasId,
        operands: Vec<Claim>,
        /// For each result, the operand that it takes over, if it does.
        bases: Vec<Option<usize>>,
    },
}

pub struct Task {
    pub value: Value,
    pub action: Action,
    /// A value comes once for each time that it is claimed, and once if it is read in any other way.
    pub reads: Vec<Value>,
    pub products: Numbered,
}

pub struct ScopeWork {
    pub scope: Scope,
    pub tasks: Vec<Task>,
    pub yields: Vec<Claim>,
}

impl Claim {
    pub fn reads(&self) -> impl Iterator<Item = Value> + '_ {
        self.copy.reads().unique()
    }
}

impl ScopeWork {
    fn reads(&self) -> impl Iterator<Item = Value> + '_ {
        self.tasks.iter().flat_map(|task| task.reads.iter().copied()).chain(self.yields.iter().flat_map(Claim::reads))
    }
}

pub struct Tasks<'a> {
    graph: &'a Graph,
    scopes: &'a Scopes,
    rewritten: &'a Rewritten,
    interface: &'a Interface,
    members: SecondaryMap<Scope, Vec<Value>>,
    picks: SecondaryMap<Value, Numbered>,
    carried: SecondaryMap<LoopId, Numbered>,
}

impl<'a> Tasks<'a> {
    pub fn of_program(rewritten: &'a Rewritten, scopes: &'a Scopes, interface: &'a Interface) -> ScopeWork {
        let graph = &rewritten.graph;
        let (members, picks, carried) = Default::default();
        let mut this = Tasks { graph, scopes, rewritten, interface, members, picks, carried };
        for (value, node) in graph.nodes.iter().filter(|&(value, _)| rewritten.is_stored(value)) {
            match node.op {
                Op::Parameter(_) | Op::Words(_) | Op::Table(_) => {}
                Op::Pick(index) => this.picks[node.inputs[0]].push((index, value)),
                Op::Collective(_) if let Some(index) = node.op.as_pick() => {
                    this.picks[node.inputs[0]].push((index, value))
                }
                Op::Carried(id, index) => this.carried[id].push((index, value)),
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
                | Op::Conditional { .. } => this.members[scopes.home(value)].push(value),
            }
        }
        this.region(Scope::default(), &graph.results.iter().map(|result| result.1).collect_vec())
    }

    fn region(&self, scope: Scope, yields: &[Value]) -> ScopeWork {
        // The results of one reduction or network share a task.
        let mut siblings: Vec<Vec<Value>> = Vec::new();
        let mut first_tasks = FxHashMap::default();
        for &value in &self.members[scope] {
            let node = &self.graph[value];
            let mut task = siblings.len();
            if let Some((op, _)) = node.op.as_one_of_several() {
                task = *first_tasks.entry((op, &node.inputs)).or_insert(task);
            }
            match siblings.get_mut(task) {
                Some(values) => values.push(value),
                None => siblings.push(vec![value]),
            }
        }
        let tasks = siblings.iter().map(|values| self.task(values)).collect();
        ScopeWork { scope, tasks, yields: yields.iter().map(|&value| self.claim(value)).collect() }
    }

    fn claim(&self, value: Value) -> Claim {
        Claim { value, copy: NestBuilder::new(self.rewritten).copy(value) }
    }

    /// Only a reduction or a network has more than one value.
    fn task(&self, values: &[Value]) -> Task {
        match self.graph[values[0]].op {
            Op::While { id, .. } => self.while_task(values[0], id),
            Op::Conditional { .. } => self.conditional_task(values[0]),
            Op::Collective(ref it) if let Pattern::Pallas(id) = it.pattern => self.pallas_task(values[0], id),
            Op::Collective(_) | Op::PerDevice(_) => self.remote_task(values[0]),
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
            | Op::Network { .. }
            | Op::Carried(..)
            | Op::Pick(_) => self.nest_task(values),
        }
    }

    fn remote_task(&self, value: Value) -> Task {
        let node = &self.graph[value];
        let is_read = |&position: &usize| matches!(&node.op, Op::Collective(collective) if collective.reads(position));
        let (read, awaited) = node.inputs.split_at((0..node.inputs.len()).take_while(is_read).count());
        let operands: Vec<Claim> = read.iter().map(|&input| self.claim(input)).collect();
        let reads = operands.iter().flat_map(Claim::reads).chain(awaited.iter().copied()).unique().collect();
        Task { value, action: Action::Remote { operands }, reads, products: vec![(0, value)] }
    }

    fn pallas_task(&self, value: Value, id: PallasId) -> Task {
        let pallas = &self.interface.pallas[id];
        let operands = self.graph[value].inputs.iter().map(|&input| self.claim(input)).collect_vec();
        // The token comes ahead of the kernel's own operands.
        let base =
            |result: usize| pallas.kernel.aliases.iter().find(|alias| alias.0 == result).map(|alias| 1 + alias.1);
        let bases = (0..pallas.results.len()).map(base).collect_vec();
        let only_read = operands.iter().enumerate().filter(|&(position, _)| !bases.contains(&Some(position)));
        let mut reads = only_read.flat_map(|(_, operand)| operand.reads()).unique().collect_vec();
        reads.extend(bases.iter().flatten().flat_map(|&position| operands[position].reads()));
        let products = self.picks[value].iter().copied().chain([(bases.len(), value)]).collect();
        Task { value, action: Action::Pallas { id, operands, bases }, reads, products }
    }

    fn while_task(&self, value: Value, id: LoopId) -> Task {
        let (before, yields) = control_inputs(self.graph, value);
        let initial: Vec<Claim> = before.iter().map(|&input| self.claim(input)).collect();
        let (condition, next) = (yields[0][0], &yields[0][1..]);
        let body = self.region(self.scopes.inner(value)[0], next);
        let mut reads = initial.iter().flat_map(Claim::reads).collect_vec();
        reads.extend(self.captured(value, body.reads().chain([condition])));
        let action = Action::While { initial, carried: self.carried[id].clone(), condition, body };
        Task { value, action, reads, products: self.picks[value].clone() }
    }

    fn conditional_task(&self, value: Value) -> Task {
        let (before, yields) = control_inputs(self.graph, value);
        let (selector, scopes) = (before[0], self.scopes.inner(value));
        let branches = scopes.iter().zip(yields).map(|(&scope, yields)| self.region(scope, yields)).collect_vec();
        let reads = self.captured(value, branches.iter().flat_map(ScopeWork::reads).chain([selector]));
        let base =
            |index: usize| branches.iter().find_map(|it| self.base_from_outside(it.yields[index].value, it.scope));
        let bases = (0..branches[0].yields.len()).map(base).collect();
        Task {
            value,
            action: Action::Conditional { selector, branches, bases },
            reads,
            products: self.picks[value].clone(),
        }
    }

    /// The stored array from outside a scope of which a value is a later version, through updates, loops and branches.
    fn base_from_outside(&self, mut value: Value, scope: Scope) -> Option<Value> {
        while self.scopes.is_within(self.scopes.home(value), scope) {
            let node = &self.graph[value];
            value = if let Op::Pick(index) = node.op {
                let (before, yields) = control_inputs(self.graph, node.inputs[0]);
                let is_loop = matches!(self.graph[node.inputs[0]].op, Op::While { .. });
                if is_loop { before[index] } else { yields[0][index] }
            } else if let Op::Update(_) = node.op {
                node.inputs[0]
            } else {
                return None;
            };
        }
        (self.rewritten.is_stored(value) && !self.graph[value].is_scalar()).then_some(value)
    }

    /// Those of the values read within a loop or a conditional that come from outside it.
    fn captured(&self, control: Value, reads: impl Iterator<Item = Value>) -> Vec<Value> {
        let inner = self.scopes.inner(control);
        reads.filter(|&read| !inner.contains(&self.scopes.home(read))).unique().collect()
    }

    fn nest_task(&self, values: &[Value]) -> Task {
        let (value, node) = (values[0], &self.graph[values[0]]);
        let nest = NestBuilder::new(self.rewritten).define(value);
        let base = matches!(node.op, Op::Update(_)).then(|| self.claim(node.inputs[0]));
        let reads = nest.reads().unique().chain(base.iter().flat_map(Claim::reads)).collect();
        let position = |value: Value| self.graph[value].op.as_one_of_several().map_or(0, |(_, result)| result);
        let products = values.iter().map(|&sibling| (position(sibling), sibling)).collect();
        Task { value, action: Action::Nest { nest, base }, reads, products }
    }
}
