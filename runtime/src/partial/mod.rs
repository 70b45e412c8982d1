//! What a timing-only run knows of tensors: the constants, the inputs that it was given, and what follows from them.
//!
//! Every bit of every vreg and of memory is either known, and then is what a full run would have there, or unknown.
//! Vector instructions are followed only in the steps and stages that *steer*: no address or branch depends on others.
//! What those others write becomes unknown, so a wrong mark can make a run ask for inputs, but never miscount.

mod alu;
mod indices;
mod memory;
mod mxu;
mod vreg;
mod xlu;

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;

use tpuc_isa::descriptor::Space;
use tpuc_isa::{Class, LANES, Opcode, Program, SUBLANES, Unit};
use tpuc_tensor::Tensor;

use crate::decode::{Op, VECTOR_REGISTERS};
use crate::dma::{Footprint, Transfer};
use crate::scalar::{Registers, Smem, Word};
use crate::values::{Host, Rows};
use crate::{POISON, RunOptions};
use memory::SparseMemory;
use mxu::PartialMxu;
use vreg::PartialVreg;
use xlu::PartialXlu;

/// The steps whose vector instructions are followed.
#[derive(Clone, Copy, PartialEq)]
pub enum Following {
    SteeringSteps,
    /// For a program of format 1, which has no marks.
    AllSteps,
}

pub struct Partial<'a> {
    program: &'a Program,
    host: Host,
    following: Following,
    /// Whether the vector instructions that are running are followed.
    is_following: bool,
    /// Whether the step that is running steers. Its DMAs are followed from any stage, as their starts are scheduled among loops.
    is_in_a_steering_step: bool,
    /// Whether a vreg or a unit may hold anything that is known.
    holds_any: bool,
    /// With jitter a DMA's words move when it is waited for, which may be in another step.
    follows_every_dma: bool,
    hbm: SparseMemory<'a>,
    cmem: SparseMemory<'a>,
    vmem: SparseMemory<'a>,
    registers: Vec<PartialVreg>,
    mxus: Vec<PartialMxu<'a>>,
    xlus: Vec<PartialXlu>,
    eup_results: VecDeque<PartialVreg>,
    made_up: indices::MadeUp<'a>,
}

impl<'a> Partial<'a> {
    /// `inputs` has the parameters that are given, each of the right shape.
    pub fn new(program: &'a Program, inputs: &[Option<Tensor>], following: Following, options: &RunOptions) -> Self {
        let (host, target) = (Host::chosen_by(options), &program.target);
        let mut hbm = SparseMemory::default();
        // The host writes the constants in order, and then the parameters.
        for constant in &program.constants {
            hbm.place((constant.hbm_address / 4) as usize, Cow::Borrowed(&constant.bytes));
        }
        for (number, parameter) in program.parameters.iter().enumerate() {
            let (first, layout) = ((parameter.hbm_address / 4) as usize, parameter.layout());
            hbm.forget(first..first + layout.words());
            if let Some(Some(tensor)) = inputs.get(number) {
                let mut words = vec![POISON; layout.words()];
                layout.write_words(tensor, &mut words);
                hbm.place(first, Cow::Owned(bytemuck::cast_slice(&words).to_vec()));
            }
        }
        Partial {
            program,
            host,
            following,
            is_following: true,
            is_in_a_steering_step: true,
            holds_any: false,
            follows_every_dma: options.dma_jitter.is_some(),
            hbm,
            cmem: SparseMemory::default(),
            vmem: SparseMemory::default(),
            registers: vec![PartialVreg::Unknown; VECTOR_REGISTERS],
            mxus: (0..target.mxus).map(|_| PartialMxu::new(host, target)).collect(),
            xlus: (0..target.xlus).map(|_| PartialXlu::new(host)).collect(),
            eup_results: VecDeque::new(),
            made_up: indices::MadeUp::default(),
        }
    }

    /// For each bundle, whether its vector instructions may be followed, and so must be decoded.
    pub fn followed_code(&self) -> Vec<bool> {
        let mut is_followed = vec![true; self.program.code.len()];
        let mut mark =
            |start: u32, length: u32, mark: bool| is_followed[start as usize..][..length as usize].fill(mark);
        if self.following == Following::SteeringSteps {
            // A step may call any code, so only what no steering step names is left out.
            let steering = || self.program.steps.iter().filter(|step| step.steers);
            let mut is_steered = vec![false; self.program.kernels.len()];
            steering().filter_map(|step| step.kernel).for_each(|kernel| is_steered[kernel] = true);
            for number in self.program.steps.iter().filter_map(|step| step.kernel) {
                let kernel = &self.program.kernels[number];
                mark(kernel.start, kernel.length, is_steered[number]);
                for stage in kernel.stages.iter().filter(|stage| !stage.steers) {
                    mark(kernel.start + stage.offset, stage.length, false);
                }
            }
        }
        is_followed
    }

    /// Goes on with code that is followed or not. `step` is `None` for the control code between steps.
    ///
    /// Following can start only while the units hold nothing, as it has not seen what went into them.
    #[inline]
    pub fn go_on(&mut self, step: Option<usize>, is_decoded: bool, are_units_empty: impl FnOnce() -> bool) {
        let steers = self.following == Following::AllSteps || step.is_none_or(|step| self.program.steps[step].steers);
        self.is_in_a_steering_step = steers;
        match (self.is_following, steers && is_decoded) {
            (true, false) => self.stop_following(),
            (false, true) => self.is_following = are_units_empty(),
            (true, true) | (false, false) => {}
        }
    }

    #[inline]
    pub fn is_following(&self) -> bool {
        self.is_following
    }

    #[inline]
    pub fn knows_any_of_vmem(&self, words: Range<u64>) -> bool {
        !self.vmem.is_empty() && self.vmem.knows_any(words.start as usize..words.end as usize)
    }

    fn stop_following(&mut self) {
        self.is_following = false;
        if !std::mem::take(&mut self.holds_any) {
            return;
        }
        self.registers.fill(PartialVreg::Unknown);
        self.mxus.iter_mut().for_each(PartialMxu::forget);
        self.xlus.iter_mut().for_each(PartialXlu::forget);
        self.eup_results.clear();
    }

    pub fn commit(&mut self, op: &Op) {
        self.registers.swap(op.result.into(), op.registers[0].into());
    }

    /// The first word of an instruction's operand, for the scalar unit.
    pub fn first_word(&self, op: &Op) -> Word {
        let word = self.registers[usize::from(op.registers[0])].first_word();
        word.map_or(Word::unknown(op.address), Word::known)
    }

    pub fn execute(&mut self, op: &Op, scalars: &Registers) {
        if !self.is_following {
            return;
        }
        self.holds_any = true;
        let (unit, source) = (usize::from(op.unit), &self.registers[usize::from(op.registers[0])]);
        let result = match op.opcode.class() {
            Class::VectorAlu => alu::compute(self.host, op, &self.registers, scalars),
            Class::Eup => return self.eup_results.push_back(alu::compute(self.host, op, &self.registers, scalars)),
            Class::MxuWeights(_) | Class::MxuWeightsTransposed(_) | Class::MxuRows(_) | Class::MxuSwitchRows(_) => {
                return self.mxus[unit].push(op.opcode.class(), source);
            }
            Class::Xlu | Class::XluTranspose | Class::XluPattern => {
                return self.xlus[unit].push(op.opcode, source, scalars.operand(op, 1).value());
            }
            Class::Pop(Unit::Mxu) => self.mxus[unit].pop(),
            Class::Pop(Unit::Xlu) => self.xlus[unit].pop(),
            Class::Pop(Unit::Eup) => self.eup_results.pop_front().unwrap_or_default(),
            class => unreachable!("{class:?} has another action"),
        };
        self.registers[usize::from(op.result)] = result;
    }

    /// `rows` is `None` where it is not known which sublanes are loaded.
    #[inline]
    pub fn load(&mut self, op: &Op, rows: Option<Rows>) {
        if self.is_following {
            self.holds_any = true;
            self.registers[usize::from(op.result)] = rows.map_or(PartialVreg::Unknown, |rows| self.vmem.load(rows));
        }
    }

    #[inline]
    pub fn store(&mut self, op: &Op, rows: Rows) {
        let [source, mask] = [0, 4].map(|index| &self.registers[usize::from(op.registers[index])]);
        match (source, op.opcode) {
            (PartialVreg::Unknown, _) if self.vmem.is_empty() => {}
            (_, Opcode::VStoreMasked) => {
                let held = self.vmem.load(rows);
                self.vmem.store(rows, &alu::select(self.host, mask, source, &held));
            }
            _ => self.vmem.store(rows, source),
        }
    }

    /// Does what a transfer does to what is known.
    pub fn follow(&mut self, transfer: &Transfer, smem: &mut Smem) {
        let (source, destination) = (&transfer.source, &transfer.destination);
        if destination.space == Space::Smem {
            return transfer.for_each_contiguous(|from, to, length| {
                for index in 0..length {
                    let word = self.hbm.word(from + index).map_or(Word::unknown(transfer.origin), Word::known);
                    smem.set(to + index, word);
                }
            });
        }
        if source.space == Space::Smem {
            return transfer.for_each_contiguous(|from, to, length| {
                (0..length).for_each(|index| self.hbm.set_word(to + index, smem.get(from + index).value()));
            });
        }
        if !self.passes_on(transfer) {
            return self.forget_destination(transfer);
        }
        for_each_piece(transfer, |from, to| {
            let words = self.memory(source.space).read(from);
            self.memory(destination.space).write(to, &words);
        });
    }

    /// The same for a remote DMA. Nothing is known of a sender that is not simulated.
    pub fn receive(&mut self, transfer: &Transfer, sender: Option<&mut Self>) {
        let Some(sender) = sender.and_then(|sender| sender.passes_on(transfer).then_some(sender)) else {
            return self.forget_destination(transfer);
        };
        for_each_piece(transfer, |from, to| {
            let words = sender.memory(transfer.source.space).read(from);
            self.memory(transfer.destination.space).write(to, &words);
        });
    }

    /// Whether a transfer is followed, and may carry something that is known.
    fn passes_on(&mut self, Transfer { source, .. }: &Transfer) -> bool {
        (self.is_in_a_steering_step || self.follows_every_dma)
            && self.memory(source.space).knows_any(span(&source.words))
    }

    pub fn forget_destination(&mut self, transfer: &Transfer) {
        let memory = self.memory(transfer.destination.space);
        if memory.knows_any(span(&transfer.destination.words)) {
            transfer.for_each_contiguous(|_, to, length| memory.forget(to..to + length));
        }
    }

    pub fn swap_hbm(&mut self, other: &mut Self) {
        std::mem::swap(&mut self.hbm, &mut other.hbm);
    }

    fn memory(&mut self, space: Space) -> &mut SparseMemory<'a> {
        match space {
            Space::Hbm => &mut self.hbm,
            Space::Cmem => &mut self.cmem,
            Space::Vmem => &mut self.vmem,
            Space::Smem => unreachable!("the scalar unit keeps SMEM"),
        }
    }
}

fn span(words: &Footprint) -> Range<usize> {
    words.first as usize..words.last as usize + 1
}

/// Calls `copy` with the source and the first word of the destination, for at most a vreg's words at a time.
fn for_each_piece(transfer: &Transfer, mut copy: impl FnMut(Range<usize>, usize)) {
    transfer.for_each_contiguous(|from, to, length| {
        for done in (0..length).step_by(SUBLANES * LANES) {
            copy(from + done..from + length.min(done + SUBLANES * LANES), to + done);
        }
    });
}
