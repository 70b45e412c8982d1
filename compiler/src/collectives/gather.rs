//! A large all-gather. In each round a device passes on what it was sent in the last, from its result to the next
//! device's.

use std::ops::Range;

use itertools::Itertools;

use super::pieces::Pieces;
use super::rounds::{Way, colours, own_digit};
use super::writer::{Round, Writer};
use crate::communicator::Communicator;
use crate::nest::{Amount, BufferId, Edge, Transfer};

/// Each colour's data goes in two parts, so that one's transfers cover the other's latency.
const PARTS: usize = 2;

struct Gather<'a> {
    communicator: &'a Communicator,
    pieces: Pieces,
    piece: BufferId,
    whole: BufferId,
}

/// One part of one colour.
struct Strand<'a> {
    order: &'a [usize],
    part: usize,
    share: &'a [Range<usize>],
}

impl Writer<'_, '_> {
    pub fn gather(&mut self, communicator: &Communicator, dimension: usize, piece: BufferId, whole: BufferId) {
        let gather =
            Gather { communicator, pieces: Pieces::of(&self.buffers[whole], communicator, dimension), piece, whole };
        let colours = colours(communicator, gather.pieces.most_shares());
        let parts = (gather.pieces.most_shares() / colours.len()).min(PARTS);
        let shares = gather.pieces.shares(colours.len() * parts);
        let mut rounds = Vec::new();
        for phase in 0..communicator.axes.len() {
            let ways = colours.iter().flat_map(|order| Way::both(communicator, order[phase], 0));
            for (number, part) in (0..ways.map(|way| way.reach).max().unwrap_or(0)).cartesian_product(0..parts) {
                let mut round = Round::default();
                for (order, shares) in colours.iter().zip(shares.chunks(parts)) {
                    gather.pass_on(&mut round, &Strand { order, part, share: &shares[part] }, phase, number, self);
                }
                if (phase, number) == (0, 0) {
                    shares.iter().skip(part).step_by(parts).for_each(|share| gather.keep_own(&mut round, share));
                }
                rounds.push(round);
            }
        }
        self.run(rounds, parts);
    }
}

impl Gather<'_> {
    /// A device's own piece goes to its result as a transfer to itself.
    fn keep_own(&self, round: &mut Round, share: &[Range<usize>]) {
        let source = round.source(self.piece, self.pieces.corner_in_a_piece(share));
        let destination =
            round.destination(self.whole, self.pieces.corner_in_the_whole(share, self.communicator.ranks().into()));
        let (is_a_member, edges) = (Amount::from(self.communicator.membership()), self.pieces.edges(share, true));
        let (to, from, sends, receives) = (0.into(), 0.into(), is_a_member.clone(), is_a_member);
        round.transfers.push(Transfer { to, from, sends, receives, source, destination, edges });
    }

    /// A device holds the pieces of all the members along the axes of earlier phases. In round `number` of a phase, it
    /// sends those of the member that lies `number` positions behind it.
    fn pass_on(&self, round: &mut Round, strand: &Strand, phase: usize, number: usize, writer: &Writer) {
        let (Gather { communicator, pieces, .. }, Strand { order, part, share }) = (self, strand);
        let stride = |axis: usize| communicator.axes[axis].rank_stride;
        let along_later_axes: Amount =
            order[phase + 1..].iter().map(|&axis| own_digit(communicator, axis) * stride(axis)).sum();
        for way in Way::both(communicator, order[phase], *part).into_iter().filter(|way| number < way.reach) {
            let owner = -(number as isize);
            let position =
                pieces.corner_in_the_whole(share, way.digit(owner) * stride(way.axis) + along_later_axes.clone());
            let is_own = (phase, number) == (0, 0);
            let mut edges = pieces.edges(share, is_own);
            for &axis in &order[..phase] {
                let step = (pieces.dimension, stride(axis) * pieces.length());
                edges.push(Edge { count: communicator.axes[axis].size.into(), source: step, destination: step });
            }
            let source = match is_own {
                true => round.source(self.piece, pieces.corner_in_a_piece(share)),
                false => round.source(self.whole, position.clone()),
            };
            let destination = round.destination(self.whole, position);
            way.pass(round, owner, [source, destination], edges, writer);
        }
    }
}
