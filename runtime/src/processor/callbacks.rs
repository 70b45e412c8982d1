//! `host.call`: a DMA whose words the host may change on their way.
//!
//! Its words move between two runs of bundles, where the observer is at hand. Nothing can tell, as no WAIT has counted it yet.

use tpuc_isa::descriptor::Space;

use super::{Processor, Tensors};
use crate::decode::Op;
use crate::dma::Transfer;
use crate::error::Outcome;
use crate::{Error, FaultKind, Observer};

/// A `host.call` that has been started, and has yet to be answered.
pub struct Call {
    pub number: u32,
    pub transfer: Transfer,
}

impl Processor<'_> {
    pub(super) fn callback_of(&self, op: &Op, transfer: Option<&Transfer>) -> Outcome<u32> {
        if transfer.is_none_or(|it| [it.source.space, it.destination.space].contains(&Space::Smem)) {
            return Err(FaultKind::Illegal.alone(format_args!("a host.call must move some words, and none of SMEM")));
        }
        self.scalars.operand(op, 4).require("the choice of a callback")
    }

    #[inline(always)]
    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// A timing-only run calls nobody, and knows nothing of the replies.
    #[cold]
    pub fn answer_calls(&mut self, observer: &mut dyn Observer) -> Result<(), Error> {
        for Call { number, transfer } in std::mem::take(&mut self.calls) {
            let memories = match &mut self.tensors {
                Tensors::All(values) => &mut values.memories,
                Tensors::Partial(partial) => {
                    partial.forget_destination(&transfer);
                    continue;
                }
            };
            let (source, mut words) = (memories.of(transfer.source.space), Vec::new());
            transfer.for_each_contiguous(|from, _, length| words.extend_from_slice(source.words(from..from + length)));
            observer.call_back(number, &mut words).map_err(Error::Callback)?;
            let (destination, mut reply) = (memories.of(transfer.destination.space), words.into_iter());
            transfer.for_each_contiguous(|_, to, length| {
                destination.words(to..to + length).iter_mut().zip(&mut reply).for_each(|(place, word)| *place = word);
            });
        }
        Ok(())
    }
}
