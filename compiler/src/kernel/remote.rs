//! What main does together with other cores or with the host, and for a Pallas kernel.

use super::{Address, Dimension, Dma, Expr, RefId};
use crate::nest;

pub type Effect = nest::Effect<Address, Expr>;

/// A `core` is counted from the one that acts. All cores give a semaphore the same flag, so it names the other's too.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Writes the core's own number to a word of SMEM.
    Locate { result: RefId },
    /// Takes no code. From here until `arrival` has been awaited, other cores may write the buffers.
    Reserve { arrival: RefId, buffers: Vec<RefId> },
    /// Takes no code. It stands for what the device's other core does, so that no DMA which clashes with that moves past.
    Fence { reads: Vec<RefId>, writes: Vec<RefId> },
    /// Adds to a semaphore of another core.
    Notify { semaphore: RefId, core: Expr, count: Expr },
    /// The DMA's own semaphore is signalled once its source is free, and the other core's `arrival` once it has landed.
    Send { dma: Dma, core: Expr, arrival: RefId },
    /// A DMA whose words go through the host's function of this number.
    CallBack { dma: Dma, callback: u32 },
    /// A wait that no pass moves, as other cores count on its place.
    Await { semaphore: RefId, count: Expr, what: String },
    /// A Pallas kernel's own. It counts cores from the first, and nothing moves past it.
    Pallas(Effect),
}

impl From<&nest::Descriptor<Address, Expr>> for Dma {
    fn from(copy: &nest::Descriptor<Address, Expr>) -> Dma {
        let nest::Descriptor { source, destination, dimensions, semaphore, .. } = copy.clone();
        let dimension = |(count, [source_stride, destination_stride]): (Expr, [i64; 2])| Dimension {
            count,
            source_stride,
            destination_stride,
        };
        Dma { source, destination, dimensions: dimensions.into_iter().map(dimension).collect(), semaphore }
    }
}

impl Action {
    pub fn references(&self) -> Vec<RefId> {
        match self {
            Action::Locate { result } => vec![*result],
            Action::Reserve { arrival, buffers } => [&[*arrival], &buffers[..]].concat(),
            Action::Fence { reads, writes } => [&reads[..], writes].concat(),
            Action::Notify { semaphore, core, count } => [vec![*semaphore], core.loads(), count.loads()].concat(),
            Action::Send { dma, core, arrival } => [dma.references(), core.loads(), vec![*arrival]].concat(),
            Action::CallBack { dma, .. } => dma.references(),
            Action::Await { semaphore, count, .. } => [vec![*semaphore], count.loads()].concat(),
            Action::Pallas(effect) => {
                let (read, written) = effect.addresses();
                let addressed = read.into_iter().chain(written).flat_map(Address::references);
                addressed.chain(effect.values().into_iter().flat_map(Expr::loads)).collect()
            }
        }
    }

    /// The references that it writes. To write a semaphore is to write all that it signals for. A Pallas kernel's effects
    /// list none, as nothing moves past them anyway.
    pub fn written(&self) -> &[RefId] {
        match self {
            Action::Locate { result: one }
            | Action::Reserve { arrival: one, .. }
            | Action::Await { semaphore: one, .. } => std::slice::from_ref(one),
            Action::Fence { writes, .. } => writes,
            Action::Send { dma, .. } | Action::CallBack { dma, .. } => std::slice::from_ref(&dma.destination.reference),
            Action::Notify { .. } | Action::Pallas(_) => &[],
        }
    }
}
