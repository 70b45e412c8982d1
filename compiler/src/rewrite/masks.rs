//! Finds the arrays that hold one constant on one side of a line and another beyond it, however they were built.

use cranelift_entity::SecondaryMap;
use tpuc_frontend::ir::{BinaryOp, CompareDirection};
use tpuc_tensor::ElementType;

use crate::graph::fold::on_constants;
use crate::graph::formula::Prim;
use crate::graph::map::Affine;
use crate::graph::{Graph, Node, Op, Value};

/// An index of up to this size cannot wrap around.
const MOST_INDEX: i64 = 1 << 29;

#[derive(Clone)]
pub struct Split {
    index: Affine,
    /// Where the index is negative, and where it is not.
    sides: [u32; 2],
}

impl Split {
    /// An index that is negative exactly where the array holds what is unwanted, if just one side does.
    pub fn all_but(&self, is_unwanted: impl Fn(u32) -> bool) -> Option<Affine> {
        match self.sides.map(is_unwanted) {
            [true, false] => Some(self.index.clone()),
            [false, true] => Some(Affine::constant(-1).add_scaled(&self.index, -1)),
            [true, true] | [false, false] => None,
        }
    }
}

pub fn splits(graph: &Graph) -> SecondaryMap<Value, Option<Split>> {
    let mut indices: SecondaryMap<Value, Option<Affine>> = SecondaryMap::new();
    let mut splits: SecondaryMap<Value, Option<Split>> = SecondaryMap::new();
    for (value, node) in &graph.nodes {
        indices[value] = as_index(node, &indices);
        splits[value] = match &node.op {
            Op::View(map) => splits[node.inputs[0]].as_ref().map(|it| Split { index: it.index.through(map), ..*it }),
            &Op::Elementwise(prim) => {
                comparison(prim, node, &indices).or_else(|| of_splits(graph, prim, node, &splits))
            }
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
            | Op::Carried(..)
            | Op::While { .. }
            | Op::Conditional { .. }
            | Op::Pick(_) => None,
        };
    }
    splits
}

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
    Some(Split { index: a?.clone().add_scaled(b?, -1).shifted(-margin), sides: [0, 1] })
}

/// An operation on constants and on arrays that are split along the same line.
fn of_splits(graph: &Graph, prim: Prim, node: &Node, splits: &SecondaryMap<Value, Option<Split>>) -> Option<Split> {
    let index = &node.inputs.iter().find_map(|&input| splits[input].as_ref())?.index;
    let bits_on = |side: usize, input: Value| {
        if let Op::Splat(bits) = graph[input].op {
            return Some(bits);
        }
        let split = splits[input].as_ref()?;
        (split.index == *index).then_some(split.sides[side])
    };
    let on_side = |side: usize| {
        let operands: Option<Vec<u32>> = node.inputs.iter().map(|&input| bits_on(side, input)).collect();
        on_constants(prim, graph[node.inputs[0]].ty, node.ty, &operands?)
    };
    Some(Split { index: index.clone(), sides: [on_side(0)?, on_side(1)?] })
}
