use tpuc::Optimisation;

use crate::support::Job;

/// The model prices a kernel on its own, so it knows nothing of what an earlier one has fetched for it.
fn assert_within_a_tenth(target: &str) {
    for job in Job::all_in("examples/benchmark") {
        let job = job.on(target).without(Optimisation::Prefetch);
        let tiled = job.emit("tiled");
        let estimate = |line: &str| line.strip_suffix(" cycles by the cost model")?.rsplit(' ').next()?.parse().ok();
        let estimates: Vec<f64> = tiled.lines().filter_map(estimate).collect();
        let report = job.time();
        let kernels = report.steps.iter().filter_map(|step| step.kernel.as_ref());
        // A name is such as `matmul.3#1` or `sort.k3`.
        let index = |name: &String| name.split(['.', '#']).nth(1).unwrap().trim_start_matches('k').parse::<usize>();
        let expected: f64 = kernels.map(|name| estimates[index(name).unwrap()]).sum();
        let ratio = expected / report.total.cycles as f64;
        assert!((0.9..=1.1).contains(&ratio), "{} is estimated at {ratio:.2} of its cycles", job.name);
    }
}

#[test]
fn estimates_hold_on_v3() {
    assert_within_a_tenth("v3");
}

#[test]
fn estimates_hold_on_v5e() {
    assert_within_a_tenth("v5e");
}

#[test]
fn estimates_hold_on_v6e() {
    assert_within_a_tenth("v6e");
}
