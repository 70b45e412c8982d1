use itertools::Itertools;
use tpuc_isa::Target;

use super::{double_buffering, overlap};
use crate::Options;
use crate::kernel::{Program, Statement};

/// Loads a vreg from `r0` into `r2`, and stores it from `r3` to `r1`. The semaphores are `r4` and `r5`.
const COPY: &str = "
    kernel0(r0: hbm 1024, r1: hbm 1024, r2: vmem 1024, r3: vmem 1024, r4: flags, r5: flags) {
        axes [8, 128]
        cycles 2000 idle 2000
        block0: f32[a1/128, a0] in r2
        block1: f32[a1/128, a0] in r3
        pass0: [a0, a1] lanes a1 rows a0 { block1 = copy(block0) }
        for step in 1 {
            start r0 -> r2, 1024, on r4  wait r4
            compute pass0
            start r3 -> r1, 1024, on r5  wait r5
        }
    }";

/// Four arrays, four staging buffers and four semaphores. `r12` counts trips, and `r13` says whether to go on.
const REFERENCES: &str = "
    r0: hbm 4096 at 0       r1: hbm 4096 at 4096    r2: hbm 4096 at 8192    r3: hbm 4096 at 12288
    r4: vmem 1024 at 0      r5: vmem 1024 at 1024   r6: vmem 1024 at 2048   r7: vmem 1024 at 3072
    r8: flags  r9: flags  r10: flags  r11: flags    r12: smem at 3000       r13: smem at 3001";

fn lines(statements: &[Statement]) -> Vec<String> {
    let text = statements.iter().join("\n");
    // A wait's remark is of no interest.
    text.lines().map(|line| line.split(" \"").next().unwrap().trim().to_owned()).collect()
}

fn overlapped(text: &str) -> Program {
    let mut program: Program = text.parse().unwrap();
    program.verify().unwrap();
    overlap(&mut program, &Target::builtin("v3").unwrap(), &Options::default()).unwrap();
    program.verify().unwrap();
    program
}

fn main_after(statements: &str) -> Vec<String> {
    lines(&overlapped(&format!("{COPY} main {{ {REFERENCES} {statements} }}")).main)
}

const STREAM: &str = "
    kernel0(r0: hbm 4096, r1: vmem 1024 x2, r2: flags 1 x2) {
        axes [32, 128] in blocks of [8, 128]
        cycles 400 idle 300
        block0: f32[a1/128, a0] in r1
        block1: f32[a1/128, a0]
        private [block1]
        pass0: [a0, a1] lanes a1 rows a0 { block1 = copy(block0) }
        for step in 4 {
            start r0[step * 1024] -> r1, 1024, on r2  wait r2
            compute pass0
        }
    }";

#[test]
fn a_step_loads_for_the_next_into_the_other_slot() {
    let mut program: Program = STREAM.parse().unwrap();
    let kernel = program.kernels.values_mut().next().unwrap();
    double_buffering::double_buffer(kernel);
    let expected = [
        "start r0 -> r1, 1024, on r2",
        "for step in 4 {",
        "if step < 3 {",
        "start r0[(step + 1) * 1024] -> r1[(step + 1) % 2 * 1024], 1024, on r2[(step + 1) % 2]",
        "}",
        "wait r2[step % 2]",
        "compute pass0",
        "}",
    ];
    assert_eq!(lines(&kernel.statements), expected);
    assert_eq!(kernel.views.values().flatten().next().unwrap().row.to_string(), "step % 2 * 8");
}

#[test]
fn a_load_starts_under_the_kernel_before_and_a_store_ends_under_the_one_after() {
    let expected = [
        "start r0 -> r4, 1024, on r8",
        "start r2 -> r6, 1024, on r10",
        "call kernel0(r0, r1, r4, r5, r8, r9)",
        "call kernel0(r2, r3, r6, r7, r10, r11)",
        "wait r9",
        "wait r11",
    ];
    assert_eq!(main_after("call kernel0(r0, r1, r4, r5, r8, r9)  call kernel0(r2, r3, r6, r7, r10, r11)"), expected);
}

#[test]
fn a_load_stays_behind_the_store_that_it_reads() {
    let main = main_after("call kernel0(r0, r1, r4, r5, r8, r9)  call kernel0(r1, r3, r6, r7, r10, r11)");
    assert_eq!(main[2..4], ["wait r9", "start r1 -> r6, 1024, on r10"]);
}

#[test]
fn a_load_into_a_buffer_that_is_in_use_passes_only_the_wait() {
    let main = main_after("call kernel0(r0, r1, r4, r5, r8, r9)  call kernel0(r2, r3, r4, r5, r10, r11)");
    assert_eq!(main[1..4], ["call kernel0(r0, r1, r4, r5, r8, r9)", "start r2 -> r4, 1024, on r10", "wait r9"]);
}

#[test]
fn a_loop_fetches_for_its_next_trip_unless_that_never_comes() {
    let main = main_after(
        "r12 = 0
        loop { r13 = r12 < 3 } while r13 {
            call kernel0(r0[r12 * 1024], r1, r4, r5, r8, r9)
            call kernel0(r2, r3, r6, r7, r10, r11)
            r12 = r12 + 1
        }",
    );
    let next = "start r0[(r12 + 1) * 1024] -> r4, 1024 * (r12 + 1 < 3), on r8";
    let position = |line: &str| main.iter().position(|other| other == line).unwrap_or_else(|| panic!("{main:#?}"));
    assert!(position("start r0[r12 * 1024] -> r4, 1024 * (r12 < 3), on r8") < position("loop {"));
    assert_eq!(position(next) + 1, position("call kernel0(r2, r3, r6, r7, r10, r11)"));
    // The last store of one trip ends under the first kernel of the next.
    assert!(position("call kernel0(r0[r12 * 1024], r1, r4, r5, r8, r9)") < position("wait r11"));
    assert!(position("wait r11") < position("call kernel0(r2, r3, r6, r7, r10, r11)"));
}

#[test]
fn a_loop_of_one_kernel_takes_turns_with_the_halves_of_a_buffer() {
    let references = REFERENCES.replace("r7: vmem 1024 at", "r7: vmem 1024 x2 at");
    let statements = "r12 = 0
        loop { r13 = r12 < 3 } while r13 { call kernel0(r0[r12 * 1024], r1, r7, r5, r8, r9)  r12 = r12 + 1 }";
    let main = lines(&overlapped(&format!("{COPY} main {{ {references} {statements} }}")).main);
    let expected = [
        "wait r14",
        "signal r8",
        "start r0[(r12 + 1) * 1024] -> r7[(1 - r15) * 1024], 1024 * (r12 + 1 < 3), on r14",
        "call kernel0(r0[r12 * 1024], r1, r7[r15 * 1024], r5, r8, r9)",
    ];
    assert!(main.windows(4).any(|lines| lines == expected), "{main:#?}");
}

#[test]
fn a_long_load_is_shared_out_among_the_steps_that_it_runs_under() {
    let program = overlapped(&format!(
        "{STREAM} main {{
            r0: hbm 4096 at 0  r1: vmem 1024 x2 at 0  r2: flags 1 x2
            r3: hbm 65536 at 4096  r4: vmem 65536 at 2048  r5: flags
            call kernel0(r0, r1, r2)
            start r3 -> r4, 65536, on r5  wait r5
        }}"
    ));
    assert_eq!(
        lines(&program.main)[1..3],
        ["start r3 -> r4, 16384, on r5", "call kernel0(r0, r1, r2, r3[16384], r4[16384], r6)"]
    );
    let host = lines(&program.kernels.values().exactly_one().ok().unwrap().statements);
    assert!(host.iter().any(|line| line.starts_with("start r3[min(step * 16384, 49152)]")), "{host:#?}");
}
