//! The one queue of all that happens on a slice, in an order that depends on nothing but the program.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// The transfers from one core to another along one route, which are served in order.
///
/// Ties between flows are broken by these fields in turn. The first two are the same for all the senders that do alike, so
/// that simulating one of those gives the cycles of simulating all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FlowId {
    /// Among the sender's flows, in the order of their first use.
    pub number: u32,
    /// The place that the sender's representative has when the slice is folded as far as it can be.
    pub sender_class: u32,
    /// Its own place among the simulated cores.
    pub sender: u32,
}

/// Within one cycle, they happen in this order. Cores are given by their places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// The next segment of a flow is read at its source.
    Read(FlowId),
    /// It takes its turn on a link of its route.
    Cross { hop: u32, flow: FlowId },
    /// It is written at its destination.
    Write(FlowId),
    /// A flag is added to. Notices are numbered as they are sent.
    Notice { sender_class: u32, number: u64 },
    /// The core's oldest request is carried out.
    Request(usize),
    /// The core may go on.
    Wake(usize),
}

#[derive(Default)]
pub struct Events(BinaryHeap<Reverse<(u64, Event)>>);

impl Events {
    pub fn add(&mut self, cycle: u64, event: Event) {
        self.0.push(Reverse((cycle, event)));
    }

    /// The next event, unless a core that has come only as far as `horizon` could still do something before it.
    pub fn next_before(&mut self, horizon: u64) -> Option<(u64, Event)> {
        let &Reverse((cycle, event)) = self.0.peek()?;
        // Nothing that one core does wakes another in the same cycle, so cores in step are woken together.
        let is_due = cycle < horizon || (cycle == horizon && matches!(event, Event::Wake(_)));
        is_due.then(|| self.0.pop()).map(|_| (cycle, event))
    }
}
