//! The fewest cycles in which the target could do what the program asks for.
//!
//! The work and the traffic are counted from the HLO, and come with the program. A run adds only how often each step
//! ran, and nothing that it did with the machine, so a share above 1 shows a fault in one count or the other.

use serde::Serialize;
use tpuc_isa::{LANES, MxuInput, Program, SUBLANES, Target, Work};

const VREG_ELEMENTS: u64 = (SUBLANES * LANES) as u64;

/// The cycles that a program's work takes on each resource at its peak. The greatest is the roofline.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Roofs {
    pub mxu: f64,
    /// The vector ALU or the EUP, whichever takes longer.
    pub vector: f64,
    pub hbm: f64,
}

impl Roofs {
    pub(super) fn of(work: Work, hbm_bytes: u64, target: &Target) -> Roofs {
        let on_mxu = |flops: u64, input| flops as f64 / target.peak_flops_per_cycle(input) as f64;
        let on_alu = work.vector_operations as f64 / peak_vector_operations_per_cycle(target) as f64;
        let on_eup = work.eup_operations as f64 / VREG_ELEMENTS as f64 * f64::from(target.eup_interval);
        let bf16_flops = work.flops.saturating_sub(work.int8_flops).saturating_sub(work.fp8_flops);
        let on_bytes = on_mxu(work.int8_flops, MxuInput::S8) + on_mxu(work.fp8_flops, MxuInput::E4M3Fn);
        Roofs {
            mxu: on_mxu(bf16_flops, MxuInput::Bf16) + on_bytes,
            vector: on_alu.max(on_eup),
            hbm: hbm_bytes as f64 / target.hbm_bytes_per_cycle(),
        }
    }

    pub(super) fn highest(self) -> f64 {
        self.mxu.max(self.vector).max(self.hbm)
    }
}

pub(super) fn peak_vector_operations_per_cycle(target: &Target) -> u64 {
    u64::from(target.alu_slots) * VREG_ELEMENTS
}

/// `runs` says how often each step ran.
pub(super) fn total_work(program: &Program, runs: &[u64]) -> Work {
    if program.steps.is_empty() {
        return Work { flops: program.useful_flops, ..Work::default() };
    }
    let of_steps = (0..program.steps.len()).map(|step| work_of_step(program, step, runs));
    of_steps.fold(Work::default(), Work::saturating_add)
}

/// In all its runs. The control code, which comes after the last step, has none.
pub(super) fn work_of_step(program: &Program, index: usize, runs: &[u64]) -> Work {
    let Some(step) = program.steps.get(index) else { return Work::default() };
    step.work.map(|count| count.saturating_mul(runs[step.counted_by.unwrap_or(index)]))
}

/// `moved` is the traffic of the run.
pub(super) fn least_hbm_bytes(program: &Program, runs: &[u64], moved: u64) -> u64 {
    // Format 1 holds a figure for all paths together, which may be more than one path needs.
    if program.format == tpuc_isa::Format::One {
        return program.least_hbm_bytes.min(moved);
    }
    let needed = program.conditional_traffic.iter().map(|traffic| traffic.bytes_after(runs));
    needed.fold(program.least_hbm_bytes, u64::saturating_add)
}
