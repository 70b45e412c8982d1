//! What the chips' own figures change: slots, CMEM and power.

use tpuc::Profile;

use crate::support::{Job, matmul};

#[test]
fn vector_work_speeds_up_with_the_slots() {
    let step = |at: usize| format!("x{} = f32[512,1024] {}(x{at}, x0)\n", at + 1, ["multiply", "add"][at % 2]);
    let polynomial: String = (0..96).map(step).collect();
    let job = Job::of(&format!("ENTRY main {{ x0 = f32[512,1024] parameter(0)\n{polynomial} }}")).on("v6e");
    let [two, four, eight] =
        [2.0, 4.0, 8.0].map(|slots| job.with_figure("alu_slots", slots).check().total.cycles as f64);
    assert!(four < 0.6 * two && eight < four, "{two}, {four}, {eight}");
}

/// Each trip reads 24 MiB of weights, which is more than VMEM holds.
const RECURRENCE: &str = "test {
        state = (s32[], bf16[8,3584], bf16[3584,3584]) parameter(0)
        i = s32[] get-tuple-element(state), index=0
        trips = s32[] constant(8)
        ROOT more = pred[] compare(i, trips), direction=LT
    }
    body {
        state = (s32[], bf16[8,3584], bf16[3584,3584]) parameter(0)
        i = s32[] get-tuple-element(state), index=0
        x = bf16[8,3584] get-tuple-element(state), index=1
        w = bf16[3584,3584] get-tuple-element(state), index=2
        one = s32[] constant(1)
        next = s32[] add(i, one)
        y = bf16[8,3584] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        ROOT after = (s32[], bf16[8,3584], bf16[3584,3584]) tuple(next, y, w)
    }
    ENTRY main {
        x = bf16[8,3584] parameter(0)
        w = bf16[3584,3584] parameter(1)
        zero = s32[] constant(0)
        before = (s32[], bf16[8,3584], bf16[3584,3584]) tuple(zero, x, w)
        loop = (s32[], bf16[8,3584], bf16[3584,3584]) while(before), condition=test, body=body
        ROOT y = bf16[8,3584] get-tuple-element(loop), index=1
    }";

/// The transpose needs all of a temporary of 25 MiB.
const TEMPORARY: &str = "ENTRY main {
        x = bf16[2560,128] parameter(0)
        p = f32[2560,2560] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}
        s = f32[2560,2560] sine(p)
        r = f32[2560,2560] reverse(s), dimensions={0}
        t = f32[2560,2560] transpose(s), dimensions={1,0}
        ROOT y = f32[2560,2560] add(r, t)
    }";

#[test]
fn cmem_holds_the_weights_of_a_loop() {
    let job = Job::of(RECURRENCE).on("v4");
    let (with, without) = (job.check().total, job.with_figure("cmem_mib", 0.0).time().total);
    assert!(with.hbm_read_bytes < without.hbm_read_bytes / 7);
    assert!(with.cycles < without.cycles / 2, "{} against {}", with.cycles, without.cycles);
}

#[test]
fn cmem_holds_a_temporary_that_vmem_cannot() {
    let job = Job::of(TEMPORARY).on("v4");
    let (with, without) = (job.check().total, job.with_figure("cmem_mib", 0.0).time().total);
    let result = 4 * 2560 * 2560;
    assert_eq!((with.hbm_write_bytes, without.cmem_write_bytes), (result, 0));
    assert!(with.cmem_write_bytes > 0 && without.hbm_write_bytes > result);
}

/// Google has measured 170 W on average, and 192 at most.
#[test]
fn a_busy_v4_draws_about_what_was_published() {
    for side in [2048, 4096, 8192] {
        let watts = matmul("bf16", [side; 3]).on("v4").time().chip_watts;
        assert!((150.0..200.0).contains(&watts), "{side}: {watts} W");
    }
}

#[test]
fn the_kernels_joules_add_up_to_the_whole() {
    let report = Job::read("examples/transformer_block.hlo").on("v4").time();
    let sum: Profile = report.steps.iter().map(|step| &step.profile).sum();
    assert!((sum.joules / report.total.joules - 1.0).abs() < 1e-9);
    assert!((sum.watts * report.seconds / report.total.joules - 1.0).abs() < 1e-9);
}
