//! Puts a program together: kernels are scheduled, buffers get addresses, and a driver ties them up.

mod assemble;
mod driver;
mod layout;
mod memory;
mod overlay;
mod roofline;
mod source_map;
mod steering;
mod timeline;

use assemble::assemble;
use cranelift_entity::EntityRef;
use itertools::Itertools;
use layout::{Image, length};
use overlay::Cache;
use rayon::prelude::*;
use tpuc_isa::{Program, Target};

use crate::fuse::{Launch, TiledProgram};
use crate::graph::Interface;
use crate::schedule::{Fragment, Scheduled, TooManyScalars, schedule};
use crate::vector::ir::Routine;
use crate::{Error, Optimisation, Options};

const TOO_MANY_SCALARS: &str = "it holds more scalars at once than SMEM has spill slots for";

/// Every kernel's bundles.
pub struct ScheduledKernels {
    fragments: Vec<Vec<Fragment>>,
    /// The VMEM that each takes, spills included.
    rows: Vec<usize>,
}

/// Fails if a kernel's code outgrows IMEM, or its spills VMEM. The cost model can only estimate those.
pub fn schedule_kernels(
    program: &TiledProgram,
    routines: &[Routine],
    interface: &Interface,
    target: &Target,
    options: &Options,
) -> Result<ScheduledKernels, Error> {
    let room = overlay::kernel_area(target).len();
    let most_bundles = if options.enables(Optimisation::Pipelining) { room } else { 0 };
    let scheduled = routines
        .par_iter()
        .zip(program.kernels.values().as_slice())
        .map(|(routine, kernel)| schedule(routine, kernel.tiling.vmem_rows, most_bundles, target));
    let scheduled: Vec<Result<Scheduled, TooManyScalars>> = scheduled.collect();
    if let Some(launch) = program.launches().into_iter().find(|launch| scheduled[launch.kernel.index()].is_err()) {
        return Err(Error::too_large(interface, &launch.sources, TOO_MANY_SCALARS));
    }
    let scheduled = scheduled.into_iter().map(Result::unwrap_or_default).zip(program.kernels.values());
    let (fragments, rows): (Vec<Vec<Fragment>>, Vec<usize>) = scheduled
        .map(|(scheduled, kernel)| (scheduled.fragments, kernel.tiling.vmem_rows + scheduled.spill_rows))
        .unzip();
    for launch in program.launches() {
        if length(&fragments[launch.kernel.index()]) > room || rows[launch.kernel.index()] > target.vmem_rows() as usize
        {
            let why = "its code does not fit in IMEM, or its spills in VMEM";
            return Err(Error::too_large(interface, &launch.sources, why));
        }
    }
    Ok(ScheduledKernels { fragments, rows })
}

pub fn link(
    program: &TiledProgram,
    routines: &[Routine],
    ScheduledKernels { fragments: kernels, rows }: ScheduledKernels,
    interface: &Interface,
    target: &Target,
    options: &Options,
) -> Result<Program, Error> {
    let lengths = kernels.iter().map(|fragments| length(fragments)).collect_vec();
    let memory = memory::plan(program, &rows, interface, target, options)?;
    let is_too_long = |launch: &&Launch| program.kernels[launch.kernel].plan.sizes.iter().any(|&size| size >= 1 << 31);
    if let Some(launch) = program.launches().into_iter().find(is_too_long) {
        return Err(Error::too_large(interface, &launch.sources, "a dimension must be below 2^31, so split it in two"));
    }

    let drive = |with_overlays: bool| {
        let items = driver::generate(
            program,
            &memory,
            &lengths,
            with_overlays.then(|| Cache::new(&lengths, target)),
            options.enables(Optimisation::Prefetch),
        );
        let scheduled = items.into_par_iter().map(|item| match schedule(&item.routine, 0, 0, target) {
            Ok(scheduled) => Ok((item.step, scheduled.fragments)),
            Err(TooManyScalars) => {
                let nests = item.step.map_or(&[][..], |step| step.nests());
                let sources = nests.last().map_or(&[][..], |nest| &nest.sources);
                Err(Error::too_large(interface, sources, TOO_MANY_SCALARS))
            }
        });
        scheduled.collect::<Vec<_>>().into_iter().collect::<Result<(Vec<_>, Vec<Vec<Fragment>>), Error>>()
    };
    let room = (target.imem_bundles as usize).checked_sub(lengths.iter().sum());
    let resident = room.map(|_| drive(false)).transpose()?;
    let resident = resident.filter(|(_, items)| Some(items.iter().map(|item| length(item)).sum()) <= room);
    let page_bundles = if resident.is_some() { usize::MAX } else { overlay::page_bundles(target) };
    let (steps, items) = resident.map_or_else(|| drive(true), Ok)?;
    assemble(Image::of(items, kernels, page_bundles, target), &steps, program, routines, &memory, interface, target)
}
