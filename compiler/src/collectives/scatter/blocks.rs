//! The blocks of a reduce-scatter's phase, and where they lie in its buffers.
//!
//! A phase's work is a box, whose axes are first those of the communicator and then those of a piece.

use std::ops::Range;

use itertools::Itertools;
use num_integer::gcd;
use tpuc_tensor::ElementType::S32;

use crate::collectives::pieces::Pieces;
use crate::collectives::writer::{Round, Writer};
use crate::communicator::Communicator;
use crate::graph::Start;
use crate::graph::map::{Affine, Dims, Map};
use crate::nest::{Access, Amount, BufferId};

/// The box of a share of the pieces of all the members along some axes.
pub fn extents(communicator: &Communicator, axes: &[usize], share: &[Range<usize>]) -> Dims {
    let members =
        communicator.axes.iter().enumerate().map(|(number, axis)| if axes.contains(&number) { axis.size } else { 1 });
    members.chain(share.iter().map(Range::len)).collect()
}

/// A box cut into equal blocks. Where their size does not divide it, the last ones overlap.
pub struct Blocks {
    extents: Dims,
    /// What a block's size along each axis is a multiple of.
    units: Dims,
    counts: Dims,
    pub sizes: Dims,
}

impl Blocks {
    pub fn whole(extents: Dims, communicator: &Communicator, pieces: &Pieces) -> Blocks {
        let units = communicator
            .axes
            .iter()
            .map(|_| 1)
            .chain((0..pieces.extents.len()).map(|dimension| pieces.unit(dimension)));
        let units = units
            .zip(&extents)
            .map(|(unit, &extent)| if extent.is_multiple_of(unit) { unit } else { extent })
            .collect();
        Blocks { units, counts: extents.iter().map(|_| 1).collect(), sizes: extents.clone(), extents }
    }

    pub fn count(&self) -> usize {
        self.counts.iter().product()
    }

    /// Of one block.
    pub fn elements(&self) -> usize {
        self.sizes.iter().product()
    }

    fn axes_to_halve(&self) -> impl Iterator<Item = usize> {
        (0..self.sizes.len()).filter(|&axis| self.sizes[axis] > self.units[axis])
    }

    pub fn can_be_halved(&self) -> bool {
        self.axes_to_halve().next().is_some()
    }

    /// Along the axis where that adds the least overlap, and of equals the outermost.
    pub fn halve(&mut self) {
        let units = |axis: usize| self.sizes[axis] / self.units[axis];
        let overlap = |&axis: &usize| if units(axis).is_multiple_of(2) { 0 } else { usize::MAX / units(axis) };
        let Some(axis) = self.axes_to_halve().min_by_key(overlap) else { return };
        self.sizes[axis] = units(axis).div_ceil(2) * self.units[axis];
        self.counts[axis] *= 2;
    }

    /// Where the block with a number starts along each axis.
    pub fn corner(&self, block: &Amount) -> Vec<Amount> {
        let along = |axis: usize| {
            let inner: usize = self.counts[axis + 1..].iter().product();
            let (start, last) =
                (block.clone() / inner % self.counts[axis] * self.sizes[axis], self.extents[axis] - self.sizes[axis]);
            if self.counts[axis] * self.sizes[axis] > self.extents[axis] { start.min(last) } else { start }
        };
        (0..self.sizes.len()).map(along).collect()
    }
}

/// How a box lies in a buffer.
pub struct Frame {
    pub buffer: BufferId,
    /// For each axis of the box, unless it stays in one place of the buffer.
    axes: Vec<Option<Along>>,
}

/// The dimension of a buffer that an axis runs along, the elements in each of its steps, and the element that it starts
/// at.
#[derive(Clone, Copy)]
struct Along {
    dimension: usize,
    step: usize,
    first: usize,
}

impl Frame {
    pub fn of_whole(buffer: BufferId, communicator: &Communicator, pieces: &Pieces, share: &[Range<usize>]) -> Frame {
        let steps = communicator.axes.iter().map(|axis| axis.rank_stride * pieces.length());
        let members = steps.map(|step| Along { dimension: pieces.dimension, step, first: 0 });
        let own = share.iter().enumerate().map(|(dimension, range)| Along { dimension, step: 1, first: range.start });
        Frame { buffer, axes: members.chain(own).map(Some).collect() }
    }

    pub fn of_piece(buffer: BufferId, communicator: &Communicator, pieces: &Pieces, share: &[Range<usize>]) -> Frame {
        let own = share.iter().enumerate().map(|(dimension, range)| {
            Some(Along { dimension: pieces.in_a_piece(dimension)?, step: 1, first: range.start })
        });
        Frame { buffer, axes: communicator.axes.iter().map(|_| None).chain(own).collect() }
    }

    /// The buffer has the box's shape.
    pub fn of_temporary(buffer: BufferId, extents: &[usize]) -> Frame {
        let mut dimensions = 0..;
        let axis = |&extent: &usize| {
            if extent > 1 { Some(Along { dimension: dimensions.next()?, step: 1, first: 0 }) } else { None }
        };
        Frame { buffer, axes: extents.iter().map(axis).collect() }
    }

    /// The access of a nest over one block. The round gets the scalars that it needs for its starts.
    pub fn access(&self, corner: &[Amount], blocks: &Blocks, writer: &mut Writer, round: &mut Round) -> Access {
        let dims = writer.buffers[self.buffer].dims.clone();
        let (mut indices, mut starts) = (vec![Affine::constant(0); dims.len()], vec![Amount::from(0); dims.len()]);
        // Where a start differs between blocks it is a scalar even if it is known, so that they can share a kernel.
        let (mut nest_axes, mut block_steps) = (0usize.., vec![0; dims.len()]);
        for (axis, along) in self.axes.iter().enumerate() {
            let nest_axis = (blocks.sizes[axis] > 1).then(|| nest_axes.next()).flatten();
            let Some(Along { dimension, step, first }) = *along else { continue };
            if let Some(nest_axis) = nest_axis {
                indices[dimension] = indices[dimension].clone().plus(nest_axis, step as i64);
            }
            indices[dimension] = indices[dimension].clone().shifted(first as i64);
            starts[dimension] = starts[dimension].clone() + corner[axis].clone() * step;
            if blocks.counts[axis] > 1 {
                block_steps[dimension] = gcd(block_steps[dimension], (blocks.units[axis] * step) as u64);
            }
        }
        let mut access = Access::fixed(self.buffer, indices.into_iter().collect::<Map>());
        let sizes = blocks.sizes.iter().copied().filter(|&size| size > 1).collect_vec();
        for (dimension, start) in starts.into_iter().enumerate() {
            if let (Some(start), 0) = (start.constant(), block_steps[dimension]) {
                access.placement.map.0[dimension].offset += start;
                continue;
            }
            let multiple = 1 << gcd(start.divisor(), block_steps[dimension]).trailing_zeros();
            let room = dims[dimension] - 1 - access.placement.map[dimension].bounds(&sizes).1 as usize;
            access.placement.starts.push(Start {
                dimension,
                map: Map::default(),
                limit: room / multiple * multiple,
                multiple,
            });
            let scalar = writer.scalar(S32);
            round.scalars.push((scalar, start));
            access.starts.push(scalar);
        }
        access
    }
}
