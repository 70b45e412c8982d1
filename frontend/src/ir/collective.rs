//! The operations in which devices exchange data.

use std::sync::Arc;

use super::{ComputationId, Module, Op};

/// How many copies of a module run together. A device's number is `replica * partitions + partition`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Devices {
    pub replicas: usize,
    pub partitions: usize,
}

impl Devices {
    pub const ONE: Devices = Devices { replicas: 1, partitions: 1 };

    pub fn count(self) -> usize {
        self.replicas * self.partitions
    }
}

impl Module {
    /// Gives the text's device `n` the number `places[n]`. They must be a permutation, and the module not yet placed.
    pub fn place(&mut self, places: &[u32]) {
        let mut written_numbers = vec![0; places.len()];
        places.iter().zip(0..).for_each(|(&place, number)| written_numbers[place as usize] = number);
        self.written_numbers = Some(written_numbers);
        let instructions = self.computations.values_mut().flat_map(|computation| computation.instructions.values_mut());
        for instruction in instructions {
            let Op::Collective(Collective { groups, .. }) = &mut instruction.op else { continue };
            for device in Arc::make_mut(groups).devices.iter_mut().flatten() {
                *device = places[*device as usize];
            }
        }
    }

    /// What `replica-id` and `partition-id` give on a device.
    pub fn ids_of(&self, device: usize) -> (usize, usize) {
        let number = self.written_numbers.as_ref().map_or(device, |numbers| numbers[device] as usize);
        (number / self.devices.partitions, number % self.devices.partitions)
    }
}

/// A collective on one array. The parser splits one that takes several, and merges each `-start` with its `-done`.
#[derive(Clone, Debug, PartialEq)]
pub struct Collective {
    pub kind: CollectiveKind,
    pub groups: Arc<Groups>,
}

/// A member's *rank* is its place in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CollectiveKind {
    /// Every member gets the same bits.
    AllReduce { reducer: ComputationId },
    /// Joins the members' arrays in order of rank.
    AllGather { dimension: usize },
    /// An all-reduce, of which each member keeps the part with its rank.
    ReduceScatter { dimension: usize, reducer: ComputationId },
    /// Part `j` of the result of rank `i` is part `i` of the operand of rank `j`.
    AllToAll { dimension: usize },
    /// `(input, output, input offsets, send sizes, output offsets, receive sizes)`, giving `output` with the rows that the
    /// others send. The four vectors have equally many entries for each member in turn, and the output offsets are
    /// places in the receiver's array. Offsets and sizes are clamped so that the rows lie in both arrays.
    RaggedAllToAll,
    /// Each group is a source and its target. A device that is no target gets zeros.
    Permute,
    /// Each member gets the first one's array. A device in no group gets zeros.
    Broadcast,
}

impl CollectiveKind {
    /// The opcode as HLO spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce { .. } => "all-reduce",
            Self::AllGather { .. } => "all-gather",
            Self::ReduceScatter { .. } => "reduce-scatter",
            Self::AllToAll { .. } => "all-to-all",
            Self::RaggedAllToAll => "ragged-all-to-all",
            Self::Permute => "collective-permute",
            Self::Broadcast => "collective-broadcast",
        }
    }

    pub fn reducer(self) -> Option<ComputationId> {
        match self {
            Self::AllReduce { reducer } | Self::ReduceScatter { reducer, .. } => Some(reducer),
            Self::AllGather { .. } | Self::AllToAll { .. } | Self::RaggedAllToAll | Self::Permute | Self::Broadcast => {
                None
            }
        }
    }

    pub fn dimension(self) -> Option<usize> {
        match self {
            Self::AllGather { dimension } | Self::ReduceScatter { dimension, .. } | Self::AllToAll { dimension } => {
                Some(dimension)
            }
            Self::AllReduce { .. } | Self::RaggedAllToAll | Self::Permute | Self::Broadcast => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Groups {
    /// The devices of each group, in order of rank.
    pub devices: Vec<Vec<u32>>,
    /// The same as the text has them.
    pub written: Vec<Vec<u32>>,
    pub numbering: Numbering,
}

/// What the numbers in written groups stand for. It follows from `channel_id` and `use_global_device_ids`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Numbering {
    /// Replicas. The groups are repeated in each partition.
    Replicas,
    /// Partitions. The groups are repeated in each replica.
    Partitions,
    /// Replicas, with all their partitions.
    WholeReplicas,
    Devices,
}

impl Numbering {
    /// How many numbers there are.
    pub fn range(self, devices: Devices) -> usize {
        match self {
            Self::Replicas | Self::WholeReplicas => devices.replicas,
            Self::Partitions => devices.partitions,
            Self::Devices => devices.count(),
        }
    }
}

impl Groups {
    pub fn new(written: Vec<Vec<u32>>, numbering: Numbering, devices: Devices) -> Groups {
        let (replicas, partitions) = (devices.replicas as u32, devices.partitions as u32);
        let device = |replica: u32, partition: u32| replica * partitions + partition;
        let mut groups: Vec<Vec<u32>> = Vec::new();
        for group in &written {
            let each = || group.iter().copied();
            match numbering {
                Numbering::Replicas => {
                    groups.extend((0..partitions).map(|partition| each().map(|it| device(it, partition)).collect()));
                }
                Numbering::Partitions => {
                    groups.extend((0..replicas).map(|replica| each().map(|it| device(replica, it)).collect()));
                }
                Numbering::WholeReplicas => {
                    groups.push(each().flat_map(|replica| device(replica, 0)..device(replica + 1, 0)).collect());
                }
                Numbering::Devices => groups.push(group.clone()),
            }
        }
        Groups { devices: groups, written, numbering }
    }

    /// How many members a group has, if all have equally many.
    pub fn size(&self) -> Option<usize> {
        let size = self.devices.first()?.len();
        self.devices.iter().all(|group| group.len() == size).then_some(size)
    }
}
