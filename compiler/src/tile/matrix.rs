//! Chooses how a contraction is dealt out to the MXUs, and how much of it one iteration of its loop takes.
//!
//! Every way to divide the MXUs among the sum, the columns and the rows is tried, each with longer and longer runs of
//! rows for as long as the loop's code fits. A longer run hides the loading of weights, and needs fewer partial sums.

use tpuc_isa::{LANES, Target};

use crate::cost::{FusedWork, MxuEstimate, MxuLoop, mxu_cycles};
use crate::graph::map::{Axis, Dims};
use crate::plan::{Contraction, MxuAxes, MxuAxis, MxuMapping, Pass, Plan, Tile, mxu_input, unit_count};

/// A longer loop body must gain this share of the cycles for each bundle that it adds: 0.4% for a thousand. Code takes
/// time to fetch, and to compile.
const BUNDLE_PRICE: f64 = 4e-6;
/// In cycles, for each load or store of a long loop. Those that find a free slot still take energy.
const ACCESS_PRICE: f64 = 0.02;
/// A loop is long from so many groups of rows on, when it runs for several times the length of its code.
const LONG_LOOP_PUSHES: f64 = 1024.0;
/// The shortest run of rows, in vregs: it lasts as long as a tile of bf16 weights takes to load.
const LEAST_GROUPS: usize = 4;

/// A contraction over one block.
pub struct Matmul<'a> {
    /// Whether the sum goes on over steps of the grid.
    pub is_continued: bool,
    mxus: usize,
    rows_in_a_group: usize,
    tile: Tile,
    model: MxuLoop<'a>,
}

/// How many MXUs lie along the sum, the columns and the rows.
#[derive(Clone, Copy)]
struct Division {
    /// The MXUs of one set, which take different slices of the sum.
    members: usize,
    columns: usize,
    rows: usize,
}

impl<'a> Matmul<'a> {
    pub fn new(plan: &Plan, pass: &Pass, contraction: &Contraction, extents: &[usize], target: &'a Target) -> Self {
        let tile = choose_tile(plan, pass, contraction, extents, target);
        let model = MxuLoop::new(plan, pass, contraction, extents, &tile, target);
        let is_continued = contraction.summed.iter().any(|&axis| extents[axis] < plan.sizes[axis]);
        let rows_in_a_group = mxu_input(plan.blocks[contraction.rows].ty).rows_per_vreg() as usize;
        Matmul { is_continued, mxus: target.mxus as usize, rows_in_a_group, tile, model }
    }

    pub fn reads_rows_once(&self) -> bool {
        self.model.reads_rows_once()
    }

    /// The best mapping and its cycles. There is always one, unless fused work rules them all out. `row_group` is the
    /// rows that a prologue must take at once.
    pub fn best_mapping(&self, fused: &FusedWork, row_group: usize, most_bundles: f64) -> Option<(MxuMapping, f64)> {
        let MxuAxes { columns, slices, rows } = &self.model.axes;
        let is_long =
            [columns, slices, rows].iter().map(|axes| unit_count(axes) as f64).product::<f64>() >= LONG_LOOP_PUSHES;
        let access_price = if is_long { ACCESS_PRICE } else { 0.0 };
        let price = |estimate: &MxuEstimate| {
            estimate.cycles * (1.0 + BUNDLE_PRICE * estimate.bundles) + access_price * estimate.accesses
        };
        let all_groups = unit_count(&self.model.axes.rows);
        let mut best: Option<(Dims, Division, MxuEstimate)> = None;
        for wanted in self.divisions() {
            for groups in std::iter::successors(Some(LEAST_GROUPS), |groups| groups.checked_mul(2)) {
                let (unroll, division) = self.iteration(wanted, groups, fused);
                let estimate = self.model.estimate(&unroll, division.members, division.rows, fused);
                let is_the_least = groups == LEAST_GROUPS && fused.epilogue.is_none();
                if estimate.bundles > most_bundles && !is_the_least {
                    break;
                }
                let is_best = best.as_ref().is_none_or(|(_, _, best)| price(&estimate) < price(best));
                if is_best && self.suits_prologue(&unroll, division, fused, row_group) {
                    best = Some((unroll, division, estimate));
                }
                if groups * wanted.rows >= all_groups {
                    break;
                }
            }
        }
        let (unroll, Division { members, rows: row_splits, .. }, estimate) = best?;
        let MxuEstimate { interval, tail_share, cycles, .. } = estimate;
        let is_one_go = members == unit_count(&self.model.axes.slices) && !self.is_continued;
        let tile = self.tile.clone();
        Some((MxuMapping { unroll, tile, members, is_one_go, row_splits, interval, tail_share }, cycles))
    }

    /// A prologue makes each of its vregs once, and takes packed words whole.
    fn suits_prologue(&self, unroll: &[usize], division: Division, fused: &FusedWork, row_group: usize) -> bool {
        let rows = &self.model.axes.rows;
        let is_whole = |axis: &MxuAxis| unroll[axis.axis] >= axis.count * axis.unit;
        let splits_no_words = |axis: &MxuAxis| axis.unit == 1 || unroll[axis.axis].is_multiple_of(row_group);
        match fused.prologue {
            None => true,
            Some(_) if fused.makes_weights => division.rows == 1 && rows.iter().all(is_whole),
            // Sets take turns with their groups, so a word of several groups would be made out of order.
            Some(_) if row_group > self.rows_in_a_group && division.rows > 1 => false,
            Some(_) => rows.iter().all(|axis| is_whole(axis) || splits_no_words(axis)),
        }
    }

    /// The rows get the MXUs that the sum and the columns leave.
    fn divisions(&self) -> impl Iterator<Item = Division> {
        let (mxus, axes) = (self.mxus, &self.model.axes);
        let [slices, columns, rows] = [&axes.slices, &axes.columns, &axes.rows].map(|axes| unit_count(axes));
        (1..=mxus.min(slices)).rev().flat_map(move |members| {
            let sets = mxus / members;
            let division = move |columns: usize| Division { members, columns, rows: rows.min(sets / columns) };
            (1..=sets.min(columns)).rev().map(division)
        })
    }

    /// What one iteration takes of each axis, and the MXUs that it then has work for.
    fn iteration(&self, wanted: Division, groups: usize, fused: &FusedWork) -> (Dims, Division) {
        let axes = &self.model.axes;
        let mut unroll = Dims::from_elem(1, self.tile.units.len());
        let mut take = |axes: &[MxuAxis], counts: Dims| {
            for (axis, count) in axes.iter().zip(&counts) {
                unroll[axis.axis] = count * axis.unit;
            }
            counts.iter().product::<usize>()
        };
        // An epilogue needs finished sums, so its iteration takes all the slices, in as many rounds as that needs.
        let slices = match fused.epilogue {
            Some(_) => take(&axes.slices, axes.slices.iter().map(|axis| axis.count).collect()),
            None => take(&axes.slices, along_one_axis(&axes.slices, wanted.members)),
        };
        let columns = take(&axes.columns, along_one_axis(&axes.columns, wanted.columns));
        let all_groups = take(&axes.rows, from_the_inside(&axes.rows, groups * wanted.rows));
        (unroll, Division { members: wanted.members.min(slices), columns, rows: wanted.rows.min(all_groups) })
    }
}

/// A depth that fills half the MXU or less is stacked: the rest of the tile takes further steps of another summed axis.
fn choose_tile(plan: &Plan, pass: &Pass, contraction: &Contraction, extents: &[usize], target: &Target) -> Tile {
    let input = mxu_input(plan.blocks[contraction.rows].ty);
    let (depth, full) = (contraction.depth, target.mxu_depth(input) as usize);
    let short = extents[depth].next_power_of_two().clamp(LANES, full);
    let has_room = short < full && full % short == 0;
    let others = contraction.summed.iter().copied().filter(|&axis| has_room && axis != depth && extents[axis] > 1);
    let stacked = others.max_by_key(|&axis| speedup(extents[axis], full / short));

    let mut units = Dims::from_elem(1, extents.len());
    let mut set = |axis: Option<Axis>, unit: usize| axis.into_iter().for_each(|axis| units[axis] = unit);
    set(pass.row, input.rows_per_vreg() as usize);
    let paired = axis_to_pair(plan, pass, contraction, extents, target);
    set(pass.lane, if paired.is_some() { LANES } else { target.mxu_size as usize });
    set(paired, 2);
    set(stacked, full / short);
    set(Some(depth), if stacked.is_some() { short } else { full });
    Tile { units, stacked, paired }
}

/// Two small heads share a tile where their rows are too few to hide the loading of one each.
fn axis_to_pair(
    plan: &Plan,
    pass: &Pass,
    contraction: &Contraction,
    extents: &[usize],
    target: &Target,
) -> Option<Axis> {
    if target.mxu_size as usize != 2 * LANES || extents[pass.lane?] > LANES {
        return None;
    }
    let (rows, weights) = (&plan.blocks[contraction.rows], &plan.blocks[contraction.weights]);
    let streamed: f64 =
        pass.axes.iter().filter(|&&axis| !weights.uses(axis)).map(|&axis| extents[axis] as f64).product();
    let cycles =
        |count: f64| mxu_cycles(1.0, count, mxu_input(rows.ty), weights.lane == Some(contraction.depth), target);
    let is_batch = |&axis: &Axis| {
        rows.uses(axis) && weights.uses(axis) && !contraction.summed.contains(&axis) && extents[axis] > 1
    };
    let axis = pass.axes.iter().copied().filter(is_batch).max_by_key(|&axis| speedup(extents[axis], 2))?;
    let tiles = extents[axis] as f64;
    ((tiles / 2.0).ceil() * cycles(2.0 * streamed) < tiles * cycles(streamed)).then_some(axis)
}

/// How many times fewer iterations `available` units need when `at_once` are taken in each, as a fixed-point number.
fn speedup(available: usize, at_once: usize) -> usize {
    (available << 16) / available.div_ceil(at_once)
}

/// Up to `wanted` units, all along the one axis where they waste least.
fn along_one_axis(axes: &[MxuAxis], wanted: usize) -> Dims {
    let mut counts = Dims::from_elem(1, axes.len());
    if let Some(best) = (0..axes.len()).max_by_key(|&at| speedup(axes[at].count, wanted)) {
        counts[best] = balanced(axes[best].count, wanted);
    }
    counts
}

/// About `wanted` units, from the innermost axis outwards.
fn from_the_inside(axes: &[MxuAxis], mut wanted: usize) -> Dims {
    let mut counts = Dims::from_elem(1, axes.len());
    for (count, axis) in counts.iter_mut().zip(axes).rev() {
        // A count a little above the wanted one is better than a part of an iteration wasted.
        let near = [wanted, wanted + wanted / 4, wanted + wanted / 2].map(|wanted| balanced(axis.count, wanted));
        *count = near.into_iter().min_by_key(|&count| axis.count.next_multiple_of(count)).unwrap_or(1);
        wanted = (wanted / *count).max(1);
    }
    counts
}

/// The least count that covers `available` in as few iterations as `wanted` does.
fn balanced(available: usize, wanted: usize) -> usize {
    available.div_ceil(available.div_ceil(wanted))
}
