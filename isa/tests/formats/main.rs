//! Bundles, listings, binaries and target files: round trips, stored formats and refusals.

mod assembly;
mod binary;
mod format2;
mod round_trip;
mod targets;

const LISTING: &str = include_str!("../fixtures/format1.tpus");
const BINARY: &[u8] = include_bytes!("../fixtures/format1.tpu");
const TARGET: &str = include_str!("../fixtures/format1.toml");
