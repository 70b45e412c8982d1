//! Batcher's bitonic sort, several stages for each trip through VMEM.
//!
//! A stage compares the records whose positions differ in one bit. A *pass* is a network that takes all the records that
//! differ in a few neighbouring bits, and does those stages in registers. So the bits must not lie on the lanes. Each row is
//! cut into `pieces`, and the state is either *by columns*, `[piece length, rows x pieces]`, for the stages within a piece, or its
//! transpose, for those among pieces. With enough rows to fill the lanes there is one piece, and nothing is transposed.
//!
//! Every other run has to descend. Its keys are complemented instead, so that a comparison never asks which way it goes.
//!
//! For the first k alone, runs of k are merged in pairs and the worse half is dropped, until one run is left.

use itertools::Itertools;
use tpuc_isa::{LANES, Target};
use tpuc_tensor::ElementType::S32;

use super::array::{Array, each};
use super::movement::linear;
use super::{Arrays, Lowering};
use crate::Error;
use crate::cost;
use crate::graph::map::{Affine, Map, squeezed};
use crate::graph::{Value, packing};

/// A pass takes up to 2 to this power records, and fewer where a comparator must be applied as it is.
const MOST_STAGES: u32 = 4;
const MOST_STAGES_WITHOUT_KEYS: u32 = 1;
/// So many rows fill the lanes well enough.
const LEAST_LANES: usize = 96;

pub enum Order<'a> {
    /// By so many of the first words, as signed integers.
    Keys(usize),
    /// Whether one record comes before another. It must put padding last.
    Any(&'a dyn Fn(&[Array], &[Array]) -> Value),
}

/// From operands and their positions to records.
type Maker<'a> = &'a dyn Fn(&[Array], &Array) -> Arrays;

pub struct Sorter<'a> {
    pub lowering: &'a Lowering<'a>,
    pub order: Order<'a>,
    /// How many words a record has.
    pub words: usize,
}

/// Some neighbouring bits of the first dimension: those from `low` up to `high`, which is left out.
#[derive(Clone, Copy)]
struct Bits {
    low: u32,
    high: u32,
}

/// The bit that is set in the runs that descend: of the first dimension, or of the last.
#[derive(Clone, Copy)]
enum Descent {
    Never,
    ByRow(u32),
    ByColumn(u32),
}

/// What a pass does ahead of its stages.
#[derive(Clone, Copy, PartialEq)]
enum Opening {
    Nothing,
    /// There are no runs yet, and the pass sorts its records whole.
    Sort,
    /// A run that ascends and one that descends become one.
    Merge,
    /// The same, but only the better half is kept.
    Halve,
}

/// How many words a record may have, if a pass is to read and write so many windows for each.
pub fn most_words(windows_for_each: usize, target: &Target) -> usize {
    cost::most_window_dmas(target) / 2 / windows_for_each
}

impl Sorter<'_> {
    /// The first `count` records along the last dimension.
    pub fn first(&self, operands: &[Array], count: usize, make: Maker) -> Result<Arrays, Error> {
        let (graph, dims) = (self.lowering, &operands[0].dims);
        let (&length, batch) = dims.split_last().expect("something is sorted");
        // The state and its next version should stay in VMEM, so a large batch goes a part at a time.
        let most_records = graph.target.vmem_bytes() as usize / 2 / (2 * self.words * size_of::<u32>());
        let records = batch.iter().product::<usize>() * length.next_power_of_two();
        let Some(along) = batch.iter().position(|&size| size > 1).filter(|_| records > most_records) else {
            return self.first_at_once(operands, count, make);
        };
        let at_once = 1 << (most_records / (records / batch[along])).max(1).ilog2();
        let empty = vec![graph.undefined(S32, &[batch, &[count]].concat()); self.words];
        graph.count(0..batch[along].div_ceil(at_once), &empty, |trip, results| {
            // The last part may overlap the one before it.
            let starts =
                graph.starts_along(&operands[0], along, &trip.with(S32, [graph.mul(trip.value(), at_once as u32)]));
            let mut part = dims.clone();
            part[along] = at_once;
            let sorted = self.first(&each(operands, |x| graph.dynamic_slice(x, &starts, &part)), count, make)?;
            Ok(results.iter().zip(&sorted).map(|(result, part)| graph.dynamic_update(result, part, &starts)).collect())
        })
    }

    fn first_at_once(&self, operands: &[Array], count: usize, make: Maker) -> Result<Arrays, Error> {
        let (graph, dims) = (self.lowering, &operands[0].dims);
        let (&length, batch) = dims.split_last().expect("something is sorted");
        let (rows, padded_length) = (batch.iter().product::<usize>(), length.next_power_of_two());
        let run = count.next_power_of_two().max(2);
        // A pass that halves reads two records for each that it writes.
        let can_halve = matches!(self.order, Order::Keys(_)) && self.words <= most_words(3, graph.target);
        let drops_halves = can_halve && run < padded_length;
        let shortest_piece = if drops_halves { LANES.max(4 * run) } else { LANES };
        let pieces = LEAST_LANES.div_ceil(rows).next_power_of_two().min((padded_length / shortest_piece).max(1));
        let piece = padded_length / pieces;

        let fills_the_lanes = pieces == 1 && squeezed(batch).last().is_some_and(|&size| size >= LEAST_LANES);
        let columns = if fills_the_lanes { batch.to_vec() } else { vec![rows * pieces] };
        let by_columns = |x: &Array| {
            // Narrow elements share words with the padding, which a timing-only run must then know too.
            let zero = (packing(graph.ty(x.value())) > 1).then(|| graph.filled(x.ty, 0, &[]));
            let in_pieces = graph.reshaped(
                &graph.lengthened(x, batch.len(), padded_length, zero.as_ref()),
                &[&columns[..], &[piece]].concat(),
            );
            let turned = graph.arranged(&in_pieces, &[columns.len()].into_iter().chain(0..columns.len()).collect_vec());
            // A network needs something on the lanes.
            graph.copied(&if columns == [1] { graph.spread(&turned, &[piece, 2]) } else { turned })
        };
        let state = self.records(&each(operands, by_columns), pieces, length, make);
        let state = if drops_halves { self.best_runs(state, run) } else { self.whole_rows(state, pieces) };

        let kept = state[0].dims[0];
        let by_rows = |x: &Array| {
            let real = if columns == [1] { graph.range(x, 1, 0, 1) } else { x.clone() };
            let turned = graph.arranged(&real, &(1..=columns.len()).chain([0]).collect_vec());
            graph
                .reshaped(&if pieces > 1 { graph.copied(&turned) } else { turned }, &[batch, &[pieces * kept]].concat())
        };
        let records = each(&state, by_rows);
        if drops_halves && pieces > 1 {
            return self.first(&records, count, &|records, _| records.to_vec());
        }
        Ok(each(&records, |x| graph.range(x, batch.len(), 0, count)))
    }

    /// The records of operands that lie by columns. Those past `length` get the greatest keys.
    fn records(&self, operands: &[Array], pieces: usize, length: usize, make: Maker) -> Arrays {
        let (graph, dims) = (self.lowering, &operands[0].dims);
        let piece_number = graph.and(graph.iota(Affine::axis(dims.len() - 1), dims).value(), pieces as u32 - 1);
        let within_piece = graph.iota(Affine::axis(0), dims);
        let positions = match pieces {
            1 => within_piece,
            _ => within_piece.with(S32, [graph.add(within_piece.value(), graph.mul(piece_number, dims[0] as u32))]),
        };
        let mut records = make(operands, &positions);
        if let (Order::Keys(keys), true) = (&self.order, length < pieces * dims[0]) {
            for key in &mut records[..*keys] {
                key.planes[0] = graph.select(graph.lt(positions.value(), length as u32), key.value(), i32::MAX);
            }
        }
        records
    }

    /// Sorts each piece, and then merges the pieces of each row.
    fn whole_rows(&self, state: Arrays, pieces: usize) -> Arrays {
        let (graph, piece_bits) = (self.lowering, state[0].dims[0].ilog2());
        let transposed = |state: &[Array]| each(state, |x| graph.copied(&graph.arranged(x, &[1, 0])));
        let among_pieces =
            |bit: u32, descent: fn(u32) -> Descent| if bit < pieces.ilog2() { descent(bit) } else { Descent::Never };
        let mut state = self.runs(state, piece_bits, among_pieces(0, Descent::ByColumn));
        for bits in 1..=pieces.ilog2() {
            let by_rows = self.merged(transposed(&state), bits, Opening::Merge, among_pieces(bits, Descent::ByRow));
            state =
                self.merged(transposed(&by_rows), piece_bits, Opening::Nothing, among_pieces(bits, Descent::ByColumn));
        }
        state
    }

    /// Leaves one run in each column.
    fn best_runs(&self, state: Arrays, run: usize) -> Arrays {
        let bits = run.ilog2();
        let descent = |rows: usize| if rows > run { Descent::ByRow(bits) } else { Descent::Never };
        let mut state = self.runs(state.clone(), bits, descent(state[0].dims[0]));
        while state[0].dims[0] > run {
            let descent = descent(state[0].dims[0] / 2);
            state = self.merged(state, bits, Opening::Halve, descent);
        }
        state
    }

    fn stages_in_a_pass(&self) -> u32 {
        // Half of the vregs are left for the next iteration, and for what is being compared.
        let fitting = (self.lowering.target.vregs as usize / 2 / self.words).max(2).ilog2();
        fitting.min(if let Order::Keys(_) = self.order { MOST_STAGES } else { MOST_STAGES_WITHOUT_KEYS })
    }

    /// Sorts each run of 2 to the power `bits` rows.
    fn runs(&self, state: Arrays, bits: u32, last: Descent) -> Arrays {
        let descent = |run_bits: u32| if run_bits < bits { Descent::ByRow(run_bits) } else { last };
        let first = self.stages_in_a_pass().min(bits);
        let state = self.pass(&state, Bits { low: 0, high: first }, Opening::Sort, descent(first));
        (first + 1..=bits).fold(state, |state, bits| self.merged(state, bits, Opening::Merge, descent(bits)))
    }

    /// The stages for the lowest `bits` of the rows, from the highest down.
    fn merged(&self, mut state: Arrays, bits: u32, mut opening: Opening, descent: Descent) -> Arrays {
        let mut high = bits;
        for passes_left in (1..=bits.div_ceil(self.stages_in_a_pass())).rev() {
            let low = high - high.div_ceil(passes_left);
            state = self.pass(&state, Bits { low, high }, opening, descent);
            (high, opening) = (low, Opening::Nothing);
        }
        state
    }

    /// One network, which does the stages for `bits`.
    fn pass(&self, state: &[Array], bits: Bits, opening: Opening, descent: Descent) -> Arrays {
        let (graph, mut dims) = (self.lowering, state[0].dims.clone());
        let halves = if opening == Opening::Halve { 2 } else { 1 };
        dims[0] /= halves;
        let split = [&[dims[0] >> bits.high, 1 << (bits.high - bits.low), 1 << bits.low], &dims[1..]].concat();
        let map: Map = [linear(0..3, &split)].into_iter().chain((3..split.len()).map(Affine::axis)).collect();

        let mut operands = Vec::new();
        for half in 0..halves {
            let mut read = map.clone();
            read.0[0] = map[0].clone().plus(0, (halves as i64 - 1) << bits.high).shifted((half as i64) << bits.high);
            operands.extend(each(state, |x| graph.viewed(x, &read, &split)));
        }
        let bit = match descent {
            _ if opening == Opening::Nothing && matches!(self.order, Order::Keys(_)) => None,
            Descent::Never => None,
            Descent::ByRow(bit) => Some((0, bit - bits.high)),
            Descent::ByColumn(bit) => Some((split.len() - 1, bit)),
        };
        // A last operand has that bit of the position as its top bit, so that one shift makes a mask of it.
        operands.extend(bit.map(|(axis, bit)| graph.iota(Affine::default().plus(axis, 1 << (31 - bit)), &split)));

        graph.through_network(&operands, 1, (&map, &dims), |mut records| {
            let top_bits = records.iter_mut().filter_map(|record| record.pop_if(|_| bit.is_some())).collect_vec();
            let descends = top_bits.first().map_or(graph.splat(S32, 0, &[]), |top| graph.sar(top.value(), 31));
            self.wiring(records, opening, descends)
        })
    }

    /// `descends` is all ones or all zeros.
    fn wiring(&self, mut records: Vec<Arrays>, opening: Opening, descends: Value) -> Vec<Arrays> {
        let (graph, count) = (self.lowering, records.len());
        let all_ones = graph.splat(S32, u32::MAX, &[]);
        for (position, record) in records.iter_mut().enumerate() {
            if opening == Opening::Halve {
                let other = self.complemented(&record.split_off(self.words), all_ones);
                [*record, _] = self.in_order([record, &other], descends);
            }
            let was_complemented = opening == Opening::Merge && position >= count / 2;
            if opening != Opening::Nothing {
                *record = self.complemented(record, if was_complemented { graph.not(descends) } else { descends });
            }
        }
        let comparisons = if opening == Opening::Sort { odd_even_merge_sort(count) } else { bitonic_merge(count) };
        for (a, b) in comparisons {
            [records[a], records[b]] = self.in_order([&records[a], &records[b]], descends);
        }
        records
    }

    fn complemented(&self, record: &[Array], mask: Value) -> Arrays {
        let mut record = record.to_vec();
        if let Order::Keys(keys) = self.order {
            record[..keys].iter_mut().for_each(|key| key.planes[0] = self.lowering.xor(key.value(), mask));
        }
        record
    }

    fn in_order(&self, [a, b]: [&[Array]; 2], descends: Value) -> [Arrays; 2] {
        let graph = self.lowering;
        let is_swapped = match self.order {
            Order::Any(precedes) => graph.xor(precedes(b, a), graph.ne(descends, 0)),
            Order::Keys(keys) => {
                // The first pair of keys that differ decides.
                let pairs = (0..keys).rev().map(|key| (a[key].value(), b[key].value()));
                let deciding = pairs.reduce(|later, (x, y)| {
                    let is_tie = graph.eq(x, y);
                    (graph.select(is_tie, later.0, x), graph.select(is_tie, later.1, y))
                });
                let (x, y) = deciding.expect("there is a key");
                graph.lt(y, x)
            }
        };
        let chosen =
            |a: &[Array], b: &[Array]| a.iter().zip(b).map(|(a, b)| graph.selected(is_swapped, b, a)).collect_vec();
        let (mut first, mut second) = (chosen(a, b), chosen(b, a));
        if let Order::Keys(_) = self.order {
            first[0].planes[0] = graph.min(a[0].value(), b[0].value());
            second[0].planes[0] = graph.max(a[0].value(), b[0].value());
        }
        [first, second]
    }
}

/// The comparisons that sort a power of two of records which first rise and then fall.
fn bitonic_merge(count: usize) -> Vec<(usize, usize)> {
    if count < 2 {
        return Vec::new();
    }
    // Each half is finished before the other is begun, so that its registers are free sooner.
    let (half, within) = (count / 2, bitonic_merge(count / 2));
    let upper = within.iter().map(|&(a, b)| (a + half, b + half));
    (0..half).map(|a| (a, a + half)).chain(within.iter().copied()).chain(upper).collect()
}

/// The comparisons that sort any power of two of records.
fn odd_even_merge_sort(count: usize) -> Vec<(usize, usize)> {
    let mut comparisons = Vec::new();
    for run in (0..count.ilog2()).map(|bit| 1usize << bit) {
        for distance in (0..=run.ilog2()).rev().map(|bit| 1usize << bit) {
            let first_of_a_pair =
                |&a: &usize| (a & distance == 0) == (distance == run) && a / (2 * run) == (a + distance) / (2 * run);
            comparisons.extend((0..count - distance).filter(first_of_a_pair).map(|a| (a, a + distance)));
        }
    }
    comparisons
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A network that sorts all inputs of zeros and ones sorts any.
    #[test]
    fn the_first_pass_sorts_every_input() {
        for count in [2, 4, 8, 16] {
            let comparisons = odd_even_merge_sort(count);
            for input in 0..1u32 << count {
                let mut bits = (0..count).map(|at| input >> at & 1).collect_vec();
                for &(a, b) in &comparisons {
                    (bits[a], bits[b]) = (bits[a].min(bits[b]), bits[a].max(bits[b]));
                }
                assert!(bits.is_sorted(), "{input:b} of {count}");
            }
        }
    }
}
