//! How a region's nests reach a view of a reference.
//!
//! Loads and stores take whole words. A view that may begin or end in the middle of one goes through a copy of the rows
//! around it, which has a word for each element.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use tpuc_frontend::ir::BinaryOp::{And, Subtract};
use tpuc_frontend::ir::kernel::{MemoryId, ScalarId, Stride, View};
use tpuc_isa::LANES;

use super::Expander;
use crate::Error;
use crate::graph::map::{Affine, Dims, Map};
use crate::graph::{Placement, SourceId, Start};
use crate::nest::{Access, Buffer, BufferId, Buffers, Home, Layout, Nest, NestProgram};

/// The buffers of a region's own program that stand for the kernel's.
#[derive(Default)]
pub struct Locals {
    pub outer: SecondaryMap<BufferId, Option<BufferId>>,
    references: FxHashMap<MemoryId, BufferId>,
    starts: FxHashMap<ScalarId, BufferId>,
}

/// A view, with an axis for each of its extents.
pub struct Placed {
    /// In the region's own program.
    pub reference: BufferId,
    like: Buffer,
    sizes: Dims,
    /// Unless its first row may lie anywhere in a word.
    direct: Option<Access>,
    /// Unless each element has a word of its own, in which case the direct access always serves.
    around: Option<WordsAround>,
}

/// The whole words around a view.
struct WordsAround {
    /// Where they lie in the reference.
    access: Access,
    rows: usize,
    /// Where the view lies among them.
    inside: Access,
}

/// A view's row and column, from its corner on.
fn steps_of(view: &View) -> [Affine; 2] {
    let [mut rows, mut columns] = [Affine::constant(0), Affine::constant(0)];
    for (axis, extent) in view.extents.iter().enumerate() {
        match extent.stride {
            Stride::Rows(stride) => rows = rows.plus(axis, stride as i64),
            Stride::Columns(stride) => columns = columns.plus(axis, stride as i64),
        }
    }
    [rows, columns]
}

impl Expander<'_> {
    pub(super) fn placed(
        &mut self,
        view: &View,
        program: &mut NestProgram,
        locals: &mut Locals,
    ) -> Result<Placed, Error> {
        let (memory, storage) = (&self.kernel.memories[view.memory], self.storage(view.memory));
        let sizes: Dims =
            view.extents.iter().map(|it| self.scalars.as_constant(it.size).unwrap_or(1) as usize).collect();
        let [rows, columns] = steps_of(view);
        let [height, width] = [&rows, &columns].map(|index| index.bounds(&sizes).1 as usize + 1);
        let per_word = self.buffers[storage.buffer].layout.packing;
        let all_rows = memory.rows * per_word / storage.packing;
        if height > all_rows || width > memory.columns {
            return Err(self.unsupported(self.origin, &format!("an access that is larger than {}", memory.name)));
        }

        let (moving, first) = self.scalars.split(view.row);
        let known_part = moving
            .is_none_or(|it| self.scalars.is_multiple_of(it, per_word))
            .then(|| first.rem_euclid(per_word as i32));
        let part = match known_part {
            Some(part) => self.scalars.constant(part),
            None => self.scalars.by(And, view.row, per_word - 1),
        };
        let first_of_word = self.scalars.signed(Subtract, view.row, part);
        let rows_around = (known_part.map_or(per_word - 1, |part| part as usize) + height).next_multiple_of(per_word);
        self.make_room(
            storage.buffer,
            rows_around + if known_part.is_some() { 0 } else { all_rows - height },
            all_rows,
        );

        let like = self.buffers[storage.buffer].clone();
        let array = *locals.references.entry(view.memory).or_insert_with(|| program.buffers.push(like.clone()));
        (program.buffers[array], locals.outer[array]) = (like.clone(), Some(storage.buffer));
        let lanes = (columns, view.column, if self.scalars.is_multiple_of(view.column, LANES) { LANES } else { 1 });
        let zero = self.scalars.constant(0);
        let mut access = |dims: [usize; 2], indices: [(Affine, ScalarId, usize); 2], sizes: &[usize]| {
            let mut access = Access::fixed(array, Map::default());
            for (dimension, (index, first, multiple)) in indices.into_iter().enumerate() {
                let limit = dims[dimension].saturating_sub(1 + index.bounds(sizes).1 as usize) / multiple * multiple;
                let fixed = self.scalars.as_constant(first).map(|first| i64::from(first).clamp(0, limit as i64));
                access.placement.map.0.push(index.shifted(fixed.unwrap_or(0)));
                if fixed.is_none() {
                    access.placement.starts.push(Start { dimension, map: Map::default(), limit, multiple });
                    access.starts.push(self.local_scalar(first, program, locals));
                }
            }
            access
        };
        let dims = [like.dims[0], like.dims[1]];
        let direct = known_part.map(|part| {
            access(dims, [(rows.clone().shifted(part.into()), first_of_word, per_word), lanes.clone()], &sizes)
        });
        let around = (per_word > 1).then(|| {
            let whole_rows = [(Affine::axis(0), first_of_word, per_word), (Affine::axis(1), zero, 1)];
            let words_dims = [rows_around, dims[1]];
            let words = access(dims, whole_rows, &words_dims);
            let inside = access(words_dims, [(rows, part, 1), lanes], &sizes);
            WordsAround { access: words, rows: rows_around, inside }
        });
        Ok(Placed { reference: array, like, sizes, direct, around })
    }

    /// The words around a view may reach past the last row.
    fn make_room(&mut self, buffer: BufferId, rows: usize, least_rows: usize) {
        let Buffer { dims, layout, .. } = &mut self.buffers[buffer];
        dims[0] = dims[0].max(least_rows).max(rows / layout.packing * layout.packing);
        *layout = Layout::row_major(dims, layout.packing);
    }

    fn local_scalar(&mut self, term: ScalarId, program: &mut NestProgram, locals: &mut Locals) -> BufferId {
        *locals.starts.entry(term).or_insert_with(|| {
            let outer = self.in_a_scalar(term);
            let local = program.buffers.push(self.buffers[outer].clone());
            locals.outer[local] = Some(outer);
            local
        })
    }
}

impl Placed {
    /// An access to the view's elements as one to the reference, if the reference's layout serves that.
    pub fn reaching(&self, inner: &Access, sizes: &[usize], is_store: bool) -> Option<Access> {
        let direct = self.direct.as_ref()?;
        let placement = inner.placement.within(&direct.placement)?;
        // The view's own starts are whole words.
        let others = Placement { map: placement.map.clone(), starts: placement.starts[direct.starts.len()..].to_vec() };
        let is_served = self.like.layout.serves(&self.like.dims, &others, sizes, is_store) && !placement.is_scattered();
        is_served.then(|| Access {
            array: direct.array,
            placement,
            starts: [&direct.starts[..], &inner.starts].concat(),
        })
    }

    /// The nests that fill a temporary with the view's elements.
    pub fn load_into(&self, temporary: BufferId, source: SourceId, buffers: &mut Buffers) -> Vec<Nest> {
        let mut copy = Nest::copy(temporary, temporary, buffers, source);
        if let Some(load) = self.reaching(&copy.loads[0], &self.sizes, false) {
            return vec![Nest { loads: vec![load], ..copy }];
        }
        let (fetch, inside) = self.fetch_the_words_around(source, buffers);
        copy.loads = vec![inside];
        vec![fetch, copy]
    }

    /// The reverse.
    pub fn store_from(&self, temporary: BufferId, source: SourceId, buffers: &mut Buffers) -> Vec<Nest> {
        let mut copy = Nest::copy(temporary, temporary, buffers, source);
        if let Some(store) = self.reaching(&copy.stores[0], &self.sizes, true) {
            return vec![Nest { stores: vec![store], ..copy }];
        }
        let (fetch, inside) = self.fetch_the_words_around(source, buffers);
        copy.stores = vec![inside];
        let put_back = Nest { loads: fetch.stores.clone(), stores: fetch.loads.clone(), ..fetch.clone() };
        vec![fetch, copy, put_back]
    }

    /// The nest that copies them to a new temporary, and the access to the view in that.
    fn fetch_the_words_around(&self, source: SourceId, buffers: &mut Buffers) -> (Nest, Access) {
        let around = self.around.as_ref().expect("an unpacked reference serves the whole of any view");
        let dims = [around.rows, self.like.dims[1]].into_iter().collect();
        let words =
            buffers.push(Buffer { dims, home: Home::Temporary, starts_undefined: false, source, ..self.like.clone() });
        let fetch = Nest { loads: vec![around.access.clone()], ..Nest::copy(words, words, buffers, source) };
        (fetch, Access { array: words, ..around.inside.clone() })
    }
}
