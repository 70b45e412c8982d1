//! Prefix sums, and their kin under any monoid, in a constant number of operations for each element.
//!
//! The dimension is cut into groups. Each group is summed up by a network, the groups' totals are summed up in the same
//! way, and each element then takes in the total of the groups before its own. A network cannot run along the lanes, so
//! such a dimension is transposed first. Where the other dimensions would not fill the lanes, its groups of 128 do.

use itertools::Itertools;
use tpuc_isa::LANES;

use super::array::{Array, each};
use super::reduction::Monoid;
use super::{Arrays, Lowering};
use crate::graph::map::{Map, with_last};

/// The vector operations in a network, and the most elements that it takes.
const MOST_OPERATIONS: usize = 256;
const LONGEST_GROUP: usize = 16;
/// With fewer elements on the lanes, the two transposes take less than the padding would.
const LEAST_LANES: usize = 64;

pub struct PrefixSum<'a> {
    pub lowering: &'a Lowering<'a>,
    pub monoid: &'a Monoid,
    /// Each element takes in those after it, and not those before.
    pub is_reversed: bool,
}

impl PrefixSum<'_> {
    pub fn of(&self, arrays: &[Array], dimension: usize) -> Arrays {
        let (graph, dims) = (self.lowering, &arrays[0].dims);
        let lanes = dims[dimension + 1..].iter().rfind(|&&size| size > 1);
        if dims[dimension] == 1 || lanes.is_some_and(|&size| size >= LEAST_LANES) {
            return self.down_columns(arrays, dimension);
        }
        let order = with_last(dims.len(), Some(dimension));
        let arranged = each(arrays, |x| graph.arranged(x, &order));
        let matrix = [dims.iter().product::<usize>() / dims[dimension], dims[dimension]];
        let sums = self.along_rows(&each(&arranged, |x| graph.reshaped(x, &matrix)));
        each(&sums, |x| graph.broadcast(&graph.reshaped(x, &arranged[0].dims), &order, dims))
    }

    fn along_rows(&self, matrices: &[Array]) -> Arrays {
        let (graph, rows, length) = (self.lowering, matrices[0].dims[0], matrices[0].dims[1]);
        let transposed = |x: &Array| graph.copied(&graph.arranged(x, &[1, 0]));
        if length <= LANES || rows >= LANES {
            // A network needs something on the lanes.
            let columns = each(matrices, |x| transposed(&graph.spread(x, &[rows.max(2), length])));
            return each(&self.down_columns(&columns, 0), |x| graph.arranged(&graph.range(x, 1, 0, rows), &[1, 0]));
        }
        let groups = length.div_ceil(LANES);
        let padded = self.padded(matrices, 1, groups * LANES);
        let within = self.down_columns(&each(&padded, |x| transposed(&graph.reshaped(x, &[rows * groups, LANES]))), 0);
        let totals = each(&self.totals(&within, 0), |x| graph.reshaped(x, &[rows, groups]));
        let before = self.shifted(&self.of(&totals, 1), 1);
        let before = each(&before, |x| graph.broadcast(&graph.reshaped(x, &[rows * groups]), &[1], &within[0].dims));
        let whole = |x: &Array| graph.range(&graph.reshaped(&transposed(x), &padded[0].dims), 1, 0, length);
        each(&self.combined(&before, &within), whole)
    }

    /// Along a dimension that is not on the lanes.
    fn down_columns(&self, arrays: &[Array], dimension: usize) -> Arrays {
        let (graph, dims) = (self.lowering, &arrays[0].dims);
        let most = (MOST_OPERATIONS / self.monoid.combine.formula.cost().max(1)).clamp(2, LONGEST_GROUP);
        let (length, group) = (dims[dimension], 1 << most.ilog2());
        if length == 1 {
            return arrays.to_vec();
        }
        if length <= group {
            return graph.through_network(arrays, dimension, (&Map::identity(dims.len()), dims), |it| self.in_turn(it));
        }
        let padded = self.padded(arrays, dimension, length.next_multiple_of(group));
        let split = [&dims[..dimension], &[length.div_ceil(group), group], &dims[dimension + 1..]].concat();
        let within = self.down_columns(&each(&padded, |x| graph.reshaped(x, &split)), dimension + 1);
        let before = self.shifted(&self.down_columns(&self.totals(&within, dimension + 1), dimension), dimension);
        let others = (0..split.len()).filter(|&axis| axis != dimension + 1).collect_vec();
        let sums = self.combined(&each(&before, |x| graph.broadcast(x, &others, &split)), &within);
        each(&sums, |x| graph.range(&graph.reshaped(x, &padded[0].dims), dimension, 0, length))
    }

    fn in_turn(&self, mut elements: Vec<Arrays>) -> Vec<Arrays> {
        let mut order = (0..elements.len()).collect_vec();
        if self.is_reversed {
            order.reverse();
        }
        for (earlier, later) in order.into_iter().tuple_windows() {
            elements[later] = self.combined(&elements[earlier], &elements[later]);
        }
        elements
    }

    /// The monoid gets its two sides in the order of their positions.
    fn combined(&self, so_far: &[Array], own: &[Array]) -> Arrays {
        let sides = if self.is_reversed { [own, so_far] } else { [so_far, own] };
        self.lowering.mapped(&self.monoid.combine, &sides.concat())
    }

    /// The last of some prefix sums along a dimension, which goes.
    fn totals(&self, sums: &[Array], dimension: usize) -> Arrays {
        let last = if self.is_reversed { 0 } else { sums[0].dims[dimension] - 1 };
        each(sums, |x| self.lowering.element(x, dimension, last))
    }

    /// Prefix sums that leave each element's own share out.
    fn shifted(&self, sums: &[Array], dimension: usize) -> Arrays {
        let (graph, dims) = (self.lowering, &sums[0].dims);
        let (from, to) = if self.is_reversed { (1, 0) } else { (0, 1) };
        let mut map = Map::identity(dims.len());
        map.0[dimension].offset = to;
        let shift = |(x, identity): (&Array, &Array)| {
            graph.overwritten(
                &graph.spread(identity, dims),
                &graph.range(x, dimension, from, dims[dimension] - 1),
                &map,
            )
        };
        sums.iter().zip(&self.monoid.identity).map(shift).collect()
    }

    /// What lies past the end reaches the real elements only in a reversed sum.
    fn padded(&self, arrays: &[Array], dimension: usize, length: usize) -> Arrays {
        let pad =
            |(x, identity)| self.lowering.lengthened(x, dimension, length, Some(identity).filter(|_| self.is_reversed));
        arrays.iter().zip(&self.monoid.identity).map(pad).collect()
    }
}
