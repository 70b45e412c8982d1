//! What follows from a target's figures: sizes, MXU geometry and DMA times.

use super::{LANES, ROW_BYTES, SUBLANES, Target};
use crate::{BundleShape, MxuFamily, MxuInput, Unit};

impl Target {
    pub fn shape(&self) -> BundleShape {
        let slots = [self.alu_slots, self.load_slots, self.store_slots, self.push_slots, self.pop_slots];
        BundleShape::new(slots.map(|count| count as u8), self.vregs as u8)
    }

    pub fn vmem_bytes(&self) -> u64 {
        u64::from(self.vmem_mib) << 20
    }

    pub fn vmem_rows(&self) -> u32 {
        (self.vmem_bytes() / ROW_BYTES as u64) as u32
    }

    pub fn cmem_bytes(&self) -> u64 {
        u64::from(self.cmem_mib) << 20
    }

    pub fn smem_words(&self) -> u32 {
        self.smem_kib * 256
    }

    pub fn hbm_bytes(&self) -> u64 {
        (self.hbm_gib * (1u64 << 30) as f64) as u64
    }

    /// The time that so many cycles take on the chip.
    pub fn seconds(&self, cycles: u64) -> f64 {
        cycles as f64 / (self.clock_mhz() as f64 * 1e6)
    }

    /// The time from a launch until the first bundle.
    pub fn launch_seconds(&self) -> f64 {
        f64::from(self.launch_ns) / 1e9
    }

    /// What a `host.call` takes beyond its DMA. The callback itself is taken to need no time.
    pub fn host_round_trip_cycles(&self) -> u64 {
        2 * self.cycles_of_ns(self.launch_ns)
    }

    /// How many units of this kind there are.
    pub fn units(&self, unit: Unit) -> u32 {
        match unit {
            Unit::Mxu => self.mxus,
            Unit::Xlu => self.xlus,
            Unit::Eup => 1,
        }
    }

    /// The vregs that one such unit's result FIFO holds.
    pub fn fifo_depth(&self, unit: Unit) -> u32 {
        match unit {
            Unit::Mxu => self.mxu_fifo,
            Unit::Xlu => self.xlu_fifo,
            Unit::Eup => self.eup_fifo,
        }
    }

    /// The extent of a weight tile in the contracted dimension. Its width is `mxu_size`.
    pub fn mxu_depth(&self, input: MxuInput) -> u32 {
        let speedup = match input.family() {
            MxuFamily::Bf16 => 1,
            MxuFamily::Int8 => self.int8_speedup,
            MxuFamily::Fp8 => self.fp8_speedup,
        };
        self.mxu_size * speedup
    }

    /// Whether the MXUs take fp8. If not, the vector ALU must widen it to bf16.
    pub fn multiplies_fp8(&self) -> bool {
        self.fp8_speedup > 1
    }

    /// The vregs that one result row spans.
    pub fn mxu_column_vregs(&self) -> u32 {
        self.mxu_size / LANES as u32
    }

    /// The weight pushes that fill a tile, transposed or not.
    pub fn mxu_pushes_per_tile(&self, input: MxuInput) -> u32 {
        self.mxu_depth(input) / input.rows_per_vreg() * self.mxu_column_vregs()
    }

    /// The pushes that make one group of rows.
    pub fn mxu_pushes_per_group(&self, input: MxuInput) -> u32 {
        self.mxu_depth(input) / LANES as u32
    }

    /// The FIFO entries that a group's last push takes.
    pub fn mxu_results_per_group(&self, input: MxuInput) -> u32 {
        input.rows_per_vreg() / SUBLANES as u32 * self.mxu_column_vregs()
    }

    /// The cycles for which one push holds an MXU's row input.
    pub fn mxu_row_interval(&self, input: MxuInput) -> u32 {
        input.rows_per_vreg().div_ceil(self.mxu_rows_per_cycle * self.mxu_pushes_per_group(input))
    }

    /// Cycles from a group's last push until its `index`th result, in FIFO order, may be popped.
    pub fn mxu_result_delay(&self, index: u32) -> u32 {
        self.mxu_latency + SUBLANES as u32 * (index / self.mxu_column_vregs()) / self.mxu_rows_per_cycle
    }

    /// The peak of all MXUs together, a multiply and an add counted as two.
    pub fn peak_flops_per_cycle(&self, input: MxuInput) -> u64 {
        2 * u64::from(self.mxus * self.mxu_rows_per_cycle * self.mxu_size * self.mxu_depth(input))
    }

    /// HBM's sustained bandwidth, for estimates. Cycles are counted with [`Target::hbm_ticks`].
    pub fn hbm_bytes_per_cycle(&self) -> f64 {
        self.hbm_mb_per_s() as f64 / self.clock_mhz() as f64
    }

    /// Cycles from a DMA's start until its transfer can begin.
    pub fn dma_latency_cycles(&self) -> u64 {
        self.cycles_of_ns(self.dma_latency_ns)
    }

    /// The same for a DMA that reaches CMEM and not HBM, which takes half as long.
    pub fn cmem_latency_cycles(&self) -> u64 {
        (u64::from(self.dma_latency_ns) * self.clock_mhz()).div_ceil(2 * 1000)
    }

    /// Rounded up.
    pub fn cycles_of_ns(&self, nanoseconds: u32) -> u64 {
        (u64::from(nanoseconds) * self.clock_mhz()).div_ceil(1000)
    }

    /// The whole cycles for which so many bytes occupy a link of this rate.
    pub fn link_cycles(&self, bytes: u64, gb_per_s: f64) -> u64 {
        let mb_per_s = (gb_per_s * 1e3).round() as u128;
        (u128::from(bytes) * u128::from(self.clock_mhz())).div_ceil(mb_per_s) as u64
    }

    /// The cores that make one device of a slice, and share its HBM.
    pub fn cores_per_device(&self) -> u32 {
        if self.megacore == 1 { self.cores_per_chip } else { 1 }
    }

    pub fn devices_per_chip(&self) -> u32 {
        self.cores_per_chip / self.cores_per_device()
    }

    /// CMEM's rates for reads and for writes.
    pub fn cmem_bytes_per_cycle(&self) -> [f64; 2] {
        [self.cmem_read_gb_per_s, self.cmem_write_gb_per_s].map(|rate| f64::from(rate) * 1e3 / self.clock_mhz() as f64)
    }

    /// The ticks, rounded up, for which so many bytes occupy CMEM at one of its two rates.
    pub fn cmem_ticks(&self, bytes: u64, gb_per_s: u32) -> u128 {
        let at_a_megabyte_a_second = u128::from(bytes) * u128::from(self.clock_mhz()) * self.ticks_per_cycle();
        at_a_megabyte_a_second.div_ceil(1000 * u128::from(gb_per_s))
    }

    /// A tick is the part of a cycle in which every time of HBM and VMEM is a whole number, so that none is rounded.
    pub fn ticks_per_cycle(&self) -> u128 {
        u128::from(self.hbm_mb_per_s()) * u128::from(self.dma_vmem_rows_per_cycle)
    }

    /// The ticks for which so many bytes occupy HBM.
    pub fn hbm_ticks(&self, bytes: u64) -> u128 {
        u128::from(bytes) * u128::from(self.clock_mhz()) * u128::from(self.dma_vmem_rows_per_cycle)
    }

    /// The ticks for which so many rows occupy VMEM's DMA port.
    pub fn vmem_ticks(&self, rows: u64) -> u128 {
        u128::from(rows) * u128::from(self.hbm_mb_per_s())
    }

    /// The transfer time of a DMA that runs alone, without its latency: the longer of its two times.
    pub fn transfer_cycles(&self, hbm_bytes: u64, vmem_rows: u64) -> u64 {
        let ticks = self.hbm_ticks(hbm_bytes).max(self.vmem_ticks(vmem_rows));
        u64::try_from(ticks.div_ceil(self.ticks_per_cycle())).unwrap_or(u64::MAX)
    }

    fn clock_mhz(&self) -> u64 {
        (self.clock_ghz * 1e3).round() as u64
    }

    fn hbm_mb_per_s(&self) -> u64 {
        (self.hbm_gb_per_s * self.hbm_efficiency * 1e3).round() as u64
    }
}
