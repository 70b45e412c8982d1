//! The vector work that has gathered since the last region: a graph of HLO operations, and the stores that it ends in.

use cranelift_entity::{PrimaryMap, entity_impl};
use tpuc_tensor::ElementType::{self, *};
use tpuc_tensor::{Shape, Tensor};

use super::Done;
use super::translator::{Translator, Value};
use crate::ir::kernel::{Input, OriginId, ScalarId, View};
use crate::ir::{BinaryOp, CompareDirection, Op, SliceDim};
use crate::mlir::ValueId;

/// A value that takes more operations than this is stored, and not recomputed in each region that uses it.
const MOST_RECOMPUTED_OPERATIONS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);
entity_impl!(NodeId, "node");

#[derive(Clone)]
pub struct Node {
    pub work: Work,
    pub operands: Vec<NodeId>,
    pub shape: Shape,
    pub origin: OriginId,
    /// If it is cheap enough to rematerialize in any later region, the operations that this takes.
    pub recomputation: Option<usize>,
}

#[derive(Clone)]
pub enum Work {
    Input(Input),
    Apply(Op),
    /// `(array, initial scalar)`
    Reduce(BinaryOp, Vec<usize>),
}

#[derive(Default)]
pub struct Pending {
    pub nodes: PrimaryMap<NodeId, Node>,
    pub stores: Vec<Store>,
    /// The nodes that MLIR has a name for, each with the position of that name's last use.
    pub named: Vec<(NodeId, usize)>,
}

pub struct Store {
    pub view: View,
    /// It has the sizes of the view.
    pub node: NodeId,
    pub origin: OriginId,
}

/// The unsigned type of the same width, which in a kernel is at most 32 bits.
pub fn unsigned(element: ElementType) -> ElementType {
    match element.bits() {
        _ if element == Pred => Pred,
        4 => U4,
        8 => U8,
        16 => U16,
        _ => U32,
    }
}

impl Translator<'_, '_> {
    pub fn shape(&self, node: NodeId) -> Shape {
        self.pending.nodes[node].shape.clone()
    }

    pub fn node(&mut self, work: Work, operands: &[NodeId], shape: Shape) -> NodeId {
        let is_cheap = match &work {
            Work::Input(Input::Load(view)) => self.unchanging.contains(&view.memory),
            Work::Input(Input::Scalar(_)) => true,
            Work::Apply(Op::Constant(_) | Op::Iota { .. } | Op::Broadcast { .. }) => true,
            Work::Apply(Op::Reshape) => without_ones(&shape.dims) == without_ones(&self.shape(operands[0]).dims),
            Work::Apply(_) => operands.iter().all(|&operand| self.shape(operand).element_count() == 1),
            Work::Reduce(..) => false,
        };
        let operations =
            operands.iter().map(|&operand| self.pending.nodes[operand].recomputation).sum::<Option<usize>>();
        let recomputation =
            operations.map(|count| count + 1).filter(|&count| is_cheap && count <= MOST_RECOMPUTED_OPERATIONS);
        self.pending.nodes.push(Node { work, operands: operands.to_vec(), shape, origin: self.origin, recomputation })
    }

    pub fn apply(&mut self, op: Op, operands: &[NodeId], shape: Shape) -> NodeId {
        self.node(Work::Apply(op), operands, shape)
    }

    pub fn vector(&mut self, id: ValueId) -> Done<NodeId> {
        let value = self.value(id)?;
        self.as_vector(&value)
    }

    pub fn as_vector(&mut self, value: &Value) -> Done<NodeId> {
        match *value {
            Value::Vector(node) => Ok(node),
            Value::Scalar(term, element) => Ok(self.of_word(term, &Shape::scalar(element))),
            Value::Reference(_) => Err("an operand is a reference, and must be a value".to_owned()),
        }
    }

    pub fn scalar(&mut self, id: ValueId) -> Done<ScalarId> {
        let value = self.value(id)?;
        Ok(self.as_words(&[value])?[0])
    }

    pub fn scalars_of(&mut self, ids: &[ValueId]) -> Done<Vec<ScalarId>> {
        let values = ids.iter().map(|&id| self.value(id)).collect::<Done<Vec<_>>>()?;
        self.as_words(&values)
    }

    /// An array of one element, from the word that stands for it in SMEM.
    pub fn of_word(&mut self, word: ScalarId, shape: &Shape) -> NodeId {
        let mut node = match self.kernel.scalars.as_constant(word) {
            Some(number) => self.splat(&Shape::scalar(S32), number.cast_unsigned().into()),
            None => self.node(Work::Input(Input::Scalar(word)), &[], Shape::scalar(S32)),
        };
        if shape.element.is_float() {
            node = self.bitcast(node, F32);
        }
        let converted = self.convert(node, shape.element);
        self.reshape(converted, &shape.dims)
    }

    /// The inverse of [`Self::of_word`].
    pub fn word_for(&mut self, node: NodeId) -> NodeId {
        let scalar = self.reshape(node, &[]);
        let wide = self.convert(scalar, if self.shape(node).element.is_float() { F32 } else { S32 });
        self.bitcast(wide, S32)
    }

    pub fn splat(&mut self, shape: &Shape, bits: u64) -> NodeId {
        let scalar = Shape::scalar(shape.element);
        let constant = Tensor::from_bits(scalar.clone(), |_| bits & shape.element.mask());
        let constant = self.apply(Op::Constant(constant), &[], scalar);
        self.broadcast_in_dim(constant, Vec::new(), &shape.dims)
    }

    /// The scalar constant that a node is filled with.
    pub fn as_splat(&self, mut node: NodeId) -> Option<(NodeId, u64)> {
        loop {
            match &self.pending.nodes[node] {
                Node { work: Work::Apply(Op::Constant(tensor)), .. } => return Some((node, tensor.bits_at(0))),
                Node { work: Work::Apply(Op::Broadcast { .. }), operands, .. } => node = operands[0],
                _ => return None,
            }
        }
    }

    /// Dimension `i` becomes dimension `dimensions[i]`.
    pub fn broadcast_in_dim(&mut self, node: NodeId, dimensions: Vec<usize>, dims: &[usize]) -> NodeId {
        let shape = self.shape(node);
        if shape.dims == dims {
            return node;
        }
        self.apply(Op::Broadcast { dimensions }, &[node], Shape::new(shape.element, dims))
    }

    pub fn reshape(&mut self, node: NodeId, dims: &[usize]) -> NodeId {
        let shape = self.shape(node);
        if shape.dims == dims { node } else { self.apply(Op::Reshape, &[node], Shape::new(shape.element, dims)) }
    }

    pub fn convert(&mut self, node: NodeId, element: ElementType) -> NodeId {
        self.retyped(Op::Convert, node, element)
    }

    pub fn bitcast(&mut self, node: NodeId, element: ElementType) -> NodeId {
        self.retyped(Op::BitcastConvert, node, element)
    }

    pub fn as_unsigned(&mut self, node: NodeId) -> NodeId {
        self.bitcast(node, unsigned(self.shape(node).element))
    }

    fn retyped(&mut self, op: Op, node: NodeId, element: ElementType) -> NodeId {
        let shape = self.shape(node);
        if shape.element == element { node } else { self.apply(op, &[node], shape.with_element(element)) }
    }

    pub fn binary(&mut self, op: BinaryOp, a: NodeId, b: NodeId) -> NodeId {
        self.apply(Op::Binary(op), &[a, b], self.shape(a))
    }

    /// With a constant on the right.
    pub fn by(&mut self, op: BinaryOp, a: NodeId, bits: u64) -> NodeId {
        let b = self.splat(&self.shape(a), bits);
        self.binary(op, a, b)
    }

    pub fn compare(&mut self, direction: CompareDirection, a: NodeId, b: NodeId) -> NodeId {
        self.apply(Op::Compare { direction, total_order: false }, &[a, b], self.shape(a).with_element(Pred))
    }

    pub fn select(&mut self, condition: NodeId, yes: NodeId, no: NodeId) -> NodeId {
        self.apply(Op::Select, &[condition, yes, no], self.shape(yes))
    }

    pub fn iota(&mut self, dimension: usize, element: ElementType, dims: &[usize]) -> NodeId {
        self.apply(Op::Iota { dimension }, &[], Shape::new(element, dims))
    }

    /// `dimension` must be one of the node's.
    pub fn slice_along(&mut self, node: NodeId, dimension: usize, start: usize, count: usize) -> NodeId {
        let mut shape = self.shape(node);
        let mut slice: Vec<SliceDim> = shape.dims.iter().copied().map(SliceDim::first).collect();
        slice[dimension] = SliceDim { start, limit: start + count, stride: 1 };
        shape.dims[dimension] = count;
        self.apply(Op::Slice(slice), &[node], shape)
    }
}

pub fn without_ones(dims: &[usize]) -> Vec<usize> {
    dims.iter().copied().filter(|&size| size != 1).collect()
}
