//! Finds races between cores, with vector clocks.
//!
//! A core's life is cut into *epochs* by the signals and remote DMAs that it sends. Each carries the sender's *clock*:
//! for every core, the last epoch that is known to have come before. A WAIT learns from the clocks of those that it must
//! have counted (`inbox`). An access from another core is in order if its clock covers the epoch of every conflicting
//! access here (`history`). Simulated time plays no part, so a race is found whichever side happened to come first.

mod history;
mod inbox;

use std::fmt::Display;
use std::sync::Arc;

use tpuc_isa::descriptor::Space;
use tpuc_isa::{LANES, Program, SUBLANES, SYNC_FLAGS};

use crate::FaultKind::Race;
use crate::dma::{Access, Footprint, Transfer};
use crate::error::{Author, Outcome};
use crate::values::Rows;
use history::History;
pub use history::Touch;
use inbox::Inbox;

pub type Clock = Arc<[u32]>;

/// What one core knows of the order between cores, and what it has touched.
pub struct RaceDetector {
    core: usize,
    /// Its own entry is the current epoch, from 1 on.
    clock: Vec<u32>,
    inboxes: Vec<Inbox>,
    /// The flags whose last WAIT nothing has been learned from yet.
    unsettled: Vec<u8>,
    /// Each with its flag: the core's own DMAs in flight, and the remote writes that no WAIT has proved to have landed.
    own: Vec<(u8, Touch)>,
    incoming: Vec<(u8, Touch)>,
    history: History,
}

impl RaceDetector {
    pub fn new(program: &Program, core: u32, cores: u32) -> RaceDetector {
        let mut clock = vec![0; cores as usize];
        clock[core as usize] = 1;
        let (unsettled, own, incoming) = Default::default();
        let (inboxes, history) = (vec![Inbox::default(); SYNC_FLAGS], History::new(program, core));
        RaceDetector { core: core as usize, clock, inboxes, unsettled, own, incoming, history }
    }

    fn epoch(&self) -> u32 {
        self.clock[self.core]
    }

    /// Notes a WAIT, after which the flag would end at `left` if nothing more came.
    pub fn wait(&mut self, flag: u8, left: i64, origin: u32) {
        if self.inboxes[usize::from(flag)].wait(left, origin) {
            self.unsettled.push(flag);
        }
    }

    /// Notes that a WAIT has proved the core's own DMAs on a flag done.
    pub fn prove_own(&mut self, flag: u8, origin: u32) {
        let epoch = self.epoch();
        self.own
            .extract_if(.., |(its_flag, _)| *its_flag == flag)
            .for_each(|(_, touch)| self.history.add(touch, epoch));
        self.inboxes[usize::from(flag)].rely_on_nothing_more(epoch, origin);
    }

    pub fn set_flag(&mut self, flag: u8, origin: u32) -> Outcome {
        self.settle();
        let (epoch, inbox) = (self.epoch(), &mut self.inboxes[usize::from(flag)]);
        if let Some(sender) = inbox.uncounted_sender() {
            return Err(
                Race.against_core(sender, format_args!("f{flag} is set, while core {} adds to it", sender.core))
            );
        }
        inbox.rely_on_nothing_more(epoch, origin);
        Ok(())
    }

    /// Learns from the WAITs so far. It is put off until something depends on it, so that a program may count the
    /// signals of several senders one by one.
    fn settle(&mut self) {
        let epoch = self.epoch();
        for flag in std::mem::take(&mut self.unsettled) {
            let inbox = &mut self.inboxes[usize::from(flag)];
            if inbox.settle(&mut self.clock) {
                for (_, landed) in self.incoming.extract_if(.., |(its_flag, _)| *its_flag == flag) {
                    self.history.add(landed, epoch);
                    inbox.rely_on_nothing_more(epoch, inbox.last_wait());
                }
            }
        }
    }

    /// What is known to have come before the next instruction.
    pub fn knowledge(&mut self) -> Clock {
        self.settle();
        self.clock[..].into()
    }

    /// The same for a signal or a remote DMA, which ends the epoch.
    pub fn publish(&mut self) -> Clock {
        let clock = self.knowledge();
        self.clock[self.core] += 1;
        clock
    }

    /// Faults if one of the core's own accesses meets a remote write that may not have landed.
    fn check_own(&mut self, space: Space, access: Access, words: &Footprint, who: impl Display) -> Outcome {
        let meets = |(_, write): &&(u8, Touch)| write.conflicts_with(space, access, words);
        if self.incoming.iter().any(|write| meets(&write)) {
            self.settle();
        }
        let Some((flag, write)) = self.incoming.iter().find(meets) else { return Ok(()) };
        let message = format_args!(
            "{who} {access} {} {words}, while {write}, and no WAIT on f{flag} has proved that it has landed",
            crate::dma::space_name(space)
        );
        Err(Race.against_core(write.author, message))
    }

    /// Notes one side of a DMA that the core starts.
    pub fn start(&mut self, flag: u8, touch: Touch) -> Outcome {
        self.check_own(touch.space, touch.access, &touch.words, "a DMA")?;
        self.own.push((flag, touch));
        Ok(())
    }

    /// Notes a load or a store. A masked store counts as touching its rows whole.
    pub fn touch_rows(&mut self, rows: Rows, access: Access, who: &str, origin: u32) -> Outcome {
        let has_incoming = self.incoming.iter().any(|(_, write)| write.space == Space::Vmem);
        let enabled = (0..SUBLANES).filter(|&sublane| rows.is_enabled(sublane));
        for row in enabled.filter_map(|sublane| u64::try_from(rows.row(sublane)).ok()) {
            if has_incoming {
                let words = Footprint::contiguous(row * LANES as u64, LANES as u64);
                self.check_own(Space::Vmem, access, &words, format_args!("`{who}`, at row {row},"))?;
            }
            self.history.touch_row(row as usize, self.epoch(), origin);
        }
        Ok(())
    }

    /// Faults unless all that conflicts with another core's access here is known to that core to have ended.
    pub fn check_foreign(&self, touch: &Touch, clock: &[u32]) -> Outcome {
        let in_flight = self.own.iter().chain(&self.incoming).map(|(_, other)| other);
        let mut unordered = in_flight.chain(self.history.since(clock[self.core]));
        let Some(other) = unordered.find(|other| other.conflicts_with(touch.space, touch.access, &touch.words)) else {
            return Ok(());
        };
        Err(Race.against_core(other.author, format_args!("{touch}, and {other}; no flag orders the two")))
    }

    /// The same for the loads and stores here, against a remote write.
    pub fn check_rows(&self, transfer: &Transfer, write: &Touch, clock: &[u32]) -> Outcome {
        let Some((row, other)) = self.history.row_touched_since(transfer, clock[self.core]) else { return Ok(()) };
        let message = format_args!("{write}, and core {} loads or stores row {row}; no flag orders the two", self.core);
        Err(Race.against_core(other, message))
    }

    /// Notes a signal or a remote DMA that has been sent to one of the core's flags.
    pub fn receive(&mut self, flag: u8, amount: u32, clock: Clock, sender: Author, write: Option<Touch>) -> Outcome {
        let inbox = &mut self.inboxes[usize::from(flag)];
        if let Some(origin) = inbox.undermined_by(&clock, self.core) {
            let core = self.core as u32;
            let message = format_args!(
                "core {} adds to f{flag} of core {core}, which could have counted that in place of what it relied on",
                sender.core
            );
            return Err(Race.against_core(Author { core, origin }, message));
        }
        inbox.add(amount, clock, sender);
        self.incoming.extend(write.map(|write| (flag, write)));
        Ok(())
    }
}
