//! Machine operations on virtual registers.
//!
//! No value outlives its block, or one iteration of its loop: whatever lasts longer lives in SMEM or VMEM.

use std::fmt;

use arrayvec::ArrayVec;
use cranelift_entity::{PrimaryMap, entity_impl};
use itertools::Itertools;
use tpuc_isa::{Class, Opcode};

use crate::fuse::KernelId;
use crate::plan::BlockId;

/// Holds the address to which a kernel returns.
pub const RETURN_REGISTER: u8 = 31;

/// An operation, and the value that it gives.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpId(u32);
entity_impl!(OpId, "%");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label(u32);
entity_impl!(Label, "label");

/// An address that is known only once the code is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    Label(Label),
    /// The code address of a kernel.
    Kernel(KernelId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arg {
    Value(OpId),
    /// As a vector, the same in every word.
    Immediate(u32),
    /// A scalar register outside the allocator's care.
    Register(u8),
    /// The predicate that is always true.
    Always,
    /// How many iterations of the enclosing loop came before this one.
    Iteration,
    Symbol(Symbol),
}

impl Arg {
    pub const ZERO: Arg = Arg::Immediate(0);

    pub fn value(self) -> Option<OpId> {
        if let Arg::Value(id) = self { Some(id) } else { None }
    }

    pub fn constant(self) -> Option<u32> {
        if let Arg::Immediate(bits) = self { Some(bits) } else { None }
    }
}

impl From<u32> for Arg {
    fn from(bits: u32) -> Arg {
        Arg::Immediate(bits)
    }
}

impl From<i32> for Arg {
    fn from(number: i32) -> Arg {
        Arg::Immediate(number as u32)
    }
}

/// Scalar arithmetic wraps, so only the low 32 bits matter.
impl From<i64> for Arg {
    fn from(number: i64) -> Arg {
        Arg::Immediate(number as u32)
    }
}

impl From<usize> for Arg {
    fn from(number: usize) -> Arg {
        Arg::Immediate(number as u32)
    }
}

impl From<f32> for Arg {
    fn from(number: f32) -> Arg {
        Arg::Immediate(number.to_bits())
    }
}

/// A place in memory that more than one operation of a block touches. Accesses to one cell keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    Smem(u32),
    /// Any number that names one vreg's worth of VMEM within the block.
    Vmem(u32),
    Spill(u32),
}

/// When in an iteration an operation should issue, at the earliest. Spreading work evenly keeps lifetimes short.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pace {
    /// A share of the initiation interval.
    pub share: f32,
    /// Further cycles, for work that follows a long latency.
    pub delay: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Op {
    pub opcode: Opcode,
    pub unit: u8,
    pub args: ArrayVec<Arg, 5>,
    pub cell: Option<Cell>,
    pub pace: Pace,
}

impl Op {
    pub fn new(opcode: Opcode, args: &[Arg]) -> Op {
        Op { opcode, unit: 0, args: args.iter().copied().collect(), cell: None, pace: Pace::default() }
    }

    pub fn inputs(&self) -> impl Iterator<Item = OpId> + '_ {
        self.args.iter().filter_map(|arg| arg.value())
    }
}

/// Straight-line code. A branch, call or return can only be the last operation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BasicBlock {
    pub ops: PrimaryMap<OpId, Op>,
    /// Remarks for the listing.
    pub notes: Vec<(OpId, String)>,
    /// Set for the body of several loops in one.
    pub jam: Option<Box<Jam>>,
}

/// What the scheduler must see to in the body of jammed loops. If it cannot, they are lowered again apart.
#[derive(Clone, Debug, PartialEq)]
pub struct Jam {
    /// The pass of the contraction that has taken the others in.
    pub host: usize,
    /// At a longer initiation interval, the loops are quicker apart.
    pub most_interval: i32,
    pub handoffs: Vec<Handoff>,
}

/// Each of the loads, `distance` iterations later, must come after each of the stores.
#[derive(Clone, Debug, PartialEq)]
pub struct Handoff {
    pub stores: Vec<OpId>,
    pub loads: Vec<OpId>,
    pub distance: i32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Label(Label),
    Block(BasicBlock),
    Loop {
        body: BasicBlock,
        trips: usize,
        purpose: String,
        /// The blocks that it fills, which tie it to the HLO.
        fills: Vec<BlockId>,
    },
}

/// The code of a kernel, or of a part of the driver.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routine {
    pub pieces: Vec<Piece>,
}

impl fmt::Display for Arg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Arg::Value(id) => write!(f, "{id}"),
            Arg::Immediate(bits) if (bits as i32).unsigned_abs() < 1 << 20 => write!(f, "{}", bits as i32),
            Arg::Immediate(bits) => write!(f, "{bits:#010x}"),
            Arg::Register(number) => write!(f, "s{number}"),
            Arg::Always => f.write_str("p0"),
            Arg::Iteration => f.write_str("iteration"),
            Arg::Symbol(Symbol::Label(label)) => write!(f, "{label}"),
            Arg::Symbol(Symbol::Kernel(kernel)) => write!(f, "{kernel}"),
        }
    }
}

impl fmt::Display for BasicBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, op) in &self.ops {
            let result = op.opcode.result_class().map(|_| format!("{id} = ")).unwrap_or_default();
            let unit = op.opcode.numbered_unit().map(|unit| format!(".{}{}", unit.name(), op.unit)).unwrap_or_default();
            let line = format!("{result}{}{unit} {}", op.opcode.mnemonic(), op.args.iter().format(", "));
            writeln!(f, "    {}", line.trim_end())?;
        }
        Ok(())
    }
}

impl fmt::Display for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pieces.iter().try_for_each(|piece| match piece {
            Piece::Label(label) => writeln!(f, "  {label}:"),
            Piece::Block(block) => write!(f, "  block\n{block}"),
            Piece::Loop { body, trips, purpose, .. } => write!(f, "  loop x{trips}: {purpose}\n{body}"),
        })
    }
}

impl Routine {
    /// Each operation has the operands that its opcode takes, and each value that it uses comes from an earlier operation
    /// of its block. Control leaves only at a block's end, and for a label that exists.
    pub fn verify(&self) -> Result<(), String> {
        for (number, piece) in self.pieces.iter().enumerate() {
            let (block, is_loop) = match piece {
                Piece::Label(_) => continue,
                Piece::Block(block) => (block, false),
                Piece::Loop { body, .. } => (body, true),
            };
            for (id, op) in &block.ops {
                let ends_a_block = !is_loop && block.ops.keys().next_back() == Some(id);
                let is_sound = op.args.len() == op.opcode.operand_kinds().len()
                    && (op.opcode.class() != Class::Control || ends_a_block)
                    && op.args.iter().all(|&arg| self.is_available(arg, block, id, is_loop));
                if !is_sound {
                    return Err(format!("in piece {number}, {id} = {} is malformed", op.opcode.mnemonic()));
                }
            }
        }
        Ok(())
    }

    fn is_available(&self, arg: Arg, block: &BasicBlock, user: OpId, is_loop: bool) -> bool {
        match arg {
            Arg::Value(input) => input < user && block.ops[input].opcode.result_class().is_some(),
            Arg::Iteration => is_loop,
            Arg::Symbol(Symbol::Label(label)) => self.pieces.contains(&Piece::Label(label)),
            Arg::Immediate(_) | Arg::Register(_) | Arg::Always | Arg::Symbol(Symbol::Kernel(_)) => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routine(ops: &[Op]) -> Routine {
        Routine {
            pieces: vec![Piece::Block(BasicBlock { ops: ops.iter().cloned().collect(), ..BasicBlock::default() })],
        }
    }

    #[test]
    fn a_value_must_be_defined_before_its_use() {
        let (one, first) = (Op::new(Opcode::SMove, &[1.into()]), Arg::Value(OpId(0)));
        let sum = Op::new(Opcode::SAdd, &[first, first]);
        assert_eq!(routine(&[one.clone(), sum.clone()]).verify(), Ok(()));
        assert_eq!(routine(&[sum, one]).verify().unwrap_err(), "in piece 0, %0 = sadd is malformed");
    }
}
