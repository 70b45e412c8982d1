//! The collectives that are one exchange, in which each transfer goes straight to where it is needed.

use itertools::Itertools;

use super::pieces::Pieces;
use super::writer::{Round, Writer};
use crate::communicator::{Column, Communicator, CommunicatorAxis, longest_wires};
use crate::cost::collective::{direct_load, load_of_a_permutation};
use crate::nest::{Amount, BufferId, Corner, Edge, Transfer};

/// Another member of a device's group, or the device itself.
struct Member {
    distance: Amount,
    rank: Amount,
    /// 0 on an idle device.
    exists: Amount,
}

/// In the order of [`Communicator::offsets`]. Their amounts are sums, so that a few columns serve them all.
fn members(communicator: &Communicator) -> Vec<Member> {
    let along = |(number, axis): (usize, &CommunicatorAxis)| {
        let at = |ahead: usize| {
            let distance = communicator.column(number, ahead as isize, |other| other.distance);
            let digit = communicator.column(number, ahead as isize, |other| other.digit as i32);
            (Amount::from(distance), Amount::from(digit) * axis.rank_stride)
        };
        (0..axis.size).map(at).collect_vec()
    };
    let (axes, exists) =
        (communicator.axes.iter().enumerate().map(along).collect_vec(), Amount::from(communicator.membership()));
    let member = |way: Vec<isize>| {
        let steps =
            axes.iter().zip(way).map(|(axis, ahead)| axis[ahead.rem_euclid(axis.len() as isize) as usize].clone());
        let (distances, ranks): (Vec<_>, Vec<_>) = steps.unzip();
        Member { distance: distances.into_iter().sum(), rank: ranks.into_iter().sum(), exists: exists.clone() }
    };
    communicator.offsets().into_iter().map(member).collect()
}

impl Member {
    /// Every member sends to every other, so the device that a transfer goes to can also be the one that it awaits.
    fn transfer(&self, source: Corner, destination: Corner, edges: Vec<Edge>) -> Transfer {
        let (to, sends) = (self.distance.clone(), self.exists.clone());
        Transfer { from: to.clone(), to, receives: sends.clone(), sends, source, destination, edges }
    }
}

/// The edges and the corner of all of a buffer.
pub fn all_of(dims: &[usize]) -> (Vec<Edge>, Vec<Amount>) {
    let edge = |(at, &size): (usize, &usize)| Edge { count: size.into(), source: (at, 1), destination: (at, 1) };
    (dims.iter().enumerate().map(edge).collect(), vec![0.into(); dims.len()])
}

impl Writer<'_, '_> {
    fn bytes(&self, buffer: BufferId) -> usize {
        let elements: usize = self.buffers[buffer].dims.iter().product();
        self.buffers[buffer].ty.packed_bytes(elements as u64) as usize
    }

    /// Each member sends each other its share of a whole array.
    fn run_mutual(&mut self, mut round: Round, communicator: &Communicator, whole: BufferId) {
        round.is_mutual = true;
        round.load = direct_load(communicator, self.bytes(whole) / communicator.size(), self.expander.target);
        self.run(vec![round], 1);
    }

    pub fn gather_directly(&mut self, communicator: &Communicator, dimension: usize, piece: BufferId, whole: BufferId) {
        let (pieces, mut round) = (Pieces::of(&self.buffers[whole], communicator, dimension), Round::default());
        let all = pieces.whole_box();
        let source = round.source(piece, pieces.corner_in_a_piece(&all));
        let destination = round.destination(whole, pieces.corner_in_the_whole(&all, communicator.ranks().into()));
        let transfer = |member: &Member| member.transfer(source.clone(), destination.clone(), pieces.edges(&all, true));
        round.transfers = members(communicator).iter().map(transfer).collect();
        self.run_mutual(round, communicator, whole);
    }

    pub fn all_to_all(&mut self, communicator: &Communicator, dimension: usize, operand: BufferId, result: BufferId) {
        let (pieces, mut round) = (Pieces::of(&self.buffers[result], communicator, dimension), Round::default());
        let all = pieces.whole_box();
        let destination = round.destination(result, pieces.corner_in_the_whole(&all, communicator.ranks().into()));
        for member in members(communicator) {
            let source = round.source(operand, pieces.corner_in_the_whole(&all, member.rank.clone()));
            round.transfers.push(member.transfer(source, destination.clone(), pieces.edges(&all, false)));
        }
        self.run_mutual(round, communicator, result);
    }

    /// The operands are the input, the result's first contents, and then for each member some triples of scalars: the
    /// first row to read, the first to write, and how many.
    pub fn ragged_all_to_all(&mut self, communicator: &Communicator, operands: &[BufferId], result: BufferId) {
        let ([input, output], scalars) = ([operands[0], operands[1]], &operands[2..]);
        self.copy(output, result);
        let (mut round, (edges, corner)) = (Round::default(), all_of(&self.buffers[result].dims));
        let at = |first: BufferId| [&[Amount::Scalar(first)], &corner[1..]].concat();
        for (member, triples) in members(communicator).iter().zip(scalars.chunks(scalars.len() / communicator.size())) {
            for (&from, &to, &count) in triples.iter().tuples() {
                let mut edges = edges.clone();
                edges[0].count = Amount::Scalar(count);
                let (source, destination) = (round.source(input, at(from)), round.destination(result, at(to)));
                round.transfers.push(member.transfer(source, destination, edges));
            }
        }
        self.run_mutual(round, communicator, input);
    }

    pub fn permute(&mut self, targets: &Column, operand: BufferId, result: BufferId) {
        let mut senders = vec![-1; targets.values().len()];
        for (device, &target) in targets.values().iter().enumerate().filter(|(_, target)| **target >= 0) {
            senders[target as usize] = device as i32;
        }
        let [(to, sends), (from, receives)] = [targets.values(), &senders].map(|others| {
            let distances = others.iter().zip(0..).map(|(&other, own)| if other < 0 { 0 } else { other - own });
            let exists = others.iter().map(|&other| i32::from(other >= 0));
            (Amount::from(distances.collect::<Column>()), Amount::from(exists.collect::<Column>()))
        });
        let (mut round, (edges, corner)) = (Round::default(), all_of(&self.buffers[result].dims));
        let (source, destination) = (round.source(operand, corner.clone()), round.destination(result, corner));
        round.transfers.push(Transfer { to, from, sends, receives, source, destination, edges });
        let wires = self.expander.topology.map(|topology| longest_wires(targets, topology));
        round.load = load_of_a_permutation(wires.unwrap_or_default(), self.bytes(result), self.expander.target);
        self.run(vec![round], 1);
    }
}
