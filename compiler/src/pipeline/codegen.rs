//! One kernel's way from the kernel IR to bundles.
//!
//! Only the scheduler can tell whether jammed loops are quicker and still fit. Those that it refuses are lowered again apart.

use tpuc_isa::Target;

use crate::abi::vmem::SPILL_ROWS;
use crate::kernel::Kernel;
use crate::plan::Job;
use crate::schedule::{Fragment, Refusal, schedule};
use crate::vector::convention::Convention;
use crate::vector::{self, ir::Routine};
use crate::{Optimisation, Options, link};

pub enum Misfit {
    /// The kernel is too large for the machine, for this reason.
    Outgrown(&'static str),
    /// The routine has failed its verifier.
    Malformed(String),
}

/// The routine comes back even where it has no code, so that `--emit` can show it.
pub fn generate(
    kernel: &Kernel,
    convention: &Convention,
    target: &Target,
    options: &Options,
) -> (Routine, Result<Vec<Fragment>, Misfit>) {
    let room = link::room_for_a_kernel(target);
    let most_bundles = if options.enables(Optimisation::Pipelining) { room } else { 0 };
    let may_jam = most_bundles > 0 && options.enables(Optimisation::Jamming);
    // A host is a contraction whose loop may take in the work of its neighbours.
    let is_a_host = |&pass: &usize| may_jam && matches!(kernel.plan.passes[pass].job, Job::Contract(_));
    let mut hosts: Vec<usize> = (0..kernel.plan.passes.len()).filter(is_a_host).collect();
    loop {
        let Ok(routine) = vector::lower(kernel, convention, &hosts, target) else {
            return (Routine::default(), Err(Misfit::Outgrown("its arguments do not fit in SMEM")));
        };
        if let Err(why) = routine.verify() {
            return (routine, Err(Misfit::Malformed(why)));
        }
        let code = match schedule(&routine, 0, most_bundles, target) {
            Err(Refusal::Jams(refused)) => {
                hosts.retain(|host| !refused.contains(host));
                continue;
            }
            Err(Refusal::TooManyScalars) => Err("it holds more scalars at once than SMEM has spill slots for"),
            Ok(it) if link::length(&it.fragments) > room => Err("its code does not fit in IMEM"),
            Ok(it) if it.spill_rows > SPILL_ROWS => Err("its spills do not fit in their area of VMEM"),
            Ok(it) => Ok(it.fragments),
        };
        return (routine, code.map_err(Misfit::Outgrown));
    }
}
