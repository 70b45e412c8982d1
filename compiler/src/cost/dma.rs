//! The time for which a transfer keeps the DMA engine busy. Its latency comes on top.

use tpuc_isa::{ROW_BYTES, Target};

/// For so many 512-byte rows between HBM and VMEM: the slower of the two memories sets the pace.
pub fn hbm_cycles(rows: f64, target: &Target) -> f64 {
    let in_hbm = ROW_BYTES as f64 / target.hbm_bytes_per_cycle();
    let in_vmem = 1.0 / f64::from(target.dma_vmem_rows_per_cycle);
    rows * in_hbm.max(in_vmem)
}

/// For so many rows within VMEM, each of which is both read and written.
pub fn vmem_cycles(rows: f64, target: &Target) -> f64 {
    2.0 * rows / f64::from(target.dma_vmem_rows_per_cycle)
}
