//! How cycles grow with the size of the data, and how little its shape matters.

use tpuc_compiler::{Options, compile};
use tpuc_isa::Target;

use crate::case::Case;
use crate::machine;

const HELPERS: &str = "
    add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT sum = f32[] add(a, b) }
    less { a = f32[] parameter(0) b = f32[] parameter(1) ROOT less = pred[] compare(a, b), direction=LT }
";

fn cycles(text: &str) -> f64 {
    let case = Case::parse(&format!("{HELPERS}{text}"), "growth").unwrap();
    let program = compile(&case.module, &Target::default(), &Options::default()).unwrap();
    machine::run(&case, program, None).unwrap().1.total.cycles as f64
}

/// With `N` in the text 8 times as large, a quadratic method would take 64 times as long.
fn assert_growth_below(most: f64, size: usize, text: &str) {
    let at = |size: usize| cycles(&text.replace("N-1", &(size - 1).to_string()).replace("@N", &size.to_string()));
    let (small, large) = (at(size), at(8 * size));
    assert!(large < most * small, "{small} cycles became {large}");
}

#[test]
fn a_cumulative_sum_is_not_quadratic() {
    let text = "ENTRY main {
        real = f32[8,@N] parameter(0)
        zero = f32[] constant(0)
        sums = f32[8,@N] reduce-window(real, zero), window={size=1x@N pad=0_0xN-1_0}, to_apply=add
    }";
    assert_growth_below(12.0, 4096, text);
}

#[test]
fn a_sort_is_not_quadratic() {
    let text = "ENTRY main {
        real = f32[@N,128] parameter(0)
        sorted = f32[@N,128] sort(real), dimensions={0}, to_apply=less
    }";
    assert_growth_below(16.0, 256, text);
}

#[test]
fn a_gather_does_not_read_its_whole_table_for_each_index() {
    let text = "ENTRY main {
        real = f32[@N,128] parameter(0)
        index@N = s32[@N] parameter(1)
        rows = f32[@N,128] gather(real, index@N), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0},
            index_vector_dim=1, slice_sizes={1,128}
    }";
    assert_growth_below(9.0, 1024, text);
}

const SCATTER: &str = "ENTRY main {
    real = f32[@N,128] parameter(0)
    index@N = s32[@N] parameter(1)
    whole = f32[@N,128] parameter(2)
    sums = f32[@N,128] scatter(real, index@N, whole), update_window_dims={1}, inserted_window_dims={0},
        scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add
}";

#[test]
fn a_scatter_of_rows_takes_linear_time_and_far_less_than_a_dma_latency_for_each() {
    // The smaller target is changed in VMEM, and the larger ones in batches.
    for (rows, most_each) in [(1024, 12.0), (8192, 30.0), (65536, 30.0)] {
        assert!(cycles(&SCATTER.replace("@N", &rows.to_string())) < most_each * f64::from(rows), "{rows} rows");
    }
}

#[test]
fn a_short_top_k_beats_a_long_one() {
    let top = |k: usize| {
        cycles(&format!(
            "ENTRY main {{ real = f32[8,2048] parameter(0) top = (f32[8,{k}], s32[8,{k}]) topk(real), k={k} }}"
        ))
    };
    assert!(top(4) < top(2048));
    // One pass over the rows for each result would take 50,000 cycles.
    assert!(top(32) < 10_000.0 && top(2048) < 10_000.0);
}

#[test]
fn a_loop_updates_its_array_in_place() {
    let text = "
    more {
        state = (s32[], T[@N,256]) parameter(0)
        i = s32[] get-tuple-element(state), index=0
        end = s32[] constant(@N)
        more = pred[] compare(i, end), direction=LT
    }
    step {
        state = (s32[], T[@N,256]) parameter(0)
        i = s32[] get-tuple-element(state), index=0
        x = T[@N,256] get-tuple-element(state), index=1
        zero = s32[] constant(0)
        one = s32[] constant(1)
        j = s32[] add(i, one)
        row = T[1,256] dynamic-slice(x, i, zero), dynamic_slice_sizes={1,256}
        negated = T[1,256] negate(row)
        y = T[@N,256] dynamic-update-slice(x, negated, j, zero)
        next = (s32[], T[@N,256]) tuple(j, y)
    }
    ENTRY main {
        real = T[@N,256] parameter(0)
        zero = s32[] constant(0)
        first = (s32[], T[@N,256]) tuple(zero, real)
        last = (s32[], T[@N,256]) while(first), condition=more, body=step
    }";
    for element in ["f32[", "bf16["] {
        [512, 513].into_iter().for_each(|rows| assert_growth_below(9.0, rows, &text.replace("T[", element)));
    }
}

#[test]
fn a_sort_of_a_few_long_rows_fills_the_lanes() {
    let sort = |dims: &str, dimension: usize| {
        let sort = format!("sort(real), dimensions={{{dimension}}}, to_apply=less");
        cycles(&format!("ENTRY main {{ real = f32[{dims}] parameter(0) sorted = f32[{dims}] {sort} }}"))
    };
    assert!(4.0 * sort("4,4096", 1) < sort("4096,128", 0));
}

#[test]
fn strides_along_the_lanes_take_far_less_than_a_cycle_an_element() {
    let text = "ENTRY main {
        real = f32[512,256] parameter(0)
        even = f32[512,128] slice(real), slice={[0:512], [0:256:2]}
        odd = f32[512,128] slice(real), slice={[0:512], [1:256:2]}
        first = f32[512,128,1] reshape(odd)
        second = f32[512,128,1] reshape(even)
        pairs = f32[512,128,2] concatenate(first, second), dimensions={2}
        swapped = f32[512,256] reshape(pairs)
    }";
    assert!(cycles(text) < 512.0 * 256.0 / 8.0);
}
