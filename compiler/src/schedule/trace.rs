//! Unrolls a scheduled loop into a *trace*: every operation of every iteration, in the order in which they issue.
//!
//! With the iteration's number known, the address arithmetic folds away, and each load and store names its rows of
//! VMEM. That is what lets `compaction` tell exactly which operations of two loops depend on each other.

use cranelift_entity::{EntityRef, SecondaryMap};
use tpuc_isa::{Class, Opcode, OperandKind, RegisterClass, SUBLANES, Target};

use super::allocatable;
use crate::vector::builder::fold;
use crate::vector::ir::{Arg, BasicBlock, Cell, Op, OpId};

/// When each operation of a loop's first iteration issues, and how much later it does in the next.
pub struct Timing {
    pub cycles: Vec<i32>,
    pub interval: i32,
}

/// Straight-line code that needs no spill if it issues in order, and whose every address is known.
pub struct Trace {
    pub block: BasicBlock,
    /// For each load and store of a vreg, what it touches.
    pub footprints: SecondaryMap<OpId, Option<Footprint>>,
}

/// A row of VMEM, counted from row 0 or else from the row that a word of SMEM names. Rows that are counted from
/// different places belong to different blocks, and so are never the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Row {
    base_word: Option<u32>,
    offset: i32,
}

#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    first: Row,
    stride: i32,
}

impl Row {
    fn plus(self, rows: i32) -> Row {
        Row { offset: self.offset.wrapping_add(rows), ..self }
    }
}

impl Footprint {
    pub fn rows(self) -> impl Iterator<Item = Row> {
        let count = if self.stride == 0 { 1 } else { SUBLANES as i32 };
        (0..count).map(move |sublane| self.first.plus(sublane * self.stride))
    }
}

impl Trace {
    /// Gives nothing for code that branches, or that touches memory at an address which only a run can tell.
    pub fn of(body: &BasicBlock, timing: &Timing, trips: usize, target: &Target) -> Option<Trace> {
        if body.ops.values().any(is_opaque) {
            return None;
        }
        let block = unrolled(body, timing, trips).without_dead_code();
        let mut footprints = SecondaryMap::new();
        for (id, op) in &block.ops {
            if let Some(base) = base_position(op) {
                let (offset, stride) = (op.args[base + 1].constant()?, op.args[base + 2].constant()?);
                let first = row_of(&block, op.args[base])?.plus(offset as i32);
                footprints[id] = Some(Footprint { first, stride: stride as i32 });
            }
        }
        fits_the_registers(&block, target).then_some(Trace { block, footprints })
    }
}

fn is_opaque(op: &Op) -> bool {
    let touches_smem = matches!(op.opcode.class(), Class::ScalarLoad | Class::ScalarStore);
    op.opcode.class() == Class::Control
        || matches!(op.opcode, Opcode::Halt | Opcode::Fetch)
        || op.args.iter().any(|arg| matches!(arg, Arg::Symbol(_)))
        || (touches_smem && op.cell.is_none())
}

/// Which argument of a load or a store is its base. The offset and the stride follow it.
fn base_position(op: &Op) -> Option<usize> {
    let class = op.opcode.class();
    matches!(class, Class::Load | Class::Store).then_some(usize::from(class == Class::Store))
}

fn unrolled(body: &BasicBlock, timing: &Timing, trips: usize) -> BasicBlock {
    let mut instances = Vec::with_capacity(trips * body.ops.len());
    for iteration in 0..trips {
        let start = iteration as i32 * timing.interval;
        instances.extend(body.ops.keys().map(|id| (start + timing.cycles[id.index()], iteration, id)));
    }
    instances.sort_unstable();

    let mut block = BasicBlock::default();
    let mut copies = vec![OpId::new(0); instances.len()];
    for (_, iteration, id) in instances {
        let copies = &mut copies[iteration * body.ops.len()..];
        let mut op = body.ops[id].clone();
        for arg in &mut op.args {
            if let Arg::Value(input) = *arg {
                *arg = Arg::Value(copies[input.index()]);
            } else if *arg == Arg::Iteration {
                *arg = iteration.into();
            }
        }
        // Footprints say more than these cells do.
        op.cell = op.cell.filter(|cell| !matches!(cell, Cell::Vmem(_)));
        let op = folded(op, &block);
        let copy = block.ops.push(op);
        copies[id.index()] = copy;
        let notes = body.notes.iter().filter(|note| note.0 == id);
        block.notes.extend(notes.map(|(_, text)| (copy, text.clone())));
    }
    block
}

/// The value of a scalar that is known at compile time.
fn known(block: &BasicBlock, arg: Arg) -> Option<u32> {
    match arg {
        Arg::Immediate(bits) => Some(bits),
        Arg::Register(0) => Some(0),
        Arg::Value(id) if block.ops[id].opcode == Opcode::SMove => block.ops[id].args[0].constant(),
        Arg::Value(_) | Arg::Register(_) | Arg::Always | Arg::Iteration | Arg::Symbol(_) => None,
    }
}

/// Constant propagation, for one operation whose inputs lie in `block`.
fn folded(mut op: Op, block: &BasicBlock) -> Op {
    if op.opcode.result_class() == Some(RegisterClass::Scalar)
        && let [a, b] = op.args[..]
        && let (Some(a), Some(b)) = (known(block, a), known(block, b))
        && let Some(result) = fold(op.opcode, a.into(), b.into())
    {
        return Op::new(Opcode::SMove, &[result]);
    }
    for (arg, &kind) in op.args.iter_mut().zip(op.opcode.operand_kinds()) {
        if let (OperandKind::ScalarOrImmediate, Some(bits)) = (kind, known(block, *arg)) {
            *arg = bits.into();
        }
    }
    if let Some(base) = base_position(&op)
        && let (Some(first), Some(offset)) = (known(block, op.args[base]), op.args[base + 1].constant())
        && let Ok(row) = i16::try_from(first.wrapping_add(offset) as i32)
    {
        op.args[base] = Arg::Register(0);
        op.args[base + 1] = i32::from(row).into();
    }
    op
}

/// The row that a scalar names, if it is a constant, or a word of SMEM plus constants.
fn row_of(block: &BasicBlock, scalar: Arg) -> Option<Row> {
    if let Some(row) = known(block, scalar) {
        return Some(Row { base_word: None, offset: row as i32 });
    }
    let op = &block.ops[scalar.value()?];
    match (op.opcode, &op.args[..]) {
        (Opcode::SLoad, &[word]) => Some(Row { base_word: Some(word.constant()?), offset: 0 }),
        (Opcode::SAdd, &[a, b]) => match known(block, b) {
            Some(rows) => Some(row_of(block, a)?.plus(rows as i32)),
            None => Some(row_of(block, b)?.plus(known(block, a)? as i32)),
        },
        _ => None,
    }
}

/// For each value, the last operation that reads it.
pub fn last_readers(block: &BasicBlock) -> SecondaryMap<OpId, Option<OpId>> {
    let mut readers = SecondaryMap::with_capacity(block.ops.len());
    for (id, op) in &block.ops {
        for input in op.inputs() {
            readers[input] = Some(id);
        }
    }
    readers
}

/// The register classes of the values that an operation is the last to read, once for each value.
pub fn released_by<'a>(
    block: &'a BasicBlock,
    last_readers: &'a SecondaryMap<OpId, Option<OpId>>,
    id: OpId,
) -> impl Iterator<Item = RegisterClass> + 'a {
    let args = &block.ops[id].args;
    let distinct = args.iter().enumerate().filter(|&(at, arg)| !args[..at].contains(arg));
    let dying = distinct.filter_map(|(_, arg)| arg.value()).filter(move |&input| last_readers[input] == Some(id));
    dying.filter_map(|input| block.ops[input].opcode.result_class())
}

fn fits_the_registers(block: &BasicBlock, target: &Target) -> bool {
    let last_readers = last_readers(block);
    let mut live = [0; RegisterClass::ALL.len()];
    for (id, op) in &block.ops {
        for class in released_by(block, &last_readers, id) {
            live[class as usize] -= 1;
        }
        let Some(class) = op.opcode.result_class() else { continue };
        if live[class as usize] == allocatable(class, target).len() {
            return false;
        }
        live[class as usize] += usize::from(last_readers[id].is_some());
    }
    true
}
