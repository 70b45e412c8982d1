//! Turns a group of nests into a plan: blocks in VMEM, windows that fill and empty them, and passes that sweep them.
//!
//! The nests are taken in order. Each gets a block for every load: the one that an earlier nest of the group wrote, or
//! else a new one behind a window. Then it picks an orientation, has its inputs transposed where their lanes differ, and
//! adds its passes. A result that leaves the kernel is written straight into its window's block if that suits the
//! orientation, and is copied there otherwise.
//!
//! Invariants:
//! - A pass reads only blocks that have its own lane axis on their lanes, or that have no lanes.
//! - A block is written by one pass. The exceptions are partial results, a scatter's target, and blocks whose parts
//!   are updated.
//! - Nothing here depends on block sizes.

mod contraction;
mod halo;
mod network;
mod orientation;
mod reduction;
mod scatter;

use cranelift_entity::EntityRef;
use itertools::Itertools;
pub use orientation::Orientation;
use tpuc_isa::SUBLANES;
use tpuc_tensor::ElementType;

use super::group::{Group, Member};
use super::passes::PassList;
use super::window::{self, Opening};
use super::{Binding, Bindings};
use crate::graph::formula::{Formula, Term};
use crate::graph::map::{Axes, Axis};
use crate::hashing::FxIndexMap;
use crate::nest::{Access, BufferId, Buffers, Home, Kind};
use crate::plan::{Block, BlockId, Direction, Job, OperandId, Packing, Pass, Plan, Role, Source, StartSource, Work};

struct Planner<'a> {
    buffers: &'a Buffers,
    /// Whether anything outside the group reads a buffer.
    is_exported: &'a dyn Fn(BufferId) -> bool,
    plan: Plan,
    passes: PassList,
    bindings: FxIndexMap<BufferId, Binding>,
    /// The block behind each window that reads.
    opened: FxIndexMap<(Access, Role), BlockId>,
    /// The buffers that the group itself has written, with their blocks and the stores that first filled them.
    produced: FxIndexMap<BufferId, (BlockId, Access)>,
    /// Those of them that it then reaches through some other map.
    revisited: Vec<BufferId>,
    /// All the buffers that it writes.
    written: Vec<BufferId>,
    /// The buffers that its contractions read.
    factors: Vec<BufferId>,
    /// The transposed copies of blocks, by the axis on their lanes.
    reoriented: FxIndexMap<(BlockId, Option<Axis>), BlockId>,
}

/// Gives nothing where a nest reaches a value of the group in a way that no block can serve.
pub fn plan(group: &Group, buffers: &Buffers, is_exported: &dyn Fn(BufferId) -> bool) -> Option<(Plan, Bindings)> {
    let contractions = group.members.iter().filter(|member| matches!(member.nest.kind, Kind::Contract { .. }));
    let mut planner = Planner {
        buffers,
        is_exported,
        plan: Plan { sizes: group.sizes.clone(), ..Plan::default() },
        passes: PassList::default(),
        bindings: FxIndexMap::default(),
        opened: FxIndexMap::default(),
        produced: FxIndexMap::default(),
        reoriented: FxIndexMap::default(),
        revisited: group.revisited(),
        written: group.members.iter().flat_map(|member| member.nest.writes()).collect(),
        factors: contractions.flat_map(|member| member.nest.reads()).collect(),
    };
    for member in &group.members {
        planner.add(member)?;
        planner.plan.blocks_after_nest.push(planner.plan.blocks.len());
    }
    for buffer in std::mem::take(&mut planner.revisited) {
        let (block, store) = planner.produced[&buffer].clone();
        planner.copy_out(block, &store, planner.plan.blocks[block].lane);
    }
    let plan = Plan { passes: planner.passes.finish(), ..planner.plan };
    Some((plan, planner.bindings.into_values().collect()))
}

impl Planner<'_> {
    fn add(&mut self, member @ Member { nest, axes }: &Member) -> Option<()> {
        let renamed = |access: &Access| member.renamed(access);
        let stores = nest.stores.iter().map(renamed).collect_vec();
        let mut formula = nest.formula.clone();
        for (_, term) in &mut formula.terms {
            if let Term::Iota(position) = term {
                *position = position.renamed(axes);
            }
        }
        let mut loads = nest.loads.iter().map(renamed).collect_vec();
        let rows = loads.pop_if(|_| matches!(nest.kind, Kind::Scatter(_))).map(|rows| self.starts(&rows));
        if loads.len() > 1 && matches!(nest.kind, Kind::Map | Kind::Reduce { .. }) {
            self.share_windows(&loads, axes.last().copied());
        }
        let inputs: Vec<Source> =
            loads.iter().map(|load| self.read(load, axes.last().copied())).collect::<Option<_>>()?;
        match &nest.kind {
            Kind::Remote(_) => unreachable!("an exchange is scalar work"),
            Kind::Map if self.produced.contains_key(&stores[0].array) => {
                let part = self.produced_part(&stores[0])?;
                let orientation = Orientation::with_lane(self.plan.blocks[part].lane, axes);
                let inputs = self.oriented(&inputs, orientation.lane);
                let work = Work::Map { formula, inputs, outputs: vec![part] };
                self.passes.add(orientation.pass(axes, Job::Vector(vec![work])), &self.plan);
            }
            _ if stores.iter().any(|store| self.produced.contains_key(&store.array)) => return None,
            Kind::Map => self.add_map(formula, &inputs, axes, &stores[0]),
            Kind::Reduce { reducer, axes: reduced } => {
                let reduced = reduced.iter().map(|&axis| axes[axis]).collect();
                self.add_reduction(formula, &inputs, axes, (reducer, reduced), &stores);
            }
            Kind::Network(network) => self.add_network(formula, &inputs, axes, network, &stores),
            Kind::Scatter(combine) => self.add_scatter(&formula, &inputs, axes, (combine, rows?), &stores[0]),
            Kind::Contract { rank } => self.add_contraction(&inputs, axes.split_at(*rank), &stores[0]),
        }
        Some(())
    }

    /// The block of a buffer that the group has written, as an access sees it. The lanes must stay as they are.
    fn produced_part(&mut self, access: &Access) -> Option<BlockId> {
        let (id, first) = &self.produced[&access.array];
        if access == first {
            return Some(*id);
        }
        let mut part = Block { within: Some(*id), ..self.plan.blocks[*id].clone() };
        for dim in &mut part.dims {
            let index = &access.placement.map[first.placement.map.iter().position(|index| *index == dim.index)?];
            if *index != dim.index {
                let steps_forwards_by_rows = dim.unit == 1 && index.terms.iter().all(|term| term.1 > 0);
                if !steps_forwards_by_rows {
                    return None;
                }
                self.plan.uncut.extend(dim.index.terms.iter().chain(&index.terms).map(|term| term.0));
                dim.index = index.clone();
            }
        }
        (part.lane.is_some() && part.axes().all_unique()).then(|| self.plan.blocks.push(part))
    }

    fn operand(&mut self, buffer: BufferId) -> (OperandId, &mut Binding) {
        let entry = self.bindings.entry(buffer);
        let operand = OperandId::new(entry.index());
        (operand, entry.or_insert(Binding { buffer, is_read: false, is_written: false, is_index: false }))
    }

    fn read(&mut self, access: &Access, lane: Option<Axis>) -> Option<Source> {
        if self.produced.contains_key(&access.array) {
            return self.produced_part(access).map(Source::Block);
        }
        let (operand, binding) = self.operand(access.array);
        binding.is_read = true;
        Some(match self.buffers[access.array].home {
            Home::Scalar => Source::Scalar(operand),
            Home::Parameter(_)
            | Home::Result(_)
            | Home::Table(_)
            | Home::Temporary
            | Home::Reference
            | Home::Scratch => Source::Block(self.input(access, lane, Role::Data)),
        })
    }

    /// The block for a load from outside the kernel. Equal loads share one.
    fn input(&mut self, access: &Access, lane: Option<Axis>, role: Role) -> BlockId {
        if let Some(&block) = self.opened.get(&(access.clone(), role)) {
            return block;
        }
        let opened = window::open(&self.buffers[access.array], &access.placement, &self.plan.sizes, lane, role);
        let block = self.attach(access, opened, Direction::In);
        self.opened.insert((access.clone(), role), block);
        block
    }

    /// The block in SMEM for an array of starts.
    fn starts(&mut self, access: &Access) -> BlockId {
        let (_, binding) = self.operand(access.array);
        (binding.is_read, binding.is_index) = (true, true);
        self.input(access, None, Role::Starts)
    }

    /// Adds a window with its block, and windows for any starts that it needs.
    fn attach(&mut self, access: &Access, opening: Opening, direction: Direction) -> BlockId {
        let mut sources = Vec::new();
        for (&array, start) in access.starts.iter().zip(&access.placement.starts) {
            sources.push(if start.map.is_empty() {
                let (operand, binding) = self.operand(array);
                binding.is_read = true;
                StartSource::Scalar(operand)
            } else {
                StartSource::Block(self.starts(&Access::fixed(array, start.map.clone())))
            });
        }
        let (block, operand) = (self.plan.blocks.push(opening.block.clone()), self.operand(access.array).0);
        self.plan.windows.push(opening.window(block, operand, direction, &sources));
        block
    }

    /// A block with `lane` on its lanes, or the same in every lane if it does not have that axis.
    fn reoriented(&mut self, from: BlockId, lane: Option<Axis>) -> BlockId {
        let block = self.plan.blocks[from].clone();
        let lane = lane.filter(|&lane| block.uses(lane));
        if lane == block.lane {
            return from;
        }
        *self.reoriented.entry((from, lane)).or_insert_with(|| {
            let axes: Axes = block.axes().collect();
            // One vreg holds a short axis either way, and packing would keep it from being cut.
            let is_short = block.lane.is_some_and(|row| self.plan.sizes[row] <= SUBLANES);
            let to = Block::compact(block.ty, &axes, lane, block.lane);
            let to = self.plan.blocks.push(if is_short { to.widened() } else { to });
            let orientation = Orientation { lane: block.lane, row: lane };
            self.passes.add(orientation.pass(&axes, Job::Transpose { from, to }), &self.plan);
            to
        })
    }

    fn oriented(&mut self, inputs: &[Source], lane: Option<Axis>) -> Vec<Source> {
        let orient = |input: &Source| {
            if let Source::Block(block) = *input { Source::Block(self.reoriented(block, lane)) } else { *input }
        };
        inputs.iter().map(orient).collect()
    }

    /// What a reduction across the lanes gave stays on the sublanes while further work on it is of its own shape.
    fn without_lanes(&self, inputs: &[Source], axes: &[Axis]) -> Option<Orientation> {
        let block =
            |input: &Source| if let Source::Block(block) = *input { Some(&self.plan.blocks[block]) } else { None };
        let laneless =
            inputs.iter().filter_map(block).find(|block| block.lane.is_none() && block.axes().count() == axes.len())?;
        Some(Orientation::of(laneless))
    }

    /// The block and window through which a store leaves the kernel, if it does.
    fn outlet(&self, store: &Access, lane: Option<Axis>) -> Option<Opening> {
        let buffer = &self.buffers[store.array];
        ((self.is_exported)(store.array) && buffer.home != Home::Scalar)
            .then(|| window::open(buffer, &store.placement, &self.plan.sizes, lane, Role::Data))
    }

    /// Has `produce` write each store's block, directly in its window's block where the orientation allows.
    fn write(
        &mut self,
        stores: &[Access],
        orientation: Orientation,
        scratch: impl Fn(ElementType) -> Block,
        produce: impl FnOnce(Vec<BlockId>) -> Pass,
    ) {
        let (mut blocks, mut copies) = (Vec::new(), Vec::new());
        for store in stores {
            let own = scratch(self.buffers[store.array].ty);
            let direct = self.outlet(store, orientation.lane).filter(|outlet| orientation.suits(&outlet.block));
            let block = if self.revisited.contains(&store.array) {
                // Its parts may start at any row, and it is copied out once they have all been written.
                self.plan.blocks.push(own.widened())
            } else if let Some(outlet) = direct {
                self.attach(store, outlet, Direction::Out)
            } else {
                let block = self.plan.blocks.push(own);
                copies.push((block, store));
                block
            };
            if (self.is_exported)(store.array) {
                self.export(store, block);
            }
            self.produced.insert(store.array, (block, store.clone()));
            blocks.push(block);
        }
        self.passes.add(produce(blocks), &self.plan);
        for (block, store) in copies {
            self.copy_out(block, store, orientation.lane);
        }
    }

    /// Records that the kernel writes a store's buffer, from `block`.
    fn export(&mut self, store: &Access, block: BlockId) {
        let (operand, binding) = self.operand(store.array);
        binding.is_written = true;
        if self.buffers[store.array].home == Home::Scalar {
            self.plan.scalar_results.push((block, operand));
        }
        let is_read_elsewhere = self.opened.keys().any(|(read, _)| read.array == store.array && read != store);
        self.plan.is_single_step |= is_read_elsewhere;
    }

    /// Copies a block to the window of a store, if that leaves the kernel.
    fn copy_out(&mut self, from: BlockId, store: &Access, lane: Option<Axis>) {
        if let Some(outlet) = self.outlet(store, lane) {
            let orientation = self.orientation_to_write(&outlet.block, &outlet.block.axes().collect_vec());
            if self.is_a_transposed_copy(from, &outlet.block) {
                self.transpose_out(from, store, outlet);
                return;
            }
            let from = self.reoriented(from, outlet.block.lane);
            let to = self.attach(store, outlet, Direction::Out);
            self.copy(from, to, orientation);
        }
    }

    /// Fills a window's block with the transpose of another, and gives it.
    fn transpose_out(&mut self, from: BlockId, store: &Access, outlet: Opening) -> BlockId {
        let axes = self.plan.blocks[from].axes().collect_vec();
        let orientation = Orientation { lane: self.plan.blocks[from].lane, row: outlet.block.lane };
        let to = self.attach(store, outlet, Direction::Out);
        self.passes.add(orientation.pass(&axes, Job::Transpose { from, to }), &self.plan);
        to
    }

    /// The source and the window of a map that does nothing but transpose a block on its way out of the kernel.
    fn transposed_outlet(
        &self,
        formula: &Formula,
        inputs: &[Source],
        store: &Access,
        lane: Option<Axis>,
    ) -> Option<(BlockId, Opening)> {
        let &[Source::Block(from)] = inputs else { return None };
        if *formula != Formula::copy([self.plan.blocks[from].ty]) || self.revisited.contains(&store.array) {
            return None;
        }
        let outlet = self.outlet(store, lane)?;
        self.is_a_transposed_copy(from, &outlet.block).then_some((from, outlet))
    }

    /// Whether a transposition in tiles could fill a window's block at once, and none has been made so far.
    fn is_a_transposed_copy(&self, from: BlockId, outlet: &Block) -> bool {
        let block = &self.plan.blocks[from];
        let Some((lane, new_lane)) = block.lane.zip(outlet.lane) else { return false };
        lane != new_lane
            && !self.reoriented.contains_key(&(from, outlet.lane))
            && [Packing::Wide, Packing::Along(lane)].contains(&outlet.packing)
            && outlet.axes().sorted().eq(block.axes().sorted())
            && self.plan.sizes[lane] > SUBLANES
    }

    fn copy(&mut self, from: BlockId, to: BlockId, orientation: Orientation) {
        let block = &self.plan.blocks[to];
        let work =
            Work::Map { formula: Formula::copy([block.ty]), inputs: vec![Source::Block(from)], outputs: vec![to] };
        self.passes.add(orientation.pass(&block.axes().collect_vec(), Job::Vector(vec![work])), &self.plan);
    }

    fn orientation_to_write(&self, block: &Block, axes: &[Axis]) -> Orientation {
        let fuller = Orientation::of(block).filling_sublanes(axes, &self.plan.sizes);
        if fuller.suits(block) { fuller } else { Orientation::of(block) }
    }

    fn add_map(&mut self, formula: Formula, inputs: &[Source], axes: &[Axis], store: &Access) {
        let natural = Orientation::with_lane(axes.last().copied(), axes);
        if let Some((from, outlet)) = self.transposed_outlet(&formula, inputs, store, natural.lane) {
            let to = self.transpose_out(from, store, outlet);
            self.export(store, to);
            self.produced.insert(store.array, (to, store.clone()));
            return;
        }
        let orientation = self.without_lanes(inputs, axes).unwrap_or_else(|| match self.outlet(store, natural.lane) {
            Some(outlet) => self.orientation_to_write(&outlet.block, axes),
            None => natural.filling_sublanes(axes, &self.plan.sizes),
        });
        let inputs = self.oriented(inputs, orientation.lane);
        // The MXU takes packed words. For vector work, packing would only add operations at both ends.
        let is_packed = self.factors.contains(&store.array);
        let scratch = |ty| {
            let packed = Block::compact(ty, axes, orientation.lane, orientation.row);
            if is_packed { packed } else { packed.widened() }
        };
        self.write(std::slice::from_ref(store), orientation, scratch, |outputs| {
            orientation.pass(axes, Job::Vector(vec![Work::Map { formula, inputs, outputs }]))
        });
    }
}
