//! A reduce-scatter. In each round a device adds its own part to the sum that it has been sent, and passes that on
//! towards the member whose piece it is.
//!
//! A phase leaves a device with the sums for those that share its position along the phase's axis. It works through
//! them in *blocks* that are small enough for the sums on their way to stay in VMEM, so that HBM is read only once.

mod blocks;

use blocks::{Blocks, Frame};
use itertools::Itertools;
use tpuc_tensor::ElementType::Pred;

use super::direct::all_of;
use super::pieces::Pieces;
use super::rounds::{Way, colours, own_digit};
use super::writer::{Round, Writer};
use crate::communicator::Communicator;
use crate::graph::formula::{Formula, Prim, Term};
use crate::graph::map::{Map, squeezed};
use crate::graph::packing;
use crate::nest::{Access, Amount, BufferId, Kind, Nest};

/// So many blocks are under way at once, so that the links have others to carry while one is added up.
const BLOCKS_AT_ONCE: usize = 4;
/// Each takes about so many temporaries for each colour. One more leaves room for the work that runs between its
/// rounds.
const TEMPORARIES_PER_BLOCK: usize = 5;
/// The kernels that add are small, so together the blocks can have so many times the VMEM that one temporary could.
const SHARES_OF_VMEM: usize = 3;
/// Larger blocks would gain nothing.
const MOST_BLOCK_WORDS: usize = 1 << 18;
/// The links fall idle at the end of each trip of the loop over blocks, so a trip has at least so many rounds.
const ROUNDS_PER_TRIP: usize = 64;
/// No other work can run within that loop, so where there is some, up to so many rounds are written out.
const MOST_INTERLEAVED_ROUNDS: usize = 1024;
/// A shorter phase is not cut in two, since it is bound by latency.
const LEAST_WORDS_TO_CUT: usize = 1 << 14;

/// One colour's work in one phase.
struct Strand {
    axis: usize,
    input: Frame,
    output: Frame,
    blocks: Blocks,
}

/// A sum that a neighbour has sent, and 1 or 0 for whether there is such a neighbour.
type Arrival = (BufferId, Amount);

struct Phase<'a, 'w, 'e> {
    writer: &'a mut Writer<'w, 'e>,
    communicator: &'a Communicator,
    combine: &'a Formula,
}

impl Writer<'_, '_> {
    pub fn reduce_scatter(
        &mut self,
        communicator: &Communicator,
        dimension: usize,
        combine: &Formula,
        [whole, result]: [BufferId; 2],
    ) {
        let (pieces, ty) = (Pieces::of(&self.buffers[whole], communicator, dimension), self.buffers[whole].ty);
        let colours = colours(communicator, pieces.most_shares());
        let shares = pieces.shares(colours.len());
        let mut inputs = shares.iter().map(|share| Frame::of_whole(whole, communicator, &pieces, share)).collect_vec();
        let temporaries = TEMPORARIES_PER_BLOCK + usize::from(self.expander.is_interleaved);
        let room = SHARES_OF_VMEM * self.expander.resident_words / (BLOCKS_AT_ONCE * colours.len() * temporaries);
        let block_words = (room > 0).then(|| room.clamp(LEAST_WORDS_TO_CUT, MOST_BLOCK_WORDS));
        for phase in (0..communicator.axes.len()).rev() {
            let mut strands = Vec::new();
            for ((order, share), input) in colours.iter().zip(&shares).zip(inputs) {
                let extents = blocks::extents(communicator, &order[..phase], share);
                let output = match phase {
                    0 => Frame::of_piece(result, communicator, &pieces, share),
                    _ => Frame::of_temporary(self.temporary(ty, squeezed(&extents)), &extents),
                };
                self.buffers[output.buffer].starts_undefined = true;
                strands.push(Strand {
                    axis: order[phase],
                    input,
                    output,
                    blocks: Blocks::whole(extents, communicator, &pieces),
                });
            }
            let words =
                |strands: &[Strand]| strands.iter().map(|it| it.blocks.elements() / packing(ty)).max().unwrap_or(0);
            let is_too_large = |strands: &[Strand]| match strands[0].blocks.count() {
                ..BLOCKS_AT_ONCE => words(strands) >= LEAST_WORDS_TO_CUT,
                _ => block_words.is_some_and(|most| words(strands) > most),
            };
            while is_too_large(&strands) && strands.iter().all(|strand| strand.blocks.can_be_halved()) {
                strands.iter_mut().for_each(|strand| strand.blocks.halve());
            }
            Phase { writer: self, communicator, combine }.run(&strands);
            inputs = strands.into_iter().map(|strand| strand.output).collect();
        }
    }
}

impl Phase<'_, '_, '_> {
    fn run(self, strands: &[Strand]) {
        let Phase { writer, communicator, combine } = self;
        let ways = strands.iter().flat_map(|strand| Way::both(communicator, strand.axis, 0));
        let (rounds, blocks) = (ways.map(|way| way.reach).max().unwrap_or(1), strands[0].blocks.count());
        let per_trip = match writer.expander.is_interleaved && blocks * rounds <= MOST_INTERLEAVED_ROUNDS {
            true => blocks,
            false => ROUNDS_PER_TRIP.div_ceil(rounds).next_power_of_two().max(BLOCKS_AT_ONCE).min(blocks),
        };
        let lag = per_trip.min(BLOCKS_AT_ONCE);
        writer.repeat(blocks / per_trip, |writer, trip| {
            let (mut phase, mut all) = (Phase { writer, communicator, combine }, Vec::new());
            for first in (0..per_trip).step_by(lag) {
                let block = |part: usize| phase.rounds_of_block(strands, trip.clone() * per_trip + part, part, rounds);
                let mut parts = (first..first + lag).map(block).map(Vec::into_iter).collect_vec();
                all.extend((0..rounds * lag).filter_map(|turn| parts[turn % lag].next()));
            }
            phase.writer.run(all, lag);
        });
    }

    /// A way that reaches less far starts later, so that all end together.
    fn rounds_of_block(&mut self, strands: &[Strand], block: Amount, part: usize, count: usize) -> Vec<Round> {
        let mut rounds = (0..count).map(|_| Round::default()).collect_vec();
        for strand in strands {
            let corner = strand.blocks.corner(&block);
            let mut last_arrivals = Vec::new();
            for way in Way::both(self.communicator, strand.axis, part) {
                let mut arrival = None;
                for (round, owner) in rounds[count - way.reach..].iter_mut().zip((1..=way.reach as isize).rev()) {
                    arrival = Some(self.pass_on(round, strand, &corner, way, owner, arrival));
                }
                last_arrivals.extend(arrival);
            }
            let last = &mut rounds[count - 1];
            let output = strand.output.access(&corner, &strand.blocks, self.writer, last);
            let nest =
                self.sum(last, strand, &corner, own_digit(self.communicator, strand.axis), &last_arrivals, output);
            last.after.push(nest);
        }
        rounds
    }

    /// Sends on the sum for the member `owner` positions ahead, and gives what the neighbour behind sends meanwhile.
    fn pass_on(
        &mut self,
        round: &mut Round,
        strand: &Strand,
        corner: &[Amount],
        way: Way,
        owner: isize,
        arrival: Option<Arrival>,
    ) -> Arrival {
        let (ty, dims) = (self.writer.buffers[strand.input.buffer].ty, squeezed(&strand.blocks.sizes));
        let [sent, received] = [(); 2].map(|()| self.writer.temporary(ty, dims.clone()));
        let whole = Access::fixed(sent, Map::identity(dims.len()));
        let nest = self.sum(round, strand, corner, way.digit(owner), arrival.as_slice(), whole);
        round.before.push(nest);
        let (edges, position) = all_of(&dims);
        let (source, destination) = (round.source(sent, position.clone()), round.destination(received, position));
        way.pass(round, owner, [source, destination], edges, self.writer);
        (received, way.has_members([-1, 0]))
    }

    /// The nest that adds some arrivals to the device's own part of a block, for the member with a digit.
    fn sum(
        &mut self,
        round: &mut Round,
        strand: &Strand,
        corner: &[Amount],
        digit: Amount,
        arrivals: &[Arrival],
        store: Access,
    ) -> Nest {
        let (ty, sizes) = (self.writer.buffers[strand.input.buffer].ty, squeezed(&strand.blocks.sizes));
        let mut corner = corner.to_vec();
        corner[strand.axis] = digit;
        let mut loads = vec![strand.input.access(&corner, &strand.blocks, self.writer, round)];
        let mut formula = Formula::default();
        let mut sum = formula.push(ty, Term::Input(0));
        for (buffer, exists) in arrivals {
            loads.push(Access::fixed(*buffer, Map::identity(sizes.len())));
            let inputs = [sum, formula.push(ty, Term::Input(loads.len() - 1))];
            sum = inlined(self.combine, inputs, &mut formula);
            if exists.constant() != Some(1) {
                let scalar = self.writer.scalar(Pred);
                round.scalars.push((scalar, exists.clone()));
                loads.push(Access::fixed(scalar, Map::default()));
                let exists = formula.push(Pred, Term::Input(loads.len() - 1));
                sum = formula.push(ty, Term::Apply(Prim::Select, [exists, sum, inputs[0]][..].into()));
            }
        }
        formula.outputs = vec![sum];
        Nest { sizes, loads, formula, kind: Kind::Map, stores: vec![store], sources: vec![self.writer.source] }
    }
}

/// Adds a formula of two inputs to another, and gives its result there.
fn inlined(combine: &Formula, inputs: [usize; 2], formula: &mut Formula) -> usize {
    let term = |ty, term: &Term, operands: &[usize]| match term {
        Term::Input(input) => inputs[*input],
        Term::Apply(prim, _) => formula.push(ty, Term::Apply(*prim, operands.into())),
        Term::Constant(_) | Term::Iota(_) => formula.push(ty, term.clone()),
    };
    combine.evaluate(term)[0]
}
