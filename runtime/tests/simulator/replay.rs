//! A timing-only run replays inner loops that it has seen, and must neither miscount nor miss a fault for that.

use tpuc_isa::descriptor::Space::{Hbm, Vmem};
use tpuc_runtime::{Error, FaultKind, RunOptions, time};

use crate::support::*;

/// Calls a kernel 600 times, long enough for replays to begin. Its loop reads as many vregs as SMEM says, while a DMA
/// writes from the row that `late_row` gives in the last call, and far from those in the others.
fn repeated_loop(late_row: u32) -> String {
    format!(
        ".hbm 0x10000\n{}{{ s5 = smov 0 }}\n\
         again: {{ s6 = sand s5, 3 ;; p2 = seq s5, 599 }}\n{{ s6 = sadd s6, 20 ;; s7 = smov {} }}\n\
         {{ sst 100, s6 ;; s8 = smov 0x40000 }}\n{{ s7 = ssel p2, s7, s8 }}\n{{ dma.start f0, 0, s0, s7 }}\n\
         .step \"loop\" kernel=0\n{{ s31 = call kernel.0 }}\n{NOPS}\n.endstep\n\
         {{ wait.dma f0, 1 ;; s5 = sadd s5, 1 }}\n{{ p1 = slt.u32 s5, 600 }}\n{{ br p1, again }}\n{NOPS}\n{{ halt }}\n\
         .kernel \"loop\" index=0\n.stage \"reading\" offset=0 length=9\n\
         kernel.0: {{ s1 = sld 100 ;; s2 = smov 0 ;; delay 8 }}\n\
         inner: {{ v0 = vld [s2] ;; s2 = sadd s2, 8 ;; s1 = ssub s1, 1 ;; delay 500 }}\n{{ p3 = sne s1, 0 }}\n{{ br p3, inner }}\n{NOPS}\n\
         {{ sst 101, s2 }}\n{{ ret s31 }}\n{NOPS}\n.endkernel",
        describe(0, (Hbm, 0), (Vmem, 0), &[(1024, 1, 1)]),
        late_row * 128,
    )
}

#[test]
fn a_replayed_run_has_the_report_of_a_full_one() {
    let text = repeated_loop(184);
    let full = run(&text).unwrap();
    assert!(full.total.cycles > 6_000_000);
    assert!(time(&program(&text), &RunOptions::default()).unwrap() == full);
}

#[test]
fn a_replay_does_not_hide_a_hazard() {
    let text = repeated_loop(183);
    let expected = fault(&text);
    assert_eq!(expected.kind, FaultKind::Memory);
    assert!(matches!(time(&program(&text), &RunOptions::default()), Err(Error::Fault(same)) if *same == expected));
}
