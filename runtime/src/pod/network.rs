//! The links, and the remote DMAs and signals on them.
//!
//! A remote DMA is cut into *segments*. Each is read at the source, at no more than its first link's rate, cuts through
//! the links of its route, and is written at the destination. A link carries one segment at a time. A flow offers it
//! the next only once the last has crossed, so flows that meet take turns.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tpuc_isa::{Chip, Program, Target, Topology};

use super::events::{Event, Events, FlowId};
use super::folding::Folding;
use super::routes::{Heading, Routes, Turns};
use crate::LinkReport;
use crate::dma::{Cost, Delivery};
use crate::error::Author;
use crate::processor::RemoteFlag;
use crate::timeline::{Track, TrackKind};

const SEGMENT_BYTES: u64 = 256 << 10;
const DIRECTIONS: [&str; 8] = ["+x", "-x", "+y", "-y", "+z", "-z", "dcn out", "dcn in"];
/// The chips whose cores and links a trace shows. More would make it too large to open.
pub const TRACED_CHIPS: usize = 16;
const DCN_OUT: usize = 6;
const DCN_IN: usize = 7;
/// Jitter delays a message by up to so many times its latency.
const MOST_LATENESS: u64 = 4;

/// A remote DMA.
#[derive(Clone, Copy)]
pub struct Message {
    pub from: Author,
    /// The sender's flag.
    pub flag: u8,
    pub to: RemoteFlag,
    pub bytes: u64,
    /// To the sender's memories, and to the receiver's.
    pub costs: [Cost; 2],
    /// What the report charges it to.
    pub step: usize,
    pub collective: Option<usize>,
}

/// What is to be added to a flag.
pub struct Notice {
    pub to: RemoteFlag,
    pub amount: u32,
    pub delivery: Delivery,
}

#[derive(Clone, Copy)]
struct Segment {
    message: Message,
    /// Its first byte within the message, and one past its last.
    start: u64,
    end: u64,
    /// When its first byte and its last reach the next stage.
    head: u64,
    tail: u64,
}

#[derive(Clone, Copy, Default)]
struct Link {
    free_at: u64,
    bytes: u64,
    busy_cycles: u64,
}

/// A flow's use of one link.
struct Hop {
    link: usize,
    gb_per_s: f64,
    latency: u64,
    /// If there are any, a `Cross` event is on its way for the first.
    waiting: VecDeque<Segment>,
    free_at: u64,
}

#[derive(Default)]
struct Flow {
    /// If there are any, a `Read` event is on its way for the first.
    unread: VecDeque<Message>,
    /// How much of the first has been read.
    read_bytes: u64,
    next_read_at: u64,
    hops: Vec<Hop>,
    /// Each has a `Write` event.
    unwritten: VecDeque<Segment>,
}

#[derive(Default)]
struct Sender {
    flows: Vec<Flow>,
    /// By receiver and route.
    numbers: FxHashMap<(u32, Vec<Heading>), u32>,
    turns: Turns,
}

/// Takes a segment through the memories of a core from a cycle on, and gives the cycle in which that ends.
pub type Serve<'s> = dyn FnMut(u32, Cost, u64) -> u64 + 's;

pub struct Network<'a> {
    target: &'a Target,
    folding: Folding,
    /// The slice folded along all the axes that allow it, even if the run folds none. It gives each sender's class.
    classes: Folding,
    routes: Routes,
    links: Vec<Link>,
    /// For the links of the first few chips.
    tracks: Vec<Track>,
    /// By collective and link.
    busy_cycles: FxHashMap<(usize, usize), u64>,
    senders: Vec<Sender>,
    notices: FxHashMap<u64, Notice>,
    notices_sent: u64,
    jitter: Option<fastrand::Rng>,
}

impl<'a> Network<'a> {
    pub fn new(program: &'a Program, folding: &Folding, jitter_seed: Option<u64>) -> Self {
        let alike_along = program.pod.as_ref().map_or(&[][..], |pod| &pod.alike_along);
        let track = |link: usize| {
            let [x, y, z, slice] = folding.chip_at(link / DIRECTIONS.len());
            let of_slice =
                if folding.topology.sides[Topology::SLICES] > 1 { format!(" of slice {slice}") } else { String::new() };
            Track::new(format!("{x},{y},{z}{of_slice} {}", DIRECTIONS[link % DIRECTIONS.len()]), TrackKind::Link)
        };
        Network {
            tracks: (0..folding.chips().min(TRACED_CHIPS) * DIRECTIONS.len()).map(track).collect(),
            busy_cycles: FxHashMap::default(),
            target: &program.target,
            folding: folding.clone(),
            classes: Folding::new(folding.topology.clone(), alike_along),
            routes: Routes::new(folding.topology.clone()),
            links: vec![Link::default(); folding.chips() * DIRECTIONS.len()],
            senders: folding.cores().iter().map(|_| Sender::default()).collect(),
            notices: FxHashMap::default(),
            notices_sent: 0,
            jitter: jitter_seed.map(fastrand::Rng::with_seed),
        }
    }

    /// A route to another slice is empty, as it goes over DCN and takes no link of the torus.
    fn route(&mut self, from: u32, to: u32, turns: &mut Turns) -> Vec<Heading> {
        let [from, to] = [from, to].map(|core| self.folding.topology.chip_of_core(core));
        if from[Topology::SLICES] == to[Topology::SLICES] { self.routes.route(from, to, turns) } else { Vec::new() }
    }

    fn hops(&self, from: u32, to: u32, route: &[Heading]) -> Vec<Hop> {
        let (target, topology) = (self.target, &self.folding.topology);
        let hop = |chip: Chip, direction: usize, gb_per_s: f64, nanoseconds: u32| Hop {
            link: self.folding.place_of_chip(chip) * DIRECTIONS.len() + direction,
            gb_per_s,
            latency: target.cycles_of_ns(nanoseconds),
            waiting: VecDeque::new(),
            free_at: 0,
        };
        let [mut chip, last] = [from, to].map(|core| topology.chip_of_core(core));
        if chip[Topology::SLICES] != last[Topology::SLICES] {
            let rate = target.dcn_gb_per_s;
            return vec![hop(chip, DCN_OUT, rate, target.dcn_latency_ns), hop(last, DCN_IN, rate, 0)];
        }
        let mut hops = Vec::new();
        for &(axis, is_positive) in route {
            hops.push(hop(chip, 2 * axis + usize::from(!is_positive), target.ici_gb_per_s, target.ici_hop_ns));
            chip = topology.wired_to(chip, axis, is_positive).expect("a route keeps to the links");
        }
        hops
    }

    pub fn signal(&mut self, from: Author, to: RemoteFlag, amount: u32, now: u64, events: &mut Events) {
        let route = self.route(from.core, to.core, &mut Turns::default());
        let latency = match &self.hops(from.core, to.core, &route)[..] {
            [] => self.target.dma_latency_cycles(),
            hops => hops.iter().map(|hop| hop.latency).sum(),
        };
        let notice = Notice { to, amount, delivery: Delivery::Signal { from } };
        self.post(notice, from.core, now + latency.max(1), events);
    }

    pub fn send(&mut self, message: Message, now: u64, events: &mut Events) {
        let (from, to) = (message.from.core, message.to.core);
        let place = self.folding.place_of_core(from);
        let mut sender = std::mem::take(&mut self.senders[place]);
        let route = self.route(from, to, &mut sender.turns);
        let number = *sender.numbers.entry((to, route)).or_insert_with_key(|(_, route)| {
            sender.flows.push(Flow { hops: self.hops(from, to, route), ..Flow::default() });
            sender.flows.len() as u32 - 1
        });
        let flow = &mut sender.flows[number as usize];
        flow.unread.push_back(message);
        if flow.unread.len() == 1 {
            let id = FlowId { number, sender_class: self.classes.place_of_core(from) as u32, sender: place as u32 };
            // A cycle's reads come before its requests, so this one's first read is in the next cycle.
            events.add(flow.next_read_at.max(now + 1), Event::Read(id));
        }
        self.senders[place] = sender;
    }

    fn flow(&mut self, id: FlowId) -> &mut Flow {
        &mut self.senders[id.sender as usize].flows[id.number as usize]
    }

    pub fn read(&mut self, id: FlowId, now: u64, events: &mut Events, serve: &mut Serve) {
        let (target, flow) = (self.target, self.flow(id));
        let message = flow.unread[0];
        let (start, end) = (flow.read_bytes, message.bytes.min(flow.read_bytes + SEGMENT_BYTES));
        let latency = target.dma_latency_cycles();
        let read_at = serve(message.from.core, message.costs[0].of_part(start..end, message.bytes), now + latency);
        flow.next_read_at = match flow.hops.first() {
            Some(first) => now + target.link_cycles(end - start, first.gb_per_s),
            None => read_at - latency,
        };
        flow.read_bytes = end;
        if end == message.bytes {
            flow.unread.pop_front();
            flow.read_bytes = 0;
        }
        if !flow.unread.is_empty() {
            events.add(flow.next_read_at, Event::Read(id));
        }
        self.pass_on(id, 0, Segment { message, start, end, head: read_at, tail: read_at }, events);
    }

    /// Brings a segment to a hop of its route, or past the last one to its destination.
    fn pass_on(&mut self, id: FlowId, hop: usize, segment: Segment, events: &mut Events) {
        let flow = self.flow(id);
        let Some(next) = flow.hops.get_mut(hop) else {
            flow.unwritten.push_back(segment);
            events.add(segment.tail, Event::Write(id));
            if hop == 0 {
                self.release_source(&segment, segment.tail, events);
            }
            return;
        };
        next.waiting.push_back(segment);
        if next.waiting.len() == 1 {
            events.add(segment.head.max(next.free_at), Event::Cross { hop: hop as u32, flow: id });
        }
    }

    pub fn cross(&mut self, id: FlowId, number: u32, now: u64, events: &mut Events) {
        let hop = &mut self.senders[id.sender as usize].flows[id.number as usize].hops[number as usize];
        let segment = hop.waiting.pop_front().expect("the event is for this segment");
        let (link, bytes) = (&mut self.links[hop.link], segment.end - segment.start);
        let (begin, cycles) = (link.free_at.max(now), self.target.link_cycles(bytes, hop.gb_per_s));
        let end = segment.tail.max(begin + cycles);
        *link = Link { free_at: end, bytes: link.bytes + bytes, busy_cycles: link.busy_cycles + cycles };
        hop.free_at = end;
        if let Some(track) = self.tracks.get_mut(hop.link) {
            track.add(begin..end, cycles, segment.message.step);
        }
        if let Some(collective) = segment.message.collective {
            *self.busy_cycles.entry((collective, hop.link)).or_default() += cycles;
        }
        if let Some(next) = hop.waiting.front() {
            events.add(next.head.max(end), Event::Cross { hop: number, flow: id });
        }
        let onward = Segment { head: begin + hop.latency, tail: end + hop.latency, ..segment };
        if number == 0 {
            self.release_source(&segment, end, events);
        }
        self.pass_on(id, number as usize + 1, onward, events);
    }

    /// The source is free once the last segment has left the chip.
    fn release_source(&mut self, &Segment { message, end, .. }: &Segment, cycle: u64, events: &mut Events) {
        if end == message.bytes {
            let to = RemoteFlag { core: message.from.core, flag: message.flag };
            let delivery = Delivery::Sent { to: message.to.core, bytes: message.bytes };
            self.post(Notice { to, amount: 1, delivery }, message.from.core, cycle, events);
        }
    }

    pub fn write(&mut self, id: FlowId, now: u64, events: &mut Events, serve: &mut Serve) {
        let Segment { message, start, end, .. } = self.flow(id).unwritten.pop_front().expect("it has an event");
        let written_at = serve(message.to.core, message.costs[1].of_part(start..end, message.bytes), now);
        if end == message.bytes {
            let delivery = Delivery::Landed { from: message.from, bytes: message.bytes };
            self.post(Notice { to: message.to, amount: 1, delivery }, message.from.core, written_at, events);
        }
    }

    fn post(&mut self, notice: Notice, sender: u32, cycle: u64, events: &mut Events) {
        let latency = self.target.cycles_of_ns(self.target.ici_hop_ns);
        let lateness = self.jitter.as_mut().map_or(0, |random| random.u64(..=MOST_LATENESS * latency));
        let (sender_class, number) = (self.classes.place_of_core(sender) as u32, self.notices_sent);
        self.notices_sent += 1;
        self.notices.insert(number, notice);
        events.add(cycle + lateness, Event::Notice { sender_class, number });
    }

    pub fn take_notice(&mut self, number: u64) -> Notice {
        self.notices.remove(&number).expect("the event is for this notice")
    }

    /// For each collective, its cycles on the link that it used most.
    pub fn busiest_links(&self) -> FxHashMap<usize, u64> {
        let mut busiest = FxHashMap::default();
        for (&(collective, _), &cycles) in &self.busy_cycles {
            busiest.entry(collective).and_modify(|most: &mut u64| *most = cycles.max(*most)).or_insert(cycles);
        }
        busiest
    }

    pub fn into_tracks(self) -> Vec<Track> {
        self.tracks.into_iter().filter(|track| !track.spans.is_empty()).collect()
    }

    /// `cycles` are those of the run.
    pub fn report(&self, cycles: u64) -> Vec<LinkReport> {
        let report = |(index, link): (usize, &Link)| LinkReport {
            chip: self.folding.chip_at(index / DIRECTIONS.len()),
            direction: DIRECTIONS[index % DIRECTIONS.len()],
            bytes: link.bytes,
            link_use: link.busy_cycles as f64 / cycles as f64,
        };
        self.links.iter().enumerate().filter(|(_, link)| link.bytes > 0).map(report).collect()
    }
}
