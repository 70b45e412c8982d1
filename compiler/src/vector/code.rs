//! Builds a routine out of blocks, loops and branches.

use cranelift_entity::EntityRef;
use tpuc_isa::Opcode;

use super::builder::Builder;
use super::ir::{Arg, Label, Piece, Routine, Symbol};
use super::ops::{Test, test};

/// Dereferences to the block that is being built. Its values are gone once that block ends.
#[derive(Default)]
pub struct Code {
    pieces: Vec<Piece>,
    block: Builder,
    labels: usize,
}

impl std::ops::Deref for Code {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.block
    }
}

impl Code {
    /// All that has been built since the last time. Labels stay distinct.
    pub fn take(&mut self) -> Routine {
        self.end_block();
        Routine { pieces: std::mem::take(&mut self.pieces) }
    }

    pub fn end_block(&mut self) {
        let block = std::mem::take(&mut self.block).finish();
        self.pieces.extend((!block.ops.is_empty()).then_some(Piece::Block(block)));
    }

    pub fn push(&mut self, piece: Piece) {
        self.end_block();
        self.pieces.push(piece);
    }

    pub fn new_label(&mut self) -> Label {
        self.labels += 1;
        Label::new(self.labels - 1)
    }

    pub fn place(&mut self, label: Label) {
        self.end_block();
        self.pieces.push(Piece::Label(label));
    }

    /// Ends the block with a call, a return or a halt.
    pub fn leave(&mut self, opcode: Opcode, args: &[Arg]) {
        self.effect(opcode, 0, None, args);
        self.end_block();
    }

    pub fn jump(&mut self, to: Label) {
        self.leave(Opcode::Branch, &[Arg::Always, Arg::Symbol(Symbol::Label(to))]);
    }

    pub fn jump_if(&mut self, Test(opcode, a, b): Test, to: Label) {
        let predicate = self.pure(opcode, &[a, b]);
        self.leave(Opcode::Branch, &[predicate, Arg::Symbol(Symbol::Label(to))]);
    }

    /// Branches round `then` where the test holds.
    pub fn unless(&mut self, skips: Test, then: impl FnOnce(&mut Code)) {
        if skips == test(Opcode::SNe, 0, 0) {
            return then(self);
        }
        let end = self.new_label();
        self.jump_if(skips, end);
        then(self);
        self.place(end);
    }

    /// Runs `body` so many times, counting in a word of SMEM.
    pub fn repeat(&mut self, counter: u32, times: usize, body: impl FnOnce(&mut Code)) {
        if times == 1 {
            return body(self);
        }
        self.store_word(counter, Arg::ZERO);
        self.count_up(counter, |_| times.into(), body);
    }

    /// Runs `body` at least once, and until a word of SMEM has counted up from where it stands to `end`.
    pub fn count_up(&mut self, counter: u32, end: impl FnOnce(&Code) -> Arg, body: impl FnOnce(&mut Code)) {
        let start = self.new_label();
        self.place(start);
        body(self);
        let next = self.sadd(self.load_word(counter), 1);
        self.store_word(counter, next);
        self.jump_if(test(Opcode::SLtU, next, end(self)), start);
    }
}
