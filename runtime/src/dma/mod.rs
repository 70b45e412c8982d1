//! The DMA engine: when transfers finish, the sync flags that count them, and what a WAIT proves.
//!
//! DMAs on one flag may finish in any order, so a WAIT *proves* them done only if it takes all that the flag can reach.
//! Until then each keeps its claim on the words that it reads and writes.

mod claims;
mod footprint;
mod queues;
mod transfer;

use std::fmt;
use std::ops::Range;

use tpuc_isa::descriptor::Space;
use tpuc_isa::{Program, SYNC_FLAGS, Target};

use crate::FaultKind::{Deadlock, Fifo, Halt, Memory};
use crate::error::{Author, Outcome};
pub use claims::{Access, Claims};
pub use footprint::Footprint;
pub use queues::Queue;
use queues::Queues;
pub use transfer::{Cost, Reach, Transfer};

/// Jitter delays a DMA by up to this many times its own duration, so that several of its size can overtake it.
const MOST_LATENESS: u64 = 4;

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
    /// On a slice: what is sure to be added, at a time that is not known yet.
    expected: i64,
    /// The last that the network has added, until WAITs have taken all of it.
    last_delivery: Option<Delivery>,
    /// The code address of the last signal or remote DMA for it, and the core if that is another.
    last_addition: Option<(u32, Option<u32>)>,
}

/// Why the network adds to a flag.
#[derive(Clone, Copy, Debug)]
pub enum Delivery {
    /// The source of a remote DMA to this core is free.
    Sent {
        to: u32,
        bytes: u64,
    },
    Landed {
        from: Author,
        bytes: u64,
    },
    Signal {
        from: Author,
    },
}

/// How a `wait.dma` ends.
pub struct Wakeup {
    pub cycle: u64,
    /// How many of the flag's DMAs it waited for.
    pub counted: usize,
    /// If it proves the flag's DMAs done, the transfers whose words have still to be moved.
    pub proof: Option<Vec<Transfer>>,
    pub last_delivery: Option<Delivery>,
}

pub struct Engine<'a> {
    target: &'a Target,
    pub queues: Queues<'a>,
    flags: Vec<Flag>,
    in_flight: usize,
    jitter: Option<fastrand::Rng>,
    pub claims: Claims,
}

impl<'a> Engine<'a> {
    pub fn new(program: &'a Program, jitter_seed: Option<u64>) -> Self {
        Self {
            target: &program.target,
            queues: Queues::new(&program.target, program.cores_per_device()),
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

    /// The same for a remote DMA, of which only the source lies here.
    pub fn claim_source(&mut self, Transfer { source, .. }: &Transfer, party: Party) -> Outcome {
        self.claims.check(source.space, Access::Read, &source.words, "a remote DMA")?;
        self.claims.add(source.space, Access::Read, source.words.clone(), party);
        Ok(())
    }

    /// Counts a DMA as in flight. It is then [served](Self::serve), or if remote [delivered](Self::deliver).
    pub fn admit(&mut self, party: Party) -> Outcome {
        if self.in_flight == self.target.dmas_in_flight as usize
            && let Some(oldest) = self.oldest()
        {
            let message = format_args!("a DMA starts with {} in flight; the oldest is {oldest}", self.in_flight);
            return Err(Fifo.against(oldest.origin, message));
        }
        let flag = &mut self.flags[usize::from(party.flag)];
        flag.in_flight.push(party);
        flag.expected += 1;
        self.in_flight += 1;
        Ok(())
    }

    /// Queues a DMA, and gives the cycles in which it is served. Its flag counts it `extra_cycles` after those.
    pub fn serve(&mut self, cost: Cost, party: Party, extra_cycles: u64) -> Range<u64> {
        let Range { start: begin, end } = self.queues.serve(&cost, party.cycle);
        let jitter = self.jitter.as_mut().map_or(0, |random| {
            let own_cycles = self.queues.latency(&cost) + end - begin + 1;
            random.u64(..=MOST_LATENESS * own_cycles)
        });
        let lateness = extra_cycles + jitter;
        let flag = &mut self.flags[usize::from(party.flag)];
        let position = flag.arrivals.partition_point(|&earlier| earlier <= end + lateness);
        flag.arrivals.insert(position, end + lateness);
        flag.expected -= 1;
        begin..end
    }

    /// Notes that another core has sent something that will add to a flag.
    pub fn expect(&mut self, number: u8, amount: u32, from: Author) {
        let flag = &mut self.flags[usize::from(number)];
        flag.expected += i64::from(amount);
        flag.last_addition = Some((from.origin, Some(from.core)));
    }

    pub fn deliver(&mut self, number: u8, amount: u32, delivery: Delivery) {
        let flag = &mut self.flags[usize::from(number)];
        flag.expected -= i64::from(amount);
        flag.count = flag.count.saturating_add(amount.into());
        flag.last_delivery = Some(delivery).filter(|_| amount > 0).or(flag.last_delivery);
    }

    /// When a flag reaches an amount, if what has been served and delivered so far takes it there.
    pub fn reaches_at(&self, number: u8, amount: u32) -> Option<u64> {
        let flag = &self.flags[usize::from(number)];
        match usize::try_from(i64::from(amount).saturating_sub(flag.count)) {
            Ok(0) | Err(_) => Some(0),
            Ok(needed) => flag.arrivals.get(needed - 1).copied(),
        }
    }

    /// What a flag will hold if nothing more is started, sent or waited for.
    pub fn eventual(&self, number: u8) -> i64 {
        let flag = &self.flags[usize::from(number)];
        flag.count.saturating_add(flag.arrivals.len() as i64 + flag.expected)
    }

    pub fn has_in_flight(&self, number: u8) -> bool {
        !self.flags[usize::from(number)].in_flight.is_empty()
    }

    /// A flag that still holds something from another core, and the last that came.
    pub fn unawaited_delivery(&self) -> Option<(usize, Delivery)> {
        let holding = self.flags.iter().enumerate().filter(|(_, flag)| flag.count > 0);
        holding.filter_map(|(number, flag)| Some((number, flag.last_delivery?))).next()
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
            return Err(match flag.in_flight.last() {
                Some(dma) => Deadlock.against(dma.origin, message),
                None => Deadlock.alone(message),
            });
        }
        let cycle = flag.arrivals.drain(..needed).fold(now, u64::max);
        flag.count += needed as i64 - i64::from(amount);
        if flag.count > 0 || !flag.arrivals.is_empty() || flag.expected > 0 {
            return Ok(Wakeup { cycle, counted: needed, proof: None, last_delivery: flag.last_delivery });
        }
        self.in_flight -= flag.in_flight.len();
        flag.in_flight.clear();
        self.claims.release(number);
        let (proof, last_delivery) = (Some(std::mem::take(&mut flag.held_back)), flag.last_delivery.take());
        Ok(Wakeup { cycle, counted: needed, proof, last_delivery })
    }

    pub fn add_to_flag(&mut self, number: u8, amount: i32, origin: u32) {
        let flag = &mut self.flags[usize::from(number)];
        flag.last_addition = Some((origin, None));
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

    /// `name` gives the semaphore that the flag is, or is part of.
    pub fn check_idle(&self, number: u8, name: impl FnOnce() -> String) -> Outcome {
        let (flag, count) = (&self.flags[usize::from(number)], self.eventual(number));
        if count == 0 && flag.in_flight.is_empty() {
            return Ok(());
        }
        let problem = format!("the scope of {} ends, and nothing has waited for", name());
        let left = format!("{problem} a count of {count}");
        Err(match (flag.in_flight.first(), flag.last_addition) {
            (Some(dma), _) => Halt.against(dma.origin, format_args!("{problem} {dma}")),
            (None, Some((origin, Some(core)))) => Halt.against_core(Author { core, origin }, left),
            (None, Some((origin, None))) => Halt.against(origin, left),
            (None, None) => Halt.alone(left),
        })
    }

    pub fn halt(&self) -> Outcome {
        self.oldest().map_or(Ok(()), |dma| Err(Halt.against(dma.origin, format_args!("a halt with {dma}"))))
    }

    fn oldest(&self) -> Option<Party> {
        self.flags.iter().filter_map(|flag| flag.in_flight.first()).min_by_key(|dma| dma.cycle).copied()
    }
}
