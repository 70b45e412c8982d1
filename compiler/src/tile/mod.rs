//! Makes one kernel of a group of nests.
//!
//! 1. A [`Group`] gives the nests their common axes, and says whether they can share a kernel at all.
//! 2. [`plan`] turns it into a `Plan`: a window for each operand, blocks for what passes between the nests, and passes.
//! 3. [`choose_tiling`] searches for block sizes. All else in a `Tiling` follows from those, in turn: the order of the
//!    grid (`grid.rs`), the loops with their prologues and epilogues (`loops.rs`), how each contraction is dealt out to
//!    the MXUs (`matrix.rs`), and the room for each block (`room.rs`).
//!
//! Wherever there is a choice, `cost/` is asked. A tiling that is returned is within all the bounds of `limits.rs` on
//! memory and DMAs. The length of its code is only estimated, so a caller who can do without the kernel checks that.

mod grid;
mod group;
mod limits;
mod loops;
mod matrix;
mod passes;
mod planner;
mod room;
mod search;
mod space;
mod window;

use cranelift_entity::PrimaryMap;
pub use group::Group;
pub use limits::{most_bundles, window_dmas};
pub use planner::{Orientation, plan};
use tpuc_isa::Target;

use self::space::SearchSpace;
use crate::cost::{Estimate, Residency};
use crate::graph::map::Dims;
use crate::nest::BufferId;
use crate::plan::{OperandId, Plan, Tiling};
use crate::{Optimisation, Options};

/// One operand of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    pub buffer: BufferId,
    pub is_read: bool,
    pub is_written: bool,
    /// It is read into SMEM, which only HBM can feed.
    pub is_index: bool,
}

pub type Bindings = PrimaryMap<OperandId, Binding>;

/// A tiling, with what the cost model makes of it.
pub struct Choice {
    pub tiling: Tiling,
    pub estimate: Estimate,
}

/// The quickest tiling that the search finds, if any fits. `hints` are block sizes that are worth starting from.
pub fn choose_tiling(
    plan: &Plan,
    residency: &Residency,
    hints: &[Dims],
    target: &Target,
    options: &Options,
) -> Option<Choice> {
    let space = SearchSpace::new(plan, residency, target, options.enables(Optimisation::Overlap));
    search::best_tiling(&space, hints)
}

/// The last resort, for a nest that has no other tiling: blocks may be narrower than a vreg.
pub fn cramped_tiling(plan: &Plan, residency: &Residency, target: &Target, options: &Options) -> Option<Choice> {
    let space = SearchSpace::new(plan, residency, target, options.enables(Optimisation::Overlap));
    search::cramped_tiling(&space)
}

/// For each axis, the multiple at which a block may begin.
pub fn granules(plan: &Plan, residency: &Residency, target: &Target) -> Dims {
    SearchSpace::new(plan, residency, target, true).granules()
}
