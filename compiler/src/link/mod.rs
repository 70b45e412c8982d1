//! Puts a program together from its scheduled kernels.
//!
//! 1. `driver` lowers main. Where all the code does not fit in IMEM, it also fetches the kernels (`overlay`).
//! 2. `layout` lays the code out, cuts a long driver into pages, and fills in the addresses.
//! 3. `assemble` adds all that a binary says about its code. None of that changes what a run does: `source_map` names
//!    the steps, `roofline` and `traffic` deal the HLO's work and bytes out to them, and `steering` marks what a
//!    timing-only run must follow. `symmetry` says which chips of a slice such a run can leave out.

mod assemble;
mod driver;
mod layout;
mod overlay;
mod roofline;
mod source_map;
mod steering;
mod symmetry;
mod traffic;

use assemble::assemble;
use cranelift_entity::PrimaryMap;
use driver::Item;
use layout::Image;
pub use layout::length;
use overlay::Cache;
use rayon::prelude::*;
use tpuc_isa::{Program, Target};

use crate::fuse::{KernelId, TiledProgram};
use crate::graph::{Interface, Splits};
use crate::kernel::{self, Contents};
use crate::memory::Memory;
use crate::schedule::{Fragment, schedule};
use crate::vector::convention::Conventions;
use crate::vector::ir::Routine;
use crate::{Error, Optimisation, Options};

/// What the earlier stages have made. Main has a step for each of the fused program's, in the same order.
pub struct Parts<'a> {
    pub tiled: &'a TiledProgram,
    pub memory: &'a Memory,
    pub program: &'a kernel::Program,
    pub contents: &'a Contents,
    pub conventions: &'a Conventions,
    pub routines: &'a PrimaryMap<KernelId, Routine>,
    pub splits: &'a Splits,
    pub interface: &'a Interface,
    pub target: &'a Target,
}

/// In bundles.
pub fn room_for_a_kernel(target: &Target) -> usize {
    overlay::kernel_area(target).len()
}

pub fn link(parts: &Parts, kernels: PrimaryMap<KernelId, Vec<Fragment>>, options: &Options) -> Result<Program, Error> {
    let target = parts.target;
    let lengths: PrimaryMap<KernelId, usize> = kernels.values().map(|fragments| length(fragments)).collect();
    let kernels = kernels.into_iter().map(|(_, fragments)| fragments).collect();
    if let Some(room) = (target.imem_bundles as usize).checked_sub(lengths.values().sum()) {
        let items = driver::generate(parts, None, false);
        let driver = scheduled(&items, target)?;
        if driver.iter().map(|item| length(item)).sum::<usize>() <= room {
            return assemble(Image::of(driver, kernels, usize::MAX, target), &items, parts);
        }
    }
    let items = driver::generate(parts, Some(Cache::new(&lengths, target)), options.enables(Optimisation::Prefetch));
    let image = Image::of(scheduled(&items, target)?, kernels, overlay::page_bundles(target), target);
    assemble(image, &items, parts)
}

fn scheduled(items: &[Item], target: &Target) -> Result<Vec<Vec<Fragment>>, Error> {
    let fragments = |item: &Item| schedule(&item.routine, 0, 0, target).map(|scheduled| scheduled.fragments);
    let all: Result<_, _> = items.par_iter().map(fragments).collect();
    all.map_err(|_| Error::Internal("main holds more scalars at once than SMEM has spill slots for".to_owned()))
}
