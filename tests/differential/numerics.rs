//! Programs of a single step on realistic or extreme numbers, so that even a short run meets each kind many times.

use proptest::sample::select;
use proptest::strategy::{BoxedStrategy, Strategy, ValueTree};

use crate::case::Case;
use crate::generated::{check, on_any_target, programs_wanted, runner};
use crate::generator::{Builder, programs_of};

/// One program of a large step is run for every so many that are wanted.
pub const LARGE_SHARE: u64 = 10;

/// Runs one such program for every `share` that are wanted.
fn assert_sound(step: fn(&mut Builder), share: u64) {
    assert_all_sound(on_any_target(programs_of(step)), share);
}

fn assert_all_sound(programs: impl Strategy<Value = String>, share: u64) {
    let count = programs_wanted().div_ceil(share);
    let failure = |number| {
        let text = programs.new_tree(&mut runner(number)).unwrap().current();
        let reason = Case::parse(&text, "generated").and_then(|case| check(&case)).err()?;
        Some(format!("{reason}\n{text}"))
    };
    let failures: Vec<String> = (0..count).filter_map(failure).collect();
    assert!(failures.is_empty(), "{} of {count} programs failed. The first: {}", failures.len(), failures[0]);
}

#[test]
fn softmaxes_of_large_logits_agree_and_sum_to_one() {
    assert_sound(Builder::masked_softmax, 4);
}

#[test]
fn attention_agrees_under_any_masks() {
    assert_sound(Builder::attention, 5);
}

/// Where a DMA is this quick, even short sequences each skip their own padding. VMEM is too small for all their scores.
fn with_quick_dmas(step: fn(&mut Builder)) -> impl Strategy<Value = String> {
    const FIGURES: &str = "// target: dma_latency_ns = 5\n// target: vmem_mib = 16\n";
    let targets = select(&["v3", "v5e", "v6e"][..]);
    (programs_of(step), targets).prop_map(|(program, base)| format!("// target: base = \"{base}\"\n{FIGURES}{program}"))
}

/// Steps that are so large that they are rare among the others. Each gives programs on the targets that suit it.
pub const LARGE_STEPS: [fn() -> BoxedStrategy<String>; 5] =
    [long_causal_attention, long_padded_attention, attention_gradients, layers, periodic_stencils];

fn long_causal_attention() -> BoxedStrategy<String> {
    on_any_target(programs_of(Builder::long_causal_attention)).boxed()
}

fn long_padded_attention() -> BoxedStrategy<String> {
    with_quick_dmas(Builder::long_padded_attention).boxed()
}

fn attention_gradients() -> BoxedStrategy<String> {
    with_quick_dmas(Builder::attention_gradient).boxed()
}

fn layers() -> BoxedStrategy<String> {
    on_any_target(programs_of(Builder::layers)).boxed()
}

fn periodic_stencils() -> BoxedStrategy<String> {
    on_any_target(programs_of(Builder::periodic_stencil)).boxed()
}

#[test]
fn rows_that_are_hidden_whole_agree_where_blocks_are_skipped() {
    assert_all_sound(long_causal_attention(), LARGE_SHARE);
}

#[test]
fn attention_agrees_where_padding_is_skipped() {
    assert_all_sound(long_padded_attention(), LARGE_SHARE);
}

#[test]
fn gradients_agree_under_any_masks() {
    assert_all_sound(attention_gradients(), LARGE_SHARE);
}

#[test]
fn vector_work_under_a_product_agrees() {
    assert_all_sound(layers(), LARGE_SHARE);
}

#[test]
fn rolls_agree() {
    assert_all_sound(periodic_stencils(), LARGE_SHARE);
}

#[test]
fn all_users_of_a_value_see_it_rounded() {
    assert_sound(Builder::shared_inexact_value, 5);
}

#[test]
fn extreme_scales_overflow_nothing() {
    assert_sound(Builder::extreme_scales, 5);
}

#[test]
fn the_pieces_of_vast_numbers_overflow_nothing() {
    assert_sound(Builder::product_of_vast_numbers, 10);
}

#[test]
fn windows_select_in_order() {
    assert_sound(Builder::select_and_scatter, 2);
}
