//! Brings a contraction's operands into the orientation and the packing that the MXU takes.
//!
//! The operand that has the result's last axis is held still as the weights, and the other streams through as rows. Rows
//! need the depth on their lanes. Weights may have either the depth or the columns there, as the MXU can load a tile
//! transposed.

use itertools::Itertools;
use tpuc_isa::LANES;

use super::{Orientation, Planner};
use crate::graph::map::Axis;
use crate::nest::Access;
use crate::plan::{Block, BlockId, Contraction, Job, Packing, Source};

/// An axis that needs no transposition is the depth, unless another would fill so many times more of a tile.
const MOST_WASTE: usize = 8;
/// Of bf16. Any axis this long fills the sublanes as well as a longer one.
const ROWS_IN_A_PUSH: usize = 16;

impl Planner<'_> {
    pub(super) fn add_contraction(&mut self, inputs: &[Source], (kept, summed): (&[Axis], &[Axis]), store: &Access) {
        let &[Source::Block(lhs), Source::Block(rhs)] = inputs else {
            unreachable!("a contraction has two arrays for operands")
        };
        let (columns, blocks, sizes) = (kept[kept.len() - 1], &self.plan.blocks, &self.plan.sizes);
        let (rows, weights) = if blocks[rhs].uses(columns) { (lhs, rhs) } else { (rhs, lhs) };
        let longest = summed.iter().copied().max_by_key(|&axis| sizes[axis]).unwrap_or(columns);
        let is_worthwhile =
            |axis: &Axis| summed.contains(axis) && MOST_WASTE * sizes[*axis] > sizes[longest].min(LANES);
        let depth = [blocks[rows].lane, blocks[weights].lane, blocks[weights].packed_axis()]
            .into_iter()
            .flatten()
            .find(is_worthwhile)
            .unwrap_or(longest);
        // The columns take the lanes even where both operands are broadcast along them.
        let streamed = kept.iter().copied().filter(|&axis| axis != columns && !blocks[weights].uses(axis));
        let row = streamed.max_by_key(|&axis| sizes[axis].min(ROWS_IN_A_PUSH));
        let weights =
            if blocks[weights].lane == Some(depth) { weights } else { self.reoriented(weights, Some(columns)) };
        let rows = self.reoriented(rows, Some(depth));
        let weight_rows = if self.plan.blocks[weights].lane == Some(depth) { columns } else { depth };
        let (rows, weights) = (self.repacked(rows, row, kept), self.repacked(weights, Some(weight_rows), kept));
        let orientation = Orientation { lane: Some(columns), row };
        let scratch = |ty| Block::scratch(ty, kept, orientation.lane, row, Packing::Wide);
        self.write(std::slice::from_ref(store), orientation, scratch, |sums| {
            orientation.pass(
                &[kept, summed].concat(),
                Job::Contract(Contraction { rows, weights, sums: sums[0], depth, summed: summed.into() }),
            )
        });
    }

    /// An operand of the MXU with its words packed along `row`, where it is used often enough to pay for a copy.
    fn repacked(&mut self, from: BlockId, row: Option<Axis>, axes: &[Axis]) -> BlockId {
        let block = self.plan.blocks[from].clone();
        let uses = axes.iter().filter(|&&axis| !block.uses(axis)).map(|&axis| self.plan.sizes[axis] as f64);
        if block.packed_axis().is_none_or(|axis| Some(axis) == row) || uses.product::<f64>() <= LANES as f64 {
            return from;
        }
        let to = self.plan.blocks.push(Block::compact(block.ty, &block.axes().collect_vec(), block.lane, row));
        self.copy(from, to, Orientation { lane: block.lane, row });
        to
    }
}
