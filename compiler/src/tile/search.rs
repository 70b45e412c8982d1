//! Chooses block sizes by descent on the cost model, starting from one block for everything.

use itertools::Itertools;

use crate::cost::model::Model;
use crate::graph::map::{Axis, Dims};
use crate::plan::Tiling;

/// VMEM that a kernel leaves alone can keep values for other kernels, so each row has a small price, in cycles.
const ROW_PRICE: f64 = 0.02;
/// Below this, there is nothing to gain from more steps.
const NOT_WORTH_TILING: f64 = 2500.0;
const MOST_MOVES: usize = 200;

struct Search<'a> {
    model: &'a Model<'a>,
    granules: Dims,
    /// The least extents. One that is below its granule is a power of two, so that no block straddles a tile.
    narrowest: &'a Dims,
    best: Tiling,
    reversed: bool,
}

fn score(tiling: &Tiling) -> f64 {
    let cost = tiling.cycles + ROW_PRICE * tiling.vmem_rows as f64;
    if tiling.overflow > 0.0 { 1e12 * tiling.overflow.powi(2) * cost.sqrt() } else { cost }
}

/// `hints` are further block sizes to start from.
pub fn best_tiling(model: &Model, hints: &[Dims]) -> Option<Tiling> {
    let (sizes, granules) = (&model.plan.sizes, model.granules());
    let rounded = |extents: &Dims| -> Dims {
        Axis::all(sizes.len()).map(|axis| extents[axis].next_multiple_of(granules[axis]).min(sizes[axis])).collect()
    };
    let starts = [sizes.clone()].into_iter().chain(hints.iter().map(rounded)).unique();
    starts.filter_map(|start| descend(model, &start, &granules)).min_by(|a, b| score(a).total_cmp(&score(b)))
}

/// The last resort starts from the smallest blocks, and lets them be narrower than a vreg.
pub fn cramped_tiling(model: &Model) -> Option<Tiling> {
    let smallest = model.word_granules();
    descend(model, &smallest, &smallest)
}

fn descend(model: &Model, start: &Dims, narrowest: &Dims) -> Option<Tiling> {
    let best = model.evaluate(start, false)?;
    let mut search = Search { model, granules: model.granules(), narrowest, best, reversed: false };
    for _ in 0..MOST_MOVES {
        if score(&search.best) < NOT_WORTH_TILING
            || !(search.step_one_axis() || search.step_two_axes() || search.refine())
        {
            break;
        }
    }
    Some(search.best).filter(|tiling| tiling.overflow == 0.0)
}

impl Search<'_> {
    fn axes(&self) -> impl Iterator<Item = Axis> + Clone + use<> {
        Axis::all(self.granules.len())
    }

    /// The extents with one axis cut into about `change(blocks)` even blocks, if that is any different.
    fn recut(&self, extents: &Dims, axis: Axis, change: impl Fn(usize) -> usize) -> Option<Dims> {
        let size = self.model.plan.sizes[axis];
        let even = size.div_ceil(change(size.div_ceil(extents[axis])).max(1)).max(self.narrowest[axis]);
        let extent = even.next_multiple_of(self.granules[axis].min(even.next_power_of_two())).min(size);
        let mut changed = extents.clone();
        changed[axis] = extent;
        (extent != extents[axis]).then_some(changed)
    }

    fn step_one_axis(&mut self) -> bool {
        let extents = &self.best.extents;
        let finer = self.axes().filter_map(|axis| self.recut(extents, axis, |blocks| 2 * blocks));
        let coarser = self
            .axes()
            .filter(|_| self.best.overflow == 0.0)
            .filter_map(|axis| self.recut(extents, axis, |blocks| blocks / 2));
        self.try_all(finer.chain(coarser).collect(), self.reversed)
    }

    fn step_two_axes(&mut self) -> bool {
        let mut candidates = Vec::new();
        for (first, second) in itertools::iproduct!(self.axes(), self.axes()).filter(|(first, second)| first != second)
        {
            let Some(finer) = self.recut(&self.best.extents, first, |blocks| 2 * blocks) else { continue };
            candidates.extend(self.recut(&finer, second, |blocks| blocks / 2));
            if self.best.overflow > 0.0 && first < second {
                candidates.extend(self.recut(&finer, second, |blocks| 2 * blocks));
            }
        }
        self.try_all(candidates, self.reversed)
    }

    /// Counts of blocks between the powers of two, and the other order of the grid.
    fn refine(&mut self) -> bool {
        let changes: [fn(usize) -> usize; 5] =
            [|blocks| blocks + 1, |blocks| blocks - 1, |blocks| blocks * 3 / 2, |blocks| blocks * 3 / 4, |_| 1];
        let extents = self.best.extents.clone();
        let mut candidates: Vec<Dims> = itertools::iproduct!(self.axes(), changes)
            .filter_map(|(axis, change)| self.recut(&extents, axis, change))
            .collect();
        candidates.sort();
        candidates.dedup();
        self.try_all(candidates, self.reversed)
            || (self.best.grid.len() > 1 && self.try_all(vec![extents], !self.reversed))
    }

    fn try_all(&mut self, candidates: Vec<Dims>, reversed: bool) -> bool {
        let tilings = candidates.iter().filter_map(|extents| self.model.evaluate(extents, reversed));
        let better =
            tilings.min_by(|a, b| score(a).total_cmp(&score(b))).filter(|tiling| score(tiling) < score(&self.best));
        better.map(|tiling| (self.best, self.reversed) = (tiling, reversed)).is_some()
    }
}
