//! A run without tensors: what it knows, and when it asks for inputs.

use tpuc_isa::descriptor::Space::{Hbm, Smem, Vmem};
use tpuc_runtime::{Error, RunOptions, time};

use crate::support::*;

/// What needs the inputs, with the bundles that use and make the unknown value.
fn needs(text: &str) -> Option<(&'static str, String, String)> {
    match time(&program(text), &RunOptions::default()) {
        Ok(report) => {
            assert_eq!(report, run(text).unwrap());
            None
        }
        Err(Error::NeedsInputs { what, place, origin, .. }) => Some((what, place.bundle, origin.bundle)),
        Err(error) => panic!("{error}"),
    }
}

const UNKNOWN_S1: &str = "{ s1 = vtos v0 ;; delay 48 }\n";

#[test]
fn an_unknown_value_is_harmless_until_something_depends_on_it() {
    let harmless = [
        "{ s2 = sadd s1, 1 }\n{ sst 0, s2 ;; v1 = vsplat s2 ;; vrot.lane.xlu0 v0, s2 }",
        "{ s1 = smov 8 }\n{ v1 = vld [s1] }",
        "{ s2 = ssel p0, s0, s1 }\n{ v1 = vld [s2] }",
        "{ v1 = vld [s0], s1 }",
    ];
    for body in harmless {
        assert_eq!(needs(&format!("{UNKNOWN_S1}{body}")), None);
    }
    let needy = [
        ("{ p1 = seq s1, 0 }\n{ br p1, 9 }", "control flow", "br"),
        ("{ p1 = seq s1, 0 }\n{ s2 = ssel p1, s0, 8 }\n{ vst v0, [s2] }", "a VMEM address", "vst"),
        ("{ sst 9, s1 }\n{ s2 = sld 9 ;; delay 5 }\n{ sst s2, s0 }", "an SMEM address", "sst s2"),
        ("{ sst 9, s1 }\n{ dma.start f0, 0, s0, s0 }", "a DMA's descriptor", "dma.start"),
        ("{ dma.start f0, 0, s1, s0 }", "a DMA's address", "dma.start"),
        ("{ wait.dma f0, s1 }", "a sync flag's count", "wait.dma"),
    ];
    for (body, expected, user) in needy {
        let (what, place, origin) = needs(&format!("{UNKNOWN_S1}{body}")).unwrap();
        assert!(what == expected && place.contains(user) && origin.contains("vtos"), "{what} {place} {origin}");
    }
}

#[test]
fn constants_are_known_until_they_are_overwritten() {
    let count_to = |word, before: &str| {
        needs(&format!(
            ".hbm 4096\n.constant 512 \"0100000007000000\"\n{before}{}{{ s1 = sld 100 ;; delay 5 }}\n\
             again: {{ p1 = sgt.s32 s1, 0 ;; s1 = ssub s1, 1 }}\n{{ br p1, again }}\n{NOPS}",
            copy((Hbm, word), (Smem, 100), 1)
        ))
    };
    assert_eq!(count_to(129, ""), None);
    assert_eq!(count_to(129, &copy((Vmem, 0), (Hbm, 130), 1)), None);
    assert!(count_to(129, &copy((Vmem, 0), (Hbm, 129), 1)).is_some());
    assert!(count_to(129, ".parameter \"x\" f32[] at 512\n").is_some());
    assert!(count_to(130, "").unwrap().2.contains("dma.start"));
}

#[test]
fn each_push_of_a_group_of_rows_has_its_own_sign() {
    // The sums are positive only if the first push is read as unsigned.
    let text = format!(
        ".target v5e\n{{ v0 = vmov 0x01010101 ;; v1 = vmov -1 ;; v2 = vmov 0 ;; delay 4 }}\n{}\
         {{ vmatmul.switch.u8.mxu0 v1 ;; delay 32 }}\n{{ vmatmul.s8.mxu0 v2 ;; delay 300 }}\n{}\
         {{ s1 = vtos v3 ;; delay 60 }}\n{{ p1 = slt.s32 s1, 0 }}\n{{ br p1, end }}\n\
         {NOPS}\n{{ delay 9999 }}\nend: {{ nop }}",
        "{ vweights.s8.mxu0 v0 ;; delay 4 }\n".repeat(8),
        "{ v3 = vpop.mxu0 }\n".repeat(4),
    );
    assert_eq!(needs(&text), None);
    assert!(run(&text).unwrap().total.cycles > 9999);
}

#[test]
fn it_times_a_program_of_any_size() {
    // 11 GiB, in one DMA from HBM to a megabyte of VMEM each.
    let text = format!(
        ".hbm 0x2c0000000\n.parameter \"weights\" f32[23068672,128] at 0\n{}{{ s1 = smov 0 }}\n\
         again: {{ dma.start f0, 0, s1, s0 ;; s1 = sadd s1, 0x40000 }}\n\
         {{ wait.dma f0, 1 ;; p1 = slt.u32 s1, 0xb0000000 }}\n{{ br p1, again }}\n{NOPS}",
        describe(0, (Hbm, 0), (Vmem, 0), &[(0x40000, 1, 1)])
    );
    assert_eq!(time(&program(&text), &RunOptions::default()).unwrap().total.hbm_read_bytes, 11 << 30);
}
