//! The vector ALU and the EUP on vregs that are known in part.
//!
//! The words are computed as in a full run. What is added here is which of their bits can be trusted: an instruction
//! that only moves bits moves their marks too, and any other spoils a whole word with one unknown bit.

use tpuc_isa::Opcode::{self, *};

use super::vreg::{PartialVreg, ZEROS, tabulated};
use crate::decode::Op;
use crate::scalar::Registers;
use crate::values::{Host, Vreg, alu};

pub fn compute(host: Host, op: &Op, registers: &[PartialVreg], scalars: &Registers) -> PartialVreg {
    let number = match op.number.map(|index| scalars.operand(op, index.into()).value()) {
        Some(None) if op.opcode != VSelect => return PartialVreg::Unknown,
        number => number,
    };
    let vreg_count = op.opcode.operand_kinds().len() - usize::from(number.is_some());
    let operands = [0, 1, 2].map(|index| &registers[usize::from(op.registers[index])]);
    match (op.opcode, number) {
        (VSelect, _) if operands[0].is_unknown() => PartialVreg::Unknown,
        (VSelect, Some(number)) => {
            let otherwise = number.map_or(PartialVreg::Unknown, |number| PartialVreg::known(Vreg::filled(number)));
            select(host, operands[0], operands[1], &otherwise)
        }
        (VSelect, None) => select(host, operands[0], operands[1], operands[2]),
        (opcode, _) => apply(host, opcode, &operands[..vreg_count], number.flatten()),
    }
}

fn run(host: Host, opcode: Opcode, operands: &[&Vreg], number: Option<u32>) -> Box<Vreg> {
    let vregs = [0, 1, 2].map(|index| operands.get(index).copied().unwrap_or(&ZEROS));
    let mut result = Vreg::filled(0);
    alu::compute(host, opcode, alu::Operands { vregs, number }, &mut result);
    result
}

pub fn select(host: Host, mask: &PartialVreg, yes: &PartialVreg, no: &PartialVreg) -> PartialVreg {
    if mask.is_unknown() || yes.is_unknown() && no.is_unknown() {
        return PartialVreg::Unknown;
    }
    let words = run(host, VSelect, &[mask.words(), yes.words(), no.words()], None);
    let chosen = run(host, VSelect, &[mask.words(), yes.unknown_bits(), no.unknown_bits()], None);
    PartialVreg::new(words, run(host, VOr, &[&chosen, mask.unknown_bits()], None))
}

fn apply(host: Host, opcode: Opcode, operands: &[&PartialVreg], number: Option<u32>) -> PartialVreg {
    let unknown_count = operands.iter().filter(|operand| operand.is_unknown()).count();
    // Filling with zeros makes some bits of an unknown word known, and those may then be joined to a known half.
    let fills_with_zeros = matches!(opcode, VShl | VShrU | VUnpackBf16 | VUnpackU16 | VUnpackU8 | VUnpackU4);
    let can_keep_a_part =
        fills_with_zeros || matches!(opcode, VPackBf16 | VPack16 | VPack8 | VPack4 | VAnd | MAnd | VOr | MOr);
    let knows_nothing = unknown_count == operands.len() && number.is_none();
    if unknown_count > 0 && (knows_nothing || !can_keep_a_part) {
        return PartialVreg::Unknown;
    }
    let words: Vec<&Vreg> = operands.iter().map(|operand| operand.words()).collect();
    let result = run(host, opcode, &words, number);
    if operands.iter().all(|operand| operand.is_known()) {
        return PartialVreg::known(result);
    }
    PartialVreg::new(result, unknown_bits(host, opcode, operands, number))
}

fn unknown_bits(host: Host, opcode: Opcode, operands: &[&PartialVreg], number: Option<u32>) -> Box<Vreg> {
    let marks: Vec<&Vreg> = operands.iter().map(|operand| operand.unknown_bits()).collect();
    let spread_marks = |operand: usize| run(host, VNe, &[marks.get(operand).copied().unwrap_or(&ZEROS)], Some(0));
    match opcode {
        VMove | VRotateSublanes | VPack16 | VPack8 | VPack4 => run(host, opcode, &marks, number),
        VUnpackBf16 | VUnpackS16 | VUnpackU16 | VUnpackS8 | VUnpackU8 | VUnpackS4 | VUnpackU4 => {
            run(host, opcode, &marks, number)
        }
        VPackBf16 => run(host, VPack16, &[&spread_marks(0), &spread_marks(1)], None),
        VFp8ToFloat => run(host, VNe, &[&run(host, VAnd, &marks, Some(0xff))], Some(0)),
        VShl | VShrU | VShrS => {
            let amounts = operands.get(1).map_or(&**ZEROS, |amounts| amounts.words());
            let shifted = run(host, opcode, &[marks[0], amounts], number);
            run(host, VOr, &[&shifted, &spread_marks(1)], None)
        }
        VAnd | MAnd => unless_settled(operands, number, 0),
        VOr | MOr => unless_settled(operands, number, u32::MAX),
        _ if operands.len() == 1 => spread_marks(0),
        _ => run(host, VNe, &[&run(host, VOr, &marks, None)], Some(0)),
    }
}

/// The unknown bits of an `and` or an `or`: a known bit that is `decisive` settles the result, whatever the other is.
fn unless_settled(operands: &[&PartialVreg], number: Option<u32>, decisive: u32) -> Box<Vreg> {
    let number = number.map(|number| PartialVreg::known(Vreg::filled(number)));
    let pair = [operands[0], number.as_ref().unwrap_or(operands[operands.len() - 1])];
    let [a, b] = pair.map(|operand| operand.words().as_flattened());
    let [a_unknown, b_unknown] = pair.map(|operand| operand.unknown_bits().as_flattened());
    tabulated(|at| {
        let settled = !(a[at] ^ decisive) & !a_unknown[at] | !(b[at] ^ decisive) & !b_unknown[at];
        (a_unknown[at] | b_unknown[at]) & !settled
    })
}
