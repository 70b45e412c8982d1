//! Bufferization: turns the core graph into loop nests over buffers, in the order in which they run.

mod agenda;
mod build;
mod clusters;
mod layout;
mod scopes;
mod sequence;
mod storage;
mod tasks;

pub use clusters::{Clusters, Demand};
pub use scopes::Scopes;
pub use sequence::sequence;
