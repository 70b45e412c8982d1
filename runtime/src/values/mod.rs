//! What the vector instructions compute. Nothing here can fail: timing and addresses have been checked before.
//!
//! Vregs move by pointer. A result is written to a fresh one from the pool, which then takes its register's place.

pub mod alu;
mod eup;
mod float;
mod host;
mod mxu;
mod vreg;
mod xlu;

use std::collections::VecDeque;

use tpuc_isa::{Class, LANES, Opcode, SUBLANES, Target, Unit};

use crate::decode::{FIRST_MASK, Op, VECTOR_REGISTERS};
use crate::scalar::Registers;
use crate::{Memories, POISON, RunOptions};
pub use host::Host;
pub use mxu::{Multipliers, Mxu};
pub use vreg::{Pool, Vreg};
pub use xlu::Xlu;

const CHECKED: &str = "timing has checked that there is a result to pop";

/// The VMEM rows of a load or a store.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub first: i32,
    pub stride: i32,
    /// A bit for each sublane.
    pub enabled: u8,
}

impl Rows {
    #[inline(always)]
    pub fn row(self, sublane: usize) -> i64 {
        i64::from(self.first) + sublane as i64 * i64::from(self.stride)
    }

    #[inline(always)]
    pub fn is_enabled(self, sublane: usize) -> bool {
        self.enabled >> sublane & 1 == 1
    }

    #[inline(always)]
    fn words(self, sublane: usize) -> std::ops::Range<usize> {
        let first = self.row(sublane) as usize * LANES;
        first..first + LANES
    }
}

pub struct Values<'a> {
    pub memories: &'a mut Memories,
    host: Host,
    pool: Pool,
    registers: [Box<Vreg>; VECTOR_REGISTERS],
    mxus: Vec<Mxu<'a>>,
    multipliers: Multipliers,
    xlus: Vec<Xlu>,
    eup_results: VecDeque<Box<Vreg>>,
}

impl<'a> Values<'a> {
    pub fn new(target: &'a Target, options: &RunOptions, memories: &'a mut Memories) -> Self {
        let host = Host::chosen_by(options);
        Self {
            memories,
            host,
            pool: Pool::default(),
            registers: std::array::from_fn(|index| {
                Vreg::filled(if index < FIRST_MASK.into() { POISON } else { u32::MAX })
            }),
            mxus: (0..target.mxus).map(|_| Mxu::new(host, target)).collect(),
            multipliers: Multipliers::new(host, options),
            xlus: (0..target.xlus).map(|_| Xlu::new(host)).collect(),
            eup_results: VecDeque::new(),
        }
    }

    pub fn operand(&self, op: &Op, index: usize) -> &Vreg {
        &self.registers[usize::from(op.registers[index])]
    }

    pub fn commit(&mut self, op: &Op) {
        self.registers.swap(op.result.into(), op.registers[0].into());
    }

    #[inline]
    fn set_result(&mut self, op: &Op, result: Box<Vreg>) {
        self.pool.give(std::mem::replace(&mut self.registers[usize::from(op.result)], result));
    }

    pub fn execute(&mut self, op: &Op, scalars: &Registers) {
        let scalar = |index| scalars.operand(op, index).value().expect("a full run knows every scalar");
        let (unit, source) = (usize::from(op.unit), &self.registers[usize::from(op.registers[0])]);
        match op.opcode.class() {
            Class::VectorAlu => {
                let result = self.compute(op, op.number.map(|index| scalar(index.into())));
                self.set_result(op, result);
            }
            Class::Eup => {
                let result = self.compute(op, None);
                self.eup_results.push_back(result);
            }
            Class::MxuWeights(input) => self.mxus[unit].push_weights(source, input),
            Class::MxuWeightsTransposed(input) => self.mxus[unit].push_transposed_weights(source, input),
            Class::MxuRows(input) => self.mxus[unit].push_rows(source, input, &mut self.pool, &mut self.multipliers),
            Class::MxuSwitchRows(input) => {
                self.mxus[unit].switch(&mut self.pool, &mut self.multipliers);
                self.mxus[unit].push_rows(source, input, &mut self.pool, &mut self.multipliers);
            }
            Class::Xlu | Class::XluTranspose | Class::XluPattern => {
                self.xlus[unit].push(op.opcode, source, scalar(1), &mut self.pool);
            }
            Class::Pop(from) => {
                let result = match from {
                    Unit::Mxu => self.mxus[unit].pop(&mut self.pool, &mut self.multipliers),
                    Unit::Xlu => self.xlus[unit].pop(),
                    Unit::Eup => self.eup_results.pop_front(),
                };
                self.set_result(op, result.expect(CHECKED));
            }
            class => unreachable!("{class:?} has another action"),
        }
    }

    fn compute(&mut self, op: &Op, number: Option<u32>) -> Box<Vreg> {
        let mut result = self.pool.take();
        let vregs = [0, 1, 2].map(|index| self.operand(op, index));
        alu::compute(self.host, op.opcode, alu::Operands { vregs, number }, &mut result);
        result
    }

    pub fn load(&mut self, op: &Op, rows: Rows) {
        let (vmem, result) = (&mut self.memories.vmem, &mut self.registers[usize::from(op.result)]);
        self.host.vectorize(
            #[inline(always)]
            || {
                for (sublane, row) in result.iter_mut().enumerate() {
                    match rows.is_enabled(sublane) {
                        true => host::copy_row(vmem.words(rows.words(sublane)), row),
                        false => row.fill(0),
                    }
                }
            },
        );
    }

    pub fn store(&mut self, op: &Op, rows: Rows) {
        let vmem = &mut self.memories.vmem;
        let [source, mask] = [0, 4].map(|index| &self.registers[usize::from(op.registers[index])]);
        self.host.vectorize(
            #[inline(always)]
            || {
                for sublane in 0..SUBLANES {
                    if op.opcode == Opcode::VStore {
                        host::copy_row(&source[sublane], vmem.words(rows.words(sublane)));
                    } else if mask[sublane].iter().fold(0, |any, word| any | word) != 0 {
                        let places = vmem.words(rows.words(sublane));
                        for ((place, &word), &set) in places.iter_mut().zip(&source[sublane]).zip(&mask[sublane]) {
                            *place = alu::select(set, word, *place);
                        }
                    }
                }
            },
        );
    }
}
