//! The matrix unit's results.
//!
//! Pops lag pushes by the unit's latency, so rows are only queued as they come. They are multiplied in batches: by a
//! second thread, or else when the first of a batch's results is popped.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod gemm;
mod helper;
mod widened;

use std::collections::VecDeque;
use std::sync::Arc;

use tpuc_isa::{LANES, MxuInput, SUBLANES, Target};
use tpuc_tensor::Float8;

use super::host::{BLOCK, Host};
use super::vreg::{Pool, Vreg};
use gemm::{Numbers, PANEL, PanelRow, Tile};
pub use helper::Multipliers;
use helper::{Batch, SharedBatch};

/// A third of the rows that are under way on the built-in targets, so that a batch is ready before it is popped.
const BATCH_ROWS: usize = 64;

/// Rows with their lanes paired up, as the GEMM takes them.
#[derive(Default)]
struct PairedRows {
    words: Vec<u32>,
    /// The words that hold whole groups of rows.
    complete: usize,
    /// The vregs of the next group that have come.
    pushes: usize,
}

impl PairedRows {
    /// Adds a vreg to a group of rows that is `pairs` words wide.
    fn push(&mut self, host: Host, source: &Vreg, input: MxuInput, pairs: usize) {
        let end = self.complete + input.rows_per_vreg() as usize * pairs;
        if self.words.len() < end {
            self.words.resize(end, 0);
        }
        let group = &mut self.words[self.complete + self.pushes * LANES / 2..end];
        host.vectorize(
            #[inline(always)]
            || match input {
                MxuInput::Bf16 => pair_lanes::<2>(source, group, pairs, |word| word & 0xffff),
                MxuInput::S8 => pair_lanes::<4>(source, group, pairs, widen_signed),
                MxuInput::U8 => pair_lanes::<4>(source, group, pairs, widen_unsigned),
                MxuInput::E4M3Fn => pair_lanes::<4>(source, group, pairs, widen_fp8(Float8::E4M3Fn)),
                MxuInput::E5M2 => pair_lanes::<4>(source, group, pairs, widen_fp8(Float8::E5M2)),
            },
        );
        self.pushes += 1;
        if self.pushes * LANES / 2 == pairs {
            (self.complete, self.pushes) = (end, 0);
        }
    }

    /// Gives up a buffer that starts with the whole groups. One that has begun goes on in `spare`.
    fn take_groups(&mut self, mut spare: Vec<u32>) -> Vec<u32> {
        if self.pushes > 0 {
            spare.clear();
            spare.extend(&self.words[self.complete..]);
        }
        self.complete = 0;
        std::mem::replace(&mut self.words, spare)
    }
}

#[inline(always)]
fn widen_signed(word: u32) -> u32 {
    word as i8 as u16 as u32
}

#[inline(always)]
fn widen_unsigned(word: u32) -> u32 {
    word & 0xff
}

/// To bf16, which holds every fp8 exactly.
#[inline(always)]
fn widen_fp8(kind: Float8) -> impl Fn(u32) -> u32 {
    let values = kind.values();
    move |word| values[word as u8 as usize].to_bits() >> 16
}

/// Unpacks each row of `source` into 64 words, `stride` apart. `element` makes 16 bits of a word's lowest element.
#[inline(always)]
fn pair_lanes<const PACKING: usize>(source: &Vreg, rows: &mut [u32], stride: usize, element: impl Fn(u32) -> u32) {
    for (sublane, words) in source.iter().enumerate() {
        for part in 0..PACKING {
            let (row, shift) = (&mut rows[(sublane * PACKING + part) * stride..][..LANES / 2], part * 32 / PACKING);
            for (pair, [even, odd]) in row.iter_mut().zip(words.as_chunks().0) {
                *pair = element(even >> shift) | element(odd >> shift) << 16;
            }
        }
    }
}

pub struct Mxu<'a> {
    host: Host,
    target: &'a Target,
    active: Arc<Tile>,
    staging: Tile,
    /// The plain weight pushes that `staging` has had.
    staged: usize,
    /// Transposed weights, which go into `staging` at the switch.
    columns: PairedRows,
    queued: PairedRows,
    batches: VecDeque<SharedBatch>,
    results: VecDeque<Box<Vreg>>,
    /// Buffers to use again. A tile is free once no batch refers to it.
    spare_rows: Vec<Vec<u32>>,
    old_tiles: VecDeque<Arc<Tile>>,
}

impl<'a> Mxu<'a> {
    pub fn new(host: Host, target: &'a Target) -> Self {
        let (active, staging, columns, queued, batches, results, spare_rows, old_tiles) = Default::default();
        Self { host, target, active, staging, staged: 0, columns, queued, batches, results, spare_rows, old_tiles }
    }

    fn shape_staging(&mut self, input: MxuInput) {
        self.staging.numbers = if input.is_int8() { Numbers::Integers } else { Numbers::Bf16 };
        self.staging.pairs = self.target.mxu_depth(input) as usize / 2;
        self.staging.panels.resize(self.staging.pairs * self.target.mxu_size as usize / PANEL, PanelRow([0; PANEL]));
    }

    pub fn push_weights(&mut self, source: &Vreg, input: MxuInput) {
        self.shape_staging(input);
        let across = self.target.mxu_column_vregs() as usize;
        let first_pair = self.staged / across * input.rows_per_vreg() as usize / 2;
        let first_panel = self.staged % across * (LANES / PANEL);
        self.staged += 1;
        let Tile { pairs, panels, .. } = &mut self.staging;
        self.host.vectorize(
            #[inline(always)]
            || {
                for (sublane, row) in source.iter().enumerate() {
                    for (words, panel) in row.as_chunks::<PANEL>().0.iter().zip(first_panel..) {
                        let rows = &mut panels[panel * *pairs + first_pair..];
                        match input {
                            // Packed bf16 already has two neighbours in each word.
                            MxuInput::Bf16 => rows[sublane].0 = *words,
                            MxuInput::S8 => split_bytes(words, &mut rows[2 * sublane..][..2], widen_signed),
                            MxuInput::U8 => split_bytes(words, &mut rows[2 * sublane..][..2], widen_unsigned),
                            MxuInput::E4M3Fn => {
                                split_bytes(words, &mut rows[2 * sublane..][..2], widen_fp8(Float8::E4M3Fn))
                            }
                            MxuInput::E5M2 => {
                                split_bytes(words, &mut rows[2 * sublane..][..2], widen_fp8(Float8::E5M2))
                            }
                        }
                    }
                }
            },
        );
    }

    pub fn push_transposed_weights(&mut self, source: &Vreg, input: MxuInput) {
        self.shape_staging(input);
        self.columns.push(self.host, source, input, self.staging.pairs);
    }

    pub fn switch(&mut self, pool: &mut Pool, multipliers: &mut Multipliers) {
        self.close_batch(pool).inspect(|batch| multipliers.offer(batch));
        let Tile { pairs, ref mut panels, .. } = self.staging;
        for (columns, left) in
            self.columns.words[..self.columns.complete].chunks(BLOCK * pairs).zip((0..).step_by(BLOCK))
        {
            for top in (0..pairs).step_by(BLOCK) {
                let rows = &mut panels[left / PANEL * pairs + top..];
                self.host.transpose_block(
                    |column| &columns[column * pairs + top..],
                    |pair, words| rows[pair].0[left % PANEL..][..BLOCK].copy_from_slice(words),
                );
            }
        }
        self.columns.complete = 0;
        self.staged = 0;
        let spare = self.old_tiles.pop_front_if(|tile| Arc::strong_count(tile) == 1).and_then(Arc::into_inner);
        let staged = std::mem::replace(&mut self.staging, spare.unwrap_or_default());
        self.old_tiles.push_back(std::mem::replace(&mut self.active, Arc::new(staged)));
    }

    pub fn push_rows(&mut self, source: &Vreg, input: MxuInput, pool: &mut Pool, multipliers: &mut Multipliers) {
        self.queued.push(self.host, source, input, self.active.pairs);
        if self.queued.complete >= BATCH_ROWS * self.active.pairs {
            self.close_batch(pool).inspect(|batch| multipliers.offer(batch));
        }
    }

    pub fn pop(&mut self, pool: &mut Pool, multipliers: &mut Multipliers) -> Option<Box<Vreg>> {
        if self.results.is_empty() {
            if self.batches.is_empty() {
                self.close_batch(pool);
            }
            let oldest = self.batches.pop_front()?;
            let batch = multipliers.finish(oldest, &self.batches);
            self.results.extend(batch.results);
            self.spare_rows.push(batch.rows);
        }
        self.results.pop_front()
    }

    fn close_batch(&mut self, pool: &mut Pool) -> Option<&SharedBatch> {
        if self.queued.complete == 0 {
            return None;
        }
        let count = self.queued.complete / self.active.pairs / SUBLANES * self.target.mxu_column_vregs() as usize;
        let results = (0..count).map(|_| pool.take()).collect();
        let rows = self.queued.take_groups(self.spare_rows.pop().unwrap_or_default());
        self.batches.push_back(SharedBatch::new(Batch { rows, tile: Some(self.active.clone()), results }));
        self.batches.back()
    }
}

/// Makes two rows of pairs from one row of words that each hold four bytes.
#[inline(always)]
fn split_bytes(words: &[u32; PANEL], rows: &mut [PanelRow], widen: impl Fn(u32) -> u32) {
    for (row, shift) in rows.iter_mut().zip([0, 16]) {
        for (pair, word) in row.0.iter_mut().zip(words) {
            *pair = widen(word >> shift) | widen(word >> (shift + 8)) << 16;
        }
    }
}
