//! CMEM's rates and latency on v4, and its hazards.

use tpuc_isa::descriptor::Space::{self, Cmem, Hbm, Smem, Vmem};
use tpuc_runtime::FaultKind;

use crate::support::*;

const WORDS: u32 = 1 << 20;
/// 350 ns at 1.05 GHz, and half of that.
const LATENCY: u64 = 368;
const CMEM_LATENCY: u64 = 184;

/// Starts a DMA of 4 MiB for each route, a cycle apart, and waits for them all.
fn transfers(routes: &[(Space, Space)]) -> String {
    let mut text = ".target v4\n.hbm 0x10000000\n".to_owned();
    for (number, &(from, to)) in routes.iter().enumerate() {
        let address = number as u64 * u64::from(WORDS);
        text += &describe(16 * number, (from, address), (to, address), &[(WORDS, 1, 1)]);
    }
    for number in 0..routes.len() {
        text += &format!("{{ dma.start f0, {}, s0, s0 }}\n", 16 * number);
    }
    text + &format!("{{ wait.dma f0, {} }}", routes.len())
}

/// From the first start to the end of the last transfer.
fn cycles(routes: &[(Space, Space)]) -> u64 {
    run(&transfers(routes)).unwrap().total.cycles - routes.len() as u64 * DESCRIBE_CYCLES - 2
}

fn at_rate(gb_per_s: u64, transfers: u64) -> u64 {
    (transfers * 4 * u64::from(WORDS) * 1050).div_ceil(gb_per_s * 1000)
}

#[test]
fn it_reads_twice_as_fast_as_it_writes_after_half_a_latency() {
    assert_eq!(cycles(&[(Cmem, Vmem)]), CMEM_LATENCY + at_rate(2000, 1));
    assert_eq!(cycles(&[(Vmem, Cmem)]), CMEM_LATENCY + at_rate(1000, 1));
    assert_eq!(cycles(&[(Cmem, Vmem), (Cmem, Vmem)]), CMEM_LATENCY + at_rate(2000, 2));
    // HBM sustains 82% of 600 GB/s.
    assert_eq!(cycles(&[(Hbm, Cmem)]), LATENCY + at_rate(492, 1));
}

#[test]
fn its_reads_its_writes_and_hbm_run_at_once() {
    assert_eq!(cycles(&[(Vmem, Cmem), (Cmem, Vmem)]), CMEM_LATENCY + at_rate(1000, 1));
    assert_eq!(cycles(&[(Hbm, Vmem), (Vmem, Cmem), (Cmem, Vmem)]), LATENCY + at_rate(492, 1));
}

#[test]
fn they_share_the_port_of_vmem() {
    let narrow = transfers(&[(Vmem, Cmem), (Cmem, Vmem)]).replace(".hbm", ".set dma_vmem_rows_per_cycle 1\n.hbm");
    let rows = u64::from(2 * WORDS / 128);
    assert_eq!(run(&narrow).unwrap().total.cycles, 2 * DESCRIBE_CYCLES + CMEM_LATENCY + rows + 2);
}

#[test]
fn the_report_counts_its_traffic_apart_from_hbms() {
    let total = run(&transfers(&[(Hbm, Cmem), (Cmem, Vmem)])).unwrap().total;
    assert_eq!((total.hbm_read_bytes, total.cmem_write_bytes, total.cmem_read_bytes), (4 << 20, 4 << 20, 4 << 20));
}

#[test]
fn a_stall_is_told_with_the_latency_of_its_route() {
    for (route, latency) in [((Cmem, Vmem), CMEM_LATENCY), ((Hbm, Cmem), LATENCY)] {
        let mut trace = Vec::new();
        run(&transfers(&[route])).unwrap().write_trace(&mut trace).unwrap();
        assert!(String::from_utf8(trace).unwrap().contains(&format!("latency {latency}, queue 0,")));
    }
}

#[test]
fn it_has_the_hazards_of_any_memory() {
    let both = describe(0, (Hbm, 0), (Cmem, 0), &[(128, 1, 1)]) + &describe(16, (Cmem, 64), (Vmem, 0), &[(128, 1, 1)]);
    let race = format!(".target v4\n.hbm 4096\n{both}{{ dma.start f0, 0, s0, s0 }}\n{{ dma.start f1, 16, s0, s0 }}");
    assert_eq!(fault(&race).kind, FaultKind::Memory);
    assert_eq!(fault(&format!(".target v4\n{}", copy((Cmem, 0), (Smem, 0), 4))).kind, FaultKind::Illegal);
    assert_eq!(fault(&format!(".target v3\n{}", copy((Cmem, 0), (Vmem, 0), 4))).kind, FaultKind::Range);
}
