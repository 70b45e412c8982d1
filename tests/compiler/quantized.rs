//! Weights of few bits cost only their bytes, and fp8 gives the evaluator's values.

use tpuc::{EvalOptions, Shape, Tensor};
use tpuc_tensor::Float8;

use crate::support::{Job, run, traffic};

const SIDE: usize = 4096;

/// Eight rows times weights of a type, which `widening` makes into `w`.
fn decode(ty: &str, widening: &str, contracted: usize) -> Job {
    Job::of(&format!(
        "ENTRY main {{
            x = bf16[8,{SIDE}] parameter(0)
            q = {ty}[{SIDE},{SIDE}] parameter(1)
            {widening}
            ROOT y = bf16[8,{SIDE}] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{{contracted}}}
        }}"
    ))
}

const PLAIN: &str = "w = bf16[4096,4096] convert(q)";
const BY_COLUMN: &str = "wide = bf16[4096,4096] convert(q)
    s = bf16[4096] parameter(2)
    scales = bf16[4096,4096] broadcast(s), dimensions={1}
    w = bf16[4096,4096] multiply(wide, scales)";
const IN_GROUPS: &str = "wide = bf16[4096,4096] convert(q)
    groups = bf16[32,128,4096] reshape(wide)
    s = bf16[32,4096] parameter(2)
    scales = bf16[32,128,4096] broadcast(s), dimensions={0,2}
    scaled = bf16[32,128,4096] multiply(groups, scales)
    w = bf16[4096,4096] reshape(scaled)";

#[test]
fn a_decode_step_is_as_quick_as_its_weights_are_small() {
    for (target, limits) in [("v5e", [0.58, 0.58, 0.36]), ("v6e", [0.58, 0.58, 0.48])] {
        let cycles = |ty, widening| decode(ty, widening, 0).replacing("4096", "8192").on(target).cycles() as f64;
        let wide = cycles("bf16", PLAIN);
        for (ty, limit) in ["s8", "f8e4m3fn", "s4"].into_iter().zip(limits) {
            for widening in [PLAIN, BY_COLUMN] {
                let share = cycles(ty, widening) / wide;
                assert!(share <= limit, "{ty} on {target} takes {share:.3} of bf16's time:\n{widening}");
            }
        }
    }
}

#[test]
fn widened_weights_never_reach_hbm() {
    for (ty, widening, contracted) in [("s4", IN_GROUPS, 0), ("s8", PLAIN, 1), ("u4", BY_COLUMN, 1)] {
        let job = decode(ty, widening, contracted);
        for target in ["v3", "v6e"] {
            assert!(traffic(&job.on(target).time()) < 1.05);
        }
        decode(ty, &widening.replace("[32,", "[4,"), contracted).replacing("4096", "512").on("v6e").check();
    }
}

/// The six passes take three pieces of each weight, which must be worked out once and not for each pass.
#[test]
fn weights_that_are_split_into_pieces_are_split_once() {
    let job = Job::of(
        "ENTRY main {
            x = f32[1,768] parameter(0)
            w = f32[768,3072] parameter(1)
            ROOT y = f32[1,3072] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0},
                operand_precision={highest,highest}
        }",
    );
    let report = job.on("v5e").time();
    assert!(report.roofline_share > 0.6, "{} cycles", report.total.cycles);
}

#[test]
fn fp8_takes_half_the_time_where_the_mxus_take_it() {
    let product = |ty: &str| {
        Job::of(&format!(
            "ENTRY main {{
                x = {ty}[8192,8192] parameter(0)
                w = {ty}[8192,8192] parameter(1)
                ROOT y = bf16[8192,8192] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
            }}"
        ))
    };
    let share = |target| product("f8e4m3fn").on(target).cycles() as f64 / product("bf16").on(target).cycles() as f64;
    assert!(share("v7") < 0.52, "{}", share("v7"));
    assert!(share("v6e") > 0.98, "{}", share("v6e"));
}

#[test]
fn arithmetic_on_every_pair_of_fp8_values_is_the_evaluators() {
    let kinds = Float8::ALL.into_iter().filter(|&kind| kind != Float8::E8M0Fnu);
    for ty in kinds.map(Float8::name) {
        let job = Job::of(&format!(
            "less {{
                a = {ty}[] parameter(0)
                b = {ty}[] parameter(1)
                ROOT c = pred[] compare(a, b), direction=LT, type=TOTALORDER
            }}
            ENTRY main {{
                x = {ty}[256] parameter(0)
                a = {ty}[256,256] broadcast(x), dimensions={{0}}
                b = {ty}[256,256] broadcast(x), dimensions={{1}}
                sum = {ty}[256,256] add(a, b)
                product = {ty}[256,256] multiply(a, b)
                greater = {ty}[256,256] maximum(a, b)
                is_less = pred[256,256] compare(a, b), direction=LT
                negated = {ty}[256] negate(x)
                size = {ty}[256] abs(x)
                coarse = {ty}[256] reduce-precision(x), exponent_bits=3, mantissa_bits=1
                whole = s4[256] convert(x)
                sorted = {ty}[256] sort(x), dimensions={{0}}, to_apply=less
                ROOT all = ({ty}[256,256], {ty}[256,256], {ty}[256,256], pred[256,256], {ty}[256], {ty}[256], {ty}[256],
                    s4[256], {ty}[256]) tuple(sum, product, greater, is_less, negated, size, coarse, whole, sorted)
            }}"
        ));
        let mut codes = Tensor::zeros(Shape::new(ty, [256]).unwrap()).unwrap();
        codes.bytes_mut().iter_mut().zip(0..=u8::MAX).for_each(|(byte, code)| *byte = code);
        let inputs = [codes];
        let expected = job.module().evaluate(&inputs, &EvalOptions::default()).unwrap();
        for (number, (found, expected)) in run(&job.compile(), &inputs).0.iter().zip(&expected).enumerate() {
            let agree = |(a, b): (f64, f64)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
            assert!(found.values().zip(expected.values()).all(agree), "result {number} of {ty}");
        }
    }
}
