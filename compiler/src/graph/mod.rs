//! The core graph, to which the hundred opcodes of HLO reduce.
//!
//! It is one acyclic graph for the whole program, inputs before users. Shapes have no dimension of size 1, and a
//! shape is also a layout: its last dimension lies on the lanes, and the one before on the sublanes. A loop's body
//! is whatever depends on the loop's `Carried` values.

mod builder;
mod collective;
pub mod fold;
pub mod formula;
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
use itertools::Itertools;
use map::{Affine, Axis, Dims, Map, picked};
pub use pallas::{Pallas, PallasId, RegionGraph};
use smallvec::SmallVec;
use tpuc_frontend::census::{self, Census, VisitId};
use tpuc_isa::{Pod, Target, Topology};
use tpuc_tensor::{ElementType, Shape};

use crate::Error;
use crate::teams::Column;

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
    /// `(array, value, starts...)`: the array with a view of it replaced. Where the starts vary, no two places may meet,
    /// and a place is left out if the first of the starts that vary is -1 for it.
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

/// Elementwise work that takes all the elements along one short axis together, as a pass of a sorting network or a short
/// prefix sum does. They lie in as many vregs, so nothing moves across lanes or sublanes.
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

/// A node but for its inputs.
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
    const NARROW: usize = 32;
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
    32 / ty.bits() as usize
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

/// The control flow that the compiler has made of some instructions, which the roofline must not take for the program's.
#[derive(Default)]
pub struct Splits {
    /// For each loop, the source of its condition and its trips. Each trip does an equal part of the work.
    pub loops: Vec<(SourceId, usize)>,
    /// The source of each selector that picks among *cases*, of which each does more of the work than the last.
    pub selectors: Vec<SourceId>,
}

/// What stays the same while the graph is rewritten.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub name: String,
    pub file: String,
    /// For a program on a slice.
    pub pod: Option<(Pod, Topology)>,
    pub parameters: Vec<(String, Shape)>,
    pub results: Vec<Shape>,
    /// Whether the last result is only there to keep the program's callbacks alive. The host never sees it.
    pub ends_with_a_token: bool,
    /// Pairs of a result and the parameter, of the same shape, whose memory it takes.
    pub aliases: Vec<(usize, usize)>,
    /// Constant arrays, one word to an element, in row-major order.
    pub tables: PrimaryMap<TableId, Vec<u32>>,
    /// An instruction of a called computation has one for each call that inlines it.
    pub sources: PrimaryMap<SourceId, tpuc_isa::Source>,
    /// The call, loop or conditional through which each source was reached.
    pub calls: SecondaryMap<SourceId, Option<SourceId>>,
    /// Each source's HLO opcode, by which kernels are named.
    pub opcodes: SecondaryMap<SourceId, &'static str>,
    /// What the HLO asks for, and the name under which that knows each source.
    pub census: Census,
    pub visits: SecondaryMap<SourceId, Option<VisitId>>,
    pub pallas: PrimaryMap<PallasId, Pallas>,
    /// What each source within a Pallas kernel asks for, each time that it runs.
    pub kernel_work: SecondaryMap<SourceId, Option<census::Work>>,
}

impl Interface {
    pub fn has_several_devices(&self) -> bool {
        self.pod.as_ref().is_some_and(|(pod, _)| pod.devices > 1)
    }

    /// The cores that share each device's HBM.
    pub fn cores_per_device(&self) -> usize {
        self.pod.as_ref().map_or(1, |(_, topology)| topology.cores_per_device as usize)
    }

    /// Of one device.
    pub fn hbm_bytes(&self, target: &Target) -> u64 {
        target.hbm_bytes() * self.cores_per_device() as u64
    }

    /// The sources, each after the calls that led to it, which tell apart the uses of one computation.
    pub fn with_calls(&self, sources: &[SourceId]) -> Vec<&tpuc_isa::Source> {
        let mut reached = Vec::new();
        for &source in sources {
            reached.extend(std::iter::successors(Some(source), |&callee| self.calls[callee]));
        }
        reached.sort();
        let in_order = reached.into_iter().map(|source| &self.sources[source]);
        in_order.unique_by(|&source| (source.hlo_line, &source.hlo_name, &source.python, &source.op_name)).collect()
    }

    /// Blames the last of some sources for not fitting the target.
    pub fn too_large(&self, sources: &[SourceId], why: &str) -> Error {
        let source = sources.last().map(|&source| self.sources[source].clone()).unwrap_or_default();
        let (file, line, instruction) = (self.file.clone(), source.hlo_line, source.hlo_name);
        Error::TooLarge { file, line, instruction, why: why.to_owned() }
    }

    /// How a message names a place in a Pallas kernel.
    pub fn place_in_a_kernel(&self, kernel: &str, source: SourceId) -> String {
        let line = self.sources[source].python.as_ref().map(|line| format!(", at {},", line.escape_debug()));
        format!("the Pallas kernel `{}`{}", kernel.escape_debug(), line.unwrap_or_default())
    }

    pub fn too_large_in_a_kernel(&self, kernel: &str, source: SourceId, why: String) -> Error {
        let (file, line) = (self.file.clone(), self.sources[source].hlo_line);
        Error::TooLarge { file, line, instruction: self.place_in_a_kernel(kernel, source), why }
    }

    /// The parameter whose memory a result takes.
    pub fn donor(&self, result: usize) -> Option<usize> {
        let &(_, parameter) = self.aliases.iter().find(|&&(aliased, _)| aliased == result)?;
        Some(parameter)
    }
}
