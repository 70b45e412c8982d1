//! What main does together with other cores.

use super::{Dma, Expr, RefId};

/// A `core` is counted from the one that acts. All cores give a semaphore the same flag, so it names the other's too.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Writes the core's own number to a word of SMEM.
    Locate { result: RefId },
    /// Takes no code. From here until `arrival` has been awaited, other cores may write the buffers.
    Reserve { arrival: RefId, buffers: Vec<RefId> },
    /// Adds to a semaphore of another core.
    Notify { semaphore: RefId, core: Expr, count: Expr },
    /// The DMA's own semaphore is signalled once its source is free, and the other core's `arrival` once it has landed.
    Send { dma: Dma, core: Expr, arrival: RefId },
    /// A wait that no pass moves, as other cores count on its place.
    Await { semaphore: RefId, count: Expr, what: String },
}

impl Action {
    pub fn references(&self) -> Vec<RefId> {
        match self {
            Action::Locate { result } => vec![*result],
            Action::Reserve { arrival, buffers } => [&[*arrival], &buffers[..]].concat(),
            Action::Notify { semaphore, core, count } => [vec![*semaphore], core.loads(), count.loads()].concat(),
            Action::Send { dma, core, arrival } => [dma.references(), core.loads(), vec![*arrival]].concat(),
            Action::Await { semaphore, count, .. } => [vec![*semaphore], count.loads()].concat(),
        }
    }

    /// The one of those that it writes. To write a semaphore is to write all that it signals for.
    pub fn written(&self) -> Option<RefId> {
        match self {
            Action::Locate { result } => Some(*result),
            Action::Reserve { arrival: semaphore, .. } | Action::Await { semaphore, .. } => Some(*semaphore),
            Action::Send { dma, .. } => Some(dma.destination.reference),
            Action::Notify { .. } => None,
        }
    }
}
