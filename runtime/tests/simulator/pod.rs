//! Cores of a slice: what they send each other, how long it takes, and the hazards between them.

use tpuc_isa::descriptor::Space::{self, Hbm, Vmem};
use tpuc_runtime::FaultKind::{self, Deadlock, Halt, Race, Range};
use tpuc_runtime::{Device, Error, Report, RunOptions, time};
use tpuc_tensor::{ElementType, Shape, Tensor};

use crate::support::*;

const PAIR: &str = ".target v5e\n.slice 2x1\n.hbm 0x10000000\n";
/// v5e's hop of a microsecond, at 1.5 GHz.
const HOP: u64 = 1500;

/// Leaves in s2, s3 and s4 what names f1, f2 and f3 of the core whose number is this one's with some bits flipped.
fn peer(flipped: u32) -> String {
    format!(
        "{{ s1 = score }}\n{{ s1 = sxor s1, {flipped} }}\n{{ s1 = sshl s1, 8 }}\n\
         {{ s2 = sadd s1, 1 ;; s3 = sadd s1, 2 }}\n{{ s4 = sadd s1, 3 }}\n"
    )
}

const HANDSHAKE: &str = "{ flag.signal s3, 1 }\n{ wait.dma f2, 1 }\n";
const SEND: &str = "{ dma.send f0, 0, s0, s0, s2 }\n";
const BOTH_WAITS: &str = "{ wait.dma f0, 1 }\n{ wait.dma f1, 1 }\n";

/// Two cores that are about to send each other a vreg, to rows 8 to 15 of VMEM.
fn pair(body: &str) -> String {
    format!("{PAIR}{}{}{body}", peer(1), describe(0, (Vmem, 0), (Vmem, 1024), &[(1024, 1, 1)]))
}

/// Runs `body` on core 0 alone, and `otherwise` on all the others.
fn on_core_0(body: &str, otherwise: &str) -> String {
    format!(
        "{{ s9 = score }}\n{{ p1 = sne s9, 0 }}\n{{ br p1, others }}\n{NOPS}\n{body}\n{{ halt }}\nothers: {{ nop }}\n{otherwise}"
    )
}

#[track_caller]
fn faults(text: &str, kind: FaultKind, said: &[&str]) {
    let fault = fault(text);
    assert_eq!(fault.kind, kind, "{fault}");
    assert!(said.iter().all(|words| fault.to_string().contains(words)), "{fault}");
}

#[track_caller]
fn is_clean(text: &str) -> Report {
    for seed in 0..4 {
        let jittered = Device::new(program(text)).unwrap().run(&options(|options| options.dma_jitter = Some(seed)));
        jittered.unwrap_or_else(|error| panic!("{error}"));
    }
    run(text).unwrap_or_else(|error| panic!("{error}"))
}

fn cycles(text: &str) -> u64 {
    time(&program(text), &RunOptions::default()).unwrap_or_else(|error| panic!("{error}")).total.cycles
}

#[test]
fn a_remote_dma_writes_the_other_cores_memory() {
    let text = format!(
        "{PAIR}.parameter \"x\" u32[8,128] at 0\n.result \"y\" u32[8,128] at 0x1000\n{}{}{SEND}{BOTH_WAITS}",
        peer(1),
        describe(0, (Hbm, 0), (Hbm, 1024), &[(1024, 1, 1)])
    );
    let mut device = Device::new(program(&text)).unwrap();
    let shape = Shape::new(ElementType::U32, [2, 8, 128]);
    device.write_parameter(0, &Tensor::from_vec(shape, (0..2048u32).collect())).unwrap();
    let report = device.run(&RunOptions::default()).unwrap();
    let swapped: Vec<u32> = (1024..2048).chain(0..1024).collect();
    assert_eq!(device.read_result(0).unwrap().as_slice::<u32>(), swapped);
    let links = report.slice.unwrap().links;
    assert_eq!(links.iter().map(|link| (link.direction, link.bytes)).collect::<Vec<_>>(), [("+x", 4096), ("-x", 4096)]);
}

#[test]
fn a_write_that_the_receiver_has_not_allowed_is_a_race_even_if_it_comes_late() {
    let use_then = |between: &str| pair(&format!("{{ v0 = vld [s0 + 8] }}\n{between}{SEND}{BOTH_WAITS}"));
    faults(&use_then("{ delay 30000 }\n"), Race, &["dma.send", "vld", "core 0", "core 1"]);
    is_clean(&use_then(HANDSHAKE));
    // A signal orders only what came before it.
    faults(
        &pair(&format!("{HANDSHAKE}{{ vst v0, [s0 + 15] }}\n{{ delay 30000 }}\n{SEND}{BOTH_WAITS}")),
        Race,
        &["vst"],
    );
    is_clean(&pair(&format!("{{ v0 = vld [s0 + 16] }}\n{SEND}{BOTH_WAITS}")));
}

#[test]
fn what_is_sent_may_be_read_only_after_a_wait_for_it() {
    faults(
        &pair(&format!("{SEND}{{ delay 30000 }}\n{{ v0 = vld [s0 + 8] }}\n{BOTH_WAITS}")),
        Race,
        &["vld", "dma.send"],
    );
    is_clean(&pair(&format!("{SEND}{BOTH_WAITS}{{ v0 = vld [s0 + 8] }}")));
}

#[test]
fn a_signal_does_not_prove_that_an_earlier_dma_has_landed() {
    let text = pair(&format!("{SEND}{{ wait.dma f0, 1 }}\n{HANDSHAKE}{{ v0 = vld [s0 + 8] }}\n{{ wait.dma f1, 1 }}"));
    faults(&text, Race, &["vld", "dma.send"]);
}

#[test]
fn a_wait_for_one_of_two_dmas_proves_neither() {
    let two = format!("{SEND}{{ s5 = smov 1024 }}\n{{ dma.send f0, 0, s0, s5, s2 }}\n{{ wait.dma f0, 2 }}\n");
    faults(&pair(&format!("{two}{{ wait.dma f1, 1 }}\n{{ v0 = vld [s0 + 8] }}\n{{ wait.dma f1, 1 }}")), Race, &["vld"]);
    is_clean(&pair(&format!("{two}{{ wait.dma f1, 2 }}\n{{ v0 = vld [s0 + 8] }}")));
}

#[test]
fn two_remote_writes_to_one_word_race() {
    faults(&pair(&format!("{SEND}{SEND}{{ wait.dma f0, 2 }}\n{{ wait.dma f1, 2 }}")), Race, &["dma.send"]);
    is_clean(&pair(&format!("{SEND}{BOTH_WAITS}{HANDSHAKE}{SEND}{BOTH_WAITS}")));
}

#[test]
fn the_source_of_a_remote_dma_may_not_be_written_until_it_is_free() {
    faults(&pair(&format!("{SEND}{{ vst v0, [s0] }}\n{BOTH_WAITS}")), FaultKind::Memory, &["vst", "dma.send"]);
}

#[test]
fn the_two_cores_of_a_device_race_in_their_hbm() {
    let both_write = |between: &str| {
        let write = copy((Vmem, 0), (Hbm, 0), 1024);
        let cores = on_core_0(&format!("{write}{{ flag.signal s3, 1 }}"), &between.replace("WRITE", &write));
        format!(".target v4\n.slice 1x1x1\n.hbm 0x10000\n{}{cores}", peer(1))
    };
    faults(&both_write("{ delay 30000 }\nWRITE{ wait.dma f2, 1 }"), Race, &["core 0", "core 1"]);
    is_clean(&both_write("{ wait.dma f2, 1 }\nWRITE"));
}

#[test]
fn a_deadlock_lists_what_each_core_waits_for() {
    let text =
        pair(&on_core_0("{ wait.dma f2, 1 }\n{ flag.signal s4, 1 }", "{ wait.dma f3, 1 }\n{ flag.signal s3, 1 }"));
    faults(&text, Deadlock, &["core 0: waits", "f2 to reach 1", "core 1: waits", "f3 to reach 1"]);
    faults(&pair(&on_core_0("{ wait.dma f2, 1 }", "")), Deadlock, &["core 1: has halted"]);
}

#[test]
fn nothing_may_be_left_that_nobody_waited_for() {
    faults(&pair("{ flag.signal s3, 1 }"), Halt, &["a signal from core 1"]);
    faults(&pair(&format!("{SEND}{{ wait.dma f0, 1 }}")), Halt, &["a remote DMA from core 1"]);
    faults(&pair(&format!("{SEND}{{ wait.dma f1, 1 }}")), Halt, &["in flight on f0"]);
}

#[test]
fn a_core_that_does_not_exist_cannot_be_reached() {
    faults(&format!("{PAIR}{}{HANDSHAKE}", peer(2)), Range, &["there is no core 2"]);
}

#[test]
fn a_signal_takes_the_hops_of_the_shorter_way_round() {
    let signalling =
        |slice: &str, flipped| cycles(&format!(".target v5e\n.slice {slice}\n{}{HANDSHAKE}", peer(flipped)));
    let one_hop = signalling("8x1", 1);
    assert!((HOP..HOP + 10).contains(&one_hop), "{one_hop}");
    // The two ends are the farthest apart on a line, and neighbours on a ring.
    assert_eq!(signalling("8x1", 7) - one_hop, 6 * HOP);
    assert_eq!(signalling("16x1", 15) - one_hop, 6 * HOP);
    assert_eq!(signalling("4x4", 15) - one_hop, 5 * HOP);
    assert_eq!(signalling("1x1 slices=2", 1) - one_hop, 49 * HOP);
    assert_eq!(signalling("2x2\n.broken \"0,0:x\"", 1) - one_hop, 2 * HOP);
}

#[test]
fn transfers_that_meet_on_a_link_share_its_rate() {
    let sending = |slice: &str, flipped, words: u32, space: Space| {
        let descriptor = describe(0, (space, 0), (space, words.into()), &[(words, 1, 1)]);
        cycles(&format!(
            ".target v5e\n.slice {slice}\n.hbm 0x10000000\n{}{descriptor}{SEND}{BOTH_WAITS}",
            peer(flipped)
        ))
    };
    // At 41 GB/s these words take 400,000 cycles.
    let words = 2_733_333;
    let more =
        |slice, flipped, space| sending(slice, flipped, 2 * words, space) - sending(slice, flipped, words, space);
    for (slice, flipped, space, flows) in
        [("2x1", 1, Hbm, 1), ("2x1", 1, Vmem, 1), ("4x1", 2, Hbm, 2), ("8x1", 4, Hbm, 4)]
    {
        let cycles = more(slice, flipped, space);
        assert!(cycles.abs_diff(flows * 400_000) < flows * 2000, "{cycles} on {slice}");
    }
}

#[test]
fn instructions_for_other_cores_need_a_slice() {
    let outcome = tpuc_isa::assemble("{ s1 = score }\n{ halt }").map_err(|error| error.to_string());
    let refusal = outcome.and_then(|program| Device::new(program).map(drop).map_err(|error: Error| error.to_string()));
    assert!(refusal.unwrap_err().contains("slice"));
}
