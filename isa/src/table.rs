//! The instruction table, which drives the encoding, the assembler, the timing and `spec/instructions.md`.
//!
//! A row reads: code, name, mnemonic, operands, result, class, meaning. The operands are called a, b, c, d and e.
//! Codes are part of the binary format and never change; 0 is an empty slot.

use crate::opcode::MxuInput::{Bf16, E4M3Fn, E5M2, S8, U8};
use crate::opcode::OperandKind::Below;
use crate::opcode::{Class, OperandKind, RegisterClass, Row, Slot, Unit};

const S: OperandKind = OperandKind::Register(RegisterClass::Scalar);
const V: OperandKind = OperandKind::Register(RegisterClass::Vector);
const M: OperandKind = OperandKind::Register(RegisterClass::Mask);
const P: OperandKind = OperandKind::Register(RegisterClass::Predicate);
const SY: OperandKind = OperandKind::ScalarOrImmediate;
const VY: OperandKind = OperandKind::VectorOrImmediate;
const IMM: OperandKind = OperandKind::Immediate;
const SHORT: OperandKind = OperandKind::Short;

macro_rules! instructions {
    ($($slot:ident {$(
        $code:literal $name:ident $mnemonic:literal [$($operand:expr),*] $(-> $result:ident)?, $class:expr, $meaning:literal;
    )*})*) => {
        /// An operation of the machine. In each meaning, the operands are called a, b, c, d and e.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Opcode {$($(#[doc = $meaning] $name,)*)*}

        impl Opcode {
            /// Every opcode, in the table's order.
            pub const ALL: &[Opcode] = &[$($(Opcode::$name,)*)*];
        }

        pub(crate) static TABLE: &[Row] = {
            use Class::*;
            &[$($(Row {
                slot: Slot::$slot,
                code: $code,
                mnemonic: $mnemonic,
                operands: &[$($operand),*],
                result: instructions!(@result $($result)?),
                class: $class,
                meaning: $meaning,
            },)*)*]
        };
    };
    (@result) => { None };
    (@result $kind:ident) => { $kind.register_class() };
}

instructions! {
    Scalar {
        0x01 SMove "smov" [SY] -> S, ScalarAlu, "a";
        0x02 SAdd "sadd" [S, SY] -> S, ScalarAlu, "a + b";
        0x03 SSub "ssub" [S, SY] -> S, ScalarAlu, "a - b";
        0x04 SMul "smul" [S, SY] -> S, ScalarMultiply, "the low half of a * b";
        0x05 SDivU "sdiv.u32" [S, SY] -> S, ScalarDivide, "a / b; x / 0 is all ones";
        0x06 SRemU "srem.u32" [S, SY] -> S, ScalarDivide, "a % b; x % 0 is x";
        0x07 SDivS "sdiv.s32" [S, SY] -> S, ScalarDivide, "a / b toward zero; x / 0 is -1, MIN / -1 is MIN";
        0x08 SRemS "srem.s32" [S, SY] -> S, ScalarDivide, "a % b, signed as a; x % 0 is x, MIN % -1 is 0";
        0x09 SAnd "sand" [S, SY] -> S, ScalarAlu, "a and b, bit by bit";
        0x0a SOr "sor" [S, SY] -> S, ScalarAlu, "a or b, bit by bit";
        0x0b SXor "sxor" [S, SY] -> S, ScalarAlu, "a xor b, bit by bit";
        0x0c SShl "sshl" [S, SY] -> S, ScalarAlu, "a shifted left by b; 0 past 31";
        0x0d SShrU "sshr.u32" [S, SY] -> S, ScalarAlu, "a shifted right by b; 0 past 31";
        0x0e SShrS "sshr.s32" [S, SY] -> S, ScalarAlu, "a shifted right by b; the sign past 31";
        0x0f SMinS "smin.s32" [S, SY] -> S, ScalarAlu, "the lesser";
        0x10 SMaxS "smax.s32" [S, SY] -> S, ScalarAlu, "the greater";
        0x11 SMinU "smin.u32" [S, SY] -> S, ScalarAlu, "the lesser";
        0x12 SMaxU "smax.u32" [S, SY] -> S, ScalarAlu, "the greater";
        0x20 SEq "seq" [S, SY] -> P, ScalarAlu, "a == b";
        0x21 SNe "sne" [S, SY] -> P, ScalarAlu, "a != b";
        0x22 SLtS "slt.s32" [S, SY] -> P, ScalarAlu, "a < b";
        0x23 SLeS "sle.s32" [S, SY] -> P, ScalarAlu, "a <= b";
        0x24 SGtS "sgt.s32" [S, SY] -> P, ScalarAlu, "a > b";
        0x25 SGeS "sge.s32" [S, SY] -> P, ScalarAlu, "a >= b";
        0x26 SLtU "slt.u32" [S, SY] -> P, ScalarAlu, "a < b";
        0x27 SLeU "sle.u32" [S, SY] -> P, ScalarAlu, "a <= b";
        0x28 SGtU "sgt.u32" [S, SY] -> P, ScalarAlu, "a > b";
        0x29 SGeU "sge.u32" [S, SY] -> P, ScalarAlu, "a >= b";
        0x30 SSelect "ssel" [P, S, SY] -> S, ScalarAlu, "b if a, else c";
        0x31 SLoad "sld" [SY] -> S, ScalarLoad, "the SMEM word at address a";
        0x32 SStore "sst" [SY, S], ScalarStore, "writes b to the SMEM word at address a";
        0x33 CoreNumber "score" [] -> S, ScalarAlu, "this core's number";
        0x38 Branch "br" [P, IMM], Control, "if a, goes to this bundle's address plus b";
        0x39 BranchNot "br.not" [P, IMM], Control, "unless a, goes to this bundle's address plus b";
        0x3a Call "call" [IMM] -> S, Control, "goes to IMEM address a; gives the address after the delay bundles";
        0x3b Return "ret" [S], Control, "goes to IMEM address a";
    }
    Vector {
        0x01 VMove "vmov" [VY] -> V, VectorAlu, "a";
        0x02 VSplat "vsplat" [S] -> V, VectorAlu, "a in every word";
        0x03 VIotaLane "viota.lane" [] -> V, VectorAlu, "each word's lane number";
        0x04 VIotaSublane "viota.sublane" [] -> V, VectorAlu, "each word's sublane number";
        0x05 VRotateSublanes "vrot.sublane" [V, Below(8)] -> V, VectorAlu, "sublane i takes sublane (i + b) % 8 of a";
        0x06 VSelect "vsel" [M, V, VY] -> V, VectorAlu, "b where a is set, else c";
        0x07 VToScalar "vtos" [V] -> S, VectorToScalar, "the word of a at sublane 0, lane 0";
        0x10 VAddF "vadd.f32" [V, VY] -> V, VectorAlu, "a + b";
        0x11 VSubF "vsub.f32" [V, VY] -> V, VectorAlu, "a - b";
        0x12 VMulF "vmul.f32" [V, VY] -> V, VectorAlu, "a * b";
        0x13 VMinF "vmin.f32" [V, VY] -> V, VectorAlu, "the lesser; NaN if either is; -0 < +0";
        0x14 VMaxF "vmax.f32" [V, VY] -> V, VectorAlu, "the greater; NaN if either is; -0 < +0";
        0x15 VFloor "vfloor" [V] -> V, VectorAlu, "a rounded down to a whole number";
        0x16 VCeil "vceil" [V] -> V, VectorAlu, "a rounded up to a whole number";
        0x17 VTrunc "vtrunc" [V] -> V, VectorAlu, "a rounded toward zero to a whole number";
        0x18 VRoundEven "vround.even" [V] -> V, VectorAlu, "the nearest whole number, ties to even";
        0x19 VRoundBf16 "vround.bf16" [V] -> V, VectorAlu, "the nearest bf16, ties to even, as an f32; keeps NaN and subnormals";
        0x1a VFloatToInt "vftoi" [V] -> V, VectorAlu, "f32 to s32, truncating and saturating; NaN gives 0";
        0x1b VIntToFloat "vitof" [V] -> V, VectorAlu, "s32 to the nearest f32, ties to even";
        0x1c VFp8ToFloat "vf8tof" [V, Below(8)] -> V, VectorAlu, "a's low byte, an fp8 of kind b, as an f32";
        0x1d VFloatToFp8 "vftof8" [V, Below(8)] -> V, VectorAlu, "f32 to the nearest fp8 of kind b, in the low byte";
        0x20 VAdd "vadd" [V, VY] -> V, VectorAlu, "a + b";
        0x21 VSub "vsub" [V, VY] -> V, VectorAlu, "a - b";
        0x22 VMul "vmul" [V, VY] -> V, VectorAlu, "the low half of a * b";
        0x23 VMulHiU "vmulhi.u32" [V, VY] -> V, VectorAlu, "the high half of a * b";
        0x24 VMulHiS "vmulhi.s32" [V, VY] -> V, VectorAlu, "the high half of a * b";
        0x25 VMinS "vmin.s32" [V, VY] -> V, VectorAlu, "the lesser";
        0x26 VMaxS "vmax.s32" [V, VY] -> V, VectorAlu, "the greater";
        0x27 VMinU "vmin.u32" [V, VY] -> V, VectorAlu, "the lesser";
        0x28 VMaxU "vmax.u32" [V, VY] -> V, VectorAlu, "the greater";
        0x29 VAnd "vand" [V, VY] -> V, VectorAlu, "a and b, bit by bit";
        0x2a VOr "vor" [V, VY] -> V, VectorAlu, "a or b, bit by bit";
        0x2b VXor "vxor" [V, VY] -> V, VectorAlu, "a xor b, bit by bit";
        0x2c VShl "vshl" [V, VY] -> V, VectorAlu, "a shifted left by b; 0 past 31";
        0x2d VShrU "vshr.u32" [V, VY] -> V, VectorAlu, "a shifted right by b; 0 past 31";
        0x2e VShrS "vshr.s32" [V, VY] -> V, VectorAlu, "a shifted right by b; the sign past 31";
        0x2f VClz "vclz" [V] -> V, VectorAlu, "the count of leading zeros; 32 for 0";
        0x30 VPopcount "vpopcount" [V] -> V, VectorAlu, "the count of set bits";
        0x40 VEqF "veq.f32" [V, VY] -> M, VectorAlu, "a == b; false if either is NaN";
        0x41 VNeF "vne.f32" [V, VY] -> M, VectorAlu, "a != b; true if either is NaN";
        0x42 VLtF "vlt.f32" [V, VY] -> M, VectorAlu, "a < b; false if either is NaN";
        0x43 VLeF "vle.f32" [V, VY] -> M, VectorAlu, "a <= b; false if either is NaN";
        0x44 VGtF "vgt.f32" [V, VY] -> M, VectorAlu, "a > b; false if either is NaN";
        0x45 VGeF "vge.f32" [V, VY] -> M, VectorAlu, "a >= b; false if either is NaN";
        0x46 VEq "veq" [V, VY] -> M, VectorAlu, "a == b";
        0x47 VNe "vne" [V, VY] -> M, VectorAlu, "a != b";
        0x48 VLtS "vlt.s32" [V, VY] -> M, VectorAlu, "a < b";
        0x49 VLeS "vle.s32" [V, VY] -> M, VectorAlu, "a <= b";
        0x4a VGtS "vgt.s32" [V, VY] -> M, VectorAlu, "a > b";
        0x4b VGeS "vge.s32" [V, VY] -> M, VectorAlu, "a >= b";
        0x4c VLtU "vlt.u32" [V, VY] -> M, VectorAlu, "a < b";
        0x4d VLeU "vle.u32" [V, VY] -> M, VectorAlu, "a <= b";
        0x4e VGtU "vgt.u32" [V, VY] -> M, VectorAlu, "a > b";
        0x4f VGeU "vge.u32" [V, VY] -> M, VectorAlu, "a >= b";
        0x50 MAnd "mand" [M, M] -> M, VectorAlu, "a and b";
        0x51 MOr "mor" [M, M] -> M, VectorAlu, "a or b";
        0x52 MXor "mxor" [M, M] -> M, VectorAlu, "a xor b";
        0x53 MNot "mnot" [M] -> M, VectorAlu, "not a";
        0x60 VPackBf16 "vpack.bf16" [V, V] -> V, VectorAlu, "f32 rows 0-7 from a and 8-15 from b, rounded as by vround.bf16";
        0x61 VPack16 "vpack.16" [V, V] -> V, VectorAlu, "rows 0-7 from a and 8-15 from b, keeping the low 16 bits";
        0x62 VPack8 "vpack.8" [V, V] -> V, VectorAlu, "16-bit rows 0-15 from a and 16-31 from b, keeping the low bytes";
        0x63 VUnpackBf16 "vunpack.bf16" [V, Below(2)] -> V, VectorAlu, "packed rows 8b to 8b+7 of a, as f32";
        0x64 VUnpackS16 "vunpack.s16" [V, Below(2)] -> V, VectorAlu, "packed rows 8b to 8b+7 of a, sign-extended";
        0x65 VUnpackU16 "vunpack.u16" [V, Below(2)] -> V, VectorAlu, "packed rows 8b to 8b+7 of a, zero-extended";
        0x66 VUnpackS8 "vunpack.s8" [V, Below(4)] -> V, VectorAlu, "packed rows 8b to 8b+7 of a, sign-extended";
        0x67 VUnpackU8 "vunpack.u8" [V, Below(4)] -> V, VectorAlu, "packed rows 8b to 8b+7 of a, zero-extended";
        0x68 VUnpackS4 "vunpack.s4" [V, Below(8)] -> V, VectorAlu, "packed rows 8b to 8b+7 of a, sign-extended";
        0x69 VUnpackU4 "vunpack.u4" [V, Below(8)] -> V, VectorAlu, "packed rows 8b to 8b+7 of a, zero-extended";
        0x6a VPack4 "vpack.4" [V, V] -> V, VectorAlu, "8-bit rows 0-31 from a and 32-63 from b, keeping the low 4 bits";
        0x70 VExp2 "vexp2" [V], Eup, "queues 2 to the power a";
        0x71 VLog2 "vlog2" [V], Eup, "queues the base-2 logarithm of a";
        0x72 VTanh "vtanh" [V], Eup, "queues the hyperbolic tangent of a";
        0x73 VReciprocal "vrcp" [V], Eup, "queues 1 / a";
        0x74 VRsqrt "vrsqrt" [V], Eup, "queues 1 / sqrt(a)";
    }
    Load {
        0x01 VLoad "vld" [S, SHORT, SHORT, SY] -> V, Load, "sublane i is VMEM row a + b + i * c if bit i of d is set, else 0";
    }
    Store {
        0x01 VStore "vst" [V, S, SHORT, SHORT], Store, "writes sublane i of a to VMEM row b + c + i * d";
        0x02 VStoreMasked "vst.masked" [V, S, SHORT, SHORT, M], Store, "as vst, for the words that e sets";
    }
    Push {
        0x01 MxuWeightsBf16 "vweights.bf16" [V], MxuWeights(Bf16), "adds a's rows to the staging tile";
        0x02 MxuWeightsS8 "vweights.s8" [V], MxuWeights(S8), "adds a's rows to the staging tile";
        0x03 MxuWeightsU8 "vweights.u8" [V], MxuWeights(U8), "adds a's rows to the staging tile";
        0x04 MxuWeightsTransposedBf16 "vweights.t.bf16" [V], MxuWeightsTransposed(Bf16), "adds a's rows to the staging tile as columns";
        0x05 MxuWeightsTransposedS8 "vweights.t.s8" [V], MxuWeightsTransposed(S8), "adds a's rows to the staging tile as columns";
        0x06 MxuWeightsTransposedU8 "vweights.t.u8" [V], MxuWeightsTransposed(U8), "adds a's rows to the staging tile as columns";
        0x07 MxuRowsBf16 "vmatmul.bf16" [V], MxuRows(Bf16), "multiplies a's rows by the active tile";
        0x08 MxuRowsS8 "vmatmul.s8" [V], MxuRows(S8), "multiplies a's rows by the active tile";
        0x09 MxuRowsU8 "vmatmul.u8" [V], MxuRows(U8), "multiplies a's rows by the active tile";
        0x0a MxuSwitchRowsBf16 "vmatmul.switch.bf16" [V], MxuSwitchRows(Bf16), "makes the staging tile active, then as vmatmul";
        0x0b MxuSwitchRowsS8 "vmatmul.switch.s8" [V], MxuSwitchRows(S8), "makes the staging tile active, then as vmatmul";
        0x0c MxuSwitchRowsU8 "vmatmul.switch.u8" [V], MxuSwitchRows(U8), "makes the staging tile active, then as vmatmul";
        0x0d MxuWeightsE4M3Fn "vweights.e4m3fn" [V], MxuWeights(E4M3Fn), "adds a's rows to the staging tile";
        0x0e MxuWeightsE5M2 "vweights.e5m2" [V], MxuWeights(E5M2), "adds a's rows to the staging tile";
        0x0f MxuWeightsTransposedE4M3Fn "vweights.t.e4m3fn" [V], MxuWeightsTransposed(E4M3Fn), "adds a's rows to the staging tile as columns";
        0x10 MxuWeightsTransposedE5M2 "vweights.t.e5m2" [V], MxuWeightsTransposed(E5M2), "adds a's rows to the staging tile as columns";
        0x11 MxuRowsE4M3Fn "vmatmul.e4m3fn" [V], MxuRows(E4M3Fn), "multiplies a's rows by the active tile";
        0x12 MxuRowsE5M2 "vmatmul.e5m2" [V], MxuRows(E5M2), "multiplies a's rows by the active tile";
        0x13 MxuSwitchRowsE4M3Fn "vmatmul.switch.e4m3fn" [V], MxuSwitchRows(E4M3Fn), "makes the staging tile active, then as vmatmul";
        0x14 MxuSwitchRowsE5M2 "vmatmul.switch.e5m2" [V], MxuSwitchRows(E5M2), "makes the staging tile active, then as vmatmul";
        0x20 XluTranspose "vtranspose" [V], XluTranspose, "adds 8 rows to a 128x128 tile; the 16th queues its transpose";
        0x21 XluSumF "vlanesum.f32" [V], Xlu, "queues each sublane's sum, in every lane";
        0x22 XluMaxF "vlanemax.f32" [V], Xlu, "queues each sublane's maximum, in every lane";
        0x23 XluMinF "vlanemin.f32" [V], Xlu, "queues each sublane's minimum, in every lane";
        0x24 XluRotate "vrot.lane" [V, SY], Xlu, "queues a, lane i taking lane (i + b) % 128";
        0x25 XluBroadcast "vbroadcast" [V, SY], Xlu, "queues a, every lane taking lane b % 128";
        0x26 XluSetPattern "vpattern" [V], XluPattern, "makes a the XLU's pattern; queues nothing";
        0x27 XluPermute "vpermute" [V], Xlu, "queues a, word (s, l) taking word (s, pattern(s, l) % 128)";
    }
    Pop {
        0x01 PopMxu "vpop" [] -> V, Pop(Unit::Mxu), "the MXU's oldest result";
        0x02 PopXlu "vpop" [] -> V, Pop(Unit::Xlu), "the XLU's oldest result";
        0x03 PopEup "vpop.eup" [] -> V, Pop(Unit::Eup), "the EUP's oldest result";
    }
    Misc {
        0x01 DmaStart "dma.start" [SY, SY, S, S], Misc, "starts the DMA described at SMEM address b, which signals flag a; c and d add to its source and destination";
        0x02 Fetch "fetch" [IMM, IMM, IMM, IMM], Misc, "starts a DMA of d bundles from code address c to IMEM address b, which signals flag a";
        0x03 FlagAdd "flag.add" [SY, SY], Misc, "adds b to flag a";
        0x04 FlagSet "flag.set" [SY, SY], Misc, "sets flag a to b";
        0x05 Delay "delay" [IMM], Misc, "the next bundle issues a extra cycles later";
        0x06 Halt "halt" [], Misc, "ends the program";
        0x07 DmaSend "dma.send" [SY, SY, S, S, S], Misc, "as dma.start, into the memory of core e / 256; signals flag a once the source is free, and that core's flag e % 256 once it has landed";
        0x08 Signal "flag.signal" [S, SY], Misc, "adds b to flag a % 256 of core a / 256";
        0x09 HostCall "host.call" [SY, SY, S, S, S], Misc, "as dma.start, but the words pass through the host's callback e, which may change them";
        0x0a CheckRange "check.range" [SY, SY], Misc, "faults unless a < b, both unsigned";
        0x0b CheckFlag "check.flag" [SY], Misc, "faults unless flag a is 0, with nothing on its way to it";
        0x10 WaitDma "wait.dma" [SY, SY], Misc, "holds the bundle until flag a is at least b, then subtracts b";
        0x11 WaitMxu "wait" [], Wait(Unit::Mxu), "holds the bundle until the MXU's oldest result is ready";
        0x12 WaitXlu "wait" [], Wait(Unit::Xlu), "holds the bundle until the XLU's oldest result is ready";
        0x13 WaitEup "wait.eup" [], Wait(Unit::Eup), "holds the bundle until the EUP's oldest result is ready";
    }
}
