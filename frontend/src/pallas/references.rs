//! References. However it has been sliced, reshaped or bitcast, each is a corner in one memory, and a stride for each dimension.

use tpuc_tensor::{ElementType, Shape};

use super::Done;
use super::nodes::without_ones;
use super::translator::{Translator, Value, element_type, needed, operand_groups};
use crate::ir::BinaryOp::{Add, Multiply, ShiftRightArithmetic, Subtract};
use crate::ir::kernel::{Effect, Element, Extent, Memory, MemoryId, ScalarId, Space, Stride, View};
use crate::limits;
use crate::mlir::{Operation, Type, ValueId};

/// A tile of 32-bit words.
const TILE_ROWS: usize = 8;
const TILE_COLUMNS: usize = 128;

#[derive(Clone)]
pub struct Reference {
    pub memory: MemoryId,
    pub element: ElementType,
    pub row: ScalarId,
    pub column: ScalarId,
    pub dimensions: Vec<Dimension>,
    /// Set where it has been bitcast to a wider type: the memory's elements that each of its own is made of.
    pub parts: Option<Extent>,
    /// The bounds checks of its slices, put off until it is accessed. A wait takes only its size, and so checks nothing.
    checks: Vec<Check>,
}

#[derive(Clone, Copy)]
pub struct Dimension {
    pub size: ScalarId,
    pub stride: Stride,
    /// After a bitcast to a narrower type, so many steps make one stride.
    pub steps_per_stride: usize,
    /// Where it may run on into the padding of an array in HBM: how many of its elements come before that.
    pub present: Option<ScalarId>,
}

#[derive(Clone)]
struct Check {
    value: ScalarId,
    bound: ScalarId,
    what: String,
}

/// A range along one dimension.
#[derive(Clone, Copy)]
pub struct Slice {
    pub start: ScalarId,
    pub size: ScalarId,
    pub step: usize,
}

impl Stride {
    fn times(self, factor: usize) -> Stride {
        match self {
            Stride::Rows(rows) => Stride::Rows(rows.saturating_mul(factor)),
            Stride::Columns(columns) => Stride::Columns(columns.saturating_mul(factor)),
        }
    }
}

/// The shape and the memory space of a `memref`. Semaphores count as s32.
pub fn declared(ty: &Type) -> Done<(Shape, Option<Space>)> {
    let Type::Memref { dims, element, space } = ty else { return Err("a reference was expected".to_owned()) };
    let dims = dims.iter().copied().collect::<Option<Vec<usize>>>().ok_or("an allocation must have fixed sizes")?;
    let (element, space) = match *space {
        "semaphore_mem" => (ElementType::S32, Some(Space::Semaphores)),
        "vmem" => (element_type(element)?, Some(Space::Vmem)),
        "smem" => (element_type(element)?, Some(Space::Smem)),
        "any" | "hbm" => (element_type(element)?, None),
        _ => return Err(format!("the memory space `{space}` is not supported")),
    };
    Ok((Shape::new(element, dims), space))
}

impl<'t> Translator<'_, 't> {
    /// Gives the first of `slots` copies of the shape, which lie one below the other.
    pub fn new_memory(&mut self, name: String, space: Space, shape: &Shape, slots: usize) -> Done<Reference> {
        let (element, mut sizes) = (shape.element, without_ones(&shape.dims));
        let (columns, slab_rows) = (sizes.pop().unwrap_or(1), sizes.pop().unwrap_or(1));
        let slab_pitch = if slab_rows == 1 { 1 } else { slab_rows.next_multiple_of(element.per_word()) };
        let rows = sizes.iter().fold(slots * slab_pitch, |rows, &size| rows.saturating_mul(size));
        let size = if space.is_in_hbm() { rows.max(columns) } else { rows.saturating_mul(columns) };
        if shape.dims.contains(&0) || size > limits::KERNEL_ELEMENTS {
            return Err(format!("{name} is {shape}, which is empty or too large for any chip"));
        }
        let origin = self.origin;
        let memory = Memory {
            name,
            space,
            element,
            rows,
            columns,
            slab_rows,
            slab_pitch,
            has_merged_slabs: false,
            is_seen_as_words: false,
            origin,
        };

        let mut strides = [Stride::Columns(1), Stride::Rows(1)].into_iter();
        let (mut dimensions, mut slab_stride) = (Vec::new(), slab_pitch);
        for &size in shape.dims.iter().rev() {
            let within_a_slab = if size == 1 { Some(Stride::Rows(0)) } else { strides.next() };
            let stride = within_a_slab.unwrap_or(Stride::Rows(slab_stride));
            slab_stride *= if within_a_slab.is_none() { size } else { 1 };
            dimensions.insert(0, Dimension { size: self.constant(size), stride, steps_per_stride: 1, present: None });
        }
        let (memory, zero) = (self.kernel.memories.push(memory), self.constant(0));
        Ok(Reference { memory, element, row: zero, column: zero, dimensions, parts: None, checks: Vec::new() })
    }

    pub fn is_in_memory_space(&mut self, operation: &Operation) -> Done<Value> {
        let space = self.kernel.memories[self.reference(operation.operands.first())?.memory].space;
        let is_there = match needed(operation.attributes.text("memory_space"), "memory_space")? {
            "hbm" => space.is_in_hbm(),
            "vmem" => space == Space::Vmem,
            "smem" => space == Space::Smem,
            other => return Err(format!("the memory space `{other}` is not supported")),
        };
        Ok(Value::Scalar(self.constant(usize::from(is_there)), ElementType::Pred))
    }

    /// A memory that lasts until the end of the innermost scope.
    pub fn allocate(&mut self, name: String, space: Space, shape: &Shape, slots: usize) -> Done<Reference> {
        let reference = self.new_memory(name, space, shape, slots)?;
        self.allocations.push(reference.memory);
        self.kernel.memories[reference.memory].is_seen_as_words = self.words.allocated(reference.memory);
        Ok(reference)
    }

    pub fn scratch(&mut self, name: String, ty: &Type) -> Done<Reference> {
        let (shape, space) = declared(ty)?;
        let space = space.ok_or("scratch memory in HBM is not supported: make it a further output")?;
        let reference = self.allocate(name, space, &shape, 1)?;
        if matches!(ty, Type::Memref { element: "!tpu.semaphore", .. }) {
            self.keep_a_tally(reference.memory, &shape)?;
        }
        Ok(reference)
    }

    pub fn allocation(&mut self, operation: &Operation<'t>) -> Done<Value> {
        let name = if operation.name == "tpu.sem_alloc" { "a scoped semaphore" } else { "a scoped buffer" };
        self.scratch(name.to_owned(), self.result_type(operation)?).map(Value::Reference)
    }

    pub fn reference(&self, id: Option<&ValueId>) -> Done<Reference> {
        match id.map(|&id| self.value(id)).transpose()? {
            Some(Value::Reference(reference)) => Ok(reference),
            _ => Err("an operand must be a reference".to_owned()),
        }
    }

    pub fn transformed(&mut self, operation: &Operation<'t>) -> Done<Reference> {
        let reference = self.reference(operation.operands.first())?;
        let Type::Memref { dims, element, .. } = self.result_type(operation)? else {
            return Err("it must give a reference".to_owned());
        };
        match operation.name {
            "tpu.memref_slice" => {
                let [_, starts, sizes] = operand_groups(operation)?;
                let (starts, mut sizes) = (self.scalars_of(starts)?, self.scalars_of(sizes)?.into_iter());
                let mut slices = Vec::new();
                for (&start, size) in starts.iter().zip(dims) {
                    let size = size.map(|size| self.constant(size.min(i32::MAX as usize))).or_else(|| sizes.next());
                    slices.push(Slice { start, size: size.ok_or("a size is missing")?, step: 1 });
                }
                let reference = self.with_its_padding(reference, dims);
                self.checked_slice(reference, &slices)
            }
            "tpu.memref_squeeze" => self.squeezed(reference, &self.mlir.values[operation.operands[0]].ty, dims),
            "tpu.memref_reshape" => self.reshaped(reference, dims),
            "tpu.memref_bitcast" => self.reinterpreted(reference, element_type(element)?),
            "tpu.annotate" | "memref.memory_space_cast" => Ok(reference),
            name => unreachable!("{name} does not transform a reference"),
        }
    }

    /// `emit_pipeline` rounds the dynamic size of a last block up to whole tiles, as a chip pads its arrays to those.
    fn with_its_padding(&mut self, mut reference: Reference, sizes: &[Option<usize>]) -> Reference {
        if !self.kernel.memories[reference.memory].space.is_in_hbm() {
            return reference;
        }
        let rows = TILE_ROWS * reference.element.per_word();
        let tile = if sizes.len() == 1 { [rows * TILE_COLUMNS, 1] } else { [TILE_COLUMNS, rows] };
        for ((dimension, size), tile) in reference.dimensions.iter_mut().zip(sizes).rev().zip(tile) {
            let whole = self.kernel.scalars.as_constant(dimension.size).map(|whole| whole as usize);
            if let Some(whole) = whole.filter(|whole| size.is_none() && !whole.is_multiple_of(tile)) {
                dimension.present = dimension.present.or(Some(dimension.size));
                dimension.size = self.constant(whole.next_multiple_of(tile));
            }
        }
        reference
    }

    /// A slice that the author has asked for, and that may be out of range.
    pub fn checked_slice(&mut self, mut reference: Reference, slices: &[Slice]) -> Done<Reference> {
        let (name, mut slices) = (self.kernel.memories[reference.memory].name.clone(), slices.to_vec());
        for (number, (slice, dimension)) in slices.iter_mut().zip(&reference.dimensions).enumerate() {
            let scalars = &mut self.kernel.scalars;
            let last = scalars.by(Subtract, slice.size, 1);
            let span = scalars.by(Multiply, last, slice.step);
            let bound = scalars.signed(Subtract, dimension.size, span);
            let fixed_span = scalars.as_constant(slice.size).map(|size| (i64::from(size) - 1) * slice.step as i64);
            if fixed_span.is_some_and(|span| span < 0 || span >= scalars.facts(dimension.size).most.into()) {
                return Err(format!("the slice is empty, or longer than dimension {number} of {name}"));
            }
            if fixed_span.is_none() || scalars.as_constant(dimension.size).is_none() {
                let what = format!("the size of a slice along dimension {number} of {name}");
                reference.checks.push(Check { value: slice.size, bound: scalars.by(Add, dimension.size, 1), what });
            }
            let noun = if fixed_span == Some(0) { "the index" } else { "the start of a slice" };
            let what = format!("{noun} along dimension {number} of {name}");
            reference.checks.push(Check { value: slice.start, bound, what });
            // A start that is always out of range faults only if it is reached. Until then, any valid start will do.
            let (start, bound) = (scalars.facts(slice.start), scalars.facts(bound));
            if start.most < 0 || start.least >= bound.most {
                slice.start = scalars.constant(0);
            }
        }
        self.sliced(reference, &slices)
    }

    pub fn sliced(&mut self, mut reference: Reference, slices: &[Slice]) -> Done<Reference> {
        if slices.len() != reference.dimensions.len() {
            return Err(format!("it takes an index for each of {} dimensions", reference.dimensions.len()));
        }
        let scalars = &mut self.kernel.scalars;
        for (dimension, &Slice { start, size, step }) in reference.dimensions.iter_mut().zip(slices) {
            let steps = dimension.steps_per_stride;
            if steps > 1 && !(step == 1 && scalars.is_multiple_of(start, steps) && scalars.is_multiple_of(size, steps))
            {
                return Err(
                    "a slice of a bitcast reference must be known to take whole elements of the original".to_owned()
                );
            }
            let (corner, stride) = match dimension.stride {
                Stride::Rows(rows) => (&mut reference.row, rows),
                Stride::Columns(columns) => (&mut reference.column, columns),
            };
            let strides = scalars.by(ShiftRightArithmetic, start, steps.ilog2());
            let offset = scalars.by(Multiply, strides, stride);
            *corner = scalars.signed(Add, *corner, offset);
            dimension.present = dimension.present.map(|present| scalars.signed(Subtract, present, start));
            (dimension.size, dimension.stride) = (size, dimension.stride.times(step));
        }
        Ok(reference)
    }

    /// The types say which dimensions go: a size that they leave dynamic may have folded to 1 here, and must stay.
    fn squeezed(&mut self, mut reference: Reference, given: &Type, dims: &[Option<usize>]) -> Done<Reference> {
        let Type::Memref { dims: given, .. } = given else { return Err("it takes a reference".to_owned()) };
        let (mut given, mut wanted) = (given.iter(), dims.iter().peekable());
        reference.dimensions.retain(|dimension| {
            let is_one = given.next() == Some(&Some(1)) && self.kernel.scalars.as_constant(dimension.size) == Some(1);
            wanted.next_if(|&&size| !is_one || size == Some(1)).is_some() || !is_one
        });
        if reference.dimensions.len() != dims.len() {
            return Err("only a size of 1 can be dropped".to_owned());
        }
        Ok(reference)
    }

    /// Joins the dimensions that run on from one another, and cuts those runs up anew.
    fn reshaped(&mut self, reference: Reference, dims: &[Option<usize>]) -> Done<Reference> {
        let refusal = || "a reference's reshape must keep its columns apart from its rows, and skip no gaps".to_owned();
        let mut runs: Vec<(usize, Stride)> = Vec::new();
        for dimension in &reference.dimensions {
            let is_plain = dimension.steps_per_stride == 1 && dimension.present.is_none();
            let size = self.kernel.scalars.as_constant(dimension.size).filter(|_| is_plain);
            let size = size
                .ok_or("a reshape after a slice of dynamic size, or a narrowing bitcast, is not supported")?
                as usize;
            match runs.last_mut() {
                _ if size == 1 => {}
                Some(run) if run.1 == dimension.stride.times(size) => *run = (run.0 * size, dimension.stride),
                _ => runs.push((size, dimension.stride)),
            }
        }
        let memory = &mut self.kernel.memories[reference.memory];
        let pitch = memory.slab_pitch;
        let leaves_its_slab =
            |run: &(usize, Stride)| matches!(run.1, Stride::Rows(rows) if rows < pitch && run.0 * rows > pitch);
        memory.has_merged_slabs |= runs.iter().any(leaves_its_slab);
        let mut dimensions = Vec::new();
        for size in dims.iter().rev() {
            let (size, mut stride) = (size.filter(|&size| size > 0).ok_or_else(refusal)?, Stride::Rows(0));
            if size > 1 {
                let run = runs.pop().filter(|run| run.0.is_multiple_of(size)).ok_or_else(refusal)?;
                runs.extend((run.0 > size).then(|| (run.0 / size, run.1.times(size))));
                stride = run.1;
            }
            dimensions.insert(0, Dimension { size: self.constant(size), stride, steps_per_stride: 1, present: None });
        }
        if runs.is_empty() { Ok(Reference { dimensions, ..reference }) } else { Err(refusal()) }
    }

    /// Between types of different widths, it is the dimension before the last that changes.
    fn reinterpreted(&mut self, mut reference: Reference, element: ElementType) -> Done<Reference> {
        let (from, to) = (reference.element.bits() as usize, element.bits() as usize);
        if from != to {
            let is_plain = reference.parts.is_none() && reference.dimensions.iter().all(|it| it.steps_per_stride == 1);
            let ([.., rows, _], true) = (&mut reference.dimensions[..], is_plain) else {
                return Err("a reference can change its width only once, and needs two dimensions for that".to_owned());
            };
            let scalars = &mut self.kernel.scalars;
            if from > to {
                (rows.size, rows.steps_per_stride) = (scalars.by(Multiply, rows.size, from / to), from / to);
            } else if scalars.is_multiple_of(rows.size, to / from) {
                reference.parts = Some(Extent { size: scalars.constant(to / from), stride: rows.stride });
                rows.size = scalars.by(ShiftRightArithmetic, rows.size, (to / from).ilog2());
                rows.stride = rows.stride.times(to / from);
            } else {
                return Err("its rows do not make whole elements of the wider type".to_owned());
            }
        }
        Ok(Reference { element, ..reference })
    }

    /// Emits a check that `0 <= value < bound`, unless the facts prove it or every path to here has checked it.
    pub fn check(&mut self, value: ScalarId, bound: ScalarId, what: String) {
        let (facts, least_bound) = (self.kernel.scalars.facts(value), self.kernel.scalars.facts(bound).least);
        let is_done = self.available.iter().any(|available| available.checked.contains(&(value, bound)));
        if !is_done && (facts.least < 0 || facts.most >= least_bound) {
            if let Some(innermost) = self.available.last_mut() {
                innermost.checked.insert((value, bound));
            }
            self.emit(Effect::Check { value, bound, what });
        }
    }

    /// The memory's elements that a reference covers. Its bounds are checked from here on.
    pub fn view(&mut self, reference: &Reference) -> View {
        for Check { value, bound, what } in reference.checks.iter().cloned() {
            self.check(value, bound, what);
        }
        let scalars = &mut self.kernel.scalars;
        let extent = |&Dimension { size, stride, steps_per_stride, .. }: &Dimension| Extent {
            size: scalars.by(ShiftRightArithmetic, size, steps_per_stride.ilog2()),
            stride,
        };
        let mut extents: Vec<Extent> = reference.dimensions.iter().map(extent).collect();
        if let Some(parts) = reference.parts {
            extents.insert(extents.len().saturating_sub(1), parts);
        }
        extents.retain(|extent| scalars.as_constant(extent.size) != Some(1));
        View { memory: reference.memory, row: reference.row, column: reference.column, extents }
    }

    /// The one word or semaphore that a reference covers.
    pub fn element(&mut self, reference: &Reference) -> Done<Element> {
        let View { memory, row, column, extents } = self.view(reference);
        if !extents.is_empty() {
            return Err(format!("it takes a single element of {}", self.kernel.memories[memory].name));
        }
        let first = self.kernel.scalars.by(Multiply, row, self.kernel.memories[memory].columns);
        Ok(Element { memory, index: self.scalars().signed(Add, first, column) })
    }
}
