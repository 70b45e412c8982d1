//! Records each stall with what it waited for.
//!
//! A `wait.dma` counts a flag's DMAs in the order in which they were started, so each flag has a queue of those that
//! no WAIT has counted yet. The target's limit on DMAs in flight bounds the queues. While the program runs a cause is
//! only addresses, and it is put into words at the end.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use tpuc_isa::descriptor::Space;
use tpuc_isa::{Program, SYNC_FLAGS, Target, Unit};

use super::causes::Causes;
use super::stretch::Stretch;
use super::timeline::{Longest, Span, Stall, Track, TrackKind, WaitSite};
use crate::dma::{Delivery, Party, Transfer, Wakeup};
use crate::timing::Tally;

/// What a DMA moves.
#[derive(Clone, Copy, Debug)]
pub enum Payload {
    Nothing,
    /// Each end is a memory and the first word that it touches.
    Data {
        from: (Space, u64),
        to: (Space, u64),
        bytes: u64,
    },
    ThroughTheHost {
        bytes: u64,
    },
    /// A fetch of bundles, from the code address `first` on.
    Code {
        first: u32,
        bytes: u64,
    },
}

impl Payload {
    pub fn of(transfer: &Transfer) -> Payload {
        let [from, to] = [&transfer.source, &transfer.destination].map(|side| (side.space, side.words.first));
        Payload::Data { from, to, bytes: transfer.bytes() }
    }

    /// The cycles from its start until its transfer may begin.
    pub(super) fn latency(self, target: &Target) -> u64 {
        let touches = |space| matches!(self, Payload::Data { from, to, .. } if from.0 == space || to.0 == space);
        if touches(Space::Cmem) && !touches(Space::Hbm) {
            return target.cmem_latency_cycles();
        }
        target.dma_latency_cycles()
    }

    pub(super) fn bytes(self) -> u64 {
        match self {
            Payload::Nothing => 0,
            Payload::Data { bytes, .. } => bytes,
            Payload::Code { bytes, .. } | Payload::ThroughTheHost { bytes } => bytes,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Dma {
    pub payload: Payload,
    /// The step that started it, and the cycle.
    pub step: usize,
    pub started: u64,
    pub served: Range<u64>,
}

#[derive(Clone, Debug)]
pub(super) enum Awaited {
    Dmas { count: usize, bytes: u64, largest: Dma },
    Network(Delivery),
    Unit(Unit),
}

pub(super) struct Stalls {
    uncounted: Vec<VecDeque<Dma>>,
    /// For a DMA, an MXU, an XLU and the EUP.
    tracks: [Track<Longest<Awaited>>; 4],
    /// By step and code address.
    sites: BTreeMap<(usize, u32), WaitSite<Awaited>>,
}

const DMA_TRACK: usize = 0;

fn track_of(unit: Unit) -> usize {
    match unit {
        Unit::Mxu => 1,
        Unit::Xlu => 2,
        Unit::Eup => 3,
    }
}

impl Stalls {
    pub fn new() -> Stalls {
        let tracks = ["wait.dma", "wait.mxu", "wait.xlu", "wait.eup"].map(|name| Track::new(name, TrackKind::Wait));
        Stalls { uncounted: vec![VecDeque::new(); SYNC_FLAGS], tracks, sites: BTreeMap::new() }
    }

    pub fn count_dma(&mut self, party: Party, step: usize, payload: Payload, served: Range<u64>) {
        self.uncounted[usize::from(party.flag)].push_back(Dma { payload, step, started: party.cycle, served });
    }

    pub fn count_dma_wait(&mut self, start: u64, step: usize, address: u32, flag: u8, wakeup: &Wakeup) {
        let (count, mut bytes) = (wakeup.counted, 0);
        let counted = self.uncounted[usize::from(flag)].drain(..count);
        let largest = counted.inspect(|dma| bytes += dma.payload.bytes()).max_by_key(|dma| dma.payload.bytes());
        let dmas = largest.map(|largest| Awaited::Dmas { count, bytes, largest });
        if let Some(cause) = wakeup.last_delivery.map(Awaited::Network).or(dmas).filter(|_| wakeup.cycle > start) {
            self.add(DMA_TRACK, Stall { start, cycles: wakeup.cycle - start, step, address, cause });
        }
    }

    /// Only the first bundle of a run can be a WAIT.
    #[inline(never)]
    pub fn count_unit_waits(&mut self, now: u64, step: usize, address: u32, tally: &Tally) {
        for (unit, cycles) in tally.unit_waits() {
            self.add(track_of(unit), Stall { start: now, cycles, step, address, cause: Awaited::Unit(unit) });
        }
    }

    /// Each unit gets one span, as long as the stretch.
    pub fn count_stretch(&mut self, start: u64, step: usize, stretch: &Stretch) {
        for (unit, busy) in stretch.tally.unit_waits() {
            let (mut count, mut longest) = (0, None::<Stall<Awaited>>);
            for waits in stretch.waits.iter().filter(|waits| waits.unit == unit) {
                let (address, cause) = (waits.address, Awaited::Unit(unit));
                let stall = Stall { start: start + waits.offset, cycles: waits.longest, step, address, cause };
                self.add_to_site(&stall, waits.count, waits.cycles);
                count += waits.count;
                longest = longest.filter(|longest| longest.cycles >= stall.cycles).or(Some(stall));
            }
            let (end, detail) = (start + stretch.tally.cycles(), Longest(longest.expect("a WAIT has stalled")));
            self.tracks[track_of(unit)].add_span(Span { start, end, busy, step, count, detail });
        }
    }

    fn add(&mut self, track: usize, stall: Stall<Awaited>) {
        let Stall { start, cycles, step, .. } = stall;
        self.add_to_site(&stall, 1, cycles);
        let detail = Longest(stall);
        self.tracks[track].add_span(Span { start, end: start + cycles, busy: cycles, step, count: 1, detail });
    }

    fn add_to_site(&mut self, longest: &Stall<Awaited>, count: u64, cycles: u64) {
        let first = || WaitSite { count: 0, cycles: 0, longest: longest.clone() };
        let site = self.sites.entry((longest.step, longest.address)).or_insert_with(first);
        site.count += count;
        site.cycles += cycles;
        if longest.cycles > site.longest.cycles {
            site.longest = longest.clone();
        }
    }

    pub fn finish(self, program: &Program) -> (Vec<Track<Longest>>, Vec<WaitSite>) {
        let causes = Causes::new(program);
        let in_words = |Stall { start, cycles, step, address, cause }| Stall {
            start,
            cycles,
            step,
            address,
            cause: causes.describe(&cause, step),
        };
        let tracks = self.tracks.map(|track| track.map_details(|Longest(stall)| Longest(in_words(stall))));
        let site = |WaitSite { count, cycles, longest }| WaitSite { count, cycles, longest: in_words(longest) };
        (tracks.into(), self.sites.into_values().map(site).collect())
    }
}
