//! Which contractions are cut into bands, and into which.
//!
//! A *sink* is a contraction over a triangle of zeros. The sinks of one mask that do not depend on each other, as a
//! gradient's three do not, form a *batch*: they are made band by band together, so that a band's scores are used up at
//! once.

use std::cell::LazyCell;

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tpuc_isa::{LANES, Target};

use super::padding;
use super::regions::Span;
use crate::cost;
use crate::graph::formula::Prim;
use crate::graph::scopes::Scopes;
use crate::graph::{Op, Value};
use crate::rewrite::triangles::{Analysis, Triangle};

/// The most bands of a triangle. They differ in size, so each is a kernel of its own.
const MOST_BANDS: usize = 8;
/// A band should have at least so many scores, to pay for its launch.
const SCORES_IN_A_BAND: usize = 1 << 20;
/// Bands are made higher so that their work hides the keys' trip from HBM, but only while that leaves so many bands.
const FEWEST_BANDS: usize = 4;
/// A band with fewer rows would not hide the loading of the MXU's weights. Under a window, like bands have just so
/// many, since each also computes two hidden triangles as wide as it is high.
const LEAST_ROWS: usize = 256;
/// Up to this length, a gradient reads the scores of its forward pass, which is quicker than making them again.
pub const MOST_KEPT_COLUMNS: usize = 512;
/// There must be so many bands that are alike to make them together.
const LEAST_LIKE_BANDS: usize = 3;

pub struct Sink {
    pub sums: Value,
    /// In the contraction's axes.
    pub triangle: Triangle,
    /// Conversions and transposes of the sums go into the bands too, so that they leave in their final form. This is
    /// the last of them, or else the sums.
    pub last: Value,
    /// The dimension of that which the rows are, unless they are summed.
    pub row: Option<usize>,
    /// The same for the triangle's batch axis.
    pub batch: Option<usize>,
}

pub struct Batch {
    pub sinks: Vec<Sink>,
    /// The rows of a band, and how many like it follow one another.
    pub bands: Vec<(Span, usize)>,
    /// How many scores there are, and how many in a row.
    pub scores: usize,
    pub columns: usize,
    /// The masked scores, if it pays to skip their padding.
    pub padding: Option<Value>,
    /// The last sink of the same mask that comes before it and is left whole: a gradient's forward pass.
    pub whole_sink: Option<Value>,
    mask: Value,
}

impl Batch {
    pub fn is_gradient(&self) -> bool {
        self.sinks.iter().any(|sink| sink.row.is_none())
    }

    /// Even with nothing to skip, a gradient makes its scores again where they would not stay in VMEM.
    fn is_worth_making(&self, resident_words: usize) -> bool {
        let skips =
            |(rows, _): &(Span, usize)| rows.visible(self.sinks[0].triangle, self.columns).length < self.columns;
        let is_large = self.scores > resident_words && self.columns > MOST_KEPT_COLUMNS;
        self.bands.iter().any(skips) || self.padding.is_some() || self.is_gradient() && is_large
    }
}

impl Analysis<'_> {
    pub(super) fn batches(&self, target: &Target, resident_words: usize) -> Vec<Batch> {
        let (graph, mut batches) = (self.graph, Vec::<Batch>::new());
        let sole_users = self.sole_users();
        let scopes = LazyCell::new(|| Scopes::of(graph));
        // One branch or loop may give all the results of a batch, so its sinks must run in the same scope.
        let can_join = |sums: Value, batch: &Batch| {
            scopes.home(sums) == scopes.home(batch.sinks[0].sums) && !self.depends_on(sums, batch)
        };
        for (sums, node) in &graph.nodes {
            let Some((side, triangle)) = self.contracted(node) else { continue };
            let Some(mask) = self.masks[node.inputs[side]].filter(|mask| !self.escaped.contains(mask)) else {
                continue;
            };
            let sink = self.sink(sums, triangle, &sole_users);
            let (scores, [rows, columns]) = (graph[node.inputs[side]].elements(), self.shape_of(&sink));
            let bands = bands_of(triangle, [rows, columns], scores, target);
            let padding = triangle.padding.filter(|_| padding::pays_to_skip(scores, columns, target));
            match batches.last_mut() {
                Some(batch) if batch.mask == mask && batch.bands == bands && can_join(sums, batch) => {
                    batch.sinks.push(sink);
                }
                Some(_) | None => {
                    batches.push(Batch { sinks: vec![sink], bands, scores, columns, padding, whole_sink: None, mask })
                }
            }
        }
        let mut whole_sinks = FxHashMap::default();
        batches.retain_mut(|batch| {
            batch.whole_sink = whole_sinks.get(&batch.mask).copied();
            let is_made = batch.is_worth_making(resident_words);
            whole_sinks.extend(batch.sinks.last().filter(|_| !is_made).map(|sink| (batch.mask, sink.sums)));
            is_made
        });
        batches
    }

    /// The rows and the columns of its scores.
    fn shape_of(&self, sink: &Sink) -> [usize; 2] {
        let node = &self.graph[sink.sums];
        let Op::Contract { depth, .. } = &node.op else { unreachable!("a sink is a contraction") };
        let sizes = [&node.dims[..], depth].concat();
        [sizes[sink.triangle.row], sizes[sink.triangle.column]]
    }

    /// For each value that is used once, its user.
    fn sole_users(&self) -> FxHashMap<Value, Value> {
        let counts: SecondaryMap<Value, usize> = self.graph.use_counts();
        let uses = self.graph.nodes.iter().flat_map(|(user, node)| node.inputs.iter().map(move |&input| (input, user)));
        uses.filter(|&(input, _)| counts[input] == 1).collect()
    }

    fn sink(&self, sums: Value, triangle: Triangle, sole_users: &FxHashMap<Value, Value>) -> Sink {
        let row = Some(triangle.row).filter(|&row| row < self.graph[sums].dims.len());
        let batch = triangle.batch.filter(|&batch| batch < self.graph[sums].dims.len());
        let mut sink = Sink { sums, triangle, last: sums, row, batch };
        while let (Some(row), Some(&user)) = (sink.row, sole_users.get(&sink.last)) {
            let (node, operand) = (&self.graph[user], &self.graph[sink.last]);
            if let Op::View(map) = &node.op
                && let Some(axes) = map.as_whole(&operand.dims, &node.dims).filter(|axes| axes.len() == node.dims.len())
            {
                (sink.row, sink.batch) = (Some(axes[row].index()), sink.batch.map(|batch| axes[batch].index()));
            } else if node.op != Op::Elementwise(Prim::Convert) {
                break;
            }
            sink.last = user;
        }
        sink
    }

    fn depends_on(&self, value: Value, batch: &Batch) -> bool {
        let first = batch.sinks[0].sums;
        let (mut seen, mut pending) = (FxHashSet::default(), vec![value]);
        while let Some(value) = pending.pop() {
            if value >= first && seen.insert(value) {
                pending.extend(&self.graph[value].inputs);
            }
        }
        batch.sinks.iter().any(|sink| seen.contains(&sink.sums))
    }
}

/// The bands for scores of a shape, as [`Batch::bands`] has them. There is just one where more would skip nothing.
fn bands_of(
    triangle: Triangle,
    shape @ [rows, columns]: [usize; 2],
    scores: usize,
    target: &Target,
) -> Vec<(Span, usize)> {
    let height = rows.div_ceil((scores / SCORES_IN_A_BAND).clamp(1, MOST_BANDS)).next_multiple_of(LANES);
    let hiding_the_keys = cost::rows_that_hide_their_weights(target).min(rows / FEWEST_BANDS) / LANES * LANES;
    let bands = bands(triangle, shape, height.max(LEAST_ROWS).max(hiding_the_keys));
    let skips = bands.iter().any(|(rows, _)| rows.visible(triangle, columns).length < columns);
    if skips { bands } else { vec![(Span::new(0, rows), 1)] }
}

/// Bands that are clear of both edges of a window are alike, and are made together. The others have this `height`.
fn bands(triangle: Triangle, [rows, columns]: [usize; 2], height: usize) -> Vec<(Span, usize)> {
    let unlike = |from: usize, to: usize| {
        // No dimension may be 1, so a single row at the end joins the band before it.
        let band = move |start: usize| Span::new(start, if start + height + 1 < to { height } else { to - start });
        (from..to.saturating_sub(1)).step_by(height).map(move |start| (band(start), 1))
    };

    let step = LEAST_ROWS;
    let is_clear_of_the_edges = |&start: &usize| {
        let end = (start + step + triangle.most as usize).next_multiple_of(LANES);
        start as i64 + triangle.least >= 0 && end <= columns && start + step != rows - 1
    };
    let starts = (0..rows / step).map(|band| band * step).filter(is_clear_of_the_edges).collect_vec();
    match starts[..] {
        [first, .., last] if starts.len() >= LEAST_LIKE_BANDS && !triangle.may_count && height < rows => {
            let alike = (Span { start: first, length: step, step }, starts.len());
            unlike(0, first).chain([alike]).chain(unlike(last + step, rows)).collect_vec()
        }
        _ => unlike(0, rows).collect_vec(),
    }
}
