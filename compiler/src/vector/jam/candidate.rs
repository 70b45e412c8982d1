//! Finds the statements around a contraction's loop that could be jammed with it.
//!
//! Invariants of a candidate:
//! - Its loops run in the same steps of the grid.
//! - They depend on each other only by reading what an earlier one has written.
//! - Its waits can go ahead of its starts, and its loops ahead of its starts too.
//! - If a guest needs the XLUs to keep its pushes together, then all that use them do.

use itertools::{Itertools, iproduct};

use crate::cost::OpCounts;
use crate::graph::map::Axis;
use crate::kernel::{Edge, RefId, Statement, View, flattened};
use crate::plan::{BlockId, Job, KernelLoop, Pass, Transposition, Work};
use crate::vector::frame::Frame;

/// On either side of the host. Each makes the next one start later.
const MOST_GUESTS: usize = 5;
/// Together the guests must take so many cycles, or the attempt is not worth its time.
const LEAST_GUEST_CYCLES: f64 = 500.0;

/// In which step of each period the loops run.
pub type Guard = (usize, Edge);

#[derive(Clone, Copy)]
pub enum Role<'a> {
    Loop(&'a KernelLoop),
    Waits,
    Starts,
}

/// A run of statements that has one host, and may be jammed.
pub struct Candidate<'a> {
    pub guard: Guard,
    /// The position of its first statement, and what that and each of the next is.
    pub first: usize,
    pub roles: Vec<Role<'a>>,
}

fn guarded_loop(statement: &Statement) -> Option<(Guard, &KernelLoop)> {
    if let Statement::Compute(work) = statement {
        return Some(((1, Edge::First), work));
    }
    let Statement::Every { period, edge, body } = statement else { return None };
    if let [Statement::Compute(work)] = &body[..] { Some(((*period, *edge), work)) } else { None }
}

/// What a statement comes to without the conditions around it.
fn unguarded(statement: &Statement) -> Vec<&Statement> {
    let mut all = flattened(std::slice::from_ref(statement));
    all.retain(|inner| !matches!(inner, Statement::Every { .. } | Statement::If { .. }));
    all
}

fn role(statement: &Statement, guard: Guard) -> Option<Role<'_>> {
    if let Some((own, work)) = guarded_loop(statement) {
        return (own == guard).then_some(Role::Loop(work));
    }
    let inner = unguarded(statement);
    if inner.iter().all(|it| matches!(it, Statement::Wait { .. })) {
        return Some(Role::Waits);
    }
    inner.iter().all(|it| matches!(it, Statement::Start(_))).then_some(Role::Starts)
}

impl<'a> Candidate<'a> {
    /// The largest that takes no statement before `earliest`, if the one at `host` is a host and it has guests.
    pub fn around(frame: &Frame, statements: &'a [Statement], host: usize, earliest: usize) -> Option<Candidate<'a>> {
        let (guard, work) = guarded_loop(&statements[host]).filter(|(_, work)| frame.hosts.contains(&work.pass))?;
        let is_guest = |statement: &Statement| {
            role(statement, guard).is_some_and(|role| !matches!(role, Role::Loop(it) if !can_be_a_guest(frame, it)))
        };
        let of = |first: usize, last: usize| {
            let roles = statements[first..=last].iter().filter_map(|statement| role(statement, guard)).collect();
            Candidate { guard, first, roles }
        };
        let is_a_loop = |&at: &usize| guarded_loop(&statements[at]).is_some();
        let is_sound = |first: usize, last: usize| of(first, last).is_sound(frame, &statements[first..=last]);

        let earlier = (earliest..host).rev().take_while(|&at| is_guest(&statements[at])).filter(is_a_loop);
        let first = earlier.take(MOST_GUESTS).take_while(|&at| is_sound(at, host)).last().unwrap_or(host);
        let end = (host + 1..statements.len()).find(|&at| !is_guest(&statements[at])).unwrap_or(statements.len());
        let next_loop = statements.get(end).and_then(guarded_loop);
        let is_shared = next_loop.is_some_and(|(its, work)| its == guard && frame.hosts.contains(&work.pass));
        let cycles_of = |statements: &[Statement]| -> f64 {
            let guests = statements.iter().filter_map(guarded_loop).filter(|(_, guest)| guest.pass != work.pass);
            guests.map(|(_, guest)| rough_cycles(frame, &frame.plan.passes[guest.pass])).sum()
        };
        // Of what lies between two hosts, the first takes up to half.
        let is_own =
            |&at: &usize| !is_shared || cycles_of(&statements[host..=at]) <= cycles_of(&statements[at + 1..end]);
        let later = (host + 1..end).filter(is_a_loop).take(MOST_GUESTS).take_while(is_own);
        let last = later.take_while(|&at| is_sound(first, at)).last().unwrap_or(host);
        (cycles_of(&statements[first..=last]) >= LEAST_GUEST_CYCLES).then(|| of(first, last))
    }

    pub fn loops(&self) -> impl Iterator<Item = &'a KernelLoop> + Clone {
        self.roles.iter().filter_map(|role| if let Role::Loop(work) = *role { Some(work) } else { None })
    }

    /// An order of the axes of the host's result, with those first along which most of the guests' work can follow it.
    pub fn common_order(&self, frame: &Frame) -> Vec<Axis> {
        let pass = |work: &KernelLoop| &frame.plan.passes[work.pass];
        let (hosts, guests): (Vec<&Pass>, Vec<&Pass>) =
            self.loops().map(pass).partition(|pass| matches!(pass.job, Job::Contract(_)));
        let is_kept = |pass: &Pass, axis: Axis| {
            pass.axes.contains(&axis) && !pass.reductions().iter().any(|(reduced, _)| reduced.contains(&axis))
        };
        let following = |axis: Axis| {
            let followers = guests.iter().filter(|guest| is_kept(guest, axis));
            followers.map(|guest| rough_cycles(frame, guest)).sum::<f64>()
        };
        let kept = hosts[0].axes.iter().copied().filter(|&axis| is_kept(hosts[0], axis));
        kept.sorted_by(|&a, &b| following(b).total_cmp(&following(a))).collect()
    }

    fn is_sound(&self, frame: &Frame, statements: &[Statement]) -> bool {
        let overwrites = |(earlier, later): (&KernelLoop, &KernelLoop)| {
            let touched = reads(frame, earlier).into_iter().chain(writes(frame, earlier));
            iproduct!(touched, writes(frame, later)).any(|(a, b)| may_overlap(frame, a, b))
        };
        let xlu_uses = self.loops().flat_map(|work| work.passes()).filter_map(|pass| xlu_use(frame, pass));
        !self.loops().tuple_combinations().any(overwrites)
            && xlu_uses.dedup().count() <= 1
            && starts_can_sink(frame, statements)
    }
}

fn can_be_a_guest(frame: &Frame, work: &KernelLoop) -> bool {
    work.mxu.is_none() && !matches!(frame.plan.passes[work.pass].works(), [Work::Scatter(_)])
}

/// Padding is not counted.
fn rough_cycles(frame: &Frame, pass: &Pass) -> f64 {
    let elements: f64 = pass.axes.iter().map(|&axis| frame.grid.extents[axis] as f64).product();
    let in_a_vreg = if pass.lane.is_some() { tpuc_isa::LANES * tpuc_isa::SUBLANES } else { tpuc_isa::SUBLANES };
    elements / in_a_vreg as f64 * OpCounts::of(frame.plan, pass).cycles(frame.target)
}

pub fn reads(frame: &Frame, work: &KernelLoop) -> Vec<BlockId> {
    frame.plan.passes[work.passes()].iter().flat_map(Pass::reads).collect()
}

pub fn writes(frame: &Frame, work: &KernelLoop) -> Vec<BlockId> {
    frame.plan.passes[work.passes()].iter().flat_map(Pass::writes).collect()
}

pub fn may_overlap(frame: &Frame, a: BlockId, b: BlockId) -> bool {
    let (Some(a), Some(b)) = (&frame.kernel.views[a], &frame.kernel.views[b]) else { return false };
    let ends_before = |a: &View, b: &View| {
        a.row.constant().zip(b.row.constant()).is_some_and(|(own, its)| own + a.rows as i64 <= its)
    };
    a.reference == b.reference && !ends_before(a, b) && !ends_before(b, a)
}

#[derive(PartialEq)]
enum XluUse {
    /// Each push stands alone, and is popped a fixed time later.
    InAnyOrder,
    /// Several pushes belong together.
    InTurn,
}

fn xlu_use(frame: &Frame, index: usize) -> Option<XluUse> {
    let pass = &frame.plan.passes[index];
    let Job::Transpose { to, .. } = pass.job else {
        let reduces_lanes = pass.works().iter().any(|work| matches!(work, Work::Finish { across_lanes: true, .. }));
        return reduces_lanes.then_some(XluUse::InAnyOrder);
    };
    match Transposition::of(frame.plan, pass, to, &frame.grid.extents) {
        Transposition::Tiles | Transposition::PairedTiles { .. } | Transposition::Permutations => Some(XluUse::InTurn),
        Transposition::Broadcasts { .. } | Transposition::Rotations { .. } => Some(XluUse::InAnyOrder),
        Transposition::Diagonal => None,
    }
}

/// Whether nothing that follows a start waits for it, or changes what it reads.
fn starts_can_sink(frame: &Frame, statements: &[Statement]) -> bool {
    let (mut semaphores, mut sources): (Vec<RefId>, Vec<RefId>) = Default::default();
    for statement in statements.iter().flat_map(unguarded) {
        if let Statement::Start(dma) = statement {
            semaphores.push(dma.semaphore.reference);
            sources.push(dma.source.reference);
        }
        let waits_for_one =
            matches!(statement, Statement::Wait { semaphore, .. } if semaphores.contains(&semaphore.reference));
        let (_, written) = frame.kernel.touched_by(statement);
        if waits_for_one || written.iter().any(|view| sources.contains(&view.reference)) {
            return false;
        }
    }
    true
}
