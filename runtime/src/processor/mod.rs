//! The main loop: takes a run of bundles, times it, and performs its operations.

mod access;
mod callbacks;
mod checks;
mod in_a_pod;
mod stretches;
mod transfers;

use std::ops::Range;

use tpuc_isa::{Opcode, Program};

use crate::decode::{Action, Code, Op, Owner};
use crate::digest::{Digest, Entry};
use crate::dma::Engine;
use crate::error::{Outcome, Trap};
use crate::imem::Imem;
use crate::partial::Partial;
use crate::python_lines;
use crate::report::Profiler;
use crate::scalar::{Registers, Smem, Word};
use crate::timing::Timing;
use crate::values::Values;
use crate::{Error, Fault, FaultKind, Observer, Place, Progress, Report, RunOptions};
use in_a_pod::PodInterface;
pub use in_a_pod::{Pause, RemoteFlag, Request, RequestKind};
use stretches::Stretches;

/// The work between two calls to the observer, in operations and vregs' worth of DMA: a few milliseconds at most.
pub const WORK_BETWEEN_REPORTS: u64 = 1 << 16;
/// The limit of a run that sets none. It keeps every counter far from overflow.
const MOST_CYCLES: u64 = 1 << 60;

/// What a run knows of tensors.
pub enum Tensors<'a> {
    All(Box<Values<'a>>),
    /// A timing-only run.
    Partial(Box<Partial<'a>>),
}

/// A control transfer whose delay bundles are running. Its ends are IMEM addresses.
#[derive(Clone, Copy)]
struct Jump {
    from: u32,
    to: u32,
    origin: u32,
}

pub struct Processor<'a> {
    program: &'a Program,
    max_cycles: u64,
    vmem_rows: u64,
    smem_words: u64,
    /// The IMEM address and the code addresses of the current run of bundles, and the cycle of its first.
    pc: u32,
    run: Range<u32>,
    cycle: u64,
    jump: Option<Jump>,
    halted: bool,
    work: u64,
    scalars: Registers,
    smem: Smem,
    imem: Imem,
    dma: Engine<'a>,
    timing: Timing<'a>,
    tensors: Tensors<'a>,
    profiler: Profiler<'a>,
    stretches: Stretches,
    calls: Vec<callbacks::Call>,
    /// For a core of a slice.
    interface: Option<Box<PodInterface>>,
}

/// The decoded program, which all the cores of a slice share.
pub struct Decoded {
    code: Code,
    /// For each bundle, whether its vector operations have been decoded.
    with_vectors: Vec<bool>,
    stages_of_runs: Vec<Option<u32>>,
}

impl<'a> Processor<'a> {
    pub fn new(program: &'a Program, options: &RunOptions, tensors: Tensors<'a>) -> Self {
        Self {
            program,
            max_cycles: options.max_cycles.unwrap_or(MOST_CYCLES).min(MOST_CYCLES),
            vmem_rows: program.target.vmem_rows().into(),
            smem_words: program.target.smem_words().into(),
            pc: 0,
            run: 0..0,
            cycle: 0,
            jump: None,
            halted: false,
            work: 0,
            scalars: Registers::new(),
            smem: Smem::default(),
            imem: Imem::new(program),
            dma: Engine::new(program, options.dma_jitter),
            timing: Timing::new(program),
            tensors,
            profiler: Profiler::new(program),
            stretches: Stretches::default(),
            calls: Vec::new(),
            interface: None,
        }
    }

    pub fn decode(&self) -> Decoded {
        let with_vectors = match &self.tensors {
            Tensors::All(_) => vec![true; self.program.code.len()],
            Tensors::Partial(partial) => partial.followed_code(),
        };
        let mut code = Code::new(self.program, &with_vectors);
        self.profiler.cut_runs(&mut code.run_lengths);
        let stages_of_runs = stretches::stages_of_runs(self.program, &code.run_lengths, &self.profiler);
        Decoded { code, with_vectors, stages_of_runs }
    }

    /// Runs a core that is on its own.
    pub fn run(mut self, observer: &mut dyn Observer) -> Result<Report, Error> {
        let decoded = self.decode();
        while !self.halted {
            let step = self.fetch_run(&decoded.code)?;
            self.enter(step, observer)?;
            self.advance(&decoded)?;
            if self.has_calls() {
                self.answer_calls(observer)?;
            }
            if self.work >= WORK_BETWEEN_REPORTS {
                self.work = 0;
                if observer.progress(&Progress { cycles: self.cycle, step: self.profiler.step() }).is_break() {
                    return Err(Error::Cancelled);
                }
            }
        }
        self.finish(observer)
    }

    pub fn finish(mut self, observer: &mut dyn Observer) -> Result<Report, Error> {
        self.enter(None, observer)?;
        let is_first_core = (self.core().unwrap_or(0) as usize).is_multiple_of(self.program.cores_per_device());
        let mut report = self.profiler.finish(self.cycle, is_first_core);
        if let Tensors::Partial(partial) = &self.tensors {
            report.made_up_indices = partial.made_up_indices();
        }
        Ok(report)
    }

    /// Finds the next run of bundles, and gives the step that it is charged to.
    #[inline(always)]
    fn fetch_run(&mut self, code: &Code) -> Result<Option<usize>, Error> {
        self.run = self.next_run(code).map_err(|trap| self.error(*trap, self.last_address(), self.cycle))?;
        Ok(match code.owners[self.run.start as usize] {
            Owner::Control => None,
            Owner::Step(step) => Some(step as usize),
            Owner::Caller => self.profiler.step(),
        })
    }

    #[inline(always)]
    fn advance(&mut self, decoded: &Decoded) -> Result<(), Error> {
        if let Tensors::Partial(partial) = &mut self.tensors {
            let is_decoded = decoded.with_vectors[self.run.start as usize];
            partial.go_on(self.profiler.step(), is_decoded, || self.timing.are_units_empty());
        }
        if !self.join_stretch(&decoded.stages_of_runs) {
            self.execute_run(&decoded.code)?;
        }
        if self.cycle > self.max_cycles {
            return Err(Error::CycleLimit { limit: self.max_cycles, place: Box::new(self.place(self.last_address())) });
        }
        Ok(())
    }

    #[inline]
    fn next_run(&self, code: &Code) -> Outcome<Range<u32>> {
        let loaded = self.imem.code_at(self.pc)?;
        let before_jump = self.jump.map_or(u32::MAX, |jump| jump.from - self.pc);
        let length = code.run_lengths[loaded.start as usize].min(before_jump);
        Ok(loaded.start..loaded.end.min(loaded.start + length))
    }

    #[inline]
    fn enter(&mut self, step: Option<usize>, observer: &mut dyn Observer) -> Result<(), Error> {
        if step == self.profiler.step() {
            return Ok(());
        }
        self.close_stretch();
        match (&mut self.tensors, self.profiler.step(), step) {
            (Tensors::All(values), Some(left), _) => observer.after_step(left, values.memories),
            (Tensors::Partial(partial), _, Some(step)) => self.work += partial.make_up_indices(step, &mut self.smem)?,
            (Tensors::All(_), None, _) | (Tensors::Partial(_), _, None) => {}
        }
        self.profiler.enter(step, self.run.start, self.cycle);
        Ok(())
    }

    #[inline]
    fn execute_run(&mut self, code: &Code) -> Result<(), Error> {
        let Range { start, end } = self.run;
        let stall = match code.ops(start..start + 1).first() {
            Some(op) if op.opcode == Opcode::WaitDma => {
                self.wait_for_dma(op).map_err(|trap| self.error(*trap, start, self.cycle))?
            }
            _ => 0,
        };
        let (cycles, timing_fault) = match self.timing.advance(stall, start..end) {
            Ok(tally) if let Some(open) = &mut self.stretches.open => {
                open.stretch.add(start, tally);
                (tally.cycles(), None)
            }
            Ok(tally) => (self.profiler.count(self.cycle, start, tally), None),
            Err(fault) => (0, Some(fault)),
        };
        // The bundles before a timing fault still run, as one of them may fault first.
        let first_fault =
            self.perform_all(code, start..timing_fault.as_ref().map_or(end, |&(address, _)| address)).err();
        if let Some((address, trap)) = first_fault.or(timing_fault) {
            return Err(self.error(*trap, address, self.cycle + self.timing.cycles_into_run(start..address)));
        }
        self.cycle += cycles;
        self.pc += end - start;
        if let Some(jump) = self.jump.take_if(|jump| jump.from == self.pc) {
            self.pc = jump.to;
        }
        Ok(())
    }

    /// A fault comes with the code address of its bundle.
    #[inline(always)]
    fn perform_all(&mut self, code: &Code, bundles: Range<u32>) -> Result<(), (u32, Box<Trap>)> {
        let mut ops = code.ops(bundles.clone());
        let follows_nothing = matches!(&self.tensors, Tensors::Partial(partial) if !partial.is_following());
        if let Some(digest) = follows_nothing.then(|| code.digest(bundles.clone())).flatten() {
            self.work += digest.entries.len() as u64;
            ops = &ops[self.perform_digest(digest)?.unwrap_or(ops.len())..];
        }
        match &mut self.stretches.recorder {
            Some(recorder) if ops.is_empty() => {
                recorder.code = recorder.code.start.min(bundles.start)..recorder.code.end.max(bundles.end);
            }
            Some(_) => self.stretches.recorder = None,
            None => {}
        }
        self.work += 1 + ops.len() as u64;
        ops.iter().try_for_each(|op| self.perform(op).map_err(|trap| (op.address, trap)))
    }

    /// Gives the place of the first operation that must be performed by itself, if any must.
    #[inline(always)]
    fn perform_digest(&mut self, digest: &Digest) -> Result<Option<usize>, (u32, Box<Trap>)> {
        for entry in &digest.entries {
            match entry {
                Entry::Op(op) => {
                    if let Some(recorder) = &mut self.stretches.recorder {
                        recorder.note(op, &self.scalars, &self.smem);
                    }
                    self.perform(op).map_err(|trap| (op.address, trap))?;
                }
                Entry::Rows(range) => {
                    let rows = self.rows_of(range).filter(|rows| self.can_pass_over(range.access, rows.clone()));
                    let Some(rows) = rows else { return Ok(Some(range.first_op)) };
                    if let Some(recorder) = &mut self.stretches.recorder {
                        recorder.read_register(range.base, &self.scalars);
                        recorder.note_rows(range.access, rows);
                    }
                }
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn perform(&mut self, op: &Op) -> Outcome {
        match (op.action, &mut self.tensors) {
            (Action::Scalar, _) => self.scalars.execute(op),
            (Action::Load, _) => self.load_vector(op)?,
            (Action::Store, _) => self.store_vector(op)?,
            (Action::Other, _) => self.perform_other(op)?,
            (Action::Vector, Tensors::All(values)) => values.execute(op, &self.scalars),
            (Action::Commit, Tensors::All(values)) => values.commit(op),
            (Action::Vector, Tensors::Partial(partial)) => partial.execute(op, &self.scalars),
            (Action::Commit, Tensors::Partial(partial)) => partial.commit(op),
        }
        Ok(())
    }

    fn perform_other(&mut self, op: &Op) -> Outcome {
        match op.opcode {
            Opcode::SLoad => self.load_scalar(op)?,
            Opcode::SStore => self.store_scalar(op)?,
            Opcode::VToScalar => {
                let word = match &self.tensors {
                    Tensors::All(values) => Word::known(values.operand(op, 0)[0][0]),
                    Tensors::Partial(partial) => partial.first_word(op),
                };
                self.scalars.set_result(op, word);
            }
            Opcode::Branch | Opcode::BranchNot | Opcode::Call | Opcode::Return => self.transfer_control(op)?,
            Opcode::DmaStart | Opcode::HostCall => self.start_dma(op)?,
            Opcode::Fetch => self.start_fetch(op)?,
            Opcode::FlagAdd => self.dma.add_to_flag(self.flag(op)?, self.flag_amount(op)? as i32, op.address),
            Opcode::FlagSet => self.set_flag(op)?,
            Opcode::CheckRange => self.check_range(op)?,
            Opcode::CheckFlag => self.check_flag(op)?,
            Opcode::DmaSend => self.send_dma(op)?,
            Opcode::Signal => self.send_signal(op)?,
            Opcode::CoreNumber => self.scalars.set_result(op, Word::known(self.core().unwrap_or(0))),
            Opcode::Halt => self.dma.halt().map(|()| self.halted = true)?,
            // `execute_run` has performed it, before timing the run.
            Opcode::WaitDma => {}
            opcode => unreachable!("{opcode:?} has another action"),
        }
        Ok(())
    }

    fn transfer_control(&mut self, op: &Op) -> Outcome {
        if let Some(jump) = self.jump {
            return Err(FaultKind::Illegal.against(jump.origin, "a control transfer in the delay bundles of another"));
        }
        let here = self.pc + (op.address - self.run.start);
        let from = here + 1 + self.program.target.branch_delay_bundles;
        let operand = self.scalars.operand(op, 0).require("control flow")?;
        let to = match op.opcode {
            Opcode::Call | Opcode::Return => operand,
            branch if (operand != 0) == (branch == Opcode::Branch) => here.wrapping_add(op.literals[1]),
            _ => from,
        };
        // Only a call keeps this result.
        self.scalars.set_result(op, Word::known(from));
        self.jump = Some(Jump { from, to, origin: op.address });
        Ok(())
    }

    pub fn last_address(&self) -> u32 {
        self.run.end.saturating_sub(1)
    }

    pub fn place(&self, address: u32) -> Place {
        Place::new(self.program, address, self.profiler.step()).on_core(self.core())
    }

    #[cold]
    pub fn error(&self, trap: Trap, address: u32, cycle: u64) -> Error {
        let mut place = self.place(address);
        let earlier =
            |address, core: Option<u32>| Place::new(self.program, address, None).on_core(core.or(self.core()));
        match trap {
            Trap::Fault { kind, mut message, other, other_core } => {
                let mut other = other.map(|address| earlier(address, other_core));
                if let Some(other) = &mut other {
                    let shared = python_lines::name_both(self.program, (&mut place, self.profiler.step()), other);
                    if !shared.is_empty() && [FaultKind::Memory, FaultKind::Race].contains(&kind) {
                        message = format!("in {}: {message}", shared.join(" or "));
                    }
                }
                Error::Fault(Box::new(Fault { kind, message, cycle, place, other }))
            }
            Trap::Unknown { what, origin } => {
                Error::NeedsInputs { what, place: Box::new(place), origin: Box::new(earlier(origin, None)) }
            }
        }
    }
}
