//! The errors of the functions, their special values, and the results that must be exact.

use std::f64::consts::FRAC_2_SQRT_PI;

use crate::arguments::{self, Random, SPECIAL};
use crate::{apply, run};

/// The relative errors allowed of the precise form of a function, and of its short form.
const PRECISE: f64 = 1e-6;
const ROUGH: f64 = 1e-4;

type Function = (&'static str, fn(f64) -> f64);

const FUNCTIONS: [Function; 22] = [
    ("acos", f64::acos),
    ("acosh", |x| if x < 1.0 { f64::NAN } else { x.acosh() }),
    ("asin", f64::asin),
    ("asinh", f64::asinh),
    ("atanh", f64::atanh),
    ("cbrt", f64::cbrt),
    ("cosh", f64::cosh),
    ("cosine", f64::cos),
    ("erf", erf),
    ("exp2", f64::exp2),
    ("exponential", f64::exp),
    ("exponential-minus-one", f64::exp_m1),
    ("log", f64::ln),
    ("log-plus-one", f64::ln_1p),
    ("log2", f64::log2),
    ("logistic", |x| 1.0 / (1.0 + (-x).exp())),
    ("rsqrt", |x| 1.0 / x.sqrt()),
    ("sine", f64::sin),
    ("sinh", f64::sinh),
    ("sqrt", f64::sqrt),
    ("tan", f64::tan),
    ("tanh", f64::tanh),
];

/// By the series in which every term is positive.
fn erf(x: f64) -> f64 {
    if x.abs() > 6.0 {
        return x.signum();
    }
    let (mut term, mut sum) = (x, x);
    for n in 1..150 {
        term *= 2.0 * x * x / f64::from(2 * n + 1);
        sum += term;
    }
    FRAC_2_SQRT_PI * (-x * x).exp() * sum
}

/// Infinite for a wrong sign or special value. Near the ends of f32's range, a flushed or infinite result is as far
/// off as the nearest number that would have given it.
fn relative_error(found: f32, exact: f64) -> f64 {
    if exact.is_nan() || found.is_nan() {
        return if exact.is_nan() == found.is_nan() { 0.0 } else { f64::INFINITY };
    }
    if found.is_sign_negative() != exact.is_sign_negative() {
        return f64::INFINITY;
    }
    if exact == 0.0 || exact.is_infinite() {
        return if f64::from(found) == exact { 0.0 } else { f64::INFINITY };
    }
    let nearest = match found.abs() {
        0.0 => exact.abs().min(f32::MIN_POSITIVE.into()),
        f32::INFINITY => exact.abs().max(f32::MAX.into()),
        size => size.into(),
    };
    (nearest / exact.abs() - 1.0).abs()
}

/// From 1 to 2.
fn mantissa(exact: f64) -> f64 {
    if exact.is_normal() { exact.abs() / exact.abs().log2().floor().exp2() } else { 1.0 }
}

/// In units of the last place of the exact result.
fn ulps(found: f32, exact: f64) -> f64 {
    relative_error(found, exact) * mantissa(exact) * f64::from(1 << 23)
}

/// Prints the worst error, and gives a complaint if it is above the limit.
fn judge(name: &str, limit: f64, errors: impl Iterator<Item = f64>, case: impl Fn(usize) -> String) -> Option<String> {
    let (at, worst) = errors.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
    let line = format!("{name}: {worst:.2e} at {}", case(at));
    println!("{line}");
    (worst.is_nan() || worst > limit).then_some(line)
}

fn judge_pairs(
    opcode: &str,
    pairs: &[(f32, f32)],
    exact: fn(f64, f64) -> f64,
    (error, limit): (fn(f32, f64) -> f64, f64),
) -> Option<String> {
    let found = apply(opcode, &<[Vec<f32>; 2]>::from(pairs.iter().copied().unzip::<_, _, Vec<_>, Vec<_>>()));
    let errors = pairs.iter().zip(&found).map(|(&(x, y), &found)| error(found, exact(x.into(), y.into())));
    judge(opcode, limit, errors, |at| format!("{:?}, giving {:e}", pairs[at], found[at]))
}

#[test]
fn functions_of_one_argument_are_within_a_millionth() {
    let x = [arguments::of_one()];
    let complaints = FUNCTIONS.map(|(opcode, exact)| {
        let found = apply(opcode, &x);
        let errors = x[0].iter().zip(&found).map(|(&x, &found)| relative_error(found, exact(x.into())));
        judge(opcode, PRECISE, errors, |at| format!("{:e}, giving {:e}", x[0][at], found[at]))
    });
    assert_eq!(complaints.into_iter().flatten().collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn functions_of_two_arguments_are_within_a_millionth() {
    let power = judge_pairs("power", &arguments::of_powers(), f64::powf, (relative_error, PRECISE));
    let atan2 = judge_pairs("atan2", &arguments::of_two(), f64::atan2, (relative_error, PRECISE));
    assert_eq!([power, atan2], [None, None]);
}

#[test]
fn quotients_and_roots_are_within_two_ulp() {
    let x = [arguments::of_one()];
    let roots = apply("sqrt", &x);
    let errors = x[0].iter().zip(&roots).map(|(&x, &root)| ulps(root, f64::from(x).sqrt()));
    let sqrt = judge("sqrt, in ulp", 2.0, errors, |at| format!("{:e}", x[0][at]));
    let divide = judge_pairs("divide", &arguments::of_two(), |x, y| x / y, (ulps, 2.0));
    assert_eq!([sqrt, divide], [None, None]);
}

#[test]
fn the_short_forms_are_good_enough_for_bf16() {
    let rounded = |call: &str| format!("y = f32[N] {call}\nROOT narrow = bf16[N] convert(y)");
    // What half of a bf16's last place does not account for.
    let error = |found: f32, exact: f64| relative_error(found, exact) - 1.0 / (256.0 * mantissa(exact));
    let x = [arguments::of_one()];
    let mut complaints = Vec::new();
    for (opcode, exact) in FUNCTIONS {
        if ["cosh", "exponential", "exponential-minus-one", "logistic", "sinh"].contains(&opcode) {
            let found = run(&rounded(&format!("{opcode}(x0)")), &x);
            let errors = x[0].iter().zip(&found).map(|(&x, &found)| error(found, exact(x.into())));
            complaints.extend(judge(&format!("short {opcode}"), ROUGH, errors, |at| format!("{:e}", x[0][at])));
        }
    }
    let pairs = arguments::of_powers();
    let (bases, exponents) = pairs.iter().copied().unzip();
    let found = run(&rounded("power(x0, x1)"), &[bases, exponents]);
    let errors = pairs.iter().zip(found).map(|(&(x, y), found)| error(found, f64::from(x).powf(y.into())));
    complaints.extend(judge("short power", ROUGH, errors, |at| format!("{:?}", pairs[at])));
    assert_eq!(complaints, [""; 0]);
}

#[test]
fn powers_of_whole_numbers_are_exact() {
    let (mut bases, mut exponents, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    let large = (13..128).map(|bits| 2f32.powi(bits)).chain([16_777_215.0]);
    for base in (1..=4096u16).map(f32::from).chain(large).flat_map(|base| [base, -base]) {
        for sign in [1.0, -1.0] {
            let factor = f64::from(base).powi(sign as i32);
            let mut power = 1f64;
            for exponent in 0..128u8 {
                if f64::from(power as f32) != power || !(power as f32).is_normal() {
                    break;
                }
                bases.push(base);
                exponents.push(sign * f32::from(exponent));
                expected.push(power as f32);
                power *= factor;
            }
        }
    }
    let operands = [bases, exponents];
    for (at, found) in apply("power", &operands).into_iter().enumerate() {
        assert_eq!(found, expected[at], "{} to the {}", operands[0][at], operands[1][at]);
    }
    let constant = "five = f32[] constant(5)\nfives = f32[N] broadcast(five)\nROOT y = f32[N] power(x0, fives)";
    assert_eq!(run(constant, &[vec![3.0, -5.0, 6.0, 10.0]]), [243.0, -3125.0, 7776.0, 1e5]);
}

#[test]
fn base_two_is_exact_for_whole_exponents() {
    let exponents: Vec<f32> = (-126..128i16).map(f32::from).collect();
    let powers: Vec<f32> = (1..255).map(|field| f32::from_bits(field << 23)).collect();
    assert_eq!(apply("exp2", std::slice::from_ref(&exponents)), powers);
    assert_eq!(apply("log2", &[powers]), exponents);
}

#[test]
fn fma_rounds_once() {
    let mut random = Random(4);
    let mut triples = Vec::new();
    for (a, b) in arguments::of_two().into_iter().take(SPECIAL.len().pow(2)) {
        triples.extend(SPECIAL.map(|c| [a, b, c]));
    }
    for (a, b) in arguments::of_two().into_iter().step_by(4) {
        let nearby = a * b * random.between(-1.0, 1.0) * random.between(-30.0, 30.0).exp2();
        triples.extend([[a, b, -a * b], [a, b, nearby], [a, b, random.normal_number()]]);
        // The product of two odd numbers of 13 bits is often a tie.
        let [a, b] = [0; 2].map(|_| (random.bits() >> 19 | 1) as f32);
        triples.push([a, b, random.normal_number()]);
    }
    triples.retain(|triple| !triple[2].is_subnormal());
    let found = apply("fma", &[0, 1, 2].map(|operand| triples.iter().map(|triple| triple[operand]).collect()));
    for (&[a, b, c], found) in triples.iter().zip(found) {
        let exact = a.mul_add(b, c);
        let flushed = if exact.is_subnormal() { 0f32.copysign(exact) } else { exact };
        let agrees = found.to_bits() == flushed.to_bits() || (found.is_nan() && exact.is_nan());
        assert!(agrees, "{a:e} * {b:e} + {c:e} is {flushed:e}, not {found:e}");
    }
}
