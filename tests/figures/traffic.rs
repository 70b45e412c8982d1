//! `least_hbm_bytes` counts what must be read or written once.

use tpuc::{RunOptions, Shape, Tensor};

use crate::{compiled, counted_loop, timed};

/// Every array here has rows of 128 f32.
const ROW: u64 = 512;

fn least(text: &str) -> u64 {
    let report = timed(text);
    assert!(report.least_hbm_bytes <= report.total.hbm_read_bytes + report.total.hbm_write_bytes);
    report.least_hbm_bytes
}

#[test]
fn slices_count_the_elements_that_they_cover_together() {
    let sum_of = |first: &str, second: &str| {
        least(&format!(
            "ENTRY e {{ x = f32[1000,128] parameter(0)  y = f32[1000,128] negate(x)
               a = f32[100,128] slice(y), slice={{{first}, [0:128]}}
               b = f32[100,128] slice(x), slice={{{second}, [0:128]}}
               ROOT c = f32[100,128] add(a, b) }}"
        ))
    };
    assert_eq!(sum_of("[0:100]", "[3:103]"), (103 + 100) * ROW);
    assert_eq!(sum_of("[0:100]", "[500:600]"), (200 + 100) * ROW);
    assert_eq!(sum_of("[0:200:2]", "[100:200]"), (150 + 100) * ROW);

    let corners = "ENTRY e { x = f32[64,256] parameter(0)
                     a = f32[32,128] slice(x), slice={[0:32], [0:128]}
                     b = f32[32,128] slice(x), slice={[16:48], [64:192]}
                     ROOT c = f32[32,128] add(a, b) }";
    assert_eq!(least(corners), 3 * 32 * ROW - 16 * 64 * 4);
}

#[test]
fn a_slice_that_moves_with_a_counter_counts_what_it_sweeps() {
    let swept = |step: u64| {
        let body = format!(
            "total = f32[16,128] get-tuple-element(state), index=1
             x = f32[4096,128] get-tuple-element(state), index=2
             step = s32[] constant({step})  start = s32[] multiply(i, step)
             part = f32[16,128] dynamic-slice(x, start, zero), dynamic_slice_sizes={{16,128}}
             more = f32[16,128] add(total, part)"
        );
        least(&format!(
            "{} ENTRY e {{ x = f32[4096,128] parameter(0)  zero = s32[] constant(0)
               nought = f32[] constant(0)  zeros = f32[16,128] broadcast(nought)
               first = (s32[], f32[16,128], f32[4096,128]) tuple(zero, zeros, x)
               last = (s32[], f32[16,128], f32[4096,128]) while(first), condition=test, body=step
               ROOT y = f32[16,128] get-tuple-element(last), index=1 }}",
            counted_loop("f32[16,128], f32[4096,128]", 20, &body, "more, x")
        )) / ROW
            - 16
    };
    assert_eq!([0, 1, 16, 100].map(swept), [16, 16 + 19, 20 * 16, 20 * 16]);
}

#[test]
fn a_constant_counts_unless_its_elements_are_all_the_same() {
    let with = |element: fn(usize) -> usize| {
        let row = |row: usize| {
            format!("{{{}}}", (0..128).map(|at| element(row + at).to_string()).collect::<Vec<_>>().join(","))
        };
        let rows = (0..8).map(row).collect::<Vec<_>>().join(",");
        least(&format!(
            "ENTRY e {{ x = f32[8,128] parameter(0)  c = f32[8,128] constant({{{rows}}})  ROOT y = f32[8,128] add(x, c) }}"
        ))
    };
    assert_eq!([with(|at| at), with(|_| 3)], [3 * 8 * ROW, 2 * 8 * ROW]);
}

#[test]
fn a_donated_array_counts_only_what_changes() {
    let update = |attributes: &str| {
        least(&format!(
            "{attributes}\nENTRY e {{ cache = f32[1000,128] parameter(0)  rows = f32[8,128] parameter(1)
               at = s32[] parameter(2)  zero = s32[] constant(0)
               ROOT y = f32[1000,128] dynamic-update-slice(cache, rows, at, zero) }}"
        ))
    };
    assert_eq!(update(", input_output_alias={ {}: (0, {}, may-alias) }"), 2 * 8 * ROW + 4);
    assert_eq!(update(""), 2 * 1000 * ROW + 4);
}

#[test]
fn a_gather_counts_each_row_once() {
    let lookup = |ids: &str| {
        least(&format!(
            "ENTRY e {{ table = f32[16,128] parameter(0)  ids = s32[6] {ids}
               ROOT rows = f32[6,128] gather(table, ids), offset_dims={{1}}, collapsed_slice_dims={{0}},
                 start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1,128}} }}"
        )) - 6 * ROW
            - 6 * 4
    };
    assert_eq!(lookup("constant({3, 3, 9, 3, 1, 9})"), 3 * ROW);
    let expected_rows = 16.0 * (1.0 - (15.0f64 / 16.0).powi(6));
    assert_eq!(lookup("parameter(1)"), 4 * (expected_rows * 128.0) as u64);
}

#[test]
fn a_strided_convolution_counts_the_pixels_that_it_touches() {
    let text = "ENTRY e { x = f32[1,64,128] parameter(0)  k = f32[1,128,128] parameter(1)
                  ROOT y = f32[1,16,128] convolution(x, k), window={size=1 stride=4}, dim_labels=b0f_0io->b0f }";
    assert_eq!(least(text), (16 + 128 + 16) * ROW);
}

#[test]
fn what_only_a_branch_reads_counts_if_that_branch_is_taken() {
    let text = "
        large { x = f32[800,128] parameter(0)  zero = f32[] constant(0)
                ROOT y = f32[128] reduce(x, zero), dimensions={0}, to_apply=add }
        small { x = f32[128] parameter(0)  ROOT y = f32[128] negate(x) }
        ENTRY e { which = pred[] parameter(0)  a = f32[800,128] parameter(1)  b = f32[128] parameter(2)
                  ROOT y = f32[128] conditional(which, a, b), true_computation=large, false_computation=small }";
    let program = compiled(text, "v3");
    let least = |which: f64| {
        let which = Tensor::from_values(Shape::new("pred", []).unwrap(), &[which]).unwrap();
        program.time_with(&[Some(which)], &RunOptions::default(), &mut ()).unwrap().least_hbm_bytes
    };
    assert_eq!([least(1.0), least(0.0)], [801 * ROW + 1, 2 * ROW + 1]);
}

#[test]
fn a_ragged_dot_counts_the_weights_of_the_groups_that_get_a_row() {
    let least_for = |rows: u64| {
        least(&format!(
            "ENTRY e {{ x = f32[{rows},128] parameter(0)  w = f32[16,128,128] parameter(1)  sizes = s32[16] parameter(2)
               ROOT y = f32[{rows},128] ragged-dot(x, w, sizes), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}},
                 lhs_ragged_dims={{0}}, rhs_group_dims={{0}} }}"
        ))
    };
    let with_groups = |rows: u64, groups: u64| (2 * rows + groups * 128) * ROW + 16 * 4;
    assert_eq!(least_for(1), with_groups(1, 1));
    assert_eq!(least_for(512), with_groups(512, 16));
}

#[test]
fn a_donated_array_that_turns_out_unchanged_is_not_written() {
    let text = ", input_output_alias={ {}: (0, {}, may-alias) }
                ENTRY e { x = s32[64,128] parameter(0)  turned = s32[128,64] transpose(x), dimensions={1,0}
                  ROOT y = s32[64,128] transpose(turned), dimensions={1,0} }";
    assert_eq!(least(text), 0);
}
