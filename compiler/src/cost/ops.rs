//! Counts the operations that vector work takes, before any is generated.

use std::ops::{AddAssign, Mul};

use itertools::Itertools;
use tpuc_frontend::ir::UnaryOp;
use tpuc_isa::{LANES, Slot, Target};
use tpuc_tensor::ElementType;

use crate::graph::formula::{Formula, Prim, Term};
use crate::graph::map::Axis;
use crate::graph::packing;
use crate::plan::{BlockId, Job, Pass, Plan, Role, Source, Work};
use crate::tile::reuse::joint_formula;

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
    pub fn cycles(&self, target: &Target) -> f64 {
        let xlu = self.xlu * f64::from(target.xlu_interval) / f64::from(target.xlus);
        [self.loads, self.stores, self.eup * f64::from(target.eup_interval), xlu]
            .into_iter()
            .fold(self.alu / Slot::Vector.count() as f64, f64::max)
    }

    /// From the start of the work on one vreg to its end.
    pub fn latency(&self, target: &Target) -> f64 {
        self.xlu.min(LANES.ilog2().into()) * f64::from(target.xlu_latency)
            + self.alu.min(100.0)
            + self.eup * f64::from(target.eup_latency)
    }

    /// For each vreg of a pass. An operand that lacks one of its axes is mostly shared among neighbours.
    pub fn of(plan: &Plan, pass: &Pass) -> OpCounts {
        let mut load = OpCounts::default();
        let (reads, writes) = (pass.reads(), pass.writes());
        let short_axis = plan.short_axis(pass);
        let share = |id: BlockId| {
            let block = &plan.blocks[id];
            let is_shared =
                block.role != Role::Data || [pass.lane, pass.row].into_iter().flatten().any(|axis| !block.uses(axis));
            let per_word = if block.packed_axis().is_some() { packing(block.ty) as f64 } else { 1.0 };
            let weight = if is_shared { 0.25 } else { 1.0 }
                / short_axis.filter(|&axis| !block.uses(axis)).map_or(1, |axis| plan.sizes[axis]) as f64;
            (weight / per_word, if per_word > 1.0 { weight } else { 0.0 })
        };
        for &block in reads.iter().unique().filter(|block| !writes.contains(block)) {
            let (accesses, unpacks) = share(block);
            (load.loads, load.alu) = (load.loads + accesses, load.alu + unpacks);
        }
        let is_kept = |block: &&BlockId| {
            plan.windows.iter().any(|window| window.block == **block)
                || plan.passes.iter().any(|other| !std::ptr::eq(other, pass) && other.reads().contains(block))
        };
        for &block in writes.iter().filter(is_kept) {
            let (accesses, packs) = share(block);
            (load.stores, load.alu) = (load.stores + accesses, load.alu + packs / 2.0);
        }
        let (formula, sources) = joint_formula(pass);
        let shares = short_axis.map(|axis| term_shares(plan, &formula, &sources, axis));
        for (index, (ty, term)) in formula.terms.iter().enumerate() {
            let share = shares.as_ref().map_or(1.0, |shares| shares[index]);
            use UnaryOp::{Rsqrt, Tanh};
            let Term::Apply(prim, operands) = term else { continue };
            let operand = &formula.terms[operands[operands.len() - 1]];
            load.eup += share * prim.eup_starts() as f64;
            load.alu += share
                * match prim {
                    // Widening takes nothing, and narrowing is part of packing unless more work follows.
                    Prim::Convert if ty.is_float() && operand.0.is_float() => {
                        f64::from(u8::from(*ty == ElementType::Bf16 && !formula.outputs.contains(&index)))
                    }
                    Prim::Unary(Tanh | Rsqrt) | Prim::Reciprocal => 1.0,
                    _ => prim.cost(operand.0) as f64,
                };
        }
        for work in pass.works() {
            load.alu += (work.cost() - work.formula().map_or(0, Formula::cost)) as f64;
            if let Work::Finish { reducer, across_lanes: true, .. } = work {
                load.xlu += if reducer.as_float_op().is_some() {
                    1.0
                } else {
                    (LANES.ilog2() as usize * reducer.identity.len()) as f64
                };
            }
        }
        load.xlu += f64::from(u8::from(matches!(pass.job, Job::Transpose { .. })));
        load
    }
}

/// How often each term is worked out for a vreg, in a pass that takes a short axis whole.
fn term_shares(plan: &Plan, formula: &Formula, sources: &[Source], axis: Axis) -> Vec<f64> {
    let (mut is_known, mut varies): (Vec<bool>, Vec<bool>) = Default::default();
    let share = |(_, term): &(ElementType, Term)| {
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
        match (is_free, varying) {
            (true, _) => 0.0,
            (false, true) => 1.0,
            (false, false) => 1.0 / plan.sizes[axis] as f64,
        }
    };
    formula.terms.iter().map(share).collect()
}

impl AddAssign for OpCounts {
    fn add_assign(&mut self, other: OpCounts) {
        *self = OpCounts {
            alu: self.alu + other.alu,
            loads: self.loads + other.loads,
            stores: self.stores + other.stores,
            eup: self.eup + other.eup,
            xlu: self.xlu + other.xlu,
        };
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
