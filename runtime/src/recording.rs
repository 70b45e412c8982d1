//! What a stretch of an inner loop has done in a timing-only run, so that it need not be run again.
//!
//! Where no vregs are followed, a stretch depends only on the state of the pipeline and on the scalars that it reads
//! before it writes them. A model's layers repeat the same few, so most of its cycles are replayed. That is exact, and a
//! replay still checks the rows that the stretch touches against the DMAs in flight.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tpuc_isa::Opcode;

use crate::decode::Op;
use crate::dma::Access;
use crate::report::Stretch;
use crate::scalar::{Registers, Smem, Word};
use crate::timing::Bookmark;

/// All recordings are dropped once there are this many, which take some megabytes.
const MOST_RECORDINGS: usize = 1 << 14;
/// A stretch of fewer runs is as quickly run as looked up.
pub const FEWEST_RUNS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cell {
    Register(u8),
    Smem(u32),
}

impl Cell {
    pub fn read(self, scalars: &Registers, smem: &Smem) -> Word {
        match self {
            Cell::Register(register) => scalars.get(register),
            Cell::Smem(address) => smem.get(address as usize),
        }
    }
}

pub struct Recording {
    pub stretch: Stretch,
    pub outputs: Vec<(Cell, Word)>,
    pub rows: Vec<(Access, Range<u64>)>,
    /// The code addresses that it runs, and that of the bundle which comes next.
    pub code: Range<u32>,
    pub next: u32,
    pub pipeline: Bookmark,
}

/// Where a stretch begins: its code address, and the state of the pipeline.
pub type Start = (u32, Bookmark);

/// The recordings that have read the same cells, by what they found there.
type Variant = (Vec<Cell>, FxHashMap<Vec<Word>, Recording>);

#[derive(Default)]
pub struct Recordings {
    by_start: FxHashMap<Start, Vec<Variant>>,
    count: usize,
}

impl Recordings {
    pub fn find(&self, start: Start, scalars: &Registers, smem: &Smem) -> Option<(&[Cell], &Recording)> {
        self.by_start.get(&start)?.iter().find_map(|(inputs, recordings)| {
            let values: Vec<Word> = inputs.iter().map(|cell| cell.read(scalars, smem)).collect();
            Some((&inputs[..], recordings.get(&values)?))
        })
    }

    pub fn is_full(&self) -> bool {
        self.count >= MOST_RECORDINGS
    }

    pub fn add(&mut self, start: Start, inputs: Vec<(Cell, Word)>, recording: Recording) {
        let (cells, values): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
        let variants = self.by_start.entry(start).or_default();
        let position = variants.iter().position(|variant| variant.0 == cells).unwrap_or_else(|| {
            variants.push((cells, FxHashMap::default()));
            variants.len() - 1
        });
        variants[position].1.insert(values, recording);
        self.count += 1;
    }
}

/// Watches a stretch as it runs.
pub struct Recorder {
    pub start: Start,
    pub inputs: Vec<(Cell, Word)>,
    pub code: Range<u32>,
    /// A bit for each register that has been read or written, and for each that has been written.
    touched_registers: u64,
    written_registers: u64,
    /// Each word that has been touched, and whether it has been written.
    words: IndexMap<u32, bool, FxBuildHasher>,
    /// The rows that have been read, and those written.
    rows: [FixedBitSet; 2],
}

impl Recorder {
    pub fn new(start: Start) -> Recorder {
        let (inputs, words, rows) = Default::default();
        Recorder { start, inputs, code: start.0..start.0, touched_registers: 0, written_registers: 0, words, rows }
    }

    #[inline]
    pub fn read_register(&mut self, register: u8, scalars: &Registers) {
        if self.touched_registers & 1 << register == 0 {
            self.touched_registers |= 1 << register;
            self.inputs.push((Cell::Register(register), scalars.get(register)));
        }
    }

    /// Takes a scalar operation that is about to be performed.
    #[inline]
    pub fn note(&mut self, op: &Op, scalars: &Registers, smem: &Smem) {
        if op.opcode != Opcode::VToScalar {
            op.registers[..3].iter().for_each(|&register| self.read_register(register, scalars));
        }
        if let (Opcode::SLoad | Opcode::SStore, Some(address)) = (op.opcode, scalars.operand(op, 0).value()) {
            let is_a_store = op.opcode == Opcode::SStore;
            if !is_a_store && !self.words.contains_key(&address) {
                self.inputs.push((Cell::Smem(address), smem.get(address as usize)));
            }
            *self.words.entry(address).or_default() |= is_a_store;
        }
        self.touched_registers |= 1 << op.result;
        self.written_registers |= 1 << op.result;
    }

    #[inline]
    pub fn note_rows(&mut self, access: Access, rows: Range<u64>) {
        let touched = &mut self.rows[access as usize];
        touched.grow((rows.end as usize).next_power_of_two());
        touched.insert_range(rows.start as usize..rows.end as usize);
    }

    pub fn outputs(&self, scalars: &Registers, smem: &Smem) -> Vec<(Cell, Word)> {
        let registers = (0..u64::BITS as u8).filter(|register| self.written_registers & 1 << register != 0);
        let words = self.words.iter().filter(|(_, is_written)| **is_written).map(|(&address, _)| Cell::Smem(address));
        registers.map(Cell::Register).chain(words).map(|cell| (cell, cell.read(scalars, smem))).collect()
    }

    pub fn rows(&self) -> Vec<(Access, Range<u64>)> {
        let mut ranges: Vec<(Access, Range<u64>)> = Vec::new();
        for access in [Access::Read, Access::Write] {
            for row in self.rows[access as usize].ones().map(|row| row as u64) {
                match ranges.last_mut() {
                    Some((its, range)) if *its == access && range.end == row => range.end += 1,
                    Some(_) | None => ranges.push((access, row..row + 1)),
                }
            }
        }
        ranges
    }
}
