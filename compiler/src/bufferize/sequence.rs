//! Turns each scope's tasks into statements on buffers.
//!
//! It runs through the program as the machine will. The agenda says which task is next, the allocator which buffers
//! it may write, and at the end of a scope its yields are copied to their destinations, unless they are there already.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::agenda::{Agenda, split_at_value};
use super::allocator::Allocator;
use super::tasks::{Action, Claim, ScopeWork, Task};
use crate::collectives::Expander;
use crate::graph::scopes::Scopes;
use crate::graph::{Graph, Head, Interface, Node, Op, PallasId, Port, Value};
use crate::nest::{BufferId, Home, Kind, Nest, NestProgram, Remote, Statement};

type Statements = Vec<Statement<Nest>>;

/// A loop's condition, and its carried values.
type LoopTest<'a> = (Value, &'a [(usize, Value)]);

pub fn sequence(
    graph: &Graph,
    scopes: &Scopes,
    program: ScopeWork,
    interface: &Interface,
    expander: Expander,
) -> NestProgram {
    let mut this =
        Sequencer { graph, allocator: Allocator::new(graph, scopes), expander, interface, statements: Vec::new() };
    let destinations = this.open_ports(interface);
    let (_, body) = this.region(program, &destinations, None);
    this.statements.extend(body);
    NestProgram { buffers: this.allocator.buffers, statements: this.statements }
}

struct Sequencer<'a> {
    graph: &'a Graph,
    allocator: Allocator<'a>,
    expander: Expander<'a>,
    interface: &'a Interface,
    /// Those of the scope that is running.
    statements: Statements,
}

impl Sequencer<'_> {
    fn emit(&mut self, nests: impl IntoIterator<Item = Nest>) {
        self.statements.extend(nests.into_iter().map(Statement::Step));
    }

    /// Gives the parameters and tables their buffers, and returns those of the results. A result shares the buffer
    /// of its donor, which is how later stages know to keep the read ahead of the write.
    fn open_ports(&mut self, interface: &Interface) -> Vec<BufferId> {
        let mut parameters: FxHashMap<Port, BufferId> = FxHashMap::default();
        for (value, node) in &self.graph.nodes {
            let home = if let Op::Parameter(port) | Op::Words(port) = node.op {
                Home::Parameter(port)
            } else if let Op::Table(table) = node.op {
                Home::Table(table)
            } else {
                continue;
            };
            let mut buffer = self.allocator.buffer(node, home);
            if let Op::Parameter(port) = node.op {
                parameters.insert(port, buffer);
            }
            if node.is_scalar() {
                let in_hbm = std::mem::replace(&mut buffer, self.allocator.fresh(node));
                self.emit([Nest::copy(in_hbm, buffer, &self.allocator.buffers, node.source)]);
            }
            self.allocator.bind(value, buffer);
        }
        let destination = |&(port, value): &(Port, Value)| {
            let donated = interface.donor(port.index).map(|index| Port { index, ..port });
            let home = donated.map_or(Home::Result(port), Home::Parameter);
            let buffer = donated.and_then(|donated| parameters.get(&donated).copied());
            let buffer = buffer.unwrap_or_else(|| self.allocator.buffer(&self.graph[value], home));
            self.allocator.allow_writing(buffer);
            buffer
        };
        self.graph.results.iter().map(destination).collect()
    }

    /// The statements that the test needs, if there is one, and then the rest.
    fn region(
        &mut self,
        region: ScopeWork,
        destinations: &[BufferId],
        test: Option<LoopTest>,
    ) -> (Statements, Statements) {
        let outer_scope = std::mem::replace(&mut self.allocator.scope, region.scope);
        let outer_statements = std::mem::take(&mut self.statements);
        for (claim, &destination) in region.yields.iter().zip(destinations) {
            self.allocator.direct_to(claim.value, destination);
            self.allocator.count_reads(claim.reads(), 1);
        }
        let mut tasks = region.tasks;
        tasks.iter().for_each(|task| self.allocator.count_reads(task.reads.iter().copied(), 1));
        if let Some((condition, carried)) = test {
            // The carried values are the loop's results if it ends here.
            let kept = || carried.iter().map(|carried| carried.1).chain([condition]);
            // So are those that no trip reads, which have no value whose reads could be counted.
            let is_unread = |index: &usize| carried.iter().all(|carried| carried.0 != *index);
            let unread = (0..destinations.len()).filter(is_unread).map(|index| destinations[index]).collect_vec();
            let (needed, others) = split_at_value(tasks, condition);
            self.allocator.count_reads(kept(), 1);
            unread.iter().for_each(|&buffer| self.allocator.reserve(buffer));
            self.run_all(needed);
            unread.iter().for_each(|&buffer| self.allocator.clear(buffer));
            self.allocator.count_reads(kept(), -1);
            tasks = others;
        }
        let head = std::mem::take(&mut self.statements);
        self.run_all(tasks);
        let copies = self.allocator.deliver(&region.yields, destinations);
        self.emit(copies);
        self.allocator.scope = outer_scope;
        (head, std::mem::replace(&mut self.statements, outer_statements))
    }

    fn run_all(&mut self, tasks: Vec<Task>) {
        let mut agenda = Agenda::new(tasks, self.graph);
        while let Some(task) = agenda.next(self.graph, |task| self.allocator.would_clobber(task)) {
            self.run(task);
        }
    }

    fn run(&mut self, Task { value, action, mut reads, products }: Task) {
        let mut hints: FxHashMap<usize, BufferId> = FxHashMap::default();
        hints.extend(products.iter().filter_map(|&(index, product)| Some((index, self.allocator.hint(product)?))));
        let hint = |index: usize| hints.get(&index).copied();
        let results: Vec<BufferId> = match action {
            Action::Nest { nest, base } => {
                let buffers = match base {
                    Some(base) => vec![self.claim(&base, hint(0), &mut reads)],
                    None => (0..nest.stores.len()).map(|index| self.output(&nest, index, hint(index))).collect(),
                };
                self.emit([self.allocator.placed(&nest, &buffers)]);
                buffers
            }
            Action::While { initial, carried, condition, body } => {
                // What is computed from an array goes first, so that the array itself can then be taken over.
                let is_stored = |&index: &usize| initial[index].reads().any(|read| read == initial[index].value);
                let in_order = (0..initial.len()).sorted_by_key(is_stored);
                let claimed = in_order.map(|index| (index, self.claim(&initial[index], hint(index), &mut reads)));
                let buffers: Vec<BufferId> = claimed.sorted().map(|(_, buffer)| buffer).collect();
                for (claim, &buffer) in initial.iter().zip(&buffers) {
                    self.allocator.clear(buffer);
                    self.allocator.buffers[buffer].starts_undefined |= self.graph[claim.value].op == Op::Undefined;
                }
                carried.iter().for_each(|&(index, value)| self.allocator.bind(value, buffers[index]));
                let (head, body) = self.region(body, &buffers, Some((condition, &carried)));
                self.statements.push(Statement::While { head, condition: self.allocator.place(condition), body });
                buffers
            }
            Action::Conditional { selector, branches, bases } => self.conditional(selector, branches, &bases, hint),
            Action::Remote { operands } => vec![self.remote(value, &operands, hint(0))],
            Action::Pallas { id, operands, bases } => self.pallas((value, id), &operands, &bases, hint, &mut reads),
        };
        products.into_iter().for_each(|(index, product)| self.allocator.bind(product, results[index]));
        self.allocator.count_reads(reads, -1);
    }

    fn remote(&mut self, value: Value, operands: &[Claim], hint: Option<BufferId>) -> BufferId {
        let operands = operands.iter().map(|operand| self.in_memory(operand)).collect_vec();
        let (node, result) = (&self.graph[value], self.allocator.free_or_fresh(hint, value));
        let buffers = &mut self.allocator.buffers;
        if let Op::Collective(collective) = &node.op {
            self.statements.extend(self.expander.expand(&collective.pattern, &operands, result, buffers, node.source));
        } else if let Op::PerDevice(column) = &node.op {
            self.statements.extend(self.expander.look_up(column, result, buffers, node.source));
        }
        result
    }

    /// One nest stands for the kernel until the buffers have their layouts. Gives its results, and then its token.
    fn pallas(
        &mut self,
        (value, id): (Value, PallasId),
        operands: &[Claim],
        bases: &[Option<usize>],
        hint: impl Fn(usize) -> Option<BufferId>,
        reads: &mut Vec<Value>,
    ) -> Vec<BufferId> {
        let only_read = |(position, operand)| (!bases.contains(&Some(position))).then(|| self.in_memory(operand));
        let (mut loads, node) = (operands.iter().enumerate().map(only_read).collect_vec(), &self.graph[value]);
        let mut results = Vec::new();
        for (index, (base, head)) in bases.iter().zip(&self.interface.pallas[id].results).enumerate() {
            let hint = hint(index).filter(|buffer| !results.contains(buffer));
            results.push(match *base {
                Some(position) => *loads[position].insert(self.claim(&operands[position], hint, reads)),
                None => {
                    let free = hint.filter(|&buffer| self.allocator.is_free(buffer));
                    free.unwrap_or_else(|| self.allocator.fresh(&Node { head: head.clone(), ..node.clone() }))
                }
            });
        }
        results.iter().for_each(|&buffer| self.allocator.clear(buffer));
        let (loads, token) = (loads.into_iter().flatten().collect_vec(), self.allocator.fresh(node));
        self.emit([Nest::remote(Remote::Pallas(id), &loads, &[&[token], &results[..]].concat(), node.source)]);
        [results, vec![token]].concat()
    }

    /// A buffer that holds a value, to be read only.
    fn in_memory(&mut self, claim: &Claim) -> BufferId {
        if claim.reads().any(|read| read == claim.value) {
            return self.allocator.place(claim.value);
        }
        let buffer = self.allocator.fresh(&self.graph[claim.value]);
        self.emit([self.allocator.placed(&claim.copy, &[buffer])]);
        buffer
    }

    /// Gives the buffers of its results. A result takes that of its base, unless something else is yet to read that.
    fn conditional(
        &mut self,
        selector: Value,
        branches: Vec<ScopeWork>,
        bases: &[Option<Value>],
        hint: impl Fn(usize) -> Option<BufferId>,
    ) -> Vec<BufferId> {
        let (mut buffers, mut taken_over) = (Vec::new(), Vec::new());
        for (index, (claim, base)) in branches[0].yields.iter().zip(bases).enumerate() {
            let base = base.filter(|base| self.allocator.is_last_reader(*base) && !taken_over.contains(base));
            taken_over.extend(base);
            buffers.push(match base {
                Some(base) => self.allocator.place(base),
                None => self.allocator.free_or_fresh(hint(index), claim.value),
            });
        }
        let mut statements = Vec::new();
        for branch in branches {
            taken_over.iter().for_each(|&base| self.allocator.lend(base, branch.scope));
            statements.push(self.region(branch, &buffers, None).1);
            taken_over.iter().for_each(|&base| self.allocator.take_back(base));
        }
        self.statements.push(Statement::Conditional { selector: self.allocator.place(selector), branches: statements });
        buffers
    }

    /// The buffer for one of a nest's stores.
    fn output(&mut self, nest: &Nest<Value>, index: usize, hint: Option<BufferId>) -> BufferId {
        hint.filter(|&buffer| self.allocator.may_write(nest, buffer)).unwrap_or_else(|| {
            // The results of a reduction or a network differ in type, and some may have no node.
            let node = &self.graph[nest.stores[index].array];
            let ty = match &nest.kind {
                Kind::Reduce { reducer, .. } => reducer.combine.output_type(index),
                Kind::Network(network) => network.formula.output_type(index),
                Kind::Map | Kind::Contract { .. } | Kind::Scatter(_) | Kind::Remote(_) => node.ty,
            };
            self.allocator.fresh(&Node { head: Head::new(node.op.clone(), ty, &node.dims), ..node.clone() })
        })
    }

    /// The claim's reads leave `reads`.
    fn claim(&mut self, claim: &Claim, hint: Option<BufferId>, reads: &mut Vec<Value>) -> BufferId {
        for read in claim.reads() {
            if let Some(at) = reads.iter().position(|&other| other == read) {
                reads.swap_remove(at);
            }
        }
        let (buffer, copy) = self.allocator.claim(claim, hint);
        self.emit(copy);
        buffer
    }
}
