//! Who sends to whom when data passes from neighbour to neighbour.
//!
//! A collective takes one *phase* for each axis of its communicator. To keep the links of all axes busy at once, the
//! data is shared among *colours*, each of which starts on another axis. Within a phase it flows both ways, and goes as
//! many *rounds* in each as that way's *reach*: half way round a ring, or to the end of a line.

use itertools::Itertools;

use super::writer::{Round, Writer};
use crate::communicator::{Column, Communicator, Neighbour, Wire};
use crate::cost::collective::load_of_a_step;
use crate::nest::{Amount, Corner, Edge, Transfer};

/// For each of at most so many colours, the axes in the order in which an all-gather takes them.
///
/// The least data is there to move in the first phase and the most in the last, so slices come first and cores last.
pub fn colours(communicator: &Communicator, most: usize) -> Vec<Vec<usize>> {
    let linked = communicator.axes.iter().positions(|axis| matches!(axis.wire, Wire::Links { .. })).collect_vec();
    let order = |colour: usize| {
        let mut order = (0..communicator.axes.len()).collect_vec();
        if let (Some(&first), Some(&last)) = (linked.first(), linked.last()) {
            order[first..=last].rotate_left(colour);
        }
        order
    };
    (0..linked.len().clamp(1, most)).map(order).collect()
}

/// One direction along one axis.
#[derive(Clone, Copy)]
pub struct Way<'a> {
    communicator: &'a Communicator,
    pub axis: usize,
    /// 1 or -1.
    step: isize,
    pub reach: usize,
}

impl<'a> Way<'a> {
    /// On a ring of even size one way reaches further, and which one changes with each `part` of the data.
    pub fn both(communicator: &'a Communicator, axis: usize, part: usize) -> Vec<Way<'a>> {
        let (size, is_a_ring) = (communicator.axes[axis].size, communicator.axes[axis].is_a_ring);
        let reaches = if is_a_ring { [size / 2, (size - 1) / 2] } else { [size - 1; 2] };
        let steps = if part.is_multiple_of(2) { [1, -1] } else { [-1, 1] };
        let ways = steps.into_iter().zip(reaches).map(|(step, reach)| Way { communicator, axis, step, reach });
        ways.filter(|way| way.reach > 0).collect()
    }

    fn column(self, ahead: isize, value: impl Fn(Neighbour) -> i32) -> Amount {
        self.communicator.column(self.axis, ahead * self.step, value).into()
    }

    /// The digit of the member so many positions on this way.
    pub fn digit(self, ahead: isize) -> Amount {
        self.column(ahead, |other| other.digit as i32)
    }

    /// 1 if there are members at both of two positions, or else 0.
    pub fn has_members(self, positions: [isize; 2]) -> Amount {
        let [first, second] =
            positions.map(|ahead| self.communicator.column(self.axis, ahead * self.step, |it| it.is_in_reach.into()));
        first.values().iter().zip(second.values()).map(|(a, b)| a & b).collect::<Column>().into()
    }

    /// Adds a transfer to the next member, of data that belongs to the one `owner` positions on from the sender.
    pub fn pass(
        self,
        round: &mut Round,
        owner: isize,
        [source, destination]: [Corner; 2],
        edges: Vec<Edge>,
        writer: &Writer,
    ) {
        let elements: i64 = edges.iter().filter_map(|edge| edge.count.constant()).product();
        let bytes = writer.buffers[round.buffer_at(&source)].ty.packed_bytes(elements as u64) as usize;
        let load = load_of_a_step(&self.communicator.axes[self.axis], self.step < 0, bytes, writer.expander.target);
        round.load = round.load.plus(&load);
        let [to, from] =
            [1, -1].map(|ahead| self.column(ahead, |other| if other.is_in_reach { other.distance } else { 0 }));
        let (sends, receives) = (self.has_members([1, owner]), self.has_members([-1, owner - 1]));
        round.transfers.push(Transfer { to, from, sends, receives, source, destination, edges });
    }
}

/// A device's own digit along an axis.
pub fn own_digit(communicator: &Communicator, axis: usize) -> Amount {
    communicator.column(axis, 0, |own| own.digit as i32).into()
}
