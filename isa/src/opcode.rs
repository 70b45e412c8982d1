//! The vocabulary of the instruction table, and what can be asked of an opcode.

use std::fmt;

use crate::table::TABLE;
use crate::{Opcode, Target};

/// A kind of slot in a bundle, in the order in which they are encoded and printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Slot {
    Scalar,
    /// The vector ALU, which also starts the EUP.
    Vector,
    Load,
    Store,
    Push,
    Pop,
    Misc,
}

impl Slot {
    pub const ALL: [Slot; 7] = [Slot::Scalar, Slot::Vector, Slot::Load, Slot::Store, Slot::Push, Slot::Pop, Slot::Misc];

    pub const fn name(self) -> &'static str {
        match self {
            Slot::Scalar => "scalar",
            Slot::Vector => "vector ALU",
            Slot::Load => "vector load",
            Slot::Store => "vector store",
            Slot::Push => "matrix push",
            Slot::Pop => "matrix pop",
            Slot::Misc => "misc",
        }
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A register file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RegisterClass {
    Scalar,
    Vector,
    Mask,
    Predicate,
}

impl RegisterClass {
    pub const ALL: [RegisterClass; 4] = [Self::Scalar, Self::Vector, Self::Mask, Self::Predicate];

    /// The letter that starts a register's name.
    pub const fn prefix(self) -> char {
        match self {
            Self::Scalar => 's',
            Self::Vector => 'v',
            Self::Mask => 'm',
            Self::Predicate => 'p',
        }
    }
}

/// What one operand of an instruction may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OperandKind {
    Register(RegisterClass),
    ScalarOrImmediate,
    /// An immediate is repeated in every word.
    VectorOrImmediate,
    /// Any 32 bits.
    Immediate,
    /// An immediate that fits 16 signed bits.
    Short,
    /// An immediate below this bound. It lies in the slot itself and takes no immediate field.
    Below(u8),
}

impl OperandKind {
    /// The registers that such an operand can name.
    pub const fn register_class(self) -> Option<RegisterClass> {
        match self {
            Self::Register(class) => Some(class),
            Self::ScalarOrImmediate => Some(RegisterClass::Scalar),
            Self::VectorOrImmediate => Some(RegisterClass::Vector),
            Self::Immediate | Self::Short | Self::Below(_) => None,
        }
    }

    pub const fn accepts_immediate(self, value: u32) -> bool {
        match self {
            Self::Register(_) => false,
            Self::ScalarOrImmediate | Self::VectorOrImmediate | Self::Immediate => true,
            Self::Short => value as i16 as u32 == value,
            Self::Below(bound) => value < bound as u32,
        }
    }
}

/// A kind of unit whose results wait in a FIFO.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unit {
    Mxu,
    Xlu,
    Eup,
}

impl Unit {
    /// The name in listings.
    pub const fn name(self) -> &'static str {
        match self {
            Unit::Mxu => "mxu",
            Unit::Xlu => "xlu",
            Unit::Eup => "eup",
        }
    }
}

/// The element type of a vreg pushed into an MXU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MxuInput {
    Bf16,
    S8,
    U8,
    E4M3Fn,
    E5M2,
}

/// The inputs that an MXU multiplies with one another. A tile is of one family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum MxuFamily {
    #[default]
    Bf16,
    Int8,
    Fp8,
}

impl MxuInput {
    pub const fn family(self) -> MxuFamily {
        match self {
            MxuInput::Bf16 => MxuFamily::Bf16,
            MxuInput::S8 | MxuInput::U8 => MxuFamily::Int8,
            MxuInput::E4M3Fn | MxuInput::E5M2 => MxuFamily::Fp8,
        }
    }

    /// Whether its sums are s32. The others' are f32.
    pub const fn is_int8(self) -> bool {
        matches!(self.family(), MxuFamily::Int8)
    }

    /// The rows that one packed vreg holds.
    pub const fn rows_per_vreg(self) -> u32 {
        if matches!(self, MxuInput::Bf16) { 16 } else { 32 }
    }
}

impl fmt::Display for MxuFamily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            MxuFamily::Bf16 => "bf16",
            MxuFamily::Int8 => "int8",
            MxuFamily::Fp8 => "fp8",
        })
    }
}

/// Instructions of one class have the same timing and the same effect on the units and their FIFOs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    ScalarAlu,
    ScalarMultiply,
    ScalarDivide,
    ScalarLoad,
    ScalarStore,
    /// A branch, call or return.
    Control,
    VectorAlu,
    VectorToScalar,
    Eup,
    Load,
    Store,
    MxuWeights(MxuInput),
    MxuWeightsTransposed(MxuInput),
    MxuRows(MxuInput),
    MxuSwitchRows(MxuInput),
    XluTranspose,
    XluPattern,
    /// An XLU operation that gives one result for one push.
    Xlu,
    Pop(Unit),
    Wait(Unit),
    Misc,
}

/// One row of the instruction table.
pub(crate) struct Row {
    pub slot: Slot,
    pub code: u8,
    pub mnemonic: &'static str,
    pub operands: &'static [OperandKind],
    pub result: Option<RegisterClass>,
    pub class: Class,
    pub meaning: &'static str,
}

impl Opcode {
    #[inline]
    fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }

    #[inline]
    pub fn slot(self) -> Slot {
        self.row().slot
    }

    /// The value of the slot's opcode field.
    pub fn code(self) -> u8 {
        self.row().code
    }

    /// The name in listings. Where the instruction names a unit, a suffix such as `.mxu1` follows it.
    pub fn mnemonic(self) -> &'static str {
        self.row().mnemonic
    }

    #[inline]
    pub fn operand_kinds(self) -> &'static [OperandKind] {
        self.row().operands
    }

    #[inline]
    pub fn result_class(self) -> Option<RegisterClass> {
        self.row().result
    }

    #[inline]
    pub fn class(self) -> Class {
        self.row().class
    }

    /// What the instruction does, in a line. Its operands are called a, b, c, d and e.
    pub fn meaning(self) -> &'static str {
        self.row().meaning
    }

    /// The kind of unit that the instruction feeds, pops or waits for.
    pub fn unit(self) -> Option<Unit> {
        use Class::*;
        match self.class() {
            MxuWeights(_) | MxuWeightsTransposed(_) | MxuRows(_) | MxuSwitchRows(_) => Some(Unit::Mxu),
            XluTranspose | XluPattern | Xlu => Some(Unit::Xlu),
            Eup => Some(Unit::Eup),
            Pop(unit) | Wait(unit) => Some(unit),
            ScalarAlu | ScalarMultiply | ScalarDivide | ScalarLoad | ScalarStore | Control => None,
            VectorAlu | VectorToScalar | Load | Store | Misc => None,
        }
    }

    /// The kind of unit that [`Instruction::unit`](crate::Instruction::unit) picks from. There is only one EUP.
    pub fn numbered_unit(self) -> Option<Unit> {
        self.unit().filter(|&unit| unit != Unit::Eup)
    }

    /// What it pushes into an MXU, if it does.
    pub fn mxu_input(self) -> Option<MxuInput> {
        use Class::*;
        match self.class() {
            MxuWeights(input) | MxuWeightsTransposed(input) | MxuRows(input) | MxuSwitchRows(input) => Some(input),
            _ => None,
        }
    }

    /// Whether the first operand is the number of a sync flag.
    pub fn takes_flag(self) -> bool {
        use Opcode::*;
        matches!(self, DmaStart | DmaSend | HostCall | Fetch | FlagAdd | FlagSet | CheckFlag | WaitDma)
    }

    /// Whether it starts the DMA that is described at the SMEM address in its second operand.
    pub fn reads_a_descriptor(self) -> bool {
        matches!(self, Opcode::DmaStart | Opcode::DmaSend | Opcode::HostCall)
    }

    /// Whether only a program for a slice may have it.
    pub fn needs_a_slice(self) -> bool {
        matches!(self, Opcode::CoreNumber | Opcode::DmaSend | Opcode::Signal)
    }

    /// Cycles from issue until the effect may be used: the register read, the FIFO popped or the memory loaded.
    ///
    /// For MXU rows and a transpose, it counts from the last push of the group to its first result.
    pub fn latency(self, target: &Target) -> u32 {
        use Class::*;
        match self.class() {
            ScalarAlu | Control => target.scalar_latency,
            ScalarMultiply => target.scalar_multiply_latency,
            ScalarDivide => target.scalar_divide_latency,
            ScalarLoad => target.smem_load_latency,
            VectorAlu => target.vector_latency,
            VectorToScalar => target.vector_to_scalar_latency,
            Load => target.vector_load_latency,
            Pop(_) => target.pop_latency,
            Eup => target.eup_latency,
            XluTranspose | Xlu => target.xlu_latency,
            MxuRows(_) | MxuSwitchRows(_) => target.mxu_latency,
            ScalarStore | Store | MxuWeights(_) | MxuWeightsTransposed(_) | XluPattern | Wait(_) | Misc => 1,
        }
    }

    /// Cycles until the input that this instruction feeds accepts another vreg, if it feeds one.
    ///
    /// An MXU has two inputs, for weights and for rows; an XLU and the EUP have one.
    pub fn interval(self, target: &Target) -> Option<u32> {
        use Class::*;
        match self.class() {
            MxuWeights(_) => Some(target.mxu_weight_interval),
            MxuWeightsTransposed(_) => Some(target.mxu_transposed_weight_interval),
            MxuRows(input) | MxuSwitchRows(input) => Some(target.mxu_row_interval(input)),
            XluTranspose | XluPattern | Xlu => Some(target.xlu_interval),
            Eup => Some(target.eup_interval),
            ScalarAlu | ScalarMultiply | ScalarDivide | ScalarLoad | ScalarStore | Control => None,
            VectorAlu | VectorToScalar | Load | Store | Pop(_) | Wait(_) | Misc => None,
        }
    }
}
