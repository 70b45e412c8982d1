//! Writes random HLO programs that are valid by construction, and on whose results correct implementations agree.
//!
//! A compiler may reorder sums and keep bf16 values in f32, and one comparison or floor would blow such a difference
//! up to any size. So the generator tracks how far implementations agree on each value. Float sums and products take
//! whole numbers, small enough to be exact in any order and at any width. An inexact result may be moved about and
//! returned, with its tolerance, but nothing is computed from it.
//!
//! Small whole numbers never round or overflow, so they cannot show a fault in either. The steps in `attention.rs` and
//! `numerics.rs` are whole chains on realistic and extreme numbers, each built so that its result is beyond dispute.
//!
//! A program is made from lists of random bytes, one list per step. Shrinking drops steps and lowers bytes, and a
//! lower byte always asks for something simpler.

mod attention;
mod builder;
mod contraction;
mod control;
mod dense;
mod elementwise;
mod indexing;
mod lanes;
mod layers;
mod loops;
mod motifs;
mod movement;
mod networks;
mod numerics;
mod operands;
mod quantized;
mod ragged;
mod reduction;

use proptest::collection::vec;
use proptest::prelude::*;

pub use attention::GRADIENT_SCALE;
pub use builder::Builder;

/// The random bytes from which one step makes its choices.
type Choices = [u8; 61];

/// Each adds a few instructions. The common ones appear more than once.
const STEPS: &[fn(&mut Builder)] = &[
    Builder::binary,
    Builder::binary,
    Builder::binary,
    Builder::binary,
    Builder::binary,
    Builder::unary,
    Builder::unary,
    Builder::unary,
    Builder::convert,
    Builder::compare_and_select,
    Builder::compare_and_select,
    Builder::clamp,
    Builder::fma,
    Builder::bitcast_convert,
    Builder::reduce_precision,
    Builder::rng_bit_generator,
    Builder::identity,
    Builder::broadcast,
    Builder::broadcast,
    Builder::reshape,
    Builder::reshape,
    Builder::bitcast,
    Builder::transpose,
    Builder::transpose,
    Builder::reverse,
    Builder::slice,
    Builder::concatenate,
    Builder::pad,
    Builder::dynamic_slice,
    Builder::dynamic_update_slice,
    Builder::gather,
    Builder::scatter,
    Builder::dot,
    Builder::dot,
    Builder::dot,
    Builder::ragged_dot,
    Builder::convolution,
    Builder::image_convolution,
    Builder::reduce,
    Builder::reduce,
    Builder::reduce,
    Builder::argmax,
    Builder::reduce_window,
    Builder::select_and_scatter,
    Builder::sort,
    Builder::top_k,
    Builder::batch_norm,
    Builder::normalize,
    Builder::attention,
    Builder::masked_softmax,
    Builder::shared_inexact_value,
    Builder::extreme_scales,
    Builder::product_of_vast_numbers,
    Builder::motif,
    Builder::motif,
    Builder::motif,
    Builder::awkward_lanes,
    Builder::dense_array,
    Builder::dense_array,
    Builder::through_fp8,
    Builder::quantized_product,
    Builder::quantized_product,
    Builder::map,
    Builder::call,
    Builder::conditional,
    Builder::while_loop,
    Builder::while_loop,
    Builder::scan,
    Builder::loop_over_stacks,
    Builder::loop_over_components,
    Builder::stencil,
    Builder::large_step,
];

/// These take far longer to check, so together they come as often as one of the others.
const LARGE_STEPS: &[fn(&mut Builder)] = &[
    Builder::long_scatter,
    Builder::long_scatter,
    Builder::long_scatter,
    Builder::long_rows,
    Builder::long_rows,
    Builder::long_rows,
    Builder::large_product,
    Builder::large_product,
    Builder::layers,
    Builder::periodic_stencil,
    Builder::long_causal_attention,
    Builder::long_padded_attention,
    Builder::attention_gradient,
];

/// The text of a case.
pub fn programs() -> impl Strategy<Value = String> {
    // The largest arrays overflow a VMEM of 1 MiB.
    let elements = prop_oneof![10 => Just(64), 23 => Just(3_000), 6 => Just(40_000), 1 => Just(400_000)];
    let steps = |count| vec(any::<Choices>(), count);
    // Long programs give the merging of kernels, the reuse of memory and the overlays more to get wrong.
    (prop_oneof![9 => steps(1..9), 1 => steps(1..40)], elements).prop_map(|(steps, elements)| {
        let mut builder = Builder::new(elements);
        for choices in steps {
            builder.start_step(&choices);
            builder.step();
        }
        builder.finish()
    })
}

/// Programs of one step of this kind.
pub fn programs_of(step: fn(&mut Builder)) -> impl Strategy<Value = String> {
    any::<Choices>().prop_map(move |choices| {
        let mut builder = Builder::new(20_000);
        builder.start_step(&choices);
        step(&mut builder);
        builder.finish()
    })
}

impl Builder {
    fn step(&mut self) {
        self.one_of(STEPS)(self);
    }

    fn large_step(&mut self) {
        if self.depth == 0 { self.one_of(LARGE_STEPS)(self) } else { self.binary() }
    }
}
