//! Programs on slices: how near collectives come to the links' rate, and what a timing-only run may leave out.

use tpuc::{Report, RunOptions};

use crate::support::{Job, SUM};

/// Among all the devices. The larger of its operand and its result has so many rows of 2 KiB.
fn collective(opcode: &str, devices: usize, rows: usize) -> Job {
    let (from, to, attributes) = match opcode {
        "all-gather" => (rows / devices, rows, "dimensions={0}"),
        "reduce-scatter" => (rows, rows / devices, "dimensions={0}, to_apply=sum"),
        "all-reduce" => (rows, rows, "to_apply=sum"),
        _ => (rows, rows, "dimensions={0}"),
    };
    Job::of(&format!(
        "HloModule m, replica_count={devices}\n{SUM}\nENTRY e {{\n x = bf16[{from},1024] parameter(0)\n\
         ROOT y = bf16[{to},1024] {opcode}(x), replica_groups={{}}, {attributes}\n}}"
    ))
}

/// One simulated core stands for all that do alike.
fn time(job: &Job) -> Report {
    job.compile().time(&RunOptions::default(), &mut ()).unwrap()
}

fn time_every_core(job: &Job) -> Report {
    let mut options = RunOptions::default();
    options.every_core = true;
    job.compile().time(&options, &mut ()).unwrap()
}

fn simulated_cores(report: &Report) -> u32 {
    report.slice.as_ref().unwrap().simulated_cores
}

#[test]
fn large_collectives_keep_every_link_busy() {
    for (opcode, passes) in [("all-gather", 1.0), ("reduce-scatter", 1.0), ("all-reduce", 2.0)] {
        let report = time(&collective(opcode, 64, 1 << 18).on_slice("v5p", "4x4x4"));
        // In each pass a chip sends all of the 512 MiB but its own part, over six links of 90 GB/s.
        let least_seconds = passes * (512 << 20) as f64 * 63.0 / 64.0 / (6.0 * 90e9);
        assert!((0.85..1.0).contains(&(least_seconds / report.seconds)), "{opcode} takes {} s", report.seconds);
        assert_eq!(report.slice.unwrap().links.iter().filter(|link| link.link_use > 0.85).count(), 6, "{opcode}");
    }
}

#[test]
fn a_small_all_reduce_takes_few_hops() {
    let seconds = time(&collective("all-reduce", 16, 16).on_slice("v5e", "4x4")).seconds;
    assert!((6e-6..18e-6).contains(&seconds), "{seconds}");
}

#[test]
fn a_sum_over_slices_is_made_within_each_first() {
    let mut job = collective("all-reduce", 8, 4096).on_slice("v5e", "2x2");
    job.options.slice.as_mut().unwrap().count = 2;
    let links = time_every_core(&job).slice.unwrap().links;
    let sent: Vec<u64> = links.iter().filter(|link| link.direction == "dcn out").map(|link| link.bytes).collect();
    // A chip's quarter of the 8 MiB: half goes out to be summed, and the other half as sums.
    assert_eq!(sent, [2 << 20; 8]);
}

#[test]
fn one_chip_for_all_takes_the_cycles_of_all() {
    for opcode in ["all-gather", "reduce-scatter", "all-reduce", "all-to-all"] {
        for rows in [64, 4096] {
            let job = collective(opcode, 64, rows).on_slice("v4", "4x4x4");
            let [folded, whole] = [time(&job), time_every_core(&job)];
            assert_eq!([&folded, &whole].map(simulated_cores), [2, 128]);
            assert_eq!(folded.total.cycles, whole.total.cycles, "{opcode} of {rows} rows");
        }
    }
}

#[test]
fn a_transfer_in_which_chips_differ_is_neglected_only_in_a_long_run() {
    let transposed: Vec<String> =
        (0..16).map(|device| format!("{{{device},{}}}", device % 4 * 4 + device / 4)).collect();
    let job = |size: usize| {
        let text = format!(
            "HloModule m, replica_count=16\nENTRY e {{\n x = s32[128] parameter(0)\n w = bf16[{size},{size}] parameter(1)\n\
             y = s32[128] collective-permute(x), source_target_pairs={{{}}}\n\
             z = bf16[{size},{size}] dot(w, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}\n\
             ROOT t = (s32[128], bf16[{size},{size}]) tuple(y, z)\n}}",
            transposed.join(",")
        );
        Job::of(&text).on_slice("v5e", "4x4").with_figure("wrap_chips", 4.0)
    };
    let [short, long] = [128, 40960].map(|size| time(&job(size)));
    assert_eq!([&short, &long].map(simulated_cores), [16, 1]);
    assert_eq!(short.slice.unwrap().stray_cycles, 0);
    assert!((1..long.total.cycles / 10_000).contains(&long.slice.unwrap().stray_cycles));
}

#[test]
fn a_branch_on_the_device_makes_every_core_run() {
    let job = Job::of(
        "HloModule m, replica_count=16
         light { ROOT x = f32[1024,1024] parameter(0) }
         heavy {
           x = f32[1024,1024] parameter(0)
           ROOT y = f32[1024,1024] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
         }
         ENTRY e {
           x = f32[1024,1024] parameter(0)
           own = u32[] replica-id()
           five = u32[] constant(5)
           is_chosen = pred[] compare(own, five), direction=EQ
           ROOT y = f32[1024,1024] conditional(is_chosen, x, x), true_computation=heavy, false_computation=light
         }",
    );
    let slice = time(&job.on_slice("v5e", "4x4").with_figure("wrap_chips", 4.0)).slice.unwrap();
    assert_eq!((slice.simulated_cores, slice.last_device), (16, 5));
}

#[test]
fn two_cores_nearly_halve_a_large_matmul() {
    let job = Job::of(
        "HloModule m\nENTRY e {\n a = bf16[4096,4096] parameter(0)\n b = bf16[4096,4096] parameter(1)\n\
         ROOT c = bf16[4096,4096] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n}",
    );
    let [core, chip] = [job.on("v4"), job.on_slice("v4", "1x1x1")].map(|job| time(&job));
    assert!(core.seconds > 1.8 * chip.seconds, "{} and {}", core.seconds, chip.seconds);
    assert_eq!(core.total.useful_flops, chip.total.useful_flops);
    assert!((0.9..1.0).contains(&chip.roofline_share) && chip.total.mxu_use > 0.9);
}

#[test]
fn a_permute_runs_under_a_matmul_that_does_not_need_it() {
    let job = Job::of(
        "HloModule m, replica_count=4
         ENTRY e {
           x = bf16[4096,4096] parameter(0)
           k = bf16[1024,4096] parameter(1)
           y = bf16[4096,4096] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
           next = bf16[1024,4096] collective-permute(k), source_target_pairs={{0,1},{1,3},{3,2},{2,0}}
           ROOT t = (bf16[4096,4096], bf16[1024,4096]) tuple(y, next)
         }",
    );
    let slice = time(&job.on_slice("v5e", "2x2")).slice.unwrap();
    let permute = &slice.collectives[0];
    assert!(permute.cycles > 300_000 && permute.exposed_cycles < 3000, "{permute:?}");
}

#[test]
fn an_all_reduce_of_which_each_device_keeps_a_piece_sends_half_as_much() {
    let job = Job::of(&format!(
        "HloModule m, replica_count=2\n{SUM}
         ENTRY e {{
           x = bf16[2048,1024] parameter(0)
           total = bf16[2048,1024] all-reduce(x), replica_groups={{}}, to_apply=sum
           own = u32[] replica-id()
           rows = u32[] constant(1024)
           first = u32[] multiply(own, rows)
           zero = u32[] constant(0)
           ROOT piece = bf16[1024,1024] dynamic-slice(total, first, zero), dynamic_slice_sizes={{1024,1024}}
         }}"
    ));
    let collectives = job.on("v5e").check().slice.unwrap().collectives;
    assert_eq!(
        collectives.iter().map(|it| (&*it.source.hlo_name, it.sent_bytes)).collect::<Vec<_>>(),
        [("total", 2 << 20)]
    );
}
