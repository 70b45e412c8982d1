//! Chooses block sizes by descent on the cost model.
//!
//! The search starts from one block for everything, and from each hint. A move halves or doubles the count of blocks
//! along one axis; failing that it trades one axis against another; failing that it tries counts between the powers of
//! two, and the other order of the grid. A tiling that does not fit scores by how far it overflows, so the same descent
//! first leads to one that fits. The moves are bounded by a count.

use itertools::{Itertools, iproduct};
use rustc_hash::FxHashMap;

use super::Choice;
use super::grid::Order;
use super::space::{SearchSpace, Trial};
use crate::graph::map::{Axis, Dims};

/// VMEM that a kernel leaves alone can keep values for other kernels, so each row has a small price, in cycles. It is
/// about a hundredth of the row's trip to HBM and back, so it only settles near ties.
const ROW_PRICE: f64 = 0.02;
/// Transfers that hide under computation still take energy, and time in which other kernels' operands could be fetched.
/// This share of their cycles is counted, which settles near ties as well.
const TRANSFER_PRICE: f64 = 0.02;
/// In cycles. A kernel this short is a few DMA latencies long, so it has nothing to gain from more steps.
const NOT_WORTH_TILING: f64 = 2500.0;
/// Puts every tiling that overflows behind every one that fits.
const OVERFLOW_PENALTY: f64 = 1e12;
const MOST_MOVES: usize = 200;

/// Changes to the count of blocks along an axis.
type Recount = fn(usize) -> usize;
const FINER: Recount = |blocks| 2 * blocks;
const COARSER: Recount = |blocks| blocks / 2;
const SMALL_CHANGES: [Recount; 5] =
    [|blocks| blocks + 1, |blocks| blocks - 1, |blocks| blocks * 3 / 2, |blocks| blocks * 3 / 4, |_| 1];

/// Of the points that have been tried. Descents come back to many, and those that are no better need no second trial.
type Scores = FxHashMap<(Dims, Order), f64>;

pub fn best_tiling(space: &SearchSpace, hints: &[Dims]) -> Option<Choice> {
    let (sizes, granules) = (&space.plan.sizes, space.granules());
    let rounded = |extents: &Dims| -> Dims {
        Axis::all(sizes.len()).map(|axis| extents[axis].next_multiple_of(granules[axis]).min(sizes[axis])).collect()
    };
    let starts = std::iter::once(sizes.clone()).chain(hints.iter().map(rounded)).unique();
    let mut scores = Scores::default();
    let found = starts.filter_map(|start| descend(space, &start, &granules, &granules, &mut scores));
    lowest(found).map(|trial| trial.choice)
}

/// Starts from the smallest blocks, and lets them be narrower than a vreg.
pub fn cramped_tiling(space: &SearchSpace) -> Option<Choice> {
    let mut smallest = space.word_granules();
    space.plan.uncut.iter().for_each(|&axis| smallest[axis] = space.plan.sizes[axis]);
    descend(space, &smallest, &space.granules(), &smallest, &mut Scores::default()).map(|trial| trial.choice)
}

fn score(trial: &Trial) -> f64 {
    let Choice { tiling, estimate } = &trial.choice;
    let cost = estimate.cycles + TRANSFER_PRICE * estimate.transfer_cycles + ROW_PRICE * tiling.vmem_rows as f64;
    // On the way to a fit, the overflow counts for far more than the cycles.
    if trial.overflow > 0.0 { OVERFLOW_PENALTY * trial.overflow.powi(2) * cost.sqrt() } else { cost }
}

fn lowest(trials: impl Iterator<Item = Trial>) -> Option<Trial> {
    trials.min_by(|a, b| score(a).total_cmp(&score(b)))
}

fn descend(space: &SearchSpace, start: &Dims, granules: &Dims, narrowest: &Dims, scores: &mut Scores) -> Option<Trial> {
    let order = Order::Natural;
    let mut search = Search { space, granules, narrowest, best: space.trial(start, order)?, order, scores };
    for _ in 0..MOST_MOVES {
        if score(&search.best) < NOT_WORTH_TILING {
            break;
        }
        let has_moved = search.recut_one_axis() || search.recut_two_axes() || search.refine() || search.turn_grid();
        if !has_moved {
            break;
        }
    }
    search.fits().then_some(search.best)
}

struct Search<'a> {
    space: &'a SearchSpace<'a>,
    granules: &'a Dims,
    /// The least extents. One that is below its granule is a power of two, so that no block straddles a tile.
    narrowest: &'a Dims,
    best: Trial,
    order: Order,
    scores: &'a mut Scores,
}

impl Search<'_> {
    fn axes(&self) -> impl Iterator<Item = Axis> + Clone + use<> {
        Axis::all(self.granules.len())
    }

    fn extents(&self) -> &Dims {
        &self.best.choice.tiling.extents
    }

    fn fits(&self) -> bool {
        self.best.overflow == 0.0
    }

    /// The extents with one axis cut into another count of even blocks, if that is any different.
    fn recut(&self, extents: &Dims, axis: Axis, recount: Recount) -> Option<Dims> {
        let size = self.space.plan.sizes[axis];
        let blocks = recount(size.div_ceil(extents[axis])).max(1);
        let even = size.div_ceil(blocks).max(self.narrowest[axis]);
        let granule = self.granules[axis].min(even.next_power_of_two());
        let mut changed = extents.clone();
        changed[axis] = even.next_multiple_of(granule).min(size);
        (changed[axis] != extents[axis]).then_some(changed)
    }

    fn recut_one_axis(&mut self) -> bool {
        let recounts: &[Recount] = if self.fits() { &[FINER, COARSER] } else { &[FINER] };
        let moves = iproduct!(recounts, self.axes());
        let candidates = moves.filter_map(|(&recount, axis)| self.recut(self.extents(), axis, recount)).collect_vec();
        self.take_best(&candidates, self.order)
    }

    fn recut_two_axes(&mut self) -> bool {
        let mut candidates = Vec::new();
        for first in self.axes() {
            let Some(finer) = self.recut(self.extents(), first, FINER) else { continue };
            for second in self.axes().filter(|&second| second != first) {
                candidates.extend(self.recut(&finer, second, COARSER));
                if !self.fits() && first < second {
                    candidates.extend(self.recut(&finer, second, FINER));
                }
            }
        }
        self.take_best(&candidates, self.order)
    }

    fn refine(&mut self) -> bool {
        let moves = iproduct!(self.axes(), SMALL_CHANGES);
        let candidates = moves.filter_map(|(axis, recount)| self.recut(self.extents(), axis, recount));
        self.take_best(&candidates.sorted().dedup().collect_vec(), self.order)
    }

    fn turn_grid(&mut self) -> bool {
        let other = match self.order {
            Order::Natural => Order::Reversed,
            Order::Reversed => Order::Natural,
        };
        self.best.choice.tiling.grid.len() > 1 && self.take_best(&[self.extents().clone()], other)
    }

    /// Moves to the best of the candidates, if it is any better.
    fn take_best(&mut self, candidates: &[Dims], order: Order) -> bool {
        let mut least = score(&self.best);
        let mut has_moved = false;
        for extents in candidates {
            let point = (extents.clone(), order);
            if self.scores.get(&point).is_some_and(|&known| known >= least) {
                continue;
            }
            let trial = self.space.trial(extents, order);
            let found = trial.as_ref().map_or(f64::INFINITY, score);
            self.scores.insert(point, found);
            if let Some(better) = trial.filter(|_| found < least) {
                (self.best, self.order, least, has_moved) = (better, order, found, true);
            }
        }
        has_moved
    }
}
