//! Follows what is known of the elements that a causal mask or a window hides: the triangles beyond two diagonals.
//!
//! The mask fills them with a huge negative number, that sinks further when the row's maximum is taken off, and the
//! exponential makes it zero. So the analysis holds for any spelling of attention.
//!
//! They sink only if the row has a larger element. Another mask or a bias can hide all that the causal one shows, and
//! a finite fill then gets its share of the weight. Where that cannot be ruled out, the triangle *may count*, and the
//! analysis goes on only while the hidden elements of each row are all equal, so that one can stand for them all.
//! `spoiling.rs` has the one exception.
//!
//! Two other kinds of attention are followed in the same way, with diagonals that lie beyond their scores. One has a
//! mask for padding, which hides the last columns, though only a run can tell how many. In the other nothing is known
//! to be hidden.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use tpuc_frontend::ir::{BinaryOp, UnaryOp};

use super::magnitudes::{Magnitude, is_fill, magnitudes, subtracted_maximum};
use super::masks::{Split, splits};
use super::softmaxes::{Hiding, KeyMask, Softmax, key_mask, softmaxes};
use super::spoiling::Spoilt;
use crate::graph::formula::Prim;
use crate::graph::map::{Affine, Map};
use crate::graph::{Graph, Node, Op, Value};

/// What the hidden elements hold, at each stage of a softmax.
#[derive(Clone, Copy, PartialEq)]
enum Hidden {
    /// The mask's huge negative number.
    Filled,
    /// That, less the row's maximum.
    Sunk,
    /// The exponential of that, or a multiple of it.
    Zero,
    /// There are no such elements.
    Nothing,
}

/// What a value holds wherever `column - row` is below `least` or above `most`.
#[derive(Clone, Copy)]
pub struct Triangle {
    hidden: Hidden,
    pub row: usize,
    pub column: usize,
    pub least: i64,
    pub most: i64,
    /// Something else may hide all the rest of a row.
    may_hide_rows: bool,
    /// In a row that is hidden whole, these elements weigh as much as the others.
    pub may_count: bool,
    /// Within each row, these elements are all equal.
    pub is_uniform: bool,
    /// The condition of the select that has filled it, if that alone can hide a row.
    hider: Option<Value>,
    /// The masked scores, if it is their padding that is hidden, and the axis along which its length differs.
    pub padding: Option<Value>,
    pub batch: Option<usize>,
}

impl Triangle {
    fn unbounded(hidden: Hidden, Softmax { row, column }: Softmax) -> Triangle {
        Triangle {
            hidden,
            row,
            column,
            least: -UNBOUNDED,
            most: UNBOUNDED,
            may_hide_rows: false,
            may_count: false,
            is_uniform: true,
            hider: None,
            padding: None,
            batch: None,
        }
    }

    /// In the axes, of these `sizes`, of something that reads its `array` through a map. That must read whole rows and
    /// columns: a slice can cut off all that a row shows, and the padding is measured in whole rows.
    fn through(self, array: &Node, map: &Map, sizes: &[usize]) -> Option<Triangle> {
        let axis = |dimension: usize| {
            let axis = map[dimension].as_axis()?.index();
            (sizes[axis] == array.dims[dimension]).then_some(axis)
        };
        let (row, column) = (axis(self.row)?, axis(self.column)?);
        Some(Triangle { row, column, batch: self.batch.and_then(axis), hider: None, ..self })
    }
}

/// Beyond any diagonal that an array has.
const UNBOUNDED: i64 = 1 << 40;

/// Of a select's two choices, operands 1 and 2, the one that is not at `side`.
fn other_choice(select: &Node, side: usize) -> Value {
    select.inputs[if side == 1 { 2 } else { 1 }]
}

fn is_finite(bits: u32) -> bool {
    f32::from_bits(bits).is_finite()
}

/// The triangles outside a split of an array, if they leave something of every row. Of a window, the columns are
/// the later dimension.
fn filled(split: &Split, dims: &[usize]) -> Option<Triangle> {
    let diagonal = |line: &Affine| match line.terms[..] {
        [(first, by), (second, against)] if by.abs() == 1 && by == -against => Some((first.index(), second.index())),
        _ => None,
    };
    let axes = split.lines.iter().find_map(diagonal)?;
    let lines = || split.lines.iter().filter(|line| diagonal(line) == Some(axes));
    let along = |(row, column): (usize, usize)| {
        let offsets = |factor: i64| lines().filter(move |line| line.factor(column) == factor).map(|line| line.offset);
        let (least, most) = (-offsets(1).min().unwrap_or(UNBOUNDED), offsets(-1).min().unwrap_or(UNBOUNDED));
        let leaves_something = most >= 0 && least <= most && dims[row] as i64 + least <= dims[column] as i64;
        let may_hide_rows = !split.is_exact() || lines().count() < split.lines.len();
        leaves_something.then_some(Triangle {
            least,
            most,
            may_hide_rows,
            ..Triangle::unbounded(Hidden::Filled, Softmax { row, column })
        })
    };
    let first_is_the_row = lines().count() > 1 || lines().all(|line| line.factor(axes.0) == 1);
    along(if first_is_the_row { axes } else { (axes.1, axes.0) })
}

pub struct Analysis<'a> {
    pub graph: &'a Graph,
    splits: SecondaryMap<Value, Option<Split>>,
    magnitudes: SecondaryMap<Value, Magnitude>,
    softmaxes: SecondaryMap<Value, Option<Softmax>>,
    spoilt: SecondaryMap<Value, Spoilt>,
    /// For each value that is a [`Triangle::padding`].
    pub key_masks: FxHashMap<Value, KeyMask>,
    pub triangles: SecondaryMap<Value, Option<Triangle>>,
    /// The masked scores that a value comes from, short of the contraction.
    pub masks: SecondaryMap<Value, Option<Value>>,
    /// The masked scores that are also wanted whole, so that bands would only add work.
    pub escaped: FxHashSet<Value>,
    /// The rows and columns of the values that lead up to a mask, as far back as the contraction that makes them.
    pub scores: SecondaryMap<Value, Option<[usize; 2]>>,
}

impl<'a> Analysis<'a> {
    /// A mask whose scores escape is left out of account, since its softmax may still be worth making in parts.
    pub fn of(graph: &'a Graph) -> Self {
        let first = Analysis::ignoring(graph, &FxHashSet::default());
        let has_hidden = |&mask: &Value| first.triangles[mask].is_some_and(|it| it.hidden != Hidden::Nothing);
        if first.escaped.iter().any(has_hidden) { Analysis::ignoring(graph, &first.escaped) } else { first }
    }

    fn ignoring(graph: &'a Graph, ignored: &FxHashSet<Value>) -> Self {
        let mut this = Analysis {
            graph,
            splits: splits(graph),
            magnitudes: magnitudes(graph),
            softmaxes: softmaxes(graph),
            spoilt: SecondaryMap::new(),
            key_masks: FxHashMap::default(),
            triangles: SecondaryMap::new(),
            masks: SecondaryMap::new(),
            escaped: FxHashSet::default(),
            scores: SecondaryMap::new(),
        };
        for (value, node) in &graph.nodes {
            let masked =
                if ignored.contains(&value) { None } else { this.triangle(node).or_else(|| this.padded(value)) };
            this.triangles[value] = masked.or(this.softmaxes[value].map(|it| Triangle::unbounded(Hidden::Nothing, it)));
            this.spoilt[value] = this.spoilt_rows(node);
            let masks: Vec<Value> = node.inputs.iter().filter_map(|&input| this.masks[input]).collect();
            if matches!(node.op, Op::Elementwise(_) | Op::View(_)) || this.reduced(node).is_some() {
                this.masks[value] = masks.first().copied().or(this.triangles[value].map(|_| value));
            } else if this.contracted(node).is_none() {
                this.escaped.extend(masks);
            }
        }
        this.escaped.extend(graph.results.iter().filter_map(|result| this.masks[result.1]));
        this.find_scores();
        this
    }

    fn spoilt_rows(&self, node: &Node) -> Spoilt {
        let of_operands = node.inputs.iter().map(|&input| self.spoilt[input]).fold(Spoilt::Nowhere, Spoilt::or);
        let own = match self.reduced(node).filter(|triangle| triangle.may_count && !triangle.is_uniform) {
            Some(Triangle { hider: Some(hider), column, .. }) => Spoilt::InHiddenRows { hider, column },
            Some(_) => Spoilt::Anywhere,
            None => Spoilt::Nowhere,
        };
        of_operands.through(self.graph, node).or(own)
    }

    /// The triangle of a softmax's scores to which a mask of keys has just been applied.
    fn padded(&mut self, value: Value) -> Option<Triangle> {
        let (graph, node, softmax) = (self.graph, &self.graph[value], self.softmaxes[value]?);
        let mut triangle = Triangle { padding: Some(value), ..Triangle::unbounded(Hidden::Filled, softmax) };
        let mask = if node.op == Op::Elementwise(Prim::Select) {
            let (side, fill) = self.fill_of(node)?;
            let mask = key_mask(graph, node.inputs[0], if side == 2 { Hiding::Zeros } else { Hiding::Ones }, softmax)?;
            let is_moderate = self.magnitudes[other_choice(node, side)].is_moderate();
            // Where the keys' mask itself hides them all, nothing is skipped.
            triangle.may_hide_rows = !mask.is_sole || !is_moderate;
            triangle.may_count = triangle.may_hide_rows && is_finite(fill);
            triangle.hider = (is_moderate && side == 2).then_some(node.inputs[0]);
            mask
        } else {
            let sides = (0..2).filter(|_| node.op == Op::Elementwise(Prim::Binary(BinaryOp::Add)));
            let mut biases = sides.filter(|side| self.magnitudes[node.inputs[1 - side]].is_moderate());
            biases.find_map(|side| key_mask(graph, node.inputs[side], Hiding::Fills, softmax))?
        };
        triangle.batch = mask.batch_axis(softmax);
        self.key_masks.insert(value, mask);
        Some(triangle)
    }

    /// Fills in [`Self::scores`], going back from each triangle.
    fn find_scores(&mut self) {
        for (value, node) in self.graph.nodes.iter().rev() {
            let masked = self.triangles[value].map(|triangle| [triangle.row, triangle.column]);
            let Some(axes) = masked.or(self.scores[value]) else { continue };
            if let Op::Elementwise(_) = node.op {
                node.inputs.iter().for_each(|&input| self.scores[input] = Some(axes));
            } else if let Op::View(map) = &node.op {
                let [row, column] = axes.map(|axis| map.iter().position(|index| index.factor(axis) != 0));
                self.scores[node.inputs[0]] = row.zip(column).map(<[usize; 2]>::from);
            }
        }
    }

    /// A node's triangle, from those of its operands, or from the mask that it applies.
    fn triangle(&self, node: &Node) -> Option<Triangle> {
        use {BinaryOp::*, Hidden::*};
        let operand = |number: usize, hidden: Hidden| {
            self.triangles[node.inputs[number]].filter(|triangle| triangle.hidden == hidden)
        };
        match &node.op {
            Op::Elementwise(_) if let Some(empty) = (0..node.inputs.len()).find_map(|at| operand(at, Nothing)) => {
                Some(empty)
            }
            Op::Elementwise(Prim::Select) if node.ty.is_float() => operand(1, Zero)
                .and_then(|zeros| self.zeroed_by_select(node, zeros))
                .or_else(|| self.filled_by_select(node)),
            Op::Elementwise(Prim::Binary(Add)) if node.ty.is_float() => {
                let (a, b) = (node.inputs[0], node.inputs[1]);
                self.filled_by_adding(a, b).or_else(|| self.filled_by_adding(b, a))
            }
            Op::Elementwise(Prim::Convert) if node.ty.is_float() => self.triangles[node.inputs[0]],
            Op::Elementwise(Prim::Binary(Subtract)) => {
                let filled = operand(0, Filled)?;
                self.reduced(subtracted_maximum(self.graph, node)?)?;
                Some(Triangle { hidden: Sunk, ..filled })
            }
            Op::Elementwise(Prim::Unary(UnaryOp::Exponential) | Prim::Precise(UnaryOp::Exponential)) => {
                operand(0, Sunk).map(|sunk| Triangle { hidden: Zero, ..sunk })
            }
            Op::Elementwise(Prim::Binary(Multiply)) => (0..2).find_map(|side| {
                let (zeros, factor) = (operand(side, Zero)?, node.inputs[1 - side]);
                if self.is_constant_along(factor, zeros.column) {
                    return Some(zeros);
                }
                self.magnitudes[factor].is_finite().then_some(Triangle { is_uniform: false, ..zeros })
            }),
            Op::Elementwise(Prim::Binary(Divide)) => {
                operand(0, Zero).filter(|zeros| self.is_constant_along(node.inputs[1], zeros.column))
            }
            Op::View(map) => {
                let is_alone = |it: &Triangle| map.axes().filter(|axis| axis.index() == it.column).count() == 1;
                let array = node.inputs[0];
                self.triangles[array]?.through(&self.graph[array], map, &node.dims).filter(is_alone)
            }
            Op::Parameter(_)
            | Op::Words(_)
            | Op::Table(_)
            | Op::Splat(_)
            | Op::Iota(_)
            | Op::Undefined
            | Op::Elementwise(_)
            | Op::Gather(_)
            | Op::Update(_)
            | Op::Indices { .. }
            | Op::Reduce { .. }
            | Op::Contract { .. }
            | Op::Scatter(_)
            | Op::PerDevice(_)
            | Op::Collective(_)
            | Op::Network { .. }
            | Op::Carried(..)
            | Op::While { .. }
            | Op::Conditional { .. }
            | Op::Pick(_) => None,
        }
    }

    /// A select between a triangle of zeros and the constant 0, as in the gradient of a mask.
    fn zeroed_by_select(&self, select: &Node, zeros: Triangle) -> Option<Triangle> {
        if self.graph[select.inputs[2]].op != Op::Splat(0) {
            return None;
        }
        if zeros.hider == Some(select.inputs[0]) {
            return Some(Triangle { may_hide_rows: false, may_count: false, ..zeros });
        }
        (!zeros.may_count).then_some(zeros)
    }

    fn filled_by_select(&self, select: &Node) -> Option<Triangle> {
        let (side, fill) = self.fill_of(select)?;
        let scores = other_choice(select, side);
        let split =
            self.splits[select.inputs[0]].as_ref().and_then(|it| it.hiding(|is_set| (is_set != 0) == (side == 1)));
        let own = split.and_then(|split| filled(&split, &select.dims));
        let has_same_fill =
            self.graph[scores].op == select.op && self.fill_of(&self.graph[scores]).is_some_and(|it| it.1 == fill);
        let inner = self.triangles[scores].filter(|inner| inner.hidden == Hidden::Filled && has_same_fill);
        let triangle = match (own, inner) {
            (Some(own), _) => {
                let is_moderate = self.magnitudes[scores].is_moderate();
                let hider = (is_moderate && side == 2).then_some(select.inputs[0]);
                Triangle { may_hide_rows: own.may_hide_rows || !is_moderate, hider, ..own }
            }
            // Another mask, such as one for padding, on top of the causal one.
            (None, inner) => Triangle { may_hide_rows: true, hider: None, ..inner? },
        };
        let may_count = triangle.may_hide_rows && is_finite(fill);
        Some(Triangle { may_count, ..triangle })
    }

    /// Which operand of a select is a mask's fill, and its bits.
    pub fn fill_of(&self, select: &Node) -> Option<(usize, u32)> {
        [2, 1].into_iter().find_map(|side| {
            let Op::Splat(bits) = self.graph[select.inputs[side]].op else { return None };
            is_fill(bits).then_some((side, bits))
        })
    }

    /// A mask that is added to the scores. The hidden elements then differ from column to column, so they must be
    /// certain not to count: either nothing else can hide a row, or the fill is infinite.
    fn filled_by_adding(&self, mask: Value, scores: Value) -> Option<Triangle> {
        let split = self.splits[mask].as_ref()?;
        let certain = |is_unwanted: fn(u32) -> bool| filled(&split.hiding(is_unwanted)?, &self.graph[mask].dims);
        let sole = certain(is_fill).filter(|it| !it.may_hide_rows && self.magnitudes[scores].is_moderate());
        sole.or_else(|| Some(Triangle { may_hide_rows: true, ..certain(|bits| is_fill(bits) && !is_finite(bits))? }))
    }

    fn is_constant_along(&self, value: Value, axis: usize) -> bool {
        let op = &self.graph[value].op;
        matches!(op, Op::Splat(_)) || matches!(op, Op::View(map) if !map.uses(axis))
    }

    /// The triangle of a reduction along the rows to which the hidden elements add nothing, unless they may count.
    pub fn reduced(&self, node: &Node) -> Option<Triangle> {
        let Op::Reduce { reducer, axes, .. } = &node.op else { return None };
        let ignored = |triangle: &Triangle| {
            matches!(
                (triangle.hidden, reducer.as_float_op()),
                (Hidden::Filled, Some(BinaryOp::Maximum))
                    | (Hidden::Zero, Some(BinaryOp::Add))
                    | (Hidden::Nothing, Some(_))
            )
        };
        self.triangles[node.inputs[0]].filter(|triangle| axes[..] == [triangle.column] && ignored(triangle))
    }

    /// For a contraction along the rows or down the columns of a triangle of zeros: which operand that is, and the
    /// triangle in its axes.
    pub fn contracted(&self, node: &Node) -> Option<(usize, Triangle)> {
        let Op::Contract { maps, depth } = &node.op else { return None };
        if node.inputs.iter().any(|&input| self.spoilt[input] != Spoilt::Nowhere) {
            return None;
        }
        let sizes = [&node.dims[..], &depth[..]].concat();
        (0..2).find_map(|side| {
            let array = node.inputs[side];
            let triangle = self.triangles[array]?.through(&self.graph[array], &maps[side], &sizes)?;
            let (rank, Triangle { row, column, .. }) = (node.dims.len(), triangle);
            let is_plain = depth.len() == 1 && maps.iter().all(|map| map.as_axes().is_some() && map.uses(rank));
            let can_be_corrected = triangle.may_count && triangle.is_uniform && is_plain;
            let can_be_cut = match (row < rank, column < rank) {
                (true, false) => !triangle.may_count || can_be_corrected,
                (false, true) => !triangle.may_hide_rows || can_be_corrected && !maps[1 - side].uses(column),
                (true, true) | (false, false) => false,
            };
            (can_be_cut && matches!(triangle.hidden, Hidden::Zero | Hidden::Nothing)).then_some((side, triangle))
        })
    }
}
