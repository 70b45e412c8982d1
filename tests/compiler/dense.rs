//! Dense layouts, and arrays beyond 32 bits.

use tpuc::{Options, RunOptions, Target};

use crate::support::{Job, traffic};

fn negated(shape: &str) -> Job {
    Job::of(&format!("ENTRY main {{ x = {shape} parameter(0)\n ROOT y = {shape} negate(x) }}"))
}

#[test]
fn a_pass_over_an_array_moves_only_its_bytes() {
    for shape in ["bf16[1000001]", "s8[1,3000000]", "s4[4000000]", "f32[100000,32]", "bf16[64,1001,48]"] {
        let report = negated(shape).check();
        assert!(traffic(&report) < 1.01, "{shape}: {}", traffic(&report));
    }
}

#[test]
fn a_constant_is_packed() {
    for dims in [&[256, 256][..], &[65536], &[2048, 32]] {
        let mut items: Vec<String> = (0..65536).map(|at| (at % 251).to_string()).collect();
        for &size in dims.iter().rev() {
            items = items.chunks(size).map(|row| format!("{{{}}}", row.join(","))).collect();
        }
        let shape = format!("bf16{dims:?}");
        let job = Job::of(&format!(
            "ENTRY main {{ x = {shape} parameter(0)\n c = {shape} constant({})\n ROOT y = {shape} add(x, c) }}",
            items[0]
        ));
        assert_eq!(job.check().total.hbm_read_bytes, 2 * 2 * 65536, "{shape}");
    }
}

#[test]
fn single_elements_of_a_folded_vector_cost_no_copy_of_it() {
    let job = Job::of(
        "ENTRY main {
            x = bf16[1000000] parameter(0)
            at = s32[16,1] parameter(1)
            picked = bf16[16] gather(x, at), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0},
                index_vector_dim=1, slice_sizes={1}
            part = bf16[16] slice(x), slice={[900000:900016]}
            ROOT y = bf16[16] add(picked, part)
        }",
    );
    assert!(job.check().total.hbm_read_bytes < 16 << 10);
}

#[test]
fn a_narrow_table_that_tiles_would_not_fit_does() {
    let job = Job::of(
        "ENTRY main {
            table = f32[100000000,32] parameter(0)
            at = s32[64,1] parameter(1)
            ROOT rows = f32[64,32] gather(table, at), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0},
                index_vector_dim=1, slice_sizes={1,32}
        }",
    );
    assert!(job.time().total.peak_hbm_bytes < 12_801_000_000);
}

#[test]
fn a_dimension_may_be_longer_than_32_bits_count() {
    for shape in ["bf16[2147483777]", "s4[8589935616]", "f32[4294968321]", "f32[2,4294967296]", "f32[2147483649,3]"] {
        let report = negated(shape).on("v7").time();
        assert!((1.0..1.001).contains(&traffic(&report)), "{shape}: {}", traffic(&report));
    }
}

/// Writes 3 to 7 into rows that are 4 GiB apart, so that the last would land on the first if addresses wrapped. Those
/// two then say how long a loop runs, which a timing-only run works out with no memory for the array.
#[test]
fn addresses_do_not_wrap_after_16_gib() {
    let job = Job::of(
        "HloModule far, input_output_alias={ {0}: (0, {}, may-alias) }
        more {
            state = (s32[], s32[], s32[4200000,1024]) parameter(0)
            i = s32[] get-tuple-element(state), index=0
            trips = s32[] get-tuple-element(state), index=1
            ROOT more = pred[] compare(i, trips), direction=LT
        }
        write {
            state = (s32[], s32[], s32[4200000,1024]) parameter(0)
            i = s32[] get-tuple-element(state), index=0
            trips = s32[] get-tuple-element(state), index=1
            x = s32[4200000,1024] get-tuple-element(state), index=2
            apart = s32[] constant(1048576)
            row = s32[] multiply(i, apart)
            three = s32[] constant(3)
            value = s32[] add(i, three)
            values = s32[1,128] broadcast(value), dimensions={}
            column = s32[] constant(896)
            y = s32[4200000,1024] dynamic-update-slice(x, values, row, column)
            one = s32[] constant(1)
            next = s32[] add(i, one)
            ROOT after = (s32[], s32[], s32[4200000,1024]) tuple(next, trips, y)
        }
        ENTRY main {
            x = s32[4200000,1024] parameter(0)
            zero = s32[] constant(0)
            five = s32[] constant(5)
            before = (s32[], s32[], s32[4200000,1024]) tuple(zero, five, x)
            written = (s32[], s32[], s32[4200000,1024]) while(before), condition=more, body=write
            y = s32[4200000,1024] get-tuple-element(written), index=2
            first = s32[1,1] slice(y), slice={[0:1], [900:901]}
            last = s32[1,1] slice(y), slice={[4194304:4194305], [900:901]}
            product = s32[1,1] multiply(first, last)
            trips = s32[] reshape(product)
            between = (s32[], s32[], s32[4200000,1024]) tuple(zero, trips, y)
            again = (s32[], s32[], s32[4200000,1024]) while(between), condition=more, body=write
            z = s32[4200000,1024] get-tuple-element(again), index=2
            ROOT all = (s32[4200000,1024]) tuple(z)
        }",
    );
    let report = job.on("v7").compile().time(&RunOptions::default(), &mut ()).unwrap();
    let most_calls = report.steps.iter().filter(|step| step.kernel.is_some()).map(|step| step.runs).max();
    assert_eq!(most_calls, Some(3 * 7));
}

#[test]
fn counting_past_32_bits_is_refused_by_line() {
    let job = Job::of(
        "ENTRY main {
            x = s8[3000000000] parameter(0)
            at = s64[] parameter(1)
            ROOT y = s8[4] dynamic-slice(x, at), dynamic_slice_sizes={4}
        }",
    );
    let error = job.module().compile(&Target::default(), &Options::default()).err().unwrap().to_string();
    assert!(error.contains("positions have 32 bits") && error.contains(":4: y is too large"), "{error}");
}
