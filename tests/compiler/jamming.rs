//! Vector and transposing loops run under a product's loop.

use tpuc::Optimisation::Jamming;

use crate::support::Job;

fn jammed_loops(job: &Job) -> usize {
    job.emit("vector").lines().filter(|line| line.trim_start().starts_with("loop") && line.contains(" | ")).count()
}

#[test]
fn the_mxus_stay_busy_through_a_transformer_block() {
    let job = Job::read("examples/transformer_block.hlo");
    assert!(jammed_loops(&job) > 0 && jammed_loops(&job.without(Jamming)) == 0);
    assert!(100 * job.check().total.cycles < 93 * job.without(Jamming).cycles());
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
fn loops_stay_apart_where_imem_has_no_room_for_them_together() {
    let job = Job::read("examples/transformer_block.hlo");
    let cramped = job.with_figure("imem_bundles", 4096.0);
    assert!(jammed_loops(&cramped) < jammed_loops(&job));
    cramped.check();
}
