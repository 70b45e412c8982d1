//! The DMAs of a window whose start differs from one position to the next: a gather, or a scatter if it is written.
//!
//! There is a DMA for each start. They go out in batches from a software-pipelined loop, and the batches take turns with
//! a few flags: one batch is waited for while the next ones are in flight.

use indexmap::IndexMap;
use tpuc_isa::{LANES, Target};

use super::transfer::{Transfer, moved_by};
use crate::graph::map::Axis;
use crate::kernel::{Address, Dimension, Dma, Expr, RefId, Statement, Variable};
use crate::plan::{BlockId, Direction, StartSource, dma_count};

/// They share the arithmetic that turns a count into a position.
const MOST_UNROLLED_DMAS: usize = 8;
/// The DMAs that each other window of the kernel may have in flight, at a generous guess.
const DMAS_PER_WINDOW: usize = 16;

pub struct Gather<'a> {
    pub transfer: Transfer<'a>,
    /// The reference that holds each block that DMAs move.
    pub buffers: &'a IndexMap<BlockId, RefId>,
    pub semaphore: RefId,
}

/// Along each scattered axis, the innermost first.
type Position = Vec<(Axis, Expr)>;

fn largest_divisor(of: usize, most: usize) -> usize {
    (1..=most.min(of)).rfind(|&divisor| of.is_multiple_of(divisor)).unwrap_or(1)
}

fn counter(variable: Variable, trips: usize) -> Expr {
    if trips == 1 { 0.into() } else { Expr::Variable(variable) }
}

impl Gather<'_> {
    pub const BATCHES_IN_FLIGHT: usize = 3;

    pub fn statements(&self, target: &Target) -> Vec<Statement> {
        let Transfer { window, grid, .. } = self.transfer;
        let (ring, dmas_each) = (Self::BATCHES_IN_FLIGHT, dma_count(&self.transfer.dma_dims));
        let per_batch = (self.most_in_flight(target) / ring / dmas_each).max(1);
        let innermost = window.scattered[window.scattered.len() - 1];
        let unroll = largest_divisor(grid.extents[innermost], MOST_UNROLLED_DMAS.min(per_batch));
        let iterations = window.scattered.iter().map(|&axis| grid.extents[axis]).product::<usize>() / unroll;
        let trips = largest_divisor(iterations, per_batch / unroll);
        let (batches, count) = (iterations / trips, trips * unroll * dmas_each);

        let flag = |batch: Expr| self.semaphore.at(batch % ring);
        let wait = |batch: Expr, count: Expr| {
            let what = match window.direction {
                Direction::In => format!("a batch of the gather into {}", window.block),
                Direction::Out => format!("a batch of the scatter from {}", window.block),
            };
            Statement::Wait { semaphore: flag(batch), count, what }
        };
        let batch = counter(Variable::Batch, batches);
        let position = self.position((batch.clone() * trips + counter(Variable::Index, trips)) * unroll);
        let starts = (0..unroll).flat_map(|ahead| self.starts(&position, ahead, &flag(batch.clone()))).collect();
        let mut body = vec![Statement::For { variable: Variable::Index, trips, body: starts }];
        if batches >= ring {
            // The next batch needs the oldest one's flag.
            body.push(wait(batch.clone() + 1, Expr::from(ring - 2).less_than(batch) * count));
        }
        let mut statements = vec![Statement::For { variable: Variable::Batch, trips: batches, body }];
        statements.extend((batches.saturating_sub(ring - 1)..batches).map(|late| wait(late.into(), count.into())));
        statements
    }

    /// The tiler lets the grid's own DMAs take up to three quarters of the target's limit.
    fn most_in_flight(&self, target: &Target) -> usize {
        let limit = target.dmas_in_flight as usize;
        let others_take_few = DMAS_PER_WINDOW * self.transfer.plan.windows.len() < limit;
        if others_take_few { 3 * limit / 4 } else { limit / 8 }
    }

    fn position(&self, mut number: Expr) -> Position {
        let Transfer { window, grid, .. } = self.transfer;
        let mut position = Position::new();
        for (depth, &axis) in window.scattered.iter().enumerate().rev() {
            position.push((axis, if depth == 0 { number.clone() } else { number.clone() % grid.extents[axis] }));
            number = number / grid.extents[axis];
        }
        position
    }

    /// The words of a block from one element along an axis to the next.
    fn block_words(&self, id: BlockId, axis: Axis) -> i64 {
        let block = &self.transfer.plan.blocks[id];
        let (strides, _) = block.strides(&self.transfer.tiling.allocated[id]);
        let dims = block.dims.iter().zip(strides);
        dims.map(|(dim, rows)| dim.index.factor(axis) * if dim.is_lanes() { 1 } else { (rows * LANES) as i64 }).sum()
    }

    /// For the element `ahead` further along the innermost axis than `position`.
    fn starts(&self, position: &Position, ahead: usize, flag: &Address) -> Vec<Statement> {
        let Transfer { window, plan, grid, .. } = self.transfer;
        // Past the edge of the last block, the last real start is fetched again, and nothing is written.
        let mut is_written = Expr::from(1);
        let (mut real, mut real_ahead) = (position.clone(), ahead);
        for (depth, (axis, at)) in real.iter_mut().enumerate() {
            if !plan.sizes[*axis].is_multiple_of(grid.extents[*axis]) {
                let wanted = at.clone() + if depth == 0 { std::mem::take(&mut real_ahead) } else { 0 };
                let extent = grid.extent(*axis, plan.sizes[*axis]);
                is_written = is_written * wanted.clone().less_than(extent.clone());
                *at = wanted.min(extent - 1);
            }
        }
        let operand_words = |axis| self.transfer.operand_words(axis, 1);
        let mut in_operand = linear(self.transfer.operand_offset(1), &real, real_ahead, operand_words);
        let mut may_be_left_out = window.direction == Direction::Out;
        for &(source, offset) in &window.starts {
            let StartSource::Block(starts) = source else { continue };
            let word = linear(0.into(), &real, real_ahead, |axis| self.block_words(starts, axis));
            let mut start = Expr::load(self.buffers[&starts].at(word));
            if std::mem::take(&mut may_be_left_out) {
                // A scatter's first start is -1 for an update that is to be dropped.
                let is_kept = (start.clone() + 1).min(1);
                (start, is_written) = (start * is_kept.clone(), is_written * is_kept);
            }
            in_operand = in_operand + moved_by(start, offset, 1);
        }
        let in_block = linear(0.into(), position, ahead, |axis| self.block_words(window.block, axis));
        let mut starts = self.transfer.starts(in_operand, self.buffers[&window.block].at(in_block), flag);
        if window.direction == Direction::Out {
            starts.iter_mut().for_each(|start| only_if(&is_written, start));
        }
        starts
    }
}

/// Where the condition is 0 and not 1, the DMA moves nothing, and still signals.
fn only_if(condition: &Expr, start: &mut Statement) {
    let Statement::Start(Dma { dimensions, .. }) = start else { return };
    match dimensions.first_mut() {
        Some(innermost) => innermost.count = condition.clone() * innermost.count.clone(),
        None => dimensions.push(Dimension::contiguous(condition.clone())),
    }
}

/// `ahead` comes last, so that the unrolled copies share the rest.
fn linear(first: Expr, position: &Position, ahead: usize, words: impl Fn(Axis) -> i64) -> Expr {
    let moved = position.iter().rev().fold(first, |sum, (axis, at)| sum + at.clone() * words(*axis));
    moved + ahead as i64 * words(position[0].0)
}
