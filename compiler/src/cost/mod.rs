//! The cost model.

pub mod model;
pub mod node;
mod ops;

pub use ops::OpCounts;
