//! The table of figures, which drives the `Target` type, its limits, target files and `docs/targets.md`.
//!
//! A row reads: name, type, v3's value, limits, origin, meaning. A figure that format 1 lacks also gives the value that
//! a file of that format implies.

use super::TargetError;
use crate::{Format, MxuInput};

/// Whether a figure comes from Google's publications, was timed on a chip by others, or is our choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Published,
    Measured,
    Assumed,
}

/// One row of the table. Every figure fits an `f64` exactly, so that is how files carry them.
pub(crate) struct Figure {
    pub name: &'static str,
    pub least: f64,
    pub most: f64,
    pub origin: Origin,
    pub meaning: &'static str,
    /// For a figure that format 2 added: the value that gives the machine of format 1.
    in_format_1: Option<f64>,
    pub get: fn(&Target) -> f64,
    put: fn(&mut Target, f64),
}

macro_rules! figures {
    ($($name:ident: $type:ty = $v3:literal, $least:literal ..= $most:literal, $origin:ident, $meaning:literal
        $(, in_format_1 $implied:literal)?;)*) => {
        /// The figures of one TensorCore. The default is `v3`. Latencies and intervals are in cycles.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct Target {
            /// A label for reports; nothing depends on it.
            pub name: String,
            $(#[doc = $meaning] pub $name: $type,)*
        }

        impl Default for Target {
            fn default() -> Target {
                Target { name: "v3".to_owned(), $($name: $v3,)* }
            }
        }

        pub(crate) static FIGURES: &[Figure] = &[$(Figure {
            name: stringify!($name),
            least: $least as f64,
            most: $most as f64,
            origin: Origin::$origin,
            meaning: $meaning,
            in_format_1: figures!(@optional $($implied)?),
            get: |target| target.$name.into(),
            put: |target, value| target.$name = value as $type,
        },)*];
    };
    (@optional) => { None };
    (@optional $value:literal) => { Some($value as f64) };
}

figures! {
    clock_ghz: f64 = 0.94, 0.01..=10.0, Published, "The clock, used to the nearest MHz";
    cores_per_chip: u32 = 2, 1..=64, Published, "TensorCores on the chip";
    mxus: u32 = 2, 1..=8, Published, "Matrix units";
    mxu_size: u32 = 128, 128..=256, Published, "The side of an MXU's tile: 128 or 256";
    mxu_rows_per_cycle: u32 = 1, 1..=8, Published, "Rows that an MXU multiplies in a cycle: 1, 2, 4 or 8";
    int8_speedup: u32 = 1, 1..=2, Published, "How many times deeper an int8 tile is than a bf16 one";
    xlus: u32 = 1, 1..=8, Published, "Cross-lane units";
    vmem_mib: u32 = 16, 1..=1024, Published, "Vector memory";
    smem_kib: u32 = 16, 16..=16384, Published, "Scalar memory";
    hbm_gib: f64 = 16.0, 0.001..=1024.0, Published, "This core's share of HBM";
    hbm_gb_per_s: f64 = 450.0, 1.0..=100000.0, Published, "This core's share of HBM's nominal bandwidth";
    imem_bundles: u32 = 8192, 4096..=65536, Assumed, "Instruction memory";
    scalar_latency: u32 = 1, 1..=8, Assumed, "Scalar ALU";
    scalar_multiply_latency: u32 = 2, 1..=32, Assumed, "Scalar multiply";
    scalar_divide_latency: u32 = 9, 1..=64, Assumed, "Scalar divide and remainder";
    smem_load_latency: u32 = 6, 1..=64, Assumed, "SMEM load";
    branch_delay_bundles: u32 = 4, 1..=8, Assumed, "Bundles that execute after a branch, call or return";
    vector_load_latency: u32 = 1, 1..=16, Assumed, "Vector load";
    pop_latency: u32 = 1, 1..=16, Assumed, "Pop from a result FIFO";
    vector_latency: u32 = 2, 1..=16, Published, "Vector ALU";
    vector_to_scalar_latency: u32 = 49, 1..=256, Assumed, "Vector to scalar";
    eup_latency: u32 = 13, 1..=128, Assumed, "EUP, from start to pop";
    eup_interval: u32 = 2, 1..=16, Assumed, "Cycles between EUP starts";
    eup_fifo: u32 = 32, 4..=1024, Assumed, "Vregs in the EUP's result FIFO";
    xlu_latency: u32 = 128, 1..=1024, Assumed, "XLU, from push to pop; for a transpose, from its last push";
    xlu_interval: u32 = 8, 1..=32, Assumed, "Cycles between pushes to one XLU";
    xlu_fifo: u32 = 64, 16..=1024, Assumed, "Vregs in an XLU's result FIFO";
    mxu_latency: u32 = 192, 1..=1024, Assumed, "MXU, from a row group's last push to its first pop";
    mxu_weight_interval: u32 = 4, 1..=32, Assumed, "Cycles that a weight push holds an MXU's weight input";
    mxu_transposed_weight_interval: u32 = 8, 1..=32, Assumed, "The same for a transposed push";
    mxu_fifo: u32 = 64, 4..=1024, Assumed, "Vregs in an MXU's result FIFO";
    dma_latency_ns: u32 = 350, 0..=100000, Assumed, "Time from a DMA's start until its transfer can begin";
    dmas_in_flight: u32 = 256, 32..=4096, Assumed, "DMAs that may be in flight at once";
    dma_vmem_rows_per_cycle: u32 = 8, 1..=64, Assumed, "VMEM rows that all DMAs together move in a cycle";
    hbm_efficiency: f64 = 0.9, 0.01..=1.0, Measured, "The share of that bandwidth that HBM sustains; their product is used to the nearest MB/s", in_format_1 1;
    launch_ns: u32 = 300, 0..=1000000, Measured, "Added once to the time of a run", in_format_1 0;
    alu_slots: u32 = 2, 1..=8, Published, "Vector ALU slots in a bundle", in_format_1 2;
    load_slots: u32 = 1, 1..=8, Published, "Vector load slots", in_format_1 1;
    store_slots: u32 = 1, 1..=8, Published, "Vector store slots", in_format_1 1;
    push_slots: u32 = 1, 1..=8, Published, "Matrix push slots", in_format_1 1;
    pop_slots: u32 = 1, 1..=8, Published, "Matrix pop slots", in_format_1 1;
    vregs: u32 = 32, 32..=64, Published, "Vector registers: 32 or 64", in_format_1 32;
    fp8_speedup: u32 = 1, 1..=2, Published, "2 if the MXUs take fp8, in tiles twice as deep as bf16's; 1 if they do not", in_format_1 1;
    cmem_mib: u32 = 0, 0..=4096, Published, "This core's share of CMEM, a memory between HBM and VMEM", in_format_1 0;
    cmem_read_gb_per_s: u32 = 2000, 1..=100000, Published, "The rate at which DMAs read CMEM", in_format_1 2000;
    cmem_write_gb_per_s: u32 = 1000, 1..=100000, Published, "The rate at which they write it, at the same time", in_format_1 1000;
    idle_watts: f64 = 61.5, 0.0..=10000.0, Published, "This core's share of the power that the chip draws when idle", in_format_1 61.5;
    megacore: u32 = 0, 0..=1, Published, "1 if a chip's cores make one device", in_format_1 0;
    torus_dimensions: u32 = 2, 1..=3, Published, "The axes of a slice of chips", in_format_1 2;
    ici_gb_per_s: f64 = 63.0, 0.001..=100000.0, Measured, "The rate of a link between two chips, each way", in_format_1 63;
    ici_hop_ns: u32 = 1000, 0..=1000000, Published, "The latency of that link", in_format_1 1000;
    dcn_gb_per_s: f64 = 3.125, 0.001..=100000.0, Published, "A chip's rate to other slices, each way", in_format_1 3.125;
    dcn_latency_ns: u32 = 50000, 0..=100000000, Assumed, "The latency from one slice to another", in_format_1 50000;
    pod_chips: u32 = 1024, 1..=65536, Published, "The most chips in a slice", in_format_1 1024;
    pod_side: u32 = 32, 1..=65536, Published, "The most chips along one axis of it", in_format_1 32;
    wrap_chips: u32 = 32, 0..=65536, Published, "An axis wraps round if its length is a multiple of this; with 0, none does", in_format_1 32;
    wrap_in_cubes: u32 = 0, 0..=1, Published, "1 if no axis wraps unless all of them can", in_format_1 0;
}

impl Figure {
    /// Those that a file of this format has.
    pub fn all_in(format: Format) -> impl Iterator<Item = &'static Figure> {
        FIGURES.iter().filter(move |figure| format > Format::One || figure.in_format_1.is_none())
    }

    fn check(&self, value: f64) -> Result<(), TargetError> {
        let Figure { name, least, most, .. } = self;
        if (least..=most).contains(&&value) {
            return Ok(());
        }
        Err(TargetError::new(format!("`{name}` must be from {least} to {most}, not {value}")))
    }
}

impl Target {
    /// Resets the figures that format 1 lacks to what it implies: v3's bundle, HBM at its nominal rate, no launch time.
    pub(crate) fn into_format_1(mut self) -> Target {
        for figure in FIGURES {
            if let Some(value) = figure.in_format_1 {
                (figure.put)(&mut self, value);
            }
        }
        self
    }

    /// Changes the figure that a target file calls `name`. [`Target::validate`] checks the figures together.
    pub fn set(&mut self, name: &str, value: f64) -> Result<(), TargetError> {
        let figure = FIGURES.iter().find(|figure| figure.name == name).ok_or_else(|| {
            let hint = crate::suggest(name, FIGURES.iter().map(|figure| figure.name).chain(["base", "name"]));
            TargetError::new(format!("a target has no figure `{}`{hint}", name.escape_debug()))
        })?;
        figure.check(value)?;
        (figure.put)(self, value);
        if (figure.get)(self) != value {
            return Err(TargetError::new(format!("`{name}` must be a whole number, not {value}")));
        }
        Ok(())
    }

    /// Checks that every figure is within its limits, and that they make a machine that can work.
    pub fn validate(&self) -> Result<(), TargetError> {
        FIGURES.iter().try_for_each(|figure| figure.check((figure.get)(self)))?;
        let group = self.mxu_results_per_group(MxuInput::S8);
        let problem = if !self.mxu_size.is_power_of_two() {
            format!("`mxu_size` must be 128 or 256, not {}", self.mxu_size)
        } else if !self.mxu_rows_per_cycle.is_power_of_two() {
            format!("`mxu_rows_per_cycle` must be 1, 2, 4 or 8, not {}", self.mxu_rows_per_cycle)
        } else if !self.vregs.is_power_of_two() {
            format!("`vregs` must be 32 or 64, not {}", self.vregs)
        } else if self.mxu_fifo < group {
            format!("`mxu_fifo` must hold the {group} results of one group of int8 rows, not {}", self.mxu_fifo)
        } else {
            return Ok(());
        };
        Err(TargetError::new(problem))
    }
}
