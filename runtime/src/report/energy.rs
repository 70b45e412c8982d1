//! Joules, from what the units and the memories did.
//!
//! The prices are those of a 7 nm process, from table 2 of "Ten Lessons From Three Generations Shaped Google's TPUv4i"
//! (ISCA 2021). It has none for registers, wires or clocks, so those count only as far as the idle power holds them.

use serde::Serialize;
use tpuc_isa::{LANES, ROW_BYTES, SUBLANES, Target};

use super::traffic::Served;
use crate::timing::Tally;

// Picojoules for one operation on one element.
const INT8_MULTIPLY: f64 = 0.07;
const INT32_ADD: f64 = 0.03;
const INT32_MULTIPLY: f64 = 1.48;
const BF16_MULTIPLY: f64 = 0.21;
const F32_ADD: f64 = 0.38;
const F32_MULTIPLY: f64 = 1.31;
/// Not published. It is taken for a quadratic that interpolates a table.
const EUP_FUNCTION: f64 = 2.0 * (F32_MULTIPLY + F32_ADD);

// Picojoules for a byte. The table gives them for 64 bits.
const SRAM_OF_32_KB: f64 = 8.5 / 8.0;
const SRAM_OF_1_MB: f64 = 14.0 / 8.0;
/// The low end of 250 to 450. With more, a v4 whose MXUs are busy would be well above the most that Google has measured.
const HBM: f64 = 250.0 / 8.0;

const VREG_ELEMENTS: f64 = (SUBLANES * LANES) as f64;
const VREG_BYTES: f64 = (SUBLANES * ROW_BYTES) as f64;

/// Joules, by what took them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Energy {
    pub mxu: f64,
    pub vector: f64,
    pub eup: f64,
    pub xlu: f64,
    /// With the fetching of bundles from IMEM.
    pub scalar: f64,
    pub vmem: f64,
    pub cmem: f64,
    pub hbm: f64,
    /// The core's share of what the chip draws whatever it does.
    pub idle: f64,
}

impl Energy {
    pub(super) fn of(tally: &Tally, served: &Served, seconds: f64, target: &Target) -> Energy {
        let cheap_ops = tally.vector_ops - tally.float_additions - tally.float_multiplies - tally.integer_multiplies;
        let for_each_element = cheap_ops as f64 * INT32_ADD
            + tally.float_additions as f64 * F32_ADD
            + tally.float_multiplies as f64 * F32_MULTIPLY
            + tally.integer_multiplies as f64 * INT32_MULTIPLY;
        // No price is published for fp8, which counts as bf16.
        let float_products = (tally.mxu_flops - tally.mxu_int8_flops) as f64 / 2.0;
        let int8_products = tally.mxu_int8_flops as f64 / 2.0;
        let eup_starts = tally.eup as f64 / f64::from(target.eup_interval);
        let xlu_pushes = tally.xlu as f64 / f64::from(target.xlu_interval);
        let code_bytes = tally.bundles as f64 * target.shape().bytes() as f64;
        let vmem_bytes = (tally.loads + tally.stores) as f64 * VREG_BYTES + served.vmem_rows * ROW_BYTES as f64;

        let joules = |picojoules: f64| picojoules / 1e12;
        Energy {
            mxu: joules(float_products * (BF16_MULTIPLY + F32_ADD) + int8_products * (INT8_MULTIPLY + INT32_ADD)),
            vector: joules(for_each_element * VREG_ELEMENTS),
            eup: joules(eup_starts * VREG_ELEMENTS * EUP_FUNCTION),
            // Each vreg is written to the unit's buffer, and read from it.
            xlu: joules(xlu_pushes * 2.0 * VREG_BYTES * SRAM_OF_32_KB),
            scalar: joules(tally.scalar_ops as f64 * INT32_ADD + code_bytes * SRAM_OF_1_MB),
            vmem: joules(vmem_bytes * SRAM_OF_1_MB),
            cmem: joules((served.cmem_read_bytes + served.cmem_write_bytes) * SRAM_OF_1_MB),
            hbm: joules(served.hbm_bytes * HBM),
            idle: seconds * target.idle_watts,
        }
    }

    pub(super) fn total(&self) -> f64 {
        let Energy { mxu, vector, eup, xlu, scalar, vmem, cmem, hbm, idle } = self;
        mxu + vector + eup + xlu + scalar + vmem + cmem + hbm + idle
    }

    pub(super) fn plus(self, other: Energy) -> Energy {
        Energy {
            mxu: self.mxu + other.mxu,
            vector: self.vector + other.vector,
            eup: self.eup + other.eup,
            xlu: self.xlu + other.xlu,
            scalar: self.scalar + other.scalar,
            vmem: self.vmem + other.vmem,
            cmem: self.cmem + other.cmem,
            hbm: self.hbm + other.hbm,
            idle: self.idle + other.idle,
        }
    }
}

/// Nothing draws power for no time.
pub(super) fn mean_watts(joules: f64, seconds: f64) -> f64 {
    if seconds > 0.0 { joules / seconds } else { 0.0 }
}
