//! Deals the guests' iterations out to the host's, so that whatever is read has been written some iterations before.
//!
//! A loop's iterations go through its blocks in lexicographic order. So an iteration of a reader has all that it needs once
//! the writer has been at the far corner of what it reads.

use std::ops::Range;

use itertools::{Itertools, iproduct};

use super::candidate::{may_overlap, reads, writes};
use super::load::SlotLoad;
use crate::cost::OpCounts;
use crate::graph::map::Dims;
use crate::plan::{Block, BlockId, KernelLoop, Work};
use crate::vector::compute::Loop;
use crate::vector::frame::Frame;

/// Guests make a turn at most so many times as long, since the code grows with that.
const MOST_STRETCH: f64 = 2.5;
/// The cycles by which a load may come ahead of its pace, and a store behind it, beside the latencies that are known.
const MARGIN_CYCLES: f64 = 48.0;

/// The iterations of a loop that the jam runs. A *turn* is an iteration of the jammed loop.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    /// The first of them, and the turn that runs it.
    pub first: usize,
    pub start: usize,
    /// They go in so many batches of `rate` iterations, one in each `period` of turns.
    pub batches: usize,
    pub rate: usize,
    pub period: usize,
}

impl Share {
    pub fn iterations(&self) -> usize {
        self.rate * self.batches
    }

    /// How many batches would have begun in so many turns, if there were no end to them.
    fn batches_in(&self, turns: usize) -> usize {
        turns.saturating_sub(self.start).div_ceil(self.period)
    }

    /// How many of the loop's iterations have begun in so many turns.
    fn after(&self, turns: usize) -> usize {
        self.first + self.rate * self.batches_in(turns).min(self.batches)
    }
}

/// The host or a guest.
pub struct Member {
    pub code: Loop,
    /// Of one iteration.
    pub load: SlotLoad,
    pub share: Share,
    /// It sets partial results back, so an iteration that is run again gives other results.
    pub consumes_its_input: bool,
    reads: Vec<BlockId>,
    writes: Vec<BlockId>,
    /// From an operation's pace to the store that follows from it.
    latency: f64,
}

/// A member reads what another has written at least so many turns before.
pub struct Lag {
    pub writer: usize,
    pub reader: usize,
    pub turns: usize,
}

impl Member {
    pub fn new(frame: &Frame, work: &KernelLoop, code: Loop) -> Member {
        let last = &frame.plan.passes[*work.passes().end()];
        let ops = OpCounts::of(frame.plan, last);
        // A transposition's paces allow for the XLU's latency.
        let unpaced = if last.works().is_empty() { OpCounts { xlu: 0.0, ..ops } } else { ops };
        Member {
            load: SlotLoad::of(&code.body, frame.target),
            code,
            share: Share::default(),
            consumes_its_input: last.works().iter().any(|work| matches!(work, Work::Finish { .. })),
            reads: reads(frame, work),
            writes: writes(frame, work),
            latency: unpaced.latency(frame.target),
        }
    }

    /// The cycles of a turn in which its last iteration's first load and last store come, at an initiation interval.
    fn span(&self, interval: f64) -> Range<f64> {
        let length = interval / self.share.rate.max(1) as f64;
        let times = self.code.body.ops.values().map(|op| f64::from(op.pace.share) * length + f64::from(op.pace.delay));
        let (first, last) = times.minmax().into_option().unwrap_or_default();
        first.min(0.0)..interval - length + last + self.latency
    }
}

/// Sets each member's share of so many turns, in each of which the host alone would take `host_interval`. Gives the lags.
pub fn deal_out(frame: &Frame, members: &mut [Member], host: usize, turns: usize, host_interval: f64) -> Vec<Lag> {
    let rate = members[host].code.trips() / turns;
    members[host].share = Share { first: 0, start: 0, batches: turns, rate, period: 1 };
    let (leaders, followers) = ((0..host).rev(), host + 1..members.len());

    let mut load = members[host].load * rate;
    for guest in leaders.clone().chain(followers.clone()) {
        let (own, trips) = (members[guest].load, members[guest].code.trips());
        let fits = |&rate: &usize| (load + own * rate).cycles(frame.target) <= MOST_STRETCH * host_interval;
        let rate = (1..=trips.div_ceil(turns)).rfind(fits).unwrap_or(0);
        members[guest].share = Share { rate, period: (turns / trips).max(1), ..Share::default() };
        load = load + own * rate;
    }
    let interval = load.cycles(frame.target).max(host_interval);

    let mut lags = Vec::new();
    for leader in leaders {
        let needs = (leader + 1..=host).filter_map(|reader| Need::of(frame, members, [leader, reader], interval));
        let needs = needs.collect_vec();
        members[leader].share = ahead_of(members, leader, &needs, turns);
        lags.extend(needs.into_iter().map(|need| need.lag));
    }
    for follower in followers {
        let needs = (0..follower).filter_map(|writer| Need::of(frame, members, [writer, follower], interval));
        let needs = needs.collect_vec();
        members[follower].share = behind(members, follower, &needs, turns);
        lags.extend(needs.into_iter().map(|need| need.lag));
    }
    lags
}

/// The share of a guest that feeds later members, with as short a head start as will do.
fn ahead_of(members: &[Member], leader: usize, needs: &[Need], turns: usize) -> Share {
    let (share, trips) = (members[leader].share, members[leader].code.trips());
    let done_in = |turns: usize| share.rate * share.batches_in(turns);
    let mut head_start = trips.saturating_sub(done_in(turns));
    for (need, turn) in iproduct!(needs, 1..=turns) {
        let needed = need.iterations[members[need.lag.reader].share.after(turn)];
        head_start = head_start.max(needed.saturating_sub(done_in(turn.saturating_sub(need.lag.turns))));
    }
    let batches = (trips - head_start).checked_div(share.rate).unwrap_or(0);
    Share { first: trips - share.rate * batches, batches, ..share }
}

/// The share of a guest that earlier members feed. It starts as soon as it can go on without a break.
fn behind(members: &[Member], follower: usize, needs: &[Need], turns: usize) -> Share {
    let most_batches = members[follower].code.trips().checked_div(members[follower].share.rate).unwrap_or(0);
    let from = |start: usize| {
        let share = Share { start, ..members[follower].share };
        Share { batches: share.batches_in(turns).min(most_batches), ..share }
    };
    let is_too_early = |share: Share| {
        iproduct!(needs, 1..=turns).any(|(need, turn)| {
            let written = members[need.lag.writer].share.after(turn.saturating_sub(need.lag.turns));
            need.iterations[share.after(turn)] > written
        })
    };
    from((0..turns).collect_vec().partition_point(|&start| is_too_early(from(start))))
}

/// What one member reads of what another writes.
struct Need {
    lag: Lag,
    /// For each count of the reader's first iterations, how many of the writer's they need.
    iterations: Vec<usize>,
}

impl Need {
    /// Gives nothing if the second reads nothing that the first writes.
    fn of(frame: &Frame, members: &[Member], [writer, reader]: [usize; 2], interval: f64) -> Option<Need> {
        let (from, to) = (&members[writer], &members[reader]);
        let pairs = iproduct!(from.writes.iter().copied(), to.reads.iter().copied());
        let pairs = pairs.filter(|&(written, read)| may_overlap(frame, written, read)).unique().collect_vec();
        if pairs.is_empty() {
            return None;
        }
        let mut iterations = vec![0];
        for iteration in 0..to.code.trips() {
            let reached = reached_by(frame, &to.code, iteration);
            let needed = pairs.iter().map(|&pair| iterations_to_write(frame, &from.code, pair, &reached));
            iterations.push(needed.fold(iterations[iteration], usize::max));
        }
        let cycles = from.span(interval).end - to.span(interval).start + MARGIN_CYCLES;
        Some(Need { lag: Lag { writer, reader, turns: (cycles / interval).ceil() as usize }, iterations })
    }
}

/// Along each axis, the end of what an iteration takes.
fn reached_by(frame: &Frame, code: &Loop, mut iteration: usize) -> Dims {
    let mut ends = frame.grid.extents.clone();
    for level in code.levels.iter().rev() {
        ends[level.axis] = ends[level.axis].min((iteration % level.trips + 1) * level.step);
        iteration /= level.trips;
    }
    ends
}

/// How many of a loop's iterations it takes to write all that is read of another block, up to some ends of the axes.
fn iterations_to_write(frame: &Frame, code: &Loop, (written, read): (BlockId, BlockId), ends: &[usize]) -> usize {
    if frame.plan.storage(written) != frame.plan.storage(read) {
        return code.trips();
    }
    let [written, read]: [&Block; 2] = [written, read].map(|block| &frame.plan.blocks[block]);
    let mut last = 0;
    for level in &code.levels {
        // The two lie in the same rows dimension for dimension.
        let mut dims = written.dims.iter().zip(&read.dims);
        let along = dims.find(|(dim, _)| dim.index.terms[..] == [(level.axis, 1)]);
        let element = along.map(|(dim, other)| (other.index.bounds(ends).1 - dim.index.offset).max(0) as usize);
        last = last * level.trips + element.map_or(usize::MAX, |element| element / level.step).min(level.trips - 1);
    }
    last + 1
}
