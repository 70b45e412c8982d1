//! Which buffer holds which value, as the program runs.
//!
//! An update, a loop and a result each take over the buffer of their operand when nothing else still needs it, and
//! copy it otherwise. A conditional takes it over too, and lends it to each branch in turn.
//! A value that is bound for a loop's carried buffer is computed straight into it where that is safe.

use std::collections::BTreeSet;

use cranelift_entity::SecondaryMap;

use super::tasks::{Action, Claim, Task};
use crate::graph::scopes::{Scope, Scopes};
use crate::graph::{Graph, Node, Op, Value};
use crate::nest::{Access, Buffer, BufferId, Buffers, Home, Kind, Layout, Nest};

#[derive(Clone, Copy, Default, PartialEq)]
enum Content {
    #[default]
    Nothing,
    Value(Value),
    /// No value is bound to it, but it must not look free: to the other claims of one loop, or to a loop's test.
    Claimed,
}

pub struct Allocator<'a> {
    graph: &'a Graph,
    scopes: &'a Scopes,
    pub buffers: Buffers,
    /// The scope that is running. Only its own values can be overwritten.
    pub scope: Scope,
    is_writable: SecondaryMap<BufferId, bool>,
    contents: SecondaryMap<BufferId, Content>,
    places: SecondaryMap<Value, Option<BufferId>>,
    /// Where a value is bound for, in the end.
    hints: SecondaryMap<Value, Option<BufferId>>,
    /// How many reads of a value its own scope has yet to make.
    reads_left: SecondaryMap<Value, usize>,
    /// The branch that a value is lent to, which then counts as its own scope.
    borrowers: SecondaryMap<Value, Option<Scope>>,
}

impl<'a> Allocator<'a> {
    pub fn new(graph: &'a Graph, scopes: &'a Scopes) -> Self {
        let (buffers, scope, is_writable, contents, places, hints, reads_left, borrowers) = Default::default();
        Allocator { graph, scopes, buffers, scope, is_writable, contents, places, hints, reads_left, borrowers }
    }

    pub fn buffer(&mut self, like: &Node, home: Home) -> BufferId {
        let (dims, layout) = (like.dims.clone(), Layout::default());
        let index_limit = if let Op::Indices { limit } = like.op { Some(limit) } else { None };
        let (ty, source) = (like.ty, like.source);
        let buffer = self.buffers.push(Buffer { ty, dims, home, layout, index_limit, starts_undefined: false, source });
        self.is_writable[buffer] = matches!(home, Home::Temporary | Home::Scalar);
        buffer
    }

    pub fn fresh(&mut self, like: &Node) -> BufferId {
        self.buffer(like, if like.is_scalar() { Home::Scalar } else { Home::Temporary })
    }

    pub fn allow_writing(&mut self, buffer: BufferId) {
        self.is_writable[buffer] = true;
    }

    pub fn bind(&mut self, value: Value, buffer: BufferId) {
        (self.places[value], self.contents[buffer]) = (Some(buffer), Content::Value(value));
    }

    /// Keeps a buffer from being handed out, until it is cleared or bound.
    pub fn reserve(&mut self, buffer: BufferId) {
        self.contents[buffer] = Content::Claimed;
    }

    pub fn clear(&mut self, buffer: BufferId) {
        self.contents[buffer] = Content::Nothing;
    }

    pub fn place(&self, value: Value) -> BufferId {
        self.places[value].expect("a value is stored before it is read")
    }

    pub fn count_reads(&mut self, values: impl IntoIterator<Item = Value>, change: isize) {
        for value in values {
            if self.owner(value) == self.scope {
                self.reads_left[value] = self.reads_left[value].wrapping_add_signed(change);
            }
        }
    }

    fn owner(&self, value: Value) -> Scope {
        self.borrowers[value].unwrap_or(self.scopes.home(value))
    }

    /// Whether the task that is running, which reads a value, may overwrite it.
    pub fn is_last_reader(&self, value: Value) -> bool {
        self.is_owned(value) && self.reads_left[value] == 1
    }

    /// Lets a branch overwrite a value of which its conditional is the last reader.
    pub fn lend(&mut self, value: Value, branch: Scope) {
        self.bind(value, self.place(value));
        (self.borrowers[value], self.reads_left[value]) = (Some(branch), 0);
    }

    /// The reverse of [`Self::lend`].
    pub fn take_back(&mut self, value: Value) {
        (self.borrowers[value], self.reads_left[value]) = (Some(self.scope), 1);
        self.clear(self.place(value));
    }

    /// Records the buffer that a value must end in. The arrays that it is an update of are bound for the same one.
    pub fn direct_to(&mut self, mut value: Value, buffer: BufferId) {
        let to_scalar = self.buffers[buffer].home == Home::Scalar;
        while self.scopes.home(value) == self.scope
            && self.hints[value].is_none()
            && self.graph[value].is_scalar() == to_scalar
        {
            self.hints[value] = Some(buffer);
            let Op::Update(_) = self.graph[value].op else { break };
            value = self.graph[value].inputs[0];
        }
    }

    pub fn hint(&self, value: Value) -> Option<BufferId> {
        self.hints[value]
    }

    /// The value that a task wants to overwrite while other tasks are yet to read it.
    pub fn would_clobber(&self, task: &Task) -> Option<Value> {
        let has_other_readers =
            |&value: &Value| self.reads_left[value] > task.reads.iter().filter(|&&read| read == value).count();
        let base = match &task.action {
            Action::Nest { base, .. } => base,
            Action::Remote { .. } => &None,
            Action::Conditional { bases, .. } => {
                return bases.iter().flatten().copied().filter(|&value| self.is_owned(value)).find(has_other_readers);
            }
            Action::Pallas { operands, bases, .. } => {
                let taken_over = bases.iter().flatten().map(|&position| operands[position].value);
                return taken_over.filter(|&value| self.is_owned(value)).find(has_other_readers);
            }
            Action::While { initial, .. } => {
                let arrays = initial.iter().map(|claim| claim.value).filter(|&value| !self.graph[value].is_scalar());
                return arrays.filter(|&value| self.is_owned(value)).find(has_other_readers);
            }
        };
        // A scalar is copied into place at the end, which costs less than a step that comes between two nests.
        if self.graph[task.value].is_scalar() {
            return None;
        }
        let value = match base {
            Some(base) => Some(base.value).filter(|&value| self.is_owned(value))?,
            None => self.value_in(self.hints[task.value]?)?,
        };
        Some(value).filter(has_other_readers)
    }

    fn value_in(&self, buffer: BufferId) -> Option<Value> {
        if let Content::Value(value) = self.contents[buffer] { Some(value) } else { None }
    }

    fn is_owned(&self, value: Value) -> bool {
        self.owner(value) == self.scope && self.places[value].is_some_and(|buffer| self.is_writable[buffer])
    }

    pub fn is_free(&self, buffer: BufferId) -> bool {
        self.contents[buffer] != Content::Claimed && self.value_in(buffer).is_none_or(|held| self.reads_left[held] == 0)
    }

    pub fn free_or_fresh(&mut self, hint: Option<BufferId>, like: Value) -> BufferId {
        hint.filter(|&buffer| self.is_free(buffer)).unwrap_or_else(|| self.fresh(&self.graph[like]))
    }

    /// A nest may overwrite what it alone still reads, if it reads each element only where it writes it.
    pub fn may_write(&self, nest: &Nest<Value>, buffer: BufferId) -> bool {
        self.is_free(buffer)
            || self.value_in(buffer).is_some_and(|value| {
                self.reads_left[value] == 1 && nest.reads().any(|read| read == value) && reads_in_step(nest, value)
            })
    }

    /// A buffer for the claimed value that may be overwritten, and any copy that must fill it. The claim's reads are
    /// counted off.
    pub fn claim(&mut self, claim: &Claim, hint: Option<BufferId>) -> (BufferId, Option<Nest>) {
        // A claim makes an iota or a splat afresh, so the one read that is left may be another's.
        let is_last_reader = self.reads_left[claim.value] == 1 && claim.reads().any(|read| read == claim.value);
        let is_taken_over = self.is_owned(claim.value) && is_last_reader;
        let buffer = if is_taken_over { self.place(claim.value) } else { self.free_or_fresh(hint, claim.value) };
        let is_copied = !is_taken_over && self.graph[claim.value].op != Op::Undefined;
        self.count_reads(claim.reads(), -1);
        self.contents[buffer] = Content::Claimed;
        (buffer, is_copied.then(|| self.placed(&claim.copy, &[buffer])))
    }

    /// The copies of all that is not yet where it belongs, in an order that makes them act as if at once.
    pub fn deliver(&mut self, yields: &[Claim], destinations: &[BufferId]) -> Vec<Nest> {
        let is_there = |value, to| self.places[value] == Some(to) && self.value_in(to) == Some(value);
        let moves: Vec<(&Claim, BufferId)> =
            yields.iter().zip(destinations.iter().copied()).filter(|&(claim, to)| !is_there(claim.value, to)).collect();
        let overwritten: BTreeSet<BufferId> = moves.iter().map(|step| step.1).collect();
        let (mut to_stages, mut direct, mut from_stages) = (Vec::new(), Vec::new(), Vec::new());
        for (claim, to) in moves {
            if claim.reads().any(|read| overwritten.contains(&self.place(read))) {
                let stage = self.fresh(&self.graph[claim.value]);
                to_stages.push(self.placed(&claim.copy, &[stage]));
                from_stages.push(Nest::copy(stage, to, &self.buffers, self.graph[claim.value].source));
            } else {
                direct.push(self.placed(&claim.copy, &[to]));
            }
        }
        yields.iter().for_each(|claim| self.count_reads(claim.reads(), -1));
        to_stages.into_iter().chain(direct).chain(from_stages).collect()
    }

    /// The nest on the buffers that hold its operands, storing to these.
    pub fn placed(&self, nest: &Nest<Value>, buffers: &[BufferId]) -> Nest {
        let loads = nest.loads.iter().map(|load| load.renamed(|value| self.place(value))).collect();
        let store = |(store, &array): (&Access<Value>, &BufferId)| Access {
            array,
            placement: store.placement.clone(),
            starts: store.starts.iter().map(|&start| self.place(start)).collect(),
        };
        let stores = nest.stores.iter().zip(buffers).map(store).collect();
        let Nest { sizes, formula, kind, sources, .. } = nest.clone();
        Nest { sizes, loads, formula, kind, stores, sources }
    }
}

/// Whether a nest reads each element of a value only at the point where it stores to the same position.
fn reads_in_step(nest: &Nest<Value>, value: Value) -> bool {
    let is_start = nest.loads.iter().any(|load| load.starts.contains(&value));
    nest.kind == Kind::Map
        && !is_start
        && nest.loads.iter().all(|load| load.array != value || load.placement == nest.stores[0].placement)
}
