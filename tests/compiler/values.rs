//! Results that an optimisation could get wrong, each against a value that is worked out here.

use tpuc::Optimisation::Algebra;
use tpuc::{Level, Precision, Shape, Tensor};

use crate::support::{Job, matmul, run};

const REDUCERS: &str = "
    max { a = TYPE[] parameter(0)\n b = TYPE[] parameter(1)\n ROOT c = TYPE[] maximum(a, b) }
    add { a = TYPE[] parameter(0)\n b = TYPE[] parameter(1)\n ROOT c = TYPE[] add(a, b) }";

/// The first result, where `element` gives each parameter's elements from its number and their position.
fn result(job: &Job, element: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    let program = job.compile();
    let input = |(number, (_, shape)): (usize, (String, Shape))| {
        let values: Vec<f64> = (0..shape.dims().iter().product()).map(|at| element(number, at)).collect();
        Tensor::from_values(shape, &values).unwrap()
    };
    let inputs: Vec<Tensor> = program.parameters().into_iter().enumerate().map(input).collect();
    run(&program, &inputs).0[0].values().collect()
}

fn at_each_level(job: &Job) -> [Job; 3] {
    [Level::O0, Level::O1, Level::O2].map(|level| {
        let mut job = job.clone();
        job.options.level = level;
        job
    })
}

/// From -1 to 1, with no pattern that matters.
fn scattered(at: usize) -> f64 {
    (at * 7919 % 2001) as f64 / 1000.0 - 1.0
}

/// The instructions from `scores` to their softmax `weights`, along the last of three dimensions.
fn softmax(rows: &str, columns: usize) -> String {
    format!(
        "lowest = TYPE[] constant(-inf)
        zero = TYPE[] constant(0)
        largest = TYPE[{rows}] reduce(scores, lowest), dimensions={{2}}, to_apply=max
        shifts = TYPE[{rows},{columns}] broadcast(largest), dimensions={{0,1}}
        shifted = TYPE[{rows},{columns}] subtract(scores, shifts)
        powers = TYPE[{rows},{columns}] exponential(shifted)
        total = TYPE[{rows}] reduce(powers, zero), dimensions={{2}}, to_apply=add
        totals = TYPE[{rows},{columns}] broadcast(total), dimensions={{0,1}}
        weights = TYPE[{rows},{columns}] divide(powers, totals)"
    )
}

#[test]
fn the_rows_of_a_bf16_softmax_sum_to_one() {
    let text = format!(
        "{REDUCERS}
        ENTRY main {{
            x = bf16[2,8,128] parameter(0)
            mask = bf16[2,8,128] parameter(1)
            scores = bf16[2,8,128] add(x, mask)
            {}
        }}",
        softmax("2,8", 128)
    );
    let element = |parameter: usize, at: usize| match (parameter, at / 128) {
        (0, row) => scattered(at) * 10f64.powi(row as i32 % 5),
        (_, 3) => -1e9,
        _ => 0.3,
    };
    for job in at_each_level(&Job::of(&text.replace("TYPE", "bf16"))) {
        let weights = result(&job, element);
        for row in weights.chunks(128) {
            assert!((row.iter().sum::<f64>() - 1.0).abs() < 0.01, "{row:?}");
        }
        assert_eq!(weights[3 * 128..4 * 128], [1.0 / 128.0; 128]);
    }
}

#[test]
fn a_round_trip_through_f32_rounds() {
    let job = Job::of(
        "ENTRY main {
            x = bf16[8] parameter(0)
            y = bf16[8] parameter(1)
            sum = bf16[8] add(x, y)
            wide = f32[8] convert(sum)
            narrow = bf16[8] convert(wide)
            ROOT rest = bf16[8] subtract(narrow, x)
        }",
    );
    for job in at_each_level(&job) {
        assert_eq!(result(&job, |parameter, _| [256.0, 0.5][parameter]), [0.0; 8]);
    }
}

const POSITIONS: usize = 513;
const PADDED: usize = 300;

/// Attention over 8 sequences, whose `masks` lead from `products` to `scores`.
fn masked_attention(ty: &str, fill: &str, masks: &str) -> Job {
    let text = format!(
        "{REDUCERS}
        ENTRY main {{
            q = bf16[8,513,4] parameter(0)
            v = bf16[8,513,4] parameter(1)
            keep = pred[513] parameter(2)
            bias = TYPE[513] parameter(3)
            products = ALL dot(q, q), lhs_batch_dims={{0}}, lhs_contracting_dims={{2}},
                rhs_batch_dims={{0}}, rhs_contracting_dims={{2}}
            rows = s32[8,513,513] iota(), iota_dimension=1
            columns = s32[8,513,513] iota(), iota_dimension=2
            causal = pred[8,513,513] compare(rows, columns), direction=GE
            kept = pred[8,513,513] broadcast(keep), dimensions={{2}}
            biases = ALL broadcast(bias), dimensions={{2}}
            fill = TYPE[] constant({fill})
            fills = ALL broadcast(fill), dimensions={{}}
            nothing = TYPE[] constant(0)
            zeros = ALL broadcast(nothing), dimensions={{}}
            added = ALL select(causal, zeros, fills)
            {masks}
            {}
            narrow = bf16[8,513,513] convert(weights)
            ROOT y = f32[8,513,4] dot(narrow, v), lhs_batch_dims={{0}}, lhs_contracting_dims={{2}},
                rhs_batch_dims={{0}}, rhs_contracting_dims={{1}}
        }}",
        softmax("8,513", POSITIONS)
    );
    Job::of(&text.replace("ALL", "TYPE[8,513,513]").replace("TYPE", ty))
}

/// All products are 0 and each value is its position, so a row gives the mean of the positions that share its weight.
fn assert_rows_attend_to(job: &Job, fill: f64, positions: impl Fn(usize) -> Vec<usize>) {
    let element = |parameter: usize, at: usize| match parameter {
        0 => 0.0,
        1 => (at / 4 % POSITIONS) as f64,
        2 => f64::from(at >= PADDED),
        _ if at >= PADDED => 0.0,
        _ => fill,
    };
    for (at, found) in result(job, element).into_iter().enumerate() {
        let row = at / 4 % POSITIONS;
        let shared = positions(row);
        let mean = shared.iter().sum::<usize>() as f64 / shared.len() as f64;
        assert!((found - mean).abs() <= 0.015 * mean, "row {row}: {found}, not {mean}\n{}", job.text);
    }
}

const FILLS: [(&str, &str); 4] = [("f32", "-3.40282347e38"), ("f32", "-1e30"), ("bf16", "-3.39e38"), ("bf16", "-1e30")];

#[test]
fn a_padded_row_spreads_its_weight_over_the_blocks_that_are_skipped() {
    let paddings = ["padded = ALL select(kept, products, fills)", "padded = ALL add(products, biases)"];
    for ((ty, fill), padding) in FILLS.into_iter().flat_map(|fill| paddings.map(|padding| (fill, padding))) {
        let job = masked_attention(ty, fill, &format!("{padding}\n scores = ALL select(causal, padded, fills)"));
        assert_eq!(job.emit("rewritten").matches(" contract ").count(), 4, "two bands");
        let positions = |row: usize| Vec::from_iter(if row < PADDED { 0..POSITIONS } else { PADDED..row + 1 });
        assert_rows_attend_to(&job, fill.parse().unwrap(), positions);
    }
}

#[test]
fn under_added_masks_a_padded_row_attends_to_what_just_one_hides() {
    for (ty, fill) in FILLS {
        let job = masked_attention(ty, fill, "padded = ALL add(products, biases)\n scores = ALL add(padded, added)");
        let positions = |row: usize| match row < PADDED {
            true => (0..=row).chain(PADDED..POSITIONS).collect(),
            false => (PADDED..=row).collect(),
        };
        assert_rows_attend_to(&job, fill.parse().unwrap(), positions);
    }
}

#[test]
fn padding_that_is_milder_than_the_causal_fill_leaves_a_row_causal() {
    for fill in ["-inf", "-1e30"] {
        let job = masked_attention(
            "f32",
            fill,
            "padded = ALL add(products, biases)\n scores = ALL select(causal, padded, fills)",
        );
        let positions = |row: usize| Vec::from_iter(if row < PADDED { 0..row + 1 } else { PADDED..row + 1 });
        assert_rows_attend_to(&job, -1e9, positions);
    }
}

#[test]
fn a_scale_moves_past_the_product_of_precise_exponentials_too() {
    let job = masked_attention("f32", "-1e30", "scores = ALL select(causal, products, fills)")
        .replacing("ROOT y", "y")
        .replacing(
            "rhs_contracting_dims={1}",
            "rhs_contracting_dims={1}\n ROOT both = (f32[8,513,4], f32[8,513]) tuple(y, total)",
        );
    let graph = job.emit("rewritten");
    assert!(graph.contains("precise-exponential") && graph.contains("by scale-after-contraction"), "{graph}");
    assert!(!graph.contains("] divide"), "{graph}");
}

fn scaled_product(ty: &str) -> Job {
    Job::of(&format!(
        "ENTRY main {{
            x = {ty}[256,1024] parameter(0)
            scale = f32[256] parameter(1)
            w = f32[1024,128] parameter(2)
            wide = f32[256,1024] convert(x)
            scales = f32[256,1024] broadcast(scale), dimensions={{0}}
            scaled = f32[256,1024] multiply(wide, scales)
            ROOT y = f32[256,128] dot(scaled, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
        }}"
    ))
}

#[test]
fn a_scale_stays_ahead_of_a_product_that_would_overflow() {
    let found = result(&scaled_product("f32"), |parameter, _| [2f64.powi(120), 2f64.powi(-120), 3.0][parameter]);
    assert_eq!(found, [3072.0; 256 * 128]);
}

#[test]
fn the_scale_of_widened_integers_moves_past_the_product() {
    let job = scaled_product("s8");
    assert!(job.emit("rewritten").contains("f32[256,128] multiply"));
    assert!(!job.without(Algebra).emit("rewritten").contains("f32[256,128] multiply"));
    assert_eq!(result(&job, |parameter, _| [-128.0, 0.25, 3.0][parameter]), [-98304.0; 256 * 128]);
}

#[test]
fn several_passes_keep_the_largest_numbers_finite() {
    let numbers =
        [f32::MAX, f32::MIN, 3.397e38, -3.39e38, f32::from_bits(0x7f7f_0000), 3.4e38, 1e38, 1.0].map(f64::from);
    let element = |parameter, at: usize| if parameter == 0 { numbers[at % 8] } else { f64::from(at / 128 == at % 128) };
    for (precision, error) in [(Precision::High, 2e-5), (Precision::Highest, 0.0)] {
        let mut job = matmul("f32", [8, 128, 128]);
        job.options.matmul_precision = precision;
        for (found, exact) in result(&job, element).into_iter().zip(numbers.into_iter().cycle()) {
            assert!((found - exact).abs() <= error * exact.abs(), "{precision:?}: {found:e}, not {exact:e}");
        }
    }
}

#[test]
fn a_window_selects_as_a_loop_over_its_taps_would() {
    let x = |at: usize| if at % 23 == 1 || at % 31 == 5 { f64::NAN } else { (scattered(at) * 4.0).round() };
    type Select = fn(&f64, &f64) -> bool;
    let selects: [(&str, Select); 3] = [("GE", f64::ge), ("LT", f64::lt), ("NE", f64::ne)];
    for ((direction, keeps), size) in selects.into_iter().flat_map(|select| [4, 20].map(|size| (select, size))) {
        let windows = 201 - size;
        let text = format!(
            "{REDUCERS}
            keeps {{ a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = pred[] compare(a, b), direction={direction} }}
            ENTRY main {{
                x = f32[200] parameter(0)
                source = f32[{windows}] parameter(1)
                zero = f32[] constant(0)
                ROOT y = f32[200] select-and-scatter(x, source, zero), window={{size={size}}}, select=keeps, scatter=add
            }}"
        );
        let mut expected = vec![0.0; 200];
        for start in 0..windows {
            let chosen = (start..start + size).reduce(|kept, next| if keeps(&x(kept), &x(next)) { kept } else { next });
            expected[chosen.unwrap()] += 1.0;
        }
        let job = Job::of(&text.replace("TYPE", "f32"));
        assert_eq!(
            result(&job, |parameter, at| if parameter == 0 { x(at) } else { 1.0 }),
            expected,
            "{direction} {size}"
        );
    }
}
