//! Turns a group of nests into a kernel, and cuts it into blocks that fit VMEM.
//!
//! There is one model for every kernel. It has a set of axes, and a *grid* that steps over blocks of them. At each
//! step, DMAs move a *window* of each operand between memory and a block in VMEM, and a list of *passes* works on the
//! blocks. A `Plan` says all of that but for the block sizes, and a `Tiling` is the choice of those.

pub mod group;
pub mod matrix;
mod passes;
pub mod planner;
pub mod reuse;
pub mod search;
mod window;

use cranelift_entity::PrimaryMap;

use crate::nest::BufferId;
use crate::plan::OperandId;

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
