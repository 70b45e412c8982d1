//! Hash tables for the compiler's own keys. Those need no defence against collisions, and the standard hasher's takes time.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

/// It keeps its entries in the order in which they came.
pub type FxIndexMap<K, V> = IndexMap<K, V, FxBuildHasher>;
