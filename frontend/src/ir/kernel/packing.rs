//! Decides in which memories neighbouring rows of a narrow type share their words.
//!
//! A DMA moves only whole words, and cannot pack or unpack them. So the memories that DMAs connect form a class, and a class
//! is packed only if each of its memories can be and each of its DMAs provably moves whole words. Otherwise each element has
//! a word of its own.

use cranelift_entity::EntityRef;
use petgraph::unionfind::UnionFind;
use tpuc_tensor::ElementType;

use super::{Dma, Effect, Kernel, Memory, MemoryId, OriginId, Space, Statement, Stride, View};

impl Memory {
    pub fn elements_per_word(&self) -> usize {
        self.element.per_word()
    }
}

impl Kernel {
    pub fn dmas(&self) -> Vec<(&Dma, OriginId)> {
        let mut dmas = Vec::new();
        Statement::for_each_effect(&self.body, &mut |effect, origin| {
            if let Effect::Start(dma) = effect {
                dmas.push((&**dma, origin));
            }
        });
        dmas
    }

    /// For each memory, how many of its rows share a word.
    pub fn packings(&self) -> Vec<usize> {
        let can_pack = |it: &Memory| it.slab_rows > 1 && it.space != Space::Smem && it.element != ElementType::Pred;
        let narrow = self.memories.iter().filter(|(_, memory)| memory.elements_per_word() > 1);
        let mut unpacked: Vec<MemoryId> = narrow.filter(|(_, memory)| !can_pack(memory)).map(|(id, _)| id).collect();
        let mut classes = UnionFind::new(self.memories.len());
        for (dma, _) in self.dmas() {
            classes.union(dma.source.memory.index(), dma.destination.memory.index());
            if !self.moves_whole_words(dma) {
                unpacked.push(dma.source.memory);
            }
        }
        let mut is_unpacked = vec![false; self.memories.len()];
        unpacked.into_iter().for_each(|id| is_unpacked[classes.find(id.index())] = true);
        let packing = |(id, memory): (MemoryId, &Memory)| {
            if is_unpacked[classes.find(id.index())] { 1 } else { memory.elements_per_word() }
        };
        self.memories.iter().map(packing).collect()
    }

    fn moves_whole_words(&self, dma: &Dma) -> bool {
        let is_narrow = |view: &&View| self.memories[view.memory].elements_per_word() > 1;
        let narrow_ends = [&dma.source, &dma.destination].into_iter().filter(is_narrow);
        let extents: Vec<Option<usize>> = narrow_ends.map(|view| self.packed_extent(dma, view)).collect();
        let is_bitcast = dma.source.extents.len() != dma.destination.extents.len();
        extents.iter().all(Option::is_some) && (is_bitcast || extents.first() == extents.last())
    }

    /// Which extent of one end of a DMA runs along the rows that share words, if that end covers only whole words.
    fn packed_extent(&self, dma: &Dma, view: &View) -> Option<usize> {
        let memory = &self.memories[view.memory];
        let per_word = memory.elements_per_word();
        let packed = view.extents.iter().position(|extent| extent.stride == Stride::Rows(1))?;
        let size = view.extents[packed].size;
        let starts_on_a_word = self.scalars.is_multiple_of(view.row, per_word);
        let fills_its_slab =
            self.scalars.as_constant(size) == Some(memory.slab_rows as i32) && !memory.has_merged_slabs;
        let ends_on_a_word = dma.ends_in_padding || fills_its_slab || self.scalars.is_multiple_of(size, per_word);
        let steps_by_words = view.extents.iter().all(|extent| match extent.stride {
            Stride::Rows(rows) => rows == 1 || rows.is_multiple_of(per_word),
            Stride::Columns(_) => true,
        });
        (starts_on_a_word && ends_on_a_word && steps_by_words).then_some(packed)
    }
}
