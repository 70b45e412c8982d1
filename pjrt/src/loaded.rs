//! The simulators of the programs that have run lately.
//!
//! To make one costs more than a small program takes to run, and a large one still has its last arguments in place. A run takes
//! its simulator out, so nothing is locked meanwhile, and a callback or another thread may run the same program.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::lock;

const MOST_KEPT: usize = 48;
/// A limit on the HBM of all but the latest, which is kept however large.
const MOST_BYTES_KEPT: u64 = 1 << 30;

pub struct Loaded {
    /// The serial number of its executable.
    pub owner: u64,
    pub simulator: tpuc::Device,
    /// Its HBM, over all its devices.
    pub bytes: u64,
    /// For each device and parameter, the serial number of the array that lies there.
    pub arguments: Vec<Vec<Option<u64>>>,
}

/// The latest first.
static KEPT: Mutex<VecDeque<Loaded>> = Mutex::new(VecDeque::new());

pub fn take(owner: u64) -> Option<Loaded> {
    let mut kept = lock(&KEPT);
    let position = kept.iter().position(|loaded| loaded.owner == owner)?;
    kept.remove(position)
}

pub fn keep(loaded: Loaded) {
    let mut kept = lock(&KEPT);
    kept.push_front(loaded);
    while kept.len() > MOST_KEPT || kept.iter().skip(1).map(|loaded| loaded.bytes).sum::<u64>() > MOST_BYTES_KEPT {
        kept.pop_back();
    }
}
