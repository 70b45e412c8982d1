//! The cost model.

mod dma;
pub mod model;
mod mxu;
pub mod node;
mod ops;
mod vector;

use cranelift_entity::PrimaryMap;
pub use dma::{hbm_cycles, vmem_cycles};
pub use mxu::mxu_cycles;
pub use ops::OpCounts;
pub use vector::{transposition_cycles, vector_loop_cycles};

use crate::plan::OperandId;

/// Whether each of a kernel's operands lies in VMEM.
pub type Residency = PrimaryMap<OperandId, bool>;
