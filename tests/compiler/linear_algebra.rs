//! The cycles and the counted work of Fourier transforms, factors and triangular systems.

use crate::support::Job;

fn on_v5e(ty: &str, operation: &str) -> Job {
    Job::of(&format!("ENTRY e {{\nx = {ty}[1024,1024] parameter(0)\nROOT y = {ty}[1024,1024] {operation}\n}}"))
        .on("v5e")
}

#[test]
fn a_large_transform_runs_on_the_mxus() {
    let report = on_v5e("c64", "fft(x), fft_type=FFT, fft_length={1024,1024}").check();
    assert_eq!(report.total.useful_flops, 5 * 1024 * 1024 * 20);
    assert!(report.total.cycles < 300_000 && report.total.mxu_use > 0.3, "{}", tpuc::summary(&report));
}

#[test]
fn factors_and_systems_take_a_few_hundred_cycles_for_each_column() {
    for (operation, flops) in
        [("cholesky(x), lower=true", (1 << 30) / 3), ("triangular-solve(x, x), left_side=true, lower=true", 1 << 30)]
    {
        let report = on_v5e("f32", operation).time();
        assert_eq!(report.total.useful_flops, flops, "{operation}");
        assert!(report.total.cycles < 550_000, "{operation}: {}", report.total.cycles);
    }
}
