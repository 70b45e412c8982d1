//! Cuts a kernel in two along one of its axes, and says whether that pays.

use std::ops::Range;
use std::sync::Arc;

use tpuc_isa::Target;

use crate::cost::{self, Location, Residency};
use crate::fuse::Kernel;
use crate::graph::formula::Term;
use crate::graph::map::Axis;
use crate::plan::{Direction, Job, Plan, Work};
use crate::{Options, tile};

/// What sharing a launch costs, in DMA latencies: the signals of the fork and the join, and the first loads and the last
/// stores, which can overlap no neighbouring kernel.
const LATENCIES_LOST: f64 = 3.0;

pub struct Halves {
    pub kernels: [Kernel; 2],
    /// Against running the whole kernel on one core.
    pub cycles_gained: f64,
}

/// The cut whose first half is quickest, if the kernel has a parallel axis and is long enough to be worth cutting.
pub fn halves(whole: &Kernel, operands: usize, target: &Target, options: &Options) -> Option<Halves> {
    let everywhere = |location| -> Residency { std::iter::repeat_n(location, operands).collect() };
    let computing = cost::estimate(&whole.plan, &whole.tiling, &everywhere(Location::Vmem), target).cycles;
    // The estimate gives a core half of the device's HBM bandwidth, but one that runs on its own has all of it.
    let with_full_bandwidth = whole.estimate.cycles - whole.estimate.transfer_cycles / 2.0;
    let alone = computing.min(whole.estimate.cycles).max(with_full_bandwidth);
    let lost = LATENCIES_LOST * target.dma_latency_cycles() as f64;
    if alone / 2.0 < lost {
        return None;
    }
    let in_hbm = everywhere(Location::Hbm);
    let granules = tile::granules(&whole.plan, &in_hbm, target);
    let half = |axis: Axis, range: Range<usize>| {
        let plan = part(&whole.plan, axis, range);
        let choice = tile::choose_tiling(&plan, &in_hbm, std::slice::from_ref(&whole.tiling.extents), target, options)?;
        let fits_imem = choice.estimate.bundles <= tile::most_bundles(target).max(whole.estimate.bundles);
        fits_imem.then(|| Kernel { plan: Arc::new(plan), tiling: Arc::new(choice.tiling), estimate: choice.estimate })
    };
    let first_half = |axis: Axis| {
        let (size, granule) = (whole.plan.sizes[axis], granules[axis]);
        let middle = Some(size.div_ceil(2).next_multiple_of(granule)).filter(|&middle| middle < size)?;
        Some((axis, middle, half(axis, 0..middle)?))
    };
    let firsts =
        Axis::all(whole.plan.sizes.len()).filter(|&axis| is_parallel(&whole.plan, axis)).filter_map(first_half);
    let (axis, middle, first) = firsts.min_by(|a, b| a.2.estimate.cycles.total_cmp(&b.2.estimate.cycles))?;
    let second = half(axis, middle..whole.plan.sizes[axis])?;
    let cycles_gained = alone - lost - first.estimate.cycles.max(second.estimate.cycles);
    Some(Halves { kernels: [first, second], cycles_gained })
}

/// Whether each position along an axis has results of its own, which no other position has a part in.
fn is_parallel(plan: &Plan, axis: Axis) -> bool {
    let joins_positions = |work: &Work| match work {
        Work::Accumulate { axes, .. } => axes.contains(&axis),
        Work::Network { axis: its, .. } => *its == axis,
        Work::Scatter(_) => true,
        Work::Map { .. } | Work::Finish { .. } => false,
    };
    let is_joined = plan.passes.iter().any(|pass| match &pass.job {
        Job::Vector(works) => works.iter().any(joins_positions),
        Job::Contract(contraction) => contraction.summed.contains(&axis),
        Job::Transpose { .. } => false,
    });
    let mut outputs = plan.windows.iter().filter(|window| window.direction == Direction::Out);
    let are_apart = outputs.all(|window| window.scattered.is_empty() && plan.blocks[window.block].uses(axis));
    let must_stay_whole = plan.is_single_step || plan.uncut.contains(&axis) || !plan.scalar_results.is_empty();
    are_apart && !is_joined && !must_stay_whole
}

/// The plan for some of the positions along an axis, which it counts from 0.
fn part(whole: &Plan, axis: Axis, range: Range<usize>) -> Plan {
    let mut plan = whole.clone();
    plan.sizes[axis] = range.len();
    for window in &mut plan.windows {
        window.first += window.words_along(&whole.blocks[window.block], axis, range.start);
    }
    for pass in &mut plan.passes {
        let Job::Vector(works) = &mut pass.job else { continue };
        for work in works {
            let (Work::Map { formula, .. } | Work::Accumulate { formula, .. } | Work::Network { formula, .. }) = work
            else {
                continue;
            };
            for (_, term) in &mut formula.terms {
                if let Term::Iota(position) = term {
                    position.offset += position.factor(axis) * range.start as i64;
                }
            }
        }
    }
    plan
}
