//! The DMA engine: when transfers finish, the sync flags that count them, and what a WAIT proves.

mod claims;
mod footprint;
mod queues;
mod transfer;

use std::fmt;
use std::ops::Range;

use tpuc_isa::descriptor::Space;
use tpuc_isa::{SYNC_FLAGS, Target};

use crate::FaultKind::{Deadlock, Fifo, Halt, Memory};
use crate::error::Outcome;
pub use claims::{Access, Claims};
pub use footprint::Footprint;
pub use queues::Queue;
use queues::Queues;
pub use transfer::{Cost, Transfer};

pub fn space_name(space: Space) -> &'static str {
    match space {
        Space::Hbm => "HBM",
        Space::Cmem => "CMEM",
        Space::Vmem => "VMEM",
        Space::Smem => "SMEM",
    }
}

/// A DMA, as a fault names it.
#[derive(Clone, Copy, Debug)]
pub struct Party {
    pub flag: u8,
    /// The code address of the bundle that started it, and the cycle.
    pub origin: u32,
    pub cycle: u64,
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the DMA in flight on f{} since cycle {}", self.flag, self.cycle)
    }
}

#[derive(Clone, Default)]
struct Flag {
    /// The count, leaving out the DMAs in `arrivals`.
    count: i64,
    /// When each DMA that no WAIT has counted yet is done, in ascending order.
    arrivals: Vec<u64>,
    in_flight: Vec<Party>,
    /// Transfers whose words jitter has held back until they are proved done.
    held_back: Vec<Transfer>,
}

/// How a `wait.dma` ends.
pub struct Wakeup {
    pub cycle: u64,
    /// How many of the flag's DMAs it waited for.
    pub counted: usize,
    /// If it proves the flag's DMAs done, the transfers whose words have still to be moved.
    pub proof: Option<Vec<Transfer>>,
}

pub struct Engine<'a> {
    target: &'a Target,
    queues: Queues<'a>,
    flags: Vec<Flag>,
    in_flight: usize,
    jitter: Option<fastrand::Rng>,
    pub claims: Claims,
}

impl<'a> Engine<'a> {
    pub fn new(target: &'a Target, jitter_seed: Option<u64>) -> Self {
        Self {
            target,
            queues: Queues::new(target),
            flags: vec![Flag::default(); SYNC_FLAGS],
            in_flight: 0,
            jitter: jitter_seed.map(fastrand::Rng::with_seed),
            claims: Claims::default(),
        }
    }

    /// Reserves the words of a transfer until it is proved done.
    pub fn claim(&mut self, transfer: &Transfer, party: Party) -> Outcome {
        let sides = [(&transfer.source, Access::Read), (&transfer.destination, Access::Write)];
        for (side, access) in sides {
            self.claims.check(side.space, access, &side.words, "a DMA")?;
        }
        for (side, access) in sides {
            self.claims.add(side.space, access, side.words.clone(), party);
        }
        Ok(())
    }

    /// Queues a DMA, and gives the cycles in which it is served.
    pub fn start(&mut self, cost: Cost, party: Party) -> Outcome<Range<u64>> {
        if self.in_flight == self.target.dmas_in_flight as usize
            && let Some(oldest) = self.oldest()
        {
            let message = format_args!("a DMA starts with {} in flight; the oldest is {oldest}", self.in_flight);
            return Err(Fifo.against(oldest.origin, message));
        }
        let Range { start: begin, end } = self.queues.serve(&cost, party.cycle);
        // Long enough for a DMA to be overtaken by several of its own size.
        let lateness =
            self.jitter.as_mut().map_or(0, |random| random.u64(..=4 * (self.queues.latency(&cost) + end - begin + 1)));
        let flag = &mut self.flags[usize::from(party.flag)];
        let position = flag.arrivals.partition_point(|&earlier| earlier <= end + lateness);
        flag.arrivals.insert(position, end + lateness);
        flag.in_flight.push(party);
        self.in_flight += 1;
        Ok(begin..end)
    }

    /// Gives back a transfer whose words are to move now.
    ///
    /// The hazard rules make it impossible to tell when they move, so it is normally at the start. Jitter puts that to
    /// the test: it moves half of them as late as possible, and in any order.
    pub fn hold_back_or_return(&mut self, transfer: Transfer, flag: u8) -> Option<Transfer> {
        let held_back = &mut self.flags[usize::from(flag)].held_back;
        match self.jitter.as_mut().and_then(|random| random.bool().then(|| random.u32(..=held_back.len() as u32))) {
            Some(position) => held_back.insert(position as usize, transfer),
            None => return Some(transfer),
        }
        None
    }

    pub fn wait(&mut self, number: u8, amount: u32, now: u64) -> Outcome<Wakeup> {
        let flag = &mut self.flags[usize::from(number)];
        let needed = usize::try_from((i64::from(amount) - flag.count).max(0)).unwrap_or(usize::MAX);
        if needed > flag.arrivals.len() {
            let most = flag.count + flag.arrivals.len() as i64;
            let message = format_args!("a WAIT for f{number} to reach {amount}, though it can only reach {most}");
            return Err(flag
                .in_flight
                .last()
                .map_or_else(|| Deadlock.alone(message), |dma| Deadlock.against(dma.origin, message)));
        }
        let cycle = flag.arrivals.drain(..needed).fold(now, u64::max);
        flag.count += needed as i64 - i64::from(amount);
        if flag.count > 0 || !flag.arrivals.is_empty() {
            return Ok(Wakeup { cycle, counted: needed, proof: None });
        }
        self.in_flight -= flag.in_flight.len();
        flag.in_flight.clear();
        self.claims.release(number);
        Ok(Wakeup { cycle, counted: needed, proof: Some(std::mem::take(&mut flag.held_back)) })
    }

    pub fn add_to_flag(&mut self, number: u8, amount: i32) {
        let flag = &mut self.flags[usize::from(number)];
        flag.count = flag.count.saturating_add(amount.into());
    }

    pub fn set_flag(&mut self, number: u8, count: i32) -> Outcome {
        let flag = &mut self.flags[usize::from(number)];
        if let Some(dma) = flag.in_flight.last() {
            return Err(Memory.against(dma.origin, format_args!("f{number} is set, while {dma} adds to it")));
        }
        flag.count = count.into();
        Ok(())
    }

    pub fn halt(&self) -> Outcome {
        self.oldest().map_or(Ok(()), |dma| Err(Halt.against(dma.origin, format_args!("a halt with {dma}"))))
    }

    fn oldest(&self) -> Option<Party> {
        self.flags.iter().filter_map(|flag| flag.in_flight.first()).min_by_key(|dma| dma.cycle).copied()
    }
}
