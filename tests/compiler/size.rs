//! The size of the code, and programs that outgrow IMEM or need a second attempt.

use crate::support::{Job, bundles, matmul};

#[test]
fn code_does_not_grow_with_the_matrices() {
    for target in ["v3", "v5e", "v6e"] {
        let [small, large] = [4096, 16384].map(|size| bundles(&matmul("bf16", [size; 3]).on(target).compile()));
        assert!(small > 0 && large <= 2 * small, "{target}: {small} bundles became {large}");
    }
}

#[test]
fn compiling_twice_gives_the_same_bytes() {
    for job in [matmul("bf16", [16384; 3]), Job::read("examples/transformer_block.hlo")] {
        assert!(job.compile().to_bytes() == job.compile().to_bytes());
    }
}

/// No two of its steps share a kernel, and there are enough of them for the driver to need pages too.
#[test]
fn a_program_longer_than_imem_runs() {
    let step = |at: usize| {
        let (rows, next) = (8 + at, at + 1);
        format!(
            "t{at} = f32[128,{rows}] transpose(x{at}), dimensions={{1,0}}
            p{at} = f32[128,{}] pad(t{at}, half), padding=0_0x0_1
            s{at} = f32[128,{}] sine(p{at})
            x{next} = f32[{},128] transpose(s{at}), dimensions={{1,0}}\n",
            rows + 1,
            rows + 1,
            rows + 1,
        )
    };
    let steps: String = (0..150).map(step).collect();
    let job = Job::of(&format!("ENTRY main {{ x0 = f32[8,128] parameter(0) half = f32[] constant(0.5)\n{steps} }}"));
    assert!(bundles(&job.compile()) > 3 * 8192);
    job.check();
}

#[test]
fn a_second_attempt_is_what_is_shown_and_says_why() {
    let job = Job::read("tests/generated/packed_product.hlo").on("v2");
    let cramped = job.with_figure("mxus", 8.0).with_figure("xlus", 3.0).with_figure("vmem_mib", 1.0);
    let remark = "compiled again, with one element to a word, because at first packed_product:16: dot.7 is too large";
    let nests = cramped.emit("fused");
    assert!(nests.starts_with(&format!("// {remark}")) && !nests.contains("temporary, packed"), "{nests}");
    assert!(cramped.compile().listing().contains(remark));
    assert!(!job.compile().listing().contains("compiled again"));
}
