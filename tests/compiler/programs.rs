//! What makes whole programs quick: work and traffic that must not grow with more than what is touched.

use tpuc::Optimisation::{CausalSkipping, Prefetch};

use crate::support::{Job, matmul, traffic};

const ADD: &str = "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT sum = f32[] add(a, b) }";

#[test]
fn a_matmul_whose_operands_fit_in_vmem_reads_one_of_them_once() {
    let report = matmul("bf16", [1024; 3]).on("v5e").check();
    assert_eq!(traffic(&report), 1.0);
    let text = matmul("bf16", [1024; 3]).on("v5e").emit("kernel");
    assert!(text.contains("if step <"), "no window is kept:\n{text}");
}

#[test]
fn one_bands_stores_end_under_the_next_band() {
    let job = Job::read("examples/benchmark/attention_causal.hlo").on("v5e");
    let text = job.emit("overlapped");
    let between_the_first_calls = text.split(" call ").nth(1).unwrap();
    assert!(!between_the_first_calls.contains("written out"), "{between_the_first_calls}");
    assert!(job.cycles() < job.without(Prefetch).cycles());
}

#[test]
fn a_window_costs_in_step_with_the_length() {
    let of_length = |length: &str| Job::read("tests/compiler/programs/window_attention.hlo").replacing("2048", length);
    let (short, long) = (of_length("2048").check().total, of_length("16384").time().total);
    assert!(long.cycles < 10 * short.cycles && long.mxu_flops < 10 * short.mxu_flops);
    assert!(10 * long.mxu_flops < of_length("16384").without(CausalSkipping).time().total.mxu_flops);
}

#[test]
fn a_long_gradient_keeps_its_scores_out_of_hbm() {
    for (name, sequences) in [("attention_gradient", 1), ("unmasked_gradient", 2), ("padded_gradient", 2)] {
        let job = Job::read(format!("tests/compiler/programs/{name}.hlo")).on("v5e").replacing("2048", "8192");
        let bytes_of_the_scores = sequences * 2 * 8192 * 8192 * 4;
        assert!(job.time().total.hbm_write_bytes < bytes_of_the_scores / 16, "{name}");
    }
}

#[test]
fn a_gradient_that_makes_its_scores_again_gives_the_same_results() {
    let job = Job::read("tests/compiler/programs/unmasked_gradient.hlo").replacing("2048", "2304");
    let total = job.check().total;
    assert!(6 * total.mxu_flops >= 7 * total.useful_flops);
}

#[test]
fn the_overlapping_sums_of_a_windows_gradient_are_each_added_once() {
    for (before, after) in [(512, 0), (300, 200)] {
        let window = format!(
            "subtract(iota.5, iota.7)
            before = s32[] constant({before})
            after = s32[] constant(-{after})
            most = s32[3072,3072] broadcast(before), dimensions={{}}
            least = s32[3072,3072] broadcast(after), dimensions={{}}
            not_early = pred[3072,3072] compare(distance, most), direction=LE
            not_late = pred[3072,3072] compare(distance, least), direction=GE
            ge.1 = pred[3072,3072] and(not_early, not_late)"
        );
        let job = Job::read("tests/compiler/programs/attention_gradient.hlo").replacing("2048", "3072");
        let causal = "ge.1 = pred[3072,3072]{1,0} compare(iota.5, iota.7), direction=GE";
        let total = job.replacing(causal, &format!("distance = s32[3072,3072] {window}")).check().total;
        assert!(total.mxu_flops < job.time().total.mxu_flops * 2 / 3);
    }
}

#[test]
fn a_cumulative_sum_of_many_rows_passes_over_hbm_once() {
    let job = Job::of(
        "add {
            a = s32[] parameter(0)
            b = s32[] parameter(1)
            ROOT sum = s32[] add(a, b)
        }
        ENTRY main {
            x = s32[200,5000] parameter(0)
            zero = s32[] constant(0)
            ROOT y = s32[200,5000] reduce-window(x, zero), window={size=1x5000 pad=0_0x4999_0}, to_apply=add
        }",
    )
    .on("v5e");
    let report = job.time();
    assert!(traffic(&report) < 1.1 && report.total.cycles < 30_000);
}

#[test]
fn a_causal_mask_that_is_written_out_skips_blocks() {
    let row = |row: usize| (0..1024).map(|column| if column <= row { "1" } else { "0" }).collect::<Vec<_>>().join(",");
    let rows: Vec<String> = (0..1024).map(|number| format!("{{{}}}", row(number))).collect();
    let with_iotas = Job::read("tests/compiler/programs/attention_gradient.hlo").replacing("2048", "1024");
    let written_out =
        with_iotas.replacing("compare(iota.5, iota.7), direction=GE", &format!("constant({{{}}})", rows.join(",")));
    let flops = written_out.check().total.mxu_flops;
    assert_eq!(flops, with_iotas.time().total.mxu_flops);
    assert!(flops < written_out.without(CausalSkipping).time().total.mxu_flops);
}

#[test]
fn the_rolls_of_a_periodic_stencil_share_one_copy() {
    let roll = |name: &str, late: &str, early: &str, axis: usize| {
        let [late, early] = [late, early].map(|part| part.split_once(" at ").unwrap());
        format!(
            "{name}_late = f32[{}] slice(x), slice={{{}}}
            {name}_early = f32[{}] slice(x), slice={{{}}}
            {name} = f32[4096,2048] concatenate({name}_late, {name}_early), dimensions={{{axis}}}\n",
            late.0, late.1, early.0, early.1
        )
    };
    let rolls = [
        roll("up", "4095,2048 at [1:4096], [0:2048]", "1,2048 at [0:1], [0:2048]", 0),
        roll("down", "1,2048 at [4095:4096], [0:2048]", "4095,2048 at [0:4095], [0:2048]", 0),
        roll("left", "4096,2047 at [0:4096], [1:2048]", "4096,1 at [0:4096], [0:1]", 1),
        roll("right", "4096,1 at [0:4096], [2047:2048]", "4096,2047 at [0:4096], [0:2047]", 1),
    ];
    let job = Job::of(&format!(
        "ENTRY main {{
            x = f32[4096,2048] parameter(0)
            {}
            vertical = f32[4096,2048] add(up, down)
            across = f32[4096,2048] add(left, right)
            ROOT sum = f32[4096,2048] add(vertical, across)
        }}",
        rolls.concat()
    ));
    // The copy is written once, and read once for each shift along the lanes.
    assert!(traffic(&job.check()) < 3.2);
}

#[test]
fn two_tiles_of_bf16_are_transposed_at_once() {
    let pushes = |ty: &str| {
        let job = Job::of(&format!(
            "ENTRY main {{
                x = {ty}[1024,1024] parameter(0)
                ROOT y = {ty}[1024,1024] transpose(x), dimensions={{1,0}}
            }}"
        ));
        let total = job.check().total;
        (total.xlu_use * total.cycles as f64).round() as u64
    };
    assert_eq!(2 * pushes("bf16"), pushes("f32"));
}

#[test]
fn a_branch_updates_its_array_in_place() {
    let job = Job::of(
        "HloModule m, input_output_alias={ {}: (0, {}, may-alias) }
        keep { ROOT x = f32[4096,1024] parameter(0) }
        change {
            x = f32[4096,1024] parameter(0)
            one = f32[] constant(1)
            row = f32[1,1024] broadcast(one), dimensions={}
            at = s32[] constant(7)
            zero = s32[] constant(0)
            ROOT y = f32[4096,1024] dynamic-update-slice(x, row, at, zero)
        }
        ENTRY main {
            x = f32[4096,1024] parameter(0)
            which = pred[] parameter(1)
            ROOT y = f32[4096,1024] conditional(which, x, x), true_computation=change, false_computation=keep
        }",
    );
    assert!(!job.emit("fused").contains("for [4096, 1024]"));
    assert!(job.check().total.hbm_write_bytes <= 4 * 1024);
}

#[test]
fn a_loop_takes_over_an_array_of_which_a_row_is_also_its_state() {
    let job = Job::of(
        "HloModule m, input_output_alias={ {1}: (0, {}, may-alias) }
        more {
            state = (s32[], f32[20480,128], f32[1,128]) parameter(0)
            i = s32[] get-tuple-element(state), index=0
            end = s32[] constant(16)
            ROOT more = pred[] compare(i, end), direction=LT
        }
        step {
            state = (s32[], f32[20480,128], f32[1,128]) parameter(0)
            i = s32[] get-tuple-element(state), index=0
            x = f32[20480,128] get-tuple-element(state), index=1
            row = f32[1,128] get-tuple-element(state), index=2
            zero = s32[] constant(0)
            one = s32[] constant(1)
            j = s32[] add(i, one)
            y = f32[20480,128] dynamic-update-slice(x, row, i, zero)
            old = f32[1,128] dynamic-slice(x, j, zero), dynamic_slice_sizes={1,128}
            ROOT next = (s32[], f32[20480,128], f32[1,128]) tuple(j, y, old)
        }
        ENTRY main {
            x = f32[20480,128] parameter(0)
            row = f32[1,128] slice(x), slice={[3:4], [0:128]}
            zero = s32[] constant(0)
            first = (s32[], f32[20480,128], f32[1,128]) tuple(zero, x, row)
            ROOT last = (s32[], f32[20480,128], f32[1,128]) while(first), condition=more, body=step
        }",
    );
    assert!(job.check().total.hbm_write_bytes < 64 * 512);
}

#[test]
fn a_stencil_fetches_each_element_about_once() {
    let job = Job::of(
        "ENTRY main {
            x = f32[130,130,256] parameter(0)
            a = f32[128,128,256] slice(x), slice={[0:128], [1:129], [0:256]}
            b = f32[128,128,256] slice(x), slice={[2:130], [1:129], [0:256]}
            c = f32[128,128,256] slice(x), slice={[1:129], [0:128], [0:256]}
            d = f32[128,128,256] slice(x), slice={[1:129], [2:130], [0:256]}
            down = f32[128,128,256] add(a, b)
            across = f32[128,128,256] add(c, d)
            ROOT sum = f32[128,128,256] add(down, across)
        }",
    );
    assert!(traffic(&job.check()) < 1.2);
}

#[test]
fn a_ragged_dot_does_little_more_than_its_groups_work() {
    let job = Job::of(
        "ENTRY main {
            x = bf16[8192,256] parameter(0)
            w = bf16[16,256,256] parameter(1)
            size = s32[] constant(500)
            sizes = s32[16] broadcast(size), dimensions={}
            ROOT y = f32[8192,256] ragged-dot(x, w, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={1},
                lhs_ragged_dims={0}, rhs_group_dims={0}
        }",
    );
    assert!(job.check().total.mxu_flops < 3 * 8192 * 256 * 256);
}

#[test]
fn a_scatter_into_independent_arrays_is_one_for_each() {
    let cycles = |second: &str| {
        let job = Job::of(&format!(
            "combine {{
                sum = s32[] parameter(0)
                most = f32[] parameter(1)
                a = s32[] parameter(2)
                b = f32[] parameter(3)
                wide = f32[] convert(sum)
                first = s32[] add(sum, a)
                second = f32[] maximum({second}, b)
                ROOT both = (s32[], f32[]) tuple(first, second)
            }}
            ENTRY main {{
                sums = s32[500] parameter(0)
                maxima = f32[500] parameter(1)
                ids = s32[2000,1] parameter(2)
                a = s32[2000] parameter(3)
                b = f32[2000] parameter(4)
                ROOT both = (s32[500], f32[500]) scatter(sums, maxima, ids, a, b), update_window_dims={{}},
                    inserted_window_dims={{0}}, scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=combine
            }}"
        ));
        job.check().total.cycles
    };
    assert!(10 * cycles("most") < cycles("wide"));
}

#[test]
fn a_scatter_of_single_elements_takes_a_few_cycles_for_each() {
    let job = Job::of(&format!(
        "{ADD} ENTRY main {{
            counts = f32[5000] parameter(0)
            ids = s32[20000] parameter(1)
            weights = f32[20000] parameter(2)
            ROOT sums = f32[5000] scatter(counts, ids, weights), update_window_dims={{}}, inserted_window_dims={{0}},
                scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=add
        }}"
    ));
    assert!(job.check().total.cycles < 12 * 20_000);
}

#[test]
fn a_cumulative_sum_along_either_axis_is_near_the_time_of_a_copy() {
    for window in ["size=2048x1 pad=2047_0x0_0", "size=1x2048 pad=0_0x2047_0"] {
        let job = Job::of(&format!(
            "{ADD} ENTRY main {{
                x = f32[2048,2048] parameter(0)
                zero = f32[] constant(0)
                ROOT sums = f32[2048,2048] reduce-window(x, zero), window={{{window}}}, to_apply=add
            }}"
        ));
        let share = job.on("v5e").time().roofline_share;
        assert!(share > 0.5, "{window}: {share}");
    }
}

#[test]
fn two_small_heads_share_a_wide_tile() {
    let job = Job::of(
        "ENTRY main {
            q = bf16[63,32,64] parameter(0)
            k = bf16[63,48,64] parameter(1)
            ROOT s = f32[63,32,48] dot(q, k), lhs_batch_dims={0}, rhs_batch_dims={0},
                lhs_contracting_dims={2}, rhs_contracting_dims={2}
        }",
    );
    let one_head = job.replacing("[63,", "[1,").on("v6e");
    assert!(job.on("v6e").emit("kernel").contains(" paired ") && !one_head.emit("kernel").contains(" paired "));
    job.on("v6e").check();
}

#[test]
fn a_sort_carries_more_operands_than_one_kernel_can_move() {
    let listed = |each: &dyn Fn(usize) -> String, count: usize| (0..count).map(each).collect::<Vec<_>>().join(" ");
    let compared = listed(&|at| format!("p{at} = f32[] parameter({at})"), 16);
    let parameters = listed(&|at| format!("x{at} = f32[256,256] parameter({at})"), 8);
    let job = Job::of(&format!(
        "less {{ {compared} ROOT less = pred[] compare(p0, p1), direction=LT, type=TOTALORDER }}
        ENTRY main {{
            {parameters}
            ROOT sorted = ({}) sort(x0, x1, x2, x3, x4, x5, x6, x7), dimensions={{0}}, is_stable=true, to_apply=less
        }}",
        ["f32[256,256]"; 8].join(", ")
    ));
    job.with_figure("dmas_in_flight", 32.0).with_figure("vmem_mib", 2.0).check();
}
