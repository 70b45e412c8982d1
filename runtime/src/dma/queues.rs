//! When each transfer is served.
//!
//! There are three queues, each served in start order: one for CMEM's reads, one for its writes, and the main one for
//! all that touches HBM or does not touch CMEM. A transfer holds every queue that it is in for the longest of its
//! memories' times. The queues run at once, and share VMEM's port. The cores of one device share its HBM, at the rate
//! of all their shares together.

use std::ops::Range;

use tpuc_isa::Target;

use super::Cost;

#[derive(Clone, Copy)]
pub enum Queue {
    Main,
    CmemReads,
    CmemWrites,
}

impl Queue {
    pub const ALL: [Queue; 3] = [Queue::Main, Queue::CmemReads, Queue::CmemWrites];

    fn holds(self, cost: &Cost) -> bool {
        match self {
            Queue::Main => cost.hbm_bytes() > 0 || cost.cmem_bytes() == 0,
            Queue::CmemReads => cost.cmem_read_bytes > 0,
            Queue::CmemWrites => cost.cmem_write_bytes > 0,
        }
    }

    /// The first that a transfer is in, under which a profile shows it.
    pub fn of(cost: &Cost) -> Queue {
        Queue::ALL.into_iter().find(|queue| queue.holds(cost)).unwrap_or(Queue::Main)
    }
}

/// Times are in ticks.
pub struct Queues<'a> {
    target: &'a Target,
    latency: u64,
    cmem_latency: u64,
    ticks_per_cycle: u128,
    ticks_per_hbm_byte: u128,
    ticks_per_vmem_row: u128,
    /// When each queue's last transfer ends.
    free_at: [u128; Queue::ALL.len()],
    /// The earliest time by which VMEM's port could have moved all the rows so far.
    port_free_at: u128,
    cores_per_hbm: u128,
    pub hbm_free_at: u128,
}

impl<'a> Queues<'a> {
    pub fn new(target: &'a Target, cores_per_hbm: usize) -> Self {
        Self {
            target,
            latency: target.dma_latency_cycles(),
            cmem_latency: target.cmem_latency_cycles(),
            ticks_per_cycle: target.ticks_per_cycle(),
            ticks_per_hbm_byte: target.hbm_ticks(1),
            ticks_per_vmem_row: target.vmem_ticks(1),
            free_at: [0; _],
            port_free_at: 0,
            cores_per_hbm: cores_per_hbm as u128,
            hbm_free_at: 0,
        }
    }

    /// In cycles.
    pub fn latency(&self, cost: &Cost) -> u64 {
        if Queue::Main.holds(cost) { self.latency } else { self.cmem_latency }
    }

    /// The cycles in which a transfer that starts now is served.
    pub fn serve(&mut self, cost: &Cost, now: u64) -> Range<u64> {
        self.serve_from(cost, now + self.latency(cost))
    }

    /// The same for one that could begin in the cycle `ready`.
    pub fn serve_from(&mut self, cost: &Cost, ready: u64) -> Range<u64> {
        let queues = Queue::ALL.into_iter().filter(|queue| queue.holds(cost));
        let ready = u128::from(ready) * self.ticks_per_cycle;
        let mut begin = queues.clone().map(|queue| self.free_at[queue as usize]).fold(ready, u128::max);

        let mut in_hbm = u128::from(cost.hbm_bytes()) * self.ticks_per_hbm_byte;
        if self.cores_per_hbm > 1 && in_hbm > 0 {
            (begin, in_hbm) = (begin.max(self.hbm_free_at), in_hbm.div_ceil(self.cores_per_hbm));
            self.hbm_free_at = begin + in_hbm;
        }
        let in_vmem = u128::from(cost.vmem_rows) * self.ticks_per_vmem_row;
        let mut end = begin + in_hbm.max(in_vmem).max(self.cmem_ticks(cost));
        if in_vmem > 0 {
            self.port_free_at = self.port_free_at.max(ready) + in_vmem;
            end = end.max(self.port_free_at);
        }
        queues.for_each(|queue| self.free_at[queue as usize] = end);
        let [begin, end] = [begin, end].map(|tick| tick.div_ceil(self.ticks_per_cycle) as u64);
        begin..end
    }

    fn cmem_ticks(&self, cost: &Cost) -> u128 {
        if cost.cmem_bytes() == 0 {
            return 0;
        }
        let reading = self.target.cmem_ticks(cost.cmem_read_bytes, self.target.cmem_read_gb_per_s);
        reading.max(self.target.cmem_ticks(cost.cmem_write_bytes, self.target.cmem_write_gb_per_s))
    }
}
