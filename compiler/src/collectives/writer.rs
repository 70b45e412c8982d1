//! Builds the statements of one collective, and runs its exchanges as a software pipeline.

use std::sync::Arc;

use cranelift_entity::EntityRef;
use indexmap::IndexSet;
use itertools::Itertools;
use tpuc_tensor::ElementType;

use super::Expander;
use crate::graph::SourceId;
use crate::graph::map::Dims;
use crate::nest::{
    Amount, Buffer, BufferId, Buffers, Corner, Exchange, ExchangeId, Home, Layout, Load, Nest, Remote, Stage,
    Statement, Transfer,
};

/// The most transfers that one step opens, or scalars that it sets, so that its code fits a page of the driver.
const OPENED_AT_ONCE: usize = 16;
/// The most transfers that one step sends. Their DMAs must also fit the share that is kept for exchanges.
const SENT_AT_ONCE: usize = 4;

/// An exchange, with the work that belongs on either side of it.
#[derive(Default)]
pub struct Round {
    /// The scalars that `before` and `after` need.
    pub scalars: Vec<(BufferId, Amount)>,
    pub before: Vec<Nest>,
    pub transfers: Vec<Transfer>,
    pub after: Vec<Nest>,
    pub is_mutual: bool,
    pub load: Load,
    sources: IndexSet<BufferId>,
    destinations: IndexSet<BufferId>,
}

impl Round {
    pub fn source(&mut self, buffer: BufferId, position: Vec<Amount>) -> Corner {
        Corner { buffer: self.sources.insert_full(buffer).0, position }
    }

    pub fn buffer_at(&self, source: &Corner) -> BufferId {
        self.sources[source.buffer]
    }

    pub fn destination(&mut self, buffer: BufferId, position: Vec<Amount>) -> Corner {
        Corner { buffer: self.destinations.insert_full(buffer).0, position }
    }
}

pub struct Writer<'a, 'e> {
    pub expander: &'a mut Expander<'e>,
    pub buffers: &'a mut Buffers,
    pub source: SourceId,
    statements: Vec<Statement<Nest>>,
}

impl<'a, 'e> Writer<'a, 'e> {
    pub fn new(expander: &'a mut Expander<'e>, buffers: &'a mut Buffers, source: SourceId) -> Self {
        Writer { expander, buffers, source, statements: Vec::new() }
    }

    pub fn finish(self) -> Vec<Statement<Nest>> {
        self.statements
    }

    pub fn temporary(&mut self, ty: ElementType, dims: Dims) -> BufferId {
        let (home, layout, source) = (Home::Temporary, Layout::default(), self.source);
        self.buffers.push(Buffer { ty, dims, home, layout, index_limit: None, starts_undefined: false, source })
    }

    pub fn scalar(&mut self, ty: ElementType) -> BufferId {
        let scalar = self.temporary(ty, Dims::new());
        self.buffers[scalar].home = Home::Scalar;
        scalar
    }

    pub fn copy(&mut self, from: BufferId, to: BufferId) {
        self.statements.push(Statement::Step(Nest::copy(from, to, self.buffers, self.source)));
    }

    pub fn set(&mut self, scalars: Vec<(BufferId, Amount)>) {
        for some in scalars.chunks(OPENED_AT_ONCE) {
            let (results, amounts): (Vec<_>, Vec<_>) = some.iter().cloned().unzip();
            self.remote(Remote::Set(amounts), &[], &results);
        }
    }

    /// Runs `body` so many times. It is given the number of the trip.
    pub fn repeat(&mut self, trips: usize, body: impl FnOnce(&mut Self, Amount)) {
        if trips == 1 {
            return body(self, 0.into());
        }
        let (counter, condition) = (self.scalar(ElementType::S32), self.scalar(ElementType::Pred));
        let trip = Amount::Scalar(counter);
        self.set(vec![(counter, 0.into())]);
        let before = std::mem::take(&mut self.statements);
        self.set(vec![(condition, trip.clone().less_than(trips))]);
        let head = std::mem::take(&mut self.statements);
        body(self, trip.clone());
        self.set(vec![(counter, trip + 1)]);
        let body = std::mem::replace(&mut self.statements, before);
        self.statements.push(Statement::While { head, condition, body });
    }

    /// Runs some rounds, of which each needs the one `lag` places before it. So many are in flight at once, which keeps the
    /// links busy through one's latency and arithmetic. Each is opened as many turns before it is sent.
    pub fn run(&mut self, mut rounds: Vec<Round>, lag: usize) {
        let exchanges = self.exchanges(&mut rounds);
        let round = |turn: usize| rounds.get(turn).zip(exchanges.get(turn));
        (0..lag).for_each(|turn| self.prepare(round(turn)));
        for turn in 0..rounds.len() + lag {
            if let Some((round, exchange)) = turn.checked_sub(lag).and_then(round) {
                self.stage(round, exchange, Stage::Close);
                self.statements.extend(round.after.iter().cloned().map(Statement::Step));
            }
            let Some((current, exchange)) = round(turn) else { continue };
            self.statements.extend(current.before.iter().cloned().map(Statement::Step));
            for first in (0..exchange.transfers.len()).step_by(SENT_AT_ONCE) {
                self.stage(current, exchange, Stage::Send(first..exchange.transfers.len().min(first + SENT_AT_ONCE)));
            }
            self.prepare(round(turn + lag));
        }
    }

    fn exchanges(&mut self, rounds: &mut [Round]) -> Vec<Arc<Exchange>> {
        let first = self.expander.next_exchange.index();
        self.expander.next_exchange = ExchangeId::new(first + rounds.len());
        let series = ExchangeId::new(first)..=ExchangeId::new(first + rounds.len() - 1);
        let exchange = |(round, number): (&mut Round, usize)| {
            let (id, transfers) = (ExchangeId::new(number), std::mem::take(&mut round.transfers));
            Arc::new(Exchange { id, transfers, is_mutual: round.is_mutual, series: series.clone(), load: round.load })
        };
        rounds.iter_mut().zip(first..).map(exchange).collect()
    }

    /// Opens a round's exchange and sets its scalars, if there is such a round.
    fn prepare(&mut self, round: Option<(&Round, &Arc<Exchange>)>) {
        let Some((round, exchange)) = round else { return };
        for first in (0..exchange.transfers.len()).step_by(OPENED_AT_ONCE) {
            self.stage(round, exchange, Stage::Open(first..exchange.transfers.len().min(first + OPENED_AT_ONCE)));
        }
        self.set(round.scalars.clone());
    }

    fn stage(&mut self, round: &Round, exchange: &Arc<Exchange>, stage: Stage) {
        let sources = if let Stage::Open(_) = stage { Vec::new() } else { round.sources.iter().copied().collect() };
        self.remote(
            Remote::Exchange(exchange.clone(), stage),
            &sources,
            &round.destinations.iter().copied().collect_vec(),
        );
    }

    pub fn remote(&mut self, remote: Remote, sources: &[BufferId], destinations: &[BufferId]) {
        let scalars = remote.amounts().into_iter().flat_map(Amount::scalars).unique().collect_vec();
        let nest = Nest::remote(remote, &[sources, &scalars].concat(), destinations, self.source);
        self.statements.push(Statement::Step(nest));
    }
}
