//! What a kernel's loops need to know: where its blocks lie, and where in the grid the step is.
//!
//! Whatever changes from step to step is worked out as the step begins, and left in words of SMEM after the arguments.

use cranelift_entity::{EntityRef, SecondaryMap};
use smallvec::SmallVec;
use tpuc_isa::{LANES, Target};

use super::builder::Builder;
use super::convention::Convention;
use super::ir::Arg;
use super::scope::Scope;
use crate::abi::smem;
use crate::graph::map::Axis;
use crate::hashing::FxIndexMap;
use crate::kernel::{Expr, Grid, Kernel, RefId};
use crate::plan::{BlockId, OperandId, Pass, Plan};

pub struct Frame<'a> {
    pub kernel: &'a Kernel,
    pub plan: &'a Plan,
    pub grid: &'a Grid,
    pub target: &'a Target,
    pub scope: Scope<'a>,
    /// The passes of the contractions whose loops may take in their neighbours.
    pub hosts: &'a [usize],
    /// In rows, for each dimension of each block.
    pub strides: SecondaryMap<BlockId, SmallVec<[usize; 6]>>,
    /// The word for each expression, which counts rows from a reference if it has one. Views of one place share a word,
    /// which is how the scheduler knows that they meet.
    words: FxIndexMap<(Option<RefId>, Expr), u32>,
}

impl<'a> Frame<'a> {
    pub fn new(kernel: &'a Kernel, convention: &Convention, hosts: &'a [usize], target: &'a Target) -> Self {
        let Kernel { plan, grid, .. } = kernel;
        let mut varying: Vec<_> = grid.axes.iter().map(|&(axis, _)| (None, grid.origin(axis))).collect();
        let mut strides = SecondaryMap::new();
        for (id, block) in &plan.blocks {
            let Some(view) = &kernel.views[id] else {
                // It is only ever forwarded, and its strides just tell its vregs apart.
                let roomy: Vec<usize> = grid.extents.iter().map(|extent| 2 * extent + LANES).collect();
                strides[id] = block.strides(&roomy).0;
                continue;
            };
            strides[id] = view.strides.clone();
            if view.row.constant().is_none() {
                varying.push((Some(view.reference), view.row.clone()));
            }
        }
        let mut words = FxIndexMap::default();
        for key in varying {
            let next = convention.end + words.len() as u32;
            words.entry(key).or_insert(next);
        }
        let scope = Scope { references: &kernel.parameters, passing: convention.passing.clone(), is_main: false };
        Frame { kernel, plan, grid, target, scope, hosts, strides, words }
    }

    /// How many words of SMEM it takes after the arguments.
    pub fn word_count(&self) -> u32 {
        self.words.len() as u32
    }

    pub fn step(&self, b: &Builder) -> Arg {
        if self.grid.steps() == 1 { Arg::ZERO } else { b.load_word(smem::STEP) }
    }

    pub fn enter_step(&self, b: &Builder) {
        for ((reference, expression), &word) in &self.words {
            let first_row = reference.map_or(Arg::ZERO, |reference| self.scope.first(b, reference));
            b.store_word(word, b.sadd(self.scope.value(b, expression), first_row));
        }
    }

    /// This step's first row of a block, as a part that only a run can tell and a constant.
    pub fn base(&self, b: &Builder, block: BlockId) -> (Arg, usize) {
        let Some(view) = &self.kernel.views[block] else { return (Arg::ZERO, 0) };
        let Some(row) = view.row.constant() else {
            return (b.load_word(self.words[&(Some(view.reference), view.row.clone())]), 0);
        };
        let first = self.scope.first(b, view.reference);
        first.constant().map_or((first, row as usize), |first| (Arg::ZERO, first as usize + row as usize))
    }

    pub fn scalar(&self, b: &Builder, operand: OperandId) -> Arg {
        b.load_word(self.scope.word(RefId::new(operand.index())))
    }

    /// Whether no other loop reads a block than the one that writes it.
    pub fn is_private(&self, block: BlockId) -> bool {
        self.kernel.private.contains(&block)
    }

    pub fn is_written(&self, block: BlockId) -> bool {
        self.plan
            .passes
            .iter()
            .flat_map(Pass::writes)
            .any(|written| self.plan.storage(written) == self.plan.storage(block))
    }

    /// This step's first element along an axis.
    pub fn origin(&self, b: &Builder, axis: Axis) -> Arg {
        self.words.get(&(None, self.grid.origin(axis))).map_or(Arg::ZERO, |&word| b.load_word(word))
    }

    /// The extent of the last block along an axis.
    pub fn least_extent(&self, axis: Axis) -> usize {
        (self.plan.sizes[axis] - 1) % self.grid.extents[axis] + 1
    }

    /// The extent of this step's block along an axis.
    pub fn extent(&self, b: &Builder, axis: Axis) -> Arg {
        let size = self.plan.sizes[axis];
        if self.least_extent(axis) == self.grid.extents[axis] || i32::try_from(size).is_err() {
            return self.scope.value(b, &self.grid.extent(axis, size));
        }
        b.smin(b.ssub(size, self.origin(b, axis)), self.grid.extents[axis])
    }
}
