//! Small arrays, where latencies and padding take the time unless the compiler sees to it.

use tpuc::Report;

use crate::support::{Job, launches};

const TARGETS: [&str; 3] = ["v3", "v5e", "v6e"];
/// In cycles, on a v3.
const MXU_LATENCY: u64 = 192;
const XLU_LATENCY: u64 = 128;

/// Checks the values on every kind of chip, and gives the report for a v3.
fn check(job: &Job) -> Report {
    TARGETS.map(|target| job.on(target).check()).into_iter().next().unwrap()
}

/// The cycles in which the core does not wait for a DMA.
fn working_cycles(report: &Report) -> u64 {
    report.total.cycles - report.total.wait_cycles.dma
}

fn xlu_cycles(report: &Report) -> f64 {
    report.total.xlu_use * report.total.cycles as f64
}

fn mxu_cycles(report: &Report) -> f64 {
    report.total.mxu_use * report.total.cycles as f64
}

fn reduction(ty: &str, [rows, lanes]: [usize; 2], op: &str, initial: &str) -> Job {
    Job::of(&format!(
        "f {{ a = {ty}[] parameter(0)  b = {ty}[] parameter(1)  ROOT c = {ty}[] {op}(a, b) }}
        ENTRY main {{
            x = {ty}[{rows},{lanes}] parameter(0)
            initial = {ty}[] constant({initial})
            ROOT y = {ty}[{rows}] reduce(x, initial), dimensions={{1}}, to_apply=f
        }}"
    ))
}

#[test]
fn independent_products_share_the_latency_of_the_mxu() {
    let report = check(&Job::of(
        "ENTRY main {
            x = bf16[16,128] parameter(0)
            u = bf16[128,128] parameter(1)
            v = bf16[128,128] parameter(2)
            w = bf16[128,128] parameter(3)
            a = f32[16,128] dot(x, u), lhs_contracting_dims={1}, rhs_contracting_dims={0}
            b = f32[16,128] dot(x, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}
            c = f32[16,128] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
            ab = f32[16,128] multiply(a, b)
            ROOT y = f32[16,128] add(ab, c)
        }",
    ));
    assert!(working_cycles(&report) < 3 * MXU_LATENCY, "{}", working_cycles(&report));
}

#[test]
fn a_vector_is_spread_over_the_lanes_without_a_tile_for_each_row() {
    for ty in ["f32", "bf16", "s8", "s32"] {
        for [outer, length] in [[1, 5], [3, 50], [4, 128], [2, 200], [96, 2], [21, 3]] {
            let report = check(&Job::of(&format!(
                "ENTRY main {{
                    x = {ty}[{outer},{length},130] parameter(0)
                    scales = {ty}[{outer},{length}] parameter(1)
                    spread = {ty}[{outer},{length},130] broadcast(scales), dimensions={{0,1}}
                    ROOT y = {ty}[{outer},{length},130] maximum(x, spread)
                }}"
            )));
            if length < 64 {
                let tiles = 128.0 * outer as f64;
                assert!(xlu_cycles(&report) < 0.7 * tiles, "{ty}[{outer},{length}]: {}", xlu_cycles(&report));
            }
        }
    }
}

#[test]
fn row_sums_reach_the_lanes_without_the_xlu() {
    for rows in [3, 50, 128, 200] {
        let report = check(&reduction("f32", [rows, 300], "add", "0"));
        let sums = 8.0 * rows.div_ceil(8) as f64;
        assert!(xlu_cycles(&report) <= sums + 1.0, "{rows} rows: {}", xlu_cycles(&report));
    }
}

#[test]
fn few_lanes_take_few_trips_through_the_xlu() {
    let cycles = |job: Job| working_cycles(&check(&job));
    let by_lanes = [2, 7, 9, 32, 33, 200].map(|lanes| cycles(reduction("s32", [5, lanes], "maximum", "-2147483648")));
    assert!(by_lanes[1] + 5 * XLU_LATENCY < by_lanes[5] && by_lanes[2] + XLU_LATENCY < by_lanes[5], "{by_lanes:?}");
    for (op, initial) in [("or", "false"), ("and", "true")] {
        // Of so few random preds, some rows hold all the same.
        for lanes in [2, 3, 130] {
            assert!(cycles(reduction("pred", [21, lanes], op, initial)) < 3 * XLU_LATENCY, "{op} of {lanes}");
        }
    }
}

#[test]
fn an_argmax_takes_two_trips_through_the_xlu() {
    let text = Job::read("tests/opcodes/argmax.hlo").text;
    let (reducers, entry) = (&text[..text.find("inputs {").unwrap()], &text[text.find("ENTRY").unwrap()..]);
    for ty in ["f32", "bf16"] {
        let job = Job::of(&format!("{reducers}{entry}")).replacing("[6,5]", "[6,333]").replacing("f32", ty);
        assert!(working_cycles(&check(&job)) < 7 * XLU_LATENCY, "{ty}");
    }
}

fn rows_of_table(indices: &str, batch: &str, rank: usize) -> Job {
    Job::of(&format!(
        "ENTRY main {{
            table = f32[60,32] parameter(0)
            {indices}
            ROOT rows = f32[{batch},32] gather(table, indices), offset_dims={{{rank}}}, collapsed_slice_dims={{0}},
                start_index_map={{0}}, index_vector_dim={rank}, slice_sizes={{1,32}}
        }}"
    ))
}

#[test]
fn a_gather_by_an_iota_is_a_view() {
    let within = rows_of_table("indices = s32[48] iota(), iota_dimension=0", "48", 1);
    assert!(!within.emit("simplified").contains("gather["), "{}", within.emit("simplified"));
    let report = check(&within);
    assert_eq!((launches(&report), report.total.dmas), (1, 2));
    // The last indices are clamped.
    check(&within.replacing("48", "61"));
    check(&rows_of_table("indices = s32[3,7] iota(), iota_dimension=1", "3,7", 2));
}

#[test]
fn short_rows_of_indices_are_gathered_as_one_list() {
    let report = check(&rows_of_table("indices = s32[50,9] parameter(1)", "50,9", 2));
    assert!(report.total.cycles < 12 * 450, "{}", report.total.cycles);
}

fn convolution(input: &str, kernel: &str, result: &str, attributes: &str) -> Job {
    Job::of(&format!(
        "ENTRY main {{
            x = {input} parameter(0)
            w = {kernel} parameter(1)
            ROOT y = {result} convolution(x, w), {attributes}
        }}"
    ))
}

#[test]
fn a_row_of_the_window_over_few_channels_is_one_sum() {
    let labels = "dim_labels=b01f_01io->b01f";
    let stem = format!("window={{size=7x7 stride=2x2 pad=2_3x2_3}}, {labels}");
    let report = check(&convolution("bf16[2,32,32,3]", "bf16[7,7,3,16]", "bf16[2,16,16,16]", &stem));
    // Tap by tap, two MXUs would take 49 / 2 cycles for each of 512 positions.
    assert!(mxu_cycles(&report) < 512.0 * 5.0, "{}", mxu_cycles(&report));

    let patches = format!("window={{size=8x8 stride=8x8}}, {labels}");
    check(&convolution("bf16[3,48,50,3]", "bf16[8,8,3,192]", "bf16[3,6,6,192]", &patches));
    let reversed = format!("window={{size=3x5 pad=2_1x0_3 rhs_dilate=2x1 rhs_reversal=1x1}}, {labels}");
    check(&convolution("f32[3,19,21,5]", "f32[3,5,5,7]", "f32[3,18,20,7]", &reversed));
    check(&convolution("s8[4,90,2]", "s8[31,2,9]", "s32[4,64,9]", "window={size=31 pad=4_0}, dim_labels=b0f_0io->b0f"));
}

#[test]
fn a_thin_gradient_of_weights_fills_its_tiles() {
    let attributes = "window={size=8x8 pad=1_1x1_1}, dim_labels=f01b_i01o->01bf";
    let report = check(&convolution("f32[6,8,8,16]", "f32[6,8,8,24]", "f32[3,3,16,24]", attributes));
    // A tile for each tap, image and row would take two MXUs 16 cycles.
    assert!(working_cycles(&report) < 9 * 6 * 8 * 16, "{}", working_cycles(&report));
}

#[test]
fn groups_of_channels_are_split_after_the_image_is_summed() {
    let job = Job::of(
        "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
        ENTRY main {
            x = f32[2,15,17,36] parameter(0)
            groups = f32[2,15,17,9,4] reshape(x)
            squares = f32[2,15,17,9,4] multiply(groups, groups)
            one = f32[] constant(1)
            ROOT sums = f32[2,9] reduce(squares, one), dimensions={1,2,4}, to_apply=add
        }",
    );
    // With the members of a group on the lanes, there would be two vregs for each pixel.
    assert!(working_cycles(&check(&job)) < 2 * (2 * 15 * 17));
    check(&job.replacing("[2,9]", "[1,9]").replacing("[2,15", "[1,15"));
}

#[test]
fn a_short_axis_leaves_the_sublanes_to_a_longer_one() {
    for ty in ["f32", "bf16", "s32"] {
        let report = check(&Job::of(&format!(
            "f {{ a = {ty}[] parameter(0)  b = {ty}[] parameter(1)  ROOT c = {ty}[] maximum(a, b) }}
            ENTRY main {{
                x = {ty}[3,157,2,100] parameter(0)
                y = {ty}[3,157,2,100] multiply(x, x)
                zero = {ty}[] constant(0)
                ROOT z = {ty}[157,2,100] reduce(y, zero), dimensions={{0}}, to_apply=f
            }}"
        )));
        let loads = report.total.load_use * report.total.cycles as f64;
        assert!(loads < 3.0 * 157.0, "{ty}: {loads} loads");
    }
}

#[test]
fn two_short_axes_change_places_without_a_tile_for_each_matrix() {
    for ty in ["f32", "bf16", "s8"] {
        for [outer, rows, lanes] in [[96, 16, 3], [21, 3, 18], [37, 5, 7], [50, 70, 2]] {
            let report = check(&Job::of(&format!(
                "ENTRY main {{
                    x = {ty}[{outer},{rows},{lanes}] parameter(0)
                    ROOT y = {ty}[{outer},{lanes},{rows}] transpose(x), dimensions={{0,2,1}}
                }}"
            )));
            if lanes <= 8 {
                let tiles = 128.0 * outer as f64;
                assert!(xlu_cycles(&report) < 0.75 * tiles, "{ty}[{outer},{rows},{lanes}]: {}", xlu_cycles(&report));
            }
        }
    }
}
