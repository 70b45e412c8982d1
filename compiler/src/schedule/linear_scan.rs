//! Linear-scan register allocation for one block, in program order.
//!
//! When a class runs out, the value whose next use is furthest away leaves (Belady's rule). A constant or a comparison is
//! rematerialized. Anything else is spilled: a vector to the free rows of VMEM, and a scalar to the spill slots of SMEM.
//! The caller checks that those suffice.

use std::collections::VecDeque;

use cranelift_entity::EntityRef;
use tpuc_isa::{Opcode, Operand, RegisterClass, SUBLANES, Target};

use super::{SPILL_REGISTER, allocatable};
use crate::abi::smem;
use crate::vector::ir::{Arg, BasicBlock, Cell, Op, OpId, RETURN_REGISTER};

/// A block with its spills and reloads, as operations in their own right.
#[derive(Default)]
pub struct Allocation {
    pub block: BasicBlock,
    /// The register that each operation writes.
    pub results: Vec<Option<Operand>>,
    pub spill_rows: usize,
    pub scalar_spill_slots: u32,
}

#[derive(Clone, Default)]
struct Value {
    /// The operations that are yet to read it, last first.
    uses: Vec<usize>,
    /// The operation that last put it in a register, while it is there.
    held_by: Option<OpId>,
    spill_slot: Option<u32>,
}

#[derive(Default)]
struct RegisterFile {
    /// Longest free first, which leaves the scheduler the most room.
    free: VecDeque<u8>,
    /// Each value that is in a register, and the number of that.
    held: Vec<(usize, u8)>,
    free_slots: Vec<u32>,
    /// How many spill slots have ever been in use at once.
    slots: u32,
}

struct Allocator<'a> {
    ops: &'a [Op],
    values: Vec<Value>,
    files: [RegisterFile; RegisterClass::ALL.len()],
    first_free_row: usize,
    output: Allocation,
}

fn is_comparison(op: &Op) -> bool {
    matches!(op.opcode.result_class(), Some(RegisterClass::Mask | RegisterClass::Predicate))
}

pub fn allocate(block: &BasicBlock, first_free_row: usize, target: &Target) -> Allocation {
    let ops = block.ops.values().as_slice();
    let mut values = vec![Value::default(); ops.len()];
    for (index, op) in ops.iter().enumerate().rev() {
        for input in op.inputs().map(EntityRef::index) {
            values[input].uses.push(index);
            // A comparison may have to be made again, so its inputs last as long as it does.
            if is_comparison(&ops[input]) {
                ops[input].inputs().for_each(|compared| values[compared.index()].uses.push(index));
            }
        }
    }
    let files = RegisterClass::ALL
        .map(|class| RegisterFile { free: allocatable(class, target).collect(), ..RegisterFile::default() });
    let mut allocator = Allocator { ops, values, files, first_free_row, output: Allocation::default() };
    let mut notes = block.notes.iter().peekable();
    for index in 0..ops.len() {
        let issued = allocator.issue(index, index);
        let remarks = std::iter::from_fn(|| notes.next_if(|(id, _)| id.index() == index));
        allocator.output.block.notes.extend(remarks.map(|(_, text)| (issued, text.clone())));
    }
    allocator.output.spill_rows = allocator.files[RegisterClass::Vector as usize].slots as usize * SUBLANES;
    allocator.output.scalar_spill_slots = allocator.files[RegisterClass::Scalar as usize].slots;
    allocator.output
}

impl Allocator<'_> {
    /// Appends operation `index` on behalf of operation `now`, which is another one when a value is made again.
    fn issue(&mut self, index: usize, now: usize) -> OpId {
        let mut op = self.ops[index].clone();
        for arg in &mut op.args {
            if let Arg::Value(input) = *arg {
                *arg = Arg::Value(self.fetch(input.index(), now));
            }
        }
        if index == now {
            self.release_inputs(now);
        }
        let id = self.define(index, op);
        if self.values[index].uses.is_empty() {
            self.release(index);
        }
        id
    }

    /// Gives the operation that has a value in a register, after a reload or a rematerialization if none has.
    fn fetch(&mut self, value: usize, now: usize) -> OpId {
        match self.values[value] {
            Value { held_by: Some(id), .. } => id,
            Value { spill_slot: Some(slot), .. } => {
                let reload = self.spill_access(value, slot, None);
                self.define(value, reload)
            }
            Value { held_by: None, spill_slot: None, .. } => self.issue(value, now),
        }
    }

    fn release_inputs(&mut self, now: usize) {
        let ops = self.ops;
        let direct = ops[now].inputs().map(EntityRef::index);
        let compared = ops[now].inputs().filter(|input| is_comparison(&ops[input.index()]));
        for value in direct.chain(compared.flat_map(|input| ops[input.index()].inputs().map(EntityRef::index))) {
            self.values[value].uses.pop();
            if self.values[value].uses.is_empty() {
                self.release(value);
            }
        }
    }

    fn release(&mut self, value: usize) {
        let Some(class) = self.ops[value].opcode.result_class() else { return };
        let file = &mut self.files[class as usize];
        if let Some(at) = file.held.iter().position(|held| held.0 == value) {
            file.free.push_back(file.held.swap_remove(at).1);
        }
        file.free_slots.extend(self.values[value].spill_slot.take());
    }

    fn define(&mut self, value: usize, op: Op) -> OpId {
        let result = match op.opcode.result_class() {
            _ if op.opcode == Opcode::Call => Some(Operand::Scalar(RETURN_REGISTER)),
            Some(class) => {
                let number = self.files[class as usize].free.pop_front().unwrap_or_else(|| self.evict(class));
                self.files[class as usize].held.push((value, number));
                Some(Operand::register(class, number))
            }
            None => None,
        };
        let id = self.push(op, result);
        self.values[value].held_by = Some(id);
        id
    }

    /// Frees a register, and spills its value unless that can be made again or has been spilled before.
    fn evict(&mut self, class: RegisterClass) -> u8 {
        let file = &mut self.files[class as usize];
        let furthest = (0..file.held.len()).max_by_key(|&at| self.values[file.held[at].0].uses.last());
        let (value, number) = file.held.swap_remove(furthest.expect("a full file holds values"));
        let op = &self.ops[value];
        let is_constant = matches!(op.opcode, Opcode::VMove | Opcode::SMove) && op.inputs().next().is_none();
        let held_by = self.values[value].held_by.take();
        if !is_constant && !is_comparison(op) && self.values[value].spill_slot.is_none() {
            let first_vector_spill = class == RegisterClass::Vector && file.slots == 0;
            let slot = file.free_slots.pop().unwrap_or(file.slots);
            file.slots = file.slots.max(slot + 1);
            self.values[value].spill_slot = Some(slot);
            if first_vector_spill {
                self.push(Op::new(Opcode::SMove, &[self.first_free_row.into()]), Some(Operand::Scalar(SPILL_REGISTER)));
            }
            let store = self.spill_access(value, slot, held_by);
            self.push(store, None);
        }
        number
    }

    /// A store of `stored` to a spill slot, or else a load from it.
    fn spill_access(&self, value: usize, slot: u32, stored: Option<OpId>) -> Op {
        let (base, row, word) = (Arg::Register(SPILL_REGISTER), slot * SUBLANES as u32, smem::spill(slot));
        let (op, cell) = match (self.ops[value].opcode.result_class(), stored.map(Arg::Value)) {
            (Some(RegisterClass::Vector), Some(stored)) => {
                (Op::new(Opcode::VStore, &[stored, base, row.into(), 1.into()]), Cell::Spill(slot))
            }
            (Some(RegisterClass::Vector), None) => {
                (Op::new(Opcode::VLoad, &[base, row.into(), 1.into(), 0xff.into()]), Cell::Spill(slot))
            }
            (_, Some(stored)) => (Op::new(Opcode::SStore, &[word.into(), stored]), Cell::Smem(word)),
            (_, None) => (Op::new(Opcode::SLoad, &[word.into()]), Cell::Smem(word)),
        };
        Op { cell: Some(cell), ..op }
    }

    fn push(&mut self, op: Op, result: Option<Operand>) -> OpId {
        self.output.results.push(result);
        self.output.block.ops.push(op)
    }
}
