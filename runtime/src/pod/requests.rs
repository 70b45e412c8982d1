//! Carries out what a core has asked for: a DMA within its device, a remote DMA or a signal.
//!
//! Words move at once. Only a program with a race could tell, and that is a fault.

use std::ops::Range;

use tpuc_isa::descriptor::Space;

use super::network::Message;
use super::{Pod, hbm_holder, with_hbm};
use crate::Error;
use crate::dma::Transfer;
use crate::error::{Author, Outcome};
use crate::processor::{RemoteFlag, Request, RequestKind};
use crate::races::{Clock, Touch};

impl Pod<'_> {
    pub(super) fn carry_out_request(&mut self, place: usize) -> Result<(), Error> {
        let request = self.cores[place].processor.take_request().expect("the event is for this request");
        let party = request.party;
        self.carry_out(place, request)
            .map_err(|trap| self.cores[place].processor.error(*trap, party.origin, party.cycle))
    }

    fn carry_out(&mut self, place: usize, Request { party, clock, kind }: Request) -> Outcome {
        let author = Author { core: self.cores[place].number, origin: party.origin };
        match kind {
            RequestKind::Start(dma) => {
                if let (Some(transfer), Some(clock)) = (&dma.transfer, &clock) {
                    self.check_shared_hbm(place, &Touch::of_source(transfer, author.core), clock)?;
                    self.check_shared_hbm(place, &Touch::of_destination(transfer, author.core, None), clock)?;
                }
                // Words that jitter holds back move while the core runs, when it has only the memories that it holds.
                if hbm_holder(self.program, place) == place {
                    self.cores[place].processor.launch(party, dma);
                } else {
                    with_hbm(self.program, &mut self.cores, place, |core| core.launch_without_holding_back(party, dma));
                }
            }
            RequestKind::Signal { to, amount } => {
                self.announce(to, amount, clock, author, None)?;
                self.network.signal(author, to, amount, self.now, &mut self.events);
            }
            RequestKind::Send { transfer, to } => {
                let checked = transfer.as_ref().zip(clock.as_ref());
                let write =
                    checked.map(|(transfer, clock)| self.check_remote(transfer, author, to, clock)).transpose()?;
                self.announce(to, 1, clock, author, write)?;
                transfer.iter().for_each(|transfer| self.move_words(transfer, place, to.core));
                self.cores[place].processor.count_remote_dma();
                let (bytes, costs) = transfer.map(|it| (it.bytes(), it.cost_at_each_end())).unwrap_or_default();
                let collective = self.collectives.at(party.origin);
                if let Some(collective) = collective {
                    self.collectives.send(place, collective, if to.core == author.core { 0 } else { bytes }, self.now);
                }
                let step = self.cores[place].processor.step().unwrap_or(self.program.steps.len());
                let message = Message { from: author, flag: party.flag, to, bytes, costs, step, collective };
                self.network.send(message, self.now, &mut self.events);
            }
        }
        Ok(())
    }

    /// The places of the cores of one device.
    fn device_of(&self, place: usize) -> Range<usize> {
        let first = hbm_holder(self.program, place);
        first..first + self.program.cores_per_device()
    }

    /// Checks an access against those of the other cores of a device.
    fn check_shared_hbm(&self, place: usize, touch: &Touch, clock: &[u32]) -> Outcome {
        let others = self.device_of(place).filter(|&other| other != place && touch.space == Space::Hbm);
        let mut detectors = others.filter_map(|other| self.cores[other].processor.race_detector());
        detectors.try_for_each(|detector| detector.check_foreign(touch, clock))
    }

    /// Checks both ends of a remote DMA for races, and gives its write.
    fn check_remote(&self, transfer: &Transfer, author: Author, to: RemoteFlag, clock: &[u32]) -> Outcome<Touch> {
        let [sender, receiver] = [author.core, to.core].map(|core| self.folding.place_of_core(core));
        let write = Touch::of_destination(transfer, author.core, Some(to.core));
        self.check_shared_hbm(sender, &Touch::of_source(transfer, author.core), clock)?;
        self.check_shared_hbm(receiver, &write, clock)?;
        if let Some(detector) = self.cores[receiver].processor.race_detector() {
            detector.check_foreign(&write, clock)?;
            detector.check_rows(transfer, &write, clock)?;
        }
        Ok(write)
    }

    /// Tells the receiver that something is on its way to one of its flags.
    fn announce(
        &mut self,
        to: RemoteFlag,
        amount: u32,
        clock: Option<Clock>,
        author: Author,
        write: Option<Touch>,
    ) -> Outcome {
        let receiver = &mut self.cores[self.folding.place_of_core(to.core)].processor;
        receiver.expect(to.flag, amount, author);
        match (receiver.race_detector_mut(), clock) {
            (Some(detector), Some(clock)) if amount > 0 => detector.receive(to.flag, amount, clock, author, write),
            _ => Ok(()),
        }
    }

    fn move_words(&mut self, transfer: &Transfer, sender: usize, receiver: u32) {
        let holder = |place, space| if space == Space::Hbm { hbm_holder(self.program, place) } else { place };
        let from = holder(sender, transfer.source.space);
        let place = self.folding.place_of_core(receiver);
        let to = holder(place, transfer.destination.space);
        // On a folded slice the true sender is not simulated, so the words that land become unknown.
        if self.folding.is_folded() {
            return self.cores[to].processor.take_words(transfer, None);
        }
        match self.cores.get_disjoint_mut([from, to]) {
            Ok([from, to]) => to.processor.take_words(transfer, Some(&mut from.processor)),
            Err(_) => self.cores[to].processor.move_words(transfer),
        }
    }
}
