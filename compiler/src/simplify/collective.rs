//! Collectives that only move data, and what all collectives share: their communicators, and where they may stand.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tpuc_frontend::ir::{self, BinaryOp, CollectiveKind};
use tpuc_isa::LANES;
use tpuc_tensor::ElementType::Pred;

use super::Lowering;
use super::all_reduce::Reduction;
use super::array::{Array, planes_of};
use crate::communicator::{Column, Communicator};
use crate::graph::map::{Dims, inverse_order, squeezed, with_first};
use crate::graph::{Collective, Op, Pattern, Value};
use crate::{Error, cost};

/// What one device holds of an array, for the cost model.
pub fn bytes_of(x: &Array) -> usize {
    x.dims.iter().product::<usize>() * x.ty.bits() as usize / 8
}

impl Lowering<'_> {
    pub fn collective(&self, collective: &ir::Collective, x: &[Array]) -> Result<Array, Error> {
        let groups = &collective.groups.devices;
        Ok(match collective.kind {
            CollectiveKind::AllReduce { reducer } => self.all_reduce(&x[0], groups, &self.reduction(reducer)?),
            CollectiveKind::Permute => self.permute(&x[0], groups),
            CollectiveKind::Broadcast => self.broadcast_from_first(&x[0], groups),
            CollectiveKind::RaggedAllToAll => self.ragged_all_to_all(x, groups),
            _ if groups[0].len() == 1 => x[0].clone(),
            CollectiveKind::AllGather { dimension } => self.all_gather(&x[0], dimension, &self.communicator(groups)),
            CollectiveKind::AllToAll { dimension } => self.all_to_all(&x[0], dimension, &self.communicator(groups)),
            CollectiveKind::ReduceScatter { dimension, reducer } => {
                self.reduce_scatter(&x[0], dimension, &self.communicator(groups), &self.reduction(reducer)?)
            }
        })
    }

    pub fn communicator(&self, groups: &[Vec<u32>]) -> Arc<Communicator> {
        if let Some(communicator) = self.communicators.borrow().get(groups) {
            return communicator.clone();
        }
        let interface = self.interface.borrow();
        let (_, topology) = interface.pod.as_ref().expect("a group of several members needs several devices");
        let communicator = Arc::new(Communicator::new(groups.to_vec(), topology));
        self.communicators.borrow_mut().insert(groups.to_vec(), communicator.clone());
        communicator
    }

    pub fn collective_node(&self, pattern: Pattern, inputs: &[Value], dims: &[usize]) -> Value {
        let collective = Collective { pattern, within: self.enclosing_loop.get(), branch: self.enclosing_branch.get() };
        self.node_of(Op::Collective(Arc::new(collective)), self.ty(inputs[0]), dims, inputs)
    }

    /// A pattern that cuts an array into pieces along one dimension, which in the result has `size`. `pattern` is given
    /// that dimension's place in the core shape of the whole.
    ///
    /// Pieces that would be scalars are doubled, and those that would cut tiles apart are moved off the lanes.
    pub fn cut_along(
        &self,
        x: &Array,
        dimension: usize,
        size: usize,
        members: usize,
        pattern: &dyn Fn(usize) -> Pattern,
    ) -> Array {
        let mut dims = x.dims.clone();
        dims[dimension] = size;
        let piece = x.dims[dimension].max(size) / members;
        let others = (0..x.rank()).filter(|&other| other != dimension && x.dims[other] > 1).collect_vec();
        if others.is_empty() && piece == 1 {
            return self.element(&self.cut_along(&self.doubled(x), dimension, size, members, pattern), x.rank(), 0);
        }
        let is_on_the_lanes = others.last().is_some_and(|&other| other < dimension);
        if is_on_the_lanes && !piece.is_multiple_of(LANES) {
            let order = with_first(x.rank(), dimension);
            let exchanged = self.cut_along(&self.arranged(x, &order), 0, size, members, pattern);
            return self.arranged(&exchanged, &inverse_order(&order));
        }
        let core_dimension = squeezed(&x.dims[..dimension]).len();
        self.array(x.ty, &dims, |plane, _, dims| {
            self.collective_node(pattern(core_dimension), &[x.planes[plane]], dims)
        })
    }

    /// `x` twice over, along a new last dimension. Devices exchange no scalars.
    fn doubled(&self, x: &Array) -> Array {
        self.spread(x, &[&x.dims[..], &[2]].concat())
    }

    /// By the quicker of the two algorithms.
    pub fn all_gather(&self, x: &Array, dimension: usize, communicator: &Arc<Communicator>) -> Array {
        let direct = cost::collective::direct(communicator, bytes_of(x), self.target);
        let is_direct = direct <= cost::collective::by_neighbours(communicator, bytes_of(x), false, self.target);
        let pattern = |dimension| Pattern::Gather { communicator: communicator.clone(), dimension, is_direct };
        self.cut_along(x, dimension, x.dims[dimension] * communicator.size(), communicator.size(), &pattern)
    }

    /// Every member's `x`, along a new first dimension. Each is sent straight to all.
    pub fn stacked_directly(&self, x: Array, communicator: &Arc<Communicator>) -> Array {
        let layer = Array { dims: [&[1], &x.dims[..]].concat().into(), ..x };
        let pattern = |dimension| Pattern::Gather { communicator: communicator.clone(), dimension, is_direct: true };
        self.cut_along(&layer, 0, communicator.size(), communicator.size(), &pattern)
    }

    pub fn all_to_all(&self, x: &Array, dimension: usize, communicator: &Arc<Communicator>) -> Array {
        let pattern = |dimension| Pattern::AllToAll { communicator: communicator.clone(), dimension };
        self.cut_along(x, dimension, x.dims[dimension], communicator.size(), &pattern)
    }

    /// `yes` on the devices that are listed, and `no` on the others.
    pub fn on_devices(&self, devices: impl Iterator<Item = u32>, yes: &Array, no: &Array) -> Array {
        let mut is_listed = vec![0; self.module.devices.count()];
        devices.for_each(|device| is_listed[device as usize] = 1);
        let is_listed = self.spread(&self.per_device(Pred, is_listed.into_iter().collect()), &yes.dims);
        self.selected(is_listed.value(), yes, no)
    }

    fn permute(&self, x: &Array, pairs: &[Vec<u32>]) -> Array {
        let mut targets = vec![-1; self.module.devices.count()];
        pairs.iter().for_each(|pair| targets[pair[0] as usize] = pair[1] as i32);
        let pattern = Pattern::Permute { targets: targets.into_iter().collect::<Column>() };
        let sent = |x: &Array| {
            self.array(x.ty, &x.dims, |plane, _, dims| self.collective_node(pattern.clone(), &[x.planes[plane]], dims))
        };
        let received = match squeezed(&x.dims).len() {
            _ if pairs.iter().all(|pair| pair[0] == pair[1]) => x.clone(),
            0 => self.element(&sent(&self.doubled(x)), x.rank(), 0),
            _ => sent(x),
        };
        self.on_devices(pairs.iter().map(|pair| pair[1]), &received, &self.filled(x.ty, 0, &x.dims))
    }

    /// The `or` of the first member's bits and the others' zeros.
    fn broadcast_from_first(&self, x: &Array, groups: &[Vec<u32>]) -> Array {
        let own = self.on_devices(groups.iter().map(|group| group[0]), x, &self.filled(x.ty, 0, &x.dims));
        let or_of_bits = |arrays: &[Array]| {
            let words =
                self.bits(&arrays[0]).into_iter().zip(self.bits(&arrays[1])).map(|(a, b)| self.or(a, b)).collect_vec();
            Ok(vec![arrays[0].with(x.ty, self.of_bits(&words, x.ty))])
        };
        let combine = self.traced(&[x.ty; 2], or_of_bits).expect("it is elementwise");
        self.all_reduce(&own, groups, &Reduction { combine, plain: Some(BinaryOp::Or).filter(|_| !x.ty.is_inexact()) })
    }

    /// A conditional's selector, made to wait for the collectives that its arguments come from, and for the loops and
    /// conditionals that may hold any. See [`Pattern::Fence`].
    pub fn after_collectives(&self, selector: Value, arguments: &[Array]) -> Value {
        if self.module.devices.count() == 1 {
            return selector;
        }
        let (mut seen, mut tied) = (FxHashSet::default(), vec![selector]);
        let mut pending = planes_of(&arguments.iter().filter(|array| !array.is_empty()).cloned().collect_vec());
        while let Some(value) = pending.pop() {
            let node = self.node(value);
            if !seen.insert(value) {
                continue;
            } else if matches!(node.op, Op::Collective(_) | Op::Pick(_)) {
                tied.push(value);
            } else {
                pending.extend(node.inputs);
            }
        }
        if tied.len() == 1 { selector } else { self.collective_node(Pattern::Fence, &tied, &Dims::new()) }
    }
}
