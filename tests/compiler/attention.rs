//! Causal attention: blocks that the mask hides are skipped, and the scores stay out of HBM.

use tpuc::Optimisation::CausalSkipping;

use crate::support::Job;

/// Causal attention over 2 sequences of 2048 positions with 4 heads, as different libraries and people write it.
fn spellings() -> Vec<Job> {
    Job::all_in("tests/compiler/attention")
}

/// The bytes of the visible scores in bf16.
fn score_bytes(positions: u64) -> u64 {
    2 * 4 * positions * positions
}

#[test]
fn hidden_blocks_are_skipped_and_scores_stay_out_of_hbm() {
    for job in spellings() {
        let (banded, whole) = (job.time().total, job.without(CausalSkipping).time().total);
        assert!(10 * banded.mxu_flops < 6 * whole.mxu_flops && banded.cycles < whole.cycles, "{}", job.name);
        assert!(2 * banded.hbm_write_bytes.max(whole.hbm_write_bytes) < score_bytes(2048), "{}", job.name);
    }
}

#[test]
fn bands_give_the_same_results() {
    for job in spellings() {
        let job = job.replacing("2048", "600");
        assert!(job.check().total.mxu_flops < job.without(CausalSkipping).time().total.mxu_flops, "{}", job.name);
    }
}

#[test]
fn a_mask_that_hides_a_whole_row_is_not_skipped() {
    // The first row then spreads its weight over every position.
    let job = Job::read("tests/compiler/attention/added_mask.hlo").replacing("direction=GE", "direction=GT");
    assert_eq!(job.cycles(), job.without(CausalSkipping).cycles());
}

#[test]
fn rows_that_outgrow_vmem_are_scored_twice_rather_than_stored() {
    let job = Job::read("tests/compiler/attention/jax_nn.hlo");
    assert!(10 * job.replacing("2048", "32768").time().total.hbm_write_bytes < score_bytes(32768));
    let cramped = job.replacing("2048", "1024").with_figure("vmem_mib", 2.0).with_figure("hbm_gb_per_s", 100.0);
    let total = cramped.without(CausalSkipping).check().total;
    assert!(2 * total.mxu_flops >= 3 * total.useful_flops);
    assert!(total.hbm_write_bytes < score_bytes(1024));
}
