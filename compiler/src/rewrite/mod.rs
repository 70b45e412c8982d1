//! Rewrites of the core graph: rounding, causal skipping and strides, then algebra and layout on an e-graph, then
//! fusion on another. `docs/numerics.md` lists how they may change a result.

mod algebra;
mod causal;
mod extract;
mod fusion;
mod lanes;
mod magnitudes;
mod masks;
mod rounding;
mod triangles;

pub use algebra::rewrite;
pub use causal::skip_hidden_blocks;
pub use fusion::fuse;
pub use lanes::keep_strides_off_lanes;
pub use rounding::round_shared_values;
