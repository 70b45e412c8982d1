//! From a DMA between two views to the machine's DMAs, in words.
//!
//! Each extent of the views becomes a dimension, or two where it crosses tiles. Dimensions that continue one another at
//! both ends are then joined. What a descriptor still has no room for is unrolled into several *pieces*.

use itertools::Itertools;
use tpuc_frontend::ir::BinaryOp::{Add, And, Divide, Multiply, Remainder, ShiftRightLogical};
use tpuc_frontend::ir::kernel::{Dma, OriginId, ScalarId, Stride, View};
use tpuc_isa::{LANES, descriptor};

use super::Expander;
use crate::Error;
use crate::nest::{Amount, Base, Home, Location};

/// A DMA that would take more is refused.
const MOST_PIECES: usize = 64;

/// One of the machine's DMAs. Its dimensions come innermost first.
#[derive(Clone)]
pub struct Piece {
    pub ends: [Location; 2],
    pub dimensions: Vec<(ScalarId, [i64; 2])>,
}

/// A dimension of one side: a count, the words of a step, and those of 128 steps where that is not 128 times as many.
#[derive(Clone, Copy)]
struct Walk {
    count: ScalarId,
    stride: usize,
    tile_stride: Option<usize>,
}

impl Expander<'_> {
    pub(super) fn pieces(&mut self, dma: &Dma, origin: OriginId) -> Result<Vec<Piece>, Error> {
        let (from, to) = (self.walks(&dma.source), self.walks(&dma.destination));
        let differ = |(a, b): (&Walk, &Walk)| {
            self.scalars.as_constant(a.count).zip(self.scalars.as_constant(b.count)).is_some_and(|(a, b)| a != b)
        };
        if from.len() != to.len() || from.iter().zip(&to).any(differ) {
            return Err(self.unsupported(origin, "a DMA between references of different shapes"));
        }
        let mut pieces =
            vec![Piece { ends: [self.corner(&dma.source), self.corner(&dma.destination)], dimensions: Vec::new() }];
        for sides in from.into_iter().zip(to) {
            pieces = pieces.into_iter().flat_map(|piece| self.along(piece, sides.into())).collect();
        }
        let mut described = Vec::new();
        while let Some(mut piece) = pieces.pop() {
            self.join_dimensions(&mut piece);
            let has_long_steps =
                piece.dimensions.iter().flat_map(|it| it.1).any(|stride| i32::try_from(stride).is_err());
            if piece.dimensions.len() <= descriptor::DIMENSIONS && !has_long_steps {
                described.push(piece);
                continue;
            }
            let room = MOST_PIECES.saturating_sub(pieces.len() + described.len());
            let unrolled = self.unrolled(piece, room);
            let refusal = || self.unsupported(origin, "a DMA of so many dimensions, or with such long steps,");
            pieces.extend(unrolled.ok_or_else(refusal)?);
        }
        described.reverse();
        Ok(described)
    }

    /// Whether a view's columns begin with a tile, or else stay within one.
    pub(super) fn follows_tiles(&self, view: &View) -> bool {
        let along_columns =
            view.extents.iter().filter(|extent| matches!(extent.stride, Stride::Columns(_))).collect_vec();
        let (moving, first) = self.scalars.split(view.column);
        let into_its_tile = first.rem_euclid(LANES as i32) as usize;
        let stays_in_its_tile = |size: ScalarId| into_its_tile + self.scalars.facts(size).most.max(0) as usize <= LANES;
        match along_columns[..] {
            [] => true,
            [extent] if extent.stride == Stride::Columns(1) => {
                moving.is_none_or(|moving| self.scalars.is_multiple_of(moving, LANES))
                    && (into_its_tile == 0 || stays_in_its_tile(extent.size))
            }
            _ => false,
        }
    }

    fn walks(&mut self, view: &View) -> Vec<Walk> {
        let (storage, slab_pitch) = (self.storage(view.memory), self.kernel.memories[view.memory].slab_pitch);
        let mut walks = Vec::new();
        for extent in &view.extents {
            let plain = |stride: usize| Walk { count: extent.size, stride, tile_stride: None };
            walks.push(match (extent.stride, storage.slab_stride) {
                (Stride::Columns(stride), _) => Walk { tile_stride: storage.tile_stride, ..plain(stride) },
                (Stride::Rows(rows), Some(slab)) if rows.is_multiple_of(slab_pitch) => plain(rows / slab_pitch * slab),
                (Stride::Rows(1), _) => {
                    let rounded_up = self.scalars.by(Add, extent.size, storage.packing - 1);
                    Walk {
                        count: self.scalars.by(ShiftRightLogical, rounded_up, storage.packing.ilog2()),
                        ..plain(storage.pitch)
                    }
                }
                (Stride::Rows(rows), _) => plain(rows / storage.packing * storage.pitch),
            });
        }
        walks.retain(|walk| self.scalars.as_constant(walk.count) != Some(1));
        walks
    }

    /// An offset is a sum of products, as it may take more than 32 bits.
    fn corner(&mut self, view: &View) -> Location {
        let (storage, slab_pitch) = (self.storage(view.memory), self.kernel.memories[view.memory].slab_pitch);
        let (mut terms, mut row, mut column) = (Vec::new(), view.row, view.column);
        if let Some(slab_stride) = storage.slab_stride {
            terms.push((self.scalars.by(Divide, row, slab_pitch), slab_stride));
            row = self.scalars.by(Remainder, row, slab_pitch);
        }
        if let Some(tile_stride) = storage.tile_stride {
            terms.push((self.scalars.by(ShiftRightLogical, column, LANES.ilog2()), tile_stride));
            column = self.scalars.by(And, column, LANES - 1);
        }
        terms.extend([(self.scalars.by(ShiftRightLogical, row, storage.packing.ilog2()), storage.pitch), (column, 1)]);
        let offset = terms.into_iter().map(|(term, words)| self.amount(term) * words).sum();
        Location { base: Base::Buffer(storage.buffer), offset }
    }

    /// Adds a dimension. One that goes through tiles is two, and a last tile that is not full is a piece of its own.
    fn along(&mut self, mut piece: Piece, sides: [Walk; 2]) -> Vec<Piece> {
        let (count, strides) = (sides[0].count, sides.map(|side| side.stride as i64));
        if sides.iter().all(|side| side.tile_stride.is_none()) || self.scalars.facts(count).most <= LANES as i32 {
            piece.dimensions.push((count, strides));
            return vec![piece];
        }
        let tile_strides = sides.map(|side| side.tile_stride.unwrap_or(side.stride * LANES) as i64);
        let (tiles, mut last) = (self.scalars.by(ShiftRightLogical, count, LANES.ilog2()), piece.clone());
        piece.dimensions.extend([(self.scalars.constant(LANES), strides), (tiles, tile_strides)]);
        if self.scalars.is_multiple_of(count, LANES) {
            return vec![piece];
        }
        last.dimensions.push((self.scalars.by(And, count, LANES - 1), strides));
        for (end, stride) in last.ends.iter_mut().zip(tile_strides) {
            end.offset = end.offset.clone() + self.amount(tiles) * Amount::Constant(stride);
        }
        vec![piece, last]
    }

    /// Sorts them by their strides on the side that is in HBM, if one is, and joins those that run on at both ends.
    fn join_dimensions(&mut self, piece: &mut Piece) {
        let is_in_vmem = |end: &Location| end.buffer().is_some_and(|it| self.buffers[it].home == Home::Reference);
        let side = usize::from(is_in_vmem(&piece.ends[0]));
        let dimensions = piece.dimensions.drain(..).filter(|it| self.scalars.as_constant(it.0) != Some(1));
        for (count, strides) in dimensions.sorted_by_key(|it| it.1[side]) {
            let inner =
                piece.dimensions.last().and_then(|&(count, strides)| Some((self.scalars.as_constant(count)?, strides)));
            let is_small = |inner: i32| inner.checked_mul(self.scalars.facts(count).most).is_some();
            let runs_on = |inner: i32, steps: [i64; 2]| steps.map(|step| step * i64::from(inner)) == strides;
            match inner.filter(|&(inner, steps)| runs_on(inner, steps) && is_small(inner)) {
                Some((inner, steps)) => {
                    piece.dimensions.pop();
                    piece.dimensions.push((self.scalars.by(Multiply, count, inner), steps));
                }
                None => piece.dimensions.push((count, strides)),
            }
        }
    }

    /// A piece for each step along one dimension, unless that makes more than `most`. The dimension is one whose stride does
    /// not fit 32 bits, or else the shortest. It is never the innermost.
    fn unrolled(&self, mut piece: Piece, most: usize) -> Option<Vec<Piece>> {
        let fits = |strides: &[i64; 2]| strides.iter().all(|&stride| i32::try_from(stride).is_ok());
        let outer = piece.dimensions.iter().enumerate().skip(1);
        let fixed =
            outer.filter_map(|(at, (count, strides))| Some((fits(strides), self.scalars.as_constant(*count)?, at)));
        let (_, count, at) = fixed.min().filter(|&(_, count, _)| count as usize <= most)?;
        let (_, strides) = piece.dimensions.remove(at);
        let step = |number: i32| {
            let mut moved = piece.clone();
            for (end, stride) in moved.ends.iter_mut().zip(strides) {
                end.offset = end.offset.clone() + Amount::Constant(stride * i64::from(number));
            }
            moved
        };
        Some((0..count).map(step).collect())
    }
}
