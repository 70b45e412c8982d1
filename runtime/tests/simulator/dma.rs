//! What DMAs move, what they cost, and that their timing cannot change a result.

use tpuc_isa::descriptor::Space::{self, Hbm, Smem, Vmem};
use tpuc_runtime::{Device, POISON, RunOptions};

use crate::support::*;

/// 350 ns at 0.94 GHz.
const LATENCY: u64 = 329;

/// The transfer time of one DMA on v3, and its HBM bytes read and written.
fn cost(from: (Space, u64), to: (Space, u64), axes: &[(u32, i32, i32)]) -> (u64, u64, u64) {
    let start_and_wait = "{ dma.start f0, 0, s0, s0 }\n{ wait.dma f0, 1 }";
    let total = run(&format!(".hbm 0x1000000\n{}{start_and_wait}", describe(0, from, to, axes))).unwrap().total;
    // The WAIT and the halt take a cycle each.
    (total.cycles - DESCRIBE_CYCLES - LATENCY - 2, total.hbm_read_bytes, total.hbm_write_bytes)
}

/// The cycles for so many bytes at nine tenths of 450 GB/s.
fn hbm_cycles(bytes: u64) -> u64 {
    (bytes * 940).div_ceil(405_000)
}

#[test]
fn each_run_costs_whole_units_of_hbm() {
    let reads = |bytes| (hbm_cycles(bytes), bytes, 0);
    assert_eq!(cost((Hbm, 0), (Vmem, 0), &[(1 << 18, 1, 1)]), reads(1 << 20));
    assert_eq!(cost((Hbm, 0), (Vmem, 0), &[(129, 1, 1), (100, 1000, 256)]), reads(100 * 1024));
    assert_eq!(cost((Hbm, 0), (Vmem, 0), &[(1000, 2, 1)]), reads(1000 * 512));
    // Dimensions that continue each other make one run, on each side by itself.
    assert_eq!(cost((Hbm, 0), (Vmem, 0), &[(64, 1, 1), (1, 7, 7), (200, 64, 128)]), reads(100 * 512));
    assert_eq!(cost((Smem, 0), (Hbm, 0), &[(3, 1, 1)]), (hbm_cycles(512), 0, 512));
    assert_eq!(cost((Hbm, 0), (Hbm, 1 << 20), &[(1 << 18, 1, 1)]), (hbm_cycles(2 << 20), 1 << 20, 1 << 20));
    assert_eq!(cost((Hbm, 0), (Vmem, 0), &[(0, 1, 1)]), (0, 0, 0));
}

#[test]
fn each_run_costs_every_vmem_row_that_it_touches() {
    assert_eq!(cost((Vmem, 0), (Vmem, 1 << 20), &[(128, 1, 1), (800, 256, 256)]).0, (800 + 800) / 8);
    assert_eq!(cost((Vmem, 1), (Vmem, 1 << 20), &[(128, 1, 1), (800, 256, 256)]).0, (1600 + 800) / 8);
    // A transpose: the VMEM side is the slower.
    assert_eq!(cost((Hbm, 0), (Vmem, 0), &[(128, 1, 128), (128, 128, 1)]), (128 * 128 / 8, 65536, 0));
}

#[test]
fn latencies_overlap_and_transfers_queue() {
    let starts = "{ dma.start f0, 0, s0, s1 ;; s1 = sadd s1, 1024 }\n".repeat(200);
    let setup = describe(0, (Hbm, 0), (Vmem, 0), &[(1024, 1, 1)]);
    let report = run(&format!(".hbm 4096\n{setup}{{ s1 = smov 0 }}\n{starts}{{ wait.dma f0, 200 }}")).unwrap();
    assert_eq!(report.total.cycles, DESCRIBE_CYCLES + 1 + LATENCY + hbm_cycles(200 * 4096) + 2);
}

#[test]
fn four_dimensions_move_the_right_words_and_leave_poison() {
    let axes = [(3, 1, 1), (4, -10, 3), (2, 0, 100), (5, 7, -1000)];
    let counting: String = (0..128u32).map(|word| format!("{:08x}", word.swap_bytes())).collect();
    let text = format!(
        ".hbm 512\n.constant 0 \"{counting}\"\n{}{{ s1 = smov 10 ;; s2 = smov 500 }}\n\
         {{ dma.start f0, 0, s1, s2 }}\n{{ wait.dma f0, 1 }}",
        describe(0, (Hbm, 30), (Vmem, 4000), &axes)
    );
    let pairs = axes.iter().fold(vec![(40, 4500)], |pairs, &(count, from_stride, to_stride)| {
        let step = |index| pairs.iter().map(move |(from, to)| (from + index * from_stride, to + index * to_stride));
        (0..count as i32).flat_map(step).collect()
    });
    let mut expected = vec![POISON; 5000];
    pairs.into_iter().for_each(|(from, to)| expected[to as usize] = from as u32);
    let mut device = Device::new(program(&text)).unwrap();
    device.run(&RunOptions::default()).unwrap();
    assert!(device.memories().read(Vmem, 0..5000).unwrap() == expected);
    assert!(device.memories().read(Hbm, 0..129).is_none());
}

#[test]
fn jitter_lets_a_later_dma_finish_first() {
    let setup = describe(0, (Hbm, 0), (Vmem, 0), &[(1024, 1, 1)]);
    let two = program(&format!(
        ".hbm 4096\n{setup}{{ s1 = smov 1024 }}\n{{ dma.start f0, 0, s0, s0 }}\n{{ dma.start f1, 0, s0, s1 }}\n\
         {{ wait.dma f1, 1 }}\n.step \"first\"\n{{ wait.dma f0, 1 }}\n.endstep"
    ));
    let lost = |seed| {
        tpuc_runtime::time(&two, &options(|options| options.dma_jitter = seed)).unwrap().steps[0]
            .profile
            .wait_cycles
            .dma
    };
    assert_eq!(lost(None), 0);
    assert!((3..17).contains(&(0..20).filter(|&seed| lost(Some(seed)) > 0).count()));
}
