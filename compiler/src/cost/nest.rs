//! What one loop nest costs, before it has a kernel or block sizes. Extraction compares programs by these figures.
//!
//! They follow what the planner makes of a nest. An operand arrives with its own last dimension on the lanes, and goes
//! through the XLU if the nest wants another there. Work is done on whole vregs, padding included. Costs add up, where
//! a kernel would overlap some of them: that keeps the price of a nest independent of most others.

use tpuc_isa::{LANES, MxuInput, ROW_BYTES, SUBLANES, TRANSPOSE_VREGS, Target};
use tpuc_tensor::ElementType;

use super::dma::{hbm_cycles_of_rows, vmem_cycles_of_rows};
use super::mxu::mxu_cycles;
use super::vector::vector_loop_cycles;
use super::{MOST_BLOCK_BYTES, OpCounts};
use crate::graph::formula::{Prim, Reducer};
use crate::graph::map::{Affine, Axis};
use crate::graph::{Placement, packing};
use crate::plan::pays_to_pair;

/// A vector load has a slot of its own, so it costs less than its cycle: it slows only loops that do little else.
const LOAD_CYCLES: f64 = 0.25;
/// So has a store, but what it stores also takes room in VMEM, which makes blocks smaller. At this price a value is
/// stored within a kernel where that saves about two ALU operations.
const STORE_CYCLES: f64 = 0.4;
/// A store and a load in loops that keep the MXU busy, where slots are scarcer. At this price, even one operation on a
/// contraction's sums is done once, as they leave the MXU.
const KEPT_SUMS_CYCLES: f64 = 1.0;
/// For each vreg that is read with other rows than it was written with. The two loops cannot be joined into one.
const OTHER_ROWS_CYCLES: f64 = 0.5;
/// Fetching a loop's code: some 200 bundles, at ten to a cycle.
const LOOP_CODE_CYCLES: f64 = 20.0;
/// About one DMA's latency, where an access keeps two nests from sharing a kernel.
pub const SEPARATE_KERNEL_CYCLES: f64 = 300.0;
/// A vector loop in another layout than the input's is priced so much higher, since a smaller gain is within the
/// model's error. Without it, a model's layers are turned this way and that for a few rows of padding.
pub const RELAYOUT_MARGIN: f64 = 1.05;
/// Trip counts are not known here. This many is enough for work to leave a loop if it can.
const ASSUMED_TRIPS: f64 = 16.0;
/// Loops within loops count no further, which keeps sums of cycles exact enough to compare.
const MOST_COUNTED_LOOPS: usize = 4;
/// The most that one block can take: its rows are reached by a signed 16-bit stride.
const MOST_BYTES_IN_ONE_BLOCK: f64 = 16.0 * 1024.0 * 1024.0;

/// How often a nest is taken to run, within so many loops.
pub fn runs(loops: usize) -> f64 {
    ASSUMED_TRIPS.powi(loops.min(MOST_COUNTED_LOOPS) as i32)
}

/// Some of a nest's axes. Unlike a `plan::AxisSet` it takes any axis: those past the 63rd share a bit, which only blurs
/// a price.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct NestAxes(u64);

impl NestAxes {
    pub fn of(axes: impl IntoIterator<Item = Axis>) -> NestAxes {
        let mut set = NestAxes::default();
        axes.into_iter().for_each(|axis| set.insert(axis));
        set
    }

    pub fn insert(&mut self, axis: Axis) {
        self.0 |= 1 << axis.index().min(63);
    }

    pub fn contains(self, axis: Axis) -> bool {
        self.0 >> axis.index().min(63) & 1 == 1
    }
}

/// What an elementwise operation takes for each vreg.
pub fn elementwise_ops(prim: Prim, operand: ElementType, result: ElementType) -> OpCounts {
    let is_widening = prim == Prim::Convert && operand.is_float() && result == ElementType::F32;
    let alu = if is_widening { 0 } else { prim.cost(operand) };
    OpCounts { alu: alu as f64, eup: prim.eup_starts() as f64, ..OpCounts::default() }
}

fn alu_ops(count: f64) -> OpCounts {
    OpCounts { alu: count, ..OpCounts::default() }
}

fn xlu_ops() -> OpCounts {
    OpCounts { xlu: 1.0, ..OpCounts::default() }
}

/// A nest's axes, and which of them lie on the lanes and on the sublanes.
#[derive(Clone, Copy)]
pub struct VectorLoop<'a> {
    pub sizes: &'a [usize],
    /// Without one, each element fills a row, as the result of a reduction across the lanes does.
    pub lane: Option<Axis>,
    pub row: Option<Axis>,
}

impl VectorLoop<'_> {
    /// Padding included, for an array that has those of the axes that `has` says.
    pub fn vregs(&self, has: impl Fn(Axis) -> bool) -> f64 {
        let is_folded = matches!(*self.sizes, [size] if size >= SUBLANES * LANES);
        let in_one_vreg = |axis: Axis| match Some(axis) {
            lane if lane == self.lane && is_folded => SUBLANES * LANES,
            lane if lane == self.lane => LANES,
            row if row == self.row => SUBLANES,
            Some(_) | None => 1,
        };
        let axes = Axis::all(self.sizes.len()).filter(|&axis| has(axis));
        axes.map(|axis| self.sizes[axis].div_ceil(in_one_vreg(axis)) as f64).product()
    }

    /// A loop that does so much arithmetic on each vreg, and stores so many vregs in all.
    pub fn loop_cycles(&self, ops: &OpCounts, stored_vregs: f64, target: &Target) -> f64 {
        vector_loop_cycles(ops, self.vregs(|_| true), target) + LOOP_CODE_CYCLES + STORE_CYCLES * stored_vregs
    }

    /// Loading an operand's vregs, and unpacking them. Rows that share words along some other axis than the nest's
    /// rows must be picked out one by one.
    pub fn load_cycles(&self, operand: &Fetch, target: &Target) -> f64 {
        let varies = [self.lane, self.row].into_iter().flatten().all(|axis| operand.axes.contains(axis));
        let vregs = if varies { self.vregs(|_| true) } else { self.vregs(|axis| operand.axes.contains(axis)) };
        // In ALU operations for each vreg.
        let unpacking = match operand.packed {
            None => 0.0,
            packed if packed == self.row => 0.5,
            Some(_) => 1.0,
        };
        let is_across = varies && operand.lane == self.lane && operand.row != self.row;
        let striding = if is_across { OTHER_ROWS_CYCLES } else { 0.0 };
        vregs * (LOAD_CYCLES + striding + alu_ops(unpacking).cycles(target))
    }

    /// What a reader of a contraction's sums is charged for their trip through VMEM. A sole reader takes them as they
    /// leave the MXU and needs no trip, but every program has a first reader, so charging that one too changes no
    /// choice.
    pub fn keeping_sums_cycles(&self, sums: &Fetch) -> f64 {
        KEPT_SUMS_CYCLES * self.vregs(|axis| sums.axes.contains(axis))
    }

    /// What is left of a reduction once whole vregs have been combined: the reduced axes within a vreg.
    pub fn finishing_cycles(&self, reducer: &Reducer, reduced: NestAxes, target: &Target) -> f64 {
        let is_reduced = |axis: Option<Axis>| axis.is_some_and(|axis| reduced.contains(axis));
        let vregs = self.vregs(|axis| !reduced.contains(axis));
        // Each halving of the sublanes is a rotation and a combination.
        let halvings = if is_reduced(self.row) { SUBLANES.ilog2() } else { 0 };
        let mut ops = alu_ops(f64::from(halvings) * (1 + reducer.combine.cost()) as f64);
        let mut waiting = 0.0;
        if is_reduced(self.lane) && reducer.suits_the_xlu() {
            ops += xlu_ops();
        } else if is_reduced(self.lane) {
            // Each rotation of the lanes waits for the one before, and only a few vregs' worth overlap.
            waiting = f64::from(target.xlu_latency) * (f64::from(LANES.ilog2()) + vregs);
        }
        vector_loop_cycles(&ops, vregs, target) + waiting + vregs * (LOAD_CYCLES + STORE_CYCLES)
    }
}

/// An array in memory. `order` lists its dimensions from the outermost to the one on the lanes.
#[derive(Clone, Copy)]
pub struct LaidOut<'a> {
    pub ty: ElementType,
    pub dims: &'a [usize],
    pub order: &'a [usize],
}

impl LaidOut<'_> {
    /// The 512-byte rows that it takes.
    pub fn rows(&self) -> f64 {
        let in_one_row = [LANES, packing(self.ty)].into_iter().chain(std::iter::repeat(1));
        let sizes = self.order.iter().rev().map(|&dimension| self.dims[dimension]);
        sizes.zip(in_one_row).map(|(size, together)| size.div_ceil(together) as f64).product()
    }
}

/// The part of an array that a nest reads or writes, as DMAs bring it into VMEM.
#[derive(Clone, Copy)]
pub struct Fetch {
    pub ty: ElementType,
    pub axes: NestAxes,
    pub lane: Option<Axis>,
    pub row: Option<Axis>,
    /// The axis along which rows share words.
    pub packed: Option<Axis>,
    /// The rows that the DMAs pay for: one for each contiguous run, however short.
    pub rows: f64,
}

impl Fetch {
    /// An access that skips along the array's lanes is gathered element by element, with `wanted` on the lanes.
    pub fn of(array: LaidOut, placement: &Placement, sizes: &[usize], wanted: Option<Axis>) -> Fetch {
        let map = &placement.map;
        let scattered = NestAxes::of(placement.starts.iter().flat_map(|start| start.map.axes()));
        let axes = NestAxes(NestAxes::of(map.axes()).0 | scattered.0);
        let is_own = |&axis: &Axis| !scattered.contains(axis) && map.axes().filter(|&it| it == axis).count() == 1;
        let mut innermost_first = array.order.iter().rev().map(|&dimension| &map[dimension]);
        let (lanes, sublanes) = (innermost_first.next(), innermost_first.next());
        let own_lane = lanes.and_then(|index| index.unit_axis(sizes)).filter(is_own);
        let is_packed = |index: &&Affine| packing(array.ty) > 1 && index.terms.len() == 1;
        let packed = sublanes.filter(is_packed).and_then(|index| index.unit_axis(sizes));

        let in_one_row = |axis: Axis| match Some(axis) {
            lane if lane == own_lane => LANES,
            row if row == packed => packing(array.ty),
            Some(_) | None => 1,
        };
        let used = || Axis::all(sizes.len()).filter(|&axis| axes.contains(axis));
        let mut rows: f64 = used().map(|axis| sizes[axis].div_ceil(in_one_row(axis)) as f64).product();
        for index in sublanes.into_iter().chain(innermost_first).filter(|index| index.terms.len() > 1) {
            // Sliding windows share their rows.
            let (least, most) = index.bounds(sizes);
            let positions: f64 = index.terms.iter().map(|term| sizes[term.0] as f64).product();
            rows *= ((most - least + 1) as f64 / positions).min(1.0);
        }
        let lane = own_lane.or(wanted.filter(|&axis| axes.contains(axis))).or(used().next_back());
        let row = sublanes.and_then(|index| index.unit_axis(sizes)).or(used().rfind(|&axis| Some(axis) != lane));
        Fetch { ty: array.ty, axes, lane, row, packed, rows }
    }

    /// The cycles to bring `wanted` onto its lanes, or to have the same in every lane if it lacks that axis.
    pub fn transposition_cycles(&self, wanted: Option<Axis>, sizes: &[usize], target: &Target) -> f64 {
        let wanted = wanted.filter(|&axis| self.axes.contains(axis));
        let axes = || Axis::all(sizes.len()).filter(|&axis| self.axes.contains(axis));
        let vregs_with_rows = |row| VectorLoop { sizes, lane: None, row }.vregs(|axis| self.axes.contains(axis));
        match (self.lane, wanted) {
            (present, wanted) if present == wanted => 0.0,
            // A select keeps one word of each row.
            (None, _) => vector_loop_cycles(&alu_ops(2.0), vregs_with_rows(wanted), target),
            // The XLU spreads eight elements at a time.
            (Some(_), None) => {
                let longest = axes().max_by_key(|&axis| sizes[axis]);
                vector_loop_cycles(&xlu_ops(), vregs_with_rows(longest), target)
            }
            // It transposes whole tiles.
            (Some(present), Some(wanted)) => {
                let in_one_tile = |axis: Axis| if axis == present || axis == wanted { LANES } else { 1 };
                let tiles: f64 = axes().map(|axis| sizes[axis].div_ceil(in_one_tile(axis)) as f64).product();
                let (ops, tiles) = match pays_to_pair(self.ty, tiles) {
                    true => (xlu_ops().for_paired_tiles(), (tiles / 2.0).ceil()),
                    false => (xlu_ops(), tiles),
                };
                vector_loop_cycles(&ops, tiles * f64::from(TRANSPOSE_VREGS), target)
            }
        }
    }
}

/// How likely a temporary is to pass through HBM between two kernels. The larger, the less likely VMEM has room.
pub fn chance_of_hbm(array: LaidOut, resident_words: usize) -> f64 {
    (array.rows() * LANES as f64 / resident_words.max(1) as f64).min(1.0)
}

/// How many times its cycles it costs to write a temporary out. One that takes much of HBM, as long attention's scores
/// would, may leave no room for the model.
pub fn crowding_of_hbm(array: LaidOut, target: &Target) -> f64 {
    const HARMLESS_SHARE: f64 = 1.0 / 64.0;
    const MOST_CROWDING: f64 = 4.0;
    let share = array.rows() * ROW_BYTES as f64 / target.hbm_bytes() as f64;
    (share / HARMLESS_SHARE).clamp(1.0, MOST_CROWDING)
}

/// Moving rows of an array between kernels. One that stays in VMEM needs a DMA only for a part of it.
pub fn transfer_cycles(rows: f64, chance_of_hbm: f64, is_whole: bool, target: &Target) -> f64 {
    let within_vmem = if is_whole { 0.0 } else { vmem_cycles_of_rows(rows, target) };
    chance_of_hbm * hbm_cycles_of_rows(rows, target) + (1.0 - chance_of_hbm) * within_vmem
}

/// Whether one kernel can reduce an array and then go over it again. It must hold the reduced axes whole, for a
/// vreg's worth of the others, or for a tile's worth if the MXU is to make the array at full speed. It needs the
/// room for that so many `times` over.
pub fn can_hold_while_reducing(
    dims: &[usize],
    reduced: &[usize],
    is_product: bool,
    times: usize,
    target: &Target,
) -> bool {
    // One for the array, one for what is made of it, and as many again for the operands.
    const BLOCKS_HELD: f64 = 4.0;
    let reduces_lanes = reduced.contains(&(dims.len().wrapping_sub(1)));
    let beside = if reduces_lanes && !is_product { SUBLANES } else { LANES };
    let length: f64 = reduced.iter().map(|&axis| dims[axis] as f64).product();
    let block_bytes = length * (beside * size_of::<f32>()) as f64;
    let room = (target.vmem_bytes() as usize).min(MOST_BLOCK_BYTES) as f64;
    block_bytes < MOST_BYTES_IN_ONE_BLOCK && BLOCKS_HELD * times as f64 * block_bytes < room
}

/// A contraction over a nest's axes, of which the first `rank` are the result's.
pub struct MatrixProduct<'a> {
    pub sizes: &'a [usize],
    pub rank: usize,
    pub input: MxuInput,
    /// The result's lanes.
    pub columns: Axis,
    /// The result's sublanes. The MXU streams along the axis that fills its vregs best. If this is another, its rows
    /// must be picked out.
    pub result_row: Option<Axis>,
    /// The operand that streams through the MXU, and the one that has the columns and is held still.
    pub rows: Fetch,
    pub weights: Fetch,
}

impl MatrixProduct<'_> {
    /// The summed axis that the MXU sums over: one that needs no transposing, unless that wastes most of the tile.
    pub fn depth(&self) -> Axis {
        let summed = Axis::all(self.sizes.len()).skip(self.rank);
        let longest = summed.max_by_key(|&axis| self.sizes[axis]).unwrap_or(self.columns);
        let is_worthwhile =
            |axis: &Axis| axis.index() >= self.rank && SUBLANES * self.sizes[*axis] > self.sizes[longest].min(LANES);
        let at_hand = [self.rows.lane, self.weights.lane, self.weights.packed];
        at_hand.into_iter().flatten().find(is_worthwhile).unwrap_or(longest)
    }

    /// What the rows and the weights must have on their lanes. The MXU can transpose weights as it loads them.
    pub fn wanted_lanes(&self) -> [Axis; 2] {
        let depth = self.depth();
        [depth, if self.weights.lane == Some(depth) { depth } else { self.columns }]
    }

    /// With the operands' lanes as they are wanted.
    pub fn cycles(&self, target: &Target) -> f64 {
        let (sizes, depth) = (self.sizes, self.depth());
        let all = || Axis::all(sizes.len());
        let streamed = || all().take(self.rank).filter(|&axis| !self.weights.axes.contains(axis));
        let group = self.input.rows_per_vreg() as usize;
        let row = streamed().max_by_key(|&axis| sizes[axis].min(group));
        let padded = |axis: Axis| if Some(axis) == row { sizes[axis].next_multiple_of(group) } else { sizes[axis] };
        let rows: f64 = streamed().map(|axis| padded(axis) as f64).product();
        let tiles_along = |axis: Axis| match axis {
            _ if axis == self.columns => sizes[axis].div_ceil(target.mxu_size as usize),
            _ if axis == depth => sizes[axis].div_ceil(target.mxu_depth(self.input) as usize),
            _ => sizes[axis],
        };
        let tile_axes = all().filter(|&axis| self.weights.axes.contains(axis));
        let tiles: f64 = tile_axes.map(|axis| tiles_along(axis) as f64).product();
        let is_transposed = self.weights.lane == Some(depth);

        let weight_sweep = match is_transposed {
            true => VectorLoop { sizes, lane: Some(depth), row: Some(self.columns) },
            false => VectorLoop { sizes, lane: Some(self.columns), row: Some(depth) },
        };
        let sums = VectorLoop { sizes, lane: Some(self.columns), row }.vregs(|axis| axis.index() < self.rank);
        let picking_out = if self.result_row == row { 0.0 } else { OTHER_ROWS_CYCLES };
        f64::from(target.mxu_latency)
            + mxu_cycles(tiles, rows, self.input, is_transposed, target)
            + (STORE_CYCLES + picking_out) * sums
            + repacking_cycles(&self.rows, VectorLoop { sizes, lane: Some(depth), row }, target)
            + repacking_cycles(&self.weights, weight_sweep, target)
    }
}

/// A copy of an operand of the MXU whose words are packed along the wrong axis.
fn repacking_cycles(operand: &Fetch, wanted: VectorLoop, target: &Target) -> f64 {
    let packed = if operand.lane == wanted.lane { operand.packed } else { operand.lane };
    if packed.is_none() || packed == wanted.row {
        return 0.0;
    }
    let copying = OpCounts { loads: 1.0, ..OpCounts::default() };
    vector_loop_cycles(&copying, wanted.vregs(|axis| operand.axes.contains(axis)), target)
}
