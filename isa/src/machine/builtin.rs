//! The built-in targets. Each is written as what changed from an earlier chip.

use super::{Target, TargetError};
use crate::Format;

impl Target {
    /// The built-in targets, oldest chip first.
    pub fn builtins() -> Vec<Target> {
        vec![v2(), Target::default(), v4(), v5e(), v5p(), v6e(), v7()]
    }

    /// The built-in target of this name.
    pub fn builtin(name: &str) -> Option<Target> {
        Target::builtins().into_iter().find(|target| target.name == name)
    }

    /// The targets that a listing or a target file of this format can name.
    ///
    /// In format 1, a name stands for the chip as that format described it: with v3's bundle, latencies and IMEM.
    pub(crate) fn bases(format: Format) -> Vec<Target> {
        let v3 = Target::default();
        let with_v3_timings = |target: Target| Target {
            mxu_latency: v3.mxu_latency,
            eup_latency: v3.eup_latency,
            xlu_latency: v3.xlu_latency,
            dma_latency_ns: v3.dma_latency_ns,
            imem_bundles: v3.imem_bundles,
            ..target.into_format_1()
        };
        match format {
            Format::One => [v2(), v3.clone(), v4(), v5e(), v5p(), v6e()].map(with_v3_timings).into(),
            Format::Two => Target::builtins(),
        }
    }

    /// One of [`Target::bases`], or an error that lists the choices.
    pub(crate) fn base(name: &str, format: Format) -> Result<Target, TargetError> {
        let bases = Target::bases(format);
        bases.iter().find(|target| target.name == name).cloned().ok_or_else(|| {
            let names: Vec<&str> = bases.iter().map(|target| target.name.as_str()).collect();
            let of_format =
                if format == Format::NEWEST { String::new() } else { format!(" of format {}", format as u32) };
            TargetError::new(format!("{name:?} is not a built-in target{of_format}; they are {}", names.join(", ")))
        })
    }

    /// Whether its figures are those of a chip whose watts have been published.
    pub fn has_published_watts(&self) -> bool {
        [Target::default(), v4()].iter().any(|chip| chip.renamed(&self.name) == *self)
    }

    pub(super) fn renamed(&self, name: &str) -> Target {
        Target { name: name.to_owned(), ..self.clone() }
    }
}

/// Half of the chip's 90 W. It also stands in where no watts are published.
const V4_IDLE_WATTS: f64 = 45.0;

fn v2() -> Target {
    Target {
        clock_ghz: 0.7,
        mxus: 1,
        hbm_gib: 8.0,
        hbm_gb_per_s: 350.0,
        idle_watts: V4_IDLE_WATTS,
        ici_gb_per_s: 56.0,
        pod_chips: 256,
        pod_side: 16,
        wrap_chips: 16,
        ..Target::default().renamed("v2")
    }
}

fn v4() -> Target {
    Target {
        clock_ghz: 1.05,
        mxus: 4,
        xlus: 2,
        smem_kib: 1024,
        hbm_gb_per_s: 600.0,
        hbm_efficiency: 0.82,
        launch_ns: 100,
        push_slots: 2,
        pop_slots: 2,
        cmem_mib: 64,
        idle_watts: V4_IDLE_WATTS,
        megacore: 1,
        torus_dimensions: 3,
        ici_gb_per_s: 45.0,
        dcn_gb_per_s: 6.25,
        pod_chips: 4096,
        pod_side: 256,
        wrap_chips: 4,
        wrap_in_cubes: 1,
        ..Target::default().renamed("v4")
    }
}

fn v5e() -> Target {
    Target {
        clock_ghz: 1.5,
        cores_per_chip: 1,
        int8_speedup: 2,
        vmem_mib: 128,
        hbm_gb_per_s: 819.0,
        hbm_efficiency: 0.85,
        launch_ns: 300,
        alu_slots: 4,
        load_slots: 3,
        push_slots: 4,
        vregs: 64,
        cmem_mib: 0,
        imem_bundles: 65536,
        mxu_latency: 128,
        eup_latency: 6,
        xlu_latency: 106,
        dma_latency_ns: 300,
        megacore: 0,
        torus_dimensions: 2,
        ici_gb_per_s: 41.0,
        dcn_gb_per_s: 3.125,
        pod_chips: 256,
        pod_side: 16,
        wrap_chips: 16,
        wrap_in_cubes: 0,
        ..v4().renamed("v5e")
    }
}

fn v5p() -> Target {
    Target {
        clock_ghz: 1.75,
        cores_per_chip: 2,
        vmem_mib: 64,
        hbm_gib: 47.5,
        hbm_gb_per_s: 1382.5,
        megacore: 1,
        torus_dimensions: 3,
        ici_gb_per_s: 90.0,
        dcn_gb_per_s: 6.25,
        pod_chips: 8960,
        pod_side: 256,
        wrap_chips: 4,
        wrap_in_cubes: 1,
        ..v5e().renamed("v5p")
    }
}

fn v6e() -> Target {
    // The units' latencies were measured on a v5e alone.
    let Target { mxu_latency, eup_latency, xlu_latency, .. } = Target::default();
    Target {
        clock_ghz: 1.75,
        mxus: 2,
        mxu_size: 256,
        mxu_rows_per_cycle: 2,
        hbm_gib: 32.0,
        hbm_gb_per_s: 1640.0,
        hbm_efficiency: 0.87,
        mxu_latency,
        eup_latency,
        xlu_latency,
        eup_interval: 1,
        xlu_interval: 4,
        mxu_fifo: 256,
        ici_gb_per_s: 90.0,
        dcn_gb_per_s: 12.5,
        ..v5e().renamed("v6e")
    }
}

fn v7() -> Target {
    Target {
        clock_ghz: 2.2,
        cores_per_chip: 2,
        int8_speedup: 1,
        fp8_speedup: 2,
        vmem_mib: 64,
        hbm_gib: 96.0,
        hbm_gb_per_s: 3700.0,
        hbm_efficiency: 0.865,
        launch_ns: 800,
        store_slots: 2,
        torus_dimensions: 3,
        pod_chips: 9216,
        pod_side: 256,
        wrap_chips: 4,
        wrap_in_cubes: 1,
        ..v6e().renamed("v7")
    }
}
