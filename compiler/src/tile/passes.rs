//! Orders a kernel's passes, and fuses their loops.
//!
//! Each pass goes right behind the last one that it needs, which keeps a contraction beside the vector work that can be
//! its prologue or its epilogue. Vector work joins an earlier pass over the same vregs where there is one, so that its
//! values need not go through VMEM.
//!
//! Invariant: a pass comes after every pass that writes what it reads. It shares a pass with a writer only if each vreg
//! is final as soon as it is written, which partial results and the parts of a block are not.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;

use crate::plan::{AxisSet, BlockId, Blocks, Contraction, Job, Pass, Plan, Work};

/// In vector ALU operations for each vreg. Beyond this, joining gains nothing and raises the register pressure.
const MOST_JOINED_COST: usize = 200;
const MOST_JOINED_WORKS: usize = 10;

#[derive(Default)]
pub struct PassList {
    /// Those that only set partial results to their identity. They go first, and on their own.
    clearing: Vec<Pass>,
    /// In the order in which they came.
    passes: Vec<Pass>,
    /// Their indices, in the order in which they run.
    order: Vec<usize>,
    /// The last to write each block.
    writers: SecondaryMap<BlockId, Option<Writer>>,
}

#[derive(Clone, Copy)]
struct Writer {
    /// Its index in [`PassList::passes`].
    pass: usize,
    /// Whether later work in the same pass may read each vreg that it writes.
    is_final: bool,
}

impl PassList {
    /// Adds a pass that sets partial results to their identity.
    pub fn add_clearing(&mut self, pass: Pass, plan: &Plan) {
        match self.clearing.iter_mut().find(|host| can_join(host, &pass, plan)) {
            Some(host) => join(host, pass),
            None => self.clearing.push(pass),
        }
    }

    pub fn add(&mut self, pass: Pass, plan: &Plan) {
        // The first positions in the order at which it could stand, and at which it could join another.
        let (mut first_free, mut first_joinable) = (0, 0);
        let written = pass.writes();
        let updated_parts = written.iter().copied().filter(|&block| plan.storage(block) != block);
        for block in pass.reads().into_iter().chain(updated_parts) {
            let Some(writer) = self.writers[plan.storage(block)] else { continue };
            let position = self.order.iter().position(|&other| other == writer.pass).unwrap_or(0);
            let can_share = writer.is_final && plan.storage(block) == block;
            first_free = first_free.max(position + 1);
            first_joinable = first_joinable.max(if can_share { position } else { position + 1 });
        }

        if let Job::Contract(contraction) = &pass.job {
            self.sink_weights(contraction, first_free, plan);
        }

        let is_final = matches!(pass.works(), [Work::Map { .. } | Work::Finish { .. }]);
        let mut hosts = self.order[first_joinable..].iter().copied();
        let host = hosts.find(|&index| can_join(&self.passes[index], &pass, plan));
        let index = host.unwrap_or(self.passes.len());
        if host.is_some() {
            join(&mut self.passes[index], pass);
        } else {
            self.order.insert(first_free, index);
            self.passes.push(pass);
        }
        for block in written {
            let storage = plan.storage(block);
            self.writers[storage] = Some(Writer { pass: index, is_final: is_final && storage == block });
        }
    }

    /// Moves the pass that makes a contraction's weights to just ahead of `end`, if they are the larger operand. It can
    /// then be the prologue.
    fn sink_weights(&mut self, contraction: &Contraction, end: usize, plan: &Plan) {
        let elements = |block: BlockId| plan.blocks[block].axes().map(|axis| plan.sizes[axis] as f64).product::<f64>();
        let Some(Writer { pass: maker, is_final: true }) = self.writers[contraction.weights] else { return };
        let position = self.order.iter().position(|&other| other == maker).unwrap_or(0);
        let storage = |blocks: Blocks| blocks.into_iter().map(|block| plan.storage(block)).collect_vec();
        let (reads, writes) = (storage(self.passes[maker].reads()), storage(self.passes[maker].writes()));
        let is_independent = |&other: &usize| {
            let (other_reads, other_writes) =
                (storage(self.passes[other].reads()), storage(self.passes[other].writes()));
            !other_reads.iter().any(|block| writes.contains(block))
                && !other_writes.iter().any(|block| reads.contains(block) || writes.contains(block))
        };
        let is_larger = elements(contraction.weights) > elements(contraction.rows);
        if is_larger && self.order[position + 1..end].iter().all(is_independent) {
            self.order[position..end].rotate_left(1);
        }
    }

    pub fn finish(self) -> Vec<Pass> {
        let mut passes: Vec<Option<Pass>> = self.passes.into_iter().map(Some).collect();
        let ordered = self.order.into_iter().filter_map(|index| passes[index].take());
        self.clearing.into_iter().chain(ordered).collect()
    }
}

/// For two passes that [`can_join`].
fn join(host: &mut Pass, guest: Pass) {
    let (Job::Vector(works), Job::Vector(more)) = (&mut host.job, guest.job) else {
        unreachable!("only vector passes join")
    };
    works.extend(more);
}

fn can_join(host: &Pass, guest: &Pass, plan: &Plan) -> bool {
    let works = || host.works().iter().chain(guest.works());
    works().all(|work| !matches!(work, Work::Network { .. } | Work::Scatter(_)))
        && !host.works().is_empty()
        && !guest.works().is_empty()
        && (host.lane, host.row, AxisSet::of(&host.axes)) == (guest.lane, guest.row, AxisSet::of(&guest.axes))
        && plan.lane_span(host) == plan.lane_span(guest)
        && works().count() <= MOST_JOINED_WORKS
        && works().map(Work::cost).sum::<usize>() <= MOST_JOINED_COST
}
