//! Joules, against sums worked out from the published prices.

use tpuc_isa::descriptor::Space::{Hbm, Vmem};

use crate::support::*;

fn assert_picojoules(joules: f64, expected: f64) {
    assert!((joules * 1e12 / expected - 1.0).abs() < 1e-9, "{} pJ, not {expected}", joules * 1e12);
}

#[test]
fn each_unit_pays_for_what_it_did() {
    let tile = "{ vweights.bf16.mxu0 v0 ;; delay 3 }\n".repeat(8);
    let text = format!(
        ".hbm 4096\n{}{tile}{{ vmatmul.switch.bf16.mxu0 v0 ;; v1 = vmul.f32 v0, v0 ;; v2 = vadd.f32 v0, v0 ;; v3 = vld [s0] }}",
        copy((Hbm, 0), (Vmem, 0), 1024)
    );
    let energy = run(&text).unwrap().total.joules_by_unit;
    assert_picojoules(energy.mxu, 16.0 * 128.0 * 128.0 * (0.21 + 0.38));
    assert_picojoules(energy.vector, 1024.0 * (1.31 + 0.38));
    assert_picojoules(energy.hbm, 512.0 * 250.0);
    // The DMA's write and the load, of 512 double words each.
    assert_picojoules(energy.vmem, 2.0 * 512.0 * 14.0);
    assert_eq!((energy.xlu, energy.eup, energy.cmem), (0.0, 0.0, 0.0));
}

#[test]
fn an_idle_chip_draws_its_idle_power() {
    let report = run(".target v4\n{ delay 1000000 }").unwrap();
    assert!((report.chip_watts - 90.0).abs() < 1e-3 && (report.total.watts - 45.0).abs() < 1e-3);
    assert_picojoules(report.total.joules_by_unit.idle, 45e12 * report.seconds);
}

#[test]
fn only_a_chip_whose_watts_are_published_gives_no_estimate() {
    let is_estimate = |target: &str| run(&format!(".target {target}\n{{ nop }}")).unwrap().energy_is_estimate;
    let targets = ["v3", "v4", "v4\n.set name mine", "v2", "v5e", "v7", "v4\n.set mxus 8"];
    assert_eq!(targets.map(is_estimate), [false, false, false, true, true, true, true]);
}
