//! All-reduce and reduce-scatter.
//!
//! | Size | Reduce-scatter | All-reduce |
//! |---|---|---|
//! | Small | An all-to-all, and a fold of what has come | Along each axis in turn, a direct all-gather and a fold |
//! | Large | Sums that pass from neighbour to neighbour | A reduce-scatter and an all-gather |
//!
//! Either way each sum is made once, or by all in the same order, so every member gets the same bits.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use tpuc_frontend::ir::{self, BinaryOp, CollectiveKind, Computation, ComputationId, InstructionId};
use tpuc_isa::{LANES, SUBLANES};

use super::array::{Array, plane_type};
use super::collective::bytes_of;
use super::elementwise::ScalarFunction;
use super::{Arrays, Lowering};
use crate::communicator::Communicator;
use crate::cost::collective::{by_neighbours, direct, direct_and_fold};
use crate::graph::map::with_first;
use crate::graph::{Pattern, Value, packing};
use crate::{Error, Optimisation};

/// Smaller pieces cannot be shared out among the links.
const LEAST_PASSED_ELEMENTS: usize = SUBLANES * LANES;

pub struct Reduction {
    pub combine: ScalarFunction,
    /// Set where it is one associative operation.
    pub plain: Option<BinaryOp>,
}

impl Lowering<'_> {
    pub fn reduction(&self, reducer: ComputationId) -> Result<Reduction, Error> {
        Ok(Reduction { combine: self.scalar_function(reducer)?, plain: self.plain_op(reducer) })
    }

    /// Groups of each size work on their own. A device in no group keeps its array.
    pub fn all_reduce(&self, x: &Array, groups: &[Vec<u32>], reduction: &Reduction) -> Array {
        let mut result = x.clone();
        for size in groups.iter().map(Vec::len).filter(|&size| size > 1).unique() {
            // The order of the members changes no sum, and in the order of the devices they are likeliest to make a
            // box.
            let alike = groups.iter().filter(|group| group.len() == size);
            let alike = alike.map(|group| group.iter().copied().sorted().collect_vec()).collect_vec();
            let reduced = self.all_reduce_over(x, &self.communicator(&alike), reduction);
            result = self.on_devices(alike.into_iter().flatten(), &reduced, &result);
        }
        result
    }

    fn all_reduce_over(&self, x: &Array, communicator: &Arc<Communicator>, reduction: &Reduction) -> Array {
        let (target, piece) = (self.target, bytes_of(x).div_ceil(communicator.size()));
        let gathering = direct(communicator, piece, target).min(by_neighbours(communicator, piece, false, target));
        let in_two_halves =
            direct_and_fold(communicator, piece, target).min(by_neighbours(communicator, piece, true, target))
                + gathering;
        // The axis across slices comes last, so that only each slice's total crosses DCN.
        let stages = (0..communicator.axes.len()).rev().map(|axis| Arc::new(communicator.along(axis))).collect_vec();
        let by_axes: f64 = stages.iter().map(|stage| direct_and_fold(stage, bytes_of(x), target)).sum();
        let at_once = direct_and_fold(communicator, bytes_of(x), target);
        if in_two_halves < by_axes.min(at_once) {
            return self.scattered_and_gathered(x, communicator, reduction);
        }
        let stages = if at_once <= by_axes { vec![communicator.clone()] } else { stages };
        stages.iter().fold(x.clone(), |x, stage| self.folded_over(&self.stacked_directly(x, stage), 0, reduction))
    }

    fn scattered_and_gathered(&self, x: &Array, communicator: &Arc<Communicator>, reduction: &Reduction) -> Array {
        let per_word = packing(plane_type(x.ty));
        // A piece must be whole words, and on the lanes whole rows of them.
        let cuts_cleanly = |&dimension: &usize| {
            let unit = match x.dims[dimension + 1..].iter().filter(|&&size| size > 1).count() {
                0 => LANES * per_word,
                1 => per_word,
                2.. => 1,
            };
            x.dims[dimension].is_multiple_of(communicator.size() * unit)
        };
        if let Some(dimension) = (0..x.rank()).find(cuts_cleanly) {
            return self.all_gather(
                &self.reduce_scatter(x, dimension, communicator, reduction),
                dimension,
                communicator,
            );
        }
        // The rows are padded, or where that would add much, the elements are first laid out as rows of one tile.
        let rows = (0..x.rank()).filter(|&dimension| x.dims[dimension] > 1).rev().nth(1);
        let unit = communicator.size() * per_word;
        if let Some(rows) = rows.filter(|&rows| x.dims[rows] >= SUBLANES * unit) {
            let padded = self.lengthened(x, rows, x.dims[rows].next_multiple_of(unit), None);
            return self.range(&self.scattered_and_gathered(&padded, communicator, reduction), rows, 0, x.dims[rows]);
        }
        let count: usize = x.dims.iter().product();
        let padded = self.lengthened(&self.reshaped(x, &[count]), 0, count.next_multiple_of(unit * LANES), None);
        let reduced = self.scattered_and_gathered(
            &self.reshaped(&padded, &[padded.dims[0] / LANES, LANES]),
            communicator,
            reduction,
        );
        self.reshaped(&self.range(&self.reshaped(&reduced, &padded.dims), 0, 0, count), &x.dims)
    }

    pub fn reduce_scatter(
        &self,
        x: &Array,
        dimension: usize,
        communicator: &Arc<Communicator>,
        reduction: &Reduction,
    ) -> Array {
        let (members, target) = (communicator.size(), self.target);
        let (length, bytes) = (x.dims[dimension] / members, bytes_of(x) / members);
        let can_be_passed = x.planes.len() == 1 && x.dims.iter().product::<usize>() >= members * LEAST_PASSED_ELEMENTS;
        if can_be_passed
            && by_neighbours(communicator, bytes, true, target) < direct_and_fold(communicator, bytes, target)
        {
            let combine = Arc::new(reduction.combine.formula.clone());
            let pattern = |dimension| Pattern::ReduceScatter {
                communicator: communicator.clone(),
                dimension,
                combine: combine.clone(),
            };
            return self.cut_along(x, dimension, length, members, &pattern);
        }
        let split = self.reshaped(x, &[&x.dims[..dimension], &[members, length], &x.dims[dimension + 1..]].concat());
        let order = with_first(split.rank(), dimension);
        self.folded_over(&self.all_to_all(&self.arranged(&split, &order), 0, communicator), 0, reduction)
    }

    /// Combines the elements along a dimension, which goes. Any but a plain operation is a tree that keeps their order.
    fn folded_over(&self, x: &Array, dimension: usize, reduction: &Reduction) -> Array {
        if let Some(op) = reduction.plain {
            return self.converted(&self.folded_by(op, x, &[dimension]), x.ty);
        }
        let combined = |a: &Array, b: &Array| self.mapped(&reduction.combine, &[a.clone(), b.clone()]).swap_remove(0);
        let (mut level, mut left_over) = (x.clone(), Vec::new());
        while level.dims[dimension] > 1 {
            let (count, mut dims) = (level.dims[dimension], level.dims.clone());
            left_over.extend((count % 2 == 1).then(|| self.element(&level, dimension, count - 1)));
            dims[dimension] = count / 2;
            let [even, odd] = [0, 1].map(|first| {
                self.strided(&level, (0..x.rank()).map(|it| if it == dimension { (first, 2) } else { (0, 1) }), &dims)
            });
            level = combined(&even, &odd);
        }
        left_over.iter().rev().fold(self.element(&level, dimension, 0), |sum, last| combined(&sum, last))
    }

    /// A dynamic slice as a reduce-scatter, if all that is used of an all-reduce is a different piece on each member.
    /// That is how XLA's partitioner writes one, perhaps with transposes and conversions between the two.
    pub fn piece_of_all_reduce(
        &self,
        id: ComputationId,
        slice: InstructionId,
        values: &SecondaryMap<InstructionId, Arrays>,
    ) -> Result<Option<Array>, Error> {
        let computation = &self.module[id];
        let is_wanted = self.module.devices.count() > 1 && self.options.enables(Optimisation::Algebra);
        let Some((between, collective, reducer)) = is_wanted.then(|| all_reduce_under(computation, slice)).flatten()
        else {
            return Ok(None);
        };
        let (operands, sizes) = (&computation[slice].operands, &computation[slice].ty.arrays()[0].shape.dims);
        let whole = &values[operands[0]][0];
        let Ok(mut dimension) = (0..sizes.len()).filter(|&it| sizes[it] < whole.dims[it]).exactly_one() else {
            return Ok(None);
        };
        let start = self.index_word(&values[operands[1 + dimension]][0]);
        let Some(groups) = self.ordered_by(start, collective, sizes[dimension], whole.dims[dimension]) else {
            return Ok(None);
        };
        for &step in &between {
            if let ir::Op::Transpose { permutation } = &computation[step].op {
                dimension = permutation[dimension];
            }
        }
        let all_reduce = computation[between.last().copied().unwrap_or(slice)].operands[0];
        // A profile is to name the collective, and not the slice.
        self.enter(id, all_reduce);
        let x = &values[computation[all_reduce].operands[0]][0];
        let mut piece = self.reduce_scatter(x, dimension, &self.communicator(&groups), &self.reduction(reducer)?);
        for step in between.iter().rev().map(|&step| &computation[step]) {
            if let ir::Op::Transpose { permutation } = &step.op {
                piece = self.arranged(&piece, permutation);
            } else if step.op == ir::Op::Convert {
                piece = self.converted(&piece, step.ty.arrays()[0].shape.element);
            }
        }
        Ok(Some(piece))
    }

    /// The groups in the order of their members' starts, if those take the pieces of a dimension one each.
    fn ordered_by(
        &self,
        start: Value,
        collective: &ir::Collective,
        length: usize,
        whole: usize,
    ) -> Option<Vec<Vec<u32>>> {
        let starts = self.column_of(start)?;
        let start_of = |&device: &u32| (starts.values()[device as usize].max(0) as usize).min(whole - length);
        let ordered = |group: &Vec<u32>| {
            let group = group.iter().copied().sorted_by_key(start_of).collect_vec();
            (group.len() * length == whole && group.iter().map(start_of).eq((0..whole).step_by(length)))
                .then_some(group)
        };
        collective.groups.devices.iter().map(ordered).collect()
    }
}

/// If a slice is all that reads an all-reduce: the transposes, conversions and copies between them, last first, and
/// the all-reduce with its reducer.
fn all_reduce_under(
    computation: &Computation,
    slice: InstructionId,
) -> Option<(Vec<InstructionId>, &ir::Collective, ComputationId)> {
    let operand = |&id: &InstructionId| computation[id].operands.first().copied();
    let is_between =
        |id: &InstructionId| matches!(computation[*id].op, ir::Op::Transpose { .. } | ir::Op::Convert | ir::Op::Copy);
    let mut chain = std::iter::successors(operand(&slice), operand).take_while_inclusive(is_between).collect_vec();
    let ir::Op::Collective(collective) = &computation[*chain.last()?].op else { return None };
    let CollectiveKind::AllReduce { reducer } = collective.kind else { return None };
    let used = computation.instructions.values().flat_map(|user| &user.operands).chain([&computation.root]);
    let is_private = used.filter(|id| chain.contains(id)).count() == chain.len();
    chain.pop();
    is_private.then_some((chain, collective, reducer))
}
