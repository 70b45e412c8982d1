//! Which contractions are cut into bands, and into which.
//!
//! A *sink* is a contraction over a triangle of zeros. The sinks of one mask that do not depend on each other, as a
//! gradient's three do not, form a *batch*: they are made band by band together, so that a band's scores are used up at once.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tpuc_isa::{LANES, Target};

use super::regions::Span;
use crate::cost;
use crate::graph::formula::Prim;
use crate::graph::{Op, Value};
use crate::rewrite::triangles::{Analysis, Triangle};

/// Of those that differ in size. Each is a kernel, which should have at least so many scores to pay for its launch.
const MOST_BANDS: usize = 8;
const SCORES_IN_A_BAND: usize = 1 << 20;
/// Bands are made higher to hide the keys' trip from HBM, while that leaves so many.
const FEWEST_BANDS: usize = 4;
/// Fewer rows would not hide the loading of the MXU's weights. Under a window, a band has no more: it also computes two triangles
/// as wide as it is high.
const LEAST_ROWS: usize = 256;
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
}

pub struct Batch {
    pub sinks: Vec<Sink>,
    /// The rows of a band, and how many like it follow one another.
    pub bands: Vec<(Span, usize)>,
}

impl Analysis<'_> {
    pub(super) fn batches(&self, target: &Target) -> Vec<Batch> {
        let (graph, mut batches) = (self.graph, Vec::<Batch>::new());
        let sole_users = self.sole_users();
        let mut last_mask = None;
        for (sums, node) in &graph.nodes {
            let Some((side, triangle)) = self.contracted(node) else { continue };
            let Some(mask) = self.masks[node.inputs[side]].filter(|mask| !self.escaped.contains(mask)) else {
                continue;
            };
            let sink = self.sink(sums, triangle, &sole_users);
            let bands = self.bands_of(&sink, target);
            if bands.is_empty() {
                continue;
            }
            match batches.last_mut() {
                Some(batch) if last_mask == Some(mask) && batch.bands == bands && !self.depends_on(sums, batch) => {
                    batch.sinks.push(sink);
                }
                Some(_) | None => batches.push(Batch { sinks: vec![sink], bands }),
            }
            last_mask = Some(mask);
        }
        batches
    }

    /// There are none where that would skip nothing.
    fn bands_of(&self, sink: &Sink, target: &Target) -> Vec<(Span, usize)> {
        let node = &self.graph[sink.sums];
        let (Op::Contract { depth, .. }, Some((side, _))) = (&node.op, self.contracted(node)) else {
            unreachable!("a sink is a contraction over a triangle")
        };
        let (sizes, triangle) = ([&node.dims[..], depth].concat(), sink.triangle);
        let shape = [sizes[triangle.row], sizes[triangle.column]];
        let count = (self.graph[node.inputs[side]].elements() / SCORES_IN_A_BAND).clamp(1, MOST_BANDS);
        let height = shape[0].div_ceil(count).next_multiple_of(LANES);
        let hiding_the_keys = cost::rows_that_hide_their_weights(target).min(shape[0] / FEWEST_BANDS) / LANES * LANES;
        let bands = bands(triangle, shape, height.max(LEAST_ROWS).max(hiding_the_keys));
        let skips = bands.iter().any(|(rows, _)| rows.visible(triangle, shape[1]).length < shape[1]);
        if skips { bands } else { Vec::new() }
    }

    fn sole_users(&self) -> FxHashMap<Value, Value> {
        let counts: SecondaryMap<Value, usize> = self.graph.use_counts();
        let uses = self.graph.nodes.iter().flat_map(|(user, node)| node.inputs.iter().map(move |&input| (input, user)));
        uses.filter(|&(input, _)| counts[input] == 1).collect()
    }

    fn sink(&self, sums: Value, triangle: Triangle, sole_users: &FxHashMap<Value, Value>) -> Sink {
        let row = Some(triangle.row).filter(|&row| row < self.graph[sums].dims.len());
        let mut sink = Sink { sums, triangle, last: sums, row };
        while let (Some(row), Some(&user)) = (sink.row, sole_users.get(&sink.last)) {
            let (node, operand) = (&self.graph[user], &self.graph[sink.last]);
            if let Op::View(map) = &node.op
                && let Some(axes) = map.as_whole(&operand.dims, &node.dims).filter(|axes| axes.len() == node.dims.len())
            {
                sink.row = Some(axes[row].index());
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
