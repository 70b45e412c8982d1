//! The time of a software-pipelined loop that the MXU has no part in.

use tpuc_isa::Target;

use super::OpCounts;

/// Cycles of scalar work around a loop.
const LOOP_ENTRY_CYCLES: f64 = 32.0;
/// A loop's initiation interval over the bound that its busiest slot sets.
const INTERVAL_SLACK: f64 = 1.06;

/// For so many vregs, each of which takes `ops`. The pipeline fills and drains once.
pub fn vector_loop_cycles(ops: &OpCounts, vregs: f64, target: &Target) -> f64 {
    // A loop that waits for the XLU has slots to spare.
    let slack = if ops.xlu > 0.0 { 1.0 } else { INTERVAL_SLACK };
    vregs * ops.cycles(target) * slack + ops.latency(target) + LOOP_ENTRY_CYCLES
}

/// For so many vregs through the XLUs, padding included, once the loop is under way.
pub fn transposition_cycles(vregs: f64, target: &Target) -> f64 {
    vregs * f64::from(target.xlu_interval) / f64::from(target.xlus)
}
