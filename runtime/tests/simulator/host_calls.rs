//! `host.call`: what the host is given, what comes back and when, and the hazards of a DMA, which it shares.

use tpuc_isa::descriptor::Space::{self, Hbm, Smem, Vmem};
use tpuc_runtime::{Device, Error, FaultKind, Report, RunOptions};
use tpuc_tensor::{ElementType, Shape, Tensor};

use crate::support::*;

const BUFFERS: &str = ".hbm 1024\n.parameter \"x\" u32[128] at 0\n.result \"y\" u32[128] at 512\n";
const CALL: &str = "{ s1 = smov 7 }\n{ host.call f0, 0, s0, s0, s1 }\n";
const WAIT: &str = "{ wait.dma f0, 1 }\n";

fn from_the_parameter(to: (Space, u64), then: &str) -> (Result<Report, Error>, Device) {
    let mut device =
        Device::new(program(&format!("{BUFFERS}{}{then}", describe(0, (Hbm, 0), to, &[(128, 1, 1)])))).unwrap();
    device.write_parameter(0, &Tensor::from_bits(Shape::new(ElementType::U32, [128]), |at| at as u64)).unwrap();
    (device.run_observed(&RunOptions::default(), &mut Adder), device)
}

#[test]
fn the_reply_lands_a_round_trip_later_than_a_dma_would() {
    let (called, mut device) = from_the_parameter((Hbm, 128), &format!("{CALL}{WAIT}"));
    assert!(device.read_result(0).unwrap().as_slice::<u32>().iter().copied().eq(7..135));
    let (copied, _) = from_the_parameter((Hbm, 128), &format!("{{ nop }}\n{{ dma.start f0, 0, s0, s0 }}\n{WAIT}"));
    let target = &device.program().target;
    assert_eq!(called.unwrap().total.cycles - copied.unwrap().total.cycles, 2 * target.cycles_of_ns(target.launch_ns));
}

#[test]
fn it_faults_as_a_dma_does_and_on_smem() {
    for (to, then, kind) in [
        ((Vmem, 0), format!("{CALL}{{ v0 = vld [s0 + 0] }}\n{WAIT}"), FaultKind::Memory),
        ((Hbm, 128), CALL.to_owned(), FaultKind::Halt),
        ((Smem, 64), format!("{CALL}{WAIT}"), FaultKind::Illegal),
    ] {
        let (outcome, _) = from_the_parameter(to, &then);
        assert!(matches!(&outcome, Err(Error::Fault(fault)) if fault.kind == kind), "{:?}", outcome.err());
    }
}
