use crate::kernel::Program;

/// A kernel that doubles one vreg in place, and a main function with these statements.
fn verdict(statements: &str) -> Result<(), String> {
    let text = format!(
        "kernel0(r0: vmem 1024) {{
            axes [8, 128]
            block0: f32[a1/128, a0] in r0
            pass0: [a0, a1] lanes a1 rows a0 {{ block0 = copy(block0) }}
            for step in 1 {{ compute pass0 }}
        }}
        main {{
            r0: hbm 2048 at 0   r1: vmem 1024 at 0   r2: flags   r3: smem at 3000   r4: vmem 512 at 512
            {statements}
        }}"
    );
    text.parse::<Program>().unwrap().verify()
}

#[test]
fn a_load_a_call_and_a_store_in_order_are_sound() {
    let statements =
        "start r0 -> r1, 1024, on r2  wait r2  call kernel0(r1)  start r1 -> r0[1024], 1024, on r2  wait r2";
    assert_eq!(verdict(statements), Ok(()));
}

#[test]
fn each_broken_invariant_is_named() {
    let samples = [
        ("start r0 -> r1, 1024, on r2  call kernel0(r1)  wait r2", "in kernel0 at step 0, an access to r1 races"),
        ("start r0 -> r4, 512, on r2  call kernel0(r1)  wait r2", "races with a DMA on r2, which moves r4"),
        ("start r0 -> r1, 1024, on r2", "main ends with a DMA in flight"),
        ("start r0 -> r1, 8, on r2  start r0 -> r1[8], 8, on r2  wait r2", "counts 1, and 2 are to come"),
        ("wait r2", "counts 1, and 0 are to come"),
        ("start r0[1025] -> r1, 1024, on r2  wait r2", "words 1025..2049 lie outside r0"),
        ("loop {} while r3 { start r0 -> r1, 8, on r2 }  wait r2", "a trip of a loop changes what is in flight"),
        ("switch r3 case 0 { signal r2 } case 1 {}  wait r2", "two branches differ"),
        ("start r1 -> r3, on r2  wait r2", "r3 is in Smem"),
        ("start r0 -> r1, 1, 1, 1, 1, 1, on r2  wait r2", "too many dimensions"),
        ("start r0[step] -> r1, on r2  wait r2", "Step is used outside its loop"),
        ("call kernel0(r4)", "r4 is too small for kernel0"),
        ("call kernel0(r1, r1)", "kernel0 takes 1 arguments"),
        ("if 1 {}", "belongs in a kernel"),
    ];
    for (statements, cause) in samples {
        let error = verdict(statements).expect_err(statements);
        assert!(error.contains(cause), "{statements}: {error}");
    }
}

#[test]
fn views_of_what_is_written_must_move_together() {
    let text = "kernel0(r0: vmem 2048) {
        axes [16, 128] in blocks of [8, 128]
        block0: f32[a1/128, a0] in r0
        block1: f32[a1/128, a0] in r0 from row step * 8
        pass0: [a0, a1] lanes a1 rows a0 { block1 = copy(block0) }
        for step in 2 { compute pass0 }
    }";
    assert_eq!(text.parse::<Program>().unwrap().verify().unwrap_err(), "in kernel0, two views of r0 move apart");
}
