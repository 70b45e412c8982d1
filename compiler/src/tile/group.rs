//! Nests that are to run as one kernel, and the axes that they have in common.
//!
//! Two nests share an axis where one reads, whole, what the other wrote, or where both read the same array alike.

use indexmap::IndexMap;
use itertools::Itertools;
use petgraph::unionfind::UnionFind;

use crate::graph::SourceId;
use crate::graph::map::{Axes, Axis, Dims, Map, are_distinct};
use crate::nest::{Access, BufferId, Buffers, Nest};

const MOST_MEMBERS: usize = 24;
const MOST_AXES: usize = 24;

#[derive(Clone)]
pub struct Member<'a> {
    pub nest: &'a Nest,
    /// The kernel's axis for each of the nest's.
    pub axes: Axes,
}

#[derive(Clone)]
pub struct Group<'a> {
    pub members: Vec<Member<'a>>,
    pub sizes: Dims,
}

impl<'a> Group<'a> {
    pub fn of(nest: &'a Nest) -> Group<'a> {
        Group { members: vec![Member { nest, axes: Axis::all(nest.sizes.len()).collect() }], sizes: nest.sizes.clone() }
    }

    fn accesses(&self, of: fn(&Nest) -> &[Access]) -> impl Iterator<Item = (&Member<'a>, &'a Access)> {
        self.members.iter().flat_map(move |member| of(member.nest).iter().map(move |access| (member, access)))
    }

    /// The buffers that it writes whole, and then reaches through another map.
    pub fn revisited(&self) -> Vec<BufferId> {
        let mut first_stores: IndexMap<BufferId, Access> = IndexMap::new();
        let mut revisited = Vec::new();
        for Member { nest, axes } in &self.members {
            let renamed = |access: &Access| access.through(&Map::of_axes(axes.iter().copied()));
            let is_other =
                |access: &&Access| first_stores.get(&access.array).is_some_and(|first| *first != renamed(access));
            revisited.extend(nest.loads.iter().chain(&nest.stores).filter(is_other).map(|access| access.array));
            nest.stores.iter().for_each(|store| _ = first_stores.entry(store.array).or_insert(renamed(store)));
        }
        revisited.into_iter().unique().collect()
    }

    fn reads_before_writing(&self, buffer: BufferId) -> bool {
        let last_write = self.members.iter().rposition(|member| member.nest.writes().contains(&buffer));
        last_write.is_some_and(|last| self.members[..=last].iter().any(|member| member.nest.reads().contains(&buffer)))
    }

    pub fn sources(&self) -> Vec<SourceId> {
        self.members.iter().flat_map(|member| member.nest.sources.iter().copied()).sorted().dedup().collect()
    }

    /// The block sizes that suited each of the groups that this one was merged from.
    pub fn inherited_extents<'b>(&self, parts: impl Iterator<Item = (&'b Group<'b>, &'b Dims)>) -> Vec<Dims> {
        let mut members = self.members.iter();
        let inherit = |(part, suited): (&Group, &Dims)| {
            let mut extents = self.sizes.clone();
            for (old, new) in part.members.iter().zip(members.by_ref()) {
                old.axes.iter().zip(&new.axes).for_each(|(&old, &new)| extents[new] = suited[old]);
            }
            extents
        };
        parts.map(inherit).collect()
    }

    pub fn followed_by(&self, later: &Group<'a>, buffers: &Buffers) -> Option<Group<'a>> {
        let offset = self.sizes.len();
        let sizes = [&self.sizes[..], &later.sizes].concat();
        let shifted = |member: &Member<'a>| Member {
            nest: member.nest,
            axes: member.axes.iter().map(|&axis| shifted_by(axis, offset)).collect(),
        };
        let mut members: Vec<Member> = self.members.iter().cloned().chain(later.members.iter().map(shifted)).collect();
        let whole = |member: &Member, access: &Access, offset: usize| {
            let axes = access
                .placement
                .map
                .as_whole(&buffers[access.array].dims, &member.nest.sizes)
                .filter(|_| access.starts.is_empty())?;
            Some(axes.iter().map(|&axis| shifted_by(member.axes[axis], offset)).collect::<Axes>())
        };
        let joined = |classes: &UnionFind<usize>, a: Axes, b: Axes| {
            let mut classes = classes.clone();
            a.into_iter().zip(b).for_each(|(a, b)| _ = classes.union(a.index(), b.index()));
            members
                .iter()
                .all(|member| {
                    are_distinct(&member.axes.iter().map(|&axis| classes.find(axis.index())).collect::<Dims>())
                })
                .then_some(classes)
        };

        let mut classes = UnionFind::new(sizes.len());
        for (writer, store) in self.accesses(|nest| &nest.stores).unique_by(|(_, store)| store.array) {
            for (user, access) in later.accesses(|nest| &nest.loads).chain(later.accesses(|nest| &nest.stores)) {
                let needs_memory = !access.starts.is_empty() || buffers[access.array].index_limit.is_some();
                if access.starts.contains(&store.array) || access.array == store.array && needs_memory {
                    return None;
                }
                if access.array == store.array {
                    // The dimensions that it takes whole. The kernel holds all of any other.
                    let dims = whole(writer, store, 0)?.into_iter().zip(&buffers[store.array].dims);
                    let shared = dims.zip(access.placement.map.iter()).filter_map(|((written, &size), index)| {
                        let axis = index.as_axis().filter(|&axis| user.nest.sizes[axis] == size)?;
                        Some((written, shifted_by(user.axes[axis], offset)))
                    });
                    let (written, used) = shared.unzip();
                    classes = joined(&classes, written, used)?;
                }
            }
            // Only a part can be written again, and only before anything has read the block.
            let mut stores = later.accesses(|nest| &nest.stores).filter(|(_, again)| again.array == store.array);
            let is_read = || self.members.iter().any(|member| member.nest.reads().contains(&store.array));
            if stores.any(|(writer, again)| {
                whole(writer, again, 0).is_some() || is_read() || later.reads_before_writing(store.array)
            }) {
                return None;
            }
        }
        for ((first, a), (second, b)) in
            itertools::iproduct!(self.accesses(|nest| &nest.loads), later.accesses(|nest| &nest.loads).collect_vec())
        {
            if a.array == b.array
                && let Some((a, b)) = whole(first, a, 0).zip(whole(second, b, offset))
            {
                classes = joined(&classes, a, b).unwrap_or(classes);
            }
        }

        let mut numbers: IndexMap<usize, usize> = IndexMap::new();
        for axis in members.iter_mut().flat_map(|member| &mut member.axes) {
            *axis = numbers.insert_full(classes.find(axis.index()), sizes[*axis]).0.into();
        }
        (members.len() <= MOST_MEMBERS && numbers.len() <= MOST_AXES)
            .then(|| Group { members, sizes: numbers.into_values().collect() })
    }
}

fn shifted_by(axis: Axis, offset: usize) -> Axis {
    Axis::from(axis.index() + offset)
}
