//! The reservation table: which slots, immediate fields, and ports and inputs of units each cycle has left.

use tpuc_isa::{BundleShape, IMMEDIATE_FIELDS, MAX_UNITS, Slot, Target, Unit, immediate_fields};

use crate::vector::ir::{Arg, Op};

/// What one operation takes.
#[derive(Clone, Copy, Debug)]
pub struct Reservation {
    pub slot: Slot,
    pub fields: u8,
    /// A unit's input, as one bit, and the cycles for which it is held.
    pub input: (u32, i32),
    /// As one bit: the unit that it pushes into or pops from, which takes one of each in a cycle.
    port: u64,
}

impl Reservation {
    pub const fn slot(slot: Slot, fields: u8) -> Reservation {
        Reservation { slot, fields, input: (0, 0), port: 0 }
    }

    pub fn of(op: &Op) -> Reservation {
        let fields = op.args.iter().enumerate().map(|(position, arg)| match *arg {
            Arg::Immediate(bits) => immediate_fields(op.opcode, position, bits),
            Arg::Iteration | Arg::Symbol(_) => 2,
            Arg::Value(_) | Arg::Register(_) | Arg::Always => 0,
        });
        let port = match op.opcode.slot() {
            Slot::Push => unit_bit(op).into(),
            Slot::Pop => u64::from(unit_bit(op)) << u32::BITS,
            Slot::Scalar | Slot::Vector | Slot::Load | Slot::Store | Slot::Misc => 0,
        };
        Reservation { port, ..Reservation::slot(op.opcode.slot(), fields.sum()) }
    }

    /// For an operation whose turn at its unit no dependence settles.
    pub fn with_input(op: &Op, target: &Target) -> Reservation {
        Reservation { input: (unit_bit(op), op.opcode.interval(target).unwrap_or(0) as i32), ..Reservation::of(op) }
    }
}

fn unit_bit(op: &Op) -> u32 {
    op.opcode.unit().map_or(0, |unit: Unit| 1 << (unit as u32 * MAX_UNITS + u32::from(op.unit)))
}

#[derive(Clone, Copy, Default)]
struct Row {
    slots: [u8; Slot::ALL.len()],
    fields: u8,
    inputs: u32,
    ports: u64,
}

pub struct Table {
    shape: BundleShape,
    rows: Vec<Row>,
    /// The initiation interval, at which a loop's table wraps around.
    period: Option<i32>,
}

impl Table {
    pub fn unbounded(target: &Target) -> Table {
        Table { shape: target.shape(), rows: Vec::new(), period: None }
    }

    pub fn modulo(interval: i32, target: &Target) -> Table {
        Table { shape: target.shape(), rows: vec![Row::default(); interval as usize], period: Some(interval) }
    }

    pub fn fits(&self, reservation: Reservation, cycle: i32) -> bool {
        let row = self.row(cycle);
        let (input, hold) = reservation.input;
        usize::from(row.slots[reservation.slot as usize]) < self.shape.slots(reservation.slot)
            && row.ports & reservation.port == 0
            && usize::from(row.fields + reservation.fields) <= IMMEDIATE_FIELDS
            && (cycle..cycle + hold).all(|held| self.row(held).inputs & input == 0)
    }

    pub fn reserve(&mut self, reservation: Reservation, cycle: i32) {
        let row = self.row_mut(cycle);
        row.slots[reservation.slot as usize] += 1;
        row.fields += reservation.fields;
        row.ports |= reservation.port;
        let (input, hold) = reservation.input;
        (cycle..cycle + hold).for_each(|held| self.row_mut(held).inputs |= input);
    }

    pub fn release(&mut self, reservation: Reservation, cycle: i32) {
        let row = self.row_mut(cycle);
        row.slots[reservation.slot as usize] -= 1;
        row.fields -= reservation.fields;
        row.ports &= !reservation.port;
        let (input, hold) = reservation.input;
        (cycle..cycle + hold).for_each(|held| self.row_mut(held).inputs &= !input);
    }

    fn index(&self, cycle: i32) -> usize {
        self.period.map_or(cycle, |period| cycle.rem_euclid(period)) as usize
    }

    fn row(&self, cycle: i32) -> Row {
        self.rows.get(self.index(cycle)).copied().unwrap_or_default()
    }

    fn row_mut(&mut self, cycle: i32) -> &mut Row {
        let index = self.index(cycle);
        if index >= self.rows.len() {
            self.rows.resize(index + 1, Row::default());
        }
        &mut self.rows[index]
    }
}
