//! The timing of one MXU, XLU or EUP: its inputs, its result FIFO and the order in which it must be fed.

use std::collections::VecDeque;
use std::fmt;

use tpuc_isa::{Class, MxuFamily, MxuInput, Opcode, TRANSPOSE_VREGS, Target, Unit};

use super::clock::{Due, Time};
use crate::FaultKind::{Deadlock, Fifo, Illegal, Latency};
use crate::error::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Name(Unit, u32);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Name(Unit::Eup, _) => f.write_str("the EUP"),
            Name(unit, number) => write!(f, "{}{number}", unit.name()),
        }
    }
}

/// A weight tile, whole or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Tile {
    family: MxuFamily,
    transposed: bool,
    pushes: u32,
    last_push: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UnitState {
    name: Name,
    /// When it takes its next vreg; for an MXU, its next rows.
    input: Due,
    weight_input: Due,
    /// It takes one push in a cycle, into either input, and gives one pop.
    push_port: Due,
    pop_port: Due,
    results: VecDeque<Due>,
    /// The pushes so far of a transpose or of a group of rows, and the code address of the last.
    unfinished: Option<(u32, u32)>,
    staging: Option<Tile>,
    active: Option<Tile>,
}

impl UnitState {
    pub fn new(unit: Unit, number: u32) -> Self {
        let (name, idle) = (Name(unit, number), Due::default());
        Self {
            name,
            input: idle,
            weight_input: idle,
            push_port: idle,
            pop_port: idle,
            results: VecDeque::new(),
            unfinished: None,
            staging: None,
            active: None,
        }
    }

    /// Whether it holds no result, and no part of a group of rows, of a transpose or of the next tile.
    pub fn is_empty(&self) -> bool {
        self.results.is_empty() && self.unfinished.is_none() && self.staging.is_none()
    }

    pub fn queued(&self) -> usize {
        self.results.len()
    }

    /// The last time at which anything becomes ready.
    pub fn horizon(&self) -> Time {
        self.results.iter().fold(self.input.time.latest(self.weight_input.time), |time, due| time.latest(due.time))
    }

    pub fn rebase(&mut self, now: Time) {
        for due in [&mut self.input, &mut self.weight_input, &mut self.push_port, &mut self.pop_port] {
            due.rebase(now);
        }
        for result in &mut self.results {
            result.time = result.time.since(now);
        }
    }

    /// When a WAIT for this unit ends.
    pub fn oldest_result(&self) -> Outcome<Time> {
        let name = self.name;
        match (self.results.front(), self.unfinished) {
            (Some(result), _) => Ok(result.time),
            (None, Some((_, last))) => {
                Err(Deadlock.against(last, format_args!("a WAIT for {name}, which lacks pushes")))
            }
            (None, None) => Err(Deadlock.alone(format_args!("a WAIT for {name}, which has no result to come"))),
        }
    }

    pub fn pop(&mut self, now: Due) -> Outcome {
        let name = self.name;
        std::mem::replace(&mut self.pop_port, now.after(1)).check(now.time, format_args!("{name} is popped again"))?;
        match (self.results.pop_front(), self.unfinished) {
            (Some(result), _) => result.check(now.time, format_args!("{name} is popped")),
            (None, Some((_, last))) => Err(Fifo.against(last, format_args!("a pop from {name}, which lacks pushes"))),
            (None, None) => Err(Fifo.alone(format_args!("a pop from {name} with no push"))),
        }
    }

    /// Feeds the unit one vreg, which holds its input for `interval` cycles.
    pub fn push(&mut self, target: &Target, opcode: Opcode, interval: u32, now: Due) -> Outcome {
        let (name, class) = (self.name, opcode.class());
        let is_weights = matches!(class, Class::MxuWeights(_) | Class::MxuWeightsTransposed(_));
        let input = if is_weights { &mut self.weight_input } else { &mut self.input };
        std::mem::replace(input, now.after(interval)).check(now.time, format_args!("{name} is fed"))?;
        std::mem::replace(&mut self.push_port, now.after(1)).check(now.time, format_args!("{name} is fed again"))?;
        let ready = now.after(opcode.latency(target));
        match class {
            Class::MxuWeights(input) => self.stage(target, input, false, now.origin),
            Class::MxuWeightsTransposed(input) => self.stage(target, input, true, now.origin),
            Class::MxuSwitchRows(input) => self.switch(target, input).and_then(|()| self.take_rows(target, input, now)),
            Class::MxuRows(input) => self.take_rows(target, input, now),
            Class::XluTranspose => {
                self.reserve(target, self.unfinished.map_or(1, |(pushes, _)| pushes + 1))?;
                if self.completes(TRANSPOSE_VREGS, now.origin) {
                    self.results.extend([ready; TRANSPOSE_VREGS as usize]);
                }
                Ok(())
            }
            Class::XluPattern => Ok(()),
            Class::Xlu | Class::Eup => {
                self.expect_finished("another operation within a transpose")?;
                self.reserve(target, 1).map(|()| self.results.push_back(ready))
            }
            class => unreachable!("{class:?} feeds no unit"),
        }
    }

    fn stage(&mut self, target: &Target, input: MxuInput, transposed: bool, origin: u32) -> Outcome {
        let (name, family) = (self.name, input.family());
        let tile = self.staging.get_or_insert(Tile { family, transposed, pushes: 0, last_push: origin });
        if (tile.family, tile.transposed) != (family, transposed) {
            return Err(
                Illegal.against(tile.last_push, format_args!("{name}'s staging tile gets two kinds of weights"))
            );
        }
        if tile.pushes == target.mxu_pushes_per_tile(input) {
            return Err(
                Fifo.against(tile.last_push, format_args!("{name}'s staging tile is full, and not switched in"))
            );
        }
        tile.pushes += 1;
        tile.last_push = origin;
        Ok(())
    }

    fn switch(&mut self, target: &Target, input: MxuInput) -> Outcome {
        self.expect_finished("a switch within a group of rows")?;
        let (name, whole) = (self.name, target.mxu_pushes_per_tile(input));
        self.active = self.staging.take();
        match self.active {
            None => Err(Latency.alone(format_args!("{name} switches to a staging tile that has no weights"))),
            Some(Tile { family, pushes, last_push, .. }) if family == input.family() && pushes < whole => Err(Latency
                .against(last_push, format_args!("{name} switches to a tile that has {pushes} of its {whole} vregs"))),
            Some(_) => Ok(()),
        }
    }

    fn take_rows(&mut self, target: &Target, input: MxuInput, now: Due) -> Outcome {
        let name = self.name;
        let tile = self.active.ok_or_else(|| Latency.alone(format_args!("{name} gets rows before any weights")))?;
        if tile.family != input.family() {
            let message = format!("{name} is asked to multiply {} by {}", input.family(), tile.family);
            return Err(Illegal.against(tile.last_push, &message));
        }
        if self.completes(target.mxu_pushes_per_group(input), now.origin) {
            let count = target.mxu_results_per_group(input);
            self.reserve(target, count)?;
            self.results.extend((0..count).map(|index| now.after(target.mxu_result_delay(index))));
        }
        Ok(())
    }

    /// Counts a push of an operation that takes `whole` of them, and says whether it is the last.
    fn completes(&mut self, whole: u32, origin: u32) -> bool {
        let pushes = self.unfinished.map_or(1, |(pushes, _)| pushes + 1);
        self.unfinished = (pushes < whole).then_some((pushes, origin));
        self.unfinished.is_none()
    }

    fn expect_finished(&self, intruder: &str) -> Outcome {
        let fault = |(_, last)| Err(Illegal.against(last, format_args!("{} gets {intruder}", self.name)));
        self.unfinished.map_or(Ok(()), fault)
    }

    fn reserve(&self, target: &Target, entries: u32) -> Outcome {
        let depth = target.fifo_depth(self.name.0);
        if self.results.len() + entries as usize <= depth as usize {
            return Ok(());
        }
        let message = format!("the FIFO of {} is full: it holds {depth} vregs", self.name);
        Err(self.results.front().map_or_else(|| Fifo.alone(&message), |oldest| Fifo.against(oldest.origin, &message)))
    }
}
