//! What a run on a slice reports beyond one device.

use serde::Serialize;

use super::SourceReport;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SliceReport {
    /// The chips along x, y and z, and whether each of those axes wraps round.
    pub shape: [u32; 3],
    pub wraps: [bool; 3],
    pub twisted: bool,
    pub slices: u32,
    pub devices: u32,
    pub cores: u32,
    /// Fewer than `cores` where a timing-only run has let one stand for many that do alike.
    pub simulated_cores: u32,
    /// In such a run, a bound on the cycles of the transfers in which the cores differ, but were timed as if alike.
    pub stray_cycles: u64,
    /// The device that ends last, which the rest of the report is about.
    pub last_device: u32,
    /// When each device ends.
    pub device_cycles: Vec<u64>,
    /// The links that leave the simulated chips, and that have carried anything.
    pub links: Vec<LinkReport>,
    /// Those that the last device ran, in program order.
    pub collectives: Vec<CollectiveReport>,
}

/// All the runs of one collective.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CollectiveReport {
    pub source: SourceReport,
    /// Those of its own steps, which are *exposed*, and those in which its transfers were under way during other steps.
    pub cycles: u64,
    pub exposed_cycles: u64,
    /// To other devices.
    pub sent_bytes: u64,
    /// The share of its cycles in which it filled the link that it used most.
    pub link_use: f64,
}

/// One direction of one link.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LinkReport {
    /// The x, y and z of the chip that it leaves, and the number of that chip's slice.
    pub chip: [u32; 4],
    /// `+x`, `-x` and so on. A chip's way to other slices is `dcn out`, and its way from them `dcn in`.
    pub direction: &'static str,
    pub bytes: u64,
    /// The share of the run's cycles in which it carried them.
    #[serde(rename = "use")]
    pub link_use: f64,
}
