//! Collectives under other work: in the pauses of kernels, piece by piece, and across the trips of a `scan`.

use tpuc::{Optimisation, Report};

use crate::support::{Job, SUM};

const PRODUCT: &str = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";

fn on_eight(computations: &str, entry: &str) -> Job {
    let job = Job::of(&format!("HloModule m, replica_count=8\n{SUM}\n{computations}\nENTRY e {{\n{entry}\n}}"));
    job.on_slice("v5e", "2x4")
}

fn exposed(report: &Report) -> u64 {
    report.slice.as_ref().unwrap().collectives.iter().map(|collective| collective.exposed_cycles).sum()
}

/// Of the cycles for which collectives are exposed without interleaving, the share that it saves.
fn share_hidden(job: &Job) -> f64 {
    let (with, without) = (job.time(), job.without(Optimisation::Interleaving).time());
    assert_eq!(with.total.useful_flops, without.total.useful_flops);
    assert!(exposed(&without) > without.total.cycles / 5, "the collectives are too short to tell");
    (without.total.cycles as f64 - with.total.cycles as f64) / exposed(&without) as f64
}

#[test]
fn collectives_in_rounds_run_under_a_matmul_that_does_not_need_them() {
    for (from, to, collective) in [
        (512, 4096, "all-gather(k), dimensions={0}"),
        (4096, 512, "reduce-scatter(k), dimensions={0}, to_apply=sum"),
        (2048, 2048, "all-reduce(k), to_apply=sum"),
    ] {
        let entry = format!(
            "x = bf16[4096,4096] parameter(0)
             k = bf16[{from},4096] parameter(1)
             y = bf16[4096,4096] dot(x, x), {PRODUCT}
             z = bf16[{to},4096] {collective}, replica_groups={{}}
             ROOT t = (bf16[4096,4096], bf16[{to},4096]) tuple(y, z)"
        );
        let share = share_hidden(&on_eight("", &entry));
        assert!(share > 0.8, "{collective}: {share}");
    }
}

#[test]
fn an_all_gather_feeds_its_matmul_piece_by_piece() {
    // The weights are gathered along the sum, or the rows along themselves.
    for (product, least) in [("dot(x, whole)", 0.7), ("dot(whole, x)", 0.35)] {
        let entry = format!(
            "x = bf16[4096,4096] parameter(0)
             own = bf16[512,4096] parameter(1)
             whole = bf16[4096,4096] all-gather(own), dimensions={{0}}, replica_groups={{}}
             y = bf16[4096,4096] {product}, {PRODUCT}
             ROOT z = bf16[4096,4096] tanh(y)"
        );
        let share = share_hidden(&on_eight("", &entry));
        assert!(share > least, "{product}: {share}");
    }
}

#[test]
fn a_matmul_feeds_its_sum_piece_by_piece() {
    for (rows, collective) in [(512, "reduce-scatter(y), dimensions={0}"), (4096, "all-reduce(y)")] {
        let entry = format!(
            "x = bf16[4096,8192] parameter(0)
             w = bf16[8192,4096] parameter(1)
             y = bf16[4096,4096] dot(x, w), {PRODUCT}
             ROOT z = bf16[{rows},4096] {collective}, replica_groups={{}}, to_apply=sum"
        );
        let share = share_hidden(&on_eight("", &entry));
        assert!(share > 0.65, "{collective}: {share}");
    }
}

/// Sixteen trips, of which each takes `x` and a stack to the next `x` and stack.
fn scan(body: &str) -> Job {
    let state = "(s32[], bf16[4096,4096], bf16[16,512,4096])";
    let computations = format!(
        "more {{
           state = {state} parameter(0)
           trip = s32[] get-tuple-element(state), index=0
           trips = s32[] constant(16)
           ROOT is_early = pred[] compare(trip, trips), direction=LT
         }}
         layer {{
           state = {state} parameter(0)
           trip = s32[] get-tuple-element(state), index=0
           x = bf16[4096,4096] get-tuple-element(state), index=1
           stack = bf16[16,512,4096] get-tuple-element(state), index=2
           zero = s32[] constant(0)
           one = s32[] constant(1)
           next_trip = s32[] add(trip, one)
           {body}
           ROOT next = {state} tuple(next_trip, next_x, next_stack)
         }}"
    );
    let entry = format!(
        "x = bf16[4096,4096] parameter(0)
         stack = bf16[16,512,4096] parameter(1)
         zero = s32[] constant(0)
         first = {state} tuple(zero, x, stack)
         ROOT last = {state} while(first), condition=more, body=layer"
    );
    on_eight(&computations, &entry)
}

#[test]
fn a_scan_gathers_the_weights_of_its_next_trip() {
    let job = scan(&format!(
        "slab = bf16[1,512,4096] dynamic-slice(stack, trip, zero, zero), dynamic_slice_sizes={{1,512,4096}}
         own = bf16[512,4096] reshape(slab)
         w = bf16[4096,4096] all-gather(own), dimensions={{0}}, replica_groups={{}}
         next_x = bf16[4096,4096] dot(x, w), {PRODUCT}
         next_stack = bf16[16,512,4096] copy(stack)"
    ));
    let report = job.time();
    assert!(exposed(&report) < report.total.cycles / 25, "{} of {}", exposed(&report), report.total.cycles);
    assert!(share_hidden(&job) > 0.8, "{}", share_hidden(&job));
}

#[test]
fn a_scan_reduces_the_gradient_of_its_last_trip() {
    let job = scan(&format!(
        "next_x = bf16[4096,4096] dot(x, x), {PRODUCT}
         whole = bf16[4096,4096] dot(next_x, x), {PRODUCT}
         own = bf16[512,4096] reduce-scatter(whole), dimensions={{0}}, replica_groups={{}}, to_apply=sum
         slab = bf16[1,512,4096] reshape(own)
         next_stack = bf16[16,512,4096] dynamic-update-slice(stack, slab, trip, zero, zero)"
    ));
    assert!(share_hidden(&job) > 0.8, "{}", share_hidden(&job));
}

#[test]
fn small_collectives_share_their_latency() {
    let cycles = |count: usize| {
        let sum = |at| {
            format!(
                "x{at} = bf16[256] parameter({at})\ny{at} = bf16[256] all-reduce(x{at}), replica_groups={{}}, to_apply=sum\n"
            )
        };
        let (sums, names): (String, Vec<String>) = (0..count).map(|at| (sum(at), format!("y{at}"))).unzip();
        on_eight("", &format!("{sums}ROOT t = ({}) tuple({})", vec!["bf16[256]"; count].join(", "), names.join(", ")))
            .cycles()
    };
    assert!(cycles(12) < 3 * cycles(1), "{} and {}", cycles(12), cycles(1));
}

#[test]
fn a_launch_that_pauses_is_one_step_of_the_profile() {
    let entry = format!(
        "x = bf16[4096,4096] parameter(0)
         k = bf16[512,4096] parameter(1)
         y = bf16[4096,4096] dot(x, x), {PRODUCT}
         z = bf16[4096,4096] all-gather(k), dimensions={{0}}, replica_groups={{}}
         ROOT t = (bf16[4096,4096], bf16[4096,4096]) tuple(y, z)"
    );
    let job = on_eight("", &entry);
    assert!(job.emit("tiled").contains(" steps 0 to "));
    let report = job.time();
    let matmuls: Vec<_> = report.steps.iter().filter(|step| step.name.starts_with("matmul") && step.runs > 0).collect();
    assert_eq!(matmuls.iter().map(|step| (step.runs, step.profile.useful_flops)).collect::<Vec<_>>(), [(1, 2 << 36)]);
    assert!(matmuls[0].profile.mxu_use > 0.9);
}

#[test]
fn a_program_that_fits_hbm_only_without_interleaving_is_compiled_without() {
    // Under the first product, the gather's result would be alive together with that product's.
    let with_ballast = |rows: u64| {
        let entry = format!(
            "x = bf16[4096,4096] parameter(0)
             k = bf16[512,4096] parameter(1)
             ballast = f32[{rows},128] parameter(2)
             zero = bf16[] constant(0)
             y = bf16[4096,4096] dot(x, x), {PRODUCT}
             z = bf16[4096,4096] dot(y, y), {PRODUCT}
             sums = bf16[4096] reduce(z, zero), dimensions={{0}}, to_apply=sum
             whole = bf16[4096,4096] all-gather(k), dimensions={{0}}, replica_groups={{}}
             rows = bf16[4096,4096] broadcast(sums), dimensions={{1}}
             scaled = bf16[4096,4096] multiply(whole, rows)
             ROOT total = bf16[4096] reduce(scaled, zero), dimensions={{0}}, to_apply=sum"
        );
        on_eight("", &entry).with_figure("hbm_gib", 1.0).with_figure("vmem_mib", 16.0)
    };
    let gives_up_interleaving =
        |job: &Job| job.emit("memory").starts_with("// compiled again, without interleaving, because");
    assert!(!gives_up_interleaving(&with_ballast(8)));
    let needed = with_ballast(8).without(Optimisation::Interleaving).time().total.peak_hbm_bytes;
    assert!(gives_up_interleaving(&with_ballast(((1 << 30) - needed - (8 << 20)) / 512)));
}
