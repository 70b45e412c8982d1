//! Exchanges: remote DMAs between buffers, from which all collectives are made.
//!
//! Every device takes the same three steps. It *opens* an exchange by telling its senders that the destinations are
//! free, *sends* once its own receivers have said so, and *closes* it by waiting for what it is sent. Other work may
//! come between.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use cranelift_entity::entity_impl;
use itertools::Itertools;

use super::{Amount, Effect, Script};
use crate::communicator::SLICE_AXES;
use crate::graph::PallasId;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExchangeId(u32);
entity_impl!(ExchangeId, "exchange");

/// Scalar work that is no formula: what a nest does with other cores, with the host, or for a Pallas kernel. The nest's
/// loads and stores only name their buffers.
#[derive(Clone, Debug, PartialEq)]
pub enum Remote {
    /// Gives each of the nest's stores an amount.
    Set(Vec<Amount>),
    /// The nest stores to the exchange's destinations. Unless it opens, it first loads the sources.
    Exchange(Arc<Exchange>, Stage),
    Sibling(Sibling),
    /// The nest's load goes through the host's function of this number, and into its store.
    Callback(u32),
    /// A Pallas kernel, until it is written out. The nest loads a token and the operands, and stores a token and the
    /// results.
    Pallas(PallasId),
    /// One step of such a kernel on the scalar unit.
    Script(Script),
}

/// What the two cores of one device do to share a launch. The nest loads and stores what that launch does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sibling {
    /// Stores 0 on the first core, and 1 on the second.
    Which,
    /// The first core lets the second begin, and later waits for it to end.
    Fork,
    Join,
    /// The second core's side of those.
    Begin,
    End,
    /// Moves a scalar to a word of HBM, or back.
    Pass,
}

/// A long exchange opens and sends a few of its transfers at a time.
#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    Open(Range<usize>),
    Send(Range<usize>),
    Close,
}

#[derive(Debug, PartialEq)]
pub struct Exchange {
    pub id: ExchangeId,
    pub transfers: Vec<Transfer>,
    /// Whether each device sends to all that send to it, so that one flag can count all its receivers' signals.
    pub is_mutual: bool,
    /// The exchanges that are open together with it, or with one of those. Their stages keep their order.
    pub series: RangeInclusive<ExchangeId>,
    pub load: Load,
}

/// What an exchange asks of the network, by the cost model.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    /// For how long it keeps the busiest link busy, along each axis of the slice and in each direction.
    pub link_cycles: [[f64; 2]; SLICE_AXES],
    pub latency: f64,
}

impl Exchange {
    /// Whether this stage of it is the last of its series.
    pub fn closes_its_series(&self, stage: &Stage) -> bool {
        self.id == *self.series.end() && *stage == Stage::Close
    }
}

impl Load {
    pub fn longest(&self) -> f64 {
        self.link_cycles.as_flattened().iter().copied().fold(0.0, f64::max)
    }

    /// Of two exchanges that go at once.
    pub fn plus(mut self, other: &Load) -> Load {
        let links = self.link_cycles.as_flattened_mut().iter_mut().zip(other.link_cycles.as_flattened());
        links.for_each(|(cycles, more)| *cycles += more);
        Load { latency: self.latency.max(other.latency), ..self }
    }

    pub fn shares_a_link_with(&self, other: &Load) -> bool {
        let mut links = self.link_cycles.as_flattened().iter().zip(other.link_cycles.as_flattened());
        links.any(|(&own, &its)| own > 0.0 && its > 0.0)
    }
}

/// A box of elements, which each device sends to one other.
#[derive(Clone, Debug, PartialEq)]
pub struct Transfer {
    /// What must be added to a device's number to get its receiver's, and its sender's.
    pub to: Amount,
    pub from: Amount,
    /// 1 or 0: whether the device sends it, and whether it is sent it.
    pub sends: Amount,
    pub receives: Amount,
    pub source: Corner,
    pub destination: Corner,
    pub edges: Vec<Edge>,
}

/// The first element of a box, at one end of a transfer.
#[derive(Clone, Debug, PartialEq)]
pub struct Corner {
    /// Its place among the nest's loads, or among its stores.
    pub buffer: usize,
    /// Along each of the buffer's dimensions.
    pub position: Vec<Amount>,
}

/// One axis of a box, with the dimension that it moves along at each end and by how many elements a step.
#[derive(Clone, Debug, PartialEq)]
pub struct Edge {
    pub count: Amount,
    pub source: (usize, usize),
    pub destination: (usize, usize),
}

impl Transfer {
    pub fn amounts(&self) -> impl Iterator<Item = &Amount> {
        let positions = self.source.position.iter().chain(&self.destination.position);
        let counts = self.edges.iter().map(|edge| &edge.count);
        [&self.to, &self.from, &self.sends, &self.receives].into_iter().chain(positions).chain(counts)
    }
}

impl Remote {
    /// The transfers that it starts.
    pub fn sent(&self) -> &[Transfer] {
        if let Remote::Exchange(exchange, Stage::Send(range)) = self { &exchange.transfers[range.clone()] } else { &[] }
    }

    /// Those of an exchange are listed where they are sent.
    pub fn amounts(&self) -> Vec<&Amount> {
        match self {
            Remote::Script(effects) => effects.iter().flat_map(Effect::amounts).collect(),
            Remote::Set(amounts) => amounts.iter().collect(),
            Remote::Exchange(..) => self.sent().iter().flat_map(Transfer::amounts).collect(),
            Remote::Sibling(_) | Remote::Callback(_) | Remote::Pallas(_) => Vec::new(),
        }
    }
}

impl Sibling {
    pub fn name(self) -> &'static str {
        match self {
            Sibling::Which => "which",
            Sibling::Fork => "fork",
            Sibling::Join => "join",
            Sibling::Begin => "begin",
            Sibling::End => "end",
            Sibling::Pass => "pass",
        }
    }
}

impl Stage {
    pub fn name(&self) -> &'static str {
        match self {
            Stage::Open(_) => "open",
            Stage::Send(_) => "send",
            Stage::Close => "close",
        }
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Remote::Set(amounts) => write!(f, "{}", amounts.iter().format(", ")),
            Remote::Sibling(sibling) => f.write_str(sibling.name()),
            Remote::Callback(number) => write!(f, "callback {number}"),
            Remote::Pallas(kernel) => write!(f, "{kernel}"),
            Remote::Script(effects) => write!(f, "{{ {} }}", effects.iter().format("; ")),
            Remote::Exchange(exchange, stage) => {
                write!(f, "{} {}", stage.name(), exchange.id)?;
                self.sent().iter().try_for_each(|transfer| write!(f, "\n  {transfer}"))
            }
        }
    }
}

impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [source, destination] = [&self.source, &self.destination].map(|corner| corner.position.iter().format(", "));
        let counts = self.edges.iter().map(|edge| &edge.count).format(" x ");
        write!(f, "{counts} from [{source}] to [{destination}] of the device {} on", self.to)?;
        if self.sends.constant() == Some(1) { Ok(()) } else { write!(f, ", if {}", self.sends) }
    }
}
