//! Loads of one array that lie only a few rows apart, as a stencil's do, share a window.
//!
//! Its block has a *halo*: as many more rows along each dimension as the loads are spread over. Each load is then a part
//! of that block, so every element is fetched once. Loads that are shifted along the lanes, or along rows that share words,
//! keep windows of their own, since it takes a DMA to shift those.

use itertools::Itertools;

use super::Planner;
use crate::graph::map::{Axis, distinct};
use crate::nest::Access;
use crate::plan::{Direction, Role};
use crate::tile::window;

/// The halo is fetched for each block, so it must be thin.
const WIDEST_HALO: i64 = 16;

impl Planner<'_> {
    /// Opens the shared windows for a nest's loads, where [`Planner::input`] will find them.
    pub(super) fn share_windows(&mut self, loads: &[Access], lane: Option<Axis>) {
        let is_new = |load: &&Access| !self.opened.contains_key(&((*load).clone(), Role::Data));
        let plain = loads.iter().filter(|load| load.starts.is_empty() && !self.written.contains(&load.array));
        let mut families: Vec<(Access, Vec<&Access>)> = Vec::new();
        let plain = plain.collect_vec();
        let has_a_sibling = |load: &&&Access| plain.iter().any(|other| other.array == load.array && other != *load);
        for load in distinct(plain.iter().filter(has_a_sibling).copied().filter(is_new)) {
            let unshifted = self.unshifted(load);
            match families.iter_mut().find(|(common, _)| *common == unshifted) {
                Some((_, members)) => members.push(load),
                None => families.push((unshifted, vec![load])),
            }
        }
        for (_, members) in families.into_iter().filter(|(_, members)| members.len() > 1) {
            self.share_window(&members, lane);
        }
    }

    /// Without its offsets along the dimensions that can have a halo.
    fn unshifted(&self, load: &Access) -> Access {
        let (axes, packed) =
            (load.placement.map.axes().collect_vec(), self.buffers[load.array].layout.packed_dimension());
        let mut load = load.clone();
        let map = &mut load.placement.map.0;
        let outer = map.len().saturating_sub(1);
        for (dimension, index) in map[..outer].iter_mut().enumerate() {
            let is_own = matches!(index.terms[..], [(axis, 1)] if axes.iter().filter(|&&it| it == axis).count() == 1);
            if is_own && Some(dimension) != packed {
                index.offset = 0;
            }
        }
        load
    }

    fn share_window(&mut self, members: &[&Access], lane: Option<Axis>) {
        let mut first = members[0].clone();
        // For each dimension that has a halo: its number, its axis, and the width.
        let mut halos = Vec::new();
        for (dimension, index) in first.placement.map.0.iter_mut().enumerate() {
            let offsets = members.iter().map(|member| member.placement.map[dimension].offset);
            let (least, most) = offsets.minmax().into_option().unwrap_or_default();
            index.offset = least;
            halos.extend((most > least).then(|| (dimension, index.terms[0].0, most - least)));
        }
        let mut opening =
            window::open(&self.buffers[first.array], &first.placement, &self.plan.sizes, lane, Role::Data);
        let is_thin = |&(_, axis, width): &(usize, Axis, i64)| {
            width <= WIDEST_HALO.min(self.plan.sizes[axis] as i64) && opening.block.lane != Some(axis)
        };
        if !halos.iter().all(is_thin) {
            return;
        }

        let plain = opening.block.clone();
        let shifted = |offset_of: &dyn Fn(usize, i64) -> i64| {
            let mut block = plain.clone();
            for (dim, &(dimension, axis, width)) in itertools::iproduct!(0..plain.dims.len(), &halos) {
                if plain.dims[dim].index.as_axis() == Some(axis) {
                    block.dims[dim].index.offset = offset_of(dimension, width);
                }
            }
            block
        };
        opening.block = shifted(&|_, width| width);
        let whole = self.attach(&first, opening, Direction::In);
        for &member in members {
            let mut part =
                shifted(&|dimension, _| member.placement.map[dimension].offset - first.placement.map[dimension].offset);
            part.within = Some(whole);
            self.opened.insert((member.clone(), Role::Data), self.plan.blocks.push(part));
        }
    }
}
