//! The core graph, to which the hundred opcodes of HLO reduce.
//!
//! It is one acyclic graph for the whole program, inputs before users. Shapes have no dimension of size 1, and a
//! shape is also a layout: its last dimension lies on the lanes, and the one before on the sublanes. A loop's body
//! is whatever depends on the loop's `Carried` values.

mod builder;
mod collective;
pub mod fold;
pub mod formula;
mod interface;
pub mod map;
mod pallas;
mod print;
pub mod scopes;
mod verify;

use std::sync::Arc;

pub use builder::{GraphBuilder, Input};
pub use collective::{Collective, Pattern};
use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use formula::{Formula, Prim, Reducer};
pub use interface::{Interface, Splits};
use itertools::Itertools;
use map::{Affine, Axis, Dims, Map, picked};
pub use pallas::{Pallas, PallasId, RegionGraph};
use smallvec::SmallVec;
use tpuc_tensor::ElementType;

use crate::communicator::Column;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(u32);
entity_impl!(Value, "%");

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceId(u32);
entity_impl!(SourceId, "source");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LoopId(u32);
entity_impl!(LoopId, "loop");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId(u32);
entity_impl!(TableId, "table");

/// One 32-bit plane of one of the program's parameters or results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port {
    pub index: usize,
    pub plane: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Op {
    /// With its dimensions in the order in which the host lays them out.
    Parameter(Port),
    /// A parameter of a packed type, seen as the words that hold it.
    Words(Port),
    Table(TableId),
    Splat(u32),
    Iota(Affine),
    /// Memory that an `Update` is yet to fill.
    Undefined,
    Elementwise(Prim),
    View(Map),
    /// `(array, starts...)`: a view that moves at run time.
    Gather(Placement),
    /// `(array, value, starts...)`: the array with a view of it replaced. Where the starts vary, no two places may
    /// meet, and a place is left out if the first of the starts that vary is -1 for it.
    Update(Placement),
    /// `(array, rows, operands...)`: a matrix in which, for each `i` in turn, row `rows[i]` has been replaced by the
    /// formula of that row and of row `i` of each operand. A row of -1 is left out.
    Scatter(Arc<Formula>),
    /// Its s32 operand, as it is: numbers on which a branch or the length of a loop depends. They are kept in memory,
    /// so that a timing-only run has somewhere to make them up, from 0 to `limit`.
    Indices {
        limit: usize,
    },
    /// One of the results of reducing the operands over `axes`.
    Reduce {
        reducer: Arc<Reducer>,
        axes: Dims,
        result: usize,
    },
    /// One of the results of a network, whose operands all have one shape.
    Network {
        network: Arc<Network>,
        result: usize,
    },
    /// A sum of products on the MXU. The maps' axes are the result's, followed by the summed ones, whose sizes are
    /// `depth`. The result's last axis belongs to one operand alone.
    Contract {
        maps: [Map; 2],
        depth: Dims,
    },
    /// A scalar that differs from one device to another.
    PerDevice(Column),
    Collective(Arc<Collective>),
    /// One of a loop's variables, as a trip finds it.
    Carried(LoopId, usize),
    /// `(N initial values, condition, N next values)`. It may never end, so it stays `within` the loop that holds it.
    While {
        id: LoopId,
        within: Option<LoopId>,
    },
    /// `(s32 selector, N results for each branch)`. A selector out of range takes the last branch.
    Conditional {
        branches: usize,
    },
    /// One result of a `While` or a `Conditional`.
    Pick(usize),
}

impl Op {
    /// For one of several results that one nest computes: the operation of the first, and this one's number.
    pub fn as_one_of_several(&self) -> Option<(Op, usize)> {
        if let Op::Reduce { reducer, axes, result } = self {
            Some((Op::Reduce { reducer: reducer.clone(), axes: axes.clone(), result: 0 }, *result))
        } else if let Op::Network { network, result } = self {
            Some((Op::Network { network: network.clone(), result: 0 }, *result))
        } else {
            None
        }
    }

    /// For a result of a loop, a conditional or a Pallas kernel, which is there as soon as that has run: its number.
    pub fn as_pick(&self) -> Option<usize> {
        if let Op::Collective(collective) = self
            && let Pattern::Output(index) = collective.pattern
        {
            return Some(index);
        }
        if let Op::Pick(index) = self { Some(*index) } else { None }
    }

    /// The same operation with the formula that it holds changed, if it holds one.
    pub fn with_formula(&self, change: impl FnOnce(&Formula) -> Formula) -> Option<Op> {
        if let Op::Reduce { reducer, axes, result } = self {
            let reducer = Reducer { combine: change(&reducer.combine), identity: reducer.identity.clone() };
            Some(Op::Reduce { reducer: Arc::new(reducer), axes: axes.clone(), result: *result })
        } else if let Op::Network { network, result } = self {
            let network = Network { formula: change(&network.formula), axis: network.axis, map: network.map.clone() };
            Some(Op::Network { network: Arc::new(network), result: *result })
        } else if let Op::Scatter(formula) = self {
            Some(Op::Scatter(Arc::new(change(formula))))
        } else {
            None
        }
    }
}

/// Elementwise work that takes all the elements along one short axis together, as a pass of a sorting network or a
/// short prefix sum does. They lie in as many vregs, so nothing moves across lanes or sublanes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Network {
    /// Its inputs are the operands at the first position along the axis, then at the second, and so on. Its outputs are
    /// the results, likewise.
    pub formula: Formula,
    /// Not the last, which lies on the lanes.
    pub axis: usize,
    /// Where each position of the operands goes in a result. It may merge axes, and reaches every element once.
    pub map: Map,
}

/// A part of an array: an affine map, moved by starts that are known only at run time.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Placement {
    pub map: Map,
    pub starts: Vec<Start>,
}

/// An s32 array that is added to the index of one dimension.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Start {
    pub dimension: usize,
    /// How the array of starts is read.
    pub map: Map,
    /// Every start lies in `0..=limit`, and is a multiple of `multiple`.
    pub limit: usize,
    pub multiple: usize,
}

impl Placement {
    pub fn fixed(map: Map) -> Placement {
        Placement { map, starts: Vec::new() }
    }

    pub fn through(&self, inner: &Map) -> Placement {
        let starts = self.starts.iter().map(|start| Start { map: start.map.through(inner), ..*start }).collect();
        Placement { map: self.map.through(inner), starts }
    }

    /// With each axis replaced by another. Those are distinct.
    pub fn renamed(&self, axes: &[Axis]) -> Placement {
        let renamed = |map: &Map| map.iter().map(|index| index.renamed(axes)).collect();
        let starts = self.starts.iter().map(|start| Start { map: renamed(&start.map), ..*start }).collect();
        Placement { map: renamed(&self.map), starts }
    }

    /// The same place in the array of which `outer` takes a part. The starts of `outer` come first.
    pub fn within(&self, outer: &Placement) -> Option<Placement> {
        let mut whole = outer.through(&self.map);
        for start in &self.starts {
            let moved = outer.map.iter().positions(|index| index.factor(start.dimension) != 0);
            let dimension = moved.exactly_one().ok()?;
            let has_a_start = whole.starts.iter().any(|other| other.dimension == dimension);
            if has_a_start || outer.map[dimension].factor(start.dimension) != 1 {
                return None;
            }
            whole.starts.push(Start { dimension, ..start.clone() });
        }
        Some(whole)
    }

    /// Whether an axis moves it, through its map or through a start.
    pub fn uses(&self, axis: Axis) -> bool {
        self.map.uses(axis) || self.starts.iter().any(|start| start.map.uses(axis))
    }

    /// Whether the start differs from one element to another.
    pub fn is_scattered(&self) -> bool {
        self.starts.iter().any(|start| !start.map.is_empty())
    }
}

/// A node without its inputs: the operation, and the type and the shape of its result.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Head {
    pub op: Op,
    pub ty: ElementType,
    pub dims: Dims,
}

impl Head {
    pub fn new(op: Op, ty: ElementType, dims: &[usize]) -> Arc<Head> {
        Arc::new(Head { op, ty, dims: dims.into() })
    }

    pub fn elements(&self) -> usize {
        self.dims.iter().product()
    }

    /// Whether such a value lives in SMEM, where the scalar unit can work on it.
    pub fn is_scalar(&self) -> bool {
        self.dims.is_empty() && matches!(self.ty, ElementType::S32 | ElementType::U32 | ElementType::Pred)
    }
}

/// How many vregs hold an array of 32-bit elements, padding included.
pub fn vregs(dims: &[usize]) -> f64 {
    let in_one_vreg = [tpuc_isa::LANES, tpuc_isa::SUBLANES];
    let mut vregs = 1.0;
    for (from_last, size) in dims.iter().rev().enumerate() {
        let per_vreg = in_one_vreg.get(from_last).copied().unwrap_or(1);
        vregs *= size.div_ceil(per_vreg) as f64;
    }
    vregs
}

/// No other layout of so small an array can pay for the change.
pub const FEW_VREGS: f64 = 32.0;
/// A DMA that takes at most so many elements of each row is worth avoiding.
pub const SHORT_RUN: usize = 16;

/// A broadcast along so short an outer axis is unrolled, and its copies share their work.
pub const SHORT_AXIS: usize = 6;

/// An order of the dimensions in which an array with a narrow last one takes far fewer vregs.
pub fn roomier_order(dims: &[usize]) -> Option<Dims> {
    /// A last dimension of up to so many elements leaves at least three quarters of the lanes empty.
    const NARROW: usize = 32;
    /// The new order must take so many times fewer vregs.
    const LEAST_GAIN: f64 = 3.0;
    if *dims.last()? > NARROW || vregs(dims) <= FEW_VREGS {
        return None;
    }
    let mut best = None;
    let mut fewest = vregs(dims) / LEAST_GAIN;
    for (lane, row) in itertools::iproduct!(0..dims.len(), 0..dims.len()).filter(|(lane, row)| lane != row) {
        let outer = (0..dims.len()).filter(|&axis| axis != row && axis != lane);
        let order: Dims = outer.chain([row, lane]).collect();
        let taken = vregs(&picked(dims, order.iter().copied()));
        if taken <= fewest {
            (best, fewest) = (Some(order), taken);
        }
    }
    best
}

/// How many elements of a type share a word.
pub fn packing(ty: ElementType) -> usize {
    ty.per_word()
}

/// Whether a register holds an element of this type as an f32. It holds an fp8 as its bits.
pub fn is_float_word(ty: ElementType) -> bool {
    matches!(ty, ElementType::Bf16 | ElementType::F32)
}

pub type Inputs = SmallVec<[Value; 3]>;

#[derive(Clone, Debug)]
pub struct Node {
    pub head: Arc<Head>,
    pub inputs: Inputs,
    pub source: SourceId,
}

impl std::ops::Deref for Node {
    type Target = Head;

    fn deref(&self) -> &Head {
        &self.head
    }
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub nodes: PrimaryMap<Value, Node>,
    /// Empty results are left out.
    pub results: Vec<(Port, Value)>,
}

impl std::ops::Index<Value> for Graph {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value]
    }
}

impl Graph {
    pub fn has_matrix_work(&self) -> bool {
        self.nodes.values().any(|node| matches!(node.op, Op::Contract { .. }))
    }

    /// How many nodes and results read each value.
    pub fn use_counts(&self) -> SecondaryMap<Value, usize> {
        let mut counts = SecondaryMap::new();
        let operands = self.nodes.values().flat_map(|node| node.inputs.iter().copied());
        operands.chain(self.results.iter().map(|result| result.1)).for_each(|value| counts[value] += 1);
        counts
    }

    /// Without what no result needs.
    pub fn pruned(&self) -> Graph {
        let mut needed: SecondaryMap<Value, bool> = SecondaryMap::new();
        for &(_, value) in &self.results {
            needed[value] = true;
        }
        for (value, node) in self.nodes.iter().rev() {
            for &input in &node.inputs {
                needed[input] |= needed[value];
            }
        }

        let mut graph = Graph::default();
        let mut renamed: SecondaryMap<Value, Value> = SecondaryMap::new();
        for (value, node) in self.nodes.iter().filter(|&(value, _)| needed[value]) {
            let inputs = node.inputs.iter().map(|&input| renamed[input]).collect();
            renamed[value] = graph.nodes.push(Node { head: node.head.clone(), inputs, source: node.source });
        }
        graph.results = self.results.iter().map(|&(port, value)| (port, renamed[value])).collect();
        graph
    }
}
