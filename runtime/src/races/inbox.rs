//! The signals that one flag has been sent, and what a WAIT on it proves.
//!
//! Signals may come in any order. If the flag will still hold some *slack* once all have come, then a WAIT need not have
//! counted any set of them whose amounts fit in that slack, and learns only what all the other choices agree on.

use super::Clock;
use crate::error::Author;

#[derive(Clone)]
struct Signal {
    amount: u32,
    clock: Clock,
    sender: Author,
}

#[derive(Clone, Default)]
pub struct Inbox {
    /// Those that no WAIT is known to have counted.
    signals: Vec<Signal>,
    /// Set from a WAIT until it has been learned from.
    slack: Option<i64>,
    last_wait: u32,
    /// The clock that the core has learned from this flag. A signal that comes later, and knows less than this, could
    /// have been counted instead.
    learned: Vec<u32>,
    /// The last epoch in which the flag was taken to have nothing more coming.
    all_counted: u32,
    /// The code address of the last instruction that relied on either.
    reliance: u32,
}

impl Inbox {
    pub fn add(&mut self, amount: u32, clock: Clock, sender: Author) {
        self.slack.iter_mut().for_each(|slack| *slack += i64::from(amount));
        self.signals.push(Signal { amount, clock, sender });
    }

    /// Notes a WAIT that leaves a slack of `left`. Says whether the inbox has just become unsettled.
    pub fn wait(&mut self, left: i64, origin: u32) -> bool {
        self.last_wait = origin;
        !self.signals.is_empty() && self.slack.replace(left).is_none()
    }

    pub fn rely_on_nothing_more(&mut self, epoch: u32, origin: u32) {
        (self.all_counted, self.reliance) = (epoch, origin);
    }

    pub fn uncounted_sender(&self) -> Option<Author> {
        self.signals.last().map(|signal| signal.sender)
    }

    /// The code address of an instruction whose conclusion a signal with this clock makes unsound.
    pub fn undermined_by(&self, clock: &[u32], receiver: usize) -> Option<u32> {
        let knows_less = self.learned.iter().zip(clock).any(|(learned, known)| learned > known);
        (knows_less || clock[receiver] < self.all_counted).then_some(self.reliance)
    }

    /// Raises the receiver's clock by what the last WAIT proves. Says whether that has counted every signal.
    pub fn settle(&mut self, clock: &mut [u32]) -> bool {
        let Some(slack) = self.slack.take() else { return false };
        self.learned.resize(clock.len(), 0);
        for (core, known) in clock.iter_mut().enumerate() {
            let certain = self.least_epoch_counted(core, slack);
            if certain > *known {
                (*known, self.learned[core], self.reliance) = (certain, certain, self.last_wait);
            }
        }
        if slack <= 0 {
            self.signals.clear();
            return true;
        }
        // A flag that is never emptied would otherwise gather signals without end. The last shows that some are left.
        let is_known = |signal: &mut Signal| signal.clock.iter().zip(&*clock).all(|(its, known)| its <= known);
        self.signals.extract_if(..self.signals.len() - 1, is_known).for_each(drop);
        false
    }

    /// Of one core's epochs: the latest that the WAIT has seen, even if it missed the signals that know most.
    fn least_epoch_counted(&self, core: usize, slack: i64) -> u32 {
        let mut known: Vec<(u32, u32)> =
            self.signals.iter().map(|signal| (signal.clock[core], signal.amount)).collect();
        known.sort_unstable();
        let mut missed = 0;
        for &(epoch, amount) in known.iter().rev() {
            missed += i64::from(amount);
            if missed > slack.max(0) {
                return epoch;
            }
        }
        0
    }

    pub fn last_wait(&self) -> u32 {
        self.last_wait
    }
}
