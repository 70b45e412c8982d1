//! The instructions by which a program checks itself.

use tpuc_isa::descriptor::Space::{Hbm, Vmem};
use tpuc_runtime::FaultKind;

use crate::support::*;

#[test]
fn a_range_is_unsigned_and_leaves_out_its_bound() {
    let check = |value: i32| format!("{{ s1 = smov {value} }}\n{{ check.range s1, 8 }}\n{{ halt }}");
    assert!(run(&check(0)).is_ok() && run(&check(7)).is_ok());
    for value in [8, -1] {
        let fault = fault(&check(value));
        assert_eq!(
            (fault.kind, fault.message),
            (FaultKind::Range, format!("a value is {value}, and must be from 0 to 7"))
        );
    }
}

#[test]
fn a_flag_passes_only_at_rest() {
    let start = format!("{}\n{{ dma.start f1, 0, s0, s0 }}", copy((Hbm, 0), (Vmem, 0), 128));
    let check = |before: &str| format!(".hbm 512\n{before}\n{{ check.flag f1 }}\n{{ halt }}");
    run(&check(&format!("{start}\n{{ wait.dma f1, 1 }}"))).unwrap();
    for before in [&start, "{ flag.add f1, 2 }"] {
        let fault = fault(&check(before));
        assert_eq!(fault.kind, FaultKind::Halt);
        assert_eq!(fault.other.unwrap().address + 1, fault.place.address);
    }
}
