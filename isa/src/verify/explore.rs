//! Follows every path through a program, and merges paths so that the search ends.
//!
//! A *region* is all that can be reached by branches inside one overlay. Calls, returns and jumps to other overlays
//! lead from one region to the next. Paths that enter a region in the same situation are merged, which widens the
//! counters of the driver's loops, so that a kernel is followed a few times however often it is called.
//!
//! Inside a region, paths advance in address order and wait for each other at each back edge. A loop is then taken
//! one trip at a time with its counters known, as the flags of a double buffer need, unless it is summarised: its trips
//! are merged until nothing changes. That happens if data decides its exit, or if it only computes and its timing has
//! started to repeat.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use super::Violation::{self, Unproved};
use super::block::{Block, Blocks, Steering};
use super::imem::Overlay;
use super::state::{Knowledge, Situation, State};
use super::{Result, Verified, fail};
use crate::{Opcode, Program};

/// The work after which the search gives up, in units of about one scalar instruction.
const WORK_LIMIT: usize = 1 << 31;
/// Unrolling only gives a second opinion on a violation, so it gets far less.
const UNROLLED_WORK_LIMIT: usize = 1 << 25;
/// The memory at which the search gives up, in units of about 16 bytes, beyond an allowance for each bundle.
const KEPT_LIMIT: usize = 1 << 23;
const KEPT_PER_BUNDLE: usize = 64;
/// The work and the memory that any state costs, besides its own size.
const STATE_COST: usize = 32;
/// The most situations in which paths may wait at one place. Branches on data can double them at each step.
const MOST_SITUATIONS: usize = 512;
/// After so many trips that all start alike, even a loop with DMAs is taken not to depend on its counter.
const TRIPS_BEFORE_WIDENING: u32 = 1 << 14;
/// A loop's summary is dropped with the loop, so it counts as kept only once it has more situations than this.
const MOST_SITUATIONS_IN_A_SMALL_SUMMARY: usize = 1024;

/// What becomes of loops whose trip counts are known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Loops {
    Summarised,
    Unrolled,
}

/// The order in which a region's paths advance: by code address, an inner back edge before an outer one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    address: u32,
    edge: Edge,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    /// About to go back to this head.
    Back(Reverse<u32>),
    Forward,
}

/// Merges the paths that reach a point in the same situation.
#[derive(Default)]
struct Merged(HashMap<Situation, Knowledge>);

impl Merged {
    /// The state from which to go on, unless an earlier one covers it.
    fn admit(&mut self, state: State) -> Option<State> {
        let known = match self.0.entry(state.situation.clone()) {
            Entry::Vacant(entry) => entry.insert(state.known).clone(),
            Entry::Occupied(mut entry) => entry.get_mut().join(&state.known).then(|| entry.get().clone())?,
        };
        Some(State { known, ..state })
    }
}

/// A loop that paths are going round.
struct OpenLoop {
    back_edge: Place,
    /// Set once its trips are being merged.
    merged: Option<Merged>,
    /// The situation at the start of the last trip.
    previous: Option<Situation>,
    /// How many trips in a row have started as the one before did.
    repeats: u32,
}

/// Paths that are waiting for their turn.
struct Queue<K>(BTreeMap<K, Vec<State>>);

impl<K: Ord> Queue<K> {
    /// Returns the work done, or all that is allowed if the place is too crowded.
    fn push(&mut self, place: K, state: State) -> usize {
        let waiting = self.0.entry(place).or_default();
        match waiting.iter_mut().find(|other| other.situation == state.situation) {
            Some(other) => _ = other.known.join(&state.known),
            None => waiting.push(state),
        }
        if waiting.len() > MOST_SITUATIONS { WORK_LIMIT } else { waiting.len() }
    }
}

pub(super) struct Explorer<'a> {
    program: &'a Program,
    loops: Loops,
    blocks: Blocks<'a>,
    /// Entries to regions, by how far the driver has come, and then by their code address.
    entries: Queue<(u32, u32)>,
    entered: HashMap<u32, Merged>,
    paths: Queue<Place>,
    /// The outermost first.
    open_loops: Vec<OpenLoop>,
    has_forked: bool,
    has_forgotten: bool,
    work: usize,
    kept: usize,
}

impl<'a> Explorer<'a> {
    pub fn new(program: &'a Program, loops: Loops) -> Self {
        Explorer {
            program,
            loops,
            blocks: Blocks::new(program),
            entries: Queue(BTreeMap::new()),
            entered: HashMap::new(),
            paths: Queue(BTreeMap::new()),
            open_loops: Vec::new(),
            has_forked: false,
            has_forgotten: false,
            work: 0,
            kept: 0,
        }
    }

    /// Whether it has forgotten a value that unrolling would have kept.
    pub fn has_forgotten(&self) -> bool {
        self.has_forgotten
    }

    pub fn explore(&mut self) -> Result<Verified> {
        let boot = State::at_boot(self.program);
        let address = code_at(&boot, 0)?.code;
        self.entries.push((0, address), boot);
        while let Some(((_, address), states)) = self.entries.0.pop_first() {
            for state in states {
                if let Some(state) = self.enter(address, state) {
                    self.push(Place { address, edge: Edge::Forward }, state);
                }
            }
            self.follow_region()?;
        }
        Ok(Verified {
            bundles: self.program.code.len(),
            reachable_bundles: self.blocks.reachable_bundles(),
            has_other_cores: self.program.pod.is_some(),
        })
    }

    fn enter(&mut self, address: u32, state: State) -> Option<State> {
        if self.loops == Loops::Unrolled && !self.has_forked {
            return Some(state);
        }
        let merged = self.entered.entry(address).or_default();
        if merged.0.contains_key(&state.situation) {
            self.has_forgotten = true;
        } else {
            self.kept += STATE_COST + state.size();
        }
        merged.admit(state)
    }

    fn follow_region(&mut self) -> Result<()> {
        while let Some((place, states)) = self.paths.0.pop_first() {
            while self.open_loops.pop_if(|open| open.back_edge < place).is_some() {}
            for state in states {
                match place.edge {
                    Edge::Forward => self.follow_block(place.address, state)?,
                    Edge::Back(Reverse(head)) => self.go_round(place, head, state),
                }
            }
        }
        self.open_loops.clear();
        Ok(())
    }

    fn go_round(&mut self, back_edge: Place, head: u32, state: State) {
        if self.open_loops.last().is_none_or(|open| open.back_edge != back_edge) {
            self.open_loops.push(OpenLoop { back_edge, merged: None, previous: None, repeats: 0 });
        }
        let open = self.open_loops.last_mut().expect("one was just pushed");
        if self.loops == Loops::Summarised && open.merged.is_none() {
            let is_alike = open.previous.as_ref() == Some(&state.situation);
            open.previous = Some(state.situation.clone());
            open.repeats = if is_alike { open.repeats + 1 } else { 0 };
            let repeats_needed = if self.blocks.is_quiet(head, back_edge.address) { 1 } else { TRIPS_BEFORE_WIDENING };
            if open.repeats >= repeats_needed {
                open.merged = Some(Merged::default());
                self.has_forgotten = true;
            }
        }
        let state = match &mut open.merged {
            Some(merged) => {
                if merged.0.len() > MOST_SITUATIONS_IN_A_SMALL_SUMMARY {
                    self.kept += STATE_COST + state.size();
                }
                merged.admit(state)
            }
            None => Some(state),
        };
        state.into_iter().for_each(|state| self.push(Place { address: head, edge: Edge::Forward }, state));
    }

    fn push(&mut self, place: Place, state: State) {
        self.leave_loops(Some(place));
        self.work += STATE_COST + state.size() / 8;
        self.work += self.paths.push(place, state);
    }

    /// Notes that a path goes to `place`, or out of the region. A loop that one path leaves and another goes round
    /// has no known trip count.
    fn leave_loops(&mut self, place: Option<Place>) {
        self.work += self.open_loops.len();
        for open in self.open_loops.iter_mut().filter(|open| place.is_none_or(|place| open.back_edge < place)) {
            open.merged.get_or_insert_default();
        }
    }

    fn follow_block(&mut self, address: u32, mut state: State) -> Result<()> {
        let overlay = code_at(&state, address)?;
        let block = self.blocks.get(overlay.code, overlay.code + (overlay.end - overlay.start))?;
        self.spend(&block)?;
        state.situation.timing = self.blocks.timing_after(&block, state.situation.timing)?;
        if block.is_cut {
            state.situation.pc = overlay.end;
            code_at(&state, block.end - 1)?;
            return fail(Unproved, block.end - 1, "the delay bundles run on into another overlay");
        }
        let Some((index, transfer)) = block.transfer else {
            self.execute(&block, &block.steering, &mut state)?;
            state.situation.pc += block.end - block.start;
            return self.go_on(&block, state, overlay.shift());
        };
        self.execute(&block, &block.steering[..index], &mut state)?;
        let condition = transfer.operands[0];
        if matches!(transfer.opcode, Opcode::Branch | Opcode::BranchNot) && state.known.values.get(condition).is_none()
        {
            self.has_forked = true;
            let mut other = state.clone();
            other.known.values.set(condition, Some(0));
            state.known.values.set(condition, Some(1));
            self.transfer(&block, index, other, overlay.shift())?;
        }
        self.transfer(&block, index, state, overlay.shift())
    }

    fn spend(&mut self, block: &Block) -> Result<()> {
        self.work += 2 * block.steering.len();
        let kept_limit = KEPT_LIMIT + KEPT_PER_BUNDLE * self.program.code.len();
        let work_limit = if self.loops == Loops::Unrolled { UNROLLED_WORK_LIMIT } else { WORK_LIMIT };
        if self.work > work_limit || self.kept + self.blocks.kept > kept_limit {
            return fail(Unproved, block.start, "the paths through here are too many or too long to follow");
        }
        Ok(())
    }

    fn execute(&self, block: &Block, bundles: &[Steering], state: &mut State) -> Result<()> {
        let end = state.situation.pc + (block.end - block.start);
        bundles.iter().try_for_each(|bundle| state.execute(bundle, end, block.end, self.program))
    }

    /// Executes the block from its transfer on, once the condition is known.
    fn transfer(&mut self, block: &Block<'a>, index: usize, mut state: State, shift: u32) -> Result<()> {
        let (address, (_, transfer)) =
            (block.steering[index].address, block.transfer.expect("the block has a transfer"));
        let Some(first) = state.known.values.get(transfer.operands[0]) else {
            return fail(Unproved, address, format!("`{transfer}` goes to an address that is not known"));
        };
        self.execute(block, &block.steering[index..], &mut state)?;
        let situation = &mut state.situation;
        let caller = match (transfer.opcode, transfer.operands.get(1).and_then(|offset| offset.as_immediate())) {
            (opcode, Some(offset)) => {
                let taken = (first != 0) == (opcode == Opcode::Branch);
                let distance =
                    if taken { (address - block.start).wrapping_add(offset) } else { block.end - block.start };
                situation.pc = situation.pc.wrapping_add(distance);
                return self.go_on(block, state, shift);
            }
            (Opcode::Call, _) => Some(address),
            _ => None,
        };
        (situation.pc, situation.caller) = (first, caller);
        self.leave_region(block, state)
    }

    /// Queues a path that has branched or fallen through, from an overlay with this shift.
    fn go_on(&mut self, block: &Block, state: State, shift: u32) -> Result<()> {
        match state.known.imem.at(state.situation.pc).filter(|overlay| overlay.shift() == shift && !block.halts) {
            None => return self.leave_region(block, state),
            Some(to) if to.code < block.end => {
                self.push(Place { address: block.end, edge: Edge::Back(Reverse(to.code)) }, state)
            }
            Some(to) => self.push(Place { address: to.code, edge: Edge::Forward }, state),
        }
        Ok(())
    }

    fn leave_region(&mut self, block: &Block, state: State) -> Result<()> {
        self.leave_loops(None);
        if !block.halts {
            let address = code_at(&state, block.end - 1)?.code;
            let progress = state.situation.caller.map_or(address, |caller| caller.min(address));
            self.work += STATE_COST + state.size();
            self.work += self.entries.push((progress, address), state);
        }
        Ok(())
    }
}

/// The code that a path is about to execute. A failure is blamed on code address `from`.
fn code_at(state: &State, from: u32) -> Result<Overlay> {
    let pc = state.situation.pc;
    if let Some(overlay) = state.known.imem.at(pc) {
        return Ok(overlay);
    }
    let problem = match state.situation.flags.fetching(pc, pc.saturating_add(1)) {
        Some(flag) => format!("a fetch in flight on f{flag} writes"),
        None => "holds no code, or not the same code on every path".to_owned(),
    };
    fail(Violation::Overlay, from, format!("execution goes on at IMEM address {pc:#06x}, which {problem}"))
}
