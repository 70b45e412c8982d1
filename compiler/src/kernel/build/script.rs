//! Writes the scripts of a Pallas kernel, with a reference for each of its buffers and semaphores.

use rustc_hash::FxHashMap;

use super::Builder;
use crate::abi::flags;
use crate::kernel::{Action, Address, RefId, Reference, Space};
use crate::nest::{Base, Location, Script};

#[derive(Default)]
pub struct PallasSemaphores {
    /// Those of the kernel that is being written.
    pub own: FxHashMap<usize, RefId>,
    remote: Option<RefId>,
    barriers: FxHashMap<Option<u32>, RefId>,
}

impl Builder<'_> {
    pub(super) fn script(&mut self, script: &Script) -> Vec<Action> {
        script.iter().map(|effect| Action::Pallas(effect.map(self, Self::address, Self::amount))).collect()
    }

    fn address(&mut self, location: &Location) -> Address {
        let reference = match location.base {
            Base::Buffer(buffer) => self.buffer(buffer),
            Base::Semaphores { number, count } => {
                let known = self.pallas.own.get(&number).copied();
                let semaphores = known.unwrap_or_else(|| self.declare(Reference::single(Space::Flags, count), None));
                *self.pallas.own.entry(number).or_insert(semaphores)
            }
            Base::RemoteSemaphores { count } => {
                let known = self.pallas.remote.filter(|&it| self.program.references[it].words >= count);
                let semaphores = known.unwrap_or_else(|| self.dedicated_semaphores(count));
                *self.pallas.remote.insert(semaphores)
            }
            Base::Barrier { id, count } => {
                let semaphores =
                    self.pallas.barriers.get(&id).copied().unwrap_or_else(|| self.dedicated_semaphores(count));
                *self.pallas.barriers.entry(id).or_insert(semaphores)
            }
        };
        reference.at(self.amount(&location.offset))
    }

    /// Those that another core may signal at any time.
    pub(super) fn dedicated_semaphores(&mut self, count: usize) -> RefId {
        self.exchanges.ready_flags += count;
        let first = flags::READY.end.saturating_sub(self.exchanges.ready_flags);
        self.declare(Reference::single(Space::Flags, count), Some(first))
    }
}
