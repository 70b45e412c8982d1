use std::sync::Arc;

use tpuc_isa::LANES;
use tpuc_tensor::ElementType;

use crate::cost::Estimate;
use crate::fuse::{Kernel, KernelId, Launch, Step, TiledProgram};
use crate::graph::SourceId;
use crate::nest::{Buffer, BufferId, Buffers, Home, Layout, Nest, Statement};
use crate::plan::{Chunk, OperandId, copy_kernel};
use crate::tile::Binding;

/// One kernel, launched to copy b0 to b1 and then b1 to b2.
fn two_copies() -> TiledProgram {
    let (dims, source) = ([64, LANES], SourceId::from_u32(0));
    let buffer = Buffer {
        ty: ElementType::F32,
        dims: dims.into_iter().collect(),
        home: Home::Temporary,
        layout: Layout::row_major(&dims, 1),
        index_limit: None,
        starts_undefined: false,
        source,
    };
    let buffers: Buffers = std::iter::repeat_n(buffer, 3).collect();
    let (plan, tiling) = copy_kernel();
    let launch = |first: u32| {
        let [from, to] = [first, first + 1].map(BufferId::from_u32);
        let bind = |buffer| Binding { buffer, is_read: buffer == from, is_written: buffer == to, is_index: false };
        Statement::Step(Step::Launch(Launch {
            kernel: KernelId::from_u32(0),
            bindings: [from, to].into_iter().map(bind).collect(),
            sources: vec![source],
            nests: vec![Nest::copy(from, to, &buffers, source)],
            chunk: Chunk::whole(tiling.steps()),
            second_half: None,
        }))
    };
    let statements = vec![launch(0), launch(1)];
    let kernel = Kernel { plan: Arc::new(plan), tiling: Arc::new(tiling), estimate: Estimate::default() };
    TiledProgram { buffers, kernels: std::iter::once(kernel).collect(), statements, second_core: None }
}

/// Damages the first launch.
#[track_caller]
fn assert_refused(message: &str, damage: impl FnOnce(&mut Launch)) {
    let mut program = two_copies();
    let Statement::Step(Step::Launch(launch)) = &mut program.statements[0] else { panic!("not a launch") };
    damage(launch);
    assert_eq!(program.verify(), Err(message.to_owned()));
}

#[test]
fn a_sound_program_passes() {
    assert_eq!(two_copies().verify(), Ok(()));
}

#[test]
fn its_kernels_are_verified() {
    let mut program = two_copies();
    Arc::make_mut(&mut program.kernels[KernelId::from_u32(0)].tiling).loops.clear();
    assert_eq!(program.verify(), Err("in kernel0, the loops do not run each pass once, in order".to_owned()));
}

#[test]
fn a_launch_must_suit_its_kernel() {
    let output = OperandId::from_u32(1);
    assert_refused("kernel1 is launched, but does not exist", |launch| launch.kernel = KernelId::from_u32(1));
    assert_refused("a launch of kernel0 does not bind operand0", |launch| launch.bindings.clear());
    assert_refused("a launch of kernel0 binds a buffer twice", |launch| {
        launch.bindings[output].buffer = BufferId::from_u32(0);
    });
    assert_refused("a launch of kernel0 moves operand1 in a direction that its binding does not allow", |launch| {
        launch.bindings[output].is_written = false;
    });
}

#[test]
fn a_value_that_another_launch_reads_must_be_written() {
    assert_refused("a launch of kernel0 keeps b1 to itself, though it is needed outside", |launch| {
        launch.bindings[OperandId::from_u32(1)].buffer = BufferId::from_u32(2);
    });
}
