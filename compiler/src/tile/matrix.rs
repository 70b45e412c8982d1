//! How a contraction is dealt out to the MXUs, and how much of it one iteration of its loop takes.
//!
//! The MXUs form teams. The members of a team take different slices of the sum and their results are added in
//! registers; different teams take different columns or different rows. Weights change once for each *round*.

use smallvec::SmallVec;
use tpuc_isa::{LANES, MxuInput, SUBLANES, Slot, Target};

use crate::cost::OpCounts;
use crate::graph::map::{Axis, Dims};
use crate::graph::packing;
use crate::plan::{Contraction, MxuMapping, Pass, Plan, Tile, mxu_input};

/// A loop gets a cycle of fill and drain for each of these, beside the MXU's latency.
const FILL_SHARE: f64 = 0.3;
/// About how long after it is ready a result is popped and stored.
const POP_SLACK: f64 = 16.0;
/// A longer loop body must gain this share of the cycles for each bundle that it adds.
const BUNDLE_PRICE: f64 = 4e-6;
/// The scheduler cannot fill every slot when vector work competes with the MXU's.
const CROWDING: f64 = 1.08;

impl Tile {
    fn of(pass: &Pass, contraction: &Contraction, extents: &[usize], input: MxuInput, target: &Target) -> Tile {
        let (depth, full) = (contraction.depth, target.mxu_depth(input) as usize);
        let short = extents[depth].next_power_of_two().clamp(LANES, full);
        let others = contraction.summed.iter().copied().filter(|&axis| axis != depth && extents[axis] > 1);
        let gain = |&axis: &Axis| (extents[axis] << 16) / extents[axis].div_ceil(full / short);
        let stacked = others.max_by_key(gain).filter(|_| short < full && full % short == 0);
        let unit = |axis: Axis| match Some(axis) {
            _ if axis == depth => stacked.map_or(full, |_| short),
            other if other == stacked => full / short,
            lane if lane == pass.lane => target.mxu_size as usize,
            row if row == pass.row => input.rows_per_vreg() as usize,
            _ => 1,
        };
        Tile { units: Axis::all(extents.len()).map(unit).collect(), stacked }
    }
}

/// An axis, how many units of it the block has, and the elements in a unit.
type Extent = (Axis, usize, usize);
type Class = SmallVec<[Extent; 4]>;

pub struct Matmul<'a> {
    target: &'a Target,
    input: MxuInput,
    tile: Tile,
    /// The share of a tile's vregs that hold anything, along its depth and along its columns.
    filled: [f64; 2],
    /// The axes along which the weights change and the sum does not go on; those of the sum; and the streamed ones,
    /// of which the last is on the sublanes if any is.
    columns: Class,
    slices: Class,
    rows: Class,
    shares_rows: SmallVec<[bool; 4]>,
    /// Loads for each push of rows, and of weights.
    loads: [f64; 2],
    weight_interval: f64,
    is_continued: bool,
}

/// One iteration of the loop.
struct Iteration {
    unroll: Dims,
    trips: f64,
    members: usize,
    row_splits: usize,
    /// The tiles along the sum, and the rounds in which a team gets through them.
    slices: usize,
    rounds: f64,
    /// The groups of rows that one MXU takes in a round.
    groups: f64,
    /// Whether its sums are added to those of other iterations.
    continues: bool,
    /// In vregs: the sums that it gives, and what it pushes. One vreg of rows may be pushed into several MXUs.
    results: f64,
    row_pushes: f64,
    pushes_per_row: f64,
    weight_pushes: f64,
}

/// The vector work that would run inside the loop: on each vreg of the rows, and on each of the finished sums.
#[derive(Clone, Copy, Default)]
pub struct FusedWork {
    pub before: Option<OpCounts>,
    pub after: Option<OpCounts>,
}

impl<'a> Matmul<'a> {
    /// `is_continued` says that the sum goes on over steps of the grid.
    pub fn new(
        plan: &Plan,
        pass: &Pass,
        contraction: &Contraction,
        extents: &[usize],
        is_continued: bool,
        target: &'a Target,
    ) -> Self {
        let (rows, weights) = (&plan.blocks[contraction.rows], &plan.blocks[contraction.weights]);
        let input = mxu_input(rows.ty);
        let tile = Tile::of(pass, contraction, extents, input, target);
        let unit = |axis: Axis| tile.units[axis];
        let lanes_filled = |axis: Axis| (extents[axis].next_multiple_of(LANES) as f64 / unit(axis) as f64).min(1.0);
        let steps_filled = |axis: Axis| extents[axis] as f64 / extents[axis].next_multiple_of(unit(axis)) as f64;
        let filled =
            [tile.stacked.map_or(lanes_filled(contraction.depth), steps_filled), pass.lane.map_or(1.0, lanes_filled)];
        let class = |belongs: &dyn Fn(Axis) -> bool| -> Class {
            let mut class: Class = pass
                .axes
                .iter()
                .filter(|&&axis| belongs(axis))
                .map(|&axis| (axis, extents[axis].div_ceil(unit(axis)), unit(axis)))
                .collect();
            class.sort_by_key(|extent| extent.2);
            class
        };
        let is_summed = |axis: Axis| contraction.summed.contains(&axis);
        let is_transposed = weights.lane == Some(contraction.depth);
        let weight_rows = if is_transposed { pass.lane } else { Some(contraction.depth) };
        let loads = [(rows, pass.row), (weights, weight_rows)].map(|(block, row)| {
            if row.is_some() && block.packed_axis() == row { 1.0 } else { packing(block.ty) as f64 }
        });
        let columns = class(&|axis| weights.uses(axis) && !is_summed(axis));
        Matmul {
            target,
            input,
            filled,
            shares_rows: columns.iter().map(|extent| !rows.uses(extent.0)).collect(),
            columns,
            slices: class(&is_summed),
            rows: class(&|axis| !weights.uses(axis)),
            loads,
            weight_interval: f64::from(if is_transposed {
                target.mxu_transposed_weight_interval
            } else {
                target.mxu_weight_interval
            }),
            is_continued,
            tile,
        }
    }

    /// Whether each vreg of the rows is needed just once, so that it can be computed on the way in.
    pub fn reads_rows_once(&self) -> bool {
        self.columns.iter().zip(&self.shares_rows).all(|(extent, &shares)| !shares || extent.1 == 1)
    }

    pub fn best(&self, fused: FusedWork, most_bundles: f64) -> Option<MxuMapping> {
        let mxus = self.target.mxus as usize;
        let slices = product(&self.slices);
        let mut best: Option<MxuMapping> = None;
        let price = |teams: &MxuMapping| teams.cycles * (1.0 + BUNDLE_PRICE * teams.bundles);
        for members in (1..=mxus.min(slices)).rev() {
            for column_teams in (1..=(mxus / members).min(product(&self.columns))).rev() {
                let row_splits = (mxus / members / column_teams).min(product(&self.rows));
                // A team's share of rows, in vregs.
                let mut groups = 4;
                loop {
                    let candidate =
                        self.priced(self.iteration([members, column_teams, row_splits], groups, fused), fused);
                    let fits = candidate.bundles <= most_bundles || (groups == 4 && fused.after.is_none());
                    if fits && best.as_ref().is_none_or(|best| price(&candidate) < price(best)) {
                        best = Some(candidate);
                    }
                    if !fits || groups * row_splits >= product(&self.rows) {
                        break;
                    }
                    groups *= 2;
                }
            }
        }
        best
    }

    /// What one iteration takes, with about so many MXUs along the sum, the columns and the rows.
    fn iteration(&self, [members, column_teams, row_splits]: [usize; 3], groups: usize, fused: FusedWork) -> Iteration {
        let mut unroll = Dims::from_elem(1, self.tile.units.len());
        let mut trips = 1.0;
        let mut take = |class: &Class, counts: &[usize]| {
            for (&(axis, available, unit), &count) in class.iter().zip(counts) {
                unroll[axis] = count * unit;
                trips *= available.div_ceil(count) as f64;
            }
            counts.iter().product::<usize>()
        };
        let whole_sum: Dims = self.slices.iter().map(|extent| extent.1).collect();
        let slices = take(&self.slices, &if fused.after.is_some() { whole_sum } else { spread(&self.slices, members) });
        let column_counts = spread(&self.columns, column_teams);
        let columns = take(&self.columns, &column_counts);
        let all_groups = take(&self.rows, &fill(&self.rows, groups * row_splits));
        let sharing = column_counts.iter().zip(&self.shares_rows).filter(|(_, shares)| **shares);
        let (members, row_splits) = (members.min(slices), row_splits.min(all_groups));
        let (target, input) = (self.target, self.input);
        Iteration {
            unroll,
            trips,
            members,
            row_splits,
            slices,
            rounds: slices.div_ceil(members) as f64,
            groups: all_groups.div_ceil(row_splits) as f64,
            continues: self.is_continued || slices < product(&self.slices),
            results: (columns * all_groups) as f64 * f64::from(target.mxu_results_per_group(input)),
            row_pushes: (slices * columns * all_groups) as f64 * f64::from(target.mxu_pushes_per_group(input)),
            pushes_per_row: sharing.map(|(&count, _)| count as f64).product(),
            weight_pushes: (slices * columns * row_splits) as f64 * f64::from(target.mxu_pushes_per_tile(input)),
        }
    }

    /// The vector work of an iteration, and the part of it that follows the finished sums.
    fn loads(&self, iteration: &Iteration, fused: FusedWork) -> (OpCounts, OpCounts) {
        let &Iteration { slices, rounds, continues, results, row_pushes, pushes_per_row, weight_pushes, .. } =
            iteration;
        // Padding is pushed and popped like the rest, but needs no other work.
        let [deep, wide] = self.filled;
        let (rows, weights, sums) = (row_pushes * deep / pushes_per_row, weight_pushes * deep * wide, results * wide);
        let starts_afresh = if continues { 0.0 } else { 1.0 };
        let mut load = OpCounts {
            alu: sums * (slices as f64 - starts_afresh)
                + rows * (self.loads[0] - 1.0)
                + weights * (self.loads[1] - 1.0) * 3.0,
            loads: weights * self.loads[1] + sums * (rounds - starts_afresh),
            stores: sums * (rounds - if fused.after.is_some() { starts_afresh } else { 0.0 }),
            ..OpCounts::default()
        };
        // Rows and sums pass between the MXU and its prologue and epilogue in registers.
        let packing = f64::from(self.input.rows_per_vreg()) / SUBLANES as f64;
        load += fused.before.map_or(OpCounts { loads: rows * self.loads[0], ..OpCounts::default() }, |before| {
            OpCounts { stores: (before.stores - 1.0 / packing).max(0.0), ..before } * (rows * packing)
        });
        let tail = fused
            .after
            .map_or(OpCounts::default(), |after| OpCounts { loads: (after.loads - 1.0).max(0.0), ..after } * sums);
        load += tail;
        (load, tail)
    }

    fn priced(&self, iteration: Iteration, fused: FusedWork) -> MxuMapping {
        let (target, input, (load, tail)) = (self.target, self.input, self.loads(&iteration, fused));
        let Iteration { unroll, trips, members, row_splits, slices, rounds, groups, continues, results, .. } =
            iteration;
        let is_one_go = rounds == 1.0 && !continues;
        let has_fused_work = fused.before.is_some() || fused.after.is_some();
        let latency = f64::from(target.mxu_latency);
        let loading = f64::from(target.mxu_pushes_per_tile(input)) * self.weight_interval;
        let streaming = groups * f64::from(target.mxu_pushes_per_group(input) * target.mxu_row_interval(input));
        let interval = (rounds * streaming.max(loading))
            .max((iteration.row_pushes + iteration.weight_pushes) / Slot::Push.count() as f64)
            .max(results * slices as f64 + load.eup)
            .max(load.cycles(target) * if has_fused_work { CROWDING } else { 1.0 });

        // Results leave in order, so the earlier rounds must find time outside the work on the last.
        let last_adds = results * self.filled[1] * (members - usize::from(is_one_go)) as f64;
        let last_round = OpCounts { alu: tail.alu + last_adds, ..tail }.cycles(target) * CROWDING;
        let last_round = last_round.max(results * members as f64 + tail.eup);
        let interval = interval.max(last_round + results * (slices - members) as f64);
        let tail_share = (last_round / interval).clamp(1.0 / rounds, 1.0);

        // While the last round's results are worked on, those of the next iteration wait in the FIFOs.
        let waiting = (latency + POP_SLACK) / interval + tail_share - 1.0 / rounds;
        let held = waiting * rounds * groups * f64::from(target.mxu_results_per_group(input));
        let interval = interval * (held / f64::from(target.mxu_fifo)).max(1.0);

        let cycles = (trips + FILL_SHARE / rounds) * interval + loading + latency + POP_SLACK;
        // The prologue and the epilogue each last an iteration and the MXU's latency.
        let bundles = (loading + interval + 2.0 * (interval + latency)).min(cycles);
        MxuMapping {
            unroll,
            tile: self.tile.clone(),
            members,
            is_one_go,
            row_splits,
            interval,
            tail_share,
            cycles,
            bundles,
        }
    }
}

fn product(class: &Class) -> usize {
    class.iter().fold(1, |product, extent| product.saturating_mul(extent.1))
}

/// Up to `wanted` units, all along the one axis where they waste least.
fn spread(class: &Class, wanted: usize) -> Dims {
    let gain = |extent: &Extent| (extent.1 << 16) / extent.1.div_ceil(wanted);
    let best = (0..class.len()).max_by_key(|&at| gain(&class[at]));
    (0..class.len()).map(|at| if Some(at) == best { balanced(class[at].1, wanted) } else { 1 }).collect()
}

/// About `wanted` units, from the innermost axis outwards.
fn fill(class: &Class, mut wanted: usize) -> Dims {
    let mut counts = Dims::from_elem(1, class.len());
    for (count, extent) in counts.iter_mut().zip(class).rev() {
        // A count a little above the wanted one is better than a part of an iteration wasted.
        let candidates = [wanted, wanted + wanted / 4, wanted + wanted / 2].map(|wanted| balanced(extent.1, wanted));
        *count = candidates.into_iter().min_by_key(|&count| extent.1.next_multiple_of(count)).unwrap_or(1);
        wanted = (wanted / *count).max(1);
    }
    counts
}

/// The least count that covers `available` in as few iterations as `wanted` does.
fn balanced(available: usize, wanted: usize) -> usize {
    available.div_ceil(available.div_ceil(wanted))
}
