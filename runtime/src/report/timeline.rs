//! When each unit was busy and when the core stalled, in a bounded size however long the run.
//!
//! A track that is full merges its short neighbours. Merging keeps every sum exact, and a span that is longer than the
//! track's resolution is never merged, so what a user would look for in a long run stays as it happened. After the
//! first four million cycles, one turn of an inner loop is never more than one span.

use std::ops::Range;

use serde::Serialize;

/// The most spans in a track. There is more room for steps, so that each kernel of a large model keeps its own.
const MOST_SPANS: usize = 2048;
const MOST_STEP_SPANS: usize = 16384;
const MOST_WAIT_SPANS: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Timeline {
    pub tracks: Vec<Track>,
    /// One for each kind of WAIT. A span's `busy` is the cycles lost.
    pub waits: Vec<Track<Longest>>,
    /// Every WAIT that stalled, once for each step that ran it, in the order of steps and addresses.
    pub wait_sites: Vec<WaitSite>,
    /// For each of the report's steps, the inner loops of its kernel.
    pub stages: Vec<Vec<StageProfile>>,
    /// For each of the report's steps, the cycles of its first run, which merging may have hidden.
    pub first_runs: Vec<Option<Range<u64>>>,
    /// For each of the report's steps, its parts by Python line. Only a Pallas kernel's steps have any.
    pub lines: Vec<Vec<LineProfile>>,
    /// On a slice, for its first few chips: the steps of each core, and the links that leave them.
    pub cores: Vec<Track>,
    pub links: Vec<Track>,
}

/// An inner loop, or all the code around a step's loops, with the line that stands for most of its work.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LineProfile {
    pub python: Option<String>,
    pub profile: super::Profile,
}

/// All the runs of one inner loop in one step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StageProfile {
    /// Code addresses.
    pub start: u32,
    pub end: u32,
    /// How often control entered it.
    pub entries: u64,
    pub cycles: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TrackKind {
    Steps,
    Mxu,
    Vector,
    Xlu,
    Dma,
    Wait,
    Link,
}

/// The activity of one unit, in order of time and without overlaps.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Track<D = ()> {
    pub name: String,
    pub kind: TrackKind,
    pub spans: Vec<Span<D>>,
    /// Neighbours that together take no more than this many cycles have been merged. It doubles when a track is full.
    pub resolution: u64,
}

/// The cycles `start..end`, of which the unit was busy for `busy`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span<D = ()> {
    pub start: u64,
    pub end: u64,
    pub busy: u64,
    /// An index into the report's steps. Where spans were merged, that of the busier.
    pub step: usize,
    /// How many spans it was merged from.
    pub count: u64,
    pub detail: D,
}

/// What a span knows beyond its cycles.
pub trait Detail {
    /// Takes in that of a later span.
    fn merge(&mut self, later: &Self);
}

impl Detail for () {
    fn merge(&mut self, (): &()) {}
}

/// The longest of some stalls, and the first of equals.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Longest<C = Cause>(pub Stall<C>);

impl<C: Clone> Detail for Longest<C> {
    fn merge(&mut self, later: &Self) {
        if later.0.cycles > self.0.cycles {
            self.clone_from(later);
        }
    }
}

/// The cycles that one WAIT lost, once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stall<C = Cause> {
    pub start: u64,
    pub cycles: u64,
    /// An index into the report's steps.
    pub step: usize,
    /// The code address of its bundle.
    pub address: u32,
    pub cause: C,
}

/// What a stall waited for, in words: `a DMA of 512 B of parameter x (f32[128]), HBM to VMEM` and so on.
pub type Cause = String;

/// All the stalls of one WAIT in one step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WaitSite<C = Cause> {
    pub count: u64,
    pub cycles: u64,
    pub longest: Stall<C>,
}

impl<D: Detail> Span<D> {
    /// Takes in the span that follows, if the two are short enough.
    #[inline]
    fn absorb(&mut self, next: &Self, resolution: u64) -> bool {
        let fits = next.end - self.start <= resolution;
        if fits {
            if next.busy > self.busy {
                self.step = next.step;
            }
            self.end = next.end;
            self.busy += next.busy;
            self.count += next.count;
            self.detail.merge(&next.detail);
        }
        fits
    }
}

impl Track {
    #[inline]
    pub(crate) fn add(&mut self, cycles: Range<u64>, busy: u64, step: usize) {
        if busy == 0 {
            return;
        }
        // A push at the end of a run of bundles keeps its unit busy into the next.
        let start = self.spans.last().map_or(cycles.start, |last| last.end.max(cycles.start));
        self.add_span(Span { start, end: cycles.end.max(start + busy), busy, step, count: 1, detail: () });
    }
}

impl<D: Detail> Track<D> {
    pub(crate) fn new(name: impl Into<String>, kind: TrackKind) -> Self {
        Self { name: name.into(), kind, spans: Vec::new(), resolution: 0 }
    }

    #[inline]
    pub(super) fn add_span(&mut self, span: Span<D>) {
        if !self.spans.last_mut().is_some_and(|last| last.absorb(&span, self.resolution)) {
            self.push(span);
        }
    }

    fn push(&mut self, span: Span<D>) {
        let most_spans = match self.kind {
            TrackKind::Steps => MOST_STEP_SPANS,
            TrackKind::Wait => MOST_WAIT_SPANS,
            TrackKind::Mxu | TrackKind::Vector | TrackKind::Xlu | TrackKind::Dma | TrackKind::Link => MOST_SPANS,
        };
        self.spans.push(span);
        while self.spans.len() > most_spans {
            self.resolution = (2 * self.resolution).max(2);
            self.spans.dedup_by(|next, span| span.absorb(next, self.resolution));
        }
    }

    pub(super) fn map_details<E>(self, change: impl Fn(D) -> E) -> Track<E> {
        let changed = |Span { start, end, busy, step, count, detail }| Span {
            start,
            end,
            busy,
            step,
            count,
            detail: change(detail),
        };
        let Track { name, kind, spans, resolution } = self;
        Track { name, kind, spans: spans.into_iter().map(changed).collect(), resolution }
    }
}
