//! The collectives that are under way, and when the cost model expects each of their rounds to arrive.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::agenda::Urgency;
use super::{Statements, as_stage};
use crate::communicator::SLICE_AXES;
use crate::fuse::Step;
use crate::nest::{ExchangeId, Load, Stage, Statement};

/// Each takes a sync flag.
const MOST_OPEN_EXCHANGES: usize = 32;
/// A round is expected to hold its links so many times as long as the model says. To look for it too early stalls the
/// core, whereas a little late, the next round still keeps the links busy.
const CAUTION: f64 = 1.05;

/// One collective's exchanges, with the work between them.
pub struct Series {
    pub urgency: Urgency,
    /// Those that are still to run.
    pub statements: VecDeque<Statement<Step>>,
    /// Of all its exchanges together.
    load: Load,
    /// The cycles that the exchanges which are not yet sent will take: on the links, and then on the way.
    unsent_cycles: f64,
    unsent_latency: f64,
    /// The most exchanges that it has open at once.
    width: usize,
}

impl Series {
    pub fn of(statements: &[Statement<Step>], urgency: Urgency) -> Series {
        let (load, unsent_cycles, unsent_latency, width, mut open) = Default::default();
        let mut series = Series { urgency, statements: VecDeque::new(), load, unsent_cycles, unsent_latency, width };
        for (exchange, stage) in statements.iter().filter_map(as_stage) {
            match stage {
                Stage::Open(some) => open += usize::from(some.start == 0),
                Stage::Send(_) => series.width = series.width.max(open),
                Stage::Close => {
                    open -= 1;
                    series.load = series.load.plus(&exchange.load);
                    series.unsent_cycles += exchange.load.longest();
                    series.unsent_latency += exchange.load.latency;
                }
            }
        }
        series
    }
}

#[derive(Default)]
pub struct Network {
    /// The most urgent first.
    pub under_way: Vec<Series>,
    links_free_at: [[f64; 2]; SLICE_AXES],
    arrivals: FxHashMap<ExchangeId, f64>,
}

impl Network {
    pub fn admits(&self, series: &Series) -> bool {
        let open: usize = self.under_way.iter().map(|other| other.width).sum();
        open + series.width <= MOST_OPEN_EXCHANGES && !self.holds_back(series)
    }

    pub fn begin(&mut self, series: Series, statements: Statements) {
        let position = self.under_way.partition_point(|other| other.urgency < series.urgency);
        self.under_way.insert(position, Series { statements: statements.into(), ..series });
    }

    /// A series leaves the links to more urgent ones, unless its own latency will outlast those, or it hardly needs the
    /// links.
    fn holds_back(&self, series: &Series) -> bool {
        let more_urgent = self.under_way.iter().take_while(|other| other.urgency < series.urgency);
        let rivals = more_urgent.filter(|other| other.load.shares_a_link_with(&series.load));
        let backlog: f64 = rivals.map(|other| other.unsent_cycles).sum();
        backlog.min(series.unsent_cycles) > series.unsent_latency
    }

    /// From when a series' next statement would not have to wait, unless it is held back.
    ///
    /// A transfer stands in the queues of local DMAs at both its ends, for `queueing` at each.
    pub fn due(&self, series: &Series, queueing: f64) -> Option<f64> {
        match as_stage(series.statements.front()?) {
            Some((exchange, Stage::Close)) => Some(self.arrivals[&exchange.id] + 2.0 * queueing),
            Some((_, Stage::Send(some))) if some.start == 0 && self.holds_back(series) => None,
            Some((_, Stage::Open(_) | Stage::Send(_))) | None => Some(0.0),
        }
    }

    /// The next statement of the series at a position, which is to run now.
    pub fn advance(&mut self, position: usize, now: f64) -> Statement<Step> {
        let series = &mut self.under_way[position];
        let statement = series.statements.pop_front().expect("a series that has ended is no longer under way");
        if let Some((exchange, Stage::Send(some))) = as_stage(&statement)
            && some.start == 0
        {
            let mut has_left = now;
            let links = self.links_free_at.as_flattened_mut().iter_mut().zip(exchange.load.link_cycles.as_flattened());
            for (free_at, cycles) in links.filter(|(_, cycles)| **cycles > 0.0) {
                *free_at = free_at.max(now) + CAUTION * cycles;
                has_left = has_left.max(*free_at);
            }
            self.arrivals.insert(exchange.id, has_left + exchange.load.latency);
            series.unsent_cycles -= exchange.load.longest();
            series.unsent_latency -= exchange.load.latency;
        }
        statement
    }
}
