//! The space of a plan's tilings: which block sizes make sense, and the tiling that each choice of them leads to.

use std::cell::RefCell;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use tpuc_isa::{LANES, Target};

use super::grid::Order;
use super::{Choice, limits, loops};
use crate::cost::{Location, Model, Residency};
use crate::graph::map::{Axis, Dims};
use crate::graph::packing;
use crate::plan::{AxisSet, BlockId, Blocks, Direction, Job, MxuMapping, Plan, Role, StartSource};

/// What is worked out once for a plan, to derive many tilings of it.
pub struct SearchSpace<'a> {
    pub plan: &'a Plan,
    pub target: &'a Target,
    pub model: Model<'a>,
    pub passes: Vec<PassFacts>,
    pub blocks: SecondaryMap<BlockId, BlockFacts>,
    /// The axes of each window that is written.
    pub output_axes: Vec<AxisSet>,
    /// The code that each contraction's loop may take.
    pub most_mxu_bundles: f64,
    /// Most moves of the search leave most contractions as they were.
    pub mappings: RefCell<FxHashMap<MappingKey, Option<(MxuMapping, f64)>>>,
}

/// A contraction's pass, the block sizes along its axes, and whether it has a prologue and an epilogue.
pub type MappingKey = (usize, Dims, bool, bool);

pub struct PassFacts {
    pub axes: AxisSet,
    pub reads: Blocks,
    pub writes: Blocks,
    pub sums: Vec<Sum>,
    pub row_group: usize,
    pub lane_group: usize,
    /// It need run only in the first step.
    pub fills_for_all_steps: bool,
    /// For a contraction, whether the passes on either side of it could be fused into its loop.
    pub has_possible_prologue: bool,
    pub has_possible_epilogue: bool,
}

/// A sum or another reduction, with the blocks in which it builds up.
pub struct Sum {
    pub axes: AxisSet,
    pub blocks: Vec<BlockId>,
}

#[derive(Clone, Default)]
pub struct BlockFacts {
    /// The passes that touch it, in order.
    pub users: Vec<usize>,
    /// It must lie in memory whoever uses it: it enters or leaves the kernel, or shares its rows with another block.
    pub needs_memory: bool,
    /// It must have arrived before the first loop: it holds a gather's starts, or the kernel also writes its operand.
    pub is_needed_first: bool,
    /// It is an input that comes by DMA, and that nothing changes.
    pub can_be_kept: bool,
}

/// A point of the space.
pub struct Trial {
    pub choice: Choice,
    /// Unless this is 0, it cannot run.
    pub overflow: f64,
}

impl<'a> SearchSpace<'a> {
    pub fn new(plan: &'a Plan, residency: &'a Residency, target: &'a Target, fuses_loops: bool) -> Self {
        let model = Model::new(plan, residency, target);
        let passes: Vec<PassFacts> = (0..plan.passes.len()).map(|index| pass_facts(plan, index, fuses_loops)).collect();
        let blocks = block_facts(plan, &passes, residency);
        let outputs = plan.windows.iter().filter(|window| window.direction == Direction::Out);
        let output_axes = outputs.map(|window| plan.blocks[window.block].axes().collect()).collect();
        let contractions = plan.passes.iter().filter(|pass| matches!(pass.job, Job::Contract(_))).count();
        let for_all = limits::most_mxu_bundles(model.bundles_beside_contractions(), target);
        let most_mxu_bundles = for_all / contractions.max(1) as f64;
        SearchSpace { plan, target, model, passes, blocks, output_axes, most_mxu_bundles, mappings: RefCell::default() }
    }

    /// Gives nothing where a pass would need a sum before it is finished, or a result would be written twice.
    pub fn trial(&self, extents: &Dims, order: Order) -> Option<Trial> {
        let mut tiling = self.lay_out_grid(extents, order)?;
        self.form_loops(&mut tiling)?;
        self.make_room(&mut tiling);
        let overflow = limits::overflow(self.plan, &tiling, self.target);
        let estimate = self.model.estimate(&tiling);
        Some(Trial { choice: Choice { tiling, estimate }, overflow })
    }

    /// The least block size along each axis that splits no word.
    pub fn word_granules(&self) -> Dims {
        let mut granules = Dims::from_elem(1, self.plan.sizes.len());
        for block in self.plan.blocks.values() {
            let folded = block.lane.filter(|_| block.lane_packing() > 1).map(|lane| (lane, LANES * packing(block.ty)));
            if let Some((axis, elements)) = block.packed_axis().map(|axis| (axis, packing(block.ty))).or(folded) {
                granules[axis] = granules[axis].max(elements).min(self.plan.sizes[axis]);
            }
        }
        granules
    }

    /// The multiple of which each axis's block size should be, unless it is the whole axis.
    pub fn granules(&self) -> Dims {
        let sizes = &self.plan.sizes;
        let mut granules = self.word_granules();
        let mut need = |axis: Option<Axis>, multiple: usize| {
            if let Some(axis) = axis {
                granules[axis] = granules[axis].max(multiple);
            }
        };
        for block in self.plan.blocks.values() {
            need(block.lane, LANES);
        }
        for (pass, facts) in self.plan.passes.iter().zip(&self.passes) {
            need(pass.lane, facts.lane_group);
            // A short axis on the sublanes may have to be cut finer than a vreg, for want of any other to cut.
            need(pass.row.filter(|&row| sizes[row] > LANES), facts.row_group);
            if let Some(axis) = self.plan.short_axis(pass) {
                need(Some(axis), sizes[axis]);
            }
        }
        granules
    }
}

fn pass_facts(plan: &Plan, index: usize, fuses_loops: bool) -> PassFacts {
    let pass = &plan.passes[index];
    let sum = |(axes, blocks): (&[Axis], &[BlockId])| Sum { axes: AxisSet::of(axes), blocks: blocks.to_vec() };
    let (has_possible_prologue, has_possible_epilogue) = match &pass.job {
        Job::Contract(contraction) if fuses_loops => loops::fusible_neighbours(plan, index, contraction),
        Job::Contract(_) | Job::Vector(_) | Job::Transpose { .. } => (false, false),
    };
    PassFacts {
        axes: AxisSet::of(&pass.axes),
        reads: pass.reads(),
        writes: pass.writes(),
        sums: pass.reductions().into_iter().map(sum).collect(),
        row_group: plan.row_group(pass),
        lane_group: plan.lane_group(pass),
        fills_for_all_steps: loops::fills_for_all_steps(plan, pass),
        has_possible_prologue,
        has_possible_epilogue,
    }
}

fn block_facts(plan: &Plan, passes: &[PassFacts], residency: &Residency) -> SecondaryMap<BlockId, BlockFacts> {
    let mut facts: SecondaryMap<BlockId, BlockFacts> = SecondaryMap::new();
    for (index, pass) in passes.iter().enumerate() {
        for &block in pass.reads.iter().chain(&pass.writes) {
            facts[block].users.push(index);
            // A window must have arrived by the time that a part of its block is read.
            let storage = plan.blocks[block].within.filter(|&it| plan.windows.iter().any(|window| window.block == it));
            storage.into_iter().for_each(|storage| facts[storage].users.push(index));
        }
    }
    for window in &plan.windows {
        let mut outputs = plan.windows.iter().filter(|other| other.direction == Direction::Out);
        let is_written = outputs.any(|other| other.operand == window.operand);
        let names_places = plan
            .windows
            .iter()
            .any(|other| other.starts.iter().any(|start| start.0 == StartSource::Block(window.block)));
        facts[window.block].is_needed_first = window.direction == Direction::In && (is_written || names_places);
        facts[window.block].needs_memory = true;
        let is_changed = passes.iter().flat_map(|pass| &pass.writes).any(|&block| plan.storage(block) == window.block);
        let is_plain = window.scattered.is_empty() && plan.blocks[window.block].role != Role::Starts;
        facts[window.block].can_be_kept =
            is_plain && !is_written && !is_changed && residency[window.operand] != Location::Vmem;
    }
    for &(block, _) in &plan.scalar_results {
        facts[block].needs_memory = true;
    }
    for (id, block) in &plan.blocks {
        if let Some(storage) = block.within {
            facts[id].needs_memory = true;
            facts[storage].needs_memory = true;
        }
    }
    facts
}
