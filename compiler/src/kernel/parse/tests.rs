use crate::kernel::{Expr, Program, Statement};

/// Every form of the text, as the printer writes it.
const EVERY_FORM: &str = r#"kernel0(
  r0: hbm 4096,
  r1: smem 1,
  r2: vmem 1024 x2,
  r3: flags 1 x2,
  r4: vmem 16384,
  r5: smem 128
) {
  axes [32, 128, 256] in blocks of [8, 128, 128]
  grid [2 along a2, 4 along a0]
  sums over 2 steps
  cycles 900 idle 300
  block0: bf16[a2/128, a0/2] packed a0 in r2 from row step % 2 * 8
  block1: bf16[a1/128, 2a0+a2-1] lanes none part 1 within block0 in r4 strides [16, 1] rows 16 clipped [a1]
  block2: f32[a0] partial
  block3: s32[a0/128] starts in r5
  private [block2]
  pass0: [a0, a1] lanes a1 rows a0 {
    block2 = copy(block0)
    block2, block3 = {t0 = s32 x1; t1 = s32 iota(-2a0+3); t2 = pred lt(t0, t1); t3 = s32 -7; t2, t3}(block0, r1)
    block2 = {t0 = f32 0x7fc00001; t1 = f32 -1e-7; t2 = f32 precise-exponential-minus-one(t1); t2}()
    block2 = accumulate copy(block0) over [a1] by {t0 = f32 x0; t0} from [f32 -inf]
    block2 = finish(block2) across lanes by {t0 = u32 x0; t0} from [u32 4294967295]
  }
  pass1: [a0, a1, a2] lanes a1 rows a0 contract block0, block1 -> block2 over [a2] depth a2
  pass2: transpose block0 -> block1
  for step in 8 {
    start r0[step * 1024] -> r2, 128, min(8, 32 - step) by -128 128, on r3[step % 2]
    wait r3[step % 2], 2 "the \"rows\""
    first of 2 {
      compute pass0
    }
    compute pass1 prologue epilogue mxu(unroll [8, 128, 128] tile [8, 128, 128] stacked a2 paired a0 members 2 interval 8.5)
    last of 2 {
      extract block2 -> r1
    }
    for batch in 2 {
      for index in 4 {
        if batch * 4 + index < 7 {
          start r0[r5[index]] -> r4, on r3
        }
      }
    }
    signal r3, 3
  }
}

main {
  r0: hbm 4096 at 0
  r1: smem 1 at 512
  r2: flags 1
  indices [r0]
  loop {
    r1 = {t0 = s32 x0; t1 = s32 1; t2 = s32 add(t0, t1); t2}(r1) @step0
  } while r1 {
    switch r1 case 0 {
      call kernel0(r0[128], r1, r0, r2, r0, r1) @step1
    } case 1 {
      signal r2
      wait r2
    }
  }
}
"#;

#[test]
fn every_form_comes_back_as_it_was() {
    assert_eq!(EVERY_FORM.parse::<Program>().unwrap().to_string(), EVERY_FORM);
}

#[test]
fn what_is_left_out_has_a_default() {
    let short = "kernel0(r0: vmem 1024, r1: flags) { // a comment
        axes [32, 128] in blocks of [8, 128]
        block0: f32[a1/128, a0] in r0
        pass0: { block0 = copy(block0) }
        start r0 -> r0, 8, on r1  wait r1
    }";
    let long = r#"kernel0(r0: vmem 1024 x1, r1: flags 1 x1) {
        axes [32, 128] in blocks of [8, 128]
        grid [4 along a0]
        sums over 1 steps
        cycles 0 idle 0
        block0: f32[a1/128, a0/1] lanes a1 in r0 from row 0 strides [8, 1] rows 8 clipped []
        pass0: [] { block0 = {t0 = f32 x0; t0}(block0) }
        start r0[0] -> r0[0], 8 by 1 1, on r1[0]
        wait r1[0], 1 ""
    }
    main {}"#;
    assert_eq!(short.parse::<Program>().unwrap(), long.parse().unwrap());
}

fn expression(text: &str) -> Expr {
    let program: Program = format!("main {{ r0: smem  r0 = {text} }}").parse().unwrap();
    let [Statement::Set { value, .. }] = &program.main[..] else { panic!("{program}") };
    value.clone()
}

#[test]
fn expressions_group_as_in_rust() {
    let step = || Expr::STEP;
    let samples = [
        ("step - 1 - 2", step() - 1 - 2),
        ("step - (step - 2)", step() - (step() - 2)),
        ("step + step * -3", step() + step() * -3),
        ("(step + 1) / 2 % 3", (step() + 1) / 2 % 3),
        ("(step < 2) * 4 < min(step, 1) + 1", (step().less_than(2) * 4).less_than(step().min(1) + 1)),
    ];
    for (text, built) in samples {
        assert_eq!(expression(text), built);
        assert_eq!(built.to_string(), text);
    }
}

#[test]
fn an_error_gives_the_line_and_the_cause() {
    let samples = [
        ("main {\n  wait r0\n}", "line 2: `r0` is not declared"),
        ("main {\n  r1: hbm 8\n}", "line 2: `r1` is out of order: `r0` comes next"),
        ("main {\n  r0: dram 8\n}", "line 2: expected a memory space, but found `dram`"),
        ("main {\n  r0: flags\n\n  halt\n}", "line 4: expected a statement or `}`, but found `halt`"),
        ("main {\n  r0: flags\n  wait r0 \"rows\n}", "line 3: this string is never closed"),
        ("main {\n  r0: smem\n  r0 = 1 +\n", "line 3: expected an expression, but the text ends"),
        ("main { r0: smem  r0 = 9223372036854775808 }", "line 1: this integer does not fit 64 bits"),
        ("main { call kernel0() }", "line 1: `kernel0` is not declared"),
        ("main {} main {}", "line 1: expected the end of the text, but found `main`"),
        ("kernel0() {\n  block0: f32[a0]\n}", "line 2: `a0` is not declared"),
        ("kernel0() { pass0: { = {t0 = f32 abs(t0); t0}() } }", "line 1: `t0` is not declared"),
        ("kernel0(r0: smem) { pass0: { = copy(r0) } }", "line 1: `copy` takes only blocks"),
        ("é", "line 1: expected a kernel or `main`, but found `é`"),
    ];
    for (text, message) in samples {
        assert_eq!(text.parse::<Program>().unwrap_err().to_string(), message);
    }
}

#[test]
fn depth_is_bounded() {
    for (piece, cause) in [("(", "nests too deep"), ("1 + ", "too long")] {
        let error = format!("main {{ r0: smem  r0 = {}", piece.repeat(100_000)).parse::<Program>().unwrap_err();
        assert!(error.cause.contains(cause), "{error}");
    }
    let error = format!("main {{ {}", "loop { ".repeat(100_000)).parse::<Program>().unwrap_err();
    assert!(error.cause.contains("nests too deep"), "{error}");
}

#[test]
fn damaged_text_is_refused_or_comes_back_whole() {
    for position in 0..EVERY_FORM.len() {
        let (before, after) = (&EVERY_FORM[..position], &EVERY_FORM[position + 1..]);
        for replacement in ["", "0", "-", "é", "9223372036854775807"] {
            let text = [before, replacement, after].concat();
            match text.parse::<Program>() {
                Ok(program) => assert_eq!(program.to_string().parse(), Ok(program), "{text}"),
                Err(error) => assert!((1..=text.lines().count()).contains(&error.line), "{error}"),
            }
        }
    }
}

#[test]
fn the_effects_of_a_pallas_kernel_come_back_as_they_were() {
    let effects = [
        "assign [r1 = 2, r2 = r1 + 1]",
        "load r1 = r2[r1]",
        "store r2[3] = r1",
        "core r1",
        "check r1, 8 \"an index\"",
        "copy r0[128] -> r0, 128 by 1 1, on r3 and r3[1] of r1",
        "add r3, 2 of r1",
        "take r3[1], r1 \"a DMA\"",
        "release r3 \"a semaphore\"",
        "delay 5",
        "hold r0",
    ];
    let text = format!("main {{ r0: hbm 256 r1: smem r2: smem 4 r3: flags 2 remote {{ {} }} }}", effects.join(" "));
    let printed = text.parse::<Program>().unwrap().to_string();
    assert!(effects.iter().all(|effect| printed.contains(effect)), "{printed}");
}
