//! The instructions that issue in one cycle, and the rules that make them fit a bundle.

use crate::immediates::Immediates;
use crate::{
    BundleShape, Class, IMMEDIATE_FIELDS, Instruction, MAX_UNITS, Opcode, Operand, OperandKind, RegisterClass, Slot,
};

/// Why instructions or bits do not form a bundle.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BundleError {
    #[error("a bundle has only {count} {slot} slot(s) on this target")]
    SlotsFull { slot: Slot, count: usize },
    #[error("there is no {register}: this target has {count} such registers")]
    NoSuchRegister { register: Operand, count: u8 },
    #[error("no target's bundle has more than {} slots", BundleShape::WIDEST.all_slots())]
    TooManyInstructions,
    #[error("the literals need more than the bundle's {IMMEDIATE_FIELDS} immediate fields")]
    TooManyImmediates,
    #[error("a bundle holds at most one branch, call or return")]
    TwoTransfers,
    #[error("two instructions write {0}")]
    WrittenTwice(Operand),
    #[error("`{}` {problem}", opcode.mnemonic())]
    Malformed { opcode: Opcode, problem: String },
    #[error("{code:#04x} is no opcode of the {slot} slot")]
    UnknownOpcode { slot: Slot, code: u8 },
    #[error("reserved bits are set, or slots or immediate fields are filled out of order")]
    NotCanonical,
}

/// Instructions that issue together. It can be encoded in any shape that it [fits](Self::fit). The default is a `nop`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bundle(Box<[Instruction]>);

impl Bundle {
    /// Checks the instructions against the table and the immediate fields, and puts them in slot order.
    pub fn new(mut instructions: Vec<Instruction>) -> Result<Bundle, BundleError> {
        if instructions.len() > BundleShape::WIDEST.all_slots() {
            return Err(BundleError::TooManyInstructions);
        }
        instructions.sort_by_key(|instruction| instruction.opcode.slot());
        let mut immediates = Immediates::default();
        for (index, instruction) in instructions.iter().enumerate() {
            check_form(instruction)
                .map_err(|problem| BundleError::Malformed { opcode: instruction.opcode, problem })?;
            check_company(instruction, &instructions[..index])?;
            for (operand, &kind) in instruction.operands.iter().zip(instruction.opcode.operand_kinds()) {
                if let Operand::Immediate(value) = *operand {
                    immediates.place(kind, value).ok_or(BundleError::TooManyImmediates)?;
                }
            }
        }
        Ok(Bundle(instructions.into_boxed_slice()))
    }

    /// Checks that a target has the slots and the registers for it.
    pub fn fit(&self, shape: BundleShape) -> Result<(), BundleError> {
        for of_one_kind in self.0.chunk_by(|a, b| a.opcode.slot() == b.opcode.slot()) {
            let slot = of_one_kind[0].opcode.slot();
            if of_one_kind.len() > shape.slots(slot) {
                return Err(BundleError::SlotsFull { slot, count: shape.slots(slot) });
            }
        }
        for instruction in &self.0 {
            for &register in instruction.result.iter().chain(&instruction.operands) {
                if let Some((class, number)) = register.as_register()
                    && number >= shape.registers(class)
                {
                    return Err(BundleError::NoSuchRegister { register, count: shape.registers(class) });
                }
            }
        }
        Ok(())
    }

    /// The instructions, in slot order.
    #[inline]
    pub fn instructions(&self) -> &[Instruction] {
        &self.0
    }

    /// The bundle's branch, call or return.
    pub fn transfer(&self) -> Option<&Instruction> {
        self.0.iter().find(|instruction| instruction.opcode.class() == Class::Control)
    }
}

fn check_company(instruction: &Instruction, earlier: &[Instruction]) -> Result<(), BundleError> {
    let transfers = |instruction: &Instruction| instruction.opcode.class() == Class::Control;
    if transfers(instruction) && earlier.iter().any(transfers) {
        return Err(BundleError::TwoTransfers);
    }
    match instruction.result {
        Some(result) if result.is_variable() && earlier.iter().any(|other| other.result == Some(result)) => {
            Err(BundleError::WrittenTwice(result))
        }
        _ => Ok(()),
    }
}

fn check_form(instruction: &Instruction) -> Result<(), String> {
    let Instruction { opcode, unit, result, operands } = instruction;
    if u32::from(*unit) >= opcode.numbered_unit().map_or(1, |_| MAX_UNITS) {
        return Err(format!("has no unit {unit}"));
    }
    match (opcode.result_class().map(OperandKind::Register), *result) {
        (None, None) => {}
        (None, Some(_)) => return Err("has no result".to_owned()),
        (Some(kind), Some(result)) if fits(result, kind) => {}
        (Some(kind), _) => return Err(format!("needs {} for its result", describe(kind))),
    }
    let kinds = opcode.operand_kinds();
    if operands.len() != kinds.len() {
        return Err(format!("takes {} operand(s), not {}", kinds.len(), operands.len()));
    }
    match operands.iter().zip(kinds).find(|&(&operand, &kind)| !fits(operand, kind)) {
        Some((operand, &kind)) => Err(format!("needs {} in place of {operand}", describe(kind))),
        None => Ok(()),
    }
}

fn fits(operand: Operand, kind: OperandKind) -> bool {
    match operand.as_register() {
        Some((class, number)) => kind.register_class() == Some(class) && number < BundleShape::WIDEST.registers(class),
        None => operand.as_immediate().is_some_and(|value| kind.accepts_immediate(value)),
    }
}

fn describe(kind: OperandKind) -> String {
    match kind {
        OperandKind::Register(RegisterClass::Vector) => "a vector register".to_owned(),
        OperandKind::Register(class) => {
            format!("one of {0}0 to {0}{1}", class.prefix(), BundleShape::WIDEST.registers(class) - 1)
        }
        OperandKind::ScalarOrImmediate => "one of s0 to s31, or a number".to_owned(),
        OperandKind::VectorOrImmediate => "a vector register, or a number".to_owned(),
        OperandKind::Immediate => "a number".to_owned(),
        OperandKind::Short => "a number from -32768 to 32767".to_owned(),
        OperandKind::Below(bound) => format!("a number from 0 to {}", bound - 1),
    }
}
