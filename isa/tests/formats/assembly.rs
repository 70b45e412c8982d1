use tpuc_isa::{Operand, assemble, kernel_listing, listing};

use crate::LISTING;

#[test]
fn a_kernel_is_picked_out_by_any_of_its_names() {
    let program = assemble(LISTING).unwrap();
    let expected = r#".kernel "double" index=0  // 13 bundles, called from 1 step(s)
// from "add.1" line=4 python="model.py:12"
// from "x" line=3
.describe "blocks of 8x128"
kernel.0:
  0x0012  { s4 = smov 0 }
.loop trips=2 interval=7 limiter="latency"
loop.0:
  0x0013  { s4 = sadd s4, 8 ;; v0 = vld [s4] }
  0x0014  { p1 = slt.s32 s4, 16 ;; v0 = vmul.f32 v0, 2.0 }
  0x0015  { br p1, loop.0 }
  0x0016  { vst v0, [s4 - 8] }
"#;
    for name in ["double", "0", "add.1", "x"] {
        let text = kernel_listing(&program, name).unwrap();
        assert_eq!(&text[..expected.len()], expected);
        assert!(text.ends_with("  0x001e  { nop }\n.endkernel\n"));
    }
    assert_eq!(kernel_listing(&program, "1"), None);
}

#[test]
fn numbers_mean_what_they_look_like() {
    for (text, bits) in [
        ("vmul.f32 v0, 2", 2f32.to_bits()),
        ("vmul.f32 v0, -1e-3", (-1e-3f32).to_bits()),
        ("vmul.f32 v0, 0x2", 2),
        ("vmul v0, 2", 2),
        ("vmul v0, -2147483648", 1 << 31),
        ("vmov 0.5", 0.5f32.to_bits()),
    ] {
        let program = assemble(&format!("{{ v1 = {text} }}")).unwrap();
        assert_eq!(program.code[0].instructions()[0].operands.last(), Some(&Operand::Immediate(bits)), "{text}");
    }
}

#[test]
fn hand_written_programs_need_no_addresses() {
    let program = assemble(".parameter x f32[3,128]\n.result y s32[]\n{}\n{ nop ;; halt }").unwrap();
    assert_eq!((program.results[0].hbm_address, program.hbm_bytes, program.boot_bundles), (1536, 2048, 2));
}

#[test]
fn blanks_and_line_ends_do_not_matter() {
    let rough = LISTING.replace('\n', " \r\n").replace(" ;; ", "\t;;\u{a0}").replace(", ", ",").replace(" - ", "-");
    assert_eq!(assemble(&rough), assemble(LISTING));
}

#[test]
fn names_stay_text() {
    let mut program = assemble(LISTING).unwrap();
    program.steps[0].sources[0].hlo_name = "x\n{ wait.dma f1, 1 }\u{1b}[2J".to_owned();
    let text = listing(&program);
    assert_eq!((text.matches("wait.dma").count(), text.contains('\u{1b}')), (1, false));
    assert_eq!(assemble(&text).unwrap(), program);
}

#[test]
fn nesting_has_a_limit() {
    let nested = |depth| assemble(&format!("{}{{ halt }}\n{}", ".loop\n".repeat(depth), ".endloop\n".repeat(depth)));
    assert_eq!(nested(256).unwrap().loops.len(), 256);
    for depth in [257, 100_000] {
        assert_eq!(nested(depth).unwrap_err().message, "loops are nested too deeply: the limit is 256");
    }
}

#[test]
fn a_figure_ahead_of_the_target_is_not_lost() {
    // The default target has two already, so format 1 took this.
    let target = assemble(".set mxus 2\n.target v5e\n{ halt }").unwrap().target;
    assert_eq!((&*target.name, target.mxus), ("v5e", 2));
    let error = assemble(".set mxus 3\n.target v5e\n{ halt }").unwrap_err();
    assert!(error.to_string().contains("before any `.set`"));
}

#[test]
fn a_listing_may_name_the_default_target_and_then_another() {
    assert_eq!(assemble(".format 1\n.target v3\n.target v5e\n{ halt }").unwrap().target.name, "v5e");
}

#[test]
fn refusals_name_the_line_and_the_cause() {
    for (line, cause) in [
        ("{ v1 = vad.f32 v0, v0 }", "no instruction `vad.f32`; did you mean `vadd.f32`?"),
        ("{ v1 = vadd v0 }", "`vadd` takes 2 operand(s), not 1"),
        ("{ v32 = vmov 0 }", "there is no v32"),
        ("{ v1 = vadd s1, v0 }", "needs a vector register in place of s1"),
        ("{ v1 = vld [s1 + 40000] }", "a number from -32768 to 32767 in place of 40000"),
        ("{ s1 = smov 4294967296 }", "fits 32 bits, found `4294967296`"),
        ("{ halt ;; delay 3 }", "only 1 misc slot(s)"),
        ("{ s1 = smov 1 ;; s1 = smov 2 }", "two instructions write s1"),
        ("{ br p0, 1 ;; ret s1 }", "at most one branch"),
        ("{ s1 = smov 100001 ;; s2 = smov 200002 ;; v1 = vmov 300003 ;; delay 77 }", "6 immediate fields"),
        ("{ br p0, nowhere }", "no label `nowhere`"),
        ("{ v1 = vpop.mxu2 }", "the target has 2 MXU(s)"),
        ("{ halt ; nop }", "expected `;;` or `}`, found `;`"),
        ("{ halt } x", "expected the end of the line"),
        ("HloModule m", "expected a bundle in braces"),
        ("v1: { halt }", "cannot be a label"),
        ("start:", "defined twice"),
        (".format 3", "has format 3"),
        (".target v9", "not a built-in target"),
        (".name \"open", "no closing quote"),
        (".constant 0 \"abc\"", "two hexadecimal digits"),
        (".kernel k", "kernel 0 has no `.endkernel`"),
        (".endloop", "no `.loop` is open"),
    ] {
        let error = assemble(&format!("start: {{ nop }}\n{line}")).unwrap_err();
        assert!(error.line == 2 && error.message.contains(cause), "{line}: {error}");
    }
    assert!(assemble("").unwrap_err().message.contains("no bundles"));
}
