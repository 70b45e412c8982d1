//! The ways in which a pass can move data across the lanes. The cost model and the lowering both follow these choices.

use smallvec::{SmallVec, smallvec};
use tpuc_frontend::ir::BinaryOp;
use tpuc_isa::{LANES, SUBLANES, TRANSPOSE_VREGS};
use tpuc_tensor::ElementType;

use super::{BlockId, Packing, Pass, Plan, Work};
use crate::graph::formula::Reducer;
use crate::graph::map::Axis;

/// With fewer tiles than this, transposing them two at a time would leave an XLU idle.
const LEAST_PAIRED_TILES: f64 = 4.0;
/// So many steps of an outer axis share the patterns of a permutation. Each may hold a register meanwhile.
const STEPS_PER_PATTERN: usize = 4;
/// The code of a transposition by rotations has two compares and two selects for each element of its matrix.
const MOST_ROTATED_ELEMENTS: usize = 256;
/// That vector work, as a count of pushes: it takes two cycles, and a push holds an XLU for four or more.
const PUSHES_PER_ROTATED_ELEMENT: f64 = 0.5;
/// Up to here, sending each lane through the XLU on its own takes no more pushes than halving them would.
const MOST_BROADCAST_LANES: usize = 8;

/// How a `Job::Transpose` is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transposition {
    /// Whole tiles of 128x128 through the XLU's transposer.
    Tiles,
    /// Two tiles of bf16 at once, one in each half of the words. They are neighbours along `pairs`.
    PairedTiles { pairs: Axis },
    /// From a block without lanes: selects keep one word of each row, and the XLU has no part in it.
    Diagonal,
    /// To a block without lanes: a permutation spreads eight lanes, one over each sublane.
    Permutations,
    /// To a block without lanes: with `rows` on the sublanes, a broadcast spreads one lane of each.
    Broadcasts { rows: Axis },
    /// Between two short axes: with `rows` on the sublanes, a rotation moves each diagonal of their small matrix.
    Rotations { rows: Axis },
}

impl Transposition {
    /// The quickest for blocks of these extents.
    pub fn of(plan: &Plan, pass: &Pass, to: BlockId, extents: &[usize]) -> Transposition {
        let Some(lane) = pass.lane else { return Transposition::Diagonal };
        let outer = pass.axes.iter().copied().filter(|&axis| axis != lane && Some(axis) != pass.row);
        // Only a block that is not packed can be stored with an outer axis on the sublanes.
        let rows = outer.max_by_key(|&axis| extents[axis]).filter(|_| plan.blocks[to].packing == Packing::Wide);
        let mut ways: SmallVec<[Transposition; 3]> =
            smallvec![Transposition::in_tiles(pass, plan.blocks[to].ty, extents)];
        match pass.row {
            _ if extents[lane] > LANES => {}
            None => {
                ways.push(Transposition::Permutations);
                ways.extend(rows.map(|rows| Transposition::Broadcasts { rows }));
            }
            Some(row) if extents[row] <= LANES && extents[lane] * extents[row] <= MOST_ROTATED_ELEMENTS => {
                ways.extend(rows.map(|rows| Transposition::Rotations { rows }));
            }
            Some(_) => {}
        }
        // A tile gives nothing until its last push.
        let delay = |way: Transposition| if way == ways[0] { f64::from(TRANSPOSE_VREGS) } else { 0.0 };
        let time = |way: Transposition| way.vregs(pass, extents) + delay(way);
        ways.iter().copied().min_by(|&a, &b| time(a).total_cmp(&time(b))).unwrap_or(Transposition::Tiles)
    }

    fn in_tiles(pass: &Pass, ty: ElementType, extents: &[usize]) -> Transposition {
        let is_even = |&axis: &Axis| tiles_along(pass, axis, extents).is_multiple_of(2);
        let pairs = pass.axes.iter().copied().rfind(is_even).filter(|_| pays_to_pair(ty, tiles(pass, extents)));
        pairs.map_or(Transposition::Tiles, |pairs| Transposition::PairedTiles { pairs })
    }

    /// How many vregs it pushes into the XLUs, or for a diagonal how many it loads.
    pub fn vregs(self, pass: &Pass, extents: &[usize]) -> f64 {
        let count = |unit: &dyn Fn(Option<Axis>) -> usize| -> f64 {
            pass.axes.iter().map(|&axis| extents[axis].div_ceil(unit(Some(axis))) as f64).product()
        };
        let in_vregs_along = |rows: Option<Axis>| count(&|axis| if axis == rows { SUBLANES } else { 1 });
        match self {
            Transposition::Tiles => tiles(pass, extents) * f64::from(TRANSPOSE_VREGS),
            Transposition::PairedTiles { .. } => tiles(pass, extents) / 2.0 * f64::from(TRANSPOSE_VREGS),
            Transposition::Diagonal => in_vregs_along(pass.row),
            Transposition::Permutations => {
                let sharing = steps_sharing_patterns(pass, extents).map_or(1, |(_, steps)| steps);
                in_vregs_along(pass.lane) * (1.0 + 1.0 / sharing as f64)
            }
            Transposition::Broadcasts { rows } => in_vregs_along(Some(rows)),
            Transposition::Rotations { rows } => {
                let [lanes, columns] = [pass.lane, pass.row].map(|axis| axis.map_or(1, |axis| extents[axis]) as f64);
                let (diagonals, elements) = (lanes + columns - 1.0, lanes * columns);
                let matrices = in_vregs_along(Some(rows)) / elements;
                matrices * diagonals.max(elements * PUSHES_PER_ROTATED_ELEMENT)
            }
        }
    }

    /// The outer axis that it has on the sublanes, if any.
    pub fn rows(self) -> Option<Axis> {
        match self {
            Transposition::Broadcasts { rows } | Transposition::Rotations { rows } => Some(rows),
            Transposition::Tiles
            | Transposition::PairedTiles { .. }
            | Transposition::Diagonal
            | Transposition::Permutations => None,
        }
    }
}

fn tiles_along(pass: &Pass, axis: Axis, extents: &[usize]) -> usize {
    if [pass.lane, pass.row].contains(&Some(axis)) { extents[axis].div_ceil(LANES) } else { extents[axis] }
}

fn tiles(pass: &Pass, extents: &[usize]) -> f64 {
    pass.axes.iter().map(|&axis| tiles_along(pass, axis, extents) as f64).product()
}

/// Whether so many tiles are quicker two at a time.
pub fn pays_to_pair(ty: ElementType, tiles: f64) -> bool {
    ty == ElementType::Bf16 && tiles >= LEAST_PAIRED_TILES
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
            (_, Some(BinaryOp::Or)) => LaneReduction::Pred(BinaryOp::Maximum),
            (_, Some(BinaryOp::And)) => LaneReduction::Pred(BinaryOp::Minimum),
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
