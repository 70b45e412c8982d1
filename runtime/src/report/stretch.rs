//! A *stretch* is the runs of bundles from where control enters an inner loop until it leaves, or starts or awaits a DMA.
//!
//! Late in a run, where the timeline is coarse anyway, the profiler counts each stretch in one piece.

use tpuc_isa::Unit;

use crate::timing::Tally;

#[derive(Clone)]
pub struct Stretch {
    /// The code address of its first bundle.
    pub address: u32,
    pub runs: usize,
    pub tally: Tally,
    pub(super) waits: Vec<UnitWaits>,
}

/// The stalls of one WAIT for a unit.
#[derive(Clone)]
pub(super) struct UnitWaits {
    pub unit: Unit,
    pub address: u32,
    pub count: u64,
    pub cycles: u64,
    /// The first of the longest, and how many cycles into the stretch it began.
    pub longest: u64,
    pub offset: u64,
}

impl Stretch {
    pub fn at(address: u32) -> Stretch {
        Stretch { address, runs: 0, tally: Tally::default(), waits: Vec::new() }
    }

    /// Only the first bundle of a run can be a WAIT.
    #[inline]
    pub fn add(&mut self, address: u32, tally: &Tally) {
        for (unit, cycles) in tally.unit_waits() {
            let (offset, known) = (self.tally.cycles(), self.waits.iter_mut().find(|it| it.address == address));
            let Some(waits) = known else {
                self.waits.push(UnitWaits { unit, address, count: 1, cycles, longest: cycles, offset });
                continue;
            };
            waits.count += 1;
            waits.cycles += cycles;
            if cycles > waits.longest {
                (waits.longest, waits.offset) = (cycles, offset);
            }
        }
        self.runs += 1;
        self.tally.add(tally);
    }
}
