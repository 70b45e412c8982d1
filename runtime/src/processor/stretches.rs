//! Gathers runs of bundles into [stretches](Stretch), which a timing-only run records and replays.

use rustc_hash::FxHashSet;
use tpuc_isa::descriptor::Space;
use tpuc_isa::{Bundle, Opcode, Program};

use super::{Processor, Tensors};
use crate::dma::Access;
use crate::recording::{Cell, FEWEST_RUNS, Recorder, Recording, Recordings, Start};
use crate::report::{Profiler, Stretch};

/// For this many cycles from the start, each run of bundles is counted by itself and no stretch is formed.
const DETAILED_CYCLES: u64 = 1 << 22;

#[derive(Default)]
pub struct Stretches {
    pub open: Option<Open>,
    pub recorder: Option<Box<Recorder>>,
    recordings: Recordings,
    /// The code addresses at which a stretch has begun that was not worth recording.
    short: FxHashSet<u32>,
}

pub struct Open {
    pub stretch: Stretch,
    stage: u32,
    began: u64,
    /// What must be added to a code address to get its address in IMEM.
    displacement: u32,
}

/// For each bundle, the inner loop in whose stretch a run from there belongs. A run that touches a flag, calls,
/// returns or halts belongs in none.
pub fn stages_of_runs(program: &Program, run_lengths: &[u32], profiler: &Profiler) -> Vec<Option<u32>> {
    use Opcode::{Call, Halt, Return, Signal};
    let reaches_out = |bundle: &Bundle| {
        let mut opcodes = bundle.instructions().iter().map(|instruction| instruction.opcode);
        opcodes.any(|opcode| opcode.takes_flag() || matches!(opcode, Call | Return | Halt | Signal))
    };
    let (mut stages, mut plain) = (vec![None; program.code.len()], 0);
    for (address, bundle) in program.code.iter().enumerate().rev() {
        plain = if reaches_out(bundle) { 0 } else { plain + 1 };
        stages[address] = profiler.stage_at(address).filter(|_| plain >= run_lengths[address]);
    }
    stages
}

impl Processor<'_> {
    /// Puts the next run in its stretch, if any. Says whether that whole stretch has been replayed in its stead.
    #[inline]
    pub(super) fn join_stretch(&mut self, stages: &[Option<u32>]) -> bool {
        if self.cycle < DETAILED_CYCLES {
            return false;
        }
        let (stage, displacement) = (stages[self.run.start as usize], self.pc.wrapping_sub(self.run.start));
        let continues = |open: &Open| (Some(open.stage), open.displacement) == (stage, displacement);
        if self.stretches.open.as_ref().is_some_and(continues) {
            return false;
        }
        self.close_stretch();
        stage.is_some_and(|stage| self.begin_stretch(stage, displacement))
    }

    fn begin_stretch(&mut self, stage: u32, displacement: u32) -> bool {
        let address = self.run.start;
        let follows_nothing = matches!(&self.tensors, Tensors::Partial(partial) if !partial.is_following());
        if follows_nothing && self.jump.is_none() && !self.stretches.short.contains(&address) {
            if self.stretches.recordings.is_full() {
                self.stretches.recordings = Recordings::default();
                self.timing.forget_bookmarks();
            }
            let start = (address, self.timing.bookmark());
            if self.replay(start, displacement) {
                return true;
            }
            self.stretches.recorder = Some(Box::new(Recorder::new(start)));
        }
        self.stretches.open = Some(Open { stretch: Stretch::at(address), stage, began: self.cycle, displacement });
        false
    }

    pub(super) fn close_stretch(&mut self) {
        let Some(Open { stretch, began, displacement, .. }) = self.stretches.open.take() else { return };
        self.profiler.count_stretch(began, &stretch);
        if stretch.runs < FEWEST_RUNS {
            self.stretches.short.insert(stretch.address);
        }
        let Some(recorder) = self.stretches.recorder.take() else { return };
        // A replay would know nothing of a jump that is under way, nor of code that has been loaded twice.
        let next = self.pc.wrapping_sub(displacement);
        if stretch.runs >= FEWEST_RUNS && self.jump.is_none() && next == self.run.start {
            let (outputs, rows) = (recorder.outputs(&self.scalars, &self.smem), recorder.rows());
            let recording =
                Recording { stretch, outputs, rows, code: recorder.code, next, pipeline: self.timing.bookmark() };
            self.stretches.recordings.add(recorder.start, recorder.inputs, recording);
        }
    }

    fn replay(&mut self, start: Start, displacement: u32) -> bool {
        let found = self.stretches.recordings.find(start, &self.scalars, &self.smem);
        let Some((_, recording)) = found.filter(|(inputs, it)| self.would_run_clean(inputs, it, displacement)) else {
            return false;
        };
        for &(cell, word) in &recording.outputs {
            match cell {
                Cell::Register(register) => self.scalars.set(register, word),
                Cell::Smem(address) => self.smem.set(address as usize, word),
            }
        }
        self.profiler.count_stretch(self.cycle, &recording.stretch);
        self.timing.go_to(recording.pipeline);
        self.cycle += recording.stretch.tally.cycles();
        self.pc = recording.next.wrapping_add(displacement);
        self.work += (recording.outputs.len() + recording.rows.len()) as u64;
        true
    }

    fn would_run_clean(&self, inputs: &[Cell], recording: &Recording, displacement: u32) -> bool {
        let Recording { stretch, outputs, rows, code, next, .. } = recording;
        let is_clear = |cell: Cell, access| match cell {
            Cell::Register(_) => true,
            Cell::Smem(address) => self.dma.claims.is_clear(Space::Smem, access, address.into(), address.into()),
        };
        let loaded = self.imem.code_at(code.start.wrapping_add(displacement));
        loaded.is_ok_and(|loaded| loaded.start == code.start && loaded.end >= code.end && loaded.contains(next))
            && self.cycle + stretch.tally.cycles() <= self.max_cycles
            && inputs.iter().all(|&cell| is_clear(cell, Access::Read))
            && outputs.iter().all(|&(cell, _)| is_clear(cell, Access::Write))
            && rows.iter().all(|(access, rows)| self.can_pass_over(*access, rows.clone()))
    }
}
