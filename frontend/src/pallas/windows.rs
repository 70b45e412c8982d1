//! A `BlockSpec`: where its block lies in the array, and the copies between that and the block's buffer.

use tpuc_tensor::{ElementType, Shape};

use super::Done;
use super::references::{Reference, Slice};
use super::translator::{Translator, Value, needed};
use crate::ir::BinaryOp::{Add, And, Maximum, Minimum, Multiply, Subtract};
use crate::ir::kernel::{Amount, Dma, Effect, Element, Facts, MemoryId, Scalar, ScalarId, Space};
use crate::mlir::{Attribute, Attributes, Block, integer_lists_in};

/// With the number of the operand or of the result.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    In(usize),
    Out(usize),
}

#[derive(Clone)]
pub struct Window<'a, 't> {
    pub direction: Direction,
    array: Reference,
    /// The first slot.
    pub buffer: Reference,
    /// One for each slot.
    semaphores: MemoryId,
    /// Without one, the block is the whole array.
    index_map: Option<&'a Block<'t>>,
    /// Set where the index map counts elements, and not blocks: the padding at the low and at the high ends.
    padding: Option<[Vec<u32>; 2]>,
    pub is_double_buffered: bool,
    /// An output whose blocks may be come back to, so that each is read in first.
    pub is_revisited: bool,
}

impl Window<'_, '_> {
    pub fn is_an_input(&self) -> bool {
        matches!(self.direction, Direction::In(_))
    }
}

/// `[1, 0], [2, 0]`
fn padding_of(kind: &str, rank: usize) -> Option<[Vec<u32>; 2]> {
    let ends: [Vec<u16>; 2] = integer_lists_in(kind)?.try_into().ok()?;
    ends.iter().all(|end| end.len() == rank).then(|| ends.map(|end| end.into_iter().map(u32::from).collect()))
}

impl<'a, 't> Translator<'a, 't> {
    pub fn window(
        &mut self,
        array: Reference,
        (block, space): (&Shape, Space),
        direction: Direction,
        parameters: &Attributes,
    ) -> Done<Window<'a, 't>> {
        let index_map = match parameters.get("transform_indices") {
            Some(Attribute::Symbol(name)) => {
                let function = self.functions().find(|function| function.attributes.text("sym_name") == Some(name));
                Some(&function.ok_or_else(|| format!("it has no index map called `{name}`"))?.regions[0])
            }
            _ => None,
        };
        let padding = parameters.text("window_kind").map(|kind| needed(padding_of(kind, block.rank()), "window_kind"));
        let has_one_step = self.grid.iter().all(|&bound| self.kernel.scalars.as_constant(bound) == Some(1));
        let is_synchronous = parameters.text("pipeline_mode") == Some("synchronous");
        let is_double_buffered = index_map.is_some() && !has_one_step && !is_synchronous;
        let (name, slots) = (self.kernel.memories[array.memory].name.clone(), 1 + usize::from(is_double_buffered));
        let semaphores = Shape::new(ElementType::S32, [slots]);
        Ok(Window {
            direction,
            array,
            semaphores: self.allocate(format!("the semaphores of {name}"), Space::Semaphores, &semaphores, 1)?.memory,
            buffer: self.allocate(name, space, block, slots)?,
            index_map,
            padding: padding.transpose()?,
            is_double_buffered,
            is_revisited: parameters.text("revisit_mode") == Some("any"),
        })
    }

    /// Where a step's block lies along each dimension, as the index map counts.
    pub fn block_indices(
        &mut self,
        window: &Window<'a, 't>,
        step: &[ScalarId],
        prefetched: &[Value],
    ) -> Done<Vec<ScalarId>> {
        let Some(index_map) = window.index_map else { return Ok(Vec::new()) };
        let step = step.iter().map(|&index| Value::Scalar(index, ElementType::S32));
        let results = self.block(index_map, step.chain(prefetched.iter().cloned()).collect())?;
        let mut indices = self.flush_giving(&results)?;
        let (sizes, block) = (self.sizes_of(&window.array), self.sizes_of(&window.buffer));
        if indices.len() != sizes.len() {
            return Err(format!("an index map must give {} indices", sizes.len()));
        }
        let name = self.kernel.memories[window.buffer.memory].name.clone();
        self.on_behalf_of_the_call(format!("index map of {name}"));
        for (dimension, index) in indices.iter_mut().enumerate() {
            let count = match &window.padding {
                Some([low, high]) => sizes[dimension] + (low[dimension] + high[dimension]) as usize,
                None => sizes[dimension].div_ceil(block[dimension]),
            };
            let (bound, facts) = (self.constant(count), self.kernel.scalars.facts(*index));
            self.check(*index, bound, format!("what the index map of {name} gives for dimension {dimension}"));
            let most = count as i32 - 1;
            if facts.least < 0 || facts.most > most {
                let checked = Facts { least: facts.least.clamp(0, most), most: facts.most.clamp(0, most), ..facts };
                *index = self.scalars().term(Scalar::Known(*index, checked));
            }
        }
        Ok(indices)
    }

    /// Notes how much of its array a window is sure to move. Only an index that is one of the grid's own counts as moving.
    pub fn count_the_least_traffic(&mut self, window: &Window, indices: &[ScalarId], step: &[ScalarId]) {
        let (sizes, block) = (self.sizes_of(&window.array), self.sizes_of(&window.buffer));
        let bounds: Option<Vec<i32>> = self.grid.iter().map(|&bound| self.kernel.scalars.as_constant(bound)).collect();
        let Some(mut bounds) = bounds.filter(|bounds| !bounds.contains(&0)) else { return };
        let mut elements = 1;
        for (dimension, (&size, &block)) in sizes.iter().zip(&block).enumerate() {
            let along = indices.get(dimension).and_then(|index| step.iter().position(|other| other == index));
            let blocks = along.map_or(1, |along| std::mem::replace(&mut bounds[along], 1)) as usize;
            let is_whole_block =
                window.padding.is_none() && (along.is_some() || size.is_multiple_of(block) || block >= size);
            elements *= if is_whole_block { size.min(blocks * block) } else { 1 } as u64;
        }
        match window.direction {
            Direction::In(operand) => self.kernel.least_read[operand] = elements,
            Direction::Out(result) => self.kernel.least_written[result] = elements,
        }
    }

    pub fn slot(&mut self, window: &Window, slot: ScalarId) -> Reference {
        let rows = self.kernel.memories[window.buffer.memory].rows / (1 + usize::from(window.is_double_buffered));
        let mut reference = window.buffer.clone();
        reference.row = self.scalars().by(Multiply, slot, rows);
        reference
    }

    /// Starts to move a block in its window's direction. What lies outside the array is left out.
    pub fn start_block(&mut self, window: &Window, indices: &[ScalarId], slot: ScalarId) -> Done {
        self.on_behalf_of(window);
        let (sizes, block) = (self.sizes_of(&window.array), self.sizes_of(&window.buffer));
        let (mut in_array, mut in_buffer, zero) = (Vec::new(), Vec::new(), self.constant(0));
        for (dimension, (&size, &block)) in sizes.iter().zip(&block).enumerate() {
            let (scalars, index) = (&mut self.kernel.scalars, *indices.get(dimension).unwrap_or(&zero));
            let first = match &window.padding {
                Some([low, _]) => scalars.by(Subtract, index, low[dimension]),
                None => scalars.by(Multiply, index, block),
            };
            // The block covers `first..first + block`. Its first `skipped` elements lie before the array, and those from
            // `end` on lie after it.
            let (start, whole) = (scalars.by(Maximum, first, 0), scalars.constant(size));
            let (skipped, left) = (scalars.signed(Subtract, start, first), scalars.signed(Subtract, whole, first));
            let end = scalars.by(Minimum, left, block);
            let count = scalars.signed(Subtract, end, skipped);
            let size = scalars.by(Maximum, count, 0);
            // Even an empty copy starts within its arrays.
            let start = scalars.by(Minimum, start, sizes[dimension] - 1);
            let skipped = scalars.by(Minimum, skipped, block - 1);
            in_array.push(Slice { start, size, step: 1 });
            in_buffer.push(Slice { start: skipped, size, step: 1 });
        }
        let buffer = self.slot(window, slot);
        let (array, buffer) = (self.sliced(window.array.clone(), &in_array)?, self.sliced(buffer, &in_buffer)?);
        let (array, buffer) = (self.view(&array), self.view(&buffer));
        let (source, destination) = if window.is_an_input() { (array, buffer) } else { (buffer, array) };
        let (semaphore, amount) =
            (Element { memory: window.semaphores, index: slot }, Amount { count: self.constant(1), unit: 1 });
        self.start(Dma {
            source,
            destination,
            semaphore,
            amount,
            remote: None,
            ends_in_padding: window.padding.is_none(),
        })
    }

    /// `count` is 1 if the slot's block is on its way, and otherwise 0.
    pub fn wait_for_block(&mut self, window: &Window, slot: ScalarId, count: ScalarId) {
        self.on_behalf_of(window);
        let event = if window.is_an_input() { "arrive" } else { "be written out" };
        let what = format!("{} to {event}", self.kernel.memories[window.buffer.memory].name);
        let semaphore = Element { memory: window.semaphores, index: slot };
        self.emit(Effect::Wait { semaphore, amount: Amount { count, unit: 1 }, what });
    }

    fn on_behalf_of(&mut self, window: &Window) {
        let verb = if window.is_an_input() { "fetch" } else { "write back" };
        self.on_behalf_of_the_call(format!("{verb} {}", self.kernel.memories[window.buffer.memory].name));
    }

    /// The other slot if `turns` is 1, and the same one if it is 0.
    pub fn other_slot(&mut self, slot: ScalarId, turns: ScalarId) -> ScalarId {
        let sum = self.scalars().signed(Add, slot, turns);
        self.scalars().by(And, sum, 1)
    }
}
