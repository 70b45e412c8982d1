//! Finds attention's softmaxes, and the masks that hide the same keys from all their rows, as one for padding does.

use cranelift_entity::SecondaryMap;
use tpuc_frontend::ir::{BinaryOp, CompareDirection};

use super::magnitudes::{is_fill, subtracted_maximum};
use crate::graph::formula::Prim;
use crate::graph::map::Map;
use crate::graph::{Graph, Op, Value};

/// How many operations back the product, or the parts of a mask, are looked for.
const MOST_DEPTH: usize = 8;
/// Scores that are a longer sum than this, as a model's logits are, are not worth making twice.
const DEEPEST_PRODUCT: usize = 256;

/// The axes of some scores along which the queries and the keys lie.
#[derive(Clone, Copy)]
pub struct Softmax {
    pub row: usize,
    pub column: usize,
}

/// For each value of which a softmax is taken, if it is made of a shallow product.
pub fn softmaxes(graph: &Graph) -> SecondaryMap<Value, Option<Softmax>> {
    let mut found = SecondaryMap::new();
    for maximum in graph.nodes.values().filter_map(|node| subtracted_maximum(graph, node)) {
        let (Op::Reduce { axes, .. }, mut scores) = (&maximum.op, maximum.inputs[0]) else { continue };
        while graph[scores].op == Op::Elementwise(Prim::Convert) && graph[graph[scores].inputs[0]].ty.is_float() {
            scores = graph[scores].inputs[0];
        }
        let (&[column], dims) = (&axes[..], &graph[scores].dims) else { continue };
        let row = (0..dims.len()).filter(|&axis| axis != column).max_by_key(|&axis| dims[axis]);
        found[scores] =
            row.filter(|_| is_made_of_a_product(graph, scores, MOST_DEPTH)).map(|row| Softmax { row, column });
    }
    found
}

fn is_made_of_a_product(graph: &Graph, value: Value, depth: usize) -> bool {
    let node = &graph[value];
    if let Op::Contract { depth: summed, .. } = &node.op {
        return summed.iter().product::<usize>() <= DEEPEST_PRODUCT;
    }
    let is_followed = |&&input: &&Value| graph[input].ty.is_float() && graph[input].elements() == node.elements();
    depth > 0
        && matches!(node.op, Op::Elementwise(_) | Op::View(_))
        && node.inputs.iter().filter(is_followed).any(|&input| is_made_of_a_product(graph, input, depth - 1))
}

/// Which elements of a mask hide their key.
#[derive(Clone, Copy, PartialEq)]
pub enum Hiding {
    Zeros,
    Ones,
    /// It is added to the scores.
    Fills,
}

#[derive(Clone)]
pub struct KeyMask {
    pub array: Value,
    /// How the scores read it. It does not move along their rows.
    pub map: Map,
    pub hiding: Hiding,
    /// Whether nothing else hides anything.
    pub is_sole: bool,
}

impl KeyMask {
    /// The first of the scores' axes along which it differs, beside the keys.
    pub fn batch_axis(&self, softmax: Softmax) -> Option<usize> {
        self.map.axes().map(|axis| axis.index()).filter(|&axis| axis != softmax.column).min()
    }
}

/// The mask that is `array`, or one of those that it joins. `array` has the scores' shape.
pub fn key_mask(graph: &Graph, array: Value, hiding: Hiding, softmax: Softmax) -> Option<KeyMask> {
    let whole = KeyMask { array, map: Map::identity(graph[array].dims.len()), hiding, is_sole: true };
    let found = factor(graph, whole, softmax, MOST_DEPTH)?;
    (hiding != Hiding::Fills || holds_a_fill(graph, found.array, MOST_DEPTH)).then_some(found)
}

/// Looks through views, products and tests for an array that varies along the keys, and not along the rows.
fn factor(graph: &Graph, mask: KeyMask, softmax: Softmax, depth: usize) -> Option<KeyMask> {
    let (node, depth) = (&graph[mask.array], depth.checked_sub(1)?);
    if let Op::View(map) = &node.op {
        return factor(graph, KeyMask { array: node.inputs[0], map: map.through(&mask.map), ..mask }, softmax, depth);
    }
    if !mask.map.uses(softmax.row) {
        return mask.map.uses(softmax.column).then_some(mask);
    }
    // The result of each of these is zero wherever an operand that varies is.
    let is_a_product =
        matches!(node.op, Op::Elementwise(Prim::Binary(BinaryOp::And | BinaryOp::Multiply) | Prim::Convert));
    let is_a_test = matches!(node.op, Op::Elementwise(Prim::Compare(CompareDirection::Ne | CompareDirection::Gt)))
        && graph[node.inputs[1]].op == Op::Splat(0);
    if mask.hiding != Hiding::Zeros || !(is_a_product || is_a_test) {
        return None;
    }
    let of = |&array: &Value| factor(graph, KeyMask { array, is_sole: false, ..mask.clone() }, softmax, depth);
    node.inputs.iter().find_map(of)
}

/// Whether a mask's fill goes into a bias. Any other bias is unlikely to hide anything.
fn holds_a_fill(graph: &Graph, value: Value, depth: usize) -> bool {
    let node = &graph[value];
    matches!(node.op, Op::Splat(bits) if node.ty.is_float() && is_fill(bits))
        || depth > 0
            && matches!(node.op, Op::Elementwise(_) | Op::View(_) | Op::Gather(_))
            && node.inputs.iter().any(|&input| holds_a_fill(graph, input, depth - 1))
}
