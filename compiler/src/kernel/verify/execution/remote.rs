//! Exchanges with other cores, as one core sees them: its buffers are in flight, whole, until it has waited.
//!
//! Exchanges may fill parts of one buffer together, so they are not compared with one another.

use std::iter::repeat;

use super::{Machine, ensure};
use crate::kernel::{Action, RefId};

impl Machine<'_> {
    pub(super) fn act(&mut self, action: &Action) -> Result<(), String> {
        match action {
            Action::Locate { result } => _ = self.state.scalars.remove(result),
            Action::Notify { .. } => {}
            // The author's DMAs are left to the simulator.
            Action::Pallas(effect) => {
                effect.addresses().1.into_iter().for_each(|it| _ = self.state.scalars.remove(&it.reference))
            }
            Action::Fence { reads, writes } => {
                for (&buffer, is_write) in reads.iter().zip(repeat(false)).chain(writes.iter().zip(repeat(true))) {
                    self.check_race(&self.access(&buffer.at(0), None, is_write)?, |_| false)?;
                }
            }
            Action::Reserve { arrival, buffers } => {
                buffers.iter().try_for_each(|&buffer| self.hold(buffer, *arrival, true))?;
            }
            Action::Send { dma, arrival, .. } => {
                let (arrival_flag, destination) = (self.flag(&arrival.at(0))?, dma.destination.reference);
                let reserved = self.state.flags.get(&arrival_flag).map(|pending| &pending.accesses);
                let is_reserved = reserved.is_some_and(|held| held.contains_key(&(*arrival, destination, true)));
                ensure(is_reserved, || format!("{destination} is sent to before it is reserved"))?;
                self.hold(dma.source.reference, dma.semaphore.reference, false)?;
                self.state.flags.entry(self.flag(&dma.semaphore)?).or_default().count += 1;
            }
            Action::CallBack { dma, .. } => {
                self.hold(dma.source.reference, dma.semaphore.reference, false)?;
                self.hold(dma.destination.reference, dma.semaphore.reference, true)?;
                self.state.flags.entry(self.flag(&dma.semaphore)?).or_default().count += 1;
            }
            Action::Await { semaphore, count, .. } => {
                let (address, flag) = (semaphore.at(0), self.flag(&semaphore.at(0))?);
                // Only the sends can be counted here. The rest comes from other cores.
                match self.state.flags.get(&flag).map(|pending| pending.count) {
                    None | Some(0) => _ = self.state.flags.remove(&flag),
                    Some(_) => self.wait(&address, count)?,
                }
            }
        }
        Ok(())
    }

    fn hold(&mut self, buffer: RefId, semaphore: RefId, is_write: bool) -> Result<(), String> {
        self.remote.insert(semaphore);
        let access = self.access(&buffer.at(0), None, is_write)?;
        self.check_race(&access, |other| self.remote.contains(&other))?;
        let pending = self.state.flags.entry(self.flag(&semaphore.at(0))?).or_default();
        pending.accesses.insert((semaphore, buffer, is_write), vec![access]);
        Ok(())
    }
}
