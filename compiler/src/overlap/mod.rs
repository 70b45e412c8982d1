//! Hides the time of DMAs under computation, by moving their starts up and their waits down.
//!
//! It takes the kernel IR in its plain form, where each DMA is waited for at once. Every pass keeps the program's
//! meaning: no start or wait moves past a statement that touches the same memory. Buffers have their addresses already, so
//! how far a DMA can move also depends on where `memory` has put its buffer, and no pass here can run out of room.
//!
//! | Pass | Within | Moves |
//! |---|---|---|
//! | `double_buffering` | a kernel | each step's loads into the step before, and its stores' waits into a later one |
//! | `peeling` | a call | the kernel's first starts and last waits out into main |
//! | `rotation` | a loop of main | those of the first and the last kernel across the back edge |
//! | `motion` | straight code of main | starts up past earlier calls, and waits down past later ones |
//! | `spreading` | a call | a long DMA into the kernel that it runs under, a share for each step |
//!
//! Last, `flags` gives each semaphore its sync flags.

mod double_buffering;
mod flags;
mod footprint;
mod motion;
mod parts;
mod peeling;
mod predictable;
mod rotation;
mod spreading;
#[cfg(test)]
mod tests;

use tpuc_isa::Target;

use crate::kernel::Program;
use crate::{Error, Optimisation, Options};

pub fn overlap(program: &mut Program, target: &Target, options: &Options) -> Result<(), Error> {
    for kernel in program.kernels.values_mut() {
        double_buffering::double_buffer(kernel);
    }
    if options.enables(Optimisation::Prefetch) {
        // A kernel's DMAs are counted while it still has them all.
        let spare_dmas = motion::spare_dmas(program, target);
        peeling::peel(program);
        rotation::rotate_loops(program, &spare_dmas, target);
        motion::hoist_starts(program, &spare_dmas, target);
        motion::sink_waits(program, &spare_dmas, target);
        spreading::spread_long_dmas(program, target);
    }
    flags::number_flags(program).map_err(|why| Error::Program(format!("the program is too large: {why}")))
}
