//! Builds one basic block, with constant folding and value numbering on the way.
//!
//! Sharing a value saves an operation but holds a register, and a pipelined loop has few to spare. So vectors and masks
//! are shared only while they are in recent use, and scalars only within an epoch. Beyond that they are rematerialized.

use std::cell::RefCell;

use arrayvec::ArrayVec;
use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;
use tpuc_isa::{Class, Opcode, Opcode::*, OperandKind, RegisterClass, Slot, Unit};

use super::ir::{Arg, BasicBlock, Cell, Op, OpId, Pace};
use super::ops::SIGN_BIT;

/// A vector that has gone unused for so many operations is made again, so that it need not hold a register.
const VECTOR_REUSE_DISTANCE: usize = 64;
/// There are few masks, and fewer still may be held.
const MASK_REUSE_DISTANCE: usize = 24;

/// Its methods take `&self`, so that calls can nest as the arithmetic does.
#[derive(Default)]
pub struct Builder(RefCell<State>);

/// An operation with its arguments, and the stream and epoch within which it may be shared.
type Expression = (Opcode, ArrayVec<Arg, 5>, [u32; 2]);

#[derive(Default)]
struct State {
    block: BasicBlock,
    /// Each pure operation so far, with the position at which it was last asked for.
    known: FxHashMap<Expression, (OpId, usize)>,
    /// What the SMEM words that this block has touched hold.
    smem: FxHashMap<u32, Arg>,
    pace: Pace,
    epoch: u32,
    stream: u32,
}

impl Builder {
    pub fn len(&self) -> usize {
        self.0.borrow().block.ops.len()
    }

    pub fn set_pace(&self, pace: Pace) {
        self.0.borrow_mut().pace = pace;
    }

    /// Scalars are shared only within an epoch. Work on the two sides of a long latency belongs in different
    /// ones: recomputing an address is cheaper than holding it for many iterations.
    pub fn set_epoch(&self, epoch: u32) {
        self.0.borrow_mut().epoch = epoch;
    }

    /// Nothing is shared between streams, since they drift apart in time.
    pub fn set_stream(&self, stream: u32) {
        self.0.borrow_mut().stream = stream;
    }

    pub fn epoch(&self) -> u32 {
        self.0.borrow().epoch
    }

    /// The operation that gives `arg`, if one does.
    pub fn definition(&self, arg: Arg) -> Option<Op> {
        arg.value().map(|id| self.0.borrow().block.ops[id].clone())
    }

    /// Appends an operation that may be neither shared nor dropped.
    pub fn effect(&self, opcode: Opcode, unit: usize, cell: Option<Cell>, args: &[Arg]) -> Arg {
        let args = self.legal_args(opcode, args);
        let mut state = self.0.borrow_mut();
        let pace = state.pace;
        Arg::Value(state.block.ops.push(Op { opcode, unit: unit as u8, args, cell, pace }))
    }

    /// Attaches a remark to the last operation.
    pub fn note(&self, text: String) {
        let block = &mut self.0.borrow_mut().block;
        block.notes.extend(block.ops.keys().next_back().map(|last| (last, text)));
    }

    /// The value of an operation that depends on its arguments alone.
    pub fn pure(&self, opcode: Opcode, args: &[Arg]) -> Arg {
        if let [a, b] = *args {
            if let Some(folded) = fold(opcode, a, b) {
                return folded;
            }
            if let (Some(mirror), Arg::Immediate(_), Arg::Value(_)) = (mirrored(opcode), a, b) {
                return self.pure(mirror, &[b, a]);
            }
            // A negation moves into a constant factor.
            if let (VMulF, Arg::Immediate(factor)) = (opcode, b)
                && let Some(Op { opcode: VXor, args, .. }) = self.definition(a)
                && args[1] == Arg::Immediate(SIGN_BIT)
            {
                return self.pure(VMulF, &[args[0], (factor ^ SIGN_BIT).into()]);
            }
        }
        if opcode == VRoundBf16 && self.definition(args[0]).is_some_and(|op| op.opcode == VRoundBf16) {
            return args[0];
        }
        self.shared(opcode, args, || self.effect(opcode, 0, None, args))
    }

    /// Sends `args` through the EUP or an XLU, and gives what comes back.
    pub fn through(&self, opcode: Opcode, unit: usize, args: &[Arg]) -> Arg {
        self.shared(opcode, args, || {
            self.effect(opcode, unit, None, args);
            self.effect(if opcode.unit() == Some(Unit::Eup) { PopEup } else { PopXlu }, unit, None, &[])
        })
    }

    pub fn load_word(&self, address: u32) -> Arg {
        if let Some(&held) = self.0.borrow().smem.get(&address) {
            return held;
        }
        let args = [address.into()];
        self.shared(SLoad, &args, || self.effect(SLoad, 0, Some(Cell::Smem(address)), &args))
    }

    pub fn store_word(&self, address: u32, value: Arg) {
        if self.0.borrow_mut().smem.insert(address, value) != Some(value) {
            self.effect(SStore, 0, Some(Cell::Smem(address)), &[address.into(), value]);
        }
    }

    pub fn finish(self) -> BasicBlock {
        self.0.into_inner().block.without_dead_code()
    }

    /// The value of the same operation, if that is recent enough to share. Otherwise `make` appends it.
    fn shared(&self, opcode: Opcode, args: &[Arg], make: impl FnOnce() -> Arg) -> Arg {
        let (epoch, distance) = match (opcode.slot(), opcode.result_class()) {
            (_, Some(RegisterClass::Mask)) => (0, MASK_REUSE_DISTANCE),
            (Slot::Scalar, _) => (self.epoch(), usize::MAX),
            _ => (0, VECTOR_REUSE_DISTANCE),
        };
        let (key, now) = ((opcode, args.iter().copied().collect(), [self.0.borrow().stream, epoch]), self.len());
        if let Some((id, last_use)) = self.0.borrow_mut().known.get_mut(&key)
            && now - *last_use <= distance
        {
            *last_use = now;
            return Arg::Value(*id);
        }
        let value = make();
        self.0.borrow_mut().known.extend(value.value().map(|id| (key, (id, now))));
        value
    }

    /// Moves immediates into registers where the encoding wants registers.
    fn legal_args(&self, opcode: Opcode, args: &[Arg]) -> ArrayVec<Arg, 5> {
        let legal = |(&arg, &kind): (&Arg, &OperandKind)| match (arg, kind) {
            (Arg::ZERO, OperandKind::Register(RegisterClass::Scalar)) => Arg::Register(0),
            (Arg::Immediate(_), OperandKind::Register(RegisterClass::Scalar)) => self.pure(SMove, &[arg]),
            (Arg::Immediate(_), OperandKind::Register(RegisterClass::Vector)) => self.pure(VMove, &[arg]),
            _ => arg,
        };
        args.iter().zip(opcode.operand_kinds()).map(legal).collect()
    }
}

impl BasicBlock {
    /// Drops the operations whose values go unused.
    pub fn without_dead_code(self) -> BasicBlock {
        let BasicBlock { ops, notes, jam } = self;
        debug_assert!(jam.is_none(), "a jam names its operations by their numbers");
        let mut needed = vec![false; ops.len()];
        for (id, op) in ops.iter().rev() {
            let has_effect =
                op.opcode.result_class().is_none() || matches!(op.opcode.class(), Class::Pop(_) | Class::Control);
            if has_effect || needed[id.index()] {
                needed[id.index()] = true;
                op.inputs().for_each(|input| needed[input.index()] = true);
            }
        }
        let mut block = BasicBlock::default();
        let mut renamed = SecondaryMap::with_default(OpId::new(0));
        for (id, op) in ops.into_iter().filter(|(id, _)| needed[id.index()]) {
            renamed[id] = block.ops.push(with_inputs(op, |input| renamed[input]));
        }
        block.notes = notes.into_iter().map(|(id, text)| (renamed[id], text)).collect();
        block
    }

    pub fn append(&mut self, other: &BasicBlock) {
        let first = self.ops.len();
        let moved = |id: OpId| OpId::new(first + id.index());
        for op in other.ops.values() {
            self.ops.push(with_inputs(op.clone(), moved));
        }
        self.notes.extend(other.notes.iter().map(|(id, text)| (moved(*id), text.clone())));
    }
}

fn with_inputs(mut op: Op, renamed: impl Fn(OpId) -> OpId) -> Op {
    for arg in &mut op.args {
        if let Arg::Value(input) = arg {
            *input = renamed(*input);
        }
    }
    op
}

/// The opcode that gives the same result with its two arguments exchanged.
#[expect(clippy::wildcard_enum_match_arm, reason = "the other opcodes of the machine are looked up in a table")]
fn mirrored(opcode: Opcode) -> Option<Opcode> {
    const PAIRS: [(Opcode, Opcode); 6] =
        [(VLtF, VGtF), (VLeF, VGeF), (VLtS, VGtS), (VLeS, VGeS), (VLtU, VGtU), (VLeU, VGeU)];
    match opcode {
        SAdd | SMul | SAnd | SOr | SXor | SMinS | SMaxS | SMinU | SMaxU | SEq | SNe => Some(opcode),
        VAdd | VMul | VMulHiU | VAnd | VOr | VXor | VMinS | VMaxS | VMinU | VMaxU | VEq | VNe => Some(opcode),
        VAddF | VMulF | VMinF | VMaxF | VEqF | VNeF => Some(opcode),
        _ => PAIRS.iter().flat_map(|&(a, b)| [(a, b), (b, a)]).find(|pair| pair.0 == opcode).map(|pair| pair.1),
    }
}

/// Integer arithmetic on constants, and the identities that address arithmetic meets all the time.
pub fn fold(opcode: Opcode, a: Arg, b: Arg) -> Option<Arg> {
    let bits = match (opcode, a.constant(), b.constant()?) {
        (SAdd | VAdd | SSub | VSub | SOr | VOr | SXor | VXor | SShl | VShl | SShrU | VShrU | VShrS, _, 0) => {
            return Some(a);
        }
        (SMul | VMul | SDivU, _, 1) | (SAnd | VAnd, _, u32::MAX) => return Some(a),
        (SMul | VMul | SAnd | VAnd, _, 0) => 0,
        (SAdd | VAdd, Some(a), b) => a.wrapping_add(b),
        (SSub | VSub, Some(a), b) => a.wrapping_sub(b),
        (SMul | VMul, Some(a), b) => a.wrapping_mul(b),
        (SAnd | VAnd, Some(a), b) => a & b,
        (SOr | VOr, Some(a), b) => a | b,
        (SXor | VXor, Some(a), b) => a ^ b,
        (SShl | VShl, Some(a), b) => a.checked_shl(b).unwrap_or(0),
        (SShrU | VShrU, Some(a), b) => a.checked_shr(b).unwrap_or(0),
        (SDivU, Some(a), b) => a.checked_div(b)?,
        (SRemU, Some(a), b) => a.checked_rem(b)?,
        (SMinS | VMinS, Some(a), b) => (a as i32).min(b as i32) as u32,
        (SMaxS | VMaxS, Some(a), b) => (a as i32).max(b as i32) as u32,
        _ => return None,
    };
    Some(Arg::Immediate(bits))
}
