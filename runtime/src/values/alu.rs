//! The meaning of each vector ALU and EUP instruction, one word at a time. The loops around them vectorise.

use tpuc_isa::{LANES, Opcode, SUBLANES};
use tpuc_tensor::Float8;

use super::host::Host;
use super::vreg::Vreg;
use super::{eup, float};

pub struct Operands<'a> {
    /// The first three operands. One that is no vreg holds anything.
    pub vregs: [&'a Vreg; 3],
    /// The last operand, if it is a number: a literal, a scalar, a kind of fp8, or which part to unpack.
    pub number: Option<u32>,
}

pub fn compute(host: Host, opcode: Opcode, Operands { vregs: [a, b, c], number }: Operands, out: &mut Vreg) {
    use Opcode::*;
    let part = number.unwrap_or(0) as usize;

    // These are macros so that each word's expression is inlined into a loop of its own, compiled for the host.
    macro_rules! each_word {
        ($($name:ident in $vreg:ident),* => $word:expr) => {
            host.vectorize(#[inline(always)] move || {
                for (index, word) in out.as_flattened_mut().iter_mut().enumerate() {
                    $(let $name = $vreg.as_flattened()[index];)*
                    *word = $word;
                }
            })
        };
    }
    macro_rules! each_row {
        (|$sublane:ident| $($name:ident in $row:expr),* => $word:expr) => {
            host.vectorize(#[inline(always)] move || {
                for ($sublane, row) in out.iter_mut().enumerate() {
                    $(let $name = $row;)*
                    for lane in 0..LANES {
                        $(let $name = $name[lane];)*
                        row[lane] = $word;
                    }
                }
            })
        };
    }
    macro_rules! unary {
        (|$x:ident| $word:expr) => {
            each_word!($x in a => $word)
        };
    }
    macro_rules! binary {
        (|$x:ident, $y:ident| $word:expr) => {
            match number {
                Some($y) => unary!(|$x| $word),
                None => each_word!($x in a, $y in b => $word),
            }
        };
    }
    macro_rules! compare {
        ($read:expr, $test:tt) => { binary!(|x, y| if $read(x) $test $read(y) { u32::MAX } else { 0 }) };
    }
    // A packed word holds two consecutive rows of `a` followed by `b`.
    macro_rules! pack {
        (|$x:ident, $y:ident| $word:expr) => {{
            let row = |index: usize| &[a, b][index / SUBLANES][index % SUBLANES];
            each_row!(|s| $x in row(2 * s), $y in row(2 * s + 1) => $word)
        }};
    }
    // `$x` has the wanted element in its low bits.
    macro_rules! unpack {
        ($packing:literal, |$x:ident| $word:expr) => {
            each_row!(|s| $x in &a[(SUBLANES * part + s) / $packing] => {
                let $x = $x >> (s % $packing * (32 / $packing));
                $word
            })
        };
    }
    let (signed, unsigned) = (u32::cast_signed, std::convert::identity);
    let low_bytes = |word: u32| word & 0xff | word >> 8 & 0xff00;
    let low_nibbles = |word: u32| (0..4).fold(0, |nibbles, byte| nibbles | (word >> (8 * byte) & 0xf) << (4 * byte));
    match opcode {
        VMove | VSplat => match number {
            Some(number) => each_row!(|_sublane| => number),
            None => out.copy_from_slice(&a[..]),
        },
        VIotaLane => out.fill(std::array::from_fn(|lane| lane as u32)),
        VIotaSublane => each_row!(|s| => s as u32),
        VRotateSublanes => each_row!(|s| x in &a[(s + part) % SUBLANES] => x),
        VSelect => match number {
            Some(y) => each_word!(mask in a, x in b => select(mask, x, y)),
            None => each_word!(mask in a, x in b, y in c => select(mask, x, y)),
        },

        VAddF => binary!(|x, y| float::add(x, y)),
        VSubF => binary!(|x, y| float::subtract(x, y)),
        VMulF => binary!(|x, y| float::multiply(x, y)),
        VMinF => binary!(|x, y| float::min(x, y)),
        VMaxF => binary!(|x, y| float::max(x, y)),
        VFloor => unary!(|x| float::write(float::read(x).floor())),
        VCeil => unary!(|x| float::write(float::read(x).ceil())),
        VTrunc => unary!(|x| float::write(float::read(x).trunc())),
        VRoundEven => unary!(|x| float::write(float::read(x).round_ties_even())),
        VRoundBf16 => unary!(|x| float::round_to_bf16(x)),
        VFloatToInt => unary!(|x| float::to_integer(x)),
        VIntToFloat => unary!(|x| (signed(x) as f32).to_bits()),
        VFp8ToFloat => {
            let values = Float8::ALL[part].values();
            unary!(|x| values[x as u8 as usize].to_bits())
        }
        VFloatToFp8 => unary!(|x| Float8::ALL[part].nearest(f32::from_bits(x)).into()),

        VAdd => binary!(|x, y| x.wrapping_add(y)),
        VSub => binary!(|x, y| x.wrapping_sub(y)),
        VMul => binary!(|x, y| x.wrapping_mul(y)),
        VMulHiU => binary!(|x, y| (u64::from(x).wrapping_mul(y.into()) >> 32) as u32),
        VMulHiS => binary!(|x, y| (i64::from(signed(x)).wrapping_mul(signed(y).into()) >> 32) as u32),
        VMinS => binary!(|x, y| signed(x).min(signed(y)) as u32),
        VMaxS => binary!(|x, y| signed(x).max(signed(y)) as u32),
        VMinU => binary!(|x, y| x.min(y)),
        VMaxU => binary!(|x, y| x.max(y)),
        VAnd | MAnd => binary!(|x, y| x & y),
        VOr | MOr => binary!(|x, y| x | y),
        VXor | MXor => binary!(|x, y| x ^ y),
        VShl => binary!(|x, y| x.unbounded_shl(y)),
        VShrU => binary!(|x, y| x.unbounded_shr(y)),
        VShrS => binary!(|x, y| signed(x).unbounded_shr(y) as u32),
        VClz => unary!(|x| x.leading_zeros()),
        VPopcount => unary!(|x| x.count_ones()),

        VEqF => compare!(float::read, ==),
        VNeF => compare!(float::read, !=),
        VLtF => compare!(float::read, <),
        VLeF => compare!(float::read, <=),
        VGtF => compare!(float::read, >),
        VGeF => compare!(float::read, >=),
        VEq => compare!(unsigned, ==),
        VNe => compare!(unsigned, !=),
        VLtS => compare!(signed, <),
        VLeS => compare!(signed, <=),
        VGtS => compare!(signed, >),
        VGeS => compare!(signed, >=),
        VLtU => compare!(unsigned, <),
        VLeU => compare!(unsigned, <=),
        VGtU => compare!(unsigned, >),
        VGeU => compare!(unsigned, >=),
        MNot => unary!(|x| !x),

        VPackBf16 => pack!(|x, y| float::round_to_bf16(x) >> 16 | float::round_to_bf16(y)),
        VPack16 => pack!(|x, y| x & 0xffff | y << 16),
        VPack8 => pack!(|x, y| low_bytes(x) | low_bytes(y) << 16),
        VPack4 => pack!(|x, y| low_nibbles(x) | low_nibbles(y) << 16),
        VUnpackBf16 => unpack!(2, |x| x << 16),
        VUnpackS16 => unpack!(2, |x| x as i16 as u32),
        VUnpackU16 => unpack!(2, |x| x & 0xffff),
        VUnpackS8 => unpack!(4, |x| x as i8 as u32),
        VUnpackU8 => unpack!(4, |x| x & 0xff),
        VUnpackS4 => unpack!(8, |x| (signed(x << 28) >> 28) as u32),
        VUnpackU4 => unpack!(8, |x| x & 0xf),

        VExp2 => unary!(|x| eup::exp2(x)),
        VLog2 => unary!(|x| eup::log2(x)),
        VTanh => unary!(|x| eup::tanh(x)),
        VReciprocal => unary!(|x| eup::reciprocal(x)),
        VRsqrt => unary!(|x| eup::rsqrt(x)),
        _ => unreachable!("{opcode:?} is not for the vector ALU"),
    }
}

/// `x` where `mask` is set, else `y`. As an `if`, it would be compiled into a gather.
#[inline(always)]
pub fn select(mask: u32, x: u32, y: u32) -> u32 {
    x & mask | y & !mask
}
