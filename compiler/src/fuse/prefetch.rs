//! Gives a kernel that leaves HBM idle something to fetch for a later one.
//!
//! What is fetched is a whole buffer, into VMEM that no kernel uses meanwhile. The later kernel is then given the copy
//! for its operand, so its code is the same either way.

use cranelift_entity::PrimaryMap;
use itertools::Itertools;
use tpuc_isa::{LANES, ROW_BYTES, Target};

use super::{Kernel, KernelId, Launch, Step, TiledProgram};
use crate::abi::smem;
use crate::nest::{BufferId, Buffers, Statement};
use crate::plan::Direction;
use crate::tile::Binding;

/// Less than this arrives within a DMA's latency anyway.
const LEAST_ROWS: usize = 128;
/// The share of a kernel's idle time that can be counted on. It does not come evenly.
const USABLE_IDLE_SHARE: f64 = 0.85;
const MOST_LAUNCHES_AHEAD: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Prefetch {
    pub buffer: BufferId,
    /// How many launches later it is read.
    pub ahead: usize,
}

/// A launch, with the rows that it still has time to fetch and those that it leaves free.
struct Host<'a> {
    launch: &'a mut Launch,
    idle_rows: usize,
    free_rows: usize,
}

pub fn plan_prefetches(program: &mut TiledProgram, target: &Target) {
    let TiledProgram { buffers, kernels, statements } = program;
    Prefetcher { buffers, kernels, target }.walk(statements);
}

struct Prefetcher<'a> {
    buffers: &'a Buffers,
    kernels: &'a mut PrimaryMap<KernelId, Kernel>,
    target: &'a Target,
}

impl Prefetcher<'_> {
    fn walk(&mut self, statements: &mut [Statement<Step>]) {
        // The launches since control flow last forked or joined.
        let mut hosts: Vec<Host> = Vec::new();
        for statement in statements {
            match statement {
                Statement::Step(Step::Scalar(_)) => {}
                Statement::Step(Step::Launch(launch)) => {
                    let (kernel, wanted) = (&self.kernels[launch.kernel], self.wanted(launch));
                    let free_rows = (self.target.vmem_rows() as usize).saturating_sub(kernel.tiling.vmem_rows);
                    hosts.push(Host { launch, idle_rows: self.idle_rows(kernel), free_rows });
                    wanted.into_iter().for_each(|buffer| self.find_host(buffer, &mut hosts));
                }
                Statement::While { head, body, .. } => {
                    hosts.clear();
                    [head, body].into_iter().for_each(|inner| self.walk(inner));
                }
                Statement::Conditional { branches, .. } => {
                    hosts.clear();
                    branches.iter_mut().for_each(|inner| self.walk(inner));
                }
            }
        }
    }

    /// The operands that a launch reads most of, in the order in which it waits for them.
    fn wanted(&self, launch: &Launch) -> Vec<BufferId> {
        let Kernel { plan, tiling, in_vmem, .. } = &self.kernels[launch.kernel];
        let windows =
            plan.windows.iter().filter(|window| window.direction == Direction::In && !in_vmem[window.operand]);
        let wanted = windows.sorted_by_key(|window| tiling.spans[window.block].0).filter_map(|window| {
            let Binding { buffer, is_index, is_written, .. } = launch.bindings[window.operand];
            let (rows, touched) = (self.rows(buffer), plan.blocks[window.block].strides(&plan.sizes).1);
            let is_mostly_read = window.scattered.is_empty() && touched >= rows - rows / 4;
            (is_mostly_read && rows >= LEAST_ROWS && !is_index && !is_written).then_some(buffer)
        });
        wanted.unique().collect()
    }

    /// Hands a buffer that the last launch reads to the nearest one before it that has time, if there is room.
    fn find_host(&mut self, buffer: BufferId, hosts: &mut [Host]) {
        let rows = self.rows(buffer);
        let can_pass = |host: &&Host| {
            let overwrites = |binding: &Binding| binding.buffer == buffer && binding.is_written;
            host.free_rows >= rows && !host.launch.bindings.values().any(overwrites)
        };
        let has_time = |host: &Host| host.idle_rows >= rows && host.launch.prefetches.len() < smem::MOST_PREFETCHES;
        let within_reach = hosts.iter().rev().take(MOST_LAUNCHES_AHEAD + 1).take_while(can_pass);
        let Some((ahead, _)) = within_reach.enumerate().skip(1).find(|(_, host)| has_time(host)) else { return };
        let first = hosts.len() - 1 - ahead;
        hosts[first..].iter_mut().for_each(|host| host.free_rows -= rows);
        let Host { launch, idle_rows, .. } = &mut hosts[first];
        *idle_rows -= rows;
        launch.prefetches.push(Prefetch { buffer, ahead });
        let slots = &mut self.kernels[launch.kernel].prefetch_slots;
        *slots = launch.prefetches.len().max(*slots);
    }

    fn rows(&self, buffer: BufferId) -> usize {
        self.buffers[buffer].layout.words.div_ceil(LANES)
    }

    /// The rows that HBM could deliver while a kernel runs, without holding it up.
    fn idle_rows(&self, Kernel { plan, tiling, estimate, .. }: &Kernel) -> usize {
        // A gather needs all the DMAs that may be in flight.
        if plan.gathers() {
            return 0;
        }
        // Each step waits for the share that the step before it started.
        let latencies = (tiling.steps() + 2) as f64 * self.target.dma_latency_cycles() as f64;
        let idle = USABLE_IDLE_SHARE * (estimate.cycles - estimate.transfer_cycles - latencies);
        let rows_per_cycle = self.target.hbm_bytes_per_cycle() / ROW_BYTES as f64;
        (idle * rows_per_cycle.min(self.target.dma_vmem_rows_per_cycle.into())) as usize
    }
}
