//! Where values lie: what stays in VMEM, what is fetched early, and when HBM is used again.

use tpuc::Optimisation::{Merging, Prefetch, Residency};

use crate::support::{Job, launches, traffic};

/// So many layers, of which none can start before the one before it has ended.
fn layers(count: usize) -> Job {
    let layer = |at: usize| {
        let next = at + 1;
        format!(
            "w{at} = bf16[1024,1024] parameter({next})
            x{next} = bf16[1024,1024] dot(w{at}, x{at}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}\n"
        )
    };
    let text =
        format!("ENTRY main {{ x0 = bf16[1024,1024] parameter(0)\n{} }}", (0..count).map(layer).collect::<String>());
    Job::of(&text).on("v5e").without(Merging)
}

#[test]
fn values_that_fit_stay_in_vmem() {
    let job = layers(3);
    let report = job.time();
    assert_eq!((launches(&report), report.total.hbm_write_bytes), (3, 2 << 20));
    assert_eq!(job.without(Residency).time().total.hbm_write_bytes, 3 * (2 << 20));
}

#[test]
fn weights_are_fetched_under_the_kernel_before() {
    let job = layers(3);
    let (early, late) = (job.check(), job.without(Prefetch).time());
    assert!(early.total.wait_cycles.dma < late.total.wait_cycles.dma && early.total.cycles < late.total.cycles);
    assert!(traffic(&early) <= traffic(&late));
    assert_eq!(early.steps[2].profile.hbm_read_bytes, 0);
}

#[test]
fn hbm_is_used_again_once_a_value_is_dead() {
    let peak = |count: usize| layers(count).without(Residency).time().total.peak_hbm_bytes;
    assert_eq!(peak(12) - peak(4), 8 * (2 << 20), "only the weights add up");
}
