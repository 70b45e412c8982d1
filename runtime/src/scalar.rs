//! The scalar unit: its registers, its arithmetic and SMEM.

use tpuc_isa::Opcode;

use crate::POISON;
use crate::decode::{FIRST_PREDICATE, Op, SCALAR_REGISTERS};
use crate::error::{Outcome, Trap};

/// A scalar. In a timing-only run it may be unknown, which matters only if it is put to a use that needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Word {
    value: u32,
    /// 0 if the value is known; else one more than the code address at which it left a tensor.
    unknown: u32,
}

impl Word {
    pub const fn known(value: u32) -> Self {
        Self { value, unknown: 0 }
    }

    pub const fn unknown(origin: u32) -> Self {
        Self { value: 0, unknown: origin + 1 }
    }

    #[inline]
    pub fn value(self) -> Option<u32> {
        (self.unknown == 0).then_some(self.value)
    }

    /// The value, without which `what` cannot be decided.
    #[inline]
    pub fn require(self, what: &'static str) -> Outcome<u32> {
        self.value().ok_or_else(|| Box::new(Trap::Unknown { what, origin: self.unknown - 1 }))
    }
}

pub struct Registers([Word; SCALAR_REGISTERS]);

impl Registers {
    pub fn new() -> Self {
        let mut words = [Word::known(POISON); SCALAR_REGISTERS];
        words[0] = Word::known(0);
        words[usize::from(FIRST_PREDICATE)..].fill(Word::known(0));
        words[usize::from(FIRST_PREDICATE)] = Word::known(1);
        Self(words)
    }

    #[inline(always)]
    pub fn get(&self, register: u8) -> Word {
        self.0[usize::from(register) % SCALAR_REGISTERS]
    }

    /// A scalar, predicate or literal operand. A literal is added to `s0`, which saves a branch.
    #[inline(always)]
    pub fn operand(&self, op: &Op, index: usize) -> Word {
        let register = self.get(op.registers[index]);
        Word { value: register.value | op.literals[index], ..register }
    }

    #[inline(always)]
    pub fn set_result(&mut self, op: &Op, word: Word) {
        self.set(op.result, word);
    }

    #[inline(always)]
    pub fn set(&mut self, register: u8, word: Word) {
        self.0[usize::from(register) % SCALAR_REGISTERS] = word;
    }

    #[inline(always)]
    pub fn execute(&mut self, op: &Op) {
        let (a, b) = (self.operand(op, 0), self.operand(op, 1));
        let result = match op.opcode {
            Opcode::SSelect if a.unknown != 0 => a,
            Opcode::SSelect if a.value != 0 => b,
            Opcode::SSelect => self.operand(op, 2),
            opcode => Word {
                value: opcode.scalar_result(a.value, b.value).expect("only arithmetic is decoded as a scalar action"),
                unknown: a.unknown.max(b.unknown),
            },
        };
        self.set_result(op, result);
    }
}

/// Scalar memory. It holds only as much as has been written; the rest reads as poison.
#[derive(Default)]
pub struct Smem(Vec<Word>);

impl Smem {
    #[inline]
    pub fn get(&self, address: usize) -> Word {
        self.0.get(address).copied().unwrap_or(Word::known(POISON))
    }

    #[inline]
    pub fn set(&mut self, address: usize, word: Word) {
        if address >= self.0.len() {
            self.0.resize(address + 1, Word::known(POISON));
        }
        self.0[address] = word;
    }
}
