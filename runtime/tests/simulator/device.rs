//! The host's side of a run.

use std::ops::ControlFlow;

use tpuc_isa::descriptor::Space;
use tpuc_runtime::{Device, Error, Memories, Observer, POISON, Progress, RunOptions, time_observed};
use tpuc_tensor::{ElementType, Shape, Tensor};

use crate::support::*;

fn counting_from(first: u64, blocks: usize) -> Tensor {
    Tensor::from_bits(Shape::new(ElementType::U32, [8 * blocks, 128]), |index| first + index as u64)
}

fn loaded(blocks: usize) -> Device {
    let mut device = Device::new(increment(blocks as u32)).unwrap();
    device.write_parameter(0, &counting_from(0, blocks)).unwrap();
    device
}

#[test]
fn a_parameter_stays_resident_and_is_updated_in_place() {
    let mut device = loaded(4);
    for runs in 1..=3 {
        device.run(&RunOptions::default()).unwrap();
        assert!(device.read_result(0).unwrap() == counting_from(runs, 4));
    }
}

#[test]
fn jitter_changes_the_cycles_and_not_the_results() {
    let cycles = [None, Some(1), Some(2), Some(2)].map(|seed| {
        let mut device = loaded(40);
        let report = device.run(&options(|options| options.dma_jitter = seed)).unwrap();
        assert!(device.read_result(0).unwrap() == counting_from(1, 40));
        report.total.cycles
    });
    assert!(cycles[0] < cycles[1] && cycles[1] != cycles[2] && cycles[2] == cycles[3], "{cycles:?}");
}

#[test]
fn misuse_is_refused_by_name() {
    let mut device = Device::new(increment(2)).unwrap();
    let message = |error: Error| error.to_string();
    assert_eq!(message(device.run(&RunOptions::default()).unwrap_err()), "parameter 0 (x, u32[16,128]) has no input");
    let wrong = device.write_parameter(0, &counting_from(0, 1)).unwrap_err();
    assert_eq!(message(wrong), "parameter 0 (x) is u32[16,128], but the input is u32[8,128]");
    let extra = device.write_parameter(1, &counting_from(0, 2)).unwrap_err();
    assert_eq!(message(extra), "there is no parameter 1: the program has 1");
    assert!(matches!(device.read_result(0), Err(Error::NoResults)));

    let mut outside = increment(2);
    outside.hbm_bytes = 512;
    assert!(matches!(Device::new(outside), Err(Error::InvalidProgram(_))));
}

#[test]
fn padding_and_untouched_memory_are_poison() {
    let mut device = Device::new(program(".hbm 0x2c0000000\n.parameter \"x\" bf16[3] at 0")).unwrap();
    device.write_parameter(0, &Tensor::zeros(Shape::new(ElementType::Bf16, [3]))).unwrap();
    let half = POISON & 0xffff_0000;
    assert_eq!(device.memories().read(Space::Hbm, 0..4).unwrap(), [half, half, half, POISON]);
    assert_eq!(device.memories().read(Space::Hbm, 0xafff_ffff..0xb000_0000).unwrap(), [POISON]);
    assert!(f32::from_bits(POISON).is_nan() && tpuc_tensor::f16::from_bits(POISON as u16).is_nan());
}

#[test]
fn an_observer_sees_memory_after_each_step() {
    struct Peek(Vec<(usize, u32)>);
    impl Observer for Peek {
        fn after_step(&mut self, step: usize, memories: &mut Memories) {
            self.0.push((step, memories.read(Space::Vmem, 0..1).unwrap()[0]));
        }
    }
    let step =
        |value| format!(".step \"s{value}\"\n{{ v0 = vmov {value} ;; delay 1 }}\n{{ vst v0, [s0] }}\n.endstep\n");
    let mut device =
        Device::new(program(&format!(".step \"idle\"\n{{ nop }}\n.endstep\n{}{}", step(5), step(6)))).unwrap();
    for _ in 0..2 {
        let mut peek = Peek(Vec::new());
        device.run_observed(&RunOptions::default(), &mut peek).unwrap();
        assert_eq!(peek.0, [(0, POISON), (1, 5), (2, 6)]);
    }
}

#[test]
fn an_observer_can_cancel() {
    struct Impatient(Vec<u64>);
    impl Observer for Impatient {
        fn progress(&mut self, progress: &Progress) -> ControlFlow<()> {
            self.0.push(progress.cycles);
            if self.0.len() < 3 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        }
    }
    let (endless, mut observer) = (program(&format!("again: {{ br p0, again }}\n{NOPS}")), Impatient(Vec::new()));
    assert!(matches!(time_observed(&endless, &[], &RunOptions::default(), &mut observer), Err(Error::Cancelled)));
    assert!(observer.0.len() == 3 && observer.0.is_sorted_by(|earlier, later| earlier < later));
}
