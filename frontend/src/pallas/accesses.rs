//! Loads and stores: of vectors in VMEM, and of scalars in SMEM.
//!
//! A region reads all its inputs before it writes. So a pending store is forwarded to a load of the very same view, and an
//! access that may overlap a pending store in any other way ends the region first.

use tpuc_tensor::ElementType::{Bf16, F32, S32};
use tpuc_tensor::Shape;

use super::Done;
use super::nodes::{NodeId, Store, Work, without_ones};
use super::references::{Reference, Slice};
use super::translator::{Translator, Value, operand_groups, operands};
use crate::ir::BinaryOp;
use crate::ir::kernel::{Effect, Element, Facts, Input, Scalar, ScalarId, Space, Stride, View};
use crate::mlir::{Operation, ValueId};

/// A region of more stores is ended, so that comparing them takes bounded time.
const MOST_PENDING_STORES: usize = 64;

/// The rows, or the columns, that a view reaches over: `length` of them from `base + first`.
struct Span {
    /// The part of its start that only a run can tell.
    base: Option<ScalarId>,
    first: i64,
    length: i64,
}

impl Span {
    fn is_apart_from(&self, other: &Span) -> bool {
        self.base == other.base && (self.first + self.length <= other.first || other.first + other.length <= self.first)
    }
}

impl<'t> Translator<'_, 't> {
    pub fn load(&mut self, operation: &Operation<'t>) -> Done<Value> {
        let shape = self.result_shape(operation)?;
        // A stride of 0 reads one element and repeats it.
        let (mut read, strides) = (shape.clone(), operation.attributes.integers::<u16>("strides").unwrap_or_default());
        for (size, stride) in read.dims.iter_mut().zip(strides) {
            *size = if stride == 0 { 1 } else { *size };
        }
        let (reference, view) = self.accessed(operation, &operation.operands, &read)?;
        let node = self.loaded(&reference, view, &read)?;
        if read == shape {
            return Ok(Value::Vector(node));
        }
        let kept = (0..read.rank()).filter(|&dimension| read.dims[dimension] != 1).collect();
        let node = self.reshape(node, &without_ones(&read.dims));
        Ok(Value::Vector(self.broadcast_in_dim(node, kept, &shape.dims)))
    }

    pub fn store(&mut self, operation: &Operation<'t>) -> Done {
        let mask = if operation.name == "tpu.vector_store" { operand_groups::<4>(operation)?[3] } else { &[] };
        let (&value, place) = operation.operands.split_first().ok_or("it has too few operands")?;
        let mut node = self.vector(value)?;
        let (shape, place) = (self.shape(node), &place[..place.len().saturating_sub(mask.len())]);
        let (reference, view) = self.accessed(operation, place, &shape)?;
        let adds = operation.attributes.is_true("add");
        if adds || !mask.is_empty() {
            let old = self.loaded(&reference, view.clone(), &shape)?;
            node = if adds { self.binary(BinaryOp::Add, old, node) } else { node };
            if let Some(&mask) = mask.first() {
                let mask = self.vector(mask)?;
                node = self.select(mask, node, old);
            }
        }
        // The reference may be a bitcast, and the memory keeps its own type.
        let stored = self.shape_of_view(&view).element;
        let node = match stored.bits() < shape.element.bits() {
            true => self.split(node, shape.rank().saturating_sub(1), stored),
            false => self.with_rows_repacked(node, stored)?,
        };
        self.store_later(view, node)
    }

    /// The part of a reference that a load or a store takes. `place` is the reference and its indices.
    /// Ends the region if that part may overlap a pending store.
    fn accessed(&mut self, operation: &Operation, place: &[ValueId], shape: &Shape) -> Done<(Reference, View)> {
        let (reference, steps) = (self.reference(place.first())?, operation.attributes.integers::<u16>("strides"));
        if self.kernel.memories[reference.memory].space != Space::Vmem || reference.element != shape.element {
            return Err(format!("it takes a reference to {} in VMEM", shape.element));
        }
        let (starts, mut steps) = (self.scalars_of(&place[1..])?, steps.unwrap_or_default().into_iter());
        if starts.len() != shape.rank() {
            return Err("it takes an index for each dimension of the vector".to_owned());
        }
        let mut slices = Vec::new();
        for (&start, &size) in starts.iter().zip(&shape.dims) {
            let step = steps.next().filter(|_| size > 1).unwrap_or(1).into();
            slices.push(Slice { start, size: self.constant(size), step });
        }
        if slices.iter().any(|slice| slice.step == 0) {
            return Err("a store with a stride of 0 is not supported".to_owned());
        }
        let reference = self.checked_slice(reference, &slices)?;
        let view = self.accessed_view(&reference);
        let clashes = |store: &Store| store.view != view && self.may_overlap(&store.view, &view);
        if self.pending.stores.iter().any(clashes) || self.pending.stores.len() >= MOST_PENDING_STORES {
            self.flush()?;
        }
        Ok((reference, view))
    }

    fn loaded(&mut self, reference: &Reference, view: View, shape: &Shape) -> Done<NodeId> {
        let stored = self.shape_of_view(&view);
        let node = match self.pending.stores.iter().find(|store| store.view == view) {
            Some(store) => store.node,
            None => self.node(Work::Input(Input::Load(view)), &[], stored.clone()),
        };
        let mut dims = shape.dims.clone();
        if stored.element.bits() < shape.element.bits() {
            let axis = dims.len().saturating_sub(1);
            dims.insert(axis, (shape.element.bits() / stored.element.bits()) as usize);
            let parts = self.reshape(node, &dims);
            return Ok(self.joined_along(parts, axis, shape.element));
        }
        dims.iter_mut().zip(&reference.dimensions).for_each(|(size, dimension)| *size /= dimension.steps_per_stride);
        let node = self.reshape(node, &dims);
        self.with_rows_repacked(node, shape.element)
    }

    fn shape_of_view(&self, view: &View) -> Shape {
        let size = |size: ScalarId| self.kernel.scalars.as_constant(size).unwrap_or(0) as usize;
        let dims: Vec<usize> = view.extents.iter().map(|extent| size(extent.size)).collect();
        let memory = &self.kernel.memories[view.memory];
        Shape::new(if memory.is_seen_as_words { S32 } else { memory.element }, dims)
    }

    /// Adds a store to the region, in the place of any other to the same view.
    pub fn store_later(&mut self, view: View, node: NodeId) -> Done {
        let (shape, wanted) = (self.shape(node), self.shape_of_view(&view));
        if Shape::new(shape.element, without_ones(&shape.dims)) != wanted {
            return Err(format!("a value of {shape} is given for {wanted}"));
        }
        let node = self.reshape(node, &wanted.dims);
        self.pending.stores.retain(|store| store.view != view);
        self.pending.stores.push(Store { view, node, origin: self.origin });
        Ok(())
    }

    /// Two views are apart if their rows, or their columns, start a constant distance apart and do not reach each other.
    fn may_overlap(&self, a: &View, b: &View) -> bool {
        if a.memory != b.memory {
            return false;
        }
        let ([rows, columns], [other_rows, other_columns]) = (self.spans(a), self.spans(b));
        !rows.is_apart_from(&other_rows) && !columns.is_apart_from(&other_columns)
    }

    /// Those of its rows and of its columns.
    fn spans(&self, view: &View) -> [Span; 2] {
        let [mut rows, mut columns] = [view.row, view.column].map(|corner| {
            let (base, first) = self.kernel.scalars.split(corner);
            Span { base, first: first.into(), length: 1 }
        });
        for (extent, size) in view.extents.iter().zip(self.shape_of_view(view).dims) {
            match extent.stride {
                Stride::Rows(stride) => rows.length += ((size - 1) * stride) as i64,
                Stride::Columns(stride) => columns.length += ((size - 1) * stride) as i64,
            }
        }
        [rows, columns]
    }

    pub fn load_scalar(&mut self, operation: &Operation<'t>) -> Done<Value> {
        let (shape, element) = (self.result_shape(operation)?, self.word_of_smem(&operation.operands)?);
        let half = 1i64 << (shape.element.bits() - 1);
        let facts = if shape.element.is_float() { Facts::NONE } else { Facts::within(-half, half - 1) };
        let word = self.load_word(element, facts);
        Ok(if shape.element.is_float() {
            Value::Vector(self.of_word(word, &shape))
        } else {
            Value::Scalar(word, shape.element)
        })
    }

    pub fn load_word(&mut self, element: Element, facts: Facts) -> ScalarId {
        let (variable, term) = self.scalars().variable(facts);
        self.emit(Effect::Load(variable, element));
        term
    }

    pub fn store_scalar(&mut self, operation: &Operation<'t>) -> Done {
        let (&value, place) = operation.operands.split_first().ok_or("it has too few operands")?;
        let (value, element) = (self.scalar(value)?, self.word_of_smem(place)?);
        self.emit(Effect::Store(element, value));
        Ok(())
    }

    fn word_of_smem(&mut self, place: &[ValueId]) -> Done<Element> {
        let (reference, one) = (self.reference(place.first())?, self.constant(1));
        let memory = &self.kernel.memories[reference.memory];
        let are_both_words = reference.element.bits() == 32 && memory.element.bits() == 32;
        let is_whole = reference.element == memory.element || are_both_words;
        let has_a_word = !memory.element.is_float() || [Bf16, F32].contains(&memory.element);
        if memory.space != Space::Smem || !is_whole || !has_a_word {
            return Err("it takes a reference to integers, f32 or bf16 in SMEM".to_owned());
        }
        let slices: Vec<Slice> =
            self.scalars_of(&place[1..])?.into_iter().map(|start| Slice { start, size: one, step: 1 }).collect();
        let reference = self.checked_slice(reference, &slices)?;
        self.element(&reference)
    }

    pub fn assertion(&mut self, operation: &Operation<'t>) -> Done {
        let [holds] = operands(operation)?;
        let (holds, one) = (self.scalar(holds)?, self.constant(1));
        let failures = self.scalars().by(BinaryOp::Xor, holds, 1);
        let message = operation.attributes.text("msg").unwrap_or_default();
        self.check(failures, one, format!("the count of failures of the check {message:?}"));
        Ok(())
    }

    /// `pl.multiple_of` is a promise, and a broken one would move the wrong elements.
    pub fn assumed_multiple(&mut self, term: ScalarId, multiple: u32) -> Value {
        let (facts, zeros) = (self.kernel.scalars.facts(term), multiple.trailing_zeros().min(30));
        if facts.zeros >= zeros {
            return Value::Scalar(term, S32);
        }
        let (rest, one) = (self.scalars().by(BinaryOp::And, term, (1 << zeros) - 1), self.constant(1));
        self.check(rest, one, format!("the remainder of what was promised to be a multiple of {multiple}"));
        Value::Scalar(self.scalars().term(Scalar::Known(term, Facts { zeros, ..facts })), S32)
    }
}
