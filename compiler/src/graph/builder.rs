//! Builds core graphs. Equal nodes are shared, constants are folded, and a view of a view becomes one view.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tpuc_frontend::ir::{BinaryOp, CompareDirection, UnaryOp};
use tpuc_tensor::ElementType;

use super::fold::{Folded, fold};
use super::formula::{Formula, Prim, Term};
use super::map::{Dims, Map};
use super::{Graph, Head, Inputs, Node, Op, Placement, Port, SourceId, Value};

/// Its methods take `&self`, so that calls can nest as the arithmetic does.
#[derive(Default)]
pub struct GraphBuilder {
    graph: RefCell<Graph>,
    known: RefCell<FxHashMap<(Arc<Head>, Inputs), Value>>,
    /// The source that new nodes get.
    pub source: Cell<SourceId>,
}

/// An operand: a value, or a constant that takes the type and shape of another operand.
pub trait Input: Copy {
    fn like(self, other: Value, builder: &GraphBuilder) -> Value;
}

impl Input for Value {
    fn like(self, _: Value, _: &GraphBuilder) -> Value {
        self
    }
}

impl Input for u32 {
    fn like(self, other: Value, builder: &GraphBuilder) -> Value {
        builder.splat(builder.ty(other), self, &builder.dims(other))
    }
}

impl Input for i32 {
    fn like(self, other: Value, builder: &GraphBuilder) -> Value {
        (self as u32).like(other, builder)
    }
}

impl Input for f32 {
    fn like(self, other: Value, builder: &GraphBuilder) -> Value {
        self.to_bits().like(other, builder)
    }
}

macro_rules! binary {
    ($($name:ident: $prim:ident($op:expr),)*) => {$(
        pub fn $name(&self, a: Value, b: impl Input) -> Value {
            self.binary(Prim::$prim($op), a, b)
        }
    )*};
}

impl GraphBuilder {
    pub fn finish(self, results: Vec<(Port, Value)>) -> Graph {
        Graph { results, ..self.graph.into_inner() }.pruned()
    }

    pub fn len(&self) -> usize {
        self.graph.borrow().nodes.len()
    }

    pub fn node(&self, value: Value) -> Node {
        self.graph.borrow()[value].clone()
    }

    pub fn ty(&self, value: Value) -> ElementType {
        self.graph.borrow()[value].ty
    }

    pub fn dims(&self, value: Value) -> Dims {
        self.graph.borrow()[value].dims.clone()
    }

    pub fn constant(&self, value: Value) -> Option<u32> {
        if let Op::Splat(bits) = self.graph.borrow()[value].op { Some(bits) } else { None }
    }

    /// Adds a node just as it is, unless it is there already.
    pub fn node_of(&self, op: Op, ty: ElementType, dims: &[usize], inputs: &[Value]) -> Value {
        let (head, inputs) = (Head::new(op, ty, dims), Inputs::from(inputs));
        let mut known = self.known.borrow_mut();
        let entry = known.entry((head.clone(), inputs.clone()));
        let node = Node { head, inputs, source: self.source.get() };
        *entry.or_insert_with(|| self.graph.borrow_mut().nodes.push(node))
    }

    /// A node of another graph, on other inputs.
    pub fn copy_of(&self, node: &Node, inputs: &[Value]) -> Value {
        self.source.set(node.source);
        self.node_of(node.op.clone(), node.ty, &node.dims, inputs)
    }

    pub fn splat(&self, ty: ElementType, bits: u32, dims: &[usize]) -> Value {
        self.node_of(Op::Splat(bits), ty, dims, &[])
    }

    pub fn view(&self, value: Value, map: &Map, dims: &[usize]) -> Value {
        let node = self.node(value);
        if *node.dims == *dims && *map == Map::identity(dims.len()) {
            return value;
        }
        match &node.op {
            Op::Splat(_) | Op::Undefined => self.node_of(node.op.clone(), node.ty, dims, &[]),
            Op::Iota(position) => match position.through(map) {
                fixed if fixed.terms.is_empty() => self.splat(node.ty, fixed.offset as u32, dims),
                moving => self.node_of(Op::Iota(moving), node.ty, dims, &[]),
            },
            Op::View(inner) => self.view(node.inputs[0], &inner.through(map), dims),
            // What an update wrote is what a view of the same place reads.
            Op::Update(Placement { map: written, starts })
                if starts.is_empty() && written == map && *self.dims(node.inputs[1]) == *dims =>
            {
                node.inputs[1]
            }
            Op::Parameter(_)
            | Op::Words(_)
            | Op::Table(_)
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
            | Op::Pick(_) => self.node_of(Op::View(map.clone()), node.ty, dims, &[value]),
        }
    }

    /// The array under `value` and how `map` reads it.
    pub fn under_view(&self, value: Value, map: &Map) -> (Value, Map) {
        let node = self.node(value);
        if let Op::View(inner) = &node.op { (node.inputs[0], inner.through(map)) } else { (value, map.clone()) }
    }

    pub fn apply(&self, prim: Prim, ty: ElementType, operands: &[Value]) -> Value {
        let dims = self.dims(operands[0]);
        let folded = fold(&self.graph.borrow(), prim, ty, operands);
        match folded {
            Some(Folded::Constant(bits)) => self.splat(ty, bits, &dims),
            Some(Folded::Same(value)) => value,
            Some(Folded::Rounded(value)) => self.node_of(Op::Elementwise(Prim::Convert), ty, &dims, &[value]),
            None => self.node_of(Op::Elementwise(prim), ty, &dims, operands),
        }
    }

    /// The formula's outputs, element by element, for inputs of shape `dims`.
    pub fn instantiate(&self, formula: &Formula, inputs: &[Value], dims: &[usize]) -> Vec<Value> {
        formula.evaluate(|ty, term, operands| match term {
            Term::Input(input) => inputs[*input],
            Term::Constant(bits) => self.splat(ty, *bits, dims),
            Term::Iota(position) => self.node_of(Op::Iota(position.clone()), ty, dims, &[]),
            Term::Apply(prim, _) => self.apply(*prim, ty, operands),
        })
    }

    pub fn unary(&self, op: UnaryOp, x: Value) -> Value {
        self.apply(Prim::Unary(op), if op == UnaryOp::IsFinite { ElementType::Pred } else { self.ty(x) }, &[x])
    }

    pub fn binary(&self, prim: Prim, a: Value, b: impl Input) -> Value {
        let ty = if matches!(prim, Prim::Compare(_)) { ElementType::Pred } else { self.ty(a) };
        self.apply(prim, ty, &[a, b.like(a, self)])
    }

    binary! {
        add: Binary(BinaryOp::Add), sub: Binary(BinaryOp::Subtract), mul: Binary(BinaryOp::Multiply),
        div: Binary(BinaryOp::Divide), min: Binary(BinaryOp::Minimum), max: Binary(BinaryOp::Maximum),
        and: Binary(BinaryOp::And), or: Binary(BinaryOp::Or), xor: Binary(BinaryOp::Xor),
        shl: Binary(BinaryOp::ShiftLeft), shr: Binary(BinaryOp::ShiftRightLogical),
        sar: Binary(BinaryOp::ShiftRightArithmetic),
        eq: Compare(CompareDirection::Eq), ne: Compare(CompareDirection::Ne),
        lt: Compare(CompareDirection::Lt), ge: Compare(CompareDirection::Ge),
    }

    pub fn not(&self, x: Value) -> Value {
        self.unary(UnaryOp::Not, x)
    }

    pub fn select(&self, condition: Value, yes: Value, no: impl Input) -> Value {
        self.apply(Prim::Select, self.ty(yes), &[condition, yes, no.like(yes, self)])
    }

    pub fn convert(&self, x: Value, ty: ElementType) -> Value {
        self.apply(Prim::Convert, ty, &[x])
    }

    pub fn reinterpret(&self, x: Value, ty: ElementType) -> Value {
        self.apply(Prim::Reinterpret, ty, &[x])
    }
}
