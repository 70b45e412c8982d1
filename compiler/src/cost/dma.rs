//! The time for which a transfer keeps the DMA engine busy. Its latency comes on top.

use tpuc_isa::{LANES, ROW_BYTES, Target};

use super::Location;
use crate::plan::{Direction, DmaDim};

/// For so many 512-byte rows between HBM and VMEM: the slower of the two memories sets the pace.
pub fn hbm_cycles_of_rows(rows: f64, target: &Target) -> f64 {
    let in_hbm = ROW_BYTES as f64 / target.hbm_bytes_per_cycle();
    let in_vmem = 1.0 / f64::from(target.dma_vmem_rows_per_cycle);
    rows * in_hbm.max(in_vmem)
}

/// For so many rows within VMEM, each of which is both read and written.
pub fn vmem_cycles_of_rows(rows: f64, target: &Target) -> f64 {
    2.0 * rows / f64::from(target.dma_vmem_rows_per_cycle)
}

/// For so many rows between CMEM and VMEM.
fn cmem_cycles_of_rows(rows: f64, direction: Direction, target: &Target) -> f64 {
    let [reading, writing] = target.cmem_bytes_per_cycle();
    let in_cmem = ROW_BYTES as f64 / if direction == Direction::In { reading } else { writing };
    rows * in_cmem.max(1.0 / f64::from(target.dma_vmem_rows_per_cycle))
}

/// For one DMA of a window.
pub fn window_cycles(dma_dims: &[DmaDim], location: Location, direction: Direction, target: &Target) -> f64 {
    let (in_operand, in_block) = (operand_rows(dma_dims), block_rows(dma_dims));
    let through_the_port = in_block / f64::from(target.dma_vmem_rows_per_cycle);
    through_the_port.max(match location {
        Location::Vmem => vmem_cycles_of_rows((in_operand + in_block) / 2.0, target),
        Location::Cmem => cmem_cycles_of_rows(in_operand, direction, target),
        Location::Hbm | Location::HbmOverlapped => hbm_cycles_of_rows(in_operand, target),
    })
}

/// The 512-byte rows that a DMA is charged for in its operand: a run takes whole ones, and a word on its own takes one.
fn operand_rows(dma_dims: &[DmaDim]) -> f64 {
    let (mut run, mut outer) = (1, dma_dims);
    while let Some((dim, rest)) = outer.split_first().filter(|(dim, _)| dim.operand_stride == run as i64) {
        (run, outer) = (run * dim.count, rest);
    }
    outer.iter().fold(run.div_ceil(LANES) as f64, |rows, dim| rows * dim.count as f64)
}

/// The same in its block, where the innermost dimension runs along the lanes.
fn block_rows(dma_dims: &[DmaDim]) -> f64 {
    let Some((innermost, outer)) = dma_dims.split_first() else { return 1.0 };
    let in_a_run = if innermost.block_stride == 1 { innermost.count.div_ceil(LANES) } else { innermost.count };
    outer.iter().fold(in_a_run as f64, |rows, dim| rows * dim.count as f64)
}
