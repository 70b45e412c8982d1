//! Gives a kernel's semaphores their flags, and says what a DMA counts for on one.
//!
//! In Pallas a DMA adds its size to its semaphore, so one wait may stand for several small DMAs. On the machine it adds 1. So
//! a flag counts in the greatest unit that divides all sizes on its semaphore, and a start adds at once what its DMAs will not.
//! Where all have one size, that is nothing.

use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use num_integer::gcd;
use tpuc_frontend::ir::BinaryOp::Multiply;
use tpuc_frontend::ir::kernel::{self, Dma, Effect, Element, MemoryId, OriginId, ScalarId, Space, Statement};
use tpuc_isa::SYNC_FLAGS;

use super::Expander;
use super::storage::fullest;
use crate::Error;
use crate::abi::flags;
use crate::nest::{Base, Location};

/// These are left for the compiler's own DMAs, and for barriers.
const SPARE_FLAGS: usize = 16;
/// A flag holds 32 bits, and many DMAs may be in flight on it.
const MOST_COUNT: u64 = 1 << 23;

#[derive(Default)]
pub struct Semaphores {
    /// The greatest common divisor of the sizes on each semaphore.
    units: SecondaryMap<MemoryId, u64>,
    /// What one unit adds to the flag: the most of the machine's DMAs that any one start on it takes.
    scales: SecondaryMap<MemoryId, usize>,
    /// Where those that other cores add to lie among the remote ones, and how many those are.
    remote: SecondaryMap<MemoryId, Option<usize>>,
    remote_count: usize,
}

/// The one that a DMA signals on arrival, and for a remote one the sender's too.
fn semaphores_of(dma: &Dma) -> impl Iterator<Item = Element> {
    std::iter::once(dma.semaphore).chain(dma.remote.map(|(_, sent)| sent))
}

impl Expander<'_> {
    pub(super) fn plan_semaphores(&mut self) -> Result<(), Error> {
        self.choose_units();
        self.choose_scales()?;
        self.number_remote_semaphores();
        self.check_flags()
    }

    fn choose_units(&mut self) {
        let units = &mut self.semaphores.units;
        let mut count_in = |semaphore: Element, unit: u64| units[semaphore.memory] = gcd(units[semaphore.memory], unit);
        Statement::for_each_effect(&self.kernel.body, &mut |effect, _| match effect {
            Effect::Start(dma) => semaphores_of(dma).for_each(|semaphore| count_in(semaphore, dma.amount.unit)),
            Effect::Wait { semaphore, amount, .. } => count_in(*semaphore, amount.unit),
            Effect::Signal { .. }
            | Effect::Assign(_)
            | Effect::Load(..)
            | Effect::Store(..)
            | Effect::Check { .. }
            | Effect::Delay { .. } => {}
        });
    }

    /// Only the count of the pieces is of use here. Their addresses may depend on the core's number, which has no scalar
    /// until the prologue.
    fn choose_scales(&mut self) -> Result<(), Error> {
        for (dma, origin) in self.kernel.dmas() {
            let pieces = self.pieces(dma, origin)?.len();
            for semaphore in semaphores_of(dma) {
                let scale = &mut self.semaphores.scales[semaphore.memory];
                *scale = pieces.max(*scale);
            }
        }
        Ok(())
    }

    fn number_remote_semaphores(&mut self) {
        let mut remote = EntitySet::new();
        Statement::for_each_effect(&self.kernel.body, &mut |effect, _| match effect {
            Effect::Start(dma) => remote.extend(dma.remote.map(|_| dma.semaphore.memory)),
            Effect::Signal { semaphore, peer, .. } => remote.extend(peer.map(|_| semaphore.memory)),
            Effect::Wait { .. }
            | Effect::Assign(_)
            | Effect::Load(..)
            | Effect::Store(..)
            | Effect::Check { .. }
            | Effect::Delay { .. } => {}
        });
        for (id, memory) in &self.kernel.memories {
            if memory.space == Space::Semaphores && remote.contains(id) {
                self.semaphores.remote[id] = Some(self.semaphores.remote_count);
                self.semaphores.remote_count += memory.rows * memory.columns;
            }
        }
    }

    fn check_flags(&self) -> Result<(), Error> {
        let count = |&id: &MemoryId| match &self.kernel.memories[id] {
            memory if memory.space == Space::Semaphores && self.semaphores.remote[id].is_none() => {
                memory.rows * memory.columns
            }
            _ => 0,
        };
        let (own, remote) =
            (fullest(&self.kernel.body, &count).iter().map(count).sum::<usize>(), self.semaphores.remote_count);
        let (most, most_remote) = (SYNC_FLAGS - flags::FIRST_SEMAPHORE - SPARE_FLAGS, flags::READY.len() - SPARE_FLAGS);
        if own + remote <= most && remote <= most_remote {
            return Ok(());
        }
        let room = format!("there are sync flags for {most}, of which other cores can add to {most_remote}");
        Err(self.too_large(OriginId::default(), format!("it has {} semaphores at once, and {room}", own + remote)))
    }

    pub(super) fn flag(&mut self, Element { memory: id, index }: Element) -> Location {
        let (memory, offset) = (&self.kernel.memories[id], self.amount(index));
        let count = memory.rows * memory.columns;
        match (memory.space, self.semaphores.remote[id]) {
            (Space::Barrier(id), _) => Location { base: Base::Barrier { id, count }, offset },
            (_, Some(first)) => Location {
                base: Base::RemoteSemaphores { count: self.semaphores.remote_count },
                offset: offset + first,
            },
            (_, None) => Location { base: Base::Semaphores { number: id.index(), count }, offset },
        }
    }

    /// What an amount comes to on a semaphore's flag.
    pub(super) fn count(&mut self, semaphore: Element, amount: kernel::Amount) -> Result<ScalarId, Error> {
        let (unit, scale) = (self.semaphores.units[semaphore.memory], self.semaphores.scales[semaphore.memory].max(1));
        let each = (amount.unit / unit).saturating_mul(scale as u64);
        if each > MOST_COUNT {
            return Err(self.unsupported(self.origin, "a semaphore for DMAs of such different sizes"));
        }
        Ok(self.scalars.by(Multiply, amount.count, each))
    }
}
