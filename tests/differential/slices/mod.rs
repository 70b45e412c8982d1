//! Generated programs on slices: collectives over any groups, and launches that a chip's two cores share.

mod collectives;
mod groups;
mod layers;
mod writer;

use proptest::prelude::*;
use proptest::sample::select;

use crate::generated::{agree_on, agree_on_some, programs_wanted};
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

/// Those that wrap along three axes are large, and so are drawn seldom.
const CUBES: &[Setting] =
    &[("base = \"v4\"", "4x4x4", [1, 4, 4, 4, 1]), ("base = \"v5p\"", "4x4x8 twisted", [1, 4, 4, 8, 1])];

/// Slow links make even small arrays go from neighbour to neighbour, and the others leave little room.
const CHANGES: &[&str] =
    &["ici_gb_per_s = 1", "ici_hop_ns = 1", "vmem_mib = 1", "dmas_in_flight = 32", "imem_bundles = 4096"];

fn comments(target: &str, slice: &str) -> String {
    let lines = target.lines().map(|line| format!("// target: {line}\n"));
    format!("{}// slice: {slice}\n", lines.collect::<String>())
}

pub fn cases() -> impl Strategy<Value = String> {
    let settings = prop_oneof![30 => select(SETTINGS), 1 => select(CUBES)];
    let choices = (settings, prop::sample::subsequence(CHANGES, 0..=3), any::<u64>(), 1..7usize);
    choices.prop_map(|((base, slice, sides), changes, seed, length)| {
        comments(&[&[base], &changes[..]].concat().join("\n"), slice) + &collectives::program(sides, seed, length)
    })
}

#[test]
fn the_machine_agrees_on_generated_collectives() {
    agree_on(&cases(), "collectives");
}

/// With little latency and little VMEM, even small kernels have many steps, and pause between them.
fn layer_cases() -> impl Strategy<Value = String> {
    let small = SETTINGS.iter().copied().filter(|setting| setting.2.iter().product::<usize>() <= 8);
    let figures =
        (select(&[2, 10, 50][..]), select(&[1, 1, 2, 16][..]), select(&[1, 10, 50][..]), select(&[32, 256][..]));
    let choices = (select(small.collect::<Vec<_>>()), figures, any::<u64>(), 1..4usize);
    choices.prop_map(|((base, slice, sides), (rate, vmem, latency, dmas), seed, length)| {
        let changes = format!(
            "ici_gb_per_s = {rate}\nvmem_mib = {vmem}\ndma_latency_ns = {latency}\nici_hop_ns = {latency}\ndmas_in_flight = {dmas}"
        );
        let kept = base.lines().filter(|line| !line.starts_with("dma_latency_ns"));
        comments(&kept.chain([&*changes]).collect::<Vec<_>>().join("\n"), slice) + &layers::program(sides, seed, length)
    })
}

#[test]
fn the_machine_agrees_on_generated_layers() {
    agree_on_some(&layer_cases(), "layers", programs_wanted().div_ceil(5));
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
