//! Holds the cost model to the simulator, for whole programs and for single kernels. With `--nocapture`, the tests print
//! the table that the docs give. The model prices a kernel's loops one after another, so they are not jammed here;
//! `jamming.rs` checks that jamming only gains.
//!
//! A step of a report is charged for every wait that falls within it, even for a neighbour's DMA. So a very short
//! kernel can be many times off while its program is not, and the bounds on kernels are on their distribution.

use std::ops::RangeInclusive;

use tpuc::Optimisation::Jamming;

use crate::support::Job;

/// The estimated and the simulated cycles of some launches, over all their runs.
#[derive(Clone, Copy)]
struct Cycles {
    estimated: f64,
    simulated: f64,
}

impl Cycles {
    fn ratio(self) -> f64 {
        self.estimated / self.simulated
    }
}

/// What the ratios of estimated to simulated cycles must keep to.
struct Bounds {
    programs: RangeInclusive<f64>,
    /// For the middle half of the launches, and for the middle four fifths.
    quartiles: RangeInclusive<f64>,
    deciles: RangeInclusive<f64>,
    /// The least share of all cycles that is spent in launches whose ratio is from 0.8 to 1.25.
    share_near: f64,
}

const BENCHMARK: Bounds = Bounds { programs: 0.9..=1.1, quartiles: 0.9..=1.1, deciles: 0.8..=1.2, share_near: 0.95 };

/// Of each launch that runs, and of the whole program.
fn measure(job: &Job) -> (Vec<Cycles>, Cycles) {
    let estimate = |line: &str| line.strip_suffix(" cycles by the cost model")?.rsplit(' ').next()?.parse().ok();
    let estimates: Vec<f64> = job.emit("tiled").lines().filter_map(estimate).collect();
    let report = job.time();
    let mut launches = Vec::new();
    for step in report.steps.iter().filter(|step| step.runs > 0) {
        let Some(name) = &step.kernel else { continue };
        // A name is such as `matmul.3#1` or `sort.k3`.
        let kernel: usize = name.split(['.', '#']).nth(1).unwrap().trim_start_matches('k').parse().unwrap();
        launches
            .push(Cycles { estimated: estimates[kernel] * step.runs as f64, simulated: step.profile.cycles as f64 });
    }
    let estimated = launches.iter().map(|launch| launch.estimated).sum();
    (launches, Cycles { estimated, simulated: report.total.cycles as f64 })
}

fn assert_within(folder: &str, target: &str, bounds: Bounds) {
    let (mut launches, mut programs) = (Vec::new(), Vec::new());
    for job in Job::all_in(folder) {
        let (own, whole) = measure(&job.on(target).without(Jamming));
        launches.extend(own);
        programs.push((whole.ratio(), job.name));
    }
    launches.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
    programs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let percentile = |percent: usize| launches[(launches.len() - 1) * percent / 100].ratio();
    let near = launches.iter().filter(|launch| (0.8..=1.25).contains(&launch.ratio()));
    let all_cycles: f64 = launches.iter().map(|launch| launch.simulated).sum();
    let share_near = near.map(|launch| launch.simulated).sum::<f64>() / all_cycles;

    let percentiles = [0, 10, 25, 50, 75, 90, 100].map(percentile);
    println!("{folder} on {target}: programs {programs:.2?}");
    println!("  {} launches: percentiles {percentiles:.2?}; {share_near:.3} of the cycles are near", launches.len());
    for (ratio, name) in &programs {
        assert!(bounds.programs.contains(ratio), "{name} is estimated at {ratio:.2} of its cycles");
    }
    for (percents, range) in [([25, 75], bounds.quartiles), ([10, 90], bounds.deciles)] {
        assert!(percents.iter().all(|&percent| range.contains(&percentile(percent))), "percentiles {percentiles:.2?}");
    }
    assert!(share_near >= bounds.share_near, "only {share_near:.2} of the cycles are in kernels that are priced well");
}

#[test]
fn estimates_hold_on_v3() {
    assert_within("examples/benchmark", "v3", BENCHMARK);
}

#[test]
fn estimates_hold_on_v5e() {
    assert_within("examples/benchmark", "v5e", BENCHMARK);
}

#[test]
fn estimates_hold_on_v6e() {
    assert_within("examples/benchmark", "v6e", BENCHMARK);
}

/// Their kernels are a few DMA latencies long, so much depends on neighbours, which the model does not see.
#[test]
fn estimates_hold_for_small_models() {
    let bounds = Bounds { programs: 0.8..=1.3, quartiles: 0.85..=1.4, deciles: 0.6..=2.1, share_near: 0.68 };
    assert_within("tests/compiler/models", "v3", bounds);
}
