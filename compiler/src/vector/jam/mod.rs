//! Loop jamming: a contraction's loop, the *host*, takes in the iterations of the vector loops around it, its *guests*.
//! So the MXUs stay busy while the kernel transposes, normalises or takes exponentials.
//!
//! A prologue or an epilogue hands each vreg over in registers. A guest hands over through VMEM, so it may go in another
//! order and at another rate than its host. One that feeds the host runs some iterations alone to get ahead, and stays
//! ahead. One that the host feeds starts late, and runs its last iterations alone:
//!
//! ```text
//! transpose 0..8;  { matmul i, transpose 8 + i, norm 4 * (i - 5) .. };  norm 108..128
//! ```
//!
//! | File | Decides |
//! |---|---|
//! | `candidate.rs` | Which statements could be guests, and which DMA starts and waits must then make way |
//! | `lag.rs`, `load.rs` | At what rate each guest can go, and how far ahead or behind it must be |
//! | `splice.rs` | The one body |
//!
//! The kernel IR is left as it is, since none of this changes what a step has done by its end.

mod candidate;
mod lag;
mod load;
mod splice;

use itertools::Itertools;
use tpuc_isa::Target;

pub use self::candidate::Guard;
use self::candidate::{Candidate, Role};
use self::lag::{Member, Share};
use self::load::SlotLoad;
use super::compute::{Loop, Stepping};
use super::frame::Frame;
use super::ir::{Jam, Piece};
use crate::cost::MOST_OVERLAPPED_CYCLES;
use crate::kernel::Statement;

/// A turn takes several of the host's iterations only up to so many cycles.
const LONGEST_UNROLLED_TURN: f64 = 260.0;
/// A jam must save so many cycles, which is about what it takes to fill and drain the further loops.
const LEAST_GAIN: f64 = 250.0;
/// The share of a busy loop's slots that the scheduler can be expected to fill.
const SLOT_USE: f64 = 0.93;

pub enum Item<'a> {
    Statement(&'a Statement),
    Loop(Guard, Piece),
}

/// The statements of a step, with loops in the place of those that are jammed.
pub fn arrange<'a>(frame: &Frame, statements: &'a [Statement]) -> Vec<Item<'a>> {
    let (mut items, mut done) = (Vec::new(), 0);
    for host in 0..statements.len() {
        let Some(candidate) = Candidate::around(frame, statements, host, done) else { continue };
        let Some((members, jammed)) = jam(frame, &candidate) else { continue };
        items.extend(statements[done..candidate.first].iter().map(Item::Statement));
        done = candidate.first + candidate.roles.len();
        items.extend(in_their_places(&candidate, &statements[candidate.first..done], members, jammed));
    }
    items.extend(statements[done..].iter().map(Item::Statement));
    items
}

/// Gives the loops with their shares, and the jammed loop, if that should be quicker.
fn jam(frame: &Frame, candidate: &Candidate) -> Option<(Vec<Member>, Piece)> {
    let (works, target) = (candidate.loops().collect_vec(), frame.target);
    let host = works.iter().position(|work| work.mxu.is_some())?;
    let host_interval = works[host].mxu.as_ref()?.interval;
    let order = candidate.common_order(frame);
    let host_loop = Loop::of(frame, works[host], &Stepping { order: order.clone(), least_trips: 0 });
    let trips = host_loop.trips();
    if trips as f64 * host_interval <= MOST_OVERLAPPED_CYCLES {
        return None;
    }
    let stepping = Stepping { order, least_trips: trips };
    let mut members = Vec::new();
    for work in works.iter().filter(|work| work.mxu.is_none()) {
        members.push(Member::new(frame, work, Loop::of(frame, work, &stepping)));
    }
    members.insert(host, Member::new(frame, works[host], host_loop));

    let host_interval = host_interval.max(members[host].load.cycles(target));
    let turns = trips / host_rate(&members, host, host_interval, target);
    let host_interval = host_interval * (trips / turns) as f64;
    let lags = lag::deal_out(frame, &mut members, host, turns, host_interval);
    let present = || members.iter().filter(|member| member.share.iterations() > 0);
    let load = present().fold(SlotLoad::default(), |load, member| load + member.load * member.share.rate);
    let interval = load.cycles(target);

    let guests = members.iter().enumerate().filter(|&(number, _)| number != host).map(|(_, guest)| guest);
    let hidden: f64 = guests.map(|guest| guest.share.iterations() as f64 * guest.load.cycles(target)).sum();
    let most_interval = host_interval + (hidden - LEAST_GAIN) / turns as f64;
    if host_interval.max(interval / SLOT_USE) > most_interval {
        return None;
    }

    let (mut body, handoffs) = splice::spliced(&members, host, &lags);
    body.jam = Some(Box::new(Jam { host: works[host].pass, most_interval: most_interval as i32, handoffs }));
    let purpose = present().map(|member| &member.code.purpose).join(" | ");
    let fills = present().flat_map(|member| member.code.fills.iter().copied()).collect();
    Some((members, Piece::Loop { body, trips: turns, purpose, fills }))
}

/// How many of the host's iterations a turn takes. Every turn has room for an iteration of each guest, so there should
/// be no more turns than a guest with long iterations has of those.
fn host_rate(members: &[Member], host: usize, host_interval: f64, target: &Target) -> usize {
    let trips = members[host].code.trips();
    let is_coarse = |member: &&Member| 4.0 * member.load.cycles(target) > host_interval;
    let wanted = members.iter().filter(is_coarse).map(|member| trips / member.code.trips()).max().unwrap_or(1);
    let most = wanted.min((LONGEST_UNROLLED_TURN / host_interval) as usize);
    (1..=most).rfind(|&rate| trips.is_multiple_of(rate)).unwrap_or(1)
}

/// Each guest keeps its place for the iterations that it runs alone. The jammed loop comes after all the waits, and
/// before all the starts.
fn in_their_places<'a>(
    candidate: &Candidate,
    statements: &'a [Statement],
    members: Vec<Member>,
    jammed: Piece,
) -> Vec<Item<'a>> {
    let (mut before, mut after) = (Vec::new(), Vec::new());
    let (mut members, mut is_past_host) = (members.into_iter(), false);
    for (role, statement) in candidate.roles.iter().zip(statements) {
        match role {
            Role::Waits => before.push(Item::Statement(statement)),
            Role::Starts => after.push(Item::Statement(statement)),
            Role::Loop(work) => {
                let Member { code, share, .. } = members.next().expect("each loop is a member");
                is_past_host |= work.mxu.is_some();
                let alone = on_its_own(code, share, is_past_host).map(|piece| Item::Loop(candidate.guard, piece));
                if is_past_host { &mut after } else { &mut before }.extend(alone);
            }
        }
    }
    before.push(Item::Loop(candidate.guard, jammed));
    before.extend(after);
    before
}

/// The iterations that are not in the jam: the last of a guest that follows its host, and the first of any other.
fn on_its_own(code: Loop, share: Share, follows: bool) -> Option<Piece> {
    let trips = code.trips() - share.iterations();
    let body = if follows { splice::starting_at(code.body, share.iterations()) } else { code.body };
    (trips > 0).then_some(Piece::Loop { body, trips, purpose: code.purpose, fills: code.fills })
}
