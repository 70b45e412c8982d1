//! Vector and transposing loops run under a product's loop.

use tpuc::Optimisation::Jamming;

use crate::support::Job;

fn jammed_loops(job: &Job) -> usize {
    job.emit("vector").lines().filter(|line| line.trim_start().starts_with("loop") && line.contains(" | ")).count()
}

#[test]
fn a_transformer_block_is_quicker_for_it_and_gives_the_same_results() {
    let job = Job::read("examples/transformer_block.hlo");
    assert!(jammed_loops(&job) > 0 && jammed_loops(&job.without(Jamming)) == 0);
    assert!(job.check().total.cycles < job.without(Jamming).cycles());
}

#[test]
fn the_mxus_stay_busy_through_a_softmax() {
    let job = Job::read("examples/benchmark/attention_2k.hlo");
    assert!(job.time().total.mxu_use > 0.92);
    assert!(job.without(Jamming).time().total.mxu_use < 0.85);
}

#[test]
fn no_benchmark_is_slower_for_it() {
    for target in ["v3", "v6e"] {
        for job in Job::all_in("examples/benchmark").iter().map(|job| job.on(target)) {
            assert!(100 * job.cycles() <= 101 * job.without(Jamming).cycles(), "{} on {target}", job.name);
        }
    }
}

#[test]
fn jammed_loops_fit_the_smallest_imem() {
    let job = Job::read("examples/transformer_block.hlo").with_figure("imem_bundles", 4096.0);
    assert!(jammed_loops(&job) > 0);
    job.check();
}
