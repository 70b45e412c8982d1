//! One MXU, XLU or EUP: its inputs, its result FIFO and the order in which it must be fed.

use std::collections::VecDeque;
use std::fmt::Display;

use super::Violation::{self, Fifo, Illegal, Latency};
use super::{Result, fail};
use crate::{Class, Instruction, MxuFamily, MxuInput, TRANSPOSE_VREGS, Target, Unit};

/// The cycle at which something becomes ready, and the bundle that set it going.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Ready {
    pub at: u64,
    pub by: u32,
}

impl Ready {
    /// Counts from `now` instead. All past moments become one.
    pub fn rebase(&mut self, now: u64) {
        *self = if self.at > now { Ready { at: self.at - now, ..*self } } else { Ready::default() };
    }
}

/// What all the pushes of one weight tile have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct TileForm {
    family: MxuFamily,
    transposed: bool,
    pushes: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Pipe {
    /// For an MXU, the input for rows.
    input: Ready,
    weight_input: Ready,
    results: VecDeque<Ready>,
    /// When it can be popped again.
    output: Ready,
    /// The pushes so far of a transpose or a group of rows.
    unfinished: u32,
    /// The tile that is being staged, and the pushes that it still lacks.
    staging: Option<(TileForm, u32)>,
    active: Option<MxuFamily>,
}

impl Pipe {
    pub fn rebase(&mut self, now: u64) {
        self.results
            .iter_mut()
            .chain([&mut self.input, &mut self.weight_input, &mut self.output])
            .for_each(|ready| ready.rebase(now));
    }

    pub fn oldest_result(&self) -> Option<Ready> {
        self.results.front().copied()
    }

    /// The results that are queued or begun.
    pub fn entries(&self) -> usize {
        self.results.len() + self.unfinished as usize
    }

    pub fn size(&self) -> usize {
        8 + self.results.len()
    }

    /// Counts one push of an operation that takes `whole`, and tells whether it is the last.
    fn completes(&mut self, whole: u32) -> bool {
        self.unfinished = (self.unfinished + 1) % whole;
        self.unfinished == 0
    }
}

/// One instruction at the moment it issues.
pub(super) struct Issue<'a> {
    pub instruction: &'a Instruction,
    pub address: u32,
    pub now: u64,
    pub target: &'a Target,
}

impl Issue<'_> {
    pub fn after(&self, cycles: u32) -> Ready {
        Ready { at: self.now + u64::from(cycles), by: self.address }
    }

    pub fn apply(&self, pipe: &mut Pipe, unit: Unit) -> Result<()> {
        let result = self.after(self.instruction.opcode.latency(self.target));
        match self.instruction.opcode.class() {
            Class::Wait(_) => return Ok(()),
            Class::Pop(_) => {
                self.require(std::mem::replace(&mut pipe.output, self.after(1)))?;
                let Some(oldest) = pipe.results.pop_front() else { return self.refuse(Fifo, "has no push") };
                return self.require(oldest);
            }
            Class::MxuWeights(input) => return self.push_weights(pipe, input, false),
            Class::MxuWeightsTransposed(input) => return self.push_weights(pipe, input, true),
            Class::MxuRows(input) => self.push_rows(pipe, input)?,
            Class::MxuSwitchRows(input) => self.switch_tiles(pipe).and_then(|()| self.push_rows(pipe, input))?,
            Class::XluTranspose if pipe.completes(TRANSPOSE_VREGS) => {
                pipe.results.extend([result; TRANSPOSE_VREGS as usize])
            }
            Class::XluTranspose | Class::XluPattern => {}
            Class::Xlu if pipe.unfinished > 0 => return self.refuse(Illegal, "comes inside a transpose"),
            Class::Xlu | Class::Eup => pipe.results.push_back(result),
            class => unreachable!("{class:?} uses no unit"),
        }
        self.feed(&mut pipe.input)?;
        // Each push of a transpose takes an entry, but only the last of a group of rows takes any.
        let entries = if unit == Unit::Mxu { pipe.results.len() } else { pipe.entries() };
        match self.target.fifo_depth(unit) {
            depth if entries > depth as usize => self.refuse(Fifo, format!("overflows a FIFO of {depth} vregs")),
            _ => Ok(()),
        }
    }

    fn refuse(&self, violation: Violation, problem: impl Display) -> Result<()> {
        fail(violation, self.address, format!("`{}` {problem}", self.instruction))
    }

    fn require(&self, Ready { at, by }: Ready) -> Result<()> {
        match at.saturating_sub(self.now) {
            0 => Ok(()),
            early => self.refuse(Latency, format!("comes {early} cycle(s) too soon after bundle {by:#06x}")),
        }
    }

    fn feed(&self, input: &mut Ready) -> Result<()> {
        self.require(std::mem::replace(input, self.after(self.instruction.opcode.interval(self.target).unwrap_or(1))))
    }

    fn push_weights(&self, pipe: &mut Pipe, input: MxuInput, transposed: bool) -> Result<()> {
        let form = TileForm { family: input.family(), transposed, pushes: self.target.mxu_pushes_per_tile(input) };
        match pipe.staging.get_or_insert((form, form.pushes)) {
            (staged, _) if *staged != form => return self.refuse(Illegal, "differs in kind from the rest of its tile"),
            (_, 0) => return self.refuse(Fifo, "adds to a staging tile that is full"),
            (_, lacking) => *lacking -= 1,
        }
        self.feed(&mut pipe.weight_input)
    }

    fn switch_tiles(&self, pipe: &mut Pipe) -> Result<()> {
        match pipe.staging.take() {
            _ if pipe.unfinished > 0 => return self.refuse(Illegal, "switches tiles inside a group of rows"),
            Some((form, 0)) => pipe.active = Some(form.family),
            _ => return self.refuse(Latency, "switches to a tile that has not been pushed whole"),
        }
        Ok(())
    }

    fn push_rows(&self, pipe: &mut Pipe, input: MxuInput) -> Result<()> {
        match pipe.active {
            None => return self.refuse(Latency, "comes before any weights"),
            Some(family) if family != input.family() => {
                return self.refuse(Illegal, format!("multiplies {} by {family}", input.family()));
            }
            Some(_) => {}
        }
        if pipe.completes(self.target.mxu_pushes_per_group(input)) {
            let results = 0..self.target.mxu_results_per_group(input);
            pipe.results.extend(results.map(|index| self.after(self.target.mxu_result_delay(index))));
        }
        Ok(())
    }
}
