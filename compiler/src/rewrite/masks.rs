//! Finds the arrays that hold a constant beyond one or more lines, however they were built.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use tpuc_frontend::ir::{BinaryOp, CompareDirection};
use tpuc_tensor::ElementType;

use crate::graph::fold::on_constants;
use crate::graph::formula::Prim;
use crate::graph::map::Affine;
use crate::graph::{Graph, Node, Op, Value};

/// An index of up to this size cannot wrap around.
const MOST_INDEX: i64 = 1 << 29;

/// The most lines of a split. It is enough for a causal mask, a window, and a mask that repeats one of their lines.
const MOST_LINES: usize = 6;

/// An array that lines divide into an inside and an outside, with the bits that it holds on either side.
#[derive(Clone)]
pub struct Split {
    /// An element is *inside* where none of these is negative.
    pub lines: Vec<Affine>,
    outside: u32,
    /// Unknown where a mask that is no split, such as one for padding, has been joined to it.
    inside: Option<u32>,
}

impl Split {
    /// The same array with what is unwanted outside and nothing unwanted known inside, if it can be seen so.
    pub fn hiding(&self, is_unwanted: impl Fn(u32) -> bool) -> Option<Split> {
        let hides = |split: &Split| is_unwanted(split.outside) && !split.inside.is_some_and(&is_unwanted);
        [Some(self.clone()), self.inside_out()].into_iter().flatten().find(hides)
    }

    /// Whether nothing else hides anything.
    pub fn is_exact(&self) -> bool {
        self.inside.is_some()
    }

    fn inside_out(&self) -> Option<Split> {
        let [line] = &self.lines[..] else { return None };
        let opposite = Affine::constant(-1).add_scaled(line, -1);
        Some(Split { lines: vec![opposite], outside: self.inside?, inside: Some(self.outside) })
    }
}

pub fn splits(graph: &Graph) -> SecondaryMap<Value, Option<Split>> {
    let mut indices: SecondaryMap<Value, Option<Affine>> = SecondaryMap::new();
    let mut splits: SecondaryMap<Value, Option<Split>> = SecondaryMap::new();
    for (value, node) in &graph.nodes {
        indices[value] = as_index(node, &indices);
        splits[value] = match &node.op {
            Op::View(map) => {
                let moved = |split: &Split| split.lines.iter().map(|line| line.through(map)).collect();
                splits[node.inputs[0]].as_ref().map(|split| Split { lines: moved(split), ..*split })
            }
            &Op::Elementwise(prim) => comparison(prim, node, &indices)
                .or_else(|| of_splits(graph, prim, node, &splits))
                .or_else(|| joined(graph, prim, node, &splits)),
            Op::Parameter(_)
            | Op::Words(_)
            | Op::Table(_)
            | Op::Splat(_)
            | Op::Iota(_)
            | Op::Undefined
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
        };
    }
    splits
}

/// An array of integers as an affine function of its position, if it is made of iotas and constants.
fn as_index(node: &Node, indices: &SecondaryMap<Value, Option<Affine>>) -> Option<Affine> {
    let operand = |number: usize| indices[node.inputs[number]].as_ref();
    if node.ty != ElementType::S32 {
        return None;
    }
    let index = match &node.op {
        Op::Iota(index) => index.clone(),
        Op::Splat(bits) => Affine::constant((*bits as i32).into()),
        Op::View(map) => operand(0)?.through(map),
        Op::Elementwise(Prim::Binary(BinaryOp::Add)) => operand(0)?.clone().add_scaled(operand(1)?, 1),
        Op::Elementwise(Prim::Binary(BinaryOp::Subtract)) => operand(0)?.clone().add_scaled(operand(1)?, -1),
        Op::Parameter(_)
        | Op::Words(_)
        | Op::Table(_)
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
        | Op::Pick(_) => return None,
    };
    let (least, most) = index.bounds(&node.dims);
    (-MOST_INDEX < least && most < MOST_INDEX).then_some(index)
}

fn comparison(prim: Prim, node: &Node, indices: &SecondaryMap<Value, Option<Affine>>) -> Option<Split> {
    use CompareDirection::*;
    let Prim::Compare(direction) = prim else { return None };
    let (larger, margin) = match direction {
        Ge => (0, 0),
        Gt => (0, 1),
        Le => (1, 0),
        Lt => (1, 1),
        Eq | Ne => return None,
    };
    let [a, b] = [larger, 1 - larger].map(|side| indices[node.inputs[side]].as_ref());
    Some(Split { lines: vec![a?.clone().add_scaled(b?, -1).shifted(-margin)], outside: 0, inside: Some(1) })
}

/// An operation on constants and on arrays that are split along the same lines.
fn of_splits(graph: &Graph, prim: Prim, node: &Node, splits: &SecondaryMap<Value, Option<Split>>) -> Option<Split> {
    let lines = &node.inputs.iter().find_map(|&input| splits[input].as_ref())?.lines;
    let on_side = |side: fn(&Split) -> Option<u32>| {
        let bits = |&input: &Value| {
            if let Op::Splat(bits) = graph[input].op {
                return Some(bits);
            }
            side(splits[input].as_ref().filter(|split| split.lines == *lines)?)
        };
        let operands: Option<Vec<u32>> = node.inputs.iter().map(bits).collect();
        on_constants(prim, graph[node.inputs[0]].ty, node.ty, &operands?)
    };
    Some(Split { lines: lines.clone(), outside: on_side(|it| Some(it.outside))?, inside: on_side(|it| it.inside) })
}

/// An and or an or of two masks. Wherever either has the value that decides the result, that is the result.
fn joined(graph: &Graph, prim: Prim, node: &Node, splits: &SecondaryMap<Value, Option<Split>>) -> Option<Split> {
    // `tril` of a mask comes as a select.
    let is_and =
        prim == Prim::Binary(BinaryOp::And) || prim == Prim::Select && graph[node.inputs[2]].op == Op::Splat(0);
    if node.ty != ElementType::Pred || !(is_and || prim == Prim::Binary(BinaryOp::Or)) {
        return None;
    }
    let deciding = u32::from(!is_and);
    let hiding = |&input: &Value| splits[input].as_ref()?.hiding(|bits| bits == deciding);
    let known: Vec<Split> = node.inputs[..2].iter().filter_map(hiding).collect();
    let lines: Vec<Affine> = known.iter().flat_map(|split| &split.lines).unique().cloned().collect();
    let is_exact = known.len() == 2 && known.iter().all(Split::is_exact);
    (1..=MOST_LINES).contains(&lines.len()).then(|| Split {
        lines,
        outside: deciding,
        inside: is_exact.then_some(1 - deciding),
    })
}
