//! Finds operations that come too early, by counting cycles down the listing. It is too simple to find them all, and
//! shares nothing with the verifier or the simulator but the instruction table.

use std::collections::{HashMap, VecDeque};

use tpuc_isa::{Class, Instruction, Opcode, Operand, Program, TRANSPOSE_VREGS, Target, Unit};

/// In cycles, longer than any latency. So many are taken to pass wherever the count cannot follow the time.
const LONG_WHILE: u64 = 1 << 20;

/// The inputs of a unit, as indices of [`Pipe::free`]. Only an MXU takes weights.
const WEIGHTS: usize = 0;
const DATA: usize = 1;

/// The timing of one pipelined unit.
#[derive(Default)]
struct Pipe {
    /// The cycle from which each input takes its next vreg.
    free: [u64; 2],
    /// How many pushes the present group has had. Results come only of a whole group.
    pushes: u32,
    /// The cycle from which each result may be popped.
    results: VecDeque<u64>,
}

impl Pipe {
    /// Notes a push or a pop, and gives the first cycle in which it may come.
    fn take(&mut self, instruction: &Instruction, now: u64, target: &Target) -> u64 {
        let opcode = instruction.opcode;
        let latency = |_| opcode.latency(target);
        let (input, pushes, delays): (_, _, Vec<u32>) = match opcode.class() {
            Class::Wait(_) => return 0,
            Class::Pop(_) => return self.results.pop_front().unwrap_or(0),
            Class::MxuWeights(_) | Class::MxuWeightsTransposed(_) => (WEIGHTS, 0, Vec::new()),
            Class::MxuRows(kind) | Class::MxuSwitchRows(kind) => {
                let delays = (0..target.mxu_results_per_group(kind)).map(|index| target.mxu_result_delay(index));
                (DATA, target.mxu_pushes_per_group(kind), delays.collect())
            }
            Class::XluPattern => (DATA, 0, Vec::new()),
            Class::XluTranspose => (DATA, TRANSPOSE_VREGS, (0..TRANSPOSE_VREGS).map(latency).collect()),
            _ => (DATA, 1, vec![latency(0)]),
        };
        if pushes > 0 {
            self.pushes = (self.pushes + 1) % pushes;
            self.results.extend(delays.into_iter().filter(|_| self.pushes == 0).map(|delay| now + u64::from(delay)));
        }
        std::mem::replace(&mut self.free[input], now + u64::from(opcode.interval(target).unwrap()))
    }
}

/// The address of a bundle that is certain to come too early, if the count finds one.
pub fn first_too_early(program: &Program) -> Option<usize> {
    let (target, starts) = (&program.target, stretch_starts(program));
    let mut written = HashMap::<Operand, u64>::new();
    let mut pipes = HashMap::<(Unit, u8), Pipe>::new();
    let mut now = 0;
    for (address, bundle) in program.code.iter().enumerate() {
        let instructions = bundle.instructions();
        let waits_for_unit = instructions.iter().any(|each| matches!(each.opcode.class(), Class::Wait(_)));
        now += if starts[address] || waits_for_unit { LONG_WHILE } else { 1 };
        let touched = instructions.iter().flat_map(|each| each.operands.iter().chain(&each.result));
        let mut earliest = touched.filter_map(|register| written.get(register).copied()).max().unwrap_or(0);
        for each in instructions {
            if let Some(result) = each.result.filter(|result| result.is_variable()) {
                written.insert(result, now + u64::from(each.opcode.latency(target)));
            }
            if let Some(unit) = each.opcode.unit() {
                earliest = earliest.max(pipes.entry((unit, each.unit)).or_default().take(each, now, target));
            }
        }
        if earliest > now {
            return Some(address);
        }
        let delay = instructions.iter().find(|each| each.opcode == Opcode::Delay);
        now += delay.and_then(|delay| delay.operands[0].as_immediate()).map_or(0, u64::from);
    }
    None
}

/// For each bundle, whether control can come to it from anywhere but the bundle before.
pub fn stretch_starts(program: &Program) -> Vec<bool> {
    let after_delay = 1 + program.target.branch_delay_bundles as usize;
    let mut starts = vec![false; program.code.len() + after_delay];
    program.kernels.iter().for_each(|kernel| starts[kernel.start as usize] = true);
    for (address, bundle) in program.code.iter().enumerate() {
        starts[address + 1] |= bundle.instructions().iter().any(|each| each.opcode == Opcode::Halt);
        if let Some(transfer) = bundle.transfer() {
            starts[address + after_delay] = true;
            if let Some(&Operand::Immediate(offset)) = transfer.operands.get(1) {
                starts[address.wrapping_add_signed(offset as i32 as isize)] = true;
            }
        }
    }
    starts
}
