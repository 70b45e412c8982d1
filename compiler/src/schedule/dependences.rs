//! The dependence graph of a block: what must come before what, through values, memory cells, the units' inputs and
//! their FIFOs.
//!
//! An edge has a latency, and a distance in iterations. Those of distance 0 run forwards in the block. Those of distance
//! 1 are loop-carried, and only the modulo scheduler heeds them. Loads and stores that name no cell are taken to be
//! independent: the lowering gives a cell to every place that one block both reads and writes.

use std::collections::VecDeque;

use cranelift_entity::EntityRef;
use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use tpuc_isa::{Class, Opcode, TRANSPOSE_VREGS, Target, Unit, descriptor};

use crate::abi::smem;
use crate::hashing::FxIndexMap;
use crate::vector::ir::{Cell, Op};

/// `to`, `distance` iterations later, issues at least `latency` cycles after `from`.
#[derive(Clone, Copy, Debug)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub latency: i32,
    pub distance: i32,
}

/// One result's stay in a FIFO.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub fifo: (Unit, u8),
    /// The push that takes the entry.
    pub push: usize,
    /// The push from which `latency` counts.
    pub trigger: usize,
    pub latency: i32,
    pub pop: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Every unit sees its pushes in program order.
    Program,
    /// One-vreg EUP and XLU operations are left unordered: the scheduler pops each exactly when it is ready, which
    /// keeps any order right.
    FixedLatency,
}

pub struct Dependences {
    /// A node for each operation. An edge's weight is its latency and its distance.
    graph: DiGraph<(), (i32, i32)>,
    /// In order of pop.
    pub entries: Vec<Entry>,
}

/// Something that takes operations one after another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Resource {
    Input(Unit, u8),
    Weights(u8),
    /// Weight pushes and switches take turns.
    StagingTile(u8),
    Output(Unit, u8),
    Misc,
}

/// Whether a push may go in any order with the others of its unit. A permutation must keep its place among the patterns.
pub fn has_fixed_latency(opcode: Opcode) -> bool {
    matches!(opcode.class(), Class::Eup | Class::Xlu) && opcode != Opcode::XluPermute
}

impl Dependences {
    pub fn of(ops: &[Op], order: Order, target: &Target) -> Dependences {
        let mut graph = DiGraph::with_capacity(ops.len(), 3 * ops.len());
        for _ in ops {
            graph.add_node(());
        }
        let mut dependences = Dependences { graph, entries: fifo_entries(ops, target) };
        for (index, op) in ops.iter().enumerate() {
            for input in op.inputs().map(EntityRef::index) {
                dependences.add(input, index, ops[input].opcode.latency(target) as i32, 0);
            }
        }
        let mut unordered: Vec<bool> =
            ops.iter().map(|op| order == Order::FixedLatency && has_fixed_latency(op.opcode)).collect();
        for Entry { trigger, latency, pop, .. } in dependences.entries.clone() {
            dependences.add(trigger, pop, latency, 0);
            unordered[pop] = unordered[trigger];
        }
        dependences.order_ports(ops, &unordered, target);
        dependences.order_cells(ops);
        dependences
    }

    pub fn add(&mut self, from: usize, to: usize, latency: i32, distance: i32) {
        self.graph.add_edge(NodeIndex::new(from), NodeIndex::new(to), (latency, distance));
    }

    /// Makes each push wait for the pop that frees its entry.
    pub fn bound_fifos(&mut self, target: &Target) {
        let mut pops: FxIndexMap<_, Vec<usize>> = FxIndexMap::default();
        for entry in self.entries.clone() {
            let pops = pops.entry(entry.fifo).or_default();
            if let Some(at) = pops.len().checked_sub(target.fifo_depth(entry.fifo.0) as usize) {
                self.add(pops[at], entry.push, 1, 0);
            }
            pops.push(entry.pop);
        }
    }

    pub fn arriving_at(&self, to: usize) -> impl Iterator<Item = Edge> + '_ {
        self.graph.edges_directed(NodeIndex::new(to), Direction::Incoming).map(edge)
    }

    pub fn edges(&self) -> impl Iterator<Item = Edge> + '_ {
        self.graph.edge_references().map(edge)
    }

    /// Keeps the users of each [`Resource`] in program order, and an iteration's last ahead of the next one's first.
    fn order_ports(&mut self, ops: &[Op], unordered: &[bool], target: &Target) {
        // The first user of each resource, its latest, and how long the latest holds it.
        let mut users: FxIndexMap<Resource, (usize, usize, i32)> = FxIndexMap::default();
        for (index, op) in ops.iter().enumerate().filter(|&(index, _)| !unordered[index]) {
            let interval = op.opcode.interval(target).unwrap_or(1) as i32;
            let resources: &[(Resource, i32)] = match op.opcode.class() {
                Class::MxuWeights(_) | Class::MxuWeightsTransposed(_) => {
                    &[(Resource::Weights(op.unit), interval), (Resource::StagingTile(op.unit), 1)]
                }
                Class::MxuSwitchRows(_) => {
                    &[(Resource::Input(Unit::Mxu, op.unit), interval), (Resource::StagingTile(op.unit), 1)]
                }
                Class::Pop(unit) => &[(Resource::Output(unit, op.unit), 1)],
                Class::MxuRows(_) => &[(Resource::Input(Unit::Mxu, op.unit), interval)],
                Class::Xlu | Class::XluTranspose | Class::XluPattern => {
                    &[(Resource::Input(Unit::Xlu, op.unit), interval)]
                }
                Class::Eup => &[(Resource::Input(Unit::Eup, op.unit), interval)],
                Class::Wait(_) | Class::Misc => &[(Resource::Misc, 1)],
                Class::ScalarAlu
                | Class::ScalarMultiply
                | Class::ScalarDivide
                | Class::ScalarLoad
                | Class::ScalarStore
                | Class::Control
                | Class::VectorAlu
                | Class::VectorToScalar
                | Class::Load
                | Class::Store => &[],
            };
            for &(resource, hold) in resources {
                let (_, latest, held) = users.entry(resource).or_insert((index, index, hold));
                if *latest != index {
                    self.add(*latest, index, *held, 0);
                }
                (*latest, *held) = (index, hold);
            }
        }
        for &(first, last, held) in users.values() {
            self.add(last, first, held, 1);
        }
    }

    /// Adds the true, anti and output dependences through each [`Cell`]. A DMA's start reads all of the descriptor.
    fn order_cells(&mut self, ops: &[Op]) {
        #[derive(Default)]
        struct History {
            first: Option<usize>,
            first_writer: Option<usize>,
            writer: Option<usize>,
            readers: Vec<usize>,
        }
        let mut histories: FxIndexMap<Cell, History> = FxIndexMap::default();
        for (index, op) in ops.iter().enumerate() {
            let is_a_dma = op.opcode.reads_a_descriptor();
            let descriptor_words = if is_a_dma { descriptor::WORDS as u32 } else { 0 };
            for cell in op.cell.into_iter().chain((0..descriptor_words).map(|at| Cell::Smem(smem::DESCRIPTOR + at))) {
                let history = histories.entry(cell).or_default();
                history.first.get_or_insert(index);
                if let Some(writer) = history.writer {
                    self.add(writer, index, 1, 0);
                }
                if matches!(op.opcode.class(), Class::Store | Class::ScalarStore) {
                    history.readers.drain(..).for_each(|reader| self.add(reader, index, 0, 0));
                    history.first_writer.get_or_insert(index);
                    history.writer = Some(index);
                } else {
                    history.readers.push(index);
                }
            }
        }
        for history in histories.values() {
            if let (Some(first), Some(writer)) = (history.first, history.writer) {
                self.add(writer, first, 1, 1);
            }
            // The next iteration must not overwrite what this one has yet to read.
            for (&reader, writer) in history.readers.iter().zip(history.first_writer.into_iter().cycle()) {
                self.add(reader, writer, 0, 1);
            }
        }
    }
}

fn edge(edge: petgraph::graph::EdgeReference<'_, (i32, i32)>) -> Edge {
    let &(latency, distance) = edge.weight();
    Edge { from: edge.source().index(), to: edge.target().index(), latency, distance }
}

/// Matches each pop with its push. A block pops all that it pushes.
fn fifo_entries(ops: &[Op], target: &Target) -> Vec<Entry> {
    #[derive(Default)]
    struct Fifo {
        /// The pushes of a row group or a transposed tile that is not complete yet.
        group: Vec<usize>,
        /// For each result that has not been popped: its push, its trigger and its latency, as in an [`Entry`].
        results: VecDeque<(usize, usize, u32)>,
    }
    let mut fifos: FxIndexMap<(Unit, u8), Fifo> = FxIndexMap::default();
    let mut entries = Vec::new();
    for (index, op) in ops.iter().enumerate() {
        let Some(unit) = op.opcode.unit() else { continue };
        let Fifo { group, results } = fifos.entry((unit, op.unit)).or_default();
        match op.opcode.class() {
            Class::Eup | Class::Xlu => results.push_back((index, index, op.opcode.latency(target))),
            Class::XluTranspose => {
                group.push(index);
                if group.len() == TRANSPOSE_VREGS as usize {
                    results.extend(group.drain(..).map(|push| (push, index, target.xlu_latency)));
                }
            }
            Class::MxuRows(input) | Class::MxuSwitchRows(input) => {
                group.push(index);
                if group.len() == target.mxu_pushes_per_group(input) as usize {
                    group.clear();
                    let count = target.mxu_results_per_group(input);
                    results.extend((0..count).map(|result| (index, index, target.mxu_result_delay(result))));
                }
            }
            Class::Pop(_) => {
                let (push, trigger, latency) = results.pop_front().expect("a pop follows its push");
                entries.push(Entry { fifo: (unit, op.unit), push, trigger, latency: latency as i32, pop: index });
            }
            Class::MxuWeights(_) | Class::MxuWeightsTransposed(_) | Class::XluPattern | Class::Wait(_) => {}
            Class::ScalarAlu
            | Class::ScalarMultiply
            | Class::ScalarDivide
            | Class::ScalarLoad
            | Class::ScalarStore
            | Class::Control
            | Class::VectorAlu
            | Class::VectorToScalar
            | Class::Load
            | Class::Store
            | Class::Misc => {}
        }
    }
    entries
}
