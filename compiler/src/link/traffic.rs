//! The HBM traffic that no compiler could avoid, for the roofline.

use tpuc_tensor::Shape;

use crate::graph::Interface;
use crate::nest::{Home, Statement};
use crate::tile::{Direction, Step, TiledProgram};

/// Each result once, and each parameter once, but only as much of it as is gathered, sliced or updated in place.
pub fn least_hbm_bytes(program: &TiledProgram, interface: &Interface) -> u64 {
    // For each parameter, the elements that are read and those that are written.
    let mut touched = vec![[0usize; 2]; interface.parameters.len()];
    for statement in &program.statements {
        let may_repeat = matches!(statement, Statement::While { .. });
        statement.for_each_step(&mut |step| {
            let Step::Launch(launch) = step else { return };
            let plan = &program.kernels[launch.kernel].plan;
            for window in &plan.windows {
                let Home::Parameter(port) = program.buffers[launch.bindings[window.operand].buffer].home else {
                    continue;
                };
                let extents = plan.blocks[window.block].dims.iter().map(|dim| dim.elements(&plan.sizes));
                // A slice that moves in a loop is taken to cover everything.
                let roams = may_repeat && !window.starts.is_empty() && window.scattered.is_empty();
                let elements = if roams { usize::MAX } else { extents.fold(1, usize::saturating_mul) };
                let so_far = &mut touched[port.index][window.direction as usize];
                *so_far = so_far.saturating_add(if port.plane == 0 { elements } else { 0 });
            }
        });
    }
    let part =
        |shape: &Shape, elements: usize| shape.bytes().min(elements.saturating_mul(shape.element.bytes())) as u64;
    let read = interface
        .parameters
        .iter()
        .zip(&touched)
        .map(|((_, shape), touched)| part(shape, touched[Direction::In as usize]));
    let written = interface.results.iter().enumerate().map(|(index, shape)| {
        part(shape, interface.donor(index).map_or(usize::MAX, |donor| touched[donor][Direction::Out as usize]))
    });
    read.chain(written).sum()
}

pub fn matrix_work(nests: &[crate::nest::Nest], program: &TiledProgram) -> tpuc_isa::Work {
    let mut work = tpuc_isa::Work::default();
    for nest in nests.iter().filter(|nest| matches!(nest.kind, crate::nest::Kind::Contract { is_repeat: false, .. })) {
        let flops = nest.sizes.iter().fold(2u64, |flops, &size| flops.saturating_mul(size as u64));
        let is_int8 = crate::tile::mxu_input(program.buffers[nest.loads[0].array].ty).is_int8();
        let int8_flops = if is_int8 { flops } else { 0 };
        work = work.saturating_add(tpuc_isa::Work { flops, int8_flops, ..tpuc_isa::Work::default() });
    }
    work
}
