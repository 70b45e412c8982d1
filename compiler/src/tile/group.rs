//! Nests that are to run as one kernel, and the axes that they have in common.
//!
//! Two nests share an axis where one reads, whole, what the other wrote, or where both read the same array alike. The
//! grid can then cut that axis for both at once. Invariant: no two axes of one nest become the same axis of the kernel.

use itertools::{Itertools, iproduct, izip};
use petgraph::unionfind::UnionFind;

use crate::graph::SourceId;
use crate::graph::map::{Axes, Axis, Dims, are_distinct};
use crate::hashing::FxIndexMap;
use crate::nest::{Access, BufferId, Buffers, Nest};

/// These bound the time that planning and the search for a tiling take.
const MOST_MEMBERS: usize = 24;
const MOST_AXES: usize = 24;

#[derive(Clone)]
pub struct Member<'a> {
    pub nest: &'a Nest,
    /// The kernel's axis for each of the nest's.
    pub axes: Axes,
}

impl Member<'_> {
    /// One of its nest's accesses, in the kernel's axes.
    pub fn renamed(&self, access: &Access) -> Access {
        Access { placement: access.placement.renamed(&self.axes), array: access.array, starts: access.starts.clone() }
    }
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

    /// The buffers that it writes whole, and then reaches through another map.
    pub fn revisited(&self) -> Vec<BufferId> {
        let mut first_stores: Vec<(&Member, &Access)> = Vec::new();
        let mut revisited = Vec::new();
        for member in &self.members {
            for access in member.nest.loads.iter().chain(&member.nest.stores) {
                let first = first_stores.iter().find(|(_, store)| store.array == access.array);
                let is_other = first.is_some_and(|(writer, store)| writer.renamed(store) != member.renamed(access));
                if is_other && !revisited.contains(&access.array) {
                    revisited.push(access.array);
                }
            }
            first_stores.extend(member.nest.stores.iter().map(|store| (member, store)));
        }
        revisited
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

    /// The two groups as one, if they can share a kernel. Every rule of what may be fused is applied from here.
    pub fn followed_by(&self, later: &Group<'a>, buffers: &Buffers) -> Option<Group<'a>> {
        if self.members.len() + later.members.len() > MOST_MEMBERS {
            return None;
        }
        let renumbered = |member: &Member<'a>| {
            let axes = member.axes.iter().map(|axis| Axis::from(axis.index() + self.sizes.len())).collect();
            Member { nest: member.nest, axes }
        };
        let later_members = later.members.iter().map(renumbered).collect_vec();
        let sizes = [&self.sizes[..], &later.sizes].concat();
        let mut union =
            Union { earlier: &self.members, later: &later_members, buffers, classes: UnionFind::new(sizes.len()) };
        let mut seen = Vec::new();
        for (writer, store) in stores(&self.members) {
            if seen.contains(&store.array) {
                continue;
            }
            seen.push(store.array);
            if !union.can_pass_in_vmem(store.array) {
                return None;
            }
            union.join_producer(writer, store)?;
        }
        union.join_common_inputs();

        let mut members = self.members.iter().chain(&later_members).cloned().collect_vec();
        let mut class_sizes: FxIndexMap<usize, usize> = FxIndexMap::default();
        for axis in members.iter_mut().flat_map(|member| &mut member.axes) {
            let (number, _) = class_sizes.insert_full(union.classes.find(axis.index()), sizes[*axis]);
            *axis = Axis::from(number);
        }
        (class_sizes.len() <= MOST_AXES).then(|| Group { members, sizes: class_sizes.into_values().collect() })
    }
}

fn loads<'a, 'b>(members: &'b [Member<'a>]) -> impl Iterator<Item = (&'b Member<'a>, &'a Access)> + Clone {
    members.iter().flat_map(|member| member.nest.loads.iter().map(move |load| (member, load)))
}

fn stores<'a, 'b>(members: &'b [Member<'a>]) -> impl Iterator<Item = (&'b Member<'a>, &'a Access)> {
    members.iter().flat_map(|member| member.nest.stores.iter().map(move |store| (member, store)))
}

fn reads(members: &[Member], buffer: BufferId) -> bool {
    members.iter().any(|member| member.nest.reads().contains(&buffer))
}

/// Two groups on their way to becoming one. Their axes are numbered apart, and then joined into classes.
struct Union<'a> {
    earlier: &'a [Member<'a>],
    later: &'a [Member<'a>],
    buffers: &'a Buffers,
    classes: UnionFind<usize>,
}

impl Union<'_> {
    /// Whether the later nests can use the block in which the earlier ones have written a buffer.
    fn can_pass_in_vmem(&self, buffer: BufferId) -> bool {
        // Run-time starts, and what they point into, are reached only by DMA. Indices must be in memory to be made up.
        let holds_indices = self.buffers[buffer].index_limit.is_some();
        let needs_memory = |access: &Access| access.array == buffer && (holds_indices || !access.starts.is_empty());
        let is_read_by_scalars =
            self.later.iter().any(|member| member.nest.indices().any(|(array, ..)| array == buffer));
        if is_read_by_scalars || loads(self.later).chain(stores(self.later)).any(|(_, access)| needs_memory(access)) {
            return false;
        }
        // Only a part can be written again, and only before anything has read the block.
        let Some(last_writer) = self.later.iter().rposition(|member| member.nest.writes().contains(&buffer)) else {
            return true;
        };
        let mut rewrites = stores(self.later).filter(|(_, store)| store.array == buffer);
        let is_read_first = reads(self.earlier, buffer) || reads(&self.later[..=last_writer], buffer);
        !is_read_first && rewrites.all(|(writer, store)| self.whole_axes(writer, store).is_none())
    }

    /// Joins the axes of a store to those of the later accesses, along each dimension that they take whole. The kernel
    /// holds all of any other dimension. Gives nothing if the store is of a part, or the axes cannot be joined.
    fn join_producer(&mut self, writer: &Member, store: &Access) -> Option<()> {
        let dims = &self.buffers[store.array].dims;
        let users = loads(self.later).chain(stores(self.later)).filter(|(_, access)| access.array == store.array);
        for (user, access) in users {
            let mut pairs = Vec::new();
            for (written, &size, index) in izip!(self.whole_axes(writer, store)?, dims, access.placement.map.iter()) {
                if let Some(axis) = index.as_axis().filter(|&axis| user.nest.sizes[axis] == size) {
                    pairs.push((written, user.axes[axis]));
                }
            }
            self.try_join(pairs).then_some(())?;
        }
        Some(())
    }

    /// Nests that read one array whole share its axes where they can, so that one window serves them.
    fn join_common_inputs(&mut self) {
        for ((first, a), (second, b)) in iproduct!(loads(self.earlier), loads(self.later)) {
            if a.array == b.array
                && let Some((a, b)) = self.whole_axes(first, a).zip(self.whole_axes(second, b))
            {
                self.try_join(a.into_iter().zip(b));
            }
        }
    }

    /// The kernel's axis for each dimension of an array, if an access takes the whole of it.
    fn whole_axes(&self, member: &Member, access: &Access) -> Option<Axes> {
        let axes = access.placement.map.as_whole(&self.buffers[access.array].dims, &member.nest.sizes)?;
        access.starts.is_empty().then(|| axes.iter().map(|&axis| member.axes[axis]).collect())
    }

    /// Joins all the pairs, or none if that would make two axes of one nest the same.
    fn try_join(&mut self, pairs: impl IntoIterator<Item = (Axis, Axis)>) -> bool {
        let mut apart = pairs.into_iter().filter(|(a, b)| !self.classes.equiv(a.index(), b.index())).peekable();
        if apart.peek().is_none() {
            return true;
        }
        let mut classes = self.classes.clone();
        for (a, b) in apart {
            classes.union(a.index(), b.index());
        }
        let stays_apart = |member: &Member| {
            are_distinct(&member.axes.iter().map(|axis| classes.find(axis.index())).collect::<Dims>())
        };
        let is_possible = self.earlier.iter().chain(self.later).all(stays_apart);
        if is_possible {
            self.classes = classes;
        }
        is_possible
    }
}
