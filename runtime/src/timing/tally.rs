//! Counts of what some bundles did.

use tpuc_isa::{Class, Instruction, LANES, MAX_UNITS, Opcode, Target, Unit};

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub bundles: u64,
    pub delay: u64,
    pub wait_dma: u64,
    pub wait_mxu: u64,
    pub wait_xlu: u64,
    pub wait_eup: u64,
    pub scalar_ops: u64,
    pub vector_ops: u64,
    pub loads: u64,
    pub stores: u64,
    /// The cycles for which each MXU's row input was held.
    pub mxu_rows: [u64; MAX_UNITS as usize],
    /// The same for the weight inputs, the XLUs and the EUP, each summed over its units.
    pub mxu_weights: u64,
    pub xlu: u64,
    pub eup: u64,
    /// Padding included.
    pub mxu_flops: u64,
    /// For energy: the part of `mxu_flops` that is on int8, and of `vector_ops` those that cost more than an integer's
    /// addition.
    pub mxu_int8_flops: u64,
    pub float_additions: u64,
    pub float_multiplies: u64,
    pub integer_multiplies: u64,
}

impl Tally {
    #[inline]
    pub fn cycles(&self) -> u64 {
        self.bundles + self.delay + self.wait_dma + self.wait_mxu + self.wait_xlu + self.wait_eup
    }

    /// The units that it waited for, and for how long.
    #[inline]
    pub fn unit_waits(&self) -> impl Iterator<Item = (Unit, u64)> {
        let waits = [(Unit::Mxu, self.wait_mxu), (Unit::Xlu, self.wait_xlu), (Unit::Eup, self.wait_eup)];
        waits.into_iter().filter(|&(_, cycles)| cycles > 0)
    }

    pub fn wait_for(&mut self, unit: Unit) -> &mut u64 {
        match unit {
            Unit::Mxu => &mut self.wait_mxu,
            Unit::Xlu => &mut self.wait_xlu,
            Unit::Eup => &mut self.wait_eup,
        }
    }

    pub fn count_vector_op(&mut self, opcode: Opcode) {
        use Opcode::*;
        self.vector_ops += 1;
        match opcode {
            VMulF => self.float_multiplies += 1,
            VMul | VMulHiU | VMulHiS => self.integer_multiplies += 1,
            VAddF | VSubF | VFloor | VCeil | VTrunc | VRoundEven | VFloatToInt | VIntToFloat => {
                self.float_additions += 1
            }
            _ => {}
        }
    }

    pub fn count_push(&mut self, target: &Target, push: &Instruction, interval: u32) {
        let busy = match push.opcode.class() {
            Class::MxuRows(input) | Class::MxuSwitchRows(input) => {
                let flops = 2 * u64::from(input.rows_per_vreg() * LANES as u32 * target.mxu_size);
                self.mxu_flops += flops;
                self.mxu_int8_flops += if input.is_int8() { flops } else { 0 };
                &mut self.mxu_rows[usize::from(push.unit)]
            }
            Class::MxuWeights(_) | Class::MxuWeightsTransposed(_) => &mut self.mxu_weights,
            Class::Eup => &mut self.eup,
            Class::Xlu | Class::XluTranspose | Class::XluPattern => &mut self.xlu,
            class => unreachable!("{class:?} feeds no unit"),
        };
        *busy += u64::from(interval);
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.bundles += other.bundles;
        self.delay += other.delay;
        self.wait_dma += other.wait_dma;
        self.wait_mxu += other.wait_mxu;
        self.wait_xlu += other.wait_xlu;
        self.wait_eup += other.wait_eup;
        self.scalar_ops += other.scalar_ops;
        self.vector_ops += other.vector_ops;
        self.loads += other.loads;
        self.stores += other.stores;
        self.mxu_rows.iter_mut().zip(other.mxu_rows).for_each(|(sum, cycles)| *sum += cycles);
        self.mxu_weights += other.mxu_weights;
        self.xlu += other.xlu;
        self.eup += other.eup;
        self.mxu_flops += other.mxu_flops;
        self.mxu_int8_flops += other.mxu_int8_flops;
        self.float_additions += other.float_additions;
        self.float_multiplies += other.float_multiplies;
        self.integer_multiplies += other.integer_multiplies;
    }
}
