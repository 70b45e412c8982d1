//! The operations of the core graph in which devices exchange data, with one another or with the host.

use std::fmt;
use std::sync::Arc;

use super::formula::Formula;
use super::{LoopId, PallasId};
use crate::communicator::{Column, Communicator};

/// All the members of a group must come to it, so it stays within the loop and the branch that the program has it in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Collective {
    pub pattern: Pattern,
    pub within: Option<LoopId>,
    /// Each branch has its own number, so that no two share a collective.
    pub branch: usize,
}

/// A *piece* is a member's part of a whole array, which is cut along `dimension` in order of rank. Where that leaves a
/// piece with a size of 1, it lacks the dimension. No operand or result of an exchange is a scalar.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pattern {
    /// From a piece to the whole. Each piece is either sent straight to all, or passed from neighbour to neighbour.
    Gather {
        communicator: Arc<Communicator>,
        dimension: usize,
        is_direct: bool,
    },
    /// From a whole to a piece, combined from neighbour to neighbour.
    ReduceScatter {
        communicator: Arc<Communicator>,
        dimension: usize,
        combine: Arc<Formula>,
    },
    AllToAll {
        communicator: Arc<Communicator>,
        dimension: usize,
    },
    /// `(input, output, scalars...)`. For each member in the order of [`Communicator::offsets`] there are equally many
    /// triples of scalars: a first position in the input, one in that member's output, and a count, all along the first
    /// dimension.
    Ragged {
        communicator: Arc<Communicator>,
    },
    /// `targets` has -1 for a device that sends nothing. The result is undefined on one that gets nothing.
    Permute {
        targets: Column,
    },
    /// `(selector, values...)`: the selector, once the values are there. It keeps the collectives that they come from
    /// out of the selector's branches, which not all devices need take.
    Fence,
    /// A vector of words, as it comes back from the host's function of this number. No other device takes part.
    Callback {
        number: u32,
    },
    /// `(token, operands...)`: a Pallas kernel, which may reach other devices. It gives a token.
    Pallas(PallasId),
    /// `(kernel)`: one of its results.
    Output(usize),
}

impl Collective {
    /// Whether it takes an operand as an array in the order of its shape. The others it only waits for.
    pub fn reads(&self, operand: usize) -> bool {
        !matches!(self.pattern, Pattern::Output(_)) && (self.pattern != Pattern::Fence || operand == 0)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Pattern::Gather { communicator, dimension, is_direct } => {
                write!(
                    f,
                    "all-gather along {dimension} over {communicator}{}",
                    if *is_direct { ", direct" } else { "" }
                )
            }
            Pattern::ReduceScatter { communicator, dimension, combine } => {
                write!(f, "reduce-scatter along {dimension} over {communicator} {combine}")
            }
            Pattern::AllToAll { communicator, dimension } => {
                write!(f, "all-to-all along {dimension} over {communicator}")
            }
            Pattern::Ragged { communicator } => write!(f, "ragged all-to-all over {communicator}"),
            Pattern::Permute { targets } => write!(f, "permute to {targets}"),
            Pattern::Fence => f.write_str("fence"),
            Pattern::Callback { number } => write!(f, "callback {number}"),
            Pattern::Pallas(kernel) => write!(f, "{kernel}"),
            Pattern::Output(index) => write!(f, "output {index}"),
        }
    }
}
