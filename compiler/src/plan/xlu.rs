//! The ways in which a pass can move data across the lanes. The cost model and the lowering both follow these choices.

use tpuc_frontend::ir::BinaryOp;
use tpuc_isa::{LANES, SUBLANES, TRANSPOSE_VREGS};

use super::{BlockId, Packing, Pass, Plan, Work};
use crate::graph::formula::Reducer;
use crate::graph::map::Axis;

/// So many steps of an outer axis share the patterns of a permutation. Each may hold a register meanwhile.
const STEPS_PER_PATTERN: usize = 4;
/// Up to here, sending each lane through the XLU on its own takes no more pushes than halving them would.
const MOST_BROADCAST_LANES: usize = 8;

/// How a `Job::Transpose` is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transposition {
    /// Whole tiles of 128x128 through the XLU's transposer.
    Tiles,
    /// From a block without lanes: selects keep one word of each row, and the XLU has no part in it.
    Diagonal,
    /// To a block without lanes: a permutation spreads eight lanes, one over each sublane.
    Permutations,
    /// To a block without lanes: with `rows` on the sublanes, a broadcast spreads one lane of each.
    Broadcasts { rows: Axis },
}

impl Transposition {
    /// The quickest for blocks of these extents.
    pub fn of(plan: &Plan, pass: &Pass, to: BlockId, extents: &[usize]) -> Transposition {
        let lane = match (pass.lane, pass.row) {
            (None, _) => return Transposition::Diagonal,
            (Some(lane), None) if extents[lane] <= LANES => lane,
            (Some(_), _) => return Transposition::Tiles,
        };
        let mut ways = vec![Transposition::Permutations, Transposition::Tiles];
        if plan.blocks[to].packing == Packing::Wide {
            let outer = pass.axes.iter().copied().filter(|&axis| axis != lane);
            ways.extend(outer.max_by_key(|&axis| extents[axis]).map(|rows| Transposition::Broadcasts { rows }));
        }
        // A tile gives nothing until its last push.
        let delay = |way: Transposition| if way == Transposition::Tiles { f64::from(TRANSPOSE_VREGS) } else { 0.0 };
        let time = |way: Transposition| way.vregs(pass, extents) + delay(way);
        ways.into_iter().min_by(|&a, &b| time(a).total_cmp(&time(b))).unwrap_or(Transposition::Tiles)
    }

    /// How many vregs it pushes into the XLUs, or for a diagonal how many it loads.
    pub fn vregs(self, pass: &Pass, extents: &[usize]) -> f64 {
        let count = |unit: &dyn Fn(Option<Axis>) -> usize| -> f64 {
            pass.axes.iter().map(|&axis| extents[axis].div_ceil(unit(Some(axis))) as f64).product()
        };
        let in_vregs_along = |rows: Option<Axis>| count(&|axis| if axis == rows { SUBLANES } else { 1 });
        match self {
            Transposition::Tiles => {
                let tiles = count(&|axis| if axis == pass.lane || axis == pass.row { LANES } else { 1 });
                tiles * f64::from(TRANSPOSE_VREGS)
            }
            Transposition::Diagonal => in_vregs_along(pass.row),
            Transposition::Permutations => {
                let sharing = steps_sharing_patterns(pass, extents).map_or(1, |(_, steps)| steps);
                in_vregs_along(pass.lane) * (1.0 + 1.0 / sharing as f64)
            }
            Transposition::Broadcasts { rows } => in_vregs_along(Some(rows)),
        }
    }
}

/// The outer axis, if any, of which an iteration of permutations takes several steps, and how many.
pub fn steps_sharing_patterns(pass: &Pass, extents: &[usize]) -> Option<(Axis, usize)> {
    let steps = |axis: Axis| (1..=STEPS_PER_PATTERN).rfind(|&steps| extents[axis].is_multiple_of(steps)).unwrap_or(1);
    let outer = pass.axes.iter().copied().filter(|&axis| Some(axis) != pass.lane);
    outer.map(|axis| (axis, steps(axis))).max_by_key(|&(_, steps)| steps)
}

/// How a `Work::Finish` combines the lanes of a vreg. Each way leaves the result in every lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneReduction {
    /// The XLU's own sum, maximum or minimum of f32.
    Float(BinaryOp),
    /// Its maximum or minimum, of preds made into floats: an or, or an and.
    Pred(BinaryOp),
    /// Each of the few lanes that count is broadcast, all in one trip.
    Broadcasts { lanes: usize },
    /// The vreg is combined with itself rotated by 1, 2, 4 and so on, a trip each. If that stops short of all the
    /// lanes, the first lane is then broadcast.
    Rotations { rounds: u32 },
}

impl LaneReduction {
    /// For the partial results that some pass of the plan accumulates.
    pub fn of(plan: &Plan, reducer: &Reducer, partials: &[BlockId]) -> LaneReduction {
        let accumulates = |work: &Work| matches!(work, Work::Accumulate { .. }) && work.writes() == partials;
        let accumulation = plan.passes.iter().find(|pass| pass.works().iter().any(accumulates));
        let lanes = accumulation.and_then(|pass| pass.lane).map_or(LANES, |lane| plan.sizes[lane].min(LANES));
        match (reducer.as_float_op(), reducer.as_pred_op()) {
            (Some(op), _) if reducer.suits_the_xlu() => LaneReduction::Float(op),
            (_, Some(BinaryOp::Or | BinaryOp::Maximum)) => LaneReduction::Pred(BinaryOp::Maximum),
            (_, Some(BinaryOp::And | BinaryOp::Minimum)) => LaneReduction::Pred(BinaryOp::Minimum),
            _ if lanes <= MOST_BROADCAST_LANES => LaneReduction::Broadcasts { lanes },
            _ => LaneReduction::Rotations { rounds: lanes.next_power_of_two().ilog2() },
        }
    }

    /// For each of the reducer's values.
    pub fn pushes(self) -> usize {
        match self {
            LaneReduction::Float(_) | LaneReduction::Pred(_) => 1,
            LaneReduction::Broadcasts { lanes } => lanes,
            LaneReduction::Rotations { rounds } => (rounds + 1).min(LANES.ilog2()) as usize,
        }
    }
}
