//! The time for which a transfer keeps the DMA engine busy. Its latency comes on top.

use tpuc_isa::{LANES, ROW_BYTES, Target};

use crate::plan::DmaDim;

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

/// The 512-byte rows that a DMA is charged for: a run takes whole ones, and a word on its own takes one.
pub fn rows_touched(dma_dims: &[DmaDim]) -> f64 {
    let Some((innermost, outer)) = dma_dims.split_first() else { return 1.0 };
    let in_a_run = if innermost.operand_stride == 1 { innermost.count.div_ceil(LANES) } else { innermost.count };
    outer.iter().fold(in_a_run as f64, |rows, dim| rows * dim.count as f64)
}
