//! What the DMA engine serves in each interval of time, whoever started it. A transfer moves its bytes evenly.

use std::collections::VecDeque;
use std::ops::Range;

use crate::dma::{Cost, Queue};

#[derive(Clone, Copy, Default)]
pub struct Served {
    pub hbm_bytes: f64,
    pub cmem_read_bytes: f64,
    pub cmem_write_bytes: f64,
    pub vmem_rows: f64,
}

impl Served {
    pub fn add(&mut self, other: Served, share: f64) {
        self.hbm_bytes += share * other.hbm_bytes;
        self.cmem_read_bytes += share * other.cmem_read_bytes;
        self.cmem_write_bytes += share * other.cmem_write_bytes;
        self.vmem_rows += share * other.vmem_rows;
    }
}

/// What is left to serve of one DMA.
struct Service {
    cycles: Range<u64>,
    left: Served,
}

/// For each queue, in order of time.
#[derive(Default)]
pub struct Services([VecDeque<Service>; Queue::ALL.len()]);

impl Services {
    pub fn add(&mut self, cost: &Cost, cycles: Range<u64>) {
        let left = Served {
            hbm_bytes: cost.hbm_bytes() as f64,
            cmem_read_bytes: cost.cmem_read_bytes as f64,
            cmem_write_bytes: cost.cmem_write_bytes as f64,
            vmem_rows: cost.vmem_rows as f64,
        };
        self.0[Queue::of(cost) as usize].push_back(Service { cycles, left });
    }

    /// Adds to `served` what has been served since the last call.
    pub fn serve_until(&mut self, now: u64, served: &mut Served) {
        for queue in &mut self.0 {
            while let Some(done) = queue.pop_front_if(|service| service.cycles.end <= now) {
                served.add(done.left, 1.0);
            }
            if let Some(Service { cycles, left }) = queue.front_mut()
                && cycles.start < now
            {
                let share = (now - cycles.start) as f64 / (cycles.end - cycles.start) as f64;
                served.add(*left, share);
                left.add(*left, -share);
                cycles.start = now;
            }
        }
    }
}
