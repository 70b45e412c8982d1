//! The program as loop nests over buffers, in the order in which they run.
//!
//! A nest runs over a box of axes. At each point it loads elements through affine maps and works out a formula, and
//! then either stores the results, reduces them, multiplies and sums them on the MXU, sends them through a
//! network, or scatters them.

mod amount;
mod arithmetic;
mod exchange;
mod layout;
mod print;
mod script;
mod verify;
mod words;

use std::sync::Arc;

pub use amount::Amount;
pub(crate) use arithmetic::arithmetic;
pub use arithmetic::{Folded, Operator};
use cranelift_entity::{PrimaryMap, entity_impl};
pub use exchange::{Corner, Edge, Exchange, ExchangeId, Load, Remote, Sibling, Stage, Transfer};
pub use layout::Layout;
pub use print::{quoted, size_text};
pub use script::{Base, Descriptor, Effect, Location, Script};
use tpuc_frontend::ir::{BinaryOp, UnaryOp};
use tpuc_tensor::ElementType;

use crate::graph::formula::{Formula, Prim, Reducer, Term};
use crate::graph::map::{Axes, Dims, Map};
use crate::graph::{Network, Placement, Port, SourceId, TableId};

/// A longer formula would not fit in a page of the driver.
const MOST_SCALAR_TERMS: usize = 80;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId(u32);
entity_impl!(BufferId, "b");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// A donated parameter also holds the result that takes its place.
    Parameter(Port),
    Result(Port),
    Table(TableId),
    Temporary,
    /// A word of SMEM, or one for each element of a Pallas kernel's array.
    Scalar,
    /// A Pallas kernel's own, in VMEM: a matrix that its DMAs, loads and stores name, and that has its layout from the start.
    Reference,
    /// A temporary of a Pallas kernel, which must stay in VMEM.
    Scratch,
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub ty: ElementType,
    pub dims: Dims,
    pub home: Home,
    pub layout: Layout,
    /// Set where it holds an [`Op::Indices`](crate::graph::Op::Indices).
    pub index_limit: Option<usize>,
    /// Set where a loop is to fill it, and may carry it about before that.
    pub starts_undefined: bool,
    pub source: SourceId,
}

pub type Buffers = PrimaryMap<BufferId, Buffer>;

/// `B` names an array: a value of the graph at first, and a buffer in the end.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access<B = BufferId> {
    pub array: B,
    pub placement: Placement,
    /// The array behind each of the placement's starts.
    pub starts: Vec<B>,
}

impl<B: Copy> Access<B> {
    pub fn fixed(array: B, map: Map) -> Access<B> {
        Access { array, placement: Placement::fixed(map), starts: Vec::new() }
    }

    pub fn renamed<C>(&self, rename: impl Fn(B) -> C) -> Access<C> {
        Access {
            array: rename(self.array),
            placement: self.placement.clone(),
            starts: self.starts.iter().map(|&start| rename(start)).collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Map,
    Reduce {
        reducer: Arc<Reducer>,
        axes: Axes,
    },
    /// The product of two loads, summed over the axes from `rank` on.
    Contract {
        rank: usize,
    },
    /// The formula gives the network's operands, and the stores take its results.
    Network(Arc<Network>),
    /// With the axes of [`scatter_maps`]. The formula gives the array and then the operands, and the last load is of the rows.
    Scatter(Arc<Formula>),
    /// It has no axes and no formula.
    Remote(Remote),
}

/// How a scatter's nest reaches its array, its rows and its operands. The axes are the array's rows, the updates, and
/// the columns.
pub fn scatter_maps() -> [Map; 3] {
    [Map::of_axes([0, 2]), Map::of_axes([1]), Map::of_axes([1, 2])]
}

#[derive(Clone, Debug)]
pub struct Nest<B = BufferId> {
    pub sizes: Dims,
    /// The formula's inputs.
    pub loads: Vec<Access<B>>,
    pub formula: Formula,
    pub kind: Kind,
    pub stores: Vec<Access<B>>,
    pub sources: Vec<SourceId>,
}

impl<B: Copy> Nest<B> {
    pub fn reads(&self) -> impl Iterator<Item = B> + '_ {
        let starts = self.loads.iter().chain(&self.stores).flat_map(|access| access.starts.iter().copied());
        self.loads.iter().map(|load| load.array).chain(starts)
    }

    /// The arrays of indices that the scalar unit reads for it: the starts of its accesses, and a scatter's rows. Each comes
    /// with the largest value that an index can have, and a number that divides them all.
    pub fn indices(&self) -> impl Iterator<Item = (B, usize, usize)> + '_ {
        let starts = self.accesses().flat_map(|(access, _)| access.starts.iter().zip(&access.placement.starts));
        let rows = self.loads.last().filter(|_| matches!(self.kind, Kind::Scatter(_)));
        let rows = rows.map(|rows| (rows.array, self.sizes[0] - 1, 1));
        starts.map(|(&array, start)| (array, start.limit, start.multiple)).chain(rows)
    }

    /// Its loads and its stores, and whether each is a store.
    pub fn accesses(&self) -> impl Iterator<Item = (&Access<B>, bool)> {
        let loads = self.loads.iter().map(|load| (load, false));
        loads.chain(self.stores.iter().map(|store| (store, true)))
    }

    pub fn writes(&self) -> impl Iterator<Item = B> + '_ {
        self.stores.iter().map(|store| store.array)
    }
}

impl Nest {
    pub fn copy(from: BufferId, to: BufferId, buffers: &Buffers, source: SourceId) -> Nest {
        let Buffer { ty, dims, .. } = &buffers[to];
        let whole = |buffer| vec![Access::fixed(buffer, Map::identity(dims.len()))];
        Nest {
            sizes: dims.clone(),
            loads: whole(from),
            formula: Formula::copy([*ty]),
            kind: Kind::Map,
            stores: whole(to),
            sources: vec![source],
        }
    }

    /// Whether the scalar unit runs it, between kernels.
    pub fn is_scalar(&self, buffers: &Buffers) -> bool {
        let is_arithmetic = self.sizes.is_empty()
            && self.reads().chain(self.writes()).all(|buffer| buffers[buffer].home == Home::Scalar)
            && suits_the_scalar_unit(&self.formula);
        is_arithmetic || self.as_remote().is_some()
    }

    /// Its loads and stores only name their buffers.
    pub fn remote(remote: Remote, loads: &[BufferId], stores: &[BufferId], source: SourceId) -> Nest {
        let [loads, stores] =
            [loads, stores].map(|it| it.iter().map(|&it| Access::fixed(it, Map::default())).collect());
        Nest {
            sizes: Dims::new(),
            loads,
            formula: Formula::default(),
            kind: Kind::Remote(remote),
            stores,
            sources: vec![source],
        }
    }

    pub fn as_stage(&self) -> Option<(&Exchange, &Stage)> {
        if let Some(Remote::Exchange(exchange, stage)) = self.as_remote() { Some((exchange, stage)) } else { None }
    }

    pub fn as_remote(&self) -> Option<&Remote> {
        if let Kind::Remote(remote) = &self.kind { Some(remote) } else { None }
    }

    /// The source and the destination of a transfer that it sends.
    pub fn ends_of(&self, transfer: &Transfer) -> [BufferId; 2] {
        [self.loads[transfer.source.buffer].array, self.stores[transfer.destination.buffer].array]
    }

    /// The ends of the transfers that it sends, where their layouts do not allow that.
    pub fn unsuited_ends(&self, buffers: &Buffers) -> Vec<BufferId> {
        let sent = self.as_remote().into_iter().flat_map(Remote::sent);
        let unsuited =
            sent.filter(|transfer| transfer.words(self.ends_of(transfer).map(|end| &buffers[end])).is_none());
        unsuited.flat_map(|transfer| self.ends_of(transfer)).collect()
    }
}

/// The scalar unit has 32-bit integer arithmetic, and nothing else.
pub fn suits_the_scalar_unit(formula: &Formula) -> bool {
    let is_supported = |(ty, term): &(ElementType, Term)| {
        let has_instruction = match term {
            Term::Input(_) | Term::Constant(_) | Term::Iota(_) => true,
            Term::Apply(prim, _) => has_scalar_instruction(*prim, *ty),
        };
        has_instruction && matches!(ty, ElementType::S32 | ElementType::U32 | ElementType::Pred)
    };
    formula.terms.len() <= MOST_SCALAR_TERMS && formula.terms.iter().all(is_supported)
}

fn has_scalar_instruction(prim: Prim, ty: ElementType) -> bool {
    if let Prim::Binary(op) = prim {
        return !matches!(op, BinaryOp::Atan2 | BinaryOp::Power);
    }
    let is_unary = matches!(prim, Prim::Unary(UnaryOp::Not | UnaryOp::Negate | UnaryOp::Abs));
    let is_sign = prim == Prim::Unary(UnaryOp::Sign) && ty == ElementType::S32;
    is_unary || is_sign || matches!(prim, Prim::Convert | Prim::Reinterpret | Prim::Select | Prim::Compare(_))
}

/// Structured control flow over steps of some kind: nests at first, and kernels in the end.
#[derive(Clone, Debug)]
pub enum Statement<S> {
    Step(S),
    /// Runs `head`, leaves unless the scalar `condition` is set, runs `body`, and starts again.
    While {
        head: Vec<Statement<S>>,
        condition: BufferId,
        body: Vec<Statement<S>>,
    },
    /// A selector out of range takes the last branch.
    Conditional {
        selector: BufferId,
        branches: Vec<Vec<Statement<S>>>,
    },
    /// A Pallas kernel, written out. Its statements keep their order, and no others come between them.
    Pallas {
        call: Arc<PallasCall>,
        body: Vec<Statement<S>>,
    },
}

#[derive(Debug)]
pub struct PallasCall {
    pub name: String,
    pub source: SourceId,
    /// Whether both cores of a device run it, each for its share of the grid.
    pub is_shared: bool,
    /// The most that its blocks and scratch buffers take at once.
    pub vmem_words: usize,
    /// Each load and store of its vector work, with the reference that it reaches.
    pub accesses: Vec<(SourceId, BufferId)>,
    /// What the author knows its buffers in VMEM and SMEM as.
    pub names: Vec<(BufferId, String)>,
}

impl<S> Statement<S> {
    /// The lists of statements directly inside it.
    pub fn bodies(&self) -> Vec<&Vec<Statement<S>>> {
        match self {
            Statement::Step(_) => Vec::new(),
            Statement::While { head, body, .. } => vec![head, body],
            Statement::Conditional { branches, .. } => branches.iter().collect(),
            Statement::Pallas { body, .. } => vec![body],
        }
    }

    pub fn bodies_mut(&mut self) -> Vec<&mut Vec<Statement<S>>> {
        match self {
            Statement::Step(_) => Vec::new(),
            Statement::While { head, body, .. } => vec![head, body],
            Statement::Conditional { branches, .. } => branches.iter_mut().collect(),
            Statement::Pallas { body, .. } => vec![body],
        }
    }

    pub fn for_each_step<'a>(&'a self, visit: &mut impl FnMut(&'a S)) {
        if let Statement::Step(step) = self {
            return visit(step);
        }
        self.bodies().into_iter().flatten().for_each(|inner| inner.for_each_step(visit));
    }

    pub fn for_each_step_mut(&mut self, visit: &mut impl FnMut(&mut S)) {
        if let Statement::Step(step) = self {
            return visit(step);
        }
        self.bodies_mut().into_iter().flatten().for_each(|inner| inner.for_each_step_mut(visit));
    }

    /// In program order.
    pub fn pallas_calls(statements: &[Statement<S>]) -> Vec<&Arc<PallasCall>> {
        let mut calls = Vec::new();
        for statement in statements {
            if let Statement::Pallas { call, .. } = statement {
                calls.push(call);
            }
            calls.extend(statement.bodies().into_iter().flat_map(|body| Self::pallas_calls(body)));
        }
        calls
    }
}

impl Statement<Nest> {
    /// Only for statements without [`Remote`] work, whose amounts and scripts name buffers that this would miss.
    pub fn rename_buffers(&mut self, rename: &mut impl FnMut(BufferId) -> BufferId) {
        match self {
            Statement::Step(nest) => {
                for access in nest.loads.iter_mut().chain(&mut nest.stores) {
                    std::iter::once(&mut access.array).chain(&mut access.starts).for_each(|it| *it = rename(*it));
                }
            }
            Statement::While { condition: word, .. } | Statement::Conditional { selector: word, .. } => {
                *word = rename(*word)
            }
            Statement::Pallas { .. } => {}
        }
        self.bodies_mut().into_iter().flatten().for_each(|inner| inner.rename_buffers(rename));
    }
}

pub struct NestProgram {
    pub buffers: Buffers,
    pub statements: Vec<Statement<Nest>>,
}
