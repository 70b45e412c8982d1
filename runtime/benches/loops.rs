//! Times the simulator on hand-scheduled loops, each of which stresses one part of it: `cargo bench -p tpuc-runtime`.
//! An argument picks the loops whose names contain it.

use std::time::{Duration, Instant};

use tpuc_isa::descriptor::{self, Space};
use tpuc_isa::{Program, assemble};
use tpuc_runtime::{Device, RunOptions, time};

const NOPS: &str = "{ nop }\n{ nop }\n{ nop }\n{ nop }\n";

/// Runs `body` so many times, with ordinary numbers in v0 and v1. s1 counts the trips.
fn repeat(prologue: &str, body: &str, trips: u32) -> Program {
    let text = format!(
        ".hbm 0x4000000\n{{ v0 = viota.lane ;; s1 = smov 0 ;; delay 1 }}\n{{ v0 = vadd v0, 0x3f803f80 ;; delay 1 }}\n\
         {{ v1 = vmov v0 ;; s2 = smov 0 ;; delay 1 }}\n{prologue}again: {body}"
    );
    let count =
        format!("{{ s1 = sadd s1, 1 ;; p1 = slt.u32 s1, {} }}\n{{ br p1, again }}\n{NOPS}{{ halt }}", trips - 1);
    // As in most kernels, nothing steers, so a timing-only run computes no vreg.
    let listing = format!(".kernel all\n.step all kernel=0\n{text}{count}\n.endstep\n.endkernel");
    assemble(&listing).unwrap_or_else(|error| panic!("{error}"))
}

/// Both MXUs take a tile and 256 rows in each trip. Their results are added to an accumulator in VMEM.
fn matmul(weights: &str, trips: u32) -> Program {
    const INTERVAL: usize = 256;
    let mut events = vec![(0, "s3 = srem.u32 s1, 13".to_owned()), (202, "s2 = sshl s3, 8".to_owned())];
    for mxu in 0..2 {
        for group in 0..16 {
            let (at, switch) = (16 * group + 2 * mxu, if group == 0 { ".switch" } else { "" });
            events.push((at, format!("v4 = vld [s2 + {}]", 128 * mxu + 8 * group)));
            events.push((at + 1, format!("vmatmul{switch}.bf16.mxu{mxu} v4")));
        }
        for part in 0..8 {
            let at = 16 * part + 5 + 2 * mxu;
            events.push((at, format!("v5 = vld [s2 + {}]", 512 + 64 * mxu + 8 * part)));
            events.push((at + 1, format!("{weights}.mxu{mxu} v5")));
        }
    }
    for result in 0..32 {
        let (at, accumulator) = (195 + 8 * result, format!("[s2 + {}]", 4096 + 8 * result));
        events
            .extend([(at, "v6 = vpop.mxu0".to_owned()), (at + 1, format!("v7 = vpop.mxu1 ;; v8 = vld {accumulator}"))]);
        events.extend([(at + 2, "v6 = vadd.f32 v6, v7".to_owned()), (at + 4, "v8 = vadd.f32 v8, v6".to_owned())]);
        events.push((at + 6, format!("vst v8, {accumulator}")));
    }
    let bundles = |period: usize| {
        let bundle = |cycle| {
            let due: Vec<_> = events.iter().filter(|(at, _)| at % period == cycle).map(|(_, text)| &**text).collect();
            format!("{{ {} }}\n", if due.is_empty() { "nop".to_owned() } else { due.join(" ;; ") })
        };
        (0..INTERVAL).map(bundle).collect::<String>()
    };
    let fill: String = (0..8192).step_by(8).map(|row| format!("{{ vst v0, [s0 + {row}] }}\n")).collect();
    let first_tiles = "{ vweights.bf16.mxu0 v0 }\n{ vweights.bf16.mxu1 v0 ;; delay 2 }\n".repeat(8);
    repeat(&(fill + &first_tiles + &bundles(usize::MAX)), &bundles(INTERVAL), trips)
}

fn describe(from: Space, to: Space, axes: [[u32; 3]; 2]) -> String {
    let addresses = [descriptor::encode_address(from, 0), descriptor::encode_address(to, 0)];
    let words = [addresses.as_flattened(), axes.as_flattened(), &[1, 0, 0, 1, 0, 0]].concat();
    words.iter().zip(0..).map(|(word, at)| format!("{{ s3 = smov {word:#x} }}\n{{ sst {at}, s3 }}\n")).collect()
}

/// Each loop with the units of work in it.
fn loops() -> Vec<(String, Program, u32)> {
    let mut loops = vec![
        ("256 rows times two tiles".to_owned(), matmul("vweights.bf16", 128), 129),
        ("256 rows times two transposed tiles".to_owned(), matmul("vweights.t.bf16", 128), 129),
    ];
    let instructions = [
        "v4 = vld [s0 + 8]",
        "vst v0, [s0 + 8]",
        "v4 = vadd v0, v1",
        "v4 = vadd.f32 v0, v1",
        "v4 = vmul.f32 v0, 1.5",
        "v4 = vmax.f32 v0, v1",
        "v4 = vsel m0, v0, v1",
        "m0 = vlt.f32 v0, v1",
        "v4 = vftoi v0",
        "v4 = vround.even v0",
        "v4 = vpack.bf16 v0, v1",
        "v4 = vunpack.bf16 v0, 1",
    ];
    let eup = ["vexp2", "vlog2", "vtanh", "vrcp", "vrsqrt"].map(|name| (format!("{name} v0"), "eup", 1));
    let xlu = [("vlanesum.f32", 1), ("vlanemax.f32", 1), ("vtranspose", 16)]
        .map(|(name, pushes)| (format!("{name}.xlu0 v0"), "xlu0", pushes));
    for text in instructions {
        loops.push((text.to_owned(), repeat("", &format!("{{ {text} ;; delay 1 }}\n").repeat(64), 128), 64 * 128));
    }
    for (text, unit, pushes) in eup.into_iter().chain(xlu) {
        let body = format!("{{ {text} ;; delay 7 }}\n").repeat(pushes)
            + &format!("{{ wait.{unit} ;; v4 = vpop.{unit} }}\n").repeat(pushes);
        loops.push((text, repeat("", &body.repeat(16 / pushes), 128), 16 * 128));
    }
    let both = "{ dma.start f0, 0, s0, s0 ;; s3 = smov 1 }\n{ dma.start f0, 0, s0, s3 }\n{ wait.dma f0, 2 }\n";
    let words = describe(Space::Vmem, Space::Hbm, [[512, 1, 1024], [512, 512, 2]]);
    loops.push(("a word of two interleaved transposing DMAs".to_owned(), repeat(&words, both, 1), 1 << 19));
    let start = "{ dma.start f0, 0, s2, s3 ;; s2 = sadd s2, 128 ;; s3 = ssub s3, 128 }\n".repeat(200);
    let many = format!("{{ s2 = smov 0 ;; s3 = smov 25600 }}\n{start}{{ wait.dma f0, 200 }}\n");
    let row = describe(Space::Hbm, Space::Vmem, [[128, 1, 1], [1, 0, 0]]);
    loops.push(("one of 200 small DMAs in flight".to_owned(), repeat(&row, &many, 16), 200 * 16));
    loops
}

/// The least time of as many runs as fit a quarter of a second, in nanoseconds.
fn measure(mut work: impl FnMut()) -> f64 {
    let (began, mut least) = (Instant::now(), Duration::MAX);
    while began.elapsed() < Duration::from_millis(250) {
        let start = Instant::now();
        work();
        least = least.min(start.elapsed());
    }
    least.as_nanos() as f64
}

fn main() {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    println!("{:44}{:>14}{:>14}{:>14}{:>14}", "nanoseconds for", "full", "one thread", "portable", "timing only");
    for (name, program, units) in loops().into_iter().filter(|(name, ..)| name.contains(&filter)) {
        let timing = measure(|| drop(time(&program, &RunOptions::default()).unwrap_or_else(|error| panic!("{error}"))));
        let mut device = Device::new(program).unwrap();
        print!("{name:44}");
        for (one_thread, portable) in [(false, false), (true, false), (true, true)] {
            let mut options = RunOptions::default();
            (options.one_thread, options.portable) = (one_thread, portable);
            print!("{:14.0}", measure(|| drop(device.run(&options).unwrap())) / f64::from(units));
        }
        println!("{:14.0}", timing / f64::from(units));
    }
}
