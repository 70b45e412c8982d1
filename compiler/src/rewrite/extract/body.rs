//! What a nest loads and computes: all that is met on the way from its class, through inlined ones, to stored ones.
//!
//! A body depends on spellings and storage alone. Its axes and maps are those of the classes as the input has them, so
//! a change of layout only prices it again.

use std::hash::BuildHasher;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};
use tpuc_isa::Target;

use super::Setting;
use super::decisions::Decisions;
use super::regions::Region;
use crate::cost::OpCounts;
use crate::cost::nest::{NestAxes, elementwise_ops};
use crate::graph::map::{Dims, Map};
use crate::graph::{Op, Placement, SHORT_AXIS};
use crate::nest::scatter_maps;
use crate::rewrite::classes::{ClassId, ClassKind, Classes, Spelling};
use crate::rewrite::rewritten::{Storage, is_window_for};

/// A stored class has one nest, in its own region. A recomputed class has one in each region that reads it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NestId {
    pub class: ClassId,
    pub region: Region,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LoadKind {
    /// An operand of the nest's arithmetic.
    Data,
    /// Where a gather or an update starts.
    Starts,
    /// It must exist, but this nest does not move it.
    Dependence,
}

pub struct Load {
    pub nest: NestId,
    pub placement: Placement,
    pub kind: LoadKind,
    /// A hash of the placement, unless that takes the whole array.
    pub part: Option<u64>,
}

#[derive(Default)]
pub struct NestBody {
    pub sizes: Dims,
    pub loads: Vec<Load>,
    /// Its arithmetic for each point, by the axes along which that varies.
    pub arithmetic: Vec<(NestAxes, OpCounts)>,
    /// The axes that an iota counts along.
    pub counted: NestAxes,
    /// Every class that it loads or inlines, in order.
    pub touched: Vec<ClassId>,
    /// The inlined classes that it computes through more than one map.
    pub repeated: Vec<ClassId>,
    /// The classes that it can only load, whatever was chosen for them.
    pub needed_in_memory: Vec<ClassId>,
    pub size: NestSize,
}

#[derive(Clone, Copy, Default)]
pub struct NestSize {
    /// Elementwise operations.
    pub nodes: usize,
    /// Vector ALU operations for each element.
    pub operations: usize,
    pub loads: usize,
}

/// The largest nest that later stages can be counted on to compile.
pub struct NestLimits(NestSize);

impl NestLimits {
    /// Bounds the time that a move takes, and how deep `bufferize` recurses.
    const MOST_NODES: usize = 320;
    /// A longer loop body, once it is pipelined, may not fit IMEM.
    const MOST_OPERATIONS: usize = 700;
    const MOST_LOADS: usize = 24;

    pub fn of(target: &Target) -> NestLimits {
        // Each load is double buffered, and takes DMAs in flight and VMEM even at the smallest block size.
        let loads = Self::MOST_LOADS.min(target.dmas_in_flight as usize / 4).min(target.vmem_mib as usize * 4);
        NestLimits(NestSize { nodes: Self::MOST_NODES, operations: Self::MOST_OPERATIONS, loads })
    }

    pub fn allow(&self, size: NestSize) -> bool {
        size.nodes <= self.0.nodes && size.operations <= self.0.operations && size.loads <= self.0.loads
    }
}

/// Whether an operation needs no operand, so that it is done in place even where it is also stored.
pub fn is_free(op: &Op) -> bool {
    matches!(op, Op::Splat(_) | Op::Iota(_) | Op::Undefined)
}

/// Whether it is computed from constants and from iotas of a few values alone, as the mask that chooses an f32's piece
/// is. A loop that is unrolled along such an iota knows it at compile time, which the price of a nest does not see.
pub fn is_always_inlined(classes: &Classes, decisions: &Decisions, class: ClassId) -> bool {
    let has_few_values = |&operand: &ClassId| {
        let Op::Iota(index) = decisions.op(operand) else {
            return is_free(decisions.op(operand));
        };
        let (least, most) = index.bounds(&classes[operand].dims);
        most - least < SHORT_AXIS as i64
    };
    let spelling = decisions.spelling(class);
    matches!(spelling.head.op, Op::Elementwise(_)) && spelling.children.iter().all(has_few_values)
}

/// What a spelling does for each element.
pub fn operations(classes: &Classes, spelling: &Spelling) -> OpCounts {
    let (Op::Elementwise(prim), Some(&last)) = (&spelling.head.op, spelling.children.last()) else {
        return OpCounts::default();
    };
    elementwise_ops(*prim, classes[last].ty, spelling.head.ty)
}

/// The sizes of the axes of the nest that stores a spelling.
pub fn sizes_of_nest(classes: &Classes, spelling: &Spelling) -> Dims {
    let mut sizes = spelling.head.dims.clone();
    if let Op::Reduce { .. } | Op::Network { .. } = spelling.head.op {
        sizes = classes[spelling.children[0]].dims.clone();
    } else if let Op::Scatter(_) = spelling.head.op {
        sizes.insert(1, classes[spelling.children[1]].dims[0]);
    } else if let Op::Update(_) = spelling.head.op {
        sizes = classes[spelling.children[1]].dims.clone();
    } else if let Op::Contract { depth, .. } = &spelling.head.op {
        sizes.extend_from_slice(depth);
    }
    sizes
}

/// Few nests have more classes, so with this much room a descent seldom allocates again.
const USUAL_CLASSES: usize = 48;

/// An index into a descent's maps.
type MapId = usize;

/// The way down from a nest's class. Each class is met once for each map through which the nest reads it.
struct Descent<'a> {
    setting: &'a Setting<'a>,
    decisions: &'a Decisions<'a>,
    region: Region,
    body: NestBody,
    maps: IndexSet<Map, FxBuildHasher>,
    seen: FxHashSet<(ClassId, MapId)>,
    pending: Vec<(ClassId, MapId)>,
    inlined: Vec<ClassId>,
}

impl NestBody {
    pub fn of(setting: &Setting, decisions: &Decisions, nest: NestId) -> NestBody {
        let sizes = sizes_of_nest(setting.classes, decisions.spelling(nest.class));
        let (maps, seen) = (IndexSet::default(), FxHashSet::with_capacity_and_hasher(USUAL_CLASSES, FxBuildHasher));
        let (pending, inlined) = (Vec::with_capacity(USUAL_CLASSES), Vec::with_capacity(USUAL_CLASSES));
        let body = NestBody { sizes, ..NestBody::default() };
        let mut descent = Descent { setting, decisions, region: nest.region, body, maps, seen, pending, inlined };
        descent.begin(nest.class);
        while let Some((class, map)) = descent.pending.pop() {
            if decisions[class].storage == Storage::Inlined || is_free(decisions.op(class)) {
                descent.inlined.push(class);
                descent.compute(class, map);
            } else {
                descent.load(class, Placement::fixed(descent.maps[map].clone()), LoadKind::Data);
            }
        }
        descent.finish()
    }

    pub fn data(&self) -> impl Iterator<Item = &Load> {
        self.loads.iter().filter(|load| load.kind == LoadKind::Data)
    }
}

impl Descent<'_> {
    fn begin(&mut self, class: ClassId) {
        let Spelling { head, children, .. } = self.decisions.spelling(class);
        if let ClassKind::ResultOf(first) = self.setting.classes[class].kind {
            return self.load_from_memory(first, Placement::default(), LoadKind::Dependence);
        }
        let whole = self.maps.insert_full(Map::identity(self.body.sizes.len())).0;
        if self.setting.classes[class].is_handover() && matches!(self.decisions.op(children[0]), Op::Elementwise(_)) {
            // Stored, it can be computed straight into the taker's buffer.
            return self.load_from_memory(children[0], Placement::fixed(self.maps[whole].clone()), LoadKind::Data);
        }
        match &head.op {
            Op::Splat(_) | Op::Iota(_) | Op::Undefined | Op::Elementwise(_) | Op::View(_) | Op::Gather(_) => {
                self.compute(class, whole);
            }
            Op::Reduce { .. } | Op::Network { .. } | Op::Indices { .. } => {
                children.iter().for_each(|&operand| self.ask(operand, whole))
            }
            Op::Scatter(_) => {
                let [array, rows, operands] = scatter_maps();
                let [array, operands] = [array, operands].map(|map| self.maps.insert_full(map).0);
                self.ask(children[0], array);
                self.load_from_memory(children[1], Placement::fixed(rows), LoadKind::Starts);
                children[2..].iter().for_each(|&operand| self.ask(operand, operands));
            }
            Op::Update(placement) => {
                self.load_from_memory(children[0], Placement::default(), LoadKind::Dependence);
                self.ask(children[1], whole);
                self.load_starts(&children[2..], placement);
            }
            Op::Contract { maps, .. } => {
                for (&operand, map) in children.iter().zip(maps) {
                    self.contraction_operand(&head.op, operand, map);
                }
            }
            Op::While { .. } | Op::Conditional { .. } | Op::Pick(_) | Op::Collective(_) => {
                for &operand in children {
                    self.load_from_memory(operand, Placement::default(), LoadKind::Dependence);
                }
            }
            Op::Parameter(_) | Op::Words(_) | Op::Table(_) | Op::Carried(..) | Op::PerDevice(_) => {}
        }
    }

    fn contraction_operand(&mut self, contraction: &Op, operand: ClassId, map: &Map) {
        if !is_window_for(contraction, self.decisions.op(operand)) {
            self.load_from_memory(operand, Placement::fixed(map.clone()), LoadKind::Data);
        } else if self.decisions[operand].storage == Storage::Inlined {
            let map = self.maps.insert_full(map.clone()).0;
            self.inlined.push(operand);
            self.compute(operand, map);
        } else {
            self.load(operand, Placement::fixed(map.clone()), LoadKind::Data);
        }
    }

    fn compute(&mut self, class: ClassId, map: MapId) {
        let spelling = self.decisions.spelling(class);
        let children = &spelling.children;
        match &spelling.head.op {
            Op::Elementwise(_) => {
                self.count(NestAxes::of(self.maps[map].axes()), operations(self.setting.classes, spelling));
                children.iter().for_each(|&operand| self.ask(operand, map));
            }
            Op::View(view) => {
                let composed = self.maps.insert_full(view.through(&self.maps[map])).0;
                self.ask(children[0], composed);
            }
            Op::Gather(placement) => {
                let placement = placement.through(&self.maps[map]);
                self.load_starts(&children[1..], &placement);
                self.load_from_memory(children[0], placement, LoadKind::Data);
            }
            Op::Iota(position) => {
                if let Some(axis) = position.through(&self.maps[map]).as_axis() {
                    self.body.counted.insert(axis);
                }
            }
            Op::Splat(_) | Op::Undefined => {}
            Op::Parameter(_)
            | Op::Words(_)
            | Op::Table(_)
            | Op::Update(_)
            | Op::Indices { .. }
            | Op::Reduce { .. }
            | Op::Contract { .. }
            | Op::Scatter(_)
            | Op::PerDevice(_)
            | Op::Collective(_)
            | Op::Network { .. }
            | Op::Carried(..)
            | Op::While { .. }
            | Op::Conditional { .. }
            | Op::Pick(_) => unreachable!("no move inlines {}", spelling.head),
        }
    }

    fn count(&mut self, axes: NestAxes, more: OpCounts) {
        self.body.size.nodes += 1;
        self.body.size.operations += more.alu as usize;
        match self.body.arithmetic.iter_mut().find(|known| known.0 == axes) {
            Some((_, arithmetic)) => *arithmetic += more,
            None => self.body.arithmetic.push((axes, more)),
        }
    }

    fn ask(&mut self, class: ClassId, map: MapId) {
        if self.seen.insert((class, map)) {
            self.pending.push((class, map));
        }
    }

    fn load_starts(&mut self, arrays: &[ClassId], placement: &Placement) {
        for (&array, start) in arrays.iter().zip(&placement.starts) {
            self.load_from_memory(array, Placement::fixed(start.map.clone()), LoadKind::Starts);
        }
    }

    fn load_from_memory(&mut self, class: ClassId, placement: Placement, kind: LoadKind) {
        self.body.needed_in_memory.push(class);
        self.load(class, placement, kind);
    }

    fn load(&mut self, class: ClassId, placement: Placement, kind: LoadKind) {
        let is_recomputed = self.decisions[class].storage == Storage::Recomputed;
        let region = if is_recomputed { self.region } else { self.setting.regions.of_class(class) };
        self.body.size.loads += usize::from(kind == LoadKind::Data);
        let dims = &self.setting.classes[class].dims;
        let is_whole = placement.starts.is_empty() && placement.map.as_whole(dims, &self.body.sizes).is_some();
        let part = (!is_whole).then(|| FxBuildHasher.hash_one(&placement));
        self.body.loads.push(Load { nest: NestId { class, region }, placement, kind, part });
    }

    fn finish(mut self) -> NestBody {
        self.inlined.sort_unstable();
        self.body.repeated = self.inlined.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]).collect();
        self.body.touched = self.inlined;
        self.body.touched.extend(self.body.loads.iter().map(|load| load.nest.class));
        self.body.touched.sort_unstable();
        self.body.touched.dedup();
        self.body
    }
}
