//! Exchanges a block's lanes with one of its other axes, in the way that [`Transposition`] picks.
//!
//! A block without lanes holds the same in every lane. Every way moves bits and computes nothing, and what lies past
//! the end of an axis may be anything, before and after.

use tpuc_isa::{LANES, Opcode::*, SUBLANES, TRANSPOSE_VREGS};

use super::element::Element;
use super::frame::Frame;
use super::ir::{Arg, Pace};
use super::ops::test;
use super::sweep::{Position, Sweep, in_order};
use crate::graph::map::{Axis, Dims};
use crate::plan::{BlockId, Packing, Pass, Transposition, steps_sharing_patterns};

const HALF_BITS: u32 = 16;
const HIGH_HALF: u32 = u32::MAX << HALF_BITS;

fn share_of_a_tile(vreg: usize) -> f32 {
    vreg as f32 / TRANSPOSE_VREGS as f32
}

struct Transpose<'a> {
    frame: &'a Frame<'a>,
    pass: &'a Pass,
    from: BlockId,
    to: BlockId,
    order: &'a [Axis],
}

pub fn transpose_loop<'a>(frame: &'a Frame, pass: &'a Pass, [from, to]: [BlockId; 2], order: &'a [Axis]) -> Sweep<'a> {
    let transpose = Transpose { frame, pass, from, to, order };
    match Transposition::of(frame.plan, pass, to, &frame.grid.extents) {
        Transposition::Tiles => transpose.in_tiles(None),
        Transposition::PairedTiles { pairs } => transpose.in_tiles(Some(pairs)),
        Transposition::Diagonal => transpose.by_diagonal(),
        Transposition::Permutations => transpose.by_permutations(),
        Transposition::Broadcasts { rows } => transpose.by_broadcasts(rows),
        Transposition::Rotations { rows } => transpose.by_rotations(rows),
    }
}

impl<'a> Transpose<'a> {
    /// A tile along the two axes that change places, and one step along the others.
    fn units(&self) -> Dims {
        let mut units = Dims::from_elem(1, self.frame.grid.extents.len());
        for axis in [self.pass.lane, self.pass.row].into_iter().flatten() {
            units[axis] = LANES;
        }
        units
    }

    fn sweep(&self, unroll: &[usize]) -> Sweep<'a> {
        Sweep::new(self.frame, in_order(&self.pass.axes, self.order), unroll)
    }

    /// An iteration takes a tile or a pair of them for each XLU, where the axes divide that way.
    fn in_tiles(&self, pairs: Option<Axis>) -> Sweep<'a> {
        let (tile, extents) = (self.units(), &self.frame.grid.extents);
        let mut units = tile.clone();
        pairs.into_iter().for_each(|axis| units[axis] *= 2);
        let (mut unroll, mut idle_xlus) = (units.clone(), self.frame.target.xlus as usize);
        for axis in in_order(&self.pass.axes, self.order).rev() {
            let available = extents[axis].div_ceil(units[axis]);
            let count = (1..=idle_xlus).rfind(|&count| available.is_multiple_of(count)).unwrap_or(1);
            unroll[axis] *= count;
            idle_xlus /= count;
        }
        let sweep = self.sweep(&unroll);
        let spans = self.pass.axes.iter().map(|&axis| (axis, unroll[axis], units[axis]));
        for (xlu, first) in sweep.positions(&sweep.origin(self.pass.lane, self.pass.row), spans).iter().enumerate() {
            sweep.b.set_epoch(0);
            let tiles = sweep.positions(first, pairs.map(|axis| (axis, units[axis], tile[axis])));
            self.push_tiles(&sweep, &tiles, xlu);
            self.pop_tiles(&sweep, &tiles, xlu);
        }
        sweep
    }

    /// One tile, or two of bf16 with the first in the low halves of the words.
    fn push_tiles(&self, sweep: &Sweep, tiles: &[Position], xlu: usize) {
        let b = &sweep.b;
        // What lies past the end of a block that is not packed may have its low bits set.
        let is_wide = self.frame.plan.blocks[self.from].packing == Packing::Wide;
        for vreg in 0..TRANSPOSE_VREGS as usize {
            b.set_pace(Pace { share: share_of_a_tile(vreg), delay: 0 });
            let load = |tile: &Position| {
                let position = tile.moved(self.pass.row, vreg * SUBLANES);
                if sweep.is_inside(&position) { b.word(sweep.load(self.from, &position)) } else { Arg::ZERO }
            };
            let words = match tiles {
                [low, high] if is_wide => b.or(b.shr(load(low), HALF_BITS), b.and(load(high), HIGH_HALF)),
                [low, high] => b.or(b.shr(load(low), HALF_BITS), load(high)),
                _ => load(&tiles[0]),
            };
            b.effect(XluTranspose, xlu, None, &[words]);
        }
    }

    fn pop_tiles(&self, sweep: &Sweep, tiles: &[Position], xlu: usize) {
        let (b, pass, target) = (&sweep.b, self.pass, self.frame.target);
        let delay = target.xlu_latency.saturating_sub(target.xlu_interval);
        // The share of an iteration that the pops are spread over. A pair's results take longer to store.
        let spread = if tiles.len() == 2 { 0.75 } else { 0.25 };
        for vreg in 0..TRANSPOSE_VREGS as usize {
            b.set_pace(Pace { share: 1.0 + spread * share_of_a_tile(vreg), delay });
            let words = b.effect(PopXlu, xlu, None, &[]);
            for (number, tile) in tiles.iter().enumerate() {
                let position = tile.spanning(pass.row, pass.lane).moved(pass.lane, vreg * SUBLANES);
                let own = match (tiles.len(), number) {
                    (1, _) => words,
                    (_, 0) => b.shl(words, HALF_BITS),
                    (_, _) => b.and(words, HIGH_HALF),
                };
                if sweep.is_inside(&position) {
                    sweep.store(self.to, &position, Element::Word(own));
                }
            }
        }
    }

    /// Row `r` keeps its word in lane `r` alone. Then no two sublanes meet in a lane, and an or joins them.
    fn by_diagonal(&self) -> Sweep<'a> {
        let sweep = self.sweep(&self.units());
        let b = &sweep.b;
        let first_row_of_lane = b.sub(b.pure(VIotaLane, &[]), b.pure(VIotaSublane, &[]));
        let mut words = Arg::ZERO;
        for row in (0..LANES).step_by(SUBLANES) {
            let position = sweep.origin(None, self.pass.row).moved(self.pass.row, row);
            if sweep.is_inside(&position) {
                b.set_pace(Pace { share: row as f32 / LANES as f32, delay: 0 });
                words = b.select(test(VEq, first_row_of_lane, row), b.word(sweep.load(self.from, &position)), words);
            }
        }
        for round in 0..SUBLANES.ilog2() {
            words = b.or(words, b.pure(VRotateSublanes, &[words, (1usize << round).into()]));
        }
        sweep.store(self.to, &sweep.origin(self.pass.row, None), Element::Word(words));
        sweep
    }

    /// The row is loaded into every sublane, and sublane `s` of the vreg that starts at `r` takes lane `r + s`.
    fn by_permutations(&self) -> Sweep<'a> {
        let (lane, mut unroll) = (self.pass.lane, self.units());
        let sharing = steps_sharing_patterns(self.pass, &self.frame.grid.extents);
        if let Some((axis, steps)) = sharing {
            unroll[axis] = steps;
        }
        let sweep = self.sweep(&unroll);
        let (b, target) = (&sweep.b, self.frame.target);
        let steps = sweep.positions(&sweep.origin(lane, None), sharing.map(|(axis, steps)| (axis, steps, 1)));
        let rows = (0..LANES).step_by(SUBLANES).filter(|&row| sweep.is_inside(&steps[0].moved(lane, row)));
        let rows: Vec<usize> = rows.collect();
        for (number, &row) in rows.iter().enumerate() {
            let (xlu, share) = (number % target.xlus as usize, number as f32 / rows.len() as f32);
            b.set_pace(Pace { share, delay: 0 });
            b.effect(XluSetPattern, xlu, None, &[b.add(b.pure(VIotaSublane, &[]), row)]);
            for step in &steps {
                b.effect(XluPermute, xlu, None, &[b.word(sweep.load(self.from, step))]);
            }
            b.set_pace(Pace { share, delay: target.xlu_latency });
            for step in &steps {
                let words = b.effect(PopXlu, xlu, None, &[]);
                sweep.store(self.to, &step.spanning(None, lane).moved(lane, row), Element::Word(words));
            }
        }
        sweep
    }

    /// A sweep with an outer axis on the sublanes, and the vregs along it that an iteration takes.
    fn sweep_with_rows(&self, rows: Axis) -> (Sweep<'a>, Vec<Position>) {
        let mut unroll = self.units();
        unroll[rows] = self.frame.plan.blocks[self.from].rows_per_vreg_along(rows);
        let sweep = self.sweep(&unroll);
        let positions = sweep.positions(&sweep.origin(self.pass.lane, Some(rows)), [(rows, unroll[rows], SUBLANES)]);
        (sweep, positions)
    }

    fn by_broadcasts(&self, rows: Axis) -> Sweep<'a> {
        let (sweep, sources) = self.sweep_with_rows(rows);
        let (b, lane, xlus) = (&sweep.b, self.pass.lane, self.frame.target.xlus as usize);
        for source in sources {
            let words = b.word(sweep.load(self.from, &source));
            for index in (0..LANES).take_while(|&index| sweep.is_inside(&source.moved(lane, index))) {
                let spread = b.through(XluBroadcast, index % xlus, &[words, index.into()]);
                sweep.store(self.to, &source.spanning(None, Some(rows)).moved(lane, index), Element::Word(spread));
            }
        }
        sweep
    }

    /// Lane `i` of source `j` is bound for lane `j` of result `i`. All the elements with the same `i - j` move by the
    /// same distance, so selects collect them in one vreg, and deal them out again once that has been rotated.
    fn by_rotations(&self, rows: Axis) -> Sweep<'a> {
        let (sweep, firsts) = self.sweep_with_rows(rows);
        let (b, pass, target) = (&sweep.b, self.pass, self.frame.target);
        let [results, sources] = [pass.lane, pass.row].map(|axis| axis.map_or(1, |axis| self.frame.grid.extents[axis]));
        let with_lane = |others: Option<Arg>, lane: usize, words: Arg| match others {
            Some(others) => b.select(test(VEq, b.pure(VIotaLane, &[]), lane), words, others),
            None => words,
        };
        let diagonals = results + sources - 1;
        let mut partial: Vec<Option<Arg>> = vec![None; results];
        for (number, (first, diagonal)) in itertools::iproduct!(&firsts, 0..diagonals).enumerate() {
            // Counted from the corner with the last source's first lane.
            let distance = diagonal as isize - (sources as isize - 1);
            let pairs = (0..sources).filter_map(|j| Some((j.checked_add_signed(distance)?, j)));
            let pairs: Vec<(usize, usize)> = pairs.filter(|&(i, _)| i < results).collect();
            let share = number as f32 / (firsts.len() * diagonals) as f32;

            b.set_stream(0);
            b.set_pace(Pace { share, delay: 0 });
            let mut collected = None;
            for &(i, j) in &pairs {
                collected = Some(with_lane(collected, i, b.word(sweep.load(self.from, &first.moved(pass.row, j)))));
            }
            let by = distance.rem_euclid(LANES as isize) as usize;
            let rotated =
                b.through(XluRotate, number % target.xlus as usize, &[collected.unwrap_or(Arg::ZERO), by.into()]);

            b.set_stream(1);
            b.set_pace(Pace { share, delay: target.xlu_latency });
            for &(i, j) in &pairs {
                let words = with_lane(partial[i].take(), j, rotated);
                if j == 0 {
                    let result = first.spanning(pass.row, Some(rows)).moved(pass.lane, i);
                    sweep.store(self.to, &result, Element::Word(words));
                } else {
                    partial[i] = Some(words);
                }
            }
        }
        sweep
    }
}
