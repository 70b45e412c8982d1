//! The time of a contraction on the MXUs.
//!
//! Its loop is software-pipelined, so it takes an initiation interval for each iteration, and fills and drains once.
//! The interval is the greatest of its bounds: the MXUs, the push and pop slots, the vector work, the order in which
//! results leave, and the depth of the result FIFOs.

use smallvec::SmallVec;
use tpuc_isa::{LANES, MxuInput, SUBLANES, Target};

use super::OpCounts;
use crate::graph::map::Axis;
use crate::graph::packing;
use crate::plan::{Block, Contraction, MxuAxes, MxuAxis, Pass, Plan, Tile, mxu_input, unit_count};

/// The share of a round by which a loop's fill and drain outlast the MXU's own latency. Fitted to the simulator.
const FILL_SHARE: f64 = 0.3;
/// Cycles from when a result is ready until it has been popped, added to the others and stored.
const POP_CYCLES: f64 = 16.0;
/// The initiation interval over the resource bound, where vector work competes with the MXU's for slots and registers.
/// Fitted to the modulo scheduler's results.
const CROWDING: f64 = 1.08;
/// ALU operations for each further vreg that goes into a vreg of weights: two shifts to unpack it, and one to pack.
const REPACKING_OPS: f64 = 3.0;

/// The cycles in which an MXU takes a tile of weights.
fn weight_cycles(input: MxuInput, is_transposed: bool, target: &Target) -> f64 {
    let interval = if is_transposed { target.mxu_transposed_weight_interval } else { target.mxu_weight_interval };
    f64::from(target.mxu_pushes_per_tile(input) * interval)
}

/// The cycles in which an MXU takes so many groups of rows, a group being what one vreg holds.
fn row_cycles(groups: f64, input: MxuInput, target: &Target) -> f64 {
    groups * f64::from(target.mxu_pushes_per_group(input) * target.mxu_row_interval(input))
}

/// For so many tiles of weights with so many rows through each, if all the MXUs are kept busy. The next tile loads
/// while rows stream, so the slower of the two counts.
pub fn mxu_cycles(tiles: f64, rows: f64, input: MxuInput, is_transposed: bool, target: &Target) -> f64 {
    let groups = (rows / f64::from(input.rows_per_vreg())).ceil();
    let each = row_cycles(groups, input, target).max(weight_cycles(input, is_transposed, target));
    tiles * each / f64::from(target.mxus)
}

/// How many rows must meet a matrix of bf16 for the MXUs to take as long over it as HBM does.
pub fn rows_that_hide_their_weights(target: &Target) -> usize {
    // Each element is two bytes, and two operations for each row.
    (target.peak_flops_per_cycle(MxuInput::Bf16) as f64 / target.hbm_bytes_per_cycle()) as usize
}

/// The vector work that runs inside the loop, for each vreg: of the rows or the weights, and of the finished sums.
#[derive(Clone, Copy, Default)]
pub struct FusedWork {
    pub prologue: Option<OpCounts>,
    /// Whether the prologue makes the weights, and not the rows.
    pub makes_weights: bool,
    pub epilogue: Option<OpCounts>,
}

#[derive(Clone, Copy)]
pub struct MxuEstimate {
    /// The initiation interval: the cycles of an iteration.
    pub interval: f64,
    /// The share of that which the results of the last round need.
    pub tail_share: f64,
    pub cycles: f64,
    pub bundles: f64,
    /// Its loads and stores, but for those of an epilogue.
    pub accesses: f64,
}

/// A contraction over one block, ready to be priced under any mapping to the MXUs.
pub struct MxuLoop<'a> {
    pub axes: MxuAxes,
    target: &'a Target,
    input: MxuInput,
    is_transposed: bool,
    /// Whether the sum goes on over steps of the grid.
    is_continued: bool,
    /// The share of a tile's vregs that hold anything, along its depth and along its columns.
    depth_filled: f64,
    columns_filled: f64,
    /// How many matrices lie side by side in a tile. Each has its own rows, and its own share of the columns.
    matrices: usize,
    /// The column axes along which the rows stay the same, so that one vreg of them feeds several MXUs.
    shared_columns: SmallVec<[MxuAxis; 4]>,
    /// The loads for each push: more than one where the block is not packed as the MXU takes it.
    loads_per_row: f64,
    loads_per_weight: f64,
}

/// What one iteration does.
struct Iteration {
    trips: f64,
    /// The MXUs that share one sum.
    members: f64,
    /// All the MXUs that have work.
    mxus: f64,
    /// The tiles along the sum, and the rounds in which a set gets through them.
    slices: f64,
    rounds: f64,
    /// The groups of rows that one MXU takes in a round.
    groups: f64,
    /// Whether its sums are added to those of other iterations.
    continues: bool,
    /// In vregs: the sums that it gives, and what it pushes.
    results: f64,
    row_pushes: f64,
    weight_pushes: f64,
    /// How many MXUs one loaded vreg of rows is pushed into.
    pushes_per_row: f64,
}

impl<'a> MxuLoop<'a> {
    pub fn new(
        plan: &Plan,
        pass: &Pass,
        contraction: &Contraction,
        extents: &[usize],
        tile: &Tile,
        target: &'a Target,
    ) -> Self {
        let (rows, weights) = (&plan.blocks[contraction.rows], &plan.blocks[contraction.weights]);
        let axes = MxuAxes::of(plan, pass, contraction, extents, tile);
        let lanes_filled =
            |axis: Axis| (extents[axis].next_multiple_of(LANES) as f64 / tile.units[axis] as f64).min(1.0);
        let steps_filled = |axis: Axis| extents[axis] as f64 / extents[axis].next_multiple_of(tile.units[axis]) as f64;
        let loads = |block: &Block, row: Option<Axis>| {
            if row.is_some() && block.packed_axis() == row { 1.0 } else { packing(block.ty) as f64 }
        };
        let is_transposed = weights.lane == Some(contraction.depth);
        let matrices = if tile.paired.is_some() { 2 } else { 1 };
        MxuLoop {
            target,
            input: mxu_input(rows.ty),
            is_transposed,
            is_continued: contraction.summed.iter().any(|&axis| extents[axis] < plan.sizes[axis]),
            depth_filled: tile.stacked.map_or(lanes_filled(contraction.depth), steps_filled),
            columns_filled: pass.lane.map_or(1.0, lanes_filled) / matrices as f64,
            matrices,
            shared_columns: axes.columns.iter().copied().filter(|column| !rows.uses(column.axis)).collect(),
            loads_per_row: loads(rows, pass.row),
            loads_per_weight: loads(weights, if is_transposed { pass.lane } else { Some(contraction.depth) }),
            axes,
        }
    }

    /// Whether each vreg of the rows is needed just once, so that a prologue would not be repeated.
    pub fn reads_rows_once(&self) -> bool {
        unit_count(&self.shared_columns) == 1
    }

    /// The arguments are those of an `MxuMapping`.
    pub fn estimate(&self, unroll: &[usize], members: usize, row_splits: usize, fused: &FusedWork) -> MxuEstimate {
        let iteration = self.iteration(unroll, members, row_splits);
        let feeding = self.feeding_ops(&iteration, fused);
        let accesses = iteration.trips * (feeding.loads + feeding.stores);
        let (interval, tail_share) = self.interval(&iteration, feeding, fused);
        let first_weights = weight_cycles(self.input, self.is_transposed, self.target);
        let latency = f64::from(self.target.mxu_latency);
        let iterations = iteration.trips + FILL_SHARE / iteration.rounds;
        let cycles = iterations * interval + first_weights + latency + POP_CYCLES;
        // The pipeline's prologue and its epilogue each last an iteration and the MXU's latency.
        let bundles = first_weights + interval + 2.0 * (interval + latency);
        MxuEstimate { interval, tail_share, cycles, bundles: bundles.min(cycles), accesses }
    }

    fn iteration(&self, unroll: &[usize], members: usize, row_splits: usize) -> Iteration {
        let taken = |axis: &MxuAxis| unroll[axis.axis] / axis.unit;
        let all_taken = |axes: &[MxuAxis]| axes.iter().map(taken).product::<usize>();
        let MxuAxes { columns, slices, rows } = &self.axes;
        let trips = slices.iter().chain(columns).chain(rows).map(|axis| axis.count.div_ceil(taken(axis)) as f64);
        let trips = trips.product();
        let (columns, slices, groups) = (all_taken(columns), all_taken(slices), all_taken(rows) * self.matrices);
        let (target, input) = (self.target, self.input);
        Iteration {
            trips,
            members: members as f64,
            mxus: (members * columns * row_splits) as f64,
            slices: slices as f64,
            rounds: slices.div_ceil(members) as f64,
            groups: groups.div_ceil(row_splits) as f64,
            continues: self.is_continued || slices < unit_count(&self.axes.slices),
            results: (columns * groups) as f64 * f64::from(target.mxu_results_per_group(input)),
            row_pushes: (slices * columns * groups) as f64 * f64::from(target.mxu_pushes_per_group(input)),
            pushes_per_row: all_taken(&self.shared_columns) as f64,
            weight_pushes: (slices * columns * row_splits) as f64 * f64::from(target.mxu_pushes_per_tile(input)),
        }
    }

    /// The vector work of an iteration but for its epilogue. Padding is pushed and popped, but needs no other work.
    fn feeding_ops(&self, iteration: &Iteration, fused: &FusedWork) -> OpCounts {
        let rows = iteration.row_pushes * self.depth_filled / iteration.pushes_per_row;
        let weights = iteration.weight_pushes * self.depth_filled * self.columns_filled * self.matrices as f64;
        let sums = iteration.results * self.columns_filled;
        // A fresh sum needs no load and no add in its first round, and one that an epilogue takes needs no last store.
        let fresh = if iteration.continues { 0.0 } else { 1.0 };
        let unstored = if fused.epilogue.is_some() { fresh } else { 0.0 };
        let packing_ops = rows * (self.loads_per_row - 1.0) + weights * (self.loads_per_weight - 1.0) * REPACKING_OPS;
        let own = OpCounts {
            alu: sums * (iteration.slices - fresh) + packing_ops,
            loads: sums * (iteration.rounds - fresh),
            stores: sums * (iteration.rounds - unstored),
            ..OpCounts::default()
        };
        let loading = |loads: f64| OpCounts { loads, ..OpCounts::default() };
        let (row_loads, weight_loads) = (loading(rows * self.loads_per_row), loading(weights * self.loads_per_weight));
        let Some(prologue) = fused.prologue else { return own + row_loads + weight_loads };
        // The prologue hands its vregs over in registers, which saves their store.
        let vregs_per_push = f64::from(self.input.rows_per_vreg()) / SUBLANES as f64;
        let stores = (prologue.stores - 1.0 / vregs_per_push).max(0.0);
        let (made, loaded) = if fused.makes_weights { (weights, row_loads) } else { (rows, weight_loads) };
        own + loaded + OpCounts { stores, ..prologue } * (made * vregs_per_push)
    }

    /// The epilogue takes the sums in registers, which saves their load.
    fn epilogue_ops(&self, iteration: &Iteration, fused: &FusedWork) -> OpCounts {
        let Some(epilogue) = fused.epilogue else { return OpCounts::default() };
        OpCounts { loads: (epilogue.loads - 1.0).max(0.0), ..epilogue } * (iteration.results * self.columns_filled)
    }

    /// The initiation interval, and the share of it that the last round's results take.
    fn interval(&self, iteration: &Iteration, feeding: OpCounts, fused: &FusedWork) -> (f64, f64) {
        let (target, input) = (self.target, self.input);
        let &Iteration { members, slices, rounds, groups, results, .. } = iteration;
        let epilogue = self.epilogue_ops(iteration, fused);
        let ops = feeding + epilogue;

        let round = row_cycles(groups, input, target).max(weight_cycles(input, self.is_transposed, target));
        // An MXU takes one push and gives one pop in a cycle, however many slots there are.
        let push_rate = iteration.mxus.min(target.push_slots.into());
        let pop_rate = iteration.mxus.min(target.pop_slots.into());
        let pushes = (iteration.row_pushes + iteration.weight_pushes) / push_rate;
        let popping = |sums: f64, others: f64| (sums / pop_rate).max((sums + others) / f64::from(target.pop_slots));
        let pops = popping(results * slices, ops.eup);
        let crowding = if fused.prologue.is_some() || fused.epilogue.is_some() { CROWDING } else { 1.0 };
        let resource_bound = (rounds * round).max(pushes).max(pops).max(ops.cycles(target) * crowding);

        // Results leave in order, so the earlier rounds must find time outside the work on the last.
        let is_one_go = rounds == 1.0 && !iteration.continues;
        let last_adds = results * self.columns_filled * if is_one_go { members - 1.0 } else { members };
        let last_work = OpCounts { alu: epilogue.alu + last_adds, ..epilogue }.cycles(target) * CROWDING;
        let last_round = last_work.max(popping(results * members, epilogue.eup));
        let interval = resource_bound.max(last_round + popping(results * (slices - members), 0.0));
        let tail_share = (last_round / interval).clamp(1.0 / rounds, 1.0);

        // While the last round's results are worked on, those of the next iteration wait in the FIFOs.
        let iterations_waiting = (f64::from(target.mxu_latency) + POP_CYCLES) / interval + tail_share - 1.0 / rounds;
        let held = iterations_waiting * rounds * groups * f64::from(target.mxu_results_per_group(input));
        (interval * (held / f64::from(target.mxu_fifo)).max(1.0), tail_share)
    }
}
