//! Orders a kernel's passes. Each goes right behind the last one that it needs, and vector work joins a pass over the
//! same vregs where there is one, so that its values need not go through VMEM.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;

use crate::plan::{BlockId, Job, Pass, Plan, Work};

/// In vector ALU operations for each vreg. Beyond this, joining gains nothing and strains the registers.
const MOST_JOINED_COST: usize = 200;
const MOST_JOINED_WORKS: usize = 10;

#[derive(Default)]
pub struct PassList {
    /// Those that only set partial results to their identity. They go first, and on their own.
    clearing: Vec<Pass>,
    passes: Vec<Pass>,
    order: Vec<usize>,
    /// Which pass writes a block, and whether the value is final as soon as it is written.
    writers: SecondaryMap<BlockId, Option<(usize, bool)>>,
}

impl PassList {
    pub fn clear(&mut self, pass: Pass, plan: &Plan) {
        match (self.clearing.iter_mut().find(|host| can_join(host, &pass, plan)), pass) {
            (Some(Pass { job: Job::Vector(works), .. }), Pass { job: Job::Vector(more), .. }) => works.extend(more),
            (_, pass) => self.clearing.push(pass),
        }
    }

    pub fn add(&mut self, pass: Pass, plan: &Plan) {
        let position = |index: usize| self.order.iter().position(|&other| other == index).unwrap_or(0);
        let parts = pass.writes().into_iter().filter(|&block| plan.storage(block) != block);
        let writer = |block: BlockId| {
            let storage = plan.storage(block);
            self.writers[storage].map(|(index, is_final)| (index, is_final && storage == block))
        };
        let writers = pass.reads().into_iter().chain(parts).filter_map(writer).collect_vec();
        let after = writers.iter().map(|writer| position(writer.0) + 1).max().unwrap_or(0);
        let joinable =
            writers.iter().map(|&(index, is_final)| position(index) + usize::from(!is_final)).max().unwrap_or(0);
        let is_final = matches!(pass.works(), [Work::Map { .. } | Work::Finish { .. }]);
        let written = pass.writes();
        let host = self.order[joinable..].iter().copied().find(|&index| can_join(&self.passes[index], &pass, plan));
        let index = host.unwrap_or(self.passes.len());
        match (self.passes.get_mut(index), pass) {
            (Some(Pass { job: Job::Vector(works), .. }), Pass { job: Job::Vector(more), .. }) => works.extend(more),
            (_, pass) => {
                self.order.insert(after, index);
                self.passes.push(pass);
            }
        }
        for block in written {
            self.writers[plan.storage(block)] = Some((index, is_final && plan.storage(block) == block));
        }
    }

    pub fn finish(self) -> Vec<Pass> {
        let mut passes: Vec<Option<Pass>> = self.passes.into_iter().map(Some).collect();
        self.clearing.into_iter().chain(self.order.into_iter().filter_map(|index| passes[index].take())).collect()
    }
}

fn can_join(host: &Pass, guest: &Pass, plan: &Plan) -> bool {
    let works = || host.works().iter().chain(guest.works());
    !host.works().is_empty()
        && !guest.works().is_empty()
        && (host.lane, host.row, plan.lane_span(host)) == (guest.lane, guest.row, plan.lane_span(guest))
        && host.axes.iter().sorted().eq(guest.axes.iter().sorted())
        && works().count() <= MOST_JOINED_WORKS
        && works().map(Work::cost).sum::<usize>() <= MOST_JOINED_COST
}
