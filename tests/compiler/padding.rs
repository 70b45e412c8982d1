//! Attention over 2 sequences of 2048 positions with 2 heads, whose lengths only a run can tell.

use tpuc::Optimisation::CausalSkipping;
use tpuc::{Report, Tensor};

use crate::support::Job;

/// On this chip, it pays for each sequence to skip its own padding.
fn on_quick_dmas(name: &str) -> Job {
    Job::read(format!("tests/compiler/programs/{name}.hlo")).on("v5e").with_figure("dma_latency_ns", 100.0)
}

fn with_lengths(job: &Job, lengths: [i32; 2]) -> Report {
    job.check_with(|inputs| inputs[3] = Tensor::from_values(inputs[3].shape(), &lengths.map(f64::from)).unwrap())
}

#[test]
fn each_sequence_skips_its_own_padding() {
    for name in ["padded_attention", "padded_gradient"] {
        let job = on_quick_dmas(name);
        let [full, mixed, short] = [[2048, 1537], [2048, 300], [512, 1]].map(|it| with_lengths(&job, it).total);
        let shares = [mixed.mxu_flops, short.mxu_flops].map(|flops| (8 * flops + full.mxu_flops / 2) / full.mxu_flops);
        assert_eq!(shares, [5, 2], "{name}, in eighths");
        assert!(3 * mixed.cycles < 2 * full.cycles + full.cycles / 4 && 2 * short.cycles < full.cycles, "{name}");
    }
}

#[test]
fn where_a_loop_would_not_pay_the_longest_sequence_counts() {
    let job = Job::read("tests/compiler/programs/padded_attention.hlo").on("v5e");
    let [full, mixed, half] = [[2048; 2], [7, 2000], [1024, 513]].map(|it| with_lengths(&job, it).total.mxu_flops);
    assert_eq!([mixed, 2 * half], [full; 2]);
}

#[test]
fn a_sequence_with_no_keys_attends_to_all_alike() {
    for name in ["padded_attention", "padded_gradient", "causal_padded_gradient"] {
        let job = on_quick_dmas(name);
        let (empty, full) = (with_lengths(&job, [0, 700]), with_lengths(&job, [2048, 700]));
        assert_eq!(empty.total.mxu_flops, full.total.mxu_flops, "{name}");
    }
}

#[test]
fn timing_without_the_lengths_skips_nothing_and_says_so() {
    let job = on_quick_dmas("padded_attention");
    let (unknown, full) = (job.time(), with_lengths(&job, [2048; 2]));
    assert_eq!(unknown.total, full.total);
    assert!(!unknown.made_up_indices.is_empty());
}

#[test]
fn the_roofline_leaves_out_the_keys_that_are_skipped() {
    let job = on_quick_dmas("padded_attention").with_figure("hbm_gb_per_s", 5.0);
    let [full, short] = [[2048; 2], [100; 2]].map(|lengths| with_lengths(&job, lengths));
    assert_eq!(full.total.useful_flops, job.without(CausalSkipping).time().total.useful_flops);
    assert_eq!(full.least_hbm_bytes, job.without(CausalSkipping).time().least_hbm_bytes);
    assert_eq!(4 * short.total.useful_flops, full.total.useful_flops);
    assert!(short.roofline_share <= 1.0);
}
