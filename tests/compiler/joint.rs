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

/// `h6` is a polynomial in `x`, whose leading coefficient is made of three channel-major arrays.
fn polynomial() -> Job {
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
    Job::of(&format!("{text}ROOT y = f32[1024,32] tanh(h6)\n}}"))
}

/// It is best to store the coefficient, channel-major, and transpose just that. With fusion first, storing it seems to
/// gain nothing. With layout first, each step of the polynomial seems to be a loop, and all are transposed to spare
/// those their padding.
#[test]
fn a_value_is_stored_for_the_sake_of_its_layout() {
    assert_joint_choice_wins(&polynomial());
}

#[test]
fn a_training_step_gains() {
    assert_joint_choice_wins(&Job::read("tests/compiler/models/cnn_train_step.hlo").on("v5e"));
}

#[test]
fn transformers_gain() {
    assert_joint_choice_wins(&Job::read("tests/compiler/models/vit.hlo").on("v5e"));
    assert_joint_choice_wins(&Job::read("tests/compiler/models/gpt2_forward.hlo"));
}
