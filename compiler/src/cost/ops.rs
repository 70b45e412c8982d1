//! Counts the operations that vector work takes for each vreg, before any is generated.

use std::ops::{Add, AddAssign, Mul};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use tpuc_frontend::ir::UnaryOp;
use tpuc_isa::{LANES, Target};
use tpuc_tensor::ElementType;

use super::transposition_cycles;
use crate::graph::formula::{Formula, Prim, Term};
use crate::graph::map::{Axis, distinct};
use crate::graph::packing;
use crate::plan::{BlockId, Job, LaneReduction, Pass, Plan, Role, Source, Work};

/// An iteration takes several vregs, and loads only once what they have in common, such as a row of biases or a
/// partial sum. The unrolling is not known yet, so this is a typical count of them.
const VREGS_SHARING_A_LOAD: f64 = 4.0;
/// The longest chain of dependent ALU operations, in cycles. A longer formula is wide rather than deep.
const MOST_CHAIN_CYCLES: f64 = 100.0;
/// The same for the EUP, in operations: a sigmoid is an exponential and then a reciprocal, and seldom feeds two more.
const MOST_EUP_CHAIN: f64 = 4.0;
/// A reduction across the lanes that the XLU has no instruction for rotates by each power of two in turn.
const ROTATIONS: f64 = LANES.ilog2() as f64;

/// Operations of each kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct OpCounts {
    pub alu: f64,
    pub loads: f64,
    pub stores: f64,
    pub eup: f64,
    pub xlu: f64,
}

impl OpCounts {
    /// What the busiest slot or unit needs: the resource bound on a loop's initiation interval.
    pub fn cycles(&self, target: &Target) -> f64 {
        let alu = self.alu / f64::from(target.alu_slots);
        let loads = self.loads / f64::from(target.load_slots);
        let stores = self.stores / f64::from(target.store_slots);
        let pops = (self.eup + self.xlu) / f64::from(target.pop_slots);
        let eup = self.eup * f64::from(target.eup_interval);
        [alu, loads, stores, pops, eup].into_iter().fold(transposition_cycles(self.xlu, target), f64::max)
    }

    /// From the start of the work on one vreg to its end.
    pub fn latency(&self, target: &Target) -> f64 {
        let xlu = self.xlu.min(ROTATIONS) * f64::from(target.xlu_latency);
        xlu + self.alu.min(MOST_CHAIN_CYCLES) + self.eup.min(MOST_EUP_CHAIN) * f64::from(target.eup_latency)
    }

    /// From the counts for a vreg of one tile, those for a push that carries two. It takes two operations to join their
    /// words, and two to part them.
    pub fn for_paired_tiles(self) -> OpCounts {
        OpCounts { alu: 2.0 * self.alu + 4.0, xlu: self.xlu, ..self * 2.0 }
    }

    /// For each vreg of a pass.
    pub fn of(plan: &Plan, pass: &Pass) -> OpCounts {
        let short_axis = plan.short_axis(pass);
        let mut counts = memory_ops(plan, pass, short_axis) + formula_ops(plan, pass, short_axis);
        for work in pass.works() {
            counts += reduction_ops(plan, work);
        }
        match (&pass.job, pass.lane) {
            (Job::Transpose { .. }, Some(_)) => counts.xlu += 1.0,
            // From a block without lanes, a compare and a select do it.
            (Job::Transpose { .. }, None) => counts.alu += 2.0,
            (Job::Vector(_) | Job::Contract(_), _) => {}
        }
        counts
    }
}

/// Loads and stores, with their unpacking and packing. What a pass both writes and reads stays in registers.
fn memory_ops(plan: &Plan, pass: &Pass, short_axis: Option<Axis>) -> OpCounts {
    // The accesses to a block for each vreg of the pass, and how many of its vregs are taken out of packed words.
    let accesses = |id: BlockId| {
        let block = &plan.blocks[id];
        let is_broadcast = [pass.lane, pass.row].into_iter().flatten().any(|axis| !block.uses(axis));
        let mut vregs = if is_broadcast || block.role != Role::Data { 1.0 / VREGS_SHARING_A_LOAD } else { 1.0 };
        if let Some(axis) = short_axis.filter(|&axis| !block.uses(axis)) {
            vregs /= plan.sizes[axis] as f64;
        }
        let is_packed = block.packed_axis().is_some() || block.lane_packing() > 1;
        if is_packed { (vregs / packing(block.ty) as f64, vregs) } else { (vregs, 0.0) }
    };
    let is_stored = |block: BlockId| {
        let is_read_elsewhere = |other: &Pass| !std::ptr::eq(other, pass) && other.reads().contains(&block);
        let is_output = plan.windows.iter().any(|window| window.block == block) || !pass.reads().contains(&block);
        is_output || plan.passes.iter().any(is_read_elsewhere)
    };
    let (mut counts, writes) = (OpCounts::default(), pass.writes());
    for block in distinct(pass.reads()).into_iter().filter(|block| !writes.contains(block)) {
        let (loads, unpacked) = accesses(block);
        counts.loads += loads;
        counts.alu += unpacked;
    }
    for block in writes.into_iter().filter(|&block| is_stored(block)) {
        let (stores, packed) = accesses(block);
        counts.stores += stores;
        // One instruction packs two vregs.
        counts.alu += packed / 2.0;
    }
    counts
}

fn formula_ops(plan: &Plan, pass: &Pass, short_axis: Option<Axis>) -> OpCounts {
    let (formula, sources) = joint_formula(pass);
    let shares = short_axis.map(|axis| term_shares(plan, &formula, &sources, axis));
    let mut counts = OpCounts::default();
    for (index, (ty, term)) in formula.terms.iter().enumerate() {
        let Term::Apply(prim, operands) = term else { continue };
        let from = formula.terms[operands[operands.len() - 1]].0;
        let alu = if *prim == Prim::Convert && ty.is_float() && from.is_float() {
            // Widening takes nothing, and narrowing is part of packing unless more work follows.
            usize::from(*ty == ElementType::Bf16 && !formula.outputs.contains(&index))
        } else if matches!(prim, Prim::Unary(UnaryOp::Tanh | UnaryOp::Rsqrt) | Prim::Reciprocal) {
            // The EUP does it all, and takes an ALU slot to start.
            1
        } else {
            prim.cost(from)
        };
        let share = shares.as_ref().map_or(1.0, |shares| shares[index]);
        counts.alu += share * alu as f64;
        counts.eup += share * prim.eup_starts() as f64;
    }
    counts
}

/// What a work does beside its formula: a reduction's combining, a network, or a scatter's update.
fn reduction_ops(plan: &Plan, work: &Work) -> OpCounts {
    let alu = (work.cost() - work.formula().map_or(0, Formula::cost)) as f64;
    let xlu = match work {
        Work::Map { .. } | Work::Accumulate { .. } | Work::Finish { across_lanes: false, .. } => 0.0,
        Work::Network { .. } | Work::Scatter(_) => 0.0,
        Work::Finish { reducer, partials, .. } => {
            (LaneReduction::of(plan, reducer, partials).pushes() * reducer.identity.len()) as f64
        }
    };
    OpCounts { alu, xlu, ..OpCounts::default() }
}

/// The vector work of a pass as one formula. What its works have in common comes once, as it will in the code.
fn joint_formula(pass: &Pass) -> (Formula, Vec<Source>) {
    let mut terms: IndexSet<(ElementType, Term), FxBuildHasher> = IndexSet::default();
    let mut sources: IndexSet<Source, FxBuildHasher> = IndexSet::default();
    let mut outputs = Vec::new();
    for work in pass.works() {
        let Some((formula, inputs)) = work.application() else { continue };
        outputs.extend(formula.evaluate(|ty, term, operands: &[usize]| {
            let numbered = match term {
                Term::Input(input) => Term::Input(sources.insert_full(inputs[*input]).0),
                Term::Apply(prim, _) => Term::Apply(*prim, operands.into()),
                Term::Constant(_) | Term::Iota(_) => term.clone(),
            };
            terms.insert_full((ty, numbered)).0
        }));
    }
    (Formula { terms: terms.into_iter().collect(), outputs }, sources.into_iter().collect())
}

/// How often each term is worked out for a vreg, in a pass that takes a short axis whole. A term that is known at
/// compile time never is, and one that does not vary along the axis is shared by all its steps.
fn term_shares(plan: &Plan, formula: &Formula, sources: &[Source], axis: Axis) -> Vec<f64> {
    let (mut is_known, mut varies, mut shares) = (Vec::<bool>::new(), Vec::<bool>::new(), Vec::new());
    for (_, term) in &formula.terms {
        let (known, varying) = match term {
            Term::Constant(_) => (true, false),
            Term::Iota(index) => (index.as_axis() == Some(axis), index.factor(axis) != 0),
            Term::Input(input) => (false, matches!(sources[*input], Source::Block(it) if plan.blocks[it].uses(axis))),
            Term::Apply(_, operands) => {
                (operands.iter().all(|&at| is_known[at]), operands.iter().any(|&at| varies[at]))
            }
        };
        let is_free = known || matches!(term, Term::Apply(Prim::Select, operands) if is_known[operands[0]]);
        is_known.push(known);
        varies.push(varying);
        shares.push(match (is_free, varying) {
            (true, _) => 0.0,
            (false, true) => 1.0,
            (false, false) => 1.0 / plan.sizes[axis] as f64,
        });
    }
    shares
}

impl Add for OpCounts {
    type Output = OpCounts;

    fn add(self, other: OpCounts) -> OpCounts {
        OpCounts {
            alu: self.alu + other.alu,
            loads: self.loads + other.loads,
            stores: self.stores + other.stores,
            eup: self.eup + other.eup,
            xlu: self.xlu + other.xlu,
        }
    }
}

impl AddAssign for OpCounts {
    fn add_assign(&mut self, other: OpCounts) {
        *self = *self + other;
    }
}

impl Mul<f64> for OpCounts {
    type Output = OpCounts;

    fn mul(self, times: f64) -> OpCounts {
        OpCounts {
            alu: self.alu * times,
            loads: self.loads * times,
            stores: self.stores * times,
            eup: self.eup * times,
            xlu: self.xlu * times,
        }
    }
}
