//! Writes the stages of exchanges as actions, and gives them their semaphores.
//!
//! | Semaphore | Counts | Lives |
//! |---|---|---|
//! | ready | the receivers' signals that a destination is free | always, as a receiver may be far ahead |
//! | sent | a few sends whose sources are free | until more room is needed, or the exchange closes |
//! | arrival | what has landed | from the opening to the close |
//!
//! There are no branches. A device with nothing to send sends an empty DMA to itself, and one that has no sender signals 0.

use std::collections::VecDeque;
use std::ops::Range;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tpuc_isa::descriptor::DIMENSIONS;

use super::Builder;
use crate::kernel::{Action, Address, Dimension, Dma, Expr, RefId, Reference, Space, Statement};
use crate::nest::{Amount, Exchange, ExchangeId, Nest, Remote, Stage, Transfer};

/// So many sends share a semaphore. Their code fits on the driver's smallest page, and every target lets exchanges have
/// that many DMAs in flight.
const SENDS_PER_STATEMENT: usize = 4;

#[derive(Default)]
pub struct Exchanges {
    /// The device's row of the device table.
    pub own_row: Option<RefId>,
    open: FxHashMap<ExchangeId, Open>,
    /// The ready semaphores for each set of receivers: those that a series holds, by its first exchange, and the spare ones.
    held: FxHashMap<ExchangeId, IndexMap<Vec<Amount>, RefId>>,
    spare: FxHashMap<Vec<Amount>, Vec<RefId>>,
    pub ready_flags: usize,
    /// Oldest first, each with its semaphore and its DMAs.
    sending: VecDeque<(ExchangeId, RefId, usize)>,
}

struct Open {
    arrival: RefId,
    /// The one ready semaphore of a mutual exchange.
    ready: Option<RefId>,
    /// What each DMA of the exchange adds to `arrival`: 1 if the device is sent one, and 1 more if it has nothing to send,
    /// and so sends an empty one to itself.
    arrivals: Vec<Amount>,
}

/// A device's own program order says that it is ready for itself.
fn to_others(transfers: &[Transfer]) -> impl Iterator<Item = &Transfer> {
    transfers.iter().filter(|transfer| transfer.to.constant() != Some(0))
}

fn receivers(exchange: &Exchange) -> Vec<Amount> {
    to_others(&exchange.transfers).map(|transfer| transfer.to.clone()).collect()
}

/// Equal terms are counted, so that the code stays short.
fn total(terms: impl Iterator<Item = Amount>) -> Amount {
    let mut counts = IndexMap::<Amount, usize>::new();
    terms.for_each(|term| *counts.entry(term).or_default() += 1);
    counts.into_iter().map(|(term, count)| term * count).sum()
}

fn awaiting(semaphore: RefId, count: Expr, what: &str) -> Action {
    Action::Await { semaphore, count, what: what.to_owned() }
}

impl Builder<'_> {
    /// Only the last of the statements is tagged with the step.
    pub(super) fn remote_work(&mut self, nest: &Nest, remote: &Remote) -> Vec<Statement> {
        let step = self.next_step();
        let lists = match remote {
            Remote::Set(amounts) => {
                let set = |(number, amount): (usize, &Amount)| {
                    let (result, step) =
                        (self.buffer(nest.stores[number].array), step.filter(|_| number + 1 == amounts.len()));
                    Statement::Set { result, value: self.amount(amount), step }
                };
                return amounts.iter().enumerate().map(set).collect();
            }
            Remote::Exchange(exchange, Stage::Open(some)) => {
                vec![self.open(nest, exchange, &exchange.transfers[some.clone()])]
            }
            Remote::Exchange(exchange, Stage::Send(some)) => self.send(nest, exchange, some.clone()),
            Remote::Sibling(sibling) => return self.sibling(nest, *sibling, step),
            Remote::Callback(number) => vec![self.call_back(nest, *number)],
            Remote::Script(script) => vec![self.script(script)],
            Remote::Pallas(_) => unreachable!("it has been written out"),
            Remote::Exchange(exchange, Stage::Close) => vec![self.close(exchange)],
        };
        let last = lists.len() - 1;
        let statement = |(number, actions)| Statement::Remote { actions, step: step.filter(|_| number == last) };
        lists.into_iter().enumerate().map(statement).collect()
    }

    fn call_back(&mut self, nest: &Nest, callback: u32) -> Vec<Action> {
        let ([sent, reply], semaphore) =
            ([&nest.loads[0], &nest.stores[0]].map(|access| access.array), self.semaphore());
        let dimensions = vec![Dimension::contiguous(self.fused.buffers[sent].dims[0])];
        let [source, destination] = [sent, reply].map(|buffer| self.buffer(buffer).at(0));
        let dma = Dma { source, destination, dimensions, semaphore: semaphore.at(0) };
        vec![Action::CallBack { dma, callback }, awaiting(semaphore, 1.into(), "the host's reply")]
    }

    pub(super) fn amount(&mut self, amount: &Amount) -> Expr {
        match amount {
            Amount::Constant(number) => (*number).into(),
            Amount::Scalar(buffer) => Expr::load(self.buffer(*buffer).at(0)),
            Amount::Binary(operator, sides) => Expr::binary(*operator, self.amount(&sides[0]), self.amount(&sides[1])),
            Amount::Formula(formula, inputs) => {
                Expr::Formula(formula.clone(), inputs.iter().map(|it| self.amount(it)).collect())
            }
            Amount::Column(column) => {
                let number = self.memory.device_table.as_ref().and_then(|table| table.columns.get_index_of(column));
                let (row, number) = self.exchanges.own_row.zip(number).expect("the device table has every column");
                Expr::load(row.at(number))
            }
        }
    }

    /// The core of the device that is so many on, or this core itself where `exists` is 0.
    fn core(&mut self, distance: &Amount, exists: &Amount) -> Expr {
        self.amount(&(distance.clone() * exists.clone() * self.cores_per_device))
    }

    pub(super) fn semaphore(&mut self) -> RefId {
        self.declare(Reference::single(Space::Flags, 1), None)
    }

    /// Within a series, a receiver's signals come in the order in which they are waited for, so they share a semaphore.
    /// Once the series is over, that can serve another with the same receivers.
    fn ready_semaphore(&mut self, exchange: &Exchange, receivers: Vec<Amount>) -> RefId {
        let series = *exchange.series.start();
        if let Some(&semaphore) = self.exchanges.held.get(&series).and_then(|held| held.get(&receivers)) {
            return semaphore;
        }
        let spare = self.exchanges.spare.get_mut(&receivers).and_then(Vec::pop);
        let semaphore = spare.unwrap_or_else(|| self.dedicated_semaphores(1));
        self.exchanges.held.entry(series).or_default().insert(receivers, semaphore);
        semaphore
    }

    fn open(&mut self, nest: &Nest, exchange: &Exchange, transfers: &[Transfer]) -> Vec<Action> {
        let mut actions = Vec::new();
        if !self.exchanges.open.contains_key(&exchange.id) {
            let (arrival, receivers) = (self.semaphore(), receivers(exchange));
            let ready = (exchange.is_mutual && receivers.len() > 1).then(|| self.ready_semaphore(exchange, receivers));
            self.exchanges.open.insert(exchange.id, Open { arrival, ready, arrivals: Vec::new() });
            actions.push(Action::Reserve { arrival, buffers: nest.writes().map(|it| self.buffer(it)).collect() });
        }
        for transfer in to_others(transfers) {
            let of_all = self.exchanges.open[&exchange.id].ready;
            let semaphore = of_all.unwrap_or_else(|| self.ready_semaphore(exchange, vec![transfer.to.clone()]));
            let (core, count) = (self.core(&transfer.from, &transfer.receives), self.amount(&transfer.receives));
            actions.push(Action::Notify { semaphore, core, count });
        }
        actions
    }

    /// Where all the receivers share a semaphore, the first send waits for them all.
    fn await_receivers(&mut self, exchange: &Exchange, range: Range<usize>) -> Vec<Action> {
        let mut counts = Vec::new();
        match self.exchanges.open[&exchange.id].ready {
            Some(ready) if range.start == 0 => {
                counts.push((ready, total(to_others(&exchange.transfers).map(|transfer| transfer.sends.clone()))));
            }
            Some(_) => {}
            None => {
                for transfer in to_others(&exchange.transfers[range]) {
                    counts.push((self.ready_semaphore(exchange, vec![transfer.to.clone()]), transfer.sends.clone()));
                }
            }
        }
        let wait = |(ready, count)| awaiting(ready, self.amount(&count), "a receiver to be ready");
        counts.into_iter().map(wait).collect()
    }

    /// The actions of each statement, for a range of the exchange's transfers.
    fn send(&mut self, nest: &Nest, exchange: &Exchange, range: Range<usize>) -> Vec<Vec<Action>> {
        let mut actions = self.await_receivers(exchange, range.clone());
        let arrival = self.exchanges.open[&exchange.id].arrival;
        let mut dmas = Vec::new();
        for transfer in &exchange.transfers[range] {
            dmas.extend(self.boxes(nest, transfer).into_iter().map(|dma| (dma, transfer)));
        }
        let mut lists = Vec::new();
        for some in dmas.chunks(SENDS_PER_STATEMENT) {
            actions.extend(self.make_room(some.len()));
            let sent = self.semaphore();
            self.exchanges.sending.push_back((exchange.id, sent, some.len()));
            for (([source, destination], dimensions), Transfer { to, sends, receives, .. }) in some.iter().cloned() {
                let dma = Dma { source, destination, dimensions, semaphore: sent.at(0) };
                actions.push(Action::Send { dma, core: self.core(to, sends), arrival });
                let arrivals = if sends == receives { 1.into() } else { receives.clone() + 1 - sends.clone() };
                self.exchanges.open.entry(exchange.id).and_modify(|open| open.arrivals.push(arrivals));
            }
            lists.push(std::mem::take(&mut actions));
        }
        lists
    }

    /// Waits for the oldest sends, until so many more can be in flight.
    fn make_room(&mut self, dmas: usize) -> Vec<Action> {
        let (sending, mut waits) = (&mut self.exchanges.sending, Vec::new());
        while sending.iter().map(|&(_, _, dmas)| dmas).sum::<usize>() + dmas > self.sends_in_flight
            && let Some((_, sent, count)) = sending.pop_front()
        {
            waits.push(awaiting(sent, count.into(), "earlier sends to leave"));
        }
        waits
    }

    /// The ends and the dimensions of one DMA, or of one for each step along the shortest if a descriptor has no room for all.
    fn boxes(&mut self, nest: &Nest, transfer: &Transfer) -> Vec<([Address; 2], Vec<Dimension>)> {
        let ends = nest.ends_of(transfer);
        let words = transfer.words(ends.map(|end| &self.fused.buffers[end])).expect("the nests have been verified");
        let firsts = [0, 1].map(|end| {
            let first: Expr = words.firsts[end].iter().map(|(position, stride)| self.amount(position) * *stride).sum();
            self.buffer(ends[end]).at(first)
        });
        let (mut described, mut unrolled) = (words.dimensions, Vec::new());
        while described.len() > DIMENSIONS {
            let lengths = described.iter().map(|(count, _)| count.constant().unwrap_or(i64::MAX));
            let (count, strides) = described.remove(lengths.position_min().unwrap_or(0));
            unrolled.push((0..count.constant().unwrap_or(0)).map(move |step| strides.map(|it| step * it as i64)));
        }
        let mut dimension = |(count, [from, to]): &(Amount, [usize; 2])| Dimension {
            count: self.amount(count),
            source_stride: *from as i64,
            destination_stride: *to as i64,
        };
        let mut dimensions = described.iter().map(&mut dimension).collect_vec();
        dimensions.resize(dimensions.len().max(1), Dimension::contiguous(1));
        dimensions[0].count = dimensions[0].count.clone() * self.amount(&transfer.sends);
        let dma = |steps: Vec<[i64; 2]>| {
            let moved = |end: usize| firsts[end].plus(steps.iter().map(|step| step[end]).sum::<i64>());
            ([moved(0), moved(1)], dimensions.clone())
        };
        unrolled.into_iter().multi_cartesian_product().map(dma).collect()
    }

    fn close(&mut self, exchange: &Exchange) -> Vec<Action> {
        let Open { arrival, arrivals, .. } = self.exchanges.open.remove(&exchange.id).expect("it has been opened");
        if exchange.closes_its_series(&Stage::Close) {
            for (receivers, ready) in self.exchanges.held.remove(exchange.series.start()).unwrap_or_default() {
                self.exchanges.spare.entry(receivers).or_default().push(ready);
            }
        }
        let (own, others) = self.exchanges.sending.drain(..).partition(|&(id, ..)| id == exchange.id);
        self.exchanges.sending = others;
        let sent = own.into_iter().map(|(_, sent, count)| awaiting(sent, count.into(), "its sends to leave"));
        let count = self.amount(&total(arrivals.into_iter()));
        sent.chain([awaiting(arrival, count, "what other devices send")]).collect()
    }
}
