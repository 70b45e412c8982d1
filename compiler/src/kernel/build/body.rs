//! Writes one kernel in its plain form: a loop over the grid, in which each step
//!
//! 1. loads each window just ahead of the first loop that reads it,
//! 2. runs the loops, and
//! 3. stores each window just after the last loop that touches it.
//!
//! Whatever does not depend on the grid's inner axes happens only once in its *period*. Windows that move at the same
//! point share a semaphore. A window that is worked on in place is only a view of its operand. One that is kept has a
//! slot for each turn, and moves only in the first sweep of the grid.

use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap};
use indexmap::IndexMap;
use itertools::Itertools;
use tpuc_isa::{LANES, Target};

use super::gather::Gather;
use super::transfer::Transfer;
use crate::abi::smem;
use crate::cost::Location;
use crate::graph::formula::Formula;
use crate::graph::map::Axes;
use crate::kernel::{Edge, Expr, Grid, Kernel, RefId, Reference, Space, Statement, Variable, View, every};
use crate::memory::{Access, Frame};
use crate::plan::{BlockId, Direction, Job, KernelLoop, OperandId, Plan, Role, Source, Tiling, Window, Work};
use crate::tile::Orientation;
use crate::{cost, fuse};

/// What a caller must pass for a parameter.
#[derive(Clone, Copy)]
pub enum Purpose {
    Operand(OperandId),
    /// The frame's scratch rows, from this one on.
    Scratch {
        row: usize,
    },
    Staging {
        window: usize,
    },
    /// Where a gather's starts go in SMEM.
    Starts {
        address: usize,
    },
    Semaphore,
}

pub type Signature = PrimaryMap<RefId, Purpose>;

/// What the windows that move together, on one semaphore, have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Group {
    direction: Direction,
    /// The first loop that touches them.
    first_loop: usize,
    /// The loop that they are loaded just ahead of, or stored just after.
    at_loop: usize,
    period: usize,
    /// They move only in so many of the grid's first steps.
    moving_steps: usize,
}

struct Writer<'a> {
    plan: &'a Plan,
    tiling: &'a Tiling,
    kernel: Kernel,
    signature: Signature,
    /// The reference that holds each block that DMAs move.
    buffers: IndexMap<BlockId, RefId>,
    groups: IndexMap<Group, Vec<&'a Window>>,
    /// The loops that copy outputs into place.
    copies: Vec<Statement>,
}

pub fn write(fused: &fuse::Kernel, frame: &Frame, operands: &[Reference], target: &Target) -> (Kernel, Signature) {
    let fuse::Kernel { plan, tiling, .. } = fused;
    let location = |operand: &Reference| match operand.space {
        Space::Vmem => Location::Vmem,
        Space::Cmem => Location::Cmem,
        Space::Hbm | Space::Smem | Space::Flags => Location::HbmOverlapped,
    };
    let estimate = &cost::estimate(plan, tiling, &operands.iter().map(location).collect(), target);
    let (sizes, blocks, passes) = (plan.sizes.clone(), plan.blocks.clone(), plan.passes.clone());
    let kernel = Kernel {
        grid: Grid { extents: tiling.extents.clone(), axes: tiling.grid.clone(), sum_steps: tiling.sum_steps },
        plan: Arc::new(Plan { sizes, blocks, passes, ..Plan::default() }),
        private: tiling.private.clone(),
        cycles: estimate.cycles as u64,
        idle_cycles: cost::idle_cycles(plan, tiling, estimate, target) as u64,
        ..Kernel::default()
    };
    let (signature, buffers, groups, copies) = Default::default();
    let mut writer = Writer { plan, tiling, kernel, signature, buffers, groups, copies };
    for (operand, &reference) in operands.iter().enumerate() {
        writer.parameter(reference, Purpose::Operand(OperandId::new(operand)));
    }
    writer.place_scratch_blocks(fused, frame);
    writer.place_windows(frame);
    writer.place_parts();
    let body = writer.step(target);
    writer.kernel.statements.push(Statement::For { variable: Variable::Step, trips: tiling.steps(), body });
    for &(block, operand) in &plan.scalar_results {
        writer.kernel.statements.push(Statement::Extract { block, result: operand_parameter(operand) });
    }
    (writer.kernel, writer.signature)
}

pub fn operand_parameter(operand: OperandId) -> RefId {
    RefId::new(operand.index())
}

impl<'a> Writer<'a> {
    fn parameter(&mut self, reference: Reference, purpose: Purpose) -> RefId {
        self.signature.push(purpose);
        self.kernel.parameters.push(reference)
    }

    fn period(&self, block: BlockId) -> usize {
        self.tiling.period(|axis| self.plan.blocks[block].uses(axis))
    }

    fn slots(&self, period: usize) -> usize {
        if period < self.tiling.steps() { 2 } else { 1 }
    }

    /// Where a window is kept, which of its slots a step uses. Any other has only the first, until it is double-buffered.
    fn kept_slot(&self, window: &Window) -> Expr {
        if !self.tiling.kept.contains(&window.block) {
            return 0.into();
        }
        Expr::STEP / self.period(window.block) % self.tiling.slots(self.plan, window)
    }

    fn own_view(&self, block: BlockId, room: &[usize], reference: RefId, row: usize) -> View {
        let (strides, rows) = self.plan.blocks[block].strides(room);
        View { reference, row: row.into(), strides, rows, clipped: Axes::new() }
    }

    /// They share one parameter, but for the blocks that gathers fill.
    fn place_scratch_blocks(&mut self, fused: &fuse::Kernel, frame: &Frame) {
        let mut row = 0;
        let scratch = self.parameter(Reference::single(Space::Vmem, frame.scratch.words), Purpose::Scratch { row });
        for (block, room) in frame.scratch_blocks(fused) {
            let mut view = self.own_view(block, &room, scratch, row);
            if self.plan.windows.iter().any(|window| window.block == block && !window.scattered.is_empty()) {
                let own = self.parameter(Reference::single(Space::Vmem, view.rows * LANES), Purpose::Scratch { row });
                view = self.own_view(block, &room, own, 0);
                self.buffers.insert(block, own);
            }
            row += view.rows;
            self.kernel.views[block] = Some(view);
        }
    }

    /// The blocks that lie within others.
    fn place_parts(&mut self) {
        for (id, part) in &self.plan.blocks {
            let Some(mut view) = part.within.and_then(|whole| self.kernel.views[whole].clone()) else { continue };
            let offsets = part.dims.iter().zip(&view.strides).map(|(dim, rows)| dim.index.offset as usize * rows);
            let skipped: usize = offsets.sum();
            (view.row, view.rows) = (view.row + skipped, view.rows - skipped);
            self.kernel.views[id] = Some(view);
        }
    }

    fn place_windows(&mut self, frame: &Frame) {
        let mut starts_address = smem::STARTS as usize;
        for (position, (window, access)) in self.plan.windows.iter().zip(&frame.accesses).enumerate() {
            let block = window.block;
            let room = access.room(window, self.plan, self.tiling);
            match access {
                Access::InPlace { clipped } => {
                    self.kernel.views[block] = Some(self.view_in_place(window, &room, clipped))
                }
                Access::Copied { clipped } => self.copy_into_place(block, self.view_in_place(window, &room, clipped)),
                Access::Dma if !window.scattered.is_empty() => {}
                Access::Dma => {
                    let (words, slots) =
                        (self.plan.blocks[block].strides(&room).1 * LANES, self.tiling.slots(self.plan, window));
                    let buffer = if self.plan.blocks[block].role == Role::Starts {
                        let address = starts_address;
                        starts_address += words * slots;
                        self.parameter(Reference { space: Space::Smem, words, slots }, Purpose::Starts { address })
                    } else {
                        self.parameter(
                            Reference { space: Space::Vmem, words, slots },
                            Purpose::Staging { window: position },
                        )
                    };
                    let is_read_by_a_pass = || self.plan.passes.iter().any(|pass| pass.reads().contains(&block));
                    if self.plan.blocks[block].role != Role::Starts || is_read_by_a_pass() {
                        let view = self.own_view(block, &room, buffer, 0);
                        self.kernel.views[block] = Some(View { row: self.kept_slot(window) * view.rows, ..view });
                    }
                    self.buffers.insert(block, buffer);
                    let group = self.group_of(window);
                    self.groups.entry(group).or_default().push(window);
                }
            }
        }
    }

    fn group_of(&self, &Window { block, direction, .. }: &Window) -> Group {
        let (first_loop, last_loop) = self.tiling.spans[block];
        let at_loop = match direction {
            Direction::In => first_loop,
            Direction::Out => last_loop,
        };
        let (period, moving_steps) = (self.period(block), self.tiling.moving_steps(self.plan, block));
        Group { direction, first_loop, at_loop, period, moving_steps }
    }

    fn transfer(&self, window: &'a Window) -> Transfer<'_> {
        Transfer::new(window, self.plan, self.tiling, &self.kernel.grid)
    }

    fn view_in_place(&self, window: &'a Window, room: &[usize], clipped: &Axes) -> View {
        let strides: smallvec::SmallVec<_> = window.strides.iter().map(|&words| words as usize / LANES).collect();
        let dims = self.plan.blocks[window.block].dims.iter().zip(&strides);
        let rows = 1 + dims.map(|(dim, rows)| (dim.count(room) - 1) * rows).sum::<usize>();
        let row = self.transfer(window).operand_offset(LANES);
        View { reference: operand_parameter(window.operand), row, strides, rows, clipped: clipped.clone() }
    }

    /// Adds a block that lies in the operand, and a loop that fills it from the output's scratch block.
    fn copy_into_place(&mut self, from: BlockId, view: View) {
        let block = &self.plan.blocks[from];
        let plan = Arc::make_mut(&mut self.kernel.plan);
        let to = plan.blocks.push(block.clone());
        self.kernel.views[to] = Some(view);
        let work =
            Work::Map { formula: Formula::copy([block.ty]), inputs: vec![Source::Block(from)], outputs: vec![to] };
        plan.passes.push(Orientation::of(block).pass(&block.axes().collect_vec(), Job::Vector(vec![work])));
        let copy = KernelLoop { pass: plan.passes.len() - 1, period: 1, ..KernelLoop::default() };
        self.copies.extend(every(self.period(from), Edge::Last, vec![Statement::Compute(copy)]));
    }

    fn step(&mut self, target: &Target) -> Vec<Statement> {
        let flags = Reference { space: Space::Flags, words: 1, slots: Gather::BATCHES_IN_FLIGHT };
        let mut step = Vec::new();
        let mut scattered_semaphore = None;
        for (index, work) in self.tiling.loops.iter().enumerate() {
            step.extend(self.transfers(Direction::In, index));
            if index == 0 && self.plan.gathers() {
                scattered_semaphore = Some(self.parameter(flags, Purpose::Semaphore));
            }
            step.extend(
                scattered_semaphore.into_iter().flat_map(|it| self.scattered(Direction::In, index, it, target)),
            );
            let compute = Statement::Compute(KernelLoop { period: 1, is_late: false, ..work.clone() });
            step.extend(every(work.period, if work.is_late { Edge::Last } else { Edge::First }, vec![compute]));
            step.extend(self.transfers(Direction::Out, index));
            step.extend(
                scattered_semaphore.into_iter().flat_map(|it| self.scattered(Direction::Out, index, it, target)),
            );
        }
        step.append(&mut self.copies);
        step
    }

    /// The loads just ahead of a loop, or the stores just after it.
    fn transfers(&mut self, direction: Direction, at_loop: usize) -> Vec<Statement> {
        let (edge, event) = match direction {
            Direction::In => (Edge::First, "arrive"),
            Direction::Out => (Edge::Last, "be written out"),
        };
        let mut statements = Vec::new();
        for (Group { period, moving_steps, .. }, windows) in self.groups_at(direction, at_loop) {
            let flags = Reference { space: Space::Flags, words: 1, slots: self.slots(period) };
            let semaphore = self.parameter(flags, Purpose::Semaphore).at(0);
            let mut transfer = Vec::new();
            for &window in &windows {
                let (moved, buffer) = (self.transfer(window), self.buffers[&window.block]);
                let slot = buffer.at(self.kept_slot(window) * self.kernel.parameters[buffer].words);
                transfer.extend(moved.starts(moved.operand_offset(1), slot, &semaphore));
            }
            let what = format!("{} to {event}", windows.iter().map(|window| window.block).format(", "));
            transfer.push(Statement::Wait { semaphore, count: Expr::from(transfer.len()), what });
            if moving_steps < self.tiling.steps() {
                transfer = vec![Statement::If { condition: Expr::STEP.less_than(moving_steps), body: transfer }];
            }
            statements.extend(every(period, edge, transfer));
        }
        statements
    }

    fn groups_at(&self, direction: Direction, at_loop: usize) -> Vec<(Group, Vec<&'a Window>)> {
        let groups = self.groups.iter().filter(|(group, _)| group.direction == direction && group.at_loop == at_loop);
        groups.map(|(group, windows)| (*group, windows.clone())).collect()
    }

    /// The gathers, which come ahead of the first loop, or the scatters that a loop is the last to touch. They go one after
    /// another, so that they can share their flags.
    fn scattered(&self, direction: Direction, at_loop: usize, semaphore: RefId, target: &Target) -> Vec<Statement> {
        let mut statements = Vec::new();
        for window in self.plan.windows.iter().filter(|it| !it.scattered.is_empty() && it.direction == direction) {
            let (own_loop, edge) = match direction {
                Direction::In => (0, Edge::First),
                Direction::Out => (self.tiling.spans[window.block].1, Edge::Last),
            };
            if own_loop == at_loop {
                let gather = Gather { transfer: self.transfer(window), buffers: &self.buffers, semaphore };
                statements.extend(every(self.period(window.block), edge, gather.statements(target)));
            }
        }
        statements
    }
}
