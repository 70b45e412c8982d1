//! Gives each of a kernel's memories a buffer.
//!
//! In VMEM it is a row-major matrix, with neighbouring rows of a narrow type sharing their words as they do in HBM, where the
//! kernel's DMAs allow that.

use cranelift_entity::EntityRef;
use itertools::Itertools;
use tpuc_frontend::ir::kernel::{Memory, MemoryId, OriginId, Space, Statement};
use tpuc_isa::LANES;
use tpuc_tensor::ElementType;

use super::Expander;
use crate::Error;
use crate::abi::{smem, vmem::SPILL_ROWS};
use crate::graph::formula::{Formula, Prim, Term};
use crate::graph::{SourceId, packing};
use crate::nest::{Buffer, BufferId, Home, Layout, Nest, size_text};
use crate::simplify::plane_type;

/// How many buffers the message lists when they do not fit.
const LARGEST_LISTED: usize = 5;

/// A buffer, and how a memory's rows and columns lie in it. All is in words.
#[derive(Clone, Copy)]
pub struct Storage {
    pub buffer: BufferId,
    pub packing: usize,
    /// From one row of words to the next.
    pub pitch: usize,
    /// From one slab to the next, unless rows simply run on.
    pub slab_stride: Option<usize>,
    /// From one tile of 128 columns to the next, likewise.
    pub tile_stride: Option<usize>,
}

/// Between the program's buffers and those that stand in for them.
#[derive(Default)]
pub struct Copies {
    pub before: Vec<Nest>,
    pub after: Vec<Nest>,
}

impl Expander<'_> {
    pub(super) fn storage(&self, memory: MemoryId) -> Storage {
        self.storage[memory].expect("semaphores are neither loaded nor copied")
    }

    pub(super) fn new_buffer(
        &mut self,
        ty: ElementType,
        dims: &[usize],
        home: Home,
        packing: usize,
        source: SourceId,
    ) -> BufferId {
        let (layout, starts_undefined) = (Layout::row_major(dims, packing), home == Home::Reference);
        self.buffers.push(Buffer { ty, dims: dims.into(), home, layout, index_limit: None, starts_undefined, source })
    }

    pub(super) fn place_memories(&mut self, operands: &[BufferId], results: &[BufferId]) -> Result<Copies, Error> {
        let (packings, mut copies) = (self.kernel.packings(), Copies::default());
        self.check_bitcasts(&packings)?;
        for (id, memory) in &self.kernel.memories {
            let (ty, source, packing) = (plane_type(memory.element), self.source(memory.origin), packings[id.index()]);
            let own = |buffer, pitch| Storage { buffer, packing, pitch, slab_stride: None, tile_stride: None };
            self.storage[id] = match memory.space {
                Space::Operand(number) if self.kernel.aliases.iter().any(|alias| alias.1 == number) => None,
                Space::Operand(number) => Some(self.in_hbm(id, operands[number], packing, &mut copies)),
                Space::Result(number) => Some(self.in_hbm(id, results[number], packing, &mut copies)),
                Space::Vmem => {
                    let (ty, rows, rows_per_word) = match memory.is_seen_as_words {
                        true => (ElementType::S32, memory.rows / packing, 1),
                        false => (ty, memory.rows, packing),
                    };
                    let buffer = self.new_buffer(ty, &[rows, memory.columns], Home::Reference, rows_per_word, source);
                    Some(own(buffer, memory.columns.next_multiple_of(LANES)))
                }
                Space::Smem => {
                    let buffer = self.new_buffer(ty, &[memory.rows, memory.columns], Home::Scalar, 1, source);
                    Some(own(buffer, memory.columns))
                }
                Space::Semaphores | Space::Barrier(_) => None,
            };
        }
        Ok(copies)
    }

    /// A DMA between two types relies on both being packed. With a word for each element, their bits lie differently.
    fn check_bitcasts(&self, packings: &[usize]) -> Result<(), Error> {
        for (dma, origin) in self.kernel.dmas() {
            let [from, to] =
                [dma.source.memory, dma.destination.memory].map(|id| (self.kernel.memories[id].element, id));
            let is_unpacked = |(element, id): (ElementType, MemoryId)| packings[id.index()] < packing(element);
            if from.0 != to.0 && (is_unpacked(from) || is_unpacked(to)) {
                return Err(self.unsupported(
                    origin,
                    "a DMA through a bitcast, among buffers that some DMA takes half a word of,",
                ));
            }
        }
        Ok(())
    }

    /// An operand or a result where it lies, or else in a row-major stand-in.
    fn in_hbm(&mut self, id: MemoryId, given: BufferId, packing: usize, copies: &mut Copies) -> Storage {
        let (memory, Buffer { ty, dims, home, source, .. }) = (&self.kernel.memories[id], self.buffers[given].clone());
        let (storage, own_type) = (self.laid_out(memory, given), plane_type(memory.element));
        let dmas = self.kernel.dmas();
        let views = dmas
            .iter()
            .flat_map(|(dma, _)| [&dma.source, &dma.destination])
            .filter(|view| view.memory == id)
            .collect_vec();
        let has_its_words = storage.packing == packing && (ty == own_type || packing == crate::graph::packing(ty));
        let has_its_tiles = storage.tile_stride.is_none() || views.iter().all(|view| self.follows_tiles(view));
        let has_its_slabs = storage.slab_stride.is_none() || !memory.has_merged_slabs;
        if home != Home::Scalar && (views.is_empty() || (has_its_words && has_its_tiles && has_its_slabs)) {
            return storage;
        }
        let stand_in_type = if packing == crate::graph::packing(ty) { ty } else { own_type };
        let stand_in = self.new_buffer(stand_in_type, &dims, Home::Temporary, packing, source);
        let is_a_result = matches!(memory.space, Space::Result(_));
        let is_aliased = self.kernel.aliases.iter().any(|alias| memory.space == Space::Result(alias.0));
        self.buffers[stand_in].starts_undefined = is_a_result;
        copies.before.extend((!is_a_result || is_aliased).then(|| self.copy(given, stand_in)));
        copies.after.extend(is_a_result.then(|| self.copy(stand_in, given)));
        self.laid_out(memory, stand_in)
    }

    /// Where the types differ it converts, as an unpacked narrow integer is extended to a word by the sign of its type.
    fn copy(&self, from: BufferId, to: BufferId) -> Nest {
        let mut nest = Nest::copy(from, to, self.buffers, self.source(OriginId::default()));
        let (given, wanted) = (self.buffers[from].ty, self.buffers[to].ty);
        if given != wanted {
            nest.formula = Formula::copy([given]);
            nest.formula.outputs =
                vec![nest.formula.push(wanted, Term::Apply(Prim::Convert, [0].into_iter().collect()))];
        }
        nest
    }

    fn laid_out(&self, memory: &Memory, buffer: BufferId) -> Storage {
        let Layout { ref strides, packing, tile_stride, .. } = self.buffers[buffer].layout;
        let mut outer_strides = strides.iter().rev().skip(1).copied();
        let pitch = outer_strides.next().unwrap_or(0);
        let slab_stride = outer_strides.next().filter(|&words| words * packing != memory.slab_pitch * pitch);
        Storage { buffer, packing, pitch, slab_stride, tile_stride }
    }

    /// Gives the most words of VMEM that the author's buffers take at once.
    pub(super) fn check_room(&self) -> Result<usize, Error> {
        let physical = (self.target.vmem_rows() as usize - SPILL_ROWS) * LANES;
        let limit = self
            .kernel
            .vmem_limit_bytes
            .map(|bytes| bytes as usize / size_of::<u32>())
            .filter(|&words| words < physical);
        let vmem = match limit {
            Some(words) => (words, "its `vmem_limit_bytes` allows".to_owned()),
            None => (physical, format!("{} has room for", self.target.name)),
        };
        let smem = ((self.target.smem_words() - smem::SCALARS) as usize, format!("{} has room for", self.target.name));
        self.check_space((Space::Smem, "SMEM"), smem)?;
        self.check_space((Space::Vmem, "VMEM"), vmem)
    }

    fn check_space(&self, (space, name): (Space, &str), (room, whose): (usize, String)) -> Result<usize, Error> {
        let words = |&id: &MemoryId| match &self.kernel.memories[id] {
            memory if memory.space != space => 0,
            memory => self.storage(id).pitch * memory.rows / self.storage(id).packing,
        };
        let live = fullest(&self.kernel.body, &words);
        let needed: usize = live.iter().map(words).sum();
        if needed <= room {
            return Ok(needed);
        }
        let largest =
            live.iter().filter(|id| words(id) > 0).k_largest_by_key(LARGEST_LISTED, |id| words(id)).collect_vec();
        let line = |id: &MemoryId| format!("\n  {:>12}  {}", size_text(words(id)), self.kernel.memories[*id].name);
        let list = largest.iter().copied().map(line).join("");
        let why = format!(
            "its blocks and scratch buffers take {} of {name}, and {whose} {}. A block that moves counts twice. The largest:{list}",
            size_text(needed),
            size_text(room)
        );
        Err(self.too_large(self.kernel.memories[*largest[0]].origin, why))
    }
}

/// The memories that are live at the point where their total size peaks. Those are the memories of some nested scopes.
pub fn fullest(statements: &[Statement], size: &impl Fn(&MemoryId) -> usize) -> Vec<MemoryId> {
    let within = |statement: &Statement| match statement {
        Statement::Effect(..) | Statement::Vector(_) => Vec::new(),
        Statement::If { branches: [first, second], .. } | Statement::While { head: first, body: second, .. } => {
            vec![fullest(first, size), fullest(second, size)]
        }
        Statement::Scope { memories, body, .. } => vec![[memories.clone(), fullest(body, size)].concat()],
    };
    statements
        .iter()
        .flat_map(within)
        .max_by_key(|memories| memories.iter().map(size).sum::<usize>())
        .unwrap_or_default()
}
