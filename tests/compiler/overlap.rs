//! What lies between kernels: operands in VMEM, and DMAs that run under other kernels.

use tpuc::Optimisation::{Merging, Prefetch, Residency};

use crate::support::{Job, launches};

/// On a v3: 350 ns at 0.94 GHz.
const DMA_LATENCY_CYCLES: u64 = 329;

/// Each step needs all of the one before it, transposed by the product, so that no two share a kernel.
fn chain(rows: usize, count: usize) -> Job {
    let step = |at: usize| {
        let next = at + 1;
        format!(
            "w{at} = bf16[{rows},{rows}] parameter({next})
            x{next} = bf16[{rows},128] dot(w{at}, x{at}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}\n"
        )
    };
    let steps: String = (0..count).map(step).collect();
    Job::of(&format!("ENTRY main {{ x0 = bf16[{rows},128] parameter(0)\n{steps} }}")).without(Merging)
}

/// Multiplies `x` by `weights`, which may depend on the counter `i` and on the stack `w`, eight times.
fn scan(weights: &str) -> Job {
    let state = "(s32[], bf16[512,256], bf16[8,256,256])";
    Job::of(&format!(
        "test {{
            state = {state} parameter(0)
            i = s32[] get-tuple-element(state), index=0
            trips = s32[] constant(8)
            ROOT goes_on = pred[] compare(i, trips), direction=LT
        }}
        trip {{
            state = {state} parameter(0)
            i = s32[] get-tuple-element(state), index=0
            x = bf16[512,256] get-tuple-element(state), index=1
            w = bf16[8,256,256] get-tuple-element(state), index=2
            zero = s32[] constant(0)
            one = s32[] constant(1)
            next = s32[] add(i, one)
            {weights}
            y = bf16[512,256] dot(x, layer), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
            z = bf16[512,256] tanh(y)
            ROOT result = {state} tuple(next, z, w)
        }}
        ENTRY main {{
            x = bf16[512,256] parameter(0)
            w = bf16[8,256,256] parameter(1)
            zero = s32[] constant(0)
            first = {state} tuple(zero, x, w)
            last = {state} while(first), condition=test, body=trip
            ROOT y = bf16[512,256] get-tuple-element(last), index=1
        }}"
    ))
}

const SLICED: &str = "slice = bf16[1,256,256] dynamic-slice(w, i, zero, zero), dynamic_slice_sizes={1,256,256}
    layer = bf16[256,256] reshape(slice)";

#[test]
fn an_operand_in_vmem_is_read_and_written_where_it_lies() {
    // Rows that fill no whole vreg, so that stores run over the edge.
    let job = chain(200, 4);
    // Each of the three temporaries is written by one kernel and read by the next.
    assert_eq!(job.emit("memory").matches("in place").count(), 6);
    assert!(job.check().total.cycles < job.without(Residency).cycles());
}

#[test]
fn only_the_first_kernel_and_the_last_wait_for_hbm() {
    let job = chain(256, 8);
    let report = job.check();
    let waits =
        |report: &tpuc::Report| -> Vec<u64> { report.steps.iter().map(|it| it.profile.wait_cycles.dma).collect() };
    assert_eq!(launches(&report), 8);
    assert_eq!(waits(&report)[2..7], [0; 5]);
    assert!(waits(&job.without(Prefetch).time())[2..7].iter().all(|&cycles| cycles > 300));
}

#[test]
fn a_scan_fetches_each_layers_weights_in_the_trip_before() {
    let job = scan(SLICED);
    let (early, late) = (job.check().total, job.without(Prefetch).time().total);
    // Without it, each of the eight trips waits for a DMA's latency at the least.
    assert!(late.wait_cycles.dma > early.wait_cycles.dma + 7 * DMA_LATENCY_CYCLES, "{early:?}");
    assert!(early.hbm_read_bytes <= late.hbm_read_bytes, "nothing is fetched for a trip that never comes");
}

#[test]
fn a_loop_keeps_its_weights_and_its_state_in_vmem() {
    let job = scan("layer = bf16[256,256] reshape(w)").replacing("[8,256,256]", "[1,256,256]");
    let total = job.check().total;
    let state_bytes = 512 * 256 * 2;
    assert!(total.hbm_read_bytes < 3 * state_bytes && total.hbm_write_bytes <= 2 * state_bytes, "{total:?}");
}
