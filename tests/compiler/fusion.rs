//! What shares a kernel, and the traffic and cycles that this saves.

use tpuc::Optimisation::{Fusion, Jamming, Layout, Merging, Overlap, Pipelining};

use crate::support::{Job, launches, traffic};

fn benchmark(name: &str) -> Job {
    Job::read(format!("examples/benchmark/{name}.hlo"))
}

#[test]
fn a_layer_a_softmax_and_a_normalisation_are_one_kernel_that_writes_only_its_result() {
    for name in ["dense_relu", "softmax_rows", "layer_norm", "rms_norm"] {
        let job = Job::read(format!("tests/compiler/small/{name}.hlo"));
        let report = job.check();
        assert_eq!(launches(&report), 1, "{name}");
        assert_eq!(job.emit("tiled").matches(" to operand").count(), 1, "{name}");
    }
}

#[test]
fn large_normalisations_and_updates_pass_over_hbm_once() {
    for name in ["softmax", "layernorm", "adam_update"] {
        let report = benchmark(name).time();
        assert!(launches(&report) == 1 && traffic(&report) < 1.01, "{name}");
    }
}

#[test]
fn each_optimisation_lowers_the_cycles_of_some_program() {
    // Merging would make up for the lack of fusion, and overlap and jamming for one another.
    let cases = [
        (Fusion, benchmark("elementwise_chain").without(Merging)),
        (Merging, benchmark("softmax")),
        (Overlap, benchmark("attention_2k").without(Jamming)),
        (Jamming, benchmark("attention_2k").without(Overlap)),
        (Pipelining, benchmark("conv3x3")),
    ];
    for (optimisation, job) in cases {
        assert!(10 * job.cycles() < 9 * job.without(optimisation).cycles(), "{optimisation:?} on {}", job.name);
    }
}

#[test]
fn layout_folds_a_transpose_into_the_product() {
    let job = Job::of(
        "ENTRY main {
            x = bf16[1024,256] parameter(0)
            w = bf16[256,1024] parameter(1)
            y = f32[1024,1024] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
            ROOT t = f32[1024,1024] transpose(y), dimensions={1,0}
        }",
    );
    assert!(job.check().total.cycles < job.without(Layout).cycles());
}

#[test]
fn sibling_dots_read_their_common_operand_once() {
    let report = Job::of(
        "ENTRY main {
            x = bf16[4096,512] parameter(0)
            q = bf16[512,128] parameter(1)
            k = bf16[512,128] parameter(2)
            xq = bf16[4096,128] dot(x, q), lhs_contracting_dims={1}, rhs_contracting_dims={0}
            xk = bf16[4096,128] dot(x, k), lhs_contracting_dims={1}, rhs_contracting_dims={0}
            ROOT both = (bf16[4096,128], bf16[4096,128]) tuple(xq, xk)
        }",
    )
    .check();
    assert!(launches(&report) == 1 && traffic(&report) < 1.01);
}

#[test]
fn a_convolution_makes_no_copy_of_its_image() {
    assert!(traffic(&benchmark("conv3x3").time()) < 1.2);
}

#[test]
fn a_deep_mxu_takes_two_taps_of_a_convolution_at_once() {
    let report = benchmark("conv3x3").on("v6e").check();
    // With one tap at a time, half of the depth and half of the columns would be padding.
    assert!(report.total.padding_waste < 0.75);
}
