//! The scalar work, DMAs and semaphores of a Pallas kernel.
//!
//! Within a block, the scheduler does not order a wait or a DMA against loads and stores of arrays in SMEM. So `pallas`
//! ends a step, and with it the block, after each store, start and wait.

use itertools::Itertools;
use tpuc_isa::{Opcode::*, SYNC_FLAGS};

use super::builder::Builder;
use super::ir::{Arg, Cell};
use super::scope::Scope;
use crate::kernel::{Address, Effect, Expr};

impl Scope<'_> {
    pub fn perform(&self, b: &Builder, effect: &Effect) {
        let flag_of_core =
            |core: &Expr, semaphore| b.sadd(b.smul(self.value(b, core), SYNC_FLAGS), self.flag(b, semaphore));
        match effect {
            Effect::Assign(pairs) => {
                let values = pairs.iter().map(|(_, value)| self.value(b, value)).collect_vec();
                pairs.iter().zip(values).for_each(|((to, _), value)| b.store_word(self.word(to.reference), value));
            }
            Effect::Load { scalar, from } => {
                let (cell, word) = self.in_an_array(b, from);
                b.store_word(self.word(scalar.reference), b.effect(SLoad, 0, cell, &[word]));
            }
            Effect::Store { to, value } => {
                let (cell, word) = self.in_an_array(b, to);
                b.effect(SStore, 0, cell, &[word, self.value(b, value)]);
            }
            Effect::Locate(scalar) => b.store_word(self.word(scalar.reference), b.pure(CoreNumber, &[])),
            Effect::Check { value, bound, what } => {
                b.effect(CheckRange, 0, None, &[self.value(b, value), self.value(b, bound)]);
                b.note(what.clone());
            }
            Effect::Start(copy) => match &copy.receiver {
                Some((core, arrival)) => self.send(b, &copy.into(), flag_of_core(core, arrival)),
                None => self.start(b, &copy.into()),
            },
            Effect::Signal { semaphore, count, core: Some(core) } => {
                b.effect(Signal, 0, None, &[flag_of_core(core, semaphore), self.value(b, count)]);
            }
            Effect::Signal { semaphore, count, core: None } => {
                b.effect(FlagAdd, 0, None, &[self.flag(b, semaphore), self.value(b, count)]);
            }
            Effect::Wait { semaphore, count, what } => self.wait(b, semaphore, count, what),
            Effect::Release { semaphore, what } => {
                b.effect(CheckFlag, 0, None, &[self.flag(b, semaphore)]);
                b.note(what.clone());
            }
            Effect::Delay(cycles) => _ = b.effect(Delay, 0, None, &[(*cycles).into()]),
            Effect::Hold(_) => {}
        }
    }

    /// All accesses to one array keep their order.
    fn in_an_array(&self, b: &Builder, address: &Address) -> (Option<Cell>, Arg) {
        let first = self.word(address.reference);
        (Some(Cell::Smem(first)), b.sadd(self.value(b, &address.offset), first))
    }
}
