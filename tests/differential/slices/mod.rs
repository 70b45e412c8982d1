//! Generated programs on slices: collectives over any groups, and launches that a chip's two cores share.

mod collectives;
mod groups;

use proptest::prelude::*;
use proptest::sample::select;

use crate::generated::agree_on;
use crate::generator;

/// Lines of a target file, a slice, and its devices along each axis: a chip's, x, y, z, and the slices.
type Setting = (&'static str, &'static str, [usize; 5]);

const SETTINGS: &[Setting] = &[
    ("base = \"v3\"", "1x1", [2, 1, 1, 1, 1]),
    ("base = \"v3\"", "2x2", [2, 2, 2, 1, 1]),
    ("base = \"v2\"\nwrap_chips = 4", "4x2", [2, 4, 2, 1, 1]),
    ("base = \"v5e\"", "2x2", [1, 2, 2, 1, 1]),
    ("base = \"v5e\"", "2x4 broken=0,1:y", [1, 2, 4, 1, 1]),
    ("base = \"v5e\"", "2x2 slices=3", [1, 2, 2, 1, 3]),
    ("base = \"v6e\"\nwrap_chips = 4", "4x4", [1, 4, 4, 1, 1]),
    ("base = \"v6e\"\nwrap_chips = 3", "3x3", [1, 3, 3, 1, 1]),
    ("base = \"v6e\"\nwrap_chips = 6", "6x2", [1, 6, 2, 1, 1]),
    ("base = \"v4\"", "2x2x1", [1, 2, 2, 1, 1]),
    ("base = \"v4\"\ndma_latency_ns = 0", "2x1x1 slices=2", [1, 2, 1, 1, 2]),
    ("base = \"v5p\"", "2x2x2", [1, 2, 2, 2, 1]),
    ("base = \"v7\"", "2x2x2", [2, 2, 2, 2, 1]),
];

/// Slow links make even small arrays go from neighbour to neighbour, and the others leave little room.
const CHANGES: &[&str] =
    &["ici_gb_per_s = 1", "ici_hop_ns = 1", "vmem_mib = 1", "dmas_in_flight = 32", "imem_bundles = 4096"];

fn comments(target: &str, slice: &str) -> String {
    let lines = target.lines().map(|line| format!("// target: {line}\n"));
    format!("{}// slice: {slice}\n", lines.collect::<String>())
}

pub fn cases() -> impl Strategy<Value = String> {
    let choices = (select(SETTINGS), prop::sample::subsequence(CHANGES, 0..=3), any::<u64>(), 1..7usize);
    choices.prop_map(|((base, slice, sides), changes, seed, length)| {
        comments(&[&[base], &changes[..]].concat().join("\n"), slice) + &collectives::program(sides, seed, length)
    })
}

#[test]
fn the_machine_agrees_on_generated_collectives() {
    agree_on(&cases(), "collectives");
}

/// With no latency to lose, nearly every launch that has an axis to cut is shared.
#[test]
fn two_cores_agree_on_generated_programs() {
    let cases = (generator::programs(), select(&["v4", "v5p"][..]), select(&[0, 0, 20][..]));
    let on_one_chip = |(program, base, latency): (String, &str, u32)| {
        comments(&format!("base = \"{base}\"\ndma_latency_ns = {latency}"), "1x1x1") + &program
    };
    agree_on(&cases.prop_map(on_one_chip), "two_cores");
}
