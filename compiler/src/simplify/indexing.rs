//! Reads and writes at positions that are known only at run time: dynamic slices, dynamic updates and gathers.
//!
//! Each is an affine map plus starts. HLO clamps a start so that its slice fits, and that is done here, in the graph, so no
//! later stage checks a bound. A start that is a constant or an iota becomes part of the map, which leaves a plain view.

use tpuc_frontend::ir::{BinaryOp, Gather};
use tpuc_isa::LANES;
use tpuc_tensor::ElementType::{self, *};
use tpuc_tensor::Form;

use super::Lowering;
use super::array::Array;
use super::movement::core_map;
use crate::graph::formula::Prim;
use crate::graph::map::{Affine, Map, picked, squeezed};
use crate::graph::{Input, Op, Placement, Port, Start, Value, packing};

/// How many rows of 128 starts a step of a gather's kernel may take. SMEM holds two steps' worth.
const ROWS_OF_STARTS_PER_STEP: usize = 8;
/// With longer rows, a step has enough DMAs to cover their latency.
const LONGEST_JOINED_ROW: usize = 32;

/// No start needs to be a multiple of more elements. A vector of 4-bit ones needs this, as its words hold 8 rows of 128.
const MOST_ALIGNMENT: usize = 8 * LANES;
/// How many operations back a start's alignment is traced: enough for a clamp, and JAX's wrapping of negative indices.
const MOST_ALIGNMENT_DEPTH: usize = 7;

/// A placement, with the values of its starts.
#[derive(Clone)]
struct Place {
    placement: Placement,
    starts: Vec<Value>,
}

/// A dimension, the indices that move along it, and how they are read.
type Movement = (usize, Array, Map);

impl Lowering<'_> {
    /// An index of any integer type as an s32, saturating.
    pub fn index_word(&self, index: &Array) -> Value {
        let low = self.reinterpret(index.value(), U32);
        let word = match index.ty {
            U32 => self.min(low, i32::MAX),
            U64 => self.select(self.eq(index.planes[1], 0), self.min(low, i32::MAX), i32::MAX),
            S64 => {
                let high = index.planes[1];
                self.select(self.eq(high, self.sar(low, 31)), low, self.xor(self.sar(high, 31), i32::MAX))
            }
            Pred | S4 | S8 | S16 | S32 | U4 | U8 | U16 | F8(_) | F16 | Bf16 | F32 | C64 => {
                return self.convert(index.value(), S32);
            }
        };
        self.reinterpret(word, S32)
    }

    /// `map` into `x`, moved by starts that are clamped to fit.
    fn place(&self, x: &Array, map: Map, dims: &[usize], starts: impl Iterator<Item = Movement>) -> Place {
        let mut place = Place { placement: Placement::fixed(core_map(&map, &x.dims, dims)), starts: Vec::new() };
        for (dimension, index, index_map) in starts {
            let limit = x.dims[dimension] - 1 - map[dimension].bounds(dims).1 as usize;
            let limit = limit.min(i32::MAX as usize);
            if limit == 0 {
                continue;
            }
            let clamped = self.min(self.max(self.index_word(&index), 0), limit as u32);
            let clamped = self.tabulated(clamped);
            let dimension = squeezed(&x.dims[..dimension]).len();
            if let Some(start) = self.constant(clamped) {
                place.placement.map.0[dimension].offset += i64::from(start);
            } else if let Op::Iota(starts) = &self.node(clamped).op {
                let moved = &mut place.placement.map.0[dimension];
                *moved = moved.clone().add_scaled(&starts.through(&core_map(&index_map, &index.dims, dims)), 1);
            } else {
                place.placement.starts.push(Start {
                    dimension,
                    map: core_map(&index_map, &index.dims, dims),
                    limit,
                    multiple: self.known_multiple(clamped, MOST_ALIGNMENT_DEPTH),
                });
                place.starts.push(clamped);
            }
        }
        place
    }

    /// A power of two that an integer is certain to be a multiple of. A start that keeps to whole words or tiles needs no copy
    /// of its array in another layout.
    fn known_multiple(&self, value: Value, depth: usize) -> usize {
        use BinaryOp::{Add, And, Maximum, Minimum, Multiply, Subtract};
        let node = self.node(value);
        let of = |operand: usize| self.known_multiple(node.inputs[operand], depth - 1);
        if let Op::Splat(bits) = node.op {
            1 << bits.trailing_zeros().min(MOST_ALIGNMENT.ilog2())
        } else if let Op::PerDevice(column) = &node.op {
            1 << column.values().iter().map(|value| value.trailing_zeros()).fold(MOST_ALIGNMENT.ilog2(), u32::min)
        } else if depth == 0 || !matches!(node.ty, S32 | U32) {
            1
        } else if matches!(node.op, Op::Elementwise(Prim::Binary(Add | Subtract | Minimum | Maximum))) {
            of(0).min(of(1))
        } else if matches!(node.op, Op::Elementwise(Prim::Binary(Multiply | And))) {
            of(0).max(of(1))
        } else if node.op == Op::Elementwise(Prim::Select) {
            of(1).min(of(2))
        } else if matches!(node.op, Op::View(_)) {
            of(0)
        } else {
            1
        }
    }

    fn slice_place(&self, x: &Array, starts: &[Array], dims: &[usize]) -> Place {
        let starts = starts.iter().enumerate().map(|(dimension, start)| (dimension, start.clone(), Map::default()));
        self.place(x, Map::identity(dims.len()), dims, starts)
    }

    pub fn dynamic_slice(&self, x: &Array, starts: &[Array], dims: &[usize]) -> Array {
        if dims.contains(&0) {
            return self.filled(x.ty, 0, dims);
        }
        let place = self.slice_place(x, starts, dims);
        self.array(x.ty, dims, |plane, _, dims| self.read(x.planes[plane], place.clone(), dims))
    }

    /// The starts of a slice that moves along one dimension.
    pub fn starts_along(&self, x: &Array, dimension: usize, position: &Array) -> Vec<Array> {
        (0..x.rank()).map(|axis| if axis == dimension { position.clone() } else { self.filled(S32, 0, &[]) }).collect()
    }

    /// As [`Self::element`], at a position that is a scalar array.
    pub fn element_at(&self, x: &Array, dimension: usize, position: &Array) -> Array {
        let mut dims = x.dims.clone();
        dims[dimension] = 1;
        let mut element = self.dynamic_slice(x, &self.starts_along(x, dimension, position), &dims);
        element.dims.remove(dimension);
        element
    }

    /// The reverse of [`Self::element_at`].
    pub fn with_element(&self, x: &Array, dimension: usize, position: &Array, element: &Array) -> Array {
        let mut element = element.clone();
        element.dims.insert(dimension, 1);
        self.dynamic_update(x, &element, &self.starts_along(x, dimension, position))
    }

    /// The component of each index vector that indexes one dimension.
    pub fn index_component(&self, indices: &Array, vector_dimension: usize, component: usize) -> Array {
        if vector_dimension < indices.rank() {
            self.element(indices, vector_dimension, component)
        } else {
            indices.clone()
        }
    }

    pub fn gather(&self, gather: &Gather, x: &Array, indices: &Array, dims: &[usize]) -> Array {
        if x.is_empty() {
            return self.filled(x.ty, 0, dims);
        }
        let batch_axes: Vec<usize> = (0..dims.len()).filter(|axis| !gather.offset_dims.contains(axis)).collect();
        if let Some(gathered) = self.gather_by_one_list(gather, x, indices, dims, &batch_axes) {
            return gathered;
        }
        let mut offset_axes = gather.offset_dims.iter();
        let index = |dimension: usize| match gather.operand_batching_dims.iter().position(|&at| at == dimension) {
            Some(pair) => {
                let of_indices = gather.start_indices_batching_dims[pair];
                Affine::axis(batch_axes[of_indices - usize::from(of_indices > gather.index_vector_dim)])
            }
            None if gather.collapsed_slice_dims.contains(&dimension) => Affine::constant(0),
            None => offset_axes.next().map_or(Affine::constant(0), |&axis| Affine::axis(axis)),
        };
        let map = (0..x.rank()).map(index).collect();
        let starts = gather.start_index_map.iter().enumerate().map(|(component, &dimension)| {
            let starts = self.index_component(indices, gather.index_vector_dim, component);
            (dimension, starts, Map::of_axes(batch_axes.iter().copied()))
        });
        self.gathered(x, map, dims, starts)
    }

    /// Starts go to SMEM in whole rows of 128, and it has room for few. So many short rows of them are joined into one
    /// list, which a kernel can take in a single step.
    fn gather_by_one_list(
        &self,
        gather: &Gather,
        x: &Array,
        indices: &Array,
        dims: &[usize],
        batch_axes: &[usize],
    ) -> Option<Array> {
        let batch = squeezed(&picked(dims, batch_axes.iter().copied()));
        let (&row, outer) = batch.split_last()?;
        let is_plain = gather.start_index_map.len() == 1
            && gather.operand_batching_dims.is_empty()
            && batch_axes.iter().copied().eq(0..batch_axes.len())
            && batch_axes.len() < dims.len();
        if !is_plain || row > LONGEST_JOINED_ROW || outer.iter().product::<usize>() <= ROWS_OF_STARTS_PER_STEP {
            return None;
        }
        let count = batch.iter().product();
        let list_dims = [&[count], &dims[batch_axes.len()..]].concat();
        let mut by_list = gather.clone();
        by_list.offset_dims = (1..list_dims.len()).collect();
        by_list.index_vector_dim = 1;
        Some(self.reshaped(&self.gather(&by_list, x, &self.reshaped(indices, &[count]), &list_dims), dims))
    }

    /// `x` read through `map`, which each start moves along one dimension.
    pub fn gathered(&self, x: &Array, map: Map, dims: &[usize], starts: impl Iterator<Item = Movement>) -> Array {
        let place = self.place(x, map, dims, starts);
        self.array(x.ty, dims, |plane, _, dims| self.read(x.planes[plane], place.clone(), dims))
    }

    fn read(&self, array: Value, place: Place, dims: &[usize]) -> Value {
        let (array, mut place) = self.beneath_view(array, &place).unwrap_or((array, place));
        let node = self.node(array);
        if place.starts.is_empty() || matches!(node.op, Op::Splat(_)) {
            return self.view(array, &place.placement.map, dims);
        }
        // A DMA cannot pick one row out of a word, so whole words are fetched, and the row is shifted down.
        if let (&Op::Parameter(port), Some(at)) = (&node.op, single_packed_row(&place.placement, node.ty))
            && !self.is_donated(port)
        {
            let (per_word, start) = (packing(node.ty), &mut place.placement.starts[at]);
            let offset = std::mem::take(&mut place.placement.map.0[start.dimension].offset);
            let row = self.add(place.starts[at], offset as u32);
            let shift = self.view(self.mul(self.and(row, per_word as u32 - 1), 32 / per_word as u32), &start.map, dims);
            let mut word_dims = node.dims.clone();
            word_dims[start.dimension] = word_dims[start.dimension].div_ceil(per_word);
            (start.limit, start.multiple) = ((start.limit + offset as usize) / per_word, 1);
            place.starts[at] = self.shr(row, per_word.ilog2());
            let words = self.read(self.node_of(Op::Words(port), U32, &word_dims, &[]), place, dims);
            return self.of_bits(&[self.shr(words, self.reinterpret(shift, U32))], node.ty)[0];
        }
        if let &Op::Parameter(port) = &node.op
            && Form::of(&node.dims, packing(node.ty)) == Form::FoldedVector
            && place.placement.map[0].terms.is_empty()
            && !self.is_donated(port)
        {
            return self.read_folded(array, port, place, dims);
        }
        // Each element of a scattered read may have a DMA of its own, so it lands in a word of its own.
        let landed = match node.ty {
            _ if packing(node.ty) == 1 || !place.placement.is_scattered() => node.ty,
            Bf16 => F32,
            Pred | S4 | S8 | S16 | S32 | S64 | U4 | U8 | U16 | U32 | U64 | F8(_) | F16 | F32 | C64 => S32,
        };
        let inputs = [&[array], &place.starts[..]].concat();
        let gathered = self.node_of(Op::Gather(place.placement), landed, dims, &inputs);
        if let F8(_) = node.ty { self.reinterpret(gathered, node.ty) } else { self.convert(gathered, node.ty) }
    }

    /// Single elements of a parameter that is a folded vector, each shifted down from the word that holds it.
    fn read_folded(&self, array: Value, port: Port, mut place: Place, dims: &[usize]) -> Value {
        let (ty, length) = (self.ty(array), self.dims(array)[0]);
        let (per_word, lanes) = (packing(ty) as u32, LANES as u32);
        let index = self.add(place.starts[0], std::mem::take(&mut place.placement.map.0[0].offset) as u32);
        let row = self.shr(index, lanes.ilog2());
        place.starts[0] = self.add(self.mul(self.shr(row, per_word.ilog2()), lanes), self.and(index, lanes - 1));
        let word_count = length.div_ceil(LANES * packing(ty)) * LANES;
        let start = &mut place.placement.starts[0];
        (start.limit, start.multiple) = (word_count - 1, 1);
        let shift = self.view(self.mul(self.and(row, per_word - 1), ty.bits()), &start.map, dims);
        let words = self.read(self.node_of(Op::Words(port), U32, &[word_count], &[]), place, dims);
        self.of_bits(&[self.shr(words, self.reinterpret(shift, U32))], ty)[0]
    }

    /// The same place in the array that `array` is a view of, if each start moves just one dimension of that.
    fn beneath_view(&self, array: Value, place: &Place) -> Option<(Value, Place)> {
        let node = self.node(array);
        let Op::View(view) = &node.op else { return None };
        let mut beneath = Place { placement: Placement::fixed(view.through(&place.placement.map)), starts: Vec::new() };
        for (start, &value) in place.placement.starts.iter().zip(&place.starts) {
            let mut moved = (0..view.len()).filter(|&dimension| view[dimension].factor(start.dimension) != 0);
            let Some(dimension) = moved.next() else { continue };
            let taken = beneath.placement.starts.iter().any(|other| other.dimension == dimension);
            if moved.next().is_some() || taken || view[dimension].factor(start.dimension) != 1 {
                return None;
            }
            beneath.placement.starts.push(Start { dimension, ..start.clone() });
            beneath.starts.push(value);
        }
        Some((node.inputs[0], beneath))
    }

    pub fn dynamic_update(&self, x: &Array, update: &Array, starts: &[Array]) -> Array {
        if update.is_empty() {
            return x.clone();
        }
        let place = self.slice_place(x, starts, &update.dims);
        x.with(x.ty, x.planes.iter().zip(&update.planes).map(|(&base, &value)| self.write(base, value, place.clone())))
    }

    fn write(&self, base: Value, value: Value, mut place: Place) -> Value {
        let node = self.node(base);
        if let Some(selected) = self.write_by_selection(base, value, &place) {
            return selected;
        }
        // To replace one row of a word, the whole word is read, changed and written.
        let fills_its_words =
            |&at: &usize| node.dims[place.placement.starts[at].dimension].is_multiple_of(packing(node.ty));
        let Some(at) = single_packed_row(&place.placement, node.ty).filter(fills_its_words) else {
            return self.update(base, value, &place.placement, &place.starts);
        };
        let (per_word, row) = (packing(node.ty), place.starts[at]);
        let start = &mut place.placement.starts[at];
        let rows_axis = place.placement.map[..start.dimension].iter().filter(|index| !index.terms.is_empty()).count();
        let mut dims = self.dims(value);
        dims.insert(rows_axis, per_word);
        let without_rows = Map::of_axes((0..dims.len()).filter(|&axis| axis != rows_axis));
        place.placement.map = place.placement.map.through(&without_rows);
        place.placement.map.0[start.dimension] = Affine::axis(rows_axis);
        (start.limit, start.multiple) = (start.limit / per_word * per_word, per_word);
        place.starts[at] = self.and(row, -(per_word as i32));
        let present =
            self.node_of(Op::Gather(place.placement.clone()), node.ty, &dims, &[&[base], &place.starts[..]].concat());
        let rows = self.node_of(Op::Iota(Affine::axis(rows_axis)), S32, &dims, &[]);
        let is_replaced = self.eq(rows, self.view(self.and(row, per_word as u32 - 1), &Map::default(), &dims));
        let words = self.select(is_replaced, self.view(value, &without_rows, &dims), present);
        self.update(base, words, &place.placement, &place.starts)
    }

    /// Whether a parameter's memory may be overwritten: a result takes it, or a region of a Pallas kernel loads it.
    fn is_donated(&self, port: Port) -> bool {
        self.is_a_region || self.interface.borrow().aliases.iter().any(|alias| alias.1 == port.index)
    }

    /// A parameter that was not donated would have to be copied first. A select needs no copy, and fuses.
    fn write_by_selection(&self, base: Value, value: Value, place: &Place) -> Option<Value> {
        let node = self.node(base);
        let Op::Parameter(port) = node.op else { return None };
        let Placement { map, starts } = &place.placement;
        let written: Vec<usize> = (0..map.len()).filter(|&dimension| !map[dimension].terms.is_empty()).collect();
        if self.is_donated(port)
            || starts.is_empty()
            || !written.iter().map(|&dimension| node.dims[dimension]).eq(self.dims(value))
        {
            return None;
        }
        let hits = (0..map.len()).filter(|dimension| !written.contains(dimension)).map(|dimension| {
            let position = self.node_of(Op::Iota(Affine::axis(dimension)), S32, &node.dims, &[]);
            let moving = starts.iter().position(|start| start.dimension == dimension);
            let fixed = (map[dimension].offset as u32).like(position, self);
            self.eq(position, moving.map_or(fixed, |at| self.view(place.starts[at], &Map::default(), &node.dims)))
        });
        let hit = hits.reduce(|a, b| self.and(a, b))?;
        Some(self.select(hit, self.view(value, &Map::of_axes(written.iter().copied()), &node.dims), base))
    }
}

/// The start that picks a single one of the rows that share words, if there is one.
fn single_packed_row(placement: &Placement, ty: ElementType) -> Option<usize> {
    let rows =
        placement.map.len().checked_sub(2).filter(|&rows| packing(ty) > 1 && placement.map[rows].terms.is_empty())?;
    placement.starts.iter().position(|start| start.dimension == rows && start.limit >= packing(ty))
}
