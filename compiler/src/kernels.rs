//! From the core graph to scheduled kernels that fit the machine.
//!
//! The tiler only estimates how long a kernel's code will be. Where the scheduled code outgrows IMEM after all, the
//! program is compiled again for smaller kernels: first as if IMEM were smaller, then without merging, and last without
//! fusion.

use rayon::prelude::*;
use tpuc_isa::Target;

use crate::bufferize::{self, Scopes};
use crate::fuse::{self, TiledProgram};
use crate::graph::{Graph, Interface};
use crate::link::{self, ScheduledKernels};
use crate::nest::NestProgram;
use crate::vector::{self, ir::Routine};
use crate::{Error, Optimisation, Options, rewrite};

/// For each further attempt, the percentage of IMEM that the tiler plans for, and what is switched off.
const RETREATS: [(u32, &[Optimisation]); 5] = [
    (75, &[]),
    (50, &[]),
    (25, &[]),
    (25, &[Optimisation::Merging, Optimisation::Overlap, Optimisation::Prefetch]),
    (25, &[Optimisation::Merging, Optimisation::Overlap, Optimisation::Prefetch, Optimisation::Fusion]),
];

pub struct Kernels {
    pub tiled: TiledProgram,
    pub routines: Vec<Routine>,
    /// Where no attempt fits, the earlier stages can still be shown.
    pub scheduled: Result<ScheduledKernels, Error>,
}

pub struct Backend<'a> {
    graph: &'a Graph,
    scopes: Scopes,
    interface: &'a Interface,
    target: &'a Target,
    options: &'a Options,
}

impl<'a> Backend<'a> {
    pub fn new(graph: &'a Graph, interface: &'a Interface, target: &'a Target, options: &'a Options) -> Self {
        Backend { graph, scopes: Scopes::of(graph), interface, target, options }
    }

    /// The loop nests of the first attempt.
    pub fn nests(&self) -> NestProgram {
        let clusters = rewrite::fuse(self.graph, &self.scopes, self.target, self.options);
        bufferize::sequence(self.graph, &self.scopes, &clusters, self.interface)
    }

    pub fn kernels(&self) -> Result<Kernels, Error> {
        let first = self.attempt(self.target, self.options)?;
        if first.scheduled.is_ok() {
            return Ok(first);
        }
        let smaller = RETREATS.into_iter().find_map(|(percentage, disabled)| {
            let (mut planned_for, mut options) = (self.target.clone(), self.options.clone());
            planned_for.imem_bundles = self.target.imem_bundles / 100 * percentage;
            options.disabled.extend(disabled);
            self.attempt(&planned_for, &options).ok().filter(|kernels| kernels.scheduled.is_ok())
        });
        Ok(smaller.unwrap_or(first))
    }

    fn attempt(&self, planned_for: &Target, options: &Options) -> Result<Kernels, Error> {
        let Backend { graph, ref scopes, interface, target, .. } = *self;
        let clusters = rewrite::fuse(graph, scopes, target, options);
        let nests = || bufferize::sequence(graph, scopes, &clusters, interface);
        let tile = |nests| fuse::tile(nests, interface, planned_for, options);
        let mut tiled = tile(nests()).or_else(|_| tile(nests().unpacked()))?;
        if options.enables(Optimisation::Prefetch) {
            fuse::plan_prefetches(&mut tiled, target);
        }
        let routines: Vec<Routine> =
            tiled.kernels.values().as_slice().par_iter().map(|kernel| vector::lower(kernel, target)).collect();
        let scheduled = link::schedule_kernels(&tiled, &routines, interface, target, options);
        Ok(Kernels { tiled, routines, scheduled })
    }
}
