//! Writes the bodies of a host and its guests out as one.
//!
//! Every turn runs the whole body. Where a guest has no new batch to run, it repeats the nearest. That does no
//! harm where it only stores again what it will store anyway. Its other stores are masked off then.

use cranelift_entity::{EntityRef, SecondaryMap};
use itertools::Itertools;
use tpuc_isa::{Class, Opcode, Opcode::*};

use super::lag::{Lag, Member, Share};
use crate::vector::builder::fold;
use crate::vector::ir::{Arg, BasicBlock, Handoff, Op, OpId, Pace};

/// One of a member's iterations within a turn.
#[derive(Clone, Copy)]
struct Instance {
    member: usize,
    number: usize,
}

struct Splicer {
    body: BasicBlock,
    /// Of the operation that is being copied, and of those that are added for its sake.
    pace: Pace,
}

pub fn spliced(members: &[Member], host: usize, lags: &[Lag]) -> (BasicBlock, Vec<Handoff>) {
    let present = members.iter().positions(|member| member.share.iterations() > 0);
    let instances =
        present.flat_map(|member| (0..members[member].share.rate).map(move |number| Instance { member, number }));
    let start = |it: &Instance| it.number as f32 / members[it.member].share.rate as f32;
    // The scheduler places operations in order, so the MXUs get the slots that they want, and the guests what is left.
    let instances =
        instances.sorted_by(|a, b| (a.member != host).cmp(&(b.member != host)).then(start(a).total_cmp(&start(b))));

    let mut splicer = Splicer { body: BasicBlock::default(), pace: Pace::default() };
    let mut ops_of = vec![Vec::new(); members.len()];
    for Instance { member, number } in instances {
        let first = splicer.body.ops.len();
        splicer.copy(&members[member], number, members[host].share.batches);
        ops_of[member].extend((first..splicer.body.ops.len()).map(OpId::new));
    }
    let of_class = |member: usize, class: Class| {
        ops_of[member].iter().copied().filter(|&op| splicer.body.ops[op].opcode.class() == class).collect()
    };
    let handoff = |lag: &Lag| Handoff {
        stores: of_class(lag.writer, Class::Store),
        loads: of_class(lag.reader, Class::Load),
        distance: lag.turns as i32,
    };
    let handoffs = lags.iter().map(handoff).collect();
    (splicer.body, handoffs)
}

/// The same loop from a later iteration on.
pub fn starting_at(body: BasicBlock, first: usize) -> BasicBlock {
    let mut splicer = Splicer { body: BasicBlock::default(), pace: Pace::default() };
    splicer.copy_with(
        &body,
        |pace| pace,
        |splicer, iteration| splicer.with_constant(SAdd, iteration, first),
        |_, _| {},
    );
    splicer.body
}

impl Splicer {
    fn push(&mut self, opcode: Opcode, args: &[Arg]) -> Arg {
        Arg::Value(self.body.ops.push(Op { pace: self.pace, ..Op::new(opcode, args) }))
    }

    /// An operation with a constant, unless that changes nothing.
    fn with_constant(&mut self, opcode: Opcode, value: Arg, constant: usize) -> Arg {
        fold(opcode, value, constant.into()).unwrap_or_else(|| self.push(opcode, &[value, constant.into()]))
    }

    /// One of the iterations that a member runs in each of so many turns.
    fn copy(&mut self, member: &Member, number: usize, turns: usize) {
        let share @ Share { first, start, batches, rate, period } = member.share;
        let pace = |pace: Pace| Pace { share: (number as f32 + pace.share) / rate as f32, ..pace };
        let iteration = |splicer: &mut Splicer, mut turn: Arg| {
            if start > 0 {
                turn = splicer.with_constant(SSub, turn, start);
                turn = splicer.push(SMaxS, &[turn, Arg::ZERO]);
            }
            let mut batch = splicer.divide(turn, period);
            if start + batches * period < turns {
                batch = splicer.push(SMinS, &[batch, (batches - 1).into()]);
            }
            let scaled = splicer.with_constant(SMul, batch, rate);
            splicer.with_constant(SAdd, scaled, first + number)
        };
        let guard = |splicer: &mut Splicer, store: &mut Op| {
            // Only partial results have a cell.
            if batches < turns && (store.cell.is_some() || member.consumes_its_input) {
                splicer.mask_repeats(share, store);
            }
        };
        self.copy_with(&member.code.body, pace, iteration, guard);
    }

    fn divide(&mut self, value: Arg, by: usize) -> Arg {
        if by.is_power_of_two() {
            self.with_constant(SShrU, value, by.ilog2() as usize)
        } else {
            self.with_constant(SDivU, value, by)
        }
    }

    /// Copies a body with other paces, another number for its iteration, and a change to each store.
    fn copy_with(
        &mut self,
        body: &BasicBlock,
        pace: impl Fn(Pace) -> Pace,
        iteration: impl Fn(&mut Splicer, Arg) -> Arg,
        change_store: impl Fn(&mut Splicer, &mut Op),
    ) {
        let mut copies = SecondaryMap::with_default(Arg::ZERO);
        for (id, op) in &body.ops {
            self.pace = pace(op.pace);
            let args = op.args.iter().map(|&arg| arg.value().map_or(arg, |input| copies[input])).collect();
            let mut copy = Op { args, pace: self.pace, ..*op };
            if op.opcode.class() == Class::Store {
                change_store(self, &mut copy);
            }
            let value = Arg::Value(self.body.ops.push(copy));
            copies[id] = if op.args.contains(&Arg::Iteration) { iteration(self, value) } else { value };
        }
    }

    /// Makes a store take effect only in the turns in which its loop has a new batch.
    fn mask_repeats(&mut self, Share { start, batches, period, .. }: Share, store: &mut Op) {
        let turn = self.push(SAdd, &[Arg::Register(0), Arg::Iteration]);
        // Taken as unsigned, a turn before the start is far beyond the end.
        let mut own_turn = self.with_constant(SSub, turn, start);
        if period > 1 {
            // So is any turn but the first of its period, once its negated phase has set the top bit.
            let phase = self.with_constant(SRemU, own_turn, period);
            let negated = self.push(SSub, &[Arg::Register(0), phase]);
            own_turn = self.push(SOr, &[own_turn, negated]);
        }
        let everywhere = self.push(VSplat, &[own_turn]);
        let mut mask = self.push(VLtU, &[everywhere, (batches * period).into()]);
        // A store that is masked already has its mask after the value, the base, the offset and the stride.
        if let Some(own) = store.args.pop_at(4) {
            mask = self.push(MAnd, &[own, mask]);
        }
        store.opcode = VStoreMasked;
        store.args.push(mask);
    }
}
