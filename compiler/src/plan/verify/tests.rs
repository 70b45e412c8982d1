use tpuc_isa::LANES;
use tpuc_tensor::ElementType::F32;

use crate::graph::formula::Formula;
use crate::graph::map::{Axis, Dims};
use crate::plan::*;

fn axis(position: usize) -> Axis {
    Axis::from(position)
}

/// Copies 64 x 128 words from its first operand to its second, in four steps.
pub fn copy_kernel() -> (Plan, Tiling) {
    let (row, lane) = (axis(0), axis(1));
    let mut plan = Plan { sizes: Dims::from_slice(&[64, LANES]), ..Plan::default() };
    let extents = Dims::from_slice(&[16, LANES]);
    let mut tiling = Tiling {
        extents: extents.clone(),
        covered: vec![extents.clone()],
        grid: [(row, 4)].into_iter().collect(),
        sum_steps: 1,
        loops: vec![KernelLoop { period: 1, ..KernelLoop::default() }],
        vmem_rows: 64,
        ..Tiling::default()
    };
    let [from, to] = [(0, Direction::In), (1, Direction::Out)].map(|(operand, direction)| {
        let block = plan.blocks.push(Block::scratch(F32, &[row, lane], Some(lane), Some(row), Packing::Wide));
        plan.windows.push(Window {
            block,
            operand: OperandId::from_u32(operand),
            direction,
            first: 0,
            strides: vec![LANES as i64; 2],
            lane_stride: 1,
            starts: Vec::new(),
            scattered: Default::default(),
        });
        tiling.allocated[block] = extents.clone();
        block
    });
    let copy = Work::Map { formula: Formula::copy([F32]), inputs: vec![Source::Block(from)], outputs: vec![to] };
    let axes = [row, lane].into_iter().collect();
    plan.passes.push(Pass { axes, lane: Some(lane), row: Some(row), job: Job::Vector(vec![copy]) });
    (plan, tiling)
}

#[track_caller]
fn assert_refused(message: &str, damage: impl FnOnce(&mut Plan, &mut Tiling)) {
    let (mut plan, mut tiling) = copy_kernel();
    damage(&mut plan, &mut tiling);
    assert_eq!(plan.verify().and_then(|()| tiling.verify(&plan)), Err(message.to_owned()));
}

#[test]
fn a_sound_kernel_passes() {
    let (plan, tiling) = copy_kernel();
    assert_eq!(plan.verify(), Ok(()));
    assert_eq!(tiling.verify(&plan), Ok(()));
}

#[test]
fn malformed_blocks_and_windows_are_refused() {
    let [first, second] = [0, 1].map(BlockId::from_u32);
    assert_refused("block0 has an axis that the kernel lacks", |plan, _| plan.sizes.truncate(1));
    assert_refused("block0 cannot lie within block1", |plan, _| plan.blocks[first].within = Some(second));
    assert_refused("the window of block1 has the wrong rank", |plan, _| plan.windows[1].strides.clear());
    assert_refused("block0 has two windows", |plan, _| plan.windows[1].block = first);
}

#[test]
fn malformed_passes_are_refused() {
    assert_refused("pass 0 has one axis on both lanes and sublanes", |plan, _| plan.passes[0].row = Some(axis(1)));
    assert_refused("pass 0 lays a vreg along an axis that it does not sweep", |plan, _| plan.passes[0].axes.clear());
    assert_refused("pass 0 gives a formula too few inputs", |plan, _| {
        let outputs = plan.passes[0].writes();
        plan.passes[0].job = Job::Vector(vec![Work::Map {
            formula: Formula::copy([F32]),
            inputs: Vec::new(),
            outputs: outputs.to_vec(),
        }]);
    });
}

#[test]
fn a_block_must_be_filled_before_it_is_used() {
    assert_refused("pass 0 reads block0 before it is filled", |plan, _| _ = plan.windows.remove(0));
    assert_refused("block1 leaves the kernel, but nothing fills it", |plan, _| plan.passes.clear());
}

#[test]
fn the_grid_must_cover_the_axes() {
    assert_refused("a0 has 64 elements, and blocks of 0", |_, tiling| tiling.extents[0] = 0);
    assert_refused("the grid is [(a0, 3)], but the blocks make [(a0, 4)]", |_, tiling| tiling.grid[0].1 = 3);
    assert_refused("a0 is cut, but is needed whole", |plan, _| plan.uncut.push(axis(0)));
}

#[test]
fn the_loops_must_run_the_passes() {
    assert_refused("the loops do not run each pass once, in order", |_, tiling| tiling.loops.clear());
    assert_refused("loop 0 is out of step with the grid", |_, tiling| tiling.loops[0].period = 3);
    assert_refused("loop 0 and its pass disagree about the MXU", |_, tiling| {
        tiling.loops[0].mxu = Some(MxuMapping::default());
    });
}

#[test]
fn blocks_must_have_room() {
    let block = BlockId::from_u32(1);
    assert_refused("block1 has no room", |_, tiling| tiling.allocated[block].clear());
    assert_refused("block1 has less room than a block takes", |_, tiling| tiling.allocated[block][0] = 8);
}
