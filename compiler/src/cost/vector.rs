//! The time and the code of a software-pipelined loop that the MXU has no part in.

use tpuc_isa::{TRANSPOSE_VREGS, Target};

use super::OpCounts;
use crate::graph::formula::Formula;

/// Cycles of scalar work around a loop: the test of whether this step runs it, and its first addresses. Each is an SMEM
/// load and a division or a branch, one after the other.
const LOOP_ENTRY_CYCLES: f64 = 32.0;
/// A loop's initiation interval over its resource bound. The modulo scheduler leaves about one slot in 16 empty.
const INTERVAL_SLACK: f64 = 1.06;
/// The cycles to which `vector/` unrolls a short body, so that the scalar slots have time for its addresses.
const LEAST_BODY_CYCLES: f64 = 32.0;
/// The vregs that a long body takes: the two halves of a packed bf16 vreg.
const VREGS_IN_A_BODY: f64 = 2.0;
/// A pipelined loop's body is written out in its prologue, its steady state and its epilogue.
const BODY_COPIES: f64 = 3.0;

/// Up to this length a loop is unrolled and overlapped with its neighbours. A longer one has little to gain, and would
/// take too much code.
pub const MOST_OVERLAPPED_CYCLES: f64 = 1500.0;
/// The share of such a loop's latency that still shows, since its consumer has to wait for it. Fitted to the kernels of
/// the small models; following each dependence instead lowers the error by only a tenth.
const EXPOSED_LATENCY_SHARE: f64 = 0.4;

/// For so many vregs, each of which takes `ops`. The pipeline fills and drains once.
pub fn vector_loop_cycles(ops: &OpCounts, vregs: f64, target: &Target) -> f64 {
    // A loop that waits for the XLU has slots to spare.
    let slack = if ops.xlu > 0.0 { 1.0 } else { INTERVAL_SLACK };
    let latency = ops.latency(target);
    let cycles = vregs * ops.cycles(target) * slack + latency;
    // An unrolled loop's addresses are constants, so it needs no entry.
    if cycles > MOST_OVERLAPPED_CYCLES { cycles + LOOP_ENTRY_CYCLES } else { overlapped(cycles, latency) }
}

/// From one update of a scatter to the next, which may read the row that this one writes.
pub fn scatter_cycles(combine: &Formula, target: &Target) -> f64 {
    f64::from(target.vector_load_latency + 1) + combine.cost() as f64 * f64::from(target.vector_latency)
}

/// No iteration is shorter than its compare, its branch and the branch's delay bundles.
pub fn least_interval(target: &Target) -> f64 {
    f64::from(target.scalar_latency + 1 + target.branch_delay_bundles)
}

/// What a loop of so many cycles, its latency included, adds to a run of loops.
pub fn overlapped(cycles: f64, latency: f64) -> f64 {
    if cycles > MOST_OVERLAPPED_CYCLES { cycles } else { cycles - (1.0 - EXPOSED_LATENCY_SHARE) * latency }
}

/// For so many vregs through the XLUs, padding included, once the loop is under way.
pub fn transposition_cycles(vregs: f64, target: &Target) -> f64 {
    vregs * f64::from(target.xlu_interval) / f64::from(target.xlus)
}

pub fn vector_loop_bundles(ops: &OpCounts, target: &Target) -> f64 {
    pipelined_bundles(ops, VREGS_IN_A_BODY, target)
}

pub fn transposition_bundles(ops: &OpCounts, target: &Target) -> f64 {
    pipelined_bundles(ops, f64::from(TRANSPOSE_VREGS), target)
}

/// The prologue and the epilogue each also last as long as one vreg is under way.
fn pipelined_bundles(ops: &OpCounts, vregs_in_body: f64, target: &Target) -> f64 {
    let body = (vregs_in_body * ops.cycles(target)).max(LEAST_BODY_CYCLES);
    BODY_COPIES * body + 2.0 * ops.latency(target)
}
