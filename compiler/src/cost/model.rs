//! The cost model: what a choice of block sizes comes to. It settles in turn the order of the grid, the kernel's loops,
//! the room that each block needs, and the price.

mod grid;
mod price;
mod room;
mod stages;

use cranelift_entity::SecondaryMap;
use tpuc_isa::{LANES, Target};

use super::{OpCounts, Residency};
use crate::graph::map::{Axis, Dims};
use crate::graph::packing;
use crate::plan::{BlockId, Contraction, Direction, Job, Pass, Plan, Tiling, Work, mxu_input};

/// The share of IMEM that a merged kernel's code may be expected to take.
const IMEM_SHARE: f64 = 0.8;
/// The MXU loops of a kernel get what its other code leaves, within these shares of IMEM.
const MXU_IMEM_SHARE: (f64, f64) = (0.2, 0.6);
/// About how much code starts a DMA and waits for it.
const DMA_BUNDLES: f64 = 30.0;

pub fn most_bundles(target: &Target) -> f64 {
    IMEM_SHARE * f64::from(target.imem_bundles)
}

/// A set of axes.
type AxisSet = u64;

fn set(axes: impl IntoIterator<Item = Axis>) -> AxisSet {
    axes.into_iter().fold(0, |set, axis| set | 1 << axis.index())
}

struct PassFacts {
    axes: AxisSet,
    reads: Vec<BlockId>,
    writes: Vec<BlockId>,
    reductions: Vec<(AxisSet, Vec<BlockId>)>,
    load: OpCounts,
    row_group: usize,
    /// For a contraction, whether the passes on either side of it sweep the same vregs as its rows and its sums.
    can_carry: [bool; 2],
}

impl PassFacts {
    fn of(plan: &Plan, index: usize, overlaps: bool) -> PassFacts {
        let pass = &plan.passes[index];
        let reductions = pass.reductions().into_iter();
        PassFacts {
            axes: set(pass.axes.iter().copied()),
            reads: pass.reads(),
            writes: pass.writes(),
            reductions: reductions.map(|(axes, blocks)| (set(axes.iter().copied()), blocks.to_vec())).collect(),
            load: OpCounts::of(plan, pass),
            row_group: plan.row_group(pass),
            can_carry: match &pass.job {
                Job::Contract(contraction) if overlaps => can_carry(plan, index, contraction),
                _ => [false; 2],
            },
        }
    }

    /// The code of a pass that the MXU has no part in, as a loop of its own.
    fn loop_bundles(&self, pass: &Pass, target: &Target) -> f64 {
        let unroll = match pass.job {
            Job::Contract(_) => return 0.0,
            Job::Transpose { .. } => 16.0,
            Job::Vector(_) => 2.0,
        };
        2.0 * self.load.latency(target) + 3.0 * (unroll * self.load.cycles(target)).max(32.0)
    }
}

fn can_carry(plan: &Plan, index: usize, contraction: &Contraction) -> [bool; 2] {
    let row = plan.passes[index].row;
    let sweeps = |other: &Pass, block: BlockId| {
        let block = &plan.blocks[block];
        matches!(other.works().first(), Some(Work::Map { .. } | Work::Accumulate { .. }))
            && (set(other.axes.iter().copied()), other.lane, other.row) == (set(block.axes()), block.lane, row)
            && plan.row_group(other) <= mxu_input(plan.blocks[contraction.rows].ty).rows_per_vreg() as usize
            && other.works().iter().all(|work| work.formula().is_some())
            && other.reads().into_iter().chain(other.writes()).all(|block| plan.storage(block) == block)
            && plan.lane_span(other) == LANES
    };
    let previous = plan.passes.get(index.wrapping_sub(1)).filter(|previous| sweeps(previous, contraction.rows));
    let next = plan.passes.get(index + 1).filter(|next| sweeps(next, contraction.sums));
    let feeds_only_rows = |written: Vec<BlockId>| {
        written.contains(&contraction.rows)
            && !written.contains(&plan.storage(contraction.weights))
            && next.is_none_or(|next| !next.reads().iter().any(|block| written.contains(block)))
    };
    [previous.map(Pass::writes).is_some_and(feeds_only_rows), next.is_some()]
}

/// What is worked out once for a plan, to price many tilings of it.
pub struct Model<'a> {
    pub plan: &'a Plan,
    in_vmem: &'a Residency,
    target: &'a Target,
    vmem_rows: usize,
    passes: Vec<PassFacts>,
    window_axes: Vec<AxisSet>,
    most_loop_bundles: f64,
    /// The passes that touch each block, and whether anything else does.
    users: SecondaryMap<BlockId, Vec<usize>>,
    is_boundary: SecondaryMap<BlockId, bool>,
    /// The inputs that must have arrived before any output leaves.
    is_overwritten: SecondaryMap<BlockId, bool>,
}

impl<'a> Model<'a> {
    pub fn new(plan: &'a Plan, in_vmem: &'a Residency, target: &'a Target, vmem_rows: usize, overlaps: bool) -> Self {
        let window_axes = plan.windows.iter().map(|window| set(plan.blocks[window.block].axes())).collect();
        let passes: Vec<PassFacts> = (0..plan.passes.len()).map(|index| PassFacts::of(plan, index, overlaps)).collect();
        let (mut users, mut is_boundary) = (SecondaryMap::<_, Vec<usize>>::new(), SecondaryMap::new());
        users.resize(plan.blocks.len());
        for (index, pass) in passes.iter().enumerate() {
            pass.reads.iter().chain(&pass.writes).for_each(|&block| users[block].push(index));
        }
        let boundary =
            plan.windows.iter().map(|window| window.block).chain(plan.scalar_results.iter().map(|result| result.0));
        let overlaid = plan.blocks.iter().filter_map(|(id, block)| Some([id, block.within?])).flatten();
        boundary.chain(overlaid).for_each(|block| is_boundary[block] = true);
        let contractions = plan.passes.iter().filter(|pass| matches!(pass.job, Job::Contract(_))).count();
        let others = plan.passes.iter().zip(&passes).map(|(pass, facts)| facts.loop_bundles(pass, target));
        let left = most_bundles(target) - others.sum::<f64>() - 3.0 * DMA_BUNDLES * plan.windows.len() as f64;
        let imem = f64::from(target.imem_bundles);
        let most_loop_bundles =
            left.clamp(MXU_IMEM_SHARE.0 * imem, MXU_IMEM_SHARE.1 * imem) / contractions.max(1) as f64;
        let mut is_overwritten = SecondaryMap::new();
        for (read, written) in itertools::iproduct!(&plan.windows, &plan.windows) {
            let is_pair = (read.direction, written.direction) == (Direction::In, Direction::Out);
            is_overwritten[read.block] |= is_pair && read.operand == written.operand;
        }
        Model {
            plan,
            in_vmem,
            target,
            vmem_rows,
            passes,
            window_axes,
            most_loop_bundles,
            users,
            is_boundary,
            is_overwritten,
        }
    }

    /// The least block size along each axis that splits no word.
    pub fn word_granules(&self) -> Dims {
        let least = |(axis, &size): (Axis, &usize)| {
            let packed = self.plan.blocks.values().filter(|block| block.packed_axis() == Some(axis));
            packed.map(|block| packing(block.ty)).max().unwrap_or(1).min(size)
        };
        Axis::all(self.plan.sizes.len()).zip(&self.plan.sizes).map(least).collect()
    }

    /// The multiple of which each axis's block size should be, unless it is the whole axis.
    pub fn granules(&self) -> Dims {
        let mut granules = self.word_granules();
        let mut need = |axis: Option<Axis>, multiple: usize| {
            axis.into_iter().for_each(|axis| granules[axis] = granules[axis].max(multiple))
        };
        for block in self.plan.blocks.values() {
            need(block.lane, LANES);
        }
        for (pass, facts) in self.plan.passes.iter().zip(&self.passes) {
            need(pass.lane, self.plan.lane_span(pass));
            self.plan.short_axis(pass).into_iter().for_each(|axis| need(Some(axis), self.plan.sizes[axis]));
            need(pass.row.filter(|&row| self.plan.sizes[row] > LANES), facts.row_group);
        }
        granules
    }

    /// Gives nothing where a pass would need a sum before it is finished, or a result would be written twice.
    pub fn evaluate(&self, extents: &Dims, reversed: bool) -> Option<Tiling> {
        let mut tiling = self.order(extents, reversed)?;
        self.stage(&mut tiling)?;
        self.allocate(&mut tiling);
        self.price(&mut tiling);
        Some(tiling)
    }
}
