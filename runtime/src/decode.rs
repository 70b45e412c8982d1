//! Turns bundles into a flat list of operations that can be run one after the other.
//!
//! A bundle's slots all read before any writes. Where a later operation reads what an earlier one writes, the
//! result goes to a spare register, and an extra operation moves it into place at the end of the bundle.

use std::ops::Range;
use std::sync::OnceLock;

use arrayvec::ArrayVec;
use tpuc_isa::{Bundle, BundleShape, Class, Instruction, Opcode, Operand, Program, RegisterClass};

use crate::digest::Digest;

/// Scalars, then predicates, spares, and one that takes discarded results.
pub const SCALAR_REGISTERS: usize = 64;
pub const FIRST_PREDICATE: u8 = 32;
const FIRST_SPARE_SCALAR: u8 = 48;
const DISCARD: u8 = 63;
/// Vectors, then masks and spares.
pub const VECTOR_REGISTERS: usize = FIRST_SPARE_VREG as usize + MOST_INSTRUCTIONS;
pub const FIRST_MASK: u8 = BundleShape::WIDEST.registers(RegisterClass::Vector);
const FIRST_SPARE_VREG: u8 = FIRST_MASK + BundleShape::WIDEST.registers(RegisterClass::Mask);
const MOST_INSTRUCTIONS: usize = BundleShape::WIDEST.all_slots();

/// A bound on a run of bundles, which keeps the timeline sharp.
const LONGEST_RUN: u32 = 256;

/// Which part of the simulator performs an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Scalar,
    Load,
    Store,
    /// Anything that concerns vregs alone, and so can be left out of a timing-only run.
    Vector,
    /// Moves a vreg from a spare register into place.
    Commit,
    /// Control flow, SMEM, DMAs and flags.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Op {
    pub action: Action,
    pub opcode: Opcode,
    pub unit: u8,
    pub result: u8,
    /// For each operand. A literal has register 0 here, and a register has 0 in `literals`.
    pub registers: [u8; 5],
    pub literals: [u32; 5],
    /// Which operand is the last that is a scalar or a literal.
    pub number: Option<u8>,
    /// The code address of its bundle.
    pub address: u32,
}

/// To whom the cycles of a bundle are charged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Control,
    Step(u32),
    Caller,
}

pub struct Code {
    ops: Vec<Op>,
    /// For each bundle and one past the last.
    first_op: Vec<usize>,
    pub owners: Vec<Owner>,
    /// For each bundle, how many from there on can be timed as one *run*: control cannot leave before its end, it has
    /// one owner, and only its first bundle needs to know the time.
    pub run_lengths: Vec<u32>,
    /// For each bundle, the digest of the first run that began there.
    digests: Vec<OnceLock<Box<Digest>>>,
}

impl Code {
    /// `with_vectors` says for each bundle whether the operations that concern vregs alone are wanted.
    pub fn new(program: &Program, with_vectors: &[bool]) -> Self {
        let (mut ops, mut first_op) = (Vec::new(), vec![0]);
        for ((bundle, address), &with_vectors) in program.code.iter().zip(0..).zip(with_vectors) {
            let is_wanted = |op: &Op| with_vectors || !matches!(op.action, Action::Vector | Action::Commit);
            decode_bundle(bundle, address, |op| ops.extend(Some(op).filter(is_wanted)));
            first_op.push(ops.len());
        }
        let owners = owners(program);
        let run_lengths = run_lengths(program, &owners, with_vectors);
        let digests = program.code.iter().map(|_| OnceLock::new()).collect();
        Self { ops, first_op, run_lengths, owners, digests }
    }

    /// A bound on the memory that decoding takes, with lists that double as they grow.
    pub fn most_bytes(program: &Program) -> usize {
        let instructions: usize = program.code.iter().map(|bundle| bundle.instructions().len()).sum();
        2 * (instructions * size_of::<Op>() + program.code.len() * size_of::<(usize, Owner, u32, OnceLock<usize>)>())
    }

    /// One digest is kept for each first bundle. A run that begins there and ends elsewhere, which is rare, gets none.
    #[inline]
    pub fn digest(&self, run: Range<u32>) -> Option<&Digest> {
        let digest =
            self.digests[run.start as usize].get_or_init(|| Box::new(Digest::of(self.ops(run.clone()), run.end)));
        (digest.end == run.end).then_some(digest)
    }

    #[inline]
    pub fn ops(&self, bundles: Range<u32>) -> &[Op] {
        &self.ops[self.first_op[bundles.start as usize]..self.first_op[bundles.end as usize]]
    }
}

fn decode_bundle(bundle: &Bundle, address: u32, mut emit: impl FnMut(Op)) {
    let mut ordered: ArrayVec<&Instruction, MOST_INSTRUCTIONS> = bundle.instructions().iter().collect();
    ordered.sort_by_key(|instruction| rank_in_bundle(instruction.opcode));
    let mut commits = ArrayVec::<Op, MOST_INSTRUCTIONS>::new();
    for (index, instruction) in ordered.iter().enumerate() {
        let Some(mut op) = decode(instruction, address) else { continue };
        if let Some(result) = instruction.result
            && ordered[index + 1..].iter().any(|later| later.operands.contains(&result))
        {
            let is_vreg = matches!(result, Operand::Vector(_) | Operand::Mask(_));
            let (action, first_spare) =
                if is_vreg { (Action::Commit, FIRST_SPARE_VREG) } else { (Action::Scalar, FIRST_SPARE_SCALAR) };
            let spare = first_spare + commits.iter().filter(|commit| commit.action == action).count() as u8;
            commits.push(Op { action, opcode: Opcode::SMove, registers: [spare, 0, 0, 0, 0], literals: [0; 5], ..op });
            op.result = spare;
        }
        emit(op);
    }
    commits.iter().copied().for_each(emit);
}

/// An operation's place in the order of its bundle: a WAIT comes first, and memory is read before it is written.
fn rank_in_bundle(opcode: Opcode) -> u8 {
    match opcode {
        Opcode::WaitDma => 0,
        Opcode::DmaStart | Opcode::DmaSend | Opcode::HostCall => 2,
        Opcode::SStore | Opcode::VStore | Opcode::VStoreMasked => 3,
        _ => 1,
    }
}

/// `None` for instructions that only take time.
fn decode(instruction: &Instruction, address: u32) -> Option<Op> {
    let opcode = instruction.opcode;
    let action = match opcode.class() {
        Class::Wait(_) => return None,
        Class::Misc if opcode == Opcode::Delay => return None,
        Class::ScalarAlu if opcode == Opcode::CoreNumber => Action::Other,
        Class::ScalarAlu | Class::ScalarMultiply | Class::ScalarDivide => Action::Scalar,
        Class::ScalarLoad | Class::ScalarStore | Class::Control | Class::VectorToScalar | Class::Misc => Action::Other,
        Class::Load => Action::Load,
        Class::Store => Action::Store,
        Class::VectorAlu | Class::Eup | Class::Pop(_) => Action::Vector,
        Class::MxuWeights(_) | Class::MxuWeightsTransposed(_) | Class::MxuRows(_) | Class::MxuSwitchRows(_) => {
            Action::Vector
        }
        Class::Xlu | Class::XluTranspose | Class::XluPattern => Action::Vector,
    };
    let result = instruction.result.filter(|result| result.is_variable()).map_or(DISCARD, register);
    let mut op = Op {
        action,
        opcode,
        unit: instruction.unit,
        result,
        registers: [0; 5],
        literals: [0; 5],
        number: None,
        address,
    };
    for (index, &operand) in instruction.operands.iter().enumerate() {
        op.registers[index] = register(operand);
        op.literals[index] = operand.as_immediate().unwrap_or(0);
        if matches!(operand, Operand::Scalar(_) | Operand::Immediate(_)) {
            op.number = Some(index as u8);
        }
    }
    Some(op)
}

fn register(operand: Operand) -> u8 {
    match operand {
        Operand::Scalar(number) | Operand::Vector(number) => number,
        Operand::Predicate(number) => FIRST_PREDICATE + number,
        Operand::Mask(number) => FIRST_MASK + number,
        Operand::Immediate(_) => 0,
    }
}

fn owners(program: &Program) -> Vec<Owner> {
    let mut owners = vec![Owner::Control; program.code.len()];
    for kernel in &program.kernels {
        owners[kernel.start as usize..][..kernel.length as usize].fill(Owner::Caller);
    }
    for (step, index) in program.steps.iter().zip(0..) {
        let charged_to = step.helps.map_or(index, |other| other as u32);
        owners[step.start as usize..][..step.length as usize].fill(Owner::Step(charged_to));
    }
    owners
}

fn run_lengths(program: &Program, owners: &[Owner], with_vectors: &[bool]) -> Vec<u32> {
    use Opcode::{DmaSend, DmaStart, Fetch, Halt, HostCall, Signal, WaitDma};
    let holds = |bundle: &Bundle, opcodes: &[Opcode]| bundle.instructions().iter().any(|i| opcodes.contains(&i.opcode));
    let mut lengths = vec![1; program.code.len()];
    for (address, pair) in program.code.windows(2).enumerate().rev() {
        let ends = holds(&pair[0], &[Fetch, Halt])
            || holds(&pair[1], &[DmaStart, DmaSend, HostCall, Signal, WaitDma, Fetch, Halt])
            || owners[address] != owners[address + 1]
            || with_vectors[address] != with_vectors[address + 1];
        if !ends {
            let limit =
                if pair[0].transfer().is_some() { 1 + program.target.branch_delay_bundles } else { LONGEST_RUN };
            lengths[address] = limit.min(1 + lengths[address + 1]);
        }
    }
    lengths
}
