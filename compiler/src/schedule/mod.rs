//! Packs operations into bundles and gives their values registers, in three steps.
//!
//! 1. Each piece of a routine is scheduled alone. A loop is software-pipelined (`modulo`, `rotation`, `pipeline`).
//!    Other blocks, and loops that need more registers than there are, are allocated first, with spills
//!    (`linear_scan`), and then list-scheduled (`straight`).
//! 2. While the code outgrows its room, the loops that gain least from pipelining go without.
//! 3. Runs of short loops are unrolled and overlapped (`trace`, `compaction`), which hides their latencies.
//!
//! Invariants:
//! - Each piece gives one fragment, in order.
//! - A fragment ends with all its latencies over and no value in a register, unless the next one `continues` it.
//!
//! The result has no verifier of its own. `tpuc_isa::verify`, which shares no logic with this, checks every latency,
//! slot and FIFO on every path of the linked program, and the simulator's hazard faults check the order of DMAs.

mod compaction;
mod dependences;
mod fragment;
mod linear_scan;
mod memory_order;
mod modulo;
mod pipeline;
mod rotation;
mod straight;
mod table;
mod trace;

use std::ops::Range;

use compaction::Compacted;
pub use fragment::Fragment;
use itertools::{Either, Itertools};
use linear_scan::Allocation;
use rayon::prelude::*;
use tpuc_isa::{RegisterClass, Target};
use trace::{Timing, Trace};

use crate::abi::smem;
use crate::cost::MOST_OVERLAPPED_CYCLES;
use crate::vector::ir::{BasicBlock, Piece, Routine};

/// Counts the iterations of the one inner loop that is running.
const COUNTER_REGISTER: u8 = 30;
/// Points to the spill area in a block that spills vectors.
const SPILL_REGISTER: u8 = 29;
/// Decides an inner loop's back edge.
const LOOP_PREDICATE: u8 = 15;

/// Overlap must save a cycle for so many bundles that it adds, which is about what HBM delivers in one.
const BUNDLES_FETCHED_PER_CYCLE: usize = 8;

/// The registers of a class that values may have.
fn allocatable(class: RegisterClass, target: &Target) -> Range<u8> {
    match class {
        RegisterClass::Scalar => 1..SPILL_REGISTER,
        RegisterClass::Predicate => 1..LOOP_PREDICATE,
        RegisterClass::Vector | RegisterClass::Mask => 0..target.shape().registers(class),
    }
}

#[derive(Debug, Default)]
pub struct Scheduled {
    pub fragments: Vec<Fragment>,
    /// The VMEM rows that spills take, from the first free one on.
    pub spill_rows: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A block holds more scalars at once than the registers and the spill slots in SMEM have room for.
    TooManyScalars,
    /// The loops that the contractions of these passes have taken in would be quicker or shorter apart.
    Jams(Vec<usize>),
}

/// One piece, scheduled on its own.
#[derive(Default)]
struct Alone {
    fragment: Fragment,
    spill_rows: usize,
    scalar_spill_slots: u32,
    /// Of the piece's own operations. It has none if spills or copies were added to them.
    timing: Option<Timing>,
}

/// Tries to stay within `most_bundles`. With 0, nothing is pipelined or overlapped.
pub fn schedule(
    routine: &Routine,
    first_free_row: usize,
    most_bundles: usize,
    target: &Target,
) -> Result<Scheduled, Refusal> {
    let alone = |piece: &Piece| {
        let pipelined = if most_bundles > 0 { pipelined(piece, target) } else { None };
        match (pipelined, host_of(piece)) {
            (Some(pipelined), _) => Either::Left(pipelined),
            (None, None) => Either::Left(list_scheduled(piece, first_free_row, target)),
            (None, Some(host)) => Either::Right(host),
        }
    };
    let (mut pieces, mut refused): (Vec<Alone>, Vec<usize>) = routine.pieces.par_iter().partition_map(alone);
    // A jammed loop cannot go without pipelining, so where the code is too long, the longest jam is taken apart.
    if refused.is_empty() && bundles(&pieces) > most_bundles {
        let jams = routine.pieces.iter().zip(&pieces).filter_map(|(piece, alone)| Some((host_of(piece)?, alone)));
        refused.extend(jams.max_by_key(|(_, alone)| alone.fragment.bundles.len()).map(|(host, _)| host));
    }
    if !refused.is_empty() {
        return Err(Refusal::Jams(refused));
    }
    if most_bundles > 0 {
        shorten(routine, &mut pieces, first_free_row, most_bundles, target);
        overlap(routine, &mut pieces, most_bundles, target);
    }
    if pieces.iter().any(|piece| piece.scalar_spill_slots > smem::SPILL_SLOTS) {
        return Err(Refusal::TooManyScalars);
    }
    let spill_rows = pieces.iter().map(|piece| piece.spill_rows).max().unwrap_or(0);
    let mut fragments = pieces.into_iter().map(|piece| piece.fragment).collect_vec();
    for (piece, fragment) in routine.pieces.iter().zip(&mut fragments) {
        if let Piece::Loop { purpose, .. } = piece {
            fragment.notes.push((0, purpose.clone()));
        }
    }
    Ok(Scheduled { fragments, spill_rows })
}

/// A piece's operations, and how many times they run.
fn body_of(piece: &Piece) -> Option<(&BasicBlock, usize)> {
    match piece {
        Piece::Label(_) => None,
        Piece::Block(block) => Some((block, 1)),
        Piece::Loop { body, trips, .. } => Some((body, *trips)),
    }
}

/// For a jammed loop, the pass of its contraction.
fn host_of(piece: &Piece) -> Option<usize> {
    Some(body_of(piece)?.0.jam.as_ref()?.host)
}

fn is_loop(piece: &Piece) -> bool {
    matches!(piece, Piece::Loop { .. })
}

fn bundles(pieces: &[Alone]) -> usize {
    pieces.iter().map(|piece| piece.fragment.bundles.len()).sum()
}

fn pipelined(piece: &Piece, target: &Target) -> Option<Alone> {
    let Piece::Loop { body, trips, .. } = piece else { return None };
    let schedule = modulo::schedule(body, *trips, target)?;
    let fragment = pipeline::expand(body, &schedule, *trips, target);
    let timing = Timing { cycles: schedule.cycles, interval: schedule.interval };
    Some(Alone { fragment, timing: Some(timing), ..Alone::default() })
}

fn list_scheduled(piece: &Piece, first_free_row: usize, target: &Target) -> Alone {
    let (body, trips) = match piece {
        Piece::Label(label) => {
            let fragment = Fragment { label: Some(*label), ..Fragment::default() };
            return Alone { fragment, ..Alone::default() };
        }
        Piece::Block(block) => (block, 1),
        Piece::Loop { body, trips, .. } => (body, *trips),
    };
    let allocation = linear_scan::allocate(body, first_free_row, target);
    let Allocation { spill_rows, scalar_spill_slots, .. } = allocation;
    let is_unchanged = allocation.block.ops.len() == body.ops.len();
    let (fragment, timing) = straight::schedule(allocation, trips, target);
    Alone { fragment, spill_rows, scalar_spill_slots, timing: is_unchanged.then_some(timing) }
}

/// While the code is too long, the loop that pipelining speeds up least for its length goes without.
fn shorten(routine: &Routine, pieces: &mut [Alone], first_free_row: usize, most_bundles: usize, target: &Target) {
    let mut length = bundles(pieces);
    if length <= most_bundles {
        return;
    }
    let mut shorter = Vec::new();
    for (index, piece) in routine.pieces.iter().enumerate() {
        let (plain, fast) = (list_scheduled(piece, first_free_row, target), &pieces[index].fragment);
        let bundles_saved = fast.bundles.len().saturating_sub(plain.fragment.bundles.len());
        let cycles_lost = plain.fragment.cycles.saturating_sub(fast.cycles);
        if let Some(price) = cycles_lost.checked_div(bundles_saved) {
            shorter.push((price, index, bundles_saved, plain));
        }
    }
    for (_, index, bundles_saved, plain) in shorter.into_iter().sorted_by_key(|option| option.0) {
        if length > most_bundles {
            pieces[index] = plain;
            length -= bundles_saved;
        }
    }
}

/// Compacts each run of pieces that can be unrolled, where that pays and there is room.
fn overlap(routine: &Routine, pieces: &mut [Alone], most_bundles: usize, target: &Target) {
    let traces: Vec<_> =
        routine.pieces.par_iter().zip(&*pieces).map(|(piece, alone)| trace_of(piece, alone, target)).collect();
    let mut runs: Vec<Range<usize>> = Vec::new();
    for run in traces.chunk_by(|a, b| a.is_some() == b.is_some()) {
        let start = runs.last().map_or(0, |last| last.end);
        runs.push(start..start + run.len());
    }
    let compacted = |range: Range<usize>| {
        let run = traces[range.clone()].iter().flatten().collect_vec();
        Some((overlapped(&routine.pieces[range.clone()], &run, target)?, range))
    };
    let mut length = bundles(pieces);
    for (fragments, range) in runs.into_par_iter().filter_map(compacted).collect::<Vec<_>>() {
        let pieces = &mut pieces[range];
        let old_cycles: usize = pieces.iter().map(|piece| piece.fragment.cycles).sum();
        let new_cycles: usize = fragments.iter().map(|fragment| fragment.cycles).sum();
        let new_length = length - bundles(pieces) + fragments.iter().map(|it| it.bundles.len()).sum::<usize>();
        let fetch_cycles = new_length.saturating_sub(length) / BUNDLES_FETCHED_PER_CYCLE;
        if new_cycles + fetch_cycles < old_cycles && new_length <= most_bundles {
            length = new_length;
            for (piece, fragment) in pieces.iter_mut().zip(fragments) {
                piece.fragment = fragment;
            }
        }
    }
}

fn trace_of(piece: &Piece, alone: &Alone, target: &Target) -> Option<Trace> {
    let (body, trips) = body_of(piece)?;
    if alone.fragment.cycles as f64 > MOST_OVERLAPPED_CYCLES {
        return None;
    }
    Trace::of(body, alone.timing.as_ref()?, trips, target)
}

/// A fragment for each piece of a run. Each loop gets the cycles by which it outlasts those before it, so that a
/// profile still tells the loops apart, and the blocks between them get none.
fn overlapped(pieces: &[Piece], traces: &[&Trace], target: &Target) -> Option<Vec<Fragment>> {
    let last_loop = pieces.iter().rposition(is_loop).filter(|_| !traces.is_empty())?;
    let first_loop = pieces.iter().position(is_loop)?;
    let Compacted { mut timeline, ends } = compaction::compact(traces, target)?;
    let (mut fragments, mut taken) = (Vec::new(), 0);
    for (index, piece) in pieces.iter().enumerate() {
        let cycles = if index == last_loop {
            timeline.len()
        } else if is_loop(piece) {
            ends[index].saturating_sub(taken).max(1).min(timeline.len())
        } else {
            0
        };
        taken += cycles;
        let continues = first_loop < index && index <= last_loop;
        fragments.push(Fragment { continues, ..timeline.take_first(cycles).finish(target) });
    }
    Some(fragments)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vector::code::Code;

    /// Loads so many scalars, and only then adds them up.
    fn sum_of_scalars(count: u32) -> Routine {
        let mut code = Code::default();
        let words = (0..count).map(|word| code.load_word(smem::SCALARS + word)).collect_vec();
        let sum = words.into_iter().reduce(|sum, word| code.sadd(sum, word)).unwrap();
        code.store_word(smem::SCALARS, sum);
        code.take()
    }

    #[test]
    fn scalar_spills_stay_within_their_slots() {
        let target = Target::builtins().swap_remove(0);
        let most = allocatable(RegisterClass::Scalar, &target).len() as u32 + smem::SPILL_SLOTS;
        assert!(schedule(&sum_of_scalars(most - 2), 0, 0, &target).is_ok());
        assert_eq!(schedule(&sum_of_scalars(most + 1), 0, 0, &target).err(), Some(Refusal::TooManyScalars));
    }
}
