//! Each vector and scalar instruction, against a plain statement of its meaning.

use tpuc_runtime::POISON;
use tpuc_tensor::bf16;

use crate::support::*;

const NAN: u32 = 0x7fc0_0000;

/// Every pair of 24 edge cases, then random words that are often close in size.
fn operands() -> [Vreg; 2] {
    let floats = [1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 3e9, -3e9, f32::MAX, f32::MIN_POSITIVE, f32::INFINITY];
    let integers = [0, 1, 2, 7, 31, 32, 33, 0x8000_0000, 0x8000_0001, 0xff80_0000, 0x7fff_ffff, u32::MAX];
    let edges = [floats.map(f32::to_bits), integers].concat();
    let mut random = fastrand::Rng::with_seed(5);
    [1, 24].map(|period| {
        vreg(|sublane, lane| match sublane * 128 + lane {
            index @ ..576 => edges[index / period % 24],
            ..800 => (random.f32() * 40.0 - 20.0).to_bits(),
            _ => random.u32(..),
        })
    })
}

/// Runs a bundle that makes v2 from v0 and v1.
fn apply(bundles: &str) -> Vreg {
    let body = format!("{{ v0 = vld [s0] }}\n{{ v1 = vld [s0 + 8] }}\n{bundles}\n{{ nop }}\n{{ vst v2, [s0 + 4096] }}");
    compute("v3", &operands(), &body, 1)[0]
}

#[track_caller]
fn check(bundles: &str, meaning: impl Fn(u32, u32) -> u32) {
    let [a, b] = operands();
    assert_words(&apply(bundles), bundles, |sublane, lane| meaning(a[sublane][lane], b[sublane][lane]));
}

fn float(bits: u32) -> f32 {
    let value = f32::from_bits(bits);
    if value.is_subnormal() { 0f32.copysign(value) } else { value }
}

fn bits(value: f32) -> u32 {
    if value.is_nan() { NAN } else { float(value.to_bits()).to_bits() }
}

fn nearest_bf16(word: u32) -> u32 {
    let value = f32::from_bits(word);
    if value.is_nan() { NAN } else { bf16::from_f32(value).to_f32().to_bits() }
}

type Binary<T, R> = (&'static str, fn(T, T) -> R);

/// What the scalar and the vector unit both have, without the first letter.
const INTEGER: [Binary<u32, u32>; 13] = [
    ("add", u32::wrapping_add),
    ("sub", u32::wrapping_sub),
    ("mul", u32::wrapping_mul),
    ("and", |a, b| a & b),
    ("or", |a, b| a | b),
    ("xor", |a, b| a ^ b),
    ("shl", |a, b| if b > 31 { 0 } else { a << b }),
    ("shr.u32", |a, b| if b > 31 { 0 } else { a >> b }),
    ("shr.s32", |a, b| (a as i32 >> b.min(31)) as u32),
    ("min.u32", u32::min),
    ("max.u32", u32::max),
    ("min.s32", |a, b| (a as i32).min(b as i32) as u32),
    ("max.s32", |a, b| (a as i32).max(b as i32) as u32),
];

/// Every number of the machine is exact as an f64.
const ORDERS: [Binary<f64, bool>; 4] =
    [("lt", |a, b| a < b), ("le", |a, b| a <= b), ("gt", |a, b| a > b), ("ge", |a, b| a >= b)];

fn integer_comparisons(mut check: impl FnMut(&str, &dyn Fn(u32, u32) -> bool)) {
    check("eq", &|a, b| a == b);
    check("ne", &|a, b| a != b);
    for (name, holds) in ORDERS {
        check(&format!("{name}.u32"), &|a, b| holds(a.into(), b.into()));
        check(&format!("{name}.s32"), &|a, b| holds((a as i32).into(), (b as i32).into()));
    }
}

#[test]
fn integer_arithmetic() {
    for (name, meaning) in INTEGER {
        check(&format!("{{ v2 = v{name} v0, v1 }}"), meaning);
        check(&format!("{{ v2 = v{name} v0, 7 }}"), |a, _| meaning(a, 7));
    }
    check("{ v2 = vmulhi.u32 v0, v1 }", |a, b| ((u64::from(a) * u64::from(b)) >> 32) as u32);
    check("{ v2 = vmulhi.s32 v0, v1 }", |a, b| ((i64::from(a as i32) * i64::from(b as i32)) >> 32) as u32);
    check("{ v2 = vclz v0 }", |a, _| a.leading_zeros());
    check("{ v2 = vpopcount v0 }", |a, _| a.count_ones());
}

#[test]
fn float_arithmetic() {
    let binary: [Binary<f32, f32>; 5] = [
        ("add", |a, b| a + b),
        ("sub", |a, b| a - b),
        ("mul", |a, b| a * b),
        ("min", |a, b| if a.is_nan() || b.is_nan() { f32::NAN } else { std::cmp::min_by(a, b, f32::total_cmp) }),
        ("max", |a, b| if a.is_nan() || b.is_nan() { f32::NAN } else { std::cmp::max_by(a, b, f32::total_cmp) }),
    ];
    for (name, meaning) in binary {
        check(&format!("{{ v2 = v{name}.f32 v0, v1 }}"), |a, b| bits(meaning(float(a), float(b))));
    }
    check("{ v2 = vfloor v0 }", |a, _| bits(float(a).floor()));
    check("{ v2 = vceil v0 }", |a, _| bits(float(a).ceil()));
    check("{ v2 = vtrunc v0 }", |a, _| bits(float(a).trunc()));
    check("{ v2 = vround.even v0 }", |a, _| bits(float(a).round_ties_even()));
    check("{ v2 = vround.bf16 v0 }", |a, _| nearest_bf16(a));
    check("{ v2 = vftoi v0 }", |a, _| float(a) as i32 as u32);
    check("{ v2 = vitof v0 }", |a, _| bits(a as i32 as f32));
}

#[test]
fn comparisons_and_masks() {
    let select = "{ nop }\n{ v2 = vsel m0, v0, 99 }";
    let check_mask = |name: &str, holds: &dyn Fn(u32, u32) -> bool| {
        check(&format!("{{ m0 = v{name} v0, v1 }}\n{select}"), |a, b| if holds(a, b) { a } else { 99 });
    };
    integer_comparisons(check_mask);
    let equalities: [Binary<f64, bool>; 2] = [("eq", |a, b| a == b), ("ne", |a, b| a != b)];
    for (name, holds) in ORDERS.into_iter().chain(equalities) {
        check_mask(&format!("{name}.f32"), &|a, b| holds(float(a).into(), float(b).into()));
    }
    let logic: [Binary<bool, bool>; 4] = [
        ("mand m1, m2", |a, b| a & b),
        ("mor m1, m2", |a, b| a | b),
        ("mxor m1, m2", |a, b| a ^ b),
        ("mnot m1", |a, _| !a),
    ];
    for (operation, holds) in logic {
        let bundles =
            format!("{{ m1 = vlt.s32 v0, 0 ;; m2 = vlt.s32 v1, 0 }}\n{{ nop }}\n{{ m0 = {operation} }}\n{select}");
        check(&bundles, |a, b| if holds(a >> 31 == 1, b >> 31 == 1) { a } else { 99 });
    }
}

#[test]
fn moves_and_iotas() {
    let [a, _] = operands();
    check("{ v2 = vmov v1 }", |_, b| b);
    check("{ v2 = vmov 0x12345678 }", |_, _| 0x1234_5678);
    check("{ s1 = vtos v1 }\n{ delay 47 }\n{ v2 = vsplat s1 }", |_, _| 1f32.to_bits());
    assert_words(&apply("{ v2 = viota.lane }"), "lanes", |_, lane| lane as u32);
    assert_words(&apply("{ v2 = viota.sublane }"), "sublanes", |sublane, _| sublane as u32);
    assert_words(&apply("{ v2 = vrot.sublane v0, 3 }"), "rotate", |sublane, lane| a[(sublane + 3) % 8][lane]);
}

#[test]
fn packing() {
    let both = operands();
    let (rows, a) = (both.as_flattened(), both[0]);
    assert_words(&apply("{ v2 = vpack.bf16 v0, v1 }"), "bf16", |s, l| {
        nearest_bf16(rows[2 * s][l]) >> 16 | nearest_bf16(rows[2 * s + 1][l])
    });
    assert_words(&apply("{ v2 = vpack.16 v0, v1 }"), "16", |s, l| rows[2 * s][l] & 0xffff | rows[2 * s + 1][l] << 16);
    assert_words(&apply("{ v2 = vpack.8 v0, v1 }"), "8", |s, l| {
        u32::from_le_bytes([0, 1, 2, 3].map(|part| rows[2 * s + part / 2][l].to_le_bytes()[2 * (part % 2)]))
    });
    type Unpack = (&'static str, usize, fn(u32) -> u32);
    let unpacks: [Unpack; 5] = [
        ("bf16", 2, |x| x << 16),
        ("s16", 2, |x| x as i16 as u32),
        ("u16", 2, |x| x as u16 as u32),
        ("s8", 4, |x| x as i8 as u32),
        ("u8", 4, |x| x as u8 as u32),
    ];
    for (name, packing, widen) in unpacks {
        for part in 0..packing {
            assert_words(&apply(&format!("{{ v2 = vunpack.{name} v0, {part} }}")), name, |sublane, lane| {
                let row = 8 * part + sublane;
                widen(a[row / packing][lane] >> (row % packing * 32 / packing))
            });
        }
    }
}

#[test]
fn the_eup_is_right_to_an_ulp() {
    type Function = (&'static str, fn(f64) -> f64);
    let functions: [Function; 5] = [
        ("exp2", f64::exp2),
        ("log2", f64::log2),
        ("tanh", f64::tanh),
        ("rcp", f64::recip),
        ("rsqrt", |x| x.sqrt().recip()),
    ];
    for (name, exact) in functions {
        let found = apply(&format!("{{ v{name} v0 }}\n{{ wait.eup ;; v2 = vpop.eup }}"));
        for (&x, &found) in operands()[0].as_flattened().iter().zip(found.as_flattened()) {
            assert!(found.abs_diff(bits(exact(float(x).into()) as f32)) <= 1, "{name} of {x:#x} is {found:#x}");
        }
    }
}

#[test]
fn loads_and_stores_follow_strides_and_masks() {
    let both = operands();
    let rows = both.as_flattened();
    assert_words(&apply("{ v2 = vld [s0 + 1 stride 2] }"), "stride", |s, l| rows[1 + 2 * s][l]);
    assert_words(&apply("{ v2 = vld [s0 + 9 stride 0] }"), "repeat", |_, l| rows[9][l]);
    // The disabled sublanes would be out of range.
    assert_words(&apply("{ v2 = vld [s0 + 5 stride -2], 5 }"), "mask", |s, l| {
        if s == 0 || s == 2 { rows[5 - 2 * s][l] } else { 0 }
    });
    assert_words(&apply("{ vst v0, [s0 + 107 stride -1] }\n{ v2 = vld [s0 + 100] }"), "store", |s, l| rows[7 - s][l]);
    check("{ m0 = vlt.s32 v1, 0 }\n{ nop }\n{ vst.masked v0, [s0 + 100], m0 }\n{ v2 = vld [s0 + 100] }", |a, b| {
        if (b as i32) < 0 { a } else { POISON }
    });
}

#[test]
fn all_slots_read_before_any_writes() {
    check("{ v0 = vmov v1 ;; v1 = vmov v0 }\n{ nop }\n{ v2 = vsub v0, v1 }", |a, b| b.wrapping_sub(a));
    check("{ v2 = vld [s0] ;; vst v1, [s0] }", |a, _| a);
    check("{ v0 = vld [s0 + 8] ;; vst v0, [s0 + 100] }\n{ v2 = vld [s0 + 100] }", |a, _| a);
    check("{ s1 = smov 0 }\n{ s1 = sadd s1, 8 ;; v2 = vld [s1] }", |a, _| a);
    check("{ s1 = smov 3 ;; s2 = smov 4 }\n{ s1 = smov s2 ;; s2 = smov s1 }\n{ v2 = vsplat s2 }", |_, _| 3);
    check("{ s1 = smov 3 ;; sst 5, s0 }\n{ sst 5, s1 ;; s2 = sld 5 }\n{ delay 4 }\n{ v2 = vsplat s2 }", |_, _| 0);
    check("{ s0 = smov 3 }\n{ v2 = vsplat s0 }", |_, _| 0);
}

#[test]
fn scalar_arithmetic() {
    let values = [0, 1, 7, 32, 0x8000_0000, -7i32 as u32, u32::MAX];
    let pairs: Vec<_> = values.iter().flat_map(|&a| values.map(|b| (a, b))).collect();
    let check_scalar = |bundles: &str, meaning: &dyn Fn(u32, u32) -> u32| {
        let body = pairs.iter().enumerate().map(|(index, (a, b))| {
            let store = format!("{{ v0 = vsplat s3 }}\n{{ nop }}\n{{ vst v0, [s0 + {}] }}", 4096 + 8 * index);
            format!("{{ s1 = smov {a:#x} ;; s2 = smov {b:#x} }}\n{bundles}\n{{ delay 7 }}\n{store}\n")
        });
        let found = compute("v3", &operands(), &body.collect::<String>(), pairs.len());
        for (found, &(a, b)) in found.iter().zip(&pairs) {
            assert_eq!(found[0][0], meaning(a, b), "{bundles} of {a:#x} and {b:#x}");
        }
    };
    let signed = |word: u32| i64::from(word as i32);
    for (name, meaning) in INTEGER {
        check_scalar(&format!("{{ s3 = s{name} s1, s2 }}"), &meaning);
    }
    check_scalar("{ s3 = sdiv.u32 s1, s2 }", &|a, b| a.checked_div(b).unwrap_or(u32::MAX));
    check_scalar("{ s3 = srem.u32 s1, s2 }", &|a, b| a.checked_rem(b).unwrap_or(a));
    check_scalar("{ s3 = sdiv.s32 s1, s2 }", &|a, b| signed(a).checked_div(signed(b)).unwrap_or(-1) as u32);
    check_scalar("{ s3 = srem.s32 s1, s2 }", &|a, b| signed(a).checked_rem(signed(b)).map_or(a, |rest| rest as u32));
    integer_comparisons(|name, holds| {
        let bundles = format!("{{ p1 = s{name} s1, s2 }}\n{{ s3 = ssel p1, s1, 99 }}");
        check_scalar(&bundles, &|a, b| if holds(a, b) { a } else { 99 });
    });
}

#[test]
fn cross_lane_operations() {
    let [a, b] = operands();
    let xlu = |push: &str| apply(&format!("{push}\n{{ wait.xlu0 ;; v2 = vpop.xlu0 }}"));
    assert_words(&xlu("{ vrot.lane.xlu0 v0, 131 }"), "rotate", |s, l| a[s][(l + 3) % 128]);
    assert_words(&xlu("{ s1 = smov 77 }\n{ vbroadcast.xlu0 v0, s1 }"), "broadcast", |s, _| a[s][77]);
    let permuted = xlu("{ vpattern.xlu0 v1 }\n{ delay 6 }\n{ vpermute.xlu0 v0 }");
    assert_words(&permuted, "permute", |s, l| a[s][b[s][l] as usize % 128]);

    // Small whole numbers, which any order sums exactly.
    let numbers = "{ v0 = vshr.s32 v0, 20 }\n{ nop }\n{ v0 = vitof v0 }\n{ nop }";
    let row = |sublane: usize| a[sublane].iter().map(|&word| (word as i32 >> 20) as f32);
    assert_words(&xlu(&format!("{numbers}\n{{ vlanesum.f32.xlu0 v0 }}")), "sum", |s, _| bits(row(s).sum()));
    assert_words(&xlu(&format!("{numbers}\n{{ vlanemax.f32.xlu0 v0 }}")), "max", |s, _| {
        bits(row(s).fold(f32::MIN, f32::max))
    });
    assert_words(&xlu(&format!("{numbers}\n{{ vlanemin.f32.xlu0 v0 }}")), "min", |s, _| {
        bits(row(s).fold(f32::MAX, f32::min))
    });
}

#[test]
fn a_transpose_turns_sixteen_vregs() {
    let tile: Vec<_> =
        (0..16).map(|index| vreg(|sublane, lane| ((8 * index + sublane) * 1000 + lane) as u32)).collect();
    let pushes =
        (0..16).map(|index| format!("{{ v0 = vld [s0 + {}] }}\n{{ vtranspose.xlu0 v0 ;; delay 6 }}\n", 8 * index));
    let pops =
        (0..16).map(|index| format!("{{ wait.xlu0 ;; v1 = vpop.xlu0 }}\n{{ vst v1, [s0 + {}] }}\n", 4096 + 8 * index));
    for (index, found) in compute("v3", &tile, &pushes.chain(pops).collect::<String>(), 16).iter().enumerate() {
        assert_words(found, "transpose", |sublane, lane| (lane * 1000 + 8 * index + sublane) as u32);
    }
}

#[test]
fn fp8_is_widened_and_narrowed_by_kind() {
    for (number, kind) in tpuc_tensor::Float8::ALL.into_iter().enumerate() {
        check(&format!("{{ v2 = vf8tof v0, {number} }}"), |a, _| kind.values()[a as usize % 256].to_bits());
        check(&format!("{{ v2 = vftof8 v0, {number} }}"), |a, _| kind.nearest(f32::from_bits(a)).into());
    }
}

#[test]
fn a_word_packs_eight_rows_of_four_bits() {
    let [a, b] = operands();
    for (part, words) in a.iter().enumerate() {
        let nibble = |sublane: usize, lane: usize| words[lane] >> (4 * sublane) & 0xf;
        assert_words(&apply(&format!("{{ v2 = vunpack.u4 v0, {part} }}")), "u4", nibble);
        let signed = |sublane, lane| (nibble(sublane, lane) ^ 8).wrapping_sub(8);
        assert_words(&apply(&format!("{{ v2 = vunpack.s4 v0, {part} }}")), "s4", signed);
    }
    let byte_row = |row: usize, lane: usize| [&a, &b][row / 32][row % 32 / 4][lane] >> (8 * (row % 4));
    let packed = |sublane: usize, lane| (0..8).map(|at| (byte_row(8 * sublane + at, lane) & 0xf) << (4 * at)).sum();
    assert_words(&apply("{ v2 = vpack.4 v0, v1 }"), "vpack.4", packed);
}
