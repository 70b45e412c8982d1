//! What more slots allow, and what they do not.

use tpuc_isa::verify;
use tpuc_runtime::FaultKind;

use crate::support::*;

#[test]
fn all_slots_of_a_wide_bundle_read_before_any_writes() {
    let inputs = [vreg(|_, lane| lane as u32), vreg(|sublane, _| 1000 * sublane as u32)];
    let body = "{ v62 = vld [s0 + 0] ;; v63 = vld [s0 + 8] ;; v2 = vmov 2 ;; v3 = vmov 3 ;; delay 8 }
        { v62 = vmov v63 ;; v63 = vmov v2 ;; v2 = vmov v3 ;; v3 = vmov v62 ;; delay 8 }
        { vst v62, [s0 + 4096] }\n{ vst v63, [s0 + 4104] }\n{ vst v2, [s0 + 4112] }\n{ vst v3, [s0 + 4120] ;; delay 8 }";
    let found = compute("v5e", &inputs, body, 4);
    assert_words(&found[0], "v62", |sublane, _| 1000 * sublane as u32);
    assert_words(&found[1], "v63", |_, _| 2);
    assert_words(&found[2], "v2", |_, _| 3);
    assert_words(&found[3], "v3", |_, lane| lane as u32);
}

#[test]
fn a_unit_takes_one_push_and_gives_one_pop_in_a_cycle() {
    let tile = "{ vweights.bf16.mxu0 v0 ;; delay 3 }\n".repeat(8);
    let started = format!("{tile}{{ vmatmul.switch.bf16.mxu0 v0 ;; delay 200 }}");
    let cases = [
        format!("{started}\n{{ v1 = vpop.mxu0 ;; v2 = vpop.mxu0 }}"),
        format!("{started}\n{{ vweights.bf16.mxu0 v0 ;; vmatmul.bf16.mxu0 v0 }}"),
        "{ vexp2 v0 ;; vtanh v0 }".to_owned(),
        "{ vlanesum.f32.xlu0 v0 ;; vlanemax.f32.xlu0 v0 }".to_owned(),
    ];
    for code in cases {
        let text = format!(".target v5e\n{code}");
        assert_eq!(fault(&text).kind, FaultKind::Latency, "{code}");
        assert!(verify(&program(&text)).unwrap_err().to_string().contains("hazard[latency]"), "{code}");
    }
    let apart = "{ vlanesum.f32.xlu0 v0 ;; vlanemax.f32.xlu1 v0 ;; delay 200 }\n{ v1 = vpop.xlu0 ;; v2 = vpop.xlu1 }";
    let text = format!(".target v5e\n{apart}");
    assert_eq!(run(&text).unwrap().total.cycles, 203);
    verify(&program(&text)).unwrap();
}

#[test]
fn a_run_takes_its_cycles_and_one_launch() {
    let report = run(".target v7\n{ delay 2198 }").unwrap();
    assert_eq!((report.total.cycles, report.launch_seconds), (2200, 800e-9));
    assert!((report.seconds - 1.8e-6).abs() < 1e-18);
}
