//! Layout and fusion bear on each other: on these programs, choosing them together takes fewer cycles than choosing
//! either first.

use std::fmt::Write;

use tpuc::Optimisation::{FusionAwareLayout, LayoutAwareFusion};

use crate::support::Job;

fn assert_joint_choice_wins(job: &Job) {
    let together = job.cycles();
    let layout_first = job.without(FusionAwareLayout).cycles();
    let fusion_first = job.without(LayoutAwareFusion).cycles();
    assert!(
        together < layout_first && together < fusion_first,
        "{}: {together} together, {layout_first} with layout first, {fusion_first} with fusion first",
        job.name
    );
}

/// `h6` is a polynomial in `x`, whose leading coefficient is made of three channel-major arrays. `last` uses it.
fn polynomial(last: &str) -> Job {
    let mut text = "ENTRY main {\n".to_owned();
    for (number, name) in ["a", "b", "c"].into_iter().enumerate() {
        writeln!(text, "{name} = f32[32,1024] parameter({number})").unwrap();
        writeln!(text, "{name}t = f32[1024,32] transpose({name}), dimensions={{1,0}}").unwrap();
    }
    text += "x = f32[1024,32] parameter(3)\n ab = f32[1024,32] multiply(at, bt)\n h0 = f32[1024,32] add(ab, ct)\n";
    for step in 0..6 {
        writeln!(text, "m{step} = f32[1024,32] multiply(h{step}, x)").unwrap();
        writeln!(text, "h{} = f32[1024,32] add(m{step}, x)", step + 1).unwrap();
    }
    Job::of(&format!("{text}{last}\n}}"))
}

/// It is best to store the coefficient, channel-major, and transpose just that. With fusion first, storing it seems to
/// gain nothing. With layout first, each step of the polynomial seems to be a loop, and all are turned to spare those
/// their padding.
#[test]
fn a_value_is_stored_for_the_sake_of_its_layout() {
    assert_joint_choice_wins(&polynomial("ROOT y = f32[1024,32] tanh(h6)"));
}

#[test]
fn a_value_on_its_way_to_a_product_is_stored_for_its_layout() {
    assert_joint_choice_wins(&polynomial(
        "w = f32[32,128] parameter(4)
         ROOT y = f32[1024,128] dot(h6, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
    ));
}

#[test]
fn a_decoder_in_a_loop_gains() {
    assert_joint_choice_wins(&Job::read("tests/compiler/joint/greedy_decode.hlo").on("v6e"));
}

#[test]
fn a_transformer_block_gains() {
    assert_joint_choice_wins(&Job::read("tests/compiler/small/transformer_block.hlo").on("v6e"));
}
